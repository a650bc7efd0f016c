"""Connects stages into one lazy stream of batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby

from aggpipe.columns.base import Column
from aggpipe.errors import AggregationError
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.stage import Stage, StreamStage, Transform


def no_batches() -> Batches:
    yield from ()


def execute(stages: Sequence[Stage], run: Run, batches: Batches | None = None) -> Batches:
    """The output of a pipeline. Closing it closes every stage, and the source."""
    batches = batches or no_batches()
    for _, neighbours in groupby(stages, lambda stage: isinstance(stage, Transform) or id(stage)):
        group = list(neighbours)
        if isinstance(group[0], StreamStage):
            batches = _operate(group[0], batches, run.context(group[0]))
        else:
            batches = _transform([s for s in group if isinstance(s, Transform)], batches, run)
    return batches


def _pull(outputs: Iterator[Column], stage: Stage, ctx: Context) -> Column | None:
    """A stage's next batch that is not empty, with its time and its errors put down to it."""
    caller = ctx.run.switch(ctx)
    try:
        for batch in outputs:
            if batch.size:
                ctx.rows_out += batch.size
                return batch
    except AggregationError as error:
        error.locate(stage=stage.label)
        raise
    finally:
        ctx.run.switch(caller)
    return None


def _counted(batches: Batches, ctx: Context) -> Batches:
    with closing(batches):
        for batch in batches:
            ctx.rows_in += batch.size
            yield batch


def _operate(stage: StreamStage, batches: Batches, ctx: Context) -> Batches:
    with closing(batches), closing(stage.run(_counted(batches, ctx), ctx)) as outputs:
        while (batch := _pull(outputs, stage, ctx)) is not None:
            yield batch


def _transform(stages: Sequence[Transform], batches: Batches, run: Run) -> Batches:
    """Runs neighbouring transforms off one stack, so that a long pipeline does not nest deeply."""
    contexts = [run.context(stage) for stage in stages]
    stack: list[Iterator[Column]] = [batches]
    with closing(batches):
        while depth := len(stack):
            if depth == 1:
                batch = next(batches, None)
            else:
                batch = _pull(stack[-1], stages[depth - 2], contexts[depth - 2])
            if batch is None:
                stack.pop()
            elif depth > len(stages):
                yield batch
            else:
                stack.append(transformed(stages[depth - 1], batch, contexts[depth - 1]))


def transformed(stage: Transform, batch: Column, ctx: Context) -> Iterator[Column]:
    """A transform's output for one batch."""
    ctx.rows_in += batch.size
    stage.prepare(ctx)
    for outputs in ctx.compute(partial(stage.apply, ctx=ctx), batch):
        yield from outputs
