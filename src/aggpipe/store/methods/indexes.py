"""The methods of a collection that make, list and drop indexes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Unpack

from pymongo import IndexModel

from aggpipe.errors import NOT_SUPPORTED, AggregationError
from aggpipe.store import admin
from aggpipe.store.documents import encodable
from aggpipe.store.methods.keywords import (
    CallOptions,
    CommandOptions,
    CreateIndexesOptions,
    IndexOptions,
    Keys,
    check_keywords,
    key_document,
    name_or_key,
    without_keywords,
)
from aggpipe.store.source import Stored
from aggpipe.values.canonical import exported
from aggpipe.values.types import Document


class IndexMethods:
    """A part of `Collection`."""

    _source: Stored

    def create_index(self, keys: Keys, **options: Unpack[IndexOptions]) -> str:
        """Makes an index and returns its name. A unique one is enforced, and speeds up look-ups.

        Args:
            keys: A field, or several with their directions or kinds.
            options: See `IndexOptions`.

        Raises:
            DuplicateKeyError: If the index is unique, and two documents have the same key.
            AggregationError: For an unknown option, a clash with another index, or a TTL index.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> stock.create_index([("shop", 1), ("item", -1)], unique=True)
        'shop_1_item_-1'
        """
        spec = without_keywords(options, CreateIndexesOptions)
        return self.create_indexes([IndexModel(key_document(keys), **spec)])[0]

    def create_indexes(
        self, indexes: Iterable[IndexModel], **options: Unpack[CreateIndexesOptions]
    ) -> list[str]:
        """Makes all of pymongo's `IndexModel`s or none, and returns their names.

        The errors are those of `create_index`. For keywords, see `CreateIndexesOptions`.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> stock.create_indexes([IndexModel("qty"), IndexModel("item", name="by item")])
        ['qty_1', 'by item']
        """
        check_keywords(options, CreateIndexesOptions)
        specs = [encodable(index.document) for index in indexes]
        if any("expireAfterSeconds" in spec for spec in specs):
            reason = "documents never expire here; aggpipe.testing.Server has TTL indexes"
            raise AggregationError(NOT_SUPPORTED, reason)
        return admin.create_indexes(self._source, specs)

    def list_indexes(self, **options: Unpack[CallOptions]) -> Iterator[Document]:
        """The description of each index. A collection that does not exist has none.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> list(stock.list_indexes())
        [{'v': 2, 'key': {'_id': 1}, 'name': '_id_'}]
        """
        check_keywords(options, CallOptions)
        with self._source.storage.lock:
            table = self._source.table()
            return iter(exported(table.listed_indexes()) if table.exists else [])

    def index_information(self, **options: Unpack[CallOptions]) -> dict[str, Document]:
        """The options of each index by its name, with "key" as a list of pairs.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many([{"_id": "tea", "qty": 2}, {"_id": "jam", "qty": 5}])
        >>> stock.index_information()
        {'_id_': {'v': 2, 'key': [('_id', 1)]}}
        """
        specs = self.list_indexes(**options)
        return {spec.pop("name"): spec | {"key": list(spec["key"].items())} for spec in specs}

    def drop_index(self, index_or_name: Keys, **options: Unpack[CommandOptions]) -> None:
        """Deletes an index.

        Args:
            index_or_name: Its name or its keys; "*" means all but the one on `_id`.
            options: See `CommandOptions`.

        Raises:
            AggregationError: If the collection has no such index, or for the one on `_id`.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> stock.drop_index(stock.create_index("qty"))
        >>> list(stock.index_information())
        ['_id_']
        """
        check_keywords(options, CommandOptions)
        if self._source.exists():
            admin.drop_indexes(self._source, name_or_key(index_or_name))

    def drop_indexes(self, **options: Unpack[CommandOptions]) -> None:
        """Deletes all indexes but the one on `_id`. For keywords, see `CommandOptions`.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.create_index("qty")
        >>> stock.drop_indexes()
        >>> list(stock.index_information())
        ['_id_']
        """
        self.drop_index("*", **options)
