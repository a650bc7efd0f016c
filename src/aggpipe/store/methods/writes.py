"""The methods of a collection that insert, update and delete, and report how many documents."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, Unpack

from pymongo import DeleteMany, DeleteOne, InsertOne, ReplaceOne, UpdateMany, UpdateOne
from pymongo.errors import BulkWriteError
from pymongo.results import (
    BulkWriteResult,
    DeleteResult,
    InsertManyResult,
    InsertOneResult,
    UpdateResult,
)

from aggpipe._compat import add_to_bulk
from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.store.bulk import Statements, bulk_result, write_error
from aggpipe.store.documents import prepared_copy
from aggpipe.store.methods.keywords import (
    BulkOptions,
    Changes,
    Filter,
    FilterOptions,
    InsertOptions,
    Keys,
    UpdateOptions,
    write_target,
)
from aggpipe.store.source import Stored
from aggpipe.store.writing import Modify, insert_all, perform, perform_all
from aggpipe.values.canonical import ATOM_TYPES, exported
from aggpipe.values.dates import current_time
from aggpipe.values.types import Value, brief

WriteRequest: TypeAlias = (
    InsertOne[Any] | ReplaceOne[Any] | UpdateOne | UpdateMany | DeleteOne | DeleteMany
)


def _exported_id(identifier: Value) -> Value:
    return identifier if type(identifier) in ATOM_TYPES else exported([identifier], depth=2)[0]


def _updated(statement: Modify) -> UpdateResult:
    outcome = perform(statement)
    reply = {"n": outcome.matched + outcome.upserted, "nModified": outcome.modified}
    if outcome.upserted and outcome.new:
        reply["upserted"] = _exported_id(outcome.new["_id"])
    return UpdateResult(reply | {"ok": 1.0, "updatedExisting": bool(outcome.matched)}, True)


class WriteMethods:
    """A part of `Collection`."""

    _source: Stored

    def insert_one(
        self, document: Mapping[str, Any], **options: Unpack[InsertOptions]
    ) -> InsertOneResult:
        """Stores a copy of a document.

        Args:
            document: Any mapping. A new `_id` goes to the copy and the result, not to this.
            options: See `InsertOptions`.

        Raises:
            DuplicateKeyError: If a unique index holds one of the document's keys already.
            WriteError: If the validator, an index or a limit refuses the document.
            AggregationError: If the document holds a value that BSON does not have.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> stock.insert_one({"_id": "tea", "qty": 2}).inserted_id
        'tea'
        """
        target = write_target(self._source, options, InsertOptions) if options else self._source
        copy, size = prepared_copy(document)
        with target.storage.lock:  # a `Database` has no transactions to wait for
            target.storage.for_writing(target.name).add(copy, size, target.validate)
        return InsertOneResult(_exported_id(copy["_id"]), True)

    def insert_many(
        self,
        documents: Iterable[Mapping[str, Any]],
        ordered: bool = True,
        **options: Unpack[InsertOptions],
    ) -> InsertManyResult:
        """Stores copies of documents.

        Args:
            documents: Any mappings. New `_id`s go to the copies and the result, not to these.
            ordered: Whether to stop at the first document that is refused.
            options: See `InsertOptions`.

        Raises:
            BulkWriteError: If documents are refused. Its `details` say which, and why.
            AggregationError: If one holds a value that BSON does not have. None is then stored.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> stock.insert_many([{"_id": "tea"}, {"_id": "jam"}]).inserted_ids
        ['tea', 'jam']
        """
        target = write_target(self._source, options, InsertOptions)
        if isinstance(documents, Mapping | str):
            raise AggregationError(TYPE_MISMATCH, "insert_many takes an iterable of documents")
        ids, refusals = insert_all(target, documents, ordered)
        if refusals:
            entries = [write_error(n, error) | {"op": op} for n, (error, op) in refusals.items()]
            raise BulkWriteError(
                bulk_result([], []) | {"writeErrors": entries, "nInserted": len(ids)}
            )
        return InsertManyResult(exported(ids, depth=2), acknowledged=True)

    def update_one(
        self,
        filter: Filter,
        update: Changes,
        upsert: bool = False,
        *,
        array_filters: Iterable[Filter] | None = None,
        sort: Keys | None = None,
        **options: Unpack[UpdateOptions],
    ) -> UpdateResult:
        """Updates the first document that matches a query.

        Args:
            filter: The query.
            update: Update operators, such as `$set`, or a pipeline.
            upsert: Whether to insert a document if none matches.
            array_filters: The conditions for the `$[name]` steps of the update's paths.
            sort: The order in which a match is first.
            options: See `UpdateOptions`.

        Raises:
            WriteError: If the query, the update or its result is refused.
            AggregationError: If the update is a whole document.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> stock.update_one({"_id": "tea"}, {"$inc": {"qty": 1}}).modified_count
        1
        """
        statements = Statements(self._source, options, UpdateOptions)
        statement = statements.add_update(filter, update, False, upsert, array_filters, sort=sort)
        return _updated(statement)

    def update_many(
        self,
        filter: Filter,
        update: Changes,
        upsert: bool = False,
        array_filters: Iterable[Filter] | None = None,
        **options: Unpack[UpdateOptions],
    ) -> UpdateResult:
        """Updates every document that matches a query.

        The arguments and errors are those of `update_one`. Documents before an error stay updated.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> stock.update_many({}, [{"$set": {"qty": {"$multiply": ["$qty", 2]}}}]).modified_count
        2
        """
        statements = Statements(self._source, options, UpdateOptions)
        return _updated(statements.add_update(filter, update, True, upsert, array_filters))

    def replace_one(
        self,
        filter: Filter,
        replacement: Mapping[str, Any],
        upsert: bool = False,
        *,
        sort: Keys | None = None,
        **options: Unpack[UpdateOptions],
    ) -> UpdateResult:
        """Replaces the first document that matches a query, and keeps its `_id`.

        Args:
            filter: The query.
            replacement: The new document.
            upsert: Whether to insert the new document if none matches.
            sort: The order in which a match is first.
            options: See `UpdateOptions`.

        Raises:
            WriteError: If the query or the new document is refused.
            AggregationError: If the replacement holds update operators.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> stock.replace_one({"_id": "tea"}, {"qty": 2}, upsert=True).upserted_id
        'tea'
        """
        statements = Statements(self._source, options, UpdateOptions)
        return _updated(statements.add_replace(filter, replacement, upsert, sort=sort))

    def delete_one(self, filter: Filter, **options: Unpack[FilterOptions]) -> DeleteResult:
        """Deletes the first document that matches a query.

        Args:
            filter: The query.
            options: See `FilterOptions`.

        Raises:
            WriteError: For a query that a server would refuse.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> stock.delete_one({}).deleted_count
        1
        """
        statement = Statements(self._source, options, FilterOptions).add_delete(filter, 1)
        return DeleteResult({"n": perform(statement).deleted}, acknowledged=True)

    def delete_many(self, filter: Filter, **options: Unpack[FilterOptions]) -> DeleteResult:
        """Deletes every document that matches. The arguments and errors are `delete_one`'s.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> stock.delete_many({"qty": {"$lt": 9}}).deleted_count
        2
        """
        statement = Statements(self._source, options, FilterOptions).add_delete(filter, 0)
        return DeleteResult({"n": perform(statement).deleted}, acknowledged=True)

    def bulk_write(
        self, requests: Iterable[WriteRequest], ordered: bool = True, **options: Unpack[BulkOptions]
    ) -> BulkWriteResult:
        """Does several writes, in the order given. `$$NOW` has one value in all of them.

        Args:
            requests: pymongo's `InsertOne`, `UpdateMany` and the like.
            ordered: Whether to stop at the first write that is refused.
            options: See `BulkOptions`.

        Raises:
            BulkWriteError: If writes are refused. Its `details` say which, and why.
            AggregationError: For an item that is no request. Nothing is then written.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> result = stock.bulk_write([InsertOne({"_id": "tea"}), DeleteOne({"_id": "tea"})])
        >>> result.inserted_count, result.deleted_count
        (1, 1)
        """
        statements = Statements(self._source, options, BulkOptions, current_time())
        for request in requests:
            if not add_to_bulk(request, statements):
                raise AggregationError(TYPE_MISMATCH, f"{brief(request)} is not a write request")
        return BulkWriteResult(bulk_result(statements, perform_all(statements, ordered)), True)
