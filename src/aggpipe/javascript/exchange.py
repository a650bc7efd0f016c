"""BSON values on their way to JavaScript and back, as JSON. `exchange.js` is the other side."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any, Final

from bson import Binary, Code, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp

from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.values.dates import from_millis, to_millis
from aggpipe.values.decimals import pack
from aggpipe.values.regex import flag_letters
from aggpipe.values.types import (
    INT_MAX,
    INT_MIN,
    Document,
    Opaque,
    Value,
    binary_parts,
    brief,
    converted,
    type_name,
)

# No BSON field name holds a NUL, so these cannot be taken for a user's.
_TAGGED: Final = "\0"  # {_TAGGED: [type, ...parts]} is a value that JSON lacks
_ORIGIN: Final = "\0origin"  # in an object that was sent in: its place in the parcel
_VALUE_BYTES: Final = 16


def _binary_out(value: Value) -> list[Any]:
    data, subtype = binary_parts(value)
    return [subtype, base64.b64encode(data).decode()]


def _binary_in(subtype: float, text: str) -> bytes:
    data = base64.b64decode(text)
    return Binary(data, int(subtype)) if subtype else data


def _decimal_in(digits: str) -> Decimal128:
    try:
        return pack(Decimal(digits))
    except InvalidOperation:
        raise AggregationError(BAD_VALUE, f"{brief(digits)} is not a decimal") from None


_PARTS_OF: Final[dict[str, Callable[[Value], list[Any]]]] = {
    "double": lambda number: [json.dumps(number)],
    "long": lambda number: [str(int(number))],
    "decimal": lambda number: [str(number)],
    "date": lambda date: [to_millis(date)],
    "objectId": lambda identifier: [str(identifier)],
    "timestamp": lambda stamp: [stamp.time, stamp.inc],
    "regex": lambda regex: [regex.pattern, flag_letters(regex)],
    "binData": _binary_out,
    **dict.fromkeys(["javascript", "javascriptWithScope"], lambda code: [str(code)]),
    **dict.fromkeys(["minKey", "maxKey"], lambda _: []),
}

_FROM_PARTS: Final[dict[str, Callable[..., Value]]] = {
    "double": float,
    "int": int,
    "long": Int64,
    "decimal": _decimal_in,
    "date": lambda millis: from_millis(int(millis)),
    "objectId": ObjectId,
    "timestamp": lambda seconds, ordinal: Timestamp(int(seconds), int(ordinal)),
    "regex": Regex,
    "binData": _binary_in,
    "javascript": Code,
    "minKey": MinKey,
    "maxKey": MaxKey,
    "idFirst": lambda document: {"_id": None, **document},
}


class ValueTable:
    """Values for one request, as a flat table and the links between its entries.

    So JavaScript needs no walk to restore the types that JSON lacks, and can tell by an object's
    place in the table where a result came from.
    """

    def __init__(self) -> None:
        self.nbytes = 0
        self.items: list[int] = []
        self._originals: list[Value] = []
        self._table: list[Any] = []
        self._tagged: list[int] = []
        self._links: list[int | str] = []  # holder, key, entry; and so on

    def add(self, item: Document | list[Value]) -> None:
        self.items.append(self._enter(item))

    def _enter(self, value: Value) -> int:
        place, kind = len(self._table), type(value)
        self._originals.append(value)
        if kind is not dict and kind is not list:
            name = type_name(value)
            self._table.append([name, *_PARTS_OF[name](value)])
            self._tagged.append(place)
            self.nbytes += len(value) if isinstance(value, bytes | str) else _VALUE_BYTES
            return place
        self._table.append(copy := value.copy())
        nbytes = _VALUE_BYTES * (len(value) + 1)
        if kind is list and set(map(type, value)) == {float} and math.isfinite(sum(value)):
            self.nbytes += nbytes  # the usual values of a reduce, which JSON holds as they are
            return place
        for key, child in enumerate(value) if kind is list else value.items():
            if (child_kind := type(child)) is Opaque:
                child_kind = type(child := converted(child))
                copy[key] = child
            if child_kind is str:
                nbytes += len(child)
            elif not (
                (child_kind is int and INT_MIN <= child <= INT_MAX)
                or (child_kind is float and child - child == 0)
                or child_kind is bool
                or child is None
            ):
                copy[key] = None
                self._links += place, key, self._enter(child)
        self.nbytes += nbytes
        return place

    def contents(self) -> list[Any]:
        return [self._table, self._tagged, self._links, self.items]

    def read(self, reply: str) -> Any:
        """The values in the reply to this parcel. A plain number is a double."""
        return json.loads(reply, parse_int=float, object_hook=self._read_object)

    def _read_object(self, fields: Document) -> Value:
        if _ORIGIN not in fields:
            return untagged(fields)
        original = self._originals[int(fields.pop(_ORIGIN))]
        return _like(original, fields) if type(original) is dict else original


def untagged(fields: Document) -> Value:
    """The value that a JSON object from JavaScript stands for."""
    if _TAGGED not in fields:
        return fields
    name, *parts = fields[_TAGGED]
    return _FROM_PARTS[name](*parts)


def _like(original: Document, fields: Document) -> Document:
    """As on the server, a document that comes back keeps its order, and its ints stay ints."""
    if original.keys() == fields.keys() and all(_same(original[k], fields[k]) for k in fields):
        return original
    restored = {name: None for name in original if name in fields} | fields
    for name, value in fields.items():
        was = original.get(name)
        was_int = type(was) is int and INT_MIN <= was <= INT_MAX
        if was_int and type(value) is float and value.is_integer() and INT_MIN <= value <= INT_MAX:
            restored[name] = int(value)
    return restored


def _same(old: Value, new: Value) -> bool:
    kinds = type(old), type(new)
    if kinds == (list, list):
        return len(old) == len(new) and all(map(_same, old, new))
    comparable = kinds == (int, float) or (kinds[0] is kinds[1] and kinds[0] is not dict)
    return old is new or (comparable and old == new)
