"""The types that a column can have, and the names that mongoimport's typed headers give them."""

from __future__ import annotations

import base64
import binascii
import re
from collections.abc import Callable, Iterator, Set
from functools import partial
from typing import Final, NamedTuple

import numpy as np
from bson import Decimal128, Int64, ObjectId
from bson.errors import BSONError

from aggpipe._compat import object_ids
from aggpipe.columns.base import DECODED, Array, Column, ObjectColumn
from aggpipe.columns.mapped import Mapped
from aggpipe.columns.typed import listed_lazily
from aggpipe.errors import AggregationError, did_you_mean
from aggpipe.formats.formulas import unguarded
from aggpipe.sources.files.csv.cells import Cells
from aggpipe.sources.files.csv.dates import LAYOUTS, layout_reader
from aggpipe.sources.files.csv.json_cells import are_plain, plain_json, read_json
from aggpipe.sources.files.csv.numbers import read_numbers
from aggpipe.values.extended_json import all_unwrapped
from aggpipe.values.types import INT_MAX, LONG_MAX, MISSING, Value, brief

NULLS: Final = ("null", "NULL", "None", "NA", "N/A", "n/a", "#N/A", "NaT", "\\N", "-", "0000-00-00")
UNREADABLE: Final = (ValueError, LookupError, ArithmeticError, BSONError, AggregationError)

_START, _END = b"ObjectId(", b")".ljust(7, b"\0")
_EXPORTED_ID: Final = np.dtype([("start", "V9"), ("digits", "V24"), ("end", "V7")])
_AROUND_ID: Final = str.maketrans("", "", "\"')")
_TRUTHS: Final = {"true": True, "1": True, "false": False, "0": False}


class ColumnType(NamedTuple):
    """How cells become values."""

    description: str  # for messages
    read: Callable[[list[str]], list[Value]]  # raises one of `UNREADABLE`
    nulls: Set[str] = frozenset(NULLS)
    in_bulk: Callable[[Cells], Column | None] | None = None  # for cells in their plainest form

    def column(self, cells: Cells) -> Column:
        if self.in_bulk and cells.gaps < cells.size and (column := self.in_bulk(cells)) is not None:
            return column
        return cells.each_once(self.one_by_one)

    def one_by_one(self, cells: Cells) -> Column:
        return ObjectColumn.recognised(self.values(cells), DECODED)

    def values(self, cells: Cells) -> list[Value]:
        filled, nulls = cells.filled, self.nulls
        if nulls.isdisjoint(filled):
            return cells.spread(self.read(filled), MISSING)
        following = iter(self.read([cell for cell in filled if cell not in nulls])).__next__
        return cells.spread([None if cell in nulls else following() for cell in filled], MISSING)


def _each(read: Callable[[str], Value]) -> Callable[[list[str]], list[Value]]:
    return lambda cells: list(map(read, cells))


def _texts(cells: Cells) -> Column:
    is_guarded = (cells.firsts == ord("'")).any()
    texts = list(map(unguarded, cells.filled)) if is_guarded else cells.filled
    return ObjectColumn(cells.spread(texts, MISSING), types=cells.types(str))


def _within(highest: int, kind: Callable[[int], Value], cell: str) -> Value:
    if not -highest - 1 <= (number := int(cell)) <= highest:
        raise ValueError
    return kind(number)


def _object_ids(cells: list[str]) -> list[Value]:
    digits = "\n".join(cells).replace("ObjectId(", "").translate(_AROUND_ID).splitlines()
    if len(digits) != len(cells):
        raise ValueError
    return all_unwrapped("$oid", digits) if cells else []


def _ids_of(keys: Array) -> Iterator[Value]:
    return object_ids(listed_lazily(keys))


def _exported_ids(cells: Cells) -> Column:
    """As mongoexport writes them, they are made only when they are needed."""
    words = cells.present().words
    if words is None or words[0].nbytes != _EXPORTED_ID.itemsize:
        return OBJECT_ID.one_by_one(cells)
    rows = words.view(_EXPORTED_ID).ravel()
    if rows["start"].tobytes() + rows["end"].tobytes() != _START * len(rows) + _END * len(rows):
        return OBJECT_ID.one_by_one(cells)
    keys = np.frombuffer(binascii.unhexlify(rows["digits"].tobytes()), "V12")
    if cells.gaps:
        return ObjectColumn(cells.spread(list(_ids_of(keys)), MISSING), types=cells.types(ObjectId))
    return Mapped(keys, _ids_of, cells.types(ObjectId))


TEXT: Final = ColumnType(
    "text", _each(unguarded), frozenset(), lambda cells: cells.each_once(_texts)
)
BOOLEAN: Final = ColumnType("true or false", _each(lambda cell: _TRUTHS[cell.lower()]))
OBJECT_ID: Final = ColumnType(
    "an ObjectId", _object_ids, in_bulk=lambda cells: cells.each_once(_exported_ids)
)
JSON: Final = ColumnType(
    "JSON", read_json, in_bulk=lambda c: plain_json(c) if are_plain(c) else None
)
PLAIN_JSON: Final = JSON._replace(in_bulk=plain_json)  # as the first pass has found all cells

_NUMBERS: Final[dict[str, Callable[[str], Value]]] = {
    "int32": partial(_within, INT_MAX, int),
    "int64": partial(_within, LONG_MAX, Int64),
    "double": float,
    "decimal": Decimal128,
}
_ENCODINGS: Final[dict[str, Callable[[str], bytes]]] = {
    "base64": partial(base64.b64decode, validate=True),
    "base32": base64.b32decode,
    "hex": bytes.fromhex,
}
_SIMPLE: Final = {
    "auto": None,
    "string": TEXT,
    "boolean": BOOLEAN,
    "objectId": OBJECT_ID,
    "json": JSON,
}
TYPE_NAMES: Final = (*_SIMPLE, *_NUMBERS, "binary", "date", *LAYOUTS)
TYPED_NAME: Final = re.compile(r"(?s)(?P<name>.+?)\.(?P<type>\w+)\((?P<argument>.*)\)")


def declared_type(name: str, argument: str, mark: Callable[[], str | None]) -> ColumnType | None:
    """The type of `column.name(argument)`, or None for auto. Raises ValueError with a reason.

    `mark` gives the file's decimal mark. A number's argument may name one instead.
    """
    argument, description = re.sub(r"\\(.)", r"\1", argument), f"{name}({argument})"
    if name in _SIMPLE and not argument:
        return _SIMPLE[name]
    if name in _NUMBERS and argument in ("", ".", ","):
        read = partial(read_numbers, _NUMBERS[name], argument or mark() or "", is_checked=False)
        hint = "" if argument else f"; {name}(.) or {name}(,) would name its decimal mark"
        return ColumnType(description + hint, read)
    if name == "binary" and argument in _ENCODINGS:
        return ColumnType(description, _each(_ENCODINGS[argument]), frozenset())
    if codes := LAYOUTS.get("date_go" if name == "date" else name):
        try:
            layout = argument.upper() if name == "date_oracle" else argument
            return ColumnType(description, layout_reader(codes, layout))
        except ValueError:
            examples = "date(2/1/2006 15:04) or date_ms(d/M/yyyy H:mm)"
            raise ValueError(
                f"{brief(argument)} is no layout of a date, as in {examples}"
            ) from None
    if name in TYPE_NAMES:
        raise ValueError(f"{name} does not take the argument {brief(argument)}")
    known = f"the types are {', '.join(TYPE_NAMES)}{did_you_mean(name, TYPE_NAMES)}"
    raise ValueError(f"there is no type {brief(name)}; {known}")
