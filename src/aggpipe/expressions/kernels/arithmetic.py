"""Arithmetic on columns of numbers and dates."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from aggpipe.columns.base import Array, Column, Constant
from aggpipe.columns.typed import EXACT_IN_DOUBLE, NULL, PRESENT, Dates, Numbers
from aggpipe.expressions.calls import Kernel
from aggpipe.values.numbers import DOUBLE, LONG
from aggpipe.values.types import LONG_MAX


def _operands(columns: Sequence[Column]) -> list[Numbers] | None:
    """Each column as numbers. A constant stays one row, which numpy broadcasts."""
    operands = []
    for column in columns:
        numbers = (column.single if isinstance(column, Constant) else column).view(Numbers)
        if numbers is None:
            return None
        operands.append(numbers)
    return operands if max(o.size for o in operands) == columns[0].size else None


def _widest(operands: Sequence[Numbers], least: int = 0) -> Any:
    tags = reduce(np.maximum, [operand.tags for operand in operands], np.uint8(least))
    return np.minimum(tags, NULL) if any(o.top > NULL for o in operands) else tags


def _numbers(data: Array, tags: Any) -> Numbers | None:
    """Restores what a column of numbers promises: gaps hold zero, and no integer is -0.0."""
    result = Numbers(data, tags)
    if result.is_float and not (result.uniform and result.top == DOUBLE):
        data = np.add(data, 0.0, out=data.copy(), where=tags != DOUBLE)
    if result.gaps is not None:
        data = data.copy()
        data[result.gaps] = 0
    return Numbers(data, tags).settled()


def _fold(
    columns: Sequence[Column], operation: np.ufunc, bound: Callable[[list[int]], int]
) -> Column | None:
    """Applies an operation from left to right, if no integer on the way can overflow."""
    if (operands := _operands(columns)) is None:
        return None
    floats = any(operand.is_float for operand in operands)
    largest = bound([operand.integer_bound for operand in operands])
    if largest >= (EXACT_IN_DOUBLE if floats else LONG_MAX):
        return None
    first, *rest = (operand.data for operand in operands)
    start = first.astype(np.float64, copy=False) if floats else first
    return _numbers(reduce(operation, rest, start), _widest(operands))


def add(*columns: Column) -> Column | None:
    total = _fold([Constant(0, columns[0].size), *columns], np.add, sum)  # 0 + -0.0 is 0.0
    if total is None and len(columns) == 2:
        left, right = columns
        return _shift(left, right, sign=1) or _shift(right, left, sign=1)
    return total


def multiply(*columns: Column) -> Column | None:
    return _fold(columns, np.multiply, lambda bounds: math.prod(max(1, b) for b in bounds))


def subtract(left: Column, right: Column) -> Column | None:
    difference = _fold([left, right], np.subtract, sum) or _shift(left, right, sign=-1)
    if difference is None and (end := left.view(Dates)) and (start := right.view(Dates)):
        tags = np.minimum(np.maximum(np.maximum(end.tags, start.tags), LONG), NULL)
        return _numbers(end.data - start.data, tags)
    return difference


def _shift(date: Column, amount: Column, sign: int) -> Column | None:
    dates, millis = date.view(Dates), amount.view(Numbers)
    if dates is None or millis is None or millis.is_float or millis.integer_bound > EXACT_IN_DOUBLE:
        return None
    data = dates.data + sign * millis.data
    if dates.gaps is None and millis.gaps is None:
        return Dates(data).settled()
    gaps = np.broadcast_to(np.maximum(dates.tags, millis.tags) >= NULL, data.shape)
    return Dates(np.where(gaps, 0, data), np.where(gaps, NULL, PRESENT).astype(np.uint8)).settled()


def _by_nonzero(left: Column, right: Column) -> list[Numbers] | None:
    operands = _operands([left, right])
    if operands is None or ((operands[1].data == 0) & (operands[1].tags < NULL)).any():
        return None
    return operands


def divide(left: Column, right: Column) -> Column | None:
    if (operands := _by_nonzero(left, right)) is None:
        return None
    return _numbers(operands[0].data / operands[1].data, _widest(operands, DOUBLE))


def mod(left: Column, right: Column) -> Column | None:
    return None if _by_nonzero(left, right) is None else _fold([left, right], np.fmod, max)


def elementwise(operation: Callable[[Array], Array]) -> Kernel:
    """The kernel of a function that keeps each number's type."""

    def kernel(column: Column) -> Column | None:
        numbers = column.view(Numbers)
        if numbers is None or numbers.integer_bound >= EXACT_IN_DOUBLE:
            return None
        data = operation(numbers.data).astype(numbers.data.dtype, copy=False)
        return _numbers(data, _widest([numbers]))

    return kernel


def sqrt(column: Column) -> Column | None:
    numbers = column.view(Numbers)
    if numbers is None or (numbers.data < 0).any():
        return None
    return _numbers(np.sqrt(numbers.data), _widest([numbers], DOUBLE))


def to_double(column: Column) -> Column | None:
    numbers = column.view(Numbers)
    return numbers and _numbers(numbers.data.astype(np.float64), _widest([numbers], DOUBLE))


def round_half_even(column: Column, places: Column | None = None) -> Column | None:
    digits = 0 if places is None else places.value if isinstance(places, Constant) else None
    numbers = column.view(Numbers)
    if numbers is None or type(digits) is not int or not 0 <= digits <= 15:
        return None
    if not numbers.is_float:
        return _numbers(numbers.data, _widest([numbers]))
    scaled = numbers.data * 10.0**digits
    nearest = np.rint(scaled)
    data = nearest / 10.0**digits
    # Scaling rounds too, so it cannot be trusted near a tie.
    sure = (np.abs(np.abs(scaled - nearest) - 0.5) > 1e-4) & (np.abs(scaled) < 1e11)
    for row in (~sure).nonzero()[0].tolist():
        data[row] = round(float(numbers.data[row]), digits)
    return _numbers(data, _widest([numbers]))
