"""The canonical Python type of each BSON type.

Operators see canonical values only, so they may dispatch on `type(value)`.
"""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, NoReturn, TypeAlias
from uuid import UUID

from bson import Binary, Code, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp
from bson.datetime_ms import DatetimeMS

from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401

Value: TypeAlias = Any
Document: TypeAlias = dict[str, Any]

INT_MIN, INT_MAX = -(2**31), 2**31 - 1
LONG_MIN, LONG_MAX = -(2**63), 2**63 - 1


class Missing:
    """The type of `MISSING`, the value of a field that is not there."""

    def __repr__(self) -> str:
        return "missing"

    def __reduce__(self) -> str:
        return "MISSING"


MISSING: Final = Missing()
NoneType: Final = type(None)


class UnconvertedError(AggregationError):
    """An operator has met a stand-in, so it should be called again with converted arguments."""


@dataclass(eq=False, repr=False, slots=True)
class Opaque:
    """A Python object with no BSON type, which passes through a pipeline untouched.

    A *stand-in*, such as a `date` or a set, is converted by whatever needs its value.
    """

    value: object
    field: str
    convert: Callable[[object, str], Value] | None = None  # only a stand-in has this

    def refuse(self) -> NoReturn:
        kind = "int beyond 64 bits" if isinstance(self.value, int) else type(self.value).__name__
        holder = f"field {self.field!r} holds" if self.field else "found"
        error = UnconvertedError if self.convert else AggregationError
        raise error(TYPE_MISMATCH, f"{holder} a Python {kind}, which has no BSON type")

    def __hash__(self) -> int:
        # An int beyond 64 bits turns up in columns of ints, which are taken for their own keys.
        return self.refuse() if isinstance(self.value, int) else id(self)

    def __repr__(self) -> str:
        return f"<{type(self.value).__name__}>"


NUMBER_TYPES: Final = frozenset({int, Int64, float, Decimal128})
INTEGER_TYPES: Final = frozenset({int, Int64})
REAL_TYPES: Final = INTEGER_TYPES | {float}  # which Python compares as BSON does, but for NaN
DATE_TYPES: Final = frozenset({datetime, DatetimeMS})
BINARY_TYPES: Final = frozenset({bytes, Binary, UUID})
NULLISH_TYPES: Final = frozenset({NoneType, Missing})

TYPE_NAMES: Final[dict[type, str]] = {
    Missing: "missing",
    NoneType: "null",
    bool: "bool",
    int: "int",
    Int64: "long",
    float: "double",
    Decimal128: "decimal",
    str: "string",
    dict: "object",
    list: "array",
    ObjectId: "objectId",
    Timestamp: "timestamp",
    Regex: "regex",
    Code: "javascript",
    MinKey: "minKey",
    MaxKey: "maxKey",
    **dict.fromkeys(DATE_TYPES, "date"),
    **dict.fromkeys(BINARY_TYPES, "binData"),
}

TYPE_NUMBERS: Final = {
    "double": 1,
    "string": 2,
    "object": 3,
    "array": 4,
    "binData": 5,
    "undefined": 6,
    "objectId": 7,
    "bool": 8,
    "date": 9,
    "null": 10,
    "regex": 11,
    "dbPointer": 12,
    "javascript": 13,
    "symbol": 14,
    "javascriptWithScope": 15,
    "int": 16,
    "timestamp": 17,
    "long": 18,
    "decimal": 19,
    "minKey": -1,
    "maxKey": 127,
}
NAMES_BY_NUMBER: Final = {number: name for name, number in TYPE_NUMBERS.items()}
NUMBER_NAMES: Final = ("int", "long", "double", "decimal")


def type_name(value: Value) -> str:
    """The name that `$type` gives."""
    kind = type(value)
    if kind is int and not INT_MIN <= value <= INT_MAX:
        return "long"
    if kind is Code and value.scope is not None:
        return "javascriptWithScope"
    if kind is Opaque:
        value.refuse()
    return TYPE_NAMES[kind]


def require_bson(value: Value) -> Value:
    """The value itself, for operators that would otherwise pass over a type they do not expect."""
    if type(value) is Opaque:
        value.refuse()
    return value


def converted(value: Value) -> Value:
    """Like `require_bson`, but a stand-in gives the canonical value that it stands for."""
    if type(value) is not Opaque:
        return value
    return value.convert(value.value, value.field) if value.convert else value.refuse()


def is_nullish(value: Value) -> bool:
    return value is None or value is MISSING


def present(values: list[Value]) -> list[Value]:
    """Those that are neither null nor missing."""
    return [value for value in values if value is not None and value is not MISSING]


def is_number(value: Value) -> bool:
    return type(value) in NUMBER_TYPES


def is_date(value: Value) -> bool:
    return type(value) in DATE_TYPES


def or_null(value: Value) -> Value:
    return None if value is MISSING else value


def is_true(value: Value) -> bool:
    """Everything is true but false, null, missing and zero."""
    if value is True:
        return True
    if value is False or value is None or value is MISSING:
        return False
    if type(value) is Decimal128:
        return not value.to_decimal().is_zero()
    if type(value) is Opaque:
        return is_true(converted(value))
    return type(value) not in NUMBER_TYPES or bool(value != 0)


def binary_parts(value: bytes | UUID) -> tuple[bytes, int]:
    """The bytes and the subtype of a binary value."""
    if isinstance(value, UUID):
        return value.bytes, 4
    return bytes(value), getattr(value, "subtype", 0)


_ABBREVIATED = reprlib.Repr()
_ABBREVIATED.maxstring = _ABBREVIATED.maxother = 60
_ABBREVIATED.maxlevel = 3


def brief(value: Value) -> str:
    """A value as short text, for messages."""
    return _ABBREVIATED.repr(value)


def describe(value: Value) -> str:
    """A value and its type, for messages."""
    name = type_name(value)
    return name if is_nullish(value) else f"{name} {brief(value)}"


def wrong_type(code: int, expected: str, value: Value, what: str = "") -> AggregationError:
    """The error for a value that is not what an operator takes."""
    subject = f"{what} must be" if what else "expected"
    return AggregationError(code, f"{subject} {expected}, but found {describe(value)}")
