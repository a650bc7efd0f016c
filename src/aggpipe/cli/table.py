"""Results as a table, for people to read."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Final

from bson import Binary, DBRef, ObjectId, json_util
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from aggpipe.terminal import one_line
from aggpipe.values.types import MISSING, Document, Value, is_number

_MOST_CHARACTERS: Final = 400  # in a cell
_UNBROKEN: Final = 24  # a value this short, such as an ObjectId, is not wrapped
_BETWEEN_COLUMNS: Final = 3


def _written(value: Value) -> str:
    match value:
        case dict():
            fields = [f"{name}: {_written(item)}" for name, item in value.items()]
            return f"{{{', '.join(fields)}}}"
        case list():
            return f"[{', '.join(map(_written, value[:_MOST_CHARACTERS]))}]"
        case DBRef():
            return _written(dict(value.as_doc()))
        case Binary(subtype=4) if len(value) == 16:
            return str(value.as_uuid())
        case datetime():
            return value.isoformat(" ", "milliseconds" if value.microsecond else "seconds")
        case None | bool() | str() | float():
            return json.dumps(value, ensure_ascii=False)
    if is_number(value) or isinstance(value, ObjectId):
        return str(value)
    return json_util.dumps(value, ensure_ascii=False)


def _cell(value: Value) -> Text:
    """A `Text`, unlike a string, is never read as markup."""
    text = "" if value is MISSING else value if type(value) is str else _written(value)
    if len(text) > _MOST_CHARACTERS:
        text = text[:_MOST_CHARACTERS] + "…"
    return Text(one_line(text), "dim" if value is None else "")


def _widths(wanted: Sequence[int], room: int) -> list[int]:
    """For as many columns as fit, and at least one. Spare room goes evenly to those that wrap."""
    widths: list[int] = []
    for width in wanted:
        if widths and min(width, _UNBROKEN) > room:
            break
        widths.append(min(width, _UNBROKEN))
        room -= widths[-1] + _BETWEEN_COLUMNS
    room += _BETWEEN_COLUMNS
    while room > 0 and (narrow := [i for i, width in enumerate(widths) if width < wanted[i]]):
        widths[min(narrow, key=widths.__getitem__)] += 1
        room -= 1
    return widths


def print_table(documents: Sequence[Document], more: bool) -> None:
    """A column for each top-level field. A last line says what is left out."""
    console = Console()
    names = list(dict.fromkeys(name for document in documents for name in document))
    values = [[row.get(name, MISSING) for row in documents] for name in names[: console.width]]
    cells = [[_cell(name), *map(_cell, column)] for name, column in zip(names, values)]
    widths = _widths([max(1, *(text.cell_len for text in each)) for each in cells], console.width)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, (heading, *_), width in zip(values, cells, widths):
        numeric = all(is_number(value) or value is None or value is MISSING for value in column)
        table.add_column(
            heading, justify="right" if numeric else "left", overflow="fold", max_width=width
        )
    for row in zip(*(column[1:] for column in cells[: len(widths)])):
        table.add_row(*row)
    if names:
        console.print(table)
    console.print(Text(_summary(len(documents), more, names[len(widths) :]), "dim"))


def _summary(count: int, more: bool, hidden: Sequence[str]) -> str:
    summary = f"{'The first ' if more else ''}{count:,} document{'' if count == 1 else 's'}."
    if hidden:
        summary += f" No room for {_cell(', '.join(map(repr, hidden))).plain}."
    return summary + (
        " Use --format jsonl or --output to get everything." if more or hidden else ""
    )
