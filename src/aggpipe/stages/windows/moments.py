"""Standard deviation and covariance over sliding frames, from exact running sums."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import accumulate
from operator import mul

import numpy as np
from bson import Decimal128

from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.expressions.parser import parse_expression
from aggpipe.stages.windows.accumulated import declare_accumulated
from aggpipe.stages.windows.base import Partitions, WindowCall, WindowFunction, window_function
from aggpipe.stages.windows.bounds import Frames, parse_bounds
from aggpipe.values.decimals import CONTEXT, pack, to_decimal
from aggpipe.values.numbers import is_nan, to_float, to_python, truncated
from aggpipe.values.types import Value, is_number, require_bson


def _scaled(numbers: Sequence[Value]) -> tuple[list[int], int]:
    """Finite numbers as whole multiples of one fraction, and its denominator."""
    ratios = [to_python(number).as_integer_ratio() for number in numbers]
    scale = math.lcm(*{denominator for _, denominator in ratios})
    return [numerator * (scale // denominator) for numerator, denominator in ratios], scale


def _frame_sums(terms: Iterable[int], frames: Frames) -> list[int]:
    running = [0, *accumulate(terms)]
    return [
        running[end] - running[start]
        for start, end in zip(frames.starts.tolist(), frames.ends.tolist())
    ]


def _is_finite(pair: tuple[Value, Value] | None) -> bool:
    return pair is not None and None not in map(truncated, pair)


def _covariances(
    pairs: list[tuple[Value, Value] | None], frames: Frames, sample: bool
) -> list[Value]:
    """For each frame a fraction, None if it has too few pairs, or its infinite products summed."""
    finite = [pair if _is_finite(pair) else None for pair in pairs]
    (xs, x_scale), (ys, y_scale) = (
        _scaled([p[side] if p else 0 for p in finite]) for side in (0, 1)
    )
    wild = np.array([_wild_product(p) if p and not tame else 0.0 for p, tame in zip(pairs, finite)])
    nans, highs, lows = (frames.sums(found) > 0 for found in (np.isnan(wild), wild > 0, wild < 0))
    specials = np.select(
        [nans | highs & lows, highs, lows], [math.nan, math.inf, -math.inf]
    ).tolist()
    counts = frames.sums(np.array([pair is not None for pair in pairs])).tolist()
    sums = zip(*(_frame_sums(terms, frames) for terms in (xs, ys, map(mul, xs, ys))))
    return [
        None
        if n <= sample
        else special or Fraction(n * xy - x * y, n * (n - sample) * x_scale * y_scale)
        for n, special, (x, y, xy) in zip(counts, specials, sums)
    ]


def _wild_product(pair: tuple[Value, Value]) -> float:
    infinite = [number for number in map(to_float, pair) if not math.isfinite(number)]
    return sum(infinite) if infinite else math.nan


def _as_float(fraction: Value) -> float:
    try:
        return float(fraction)
    except OverflowError:
        return math.inf if fraction > 0 else -math.inf


def _deviation(variance: Value, count: int, slides: bool) -> Value:
    """In a sliding frame the server gives an int for one number, and null for an infinity."""
    if type(variance) is not Fraction:
        return None if slides or variance is None else math.nan
    return 0 if slides and count == 1 else math.sqrt(_as_float(variance))


def _declare_deviation(name: str, sample: bool) -> None:
    def slide(values: Column, frames: Frames, *_: object) -> Column:
        numbers = [
            to_float(value) if is_number(require_bson(value)) else None for value in values.values()
        ]
        variances = _covariances([None if n is None else (n, n) for n in numbers], frames, sample)
        counts = frames.sums(np.array([number is not None for number in numbers])).tolist()
        return ObjectColumn([_deviation(*pair, frames.slide) for pair in zip(variances, counts)])

    declare_accumulated(name, slide)


def _declare_covariance(name: str, sample: bool) -> None:
    @window_function(name, f"The {'sample' if sample else 'population'} covariance of two numbers.")
    def parse(call: WindowCall) -> WindowFunction:
        argument, bounds = parse_expression(call.argument, call.scope), parse_bounds(call)

        def compute(partitions: Partitions) -> Column:
            frames = bounds.frames(partitions)
            pairs = [
                (value[0], value[1])
                if type(value) is list
                and len(value) == 2
                and all(is_number(require_bson(v)) for v in value)
                else None
                for value in partitions.evaluate(argument).values()
            ]
            decimal = frames.sums(np.array(list(map(_counts_as_decimal, pairs))))
            finite = frames.sums(np.array(list(map(_is_finite, pairs))))
            each = zip(_covariances(pairs, frames, sample), finite.tolist(), decimal.tolist())
            return ObjectColumn([_covariance(*frame, sample) for frame in each])

        return WindowFunction(compute, argument)


def _counts_as_decimal(pair: tuple[Value, Value] | None) -> bool:
    return pair is not None and Decimal128 in map(type, pair) and not any(map(is_nan, pair))


def _covariance(exact: Value, finite_pairs: int, decimals: int, sample: bool) -> Value:
    """The server passes over infinities and NaN until a frame has two finite pairs."""
    if finite_pairs < 2:
        return 0.0 if finite_pairs and not sample else None
    if type(exact) is not Fraction:
        return pack(to_decimal(exact)) if decimals else exact
    return (
        pack(CONTEXT.divide(exact.numerator, exact.denominator)) if decimals else _as_float(exact)
    )


_declare_deviation("$stdDevPop", sample=False)
_declare_deviation("$stdDevSamp", sample=True)
_declare_covariance("$covariancePop", sample=False)
_declare_covariance("$covarianceSamp", sample=True)
