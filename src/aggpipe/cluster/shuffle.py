"""A group with many keys: each partition of the keys is merged and finished by one worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from aggpipe.cluster import tasks
from aggpipe.cluster.settings import output_room
from aggpipe.cluster.shipping import Pickled, opened
from aggpipe.cluster.shuffle_blocks import ShuffleBlocks
from aggpipe.cluster.tasks import TaskResult
from aggpipe.cluster.workers import Future, Window, Workers, interrupted, outcome_of
from aggpipe.runtime.context import Batches
from aggpipe.runtime.source import Source
from aggpipe.stages.group import Group
from aggpipe.stages.grouping import GroupTable


class Shuffle:
    """Each partition's parcels are kept in split order, which is the order of their merging."""

    def __init__(
        self, workers: Workers, group: Group, on_disk: bool, note: Callable[[TaskResult], None]
    ) -> None:
        """`note` is told of each task's outcome."""
        self._workers, self._group, self._on_disk, self._note = workers, group, on_disk, note
        self._count = max(2, workers.shares.threads)
        self._parcels: list[list[Any]] = [[] for _ in range(self._count)]
        self._room = output_room(workers.shares.task_limit)

    def take_over(self, table: GroupTable) -> None:
        """Starts from the groups that the client has merged so far."""
        for place, block in tasks.partitioned(table, self._group, self._count):
            self._parcels[place].append(ShuffleBlocks(on_disk=False, blocks=[block]))

    def _start(self, split: Source) -> tuple[Future, list[Future]]:
        workers = self._workers
        result = workers.submit(tasks.partition, workers.job, Pickled(split), self._count)
        *parcels, outcome = (workers.item(result, place) for place in range(self._count + 1))
        return outcome, parcels

    def _checked(self, outcome: TaskResult) -> TaskResult:
        self._note(outcome)
        if outcome.error:
            raise outcome.error
        return outcome

    def read(self, window: Window) -> None:
        """Takes in the remaining splits."""
        combined = added = 0
        with closing(window.outcomes(self._start)) as outcomes:
            for _, outcome, parcels in outcomes:
                added += self._checked(outcome).left_bytes
                for held, parcel in zip(self._parcels, parcels):
                    held.append(parcel)
                # Each split repeats keys. This bounds their memory, for twice the merging at most.
                if not self._on_disk and added > max(combined, self._room * self._count):
                    combined, added = self._combine(), 0

    def _for_each_partition(self, task: Callable[..., Any]) -> list[tuple[Future, TaskResult]]:
        """The parcels are let go, for Dask to free once the task has had them."""
        workers = self._workers
        results = [workers.submit(task, workers.job, *held, priority=1) for held in self._parcels]
        self._parcels = []
        outcomes = [workers.item(result, 1) for result in results]
        return [(result, outcome_of(outcome)) for result, outcome in zip(results, outcomes)]

    def _combine(self) -> int:
        combined = self._for_each_partition(tasks.combine)
        self._parcels = [[self._workers.item(result, 0)] for result, _ in combined]
        return sum(self._checked(outcome).left_bytes for _, outcome in combined)

    def results(self) -> Batches:
        """The documents of each partition in turn, fetched a page at a time."""
        finished = self._for_each_partition(tasks.finish)
        while finished:
            result, outcome = finished.pop(0)
            yield from opened(self._blocks(result, outcome.left_blocks))
            self._checked(outcome)

    def _blocks(self, result: Future, count: int) -> Iterator[Pickled[Any]]:
        """If its worker dies, a partition is made again, and paging goes on where it was."""
        fetched = 0
        while fetched < count:
            page = outcome_of(self._workers.submit(tasks.page, result, fetched, self._room))
            if page.left_blocks != count:
                reason = "a worker was lost, and its results came out differently the second time"
                raise interrupted(reason)
            fetched += len(page.blocks)
            yield from page.blocks
