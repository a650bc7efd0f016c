"""Values that are still the bytes of a file or a reply, and are decoded only if they are needed."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Final

from aggpipe.columns.base import Column, ObjectColumn, Rows, slices
from aggpipe.errors import AggregationError
from aggpipe.lazy import lazy
from aggpipe.values.canonical import exported
from aggpipe.values.types import Value

PIECE_ROWS: Final = 512  # so many decoded documents still fit the CPU's cache
DECODED_GROWTH: Final = 8  # Python objects take about this many times their bytes


class Encoded(Column):
    """A subclass reads fields, and takes rows, without decoding whole values."""

    format = ""  # of the file that they come from, if they are its documents

    @property
    def is_encoded(self) -> bool:  # type: ignore[override]
        return "decoded" not in vars(self)

    @abstractmethod
    def _taken(self, rows: Rows) -> Column: ...

    def take(self, rows: Rows) -> Column:
        return self._taken(rows) if self.is_encoded else self.decoded.take(rows)

    @abstractmethod
    def decode(self) -> list[Value]:
        """New objects. It fails, naming the place, if any of the values is damaged."""

    def as_written(self) -> Iterable[bytes] | None:
        """Each document as a writer of its format would give it, if it need not be decoded."""
        return None

    def results(self) -> list[Value]:
        """Like `decode`, in the form in which a caller gets documents."""
        return self.decode()

    def exported(self) -> Iterator[Value]:
        """Objects for the caller to keep. Those before a damaged one come before its error."""
        for piece in slices(self, PIECE_ROWS):
            try:
                yield from _own(piece)
            except AggregationError:
                for single in slices(piece, 1):
                    yield from _own(single)

    @lazy
    def decoded(self) -> ObjectColumn:
        return ObjectColumn.recognised(self.decode(), self.provenance)

    def raw(self) -> list[Value]:
        return self.decoded.raw()

    def gather(self, rows: Rows) -> ObjectColumn:
        return self.like(self.take(rows).raw())


def _own(column: Column) -> list[Value]:
    return column.results() if isinstance(column, Encoded) else exported(column.raw())


class Late(Iterable[Value]):
    """A page of results that a writer may take without decoding them."""

    def __init__(self, documents: Encoded) -> None:
        self.documents = documents

    def __iter__(self) -> Iterator[Value]:
        return self.documents.exported()
