"""A `$match` with `$text`, which must come first, and gives each document its `textScore`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Final, TypeGuard

from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.columns.documents import Record, annotated
from aggpipe.columns.typed import mask_of
from aggpipe.errors import INDEX_NOT_FOUND, AggregationError, located
from aggpipe.expressions.nodes import Node
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.query.parser import parse_query, query_of
from aggpipe.query.predicates import ExprPredicate, FieldTest, Logical, Predicate, all_of
from aggpipe.query.text import TEXT_SCORE, TextSearch, text_metadata
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.stage import EVERYTHING, RequiredFields, SourceFacts, StreamStage, stage_class
from aggpipe.text.fields import WILDCARD, TextFields
from aggpipe.text.search import TextQuery
from aggpipe.values.paths import dotted, top_names
from aggpipe.values.types import MISSING, Document, Value

_NO_PLAN: Final = 291


def is_indexable(clause: Predicate) -> bool:
    """Whether a clause is one that an index may serve, as it computes nothing."""
    return not any(isinstance(node, ExprPredicate) for node in clause.walk())


def scored(documents: Column, scores: Iterable[Value]) -> Column:
    """The documents with their scores, which are MISSING where the search found nothing."""
    kinds = dict.fromkeys([TEXT_SCORE, "score"], ObjectColumn(list(scores)))
    return annotated(documents, Record({**kinds}, documents.size))


@stage_class
class TextMatch(StreamStage):
    """Reads the text of each document, unless its source has scored the documents by an index."""

    clauses: tuple[Predicate, ...]  # one holds the search; a compound index may need the others
    search: TextSearch
    fields: TextFields | None  # the caller's, until the source names its own
    scope: Scope

    leads = uses_indexes = True
    blocks, misplaced_code = False, 17313

    @lazy
    def query(self) -> TextQuery:
        assert self.fields is not None
        search = self.search
        return TextQuery(search.search, search.language or self.fields.language, search.sensitivity)

    @lazy
    def _holders(self) -> list[Predicate]:
        """The clause that holds the search, and each part of it on the way down to the search."""
        nodes = (node for clause in self.clauses for node in clause.walk())
        return [n for n in nodes if isinstance(n, Predicate) and self.search in n.walk()]

    @property
    def needs_a_hit(self) -> bool:
        """Whether no document can match unless the search finds it, as one can under `$or`."""
        return not any(_is_choice(node) for node in self._holders)

    def specs(self) -> list[Document]:
        return [{"$match": query_of(self.clauses)}]

    def note(self) -> str:
        return f"searches {', '.join(self.fields.weights)}" if self.fields else ""

    def nodes(self) -> Sequence[Node]:
        return self.clauses

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later.plus([*self.reads, *self.fields.reads]) if self.fields else EVERYTHING

    def provides(self, metadata: frozenset[str]) -> frozenset[str]:
        return metadata | text_metadata(self.scope)

    def over(self, source: SourceFacts) -> TextMatch:
        with located(stage=self.label):
            bound = self.changed(fields=self._fields_in(source))
            bound.query  # noqa: B018  (so that a missing extra is reported now)
        return bound

    def _fields_in(self, source: SourceFacts) -> TextFields:
        indexes = source.indexes()
        if index := next((each for each in indexes or () if "_fts" in each["key"]), None):
            self._check_plan(index, indexes or ())
            return TextFields.of(index)
        if self.fields:
            return self.fields
        advice = "name the fields to search in text_index=" if indexes is None else "create one"
        reason = f"text index required for $text query, but {source.description} has none; {advice}"
        raise AggregationError(INDEX_NOT_FOUND, reason)

    def _check_plan(self, index: Document, indexes: Sequence[Document]) -> None:
        """A query that a server has no plan for must not pass here."""
        choices = [node for node in self._holders if _is_choice(node)]
        branch = self._holders[self._holders.index(choices[-1]) + 1] if choices else None
        beside = list(_conjuncts([branch] if branch else self.clauses))
        pinned = {dotted(test.path) for test in beside if _is_equality(test)}
        prefix = list(index["key"])[: list(index["key"]).index("_fts")]
        covered = parse_query(index.get("partialFilterExpression", {}), self.scope).reads
        leading = {next(iter(each["key"])) for each in indexes if not each.get("hidden")}
        others = (c for choice in choices for c in choice.children if c not in self._holders)
        if index.get("hidden"):
            reason = "is hidden"
        elif unpinned := [name for name in prefix if name not in pinned]:
            reason = f"needs one value for {unpinned[0]!r} beside $text"
        elif covered and covered.isdisjoint(Node(*beside).reads):
            reason = "is partial, so the query must repeat its filter"
        elif not all(_is_indexed(other, leading) for other in others):
            reason = "serves an $or only if every other branch has an index too"
        else:
            return
        raise AggregationError(_NO_PLAN, f"the text index {index.get('name')!r} {reason}")

    def run(self, batches: Batches, ctx: Context) -> Batches:
        for batch in batches:
            yield from ctx.compute(lambda part: self._matching(part, ctx), batch)

    def _matching(self, batch: Column, ctx: Context) -> Column:
        if others := [clause for clause in self.clauses if clause is not self._holders[0]]:
            batch = batch.take(all_of(others).matching_rows(ctx.frame(batch)))
        batch = scored(batch, scores := self._scores(batch, ctx))
        if self.search in self.clauses:
            return batch.take(mask_of(score is not MISSING for score in scores).nonzero()[0])
        rows = self._holders[0].matching_rows(ctx.frame(batch))
        for holder in self._holders[1:-1]:  # only the search's own branch gives a score
            own = set(holder.matching_rows(ctx.frame(batch)).tolist())
            scores = [score if row in own else MISSING for row, score in enumerate(scores)]
        return scored(batch, scores).take(rows)

    def _scores(self, batch: Column, ctx: Context) -> list[Value]:
        query, fields = self.query, self.fields
        assert fields is not None
        known = None if batch.metadata is None else batch.metadata.field(TEXT_SCORE).raw()
        if known is not None and query.is_settled_by_terms:
            ctx.env.vector_rows += batch.size
            return known
        ctx.env.scalar_rows += batch.size
        if () not in fields.reads:
            batch = Record({n: batch.field(n) for n in top_names(fields.reads)}, batch.size)
        if known is None:
            return [query.score(fields.passages(each)) or MISSING for each in batch.values()]
        return [
            score if score is not MISSING and query.confirms(fields.passages(each)) else MISSING
            for score, each in zip(known, batch.values())
        ]


def _is_choice(node: Node) -> bool:
    return isinstance(node, Logical) and node.decisive and len(node.clauses) > 1


def _conjuncts(clauses: Iterable[Predicate]) -> Iterator[Predicate]:
    for clause in clauses:
        if isinstance(clause, Logical) and not _is_choice(clause):
            yield from _conjuncts(clause.clauses)
        else:
            yield clause


def _is_equality(test: Predicate) -> TypeGuard[FieldTest]:
    if not isinstance(test, FieldTest):
        return False
    return test.name == "$eq" or (test.name == "$in" and len(test.operand) == 1)


def _is_indexed(branch: Node, leading: Collection[str]) -> bool:
    """Whether an index that starts with one of the `leading` fields may serve a query."""
    if isinstance(branch, Logical) and branch.clauses:
        return (all if branch.decisive else any)(_is_indexed(c, leading) for c in branch.clauses)
    if isinstance(branch, FieldTest) and branch.name == "$size":
        return False
    names = [dotted(path) for path in branch.reads]
    return not names or any(_may_serve(field, name) for field in leading for name in names)


def _may_serve(field: str, name: str) -> bool:
    if field.endswith(WILDCARD):
        return f"{name}.".startswith(field.removesuffix(WILDCARD))
    return f"{field}.".startswith(f"{name}.")  # an `$elemMatch` names only the array
