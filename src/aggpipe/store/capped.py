"""Capped collections, which forget their oldest documents."""

from __future__ import annotations

from aggpipe.errors import AggregationError
from aggpipe.store.chunks import CHUNK_ROWS
from aggpipe.store.table import Table
from aggpipe.values.encoding import to_bson
from aggpipe.values.types import Document


class CappedTable(Table):
    _nbytes = 0

    def emptied(self) -> Table:
        raise AggregationError(17152, f"cannot replace the capped collection {self.namespace}")

    def add(self, document: Document, validate: bool) -> None:
        super().add(document, validate)
        assert self.settings.cap is not None
        most_bytes, most_documents = self.settings.cap
        while len(self) > 1 and (self._nbytes > most_bytes or len(self) > most_documents):
            self.delete(next(iter(self.chunks[min(self.chunks)].documents)))

    def _store(self, row: int, document: Document | None) -> None:
        chunk = self.chunks.get(row // CHUNK_ROWS)
        if chunk and row in chunk.documents:
            self._nbytes -= len(to_bson(chunk.documents[row]))
        self._nbytes += len(to_bson(document)) if document else 0
        super()._store(row, document)
