"""A cluster, and how one run shares its work and its memory among the workers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from distributed import Client

from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.values.types import Document

MAX_SPLIT_BYTES: Final = 32 << 20

_MIN_SPLIT_BYTES: Final = 128 << 10
_BYTES_WORTH_A_TASK: Final = 2 << 20
_AHEAD: Final = 3  # tasks for each thread: one finished, one running and one waiting
_SPLITS_IN_A_BUDGET: Final = 16


@dataclass(frozen=True)
class Cluster:
    """A client, with choices that change speed and never results. `cluster=` takes either.

    Args:
        client: A running `distributed.Client`.
        split_bytes: The input of one task. By default, what suits the workers and their budget.
        split_key: The index that divides a collection, rather than `_id`.
        use_chunks: Whether a sharded collection is divided by its shard key.
        many_keys: A group with more keys is shuffled among the workers.

    >>> import aggpipe
    >>> with aggpipe.cluster.local_cluster(1) as client:
    ...     next(aggpipe.aggregate([{}], [{"$count": "n"}], cluster=Cluster(client, many_keys=0)))
    {'n': 1}
    """

    client: Client
    split_bytes: int | None = None
    split_key: Document | None = None
    use_chunks: bool = True
    many_keys: int = 10_000

    @classmethod
    def of(cls, given: object) -> Cluster:
        """Checks the value of `cluster=`."""
        cluster = given if isinstance(given, Cluster) else cls(given)  # type: ignore[arg-type]
        client = cluster.client
        if not isinstance(client, Client):
            reason = f"cluster must be a distributed.Client, not a {type(client).__name__}"
        elif client.asynchronous:
            reason = "cluster must be a Client that is not asynchronous"
        elif client.status != "running":
            reason = f"the cluster's Client is {client.status}"
        else:
            return cluster
        raise AggregationError(BAD_VALUE, reason)


def output_room(limit: int) -> int:
    """How much pickled output a task may hold, given its memory limit. Several wait at once."""
    return 2 * _split_bytes(limit)


def _split_bytes(limit: int) -> int:
    return min(max(limit // _SPLITS_IN_A_BUDGET, _MIN_SPLIT_BYTES), MAX_SPLIT_BYTES)


@dataclass(frozen=True)
class Shares:
    """The workers of a cluster as a run found them."""

    cluster: Cluster
    threads: int  # of all workers
    task_limit: int  # the threads of a worker share its memory limit

    @classmethod
    def of(cls, cluster: Cluster, limit: int) -> Shares:
        """A cluster with no workers yet may start some when it has tasks."""
        threads = list(cluster.client.nthreads().values()) or [1]  # type: ignore[no-untyped-call]
        return cls(cluster, sum(threads), max(1, limit // max(threads)))

    @property
    def window(self) -> int:
        """How many splits are under way at once."""
        return _AHEAD * self.threads

    @property
    def split_bytes(self) -> int:
        """The most input for one task, so that the same again as output has room."""
        return _split_bytes(self.task_limit)

    def count(self, nbytes: int) -> int:
        """Into how many splits so much input goes: enough for all threads to finish together."""
        if self.cluster.split_bytes:
            return max(1, -(-nbytes // self.cluster.split_bytes))
        evenly = min(max(nbytes // _BYTES_WORTH_A_TASK, 2 * self.threads), 8 * self.threads)
        needed = max(evenly, -(-nbytes // self.split_bytes))
        return needed + -needed % self.threads
