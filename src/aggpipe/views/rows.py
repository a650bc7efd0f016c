"""The state of a view with no group: each distinct row, and how many copies of it there are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from aggpipe.columns.base import Column
from aggpipe.memory.batching import chunked
from aggpipe.runtime.context import Run
from aggpipe.runtime.source import Source
from aggpipe.values.encoding import to_bson
from aggpipe.values.types import Document, Value
from aggpipe.views.definition import Ungrouped
from aggpipe.views.fingerprints import digest
from aggpipe.views.pages import Read, uncounted
from aggpipe.views.results import checked, identified, row_writes
from aggpipe.views.state import GROUP, Write, unpacked
from aggpipe.views.tracing import traced

_ROWS_AT_ONCE: Final = 1000
_ROW_BYTES: Final = 300  # that a row takes here, besides its BSON


def _copies(id: bytes, row: Document, numbers: range) -> Iterator[Document]:
    return (identified(row, id, number + 1) for number in numbers)


class StoredRows:
    """A view's rows as they are stored, and what some documents change in them."""

    has_own_rows, failed = True, False  # as for `StoredGroups`, but no row is computed in a write

    def __init__(self, definition: Ungrouped, read: Read, run: Run) -> None:
        self._definition, self._read, self._run = definition, read, run
        self._delta: Counter[bytes] = Counter()  # copies gained or lost, by the BSON of the row
        self.nbytes, self.changed = 0, False

    def add(self, documents: Column, positions: Sequence[Value], times: int = 1) -> None:
        """Counts documents, or with `times=-1` takes them back."""
        for batch in traced(self._definition.per_document, documents, self._run):
            for row in batch.values():
                self._delta[data := to_bson(checked(row))] += times
                self.nbytes += len(data) + _ROW_BYTES

    def writes(self, with_rows: bool) -> Iterator[Write]:
        """What brings the records up to date and, if asked for, the results."""
        gone: list[Document] = []
        come: list[Document] = []
        for batch in chunked(filter(self._delta.get, self._delta), _ROWS_AT_ONCE):
            self.changed, ids = True, [GROUP + digest(data) for data in batch]
            stored = self._read(ids)
            for id, data in zip(ids, batch):
                old = unpacked(stored[id])[0]["copies"] if id in stored else 0
                if (new := old + self._delta[data]) < 0:
                    raise uncounted()
                record = to_bson({"copies": new}) + data if new else None
                yield Write(
                    "state", "delete" if not new else "replace" if old else "insert", id, record
                )
                if with_rows:
                    (row,) = unpacked(data)
                    gone += _copies(id, row, range(new, old))
                    come += _copies(id, row, range(old, new))
        yield from row_writes(gone, come)

    def results(self, stored: Iterable[tuple[bytes, bytes]], source: Source) -> Iterator[Document]:
        """All the rows that some records stand for."""
        for id, data in stored:
            counted, row = unpacked(data)
            yield from _copies(id, row, range(counted["copies"]))
