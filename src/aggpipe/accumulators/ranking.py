"""Picks the rows that rank first, in each group or in each frame of a window."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import gt, lt
from typing import Any

import numpy as np

from aggpipe.accumulators.base import VALUE, Groups, Rankers, grown
from aggpipe.accumulators.buffered import Buffered
from aggpipe.accumulators.frames import ELEMENT_BYTES, Frames, row_ranges, sorted_frames
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Array, Column, Constant, Mask, ObjectColumn, Rows
from aggpipe.columns.combine import interleave, missing_as_null
from aggpipe.columns.keys import first_rows
from aggpipe.columns.mixed import mixed_numbers
from aggpipe.columns.ranks import run_starts, sorted_rows
from aggpipe.columns.thresholds import PRUNING_ROWS
from aggpipe.columns.typed import Numbers
from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Expression
from aggpipe.values.numbers import as_long, coerce_long
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import LONG_MAX, Value, converted, is_number, wrong_type


@dataclass(frozen=True)
class Ranking:
    """Which rows to pick: those that sort first by `rankers` and then by position, or last."""

    rankers: Rankers = ()
    from_end: bool = False
    skips: Callable[[Column], Mask] | None = None
    output: Callable[[Column], Column] = missing_as_null
    sign: int = 0  # 1 if the values themselves are ranked, smallest first; -1 for largest first

    @property
    def step(self) -> int:
        """Of a slice that goes through sorted rows from the best."""
        return -1 if self.from_end else 1

    def ranks(self, rows: Column) -> list[Array]:
        return [ranker(rows) for ranker in self.rankers]

    def then_by(self, ties: Rankers) -> Ranking:
        """The same for rows that hold the value in their field `VALUE`, with more ranks."""
        rankers = (*map(_of_value, self.rankers), *ties)
        skips = self.skips and _of_value(self.skips)
        return Ranking(rankers, self.from_end, skips, _of_value(self.output))


def _of_value(function: Callable[[Column], Any]) -> Callable[[Column], Any]:
    return lambda rows: function(rows.field(VALUE))


FIRST = Ranking()


def check_n(value: Value) -> int:
    if (n := as_long(value := converted(value))) is None:
        if type(value) is float:
            coerce_long(value)
        raise wrong_type(5787903 if is_number(value) else 5787902, "a whole number", value, "'n'")
    if n < 1:
        raise wrong_type(5787908, "positive", value, "'n'")
    return n


def _among_nulls(picked: Column, has_one: Mask) -> Column:
    """The picked values in the rows that have one, and null in the others."""
    rows, others = has_one.nonzero()[0], (~has_one).nonzero()[0]
    return interleave([(rows, picked), (others, Constant(None, len(others)))], len(has_one))


class PickOne(Buffered):
    def __init__(self, ranking: Ranking) -> None:
        super().__init__(ranking.skips)
        self._ranking, self._known = ranking, 0
        self._best = np.zeros(0)  # each group's best number so far, as a double, times the sign

    def update(self, values: Column, groups: Groups) -> None:
        if self._ranking.sign and values.size > PRUNING_ROWS + groups.count:
            mostly = mixed_numbers(values)
            if numbers := mostly.numbers if mostly else values.view(Numbers):
                rows = self._contenders(numbers, groups)
                values, groups = (mostly or numbers).take(rows), groups.take(rows)
            elif values.types == {datetime} and values.has_objects and not values.is_cached:
                values, groups = self._best_dates(values, groups)
        super().update(values, groups)

    def _best_dates(self, dates: Column, groups: Groups) -> tuple[Column, Groups]:
        """One for each group. Python compares dates far sooner than it makes numbers of them."""
        best: dict[int, datetime] = {}
        beats = lt if self._ranking.sign > 0 else gt
        for group, date in zip(groups.ids.tolist(), dates.values()):
            if group not in best or beats(date, best[group]):
                best[group] = date
        return ObjectColumn([*best.values()]), Groups(np.array([*best]), groups.count)

    def _contenders(self, numbers: Numbers, groups: Groups) -> Rows:
        """The rows that no earlier number of their group beats. Soon there are very few."""
        if (more := groups.count - len(self._best)) > 0:
            self._best = np.append(self._best, np.full(more, np.inf))
        scores = numbers.data if self._ranking.sign > 0 else -1.0 * numbers.data
        beaten = scores > self._best.take(groups.ids)
        rows = (~beaten if numbers.gaps is None else ~beaten | numbers.gaps).nonzero()[0]
        present = rows if numbers.gaps is None else rows[~numbers.gaps[rows]]
        present = present[~np.isnan(scores[present])]
        np.minimum.at(self._best, groups.ids[present], scores[present].astype(np.float64))
        return rows

    def merge(self, state: Column, groups: Groups) -> None:
        if self._ranking is FIRST:  # groups are numbered in order of appearance
            rows, self._known = first_rows(groups.ids, self._known), groups.count
            state, groups = state.take(rows), groups.take(rows)
        super().merge(state, groups)

    def prune(self, values: Column, groups: Groups) -> Rows:
        _, places, length = groups.local
        from_end, rows = self._ranking.from_end, None
        for ranker in self._ranking.rankers:
            if rows is not None and np.bincount(places).max() == 1:  # there is no tie to break
                break
            key = ranker(values if rows is None else values.take(rows))
            best = np.full(length, ~LONG_MAX if from_end else LONG_MAX)
            (np.maximum if from_end else np.minimum).at(best, places, key)
            winners = (key == best.take(places)).nonzero()[0]
            rows, places = winners if rows is None else rows[winners], places[winners]
        rows = np.arange(values.size) if rows is None else rows
        picked, step = np.full(length, -1), -self._ranking.step
        picked[places[::step]] = rows[::step]  # the last assignment to a place stands
        return picked[picked >= 0]

    def results(self, kept: Arrays) -> Column:
        return _among_nulls(self._ranking.output(kept.elements), kept.lengths > 0)


def _place_in_run(ids: Rows) -> Rows:
    numbers = np.arange(len(ids))
    return numbers - np.maximum.accumulate(numbers * run_starts([ids]))


def _earlier_rows(ids: Rows) -> Rows:
    """How many earlier rows are of the same group."""
    rows, places = sorted_rows([ids]), np.empty(len(ids), np.intp)
    places[rows] = _place_in_run(ids[rows])
    return places


class PickSeveral(Buffered):
    def __init__(self, ranking: Ranking) -> None:
        super().__init__(ranking.skips)
        self._ranking = ranking
        self._limits, self._seen, self._count = np.zeros(0, np.int64), np.zeros(0, np.int64), 0

    def update(self, values: Column, groups: Groups) -> None:
        if self._ranking is FIRST:  # a group that is full needs no more values computed
            self._seen = grown(self._seen, groups.count)
            earlier = _earlier_rows(groups.ids) + self._seen[groups.ids]
            rows = (earlier < self._limits[groups.ids]).nonzero()[0]
            groups.add_sizes(self._seen)
            values, groups = values.take(rows), groups.take(rows)
        super().update(values, groups)

    def start(self, settings: Column) -> None:
        first, self._count = self._count, self._count + settings.size
        self._limits = grown(self._limits, self._count)
        distinct = settings.single if isinstance(settings, Constant) else settings
        self._limits[first : self._count] = list(map(check_n, distinct.values()))

    def _contenders(self, first: Array, groups: Groups) -> Rows:
        """The rows that their first key does not rule out."""
        first = ~first if self._ranking.from_end else first
        ids = groups.ids[rows := sorted_rows([groups.ids, first])]
        last = rows[_place_in_run(ids) == self._limits[ids] - 1]
        _, places, length = groups.local
        cutoffs = np.full(length, LONG_MAX)
        cutoffs[places[last]] = first[last]
        return (first <= cutoffs.take(places)).nonzero()[0]

    def prune(self, values: Column, groups: Groups) -> Rows:
        rows, rankers = np.arange(values.size), self._ranking.rankers
        if rankers[1:] and values.size > PRUNING_ROWS:
            rows = self._contenders(rankers[0](values), groups)
            values = values.take(rows)
        rows = rows[sorted_rows([groups.ids[rows], *self._ranking.ranks(values)])]
        ids = groups.ids[rows][:: self._ranking.step]
        return rows[(_place_in_run(ids) < self._limits[ids])[:: self._ranking.step]]

    def results(self, kept: Arrays) -> Column:
        return Arrays.of(self._ranking.output(kept.elements), kept.lengths)


def _least(keys: Array, frames: Frames) -> Array:
    """The smallest key of each frame, from the minima of stretches of 1, 2, 4, ... rows."""
    least, lengths, width = np.full(len(keys), len(keys)), frames.lengths, 1
    while width <= lengths.max():
        rows = ((lengths >= width) & (lengths < 2 * width)).nonzero()[0]
        least[rows] = np.minimum(keys[frames.starts[rows]], keys[frames.ends[rows] - width])
        keys, width = np.minimum(keys[:-width], keys[width:]), 2 * width
    return least


def slide(
    ranking: Ranking, count: Expression | None, values: Column, frames: Frames, env: Env
) -> Column:
    """The rows that each frame picks. `count` is a constant `n`, or None to pick one."""
    size, ranks, outputs = values.size, ranking.ranks(values), ranking.output(values)
    n = count and min(check_n(count.value({}, env)), size)
    if n and not ranks:
        lengths = np.minimum(frames.lengths, n)
        starts = frames.ends - lengths if ranking.from_end else frames.starts
        return row_ranges(outputs, starts, lengths, env)
    best_first = (sorted_rows(ranks) if ranks else np.arange(size))[:: ranking.step]
    places = np.empty(size, np.intp)
    places[best_first] = np.arange(size)
    if ranking.skips:
        places[ranking.skips(values)] = size
    if not n:
        least = _least(places, frames)
        return _among_nulls(outputs.take(best_first[least[least < size]]), least < size)
    env.spend(int(np.minimum(frames.lengths, n).sum()) * ELEMENT_BYTES)
    keys = [None if place == size else place for place in places.tolist()]
    best = [inside[:n][:: ranking.step] for inside in sorted_frames(keys, frames)]
    rows = best_first[[place for places in best for place in places]]
    return Arrays.of(outputs.take(rows), np.array(list(map(len, best))))
