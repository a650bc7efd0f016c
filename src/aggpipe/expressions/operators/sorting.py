"""Operators that sort an array: `$sortArray`, and `$top` and its like as expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from aggpipe.errors import AggregationError
from aggpipe.expressions.calls import Call, Traits
from aggpipe.expressions.declare import Named, syntax
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.operators.arrays import array
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.numbers import as_long, to_python
from aggpipe.values.order import Order
from aggpipe.values.paths import sort_value
from aggpipe.values.types import Value, brief, is_number, require_bson, wrong_type


def _descending(direction: Value, code: int) -> bool:
    if not is_number(direction) or to_python(direction) not in (1, -1):
        raise wrong_type(code, "1 or -1", direction, "a direction in 'sortBy'")
    return bool(to_python(direction) == -1)


def _sorter(by: Value, order: Order) -> Callable[[list[Value]], list[Value]]:
    """What gives a sorted copy of an array, by a `sortBy`."""

    def key_at(name: str) -> Callable[[Value], Any]:
        if "" in (path := name.split(".")):
            raise AggregationError(2942505, f"{brief(name)} in 'sortBy' is not a field path")
        return lambda element: order.key(sort_value(require_bson(element), path))

    keys: list[tuple[Callable[[Value], Any], bool]]
    if type(by) is not dict:
        keys = [(order.key, _descending(by, 2942506 if is_number(by) else 2942507))]
    elif not (keys := [(key_at(name), _descending(way, 2942505)) for name, way in by.items()]):
        raise AggregationError(2942505, "'sortBy' may not be empty")

    def sort(elements: list[Value]) -> list[Value]:
        for key, descending in reversed(keys):
            elements = sorted(elements, key=key, reverse=descending)
        return elements

    return sort


_SORT_ARRAY = Named({"input": 2942502, "sortBy": 2942503}, not_object=2942500, unknown=2942501)


@syntax("$sortArray", since=(5, 2))
def parse_sort_array(spec: Value, scope: Scope) -> Expression:
    """Sorts an array by its elements, or by their fields."""
    sort = _sorter(_SORT_ARRAY.options("$sortArray", spec)["sortBy"], scope.order)

    def body(value: Value) -> list[Value]:
        return sort(array(value, 2942504, "'input'"))

    arguments = [parse_expression(spec["input"], scope)]
    return Call("$sortArray", body, Traits(null_gives_null=True), arguments, scope.order)


def _declare_end(name: str, arguments: Named, not_array: int, not_whole: int = 0) -> None:
    """`not_whole` is the code for a bad `n`, if the operator has one."""
    is_top = name.startswith("$top")
    which = f"The {'`n` ' * bool(not_whole)}{'first' if is_top else 'last'}"

    @syntax(name, f"{which} of an array's elements, in a given order.", since=(8, 3))
    def parse(spec: Value, scope: Scope) -> Expression:
        options = arguments.options(name, spec, "sortBy")
        sort = _sorter(options.get("sortBy", 1), scope.order)

        def one(value: Value) -> Value:
            elements = sort(array(value, not_array, "'input'"))
            return elements[0 if is_top else -1] if elements else None

        def several(n: Value, value: Value) -> list[Value]:
            if (count := as_long(require_bson(n))) is None:
                raise wrong_type(not_whole, "a whole number", n, "'n'")
            elements = sort(array(value, not_array, "'input'"))
            if count < 0:
                raise wrong_type(not_whole + 2, "zero or more", n, "'n'")
            return elements[:count] if is_top else elements[max(len(elements) - count, 0) :]

        traits, body = Traits(null_gives_null=True), several if not_whole else one
        return Call(name, body, traits, arguments.parse(options, scope), scope.order)


_TOP = Named({"input": 7212115}, not_object=7212113, unknown=7212114)
_BOTTOM = Named({"input": 7212124}, not_object=7212122, unknown=7212123)
_TOP_N = Named({"n": 7212110, "input": 7212111}, not_object=721218, unknown=721219)
_BOTTOM_N = Named({"n": 7212119, "input": 7212120}, not_object=7212117, unknown=7212118)
_declare_end("$top", _TOP, 721213)
_declare_end("$bottom", _BOTTOM, 721217)
_declare_end("$topN", _TOP_N, 721211, 721210)
_declare_end("$bottomN", _BOTTOM_N, 721215, 721214)
