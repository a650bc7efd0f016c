"""`$serializeEJSON` and `$deserializeEJSON`. Their Extended JSON is stricter than that of files."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Final

from bson import Binary, Code, Int64, MaxKey, MinKey, Regex, Timestamp, json_util

from aggpipe.errors import BAD_VALUE, CONVERSION_FAILURE, AggregationError
from aggpipe.expressions.calls import Traits, spend_on
from aggpipe.expressions.declare import Named, syntax
from aggpipe.expressions.env import Env
from aggpipe.expressions.fallbacks import with_fallbacks
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.canonical import check_shape
from aggpipe.values.conversions import convert
from aggpipe.values.dates import from_millis, to_millis
from aggpipe.values.json_text import NOT_FINITE, as_text
from aggpipe.values.types import (
    INTEGER_TYPES,
    Document,
    Value,
    binary_parts,
    brief,
    describe,
    or_null,
    type_name,
    wrong_type,
)

_PART_BYTES: Final = 200  # of a copy, in which a value may have a wrapper
_YEAR_10000: Final = 253_402_300_800_000
_PLAIN_TYPES: Final = ("null", "bool", "string", "int", "long", "double")
_WHOLE: Final = re.compile(r"([+-]?)(?:0[xX](?P<x>[0-9a-fA-F]+)|(?P<o>0[0-7]*)|(?P<d>[1-9][0-9]*))")
_DATE: Final = re.compile(
    r"(\d{4}-\d\d)-([0-2]\d|3[01])(T\d\d:\d\d(?::\d\d(?:\.\d{1,3})?)?(?:Z|[+-]\d\d:?\d\d))", re.A
)


def _serialised(value: Value, is_relaxed: bool) -> Value:
    match kind := type_name(value):
        case "object":
            return {name: _serialised(item, is_relaxed) for name, item in value.items()}
        case "array":
            return [_serialised(item, is_relaxed) for item in value]
        case "int" | "long" | "double" | "decimal":
            text = as_text(value)
            is_plain = is_relaxed and kind != "decimal" and text not in NOT_FINITE
            return value if is_plain else {f"$number{kind.title()}": text}
        case "date" if is_relaxed and 0 <= to_millis(value) < _YEAR_10000:
            return {"$date": as_text(value)}
        case "date":
            return {"$date": {"$numberLong": str(to_millis(value))}}
        case "binData":
            data, subtype = binary_parts(value)
            if (subtype, len(data)) == (4, 16):
                return {"$uuid": as_text(value)}
            return {"$binary": {"base64": as_text(value), "subType": f"{subtype:x}"}}
        case "timestamp":
            return {"$timestamp": {"t": Int64(value.time), "i": Int64(value.inc)}}
        case "javascriptWithScope":
            return {"$code": str.__str__(value), "$scope": _serialised(value.scope, False)}
        case "objectId" | "regex" | "javascript" | "minKey" | "maxKey":
            return json_util.default(value)
    return value


def _serialise(env: Env, value: Value, is_relaxed: Value) -> Value:
    if type(is_relaxed) is not bool:
        raise wrong_type(BAD_VALUE, "true or false", is_relaxed, "'relaxed'")
    spend_on(env, check_shape(value), _PART_BYTES)
    return _serialised(or_null(value), is_relaxed)


def _typed(value: Value, *kinds: type) -> Value:
    if type(value) not in kinds:
        raise ValueError
    return value


def _parts(value: Value, first: str, second: str, *kinds: type) -> tuple[Value, Value]:
    if _typed(value, dict).keys() != {first, second}:
        raise ValueError
    return _typed(value[first], *kinds), _typed(value[second], *kinds)


def _from_text(text: Value, target: str, form: str | None = None, subtype: int = 0) -> Value:
    return convert(_typed(text, str), target, form, subtype)


def _whole(text: Value, target: str) -> Value:
    """As in C, a number that starts with a zero is octal or hexadecimal."""
    if not (found := _WHOLE.fullmatch(_typed(text, str))):
        raise ValueError
    base = {"x": 16, "o": 8, "d": 10}[kind := found.lastgroup or ""]
    return _from_text(str(int(found[1] + found[kind], base)), target)


def _real(text: Value, target: str) -> Value:
    is_hexadecimal = _typed(text, str)[:2] in ("0x", "0X")
    number = _from_text(f"+{text}" if is_hexadecimal else text, target)
    if as_text(number).lstrip("-") in NOT_FINITE and text not in NOT_FINITE:
        raise ValueError
    return number


def _date(value: Value) -> Value:
    if type(value) is dict and list(value) == ["$numberLong"]:
        return from_millis(_whole(value["$numberLong"], "long"))
    if not (found := _DATE.fullmatch(_typed(value, str))) or found[2] == "00" or value < "1970":
        raise ValueError
    date = datetime.fromisoformat(f"{found[1]}-01{found[3]}")  # a day that it lacks runs over
    if (millis := to_millis(date + timedelta(days=int(found[2]) - 1))) < 0:
        raise ValueError
    return from_millis(millis)


def _binary(value: Value) -> bytes:
    text, digits = _parts(value, "base64", "subType", str)
    if not re.fullmatch("[0-9a-fA-F]{1,2}", digits):
        raise ValueError
    data, subtype = _from_text(text, "binData", "base64"), int(digits, 16)
    return Binary(data, subtype) if subtype else bytes(data)


def _regex(value: Value) -> Regex[str]:
    pattern, options = _parts(value, "pattern", "options", str)
    if "\0" in pattern + options:
        raise AggregationError(9527900, "a regular expression may not contain a null byte")
    return Regex(pattern, options)


def _timestamp(value: Value) -> Timestamp:
    return Timestamp(*(part % 2**32 for part in _parts(value, "t", "i", *INTEGER_TYPES)))


def _pointer(value: Value) -> Document:
    name, identifier = _parts(value, "$ref", "$id", str)
    return {"$ref": name, "$id": _from_text(identifier, "objectId")}


def _only(wanted: Value, result: Value) -> Callable[[Value], Value]:
    return lambda value: {wanted: result}[_typed(value, type(wanted))]


_WRAPPERS: Final[dict[str, Callable[[Value], Value]]] = {
    "$oid": lambda text: _from_text(text, "objectId"),
    "$numberInt": lambda text: _whole(text, "int"),
    "$numberLong": lambda text: _whole(text, "long"),
    "$numberDouble": lambda text: _real(text, "double"),
    "$numberDecimal": lambda text: _real(text, "decimal"),
    "$date": _date,
    "$binary": _binary,
    "$uuid": lambda text: _from_text(text, "binData", "uuid", 4),
    "$regularExpression": _regex,
    "$timestamp": _timestamp,
    "$code": lambda text: Code(_typed(text, str)),
    "$symbol": lambda text: _typed(text, str),
    "$dbPointer": _pointer,
    "$minKey": _only(1, MinKey()),
    "$maxKey": _only(1, MaxKey()),
    "$undefined": _only(True, None),
}
_RESERVED: Final = frozenset({*_WRAPPERS, "$scope", "$ref", "$id"})


def _unwrapped(wrapper: Document) -> Value:
    with suppress(ValueError, KeyError, OverflowError):
        if wrapper.keys() == {"$code", "$scope"}:
            return Code(
                _typed(wrapper["$code"], str), _typed(_deserialised(wrapper["$scope"]), dict)
            )
        ((name, value),) = wrapper.items()
        return _WRAPPERS[name](value)
    raise AggregationError(CONVERSION_FAILURE, f"{brief(wrapper)} is not valid Extended JSON")


def _deserialised(value: Value) -> Value:
    if type(value) is list:
        return list(map(_deserialised, value))
    if type(value) is dict:
        if not _RESERVED.isdisjoint(value):
            return _unwrapped(value)
        return {name: _deserialised(item) for name, item in value.items()}
    if type_name(value) not in _PLAIN_TYPES:
        raise AggregationError(CONVERSION_FAILURE, f"JSON cannot hold {describe(value)}")
    return value


def _deserialise(env: Env, value: Value) -> Value:
    spend_on(env, check_shape(value), _PART_BYTES)
    return _deserialised(or_null(value))


def _declare(name: str, summary: str, body: Callable[..., Value], **defaults: Value) -> None:
    arguments = Named({"input": 9}, defaults, not_object=9, unknown=9)

    @syntax(name, summary, since=(8, 3))
    def parse(spec: Value, scope: Scope) -> Expression:
        options = arguments.options(name, spec, "onError")
        parsed = arguments.parse(options, scope)
        return with_fallbacks(name, body, Traits(spends=True), parsed, options, scope)


_declare("$serializeEJSON", "A value with Extended JSON's wrappers.", _serialise, relaxed=True)
_declare("$deserializeEJSON", "The value that Extended JSON's wrappers stand for.", _deserialise)
