"""`$lookup`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column
from aggpipe.columns.combine import write_path
from aggpipe.columns.documents import annotated
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.expressions.env import METADATA, NOW
from aggpipe.expressions.nodes import Expression, Node, Variable
from aggpipe.expressions.operators.iteration import parse_bindings
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.stages.base import EVERYTHING, Needs, Optimiser, Pipeline, Stage, Transform, needs_of
from aggpipe.stages.context import Context
from aggpipe.stages.geo_near import GeoNear
from aggpipe.stages.joining.correlation import JoinPlan, plan_join
from aggpipe.stages.joining.keys import Keys
from aggpipe.stages.joining.segments import Segments
from aggpipe.stages.joining.table import Foreign, JoinTable
from aggpipe.stages.parser import stage
from aggpipe.stages.union import NOTHING, collection_name, parse_inner_pipeline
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

    def summary(self) -> Node:
        return Node(super().summary(), *self._all_bindings.values(), binds=self.bindings)

    def pipelines(self) -> dict[str, Pipeline]:
        parts = {"once": self.join.once, "for each document": self.join.each}
        return {name: stages for name, stages in parts.items() if stages}

    def collections(self) -> list[str]:
        again = [name for stage in self.join.each for name in stage.collections()]
        return [*filter(None, [self.collection]), *super().collections(), *again]

    def needs(self, later: Needs) -> Needs:
        return later.before_setting([self.target]).plus(self.reads)

    def origin(self, path: Path) -> Path | None:
        return path if path and path[0] != self.target[0] else None

    def optimised(self, later: Needs, optimise: Optimiser) -> Stage:
        return replace(self, pipeline=optimise(self.pipeline, EVERYTHING))

    def prepare(self, ctx: Context) -> None:
        if ctx.state is None:
            join, catalog = self.join, ctx.run.catalog
            source = NOTHING if self.collection is None else catalog.source(self.collection)
            needs = needs_of(join.each).plus(join.foreign.reads if join.foreign else ())
            ctx.state = Foreign(source, join.once, join.foreign, needs, self.scope, ctx)

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        frame = ctx.frame(batch)
        variables = {slot: value.evaluate(frame) for slot, value in self._all_bindings.items()}
        keys = self.join.local.keys(frame.bind(variables)) if self.join.local else None
        ctx.env.vector_rows += batch.size
        return self._joined(batch, variables, keys, ctx.state.table_for(keys), ctx)

    def _joined(
        self,
        batch: Column,
        variables: dict[str, Column],
        keys: Keys | None,
        table: JoinTable,
        ctx: Context,
    ) -> Iterator[Column]:
        start = 0
        max_pairs = min(ctx.tuning.column_rows * 2, max(ctx.run.budget.limit >> 10, 1024))
        for counts, rows in table.matches(keys, batch.size, max_pairs):
            stretch, start = np.arange(start, start + len(counts)), start + len(counts)
            matches = table.take(rows)
            if self.join.each:
                bound = {slot: column.take(stretch) for slot, column in variables.items()}
                segments = Segments(matches, counts, bound, ctx.run)
                segments.run(self.join.each)
                matches, counts = segments.documents, segments.counts()
            documents = batch if len(counts) == batch.size else batch.take(stretch)
            # These arrays are only row numbers, so an $unwind that follows builds none.
            yield write_path(documents, self.target, Arrays.of(annotated(matches, None), counts))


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
    )
