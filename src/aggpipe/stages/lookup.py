"""`$lookup`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column
from aggpipe.columns.combine import concatenate, write_path
from aggpipe.columns.documents import annotated
from aggpipe.columns.keys import KeyTable, first_rows
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.expressions.env import METADATA, NOW
from aggpipe.expressions.nodes import Expression, Node, Variable
from aggpipe.expressions.operators.iteration import parse_bindings
from aggpipe.expressions.registry import Feature
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.runtime.context import Context
from aggpipe.runtime.source import EmptySource, catalog_of
from aggpipe.runtime.stage import (
    EVERYTHING,
    Optimiser,
    Pipeline,
    RequiredFields,
    Stage,
    Transform,
    required_fields_of,
)
from aggpipe.stages.geo_near import GeoNear
from aggpipe.stages.joining.correlation import JoinPlan, is_correlated, plan_join
from aggpipe.stages.joining.keys import Keys
from aggpipe.stages.joining.segments import Segments
from aggpipe.stages.joining.table import Foreign, JoinTable
from aggpipe.stages.parser import stage
from aggpipe.stages.union import collection_name, parse_inner_pipeline
from aggpipe.values.paths import Path, parse_path
from aggpipe.values.specs import Options
from aggpipe.values.types import Value


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Transform):
    collection: str | None
    target: Path
    fields: tuple[Path, Path] | None  # localField and foreignField
    bindings: dict[str, Expression]
    pipeline: Pipeline
    scope: Scope
    one_to_one = True

    @lazy
    def join(self) -> JoinPlan:
        return plan_join(self.pipeline, self.fields)

    @lazy
    def _all_bindings(self) -> dict[str, Expression]:
        """Its own variables, and those of enclosing joins that its pipeline reads."""
        inner = Node(*(stage.summary() for stage in self.pipeline))
        outer = inner.variables - {NOW, METADATA, *self.bindings}
        return self.bindings | {slot: Variable(slot) for slot in outer}

    def note(self) -> str:
        if self.join.local:
            return "hash join"
        return "each document against all" if self.join.each else "the pipeline runs once"

    def nodes(self) -> Sequence[Node]:
        local = [self.join.local] if self.fields and self.join.local else []
        return *self.bindings.values(), *local

    def binds(self) -> Iterable[str]:
        return self.bindings

    def summary(self) -> Node:
        inner = (stage.summary() for stage in self.pipeline)
        return Node(*self.nodes(), *inner, binds=self.bindings)

    def pipelines(self) -> dict[str, Pipeline]:
        parts = {"once": self.join.once, "for each document": self.join.each}
        return {name: stages for name, stages in parts.items() if stages}

    def collections(self) -> list[str]:
        again = [name for stage in self.join.each for name in stage.collections()]
        return [*filter(None, [self.collection]), *super().collections(), *again]

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later.before_setting([self.target]).plus(self.reads)

    def origin(self, path: Path) -> Path | None:
        return path if path and path[0] != self.target[0] else None

    def optimised(self, later: RequiredFields, optimise: Optimiser) -> Stage:
        return replace(self, pipeline=optimise(self.pipeline, EVERYTHING))

    def prepare(self, ctx: Context) -> None:
        if ctx.state is None:
            join, catalog = self.join, catalog_of(ctx.run)
            source = EmptySource() if self.collection is None else catalog.source(self.collection)
            needs = required_fields_of(join.each).plus(join.foreign.reads if join.foreign else ())
            ctx.state = Foreign(source, join.once, join.foreign, needs, self.scope, ctx)

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        frame = ctx.frame(batch)
        variables = {slot: value.evaluate(frame) for slot, value in self._all_bindings.items()}
        keys = self.join.local.keys(frame.bind(variables)) if self.join.local else None
        ctx.env.vector_rows += batch.size
        table = ctx.state.table_for(keys)
        if keys is not None and not keys.several and self._depends_on_key_alone:
            ids = KeyTable(len(keys.parts), self.scope.order).ids(keys.parts)
            if 2 * len(firsts := first_rows(ids, 0)) <= batch.size:
                distinct = Keys(np.arange(len(firsts)), [part.take(firsts) for part in keys.parts])
                found = concatenate(list(self._matches(len(firsts), {}, distinct, table, ctx)))
                return (write_path(batch, self.target, found.take(ids)),)
        return self._joined(batch, self._matches(batch.size, variables, keys, table, ctx))

    @lazy
    def _depends_on_key_alone(self) -> bool:
        """Whether its pipeline has to run only once for each distinct key."""
        each = Node(*(stage.summary() for stage in self.join.each))
        return bool(self.join.each) and not is_correlated(each)

    def _joined(self, batch: Column, stretches: Iterator[Column]) -> Iterator[Column]:
        start = 0
        for arrays in stretches:
            rows, start = np.arange(start, start + arrays.size), start + arrays.size
            documents = batch if arrays.size == batch.size else batch.take(rows)
            yield write_path(documents, self.target, arrays)

    def _matches(
        self,
        size: int,
        variables: dict[str, Column],
        keys: Keys | None,
        table: JoinTable,
        ctx: Context,
    ) -> Iterator[Column]:
        """The array for each row, a stretch of rows at a time."""
        start = 0
        max_pairs = min(ctx.tuning.column_rows * 2, max(ctx.run.budget.limit >> 10, 1024))
        for counts, rows in table.matches(keys, size, max_pairs):
            matches = table.take(rows)
            if self.join.each:
                stretch, start = np.arange(start, start + len(counts)), start + len(counts)
                bound = {slot: column.take(stretch) for slot, column in variables.items()}
                segments = Segments(matches, counts, bound, ctx.run)
                segments.run(self.join.each)
                matches, counts = segments.documents, segments.counts()
            # These arrays are only row numbers, so an $unwind that follows builds none.
            yield Arrays.of(annotated(matches, None), counts)


_CONCISE = Feature((5, 0), "$lookup with both fields and a pipeline")
_OPTIONS = ["from", "localField", "foreignField", "let", "pipeline"]


@stage("$lookup")
def parse_lookup(spec: Value, scope: Scope) -> Stage:
    """Adds an array of the matching documents of another collection."""
    code = FAILED_TO_PARSE
    options = Options(
        spec, "$lookup", ["as"], _OPTIONS, not_object=code, unknown=code, missing=code
    )
    target, local, foreign = (
        options.text(name, code=code) for name in ("as", "localField", "foreignField")
    )
    if bool(local) != bool(foreign) or not (local or "pipeline" in options) or not target:
        raise AggregationError(
            code, "needs 'as', and 'pipeline' or both 'localField' and 'foreignField'"
        )
    if "let" in options and "pipeline" not in options:
        raise AggregationError(code, "'let' needs a 'pipeline'")
    inner, bindings = parse_bindings(options.document("let", code), scope)
    collection = collection_name(options["from"], code) if "from" in options else None
    pipeline = parse_inner_pipeline(
        options.get("pipeline", []), collection, inner, "$lookup", 51047
    )
    if local and pipeline and isinstance(pipeline[0], GeoNear):
        raise AggregationError(40603, "$geoNear must come first, so it cannot follow 'localField'")
    return Lookup(
        collection=collection,
        target=parse_path(target),
        fields=(parse_path(local), parse_path(foreign)) if local else None,
        bindings=bindings,
        pipeline=pipeline,
        scope=inner,
        features=(_CONCISE,) if local and "pipeline" in options else (),
    )
