"""Clients of a Dask cluster: one that is started here, or one that is running."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import dask.config
from distributed import Client, LocalCluster, Worker, WorkerPlugin
from distributed.comm.addressing import get_address_host_port

from aggpipe.errors import import_extra

_LOOPBACK: Final = "127.0.0.1"
_CONNECT_SECONDS: Final = 10

# What feeds a dashboard takes time from the work, and there is no dashboard.
_UNWATCHED: Final = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "500ms",
    "distributed.worker.memory.monitor-interval": "1s",  # tasks keep to a budget of their own
    "distributed.client.scheduler-info-interval": "60s",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
# By default a worker that takes 15 seconds to start again is given up, and a run may wait for ever.
_PATIENT: Final = {"distributed.deploy.lost-worker-timeout": "1h"}
# Dask also sets MALLOC_TRIM_THRESHOLD_ here, with which glibc maps new pages for each numpy array.
_PLAIN_MALLOC: Final = {
    "distributed.nanny.pre-spawn-environ": dict.fromkeys(
        ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], 1
    )
}


class _WithoutHttp(WorkerPlugin):
    """Closes the HTTP port, which asks for no credentials, of each worker that starts."""

    def setup(self, worker: Worker) -> None:
        worker.http_server.stop()


@contextmanager
def local_cluster(workers: int | None = None) -> Iterator[Client]:
    """Starts worker processes on this machine, which end with the `with` block.

    The cluster listens on the loopback address only, and only to holders of a TLS key that is made
    for it, so no other user's process can run code there. It serves no dashboard.

    Args:
        workers: How many processes to start. The default is one for each core.

    Raises:
        MissingExtraError: If the `dask` extra is not installed.

    >>> import aggpipe
    >>> with local_cluster(1) as client:
    ...     aggpipe.aggregate([{}, {}], [{"$count": "n"}], cluster=client).to_list()
    [{'n': 2}]
    """
    import_extra("cryptography", "dask", "a local cluster")
    with (
        dask.config.set(_UNWATCHED | _PATIENT | _PLAIN_MALLOC),
        LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            security=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0", "dashboard": False},
            silence_logs=logging.CRITICAL,  # a worker that is closing may log a lost heartbeat
        ) as cluster,
        Client(cluster, set_as_default=False) as client,  # type: ignore[no-untyped-call]
    ):
        cluster.scheduler.http_server.stop()
        client.register_plugin(_WithoutHttp())
        yield client


def connect(address: str) -> Client:
    """A client of the scheduler at an address such as `tcp://host:8786`."""
    get_address_host_port(address)  # a Client takes long to give up on one that is malformed
    return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
