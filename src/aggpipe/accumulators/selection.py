"""Accumulators that pick the first, last, smallest, largest, top or bottom values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Final

import numpy as np

from aggpipe.accumulators.base import Aggregate, Groups, Reduce, accumulator, grown
from aggpipe.accumulators.buffered import Buffered
from aggpipe.accumulators.over_arrays import declare_over_array
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Array, Column, Constant, ObjectColumn, Rows
from aggpipe.columns.combine import interleave, missing_as_null, nullish
from aggpipe.columns.documents import Record
from aggpipe.columns.keys import first_rows
from aggpipe.columns.mixed import mixed_numbers
from aggpipe.columns.ranks import ranks, run_starts, sorted_rows
from aggpipe.columns.sorting import SortKey, parse_sort
from aggpipe.columns.typed import Numbers
from aggpipe.expressions.declare import Named, function
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.operators.arrays import array
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.numbers import as_long
from aggpipe.values.order import Order
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    LONG_MAX,
    Document,
    Value,
    is_nullish,
    is_number,
    or_null,
    wrong_type,
)


@dataclass(frozen=True)
class Ranking:
    """Which rows to pick: those that sort first by `ranks` and then by position, or last."""

    ranks: Callable[[Column], list[Array]] = lambda _: []
    from_end: bool = False
    skips_null: bool = False
    output: Callable[[Column], Column] = missing_as_null
    sign: int = 0  # 1 if the values themselves are ranked, smallest first; -1 for largest first


FIRST = Ranking()
_FEW_ROWS: Final = 256


def check_n(value: Value) -> int:
    if (n := as_long(value)) is None:
        raise wrong_type(5787903 if is_number(value) else 5787902, "a whole number", value, "'n'")
    if n < 1:
        raise wrong_type(5787908, "positive", value, "'n'")
    return n


class PickOne(Buffered):
    def __init__(self, ranking: Ranking) -> None:
        super().__init__(nullish if ranking.skips_null else None)
        self._ranking, self._known = ranking, 0
        self._best = np.zeros(0)  # each group's best number so far, as a double, times the sign

    def update(self, values: Column, groups: Groups) -> None:
        if self._ranking.sign and values.size > _FEW_ROWS + groups.count:
            mostly = mixed_numbers(values)
            if numbers := mostly.numbers if mostly else values.view(Numbers):
                rows = self._contenders(numbers, groups)
                values, groups = (mostly or numbers).take(rows), groups.take(rows)
        super().update(values, groups)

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
        for key in self._ranking.ranks(values):
            key = key if rows is None else key[rows]
            best = np.full(length, ~LONG_MAX if from_end else LONG_MAX)
            (np.maximum if from_end else np.minimum).at(best, places, key)
            winners = (key == best.take(places)).nonzero()[0]
            rows, places = winners if rows is None else rows[winners], places[winners]
        rows = np.arange(values.size) if rows is None else rows
        picked, step = np.full(length, -1), 1 if from_end else -1
        picked[places[::step]] = rows[::step]  # the last assignment to a place stands
        return picked[picked >= 0]

    def results(self, kept: Arrays) -> Column:
        filled, empty = kept.lengths.nonzero()[0], (kept.lengths == 0).nonzero()[0]
        picked = self._ranking.output(kept.elements)
        return interleave([(filled, picked), (empty, Constant(None, len(empty)))], kept.size)


def _place_in_run(ids: Rows) -> Rows:
    numbers = np.arange(len(ids))
    return numbers - np.maximum.accumulate(numbers * run_starts([ids]))


class PickSeveral(Buffered):
    def __init__(self, ranking: Ranking) -> None:
        super().__init__(nullish if ranking.skips_null else None)
        self._ranking = ranking
        self._limits, self._seen, self._count = np.zeros(0, np.int64), np.zeros(0, np.int64), 0

    def update(self, values: Column, groups: Groups) -> None:
        if self._ranking is FIRST:  # a group that is full needs no more values computed
            self._seen = grown(self._seen, groups.count)
            rows = (
                self._places(groups.ids) + self._seen[groups.ids] < self._limits[groups.ids]
            ).nonzero()[0]
            groups.add_sizes(self._seen)
            values, groups = values.take(rows), groups.take(rows)
        super().update(values, groups)

    @staticmethod
    def _places(ids: Rows) -> Rows:
        """How many earlier rows are of the same group."""
        rows, places = sorted_rows([ids]), np.empty(len(ids), np.intp)
        places[rows] = _place_in_run(ids[rows])
        return places

    def start(self, settings: Column) -> None:
        first, self._count = self._count, self._count + settings.size
        self._limits = grown(self._limits, self._count)
        distinct = settings.single if isinstance(settings, Constant) else settings
        self._limits[first : self._count] = list(map(check_n, distinct.values()))

    def prune(self, values: Column, groups: Groups) -> Rows:
        rows = sorted_rows([groups.ids, *self._ranking.ranks(values)])
        step = -1 if self._ranking.from_end else 1
        ids = groups.ids[rows][::step]
        return rows[(_place_in_run(ids) < self._limits[ids])[::step]]

    def results(self, kept: Arrays) -> Column:
        return Arrays.of(self._ranking.output(kept.elements), kept.lengths)


def _extreme(order: Order, largest: bool) -> Ranking:
    def by_value(column: Column) -> list[Array]:
        return [~ranks(column, order) if largest else ranks(column, order)]

    return Ranking(by_value, skips_null=True, sign=-1 if largest else 1)


def _present(values: list[Value]) -> list[Value]:
    return [value for value in values if not is_nullish(value)]


def smallest(order: Order, values: list[Value]) -> Value:
    """The smallest value that is not null or missing."""
    return min(_present(values), key=order.key, default=None)


def largest(order: Order, values: list[Value]) -> Value:
    """The largest value that is not null or missing."""
    return max(_present(values), key=order.key, default=None)


declare_over_array(
    "$min", smallest, lambda order: PickOne(_extreme(order, largest=False)), constants_last=True
)
declare_over_array(
    "$max", largest, lambda order: PickOne(_extreme(order, largest=True)), constants_last=True
)


def _picking(
    argument: Expression, ranking: Ranking, n: Expression | None, reduce: Reduce | None = None
) -> Aggregate:
    if n is not None and n.is_constant:
        check_n(n.value({}, Env()))
    kind = PickOne if n is None else PickSeveral
    aggregate = Aggregate(argument, lambda _: kind(ranking), n, reduce, ranking=ranking)
    aggregate.reads_first_only = ranking is FIRST
    return aggregate


def _declare(
    name: str,
    which: str,
    ranking: Callable[[Order], Ranking],
    pick: Callable[[Order, list[Value], int], list[Value]],
    not_object: int,
) -> None:
    """Declares the accumulators `name` and `nameN`, and the expression `nameN`."""
    arguments = Named({"n": 5787906, "input": 5787907}, not_object=not_object, unknown=5787901)

    def pick_one(order: Order, values: list[Value]) -> Value:
        return or_null(next(iter(pick(order, values, 1)), None))

    @accumulator(name, f"The {which} value.")
    def parse_one(spec: Value, scope: Scope) -> Aggregate:
        return _picking(parse_expression(spec, scope), ranking(scope.order), None, pick_one)

    @accumulator(f"{name}N", f"The `n` {which} values.", since=(5, 2))
    def parse_several(spec: Value, scope: Scope) -> Aggregate:
        n, argument = arguments.parse(arguments.options(f"{name}N", spec), scope)
        return _picking(argument, ranking(scope.order), n)

    @function(
        f"{name}N", arguments, summary=f"The `n` {which} elements.", collated=True, since=(5, 2)
    )
    def over_array(order: Order, n: Value, values: Value) -> list[Value]:
        count = check_n(n)
        return pick(order, array(values, 5788200, "'input'"), count)


def _sorted(order: Order, values: list[Value], n: int, reverse: bool = False) -> list[Value]:
    return sorted(_present(values), key=order.key, reverse=reverse)[:n]


_declare("$first", "first", lambda _: FIRST, lambda _, items, n: items[:n], 5787801)
_declare("$last", "last", lambda _: Ranking(from_end=True), lambda _, items, n: items[-n:], 5787801)
_declare("$min", "smallest", partial(_extreme, largest=False), _sorted, 5787900)
_declare(
    "$max", "largest", partial(_extreme, largest=True), partial(_sorted, reverse=True), 5787900
)


class KeyedOutput(Expression):
    """The output of `$top` or `$bottom`, beside what its document sorts by."""

    def __init__(self, output: Expression, key: SortKey) -> None:
        super().__init__(output)
        self.output, self.key = output, key
        self.reads |= {path[:1] for path in key.reads}
        self.can_raise = True

    def value(self, document: Document, env: Env) -> Value:
        return self.evaluate(Frame(ObjectColumn([document]), env)).values()[0]

    def evaluate(self, frame: Frame) -> Column:
        keys = {
            str(place): column for place, column in enumerate(self.key.columns(frame.documents))
        }
        return Record({"output": self.output.evaluate(frame), **keys}, frame.size)

    def ranks(self, rows: Column) -> list[Array]:
        return self.key.ranks([rows.field(str(place)) for place in range(len(self.key.fields))])


def _declare_sorted(name: str, from_end: bool) -> None:
    several = name.endswith("N")
    required = {**({"n": 5788003} if several else {}), "output": 5788004, "sortBy": 5788005}
    which = f"{'the `n`' if several else 'the'} {'last' if from_end else 'first'}"

    @accumulator(name, f"A value from {which} of the documents, in a given order.", since=(5, 2))
    def parse(spec: Value, scope: Scope) -> Aggregate:
        options = Options(spec, name, required, not_object=5788001, unknown=5788002)
        key = parse_sort(options.document("sortBy", 10065), scope.order)
        if not key.fields:
            raise wrong_type(15976, "at least one sort key", {}, "'sortBy'")
        argument = KeyedOutput(parse_expression(options["output"], scope), key)
        ranking = Ranking(
            argument.ranks, from_end, output=lambda rows: missing_as_null(rows.field("output"))
        )
        return _picking(argument, ranking, parse_expression(spec["n"], scope) if several else None)


for _name in "$top", "$topN", "$bottom", "$bottomN":
    _declare_sorted(_name, from_end=_name.startswith("$bottom"))
