"""Conversions between BSON types, as `$convert` defines them."""

from __future__ import annotations

import base64
import decimal
import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Final
from uuid import UUID

from bson import Binary, Decimal128, Int64, ObjectId

from aggpipe.errors import CONVERSION_FAILURE, AggregationError
from aggpipe.values.dates import from_millis, instant, to_millis
from aggpipe.values.dates.formatting import format_date
from aggpipe.values.dates.parsing import parse_date
from aggpipe.values.decimals import CONTEXT, pack, to_decimal, unpack
from aggpipe.values.numbers import as_int, truncated
from aggpipe.values.types import (
    INT_MAX,
    LONG_MAX,
    NUMBER_NAMES,
    Value,
    binary_parts,
    describe,
    is_date,
    is_number,
    is_true,
    type_name,
    wrong_type,
)

BINARY_FORMATS: Final = ("auto", "base64", "base64url", "hex", "utf8", "uuid")
_UUID_SUBTYPE: Final = 4
_INTEGER: Final = re.compile(r"([+-]?)0*([0-9]{1,19})")
_REAL: Final = re.compile(
    r"[+-]?(?:(?P<digits>[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity|nan)", re.I | re.A
)
# The server means to refuse hexadecimal, but looks for "0x" only at the very start.
_SIGNED_HEXADECIMAL: Final = re.compile(
    r"[+-]0x(?P<digits>[0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)(?:p[+-]?[0-9]+)?", re.I | re.A
)
_OBJECT_ID: Final = re.compile(r"[0-9a-fA-F]{24}")
_ENCODED: Final = {
    "base64": re.compile(r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?"),
    "base64url": re.compile(r"(?:[\w-]{4})*+(?:[\w-]{2}(?:==)?|[\w-]{3}=?)?", re.A),
    "hex": re.compile(r"(?:[0-9a-fA-F]{2})*+"),
    "uuid": re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I | re.A),
}


def _match(pattern: re.Pattern[str], text: str) -> re.Match[str]:
    if match := pattern.fullmatch(text):
        return match
    raise ValueError("the text has the wrong form")


def _to_integer(value: Value, largest: int) -> int:
    if type(value) is str:
        value = int("".join(_match(_INTEGER, value).groups()))
    whole = to_millis(value) if is_date(value) else truncated(value)
    beyond = type(value) is float and not -largest - 1 <= value <= largest
    if whole is None or beyond or not -largest - 1 <= whole <= largest:
        raise ValueError("it is out of range")
    return whole


def _to_double(value: Value) -> float:
    if type(value) is str:
        hexadecimal = _SIGNED_HEXADECIMAL.fullmatch(value)
        digits = (hexadecimal or _match(_REAL, value))["digits"]
        result = float.fromhex(value) if hexadecimal else float(value)
        is_ordinary = bool(digits and digits.strip("0."))
    elif type(value) is Decimal128:
        exact = unpack(value)
        result = math.nan if exact.is_nan() else float(exact)
        is_ordinary = exact.is_finite() and bool(exact)
    else:
        return float(to_millis(value) if is_date(value) else value)
    if is_ordinary and not 2.2250738585072014e-308 <= abs(result) < math.inf:
        raise ValueError("it is out of range")
    return result


def _to_decimal(value: Value) -> Decimal128:
    if type(value) is not str:
        return pack(to_decimal(to_millis(value) if is_date(value) else value))
    context = CONTEXT.copy()
    context.rounding = decimal.ROUND_DOWN
    context.clear_flags()
    result: Decimal = context.create_decimal(_match(_REAL, value)[0])
    if context.flags[decimal.Overflow] or context.flags[decimal.Underflow]:
        raise ValueError("it is out of range")
    return pack(result)


def _double_to_string(value: float) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return repr(value).removesuffix(".0")


_NUMERIC: Final = (*NUMBER_NAMES, "bool", "string")
# Some sources, a target, and how any of those becomes that.
_RULES: Final[list[tuple[Sequence[str], str, Callable[[Value], Value]]]] = [
    (_NUMERIC, "int", lambda v: _to_integer(v, INT_MAX)),
    ([*_NUMERIC, "date"], "long", lambda v: Int64(_to_integer(v, LONG_MAX))),
    ([*_NUMERIC, "date"], "double", _to_double),
    ([*_NUMERIC, "date"], "decimal", _to_decimal),
    (["long", "double", "decimal"], "date", lambda v: from_millis(_to_integer(v, LONG_MAX))),
    (["date", "objectId", "timestamp"], "date", lambda v: from_millis(instant(v))),
    (["string"], "date", lambda text: from_millis(parse_date(text))),
    (["string", "objectId", "decimal"], "string", str),
    (["int", "long"], "string", int.__repr__),
    (["double"], "string", _double_to_string),
    (["bool"], "string", lambda truth: "true" if truth else "false"),
    (["date"], "string", lambda date: format_date(to_millis(date))),
    (["string"], "objectId", lambda text: ObjectId(_match(_OBJECT_ID, text)[0])),
    (["objectId"], "objectId", ObjectId),
]
_CONVERSIONS: Final = {(source, to): how for sources, to, how in _RULES for source in sources}


def _subtype(given: Value) -> int:
    if (subtype := as_int(given)) is None:
        raise wrong_type(4341106 if is_number(given) else 4341108, "an int", given, "'subtype'")
    if not (0 <= subtype <= 9 or 128 <= subtype <= 255):
        raise AggregationError(4341107, f"{subtype} is not a subtype of binary data")
    return subtype


def binary_value(data: bytes, subtype: Value) -> bytes:
    return Binary(data, number) if (number := _subtype(subtype)) else data


def _text_to_binary(text: str, form: str, subtype: int) -> bytes:
    if form == "auto" or (form == "uuid") != (subtype == _UUID_SUBTYPE):
        raise ValueError(f"the format {form} does not go with subtype {subtype}")
    if form == "utf8":
        return binary_value(text.encode(), subtype)
    _match(_ENCODED[form], text)
    if form in ("hex", "uuid"):
        return binary_value(bytes.fromhex(text.replace("-", "")), subtype)
    return binary_value(base64.urlsafe_b64decode(text + "=="), subtype)


def _binary_to_text(value: Value, form: str) -> str:
    data, subtype = binary_parts(value)
    is_uuid = subtype == _UUID_SUBTYPE and len(data) == 16
    if form == "uuid" or (form == "auto" and is_uuid):
        if not is_uuid:
            raise ValueError("it is not a UUID")
        return str(UUID(bytes=data))
    if form in ("hex", "utf8"):
        return data.hex().upper() if form == "hex" else data.decode()
    if form == "base64url":
        return base64.urlsafe_b64encode(data).decode().rstrip("=")
    return base64.b64encode(data).decode()


def failed_conversion(value: Value, target: str, why: object) -> AggregationError:
    reason = f"cannot convert {describe(value)} to {target}: {why}"
    return AggregationError(CONVERSION_FAILURE, reason)


def convert(value: Value, target: str, form: str | None, subtype: Value) -> Value:
    """Converts a value that is not null or missing. `form` and `subtype` are for binary data."""
    source = type_name(value)
    if target == "bool":
        return is_true(value)
    try:
        if conversion := _CONVERSIONS.get((source, target)):
            return conversion(value)
        if source == target == "binData":
            return binary_value(binary_parts(value)[0], subtype)
        if {source, target} != {"string", "binData"}:
            raise ValueError("there is no such conversion")
        if form is None:
            raise AggregationError(4341115, f"converting {source} to {target} needs a 'format'")
        if source == "string":
            return _text_to_binary(value, form, _subtype(subtype))
        return _binary_to_text(value, form)
    except (ValueError, OverflowError) as error:
        raise failed_conversion(value, target, error) from None
