"""`Database` and `Collection`, with pymongo's spelling. Each gives the other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, Unpack

from pymongo import IndexModel
from pymongo.errors import BulkWriteError, CollectionInvalid
from pymongo.results import (
    BulkWriteResult,
    DeleteResult,
    InsertManyResult,
    InsertOneResult,
    UpdateResult,
)

from aggpipe._compat import add_to_bulk
from aggpipe.engine import start_call
from aggpipe.errors import NOT_SUPPORTED, TYPE_MISMATCH, AggregationError
from aggpipe.plan.cursor import Cursor
from aggpipe.plan.text import PipelineLike
from aggpipe.runtime.config import RunOptions
from aggpipe.runtime.source import Nothing, Source
from aggpipe.store import admin
from aggpipe.store.bulk import Statements, bulk_result, search_options, write_error
from aggpipe.store.documents import document_of, prepared_copy
from aggpipe.store.finding import FindCursor, Keys, Projection, key_document, projection_document
from aggpipe.store.searching import Search
from aggpipe.store.source import Stored, StoredNamespace
from aggpipe.store.storage import Storage, check_collection_name
from aggpipe.store.writing import (
    Modify,
    Outcome,
    Statement,
    find_and_modify,
    insert_all,
    insert_prepared,
    perform,
    perform_all,
)
from aggpipe.values.canonical import ATOM_TYPES, canonical, exported
from aggpipe.values.types import Document, Value, brief

Filter: TypeAlias = Mapping[str, Any]
Changes: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]


def _done(statement: Statement) -> Outcome:
    outcome = perform(statement)
    if outcome.error:
        raise outcome.error
    return outcome


def _new_id(outcome: Outcome) -> Value:
    assert outcome.new is not None
    return exported([outcome.new["_id"]], depth=2)[0]


def _updated(statement: Modify) -> UpdateResult:
    outcome = _done(statement)
    reply = {"n": outcome.matched + outcome.upserted, "nModified": outcome.modified}
    reply |= {"upserted": _new_id(outcome)} if outcome.upserted else {}
    return UpdateResult(reply | {"ok": 1.0, "updatedExisting": bool(outcome.matched)}, True)


class Collection:
    """Documents in memory. It copies what goes in and what comes out, and is safe across threads.

    Methods that take a filter also take the keywords `collation`, `hint` and `let`.
    """

    def __init__(self, database: Database, storage: Storage, name: str) -> None:
        self.database, self.name, self._storage = database, check_collection_name(name), storage
        self._source = Stored(storage, name)

    def __repr__(self) -> str:
        return f"<aggpipe.Collection {self.name!r}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Collection):
            return NotImplemented
        return (self._storage, self.name) == (other._storage, other.name)

    def __hash__(self) -> int:
        return hash((self._storage, self.name))

    @property
    def full_name(self) -> str:
        """Its database's name and its own."""
        return f"{self.database.name}.{self.name}"

    def _as_source(self) -> Source:
        return self._source

    def aggregate(self, pipeline: PipelineLike, **options: Unpack[RunOptions]) -> Cursor:
        """Runs a pipeline over the documents as they are now.

        The arguments and errors are those of `aggpipe.aggregate`.

        >>> sales = Database()["sales"]
        >>> _ = sales.insert_many([{"qty": 2}, {"qty": 3}])
        >>> sales.aggregate([{"$count": "n"}]).to_list()
        [{'n': 2}]
        """
        return start_call(self, pipeline, options).cursor()

    def _search(self, query: Filter | None, **options: Any) -> Search:
        query = {} if query is None else document_of(query, "a filter")
        return Search(self._source, query, **search_options(**options))

    def find(
        self,
        filter: Filter | None = None,
        projection: Projection | None = None,
        skip: int = 0,
        limit: int = 0,
        *,
        sort: Keys | None = None,
        batch_size: int = 0,
        **options: Any,
    ) -> FindCursor:
        """The documents that match a query. `batch_size` changes nothing."""
        query = None if filter is None else document_of(filter, "a filter")
        fields = projection_document(projection)

        def run(skip: int, limit: int, **chained: Any) -> Cursor:
            return self._search(query, **(options | chained)).find(fields, skip, limit)

        return FindCursor(run).sort(sort or {}).skip(skip).limit(limit)

    def find_one(self, filter: Any = None, *arguments: Any, **options: Any) -> Document | None:
        """The first document that `find` would give. A filter that is not a mapping is an `_id`."""
        query = filter if filter is None or isinstance(filter, Mapping) else {"_id": filter}
        with self.find(query, *arguments, **options).limit(1) as cursor:
            return next(cursor, None)

    def count_documents(
        self, filter: Filter, *, skip: int = 0, limit: int = 0, **options: Any
    ) -> int:
        """How many documents match a query."""
        return self._search(filter, **options).count(skip, limit)

    def estimated_document_count(self) -> int:
        """How many documents there are."""
        return self.count_documents({})

    def distinct(self, key: str, filter: Filter | None = None, **options: Any) -> list[Value]:
        """The distinct values of a field, in BSON's order. An array counts as its elements."""
        return self._search(filter, **options).distinct(key)

    def insert_one(self, document: Mapping[str, Any]) -> InsertOneResult:
        """Stores a copy. A new `_id` goes to the copy and the result, not to the argument."""
        copy, size = prepared_copy(document)
        with self._storage.lock:
            identifier = insert_prepared(self._source, copy, size)
        if type(identifier) not in ATOM_TYPES:
            (identifier,) = exported([identifier], depth=2)
        return InsertOneResult(identifier, True)

    def insert_many(
        self, documents: Iterable[Mapping[str, Any]], ordered: bool = True
    ) -> InsertManyResult:
        """Stores copies. Unless `ordered` is false, it stops at the first that is refused."""
        if isinstance(documents, Mapping | str):
            raise AggregationError(TYPE_MISMATCH, "insert_many takes an iterable of documents")
        ids, refusals = insert_all(self._source, documents, ordered)
        if refusals:
            entries = [write_error(n, error) | {"op": op} for n, (error, op) in refusals.items()]
            raise BulkWriteError(
                bulk_result([], []) | {"writeErrors": entries, "nInserted": len(ids)}
            )
        return InsertManyResult(exported(ids, depth=2), acknowledged=True)

    def update_one(
        self, filter: Filter, update: Changes, upsert: bool = False, **options: Any
    ) -> UpdateResult:
        """Applies operators or a pipeline to the first match. Takes `array_filters` and `sort`."""
        return _updated(
            Statements(self._source).add_update(filter, update, False, upsert, **options)
        )

    def update_many(
        self, filter: Filter, update: Changes, upsert: bool = False, **options: Any
    ) -> UpdateResult:
        """Applies operators or a pipeline to every match. Also takes `array_filters`."""
        return _updated(
            Statements(self._source).add_update(filter, update, True, upsert, **options)
        )

    def replace_one(
        self, filter: Filter, replacement: Mapping[str, Any], upsert: bool = False, **options: Any
    ) -> UpdateResult:
        """Replaces the first document that matches, or with `upsert` inserts if none does."""
        return _updated(
            Statements(self._source).add_replace(filter, replacement, upsert, **options)
        )

    def delete_one(self, filter: Filter, **options: Any) -> DeleteResult:
        """Deletes the first document that matches."""
        statement = Statements(self._source).add_delete(filter, 1, **options)
        return DeleteResult({"n": _done(statement).deleted}, acknowledged=True)

    def delete_many(self, filter: Filter, **options: Any) -> DeleteResult:
        """Deletes every document that matches."""
        statement = Statements(self._source).add_delete(filter, 0, **options)
        return DeleteResult({"n": _done(statement).deleted}, acknowledged=True)

    def find_one_and_update(
        self,
        filter: Filter,
        update: Changes,
        projection: Projection | None = None,
        sort: Keys | None = None,
        upsert: bool = False,
        return_document: bool = False,
        **options: Any,
    ) -> Document | None:
        """Like `update_one`, but gives the document: the old one, unless `ReturnDocument.AFTER`."""
        statement = Statements(self._source).add_update(
            filter, update, False, upsert, sort=sort, **options
        )
        return find_and_modify(statement, projection_document(projection), return_document)[1]

    def find_one_and_replace(
        self,
        filter: Filter,
        replacement: Mapping[str, Any],
        projection: Projection | None = None,
        sort: Keys | None = None,
        upsert: bool = False,
        return_document: bool = False,
        **options: Any,
    ) -> Document | None:
        """Like `replace_one`, but gives the document: the old, unless `ReturnDocument.AFTER`."""
        statement = Statements(self._source).add_replace(
            filter, replacement, upsert, sort=sort, **options
        )
        return find_and_modify(statement, projection_document(projection), return_document)[1]

    def find_one_and_delete(
        self,
        filter: Filter,
        projection: Projection | None = None,
        sort: Keys | None = None,
        **options: Any,
    ) -> Document | None:
        """Like `delete_one`, but gives the document."""
        statement = Statements(self._source).add_delete(filter, 1, sort=sort, **options)
        return find_and_modify(statement, projection_document(projection), after=False)[1]

    def bulk_write(
        self, requests: Iterable[Any], ordered: bool = True, *, let: Mapping[str, Any] | None = None
    ) -> BulkWriteResult:
        """Does pymongo's `InsertOne`, `UpdateMany` and other requests, in the order given."""
        statements = Statements(self._source, let)
        for request in requests:
            if not add_to_bulk(request, statements):
                raise AggregationError(TYPE_MISMATCH, f"{brief(request)} is not a write request")
        return BulkWriteResult(
            bulk_result(statements, list(perform_all(statements, ordered))), True
        )

    def create_index(self, keys: Keys, **options: Any) -> str:
        """Makes an index and returns its name. A unique one is enforced, and speeds up look-ups."""
        return self.create_indexes([IndexModel(key_document(keys), **options)])[0]

    def create_indexes(self, indexes: Iterable[IndexModel]) -> list[str]:
        """Makes all the indexes or none, and returns their names."""
        specs = [canonical(index.document) for index in indexes]
        if any("expireAfterSeconds" in spec for spec in specs):
            reason = "documents never expire here; aggpipe.testing.Server has TTL indexes"
            raise AggregationError(NOT_SUPPORTED, reason)
        return admin.create_indexes(self._source, specs)

    def list_indexes(self) -> Iterator[Document]:
        """The description of each index."""
        return iter(exported(list(self._source.indexes())) if self._source.exists() else [])

    def index_information(self) -> dict[str, Document]:
        """The options of each index by its name, with "key" as a list of pairs."""
        specs = self.list_indexes()
        return {spec.pop("name"): spec | {"key": list(spec["key"].items())} for spec in specs}

    def drop_index(self, index_or_name: Keys) -> None:
        """Deletes an index, given its name or its keys, or all but the one on `_id` for "*"."""
        if self._source.exists():
            admin.drop_indexes(self._source, search_options(hint=index_or_name)["hint"])

    def drop_indexes(self) -> None:
        """Deletes all indexes but the one on `_id`."""
        self.drop_index("*")

    def rename(self, new_name: str, *, dropTarget: bool = False) -> None:
        """Moves the documents and indexes to another name. This object keeps the old name."""
        admin.rename(self._source, Stored(self._storage, new_name), dropTarget)

    def drop(self) -> None:
        """Deletes the collection and its indexes."""
        admin.drop(self._source)


class Database:
    """Collections in memory, with the everyday part of pymongo's `Database`."""

    def __init__(self, name: str = "db") -> None:
        self.name, self._storage = name, Storage(name)

    def __repr__(self) -> str:
        return f"<aggpipe.Database {self.name!r}>"

    def get_collection(self, name: str) -> Collection:
        """The collection of that name, which comes to exist when it is first written."""
        return Collection(self, self._storage, name)

    __getitem__ = get_collection

    def __getattr__(self, name: str) -> Collection:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def create_collection(self, name: str, **options: Any) -> Collection:
        """Creates a collection, with options such as `validator`, `collation` and `viewOn`."""
        options = {key: getattr(value, "document", value) for key, value in options.items()}
        with self._storage.lock:
            if name in self._storage.tables:
                raise CollectionInvalid(f"collection {name} already exists")
            admin.create(self[name]._source, canonical(options))
        return self[name]

    def list_collection_names(self) -> list[str]:
        """The names of the collections that exist."""
        return self._storage.names()

    def drop_collection(self, name: str | Collection) -> None:
        """Deletes a collection and its indexes."""
        self[name if isinstance(name, str) else name.name].drop()

    def _as_source(self) -> Source:
        return Nothing(StoredNamespace(self._storage))

    def aggregate(self, pipeline: PipelineLike, **options: Unpack[RunOptions]) -> Cursor:
        """Runs a pipeline that starts with `$documents`, or whose text names a collection.

        The arguments and errors are those of `aggpipe.aggregate`.

        >>> Database().aggregate([{"$documents": [{"n": 1}]}]).to_list()
        [{'n': 1}]
        """
        return start_call(self, pipeline, options).cursor()
