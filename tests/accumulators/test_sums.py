"""Sums are exact until they are read."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest
from bson import Int64

import aggpipe
from aggpipe.accumulators.sums import exact_parts


@pytest.mark.parametrize("exponents", [(0, 1), (-60, 60), (-1074, -1000), (-1074, 900)], ids=str)
@pytest.mark.parametrize("excess", [0, 1, 1e6], ids=["no bound", "tight", "loose"])
def test_parts_add_up_without_rounding(exponents, excess):
    rng = random.Random(0)
    doubles = [math.ldexp(rng.uniform(-1, 1), rng.randint(*exponents)) for _ in range(255)]
    parts = exact_parts(np.array(doubles), excess * max(map(abs, doubles)))
    assert sum(Fraction(part.sum()) for part in parts) == sum(map(Fraction, doubles))


@pytest.mark.parametrize(
    "values, total",
    [
        ([2**31 - 1, 1], Int64(2**31)),
        ([2**31 - 1, 1, -1], 2**31 - 1),
        ([Int64(1), 2], Int64(3)),
        ([2**40, -(2**40)], Int64(0)),
        ([2**62, 2**62], 2.0**63),
        ([2**53 + 1, 0.5], 2.0**53 + 2),
        ([1e16, 1, -1e16], 1.0),
        ([-0.0], 0.0),
        ([math.inf, -math.inf], math.nan),
        ([True, "1", None, 2], 2),
    ],
    ids=repr,
)
def test_the_sum_of_an_array_and_its_type(values, total):
    pipeline = [{"$project": {"total": {"$sum": "$values"}}}]
    for tuning in aggpipe.Tuning(reference=True), aggpipe.Tuning(few_rows=0, hot_rows=0):
        (found,) = aggpipe.aggregate([{"values": values}], pipeline, tuning=tuning)
        assert (type(found["total"]), repr(found["total"])) == (type(total), repr(total))
