"""The functions that workers run. None has an effect beyond its result, so any may run twice."""

from __future__ import annotations

import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Final, cast

from pymongo.errors import ConnectionFailure
from tblib import pickling_support  # type: ignore[import-untyped]

from aggpipe.cluster.job import Work, WorkerPlan
from aggpipe.cluster.settings import output_room
from aggpipe.cluster.shipping import Pickled, UnshippableError, pieces
from aggpipe.cluster.shuffle_blocks import ShuffleBlocks
from aggpipe.columns.base import Column, slices
from aggpipe.errors import MemoryLimitError, located
from aggpipe.memory.spill import portable
from aggpipe.plan.parsed import bounded_nesting
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.execute import execute
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import Pipeline
from aggpipe.sources.files.file import DiskFile, unreadable
from aggpipe.sources.files.source import FileSource
from aggpipe.stages.group import Group
from aggpipe.stages.grouping import GroupTable, Inputs, Partial, complete_tables

_BEYOND_A_WORKER: Final = (MemoryLimitError, UnshippableError)


@dataclass
class TaskResult:
    """What a task tells the client. An error is part of it, to be raised in its turn."""

    blocks: list[Pickled[Any]] = field(default_factory=list)
    error: Exception | None = None
    too_large: bool = False  # the task gave up, and its output is not to be used
    left_bytes: int = 0  # what it has left on the worker, in parcels
    left_blocks: int = 0
    counters: list[tuple[Any, ...]] = field(default_factory=list)  # for each stage

    @property
    def gave_up(self) -> bool:
        """Whether the split needs more than a worker can hold or send."""
        return self.too_large or isinstance(self.error, _BEYOND_A_WORKER)

    def credit(self, stages: Pipeline, run: Run) -> None:
        """Adds what the task did to the client's own stages, for explain."""
        for stage, counters in zip(stages, self.counters):
            rows_in, rows_out, seconds, peak_bytes, vector_rows, scalar_rows = counters
            ctx = run.context(stage)
            ctx.rows_in += rows_in
            ctx.rows_out += rows_out
            ctx.seconds += seconds
            ctx.peak_bytes = max(ctx.peak_bytes, peak_bytes)
            ctx.env.vector_rows += vector_rows
            ctx.env.scalar_rows += scalar_rows


def _counters(ctx: Context) -> tuple[Any, ...]:
    env = ctx.env
    return ctx.rows_in, ctx.rows_out, ctx.seconds, ctx.peak_bytes, env.vector_rows, env.scalar_rows


def _portable_error(error: Exception) -> Exception:
    """The error itself, with its traceback, if it survives pickling."""
    pickling_support.install(error)
    try:
        return Pickled(error).open()
    except Exception:
        return RuntimeError("a worker failed:\n" + "".join(traceback.format_exception(error)))


@contextmanager
def _working(job: WorkerPlan, outcome: TaskResult) -> Iterator[Work]:
    with job.started() as work:
        try:
            with bounded_nesting():
                yield work
        except ConnectionFailure:
            raise  # so that Dask tries again
        except Exception as error:
            outcome.error = _portable_error(error)
        outcome.counters = [_counters(work.run.context(s)) for s in (*work.each, *work.after)]


def _check_sizes(files: FileSource) -> None:
    """On a worker the same path can be another file, or an old copy."""
    for part in files.parts:
        end = part.start + (part.size or 0)
        with suppress(OSError):  # reading it will report that
            if isinstance(part.file, DiskFile) and part.file.path.stat().st_size < end:
                raise unreadable(
                    part.file.name, OSError("it is shorter than when the client saw it")
                )


def read_split(split: Source, job: WorkerPlan, each: Pipeline, run: Run) -> Batches:
    """What the stages make of one split, up to any group."""
    if isinstance(split, FileSource):
        _check_sizes(split)
    scan = split.plan(each, job.wanted)[0]
    try:
        yield from execute([scan, *(s for s in each if not isinstance(s, Group))], run)
    finally:
        run.contexts.pop(scan, None)  # or the run would keep the split


def group_inputs(group: Group, batches: Batches, ctx: Context) -> Iterator[Inputs]:
    """What the documents contribute to a group."""
    with closing(batches):
        for inputs in group.inputs(batches, ctx):
            ctx.rows_in += inputs.size
            yield inputs


def finished_groups(tables: Iterable[GroupTable], group: Group, ctx: Context) -> Batches:
    """The documents that a group gives."""
    with located(stage=group.label):
        for table in tables:
            ctx.rows_out += len(table)
            yield from slices(table.finish(), ctx.tuning.column_rows)


@contextmanager
def _grouping(work: Work) -> Iterator[tuple[Group, Context]]:
    """The job's group, to which the time and the errors of the block are put down."""
    group = cast(Group, work.each[-1])
    caller = work.run.switch(ctx := work.run.context(group))
    try:
        with located(stage=group.label):
            yield group, ctx
    finally:
        work.run.switch(caller)


def _sealed(batches: Batches, job: WorkerPlan, run: Run) -> Iterator[Pickled[Column]]:
    with closing(batches):
        for batch in batches:
            yield from map(Pickled, pieces(batch, job.wanted, run.context("output")))


def _sealed_state(table: GroupTable) -> Pickled[Partial]:
    keys, states, _ = table.partial()
    states = [(owners, portable(state)) for owners, state in states]
    return Pickled(Partial(list(map(portable, keys)), states))


def documents(sealed: Pickled[WorkerPlan], split: Pickled[Source]) -> TaskResult:
    """The documents that come of a split."""
    job, outcome = sealed.open(), TaskResult()
    with _working(job, outcome) as (run, each, _):
        room = output_room(run.budget.limit)
        with closing(read_split(split.open(), job, each, run)) as batches:
            for block in _sealed(batches, job, run):
                if (room := room - len(block)) < 0:
                    return TaskResult(too_large=True)
                outcome.blocks.append(block)
    return outcome


def groups(sealed: Pickled[WorkerPlan], split: Pickled[Source], max_keys: float) -> TaskResult:
    """The state of a split's groups, if they are few and small enough to go to the client."""
    job, outcome = sealed.open(), TaskResult()
    with _working(job, outcome) as work, _grouping(work) as (group, ctx):
        table = GroupTable(group.grouping, ctx)
        batches = read_split(split.open(), job, work.each, work.run)
        with closing(batches), ctx.reserve(can_spill=True) as held:
            for inputs in group_inputs(group, batches, ctx):
                table.take_in(inputs)
                if len(table) > max_keys or not held.fits(table.nbytes()):
                    return TaskResult(too_large=True)
            outcome.blocks = [_sealed_state(table)] if len(table) else []
        if sum(map(len, outcome.blocks)) > output_room(work.run.budget.limit):
            return TaskResult(too_large=True)
    return outcome


def partition(sealed: Pickled[WorkerPlan], split: Pickled[Source], count: int) -> tuple[Any, ...]:
    """The state of a split's groups in so many parcels, by their keys, and then the outcome."""
    job, outcome = sealed.open(), TaskResult()
    parcels: list[ShuffleBlocks[Partial]] = [
        ShuffleBlocks(bool(job.config.allow_disk_use)) for _ in range(count)
    ]
    with _working(job, outcome) as work, _grouping(work) as (group, ctx):
        with closing(read_split(split.open(), job, work.each, work.run)) as batches:
            for table in complete_tables(group_inputs(group, batches, ctx), group.grouping, ctx):
                for place, block in partitioned(table, group, count):
                    parcels[place].add(block)
        outcome.left_bytes = sum(parcel.nbytes for parcel in parcels)
    return *parcels, outcome


def partitioned(
    table: GroupTable, group: Group, count: int
) -> Iterator[tuple[int, Pickled[Partial]]]:
    """The state of a table's groups, for each partition that has some."""
    # A table that spills hashes at levels from 0 up, and must still find a partition's keys apart.
    for place, part in table.partial().split(count, group.order, level=100):
        yield place, Pickled(part)


def _merged(
    parcels: Sequence[ShuffleBlocks[Partial]], group: Group, ctx: Context
) -> Iterator[GroupTable]:
    states = (block.open() for parcel in parcels for block in parcel.blocks())
    return complete_tables(states, group.grouping, ctx)


def combine(
    sealed: Pickled[WorkerPlan], *parcels: ShuffleBlocks[Partial]
) -> tuple[ShuffleBlocks[Partial], TaskResult]:
    """One parcel for several, with each key once."""
    job, outcome = sealed.open(), TaskResult()
    combined: ShuffleBlocks[Partial] = ShuffleBlocks(bool(job.config.allow_disk_use))
    with _working(job, outcome) as work, _grouping(work) as (group, ctx):
        for table in _merged(parcels, group, ctx):
            combined.add(_sealed_state(table))
    outcome.left_bytes = combined.nbytes
    return combined, outcome


def finish(
    sealed: Pickled[WorkerPlan], *parcels: ShuffleBlocks[Partial]
) -> tuple[ShuffleBlocks[Column], TaskResult]:
    """The documents that come of a partition's groups."""
    job, outcome = sealed.open(), TaskResult()
    results: ShuffleBlocks[Column] = ShuffleBlocks(bool(job.config.allow_disk_use))
    with _working(job, outcome) as work, _grouping(work) as (group, ctx):
        batches = finished_groups(_merged(parcels, group, ctx), group, ctx)
        for block in _sealed(execute(work.after, work.run, batches), job, work.run):
            results.add(block)
    outcome.left_blocks = len(results)
    return results, outcome


def page(finished: tuple[ShuffleBlocks[Column], TaskResult], start: int, room: int) -> TaskResult:
    """A partition's blocks from that one on, until they have filled the room."""
    results, _ = finished
    outcome = TaskResult(left_blocks=len(results))
    for block in results.blocks(start):
        outcome.blocks.append(block)
        if (room := room - len(block)) <= 0:
            break
    return outcome
