"""Accumulators that pick the first, last, smallest, largest, top or bottom values."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from operator import itemgetter
from typing import Final, TypeAlias

from aggpipe.accumulators.base import Aggregate, accumulator
from aggpipe.accumulators.over_arrays import declare_over_array
from aggpipe.accumulators.ranking import FIRST, PickOne, PickSeveral, Ranking, check_n, slide
from aggpipe.accumulators.runs import Runs
from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import ARRAY, FLOAT, INT, IS_GIVEN
from aggpipe.columns.base import DECODED, Array, Column, ObjectColumn
from aggpipe.columns.combine import missing_as_null, nullish
from aggpipe.columns.ranks import ranks
from aggpipe.columns.sorting import parse_sort
from aggpipe.columns.typed import Numbers
from aggpipe.expressions.declare import Named, function
from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Expression, ObjectOf
from aggpipe.expressions.operators.arrays import array
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.expressions.sort_values import SortValue, check_sort_metadata
from aggpipe.values.canonical import without_stand_ins
from aggpipe.values.order import Order
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    LONG_MAX,
    MISSING,
    NULLISH_TYPES,
    Value,
    or_null,
    present,
    wrong_type,
)

Best: TypeAlias = Callable[..., Value]  # `min` or `max`

_ORDERED: Final = (FLOAT & "{0} == {0}") | INT
_FEW_TO_SORT: Final = 1024  # rows; numpy is quicker for more
_LAST: Final = Ranking(from_end=True)


def _extreme(best: Best, order: Order) -> Ranking:
    def by_value(column: Column) -> Array:
        return ~ranks(column, order) if best is max else ranks(column, order)

    def output(column: Column) -> Column:
        return missing_as_null(column).converted()

    return Ranking((by_value,), skips=nullish, output=output, sign=-1 if best is max else 1)


def _best_of(best: Best, values: list[Value], order: Order) -> Value:
    if order.is_native(values) or order.is_native(values := present(values)):
        return best(values) if values else None
    return without_stand_ins(best(values, key=order.key))


def _over_numbers(best: Best) -> Form:
    def plain_best(values: list[Value]) -> Value:
        for value in values:
            if type(value) not in Numbers.holds or not -1e9 < value < 1e9:
                return plain_best(present(values)) if value is None else None
        return best(values) if values else None

    return Form([ARRAY], "{f}({0})", IS_GIVEN, f=plain_best)


def _builtin_extreme(best: Best, order: Order, runs: Runs) -> list[Value] | None:
    types = runs.column.types - NULLISH_TYPES
    if runs.magnitude < LONG_MAX or (types == {str} and order.is_binary):
        return [best(run) if run else None for run in runs.present]
    if types == {datetime}:
        with suppress(TypeError):  # only some have a time zone
            dates = [best(run) if run else None for run in runs.present]
            if not [date for date in dates if date and date.tzinfo]:
                return ObjectColumn(dates, DECODED).values()
    return None


def _picking(
    argument: Expression,
    order: Order,
    ranking: Ranking,
    n: Expression | None,
    pick: Callable[[list[Value], int], list[Value]],
    pick_all: Callable[[Runs, int], list[list[Value]] | None] | None = None,
) -> Aggregate:
    """`pick` is the reference, which gives the first so many of some values. `pick_all` may do
    that for all groups.
    """
    if n is not None and n.is_constant:
        check_n(n.value({}, Env()))

    def reduce(values: list[Value], setting: Value) -> Value:
        picked = list(map(or_null, pick(values, 1 if n is None else check_n(setting))))
        return next(iter(picked), None) if n is None else picked

    def builtin(runs: Runs) -> list[Value] | None:
        if n is None and ranking.sign:
            return _builtin_extreme(min if ranking.sign > 0 else max, order, runs)
        if n is None and by_position:
            return list(map(or_null, map(itemgetter(-1 if ranking.from_end else 0), runs.raw)))
        count = 1 if n is None else check_n(n.value({}, Env()))
        if by_position:
            return [list(map(or_null, pick(run, count))) for run in runs.raw]
        if pick_all is None or (picked := pick_all(runs, count)) is None:
            return None
        return [run[0] for run in picked] if n is None else list(picked)

    kind, by_position = PickOne if n is None else PickSeveral, ranking in (FIRST, _LAST)
    return Aggregate(
        argument,
        lambda _: kind(ranking),
        reduce,
        builtin,
        setting=n,
        slide=partial(slide, ranking, n),
        inspects=not by_position,
        reads_first_only=ranking is FIRST,
        make_sorted=lambda ties: kind(ranking.then_by(ties)),
    )


def _declare(
    name: str,
    which: str,
    ranking: Callable[[Order], Ranking],
    pick: Callable[[Order, list[Value], int], list[Value]],
    not_object: int,
) -> None:
    """Declares the accumulators `name` and `nameN`, and the expression `nameN`."""
    several = f"{name}N"
    arguments = Named({"n": 5787906, "input": 5787907}, not_object=not_object, unknown=5787901)

    def aggregate(argument: Expression, n: Expression | None, order: Order) -> Aggregate:
        return _picking(argument, order, ranking(order), n, partial(pick, order))

    @accumulator(name, f"The {which} value.")
    def parse_one(spec: Value, scope: Scope) -> Aggregate:
        return aggregate(parse_expression(spec, scope), None, scope.order)

    @accumulator(several, f"The `n` {which} values.", since=(5, 2))
    def parse_several(spec: Value, scope: Scope) -> Aggregate:
        n, argument = arguments.parse(arguments.options(several, spec), scope)
        return aggregate(argument, n, scope.order)

    @function(several, arguments, summary=f"The `n` {which} elements.", collated=True, since=(5, 2))
    def over_array(order: Order, n: Value, values: Value) -> list[Value]:
        count = check_n(n)
        return pick(order, array(values, 5788200, "'input'"), count)


def _declare_extreme(name: str, which: str, best: Best, of_two: str) -> None:
    def pick(order: Order, values: list[Value], n: int) -> list[Value]:
        if n == 1:
            return present([_best_of(best, values, order)])
        return list(map(without_stand_ins, order.sorted(present(values), best is max)[:n]))

    _declare(name, which, partial(_extreme, best), pick, 5787900)
    declare_over_array(
        name,
        f"The {which} value that is not null or missing.",
        partial(_best_of, best),
        lambda order: PickOne(_extreme(best, order)),
        constants_last=True,
        inline=[Form([_ORDERED] * 2, of_two), _over_numbers(best)],
    )


_declare("$first", "first", lambda _: FIRST, lambda _, items, n: items[:n], 5787801)
_declare("$last", "last", lambda _: _LAST, lambda _, items, n: items[-n:], 5787801)
_declare_extreme("$min", "smallest", min, "{1} if {1} < {0} else {0}")
_declare_extreme("$max", "largest", max, "{1} if {1} > {0} else {0}")


def _outputs(rows: Column) -> Column:
    return missing_as_null(rows.field("output"))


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
        check_sort_metadata(key, scope)
        places = {str(place): SortValue(key, place) for place in range(len(key.fields))}
        argument = ObjectOf({"output": parse_expression(options["output"], scope), **places})
        ranking = Ranking(key.rankers(), from_end, output=_outputs)

        def pick(rows: list[Value], n: int) -> list[Value]:
            order = key.order_of([[row.get(p, MISSING) for row in rows] for p in places])
            rows = [rows[place] for place in order]
            return [row.get("output") for row in (rows[-n:] if from_end else rows[:n])]

        def pick_all(runs: Runs, n: int) -> list[list[Value]] | None:
            if (rows := runs.column).size > _FEW_TO_SORT:
                return None
            groups: list[list[Value]] = [[] for _ in runs.lengths]
            owners = list(chain(*map(repeat, groups, runs.lengths)))
            outputs = _outputs(rows).values()
            for row in key.order_of([rows.field(place).values() for place in places]):
                owners[row].append(outputs[row])
            return [each[-n:] if from_end else each[:n] for each in groups]

        n = parse_expression(spec["n"], scope) if several else None
        return _picking(argument, scope.order, ranking, n, pick, pick_all)


for _name in "$top", "$topN", "$bottom", "$bottomN":
    _declare_sorted(_name, from_end=_name.startswith("$bottom"))
