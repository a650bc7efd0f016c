"""`$sort` and `$sample`."""

from __future__ import annotations

import operator
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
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
from aggpipe.expressions.operators.misc import META_SCORE
from aggpipe.expressions.scope import Scope
from aggpipe.expressions.sort_values import check_sort_metadata
from aggpipe.lazy import lazy
from aggpipe.memory.batching import draining
from aggpipe.memory.sorter import Sorter, keyed
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.segment import Segment
from aggpipe.runtime.stage import RequiredFields, Stage, StreamStage, stage_class
from aggpipe.stages.parser import stage
from aggpipe.stages.top_k import Contenders
from aggpipe.values.numbers import DOUBLE, clamp_long
from aggpipe.values.order import BINARY
from aggpipe.values.paths import Fields, Path
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Missing, Value, wrong_type

ASCENDING: Final = SortKey((SortField((), descending=False),), BINARY)


@stage_class
class Sort(StreamStage):
    key: SortKey
    limit: int | None = None  # makes it a top-k, which holds about that many documents
    is_deferred: bool = False  # the `$group` that follows needs only some ranks, and finds them

    buffers_documents = uses_indexes = is_simple = True

    @property
    def reads_metadata(self) -> bool:
        return self.key.has_meta

    def partial_and_final(self) -> tuple[Stage, Stage] | None:
        return (self, self.changed()) if self.limit else None

    def specs(self) -> list[Document]:
        return [{"$sort": sort_spec(self.key)}, *([{"$limit": self.limit}] if self.limit else [])]

    def note(self) -> str:
        if self.is_deferred:
            return "no sort: the $group picks by these keys"
        return f"top-k, k={self.limit}" if self.limit else ""

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later.plus(path[:1] for path in self.key.reads)

    @property
    def inspects(self) -> Fields:
        return self.key.reads

    def origin(self, path: Path) -> Path | None:
        return None if self.limit else path

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        yield from documents if self.is_deferred else self.key.sorted(documents)[: self.limit]

    def on_list(self, documents: list[Document], ctx: Context) -> list[Document] | None:
        try:
            return documents if self.is_deferred else self.key.sorted_plainly(documents, self.limit)
        except AggregationError:  # for the general way to locate
            return None

    def sorted_if_few(
        self, batches: Batches, ctx: Context
    ) -> tuple[Column | None, Iterator[Column]]:
        """The output by `on_list`, if the input is one small batch; and in any case that input."""
        ahead = list(islice(batches, 1))
        is_small = ahead and ahead[0].size <= ctx.run.list_rows and ahead[0].metadata is None
        is_small = is_small and not ahead[0].is_encoded  # only the winners of those are decoded
        ahead += islice(batches, 1 if is_small else 0)
        found = self.on_list(ahead[0].raw(), ctx) if is_small and len(ahead) == 1 else None
        return None if found is None else ahead[0].like(found), chain(draining(ahead), batches)

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """Blocking and stable."""
        return Segment.of(batches, ctx.run) if self.is_deferred else self._sorted(batches, ctx)

    def _sorted(self, batches: Batches, ctx: Context) -> Batches:
        if self._contenders_sink:
            ctx.state, batches = None, Segment.of(batches, ctx.run).into(self._contenders_sink, ctx)
        found, inputs = self.sorted_if_few(batches, ctx)
        if found is not None:
            yield found
            return
        with Sorter(self.key, ctx.reserve(can_spill=True), self.limit) as sorter:
            self._fill(sorter, inputs, ctx)
            yield from sorter.rows(ctx.tuning.column_rows)

    def _fill(self, sorter: Sorter, inputs: Iterator[Column], ctx: Context) -> None:
        def with_keys(batch: Column) -> Column:
            batch = self._contenders(batch, sorter.cutoff) if sorter.cutoff else batch
            return keyed(batch, self.key.columns(batch)) if batch.size else batch

        for batch in inputs:
            ctx.env.vector_rows += batch.size
            for part in ctx.compute(with_keys, batch):
                if part.size:
                    sorter.add(part)
            ctx.state = sorter.cutoff and sorter.cutoff[0].values()[0]

    @lazy
    def _contenders_sink(self) -> Contenders | None:
        first = self.key.fields[0]
        return Contenders(first, self.key.order) if self.limit and not first.meta else None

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
    check_sort_metadata(key, scope)
    return key


@stage("$sort")
def parse_sort_stage(spec: Value, scope: Scope) -> Stage:
    """Sorts the documents."""
    key = parse_sort_key(spec, scope)
    is_by_score = any(field.meta == "score" for field in key.fields)
    return Sort(key=key, features=(META_SCORE,) if is_by_score else ())


@stage_class
class Sample(StreamStage):
    size: int
    buffers_documents = needs_only_reads = True

    def nodes(self) -> Sequence[Node]:
        draw = Node()
        draw.name, draw.pure, draw.is_random = "$sample", False, True
        return [draw]

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        everything = list(documents)
        yield from random.sample(everything, min(self.size, len(everything)))

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """A top-k by a random key, so it holds about `size` documents."""
        if not self.size:
            return
        generator = np.random.default_rng()
        with Sorter(ASCENDING, ctx.reserve(can_spill=True), self.size) as sorter:
            for batch in batches:
                sorter.add(keyed(batch, [Numbers(generator.random(batch.size), DOUBLE)]))
            yield from sorter.rows(ctx.tuning.batch_rows)


@stage("$sample")
def parse_sample(spec: Value, scope: Scope) -> Stage:
    """Picks documents at random, none twice."""
    options = Options(spec, "$sample", {"size": 28749}, not_object=28745, unknown=28748)
    if (size := clamp_long(options.number("size", code=28746))) < 0:
        raise wrong_type(28747, "zero or more", spec["size"], "'size'")
    return Sample(size=size)
