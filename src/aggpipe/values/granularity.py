"""The series of round numbers that `$bucketAuto` can take its boundaries from."""

from __future__ import annotations

import decimal
import math
import operator
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Final

from bson import Decimal128

from aggpipe.errors import AggregationError, did_you_mean
from aggpipe.values import numbers
from aggpipe.values.decimals import CONTEXT, pack, to_decimal, unpack
from aggpipe.values.types import Value, brief

_ONE_WITH_ALL_DIGITS: Final = Decimal("1." + "0" * 33)


@dataclass(frozen=True)
class Rounder:
    """Moves a number, which is not negative or NaN, to a series. Zero and infinity stay put."""

    steps: Sequence[int] = ()  # of a decade, times any power of ten; none for the powers of two

    def round_up(self, value: Value) -> Value:
        """The least member of the series that is greater than the value."""
        return self._neighbour(value, up=True)

    def round_down(self, value: Value) -> Value:
        """The greatest member of the series that is less than the value."""
        return self._neighbour(value, up=False)

    def _neighbour(self, value: Value, *, up: bool) -> Value:
        """Members of decades are doubles, or decimals for a decimal."""
        if numbers.to_float(value) == 0 or numbers.to_python(value) == math.inf:
            return value
        if not self.steps:
            floor, ceiling = _log2(value)
            return _power_of_two(floor + 1 if up else ceiling - 1, value)

        if type(value) is Decimal128:
            with decimal.localcontext(CONTEXT):
                steps = [to_decimal(float(step)) for step in self.steps]
                return pack(_search(steps, unpack(value), Decimal(1), up))
        return _search(self.steps, float(value), 1.0, up)


def _search(steps: Sequence[Value], value: Value, scale: Value, up: bool) -> Value:
    """Scales by one factor of ten at a time, because the server's rounding errors show."""
    first, last = steps[0], steps[-1]
    # A value equal to a member belongs after it on the way up, and before it on the way down.
    is_before, place = (operator.lt, bisect_right) if up else (operator.le, bisect_left)
    while not is_before(value, last * scale):
        scale *= 10
    while is_before(value, first * scale):
        above = first * scale
        scale /= 10
        if not is_before(value, last * scale):  # between two decades
            return above if up else last * scale
    after = place(steps, value, key=lambda step: step * scale)
    return steps[after if up else after - 1] * scale


def _log2(value: Value) -> tuple[int, int]:
    """The floor and the ceiling of the logarithm. A double's is rounded first, as on the server."""
    if type(value) is float:
        return math.floor(math.log2(value)), math.ceil(math.log2(value))
    exact = Fraction(numbers.to_python(value))
    near = exact.numerator.bit_length() - exact.denominator.bit_length()
    power = Fraction(2) ** near
    return near - (exact < power), near + (exact > power)


def _power_of_two(exponent: int, like: Value) -> Value:
    """An integer where it fits, else a double, or a decimal for a decimal."""
    if type(like) is Decimal128:
        return pack(CONTEXT.multiply(CONTEXT.power(2, exponent), _ONE_WITH_ALL_DIGITS))
    if exponent >= sys.float_info.max_exp:
        return math.inf
    return numbers.integer(2**exponent) if exponent >= 0 else 2.0**exponent


def _steps(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split()))


_R20: Final = _steps(
    "100 112 125 140 160 180 200 224 250 280 315 355 400 450 500 560 630 710 800 900"
)
# The server's R40 lacks the standard's 335, and its R80 holds only the steps that R40 does not.
_R40_ONLY: Final = _steps(
    "106 118 132 150 170 190 212 236 265 300 375 425 475 530 600 670 750 850 950"
)
_R80: Final = _steps(
    "103 109 115 122 128 136 145 155 165 175 185 195 206 218 230 243 258 272 290 307 "
    "325 345 365 387 412 437 462 487 515 545 575 615 650 690 730 775 825 875 925 975"
)
_E24: Final = _steps("10 11 12 13 15 16 18 20 22 24 27 30 33 36 39 43 47 51 56 62 68 75 82 91")
# Equal ratios, but for one step that the standard rounds the other way.
_E192: Final = tuple(920 if i == 185 else round(100 * 10 ** (i / 192)) for i in range(192))

_ROUNDERS: Final = {
    "R5": Rounder((10, 16, 25, 40, 63)),
    "R10": Rounder(_R20[::2]),
    "R20": Rounder(_R20),
    "R40": Rounder(sorted(_R20 + _R40_ONLY)),
    "R80": Rounder(_R80),
    "1-2-5": Rounder((10, 20, 50)),
    "E6": Rounder(_E24[::4]),
    "E12": Rounder(_E24[::2]),
    "E24": Rounder(_E24),
    "E48": Rounder(_E192[::4]),
    "E96": Rounder(_E192[::2]),
    "E192": Rounder(_E192),
    "POWERSOF2": Rounder(),
}


def rounder(name: str) -> Rounder:
    """The series with a given name."""
    if name not in _ROUNDERS:
        hint = did_you_mean(name, _ROUNDERS)
        raise AggregationError(40257, f"unknown granularity {brief(name)}{hint}")
    return _ROUNDERS[name]
