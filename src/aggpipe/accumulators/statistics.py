"""Standard deviations and percentiles."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import TypeAlias

import numpy as np

from aggpipe.accumulators.base import Aggregate, Groups, accumulator
from aggpipe.accumulators.buffered import Buffered
from aggpipe.accumulators.folding import Folding
from aggpipe.accumulators.frames import Frames, sorted_frames
from aggpipe.accumulators.moments import as_float, frame_covariances
from aggpipe.accumulators.over_arrays import declare_over_array
from aggpipe.accumulators.retractable import RetractableDeviation
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Array, Column, ObjectColumn
from aggpipe.columns.typed import Numbers
from aggpipe.expressions.calls import Call, Traits
from aggpipe.expressions.declare import syntax
from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.parser import parse_constant, parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.numbers import DOUBLE, doubles_in, to_float
from aggpipe.values.specs import Options
from aggpipe.values.types import Value, converted, is_number, wrong_type

Moments: TypeAlias = tuple[int, float, float]  # count, mean, and sum of squared deviations


class Deviation(Folding):
    """Welford's method, one value at a time as on the server, so that both round alike."""

    def __init__(self, sample: bool) -> None:
        super().__init__()
        self._sample = sample

    def initial(self, setting: Value) -> Moments:
        return 0, 0.0, 0.0

    def absorb(self, state: Moments, values: list[Value]) -> Moments:
        count, mean, squares = state
        for value in doubles_in(values):
            count += 1
            if step := value - mean:
                mean += step / count
                squares += step * (value - mean)
        return count, mean, squares

    def combine(self, state: Moments, later: Moments) -> Moments:
        if not (state[0] and later[0]):
            return state if state[0] else later
        count, step = state[0] + later[0], later[1] - state[1]
        between = step * step * state[0] * later[0] / count
        return count, state[1] + step * later[0] / count, state[2] + later[2] + between

    def result(self, state: Moments) -> float | None:
        count, _, squares = state
        if count <= self._sample:
            return None
        return math.sqrt(squares / (count - self._sample)) if squares >= 0 else math.nan


def _from_variance(variance: Value, count: int, slides: bool) -> Value:
    """In a sliding frame the server gives an int for one number, and null for an infinity."""
    if type(variance) is not Fraction:
        return None if slides or variance is None else math.nan
    return 0 if slides and count == 1 else math.sqrt(as_float(variance))


def _frame_deviation(sample: bool, values: list[Value], left: list[Value] | None) -> Value:
    doubles, slides = doubles_in(values), left is not None
    if (count := len(doubles)) <= sample or not all(map(math.isfinite, doubles)):
        return _from_variance(None if count <= sample else math.nan, count, slides)
    mean = sum(exact := list(map(Fraction, doubles))) / count
    return _from_variance(sum((x - mean) ** 2 for x in exact) / (count - sample), count, slides)


def _doubles_or(other: Value, values: Column) -> list[Value]:
    return [to_float(v) if is_number(v) else other for v in map(converted, values.values())]


def _slide_deviation(sample: bool, values: Column, frames: Frames, env: Env) -> Column:
    numbers = _doubles_or(None, values)
    variances = frame_covariances([None if n is None else (n, n) for n in numbers], frames, sample)
    counts = frames.sums(np.array([number is not None for number in numbers])).tolist()
    return ObjectColumn([_from_variance(*pair, frames.slide) for pair in zip(variances, counts)])


def _declare_deviation(name: str, sample: bool) -> None:
    deviation = Deviation(sample)
    summary = f"The {'sample' if sample else 'population'} standard deviation."

    def reduce(values: list[Value], _: object) -> Value:
        return deviation.result(deviation.absorb(deviation.initial(None), values))

    declare_over_array(name, summary, reduce)

    @accumulator(name, summary)
    def parse(spec: Value, scope: Scope) -> Aggregate:
        return Aggregate(
            parse_expression(spec, scope),
            lambda _: Deviation(sample),
            reduce,
            slide=partial(_slide_deviation, sample),
            reduce_frame=partial(_frame_deviation, sample),
            retractable=lambda: RetractableDeviation(sample),
        )


_declare_deviation("$stdDevPop", sample=False)
_declare_deviation("$stdDevSamp", sample=True)

# From sorted numbers to the result of $median or $percentile.
Summary: TypeAlias = Callable[[Sequence[float] | Array], Value]


def _percentile(ordered: Sequence[float] | Array, share: float) -> float | None:
    """The smallest value that at least this share of the values do not exceed."""
    return float(ordered[max(0, math.ceil(len(ordered) * share) - 1)]) if len(ordered) else None


def as_doubles(values: Column) -> Array:
    """Each number as a double, and NaN for anything else."""
    if (numbers := values.view(Numbers)) is None:
        return np.array(_doubles_or(math.nan, values))
    doubles = numbers.data.astype(np.float64)
    return doubles if numbers.gaps is None else np.where(numbers.gaps, math.nan, doubles)


class Percentiles(Buffered):
    """Exact, where the server estimates once a group has many values."""

    def __init__(self, summary: Summary) -> None:
        super().__init__()
        self._summary = summary

    def update(self, values: Column, groups: Groups) -> None:
        doubles = as_doubles(values)
        rows = (~np.isnan(doubles)).nonzero()[0]
        super().update(Numbers(doubles[rows], DOUBLE), groups.take(rows))

    def results(self, kept: Arrays) -> Column:
        groups = np.split(as_doubles(kept.elements), kept.starts[1:])
        return ObjectColumn([self._summary(np.sort(doubles)) for doubles in groups])


def _summarise(summary: Summary, values: Value) -> Value:
    doubles = doubles_in(values if type(values := converted(values)) is list else [values])
    return summary(sorted(double for double in doubles if double == double))


def _slide_percentiles(summary: Summary, values: Column, frames: Frames, env: Env) -> Column:
    doubles = [None if double != double else double for double in as_doubles(values).tolist()]
    return ObjectColumn(list(map(summary, sorted_frames(doubles, frames))))


def _parse_shares(spec: Value, scope: Scope) -> list[float]:
    shares = parse_constant(spec, scope, 7750300, "'p'")
    expected = "an array of numbers from 0 to 1"
    if type(shares) is not list or not shares:
        raise wrong_type(7750301, expected, shares, "'p'")
    for share in shares:
        if not is_number(share) or not 0 <= to_float(share) <= 1:
            raise wrong_type(7750303 if is_number(share) else 7750302, expected, shares, "'p'")
    return list(map(to_float, shares))


def _declare_percentile(name: str, meaning: str, codes: tuple[int, int]) -> None:
    def parse(spec: Value, scope: Scope, not_object: int) -> tuple[Expression, Summary]:
        required = ["input", "method"] if name == "$median" else ["input", "p", "method"]
        options = Options(spec, name, required, not_object=not_object)
        options.choice("method", ["approximate"])
        argument = parse_expression(options["input"], scope)
        if name == "$median":
            return argument, partial(_percentile, share=0.5)
        shares = _parse_shares(options["p"], scope)
        return argument, lambda ordered: [_percentile(ordered, share) for share in shares]

    @accumulator(name, meaning, since=(7, 0))
    def parse_accumulator(spec: Value, scope: Scope) -> Aggregate:
        argument, summary = parse(spec, scope, codes[0])
        return Aggregate(
            argument,
            lambda _: Percentiles(summary),
            lambda values, _: _summarise(summary, values),
            slide=partial(_slide_percentiles, summary),
            keeps_all=True,
        )

    @syntax(name, meaning, since=(7, 0))
    def parse_operator(spec: Value, scope: Scope) -> Expression:
        argument, summary = parse(spec, scope, codes[1])
        return Call(name, partial(_summarise, summary), Traits(), [argument], scope.order)


_declare_percentile("$median", "The median of the numbers.", (7436100, 7436201))
_declare_percentile("$percentile", "Percentiles of the numbers.", (7429703, 7436200))
