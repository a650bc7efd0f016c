"""Connects stages into one lazy stream of batches."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from typing import Final, TypeAlias

from aggpipe.columns.base import DOCUMENTS_ONLY, ObjectColumn, Provenance
from aggpipe.deadline import check_deadline, has_deadline
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.programs import RawDocuments, program_for
from aggpipe.runtime.segment import Segment
from aggpipe.runtime.sinks import SINGLE_DOCUMENTS, WHILE_SMALL
from aggpipe.runtime.stage import PipelinedStage, Stage, StreamStage
from aggpipe.values.types import Document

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
            batches = _streamed(step, batches, run.context(step))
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


def _streamed(stage: StreamStage, batches: Batches, ctx: Context) -> Batches:
    outputs = stage.run(batches, ctx)
    return outputs if isinstance(outputs, Segment) else _located(stage, batches, outputs)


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


def execute_on_list(
    stages: Sequence[Stage], documents: list[Document], run: Run, env: Env
) -> list[Document]:
    """All the output for documents that others hold, with as little set-up as possible.

    The output counts as a value that has been computed in `env`.
    """
    check_deadline()
    position = 0
    for stage in stages:
        if len(documents) > run.list_rows:
            break
        own = run.context(stage)
        results = stage.on_list(documents, own)
        if results is None and isinstance(stage, PipelinedStage) and _is_light(stage, run):
            raw = RawDocuments(documents, HELD)
            program = program_for((stage,), WHILE_SMALL, raw, run)
            outputs = documents if program.is_identity else program.start(raw, own)
            results = list(islice(outputs, run.list_rows + 1))
        if results is None or len(results) > run.list_rows or (results and results[-1] is None):
            break
        documents, position = results, position + 1
    else:
        return documents
    found: list[Document] = []
    inputs = (ObjectColumn(part, HELD, DOCUMENTS_ONLY) for part in [documents] if part)
    for batch in execute(stages[position:], run, inputs):
        env.spend(batch.nbytes())
        found += batch.raw()
    return found


def _is_light(stage: PipelinedStage, run: Run) -> bool:
    """Whether it computes nothing large, and may be run again if it gives too many documents."""
    is_light = stage.memory.get("is light")
    if is_light is None:
        nodes = stage.nodes()
        is_light = stage.memory["is light"] = stage.is_simple and all(
            n.pure and not n.spends for n in nodes
        )
    return is_light and not stage.needs_batches(run, False)
