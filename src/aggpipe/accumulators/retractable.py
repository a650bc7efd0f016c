"""Exact state for the accumulators whose terms can be taken back: sums, means and deviations."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from typing import Final

from aggpipe.values.numbers import INT, doubles_in
from aggpipe.values.totals import Total, scaled
from aggpipe.values.types import INT_MAX, INT_MIN, Document, Value

_ONE: Final = scaled(1)


def _packed(number: int) -> str:
    """An integer of any size as hexadecimal digits, and the zero bits that follow them."""
    zeros = (number & -number).bit_length() - 1 if number else 0
    return f"{number >> zeros:x}p{zeros}"


def _unpacked(text: str) -> int:
    digits, _, zeros = text.partition("p")
    return int(digits, 16) << int(zeros)


class Retractable(ABC):
    """One accumulator's state in one group, or a change to it."""

    @abstractmethod
    def add(self, values: list[Value], times: int) -> None:
        """With `times=-1` the values are taken back."""

    @abstractmethod
    def include(self, stored: Document) -> None:
        """Adds what another has stored."""

    @abstractmethod
    def stored(self) -> Document: ...

    @abstractmethod
    def result(self) -> Value: ...


class RetractableSum(Retractable):
    def __init__(self, finish: Callable[[Total], Value]) -> None:
        self._total, self._finish = Total(), finish

    def add(self, values: list[Value], times: int) -> None:
        total = self._total
        if set(map(type, values)) == {int} and min(values) >= INT_MIN and max(values) <= INT_MAX:
            total.counts[INT] += times * len(values)
            total.integers += times * sum(values)
        else:
            for value in values:
                total.add(value, times)

    def include(self, stored: Document) -> None:
        other = Total()
        other.counts = stored["counts"]
        other.integers, other.units = _unpacked(stored["integers"]), _unpacked(stored["doubles"])
        if "decimals" in stored:
            other.decimals = Decimal(stored["decimals"])
            other.exponents = Counter(dict(stored["exponents"]))
        if "specials" in stored:
            other.specials = Counter(dict(stored["specials"]))
        self._total.merge(other)

    def stored(self) -> Document:
        total = self._total
        stored: Document = {
            "counts": total.counts,
            "integers": _packed(total.integers),
            "doubles": _packed(total.units),
        }
        if exponents := sorted((+(total.exponents or Counter())).items()):
            stored |= {"decimals": str(total.decimals), "exponents": exponents}
        if specials := sorted((+(total.specials or Counter())).items()):
            stored["specials"] = specials
        return stored

    def result(self) -> Value:
        return self._finish(self._total)


class RetractableDeviation(Retractable):
    """The sums of the numbers and of their squares, as integers, so that nothing cancels."""

    def __init__(self, sample: bool) -> None:
        self._sample = sample
        self._count = self._specials = self._sum = self._squares = 0

    def add(self, values: list[Value], times: int) -> None:
        doubles = doubles_in(values)
        units = list(map(scaled, filter(math.isfinite, doubles)))
        self._count += times * len(doubles)
        self._specials += times * (len(doubles) - len(units))
        self._sum += times * sum(units)
        self._squares += times * sum(unit * unit for unit in units)

    def include(self, stored: Document) -> None:
        self._count += stored["count"]
        self._specials += stored["specials"]
        self._sum += _unpacked(stored["sum"])
        self._squares += _unpacked(stored["squares"])

    def stored(self) -> Document:
        sums = {"sum": _packed(self._sum), "squares": _packed(self._squares)}
        return {"count": self._count, "specials": self._specials, **sums}

    def result(self) -> Value:
        count = self._count
        if count <= self._sample:
            return None
        if self._specials:
            return math.nan
        spread = count * self._squares - self._sum**2
        try:
            return math.sqrt(max(spread, 0) / (count * (count - self._sample) * _ONE**2))
        except OverflowError:
            return math.inf
