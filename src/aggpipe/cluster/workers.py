"""Hands tasks to a cluster, a few at a time, and takes their outcomes in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent import futures
from operator import getitem
from typing import Any, Final, TypeAlias, TypeVar, cast
from uuid import uuid4
from weakref import WeakSet

import distributed

from aggpipe.cluster.job import WorkerPlan
from aggpipe.cluster.settings import Shares
from aggpipe.cluster.shipping import Pickled, UnshippableError
from aggpipe.cluster.tasks import TaskResult
from aggpipe.errors import AggregationError
from aggpipe.runtime.source import Source

Future: TypeAlias = "distributed.Future[Any]"
Splits: TypeAlias = Generator[Source, None, None]
T = TypeVar("T")

_RETRIES: Final = 2  # after an exception; Dask also runs a dead worker's tasks again


def interrupted(reason: str) -> AggregationError:
    """The error for a run that lost workers keep from finishing."""
    return AggregationError(11601, reason)


def outcome_of(future: Future) -> TaskResult:
    """Waits for a task."""
    try:
        outcome: TaskResult = future.result()
    except distributed.KilledWorker as error:
        reason = "each worker that was given one of the tasks died, perhaps for lack of memory"
        raise interrupted(reason) from error
    return outcome


class Workers:
    """The tasks of one run."""

    def __init__(self, shares: Shares, job: Pickled[WorkerPlan]) -> None:
        self.shares, self.job = shares, job
        self._futures: WeakSet[Future] = WeakSet()

    def close(self) -> None:
        """Cancels the tasks, and frees what they hold."""
        for future in list(self._futures):
            future.release()  # type: ignore[no-untyped-call]

    def submit(self, task: Callable[..., Any], *arguments: Any, priority: int = 0) -> Future:
        """Its name says nothing of its arguments, so Dask has no need to hash them."""
        future: Future = self.shares.cluster.client.submit(
            task,
            *arguments,
            key=f"aggpipe-{task.__name__}-{uuid4().hex}",
            retries=_RETRIES,
            priority=priority,
        )
        self._futures.add(future)
        return future

    def item(self, future: Future, place: int) -> Future:
        """One part of a task's result, which can then move or be freed by itself."""
        return self.submit(getitem, future, place, priority=1)

    def start(self, task: Callable[..., TaskResult], split: Source, *more: Any) -> Future:
        """A task for a split. If the split cannot leave this process, it has failed already."""
        try:
            return self.submit(task, self.job, Pickled(split), *more)
        except UnshippableError as error:
            unsent: Any = futures.Future()
            unsent.set_result(TaskResult(error=error))
            return cast(Future, unsent)


class Window:
    """The splits that are under way. Those that are `left` are given out again, for other work."""

    def __init__(self, splits: Iterator[Source], size: int) -> None:
        self._splits, self._size = splits, size
        self.left: deque[Source] = deque()
        self._failure: Exception | None = None

    def _next(self) -> Source | None:
        if self.left:
            return self.left.popleft()
        try:
            return next(self._splits, None)
        except Exception as error:  # what was read before it comes first
            self._failure = error
            return None

    def outcomes(
        self, start: Callable[[Source], tuple[Future, T]]
    ) -> Generator[tuple[Source, TaskResult, T], None, None]:
        """For each split in order: its outcome, and whatever else `start` gave for it.

        If the caller stops at a split, that one and those after it are `left`.
        """
        pending: deque[tuple[Source, Future, T]] = deque()
        try:
            while True:
                if (split := self._next()) is not None:
                    pending.append((split, *start(split)))
                    if len(pending) < self._size and not pending[0][1].done():  # type: ignore[no-untyped-call]
                        continue
                if not pending:
                    break
                split, future, more = pending[0]
                yield split, outcome_of(future), more
                pending.popleft()
        finally:
            self.left.extendleft(split for split, _, _ in reversed(pending))
        if self._failure:
            raise self._failure
