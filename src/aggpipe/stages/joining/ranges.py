"""Finds the documents whose values lie beyond given bounds, without a look at each."""

from __future__ import annotations

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Final, NamedTuple

from aggpipe.codegen.operands import Operand
from aggpipe.errors import AggregationError
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Expression
from aggpipe.runtime.stage import Pipeline
from aggpipe.values.order import Key
from aggpipe.values.types import Document, Value

_FAN_BITS: Final = 4


class Inequality(NamedTuple):
    """The foreign side must be at least the local side or, unless `is_lower`, at most that."""

    local: Expression
    foreign: Expression
    is_lower: bool
    is_strict: bool
    is_exact: bool  # it is the whole of its clause, rather than only implied by that


class Leading(NamedTuple):
    """After its one inequality, a join keeps only the first matches, as an as-of join does."""

    limit: int
    sort: Pipeline  # which puts all the foreign documents in that order; empty for their own


class LocalBounds(Expression):
    """The local sides of some inequalities, or None if one fails, which its filter may spare."""

    def __init__(self, ranges: Sequence[Inequality]) -> None:
        self._sides = [each.local for each in ranges]
        super().__init__(*self._sides)

    def value(self, document: Document, env: Env) -> Value:
        try:
            return [side.value(document, env) for side in self._sides]
        except AggregationError:
            return None

    def emit(self, b: Emitter) -> Operand:
        name = b.local()
        with b.block("try:"):
            b.line(f"{name} = [{', '.join([s.emitted(b).settled(b) for s in self._sides])}]")
        b.line(f"except AggregationError: {name} = None")
        return Operand(name, is_canonical=True)


class LeadingIndex:
    """Finds the first rows that are beyond one bound, by the extreme of all rows up to each."""

    def __init__(self, keys: list[Key], inequality: Inequality, count: int) -> None:
        self._keys, self._count = keys, count
        self._reach = list(accumulate(keys, max if inequality.is_lower else min))
        tests = (operator.ge, operator.gt) if inequality.is_lower else (operator.le, operator.lt)
        self._passes = tests[inequality.is_strict]

    def rows(self, bounds: Sequence[Key]) -> list[int]:
        keys, passes, (bound,) = self._keys, self._passes, bounds
        start = bisect_left(self._reach, True, key=lambda extreme: passes(extreme, bound))
        passing = (row for row in range(start, len(keys)) if passes(keys[row], bound))
        return list(islice(passing, self._count))


class RangeIndex:
    """Rows in the order of their first value, with the extremes of ever larger blocks of them."""

    def __init__(self, columns: Sequence[list[Key]], are_lower: Sequence[bool]) -> None:
        self._rows = sorted(range(len(columns[0])), key=columns[0].__getitem__)
        self._bounds = []
        for column, is_lower in zip(columns, are_lower):
            keys, extreme = [column[row] for row in self._rows], max if is_lower else min
            # The largest so far, or the smallest from there on. Both ascend, so can be bisected.
            step = 1 if is_lower else -1
            reach, levels = list(accumulate(keys[::step], extreme))[::step], [keys]
            while len(keys) > 1:
                starts = range(0, len(keys), 1 << _FAN_BITS)
                levels.append(keys := [extreme(keys[n : n + (1 << _FAN_BITS)]) for n in starts])
            self._bounds.append((is_lower, reach, levels))

    def rows(self, bounds: Sequence[Key]) -> list[int]:
        """The rows that are within all the bounds or on them, in their first order."""
        start, end = 0, len(self._rows)
        for (is_lower, reach, _), bound in zip(self._bounds, bounds):
            if is_lower:
                start = max(start, bisect_left(reach, bound))
            else:
                end = min(end, bisect_right(reach, bound))
        if start >= end:
            return []
        level = ((end - start).bit_length() - 1) // _FAN_BITS
        blocks: Sequence[int] = range(
            start >> level * _FAN_BITS, ((end - 1) >> level * _FAN_BITS) + 1
        )
        while True:
            for (is_lower, _, levels), bound in zip(self._bounds, bounds):
                extremes, reaches = levels[level], operator.ge if is_lower else operator.le
                blocks = [block for block in blocks if reaches(extremes[block], bound)]
            if not level:
                return sorted([self._rows[place] for place in blocks])
            level -= 1
            count = len(levels[level])
            blocks = [
                n for b in blocks for n in range(b << _FAN_BITS, min(b + 1 << _FAN_BITS, count))
            ]
