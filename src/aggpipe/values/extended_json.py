"""Turns decoded JSON into BSON values: Extended JSON in both modes, and its legacy forms."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import datetime
from itertools import chain, repeat
from operator import itemgetter
from typing import Final
from uuid import UUID

from bson import Binary, Code, Decimal128, Int64, ObjectId, Regex, json_util
from bson.errors import BSONError

from aggpipe.errors import FAILED_TO_PARSE, OVERFLOW, AggregationError
from aggpipe.values.canonical import MAX_DEPTH, too_deep
from aggpipe.values.dates import from_millis, to_millis
from aggpipe.values.types import (
    INT_MAX,
    INT_MIN,
    LONG_MAX,
    LONG_MIN,
    Document,
    Value,
    brief,
)


def _text(value: Value) -> str:
    if type(value) is not str:
        raise TypeError("expected a string")
    return value


def _integer(value: Value, lowest: int = LONG_MIN, highest: int = LONG_MAX) -> int:
    number = int(value if type(value) is int or type(value) is Int64 else _text(value))
    if not lowest <= number <= highest:
        raise ValueError("out of range")
    return number


def _object_id(value: Value) -> ObjectId:
    return ObjectId(bytes.fromhex(value))


def _date(value: Value) -> Value:
    if type(value) is str:
        date = datetime.fromisoformat(value.removesuffix("Z"))
        is_canonical = date.tzinfo is None and not date.microsecond % 1000
        return date if is_canonical else from_millis(to_millis(date))
    if type(value) is dict and len(value) == 1:
        value = value["$numberLong"]
    return from_millis(_integer(value))


def _binary(encoded: Value, subtype: Value) -> bytes:
    data, number = b64decode(_text(encoded), validate=True), int(_text(subtype), 16)
    return Binary(data, number) if number else data


def _pair(value: Value, first: str, second: str) -> tuple[Value, Value]:
    if type(value) is not dict or value.keys() != {first, second}:
        raise TypeError(f"expected the fields {first} and {second}")
    return value[first], value[second]


def _pointer(value: Value) -> Document:
    name, identifier = _pair(value, "$ref", "$id")
    return {"$ref": _text(name), "$id": _object_id(identifier["$oid"])}


def _by_pymongo(name: str) -> Callable[[Value], Value]:
    return lambda value: json_util.object_hook({name: value})


# Not all by pymongo, which is several times slower, and lets bad numbers and base64 through.
_WRAPPERS: Final[dict[str, Callable[[Value], Value]]] = {
    "$oid": _object_id,
    "$date": _date,
    "$numberInt": lambda value: _integer(value, INT_MIN, INT_MAX),
    "$numberLong": lambda value: Int64(_integer(value)),
    "$numberDouble": lambda value: float(_text(value)),
    "$numberDecimal": lambda value: Decimal128(_text(value)),
    "$binary": lambda value: _binary(*_pair(value, "base64", "subType")),
    "$uuid": lambda value: Binary.from_uuid(UUID(_text(value))),
    "$regularExpression": lambda value: Regex(*map(_text, _pair(value, "pattern", "options"))),
    "$code": lambda value: Code(_text(value)),
    "$symbol": _text,
    "$dbPointer": _pointer,
    **{name: _by_pymongo(name) for name in ("$timestamp", "$minKey", "$maxKey", "$undefined")},
}
_INVALID: Final = (TypeError, ValueError, KeyError, ArithmeticError, BSONError)
_MARKS: Final = frozenset({*_WRAPPERS, "$regex"})


def _unwrapped(document: Document, depth: int) -> Value:
    """The value that a document with one of the marks stands for, or itself if it is only data."""
    if len(document) == 1:
        ((name, value),) = document.items()
        return _WRAPPERS[name](value) if name in _WRAPPERS else _with_children(document, depth)
    match document:
        case {"$regex": str(pattern), "$options": str(flags), **others} if not others:
            return Regex(pattern, flags)
        case {"$binary": encoded, "$type": subtype, **others} if not others:
            return _binary(encoded, subtype)
        case {"$code": code, "$scope": dict(scope), **others} if not others:
            return Code(_text(code), _with_children(scope, depth + 1))
    if _WRAPPERS.keys().isdisjoint(document):
        return _with_children(document, depth)
    raise TypeError("it has other fields")


def _with_children(parent: Value, depth: int) -> Value:
    if depth > MAX_DEPTH:
        raise too_deep()
    for key, child in parent.items() if type(parent) is dict else enumerate(parent):
        kind = type(child)
        if kind is dict or kind is list or (kind is int and not LONG_MIN <= child <= LONG_MAX):
            parent[key] = _converted(child, depth + 1)
    return parent


def _converted(value: Value, depth: int) -> Value:
    if type(value) is int:  # past 64 bits, where Extended JSON prescribes a double
        try:
            return float(value)
        except OverflowError:
            raise AggregationError(OVERFLOW, f"{brief(value)} is too large a number") from None
    if type(value) is list or _MARKS.isdisjoint(value):
        return _with_children(value, depth)
    try:
        return _unwrapped(value, depth)
    except _INVALID:
        reason = f"{brief(value)} is not valid Extended JSON"
        raise AggregationError(FAILED_TO_PARSE, reason) from None


def convert_fields(documents: Iterable[Document], fields: Collection[str] | None = None) -> None:
    """Converts these top-level fields, or all, in place."""
    for document in documents:
        for name in document if fields is None else fields:
            value: Value = document.get(name)
            kind = type(value)
            if kind is dict or kind is list or (kind is int and not LONG_MIN <= value <= LONG_MAX):
                try:
                    document[name] = _converted(value, 2)
                except AggregationError as error:
                    raise error.locate(field=name) from None


def are_plain(documents: Iterable[Document]) -> bool:
    """Whether each of them is surely a document, and stands for no other value."""
    return _MARKS.isdisjoint(chain.from_iterable(documents))


def all_unwrapped(values: list[Document]) -> list[Value] | None:
    """What documents stand for, if they are all the same wrapper and all valid."""
    name = next(iter(values[0]), "")
    if name not in _WRAPPERS or sum(map(len, values)) != len(values):
        return None
    inner = itemgetter(name)
    if name == "$date":
        with suppress(*_INVALID):  # the engine settles offsets and microseconds as it reads a date
            texts = map(str.removesuffix, map(inner, values), repeat("Z"))
            return list(map(datetime.fromisoformat, texts))
    with suppress(*_INVALID):
        if name == "$oid":
            return list(map(ObjectId, map(bytes.fromhex, map(inner, values))))
        return list(map(_WRAPPERS[name], map(inner, values)))
    return None


def converted_spec(spec: Value, depth: int = 1) -> Value:
    """A pipeline or a query with its values converted. There `$regex` is an operator, and stays."""
    if depth > MAX_DEPTH:
        raise too_deep()
    if type(spec) is list:
        return [converted_spec(item, depth + 1) for item in spec]
    if type(spec) is dict and _WRAPPERS.keys().isdisjoint(spec):
        return {name: converted_spec(item, depth + 1) for name, item in spec.items()}
    is_too_long = type(spec) is int and not LONG_MIN <= spec <= LONG_MAX
    return _converted(spec, depth) if type(spec) is dict or is_too_long else spec
