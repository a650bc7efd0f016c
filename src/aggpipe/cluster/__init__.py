"""Runs the first stages of a pipeline on the workers of a Dask cluster."""

from aggpipe.cluster.clients import local_cluster

__all__ = ["local_cluster"]
