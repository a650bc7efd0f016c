"""The methods of a collection that change one document, and return it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from aggpipe.store.bulk import Statements
from aggpipe.store.methods.keywords import (
    Changes,
    Filter,
    FindAndModifyOptions,
    Keys,
    Projection,
    QueryOptions,
    projection_document,
)
from aggpipe.store.source import Stored
from aggpipe.store.writing import find_and_modify
from aggpipe.values.types import Document


class FindAndModifyMethods:
    """A part of `Collection`."""

    _source: Stored

    def find_one_and_update(
        self,
        filter: Filter,
        update: Changes,
        projection: Projection | None = None,
        sort: Keys | None = None,
        upsert: bool = False,
        return_document: bool = False,
        array_filters: Iterable[Filter] | None = None,
        **options: Unpack[FindAndModifyOptions],
    ) -> Document | None:
        """Updates the first document that matches a query, and gives a copy, or None.

        Args:
            filter: The query.
            update: Update operators, such as `$set`, or a pipeline.
            projection: The fields to give, as a list or as a projection document.
            sort: The order in which a match is first.
            upsert: Whether to insert a document if none matches.
            return_document: pymongo's `ReturnDocument.AFTER` gives the new document, not the old.
            array_filters: The conditions for the `$[name]` steps of the update's paths.
            options: See `FindAndModifyOptions`.

        Raises:
            AggregationError: If an argument or the updated document is refused.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> stock.find_one_and_update({}, {"$inc": {"qty": -1}}, sort={"qty": -1})
        {'_id': 'jam', 'qty': 5}
        """
        statements = Statements(self._source, options, FindAndModifyOptions)
        statement = statements.add_update(filter, update, False, upsert, array_filters, sort=sort)
        return find_and_modify(statement, projection_document(projection), return_document)[1]

    def find_one_and_replace(
        self,
        filter: Filter,
        replacement: Mapping[str, Any],
        projection: Projection | None = None,
        sort: Keys | None = None,
        upsert: bool = False,
        return_document: bool = False,
        **options: Unpack[FindAndModifyOptions],
    ) -> Document | None:
        """Replaces the first document that matches a query, and gives a copy, or None.

        `replacement` is the new document. The rest is as for `find_one_and_update`.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> stock.find_one_and_replace({"_id": "tea"}, {"sold": True}, return_document=True)
        {'_id': 'tea', 'sold': True}
        """
        statements = Statements(self._source, options, FindAndModifyOptions)
        statement = statements.add_replace(filter, replacement, upsert, sort=sort)
        return find_and_modify(statement, projection_document(projection), return_document)[1]

    def find_one_and_delete(
        self,
        filter: Filter,
        projection: Projection | None = None,
        sort: Keys | None = None,
        **options: Unpack[QueryOptions],
    ) -> Document | None:
        """Deletes the first document that matches a query, and gives that document, or None.

        The arguments and errors are as for `find_one_and_update`; see `QueryOptions`.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> stock.find_one_and_delete({}, sort="qty")
        {'_id': 'tea', 'qty': 2}
        """
        statement = Statements(self._source, options, QueryOptions).add_delete(filter, 1, sort=sort)
        return find_and_modify(statement, projection_document(projection), after=False)[1]
