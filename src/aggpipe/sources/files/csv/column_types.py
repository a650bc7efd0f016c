"""The types that a column can have, and the names that mongoimport's typed headers give them."""

from __future__ import annotations

import base64
import binascii
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Set
from functools import partial
from itertools import chain, count, islice
from typing import Final, NamedTuple

import numpy as np
from bson import Decimal128, Int64, ObjectId
from bson.errors import BSONError

from aggpipe._compat import object_ids
from aggpipe.columns.base import DECODED, Column, ObjectColumn
from aggpipe.columns.dictionary import DictionaryColumn, look_up
from aggpipe.columns.mapped import Mapped
from aggpipe.errors import AggregationError, did_you_mean
from aggpipe.formats.formulas import unguarded
from aggpipe.sources.files.csv.dates import LAYOUTS, each_once, layout_reader
from aggpipe.sources.files.csv.grid import Cells
from aggpipe.sources.files.csv.json_cells import plain_json, read_json
from aggpipe.sources.files.csv.numbers import read_numbers
from aggpipe.values.extended_json import all_unwrapped
from aggpipe.values.types import INT_MAX, LONG_MAX, MISSING, Value, brief

NULLS: Final = ("null", "NULL", "None", "NA", "N/A", "n/a", "#N/A", "NaT", "\\N", "-", "0000-00-00")
UNREADABLE: Final = (ValueError, LookupError, ArithmeticError, BSONError, AggregationError)

_SAMPLE: Final = 256  # cells, among which any that repeat much will
_IDS_AT_ONCE: Final = 128  # too few to wake the garbage collector
_EXPORTED_ID: Final = np.dtype([("start", "S9"), ("digits", "V24"), ("end", "S2")])
_AROUND_ID: Final = str.maketrans("", "", "\"')")
_TRUTHS: Final = {"true": True, "1": True, "false": False, "0": False}


class ColumnType(NamedTuple):
    """How cells become values."""

    description: str  # for messages
    read: Callable[[list[str]], list[Value]]  # raises one of `UNREADABLE`
    nulls: Set[str] = frozenset(NULLS)
    read_plain: Callable[[Cells], Column | None] | None = None  # cells in their plainest form

    def column(self, cells: Cells) -> Column:
        column = self.read_plain(cells) if self.read_plain and cells.text else None
        return ObjectColumn.recognised(self.values(cells), DECODED) if column is None else column

    def values(self, cells: Cells) -> list[Value]:
        filled, nulls = cells.filled, self.nulls
        if nulls.isdisjoint(filled):
            return cells.spread(self.read(filled), MISSING)
        following = iter(self.read([cell for cell in filled if cell not in nulls])).__next__
        return cells.spread([None if cell in nulls else following() for cell in filled], MISSING)


def _each(read: Callable[[str], Value]) -> Callable[[list[str]], list[Value]]:
    return lambda cells: list(map(read, cells))


def _plain_text(cells: Cells) -> Column | None:
    if "'" in cells.text and "\n'" in f"\n{cells.lines}":
        return None
    return ObjectColumn(cells.spread(cells.filled, MISSING), types=cells.types(str))


def _within(highest: int, kind: Callable[[int], Value], cell: str) -> Value:
    if not -highest - 1 <= (number := int(cell)) <= highest:
        raise ValueError
    return kind(number)


def _object_ids(cells: list[str]) -> list[Value]:
    digits = "\n".join(distinct := list(dict.fromkeys(cells))).replace("ObjectId(", "")
    ids = all_unwrapped("$oid", digits.translate(_AROUND_ID).splitlines()) if cells else []
    return list(map(dict(zip(distinct, ids, strict=True)).__getitem__, cells))


def _as_ids(keys: Iterable[bytes]) -> Iterable[Value]:
    rest = iter(keys)
    return chain.from_iterable(map(object_ids, iter(lambda: list(islice(rest, _IDS_AT_ONCE)), [])))


def _plain_object_ids(cells: Cells) -> Column | None:
    """As mongoexport writes them. Where they repeat, only one of each is made."""
    if len(data := cells.lines.encode()) % _EXPORTED_ID.itemsize:
        return None
    size = len(rows := np.frombuffer(data, _EXPORTED_ID))
    if rows["start"].tobytes() + rows["end"].tobytes() != b"ObjectId(" * size + b")\n" * size:
        return None
    keys = np.frombuffer(binascii.unhexlify(rows["digits"].tobytes()), "V12").tolist()
    if cells.is_empty.any():
        return ObjectColumn(cells.spread(object_ids(keys), MISSING), types=cells.types(ObjectId))
    if len(set(sample := keys[:_SAMPLE])) == len(sample):
        return Mapped(ObjectColumn(keys, types=cells.types(bytes)), _as_ids, cells.types(ObjectId))
    codes = look_up(numbers := defaultdict[Hashable, int](count().__next__), keys)
    return DictionaryColumn(ObjectColumn(object_ids(list(numbers))), codes)  # type: ignore[arg-type]


TEXT: Final = ColumnType("text", _each(unguarded), frozenset(), _plain_text)
BOOLEAN: Final = ColumnType("true or false", partial(each_once, lambda cell: _TRUTHS[cell.lower()]))
OBJECT_ID: Final = ColumnType("an ObjectId", _object_ids, read_plain=_plain_object_ids)
JSON: Final = ColumnType("JSON", read_json, read_plain=plain_json)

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
