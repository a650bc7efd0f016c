"""Cells of Extended JSON. All are decoded in one call, with a 0 after each to show its end."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Final

import msgspec

from aggpipe.sources.files.csv.dates import AS_ZEROS
from aggpipe.values.canonical import MAX_DEPTH
from aggpipe.values.extended_json import convert_fields
from aggpipe.values.types import Value

_LONG_NUMBER: Final = b"0" * 19
_UNBUILT: Final = msgspec.json.Decoder(list[msgspec.Raw])


def _joined(cells: list[str]) -> bytes:
    return "[{}\n,0]".format("\n,0,".join(cells)).encode()


def _is_one_each(found: list[Value], cells: list[str], zero: object) -> bool:
    return len(found) == 2 * len(cells) and found[1::2] == [zero] * len(cells)


def _is_plain(data: bytes, cells: list[str]) -> bool:
    """Whether they surely have no wrapper, no number past 64 bits, and no deep nesting."""
    is_marked = b"$" in data or b"\\" in data or _LONG_NUMBER in data.translate(AS_ZEROS)
    return not is_marked and max(map(len, cells)) <= MAX_DEPTH


def _decoded(data: bytes) -> Value:
    with suppress(msgspec.DecodeError):  # as for NaN, or a number that no double holds
        return msgspec.json.decode(data)
    json.dumps(found := json.loads(data), ensure_ascii=False).encode()  # refuses half a character
    return found


def read_json(cells: list[str]) -> list[Value]:
    """Raises ValueError or AggregationError unless each cell is one valid value."""
    if not cells:
        return []
    try:
        found: list[Value] = _decoded(data := _joined(cells))
    except RecursionError:
        raise ValueError from None
    if not _is_one_each(found, cells, 0):
        raise ValueError
    values = found[::2]
    if not _is_plain(data, cells):
        convert_fields([{"": values}])
    return values


def check_json(cells: list[str]) -> None:
    """Raises what `read_json` would. Plain cells are checked without building their values."""
    if cells and _is_plain(data := _joined(cells), cells):
        with suppress(msgspec.DecodeError, RecursionError):
            if _is_one_each(_UNBUILT.decode(data), cells, msgspec.Raw(b"0")):
                return
    read_json(cells)
