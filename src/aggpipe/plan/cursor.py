"""The result of a pipeline."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Self, TypeAlias

from aggpipe.values.types import Document

Pages: TypeAlias = Generator[list[Document], None, None]


def _lent(pages: Pages, current: list[list[Document]]) -> Pages:
    """The pages, each noted while it is being read."""
    with closing(pages):
        for page in pages:
            current[:] = [page]
            yield page


class Cursor(Iterator[Document]):
    """A lazy iterator of result documents. Closing or dropping it frees all that the run holds."""

    def __init__(self, pages: Pages) -> None:
        self._current: list[list[Document]] = []
        self._pages = _lent(pages, self._current)
        self._documents = chain.from_iterable(self._pages)

    def __iter__(self) -> Iterator[Document]:  # type: ignore[override]
        return self._documents  # a loop over this makes no Python call for each document

    def __next__(self) -> Document:
        return next(self._documents)

    def next(self) -> Document:
        """The next document; raises StopIteration at the end."""
        return next(self._documents)

    def to_list(self, length: int | None = None) -> list[Document]:
        """The remaining documents, or at most `length` of them."""
        return list(islice(self._documents, length))

    def close(self) -> None:
        """Stops the run. Its reservations, spill files and server cursors are released."""
        self._pages.close()
        for page in self._current:
            page.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
