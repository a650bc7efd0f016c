"""Results for people to read: as a table if they fit one, and otherwise as records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from aggpipe.cli.cells import cell
from aggpipe.cli.records import Records
from aggpipe.values.paths import Path, dotted, follow_documents
from aggpipe.values.types import MISSING, Document, Value, is_number

TABLE_ROWS, _RECORDS = 100, 20  # the documents that are shown, unless the user says how many

_UNBROKEN: Final = 24  # a value this short, such as an ObjectId, is not wrapped
_BETWEEN_COLUMNS: Final = 3
_MOST_LINES: Final = 2  # that a cell may wrap to; a document or an array may not wrap at all
_ELEMENTS: Final = 10  # of an array in a record


def _paths(values: Sequence[Value], levels: int, path: Path = ()) -> list[Path]:
    """The columns for some values. Where all are documents, each of their fields has its own."""
    present = [value for value in values if value is not MISSING]
    if not (levels and any(present) and all(type(value) is dict for value in present)):
        return [path] if path else []
    names = dict.fromkeys(name for document in present for name in document)
    if len(names) > _UNBROKEN * 10 or (path and not all(present)):
        return [path] if path else [(name,) for name in names]
    inside = ((name, [each.get(name, MISSING) for each in present]) for name in names)
    return [p for name, values in inside for p in _paths(values, levels - 1, (*path, name))]


def _table(documents: Sequence[Document], levels: int, room: int) -> Table | None:
    """With columns for so many levels of fields. None if it would be too cramped to read."""
    if len(paths := _paths(documents, levels)) * (_BETWEEN_COLUMNS + 1) > room + _BETWEEN_COLUMNS:
        return None
    values = [[follow_documents(each, path) for each in documents] for path in paths]
    cells = [[cell(dotted(path)), *map(cell, column)] for path, column in zip(paths, values)]
    wanted = [max(1, *(text.cell_len for text in column)) for column in cells]
    widths = [
        width
        if any(isinstance(value, dict | list) for value in column)
        else min(width, max(_UNBROKEN, -(-width // _MOST_LINES)))
        for width, column in zip(wanted, values)
    ]
    if (spare := room - sum(widths) - _BETWEEN_COLUMNS * (len(widths) - 1)) < 0:
        return None
    while spare and (narrow := [n for n, width in enumerate(widths) if width < wanted[n]]):
        widths[min(narrow, key=widths.__getitem__)] += 1
        spare -= 1
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, (heading, *_), width in zip(values, cells, widths):
        numeric = all(is_number(value) or value is None or value is MISSING for value in column)
        table.add_column(
            heading, justify="right" if numeric else "left", overflow="fold", max_width=width
        )
    for row in zip(*(column[1:] for column in cells)):
        table.add_row(*row)
    return table


def print_documents(documents: Sequence[Document], rows: int | None) -> None:
    """One more document than is shown says that there are more. A last line says so too."""
    console, shown, is_cut = Console(), documents[: rows or TABLE_ROWS], False
    tables = (_table(shown, levels, console.width) for levels in (3, 1))
    if (table := next(filter(None, tables), None)) is None:
        shown = shown[: rows or _RECORDS]
        records = Records(console, rows or (_ELEMENTS if shown[1:] else TABLE_ROWS))
        records.print(shown)
        is_cut = records.is_cut
    elif table.columns:
        console.print(table)
    has_more = len(documents) > len(shown)
    summary = f"{'The first ' * has_more}{len(shown):,} document{'s' * (len(shown) != 1)}"
    summary += ", with long values cut short." if is_cut else "."
    advice = " Use --format jsonl or --output to get everything." * (has_more or is_cut)
    console.print(Text(summary + advice, "dim"))


def print_schema(heading: str, lines: Sequence[Sequence[str]]) -> None:
    """One collection. Each line has a path, how often it is present, and its types."""
    console = Console()
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("path", overflow="fold", max_width=console.width // 2)
    table.add_column("present", justify="right", no_wrap=True)
    table.add_column("types", overflow="fold")
    for line in lines:
        table.add_row(*map(cell, line))
    console.print(cell(heading), style="bold", highlight=False)
    console.print(*([table, ""] if lines else [""]))
