"""The accumulators of `$group` over sliding frames. None of them reads a frame twice."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, Final, TypeAlias

import numpy as np
from bson import Int64

from aggpipe.accumulators.base import ACCUMULATORS, Aggregate, Groups, parse_aggregate
from aggpipe.accumulators.selection import Ranking, check_n
from aggpipe.accumulators.statistics import as_doubles
from aggpipe.accumulators.sums import exact_parts, is_tame, two_sum
from aggpipe.columns.arrays import Arrays, spans
from aggpipe.columns.base import Array, Column, Constant, ObjectColumn, Rows
from aggpipe.columns.combine import interleave, nullish
from aggpipe.columns.ranks import sorted_rows
from aggpipe.columns.typed import EXACT_IN_DOUBLE, NULL, Numbers
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env
from aggpipe.stages.windows.base import Partitions, WindowCall, WindowFunction, window_function
from aggpipe.stages.windows.bounds import Frames, parse_bounds
from aggpipe.values.numbers import DOUBLE, INT, LONG, integer
from aggpipe.values.order import Order
from aggpipe.values.totals import Total
from aggpipe.values.types import MISSING, Value

Slider: TypeAlias = Callable[[Column, Frames, Aggregate, Env, Order], Column]
_ELEMENT_BYTES: Final = 24


def _sum(values: Column, frames: Frames, *_: object, mean: bool = False) -> Column:
    numbers = values.view(Numbers)
    exact = (
        numbers and numbers.integer_bound * numbers.size < EXACT_IN_DOUBLE and is_tame(numbers.data)
    )
    if numbers is None or not exact:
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
        totals, tags = (
            totals / np.maximum(counts, 1),
            np.where(counts, DOUBLE, NULL).astype(np.uint8),
        )
    elif numbers.top:
        widths = (DOUBLE,) if frames.slide else (DOUBLE, LONG)
        has = [frames.sums(numbers.row_tags() == width) > 0 for width in widths]
        tags = np.select(has, widths, INT).astype(np.uint8)
    result = Numbers(totals, tags).settled()
    assert result is not None
    return result


def narrowest(total: Value, frames: Frames) -> Value:
    """A sliding sum of longs is an int if it fits."""
    return integer(total) if frames.slide and type(total) is Int64 else total


def _sliding_totals(values: list[Value], frames: Frames, mean: bool) -> Iterator[Value]:
    total = Total()
    for is_first, (entering, leaving) in zip(frames.is_first.tolist(), frames.moves()):
        if is_first:
            total, leaving = Total(), range(0)
        for row in leaving:
            total.remove(values[row], keep_scale=True)
        for row in entering:
            total.add(values[row])
        yield total.mean() if mean else narrowest(total.sum(), frames)


def _stretches(values: Column, starts: Rows, lengths: Rows, env: Env) -> Column:
    env.spend(int(lengths.sum()) * _ELEMENT_BYTES)
    return Arrays.of(values.take(spans(starts, lengths)), lengths)


def _push(values: Column, frames: Frames, aggregate: Aggregate, env: Env, order: Order) -> Column:
    present = (~nullish(values, missing_only=True)).nonzero()[0]
    starts = present.searchsorted(frames.starts)
    return _stretches(values.take(present), starts, present.searchsorted(frames.ends) - starts, env)


def _add_to_set(
    values: Column, frames: Frames, aggregate: Aggregate, env: Env, order: Order
) -> Column:
    items = values.values()
    keys = list(map(order.key, items))
    inside: dict[Hashable, deque[int]] = {}
    results = []
    for entering, leaving in frames.moves():
        for row in leaving:
            inside[keys[row]].popleft()
            if not inside[keys[row]]:
                del inside[keys[row]]
        for row in entering:
            inside.setdefault(keys[row], deque()).append(row)
        env.spend(8 * len(inside))
        members = (items[inside[key][0]] for key in sorted(inside))  # type: ignore[type-var]
        results.append([member for member in members if member is not MISSING])
    return ObjectColumn(results)


def _sorted_frames(keys: Sequence[Any], frames: Frames) -> Iterator[list[Any]]:
    """Each frame's keys in order, but for those that are None. It is one list, changed in place."""
    inside: list[Any] = []
    for entering, leaving in frames.moves():
        for row in leaving:
            if keys[row] is not None:
                del inside[bisect_left(inside, keys[row])]
        for row in entering:
            if keys[row] is not None:
                insort(inside, keys[row])
        yield inside


def _percentile(values: Column, frames: Frames, aggregate: Aggregate, *_: object) -> Column:
    doubles = [None if double != double else double for double in as_doubles(values).tolist()]
    return ObjectColumn(list(map(aggregate.details["summary"], _sorted_frames(doubles, frames))))


def _least(keys: Array, frames: Frames) -> Array:
    """The smallest key of each frame, from the minima of stretches of 1, 2, 4, ... rows."""
    least, lengths, width = np.full(len(keys), len(keys)), frames.lengths, 1
    while width <= lengths.max():
        rows = ((lengths >= width) & (lengths < 2 * width)).nonzero()[0]
        least[rows] = np.minimum(keys[frames.starts[rows]], keys[frames.ends[rows] - width])
        keys, width = np.minimum(keys[:-width], keys[width:]), 2 * width
    return least


def _pick(values: Column, frames: Frames, aggregate: Aggregate, env: Env, order: Order) -> Column:
    ranking: Ranking = aggregate.details["ranking"]
    size, ranks, outputs = values.size, ranking.ranks(values), ranking.output(values)
    n = aggregate.setting and min(check_n(aggregate.setting.value({}, env)), size)
    if n and not ranks:
        lengths = np.minimum(frames.lengths, n)
        return _stretches(
            outputs, frames.ends - lengths if ranking.from_end else frames.starts, lengths, env
        )
    best_first = (sorted_rows(ranks) if ranks else np.arange(size))[
        :: -1 if ranking.from_end else 1
    ]
    places = np.empty(size, np.intp)
    places[best_first] = np.arange(size)
    if ranking.skips_null:
        places[nullish(values)] = size
    if not n:
        least = _least(places, frames)
        found, others = (least < size).nonzero()[0], (least == size).nonzero()[0]
        pieces = [
            (found, outputs.take(best_first[least[found]])),
            (others, Constant(None, len(others))),
        ]
        return interleave(pieces, size)
    env.spend(int(np.minimum(frames.lengths, n).sum()) * _ELEMENT_BYTES)
    keys = [None if place == size else place for place in places.tolist()]
    best = [inside[:n][:: -1 if ranking.from_end else 1] for inside in _sorted_frames(keys, frames)]
    rows = best_first[[place for places in best for place in places]]
    return Arrays.of(outputs.take(rows), np.array(list(map(len, best))))


def _whole_partitions(values: Column, partitions: Partitions, aggregate: Aggregate) -> Column:
    count, env = int(partitions.numbers[-1]) + 1, partitions.ctx.env
    state = aggregate.make(env)
    if aggregate.setting:
        state.start(Constant(aggregate.setting.value({}, env), count))
    state.update(values, Groups(partitions.numbers, count))
    return state.finish(count).take(partitions.numbers)


def declare_accumulated(name: str, slide: Slider) -> None:
    """Makes an accumulator a window function, given how it slides."""

    @window_function(name, ACCUMULATORS[name].summary)
    def parse(call: WindowCall) -> WindowFunction:
        aggregate, bounds = parse_aggregate(name, call.argument, call.scope), parse_bounds(call)
        if aggregate.setting and (aggregate.setting.reads or not aggregate.setting.pure):
            raise AggregationError(5787902, "'n' must be the same for every document")

        def compute(partitions: Partitions) -> Column:
            values, env = partitions.evaluate(aggregate.argument), partitions.ctx.env
            if bounds.is_whole_partition:
                return _whole_partitions(values, partitions, aggregate)
            return slide(values, bounds.frames(partitions), aggregate, env, call.scope.order)

        return WindowFunction(compute, aggregate)


_SLIDERS: Final[dict[str, Slider]] = {
    **dict.fromkeys(["$sum", "$count"], _sum),
    "$avg": partial(_sum, mean=True),
    "$push": _push,
    "$addToSet": _add_to_set,
    **dict.fromkeys(["$median", "$percentile"], _percentile),
    **{
        f"${name}{n}": _pick
        for name in ("first", "last", "min", "max", "top", "bottom")
        for n in ("", "N")
    },
}
for _name, _slide in _SLIDERS.items():
    declare_accumulated(_name, _slide)
