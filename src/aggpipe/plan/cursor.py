"""The result of a pipeline."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Self, TypeAlias

from aggpipe.errors import AggregationError
from aggpipe.values.types import Document

_INTERRUPTED = 11601

Pages: TypeAlias = Generator[list[Document], None, None]


class _Reading:
    """Where a cursor is. It does not refer to the cursor, so dropping that ends the run at once."""

    def __init__(self) -> None:
        self.page: list[Document] = []
        self.failure: Exception | None = None

    def follow(self, pages: Pages) -> Pages:
        with closing(pages):
            try:
                for self.page in pages:
                    yield self.page
            except Exception as error:
                self.failure = error
                raise
            except KeyboardInterrupt:
                self.failure = AggregationError(_INTERRUPTED, "this run was interrupted")
                raise


class Cursor(Iterator[Document]):
    """A lazy iterator of result documents. Closing or dropping it frees all that the run holds.

    If the run fails, every later read raises the same error, so it never looks like the end.
    """

    def __init__(self, pages: Pages) -> None:
        self._reading = _Reading()
        self._pages = self._reading.follow(pages)
        self._documents = chain.from_iterable(self._pages)

    def __iter__(self) -> Iterator[Document]:
        if self._reading.failure:
            raise self._reading.failure
        return self._documents  # a loop over this makes no Python call for each document

    def __next__(self) -> Document:
        return next(iter(self))

    def next(self) -> Document:
        """The next document; raises StopIteration at the end."""
        return next(iter(self))

    def to_list(self, length: int | None = None) -> list[Document]:
        """The remaining documents, or at most `length` of them."""
        return list(self if length is None else islice(self, length))

    def close(self) -> None:
        """Stops the run. Its reservations, spill files and server cursors are released."""
        self._pages.close()
        self._reading.page.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
