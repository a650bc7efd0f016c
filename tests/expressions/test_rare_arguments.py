"""Arguments that few pipelines have, with the answers of MongoDB 8.0."""

import pytest
from bson import Decimal128

import aggpipe

ONE, ZERO = "1." + "0" * 33, "0E-6176"


def value_of(expression):
    return aggpipe.aggregate([{"a": 5}], [{"$project": {"r": expression}}]).next()["r"]


@pytest.mark.parametrize(
    ("base", "exponent", "power"),
    [
        (1, "NaN", ONE),
        (-1, "NaN", "NaN"),
        (-1, "Infinity", ONE),
        (-2, "Infinity", "Infinity"),
        (2, "-Infinity", ZERO),
        (Decimal128("-0.5"), "Infinity", ZERO),
        (0, "Infinity", ZERO),
    ],
)
def test_a_decimal_power_that_is_not_finite(base, exponent, power):
    assert str(value_of({"$pow": [base, Decimal128(exponent)]})) == power


def test_an_array_is_hashed_as_one_value():
    hashes = [value_of({"$toHashedIndexKey": spec}) for spec in ("$a", ["$a"], ["$a", 1], [])]
    assert hashes == [
        4470791281878691347,
        7700987888478832159,
        -5367734142264450698,
        8849948234993459283,
    ]
