"""Time series. A table holds their measurements; buckets are made only for those who ask."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import bson

from aggpipe.errors import BAD_VALUE, INVALID_OPTIONS, AggregationError
from aggpipe.store.documents import Prepared
from aggpipe.store.indexes import Index
from aggpipe.store.series import Series
from aggpipe.store.settings import Settings
from aggpipe.store.table import Table
from aggpipe.values.canonical import canonical
from aggpipe.values.encoding import DECODING, to_bson
from aggpipe.values.types import Document, Value


class TimeSeriesTable(Table):
    """A measurement's `_id` is not indexed, and may be missing or repeated."""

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
        raise AggregationError(INVALID_OPTIONS, "a write to a time series cannot have a sort")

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

    def unpacked(self, bucket: Document) -> list[Prepared]:
        """The measurements in a bucket, to `add`."""
        try:
            found = list(self.series.layout.measurements(to_bson(bucket), None))
            return [(canonical(bson.decode(data, DECODING)), len(data)) for data in found]
        except (ValueError, bson.errors.BSONError) as error:
            raise AggregationError(BAD_VALUE, f"a bucket is damaged: {error}") from None
