"""Documents as the rows of a CSV or TSV file, with a column for each path that any of them has."""

from __future__ import annotations

import marshal
import math
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Final

from bson import Decimal128, Int64, ObjectId

from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.formats.formulas import guarded
from aggpipe.output.json_writer import AS_TEXT, extended_json, known, plain_json
from aggpipe.values.canonical import ATOM_TYPES
from aggpipe.values.paths import Path
from aggpipe.values.types import Document, NoneType, Value, brief

MAX_COLUMNS: Final = 16_384  # as in Excel

_HELD_CHARACTERS: Final = 1 << 18
_SPOOLED_BYTES: Final = 1 << 20  # more rows than this wait in a temporary file
# A reader would take these for structure, or trim them. Tabs and semicolons are separators too,
# in some spreadsheets, and what follows one must not become a formula.
_NEEDS_QUOTES: Final = {
    ",": re.compile(r'[,"\n\r\t;]|^[ \ufeff]| \Z'),
    "\t": re.compile(r'[\n\r\t]|^[ "\ufeff]| \Z|[,;]\s*[-=+@]'),
}
_NOT_FINITE: Final = {"nan": "NaN", "inf": "Infinity", "-inf": guarded("-Infinity")}
_NEVER_QUOTED: Final[dict[type, Callable[[Value], str]]] = {
    NoneType: lambda _: "",
    bool: lambda value: "true" if value else "false",
    int: int.__repr__,
    Int64: int.__repr__,
    float: lambda value: repr(value) if math.isfinite(value) else _NOT_FINITE[repr(value)],
    Decimal128: lambda value: text if (text := str(value))[-1].isdigit() else guarded(text),
}


def too_many_columns() -> AggregationError:
    reason = f"the results have more than {MAX_COLUMNS:,} different fields"
    return AggregationError(BAD_VALUE, f"{reason}; use $objectToArray, or write JSON")


class _Rows:
    """Turns documents into cells, and numbers the columns as they appear."""

    def __init__(self, separator: str, plain: bool) -> None:
        self._needs_quotes, self._plain = _NEEDS_QUOTES[separator].search, plain
        self.numbers: dict[str, int] = {}
        self._filled: set[int] = set()

    def quoted(self, text: str) -> str:
        text = guarded(text)
        return '"{}"'.format(text.replace('"', '""')) if self._needs_quotes(text) else text

    def heading(self, name: str) -> str:
        """A reader looks for the separator in the header, so a name with any is quoted."""
        text = self.quoted(name)
        is_bare = not text.startswith('"') and re.search("[,;|]", text)
        return '"{}"'.format(text.replace('"', '""')) if is_bare else text

    def _cell(self, value: Value) -> str:
        kind = type(value)
        if kind is str:
            return self.quoted(value)
        if kind in _NEVER_QUOTED:
            return _NEVER_QUOTED[kind](value)
        if kind is ObjectId and not self._plain:
            return f"ObjectId({value})"  # as mongoexport writes one
        if kind in AS_TEXT:
            return self.quoted(AS_TEXT[kind](value))
        return self.quoted(plain_json(value) if self._plain else extended_json(value))

    def _add(self, document: Document, prefix: str, cells: dict[int, str]) -> None:
        for name, value in document.items():
            if type(value) not in ATOM_TYPES and type(value := known(value)) is dict and value:
                self._add(value, f"{prefix}{name}.", cells)
                continue
            if (number := self.numbers.setdefault(prefix + name, len(self.numbers))) in cells:
                reason = f"a result has two fields that would be the column {brief(prefix + name)}"
                raise AggregationError(BAD_VALUE, f"{reason}; rename one, or write JSON")
            cells[number] = self._cell(value)
            if value is not None:
                self._filled.add(number)

    def cells(self, document: Document) -> dict[int, str]:
        """The text in each of a row's columns, by their numbers."""
        cells: dict[int, str] = {}
        self._add(document, "", cells)
        if len(self.numbers) > MAX_COLUMNS:
            raise too_many_columns()
        return cells

    def header(self) -> list[str]:
        """A late field joins the others of its document. A null for a document adds no column."""
        ranks: dict[Path, int] = {}
        parents: set[str] = set()

        def place(name: str) -> list[int]:
            path = tuple(name.split("."))
            parents.update(".".join(path[:end]) for end in range(1, len(path)))
            return [ranks.setdefault(path[: end + 1], len(ranks)) for end in range(len(path))]

        names = sorted(self.numbers, key=place)
        return [n for n in names if n not in parents or self.numbers[n] in self._filled]


def _in_groups(rows: Iterable[dict[int, str]]) -> Iterator[list[dict[int, str]]]:
    group, size = [], 0
    for cells in rows:
        group.append(cells)
        if (size := size + sum(map(len, cells.values())) + 16 * len(cells) + 64) > _HELD_CHARACTERS:
            yield group
            group, size = [], 0
    yield group


def write_csv(separator: str, documents: Iterable[Document], file: IO[bytes], plain: bool) -> None:
    """The header comes first but is known last, so the rows wait until then."""
    rows = _Rows(separator, plain)
    with tempfile.SpooledTemporaryFile(_SPOOLED_BYTES) as waiting:
        sizes = [waiting.write(marshal.dumps(g)) for g in _in_groups(map(rows.cells, documents))]
        if not (header := rows.header()):
            return
        numbers, blanks = [rows.numbers[name] for name in header], [""] * len(header)
        file.write(f"{separator.join(map(rows.heading, header))}\n".encode())
        waiting.seek(0)
        for size in sizes:
            group = marshal.loads(waiting.read(size))
            lines = (separator.join(map(cells.get, numbers, blanks)) or '""' for cells in group)
            file.writelines(f"{line}\n".encode() for line in lines)
