"""Reads a table a grid at a time, and refuses rows that do not fit under its header."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Final, TypeAlias

import numpy as np

from aggpipe.memory.budget import format_size
from aggpipe.memory.pages import reuse_pages
from aggpipe.sources.files.csv.column_types import UNREADABLE
from aggpipe.sources.files.csv.grid import Grid, LineDamage
from aggpipe.sources.files.csv.header import TITLE_HINT, Header, check_first_line, separator_in
from aggpipe.sources.files.csv.numbers import read_numbers
from aggpipe.sources.files.json_reader import MAX_DOCUMENT_TEXT
from aggpipe.sources.files.reader import Reader, Reading
from aggpipe.sources.files.supply import Supply
from aggpipe.values.types import brief

# For a header, a function that counts the bytes of the first rows that are not wanted.
# Each line of those must end with a line feed.
Skips: TypeAlias = Callable[[Header], Callable[[bytes], int]]

# The first grid has one size under any memory limit, since the header draws conclusions from it.
_FIRST_BYTES: Final = 1 << 14
_SKIPPED_BYTES: Final = 1 << 18  # at a time, so that they stay in the CPU's cache
_CELL_BYTES: Final = 8  # a block of shorter cells is smaller
_TITLE_CELLS: Final = 2
_BYTE_ORDER_MARK: Final = b"\xef\xbb\xbf"
_NAMES_SEPARATOR: Final = re.compile(rb'"?sep=([,;|\t])"?[,;\t]*(?:\r\n|\r|\n)')  # for Excel
_TOTAL: Final = re.compile(
    r"(?i)(grand |sub ?)?(totals?|totale?s?|sum|summe|gesamt\w*|итого|合计|合計):?"
)


class RowReader(Reader[tuple[Header, Grid]]):
    """Gives each grid that has rows, with the file's header."""

    def __init__(
        self,
        separator: str | None,
        column_types: Iterable[str],
        skips: Skips | None,
        supply: Supply,
        reading: Reading,
    ) -> None:
        """`skips` is asked of the blocks between the first rows and the last."""
        super().__init__(supply, reading)
        self._separator, self._column_types, self._line = separator, tuple(column_types), 1
        self._skips = skips
        self._given: Header | None = None

    def place(self, skipped: Iterable[bytes]) -> str:
        return f"line {self._line}"

    def _start(self) -> str:
        """Takes what comes before the header, and gives the separator."""
        supply = self._supply
        if supply.peek(len(_BYTE_ORDER_MARK)) == _BYTE_ORDER_MARK:
            supply.read(len(_BYTE_ORDER_MARK))
        if named := _NAMES_SEPARATOR.match(sample := supply.peek(_FIRST_BYTES)):
            supply.read(named.end())
            self._line += 1
            return named[1].decode()
        check_first_line(sample, self._line)
        return separator_in(sample, self._separator)

    def _is_at_end(self) -> bool:
        """Whether only blank rows are left."""
        return not self._supply.peek(_FIRST_BYTES).strip(b' \t\r\n,;"')

    def _read(self, count: int) -> bytes:
        """It does not stop inside a line break."""
        data = self._supply.read(count)
        if data.endswith(b"\r") and self._supply.peek(1) == b"\n":
            data += self._supply.read(1)
        return data

    def _skip(self, unwanted: Callable[[bytes], int]) -> bool:
        """Passes over rows, but not the last ones. Says whether they were many."""
        are_many = False
        while data := self._read(min(self._block, _SKIPPED_BYTES)):
            skipped = 0 if self._is_at_end() else unwanted(data)
            self._supply.unread(data[skipped:])
            self._line += int(np.count_nonzero(np.frombuffer(data, np.uint8, skipped) == ord("\n")))
            if 2 * skipped < len(data):
                break
            are_many = True
        return are_many

    def _grids(self, separator: str) -> Iterator[tuple[Grid, bool]]:
        """Each, and whether the file ends in it with no line break."""
        rest, wanted, is_last = 0, _FIRST_BYTES, False
        while not is_last:
            if rest > MAX_DOCUMENT_TEXT:
                limit = format_size(MAX_DOCUMENT_TEXT)
                reason = f"a row is longer than the limit of {limit}, or a quote is never closed"
                raise LineDamage(self._line, reason)
            self._check_room(rest)
            if self._skips and self._given and self._skip(self._skips(self._given)):
                rest, wanted = 0, min(self._block, _SKIPPED_BYTES)  # as many more may follow
            data = self._read(rest + wanted)
            if len(data) > _SKIPPED_BYTES:
                reuse_pages(self._block)
            is_last = not self._supply.peek(1)
            is_unended = is_last and not data.endswith((b"\n", b"\r"))
            grid = Grid(data + b"\n" * is_unended, separator, self._line, is_last)
            self._supply.unread(data[grid.nbytes :])
            yield grid, is_unended
            rest, self._line = len(data) - grid.nbytes, grid.next_line()
            # Each cell takes memory, however short. Doubling keeps the time linear for a long row.
            fullness = min(len(data) / (_CELL_BYTES * max(grid.cells, 1)), 1)
            wanted = max(int(self._block * fullness), rest, 1)

    def blocks(self) -> Iterator[tuple[Header, Grid]]:
        header = None
        try:
            for grid, is_unended in self._grids(separator := self._start()):
                if header is None and len(grid):
                    header = Header(grid, separator, self._column_types)
                if header and len(grid):
                    is_first, self._given = self._given is None, header
                    _check_widths(header, grid, is_first, is_unended)
                    if self._is_at_end():
                        _check_last_row(header, grid, is_first)
                    yield header, grid
        except LineDamage as error:
            self._line = error.line
            raise


def _check_widths(header: Header, grid: Grid, is_first: bool, is_unended: bool) -> None:
    """A row may leave out its last cells, and may have empty ones that the header lacks."""
    width = header.width
    wide = grid.rows_beyond(width)
    strays = [
        (row, n) for row in wide for n, cell in enumerate(grid.row(row)) if n >= width and cell
    ]
    for number in header.unnamed:
        strays += [(row, number) for row, cell in enumerate(grid.column(number).items) if cell][:1]
    if strays:
        row, number = min(strays)
        found = f"{brief(grid.row(row)[number])} is in column {number + 1}"
        hint = (
            TITLE_HINT
            if is_first and (row == 0 or len(header.headings) <= _TITLE_CELLS)
            else "put a cell with a separator in quotes"
        )
        reason = f"{found}, which the header on line {header.line} does not name; {hint}"
        raise LineDamage(grid.line_of(row), reason)
    if is_unended and grid.widths[-1] < width:
        reason = f"truncated: the file ends after {grid.widths[-1]} of {width} cells"
        raise LineDamage(grid.line_of(-1), reason)


def _check_last_row(header: Header, grid: Grid, is_whole: bool) -> None:
    """A row of totals would count twice. Its label shows it, and a sum of the column above."""
    (place, label), *others = [(n, cell) for n, cell in enumerate(grid.row(-1)) if cell] or [
        (0, "")
    ]
    if not _TOTAL.fullmatch(label):
        return
    if any(each.number == place and each.declared for each in header.headings.values()):
        return
    for number, _ in others:
        with suppress(*UNREADABLE):
            cells = [cell for cell in grid.column(number).items if cell]
            *above, total = read_numbers(float, header.mark or ".", cells, is_checked=False)
            is_sum = math.isclose(total, sum(above), rel_tol=1e-3) and len(above) > 1
            if is_sum or (not is_whole and abs(total) >= abs(sum(above))):
                reason = f"{brief(label)} looks like a row of totals, which would count twice"
                remedy = "delete it, or if it is data give its column the type string()"
                raise LineDamage(grid.line_of(-1), f"{reason}; {remedy}")
