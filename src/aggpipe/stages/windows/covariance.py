"""`$covariancePop` and `$covarianceSamp`."""

from __future__ import annotations

from fractions import Fraction

import numpy as np
from bson import Decimal128

from aggpipe.accumulators.moments import as_float, frame_covariances, is_finite
from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.expressions.parser import parse_expression
from aggpipe.stages.windows.base import Partitions, WindowCall, WindowFunction, window_function
from aggpipe.stages.windows.bounds import parse_bounds
from aggpipe.values.decimals import CONTEXT, pack, to_decimal
from aggpipe.values.numbers import is_nan
from aggpipe.values.types import Value, is_number, require_bson


@window_function("$covariancePop", "The population covariance of two numbers.")
@window_function("$covarianceSamp", "The sample covariance of two numbers.")
def parse_covariance(call: WindowCall) -> WindowFunction:
    argument, bounds = parse_expression(call.argument, call.scope), parse_bounds(call)
    sample = call.name == "$covarianceSamp"

    def compute(partitions: Partitions) -> Column:
        frames = bounds.frames(partitions)
        pairs = list(map(_pair, partitions.evaluate(argument).converted().values()))
        decimal = frames.sums(np.array(list(map(_counts_as_decimal, pairs))))
        finite = frames.sums(np.array(list(map(is_finite, pairs))))
        each = zip(frame_covariances(pairs, frames, sample), finite.tolist(), decimal.tolist())
        return ObjectColumn([_covariance(*frame, sample) for frame in each])

    return WindowFunction(compute, argument)


def _pair(value: Value) -> tuple[Value, Value] | None:
    is_pair = type(value) is list and len(value) == 2
    return tuple(value) if is_pair and all(is_number(require_bson(v)) for v in value) else None


def _counts_as_decimal(pair: tuple[Value, Value] | None) -> bool:
    return pair is not None and Decimal128 in map(type, pair) and not any(map(is_nan, pair))


def _covariance(exact: Value, finite_pairs: int, decimals: int, sample: bool) -> Value:
    """The server passes over infinities and NaN until a frame has two finite pairs."""
    if finite_pairs < 2:
        return 0.0 if finite_pairs and not sample else None
    if type(exact) is not Fraction:
        return pack(to_decimal(exact)) if decimals else exact
    return pack(CONTEXT.divide(exact.numerator, exact.denominator)) if decimals else as_float(exact)
