"""`$minMaxScaler`."""

from __future__ import annotations

from aggpipe.accumulators.base import parse_aggregate
from aggpipe.accumulators.frames import Frames
from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.expressions.parser import parse_constant, parse_expression
from aggpipe.stages.windows.base import Partitions, WindowCall, WindowFunction, window_function
from aggpipe.stages.windows.bounds import parse_bounds
from aggpipe.values.numbers import add, divide, multiply, subtract
from aggpipe.values.order import BINARY
from aggpipe.values.specs import Options
from aggpipe.values.types import NUMBER_TYPES, Value, is_nullish, is_number, wrong_type


def scaled(value: Value, least: Value, most: Value, low: Value = 0, high: Value = 1) -> Value:
    """Where a number lies between the `least` and the `most`, on a scale from `low` to `high`."""
    if BINARY.equal(least, most):
        return low
    share = divide(subtract(value, least), subtract(most, least))
    return add([multiply([share, subtract(high, low)]), low])


def _check_numbers(values: Column, frames: Frames) -> None:
    for row, value in enumerate(() if values.types <= NUMBER_TYPES else values.values()):
        if not is_number(value):
            enters_early = not frames.is_first[row] and frames.ends[row - 1] > row
            sliding = 9522903 if enters_early and not is_nullish(value) else 10487000
            raise wrong_type(sliding if frames.slide else 10487001, "a number", value, "'input'")


def _scale(call: WindowCall) -> list[Value]:
    names = [name for name in ("min", "max") if name in call.argument]
    ends = [parse_constant(call.argument[n], call.scope, FAILED_TO_PARSE, repr(n)) for n in names]
    if ends and not (len(ends) == 2 and all(map(is_number, ends)) and BINARY.compare(*ends) < 0):
        raise AggregationError(
            FAILED_TO_PARSE, "takes a number 'min' with a greater 'max', or neither"
        )
    return ends


@window_function("$minMaxScaler", since=(8, 2))
def parse_min_max_scaler(call: WindowCall) -> WindowFunction:
    """Where a number lies between the smallest and the largest of its window, from 0 to 1."""
    options = Options(call.argument, "$minMaxScaler", ["input"], ["min", "max"])
    argument, ends = parse_expression(options["input"], call.scope), _scale(call)
    if not (bounds := parse_bounds(call)).holds_current:
        raise AggregationError(FAILED_TO_PARSE, "its window must include the current document")
    extremes = [parse_aggregate(name, None, call.scope).slide for name in ("$min", "$max")]

    def compute(partitions: Partitions) -> Column:
        values, frames = partitions.evaluate(argument).converted(), bounds.frames(partitions)
        _check_numbers(values, frames)
        limits = [slide(values, frames, partitions.ctx.env).values() for slide in extremes if slide]
        return ObjectColumn([scaled(*row, *ends) for row in zip(values.values(), *limits)])

    return WindowFunction(compute, argument)
