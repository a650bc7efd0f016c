"""A collection of the in-memory database, with pymongo's spelling."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from pymongo.errors import BulkWriteError
from pymongo.results import DeleteResult, InsertManyResult, InsertOneResult, UpdateResult

from aggpipe.errors import BAD_VALUE, TYPE_MISMATCH, AggregationError
from aggpipe.expressions.env import NOW, Env
from aggpipe.expressions.operators.sets import distinct_values
from aggpipe.memory.budget import Budget, parse_limit
from aggpipe.plan.cursor import Cursor
from aggpipe.plan.execution import Execution
from aggpipe.plan.parsed import Parsed, current_time, scope_for
from aggpipe.plan.text import pipeline_specs
from aggpipe.query.parser import parse_clauses
from aggpipe.sources.catalog import Collections
from aggpipe.stages.catalog import Source
from aggpipe.store.errors import WriteError
from aggpipe.store.finding import FindCursor, Keys, Projection, key_document
from aggpipe.store.indexes import Index, equalities
from aggpipe.store.storage import Storage, check_collection_name
from aggpipe.store.table import Table
from aggpipe.values.canonical import canonical, exported
from aggpipe.values.collation import order_for
from aggpipe.values.paths import values_at
from aggpipe.values.types import Document, Value, brief

if TYPE_CHECKING:
    from aggpipe.store.database import Database


def _document(value: object, what: str) -> Document:
    if not isinstance(value, Mapping):
        raise AggregationError(TYPE_MISMATCH, f"{what} must be a mapping, not {brief(value)}")
    return canonical(value)  # type: ignore[no-any-return]


def run_pipeline(
    source: Source,
    pipeline: object,
    *,
    let: Mapping[str, Any] | None = None,
    collation: object = None,
    memory_limit: int | str | None = None,
    allow_disk_use: bool = False,
    allowDiskUse: bool = False,
    batchSize: int | None = None,
    comment: object = None,
) -> Cursor:
    """The last three are pymongo's keywords; its last two cannot change a result."""
    now = current_time()
    parsed = Parsed.of(pipeline_specs(pipeline), scope_for(let, collation, now))
    budget = Budget(parse_limit(memory_limit), allow_disk_use or allowDiskUse)
    return Execution(parsed, Collections(source), budget, now=now).cursor()


class Collection:
    """Documents in memory. It copies what goes in and what comes out, and is safe across threads."""

    def __init__(self, database: Database, storage: Storage, name: str) -> None:
        self.database, self.name, self._storage = database, check_collection_name(name), storage
        self.source = storage.source(name)

    def __repr__(self) -> str:
        return f"<aggpipe.Collection {self.name!r}>"

    def aggregate(self, pipeline: Sequence[Mapping[str, Any]] | str, **options: Any) -> Cursor:
        """Runs a pipeline over the documents as they are now.

        Takes `let`, `collation`, `memory_limit` and `allow_disk_use`, as `aggpipe.aggregate` does.
        """
        return run_pipeline(self.source, pipeline, **options)

    def find(
        self,
        filter: Mapping[str, Any] | None = None,
        projection: Projection | None = None,
        skip: int = 0,
        limit: int = 0,
        *,
        sort: Keys | None = None,
        collation: object = None,
    ) -> FindCursor:
        """The documents that match a query."""
        query = {} if filter is None else _document(filter, "a filter")
        cursor = FindCursor(partial(self.aggregate, collation=collation), query, projection)
        return cursor.sort(sort or {}).skip(skip).limit(limit)

    def find_one(self, filter: Any = None, *arguments: Any, **options: Any) -> Document | None:
        """The first document that `find` would give. A filter that is not a mapping is an `_id`."""
        query = filter if filter is None or isinstance(filter, Mapping) else {"_id": filter}
        with self.find(query, *arguments, **options).limit(1) as cursor:
            return next(cursor, None)

    def count_documents(
        self, filter: Mapping[str, Any], *, skip: int = 0, limit: int = 0, collation: object = None
    ) -> int:
        """How many documents match a query."""
        pipeline = [{"$match": filter}, {"$skip": skip}, *([{"$limit": limit}] if limit else [])]
        counts = self.aggregate([*pipeline, {"$count": "n"}], collation=collation)
        return sum(count["n"] for count in counts)

    def estimated_document_count(self) -> int:
        """How many documents there are."""
        with self._storage.lock:
            return len(self._storage.for_reading(self.name))

    def distinct(
        self, key: str, filter: Mapping[str, Any] | None = None, *, collation: object = None
    ) -> list[Value]:
        """The distinct values of a field, in BSON's order. An array counts as its elements."""
        path, order = tuple(key.split(".")), order_for(collation)
        with self._storage.lock:
            table = self._storage.for_reading(self.name)
            documents = [table[row] for row in _matching(table, filter or {}, collation)]
        found = distinct_values(
            order, (v for document in documents for v in values_at(document, path))
        )
        return exported(sorted(found.values(), key=order.key), depth=2)

    def insert_one(self, document: Mapping[str, Any]) -> InsertOneResult:
        """Stores a copy. A new `_id` goes to the copy and the result, not to the argument."""
        copy = _document(document, "a document")
        with self._storage.lock:
            stored = self._storage.for_writing(self.name).insert(copy)
        return InsertOneResult(exported([stored["_id"]])[0], acknowledged=True)

    def insert_many(
        self, documents: Iterable[Mapping[str, Any]], ordered: bool = True
    ) -> InsertManyResult:
        """Stores copies. Unless `ordered` is false, it stops at the first that is refused."""
        if isinstance(documents, Mapping | str):
            raise AggregationError(TYPE_MISMATCH, "insert_many takes an iterable of documents")
        copies, ids, failures = [_document(d, "each document") for d in documents], [], []
        with self._storage.lock:
            table = self._storage.for_writing(self.name)
            for position, copy in enumerate(copies):
                try:
                    ids.append(table.insert(copy)["_id"])
                except WriteError as error:
                    failures.append({"index": position, **error.details, "op": copy})
                    if ordered:
                        break
        if failures:
            counts = dict.fromkeys(["nUpserted", "nMatched", "nModified", "nRemoved"], 0)
            empty: Document = {"writeConcernErrors": [], "upserted": []}
            raise BulkWriteError(
                {"writeErrors": failures, "nInserted": len(ids), **counts, **empty}
            )
        return InsertManyResult(exported(ids), acknowledged=True)

    def replace_one(
        self,
        filter: Mapping[str, Any],
        replacement: Mapping[str, Any],
        upsert: bool = False,
        *,
        collation: object = None,
    ) -> UpdateResult:
        """Replaces the first document that matches, or with `upsert` inserts if none does."""
        new = _document(replacement, "a replacement")
        if next(iter(new), "").startswith("$"):
            raise AggregationError(BAD_VALUE, "a replacement may not hold update operators")
        with self._storage.lock:
            table = self._storage.for_reading(self.name)
            for row in _matching(table, filter, collation):
                return UpdateResult({"n": 1, "nModified": int(table.replace(row, new))}, True)
            if not upsert:
                return UpdateResult({"n": 0, "nModified": 0}, True)
            wanted = equalities(parse_clauses(_document(filter, "a filter"), scope_for())).get(
                "_id"
            )
            new = {"_id": wanted[0], **new} if wanted and len(wanted) == 1 else new
            stored = self._storage.for_writing(self.name).insert(new)
        return UpdateResult(
            {"n": 1, "nModified": 0, "upserted": exported([stored["_id"]])[0]}, True
        )

    def delete_one(self, filter: Mapping[str, Any], *, collation: object = None) -> DeleteResult:
        """Deletes the first document that matches."""
        return self._delete(filter, collation, 1)

    def delete_many(self, filter: Mapping[str, Any], *, collation: object = None) -> DeleteResult:
        """Deletes every document that matches."""
        return self._delete(filter, collation, None)

    def _delete(
        self, query: Mapping[str, Any], collation: object, limit: int | None
    ) -> DeleteResult:
        with self._storage.lock:
            table = self._storage.for_reading(self.name)
            rows = list(islice(_matching(table, query, collation), limit))
            for row in rows:
                table.delete(row)
        return DeleteResult({"n": len(rows)}, acknowledged=True)

    def create_index(self, keys: Keys, **options: Any) -> str:
        """Makes an index and returns its name. A unique one is enforced, and speeds up look-ups."""
        options = {name: getattr(value, "document", value) for name, value in options.items()}
        index = Index(canonical({"key": key_document(keys), **options}))
        with self._storage.lock:
            return self._storage.for_writing(self.name).add_index(index)

    def drop(self) -> None:
        """Deletes the collection and its indexes."""
        with self._storage.lock:
            self._storage.tables.pop(self.name, None)


def _matching(table: Table, query: Mapping[str, Any], collation: object) -> Iterable[int]:
    scope = scope_for(collation=collation)
    env = Env(Budget(parse_limit(None)), {NOW: current_time()})
    return table.find(parse_clauses(_document(query, "a filter"), scope), scope.order, env)
