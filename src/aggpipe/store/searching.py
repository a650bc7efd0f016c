"""Which documents a find or a write is about: a query, with its sort, hint and collation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final

from aggpipe.columns.base import Column
from aggpipe.engine import start
from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.expressions.env import NOW, Env
from aggpipe.expressions.operators.sets import distinct_values
from aggpipe.plan.cursor import Cursor
from aggpipe.plan.optimiser import optimise
from aggpipe.plan.parsed import ParsedPipeline, current_time, scope_for
from aggpipe.query.geo import NEAR_NOT_ALLOWED
from aggpipe.query.parser import parse_clauses
from aggpipe.query.predicates import Predicate
from aggpipe.runtime.config import DEFAULT_CONFIG
from aggpipe.runtime.context import Context, Run
from aggpipe.runtime.execute import execute
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import EVERYTHING, Pipeline, Transform
from aggpipe.sources.catalog import Collections
from aggpipe.stages.match import Match
from aggpipe.stages.parser import expand
from aggpipe.stages.union import UnionWith
from aggpipe.store.errors import NOT_IN_TRANSACTION
from aggpipe.store.find_only import nearest_first, split_near, without_where
from aggpipe.store.indexes import Index
from aggpipe.store.projecting import parse_projection
from aggpipe.store.source import Snapshot, Stored
from aggpipe.values.canonical import exported
from aggpipe.values.numbers import as_long
from aggpipe.values.order import BINARY
from aggpipe.values.paths import ALL_FIELDS, parse_path, values_at
from aggpipe.values.types import Document, Value, brief, wrong_type

_NATURAL: Final = "$natural"


class _Covered(Predicate):
    """A sparse or partial index holds the document."""

    def __init__(self, index: Index) -> None:
        super().__init__()
        self._index, self.reads, self.spec = index, ALL_FIELDS, {"$comment": index.name}

    def value(self, document: Document, env: Env) -> bool:
        return self._index.covers(document)


def hinted_index(collection: Stored, hint: Value) -> Index | None:
    """The index that a hint names. It is refused if the collection exists and has no such index."""
    if hint is not None and type(hint) not in (str, dict):
        raise wrong_type(9, "the name or the key of an index", hint, "'hint'")
    if hint in (None, {}) or (type(hint) is dict and _NATURAL in hint):
        return None
    with collection.storage.lock:
        if (table := collection.storage.get(collection.name)) is None:
            return None
        found = [i for i in table.indexes.values() if i.is_named_by(hint) and not i.is_hidden]
    if len(found) != 1:
        reason = f"the hint {brief(hint)} must name one index, but names {len(found)}"
        raise AggregationError(27 if found else BAD_VALUE, reason)
    return found[0]


def is_backwards(spec: Value) -> bool:
    """Whether a sort or a hint asks for the reverse of the order of insertion."""
    if type(spec) is not dict or _NATURAL not in spec:
        return False
    if len(spec) > 1 or as_long(spec[_NATURAL]) not in (1, -1):
        raise AggregationError(BAD_VALUE, "$natural takes 1 or -1, and no other field beside it")
    return as_long(spec[_NATURAL]) == -1


class Search:
    """A parsed query over one collection. Its arguments are canonical."""

    def __init__(
        self,
        collection: Stored,
        query: Document,
        *,
        sort: Document | None = None,
        hint: Value = None,
        collation: object = None,
        let: Document | None = None,
        now: Value = None,
    ) -> None:
        now = now or current_time()
        self.collection = collection
        self.scope = scope_for(let, collation or collection.default_collation(), now)
        if collation:
            collection.check_collation(self.scope.order)
        run = Run(DEFAULT_CONFIG, Collections(collection), {NOW: now})
        self.ctx = Context(run)
        near, rest = split_near(without_where(query, run.config.js_limits))
        try:
            self.query = parse_clauses(rest, self.scope)
        except AggregationError as error:
            if error.code == NEAR_NOT_ALLOWED:
                raise AggregationError(BAD_VALUE, "$near must be a top-level condition") from None
            raise
        self._clauses = self.query.copy()
        self._nearest = nearest_first(near, rest, self.scope) if near else ()
        self._backwards = is_backwards(sort) or is_backwards(hint)
        if (index := hinted_index(collection, hint)) is not None:
            if index.sparse or index.filter:
                self._clauses.append(_Covered(index))
            if not sort and index.is_ordered:
                sort = {name: BINARY.compare(way, 0) for name, way in index.key.items()}
        self._sort = expand(self.scope, {"$sort": sort}) if sort and _NATURAL not in sort else ()

    def _source(self, enough: int = 0) -> Source:
        """The source need have no more than the first `enough` matches, unless that is 0."""
        collection = self.collection
        if not self._backwards and (not enough or self._sort or self._nearest or collection.view()):
            return collection
        with collection.storage.lock:
            table = collection.storage.for_reading(collection.name).not_a_view()
            found = table.snapshot(
                self._clauses, self.scope.order, 0 if self._backwards else enough
            )
            if self._backwards:
                found = [chunk.reversed() for chunk in reversed(found)]
            snapshot = Snapshot(found, collection.description, collection.indexes())
        snapshot.home = collection.home
        return snapshot

    def stages(self, skip: int = 0, limit: int = 0) -> Pipeline:
        """The search as a pipeline."""
        match: Pipeline = Match(clauses=(), scope=self.scope).only(self._clauses)
        if self._nearest and self.collection.exists():
            match = self._nearest
        paging = [{name: n} for name, n in (("$skip", skip), ("$limit", limit)) if n]
        return (*match, *self._sort, *expand(self.scope, *paging))

    def _batches(self, stages: Pipeline, enough: int = 0) -> Iterator[Column]:
        return execute(self._source(enough).plan(optimise(stages), EVERYTHING), self.ctx.run)

    def rows(self, limit: int = 0) -> Iterable[int]:
        """The rows that match, in order. The lock must be held while they are used."""
        table = self.collection.storage.for_reading(self.collection.name)
        if not (self._sort or self._backwards or self._nearest):
            found = table.find(self._clauses, self.scope.order, self.ctx.env, limit)
            return islice(found, limit or None)
        batches = self._batches(self.stages(0, limit))
        return [table.row_of(key) for batch in batches for key in batch.field("_id").raw()]

    def projection(self, spec: Document | None) -> tuple[Transform, ...]:
        return (parse_projection(spec, self.query, self.scope),) if spec else ()

    def find(self, projection: Document | None = None, skip: int = 0, limit: int = 0) -> Cursor:
        """Copies of the documents that match now."""
        stages = (*optimise(self.stages(skip, limit)), *self.projection(projection))
        return self._cursor(stages, limit and skip + limit)

    def aggregate(self, pipeline: Value) -> Cursor:
        """Runs a canonical pipeline over the documents that match now."""
        stages = ParsedPipeline.of(pipeline, self.scope).stages
        if self.collection.storage.in_transaction and any(
            isinstance(each, UnionWith) for s in stages for each in s.nested()
        ):
            raise AggregationError(NOT_IN_TRANSACTION, "cannot run $unionWith in a transaction")
        leads = bool(stages) and (stages[0].leads or stages[0].generates)
        return self._cursor(stages if leads else self.stages() + stages)

    def _cursor(self, stages: Pipeline, enough: int = 0) -> Cursor:
        run, parsed = self.ctx.run, ParsedPipeline([], self.scope, stages)
        return start(self._source(enough), parsed, run.config, run.variables[NOW]).cursor()

    def count(self, skip: int = 0, limit: int = 0) -> int:
        if not (self._clauses or self._nearest or skip or limit or self.collection.view()):
            with self.collection.storage.lock:
                return len(self.collection.storage.for_reading(self.collection.name))
        batches = self._batches(self.stages(skip, limit), limit and skip + limit)
        return sum(batch.size for batch in batches)

    def distinct(self, key: str) -> list[Value]:
        """The distinct values of a field, in BSON's order. An array counts as its elements."""
        path, order = parse_path(key), self.scope.order
        documents = (d for batch in self._batches(self.stages()) for d in batch.values())
        found = distinct_values(order, (v for d in documents for v in values_at(d, path)))
        return exported(sorted(found.values(), key=order.key), depth=2)
