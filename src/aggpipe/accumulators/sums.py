"""`$sum`, `$avg` and `$count`."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, Final

import numpy as np
from bson import Int64

from aggpipe.accumulators.base import (
    Accumulator,
    Aggregate,
    Groups,
    accumulator,
    grown,
    runs_by_group,
)
from aggpipe.accumulators.frames import Frames
from aggpipe.accumulators.over_arrays import declare_over_array
from aggpipe.accumulators.retractable import RetractableSum
from aggpipe.accumulators.runs import Runs
from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import ARRAY, IS_GIVEN
from aggpipe.columns.base import Array, Column, Constant, ObjectColumn, Rows
from aggpipe.columns.documents import Record
from aggpipe.columns.mixed import mixed_numbers
from aggpipe.columns.typed import EXACT_IN_DOUBLE, NULL, Numbers, mask_of
from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Expression, Literal
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.numbers import DOUBLE, INT, LONG, integer
from aggpipe.values.totals import Total, scaled
from aggpipe.values.types import INT_MAX, INT_MIN, INTEGER_TYPES, Value, present

_TAME: Final = 1e290  # doubles below this can be split and summed without overflow
_SAFE_INTEGER: Final = 2**62
_TOTAL_BYTES: Final = 600


def exact_parts(doubles: Array, largest: float = 0.0) -> Iterator[Array]:
    """Splits tame doubles into arrays that add up to them, and that each sum without rounding.

    None of them is of more than the `largest` magnitude, if that is given.
    """
    headroom = len(doubles).bit_length() + 1
    while largest := largest or max(doubles.max(initial=0.0), -doubles.min(initial=0.0)):
        for _ in range(2):  # which is usually all that it takes
            # Adding and removing a large power of two keeps the bits that all share a grid.
            anchor = math.ldexp(1.0, math.frexp(largest)[1] + headroom)
            part = doubles + anchor
            part -= anchor
            yield part
            if (part == doubles).all():
                return
            doubles, largest = doubles - part, math.ulp(anchor)
        largest = 0.0


def two_sum(left: Array, right: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what rounding lost."""
    total = left + right
    from_right = total - left
    return total, (left - (total - from_right)) + (right - from_right)


class Sum(Accumulator):
    """Holds what it can in arrays, as integers and as pairs of doubles; the rest in `Total`s."""

    def __init__(self, mean: bool = False) -> None:
        self._mean = mean
        self._high, self._low = np.zeros(0), np.zeros(0)
        self._integers, self._counts = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._widths = np.zeros(0, np.uint8)
        self._integer_bound = 0
        self._rest: dict[int, Total] = defaultdict(Total)

    def _grow(self, count: int) -> None:
        if count > len(self._high):
            self._high, self._low = grown(self._high, count), grown(self._low, count)
            self._integers, self._counts = grown(self._integers, count), grown(self._counts, count)
            self._widths = grown(self._widths, count)

    def nbytes(self) -> int:
        return 33 * len(self._high) + _TOTAL_BYTES * len(self._rest)

    def update(self, values: Column, groups: Groups) -> None:
        self._grow(groups.count)
        weight = values.value if isinstance(values, Constant) and not self._mean else None
        if type(weight) is int and abs(weight) <= INT_MAX:
            self._make_room(abs(weight) * values.size)
            groups.add_sizes(self._integers, weight)
        elif (mostly := mixed_numbers(values)) and self._add_numbers(mostly.numbers, groups):
            self._add_objects(mostly.others.values(), groups.take(mostly.rows))
        elif not ((numbers := values.view(Numbers)) and self._add_numbers(numbers, groups)):
            self._add_objects(values.values(), groups)

    def _add_objects(self, values: list[Value], groups: Groups) -> None:
        rest, ids = ObjectColumn(values), groups.ids
        if not rest.types.isdisjoint(Numbers.holds):
            plain = mask_of([type(v) in Numbers.holds and abs(v) <= INT_MAX for v in values])
            if len(rows := plain.nonzero()[0]):
                self.update(rest.gather(rows), groups.take(rows))
            rest, ids = rest.gather(rows := (~plain).nonzero()[0]), ids[rows]
        for group, run in zip(*runs_by_group(rest, ids)) if rest.size else ():
            self._rest[group].add_all(run)

    def _add_numbers(self, numbers: Numbers, groups: Groups) -> bool:
        if numbers.integer_bound * numbers.size > _SAFE_INTEGER:
            return False
        if not numbers.is_float:
            self._add_integers(numbers.data, numbers.integer_bound, groups)
        elif not numbers.magnitude < _TAME:
            return False
        elif numbers.uniform and numbers.top == DOUBLE:
            self._add_doubles(numbers.data, groups, numbers.magnitude)
        else:
            self._add_mixed(numbers, groups)
        if numbers.top:
            self._widen(numbers, groups)
        if self._mean:
            groups.add_sizes(self._counts)
            if numbers.gaps is not None:
                np.subtract.at(self._counts, groups.ids[numbers.gaps], 1)
        return True

    def _add_mixed(self, numbers: Numbers, groups: Groups) -> None:
        """The rarer of integers and doubles are picked out, and count as zero among the others."""
        is_integer, bound = numbers.row_tags() <= LONG, numbers.integer_bound
        few_integers = 2 * np.count_nonzero(is_integer) < numbers.size
        rows, most = (is_integer == few_integers).nonzero()[0], numbers.data.copy()
        most[rows] = 0.0
        parts = [(most, groups), (numbers.data[rows], groups.take(rows))]
        doubles, (integers, owners) = parts if few_integers else reversed(parts)
        self._add_doubles(*doubles)
        self._add_integers(integers.astype(np.int64), bound, owners)

    def _widen(self, numbers: Numbers, groups: Groups) -> None:
        widest = min(numbers.top, DOUBLE)
        if groups.count <= numbers.size and self._widths[: groups.count].min() >= widest:
            return
        tags = numbers.row_tags()
        rows = (tags - np.uint8(1) < DOUBLE).nonzero()[0]  # the longs and doubles
        np.maximum.at(self._widths, groups.ids[rows], tags[rows])

    def _make_room(self, increase: int) -> None:
        """Makes sure that no group's integer can overflow when it grows by this much."""
        if self._integer_bound + increase > _SAFE_INTEGER:
            for group in self._integers.nonzero()[0].tolist():
                self._rest[group].integers += int(self._integers[group])
            self._integers[:], self._integer_bound = 0, 0
        self._integer_bound += increase

    def _add_integers(self, integers: Array, bound: int, groups: Groups) -> None:
        self._make_room(bound * len(integers))
        np.add.at(self._integers, groups.ids, integers)

    def _add_doubles(self, doubles: Array, groups: Groups, largest: float = 0.0) -> None:
        index, places, length = groups.local
        high, low = self._high[index], self._low[index]
        if id(doubles) not in groups.shared:  # as with $sum and $avg of one field
            parts = exact_parts(doubles, largest)
            sums = [np.bincount(places, p, length) if length > 1 else p.sum() for p in parts]
            groups.shared[id(doubles)] = sums, doubles
        for part in groups.shared[id(doubles)][0]:
            high, lost = two_sum(high, part)
            low = low + lost
        self._high[index], self._low[index] = two_sum(high, low)

    def state(self, count: int) -> tuple[Rows, Column]:
        self._grow(count)
        fields: dict[str, Column] = {
            "high": Numbers(self._high[:count], DOUBLE),
            "low": Numbers(self._low[:count], DOUBLE),
            "integers": Numbers(self._integers[:count], LONG),
            "counts": Numbers(self._counts[:count], LONG),
            "widths": Numbers(self._widths[:count]),
        }
        if self._rest:
            fields["rest"] = ObjectColumn([self._rest.get(group) for group in range(count)])
        return np.arange(count), Record(fields, count)

    def merge(self, state: Column, groups: Groups) -> None:
        self._grow(groups.count)
        high, low, integers, counts, widths = (
            _data(state.field(name)) for name in ("high", "low", "integers", "counts", "widths")
        )
        self._add_doubles(high, groups)
        self._add_doubles(low, groups)
        self._make_room(int(np.abs(integers).max(initial=0)))  # a state has one row for each group
        self._integers[groups.ids] += integers
        self._counts[groups.ids] += counts
        np.maximum.at(self._widths, groups.ids, widths)
        if Total in (rest := state.field("rest")).types:
            for group, total in zip(groups.ids.tolist(), rest.raw()):
                if total is not None:
                    self._rest[group].merge(total)

    def finish(self, count: int) -> Column:
        self._grow(count)
        integers = self._integers[:count]
        widths = self._widths[:count]
        counts = self._counts[:count]
        data: Array
        if self._mean or widths.max(initial=0) == DOUBLE:
            total, lost = two_sum(self._high[:count], integers.astype(np.float64))
            data = total + (lost + self._low[:count])
            awkward = (np.abs(integers) >= EXACT_IN_DOUBLE).nonzero()[0].tolist()
            data[awkward] = 0
        else:
            data, awkward = integers, []
        if self._mean:
            data = data / np.maximum(counts, 1)
            widths = np.where(counts, DOUBLE, NULL).astype(np.uint8)
        uniform = count and widths.min() == widths.max()
        column = Numbers(data, widths[0] if uniform else widths).settled()
        assert column is not None
        if not (awkward or self._rest):
            return column
        results = column.raw()
        for group in {*awkward, *self._rest}:
            exact = self._total(group)
            results[group] = exact.mean() if self._mean else exact.sum()
        return ObjectColumn(results)

    def _total(self, group: int) -> Total:
        total = Total()
        total.counts[self._widths[group]] = int(self._counts[group]) if self._mean else 1
        total.integers = int(self._integers[group])
        total.units = scaled(self._high[group]) + scaled(self._low[group])
        if group in self._rest:
            total.merge(self._rest[group])
        return total


def _data(column: Column) -> Array:
    numbers = column.view(Numbers)
    assert numbers is not None
    return numbers.data


def _plain_total(values: list[Value]) -> Value:
    """The exact sum of modest numbers other than decimals, or None if there is anything else."""
    has_double = has_long = False
    for value in values:
        if type(value) is float:
            has_double = True
        elif type(value) is not int or value > 1073741823 or value < -1073741823:
            if type(value) not in INTEGER_TYPES or value.bit_length() > 44:
                return _plain_total(present(values)) if value is None else None
            has_long = has_long or type(value) is Int64 or not INT_MIN <= value <= INT_MAX
    if not has_double:
        total = sum(values)
        return total if INT_MIN <= total <= INT_MAX and not has_long else integer(total, LONG)
    try:
        return math.fsum(values) + 0.0
    except (OverflowError, ValueError):
        return None


def _plain_mean(values: list[Value]) -> float | None:
    for value in values:
        if type(value) not in Numbers.holds or not -1e13 < value < 1e13:
            return _plain_mean(present(values)) if value is None else None
    return (math.fsum(values) + 0.0) / len(values) if values else None


def _sum_of(values: list[Value], _: object) -> Value:
    total = _plain_total(values := present(values))
    return Total(values).sum() if total is None else total


def _mean_of(values: list[Value], _: object) -> Value:
    mean = _plain_mean(values := present(values))
    return Total(values).mean() if mean is None and values else mean


def _sums_exactly(numbers: Numbers) -> bool:
    return numbers.integer_bound * numbers.size < EXACT_IN_DOUBLE and numbers.magnitude < _TAME


def _slide(mean: bool, values: Column, frames: Frames, env: Env) -> Column:
    numbers = values.view(Numbers)
    if not (numbers and _sums_exactly(numbers)):
        return ObjectColumn(list(_sliding_totals(values.values(), frames, mean)))
    if numbers.is_float:
        high, low = np.zeros(values.size), np.zeros(values.size)
        for part in exact_parts(numbers.data):
            high, lost = two_sum(high, frames.sums(part))
            low += lost
        totals = high + low
    else:
        totals = frames.sums(numbers.data)
    tags: Any = INT
    if mean:
        counts = frames.lengths - (0 if numbers.gaps is None else frames.sums(numbers.gaps))
        totals = totals / np.maximum(counts, 1)
        tags = np.where(counts, DOUBLE, NULL).astype(np.uint8)
    elif numbers.top:
        widths = (DOUBLE,) if frames.slide else (DOUBLE, LONG)
        has = [frames.sums(numbers.row_tags() == width) > 0 for width in widths]
        tags = np.select(has, widths, INT).astype(np.uint8)
    result = Numbers(totals, tags).settled()
    assert result is not None
    return result


def _frame_result(total: Total, mean: bool, slides: bool) -> Value:
    """A sliding sum of longs is an int if it fits."""
    result = total.mean() if mean else total.sum()
    return integer(result) if slides and type(result) is Int64 else result


def _frame_total(mean: bool, values: list[Value], left: list[Value] | None) -> Value:
    total = Total([*values, *(left or ())])
    for value in left or ():
        total.remove(value, keep_scale=True)
    return _frame_result(total, mean, left is not None)


def _sliding_totals(values: list[Value], frames: Frames, mean: bool) -> Iterator[Value]:
    total = Total()
    for is_first, (entering, leaving) in zip(frames.is_first.tolist(), frames.moves()):
        if is_first:
            total, leaving = Total(), range(0)
        for row in leaving:
            total.remove(values[row], keep_scale=True)
        for row in entering:
            total.add(values[row])
        yield _frame_result(total, mean, frames.slide)


def _suits_fsum(runs: Runs) -> bool:
    """Whether no sum can overflow, and each integer is exact as a double."""
    return runs.magnitude < (_TAME if runs.column.types == {float} else EXACT_IN_DOUBLE)


def _builtin_sum(runs: Runs) -> list[Value] | None:
    column = runs.column
    if isinstance(column, Constant) and type(column.value) is int and column.value == 1:
        return runs.lengths.copy()
    if not _suits_fsum(runs):
        return None
    has_long = Int64 in column.types or runs.magnitude > INT_MAX
    if not (has_long or float in column.types) and runs.magnitude**2 * column.size < INT_MAX**2:
        return list(map(sum, runs.present))
    whole = _plain_total if has_long else lambda run: integer(sum(run))
    # The server's sum is never -0.0.
    totals = [math.fsum(r) + 0.0 if float in map(type, r) else whole(r) for r in runs.present]
    return None if None in totals else totals


def _builtin_mean(runs: Runs) -> list[Value] | None:
    if not _suits_fsum(runs):
        return None
    return [(math.fsum(run) + 0.0) / len(run) if run else None for run in runs.present]


def _summing(argument: Expression, mean: bool = False) -> Aggregate:
    return Aggregate(
        argument,
        lambda _: Sum(mean),
        _mean_of if mean else _sum_of,
        _builtin_mean if mean else _builtin_sum,
        slide=partial(_slide, mean),
        reduce_frame=partial(_frame_total, mean),
        retractable=lambda: RetractableSum(Total.mean if mean else Total.sum),
        ignores_order=True,
    )


def _declare(name: str, mean: bool) -> None:
    summary = f"The {'mean' if mean else 'sum'} of the numbers; other values are ignored."
    reduce, plain = (_mean_of, _plain_mean) if mean else (_sum_of, _plain_total)
    form = Form([ARRAY], "{f}({0})", IS_GIVEN, f=plain)
    declare_over_array(name, summary, reduce, lambda _: Sum(mean), gives_plain=True, inline=[form])

    @accumulator(name, summary)
    def parse(spec: Value, scope: Scope) -> Aggregate:
        return _summing(parse_expression(spec, scope), mean)


_declare("$sum", mean=False)
_declare("$avg", mean=True)


@accumulator("$count", since=(5, 0))
def parse_count(spec: Value, scope: Scope) -> Aggregate:
    """The number of documents."""
    if spec != {}:
        raise AggregationError(TYPE_MISMATCH, "takes no argument: write {$count: {}}")
    return _summing(Literal(1))
