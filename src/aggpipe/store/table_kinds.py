"""The tables of capped collections, of clustered ones and of time series."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import bson

from aggpipe.errors import BAD_VALUE, INVALID_OPTIONS, AggregationError
from aggpipe.store.atomic import atomically
from aggpipe.store.chunks import Chunk, by_identifier
from aggpipe.store.errors import WriteError
from aggpipe.store.indexes import Index
from aggpipe.store.series import Series
from aggpipe.store.settings import Settings
from aggpipe.store.table import DocumentChange, Table
from aggpipe.values.canonical import canonical
from aggpipe.values.encoding import DECODING, to_bson
from aggpipe.values.types import Document, Value


class CappedTable(Table):
    """It forgets its oldest documents."""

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


class ClusteredTable(Table):
    """It is scanned in the order of its `_id`s."""

    _ordered: list[Chunk] | None = None  # until the next write

    def chunks_in_order(self) -> list[Chunk]:
        if self._ordered is None:
            self._ordered = by_identifier(super().chunks_in_order(), self.settings.order)
        return self._ordered

    def _store(self, change: DocumentChange) -> None:
        self._ordered = None
        super()._store(change)


class TimeSeriesTable(Table):
    """It holds measurements, whose `_id` is not indexed and may be missing or repeated."""

    def __init__(self, database: str, name: str, settings: Settings) -> None:
        super().__init__(database, name, settings)
        series = self.series
        keys = [{series.meta: 1, series.time: 1}] if series.meta else []
        self.set_indexes(Index({"key": key}, settings.order).emptied() for key in keys)

    @property
    def series(self) -> Series:
        assert self.settings.series
        return self.settings.series

    def __len__(self) -> int:
        return sum(len(chunk.documents) for chunk in self.chunks.values())

    def row_of(self, identifier: Value) -> int:
        raise AggregationError(INVALID_OPTIONS, "a time series cannot be searched by _id")

    def add(self, document: Document, size: int, validate: bool) -> None:
        self._write(next(self.row_numbers), None, self.series.measurement(document), size)

    def replace(
        self, row: int, document: Document, validate: bool = True, update: Value = None
    ) -> bool:
        if changed := (data := to_bson(document)) != to_bson(self[row]):
            self._write(row, self[row], document, len(data), update)
        return changed

    def lacks(self, indexes: Iterable[Index]) -> list[Index]:
        self.series.check_indexes(wanted := list(indexes))
        return super().lacks(wanted)

    def buckets(self) -> Iterator[Document]:
        """The measurements that it has now, as `system.buckets` would hold them."""
        documents = [document for _, document in self.items()]
        return self.series.layout.buckets(documents, self.series.span, self.settings.order)

    def add_buckets(self, buckets: list[Document]) -> None:
        """Adds the measurements of all of them, or of none if one is damaged."""
        unpack = self.series.layout.measurements
        try:
            found = [data for bucket in buckets for data in unpack(to_bson(bucket), None)]
            documents = [canonical(bson.decode(data, DECODING)) for data in found]
        except (ValueError, bson.errors.BSONError) as error:
            raise AggregationError(BAD_VALUE, f"a bucket is damaged: {error}") from None
        for document, data in zip(documents, found):
            self.add(document, len(data), validate=False)
