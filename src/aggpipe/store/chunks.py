"""How documents are held: in chunks, which keep their columns until a write."""

from __future__ import annotations

from typing import Final, TypeAlias

from aggpipe.columns.base import DOCUMENTS_ONLY, ObjectColumn
from aggpipe.values.types import Document

CHUNK_ROWS: Final = 32768

Rows: TypeAlias = tuple[list[int], ObjectColumn]  # documents, and the row number of each


def stored_batch(documents: list[Document], is_cached: bool = False) -> ObjectColumn:
    return ObjectColumn(documents, is_borrowed=True, is_cached=is_cached, types=DOCUMENTS_ONLY)


class Chunk:
    """The documents of up to `CHUNK_ROWS` neighbouring rows."""

    def __init__(self) -> None:
        self.documents: dict[int, Document] = {}
        self._frozen: Rows | None = None

    def set(self, row: int, document: Document | None) -> None:
        self._frozen = None
        if document is None:
            del self.documents[row]
        else:
            self.documents[row] = document

    def frozen(self) -> Rows:
        """Its rows and documents as they are now. Later writes do not change these."""
        if self._frozen is None:
            rows = list(self.documents)
            if rows != (in_order := sorted(rows)):  # a transaction's rows arrive late
                self.documents = {row: self.documents[row] for row in in_order}
            self._frozen = in_order, stored_batch(list(self.documents.values()), is_cached=True)
        return self._frozen
