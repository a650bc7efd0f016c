"""Abbreviated keys: a number for each tuple of a sorted block, in one stretch of memory.

In a large index, each tuple that a binary search compares costs two cache misses.
A search of the abbreviations leaves only the tuples that tie with the one sought.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from copy import copy
from decimal import Decimal
from math import inf
from operator import ne
from typing import Any, Final, Self, TypeAlias

Item: TypeAlias = tuple[Any, ...]

_BYTES: Final = 6  # that a double holds exactly


def _shared_length(one: Iterable[Any], other: Iterable[Any]) -> int:
    return [*map(ne, one, other), True].index(True)


class Abbreviations:
    """Those of one block. A greater item never has a lesser abbreviation."""

    __slots__ = ("_first", "_is_number", "_last", "_place", "_shared", "numbers")

    def __init__(self, block: list[Item]) -> None:
        # Whatever lies between two items shares their start, so what follows that is abbreviated.
        self._first, self._last = first, last = block[0], block[-1]
        self._place = place = _shared_length(first, last) % len(first)
        self._is_number = isinstance(first[place], int | float | Decimal)
        is_text = isinstance(first[place], str | bytes)
        self._shared = _shared_length(first[place], last[place]) if is_text else None
        self.numbers = array("d", map(self.of, block))

    def copy(self) -> Self:
        other = copy(self)
        other.numbers = self.numbers[:]
        return other

    def of(self, item: Item) -> float:
        if not self._first < item < self._last:
            return inf if item > self._first else -inf
        if self._is_number:
            return float(item[self._place])
        if self._shared is None:
            return 0
        text = item[self._place][self._shared : self._shared + _BYTES]
        data = text.encode(errors="surrogatepass")[:_BYTES] if type(text) is str else text
        return float(int.from_bytes(data.ljust(_BYTES, b"\0")))

    def position(self, block: list[Item], item: Item) -> int:
        """That of the block's first item that is not less."""
        number = self.of(item)
        start = bisect_left(self.numbers, number)
        return bisect_left(block, item, start, bisect_right(self.numbers, number, start))
