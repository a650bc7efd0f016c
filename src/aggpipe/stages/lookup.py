"""`$lookup`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from itertools import takewhile
from typing import Final, NamedTuple

import numpy as np

from aggpipe.codegen.builder import ValueSample
from aggpipe.codegen.documents import DocumentOperand
from aggpipe.codegen.operands import Bound, Operand
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import DECODED, Column, ObjectColumn
from aggpipe.columns.combine import plain_path, read_path, write_path
from aggpipe.columns.dictionary import DictionaryColumn
from aggpipe.columns.documents import annotated, select
from aggpipe.columns.keys import UNKNOWN, KeyTable, first_rows
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.nodes import Expression, Node
from aggpipe.expressions.operators.iteration import parse_bindings
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.runtime.context import Context, Run
from aggpipe.runtime.execute import HELD
from aggpipe.runtime.interpreter import interpret
from aggpipe.runtime.lists import execute_on_list
from aggpipe.runtime.programs import emit_stages
from aggpipe.runtime.segment import suits_kernels, without_kernel
from aggpipe.runtime.source import Catalog, EmptySource, Source, catalog_of
from aggpipe.runtime.stage import (
    EVERYTHING,
    Optimiser,
    Pipeline,
    RequiredFields,
    Stage,
    Transform,
    required_fields_of,
    stage_class,
)
from aggpipe.stages.joining.base import Join
from aggpipe.stages.joining.correlation import JoinPlan, is_correlated, plan_join
from aggpipe.stages.joining.keys import Identities, KeyValues, SpreadKey
from aggpipe.stages.joining.ranges import LocalBounds
from aggpipe.stages.joining.table import Foreign, any_of, key_path, path_to_ask_by
from aggpipe.stages.match import Match, match_stage
from aggpipe.stages.paging import Limit
from aggpipe.stages.parser import stage
from aggpipe.stages.union import collection_name, parse_inner_pipeline
from aggpipe.values.paths import Path, dotted, parse_path, top_names
from aggpipe.values.size import weigh
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value
from aggpipe.versions import Feature

_MAX_INLINE_STAGES: Final = 4
_UNWEIGHED: Final = 64  # results for one document


class _Numbered(NamedTuple):
    """The arrays for the keys of one batch, which may be all that the next needs."""

    keys: KeyTable
    arrays: Arrays


class _State:
    """A `$lookup` in one run."""

    def __init__(self, foreign: Foreign, ctx: Context) -> None:
        self.foreign, self._room = foreign, ctx.run.budget.batch_bytes
        self.numbered: _Numbered | None = None
        self.results: dict[Hashable, list[Document]] = {}  # by key, while there is room

    def remember(self, key: Identities, results: list[Document]) -> None:
        if type(key) is not list and self._room > 0:
            self._room -= weigh(results, self._room)
            self.results[key] = results


@stage_class
class Lookup(Join):
    collection: str | None
    fields: tuple[Path, Path] | None  # localField and foreignField
    bindings: dict[str, Expression]
    pipeline: Pipeline
    scope: Scope

    is_vectorised = True

    @lazy
    def join(self) -> JoinPlan:
        return plan_join(self.pipeline, self.fields, self.scope.order)

    @lazy
    def foreign_needs(self) -> RequiredFields:
        join = self.join
        return required_fields_of(join.each).plus(join.foreign.reads if join.foreign else ())

    @lazy
    def _depends_on_key_alone(self) -> bool:
        return not is_correlated(Node(*(stage.summary() for stage in self.join.each)))

    def note(self) -> str:
        if self.join.local or self.join.ranges:
            return "hash join" if self.join.local else "range join"
        return "each document against all" if self.join.each else "the pipeline runs once"

    def nodes(self) -> Sequence[Node]:
        local = [self.join.local] if self.fields and self.join.local else []
        return *self.bindings.values(), *local

    def summary(self) -> Node:
        inner = (stage.summary() for stage in self.pipeline)
        return Node(*self.nodes(), *inner, binds=self.bindings)

    def pipelines(self) -> dict[str, Pipeline]:
        parts = {"once": self.join.once, "for each document": self.join.each}
        return {name: stages for name, stages in parts.items() if stages}

    def collections(self) -> list[str]:
        again = [name for stage in self.join.each for name in stage.collections()]
        return [*filter(None, [self.collection]), *super().collections(), *again]

    def optimised(self, later: RequiredFields, optimise: Optimiser) -> Stage:
        return self.changed(pipeline=optimise(self.pipeline, EVERYTHING))

    def _source(self, run: Run) -> Source:
        return EmptySource() if self.collection is None else catalog_of(run).source(self.collection)

    def _joined(self, run: Run) -> Source:
        source, path = self._source(run), key_path(self.join.once, self.join.foreign)
        return source.joined_by(path, self.scope.order) if path else source

    def planned(self, catalog: Catalog) -> Pipeline:
        """For explain: what runs once, with a stand-in for any batch of keys."""
        source, stages = catalog.source(self.collection or ""), self.join.once
        if path := path_to_ask_by(source, stages, self.join.foreign):
            query = {dotted(path): {"$in": ["<a batch>", "<of keys>"]}}
            stages = match_stage(query, self.scope, "a join's keys"), *stages
        return source.plan(stages, self.foreign_needs)

    def matches(self, document: Document, ctx: Context) -> list[Document]:
        """As on the server: the whole pipeline runs for each document, behind a query."""
        env, stages, local = ctx.env, list(self.pipeline), self.join.local
        values = {slot: each.value(document, env) for slot, each in self.bindings.items()}
        env.variables.update(values)
        if self.fields and local:
            query = any_of(self.fields[1], local.first_parts(document, env), self.scope.order)
            place = 1 if stages and stages[0].generates else 0
            stages.insert(place, match_stage(query, self.scope, self.label))
        return list(interpret(self._joined(ctx.run).plan(tuple(stages), EVERYTHING), (), ctx.run))

    def _state(self, ctx: Context) -> _State:
        """Made for the first document, since the other collection is not read without one."""
        if ctx.state is None:
            join, source = self.join, self._joined(ctx.run)
            foreign = Foreign(source, join.once, join.foreign, self.foreign_needs, self.scope, ctx)
            ctx.state = _State(foreign, ctx)
            ctx.run.on_close.append(partial(setattr, ctx, "state", None))  # it refers back to ctx
        return ctx.state  # type: ignore[no-any-return]

    @property
    def spends(self) -> bool:
        return bool(self.pipeline) or self.summary().spends

    def needs_batches(self, run: Run, must_flow: bool) -> bool:
        """The other side may have to be fetched for each batch of keys."""
        join, may_spill = self.join, run.budget.allow_disk_use
        by_keys = may_spill or path_to_ask_by(self._source(run), join.once, join.foreign)
        return bool(join.local and by_keys)

    def emit_matches(self, b: Emitter, ctx: str) -> Operand:
        join, outer = self.join, b.variables
        b.variables = outer | {slot: value.emitted(b) for slot, value in self.bindings.items()}
        state, by_key, is_probed = b.once("None"), b.local(), b.local()
        foreign = f"{state}.foreign"
        with b.block(f"if {state} is None:"):
            b.line(f"{state} = {b.bind(self._state)}({ctx})")
            b.line(f"{by_key}, {is_probed} = {foreign}.table.by_key, {foreign}.is_probed")
        keys = join.local.emitted(b) if join.local else Bound(None)
        key = keys.code(b)
        if join.local and key_path(join.once, join.foreign):
            with b.block(f"if {is_probed}:"):
                values = KeyValues(join.local).emitted(b).code(b)
                b.line(f"{is_probed} = {foreign}.probe({values})")
                b.line(f"{by_key} = {foreign}.table.by_key")
        candidates = () if b.is_crowded or b.is_profiled else join.each[:_MAX_INLINE_STAGES]
        inline = tuple(takewhile(self._is_inline, candidates))
        is_whole = self.collection and all(isinstance(stage, Match) for stage in join.once)
        sample = b.sample(b.sample_of(self.collection or "") if is_whole else [])
        if join.each[len(inline) :] and self._depends_on_key_alone:
            found = b.assign(f"{b.bind(self._results)}({key}, {ctx}, env)")
        else:
            if join.ranges:
                bounds = LocalBounds(join.ranges).emitted(b).code(b)
                found = b.assign(f"{foreign}.narrowed({key}, {b.bind(join)}, {bounds})")
            else:
                matches = f"{by_key}.get({key}, {b.bind([])})"
                several = f" if type({key}) is not list else {foreign}.table.matches({key})"
                found = b.assign(matches if keys.is_plain else matches + several)
            found = self._emit_each(b, found, inline, sample)
        b.variables = outer
        result = Operand(found, is_held=not join.each, is_present=True)
        result.sure_kind = list
        result.sample = b.sample([[document] for document in sample if not join.each])
        return result

    @staticmethod
    def _is_inline(stage: Stage) -> bool:
        """Whether it gives at most one result for a document, and needs nothing from the run."""
        is_plain = isinstance(stage, Transform) and not stage.collections() and stage.summary().pure
        return is_plain and (stage.one_to_one or isinstance(stage, Match))

    def _emit_each(self, b: Emitter, matches: str, inline: Pipeline, sample: ValueSample) -> str:
        """Code that passes the matches through the stages that run for each document."""
        rest, outer = self.join.each[len(inline) :], b.document

        def keep() -> None:
            b.line(f"{results}.append({(code := b.document.code(b))})")
            if not b.document.is_held:
                cost = f"weigh({code}, env.budget.limit)"
                b.line(f"if len({results}) > {_UNWEIGHED}: env.spend({cost})")
            if rest and isinstance(rest[0], Limit):
                b.line(f"if len({results}) >= {b.bind(rest[0].count)}: break")

        if inline:
            results, item = b.assign("[]"), Operand(b.local(), is_held=True, is_present=True)
            item.sample = sample
            with b.block(f"for {item.code(b)} in {matches}:"):
                b.document = DocumentOperand(item)
                emit_stages(b, inline, keep)  # type: ignore[arg-type]
            b.document, matches = outer, results
        if not rest:
            return matches
        # Every variable that any later stage reads is put where all of them look.
        b.publish(Node(*(stage.summary() for stage in rest)).variables)
        return b.assign(f"{b.bind(execute_on_list)}({b.bind(rest)}, {matches}, run, env)")

    def _results(self, key: Identities, ctx: Context, env: Env) -> list[Document]:
        state: _State = ctx.state
        if type(key) is list or (found := state.results.get(key)) is None:
            found = execute_on_list(self.join.each, state.foreign.table.matches(key), ctx.run, env)
            state.remember(key, found)
        return found

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        foreign, local, frame = self._state(ctx).foreign, self.join.local, ctx.frame(batch)
        foreign.expect(batch.size)
        if local is None or foreign.is_probed:
            return without_kernel(self, batch, ctx)
        if foreign.is_whole and not suits_kernels(batch, ctx.run):
            return without_kernel(self, batch, ctx)
        frame = frame.bind({slot: value.evaluate(frame) for slot, value in self.bindings.items()})
        if not foreign.is_whole:
            foreign.fetch(local, frame)
            results = without_kernel(self, batch, ctx)  # which outlive that table
            return (annotated(ObjectColumn(part.raw(), DECODED), part.metadata) for part in results)
        found = self._by_distinct_keys(frame, ctx) if self._depends_on_key_alone else None
        if found is None:
            return without_kernel(self, batch, ctx)
        ctx.env.vector_rows += batch.size
        return (write_path(batch, self.target, found),)

    def _by_distinct_keys(self, frame: Frame, ctx: Context) -> Column | None:
        """The array for each row, found once for each key; None unless keys repeat much."""
        local, batch = self.join.local, frame.documents
        assert local is not None
        if not isinstance(local, SpreadKey):
            parts = [part.evaluate(frame) for part in local.parts]
        elif local.path and (plain := plain_path(batch, local.path)) and list not in plain.types:
            parts = [plain]
        else:
            return None
        if batch.metadata is not None or any(dict in p.types or list in p.types for p in parts):
            return None
        state: _State = ctx.state
        known, state.numbered = state.numbered, None
        if known and (ids := known.keys.ids(parts, add=False)).min() != UNKNOWN:
            state.numbered = known
            return known.arrays.take(ids)
        ids = (keys := KeyTable(len(parts), self.scope.order)).ids(parts)
        if 2 * len(firsts := first_rows(ids, 0)) > batch.size:
            return None
        askers = batch if () in self.reads else select(batch, top_names(self.reads))
        found, spent = [], ctx.env.spent
        for part in without_kernel(self, askers.take(firsts), ctx):
            found += read_path(part, self.target).raw()
            ctx.env.spend(part.nbytes())
        arrays = ObjectColumn(found, DECODED if self.join.each else HELD).view(Arrays)
        assert arrays is not None
        # These are only codes, so an `$unwind` that follows builds no documents.
        coded = DictionaryColumn(arrays.elements, np.arange(arrays.elements.size))
        arrays = Arrays.of(coded, arrays.lengths)
        if keys.nbytes() + ctx.env.spent - spent < ctx.run.budget.batch_bytes:
            state.numbered = _Numbered(keys, arrays)
        return arrays.take(ids)


_CONCISE = Feature((5, 0), "$lookup with both fields and a pipeline")
_OPTIONS = ["from", "localField", "foreignField", "let", "pipeline"]


@stage("$lookup")
def parse_lookup(spec: Value, scope: Scope) -> Stage:
    """Adds an array of the matching documents of another collection."""
    code = FAILED_TO_PARSE
    options = Options(
        spec, "$lookup", ["as"], _OPTIONS, not_object=code, unknown=code, missing=code
    )
    target = options.text("as", code=code)
    local, foreign = options.text("localField", code=code), options.text("foreignField", code=code)
    if bool(local) != bool(foreign) or not (local or "pipeline" in options) or not target:
        reason = "needs 'as', and 'pipeline' or both 'localField' and 'foreignField'"
        raise AggregationError(code, reason)
    if "let" in options and "pipeline" not in options:
        raise AggregationError(code, "'let' needs a 'pipeline'")
    inner, bindings = parse_bindings(options.document("let", code), scope)
    collection = collection_name(options["from"], code) if "from" in options else None
    specs = options.get("pipeline", [])
    pipeline = parse_inner_pipeline(specs, collection, inner, "$lookup", 51047)
    if local and pipeline and pipeline[0].leads:
        reason = "must come first, so it cannot follow 'localField'"
        raise AggregationError(pipeline[0].misplaced_code, reason).locate(stage=pipeline[0].label)
    return Lookup(
        collection=collection,
        target=parse_path(target),
        fields=(parse_path(local), parse_path(foreign)) if local else None,
        bindings=bindings,
        pipeline=pipeline,
        scope=inner,
        features=(_CONCISE,) if local and "pipeline" in options else (),
    )
