"""Comparisons, in BSON's order across all types."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from aggpipe.codegen.forms import ID_BYTES, Form
from aggpipe.codegen.guards import (
    BOOL,
    DATE,
    NOT_NAN,
    NULLISH,
    NUMBER,
    OBJECT_ID,
    TEXT,
)
from aggpipe.columns.base import Column
from aggpipe.columns.compare import RELATIONS, compare
from aggpipe.columns.typed import Booleans
from aggpipe.expressions.declare import boolean, function
from aggpipe.values.order import Order
from aggpipe.values.types import Value

# NaN is the smallest number. With these tests, Python agrees unless NaN is on the right.
_TESTS: Final = {
    "$eq": "{0} == {1}",
    "$ne": "{0} != {1}",
    "$gt": "{0} > {1}",
    "$gte": "{0} >= {1}",
    "$lt": "not {0} >= {1}",
    "$lte": "not {0} > {1}",
}


def comparison_forms(name: str, order: Order) -> Iterator[Form]:
    test, is_equality = _TESTS[name], name in ("$eq", "$ne")
    yield Form([NUMBER, NOT_NAN], test)
    if order.is_binary:
        yield Form([TEXT, TEXT], test)
    yield from (Form([kind, kind], test) for kind in (DATE, BOOL))
    yield Form([OBJECT_ID, OBJECT_ID], test.format(ID_BYTES, ID_BYTES.replace("0", "1")))
    # Null and missing come before any of these.
    yield Form([NULLISH, NUMBER | TEXT | DATE | BOOL], str(RELATIONS[name](0, 1)))
    yield Form([NUMBER | TEXT | DATE | BOOL, NULLISH], str(RELATIONS[name](1, 0)))
    if is_equality:
        yield Form([NULLISH, NULLISH], test)


def _declare(name: str, meaning: str) -> None:
    relation = RELATIONS[name]

    def kernel(order: Order, left: Column, right: Column) -> Column | None:
        holds = compare(relation, left, right, order)
        return None if holds is None else Booleans(holds)

    @boolean(
        name,
        2,
        summary=f"Whether the first value is {meaning} the second.",
        collated=True,
        kernel=kernel,
        inline=lambda call: comparison_forms(name, call.order),
    )
    def holds(order: Order, left: Value, right: Value) -> Value:
        return relation(order.compare(left, right), 0)


_declare("$eq", "equal to")
_declare("$ne", "not equal to")
_declare("$gt", "greater than")
_declare("$gte", "greater than or equal to")
_declare("$lt", "less than")
_declare("$lte", "less than or equal to")


@function("$cmp", 2, collated=True, can_raise=False)
def cmp(order: Order, left: Value, right: Value) -> int:
    """-1, 0 or 1, as the first value is less than, equal to or greater than the second."""
    return order.compare(left, right)
