"""Columns from the text of JSON values, so that kernels can work on JSON."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from msgspec import ValidationError, json

from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import DECODED, Column, Constant, Mask, ObjectColumn, Rows, types_in
from aggpipe.columns.combine import interleave
from aggpipe.columns.encoded import Encoded
from aggpipe.columns.typed import Dates, Numbers
from aggpipe.formats.iso_dates import iso_dates
from aggpipe.formats.json_pattern import MILLIS, Capture
from aggpipe.formats.json_schema import PLAIN_TYPE
from aggpipe.formats.spans import Spans
from aggpipe.values.dates import from_millis
from aggpipe.values.extended_json import all_unwrapped, convert_many
from aggpipe.values.types import MISSING, Value

# Gives the same rows as Python objects, which takes a second pass over the text.
AsObjects: TypeAlias = Callable[[], Column]

_DOCUMENT, _ARRAY, _NINE = b"{[9"
_PLAIN, _ANYTHING = json.Decoder(PLAIN_TYPE), json.Decoder()


def _merged(
    marked: Mask, chosen: Callable[[Rows], Column], others: Callable[[Rows], Column]
) -> Column:
    """One column from the rows that are marked and the rest. Neither is asked for no rows."""
    parts = (marked.nonzero()[0], chosen), ((~marked).nonzero()[0], others)
    return interleave([(rows, read(rows)) for rows, read in parts if len(rows)], len(marked))


def _decoded(cells: Spans, name: str) -> Column:
    try:
        values = _PLAIN.decode_lines(text := cells.spaced())
    except ValidationError:
        convert_many(holders := [{name: each} for each in _ANYTHING.decode_lines(text)], [name])
        values = [holder[name] for holder in holders]
    return ObjectColumn.recognised(values, DECODED.of_part(name))


def _present(cells: Spans, name: str) -> Column:
    if (firsts := cells.firsts).min() > ord('"') and firsts.max() <= _NINE:
        return cells.short_numbers() or (column := _decoded(cells, name)).view(Numbers) or column
    if _DOCUMENT in firsts or _ARRAY in firsts:  # of which each row needs its own
        return _decoded(cells, name)
    return cells.each_once(lambda entries: _decoded(entries, name))


def _values(cells: Spans, name: str) -> Column:
    return _merged(
        cells.firsts == 0,
        lambda rows: Constant(MISSING, len(rows)),
        lambda rows: _present(cells.take(rows), name),
    )


def _unwrapped(mark: str, cells: Spans, name: str) -> Column:
    def read(entries: Spans) -> Column:
        found = all_unwrapped(mark, _PLAIN.decode_lines(entries.spaced()))
        return ObjectColumn.recognised(found, DECODED.of_part(name))

    if mark == "$date":
        return iso_dates(cells.words.T)  # type: ignore[union-attr]
    if mark == MILLIS:
        millis = np.array(_PLAIN.decode_lines(cells.spaced()))
        return Dates(millis).settled() or ObjectColumn(list(map(from_millis, millis.tolist())))
    if mark in ("$numberInt", "$numberDouble"):
        return _present(cells, name)
    return cells.each_once(read)


def _subdocuments(
    row: list[Spans],
    cells: Spans,
    captures: dict[str, Capture],
    name: str,
    as_objects: AsObjects,
) -> Column:
    outline = _merged(
        cells.firsts == _DOCUMENT,
        lambda rows: Constant({}, len(rows)),
        lambda rows: _values(cells.take(rows), name),
    )
    return Subdocuments(outline, columns_of(row, captures, as_objects), as_objects)


def _arrays(cells: Spans, capture: Capture, name: str, as_objects: AsObjects) -> Column:
    assert capture.elements
    *row, commas = (cutter := capture.elements()).cut(cells.joined())
    lasts, loose = (commas.firsts == 0).nonzero()[0], cells.firsts != _ARRAY
    lengths = np.diff(lasts, prepend=-1)
    if (is_empty := (row[0].firsts.take(lasts) == 0) & ~loose).any():  # which has a row as well
        kept = np.delete(np.arange(commas.size), lasts[is_empty])
        row, lengths = [each.take(kept) for each in row], lengths - is_empty

    def elements() -> Column:
        return as_objects().remember(Arrays.read).elements

    return Arrays.of(_subdocuments(row, row[0], cutter.fields, name, elements), lengths, loose)


def _column(row: list[Spans], capture: Capture, name: str, as_objects: AsObjects) -> Column:
    cells = row[capture.cell]
    if capture.mark:
        return _merged(
            cells.firsts != 0,
            lambda rows: _unwrapped(capture.mark, cells.take(rows), name),
            lambda rows: _values(row[capture.cell + 1].take(rows), name),
        )
    if capture.elements is None:
        return _values(cells, name)
    if capture.fields is None or _ARRAY in cells.firsts:
        return _arrays(cells, capture, name, as_objects)
    return _subdocuments(row, cells, capture.fields, name, as_objects)


def columns_of(
    row: list[Spans], captures: dict[str, Capture], as_objects: AsObjects
) -> dict[str, Column]:
    """The fields of some documents. Raises one of `INVALID`, or as `convert_many` does."""

    def field(name: str) -> AsObjects:
        return lambda: as_objects().field(name)

    if not row[0].size:
        return dict.fromkeys(captures, ObjectColumn([]))
    return {name: _column(row, capture, name, field(name)) for name, capture in captures.items()}


class Subdocuments(Encoded):
    """Documents of which some fields are at hand, perhaps with plain values among them."""

    def __init__(self, outline: Column, fields: dict[str, Column], as_objects: AsObjects) -> None:
        """`outline` has the plain values, and an empty dict for each document."""
        super().__init__(outline.size, DECODED)
        self._outline, self._fields, self._as_objects = outline, fields, as_objects

    @property
    def types(self) -> frozenset[type]:
        return self._outline.types

    def _taken(self, rows: Rows) -> Column:
        fields = {name: column.take(rows) for name, column in self._fields.items()}
        as_objects = self._as_objects
        return Subdocuments(self._outline.take(rows), fields, lambda: as_objects().take(rows))

    def _extract(self, name: str) -> Column:
        return self._fields[name] if name in self._fields else self.decoded.field(name)

    def decode(self) -> list[Value]:
        values = self._outline.raw()
        return self._as_objects().raw() if dict in types_in(values) else values
