"""The values of all groups in Python lists, for accumulators that have a builtin to call."""

from __future__ import annotations

import math
from itertools import accumulate, chain

from aggpipe.columns.base import Column
from aggpipe.columns.typed import READABLE_NUMBERS
from aggpipe.lazy import lazy
from aggpipe.values.types import NULLISH_TYPES, Value, present


class Runs:
    """A column with each group's rows together. Accumulators of one argument share it."""

    def __init__(self, column: Column, lengths: list[int]) -> None:
        self.column, self.lengths = column, lengths

    def split(self, items: list[Value]) -> list[list[Value]]:
        """A new list for each group, given an item for each row."""
        start = 0
        return [items[start : (start := end)] for end in accumulate(self.lengths)]

    @lazy
    def raw(self) -> list[list[Value]]:
        return self.split(self.column.raw())

    @lazy
    def canonical(self) -> list[list[Value]]:
        values = self.column.values()
        return self.raw if values is self.column.raw() else self.split(values)

    @lazy
    def present(self) -> list[list[Value]]:
        """Like `raw`, without null and missing."""
        if self.column.types.isdisjoint(NULLISH_TYPES):
            return self.raw
        return list(map(present, self.raw))

    @lazy
    def magnitude(self) -> float:
        """No number is larger than this. It is not finite if one is not, or is a decimal."""
        if not self.column.types <= READABLE_NUMBERS:
            return math.inf
        values = self.column.raw() if self.present is self.raw else chain(*self.present)
        try:
            return math.hypot(*values)  # one pass, where `min` and `max` take two slower ones
        except OverflowError:
            return math.inf
