"""Reads a file of buckets as the measurements in them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from aggpipe.formats.bson_walk import INVALID_BSON
from aggpipe.formats.buckets import TimeSeries
from aggpipe.formats.mongodump import Metadata
from aggpipe.sources.files.bson_reader import RawBlock, RawBsonReader, RawReaderKind
from aggpipe.sources.files.file_range import FileRange
from aggpipe.sources.files.reader import Damage, Reading
from aggpipe.sources.files.supply import Supply


class _Measurements(RawBsonReader):
    """Unpacks only the columns that are used, into BSON for the one decoder."""

    def __init__(
        self, series: TimeSeries, inner: RawReaderKind, supply: Supply, reading: Reading
    ) -> None:
        super().__init__(supply, reading)
        self._series, self._inner = series, inner(supply, reading)

    def _unpacked(self) -> Iterator[bytes]:
        try:
            for block in self._inner.blocks():
                for start, bucket in zip(block.bounds.tolist(), block.documents()):
                    self.offset = block.offset + start
                    yield from self._series.measurements(bucket, self._fields)
        except ValueError as error:
            raise Damage(INVALID_BSON, f"a time series has a damaged bucket: {error}") from None
        except Exception:
            self.offset = self._inner.offset
            raise

    def blocks(self) -> Iterator[RawBlock]:
        def block() -> RawBlock:
            return RawBlock(b"".join(held), np.cumsum([0, *map(len, held)]), self.offset, True)

        held: list[bytes] = []
        nbytes = 0
        for document in self._unpacked():
            held.append(document)
            if (nbytes := nbytes + len(document)) >= self._block:
                yield block()
                held, nbytes = [], 0
        if held:
            yield block()


def as_described(part: FileRange, metadata: Metadata) -> FileRange:
    """A collection's data, unpacked if its description says that it is a time series."""
    if (options := metadata.options.get("timeseries")) is None:
        return part
    series = TimeSeries(options["timeField"], options.get("metaField"))
    return replace(part, layout=partial(_Measurements, series, part.layout))
