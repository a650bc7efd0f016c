"""How pipelines read a stored collection: in chunks that keep their columns until a write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final, TypeAlias

from aggpipe.columns.base import DOCUMENTS_ONLY, Column, ObjectColumn, slices
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import Pipeline, RequiredFields
from aggpipe.sources.iterables import rows_per_batch
from aggpipe.stages.match import Match
from aggpipe.values.types import Document

if TYPE_CHECKING:
    from aggpipe.store.storage import Storage

CHUNK_ROWS: Final = 32768
_KEPT_SHARE: Final = 8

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


class Snapshot(Source):
    """A collection as it was at one moment."""

    def __init__(
        self, batches: Sequence[Column], description: str, indexes: Sequence[Document]
    ) -> None:
        self._batches, self.description, self._indexes = batches, description, indexes

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        for batch in self._batches:
            documents = batch.raw()
            size = rows_per_batch(documents, 0, needs, ctx) if documents else 1
            if size * _KEPT_SHARE >= batch.size:
                yield from slices(batch, size)
            else:  # their columns would take too much memory to keep
                yield from (
                    stored_batch(documents[n : n + size]) for n in range(0, len(batch), size)
                )

    def few(self, limit: int) -> list[Document] | None:
        if sum(batch.size for batch in self._batches) > limit:
            return None
        return [document for batch in self._batches for document in batch.raw()]

    def indexes(self) -> Sequence[Document]:
        return self._indexes


class Cached(Source):
    """A collection by name, which need not exist yet."""

    def __init__(self, storage: Storage, name: str) -> None:
        self.home = self.storage = storage
        self.name, self.description = name, f"the collection {name!r}"

    def _snapshot(self, first: object = None) -> Snapshot:
        filtered = (first.clauses, first.scope.order) if isinstance(first, Match) else ()
        with self.storage.lock:
            found = self.storage.for_reading(self.name).snapshot(*filtered)
            return Snapshot([batch for _, batch in found], self.description, self.indexes())

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        return self._snapshot().read(needs, ctx)

    def plan(self, stages: Pipeline, later: RequiredFields) -> Pipeline:
        return self._snapshot(*stages[:1]).plan(stages, later)

    def indexes(self) -> Sequence[Document]:
        with self.storage.lock:
            return [index.spec for index in self.storage.for_reading(self.name).indexes.values()]

    def default_collation(self) -> Document | None:
        with self.storage.lock:
            table = self.storage.get(self.name)
            return None if table is None else table.settings.order.spec
