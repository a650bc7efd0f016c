"""Clustered collections, which are scanned in the order of their `_id`s."""

from __future__ import annotations

from aggpipe.store.chunks import Chunk, by_identifier
from aggpipe.store.table import DocumentChange, Table


class ClusteredTable(Table):
    _ordered: list[Chunk] | None = None  # until the next write

    def chunks_in_order(self) -> list[Chunk]:
        if self._ordered is None:
            self._ordered = by_identifier(super().chunks_in_order(), self.settings.order)
        return self._ordered

    def _store(self, change: DocumentChange) -> None:
        self._ordered = None
        super()._store(change)
