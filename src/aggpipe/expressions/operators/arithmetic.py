"""Arithmetic and bitwise operators."""

from __future__ import annotations

import decimal
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from functools import partial, reduce
from typing import Final

import numpy as np
from bson import Decimal128, Int64

from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import DATE, FLOAT, INT, INTEGER, IS_GIVEN, NATURAL, NUMBER, REAL
from aggpipe.errors import BAD_VALUE, TYPE_MISMATCH, AggregationError
from aggpipe.expressions.calls import Call, Inline
from aggpipe.expressions.declare import ANY_NUMBER, function
from aggpipe.expressions.kernels import arithmetic as kernels
from aggpipe.values import numbers
from aggpipe.values.decimals import CONTEXT, EXACT, pack, to_decimal, to_precise_decimal, unpack
from aggpipe.values.numbers import DECIMAL, DOUBLE, integer, is_nan, to_python, width_of
from aggpipe.values.types import (
    INT_MAX,
    INT_MIN,
    INTEGER_TYPES,
    LONG_MAX,
    LONG_MIN,
    Value,
    is_nullish,
    is_number,
    is_true,
    wrong_type,
)

_GUARDED = decimal.Context(prec=CONTEXT.prec + 10, traps=[])

numeric: Final = partial(function, gives_plain=True)
_unary: Final = partial(numeric, arguments=1, null_gives_null=True)
_binary: Final = partial(numeric, arguments=2, null_gives_null=True)
_variadic: Final = partial(numeric, arguments=ANY_NUMBER, stops_at_null=True)
_rounding: Final = partial(numeric, arguments=range(1, 3), stops_at_null=True, since=(4, 2))


def number(value: Value, code: int = 28765, what: str = "") -> Value:
    """The value, which must be a number."""
    if not is_number(value):
        raise wrong_type(code, "a number", value, what)
    return value


def inexact(result: Decimal) -> Decimal128:
    """A result with all 34 digits, as the server's transcendental functions give it."""
    if not (result.is_finite() and result):
        return pack(result)
    rounded = CONTEXT.plus(result)
    unit = Decimal((0, (1,), max(rounded.adjusted() - 33, CONTEXT.Etiny())))
    return pack(EXACT.quantize(rounded, unit) if rounded.is_finite() else rounded)


def _whole_if_so(result: Decimal) -> Decimal128:
    """The server gives a whole logarithm or exponential no zeros after the point."""
    rounded = CONTEXT.plus(result)
    is_whole = rounded.adjusted() >= 0 and rounded == rounded.to_integral_value()
    return pack(CONTEXT.add(rounded.to_integral_value(), 0) if is_whole else rounded)


class _Arithmetic(Form):
    def kind(self, arguments: Sequence[type | None]) -> type | None:
        return float if float in arguments else int if set(arguments) == {int} else None


def _in_python(symbol: str) -> Inline:
    """The forms of an operation on numbers that Python does as the server does."""

    def forms(call: Call) -> Iterator[Form]:
        count = len(call.arguments)
        # The server's sum starts from zero, so it is never -0.0.
        code = f" {symbol} ".join([f"{{{n}}}" for n in range(count)] + ["0"] * (symbol == "+"))
        types = ", ".join(f"type({{{n}}})" for n in range(count))
        in_doubles = f"1.0 * {code} if float in ({types})"
        if symbol != "*" or count < 3:
            yield _Arithmetic([REAL] * count, code, REAL)
        elif count == 3:  # the product of two ints would lose the sign of a zero
            yield _Arithmetic([REAL] * count, f"({code} or ({in_doubles} else 0))", REAL)
        else:  # three ints would be multiplied more exactly than there
            yield Form([REAL | INTEGER] * count, f"{in_doubles} else None", IS_GIVEN)
        if count == 2:
            yield Form([NUMBER] * 2, f"{{typed}}({code}, {{0}}, {{1}})", IS_GIVEN, typed=_typed)
        if symbol == "-":
            yield Form([DATE, DATE], "Int64(({0} - {1}) // {ms})", ms=timedelta(milliseconds=1))

    return forms


def _typed(result: Value, left: Value, right: Value) -> Value:
    """Python's result in the server's type, or None if it is an integer beyond 64 bits."""
    if type(result) is float:
        return result
    if not LONG_MIN <= result <= LONG_MAX:
        return None
    is_int = type(left) is int and type(right) is int
    fits = is_int and min(left, right, result) >= INT_MIN and max(left, right, result) <= INT_MAX
    return result if fits else Int64(result)


_POSITIVE: Final = REAL & "{0} > 0 and {0} < 1e15"
_WHOLE: Final = Form([INT], "{0}")
_UP: Final = Form([_POSITIVE], "-(-{0} // 1)")
_DOWN: Final = Form([_POSITIVE], "{0} // 1")


@_variadic("$add", kernel=kernels.add, inline=_in_python("+"))
def add(*operands: Value) -> Value:
    """Adds numbers, or milliseconds to a date."""
    return numbers.add(operands)


@_variadic("$multiply", kernel=kernels.multiply, inline=_in_python("*"))
def multiply(*operands: Value) -> Value:
    """Multiplies numbers."""
    return numbers.multiply(operands)


numeric("$subtract", 2, kernel=kernels.subtract, inline=_in_python("-"))(numbers.subtract)


@_binary(
    "$divide",
    kernel=kernels.divide,
    inline_gives=float,
    inline=[
        Form([REAL, REAL & "{0}"], "{0} / {1}"),
        Form([NUMBER, NUMBER & "{0}"], "float({0}) / float({1})"),
    ],
)
def divide(dividend: Value, divisor: Value) -> Value:
    """Divides; the result is a double or a decimal."""
    number(dividend, TYPE_MISMATCH)
    if not is_true(number(divisor, TYPE_MISMATCH)):
        raise AggregationError(BAD_VALUE, "cannot divide by zero")
    return numbers.divide(dividend, divisor)


@_binary("$mod", kernel=kernels.mod, inline=[Form([NATURAL, NATURAL & "{0}"], "{0} % {1}")])
def mod(dividend: Value, divisor: Value) -> Value:
    """The remainder, with the sign of the dividend."""
    width = max(width_of(number(dividend, 16611)), width_of(number(divisor, 16611)))
    if not is_true(divisor):
        raise AggregationError(5733415 if width == DECIMAL else 16610, "cannot divide by zero")
    return numbers.remainder(dividend, divisor)


@_unary("$abs", kernel=kernels.elementwise(np.abs), inline=[Form([REAL], "abs({0})")])
def absolute(value: Value) -> Value:
    """The absolute value."""
    width = width_of(number(value))
    if width >= DOUBLE:
        return abs(value) if width == DOUBLE else pack(unpack(value).copy_abs())
    if value == LONG_MIN:
        raise AggregationError(28680, "the smallest long has no absolute value")
    return integer(abs(value), width)


def _to_whole(value: Value, of_float: Callable[[float], int], rounding: str) -> Value:
    if type(number(value)) is Decimal128:
        exact = unpack(value)
        return pack(exact.quantize(Decimal(1), rounding, CONTEXT.copy()))
    if type(value) is float and math.isfinite(value):
        return math.copysign(of_float(value), value)
    return value


@_unary("$ceil", kernel=kernels.elementwise(np.ceil), inline=[_WHOLE, _UP])
def ceil(value: Value) -> Value:
    """The smallest whole number that is not less."""
    return _to_whole(value, math.ceil, decimal.ROUND_CEILING)


@_unary("$floor", kernel=kernels.elementwise(np.floor), inline=[_WHOLE, _DOWN])
def floor(value: Value) -> Value:
    """The largest whole number that is not greater."""
    return _to_whole(value, math.floor, decimal.ROUND_FLOOR)


def _to_places(value: Value, places: Value, rounding: str) -> Value:
    if is_nullish(value):
        return None
    width = width_of(number(value, 51081))
    if is_nullish(places):
        return None
    digits = numbers.coerce_long(number(places, 16004, "the number of places"))
    if numbers.as_int(places) is None:
        raise wrong_type(51082, "a whole number", places, "the number of places")
    if not -20 <= digits <= 100:
        raise wrong_type(51083, "from -20 to 100", places, "the number of places")
    exact = to_precise_decimal(value)
    if not exact.is_finite() or (width < DOUBLE and digits >= 0):
        return value
    rounded = CONTEXT.create_decimal(exact.quantize(Decimal((0, (1,), -digits)), rounding, EXACT))
    if width >= DOUBLE:
        return float(rounded) if width == DOUBLE else pack(rounded)
    if not LONG_MIN <= int(rounded) <= LONG_MAX:
        raise AggregationError(51080, f"rounding {value} gives more than 64 bits")
    return integer(int(rounded), width)


@_rounding(
    "$round",
    kernel=kernels.round_half_even,
    inline=[
        Form([FLOAT, NATURAL & "{0} < 16"], "round({0}, {1})"),
        Form([INT, NATURAL & "{0} < 16"], "{0}"),
        Form([FLOAT], "round({0}, 0)"),
        _WHOLE,
    ],
)
def round_(value: Value, places: Value = 0) -> Value:
    """Rounds to a number of decimal places; halves go to the even digit."""
    return _to_places(value, places, decimal.ROUND_HALF_EVEN)


@_rounding("$trunc", inline=[_WHOLE, _DOWN])
def trunc(value: Value, places: Value = 0) -> Value:
    """Cuts to a number of decimal places."""
    return _to_places(value, places, decimal.ROUND_DOWN)


@_unary("$sqrt", kernel=kernels.sqrt, inline=[Form([_POSITIVE], "{f}({0})", f=math.sqrt)])
def sqrt(value: Value) -> Value:
    """The square root."""
    if to_python(number(value)) < 0:
        raise wrong_type(28714, "zero or more", value)
    return pack(CONTEXT.sqrt(unpack(value))) if type(value) is Decimal128 else math.sqrt(value)


@_unary("$exp", inline=[Form([REAL & "{0} < 700"], "{f}({0})", f=math.exp)])
def exp(value: Value) -> Value:
    """Euler's number to a power."""
    if type(number(value)) is Decimal128:
        return _whole_if_so(CONTEXT.exp(unpack(value)))
    try:
        return math.exp(value)
    except OverflowError:
        return math.inf


def _positive(value: Value, code: int, what: str = "") -> Value:
    if to_python(value) <= 0:
        raise wrong_type(code, "a positive number", value, what)
    return value


@_unary("$ln", inline=[Form([_POSITIVE], "{f}({0})", f=math.log)])
def ln(value: Value) -> Value:
    """The natural logarithm."""
    if is_nan(_positive(number(value), 28766)):
        return math.nan
    return pack(CONTEXT.ln(unpack(value))) if type(value) is Decimal128 else math.log(float(value))


@_unary("$log10", inline=[Form([_POSITIVE], "{f}({0})", f=math.log10)])
def log10(value: Value) -> Value:
    """The logarithm to base 10."""
    if is_nan(_positive(number(value), 28761)):
        return math.nan
    if type(value) is Decimal128:
        return _whole_if_so(CONTEXT.log10(unpack(value)))
    return math.log10(value)


@_binary("$log")
def log(value: Value, base: Value) -> Value:
    """The logarithm to a given base."""
    width = max(width_of(number(value, 28756)), width_of(number(base, 28757, "the base")))
    _positive(value, 28758)
    if to_python(_positive(base, 28759, "the base")) == 1:
        raise AggregationError(28759, "the base may not be 1")
    if is_nan(value) or is_nan(base):
        return math.nan
    if width == DECIMAL:
        is_direct = to_decimal(base) in (2, 10)  # the server has a function for each of these
        context = _GUARDED if is_direct else CONTEXT
        quotient = context.divide(*(context.ln(to_decimal(n)) for n in (value, base)))
        return _whole_if_so(quotient) if is_direct else pack(quotient)
    return math.log(float(value)) / math.log(float(base))


def _limit_of_power(base: Decimal, exponent: float) -> Decimal128:
    """An infinite or undefined power, by the rules for doubles."""
    # Only the side of 1 matters, which rounding to a double might lose.
    size = math.nan if base.is_nan() else 2.0 ** int(base.copy_abs().compare(1))
    limit = math.pow(-size if base.is_signed() else size, exponent)
    return inexact(Decimal(limit)) if limit else pack(Decimal((0, (0,), CONTEXT.Etiny())))


@_binary(
    "$pow",
    inline=[
        Form([FLOAT & "1e-9 < {0} < 1e15", REAL & "-16 < {0} < 16"], "{0} ** {1}"),
        Form([INT, NATURAL & "{0} < 32"], "{0} ** {1}", REAL),
    ],
)
def power(base: Value, exponent: Value) -> Value:
    """Raises to a power; integers give an integer if it fits."""
    width = max(width_of(number(base, 28762)), width_of(number(exponent, 28763, "the exponent")))
    if not is_true(base) and to_python(exponent) < 0:
        raise AggregationError(28764, "zero has no negative power")
    if width == DECIMAL:
        if not is_true(exponent):
            return pack(Decimal(1))
        if not to_decimal(exponent).is_finite():
            return _limit_of_power(to_decimal(base), float(to_python(exponent)))
        return inexact(CONTEXT.power(to_decimal(base), to_decimal(exponent)))
    if width < DOUBLE:
        if abs(base) <= 1:
            return integer(base ** (2 - exponent % 2) if exponent else 1, width)
        if 0 <= exponent < 64 and LONG_MIN <= base**exponent <= LONG_MAX:
            return integer(base**exponent, width)
    try:
        return math.pow(base, exponent)
    except ValueError:
        return math.nan
    except OverflowError:
        return -math.inf if base < 0 and float(exponent) % 2 else math.inf


def _bitwise(name: str, operation: Callable[[int, int], int], neutral: int) -> None:
    @_variadic(name, summary=f"Bitwise {name[4:].lower()}.", since=(6, 3))
    def combine(*operands: Value) -> Value:
        for operand in operands:
            if is_nullish(operand):
                return None
            if type(operand) not in INTEGER_TYPES:
                raise wrong_type(TYPE_MISMATCH, "an int or a long", operand)
        width = max(map(width_of, operands), default=0)
        return integer(reduce(operation, operands, neutral), width)


_bitwise("$bitAnd", operator.and_, -1)
_bitwise("$bitOr", operator.or_, 0)
_bitwise("$bitXor", operator.xor, 0)


@_unary("$bitNot", since=(6, 3))
def bit_not(value: Value) -> Value:
    """Bitwise not."""
    if type(number(value)) not in INTEGER_TYPES:
        raise wrong_type(TYPE_MISMATCH, "an int or a long", value)
    return integer(~value, width_of(value))
