"""The top of a table: its separator, the names of its columns, and lines that do not belong."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Final, NamedTuple

from aggpipe.errors import did_you_mean
from aggpipe.formats.formulas import unguarded
from aggpipe.lazy import lazy
from aggpipe.sources.files.csv.column_types import (
    TYPE_NAMES,
    TYPED_NAME,
    ColumnType,
    declared_type,
)
from aggpipe.sources.files.csv.grid import Grid, LineDamage
from aggpipe.sources.files.csv.inference import Evidence, is_number, spelling_of
from aggpipe.values.canonical import MAX_DEPTH
from aggpipe.values.paths import Path
from aggpipe.values.types import brief

TITLE_HINT: Final = "the names of the columns must be on the first line, with no title above them"

_SEPARATORS: Final = "\t;,|"  # of two that fit alike, the first is taken
_ONE_NAME: Final = re.compile(r"[^;,|]*+(?:, [^;,|]*+)?")  # as "Last, first" may be
_SAMPLE_LINES: Final = 20
_MAX_COLUMNS: Final = 100_000
_NOT_A_HEADER: Final = {
    "```": "this is a Markdown fence; remove it, and the one at the end",
    r"#.*: ": f"this is a comment; {TITLE_HINT}",
    r'\[?\s*\{\s*"|\[$|\{$': "this is JSON, and not a table; end the file's name with .json",
    r".*\0": 'not UTF-8 text: damaged, or to be saved as "CSV UTF-8"',
}


def separator_in(sample: bytes, expected: str | None) -> str:
    """The one that divides the first lines most evenly, unless the expected one will do."""
    unquoted = re.sub(r'"[^"]*+(?:"|\Z)|\.\w+\(.*?\)', "x", sample.decode(errors="replace"))
    header, *rows = [*filter(str.strip, re.split("[\r\n]", unquoted))][:_SAMPLE_LINES] or [""]
    if expected and (expected in header or _ONE_NAME.fullmatch(header)):
        return expected
    if present := [each for each in _SEPARATORS if each in header]:
        return max(present, key=lambda s: sum(row.count(s) == header.count(s) for row in rows))
    # One column, whose numbers may have decimal commas; or a title, which is reported later.
    if any(map(is_number, rows)):
        return ";" if any("," in row for row in rows) else ","
    return next((s for s in "\t;" if rows and all(s in row for row in rows[-3:])), ",")


def check_first_line(sample: bytes, line: int) -> None:
    """Refuses what is plainly no header."""
    first = re.split("[\r\n]", sample.decode(errors="replace").lstrip())[0]
    for pattern, reason in _NOT_A_HEADER.items():
        if re.match(pattern, first):
            raise LineDamage(line, reason)


class Heading(NamedTuple):
    """A column that has a name."""

    number: int  # from 0
    name: str
    declared: ColumnType | None

    @property
    def path(self) -> Path:
        """A name such as "No." or "Amt. due" is a word, and not a path."""
        parts = self.name.split(".")
        is_path = all(part and part == part.strip() for part in parts) and len(parts) < MAX_DEPTH
        return tuple(parts) if is_path else (self.name,)


class Header:
    """The first row of a file, read with the first rows below it at hand."""

    def __init__(self, grid: Grid, separator: str, column_types: Sequence[str]) -> None:
        """Takes the row from the grid. The types override those that it has."""
        self.separator, self.line, self._sample = separator, grid.line_of(0), grid
        cells = [unguarded(cell).strip() for cell in grid.pop_first()]
        while len(cells) > 1 and not cells[-1]:
            cells.pop()
        self.width = len(cells)
        self._check_names(cells)
        if not cells[0] and all(cells[1:]):
            cells[0] = "field0"  # the labels of the rows, as pandas and R write them
        is_typed = sum(not TYPED_NAME.fullmatch(cell) for cell in cells) == 0
        named = [self._heading(n, cell, is_typed) for n, cell in enumerate(cells) if cell]
        for name, count in Counter(each.name for each in named).items():
            if count > 1:
                reason = f"{count} columns have the name {brief(name)}; rename them"
                raise LineDamage(self.line, reason)
        self.headings = {each.name: each for each in named}
        self.unnamed = [number for number, cell in enumerate(cells) if not cell]
        for text in column_types:
            self._override(self._heading(0, text, is_typed=True))
        self._check_second_row()

    def _check_names(self, cells: Sequence[str]) -> None:
        if len(cells) > _MAX_COLUMNS:
            raise LineDamage(self.line, f"there are more than {_MAX_COLUMNS:,} columns")
        spellings = [spelling_of(cell) for cell in cells if cell]
        if "id" in spellings or all(each not in (None, "null", "json") for each in spellings):
            reason = "this line has values, where the names of the columns should be; add a header"
            raise LineDamage(self.line, reason)

    def _heading(self, number: int, cell: str, is_typed: bool) -> Heading:
        typed = TYPED_NAME.fullmatch(cell)
        if not (is_typed or (typed and typed["type"] in TYPE_NAMES)):
            return Heading(number, cell, None)
        try:
            if not typed:
                raise ValueError("a column's type is written NAME.TYPE(), as in 'zip.string()'")
            declared = declared_type(typed["type"], typed["argument"], lambda: self.mark)
        except ValueError as error:
            raise LineDamage(self.line, f"{brief(cell)}: {error}") from None
        return Heading(number, typed["name"], declared)

    def _override(self, given: Heading) -> None:
        if given.name not in self.headings:
            hint = did_you_mean(given.name, self.headings)
            raise LineDamage(self.line, f"there is no column {brief(given.name)} to type{hint}")
        self.headings[given.name] = self.headings[given.name]._replace(declared=given.declared)

    @lazy
    def mark(self) -> str | None:
        """The decimal mark of the first rows, if they show just one."""
        marks: set[str] = set()
        for number in range(self.width if len(self._sample) else 0):
            (evidence := Evidence("")).add(self._sample.column(number), str)
            marks |= evidence.marks()
        return marks.pop() if len(marks) == 1 else None

    def _check_second_row(self) -> None:
        """Units, or a second header, would count as a document and make text of numbers."""
        grid = self._sample
        if len(grid) < 3 or re.search(r"\d", "".join(first := grid.row(0))):
            return
        labels, is_unitless = [], {*first} <= {"", "-"} and self.width > 1
        for heading in self.headings.values():
            label, *below = grid.column(heading.number).items[:_SAMPLE_LINES]
            is_label = label and (is_unitless or not spelling_of(label)) and not heading.declared
            if is_label and any(below) and all(map(is_number, filter(None, below))):
                labels.append(label)
        if len(labels) > bool(first[0]):
            reason = f"{brief(labels[0])} stands above numbers, as units or a second header do"
            raise LineDamage(grid.line_of(0), f"{reason}; the header must be one line")
