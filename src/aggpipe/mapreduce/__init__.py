"""Map-reduce jobs in Python or JavaScript, run as pipelines."""

from aggpipe.mapreduce.functions import Functions
from aggpipe.mapreduce.job import Job, MapReduce, map_reduce
from aggpipe.mapreduce.stages import Counts

__all__ = ["Counts", "Functions", "Job", "MapReduce", "map_reduce"]
