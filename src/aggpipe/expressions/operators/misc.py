"""Literals, types, randomness, metadata, timestamps and hashes."""

from __future__ import annotations

import hashlib
import random
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final, NoReturn
from uuid import uuid4

from bson import Binary, Int64, ObjectId, Timestamp

from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import ARRAY, DOCUMENT, IS_GIVEN, NAIVE, NULLISH, NUMBER, SCALAR, TEXT
from aggpipe.columns.base import Column, Constant
from aggpipe.errors import FAILED_TO_PARSE, NOT_SUPPORTED, AggregationError, did_you_mean
from aggpipe.expressions.calls import Call, Traits
from aggpipe.expressions.declare import boolean, function, syntax
from aggpipe.expressions.env import METADATA
from aggpipe.expressions.nodes import Expression, Literal, Variable
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.dates import current_time
from aggpipe.values.encoding import to_bson
from aggpipe.values.numbers import clamp_long
from aggpipe.values.types import (
    LONG_MIN,
    MISSING,
    NUMBER_TYPES,
    TYPE_NAMES,
    Opaque,
    Value,
    brief,
    is_number,
    or_null,
    require_bson,
    type_name,
    wrong_type,
)
from aggpipe.versions import Version, later_form

META_SCORE: Final = later_form((8, 1), "$meta of score or scoreDetails")
# The kinds of metadata. It is an error to ask for one of the first when no stage provides it.
_DEMANDED: Final = ("textScore", "geoNearDistance", "geoNearPoint", "score", "scoreDetails")
_METADATA: Final = (
    *_DEMANDED,
    *("randVal", "indexKey", "recordId", "sortKey", "vectorSearchScore"),
    *("searchScore", "searchHighlights", "searchScoreDetails", "searchSequenceToken"),
)


@syntax("$const", summary="The same as `$literal`.")
@syntax("$literal")
def parse_literal(spec: Value, scope: Scope) -> Expression:
    """A value as it is written, not parsed as an expression."""
    return Literal(spec)


function(
    "$type",
    1,
    can_raise=False,
    summary="The name of a value's type.",
    inline=[
        Form(
            [(SCALAR | ARRAY | DOCUMENT | NAIVE)],
            "{names}.get(type({0}))",
            IS_GIVEN,
            names=TYPE_NAMES,
        )
    ],
)(type_name)


def _all_or_no_numbers(column: Column) -> Column | None:
    if Opaque in column.types or (column.types & NUMBER_TYPES and column.types - NUMBER_TYPES):
        return None
    return Constant(column.types <= NUMBER_TYPES, column.size)


@boolean(
    "$isNumber",
    1,
    kernel=_all_or_no_numbers,
    since=(4, 4),
    inline=[Form([NUMBER], "True"), Form([TEXT | NULLISH], "False")],
)
def is_number_(value: Value) -> bool:
    """Whether a value is a number."""
    return is_number(require_bson(value))


def _declare_fresh(
    name: str,
    summary: str,
    make: Callable[[], Value],
    since: Version,
    code: int,
    is_strict: bool = False,
) -> None:
    """An operator with no arguments and a new result each time. A strict one takes only `{}`."""

    @syntax(name, summary, since=since)
    def parse(spec: Value, scope: Scope) -> Expression:
        if type(spec) is not dict and (is_strict or type(spec) is not list):
            raise wrong_type(code if is_strict else 10065, "{}", spec)
        if spec:
            raise AggregationError(code, "takes no arguments")
        call = Call(name, make, Traits(pure=False, can_raise=False), [], scope.order)
        call.is_random = True
        return call


def _new_uuid() -> Binary:
    return Binary.from_uuid(uuid4())


_declare_fresh("$rand", "A random double from 0 up to 1.", random.random, (4, 4, 2), 3040501)
_declare_fresh("$createUUID", "A random UUID.", _new_uuid, (8, 1), 10081901)
_declare_fresh("$currentDate", "The time at which it is computed.", current_time, (8, 2), 9428201)
_declare_fresh("$createObjectId", "A new ObjectId.", ObjectId, (8, 3), 9, is_strict=True)


def check_metadata(kind: str, scope: Scope) -> None:
    if kind not in _METADATA:
        raise AggregationError(
            17308, f"unknown metadata {brief(kind)}{did_you_mean(kind, _METADATA)}"
        )
    if kind in _DEMANDED and kind not in scope.metadata:
        if kind.startswith("score"):
            META_SCORE.require(scope.version, FAILED_TO_PARSE)
        raise AggregationError(40218, f"no earlier stage provides {kind}")


def _refuse_metadata(kind: str) -> NoReturn:
    reason = f"only a real MongoDB server has {kind}; over one, pass pushdown='all'"
    raise AggregationError(NOT_SUPPORTED, reason)


@syntax("$meta")
def parse_meta(spec: Value, scope: Scope) -> Expression:
    """What an earlier stage found out about a document, such as its text score."""
    if type(spec) is not str:
        raise wrong_type(17307, "a string", spec)
    check_metadata(spec, scope)
    if spec in ("indexKey", "recordId"):  # a server can run this, so it fails only if it runs here
        return Call("$meta", partial(_refuse_metadata, spec), Traits(pure=False), [], scope.order)
    if spec in ("sortKey", "randVal"):
        raise AggregationError(NOT_SUPPORTED, f"{spec} is internal to a server's sorting")
    found = Variable(METADATA, (spec,)) if spec in scope.metadata else Literal(MISSING)
    return found.needing(META_SCORE) if spec.startswith("score") else found


@function("$tsSecond", 1, null_gives_null=True, since=(5, 1))
def timestamp_seconds(value: Value) -> Int64:
    """The seconds of a timestamp."""
    if type(value) is not Timestamp:
        raise wrong_type(5687301, "a timestamp", value)
    return Int64(value.time)


@function("$tsIncrement", 1, null_gives_null=True, since=(5, 1))
def timestamp_increment(value: Value) -> Int64:
    """The ordinal of a timestamp within its second."""
    if type(value) is not Timestamp:
        raise wrong_type(5687302, "a timestamp", value)
    return Int64(value.inc)


_HASHED_TYPES: Final = {
    "minKey": -1,
    "null": 5,
    "string": 15,
    "object": 20,
    "array": 25,
    "binData": 30,
    "objectId": 35,
    "bool": 40,
    "date": 45,
    "timestamp": 47,
    "regex": 50,
    "javascript": 60,
    "javascriptWithScope": 65,
    "maxKey": 127,
}


def _hashed_bytes(value: Value, name: bytes = b"") -> Iterator[bytes]:
    yield struct.pack("<i", 10 if is_number(value) else _HASHED_TYPES[type_name(value)]) + name
    if is_number(value):
        too_large = type(value) is float and value == 2.0**63
        yield struct.pack("<q", LONG_MIN if too_large else clamp_long(value))
    elif type(value) in (dict, list):
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _hashed_bytes(item, f"{key}\0".encode())
        yield bytes(4)
    else:
        yield to_bson({"": value})[6:-1]


def hashed_index_key(value: Value) -> Int64:
    data = b"".join([bytes(4), *_hashed_bytes(or_null(value))])
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return Int64(int.from_bytes(digest[:8], "little", signed=True))


@syntax("$toHashedIndexKey", since=(4, 4, 10))
def parse_hashed_index_key(spec: Value, scope: Scope) -> Expression:
    """The hash that a hashed index gives a value."""
    value = parse_expression(spec, scope)  # an array is the value, and no list of arguments
    return Call("$toHashedIndexKey", hashed_index_key, Traits(), [value], scope.order)
