"""Rounding to a series. The answers are the bounds of MongoDB 8.0's bucket for one value."""

import math

import pytest
from bson import Decimal128, Int64

from aggpipe.errors import AggregationError
from aggpipe.values.granularity import rounder

BOUNDS = [
    ("R5", 0, 0, 0),
    ("R5", 1, 0.63, 1.6),
    ("R5", 70, 63.0, 100.0),
    ("R5", 1e300, 6.300000000000001e299, 1.0000000000000002e300),
    (
        "R5",
        Decimal128("0.003"),
        Decimal128("0.00250000000000000"),
        Decimal128("0.00400000000000000"),
    ),
    ("R10", Decimal128("27.0"), Decimal128("25.0000000000000"), Decimal128("31.5000000000000")),
    ("R20", 0.115, 0.112, 0.125),
    ("R40", 330, 315.0, 355.0),
    ("R80", 100, 97.5, 103.0),
    ("R80", 975, 925.0, 1030.0),
    ("1-2-5", 5, 2.0, 10.0),
    ("E6", Int64(5000000000), 4700000000.0, 6800000000.0),
    ("E12", 3, 2.7, 3.3000000000000003),
    ("E24", 9.5, 9.1, 10.0),
    ("E48", 500, 487.0, 511.0),
    ("E96", 500, 499.0, 511.0),
    ("E192", 919, 909.0, 920.0),
    ("POWERSOF2", 0.0, 0.0, 0.0),
    ("POWERSOF2", 1, 0.5, 2),
    ("POWERSOF2", Int64(5), 4, 8),
    ("POWERSOF2", 0.3, 0.25, 0.5),
    ("POWERSOF2", 1073741824, 536870912, Int64(2147483648)),
    ("POWERSOF2", Int64(4611686018427387905), Int64(4611686018427387904), 9.223372036854776e18),
    ("POWERSOF2", 7.999999999999999, 4, 16),
    ("POWERSOF2", 1.7e308, 8.98846567431158e307, math.inf),
    (
        "POWERSOF2",
        Decimal128("8"),
        Decimal128("4.000000000000000000000000000000000"),
        Decimal128("16.00000000000000000000000000000000"),
    ),
    (
        "POWERSOF2",
        Decimal128("0.3"),
        Decimal128("0.2500000000000000000000000000000000"),
        Decimal128("0.5000000000000000000000000000000000"),
    ),
]


@pytest.mark.parametrize(("name", "value", "below", "above"), BOUNDS)
def test_neighbours(name, value, below, above):
    down, up = rounder(name).round_down(value), rounder(name).round_up(value)
    assert (down, up) == (below, above)
    assert (type(down), type(up)) == (type(below), type(above))


@pytest.mark.parametrize("name", ["R5", "POWERSOF2"])
@pytest.mark.parametrize("infinity", [math.inf, Decimal128("Infinity")])
def test_infinity_stays_put(name, infinity):
    assert rounder(name).round_down(infinity) == rounder(name).round_up(infinity) == infinity


def test_unknown_name():
    with pytest.raises(AggregationError, match="did you mean R5") as raised:
        rounder("r5")
    assert raised.value.code == 40257
