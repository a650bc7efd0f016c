"""Results for people to read: as a table if they fit one, and otherwise as records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Final

from rich import box
from rich.console import Console
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from aggpipe.cli.cells import cell
from aggpipe.values.paths import Path, dotted, follow_documents
from aggpipe.values.types import MISSING, Document, Value, is_number

TABLE_ROWS, _RECORDS = 100, 20  # the documents that are shown, unless the user says how many

_UNBROKEN: Final = 24  # a value this short, such as an ObjectId, is not wrapped
_BETWEEN_COLUMNS: Final = 3
_MOST_LINES: Final = 2  # that a cell may wrap to; a document or an array may not wrap at all
_ELEMENTS: Final = 10  # of an array in a record
_MOST_RECORD_LINES: Final = 300
_MOST_LEVELS: Final = 8  # of a record
_INDENT: Final = "  "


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


class _Records:
    """Documents that are too wide for a table, one below the other and a field to a line."""

    def __init__(self, console: Console, most_elements: int) -> None:
        self._console, self._most_elements = console, most_elements
        self.is_cut = False

    def _lines(self, holder: Value, depth: int, room: int) -> Iterator[tuple[Text, Text]]:
        """A value that fits its line stays on it. So does an array of plain values, which wraps."""
        items = holder.items() if isinstance(holder, dict) else enumerate(holder)
        most = len(holder) if isinstance(holder, dict) else self._most_elements
        for name, value in islice(items, most):
            label = Text(_INDENT * depth) + cell(str(name))
            label.stylize("bold" if isinstance(holder, dict) else "dim")
            is_nested = isinstance(value, dict) or (
                isinstance(value, list) and any(isinstance(v, dict | list) for v in value)
            )
            text = cell(value)
            if is_nested and text.cell_len > room and depth < _MOST_LEVELS:
                yield label, Text()
                yield from self._lines(value, depth + 1, room)
            else:
                self.is_cut |= text.plain.endswith("…")
                yield label, text
        if len(holder) > most:
            self.is_cut = True
            yield Text(f"{_INDENT * depth}…", "dim"), Text(f"{len(holder) - most:,} more", "dim")

    def _laid_out(self, documents: Sequence[Document], names: int) -> list[list[tuple[Text, Text]]]:
        room = self._console.width - names - len(_INDENT)
        return [
            list(islice(self._lines(each, 0, room), _MOST_RECORD_LINES + 1)) for each in documents
        ]

    def print(self, documents: Sequence[Document]) -> None:
        """Each under a rule with its number. Their values start in the same column."""
        widest = self._console.width * 2 // 5
        labels = (label for lines in self._laid_out(documents, widest) for label, _ in lines)
        names = min(max((label.cell_len for label in labels), default=1), widest)
        self.is_cut = False
        for number, lines in enumerate(self._laid_out(documents, names), 1):
            grid = Table.grid(padding=(0, len(_INDENT), 0, 0))
            grid.add_column(width=names, overflow="fold")
            grid.add_column(overflow="fold")
            for line in lines[:_MOST_RECORD_LINES]:
                grid.add_row(*line)
            if lines[_MOST_RECORD_LINES:]:
                self.is_cut = True
                grid.add_row(Text("…", "dim"))
            self._console.print(Rule(Text(str(number), "dim"), align="left", style="dim"), grid)


def print_documents(documents: Sequence[Document], rows: int | None) -> None:
    """One more document than is shown says that there are more. A last line says so too."""
    console, shown, is_cut = Console(), documents[: rows or TABLE_ROWS], False
    tables = (_table(shown, levels, console.width) for levels in (3, 1))
    if (table := next(filter(None, tables), None)) is None:
        shown = shown[: rows or _RECORDS]
        records = _Records(console, rows or (_ELEMENTS if shown[1:] else TABLE_ROWS))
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
