"""Window functions that take no frame, only the order of the rows."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from typing import Final

import numpy as np
from bson import Decimal128

from aggpipe.columns.base import Array, Column, Constant, Mask, ObjectColumn, Rows
from aggpipe.columns.combine import interleave, missing_as_null, nullish
from aggpipe.columns.ranks import run_starts
from aggpipe.columns.typed import Numbers
from aggpipe.errors import FAILED_TO_PARSE, TYPE_MISMATCH, AggregationError
from aggpipe.expressions.parser import parse_constant, parse_expression
from aggpipe.stages.windows.base import Partitions, WindowCall, WindowFunction, window_function
from aggpipe.values.decimals import CONTEXT, pack, to_decimal
from aggpipe.values.numbers import add, as_int, as_long, divide, multiply, subtract, to_python
from aggpipe.values.order import BINARY
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    Value,
    is_date,
    is_nullish,
    is_number,
    or_null,
    require_bson,
    wrong_type,
)

# Numbers that grow along the rows, given those whose sort key differs from the one before.
RANKS: Final[dict[str, Callable[[Mask], Array]]] = {
    "$documentNumber": lambda differs: np.arange(len(differs)),
    "$rank": lambda differs: np.maximum.accumulate(np.arange(len(differs)) * differs),
    "$denseRank": np.cumsum,
}


@window_function("$documentNumber", "The position in the partition, from 1.")
@window_function("$rank", "The rank; ties share one, and leave a gap.")
@window_function("$denseRank", "The rank, with no gaps after ties.")
def parse_rank(call: WindowCall) -> WindowFunction:
    call.refuse_window(5371601)
    if call.argument != {}:
        raise wrong_type(5371603, "{}", call.argument)
    call.single_sort_field(5371602)

    def compute(partitions: Partitions) -> Column:
        key = partitions.key
        assert key is not None
        differs = run_starts(key.ranks(key.columns(partitions.documents)))
        numbers = RANKS[call.name](differs | partitions.is_first)
        return Numbers(numbers - numbers[partitions.starts] + 1)

    return WindowFunction(compute)


def _from_rows(values: Column, rows: Rows, partitions: Partitions, default: Value) -> Column:
    """The value of another row for each, or a default if that is missing or past the partition."""
    inside = (rows >= partitions.starts) & (rows < partitions.ends)
    inside[inside] = ~nullish(values, missing_only=True)[rows[inside]]
    found, others = inside.nonzero()[0], (~inside).nonzero()[0]
    pieces = [(found, values.take(rows[found])), (others, Constant(or_null(default), len(others)))]
    return interleave(pieces, partitions.size)


@window_function("$shift")
def parse_shift(call: WindowCall) -> WindowFunction:
    """A value from the document so many places away."""
    call.refuse_window()
    options = call.options(["output", "by"], ["default"])
    if (by := as_int(options["by"])) is None:
        raise wrong_type(FAILED_TO_PARSE, "a whole number", options["by"], "'by'")
    call.require_sort()
    output = parse_expression(options["output"], call.scope)
    default = parse_constant(options.get("default"), call.scope, FAILED_TO_PARSE, "'default'")
    return WindowFunction(lambda p: _from_rows(p.evaluate(output), p.rows + by, p, default), output)


def _last_present(values: Column, partitions: Partitions) -> Rows:
    return np.maximum.accumulate(np.where(nullish(values), -1, partitions.rows))


@window_function("$locf", since=(5, 2))
def parse_locf(call: WindowCall) -> WindowFunction:
    """The last value that was not null or missing."""
    call.refuse_window()
    argument = parse_expression(call.argument, call.scope)

    def compute(partitions: Partitions) -> Column:
        values = partitions.evaluate(argument)
        return _from_rows(values, _last_present(values, partitions), partitions, None)

    return WindowFunction(compute, argument)


def _check_points(xs: list[Value], ys: list[Value], is_first: list[bool]) -> None:
    for row, (x, y) in enumerate(zip(xs, ys)):
        if not (is_number(y) or is_nullish(y)):
            raise wrong_type(TYPE_MISMATCH, "a number, null or missing", y, "each value")
        if not (is_number(x) or is_date(x)):
            raise wrong_type(TYPE_MISMATCH, "a number or a date", x, "the sort field")
        if not is_first[row] and is_date(x) != is_date(xs[row - 1]):
            raise AggregationError(TYPE_MISMATCH, "the sort field mixes numbers and dates")
        if not is_first[row] and BINARY.equal(x, xs[row - 1]):
            raise wrong_type(6050106, "distinct in a partition", x, "the sort field")


@window_function("$linearFill", since=(5, 3))
def parse_linear_fill(call: WindowCall) -> WindowFunction:
    """The value or, for null and missing, one on the line between its neighbours."""
    call.refuse_window()
    call.single_sort_field(605001)
    argument = parse_expression(call.argument, call.scope)

    def compute(partitions: Partitions) -> Column:
        values = missing_as_null(partitions.evaluate(argument).converted())
        xs, ys, gaps = partitions.positions.values(), values.values().copy(), nullish(values)
        _check_points(xs, ys, partitions.is_first.tolist())
        before = _last_present(values, partitions)
        after = np.minimum.accumulate(np.where(gaps, partitions.size, partitions.rows)[::-1])[::-1]
        rows = (gaps & (before >= partitions.starts) & (after < partitions.ends)).nonzero()[0]
        for row, a, b in zip(rows.tolist(), before[rows].tolist(), after[rows].tolist()):
            slope = divide(subtract(ys[b], ys[a]), subtract(xs[b], xs[a]))
            ys[row] = add([multiply([slope, subtract(xs[row], xs[a])]), ys[a]])
        return ObjectColumn(ys)

    return WindowFunction(compute, argument)


def _parse_weight(options: Options) -> Decimal:
    if ("N" in options) == ("alpha" in options):
        raise AggregationError(FAILED_TO_PARSE, "needs either 'N' or 'alpha'")
    if "N" in options:
        if (n := as_long(options["N"])) is None or n < 1:
            raise wrong_type(FAILED_TO_PARSE, "a positive whole number", options["N"], "'N'")
        return CONTEXT.divide(2, n + 1)
    if not 0 < to_python(alpha := options.number("alpha", code=FAILED_TO_PARSE)) < 1:
        raise wrong_type(FAILED_TO_PARSE, "between 0 and 1", alpha, "'alpha'")
    return to_decimal(alpha)


@window_function("$expMovingAvg")
def parse_exponential_average(call: WindowCall) -> WindowFunction:
    """The exponential moving average."""
    call.refuse_window()
    options = call.options(["input"], ["N", "alpha"])
    call.require_sort()
    argument, weight = parse_expression(options["input"], call.scope), _parse_weight(options)
    rest = CONTEXT.subtract(1, weight)

    def blend(term: Decimal, average: Decimal) -> Decimal:
        return CONTEXT.add(CONTEXT.multiply(term, weight), CONTEXT.multiply(average, rest))

    def compute(partitions: Partitions) -> Column:
        results: list[Value] = []
        average, is_decimal = None, False
        values = partitions.evaluate(argument).converted().values()
        for value, is_first in zip(values, partitions.is_first.tolist()):
            if is_first:
                average, is_decimal = None, False
            if is_number(require_bson(value)):  # in decimal arithmetic, as on the server
                is_decimal |= type(value) is Decimal128
                term = to_decimal(value)
                average = term if average is None else blend(term, average)
            results.append(None if average is None else (pack if is_decimal else float)(average))
        return ObjectColumn(results)

    return WindowFunction(compute, argument)
