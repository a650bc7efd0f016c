"""Cells of Extended JSON, which are decoded many at a time."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Final

import msgspec
import numpy as np

from aggpipe.columns.base import Column
from aggpipe.columns.mapped import Mapped
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.sources.files.csv import plain
from aggpipe.sources.files.csv.cells import Cells
from aggpipe.sources.files.csv.dates import AS_ZEROS
from aggpipe.values.canonical import MAX_DEPTH
from aggpipe.values.extended_json import convert_fields
from aggpipe.values.types import MISSING, Value

_LONG_NUMBER: Final = b"0" * 19
_QUOTE, _SPACE, _DOLLAR = b'" $'
_PIECE: Final = 128  # cells, which are too few to wake the garbage collector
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
    data = "[{}\n,0]".format("\n,0,".join(cells)).encode()  # each 0 shows the end of a cell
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


def _pieces(cells: Cells) -> Iterator[list[Value]]:
    """No quote is escaped, so each string has two before it and two after it."""
    text = np.frombuffer(bytearray(cells.spaced()), np.uint8)
    quotes = (text == _QUOTE).nonzero()[0]
    text[quotes[::4]] = text[quotes[3::4]] = _SPACE
    sizes = (
        cells.lengths + 1 if cells.words is None else np.full(cells.size, cells.words.strides[0])
    )
    edges = [0, *sizes.cumsum()[_PIECE - 1 :: _PIECE].tolist(), len(text)]
    data, has_wrappers = text.data, _DOLLAR in text
    for row, start, end in zip(range(0, cells.size, _PIECE), edges, edges[1:]):
        try:
            found = _DECODER.decode_lines(data[start:end])
        except msgspec.DecodeError:
            found = []
        if has_wrappers or len(found) != min(_PIECE, cells.size - row):
            raise AggregationError(FAILED_TO_PARSE, "a CSV file has changed while it was read")
        yield found


def _decoded_lazily(cells: Cells) -> Iterable[Value]:
    values = chain.from_iterable(_pieces(cells.present()))
    if not cells.gaps:
        return values
    return (MISSING if is_empty else next(values) for is_empty in cells.is_empty.tolist())


def are_plain(cells: Cells) -> bool:
    """Whether all are valid, with no wrapper and no escape, so that decoding cannot fail."""
    return plain.passing(plain.JSON + r"\x00")(cells.data) == len(cells.data)


def plain_json(cells: Cells) -> Column:
    """If they `are_plain`. Each is decoded only when it is needed."""
    return Mapped(cells, _decoded_lazily, cells.types(list, dict))
