"""`$derivative` and `$integral`, of a value against the field that the rows are sorted by."""

from __future__ import annotations

from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.parser import parse_expression
from aggpipe.stages.windows.base import Partitions, WindowCall, WindowFunction, window_function
from aggpipe.stages.windows.bounds import expected_position, parse_bounds
from aggpipe.values.dates import calendar
from aggpipe.values.numbers import add, divide, multiply, subtract
from aggpipe.values.totals import Total
from aggpipe.values.types import MISSING, Value, is_date, is_number, is_true, wrong_type


def _parse(call: WindowCall) -> tuple[Expression, int | None]:
    """The input, and the milliseconds in the unit if there is one."""
    options = call.options(["input"], ["unit"])
    call.single_sort_field()
    argument = parse_expression(options["input"], call.scope)
    if "unit" not in options:
        return argument, None
    unit = calendar.check_unit(options.text("unit", code=FAILED_TO_PARSE))
    if unit in calendar.MONTH_UNITS:
        raise AggregationError(5490710, "'unit' must be a week or less")
    return argument, calendar.FIXED_UNITS[unit]


def _check_position(position: Value, unit: int | None, codes: tuple[int, int, int]) -> None:
    if not (is_date(position) if unit else is_number(position)):
        code = codes[0] if unit else codes[1] if is_date(position) else codes[2]
        raise wrong_type(code, expected_position(unit), position, "the sort field")


@window_function("$derivative")
def parse_derivative(call: WindowCall) -> WindowFunction:
    """The mean rate of change between the ends of the frame."""
    (argument, unit), bounds = _parse(call), parse_bounds(call)
    if call.window is MISSING:
        raise AggregationError(FAILED_TO_PARSE, "needs a 'window'")

    def slope(xs: list[Value], ys: list[Value], first: int, last: int) -> Value:
        for position in xs[first], xs[last]:
            _check_position(position, unit, (5624900, 5624901, 5624902))
        run, rise = subtract(xs[last], xs[first]), subtract(ys[last], ys[first])
        if rise is None:
            raise AggregationError(5624903, "the input may not be null or missing")
        if not is_number(rise):
            raise wrong_type(14, "a number", rise, "the change in the input")
        if not is_true(run):
            return None
        return multiply([divide(rise, run), unit]) if unit else divide(rise, run)

    def compute(partitions: Partitions) -> Column:
        xs, ys = partitions.positions.values(), partitions.evaluate(argument).converted().values()
        frames = bounds.frames(partitions)
        spans = zip(frames.starts.tolist(), frames.ends.tolist())
        return ObjectColumn([slope(xs, ys, a, b - 1) if a < b else None for a, b in spans])

    return WindowFunction(compute, argument)


@window_function("$integral")
def parse_integral(call: WindowCall) -> WindowFunction:
    """The area under the values of the frame, by the trapezoid rule."""
    (argument, unit), bounds = _parse(call), parse_bounds(call)

    def compute(partitions: Partitions) -> Column:
        xs, ys = partitions.positions.values(), partitions.evaluate(argument).converted().values()
        frames = bounds.frames(partitions)
        areas: dict[int, Value] = {}  # of the trapezoid that ends at a row

        def check(row: int) -> None:
            if not (is_number(ys[row]) and (is_number(xs[row]) or is_date(xs[row]))):
                raise wrong_type(
                    5423900, "numbers, or a date and a number", [xs[row], ys[row]], "each point"
                )
            _check_position(xs[row], unit, (5423901, 5423902, 5423902))

        def area(row: int) -> Value:
            if row not in areas:
                height, width = add([ys[row - 1], ys[row]]), subtract(xs[row], xs[row - 1])
                areas[row] = divide(multiply([height, width]), 2.0)
            return areas[row]

        total, results = Total(), []
        edges = frames._replace(starts=(frames.starts + 1).clip(max=frames.ends))
        steps = zip(frames.moves(), edges.moves(), frames.lengths)
        for (entering, _), (added, removed), length in steps:
            for row in entering:
                check(row)
            for row in removed:
                total.remove(area(row))
            for row in added:
                total.add(area(row))
            whole = total.sum() if length else None
            results.append(divide(whole, unit) if length and unit else whole)
        return ObjectColumn(results)

    return WindowFunction(compute, argument)
