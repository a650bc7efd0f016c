"""Circular and hyperbolic operators. Angles are in radians."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Final, NamedTuple, TypeAlias

from bson import Decimal128

from aggpipe.expressions.declare import function
from aggpipe.expressions.operators.arithmetic import inexact, number
from aggpipe.expressions.registry import summary_of
from aggpipe.values import decimal_math
from aggpipe.values.decimals import CONTEXT, EXACT, pack, to_decimal, unpack
from aggpipe.values.numbers import is_nan, to_python
from aggpipe.values.types import Value, is_nullish, wrong_type


class _Domain(NamedTuple):
    description: str
    contains: Callable[[Value], bool]


_ANY: Final = _Domain("a number", lambda _: True)
_FINITE: Final = _Domain("a finite number", lambda x: x not in (math.inf, -math.inf))
_UNIT: Final = _Domain("a number from -1 to 1", lambda x: -1 <= x <= 1)
_FROM_ONE: Final = _Domain("1 or more", lambda x: x >= 1)


# The server's decimal library answers some arguments without computing, and the digits show it.
# A shortcut gives that answer, or None.
_Shortcut: TypeAlias = Callable[[Decimal], Decimal | None]
_FINEST_ZERO: Final = Decimal("0E-6176")
_FULL_ONE: Final = Decimal("1." + "0" * 33)
# The rest it computes in 113 bits, where everything between these two is exactly 1.
_AROUND_ONE: Final = (EXACT.subtract(1, EXACT.power(2, -114)), EXACT.add(1, EXACT.power(2, -113)))


def _exponent(x: Decimal) -> int:
    return int(x.as_tuple().exponent) if x.is_finite() else 0


def _same_zero(x: Decimal) -> Decimal | None:
    return None if x else x


def _finer_zero(x: Decimal) -> Decimal | None:
    return None if x else x.scaleb(-40, CONTEXT)


def _cos_shortcut(x: Decimal) -> Decimal | None:
    return _FULL_ONE if not x or _exponent(x) < -52 else None


def _cosh_shortcut(x: Decimal) -> Decimal | None:
    return _FULL_ONE if x.copy_abs() <= Decimal("1E-40") else None


def _acos_shortcut(x: Decimal) -> Decimal | None:
    return _FINEST_ZERO if x == 1 else None


def _acosh_shortcut(x: Decimal) -> Decimal | None:
    return Decimal(0) if x == 1 else None


def _asinh_shortcut(x: Decimal) -> Decimal | None:
    if x.copy_abs() > Decimal("3.2376E-4966"):  # the least that 113-bit binary tells from zero
        return None
    return (Decimal(0) if x else _FINEST_ZERO).copy_sign(x)


def _atanh_shortcut(x: Decimal) -> Decimal | None:
    if not x:
        return _FINEST_ZERO.copy_sign(x)
    return x if _exponent(x) < -50 else None


def _computed(result: Decimal) -> Decimal128:
    if _AROUND_ONE[0] <= result.copy_abs() <= _AROUND_ONE[1]:
        return pack(Decimal(1).copy_sign(result))
    return inexact(result)


def _declare(
    name: str,
    of_double: Callable[[float], float],
    of_decimal: Callable[[Decimal], Decimal],
    shortcut: _Shortcut,
    domain: _Domain = _ANY,
) -> None:
    @function(name, 1, null_gives_null=True, summary=summary_of(of_decimal), since=(4, 2))
    def apply(value: Value) -> Value:
        if is_nan(number(value)):
            return value
        if not domain.contains(to_python(value)):
            raise wrong_type(50989, domain.description, value)
        if type(value) is Decimal128:
            x = unpack(value)
            answer = shortcut(x)
            return _computed(of_decimal(x)) if answer is None else pack(answer)
        try:
            return of_double(value)
        except OverflowError:
            return of_double(math.copysign(math.inf, value))


def _atanh(x: float) -> float:
    return x * math.inf if abs(x) == 1 else math.atanh(x)


_declare("$sin", math.sin, decimal_math.sin, _same_zero, _FINITE)
_declare("$cos", math.cos, decimal_math.cos, _cos_shortcut, _FINITE)
_declare("$tan", math.tan, decimal_math.tan, _finer_zero, _FINITE)
_declare("$asin", math.asin, decimal_math.asin, _finer_zero, _UNIT)
_declare("$acos", math.acos, decimal_math.acos, _acos_shortcut, _UNIT)
_declare("$atan", math.atan, decimal_math.atan, _same_zero)
_declare("$sinh", math.sinh, decimal_math.sinh, _finer_zero)
_declare("$cosh", math.cosh, decimal_math.cosh, _cosh_shortcut)
_declare("$tanh", math.tanh, decimal_math.tanh, _same_zero)
_declare("$asinh", math.asinh, decimal_math.asinh, _asinh_shortcut)
_declare("$acosh", math.acosh, decimal_math.acosh, _acosh_shortcut, _FROM_ONE)
_declare("$atanh", _atanh, decimal_math.atanh, _atanh_shortcut, _UNIT)


@function("$atan2", 2, stops_at_null=True, since=(4, 2))
def atan2(*operands: Value) -> Value:
    """The angle of the point (x, y), given y first."""
    for operand, code in zip(operands, (51044, 51045)):
        if is_nullish(operand):
            return None
        number(operand, code)
    if Decimal128 not in map(type, operands):
        return math.atan2(*operands)
    if any(map(is_nan, operands)):
        return Decimal128("NaN")
    y, x = map(to_decimal, operands)
    angle = decimal_math.atan2(y, x)
    if not angle:
        return pack(_FINEST_ZERO.copy_sign(y))
    # A tiny angle is its own tangent, and keeps the digits of a plain division.
    return pack(CONTEXT.divide(y, x)) if angle.adjusted() < -36 else inexact(angle)


def _scaled(value: Value, double: float, decimal: str) -> Value:
    if type(number(value)) is Decimal128:
        return pack(CONTEXT.multiply(unpack(value), Decimal(decimal)))
    return value * double


@function("$degreesToRadians", 1, null_gives_null=True, since=(4, 2))
def degrees_to_radians(value: Value) -> Value:
    """Converts degrees to radians."""
    return _scaled(value, math.pi / 180, "0.01745329251994329576923690768488613")


@function("$radiansToDegrees", 1, null_gives_null=True, since=(4, 2))
def radians_to_degrees(value: Value) -> Value:
    """Converts radians to degrees."""
    return _scaled(value, 180 / math.pi, "57.29577951308232087679815481410517")
