"""`$match`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from aggpipe.columns.base import Column
from aggpipe.errors import located
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.nodes import Node
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.query.parser import parse_clauses, query_of
from aggpipe.query.predicates import Predicate, all_of
from aggpipe.query.text import text_search_in
from aggpipe.runtime.context import Context
from aggpipe.runtime.stage import Pipeline, Stage, Then, Transform, stage_class
from aggpipe.stages.parser import stage
from aggpipe.stages.text_match import TextMatch, is_indexable
from aggpipe.values.types import Document, Value, wrong_type


@stage_class
class Match(Transform):
    clauses: tuple[Predicate, ...]  # all must hold
    scope: Scope

    uses_indexes = is_vectorised = is_simple = needs_only_reads = True

    @lazy
    def predicate(self) -> Predicate:
        return all_of(self.clauses)

    @property
    def query(self) -> Document:
        return query_of(self.clauses)

    def only(self, clauses: Iterable[Predicate]) -> tuple[Match, ...]:
        """A stage for just these clauses, or none if there are none."""
        clauses = tuple(clauses)
        return (self.changed(clauses=clauses),) if clauses else ()

    def specs(self) -> list[Document]:
        return [{"$match": self.query}]

    def nodes(self) -> Sequence[Node]:
        return self.clauses

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        matches, env = self.predicate.value, ctx.env
        return (document for document in documents if matches(document, env))

    def emit(self, b: Emitter, then: Then) -> None:
        self.predicate.guard(b, then)

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        rows = self.predicate.matching_rows(ctx.frame(batch))
        return (batch if len(rows) == batch.size else batch.take(rows),)


def filter_stages(clauses: Sequence[Predicate], scope: Scope) -> Pipeline:
    """The stages for a query. A text search must run where its index is, but the rest need not."""
    match = Match(clauses=tuple(clauses), scope=scope)
    if (search := text_search_in(clauses)) is None:
        return (match,)
    indexed = tuple(clause for clause in clauses if is_indexable(clause) or search in clause.walk())
    first = TextMatch(clauses=indexed, search=search, fields=scope.text_fields, scope=scope)
    return first, *match.only(clause for clause in clauses if clause not in indexed)


@stage("$match")
def parse_match(spec: Value, scope: Scope) -> Stage | Pipeline:
    """Keeps the documents that match a query."""
    if type(spec) is not dict:
        raise wrong_type(15959, "an object", spec, "a query")
    stages = filter_stages(parse_clauses(spec, scope), scope)
    return stages if stages[1:] else stages[0]


def match_stage(query: Document, scope: Scope, label: str) -> Match:
    """A `$match` that the engine itself adds."""
    with located(stage=label):
        return Match(clauses=tuple(parse_clauses(query, scope)), scope=scope, label=label)
