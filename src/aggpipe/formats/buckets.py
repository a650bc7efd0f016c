"""The buckets in which a server stores the measurements of a time series."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from itertools import chain, count, repeat
from typing import Final, NamedTuple

from bson import ObjectId

from aggpipe.formats import bson_elements as types
from aggpipe.formats.bson_column import Values, column_values
from aggpipe.formats.bson_elements import Element, document_of, elements
from aggpipe.values.dates import from_millis, to_millis
from aggpipe.values.encoding import to_bson
from aggpipe.values.order import Order
from aggpipe.values.types import Document, Value

_COLUMN_SUBTYPE: Final = b"\x07"
_ROWS, _BYTES = 1000, 125 << 10  # that a server puts in a bucket, unless it is told otherwise
_MOST_ROWS: Final = 100_000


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


def _shape(value: Value) -> Hashable:
    """Values of one shape can share a bucket, whose bounds then have that shape too."""
    if type(value) is dict:
        return tuple((name, _shape(part)) for name, part in value.items())
    return (list, *map(_shape, value)) if type(value) is list else type(value).__name__


def _bound(values: Sequence[Value], pick: Callable[..., Value], order: Order) -> Value:
    """The least or the greatest of each part of some values of one shape."""
    if type(first := values[0]) is dict:
        return {name: _bound([value[name] for value in values], pick, order) for name in first}
    if type(first) is list:
        return [_bound(parts, pick, order) for parts in zip(*values)]
    return pick(values, key=order.key)


class TimeSeries(NamedTuple):
    """The options of a time series that its buckets leave out."""

    time_field: str
    meta_field: str | None = None

    def buckets(self, documents: Iterable[Document], span: int, order: Order) -> Iterator[Document]:
        """Uncompressed buckets of measurements, each within a period of `span` seconds."""
        groups: dict[tuple[int, bytes, Hashable], list[Document]] = {}
        for document in documents:
            start = to_millis(document[self.time_field]) // 1000 // span * span
            meta = to_bson({name: v for name, v in document.items() if name == self.meta_field})
            groups.setdefault((start, meta, _shape(document)), []).append(document)
        for (start, *_), group in groups.items():
            rows = min(_ROWS, _BYTES // max(len(to_bson(document)) for document in group) or 1)
            for first in range(0, len(group), rows):
                yield self._bucket(group[first : first + rows], start, order)

    def _bucket(self, documents: list[Document], start: int, order: Order) -> Document:
        first = documents[0]
        columns = {name: [d[name] for d in documents] for name in first if name != self.meta_field}
        least, greatest = (
            {name: _bound(values, pick, order) for name, values in columns.items()}
            for pick in (min, max)
        )
        least[self.time_field] = from_millis(1000 * start)
        data = {name: dict(zip(map(str, count()), values)) for name, values in columns.items()}
        return {  # the server searches by the time in a bucket's `_id`
            "_id": ObjectId((start % 2**32).to_bytes(4) + ObjectId().binary[4:]),
            "control": {"version": 1, "min": least, "max": greatest},
            **({"meta": first[self.meta_field]} if self.meta_field in first else {}),
            "data": data,
        }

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
