"""Cells of Extended JSON. All are decoded in one call, with a 0 after each to show its end."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Final

import msgspec

from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.columns.mapped import Mapped
from aggpipe.sources.files.csv import plain
from aggpipe.sources.files.csv.dates import AS_ZEROS
from aggpipe.sources.files.csv.grid import Cells
from aggpipe.values.canonical import MAX_DEPTH
from aggpipe.values.extended_json import convert_fields
from aggpipe.values.types import MISSING, Value

_LONG_NUMBER: Final = b"0" * 19
_DECODER: Final = msgspec.json.Decoder()


def _is_plain(data: bytes, cells: list[str]) -> bool:
    """Whether they surely have no wrapper, no number past 64 bits, and no deep nesting."""
    is_marked = b"$" in data or b"\\" in data or _LONG_NUMBER in data.translate(AS_ZEROS)
    return not is_marked and max(map(len, cells)) <= MAX_DEPTH


def _decoded(data: bytes) -> Value:
    with suppress(msgspec.DecodeError):  # as for NaN, or a number that no double holds
        return _DECODER.decode(data)
    json.dumps(found := json.loads(data), ensure_ascii=False).encode()  # refuses half a character
    return found


def read_json(cells: list[str]) -> list[Value]:
    """Raises ValueError or AggregationError unless each cell is one valid value."""
    if not cells:
        return []
    data = "[{}\n,0]".format("\n,0,".join(cells)).encode()
    try:
        found: list[Value] = _decoded(data)
    except RecursionError:
        raise ValueError from None
    if len(found) != 2 * len(cells) or found[1::2] != [0] * len(cells):
        raise ValueError
    values = found[::2]
    if not _is_plain(data, cells):
        convert_fields([{"": values}])
    return values


def _decoded_each(cells: Iterable[Value]) -> Iterator[Value]:
    decode = _DECODER.decode
    return (cell if cell is MISSING else decode(cell) for cell in cells)


def plain_json(cells: Cells) -> Column | None:
    """If all are plain, none can fail, and so each is decoded only when it is needed."""
    if "\r" in cells.lines or plain.passing(plain.JSON)(data := cells.lines.encode()) < len(data):
        return None
    texts = ObjectColumn(cells.spread(cells.filled, MISSING), types=cells.types(str))
    return Mapped(texts, _decoded_each, cells.types(list, dict))
