"""BSON's four number types: which one a result has, and what happens on overflow."""

from __future__ import annotations

import decimal
import math
from collections.abc import Iterable
from typing import Final

from bson import Decimal128, Int64

from aggpipe.errors import OVERFLOW, TYPE_MISMATCH, AggregationError
from aggpipe.values.dates import from_millis, to_millis
from aggpipe.values.decimals import CONTEXT, EXACT, pack, to_decimal, unpack
from aggpipe.values.types import (
    DATE_TYPES,
    INT_MAX,
    INT_MIN,
    INTEGER_TYPES,
    LONG_MAX,
    LONG_MIN,
    MISSING,
    NUMBER_TYPES,
    Value,
    converted,
    describe,
    wrong_type,
)

# Widths, narrowest first. A result is as wide as its widest operand.
INT, LONG, DOUBLE, DECIMAL = range(4)
_WIDTHS: Final = {int: INT, Int64: LONG, float: DOUBLE, Decimal128: DECIMAL}


def width_of(number: Value) -> int:
    width = _WIDTHS[type(number)]
    return LONG if width == INT and not INT_MIN <= number <= INT_MAX else width


def integer(exact: int, width: int = INT) -> int | float:
    """An integer in the narrowest type that holds it and is at least `width` wide."""
    if width == INT and INT_MIN <= exact <= INT_MAX:
        return int(exact)
    return Int64(exact) if LONG_MIN <= exact <= LONG_MAX else float(exact)


def to_float(number: Value) -> float:
    return float(to_python(number) if type(number) is Decimal128 else number)


def to_python(number: Value) -> Value:
    """An int, float or Decimal, which Python compares exactly with one another."""
    if type(number) is Decimal128:
        exact = unpack(number)
        return math.nan if exact.is_nan() else exact
    return number


def is_nan(value: Value) -> bool:
    if type(value) is Decimal128:
        return unpack(value).is_nan()
    return type(value) is float and value != value


def truncated(number: Value) -> int | None:
    """The integer part of a number, or None for NaN and the infinities."""
    exact = to_python(number)
    return None if exact != exact or exact in (math.inf, -math.inf) else int(exact)


def as_long(value: Value) -> int | None:
    """The value as an integer, if it is a whole number that fits in 64 bits."""
    if type(value) in INTEGER_TYPES:
        return int(value)
    if type(value) not in NUMBER_TYPES:
        return None
    whole = truncated(value)
    fits = whole is not None and whole == to_python(value) and LONG_MIN <= whole <= LONG_MAX
    return whole if fits else None


def as_int(value: Value) -> int | None:
    """The value as an integer, if it is a whole number that fits in 32 bits."""
    whole = as_long(value)
    return whole if whole is not None and INT_MIN <= whole <= INT_MAX else None


def _coerced(number: Value) -> int | None:
    if type(number) is Decimal128:
        number = pack(unpack(number).to_integral_value(decimal.ROUND_HALF_EVEN))
    return truncated(number)


def coerce_long(number: Value) -> int:
    """A number forced into 64 bits: a double is truncated, a decimal rounded."""
    whole = _coerced(number)
    if whole is None or not LONG_MIN <= whole <= LONG_MAX:
        if type(number) is Decimal128:  # what the server's decimal library gives for no answer
            return LONG_MIN
        raise wrong_type(31109, "a number that fits in 64 bits", number)
    return whole


def clamp_long(number: Value) -> int:
    """A number forced into 64 bits: too large becomes the largest, and NaN zero."""
    whole = number if type(number) is int else _coerced(number)
    if whole is None:
        return 0 if is_nan(number) else LONG_MAX if to_float(number) > 0 else LONG_MIN
    return max(LONG_MIN, min(LONG_MAX, whole))


def _whole_millis(number: Value) -> int:
    """A number to add to a date. Halves round away from zero for doubles, to even for decimals."""
    if type(number) in INTEGER_TYPES:
        return int(number)
    whole = _coerced(number)
    if whole is not None and type(number) is float:
        whole += int(2 * (number - whole))
    return _checked_millis(whole)


def _checked_millis(millis: int | None) -> int:
    if millis is None or not LONG_MIN <= millis <= LONG_MAX:
        raise AggregationError(OVERFLOW, "the resulting date is out of range")
    return millis


def add(operands: Iterable[Value]) -> Value:
    """Adds numbers and at most one date, from left to right. Null or missing gives null."""
    total: Value = 0
    width, dated = INT, False
    for operand in operands:
        kind = type(operand)
        if kind in DATE_TYPES:
            if dated:
                raise AggregationError(16612, "only one of the operands may be a date")
            so_far = _whole_millis(pack(total) if width == DECIMAL else total)
            total, dated = _checked_millis(so_far + to_millis(operand)), True
        elif kind not in NUMBER_TYPES:
            if operand is None or operand is MISSING:
                return None
            raise wrong_type(TYPE_MISMATCH, "a number or a date", operand)
        elif dated:
            total = _checked_millis(total + _whole_millis(operand))
        elif kind is Decimal128 or width == DECIMAL:
            earlier = total if width == DECIMAL else to_decimal(total)
            total, width = CONTEXT.add(earlier, to_decimal(operand)), DECIMAL
        elif kind is float or width == DOUBLE or not LONG_MIN <= total + operand <= LONG_MAX:
            total, width = float(total) + float(operand), DOUBLE
        else:
            total, width = total + operand, max(width, width_of(operand))
    return from_millis(total) if dated else _typed(total, width)


def multiply(operands: Iterable[Value]) -> Value:
    """Multiplies from left to right. Null or missing gives null."""
    product: Value = 1
    approximate, width = 1.0, INT
    for operand in operands:
        kind = type(operand)
        if kind not in NUMBER_TYPES:
            if operand is None or operand is MISSING:
                return None
            raise wrong_type(TYPE_MISMATCH, "a number", operand)
        if kind is Decimal128 or width == DECIMAL:
            so_far = product if width == DECIMAL else to_decimal(product)
            product, width = CONTEXT.multiply(so_far, to_decimal(operand)), DECIMAL
            continue
        approximate *= operand
        if kind is float or width == DOUBLE or not LONG_MIN <= product * operand <= LONG_MAX:
            product, width = approximate, DOUBLE
        else:
            product, width = product * operand, max(width, width_of(operand))
    return _typed(product, width)


def _typed(result: Value, width: int) -> Value:
    if width == DOUBLE:
        return result
    return pack(result) if width == DECIMAL else integer(result, width)


def subtract(left: Value, right: Value) -> Value:
    """A number less a number, a date less a number, or the milliseconds between two dates."""
    if type(left) in NUMBER_TYPES and type(right) in NUMBER_TYPES:
        width = max(width_of(left), width_of(right))
        if width == DECIMAL:
            return pack(CONTEXT.subtract(to_decimal(left), to_decimal(right)))
        if width == DOUBLE or not LONG_MIN <= left - right <= LONG_MAX:
            return float(left) - float(right)
        return integer(left - right, width)
    if left is None or left is MISSING or right is None or right is MISSING:
        return None
    if type(left) in DATE_TYPES and type(right) in DATE_TYPES:
        return Int64(_checked_millis(to_millis(left) - to_millis(right)))
    if type(left) in DATE_TYPES and type(right) in NUMBER_TYPES:
        return from_millis(_checked_millis(to_millis(left) - _whole_millis(right)))
    reason = f"cannot subtract {describe(right)} from {describe(left)}"
    raise AggregationError(TYPE_MISMATCH, reason)


def divide(dividend: Value, divisor: Value) -> Value:
    """A double, or a decimal if either number is one. The divisor is not zero."""
    if type(dividend) is Decimal128 or type(divisor) is Decimal128:
        return pack(CONTEXT.divide(to_decimal(dividend), to_decimal(divisor)))
    return float(dividend) / float(divisor)


def remainder(dividend: Value, divisor: Value) -> Value:
    """The remainder with the sign of the dividend. The divisor is not zero."""
    width = max(width_of(dividend), width_of(divisor))
    if width == DECIMAL:
        return pack(EXACT.remainder(to_decimal(dividend), to_decimal(divisor)))
    if width == DOUBLE:
        return math.nan if math.isinf(dividend) else math.fmod(dividend, divisor)
    magnitude = abs(dividend) % abs(divisor)
    return integer(-magnitude if dividend < 0 else magnitude, width)


def doubles_in(values: Iterable[Value]) -> list[float]:
    """The numbers among some values."""
    return [
        v if type(v) is float else to_float(v)
        for each in values
        if type(v := each) in NUMBER_TYPES or type(v := converted(each)) in NUMBER_TYPES
    ]
