"""Cuts a table's columns into batches, by the bytes that their values would take as objects."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Final, TypeAlias

import numpy as np
import pyarrow as pa

from aggpipe.columns.base import DECODED, Column, ObjectColumn, types_in
from aggpipe.columns.documents import Record
from aggpipe.sources.tables.arrow_columns import ArrowArray, Wanted, column_of, entries, is_list
from aggpipe.sources.tables.short_strings import view_words
from aggpipe.values.size import FIXED_SIZE_TYPES, TYPICAL_OBJECT, weigh
from aggpipe.values.types import Value

Cells: TypeAlias = ArrowArray | list[Value]  # one column of some rows

_VIEWS: Final = (pa.string_view(), pa.binary_view())
_CONTAINER_BYTES: Final = 2 * TYPICAL_OBJECT


def _weight_of_objects(values: list[Value]) -> int:
    if types_in(values) <= FIXED_SIZE_TYPES:
        return TYPICAL_OBJECT * len(values)
    return sum(TYPICAL_OBJECT * v.size if type(v) is np.ndarray else weigh(v) for v in values)


def _weight(cells: Cells) -> int:
    if isinstance(cells, list):
        return _weight_of_objects(cells)
    kind, count = cells.type, len(cells)
    if pa.types.is_struct(kind):
        return _CONTAINER_BYTES * count + sum(map(_weight, cells.flatten()))
    if pa.types.is_map(kind):
        return _weight(entries(cells))
    if is_list(kind):
        return TYPICAL_OBJECT * count + _weight(cells.flatten())
    if kind in _VIEWS:  # only long strings lie in further buffers
        has_long = count and cells.buffers()[2:]
        lengths = view_words(cells).view(np.uint32)[:, 0].sum() if has_long else 0
        return TYPICAL_OBJECT * count + int(lengths)
    is_small = pa.types.is_primitive(kind) or pa.types.is_dictionary(kind)
    return TYPICAL_OBJECT * count + (0 if is_small else cells.nbytes)


def _column(cells: Cells, name: str, wanted: Wanted) -> Column:
    if isinstance(cells, list):
        return ObjectColumn.recognised(cells, DECODED._replace(name=name)).converted()
    return column_of(cells, name, wanted)


def records(columns: Mapping[str, Cells], size: int, wanted: Wanted, most: int) -> Iterator[Column]:
    """Batches of at most so many bytes, unless one row is larger than that."""
    weight = sum(map(_weight, columns.values()))
    if size > 1 and weight > most:
        rows = max(1, size * most // weight * 7 // 8)
        for start in range(0, size, rows):
            part = {name: cells[start : start + rows] for name, cells in columns.items()}
            yield from records(part, min(rows, size - start), wanted, most)
    elif size:
        fields = {n: _column(cells, n, wanted and wanted.get(n)) for n, cells in columns.items()}
        yield Record(fields, size)
