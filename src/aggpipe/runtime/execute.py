"""Connects stages into one lazy stream of batches."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Final, TypeAlias

from aggpipe.columns.base import Provenance
from aggpipe.deadline import check_deadline, has_deadline
from aggpipe.errors import AggregationError
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.segment import Segment
from aggpipe.runtime.sinks import SINGLE_DOCUMENTS
from aggpipe.runtime.stage import PipelinedStage, Stage, StreamStage

Step: TypeAlias = StreamStage | tuple[PipelinedStage, ...]

# One function holds stages up to this weight, since CPython limits how deeply code may nest.
_MAX_WEIGHT, _NESTING_WEIGHT = 32, 5
HELD: Final = Provenance(is_canonical=False, own_bytes=0)


def no_batches() -> Batches:
    yield from ()


def steps_of(stages: Sequence[Stage], fused: bool = True) -> list[Step]:
    """The stages, with neighbouring pipelined ones in tuples."""
    steps: list[Step] = []
    weight = _MAX_WEIGHT
    for stage in stages:
        if isinstance(stage, StreamStage):
            steps.append(stage)
            weight = _MAX_WEIGHT
            continue
        assert isinstance(stage, PipelinedStage)
        own = 1 if stage.one_to_one else _NESTING_WEIGHT
        if fused and weight + own <= _MAX_WEIGHT and isinstance(last := steps[-1], tuple):
            steps[-1], weight = (*last, stage), weight + own
        else:
            steps.append((stage,))
            weight = own
    return steps


def execute(stages: Sequence[Stage], run: Run, batches: Batches | None = None) -> Batches:
    """The output of a pipeline. Closing it closes every stage, and the source."""
    is_profiled = run.config.is_profiled
    # A deadline is checked between steps.
    steps = steps_of(stages, fused=not (is_profiled or has_deadline()))
    batches = batches or no_batches()
    for position, step in enumerate(steps):
        must_flow = False
        if type(batches) is Segment and batches.is_fleeting:
            must_flow = not any(getattr(later, "blocks", False) for later in steps[position:])
            batches.sink = SINGLE_DOCUMENTS if must_flow else batches.sink
        if is_profiled:
            batches = _counted(
                batches, ctx := run.context(step[0] if type(step) is tuple else step)
            )
        if isinstance(step, tuple):
            batches = _extended(batches, step, run, must_flow)
        else:
            outputs = step.run(batches, run.context(step))
            batches = outputs if isinstance(outputs, Segment) else _located(step, batches, outputs)
        if is_profiled:
            batches = _timed(batches, ctx)
    return batches


def _extended(
    batches: Batches, stages: tuple[PipelinedStage, ...], run: Run, must_flow: bool
) -> Segment:
    """The stages join the segment that reads a source, up to the first that needs batches."""
    batched = [n for n, stage in enumerate(stages) if stage.needs_batches(run, must_flow)]
    first = batched[0] if batched else len(stages)
    if isinstance(batches, Segment) and not batches.stages:
        batches.stages = stages[:first]
        if not batched:
            return batches
        return Segment(batches, run, stages[first:], batched[-1] + 1 - first)
    return Segment(batches, run, stages, batched[-1] + 1 if batched else 0)


def _located(stage: StreamStage, inputs: Batches, outputs: Batches) -> Batches:
    try:
        for batch in outputs:
            check_deadline()
            if batch.size:
                yield batch
    except AggregationError as error:
        error.locate(stage=stage.label)
        raise
    finally:
        try:
            outputs.close()
        finally:
            inputs.close()


def _counted(batches: Batches, ctx: Context) -> Batches:
    with closing(batches):
        for batch in batches:
            ctx.rows_in += batch.size
            yield batch


def _timed(batches: Batches, ctx: Context) -> Batches:
    with closing(batches):
        while True:
            caller = ctx.run.switch(ctx)
            try:
                batch = next(batches, None)
            finally:
                ctx.run.switch(caller)
            if batch is None:
                return
            ctx.rows_out += batch.size
            yield batch
