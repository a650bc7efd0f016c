"""Capped collections, which forget their oldest documents."""

from __future__ import annotations

from aggpipe.errors import AggregationError
from aggpipe.store.atomic import atomically
from aggpipe.store.errors import WriteError
from aggpipe.store.table import Table
from aggpipe.values.types import Document


class CappedTable(Table):
    def emptied(self) -> Table:
        raise AggregationError(17152, f"cannot replace the capped collection {self.namespace}")

    def add(self, document: Document, size: int, validate: bool) -> None:
        try:
            super().add(document, size, validate)
            self._trim()
        except WriteError:
            raise
        except BaseException:  # an interrupt, perhaps after the insert
            atomically(self._trim)
            raise

    def _trim(self) -> None:
        assert self.settings.cap is not None
        most_bytes, most_documents = self.settings.cap
        while len(self) > 1 and (len(self) > most_documents or self.total_bytes > most_bytes):
            self.delete(next(iter(self.chunks[min(self.chunks)].in_order())))
