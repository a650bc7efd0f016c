"""The methods of a collection that find and count documents."""

from __future__ import annotations

from collections.abc import Mapping
from operator import index
from typing import Unpack

from aggpipe.store.documents import document_of
from aggpipe.store.methods.cursor import FindCursor
from aggpipe.store.methods.keywords import (
    CommandOptions,
    Filter,
    FindOptions,
    Projection,
    QueryOptions,
    check_keywords,
    projection_document,
    search_options,
)
from aggpipe.store.searching import Search
from aggpipe.store.source import Stored
from aggpipe.values.types import Document, Value


def _query(filter: Filter | None) -> Document:
    return {} if filter is None else document_of(filter, "a filter")


class ReadMethods:
    """A part of `Collection`."""

    _source: Stored

    def find(
        self,
        filter: Filter | None = None,
        projection: Projection | None = None,
        skip: int = 0,
        limit: int = 0,
        **options: Unpack[FindOptions],
    ) -> FindCursor:
        """A cursor over copies of the documents that match a query.

        Args:
            filter: The query. By default every document matches.
            projection: The fields to keep, as a list or as a projection document.
            skip: How many of the first matches to leave out.
            limit: The most documents to give; 0 means all.
            options: See `FindOptions`.

        Raises:
            AggregationError: For a query that a server would refuse, when the cursor is read.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> stock.find({"qty": {"$gt": 1}}, ["_id"], sort=[("qty", -1)]).to_list()
        [{'_id': 'jam'}, {'_id': 'tea'}]
        """
        check_keywords(options, FindOptions)
        cursor = FindCursor(self._source, _query(filter), projection_document(projection), options)
        cursor.skip(skip).limit(limit)
        return cursor.sort(sort) if (sort := options.get("sort")) else cursor

    def find_one(
        self,
        filter: object = None,
        projection: Projection | None = None,
        skip: int = 0,
        limit: int = 1,
        **options: Unpack[FindOptions],
    ) -> Document | None:
        """The first document that `find` would give, or None.

        The arguments and errors are those of `find`, but a filter that is no mapping is an `_id`.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> stock.find_one("jam")
        {'_id': 'jam', 'qty': 5}
        """
        query = filter if filter is None or isinstance(filter, Mapping) else {"_id": filter}
        with self.find(query, projection, skip, 1, **options) as cursor:
            return next(cursor, None)

    def count_documents(
        self, filter: Filter, *, skip: int = 0, limit: int = 0, **options: Unpack[QueryOptions]
    ) -> int:
        """How many documents match a query.

        Args:
            filter: The query; `{}` matches every document.
            skip: How many matches to leave out of the count.
            limit: The most to count; 0 means all.
            options: See `QueryOptions`.

        Raises:
            AggregationError: For a query that a server would refuse.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> stock.count_documents({"qty": {"$gt": 2}})
        1
        """
        check_keywords(options, QueryOptions)
        query, chosen = _query(filter), search_options(options)
        return Search(self._source, query, index(skip), index(limit), **chosen).count()

    def estimated_document_count(self, **options: Unpack[CommandOptions]) -> int:
        """How many documents there are, which here is exact. For keywords, see `CommandOptions`.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> stock.estimated_document_count()
        2
        """
        check_keywords(options, CommandOptions)
        return self.count_documents({})

    def distinct(
        self, key: str, filter: Filter | None = None, **options: Unpack[QueryOptions]
    ) -> list[Value]:
        """The distinct values of a field, in BSON's order. An array counts as its elements.

        Args:
            key: The field's path.
            filter: A query that chooses the documents. By default all are read.
            options: See `QueryOptions`.

        Raises:
            AggregationError: For a path or a query that a server would refuse.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> stock.distinct("_id")
        ['jam', 'tea']
        """
        check_keywords(options, QueryOptions)
        return Search(self._source, _query(filter), **search_options(options)).distinct(key)
