"""`$out` and `$merge`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final

from aggpipe.columns.base import ObjectColumn
from aggpipe.errors import INVALID_OPTIONS, NOT_SUPPORTED, AggregationError
from aggpipe.expressions.nodes import Expression, Node
from aggpipe.expressions.operators.iteration import parse_bindings
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.execute import execute
from aggpipe.runtime.source import MergeRule, SeriesTarget, Target, catalog_of
from aggpipe.runtime.stage import Pipeline, Stage, StreamStage, stage_class
from aggpipe.stages.parser import parse_pipeline, stage
from aggpipe.stages.project import Project
from aggpipe.stages.replace_root import ReplaceRoot
from aggpipe.stages.union import collection_name
from aggpipe.values.canonical import canonical, fully_converted
from aggpipe.values.paths import Path, parse_path
from aggpipe.values.specs import Options
from aggpipe.values.types import MISSING, Document, Value, brief, wrong_type
from aggpipe.versions import Feature

_WHEN_NOT_MATCHED: Final = {
    **dict.fromkeys(["replace", "merge", "pipeline"], ("insert", "discard", "fail")),
    **dict.fromkeys(["keepExisting", "fail"], ("insert",)),
}


def _pages(batches: Batches, target: Target, ctx: Context) -> Iterator[list[Document]]:
    """Copies that the target may keep. A codec of its own has the first say on stand-ins."""
    copy = canonical if getattr(target, "has_codec", False) else fully_converted
    for batch in batches:
        yield from ctx.compute(lambda rows: [copy(document) for document in rows.raw()], batch)


@stage_class
class Out(StreamStage):
    collection: str
    database: str | None
    series: Document | None = None  # the option `timeseries`

    writes, runs_in_transactions = True, False

    def run(self, batches: Batches, ctx: Context) -> Batches:
        target = catalog_of(ctx.run).target(self.collection, self.database)
        if self.series is None:
            target.replace_all(_pages(batches, target, ctx), ctx)
        elif isinstance(target, SeriesTarget):
            target.replace_series(self.series, _pages(batches, target, ctx))
        else:
            reason = "cannot create a time series there; create it first, and leave the option out"
            raise AggregationError(NOT_SUPPORTED, reason)
        yield from ()


def _target_name(name: Value, reserved: int) -> str:
    if collection_name(name).startswith("system."):
        raise AggregationError(reserved, f"the collection name {brief(name)} is reserved")
    return str(name)


def _out_name(name: Value) -> str:
    if "$" in _target_name(name, 17385):
        raise AggregationError(20, f"{brief(name)} cannot name a collection")
    return str(name)


@stage("$out")
def parse_out(spec: Value, scope: Scope) -> Stage:
    """Replaces a collection with the results."""
    if type(spec) is str:
        return Out(collection=_out_name(spec), database=None)
    options = Options(spec, "$out", ["db", "coll"], ["timeseries"], not_object=16990)
    series = None if options.get("timeseries") is None else options.document("timeseries")
    since, what = ((4, 4), "a named database") if series is None else ((7, 0), "a time series")
    return Out(
        collection=_out_name(options["coll"]),
        database=options.text("db"),
        series=series,
        features=(Feature(since, f"$out to {what}"),),
    )


def update_with(stages: Pipeline, document: Document, ctx: Context) -> Document:
    """A document after an update pipeline."""
    (result,) = execute(stages, ctx.run, (batch for batch in [ObjectColumn([document])]))
    return canonical(result.raw()[0])  # type: ignore[no-any-return]


def parse_update_pipeline(specs: Value, scope: Scope) -> Pipeline:
    """A pipeline that changes one document."""
    stages = parse_pipeline(specs, scope, "an update")
    for inner in stages:
        if not isinstance(inner, Project | ReplaceRoot):
            raise AggregationError(INVALID_OPTIONS, "cannot update a document").locate(
                stage=inner.label
            )
    return stages


@stage_class
class Merge(StreamStage):
    collection: str
    database: str | None
    on: tuple[Path, ...] | None
    when_matched: str
    when_not_matched: str
    bindings: dict[str, Expression]
    pipeline: Pipeline
    scope: Scope
    writes, runs_in_transactions = True, False

    def summary(self) -> Node:
        return Node(super().summary(), binds=self.bindings)

    def nodes(self) -> Sequence[Node]:
        return list(self.bindings.values())

    def pipelines(self) -> dict[str, Pipeline]:
        return {"when matched": self.pipeline} if self.pipeline else {}

    def _combine(self, old: Document, new: Document, ctx: Context) -> Document:
        if self.when_matched != "pipeline":
            return old | new if self.when_matched == "merge" else new
        ctx.env.spent = 0
        for slot, expression in self.bindings.items():
            ctx.env.variables[slot] = value = expression.value(new, ctx.env)
            if value is MISSING and any(slot in s.summary().variables for s in self.pipeline):
                name = slot.partition("#")[0]
                raise AggregationError(17276, f"the variable {name!r} has no value")
        return update_with(self.pipeline, old, ctx)

    def run(self, batches: Batches, ctx: Context) -> Batches:
        rule = MergeRule(
            self.on,
            self.when_matched,
            self.when_not_matched,
            self.scope.order,
            self,
            self.scope,
            self._combine,
        )
        target = catalog_of(ctx.run).target(self.collection, self.database)
        target.merge(_pages(batches, target, ctx), rule, ctx)
        yield from ()


def _parse_into(into: Value) -> tuple[str, str | None]:
    if type(into) is str:
        name, database, empty = into, None, 5786800
    else:
        options = Options(into, "'into'", (), ["db", "coll"], not_object=51178)
        name, database, empty = options.text("coll"), options.text("db") or None, 5786801
    if not name:
        raise AggregationError(empty, "'into' must name a collection")
    return _target_name(name, 31319), database


def _parse_on(on: Value) -> tuple[Path, ...]:
    names = on if type(on) is list else [on]
    if not names or any(type(name) is not str for name in names):
        code = 51186 if type(on) is not list else 51134 if names else 51187
        raise wrong_type(code, "a field name, or an array of them", on, "'on'")
    if len(set(names)) < len(names):
        raise AggregationError(31465, f"'on' names a field twice: {brief(on)}")
    return tuple(map(parse_path, names))


@stage("$merge", since=(4, 4))
def parse_merge(spec: Value, scope: Scope) -> Stage:
    """Inserts the results into a collection, or updates its documents with them."""
    optional = ["on", "let", "whenMatched", "whenNotMatched"]
    spec = {"into": {"coll": collection_name(spec)}} if type(spec) is str else spec
    options = Options(spec, "$merge", ["into"], optional)
    collection, database = _parse_into(options["into"])
    given = spec.get("whenMatched", "merge")
    if type(given) not in (str, list):
        raise wrong_type(51191, "a mode or a pipeline", given, "'whenMatched'")
    modes = [mode for mode in _WHEN_NOT_MATCHED if mode != "pipeline"]
    matched = "pipeline" if type(given) is list else options.choice("whenMatched", modes, "merge")
    unmatched = options.choice("whenNotMatched", _WHEN_NOT_MATCHED["merge"], "insert")
    if unmatched not in _WHEN_NOT_MATCHED[matched]:
        raise AggregationError(
            51181, f"whenMatched: {matched} does not go with whenNotMatched: {unmatched}"
        )
    if "let" in options and matched != "pipeline":
        raise AggregationError(51199, "'let' needs a pipeline in 'whenMatched'")
    variables = {"new": "$$ROOT", **options.document("let")}
    if variables["new"] != "$$ROOT":
        raise AggregationError(51273, "the variable 'new' can only be $$ROOT")
    inner, bindings = parse_bindings(variables, scope)
    return Merge(
        collection=collection,
        database=database,
        on=_parse_on(spec["on"]) if "on" in spec else None,
        when_matched=matched,
        when_not_matched=unmatched,
        bindings=bindings,
        pipeline=parse_update_pipeline(given, inner) if matched == "pipeline" else (),
        scope=scope,
    )
