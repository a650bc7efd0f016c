"""Exact running sums, which can be merged and taken back."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Final

from bson import Decimal128

from aggpipe._compat import decimal_words
from aggpipe.values.decimals import CONTEXT, EXACT, pack, to_precise_decimal, unpack
from aggpipe.values.numbers import DECIMAL, DOUBLE, INT, LONG, integer, width_of
from aggpipe.values.types import NUMBER_TYPES, Value, converted

_SCALE: Final = 1074  # every finite double is a whole multiple of 2 ** -1074


def scaled(number: float) -> int:
    """A finite double or an integer as a whole number of the smallest doubles."""
    numerator, denominator = number.as_integer_ratio()
    return numerator << _SCALE + 1 - denominator.bit_length()


def _unscaled(units: int) -> float:
    try:
        return units / (1 << _SCALE)
    except OverflowError:
        return math.inf if units > 0 else -math.inf


class Total:
    """The sum of BSON numbers, rounded only when read, so the order of the terms never shows."""

    __slots__ = ("counts", "decimals", "exponents", "integers", "specials", "units")

    def __init__(self, values: Iterable[Value] = ()) -> None:
        self.counts = [0, 0, 0, 0]  # of the terms of each width
        self.integers = 0
        self.units = 0  # the finite doubles, scaled
        self.decimals = Decimal(0)
        self.exponents: Counter[int] | None = None  # of the decimal terms: the sum has the least
        self.specials: Counter[str] | None = None  # of "nan", "inf" and "-inf"
        self.add_all(values)

    def add_all(self, values: Iterable[Value]) -> None:
        """Decimals that differ only in their low 64 bits, as prices do, are added as integers."""
        alike: dict[int, list[int]] = defaultdict(list)
        for value in values:
            if type(value) is Decimal128:
                high, low = decimal_words(value)
                alike[high].append(low)
            else:
                self.add(value)
        for high, lows in alike.items():
            base = Decimal128((high, 0))  # type: ignore[arg-type]
            self.add(base, len(lows))
            sign, _, exponent = unpack(base).as_tuple()
            if high >> 61 & 3 != 3:  # which marks the values whose low bits do not count
                rest = Decimal(-sum(lows) if sign else sum(lows)).scaleb(int(exponent), EXACT)
                self.decimals = EXACT.add(self.decimals, rest)

    @property
    def count(self) -> int:
        return sum(self.counts)

    def add(self, value: Value, times: int = 1) -> None:
        """Adds a number, or with `times=-1` takes it back. Other types are ignored."""
        if type(value) not in NUMBER_TYPES and type(value := converted(value)) not in NUMBER_TYPES:
            return
        width = width_of(value)
        self.counts[width] += times
        if width <= LONG:
            self.integers += value * times
        elif width == DOUBLE and math.isfinite(value):
            self.units += scaled(value) * times
        elif width == DOUBLE:
            self._count_special(str(value), times)
        elif isinstance(exponent := (exact := unpack(value)).as_tuple().exponent, int):
            self.decimals = EXACT.fma(exact, times, self.decimals)
            self._count_exponent(exponent, times)
        else:
            self._count_special("nan" if exact.is_nan() else str(float(exact)), times)

    def remove(self, value: Value, keep_scale: bool = False) -> None:
        """Takes a term back. With `keep_scale` its decimal places stay, as in a running total."""
        exponents = self.exponents.copy() if keep_scale and self.exponents else None
        self.add(value, -1)
        self.exponents = exponents or self.exponents

    def _count_special(self, name: str, times: int) -> None:
        self.specials = self.specials or Counter()
        self.specials[name] += times

    def _count_exponent(self, exponent: int, times: int) -> None:
        self.exponents = self.exponents or Counter()
        self.exponents[exponent] += times

    def merge(self, other: Total) -> None:
        self.counts = [ours + theirs for ours, theirs in zip(self.counts, other.counts)]
        self.integers += other.integers
        self.units += other.units
        self.decimals = EXACT.add(self.decimals, other.decimals)
        for name, times in (other.specials or {}).items():
            self._count_special(name, times)
        for exponent, times in (other.exponents or {}).items():
            self._count_exponent(exponent, times)

    def sum(self) -> Value:
        """In the widest type among the terms, or a wider one if it must be."""
        if self.counts[DECIMAL]:
            return pack(self._as_decimal())
        if self.counts[DOUBLE]:
            return self._as_float()
        return integer(self.integers, LONG if self.counts[LONG] else INT)

    def mean(self) -> float | Decimal128 | None:
        if self.counts[DECIMAL]:
            return pack(CONTEXT.divide(CONTEXT.plus(self._as_decimal()), self.count))
        return self._as_float() / self.count if self.count else None

    def _special(self) -> float:
        """NaN or an infinity if such terms decide the sum, else zero."""
        return sum(float(name) for name, times in (self.specials or {}).items() if times)

    def _as_float(self) -> float:
        return self._special() or _unscaled(self.units + (self.integers << _SCALE))

    def _as_decimal(self) -> Decimal:
        if special := self._special():
            return Decimal.from_float(special)
        least = min((e for e, times in (self.exponents or {}).items() if times), default=0)
        decimals = EXACT.quantize(self.decimals, Decimal((0, (1,), least)))
        if not self.units:
            return EXACT.add(decimals, self.integers)
        units = self.units + (self.integers << _SCALE)
        rounded = _unscaled(units)
        residue = _unscaled(units - scaled(rounded)) if math.isfinite(rounded) else 0.0
        others = CONTEXT.add(to_precise_decimal(rounded), to_precise_decimal(residue))
        return EXACT.add(decimals, others)
