"""The buckets in which a server stores the measurements of a time series."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import chain, count, repeat
from typing import Final, NamedTuple

from aggpipe.formats import bson_elements as types
from aggpipe.formats.bson_column import Values, column_values
from aggpipe.formats.bson_elements import Element, document_of, elements

_COLUMN_SUBTYPE: Final = b"\x07"
_MOST_ROWS: Final = 100_000  # a server puts 1,000 in a bucket, unless it is told otherwise


def _document(element: Element | None) -> dict[bytes, Element]:
    if element is None or element[0] != types.OBJECT:
        raise ValueError("it is not a bucket")
    return dict(elements(element[1]))


def _values(column: Element, rows: Collection[bytes] | None) -> Values:
    """A column is compressed, or else a document with the numbers of rows as its names."""
    kind, data = column
    if kind == types.BINARY and data[4:5] == _COLUMN_SUBTYPE:
        return chain(column_values(data[5:]), repeat(None))
    return chain(map(_document(column).get, rows or (b"%d\0" % n for n in count())), repeat(None))


class TimeSeries(NamedTuple):
    """The options of a time series that its buckets leave out."""

    time_field: str
    meta_field: str | None = None

    def measurements(self, bucket: bytes, wanted: Collection[str] | None) -> Iterator[bytes]:
        """The documents in a bucket as BSON, with at least the wanted fields, or None for all.

        Raises ValueError if the bucket is damaged.
        """
        parts, time = dict(elements(bucket)), f"{self.time_field}\0".encode()
        data = _document(parts.get(b"data\0"))
        if (times := data.pop(time, None)) is None:
            raise ValueError(f"it has no field {self.time_field!r}")
        rows = _document(times).keys() if times[0] == types.OBJECT else None
        columns = {time: _values(times, rows)}
        if self.meta_field is not None:
            columns[f"{self.meta_field}\0".encode()] = repeat(parts.get(b"meta\0"))
        for name, column in data.items():
            if wanted is None or name == b"_id\0" or name[:-1].decode() in wanted:
                columns[name] = _values(column, rows)
        found = 0
        for row in zip(*columns.values()):
            if row[0] is None:
                break
            if (found := found + 1) > _MOST_ROWS:
                raise ValueError(f"it has more than {_MOST_ROWS:,} measurements")
            yield document_of(columns, row)
        kind, claimed = _document(parts.get(b"control\0")).get(b"count\0", (0, b""))
        if kind == types.INT and int.from_bytes(claimed, "little") != found:
            raise ValueError(f"it has {found:,} measurements, which is not the number it claims")
