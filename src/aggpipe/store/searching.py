"""Which documents a find or a write is about: a query, with its sort, paging and hint."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import islice

from aggpipe.columns.base import Column
from aggpipe.engine import start
from aggpipe.errors import BAD_VALUE, INDEX_NOT_FOUND, AggregationError
from aggpipe.expressions.env import METADATA, NOW
from aggpipe.expressions.operators.sets import distinct_values
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.plan.cursor import Cursor
from aggpipe.plan.optimiser import optimise
from aggpipe.plan.parsed import ParsedPipeline, scope_for
from aggpipe.query.geo import NEAR_NOT_ALLOWED
from aggpipe.query.parser import parse_clauses
from aggpipe.query.predicates import Predicate, all_of
from aggpipe.query.text import text_metadata, text_search_in
from aggpipe.runtime.config import DEFAULT_CONFIG
from aggpipe.runtime.context import Context, Run
from aggpipe.runtime.execute import execute
from aggpipe.runtime.interpreter import interpret
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import EVERYTHING, Pipeline, Transform
from aggpipe.sources.catalog import Collections
from aggpipe.stages.find_projection import parse_projection
from aggpipe.stages.find_query import has_find_only, nearest_first, split_near, without_where
from aggpipe.stages.match import filter_stages
from aggpipe.stages.paging import Limit, Skip
from aggpipe.stages.parser import expand
from aggpipe.stages.union import UnionWith
from aggpipe.store.errors import NOT_IN_TRANSACTION
from aggpipe.store.filtering import FEW_ROWS, is_plain
from aggpipe.store.finding import all_rows, find, plainly_sorted
from aggpipe.store.indexing.hints import NATURAL, parse_hint
from aggpipe.store.indexing.planner import Query
from aggpipe.store.source import Stored
from aggpipe.store.table import Table
from aggpipe.values.canonical import export, exported
from aggpipe.values.dates import current_time
from aggpipe.values.paths import parse_path, values_at
from aggpipe.values.types import Document, Value


@cache
def _unused_context() -> Context:
    """For a stage that computes nothing, which spares the start of a run."""
    return Context(Run(DEFAULT_CONFIG, None))


@lru_cache(maxsize=256)
def _plain_sort(*fields: tuple[str, int]) -> Pipeline:
    return expand(Scope(), {"$sort": dict(fields)})


@lru_cache(maxsize=256)
def _plain_projection(*fields: tuple[str, int]) -> Transform:
    return parse_projection(dict(fields), (), Scope())


def _only_names_fields(projection: Document) -> bool:
    return {int, bool}.issuperset(map(type, projection.values())) and "$" not in "".join(projection)


class Search:
    """A parsed query over one collection. Its arguments are canonical.

    The store finds the matches itself. Only what is left to do for many of them is a pipeline.
    """

    metadata: Column | None = None  # the text scores of the first rows that `rows` last gave

    def __init__(
        self,
        collection: Stored,
        query: Document,
        skip: int = 0,
        limit: int = 0,
        *,
        sort: Document | None = None,
        hint: Value = None,
        collation: object = None,
        let: Document | None = None,
        now: Value = None,
        least: Document | None = None,
        beyond: Document | None = None,
    ) -> None:
        """`least` and `beyond` are a find's `min` and `max`."""
        if now:
            self.now = now
        chosen = collation or collection.default_collation()
        self.scope = scope_for(let, chosen, let and self.now, collection.version)
        if collation:
            collection.check_collation(self.scope.order)
        near, rest = split_near(without_where(query)) if has_find_only(query) else (None, query)
        try:
            self.query = parse_clauses(rest, self.scope)
        except AggregationError as error:
            if error.code == NEAR_NOT_ALLOWED:
                raise AggregationError(BAD_VALUE, "$near must be a top-level condition") from None
            raise
        self._has_text = text_search_in(self.query) is not None
        if self._has_text:
            if near:
                raise AggregationError(BAD_VALUE, "a query cannot have both $text and $near")
            self.scope = replace(self.scope, metadata=text_metadata(self.scope))
        self._nearest = nearest_first(near, rest, self.scope) if near else ()
        if hint is not None or sort or least or beyond:
            collection = collection.following(parse_hint(hint, sort, least, beyond))
        self.collection, self.skip, self.limit = collection, skip, limit
        self._sort = self._parse_sort(sort) if sort and NATURAL not in sort else ()

    def _parse_sort(self, spec: Document) -> Pipeline:
        if self.scope.order.is_binary and {int}.issuperset(map(type, spec.values())):
            return _plain_sort(*spec.items())
        return expand(self.scope, {"$sort": spec})

    def projection(self, spec: Document | None) -> tuple[Transform, ...]:
        if not spec:
            return ()
        if _only_names_fields(spec):
            return (_plain_projection(*spec.items()),)
        return (parse_projection(spec, self.query, self.scope),)

    @lazy
    def now(self) -> Value:
        return current_time()

    @lazy
    def ctx(self) -> Context:
        return Context(Run(DEFAULT_CONFIG, Collections(self.collection), {NOW: self.now}))

    def stages(self) -> Pipeline:
        """The whole search as a pipeline."""
        return (*self.matching(), *self._sort, *self._paging())

    def matching(self) -> Pipeline:
        """Its first part, which gives all matches."""
        is_near = self._nearest and self.collection.exists()
        return self._nearest if is_near else self._match(self.query)

    def _paging(self) -> Pipeline:
        skip, limit = self.skip, self.limit
        if skip < 0 or limit < 0:
            return expand(Scope(), {"$skip": skip}, {"$limit": limit})  # which refuses them
        return (*([Skip(count=skip)] if skip else ()), *([Limit(count=limit)] if limit else ()))

    def _match(self, clauses: Sequence[Predicate]) -> Pipeline:
        return filter_stages(clauses, self.scope) if clauses else ()

    def as_query(self, order_shows: bool = True, is_counted: bool = False) -> Query:
        sort = self._sort[0].key if self._sort else None  # type: ignore[attr-defined]
        limit, hint = self.limit and self.skip + self.limit, self.collection.hint
        return Query(self.query, self.scope.order, sort, limit, hint, order_shows, is_counted)

    def _is_pipeline(self, table: Table) -> bool:
        """Whether the search runs as a pipeline from its start."""
        return bool(self._nearest or self._has_text or table.settings.view_on)

    def _narrowed(
        self, order_shows: bool = True, is_counted: bool = False
    ) -> tuple[Table, Sequence[int] | None, Pipeline]:
        """The table, its rows that may match or None for all, and what they must still pass."""
        table = self.collection.table()
        if self._is_pipeline(table) or self.skip < 0 or self.limit < 0:
            return table, None, self.stages()
        query = self.as_query(order_shows, is_counted)
        rows, is_sorted, _ = find(table, query)
        untested = self.query if rows is None else [c for c in self.query if not is_plain(c)]
        if rows is not None and not untested:
            ordered = (
                rows if is_sorted or not query.sort else plainly_sorted(table, rows, query.sort)
            )
            if ordered is not None:
                return table, ordered[self.skip : query.limit or None], ()
        sort = () if is_sorted else self._sort
        return table, rows, (*self._match(untested), *sort, *self._paging())

    def _input(self, order_shows: bool = True) -> tuple[list[Document] | Source, Pipeline]:
        """A few documents or a source of many, and the stages that make the result of them."""
        if self._has_text and self.collection.view():
            raise AggregationError(INDEX_NOT_FOUND, "text index required, and a view has none")
        with self.collection.storage.lock:
            return self._source(*self._narrowed(order_shows))

    def _source(
        self, table: Table, rows: Sequence[int] | None, stages: Pipeline
    ) -> tuple[list[Document] | Source, Pipeline]:
        if rows is not None and len(rows) <= FEW_ROWS:
            return table.documents_at(rows), stages
        if self._is_pipeline(table):
            return self.collection, optimise(stages)
        return self.collection.snapshot(table, rows), optimise(stages)

    def _documents(self, given: list[Document] | Source, stages: Pipeline) -> Iterable[Document]:
        """The results themselves, which may not be changed."""
        if isinstance(given, list):
            return self._interpreted(given, stages)
        return (document for batch in self._batches(given, stages) for document in batch.values())

    def _batches(self, source: Source, stages: Pipeline) -> Iterator[Column]:
        return execute(source.plan(stages, EVERYTHING), self.ctx.run)

    def rows(self) -> Iterable[int]:
        """The rows that match, in order. The lock must be held while they are used."""
        table, rows, stages = self._narrowed()
        if stages == () and rows is not None:
            return rows
        if self._has_text:
            return self._rows_by_text(table, stages)
        if self._is_pipeline(table) or self._sort:
            documents = self._documents(*self._source(table, rows, stages))
            return [table.row_of(document["_id"]) for document in documents]
        # One at a time, since a later document's error must not stop an earlier write.
        untested = [clause for clause in self.query if not is_plain(clause)]
        matches, env = all_of(untested).value, self.ctx.env
        rows = all_rows(table, self.as_query()) if rows is None else rows
        return islice((row for row in rows if matches(table[row], env)), self.limit or None)

    def _rows_by_text(self, table: Table, stages: Pipeline) -> list[int]:
        batches = list(self._batches(self.collection, optimise(stages)))
        self.metadata = batches[0].metadata if batches else None
        self.ctx.env.variables.pop(METADATA, None)  # which an update does not see
        return [table.row_of(key) for batch in batches for key in batch.field("_id").raw()]

    def results(self, projection: Document | None) -> Iterator[Document]:
        """The documents that match now. They may be the stored ones, which must not be changed."""
        reshape = self.projection(projection)
        given, stages = self._input()
        if not isinstance(given, list):
            return self._cursor(given, stages + reshape)
        if projection and not stages and _only_names_fields(projection):
            return reshape[0].rows(given, _unused_context())
        return self._interpreted(given, stages + reshape)

    def find(self, projection: Document | None = None) -> Cursor:
        """Copies of the same."""
        found = self.results(projection)
        return found if isinstance(found, Cursor) else Cursor(page for page in [map(export, found)])

    def _interpreted(self, documents: list[Document], stages: Pipeline) -> Iterator[Document]:
        return (
            interpret(stages, documents, self.ctx.run) if stages and documents else iter(documents)
        )

    def aggregate(self, pipeline: Value) -> Cursor:
        """Runs a canonical pipeline over the documents that match now."""
        stages = ParsedPipeline(pipeline, self.scope).stages
        if self.collection.storage.in_transaction and any(
            isinstance(each, UnionWith) for s in stages for each in s.nested()
        ):
            raise AggregationError(NOT_IN_TRANSACTION, "cannot run $unionWith in a transaction")
        leads = bool(stages) and (stages[0].leads or stages[0].generates)
        return self._cursor(self.collection, stages if leads else self.stages() + stages)

    def _cursor(self, source: Source, stages: Pipeline) -> Cursor:
        parsed = ParsedPipeline([], self.scope, stages)
        return start(source, parsed, DEFAULT_CONFIG, self.now).cursor()

    def count(self) -> int:
        with self.collection.storage.lock:
            table, rows, stages = self._narrowed(order_shows=False, is_counted=True)
            if stages == () and rows is not None:
                return len(rows)
            given, stages = self._source(table, rows, stages)
        if isinstance(given, list):
            return sum(1 for _ in self._documents(given, stages))
        return sum(batch.size for batch in self._batches(given, stages))

    def distinct(self, key: str) -> list[Value]:
        """The distinct values of a field, in BSON's order. An array counts as its elements."""
        path, order = parse_path(key), self.scope.order
        documents = self._documents(*self._input(order_shows=False))
        found = distinct_values(order, (v for d in documents for v in values_at(d, path)))
        return exported(sorted(found.values(), key=order.key), depth=2)
