"""Documents that are too wide for a table, one below the other and a field to a line."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Final

from rich.console import Console
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from aggpipe.cli.cells import cell
from aggpipe.values.types import Document, Value

_MOST_LINES: Final = 300  # of one document
_MOST_LEVELS: Final = 8
_INDENT: Final = "  "


class Records:
    """Lays documents out in two columns, of names and of values."""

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
        return [list(islice(self._lines(each, 0, room), _MOST_LINES + 1)) for each in documents]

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
            for line in lines[:_MOST_LINES]:
                grid.add_row(*line)
            if lines[_MOST_LINES:]:
                self.is_cut = True
                grid.add_row(Text("…", "dim"))
            self._console.print(Rule(Text(str(number), "dim"), align="left", style="dim"), grid)
