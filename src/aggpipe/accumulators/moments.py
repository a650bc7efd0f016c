"""Variances and covariances over sliding frames, from exact running sums."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from aggpipe.accumulators.frames import Frames
from aggpipe.columns.base import Array
from aggpipe.values.numbers import to_float, to_python, truncated
from aggpipe.values.types import Value


def _scaled(numbers: Sequence[Value]) -> tuple[Array, int]:
    """Finite numbers as Python's ints that are multiples of one fraction, and its denominator."""
    ratios = [to_python(number).as_integer_ratio() for number in numbers]
    scale = math.lcm(*{denominator for _, denominator in ratios})
    multiples = [numerator * (scale // denominator) for numerator, denominator in ratios]
    return np.array(multiples, object), scale


def is_finite(pair: tuple[Value, Value] | None) -> bool:
    return pair is not None and None not in map(truncated, pair)


def frame_covariances(
    pairs: list[tuple[Value, Value] | None], frames: Frames, sample: bool
) -> list[Value]:
    """For each frame a fraction, None if it has too few pairs, or its infinite products summed."""
    finite = [pair if is_finite(pair) else None for pair in pairs]
    xs, x_scale = _scaled([pair[0] if pair else 0 for pair in finite])
    ys, y_scale = _scaled([pair[1] if pair else 0 for pair in finite])
    wild = np.array([_wild_product(p) if p and not tame else 0.0 for p, tame in zip(pairs, finite)])
    nans, highs, lows = (frames.sums(found) > 0 for found in (np.isnan(wild), wild > 0, wild < 0))
    specials = np.select([nans | highs & lows, highs, lows], [math.nan, math.inf, -math.inf])
    counts = frames.sums(np.array([pair is not None for pair in pairs])).tolist()
    sums = zip(*(frames.sums(terms).tolist() for terms in (xs, ys, xs * ys)))
    return [
        None
        if n <= sample
        else special or Fraction(n * xy - x * y, n * (n - sample) * x_scale * y_scale)
        for n, special, (x, y, xy) in zip(counts, specials.tolist(), sums)
    ]


def _wild_product(pair: tuple[Value, Value]) -> float:
    infinite = [number for number in map(to_float, pair) if not math.isfinite(number)]
    return sum(infinite) if infinite else math.nan


def as_float(fraction: Value) -> float:
    try:
        return float(fraction)
    except OverflowError:
        return math.inf if fraction > 0 else -math.inf
