"""Compares whole columns, where that can be done exactly."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Final, TypeAlias

import numpy as np

from aggpipe.columns.base import Column, Constant, Mask
from aggpipe.columns.combine import tagged
from aggpipe.columns.typed import EXACT_IN_DOUBLE, NULL, Numbers, Tagged, mask_of
from aggpipe.values.order import Order
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import NULLISH_TYPES

Relation: TypeAlias = Callable[[Any, Any], Any]

RELATIONS: Final[dict[str, Relation]] = {
    "$eq": operator.eq,
    "$ne": operator.ne,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}


def compare(
    relation: Relation, left: Column, right: Column, order: Order, same_type: bool = False
) -> Mask | None:
    """Where `relation(left, right)` holds in BSON's order, or None to decline.

    With `same_type`, as in a query, null, missing and NaN stand in no relation to a number or date.
    """
    if right.types == {str} and order.is_binary:
        equality = relation in (operator.eq, operator.ne)
        if not left.types <= (NULLISH_TYPES | {str} if equality else {str}):
            return None
        return mask_of(map(relation, left.raw(), right.raw()))
    ours = tagged(left.single if isinstance(left, Constant) else left)
    theirs = tagged(right.single if isinstance(right, Constant) else right)
    if ours is None or theirs is None or type(ours) is not type(theirs):
        return None
    if isinstance(ours, Numbers) and isinstance(theirs, Numbers):
        mixed = ours.is_float != theirs.is_float
        if mixed and max(ours.integer_bound, theirs.integer_bound) >= EXACT_IN_DOUBLE:
            return None
        if theirs.has_nan or (not same_type and ours.has_nan):
            return None
    holds: Mask = relation(ours.data, theirs.data)
    if ours.gaps is not None or theirs.gaps is not None:
        gaps = np.maximum(ours.tags, theirs.tags) >= NULL
        holds = holds & ~gaps
        if not same_type:
            holds |= gaps & relation(_type_rank(ours), _type_rank(theirs))
    return holds if len(holds) == left.size else np.full(left.size, holds[0])


def _type_rank(column: Tagged) -> Any:
    """Missing comes before null, and null before any number or date."""
    return ~np.maximum(column.tags, NULL - 1)
