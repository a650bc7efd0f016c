"""Finds the cells in a block of rows. Only the columns that are used ever become strings."""

from __future__ import annotations

import re
from functools import cache, reduce
from operator import not_, or_
from typing import Any, Final

import numpy as np

from aggpipe.columns.base import Array, Mask, Rows
from aggpipe.columns.typed import ABSENT, mask_of
from aggpipe.errors import FAILED_TO_PARSE
from aggpipe.lazy import lazy
from aggpipe.sources.files.csv import bitmaps
from aggpipe.sources.files.reader import Damage
from aggpipe.values.types import Missing, Value

_LF, _CR, _SPACE, _QUOTE = b'\n\r "'
_FILLER: Final = 0xFF  # which UTF-8 never has
_SURROGATE: Final = "\ud800"  # which no decoded text has
_WIDEST: Final = 96  # of cells that are quicker to gather by numpy than one by one
_MOST_GROWTH: Final = 4  # of a block's bytes, when each cell of a column is as wide as its widest
_QUOTED_CELL: Final = re.compile(r'"((?:[^"]++|"")*+)"')


class LineDamage(Damage):
    """What is wrong with a line of a table."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(FAILED_TO_PARSE, reason)
        self.line = line


class Cells:
    """The text of one column of a grid, unquoted."""

    def __init__(self, text: str, is_empty: Mask, end: str = "\n") -> None:
        """The text has the cells that are not empty, each followed by `end`, which none holds."""
        self.text, self._end, self.is_empty = text, end, is_empty

    @classmethod
    def of(cls, items: list[str]) -> Cells:
        return cls(
            _SURROGATE.join([*filter(None, items), ""]), mask_of(map(not_, items)), _SURROGATE
        )

    @lazy
    def lines(self) -> str:
        """The filled cells, one to a line. A line feed in one is a carriage return here."""
        text, end = self.text, self._end
        return text if end == "\n" else text.replace("\n", "\r").replace(end, "\n")

    @lazy
    def filled(self) -> list[str]:
        filled = self.text.split(self._end)
        filled.pop()
        return filled

    @lazy
    def items(self) -> list[str]:
        return self.spread(self.filled, "")

    def types(self, *filled: type) -> frozenset[type]:
        """Those of a column whose filled cells give these."""
        return frozenset([*filled, Missing] if self.is_empty.any() else filled)

    def tagged(self, data: Array, tag: int) -> tuple[Array, Any]:
        """The data and the tags of a typed column, given those of the filled cells."""
        if len(data) == len(self.is_empty):
            return data, tag
        spread = np.zeros(len(self.is_empty), data.dtype)
        spread[~self.is_empty] = data
        return spread, np.where(self.is_empty, np.uint8(ABSENT), np.uint8(tag))

    def spread(self, values: list[Value], gap: Value) -> list[Value]:
        """A value for each row, given those of the filled cells."""
        if len(values) == len(self.is_empty):
            return values
        spread = np.full(len(self.is_empty), gap, object)
        spread[~self.is_empty] = np.fromiter(values, object, len(values))
        return spread.tolist()  # type: ignore[no-any-return]


def line_breaks(data: bytes, end: int) -> int:
    """How many there are before a position, of any style."""
    raw = np.frombuffer(data, np.uint8, end)
    breaks = raw == _LF
    if _CR in data:
        breaks[:-1] |= (raw[:-1] == _CR) > breaks[1:]
        breaks[-1:] |= raw[-1:] == _CR
    return int(np.count_nonzero(breaks))


@cache
def _among(characters: bytes) -> Array:
    """For each byte, whether it is one of these."""
    return np.isin(np.arange(256), list(characters))


@cache
def _fillers(width: int) -> Array:
    """For each size of a cell, a row with fillers between its end and the last place."""
    places = np.arange(width)
    return ((places >= places[:, None]) & (places < width - 1)) * np.uint8(_FILLER)


def _undoubled(data: bytes) -> bytes:
    """Without every other quote. Twice as quick as `replace`."""
    if _QUOTE not in data:
        return data
    raw: Array = np.frombuffer(data, np.uint8)
    kept: Mask = raw != _QUOTE
    kept[(~kept).nonzero()[0][::2]] = True
    return raw[kept].tobytes()


def _unquoted(cell: bytes) -> str:
    """As in mongoimport, spaces count only inside quotes."""
    text = cell.strip(b" ").decode()
    quoted = text[:1] == '"' and _QUOTED_CELL.fullmatch(text)
    return quoted[1].replace('""', '"') if quoted else text


class Grid:
    """The whole rows at the start of some bytes, without those that are blank."""

    def __init__(self, data: bytes, separator: str, line: int, is_last: bool) -> None:
        """`line` is the number of the first. The last bytes of a file must end with a break."""
        self._padded = data + bytes(
            _WIDEST
        )  # numpy reads only this, so it stays in the CPU's cache
        self._data, self._line = data, line
        self._raw = np.frombuffer(self._padded, np.uint8, len(data))
        self._separator, self._is_regular = separator.encode(), True
        self._ends = self._cell_ends(is_last)
        lasts = np.flatnonzero(self._raw.take(self._ends) != ord(separator))
        self.nbytes = int(self._ends[lasts[-1]]) + 1 if lasts.size else 0
        self._check_encoding()
        self._starts = np.zeros(len(self._ends) + 1, np.intp)
        np.add(self._ends, 1, out=self._starts[1:])
        firsts = np.concatenate([[0], lasts + 1])[:-1]
        filled = self._filled(firsts, lasts)
        self._firsts, self.widths = firsts[filled], (lasts - firsts + 1)[filled]

    def __len__(self) -> int:
        return len(self._firsts)

    def _cell_ends(self, is_last: bool) -> Array:
        """The separators and line breaks that are outside quotes."""
        breaks = filter(self._data.__contains__, self._separator + b"\r")
        marks = reduce(or_, (bitmaps.where(self._raw, byte) for byte in [_LF, *breaks]))
        if _QUOTE not in self._data:
            return bitmaps.positions(marks)
        # Usually each quote opens a cell, closes one or is doubled, so they need only be counted.
        inside = bitmaps.odd_so_far(quotes := bitmaps.where(self._raw, _QUOTE))
        after_edge, before_edge = bitmaps.neighbours(marks | quotes, len(self._raw))
        strays = quotes & ~(inside & after_edge | ~inside & before_edge)
        if not (strays.any() or (is_last and bitmaps.ends_set(inside))):
            return bitmaps.positions(marks & ~inside)
        self._is_regular, marks = False, bitmaps.positions(marks)
        return np.compress(np.searchsorted(self._quoted_spans(is_last), marks) % 2 == 0, marks)

    def _quoted_spans(self, is_last: bool) -> list[int]:
        """A quote inside a cell is text. So is one that opens no proper cell, in a TSV file."""
        edge = re.escape(self._separator) + b"\n\r"
        opening = re.compile(b'(?<![^%b]) *+"' % edge)
        rest = re.compile(b'(?:[^"]++|"")*+(" *+)?')
        spans, position, data = [], 0, self._data
        while found := opening.search(data, position):
            position = found.end()
            closing = rest.match(data, position)
            assert closing
            end = closing.end()
            if (end == len(data) and not is_last) or (closing[1] and data[end] in edge):
                spans += [position - 1, end - (end < len(data))]
                position = end
            elif self._separator != b"\t":
                reason = (
                    'text follows the quote that closes a cell; write a quote inside quotes as ""'
                    if closing[1]
                    else "truncated, or a quote is never closed"
                )
                raise LineDamage(self._line_at(position), reason)
        return spans

    def _filled(self, firsts: Rows, lasts: Rows) -> Array:
        starts, ends = self._starts[firsts], self._ends[lasts]
        filled: Array = ends - starts > lasts - firsts
        is_blank, raw = _among(self._separator + b' \t"\n\r'), self._raw
        rows = np.flatnonzero(filled & is_blank.take(raw.take(starts)))
        for row in rows[is_blank[raw[starts[rows] + 1]] & is_blank[raw[ends[rows] - 1]]].tolist():
            if not self._data[starts[row] : ends[row]].strip(self._separator + b' \t"'):
                filled[row] = any(map(str.strip, self._cells(firsts[row], lasts[row] + 1)))
        return filled

    def _check_encoding(self) -> None:
        try:
            if not self._data.isascii():
                str(memoryview(self._data)[: self.nbytes], "utf-8")
        except UnicodeDecodeError as error:
            reason = 'not UTF-8 text: damaged, or to be saved as "CSV UTF-8"'
            raise LineDamage(self._line_at(error.start), reason) from None

    def _line_at(self, position: int) -> int:
        return self._line + line_breaks(self._data, position)

    def line_of(self, row: int) -> int:
        """The number of the line in the file at which a row starts."""
        return self._line_at(self._starts[self._firsts[row]])

    def next_line(self) -> int:
        """The number of the line after the last row."""
        return self._line_at(self.nbytes)

    def row(self, row: int) -> list[str]:
        """The cells of one row."""
        return self._cells(self._firsts[row], self._firsts[row] + self.widths[row])

    def _cells(self, first: int, end: int) -> list[str]:
        return [_unquoted(self._data[self._starts[n] : self._ends[n]]) for n in range(first, end)]

    def rows_beyond(self, width: int) -> list[int]:
        """Those that have more than separators after so many cells."""
        rows = np.flatnonzero(self.widths > width)
        firsts, widths = self._firsts[rows], self.widths[rows]
        sizes = self._ends[firsts + widths - 1] - self._starts[firsts + width]
        return list(rows[sizes >= widths - width].tolist())

    def pop_first(self) -> list[str]:
        """Removes the first row, and gives its cells."""
        cells = self.row(0)
        self._firsts, self.widths = self._firsts[1:], self.widths[1:]
        return cells

    def column(self, number: int) -> Cells:
        """The cells of one column. A row that is too short has an empty one."""
        raw, cells = self._raw, self._firsts + number
        starts = self._starts.take(cells, mode="clip")
        ends = self._starts.take(cells + 1, mode="clip") - 1  # beside the starts, in the cache
        if number >= self.widths.min(initial=number + 1):
            is_short = self.widths <= number
            starts[is_short] = ends[is_short] = self.nbytes - 1
        first = raw.take(starts)
        if self._is_regular and _SPACE not in first and _SPACE not in raw.take(ends - 1):
            if not (is_quoted := first == _QUOTE).any():
                return Cells(self._joined(starts, ends, b"\n").decode(), starts == ends)
            if 0 not in self._data:
                starts, ends = starts + is_quoted, ends - is_quoted
                text = _undoubled(self._joined(starts, ends, b"\0")).decode()
                return Cells(text, starts == ends, "\0")
        spans = zip(starts.tolist(), ends.tolist())
        return Cells.of([_unquoted(self._data[start:end]) for start, end in spans])

    def _joined(self, starts: Rows, ends: Rows, end: bytes) -> bytes:
        """The spans which are not empty, each followed by `end`."""
        if not (sizes := ends - starts).all():
            filled = (sizes > 0).nonzero()[0]
            starts, ends, sizes = starts.take(filled), ends.take(filled), sizes.take(filled)
        width = int(sizes.max(initial=0)) + 1
        if not len(sizes) or width > min(_WIDEST, _MOST_GROWTH * len(self._data) // len(sizes)):
            pieces = map(self._data.__getitem__, map(slice, starts.tolist(), ends.tolist()))
            return end.join([*pieces, b""])
        # Each is copied at the width of the longest, and what lies past its end is then deleted.
        windows: Array = np.ndarray(len(self._data), f"V{width}", self._padded, 0, 1)
        gathered = windows[starts].view(np.uint8).reshape(-1, width)
        gathered[:, -1] = ord(end)
        if sizes.min() == width - 1:  # such as dates and ids
            return gathered.tobytes()
        gathered |= _fillers(width).take(sizes, axis=0)
        return gathered.tobytes().translate(None, bytes([_FILLER]))
