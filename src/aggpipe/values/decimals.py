"""Decimal128 as Python's Decimal, and back."""

from __future__ import annotations

import decimal
import math
from decimal import Decimal
from typing import Final

from bson import Decimal128

from aggpipe._compat import decimal_words
from aggpipe.values.types import Value

CONTEXT: Final = decimal.Context(
    prec=34, rounding=decimal.ROUND_HALF_EVEN, Emin=-6143, Emax=6144, clamp=1, traps=[]
)
# Wide enough to hold any sum or remainder of two Decimal128 values without rounding.
EXACT: Final = decimal.Context(prec=13_000, Emin=-999_999, Emax=999_999, traps=[])

_BIAS, _COEFFICIENT_BITS = 6176, 113


def unpack(number: Decimal128) -> Decimal:
    """The same as `number.to_decimal()`, several times faster for finite numbers."""
    high, low = decimal_words(number)
    bits = high << 64 | low
    if bits >> 125 & 3 == 3:
        return number.to_decimal()
    exponent = (bits >> _COEFFICIENT_BITS & 0x3FFF) - _BIAS
    magnitude = Decimal(bits & (1 << _COEFFICIENT_BITS) - 1).scaleb(exponent, EXACT)
    return magnitude.copy_negate() if bits >> 127 else magnitude


def pack(number: Decimal) -> Decimal128:
    """Rounds to 34 digits."""
    if number.is_nan():
        return Decimal128("NaN")
    number = CONTEXT.create_decimal(number)
    sign, _, exponent = number.as_tuple()
    if not isinstance(exponent, int):
        return Decimal128(number)
    coefficient = int(number.copy_abs().scaleb(-exponent, EXACT))
    bits = sign_and_exponent(sign, exponent) << 64 | coefficient
    return Decimal128((bits >> 64, bits & (1 << 64) - 1))  # type: ignore[arg-type]


def sign_and_exponent(sign: int, exponent: int) -> int:
    """The high word of a `Decimal128` whose digits all fit the low one."""
    return sign << 63 | (exponent + _BIAS) << _COEFFICIENT_BITS - 64


def to_decimal(number: Value) -> Decimal:
    """Any number as a decimal. A double keeps exactly 15 digits, as in the server's arithmetic."""
    if type(number) is Decimal128:
        return unpack(number)
    if type(number) is float and number and math.isfinite(number):
        return Decimal(f"{number:.14e}")
    return Decimal.from_float(number)


def to_precise_decimal(number: Value) -> Decimal:
    """Any number as a decimal. A double keeps up to 34 digits."""
    if type(number) is Decimal128:
        return unpack(number)
    return CONTEXT.create_decimal(Decimal.from_float(number))


def parse_decimal(text: str) -> Decimal128:
    """The same as `Decimal128(text)`, several times faster for a short, plain number."""
    whole, _, fraction = text.partition(".")
    if not (len(text) < 19 and text.isascii() and (digits := whole + fraction).isdigit()):
        return Decimal128(text)
    return Decimal128(((_BIAS - len(fraction)) << _COEFFICIENT_BITS - 64, int(digits)))  # type: ignore[arg-type]
