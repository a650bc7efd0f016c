"""`$unionWith` and `$documents`, and the inner pipelines that they and `$lookup` have."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Final

from aggpipe.errors import FAILED_TO_PARSE, INVALID_NAMESPACE, TYPE_MISMATCH, AggregationError
from aggpipe.expressions.nodes import Expression, Node
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.execute import execute
from aggpipe.runtime.interpreter import interpret
from aggpipe.runtime.source import Catalog, Nothing, catalog_of
from aggpipe.runtime.stage import (
    EVERYTHING,
    Optimiser,
    Pipeline,
    RequiredFields,
    SourceFacts,
    Stage,
    StreamStage,
    stage_class,
)
from aggpipe.stages.parser import parse_pipeline, provided_by, stage
from aggpipe.values.size import deep_size
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, brief, wrong_type

MAX_NESTED_PIPELINES: Final = 20


def _needs_no_source() -> AggregationError:
    return AggregationError(INVALID_NAMESPACE, "$documents runs on a database, not on a collection")


@stage_class
class Documents(StreamStage):
    array: Expression
    generates, blocks = True, False

    def nodes(self) -> Sequence[Node]:
        return (self.array,)

    def over(self, source: SourceFacts) -> Stage:
        if not source.is_nothing:
            raise _needs_no_source().locate(stage=self.label)
        return self

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        ctx.env.spent = 0
        documents = self.array.value({}, ctx.env)
        if type(documents) is not list:
            raise wrong_type(5858203, "an array", documents)
        for document in documents:
            if type(document) is not dict:
                raise wrong_type(40228, "an object", document, "each element")
        with ctx.reserve() as held:
            held.resize(deep_size(documents))
            yield from documents


@stage("$documents", since=(5, 1))
def parse_documents(spec: Value, scope: Scope) -> Stage:
    """Starts a pipeline with the documents of an array."""
    return Documents(array=parse_expression(spec, scope))


def collection_name(name: Value, code: int = TYPE_MISMATCH) -> str:
    if type(name) is not str:
        raise wrong_type(code, "a string", name, "the name of a collection")
    if not name or name[0] == "." or "\0" in name:
        raise AggregationError(INVALID_NAMESPACE, f"{brief(name)} cannot name a collection")
    return name


def parse_inner_pipeline(
    specs: Value, collection: str | None, scope: Scope, owner: str, no_writes: int
) -> Pipeline:
    if scope.depth >= MAX_NESTED_PIPELINES:
        raise AggregationError(232, f"pipelines may be nested at most {MAX_NESTED_PIPELINES} deep")
    stages = parse_pipeline(
        specs, replace(scope, depth=scope.depth + 1, metadata=frozenset()), owner
    )
    for inner in stages:
        if inner.writes:
            raise AggregationError(no_writes, f"is not allowed in {owner}").locate(
                stage=inner.label
            )
    makes_its_own = bool(stages) and isinstance(stages[0], Documents)
    if collection is not None and makes_its_own:
        raise _needs_no_source()
    if collection is None and not makes_its_own:
        raise AggregationError(
            FAILED_TO_PARSE, "needs a collection, or a pipeline that starts with $documents"
        )
    return stages


@stage_class
class UnionWith(StreamStage):
    collection: str | None
    pipeline: Pipeline
    wanted: RequiredFields = EVERYTHING

    runs_in_transactions = blocks = False
    needs_only_reads = True

    def pipelines(self) -> dict[str, Pipeline]:
        return {self.collection or "documents": self.pipeline} if self.pipeline else {}

    def collections(self) -> list[str]:
        return [*filter(None, [self.collection]), *super().collections()]

    def provides(self, metadata: frozenset[str]) -> frozenset[str]:
        return metadata | (provided_by(self.pipeline) & {"searchScore", "vectorSearchScore"})

    def optimised(self, later: RequiredFields, optimise: Optimiser) -> Stage:
        return self.changed(pipeline=optimise(self.pipeline, later), wanted=later)

    def planned(self, catalog: Catalog) -> Pipeline:
        """What gives the documents to append."""
        source = Nothing() if self.collection is None else catalog.source(self.collection)
        return source.plan(self.pipeline, self.wanted)

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        yield from documents
        yield from interpret(self.planned(catalog_of(ctx.run)), (), ctx.run)

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """Streams its input, and then the other collection."""
        yield from batches
        yield from execute(self.planned(catalog_of(ctx.run)), ctx.run)


@stage("$unionWith", since=(4, 4))
def parse_union_with(spec: Value, scope: Scope) -> Stage:
    """Appends the documents of another collection."""
    spec = {"coll": spec} if type(spec) is str else spec
    options = Options(spec, "$unionWith", (), ["coll", "pipeline"], not_object=FAILED_TO_PARSE)
    collection = collection_name(options["coll"]) if "coll" in options else None
    pipeline = parse_inner_pipeline(
        options.get("pipeline", []), collection, scope, "$unionWith", 31441
    )
    return UnionWith(collection=collection, pipeline=pipeline)
