"""Finds the cells in a block of rows. Only the columns that are used ever become strings."""

from __future__ import annotations

import re
from functools import cache, reduce
from operator import or_
from typing import Final

import numpy as np

from aggpipe.columns.base import Array, Rows
from aggpipe.errors import FAILED_TO_PARSE
from aggpipe.lazy import lazy
from aggpipe.sources.files.csv import bitmaps
from aggpipe.sources.files.reader import Damage

_LF, _CR, _SPACE, _QUOTE = b'\n\r "'
_FILLER: Final = 0xFF  # which UTF-8 never has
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

    def __init__(self, lines: str, items: list[str] | None = None) -> None:
        self.lines = lines  # each ends with a line feed; any that a cell holds is a carriage return
        if items is not None:
            self.items = items

    @classmethod
    def of(cls, items: list[str]) -> Cells:
        return cls("".join([item.replace("\n", "\r") + "\n" for item in items]), items)

    @lazy
    def items(self) -> list[str]:
        items = self.lines.split("\n")
        items.pop()
        return items


@cache
def _among(characters: bytes) -> Array:
    """For each byte, whether it is one of these."""
    return np.isin(np.arange(256), list(characters))


@cache
def _fillers(width: int) -> Array:
    """For each size of a cell, a row with fillers between its end and the line feed."""
    places = np.arange(width)
    return ((places >= places[:, None]) & (places < width - 1)) * np.uint8(_FILLER)


def _unquoted(cell: bytes) -> str:
    """As in mongoimport, spaces count only inside quotes."""
    text = cell.strip(b" ").decode()
    quoted = text[:1] == '"' and _QUOTED_CELL.fullmatch(text)
    return quoted[1].replace('""', '"') if quoted else text


class Grid:
    """The whole rows at the start of some bytes, without those that are blank."""

    def __init__(self, data: bytes, separator: str, line: int, is_last: bool) -> None:
        """`line` is the number of the first. The last bytes of a file must end with a break."""
        self._data, self._raw, self._line = data, np.frombuffer(data, np.uint8), line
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
        data, line = self._data, self._line + int(np.count_nonzero(self._raw[:position] == _LF))
        if _CR in data:
            line += data.count(b"\r", 0, position) - data.count(b"\r\n", 0, position)
        return line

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
        starts, ends = self._starts.take(cells, mode="clip"), self._ends.take(cells, mode="clip")
        if number >= self.widths.min(initial=number + 1):
            is_short = self.widths <= number
            starts[is_short] = ends[is_short] = self.nbytes - 1
        first = raw.take(starts)
        if self._is_regular and _SPACE not in first and _SPACE not in raw.take(ends - 1):
            if not (is_quoted := first == _QUOTE).any():
                return Cells(self._lines(starts, ends))
            lines = self._lines(starts + is_quoted, ends - is_quoted)
            if lines.count("\n") == len(self):
                return Cells(lines.replace('""', '"'))
        spans = zip(starts.tolist(), ends.tolist())
        return Cells.of([_unquoted(self._data[start:end]) for start, end in spans])

    def _lines(self, starts: Rows, ends: Rows) -> str:
        """The text of the spans, each with a line feed in place of the byte that follows it."""
        sizes = ends - starts
        width = int(sizes.max(initial=0)) + 1
        if not len(sizes) or width > min(_WIDEST, _MOST_GROWTH * len(self._data) // len(sizes)):
            pieces = map(self._data.__getitem__, map(slice, starts.tolist(), ends.tolist()))
            return b"\n".join([*pieces, b""]).decode()
        # Each is copied at the width of the longest, and what lies past its end is then deleted.
        windows: Array = np.ndarray(len(self._data), f"V{width}", self._padded, 0, 1)
        gathered = windows[starts].view(np.uint8).reshape(-1, width)
        gathered[:, -1] = _LF
        if sizes.min() == width - 1:  # such as dates and ids
            return gathered.tobytes().decode()
        gathered |= _fillers(width).take(sizes, axis=0)
        return gathered.tobytes().translate(None, bytes([_FILLER])).decode()

    @lazy
    def _padded(self) -> bytes:
        return self._data + bytes(_WIDEST)
