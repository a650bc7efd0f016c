"""The types that a column can have, and the names that mongoimport's typed headers give them."""

from __future__ import annotations

import base64
import binascii
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from itertools import count
from typing import Final, NamedTuple

import numpy as np
from bson import Decimal128, Int64, ObjectId
from bson.errors import BSONError

from aggpipe._compat import object_ids
from aggpipe.columns.base import DECODED, Column, ObjectColumn
from aggpipe.columns.dictionary import DictionaryColumn, look_up
from aggpipe.errors import AggregationError, did_you_mean
from aggpipe.formats.formulas import unguarded
from aggpipe.sources.files.csv.dates import LAYOUTS, layout_reader
from aggpipe.sources.files.csv.grid import Cells
from aggpipe.sources.files.csv.json_cells import read_json
from aggpipe.sources.files.csv.numbers import read_numbers
from aggpipe.values.extended_json import all_unwrapped
from aggpipe.values.types import INT_MAX, LONG_MAX, MISSING, Value, brief

NULLS: Final = ("null", "NULL", "None", "NA", "N/A", "n/a", "#N/A", "NaT", "\\N", "-", "0000-00-00")
UNREADABLE: Final = (ValueError, LookupError, ArithmeticError, BSONError, AggregationError)

_BLANK: Final = {"": MISSING}
_BLANK_OR_NULL: Final = _BLANK | dict.fromkeys(NULLS)
_SAMPLE: Final = 256  # cells, among which any that repeat much will
_EXPORTED_ID: Final = np.dtype([("start", "S9"), ("digits", "V24"), ("end", "S2")])
_AROUND_ID: Final = str.maketrans("", "", "\"')")
_TRUTHS: Final = {"true": True, "1": True, "false": False, "0": False}


class ColumnType(NamedTuple):
    """How cells become values."""

    description: str  # for messages
    read: Callable[[list[str]], list[Value]]  # raises one of `UNREADABLE`
    gaps: Mapping[str, Value] = _BLANK_OR_NULL  # the cells that stand for no value
    read_plain: Callable[[Cells], Column | None] | None = None  # cells in their plainest form

    def column(self, cells: Cells) -> Column:
        column = self.read_plain(cells) if self.read_plain else None
        return ObjectColumn.recognised(self.values(cells), DECODED) if column is None else column

    def values(self, cells: Cells) -> list[Value]:
        items, gaps = cells.items, self.gaps
        if gaps.keys().isdisjoint(items):
            return self.read(items)
        following = iter(self.read([item for item in items if item not in gaps])).__next__
        return [gaps[item] if item in gaps else following() for item in items]


def _each(read: Callable[[str], Value]) -> Callable[[list[str]], list[Value]]:
    return lambda cells: list(map(read, cells))


def _plain_text(cells: Cells) -> Column | None:
    if "'" in cells.lines:
        return None
    if all(items := cells.items):
        return ObjectColumn(items, types=frozenset({str}))
    return ObjectColumn([item or MISSING for item in items])


def _within(highest: int, kind: Callable[[int], Value], cell: str) -> Value:
    if not -highest - 1 <= (number := int(cell)) <= highest:
        raise ValueError
    return kind(number)


def _object_ids(cells: list[str]) -> list[Value]:
    digits = "\n".join(distinct := list(dict.fromkeys(cells))).replace("ObjectId(", "")
    ids = all_unwrapped("$oid", digits.translate(_AROUND_ID).splitlines()) if cells else []
    return list(map(dict(zip(distinct, ids, strict=True)).__getitem__, cells))


def _plain_object_ids(cells: Cells) -> Column | None:
    """As mongoexport writes them. Where they repeat, only one of each is made."""
    if len(data := cells.lines.encode()) % _EXPORTED_ID.itemsize:
        return None
    rows = np.frombuffer(data, _EXPORTED_ID)
    if (rows["start"] != b"ObjectId(").any() or (rows["end"] != b")\n").any():
        return None
    keys = np.frombuffer(binascii.unhexlify(rows["digits"].tobytes()), "V12").tolist()
    if len(set(sample := keys[:_SAMPLE])) == len(sample):
        return ObjectColumn(object_ids(keys), types=frozenset({ObjectId}))
    codes = look_up(numbers := defaultdict[Hashable, int](count().__next__), keys)
    return DictionaryColumn(ObjectColumn(object_ids(list(numbers))), codes)  # type: ignore[arg-type]


TEXT: Final = ColumnType("text", _each(unguarded), _BLANK, _plain_text)
BOOLEAN: Final = ColumnType("true or false", _each(lambda cell: _TRUTHS[cell.lower()]))
OBJECT_ID: Final = ColumnType("an ObjectId", _object_ids, read_plain=_plain_object_ids)
JSON: Final = ColumnType("JSON", read_json)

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
        return ColumnType(description, _each(_ENCODINGS[argument]), _BLANK)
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
