"""Turns decoded JSON into BSON values: Extended JSON in both modes, and its legacy forms."""

from __future__ import annotations

import re
from base64 import b64decode
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from itertools import chain, compress, repeat
from operator import itemgetter, setitem
from typing import Final
from uuid import UUID

import numpy as np
from bson import Binary, Code, Int64, ObjectId, Regex, json_util
from bson.errors import BSONError

from aggpipe._compat import object_ids
from aggpipe.errors import FAILED_TO_PARSE, OVERFLOW, AggregationError
from aggpipe.values.canonical import MAX_DEPTH, fit_in_longs, of_type, to_whole_millis, too_deep
from aggpipe.values.dates import from_millis
from aggpipe.values.decimals import parse_decimal
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import INT_MAX, INT_MIN, LONG_MAX, LONG_MIN, Document, Value, brief

# `convert_many` pays for so many documents, up to so many names and levels.
_FEW, _MANY_NAMES, _MANY_LEVELS = 8, 256, 8
# As mongoexport spells a date, up to its Z. numpy reads these as Python does.
ISO_DATE: Final = r"(?!0000)\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,3})?+"
_ISO_DATES: Final = re.compile(rf"(?:{ISO_DATE}Z\n)++", re.ASCII)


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
        return to_whole_millis(datetime.fromisoformat(value.removesuffix("Z")))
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
    "$numberDecimal": lambda value: parse_decimal(_text(value)),
    "$binary": lambda value: _binary(*_pair(value, "base64", "subType")),
    "$uuid": lambda value: Binary.from_uuid(UUID(_text(value))),
    "$regularExpression": lambda value: Regex(*map(_text, _pair(value, "pattern", "options"))),
    "$code": lambda value: Code(_text(value)),
    "$symbol": _text,
    "$dbPointer": _pointer,
    **{name: _by_pymongo(name) for name in ("$timestamp", "$minKey", "$maxKey", "$undefined")},
}
INVALID: Final = (TypeError, ValueError, KeyError, ArithmeticError, BSONError)
MARKS: Final = frozenset({*_WRAPPERS, "$regex"})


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
    if type(value) is list or MARKS.isdisjoint(value):
        return _with_children(value, depth)
    try:
        return _unwrapped(value, depth)
    except INVALID:
        reason = f"{brief(value)} is not valid Extended JSON"
        raise AggregationError(FAILED_TO_PARSE, reason) from None


def convert_fields(
    documents: Iterable[Document], fields: Collection[str] | None = None, depth: int = 2
) -> None:
    """Converts these top-level fields, or all, in place."""
    for document in documents:
        for name in document if fields is None else fields:
            value: Value = document.get(name)
            kind = type(value)
            if kind is dict or kind is list or (kind is int and not LONG_MIN <= value <= LONG_MAX):
                try:
                    document[name] = _converted(value, depth)
                except AggregationError as error:
                    raise error.locate(field=name) from None


def _object_ids(texts: list[Value]) -> list[Value]:
    if set(map(len, data := list(map(bytes.fromhex, texts)))) != {12}:
        raise ValueError("not 12 bytes")
    return list(object_ids(data))


def _dates(texts: list[Value]) -> list[Value]:
    with suppress(TypeError, ValueError):
        if _ISO_DATES.fullmatch(lines := "\n".join(texts) + "\n"):
            dates: list[Value] = np.array(lines.split("Z\n")[:-1], "datetime64[ms]").tolist()
            if len(dates) == len(texts):
                return dates
    return list(map(_date, texts))


def _ints(texts: list[Value]) -> list[Value]:
    numbers = list(map(int, map(str.__str__, texts)))
    if min(numbers) < INT_MIN or max(numbers) > INT_MAX:
        raise ValueError("out of range")
    return numbers


# Quicker than `_WRAPPERS` for many values. If one of these fails, those have the last word.
_MANY: Final[dict[str, Callable[[list[Value]], list[Value]]]] = {
    "$oid": _object_ids,
    "$date": _dates,
    "$numberInt": _ints,
    "$numberDouble": lambda texts: list(map(float, map(str.__str__, texts))),
}


def all_unwrapped(mark: str, contents: list[Value]) -> list[Value]:
    """What one kind of wrapper stands for, given what each holds. Raises one of `INVALID`."""
    is_bulk = contents and mark in _MANY
    return _MANY[mark](contents) if is_bulk else list(map(_WRAPPERS[mark], contents))


def convert_many(
    documents: Sequence[Document], names: Collection[str] | None = None, depth: int = 2
) -> None:
    """`convert_fields` a field at a time, which is far quicker where documents are alike."""
    names = set().union(*documents) if names is None else names
    if len(documents) < _FEW or len(names) > _MANY_NAMES or depth > _MANY_LEVELS:
        return convert_fields(documents, None if len(names) > _MANY_NAMES else names, depth)
    for name in names:
        values = list(map(dict.get, documents, repeat(name)))
        if not (types := set(map(type, values))).isdisjoint((dict, list, int)):
            with suppress(*INVALID):
                if _converted_alike(documents, name, values, types, depth):
                    continue
            convert_fields(documents, [name], depth)
    return None


def _converted_alike(
    documents: Sequence[Document], name: str, values: list[Value], types: set[type], depth: int
) -> bool:
    """Converts one field if it has a single kind of wrapper, or none, at this level."""

    if is_array := list in types:
        loose = [value for value in values if type(value) is not list]
        values = [*chain.from_iterable(of_type(list, values, types)), *loose]
        types = set(map(type, values))
    if list in types or not fit_in_longs(of_type(int, values, types)):
        return False
    keys = set().union(*(inner := of_type(dict, values, types)))
    if MARKS.isdisjoint(keys):
        convert_many(inner, keys, depth + 1 + is_array)
        return True
    if is_array or len(keys) > 1 or (mark := keys.pop()) not in _WRAPPERS:
        return False
    found = all_unwrapped(mark, list(map(itemgetter(mark), inner)))
    holders = (
        documents if inner is values else compress(documents, [type(v) is dict for v in values])
    )
    deque(map(setitem, holders, repeat(name), found), 0)
    return True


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
