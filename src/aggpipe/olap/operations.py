"""What a measure may ask for: what each cell stores of it, and how cells are rolled up."""

from __future__ import annotations

import decimal
import math
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Final, NamedTuple

from aggpipe.accumulators.statistics import Deviation, Moments
from aggpipe.values.decimals import pack
from aggpipe.values.numbers import DECIMAL, DOUBLE, divide, integer, to_float, to_python, width_of
from aggpipe.values.types import LONG_MAX, Document, Value, is_number


class Operation(NamedTuple):
    """The first two give `$group` fields, by a suffix to the measure's own name."""

    stored: Callable[[Value], Document]  # from the expression of its values
    rolled_up: Callable[[str], Document]  # from "$" and that name
    result: Callable[..., Value] = lambda value: value  # from the fields that were rolled up


def _plain(accumulator: str) -> Operation:
    """For one that can take its own results."""

    def field(values: Value) -> Document:
        return {"": {accumulator: values}}

    return Operation(field, field)


def _count(values: Value) -> Document:
    return {"$sum": {"$cond": [{"$isNumber": [values]}, 1, 0]}}


_AVERAGE: Final = Operation(
    lambda values: {"": {"$sum": values}, "_count": _count(values)},
    lambda name: {"": {"$sum": name}, "_count": {"$sum": f"{name}_count"}},
    lambda total, count: divide(total, count) if count else None,
)


def _deviation(sample: bool) -> Operation:
    """From each cell's count, mean and deviation, and not its sum of squares, which cancels."""
    deviation = Deviation(sample)

    def include(moments: Moments, count: int, mean: Value, spread: float) -> Moments:
        cell = (count, to_float(mean), spread * spread * count) if count else (0, 0.0, 0.0)
        return deviation.combine(moments, cell)

    functions = {
        "init": partial(deviation.initial, None),
        "accumulate": include,
        "merge": deviation.combine,
        "finalize": deviation.result,
    }

    def stored(values: Value) -> Document:
        return {"": {"$stdDevPop": values}, "_count": _count(values), "_mean": {"$avg": values}}

    def rolled_up(name: str) -> Document:
        arguments = [f"{name}_count", f"{name}_mean", name]
        return {"": {"$accumulator": {**functions, "accumulateArgs": arguments}}}

    return Operation(stored, rolled_up)


# A product is [its digits, the width of its widest factor]. With more digits than any BSON number
# and no overflow on the way, it hardly depends on the order of its factors.
_PRECISE: Final = decimal.Context(60, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])


def _no_factors() -> list[Value]:
    return ["1", -1]


def _joined(left: list[Value], right: list[Value]) -> list[Value]:
    return [str(_PRECISE.multiply(Decimal(left[0]), Decimal(right[0]))), max(left[1], right[1])]


def _times(product: list[Value], value: Value) -> list[Value]:
    return _joined(product, [to_python(value), width_of(value)]) if is_number(value) else product


def _product(product: list[Value]) -> Value:
    exact, width = Decimal(product[0]), product[1]
    if width == DECIMAL:
        return pack(exact)
    if width == DOUBLE or exact.copy_abs() > LONG_MAX:
        return math.nan if exact.is_nan() else float(exact)
    return integer(int(exact), width) if width >= 0 else None


def _multiplying(accumulate: Callable[..., Value], argument: Value) -> Document:
    functions = {"init": _no_factors, "accumulate": accumulate, "merge": _joined}
    return {"": {"$accumulator": {**functions, "accumulateArgs": [argument]}}}


OPERATIONS: Final = {
    "sum": _plain("$sum"),
    "min": _plain("$min"),
    "max": _plain("$max"),
    "avg": _AVERAGE,
    "average": _AVERAGE,
    "product": Operation(partial(_multiplying, _times), partial(_multiplying, _joined), _product),
    "stdDev": _deviation(sample=False),
    "stdDevPop": _deviation(sample=False),
    "stdDevSamp": _deviation(sample=True),
}
