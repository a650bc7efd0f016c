"""The cursor of `find`, and pymongo's spellings of keys and projections."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Self, TypeAlias

from pymongo.errors import InvalidOperation

from aggpipe.plan.cursor import Cursor
from aggpipe.values.canonical import canonical
from aggpipe.values.types import Document

Keys: TypeAlias = str | Mapping[str, Any] | Sequence[str | tuple[str, Any]]
Projection: TypeAlias = Mapping[str, Any] | Sequence[str]


def key_document(keys: Keys, direction: Any = None) -> Document:
    """A sort or index specification in any of pymongo's spellings, as a document."""
    if isinstance(keys, str):
        return {keys: 1 if direction is None else direction}
    if isinstance(keys, Mapping):
        return dict(keys)
    return dict((key, 1) if isinstance(key, str) else key for key in keys)


def projection_document(projection: Projection | None) -> Document | None:
    """A projection, or a list of the fields to keep, as a canonical document."""
    if projection is not None and not isinstance(projection, Mapping):
        projection = dict.fromkeys(projection, 1)
    return canonical(projection)  # type: ignore[no-any-return]


class FindCursor(Iterator[Document]):
    """The result of `find`. Its sort, skip and limit can be set until it is first read."""

    def __init__(self, run: Callable[..., Cursor]) -> None:
        """`run` takes `sort`, `skip` and `limit`, and perhaps `collation` and `hint`, by name."""
        self._run = run
        self._options: dict[str, Any] = {"sort": {}, "skip": 0, "limit": 0}
        self._cursor: Cursor | None = None
        self._closed = False

    def _set(self, option: str, argument: Any) -> Self:
        if self._cursor is not None:
            raise InvalidOperation("cannot set options after the cursor has been read")
        self._options[option] = argument
        return self

    def sort(self, key_or_list: Keys, direction: Any = None) -> Self:
        """Sorts by one field, or by a list of fields and directions."""
        return self._set("sort", key_document(key_or_list, direction))

    def skip(self, skip: int) -> Self:
        """Leaves out the first documents."""
        return self._set("skip", skip)

    def limit(self, limit: int) -> Self:
        """Gives at most this many documents; 0 means all."""
        return self._set("limit", abs(limit))

    def collation(self, collation: object) -> Self:
        """Sets how strings compare."""
        return self._set("collation", collation)

    def hint(self, index: Keys) -> Self:
        """Reads in the order of an index, and only the documents that it holds."""
        return self._set("hint", index)

    def batch_size(self, batch_size: int) -> Self:
        """Changes nothing, since there are no round trips."""
        return self

    def __next__(self) -> Document:
        if self._closed:
            raise StopIteration
        if self._cursor is None:
            self._cursor = self._run(**self._options)
        return next(self._cursor)

    next = __next__

    def to_list(self, length: int | None = None) -> list[Document]:
        """The remaining documents, or at most `length` of them."""
        return list(islice(self, length))

    def close(self) -> None:
        """Ends the search."""
        self._closed = True
        if self._cursor is not None:
            self._cursor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
