"""Documents as Extended JSON, which keeps their types, or as plain JSON, which any tool reads."""

from __future__ import annotations

import json
import math
from base64 import b64encode
from collections.abc import Callable, Iterable
from typing import IO, Final
from uuid import UUID

import msgspec
from bson import (
    Binary,
    Code,
    Decimal128,
    Int64,
    MaxKey,
    MinKey,
    ObjectId,
    Regex,
    Timestamp,
    json_util,
)
from bson.binary import UuidRepresentation

from aggpipe.terminal import visible
from aggpipe.values.canonical import recognise
from aggpipe.values.dates import DAY, civil, from_millis, to_millis
from aggpipe.values.decimals import unpack
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import DATE_TYPES, Document, Value, converted

# Relaxed mode by itself would write a small long as it writes an int.
_OPTIONS: Final = json_util.RELAXED_JSON_OPTIONS.with_options(
    uuid_representation=UuidRepresentation.STANDARD
)
_OPTIONS.strict_number_long = True
_PLAIN: Final = frozenset({str, int, bool, type(None)})
_DELETE: Final = 0x7F  # the one control character in ASCII that JSON leaves as it is
_encode: Final = msgspec.json.Encoder().encode
_ENCODER: Final = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


def known(value: Value) -> Value:
    """A result in its canonical type. A pymongo source's codec may have given it another."""
    return converted(recognise(value))


def _extended_date(date: datetime) -> Value:
    if date.tzinfo or date.year < 1970 or date.microsecond % 1000:
        return json_util.default(date, _OPTIONS)
    return {"$date": date.isoformat("T", "milliseconds" if date.microsecond else "seconds") + "Z"}


# What `json_util.default` gives for the usual types, several times faster.
_WRAPPED: Final[dict[type, Callable[[Value], Value]]] = {
    ObjectId: lambda value: {"$oid": value.binary.hex()},
    Int64: lambda value: {"$numberLong": int.__repr__(value)},
    Decimal128: lambda value: {
        "$numberDecimal": str(d if (d := unpack(value)).is_finite() else value)
    },
    datetime: _extended_date,
}


def _extended(value: Value) -> Value:
    kind = type(value)
    if kind is dict or kind is list:
        copy = value.copy()
        for key, item in value.items() if kind is dict else enumerate(value):
            if (kind := type(item)) not in _PLAIN and not (kind is float and item - item == 0):
                copy[key] = _WRAPPED[kind](item) if kind in _WRAPPED else _extended(item)
        return copy
    if kind in _PLAIN or (kind is float and math.isfinite(value)):
        return value
    if type(value := known(value)) is not kind:
        return _extended(value)
    return json_util.default(value, _OPTIONS)


def extended_json(value: Value) -> str:
    """One line of relaxed Extended JSON."""
    return _encode(_extended(value)).decode()


def _date_text(date: Value) -> str:
    if type(date) is datetime and date.tzinfo is None:
        return f"{date.isoformat(timespec='milliseconds')}Z"
    days, millis = divmod(to_millis(date), DAY)
    year, month, day = civil(days)
    year_text = f"{year:04}" if 0 <= year <= 9999 else f"{year:+07}"
    return f"{year_text}-{month:02}-{day:02}{_date_text(from_millis(millis))[10:]}"


def _binary_text(data: bytes) -> str:
    is_uuid = getattr(data, "subtype", 0) == 4 and len(data) == 16
    return str(UUID(bytes=bytes(data))) if is_uuid else b64encode(data).decode()


def _regex_text(regex: Value) -> str:
    parts = json_util.default(regex, _OPTIONS)["$regularExpression"]
    return f"/{parts['pattern']}/{parts['options']}"


# The text that stands for each type that JSON lacks.
AS_TEXT: Final[dict[type, Callable[[Value], str]]] = {
    **dict.fromkeys(DATE_TYPES, _date_text),
    **dict.fromkeys([bytes, Binary], _binary_text),
    **dict.fromkeys([ObjectId, UUID, Code], str),
    Regex: _regex_text,
    MinKey: lambda _: "$MinKey",
    MaxKey: lambda _: "$MaxKey",
}


def plain_json(value: Value) -> str:
    """One line with no `$oid` or the like. A decimal keeps its digits, and NaN is a string."""
    kind = type(value := known(value))
    if kind is dict:
        return f"{{{','.join(f'{_ENCODER.encode(k)}:{plain_json(v)}' for k, v in value.items())}}}"
    if kind is list:
        return f"[{','.join(map(plain_json, value))}]"
    if kind is Timestamp:
        return f'{{"t":{value.time},"i":{value.inc}}}'
    if kind in AS_TEXT:
        return _ENCODER.encode(AS_TEXT[kind](value))
    text = str(value) if kind is Decimal128 else _ENCODER.encode(value)
    return f'"{text}"' if kind in (float, Decimal128) and not text[-1].isdigit() else text


def _lines(documents: Iterable[Document | bytes], plain: bool) -> Iterable[bytes]:
    """Bytes are a document that is JSON already."""
    for each in documents:
        if type(each) is not bytes:
            each = plain_json(each).encode() if plain else _encode(_extended(each))
        yield each if each.isascii() and _DELETE not in each else visible(each.decode()).encode()


def write_json_lines(documents: Iterable[Document], file: IO[bytes], plain: bool) -> None:
    file.writelines(line + b"\n" for line in _lines(documents, plain))


def write_json_array(documents: Iterable[Document], file: IO[bytes], plain: bool) -> None:
    before = b"[\n"
    for line in _lines(documents, plain):
        file.write(before + line)
        before = b",\n"
    file.write(b"[]\n" if before == b"[\n" else b"\n]\n")
