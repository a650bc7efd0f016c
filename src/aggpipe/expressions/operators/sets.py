"""Operators that treat arrays as sets."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial
from itertools import chain

from aggpipe.expressions.calls import Call, Traits
from aggpipe.expressions.declare import ANY_NUMBER, function, positional, syntax
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.operators.arrays import all_arrays, array
from aggpipe.expressions.scope import Scope
from aggpipe.values.order import Order
from aggpipe.values.types import Value, is_true

_BAD_CONSTANT = 5887502


def distinct_values(order: Order, values: Iterable[Value]) -> dict[Hashable, Value]:
    """The first of each set of equal values, by identity."""
    found: dict[Hashable, Value] = {}
    plain = order.self_identifying
    for value in values:
        found.setdefault(value if type(value) in plain else order.identity(value), value)
    return found


def _members(order: Order, value: Value, code: int) -> set[Hashable]:
    return set(distinct_values(order, array(value, code, "each operand")))


_combining = partial(
    function, arguments=ANY_NUMBER, collated=True, stops_at_null=True, constants_last=True
)


@_combining("$setUnion", associative=list)
def union(order: Order, *operands: Value) -> list[Value] | None:
    """The values in any of the arrays."""
    if not all_arrays(operands, 17043, "each operand"):
        return None
    return order.sorted(distinct_values(order, chain.from_iterable(operands)).values())


@_combining("$setIntersection")
def intersection(order: Order, *operands: Value) -> list[Value] | None:
    """The values in all of the arrays."""
    if not all_arrays(operands, 17047, "each operand"):
        return None
    common = distinct_values(order, operands[0]) if operands else {}
    for operand in operands[1:]:
        # Of equal values, the server keeps the one from the smaller set.
        fewer, more = sorted([common, distinct_values(order, operand)], key=len)
        common = {identity: value for identity, value in fewer.items() if identity in more}
    return order.sorted(common.values())


@function("$setDifference", 2, collated=True, null_gives_null=True)
def difference(order: Order, left: Value, right: Value) -> list[Value]:
    """The values in the first array and not in the second."""
    values = distinct_values(order, array(left, 17048, "each operand"))
    unwanted = _members(order, right, 17049)
    return [value for identity, value in values.items() if identity not in unwanted]


def _equal(codes: list[int], order: Order, *operands: Value) -> bool:
    for operand, code in zip(operands, codes):
        if code == _BAD_CONSTANT:
            array(operand, code, "each operand")
    members = _members(order, operands[0], codes[0])
    return all(
        _members(order, other, code) == members for other, code in zip(operands[1:], codes[1:])
    )


@syntax("$setEquals")
def parse_set_equals(spec: Value, scope: Scope) -> Expression:
    """Whether the arrays hold the same values."""
    operands = positional(spec, scope, ANY_NUMBER[2:], 17045)
    codes = [_BAD_CONSTANT if operand.is_constant else 17044 for operand in operands]
    return Call("$setEquals", partial(_equal, codes), Traits(collated=True), operands, scope.order)


def _is_subset(is_constant: bool, order: Order, left: Value, right: Value) -> bool:
    if is_constant:  # the server checks a constant first, and has other codes then
        return _members(order, right, 17311) >= _members(order, left, 17310)
    return _members(order, left, 17046) <= _members(order, right, 17042)


@syntax("$setIsSubset")
def parse_is_subset(spec: Value, scope: Scope) -> Expression:
    """Whether every value in the first array is in the second."""
    left, right = operands = positional(spec, scope, 2)
    body = partial(_is_subset, right.is_constant and not left.is_constant)
    return Call("$setIsSubset", body, Traits(collated=True), operands, scope.order)


@function("$allElementsTrue", 1)
def all_true(value: Value) -> bool:
    """Whether every element is true."""
    return all(map(is_true, array(value, 17040)))


@function("$anyElementTrue", 1)
def any_true(value: Value) -> bool:
    """Whether any element is true."""
    return any(map(is_true, array(value, 17041)))
