"""`$sort` and `$sample`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from aggpipe.columns.base import Column, Constant
from aggpipe.columns.combine import plain_path
from aggpipe.columns.compare import compare
from aggpipe.columns.mixed import mixed_mask
from aggpipe.columns.sorting import SortField, SortKey, parse_sort, sort_spec
from aggpipe.columns.typed import Numbers
from aggpipe.errors import AggregationError
from aggpipe.expressions.nodes import Node
from aggpipe.expressions.operators.misc import check_metadata
from aggpipe.expressions.scope import Scope
from aggpipe.memory.sorter import ROWS, Sorter, keyed
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.stage import RequiredFields, Stage, StreamStage
from aggpipe.stages.parser import stage
from aggpipe.values.numbers import DOUBLE, clamp_long
from aggpipe.values.order import BINARY
from aggpipe.values.paths import Path
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Missing, Value, wrong_type

ASCENDING: Final = SortKey((SortField((), descending=False),), BINARY)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sort(StreamStage):
    key: SortKey
    limit: int | None = None  # makes it a top-k, which holds about that many documents
    buffers_documents = uses_indexes = True

    def partial_and_final(self) -> tuple[Stage, Stage] | None:
        return (self, self.changed()) if self.limit else None

    def specs(self) -> list[Document]:
        return [{"$sort": sort_spec(self.key)}, *([{"$limit": self.limit}] if self.limit else [])]

    def note(self) -> str:
        return f"top-k, k={self.limit}" if self.limit else ""

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later.plus(path[:1] for path in self.key.reads)

    def origin(self, path: Path) -> Path | None:
        return None if self.limit else path

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """Blocking and stable."""
        with Sorter(self.key, ctx.reserve(can_spill=True), self.limit) as sorter:

            def with_keys(batch: Column) -> Column:
                batch = self._contenders(batch, sorter.cutoff) if sorter.cutoff else batch
                return keyed(batch, self.key.columns(batch)) if batch.size else batch

            for batch in batches:
                ctx.env.vector_rows += batch.size
                for part in ctx.compute(with_keys, batch):
                    if part.size:
                        sorter.add(part)
            for part in sorter.finish(ctx.tuning.batch_rows):
                yield part.field(ROWS)

    def _contenders(self, batch: Column, cutoff: list[Column]) -> Column:
        """Without the rows whose first key alone rules them out."""
        first = self.key.fields[0]
        column = None if first.meta else plain_path(batch, first.path)
        if column is None or (Missing in column.types and cutoff[0].values()[0] is None):
            return batch
        bound = Constant(cutoff[0].values()[0], batch.size, cutoff[0])
        relation = operator.ge if first.descending else operator.le
        close = mixed_mask(
            column, lambda keys: compare(relation, keys, bound, self.key.order), lambda _: True
        )
        return batch if close is None else batch.take(close.nonzero()[0])


def parse_sort_key(spec: Value, scope: Scope) -> SortKey:
    if type(spec) is not dict:
        raise wrong_type(15973, "an object", spec, "a sort specification")
    if not spec:
        raise AggregationError(15976, "needs at least one sort key")
    key = parse_sort(spec, scope.order)
    for field in key.fields:
        if field.meta:
            check_metadata(field.meta, scope)
            if (
                field.meta in ("searchScore", "vectorSearchScore")
                and field.meta not in scope.metadata
            ):
                raise AggregationError(224, f"no earlier stage provides {field.meta}")
    return key


@stage("$sort")
def parse_sort_stage(spec: Value, scope: Scope) -> Stage:
    """Sorts the documents."""
    return Sort(key=parse_sort_key(spec, scope))


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample(StreamStage):
    size: int
    buffers_documents = True

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later

    def nodes(self) -> Sequence[Node]:
        draw = Node()
        draw.name, draw.pure, draw.is_random = "$sample", False, True
        return [draw]

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """A top-k by a random key, so it holds about `size` documents."""
        if not self.size:
            return
        random = np.random.default_rng()
        with Sorter(ASCENDING, ctx.reserve(can_spill=True), self.size) as sorter:
            for batch in batches:
                sorter.add(keyed(batch, [Numbers(random.random(batch.size), DOUBLE)]))
            for part in sorter.finish(ctx.tuning.batch_rows):
                yield part.field(ROWS)


@stage("$sample")
def parse_sample(spec: Value, scope: Scope) -> Stage:
    """Picks documents at random, none twice."""
    options = Options(spec, "$sample", {"size": 28749}, not_object=28745, unknown=28748)
    if (size := clamp_long(options.number("size", code=28746))) < 0:
        raise wrong_type(28747, "zero or more", spec["size"], "'size'")
    return Sample(size=size)
