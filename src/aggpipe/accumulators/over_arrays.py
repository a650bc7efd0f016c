"""Accumulators as expression operators: over one array, or over several arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from aggpipe.accumulators.base import Accumulator, Groups
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column, Constant
from aggpipe.columns.thresholds import MAX_MEAN_LENGTH
from aggpipe.expressions.declare import ANY_NUMBER, function
from aggpipe.values.order import Order
from aggpipe.values.types import Opaque, Value, require_bson


def declare_over_array(
    name: str,
    summary: str,
    reduce: Callable[[list[Value], Order], Value],
    make: Callable[[Order], Accumulator] | None = None,
    **traits: Any,
) -> None:
    """`reduce` is the reference. With `make`, a batch's arrays are accumulated as groups."""

    def kernel(order: Order, *columns: Column) -> Column | None:
        assert make is not None
        arrays = columns[0].view(Arrays) if len(columns) == 1 else None
        if arrays is None or isinstance(columns[0], Constant) or Opaque in columns[0].types:
            return None
        if not 0 < arrays.lengths.sum() <= MAX_MEAN_LENGTH * arrays.size:
            return None
        state = make(order)
        state.update(arrays.elements, Groups(arrays.owners, arrays.size))
        return state.finish(arrays.size)

    @function(name, ANY_NUMBER, summary=summary, collated=True, kernel=make and kernel, **traits)
    def body(order: Order, *values: Value) -> Value:
        one_array = len(values) == 1 and type(require_bson(values[0])) is list
        return reduce(values[0] if one_array else list(values), order)
