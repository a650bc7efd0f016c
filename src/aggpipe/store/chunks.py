"""How documents are held: in chunks, which keep their columns until a write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple

from aggpipe.columns.base import DOCUMENTS_ONLY, STORED, ObjectColumn
from aggpipe.columns.thresholds import BULK_ROWS
from aggpipe.values.order import Order
from aggpipe.values.types import Document

CHUNK_ROWS: Final = 32768
_MAX_HOLES: Final = 1024  # a dict keeps a hole for each deleted key, which iteration steps over
# A cached value takes 8 bytes or more. A dict takes several times the bytes of its BSON.
_BYTES_PER_CELL, _CELLS_PER_ROW = 4, 12
_READS_UNMEASURED: Final = 8


def stored_batch(documents: list[Document], is_cached: bool = False) -> ObjectColumn:
    return ObjectColumn(documents, STORED.cached(is_cached), DOCUMENTS_ONLY)


class FrozenChunk(NamedTuple):
    """Documents as they were at one moment, with the row number of each."""

    rows: list[int]
    batch: ObjectColumn
    total_bytes: int  # of all the documents, as BSON

    @property
    def has_outgrown(self) -> bool:
        """Whether the columns that queries have left take more memory than the documents."""
        most = self.total_bytes // _BYTES_PER_CELL + _CELLS_PER_ROW * len(self.rows)
        return self.batch.cached_cells(set()) > most

    def reversed(self) -> FrozenChunk:
        return self._replace(rows=self.rows[::-1], batch=stored_batch(self.batch.raw()[::-1]))


class Chunk:
    """The documents of up to `CHUNK_ROWS` neighbouring rows, and their sizes as BSON.

    Writes are idempotent. The total is None while it changes, so no interrupt leaves it wrong.
    """

    def __init__(self) -> None:
        self.documents: dict[int, Document] = {}
        self.sizes: dict[int, int] = {}
        self._total: int | None = 0
        self._columns = self._unmeasured = 0
        self._last_row, self._holes, self._is_sorted = -1, 0, True
        self._frozen: FrozenChunk | None = None
        self._is_read = False  # since the last write

    @property
    def total_bytes(self) -> int:
        if self._total is None:
            self._total = sum(self.sizes.values())
        return self._total

    def set(self, row: int, document: Document | None, size: int) -> None:
        """Inserts or replaces a document or, for None and the size 0, deletes one."""
        total, before = self._total, self.sizes.get(row, 0)
        self._frozen = self._total = None
        self._is_read = False
        if document is None:
            self.documents.pop(row, None)
            self.sizes.pop(row, None)
            self._holes += 1
        else:
            if row > self._last_row:
                self._last_row = row
            elif not before:  # a transaction's rows arrive late
                self._is_sorted = False
            self.documents[row], self.sizes[row] = document, size
        if total is not None:
            self._total = total + size - before

    def extend(self, rows: list[int], documents: list[Document], sizes: Sequence[int]) -> None:
        """Inserts documents whose rows come after all others."""
        total, is_repeat = self._total, rows[0] in self.sizes
        self._frozen = self._total = None
        self._last_row = rows[-1]
        self.documents.update(zip(rows, documents))
        self.sizes.update(zip(rows, sizes))
        if total is not None and not is_repeat:
            self._total = total + sum(sizes)

    def copy(self) -> Chunk:
        chunk = Chunk()
        vars(chunk).update(vars(self), documents=self.documents.copy(), sizes=self.sizes.copy())
        return chunk

    def in_order(self) -> dict[int, Document]:
        """The documents by row, until the next write. The first few cost little to read."""
        if not self._is_sorted:
            self.documents = {row: self.documents[row] for row in sorted(self.documents)}
            self._is_sorted = True
        elif self._holes > _MAX_HOLES:
            self.documents, self._holes = dict(self.documents), 0
        return self.documents

    def is_read_again(self) -> bool:
        """Notes a scan, and says whether columns would be used more than once between writes."""
        was_read, self._is_read = self._is_read, True
        return was_read or self._frozen is not None

    def _is_due(self, frozen: FrozenChunk) -> bool:
        """Its columns are measured after a query that has added one, and else now and then."""
        if len(frozen.rows) <= BULK_ROWS or not (columns := frozen.batch.cached_columns()):
            return False
        self._unmeasured += 1
        if columns == self._columns and self._unmeasured < _READS_UNMEASURED:
            return False
        self._columns, self._unmeasured = columns, 0
        return True

    def frozen(self) -> FrozenChunk:
        """The chunk as it is now. Later writes do not change the result."""
        if self._frozen is None or (self._is_due(self._frozen) and self._frozen.has_outgrown):
            documents = self.in_order()
            batch = stored_batch(list(documents.values()), is_cached=True)
            self._frozen = FrozenChunk(list(documents), batch, self.total_bytes)
        return self._frozen


def by_identifier(chunks: Sequence[Chunk], order: Order) -> list[Chunk]:
    """The same documents for reading only, in the order of their `_id`s."""
    triples = [(row, d, chunk.sizes[row]) for chunk in chunks for row, d in chunk.documents.items()]
    triples.sort(key=lambda triple: order.key(triple[1]["_id"]))
    ordered = []
    for start in range(0, len(triples), CHUNK_ROWS):
        ordered.append(Chunk())
        ordered[-1].extend(*map(list, zip(*triples[start : start + CHUNK_ROWS])))
    return ordered
