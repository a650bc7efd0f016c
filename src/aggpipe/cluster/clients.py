"""Clients of a Dask cluster: one that is started here, or one that is running."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Final

from aggpipe.errors import import_extra

if TYPE_CHECKING:
    from distributed import Client

_LOOPBACK: Final = "127.0.0.1"
_CONNECT_SECONDS: Final = 10

# What feeds a dashboard takes time from the work, and there is no dashboard.
_UNWATCHED: Final = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "500ms",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


def dask_distributed() -> ModuleType:
    """The `distributed` package, or an error that says how to install it."""
    return import_extra("distributed", "dask", "running on a cluster")


@contextmanager
def local_cluster(workers: int | None = None) -> Iterator[Client]:
    """A client of new worker processes, by default one for each core, which end with the block.

    They listen on the loopback address only, and serve no dashboard.
    """
    distributed = dask_distributed()
    import dask.config

    with (
        dask.config.set(_UNWATCHED),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0", "dashboard": False},
            silence_logs=logging.ERROR,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def connect(address: str) -> Client:
    """A client of the scheduler at an address such as `tcp://host:8786`."""
    client: Client = dask_distributed().Client(
        address, timeout=_CONNECT_SECONDS, set_as_default=False
    )
    return client
