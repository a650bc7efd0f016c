"""Reads tables in two passes: one to find the type of each used column, and one for the values."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Final, NamedTuple

from aggpipe.columns.base import DECODED, Column, ObjectColumn
from aggpipe.columns.documents import Record
from aggpipe.columns.export import Exporter
from aggpipe.columns.mapped import Mapped
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.sources.files.csv import plain
from aggpipe.sources.files.csv.cells import Cells
from aggpipe.sources.files.csv.column_types import UNREADABLE, ColumnType
from aggpipe.sources.files.csv.grid import Grid
from aggpipe.sources.files.csv.header import Header, Heading
from aggpipe.sources.files.csv.inference import Evidence
from aggpipe.sources.files.csv.rows import RowReader, Skips
from aggpipe.sources.files.file_range import FileRange
from aggpipe.sources.files.reader import Reading
from aggpipe.values.paths import Path
from aggpipe.values.types import MISSING, Missing, Value, brief

_BLOCK_BYTES: Final = 1 << 22  # enough rows to share the cost of each step on each column


class _Sheet(NamedTuple):
    """A grid, and what is wanted of it."""

    file: str
    header: Header
    grid: Grid
    used: Sequence[Heading]

    def place(self, row: int) -> str:
        return f"{self.file}, line {self.grid.line_of(row)}"


def _sheets(
    separator: str | None, part: FileRange, reading: Reading, skips: Skips | None = None
) -> Generator[_Sheet, None, None]:
    """Only the first pass skips rows, and only the second holds many columns at once."""
    reader, used = partial(RowReader, separator, part.column_types, skips), None
    for header, grid in part.blocks(reader, reading, is_last=skips is None):
        if used is None:
            wanted, headings = reading.fields, header.headings.values()
            used = [each for each in headings if wanted is None or each.path[0] in wanted]
        for rows in [grid] if skips else grid.parts(len(used)):
            yield _Sheet(part.file.name, header, rows, used)


def _inferred(
    separator: str | None, parts: Sequence[FileRange], reading: Reading
) -> dict[str, ColumnType]:
    """The type of each column that has none, over all files. Reading stops when all are text."""
    found: dict[str, tuple[Evidence, Header]] = {}

    def familiar(header: Header) -> Callable[[bytes], int]:
        """Rows whose cells are spelt as earlier ones were change no type, and need no grid."""
        if header.width > plain.MAX_COLUMNS:
            return lambda data: 0
        columns: list[Collection[str] | None] = [()] * header.width
        for number, name, declared in header.headings.values():
            columns[number] = None if declared or name not in found else found[name][0].familiar()
        return plain.passing(plain.row(header.separator, columns))

    for part in parts:
        with closing(_sheets(separator, part, reading, familiar)) as file:
            for sheet in file:
                undecided = False
                for number, name, declared in sheet.used:
                    if declared is None:
                        evidence, _ = found.setdefault(name, (Evidence(name), sheet.header))
                        if not evidence.is_text:
                            evidence.add(sheet.grid.column(number), sheet.place)
                        undecided |= not evidence.is_text
                if not undecided:
                    break
    return {
        name: evidence.column_type(header.separator, partial(getattr, header, "mark"))
        for name, (evidence, header) in found.items()
    }


def _column(sheet: _Sheet, heading: Heading, kind: ColumnType, cells: Cells) -> Column:
    try:
        return kind.column(cells)
    except UNREADABLE:
        pass
    values = []
    for row, cell in enumerate(cells.items):
        try:
            values += kind.values(Cells.of([cell]))
        except UNREADABLE:
            found = f"{brief(cell)} in the column {brief(heading.name)}"
            reason = f"{sheet.place(row)}: {found} cannot be read as {kind.description}"
            raise AggregationError(FAILED_TO_PARSE, reason) from None
    return ObjectColumn.recognised(values, DECODED)


def _unless_empty(depth: int, record: Record) -> Iterator[Value]:
    return (document or MISSING for document in Exporter(depth).each(record))


def _fields(sheet: _Sheet, columns: dict[Path, Column], above: Path) -> dict[str, Column]:
    groups: dict[str, dict[Path, Column]] = {}
    for path, column in columns.items():
        groups.setdefault(path[0], {})[path[1:]] = column
    return {name: _field(sheet, group, (*above, name)) for name, group in groups.items()}


def _field(sheet: _Sheet, columns: dict[Path, Column], path: Path) -> Column:
    """A column of its own, or the documents of dotted ones, or for each row whichever is filled."""
    own, size = columns.pop((), None), len(sheet.grid)
    if own is not None and not columns:
        return own
    record = Record(_fields(sheet, columns, path), size)
    if own is None:
        is_filled = any(Missing not in column.types for column in columns.values())
        each = partial(_unless_empty, len(path) + 1)
        return record if is_filled else Mapped(record, each, frozenset({dict, Missing}))
    values = []
    for row, (whole, parts) in enumerate(zip(own.raw(), record.raw())):
        # mongoexport writes both if it is asked for both, and the parts then say nothing new.
        if parts and whole is not MISSING and type(whole) not in (dict, list):
            name = brief(".".join(path))
            reason = f"{sheet.place(row)}: the column {name} has a value, and so does one inside it"
            raise AggregationError(FAILED_TO_PARSE, f"{reason}; rename one of them")
        values.append(parts or MISSING if whole is MISSING else whole)
    return ObjectColumn.recognised(values, DECODED)


def _warn_of_misspelt(sheet: _Sheet, fields: Collection[str]) -> None:
    """People retype headers, and a field that is not there would only be read as missing."""

    def letters(name: str) -> str:
        return "".join(filter(str.isalnum, name.casefold()))

    names = {heading.path[0] for heading in sheet.header.headings.values()}
    unused = {letters(name): name for name in names.difference(fields)}
    for field in fields:
        if field not in names and field != "_id" and (name := unused.get(letters(field))):
            reason = f"has no column {brief(field)}; did you mean {brief(name)}?"
            warnings.warn(f"{sheet.file} {reason}", stacklevel=1)


def read_tables(
    separator: str | None, parts: Sequence[FileRange], reading: Reading
) -> Generator[Column, None, None]:
    """Each file shows its own separator, if its header does not have the one that is given."""
    surveyed = 0

    def report_first(count: int) -> None:
        nonlocal surveyed
        surveyed += count
        reading.report(count // 2)

    def report_second(count: int) -> None:
        """Each pass counts for half of the bytes that both read."""
        nonlocal surveyed
        surveyed -= (again := min(surveyed, count))
        reading.report(count - again // 2)

    first = reading._replace(report=report_first, block_bytes=_BLOCK_BYTES)
    types = _inferred(separator, parts, first)
    for part in parts:
        is_checked = False
        for sheet in _sheets(separator, part, first._replace(report=report_second)):
            texts = zip(sheet.used, sheet.grid.columns([each.number for each in sheet.used]))
            columns = {h.path: _column(sheet, h, h.declared or types[h.name], c) for h, c in texts}
            if not is_checked:
                is_checked = True
                _warn_of_misspelt(sheet, reading.fields or ())
            yield Record(_fields(sheet, columns, ()), len(sheet.grid))
