"""Comparisons, in BSON's order across all types."""

from __future__ import annotations

from aggpipe.columns.base import Column
from aggpipe.columns.compare import RELATIONS, compare
from aggpipe.columns.typed import Booleans
from aggpipe.expressions.declare import function
from aggpipe.values.order import Order
from aggpipe.values.types import Value


def _declare(name: str, meaning: str) -> None:
    relation = RELATIONS[name]

    def kernel(order: Order, left: Column, right: Column) -> Column | None:
        holds = compare(relation, left, right, order)
        return None if holds is None else Booleans(holds)

    summary = f"Whether the first value is {meaning} the second."

    @function(name, 2, summary=summary, collated=True, can_raise=False, kernel=kernel)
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
