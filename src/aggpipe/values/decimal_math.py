"""Circular and hyperbolic functions of decimals, which Python's `decimal` lacks.

Each takes a Decimal128's value, within the function's domain and not NaN, and returns more correct
digits than a Decimal128 holds.
"""

from __future__ import annotations

import decimal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cache, wraps
from itertools import count
from typing import Final

# Twice 34 digits and a margin, because a subtraction may cancel as many as the argument has.
_WORKING: Final = decimal.Context(prec=80, traps=[])
_NEGLIGIBLE: Final = Decimal("1E-25")  # below it, the second term of each series is out of sight


@contextmanager
def _precisely() -> Iterator[None]:
    """Makes Python's operators use the working precision, whatever the caller's context is."""
    with decimal.localcontext(_WORKING):
        yield


def _odd(of_positive: Callable[[Decimal], Decimal]) -> Callable[[Decimal], Decimal]:
    """Extends to all numbers a function that is symmetric about zero, and has slope 1 there."""

    @wraps(of_positive)
    @_precisely()
    def of_any(x: Decimal) -> Decimal:
        return x if abs(x) < _NEGLIGIBLE else of_positive(abs(x)).copy_sign(x)

    return of_any


@cache
def _pi(digits: int) -> Decimal:
    """By the arithmetic-geometric mean, which doubles the correct digits at each step."""
    with decimal.localcontext(_WORKING, prec=digits + 10):
        arithmetic, geometric, area = Decimal(1), Decimal("0.5").sqrt(), Decimal("0.25")
        for step in range(digits.bit_length()):
            area -= 2**step * ((arithmetic - geometric) / 2) ** 2
            arithmetic, geometric = (arithmetic + geometric) / 2, (arithmetic * geometric).sqrt()
        return (arithmetic + geometric) ** 2 / (4 * area)


def _right_angle() -> Decimal:
    return _pi(_WORKING.prec) / 2


def _sine(x: Decimal, quarter_turns: int = 0) -> Decimal:
    """The sine of an angle plus some quarter turns."""
    # Taking whole turns from a huge angle needs a digit of pi for each of the angle's own.
    digits = 1 << (max(x.adjusted(), 0) + _WORKING.prec).bit_length()
    with decimal.localcontext(prec=digits):
        quarter = _pi(digits) / 2
        turns = (x / quarter).to_integral_value()
        rest = x - turns * quarter
        quadrant = (int(turns % 4) + quarter_turns) % 4
    factor = -rest * rest
    total = term = Decimal(1) if quadrant % 2 else +rest
    for power in count(3 - quadrant % 2, 2):
        term *= factor / (power * (power - 1))
        if total + term == total:
            break
        total += term
    return -total if quadrant >= 2 else total


@_precisely()
def sin(x: Decimal) -> Decimal:
    """The sine."""
    return _sine(x)


@_precisely()
def cos(x: Decimal) -> Decimal:
    """The cosine."""
    return _sine(x, 1)


@_precisely()
def tan(x: Decimal) -> Decimal:
    """The tangent."""
    return _sine(x) / _sine(x, 1)


@_odd
def asin(x: Decimal) -> Decimal:
    """The angle with a given sine."""
    return atan(x / (1 - x * x).sqrt())


@_precisely()
def acos(x: Decimal) -> Decimal:
    """The angle with a given cosine."""
    return 2 * atan(((1 - x) / (1 + x)).sqrt())


@_odd
def atan(x: Decimal) -> Decimal:
    """The angle with a given tangent."""
    if x > 1:
        return _right_angle() - atan(1 / x)
    if x > Decimal("0.1"):  # halving the angle shortens the series
        return 2 * atan(x / (1 + (1 + x * x).sqrt()))
    total = term = x
    for power in count(3, 2):
        term *= -x * x
        if total + term == total:
            break
        total += term / power
    return total


@_precisely()
def atan2(y: Decimal, x: Decimal) -> Decimal:
    """The angle of the point (x, y), from -pi to pi."""
    slope = Decimal(0) if not y else Decimal(1) if abs(y) == abs(x) else abs(y / x)
    angle = 2 * _right_angle() - atan(slope) if x.is_signed() else atan(slope)
    return angle.copy_sign(y)


@_odd
def sinh(x: Decimal) -> Decimal:
    """The hyperbolic sine."""
    growth = x.exp()
    return (growth - 1 / growth) / 2


@_precisely()
def cosh(x: Decimal) -> Decimal:
    """The hyperbolic cosine."""
    growth = abs(x).exp()
    return (growth + 1 / growth) / 2


@_odd
def tanh(x: Decimal) -> Decimal:
    """The hyperbolic tangent."""
    return 1 - 2 / ((2 * x).exp() + 1)


@_odd
def asinh(x: Decimal) -> Decimal:
    """The inverse hyperbolic sine."""
    return (x + (x * x + 1).sqrt()).ln()


@_precisely()
def acosh(x: Decimal) -> Decimal:
    """The inverse hyperbolic cosine."""
    return (x + (x * x - 1).sqrt()).ln()


@_odd
def atanh(x: Decimal) -> Decimal:
    """The inverse hyperbolic tangent."""
    return ((1 + x) / (1 - x)).ln() / 2
