"""Runs the first stages of a pipeline on the workers of a Dask cluster."""

from aggpipe.errors import import_extra

import_extra("distributed", "dask", "running on a cluster")

from aggpipe.cluster.clients import local_cluster  # noqa: E402
from aggpipe.cluster.settings import Cluster  # noqa: E402

__all__ = ["Cluster", "local_cluster"]
