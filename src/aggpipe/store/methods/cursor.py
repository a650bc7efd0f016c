"""The cursor of `find`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from operator import index
from typing import Any, Final, Self

from pymongo.errors import InvalidOperation

from aggpipe.plan.cursor import Cursor
from aggpipe.runtime.config import CollationLike
from aggpipe.store.documents import encodable
from aggpipe.store.explaining import explain_find
from aggpipe.store.methods.keywords import Direction, Keys, KeyValues, key_document, search_options
from aggpipe.store.searching import Search
from aggpipe.store.source import Stored
from aggpipe.values.types import Document

_ENDS: Final = (("min", "least"), ("max", "beyond"))


class FindCursor(Iterator[Document]):
    """The result of `Collection.find`. The search starts when the cursor is first read.

    Until then its options can be set, by methods that return the cursor. Afterwards those raise
    pymongo's `InvalidOperation`. Reading raises `AggregationError` for what a server would refuse.

    >>> import aggpipe
    >>> numbers = aggpipe.Database().numbers
    >>> _ = numbers.insert_many({"_id": n} for n in range(9))
    >>> with numbers.find().sort("_id", -1).skip(1).limit(3) as cursor:
    ...     cursor.next(), cursor.to_list()
    ({'_id': 7}, [{'_id': 6}, {'_id': 5}])
    """

    def __init__(
        self, source: Stored, query: Document, fields: Document | None, options: Mapping[str, Any]
    ) -> None:
        self._source, self._query, self._projection = source, query, fields
        self._options = dict(options)
        self._started: list[Cursor] = []  # if threads race to start it, all read the first
        self._closed = False

    def _set(self, option: str, argument: object) -> Self:
        if self._started:
            raise InvalidOperation("cannot set options after the cursor has been read")
        self._options[option] = argument
        return self

    def sort(self, key_or_list: Keys, direction: Direction | None = None) -> Self:
        """Sorts by one field in a direction, 1 or -1, or by a list of fields and directions."""
        return self._set("sort", key_document(key_or_list, direction))

    def skip(self, skip: int) -> Self:
        """Leaves out that many of the first documents. Raises `TypeError` for a non-integer."""
        return self._set("skip", index(skip))

    def limit(self, limit: int) -> Self:
        """Gives at most that many documents; 0 means all. Raises `TypeError` for a non-integer."""
        return self._set("limit", abs(index(limit)))

    def collation(self, collation: CollationLike | None) -> Self:
        """Sets how strings compare."""
        return self._set("collation", collation)

    def hint(self, index: Keys | None) -> Self:
        """Reads only the documents that an index holds, in its order. Takes its name or keys."""
        return self._set("hint", index)

    def min(self, spec: KeyValues) -> Self:
        """Starts at a key of the hinted index, given as pairs of a field and a value."""
        return self._set("min", spec)

    def max(self, spec: KeyValues) -> Self:
        """Stops just before such a key."""
        return self._set("max", spec)

    def explain(self) -> Document:
        """The plan in the server's words, and how many keys and documents it reads.

        >>> import aggpipe
        >>> stock = aggpipe.Database().stock
        >>> _ = stock.insert_many({"qty": n} for n in range(9)), stock.create_index("qty")
        >>> stock.find({"qty": {"$lt": 2}}).explain()["executionStats"]["totalDocsExamined"]
        2
        """
        return explain_find(self._search(), self._projection, "allPlansExecution")

    def batch_size(self, batch_size: int) -> Self:
        """Changes nothing, since there are no round trips."""
        return self

    def comment(self, comment: object) -> Self:
        """Changes nothing, since there is no log."""
        return self

    def max_time_ms(self, max_time_ms: int | None) -> Self:
        """Changes nothing: only a server limits the time of a query."""
        return self

    def allow_disk_use(self, allow_disk_use: bool) -> Self:
        """Changes nothing, since the documents are in memory already."""
        return self

    def _search(self) -> Search:
        given = self._options
        chosen = search_options(given)
        for name, end in _ENDS:
            if given.get(name):
                chosen[end] = encodable(dict(given[name]))
        return Search(self._source, self._query, given["skip"], given["limit"], **chosen)

    def _cursor(self) -> Cursor:
        if not self._started:
            self._started.append(self._search().find(self._projection))
        return self._started[0]

    def next(self) -> Document:
        """The next document. Raises `StopIteration` at the end."""
        if self._closed:
            raise StopIteration
        return next(self._cursor())

    __next__ = next

    def to_list(self, length: int | None = None) -> list[Document]:
        """The remaining documents, or at most `length` of them."""
        return [] if self._closed else self._cursor().to_list(length)

    def close(self) -> None:
        """Ends the search. The cursor then gives no more documents."""
        self._closed = True
        for cursor in self._started:
            cursor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
