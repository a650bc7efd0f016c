"""Runs neighbouring pipelined stages: by kernels on columns, or as one compiled function."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from aggpipe.codegen.stored_copier import Containers
from aggpipe.columns.base import DECODED, DOCUMENTS_ONLY, Column, ObjectColumn, slices
from aggpipe.columns.documents import annotated
from aggpipe.columns.encoded import PIECE_ROWS
from aggpipe.columns.export import stored_containers
from aggpipe.deadline import check_deadline
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import METADATA
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.programs import Sink, program_for
from aggpipe.runtime.sinks import BATCHES
from aggpipe.runtime.source import RawDocuments
from aggpipe.runtime.stage import PipelinedStage

T = TypeVar("T")


def suits_kernels(batch: Column, run: Run) -> bool:
    """Whether a batch is in arrays already, or will keep those that are made of it."""
    if batch.metadata is not None or (batch.is_encoded and run.tuning.kernels):
        return True  # only columns carry metadata along, and put off decoding
    is_stored = batch.is_cached and batch.is_borrowed and batch.is_canonical
    is_columnar = is_stored or not batch.has_objects
    return is_columnar and batch.size > run.tuning.list_rows and run.tuning.kernels


def start_counting(stages: tuple[PipelinedStage, ...], run: Run) -> list[PipelinedStage]:
    """Readies the stages for a new stream. Returns those that keep a state."""
    counting = []
    for stage in stages:
        if stage.keeps_state:
            stage.start(run.context(stage))
            counting.append(stage)
    return counting


class Segment:
    """The output of some stages. Its reader may take it as batches, or `into` a sink of its own."""

    sink: Sink[Column] = BATCHES
    _outputs: Generator[Column, None, None] | None = None

    def __init__(
        self,
        inputs: Batches | Generator[Column | RawDocuments, None, None],
        run: Run,
        stages: tuple[PipelinedStage, ...] = (),
        batched: int = 0,
        is_fleeting: bool = False,
    ) -> None:
        """The first `batched` stages are given whole batches, whatever form those have."""
        self.inputs, self.run, self.stages, self._batched = inputs, run, stages, batched
        self.is_fleeting: bool = is_fleeting or (isinstance(inputs, Segment) and inputs.is_fleeting)

    @classmethod
    def of(cls, batches: Batches, run: Run) -> Segment:
        return batches if isinstance(batches, Segment) else cls(batches, run)

    def __iter__(self) -> Iterator[Column]:
        self._outputs = self._outputs or self.into(self.sink)
        return self._outputs

    def __next__(self) -> Column:
        return next(iter(self))

    def close(self) -> None:
        if self._outputs:
            self._outputs.close()
        self.inputs.close()

    def into(self, sink: Sink[T], ctx: Context | None = None) -> Generator[T, None, None]:
        """What a sink makes of the results. `ctx` is that of the stage which it belongs to."""
        run, stages, inputs = self.run, self.stages, self.inputs
        counting = start_counting(stages, run)
        ctx = ctx or run.context(stages[0] if stages else None)
        try:
            for batch in inputs:
                check_deadline()
                if isinstance(batch, RawDocuments):
                    ctx.is_compiled = True
                    yield from sink.drive(program_for(stages, sink, batch, run), batch, ctx)
                else:
                    yield from self._from(0, batch, 0, sink, ctx)
                for stage in counting:
                    if stage.is_done(run.context(stage)):
                        return
        finally:
            inputs.close()

    def _from(
        self, position: int, batch: Column, spent: int, sink: Sink[T], ctx: Context
    ) -> Iterator[T]:
        """The results of the stages from a position on. `spent` is what earlier ones computed."""
        run, stages = self.run, self.stages[position:]
        if not stages:
            if (outputs := sink.of_column(batch, ctx)) is not None:
                yield from outputs
                return
        elif (
            position < self._batched
            or batch.metadata is not None
            or (stages[0].can_end and not batch.is_borrowed)
            or (suits_kernels(batch, run) and _takes_kernels(stages, batch, sink, run))
        ):
            own = run.context(stages[0])
            for output in _applied(stages[0], batch, own, spent):
                if stages[0].is_done(own):
                    self.inputs.close()  # a server's cursor need not wait for the caller
                if output.size:
                    yield from self._from(position + 1, output, own.env.spent, sink, ctx)
                if any(stage.is_done(run.context(stage)) for stage in stages[1:]):
                    return
            return
        ctx.is_compiled = True
        yield from _compiled(stages, batch, sink, ctx)


def _takes_kernels(
    stages: tuple[PipelinedStage, ...], batch: Column, sink: Sink[Any], run: Run
) -> bool:
    if not (stages[0].is_vectorised and batch.has_objects and run.list_rows):
        return stages[0].is_vectorised
    is_copied = sink.copies and all(stage.one_to_one for stage in stages)
    return not stages[0].prefers_rows(batch, is_copied)


def _compiled(
    stages: tuple[PipelinedStage, ...], batch: Column, sink: Sink[T], ctx: Context
) -> Iterable[T]:
    containers = _containers_of(batch, stages) if sink.copies else None
    for piece in _decodable(batch) if batch.is_encoded else [batch]:
        raw = RawDocuments(piece.raw(), piece.provenance, None, False, None, containers)
        yield from sink.drive(program_for(stages, sink, raw, ctx.run), raw, ctx)


def _containers_of(batch: Column, stages: tuple[PipelinedStage, ...]) -> Containers | None:
    """Those of stored documents that are copied often. A filter may keep few of them."""
    keeps_all = all([stage.one_to_one for stage in stages])  # noqa: C419
    found = stored_containers(batch, batch.size if keeps_all else batch.size // 64)
    return None if found is None or found.is_irregular else found


def _decodable(batch: Column) -> Iterator[Column]:
    """Decoded pieces, so that the documents before a damaged one still come through."""
    for piece in slices(batch, PIECE_ROWS):
        try:
            yield piece.like(piece.raw())
        except AggregationError:
            yield from slices(piece, 1)


def _applied(stage: PipelinedStage, batch: Column, ctx: Context, spent: int) -> Iterator[Column]:
    """One stage's output for a batch, with its metadata."""
    try:
        method = stage.apply if stage.is_vectorised else partial(without_kernel, stage)
        for outputs in ctx.compute(partial(method, ctx=ctx), batch, spent):
            yield from outputs
    except AggregationError as error:
        error.locate(stage=stage.label)
        raise


def without_kernel(stage: PipelinedStage, batch: Column, ctx: Context) -> Iterable[Column]:
    """What `apply` would give, by compiled code."""
    ctx.is_compiled = True
    if batch.metadata is None:
        return _compiled((stage,), batch, BATCHES, ctx)
    return _with_metadata(stage, batch, batch.metadata, ctx)


def _with_metadata(
    stage: PipelinedStage, batch: Column, metadata: Column, ctx: Context
) -> Iterator[Column]:
    """The stage takes one document at a time, so that the source of each result is known."""
    found: list[Any] = []
    owners: list[int] = []
    nbytes = 0
    for row, (document, ctx.env.variables[METADATA]) in enumerate(
        zip(batch.raw(), metadata.values())
    ):
        single = ObjectColumn([document], batch.provenance._replace(own_bytes=0), DOCUMENTS_ONLY)
        for output in _compiled((stage,), single, BATCHES, ctx):
            found += output.raw()
            owners += [row] * output.size
            nbytes += output.nbytes()
        if found and (nbytes > ctx.run.budget.batch_bytes or row == batch.size - 1):
            yield annotated(ObjectColumn(found, DECODED), metadata.take(np.array(owners)))
            found, owners, nbytes = [], [], 0
