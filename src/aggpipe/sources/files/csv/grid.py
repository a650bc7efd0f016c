"""Finds the cells in a block of rows. Only the columns that are used ever become strings."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cache
from typing import Final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aggpipe.columns.base import Array, Rows
from aggpipe.errors import FAILED_TO_PARSE
from aggpipe.formats.spans import PADDING
from aggpipe.lazy import lazy
from aggpipe.sources.files.csv import bitmaps
from aggpipe.sources.files.csv.cells import NUL, Cells
from aggpipe.sources.files.reader import Damage

_LF, _CR, _SPACE, _QUOTE = b'\n\r "'
_FEW_CELLS: Final = 1 << 18
_QUOTED_CELL: Final = re.compile(r'"((?:[^"]++|"")*+)"')


class LineDamage(Damage):
    """What is wrong with a line of a table."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(FAILED_TO_PARSE, reason)
        self.line = line


@cache
def _among(characters: bytes) -> Array:
    """For each byte, whether it is one of these."""
    return np.isin(np.arange(256), list(characters))


def _unquoted(cell: bytes) -> str:
    """As in mongoimport, spaces count only inside quotes."""
    text = cell.strip(b" ").decode()
    quoted = text[:1] == '"' and _QUOTED_CELL.fullmatch(text)
    return quoted[1].replace('""', '"') if quoted else text


class Grid:
    """The whole rows at the start of some bytes, without those that are blank."""

    def __init__(self, data: bytes, separator: str, line: int, is_last: bool) -> None:
        """`line` is the number of the first. The last bytes of a file must end with a break."""
        self._padded = data.replace(b"\0", NUL) + PADDING
        self._data, self._line = data, line
        self._raw = np.frombuffer(self._padded, np.uint8, len(data))
        self._separator, self._is_regular = separator.encode(), True
        feeds, returns, quotes, spaces, separators = bitmaps.where(
            data, b'\n\r" ' + self._separator
        )
        self._line_ends = feeds | returns & ~bitmaps.neighbours(feeds, len(data) + 1)[1]
        self._ends = self._cell_ends(feeds | returns | separators, quotes, spaces, is_last)
        lasts = np.flatnonzero(self._raw.take(self._ends) != ord(separator))
        self.nbytes = int(self._ends[lasts[-1]]) + 1 if lasts.size else 0
        self.cells = len(self._ends)  # those of blank rows too
        self._check_encoding()
        self._starts = np.zeros(len(self._ends) + 1, np.intp)
        np.add(self._ends, 1, out=self._starts[1:])
        firsts = np.concatenate([[0], lasts + 1])[:-1]
        filled = self._filled(firsts, lasts)
        self._firsts, self.widths = firsts[filled], (lasts - firsts + 1)[filled]

    def __len__(self) -> int:
        return len(self._firsts)

    def _cell_ends(self, marks: Array, quotes: Array, spaces: Array, is_last: bool) -> Array:
        """Those separators and line breaks that are outside quotes."""
        # Usually each quote opens a cell, closes one or is doubled, so they need only be counted.
        inside = bitmaps.odd_so_far(quotes) if quotes.any() else quotes
        after_edge, before_edge = bitmaps.neighbours(marks | quotes, len(self._raw))
        self._is_spaced = (spaces & ~inside & (after_edge | before_edge)).any()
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
        return self._line + bitmaps.count(self._line_ends, position)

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

    def parts(self, columns: int) -> Iterator[Grid]:
        """Its rows, in one grid unless they leave out many cells, which take memory as columns."""
        step = max(self.nbytes, _FEW_CELLS) // max(columns, 1)
        if len(self) <= step:
            yield self
            return
        for start in range(0, len(self), step):
            part, rows = copy(self), slice(start, start + step)
            vars(part).pop("_by_column", None)
            part._firsts, part.widths = self._firsts[rows], self.widths[rows]
            yield part

    @lazy
    def _by_column(self) -> Array | None:
        """If no row is blank or wider than another: the starts of each column, and of one more."""
        first, width = self._firsts[0], self.widths.min()
        end = self._firsts[-1] + self.widths[-1]
        if end - first != width * len(self):
            return None
        return sliding_window_view(self._starts[first : end + 1], width + 1)[::width].T.copy()

    def _bounds(self, number: int) -> tuple[Rows, Rows]:
        if len(self) and self._by_column is not None and number + 1 < len(self._by_column):
            return self._by_column[number], self._by_column[number + 1] - 1
        starts = self._starts.take(self._firsts + number, mode="clip")
        ends = self._ends.take(self._firsts + number, mode="clip")
        is_short = self.widths <= number
        starts[is_short] = ends[is_short] = self.nbytes - 1
        return starts, ends

    def column(self, number: int) -> Cells:
        """The cells of one column. A row that is too short has an empty one."""
        starts, ends = self._bounds(number)
        return self._bare(Cells(self._padded, starts, ends), starts, ends)

    def columns(self, numbers: Sequence[int]) -> Iterator[Cells]:
        """The same for several, and quicker if all rows are as wide."""
        if self._by_column is None:
            return map(self.column, numbers)
        bounds = list(map(self._bounds, numbers))
        found = [Cells(self._padded, *each) for each in bounds]
        Cells.prefetch([cells for cells in found if not cells.seem_quoted])
        return (self._bare(cells, *each) for cells, each in zip(found, bounds))

    def _bare(self, cells: Cells, starts: Rows, ends: Rows) -> Cells:
        """Without the spaces and quotes around them."""
        is_spaced = self._is_spaced and (
            _SPACE in cells.firsts or _SPACE in self._raw.take(ends - 1)
        )
        if is_spaced or not self._is_regular:
            spans = zip(starts.tolist(), ends.tolist())
            return Cells.of([_unquoted(self._data[start:end]) for start, end in spans])
        if np.count_nonzero(is_quoted := cells.firsts == _QUOTE):
            return Cells(self._padded, starts + is_quoted, ends - is_quoted)
        return cells
