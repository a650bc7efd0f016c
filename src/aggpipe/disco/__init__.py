"""mongo-disco's job interface, on a Dask cluster."""

from aggpipe.disco.config import JobOptions
from aggpipe.disco.job import MongoJob, kvgroup

__all__ = ["JobOptions", "MongoJob", "kvgroup"]
