"""The trigonometric operators. The answers are MongoDB 8.0's."""

import decimal
import math
from decimal import Decimal

import pytest
from bson import Decimal128

import aggpipe.expressions.operators  # noqa: F401  (declares the operators)
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope

DOUBLES = [
    ("$sin", [1], 0.8414709848078965),
    ("$acos", [0.5], 1.0471975511965979),
    ("$sinh", [-711], -math.inf),
    ("$cosh", [-711], math.inf),
    ("$atanh", [-1], -math.inf),
    ("$atan2", [1, -1], 2.356194490192345),
    ("$degreesToRadians", [90], 1.5707963267948966),
    ("$radiansToDegrees", [1], 57.29577951308232),
]
INEXACT_DECIMALS = [
    ("$sin", ["1"], "0.8414709848078965066525023216302991"),
    ("$sin", ["1E+6000"], "-0.7249266534376325863453460198136025"),
    ("$sin", ["3.141592653589793238462643383279503"], "-1.158028306006248941790250554076922E-34"),
    ("$cos", ["100"], "0.8623188722876839341019385139508425"),
    ("$tan", ["1.570796326794896619231321691639751"], "2261938930836633226244288822199802"),
    ("$asin", ["-1"], "-1.570796326794896619231321691639751"),
    ("$asin", ["0.5"], "0.5235987755982988730771072305465838"),
    ("$acos", ["-1"], "3.141592653589793238462643383279503"),
    ("$acos", ["0.9999999999999999999999999999999999"], "1.414213562373095048801688724209698E-17"),
    ("$atan", ["180"], "1.565240828394203997473677797435922"),
    ("$atan", ["-Infinity"], "-1.570796326794896619231321691639751"),
    ("$sinh", ["1E-20"], "1.000000000000000000000000000000000E-20"),
    ("$cosh", ["100"], "1.344058570908067724206312775790007E+43"),
    ("$tanh", ["0.5"], "0.4621171572600097585023184836436726"),
    ("$asinh", ["-1E+6000"], "-13816.20370514483404941736596022764"),
    ("$acosh", ["100"], "5.298292365610484590701666834943247"),
    ("$atanh", ["0.5"], "0.5493061443340548456976226184612628"),
    ("$atan2", ["1", "-2.5"], "2.761086276477428352159055466469070"),
    ("$atan2", ["-Infinity", "-Infinity"], "-2.356194490192344928846982537459627"),
    ("$atan2", ["0", "-0"], "3.141592653589793238462643383279503"),
]
EXACT_DECIMALS = [
    ("$sin", ["-0"], "-0"),
    ("$sin", ["NaN"], "NaN"),
    ("$sin", ["1.570796326794896619231321691639751"], "1"),
    ("$cos", ["0"], "1.000000000000000000000000000000000"),
    ("$cos", ["1E-20"], "1"),
    ("$tan", ["0"], "0E-40"),
    ("$asin", ["0E+10"], "0E-30"),
    ("$acos", ["1"], "0E-6176"),
    ("$sinh", ["-1E+5"], "-Infinity"),
    ("$cosh", ["1E-17"], "1"),
    ("$tanh", ["-40"], "-1"),
    ("$asinh", ["0"], "0E-6176"),
    ("$acosh", ["1.00"], "0"),
    ("$atanh", ["-1"], "-Infinity"),
    ("$atanh", ["1.5E-50"], "1.5E-50"),
    ("$atanh", ["0E-60"], "0E-6176"),
    ("$atan2", ["0", "1"], "0E-6176"),
    ("$atan2", ["1.5E-36", "2"], "7.5E-37"),
    ("$degreesToRadians", ["180"], "3.141592653589793238462643383279503"),
    ("$radiansToDegrees", ["0"], "0E-32"),
]
ERRORS = [
    ("$sin", ["a"], 28765),
    ("$cos", [math.inf], 50989),
    ("$asin", [1.5], 50989),
    ("$acosh", [0], 50989),
    ("$atanh", [Decimal128("-1.1")], 50989),
    ("$atan2", ["a", None], 51044),
    ("$atan2", [1, "a"], 51045),
    ("$degreesToRadians", [True], 28765),
]


def evaluate(name, arguments):
    return parse_expression({name: arguments}, Scope()).value({}, Env())


@pytest.mark.parametrize(("name", "arguments", "expected"), DOUBLES)
def test_doubles(name, arguments, expected):
    result = evaluate(name, arguments)
    assert type(result) is type(expected)
    assert result == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(("name", "arguments", "expected"), INEXACT_DECIMALS)
def test_inexact_decimals(name, arguments, expected):
    with decimal.localcontext(prec=3):  # the caller's precision must not matter
        result = evaluate(name, list(map(Decimal128, arguments))).to_decimal()
    assert len(result.as_tuple().digits) == 34
    assert abs(result - Decimal(expected)) <= abs(result) * Decimal("1E-30")


@pytest.mark.parametrize(("name", "arguments", "expected"), EXACT_DECIMALS)
def test_exact_decimals_keep_the_servers_digits(name, arguments, expected):
    assert str(evaluate(name, list(map(Decimal128, arguments)))) == expected


def test_null_gives_null_before_later_arguments_are_checked():
    assert evaluate("$tan", [None]) is None
    assert evaluate("$atan2", [None, "a"]) is None


@pytest.mark.parametrize(("name", "arguments", "code"), ERRORS)
def test_errors(name, arguments, code):
    with pytest.raises(AggregationError) as raised:
        evaluate(name, arguments)
    assert raised.value.code == code
