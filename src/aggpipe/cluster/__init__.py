"""Runs the first stages of a pipeline on the workers of a Dask cluster."""

from aggpipe.errors import import_extra

import_extra("distributed", "dask", "running on a cluster")

from aggpipe.cluster.clients import local_cluster  # noqa: E402

__all__ = ["local_cluster"]
