"""Array functions over whole columns."""

from __future__ import annotations

import numpy as np

from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column, Constant
from aggpipe.columns.combine import interleave
from aggpipe.columns.keys import identities
from aggpipe.columns.typed import Booleans, Numbers, mask_of
from aggpipe.values.order import Order
from aggpipe.values.types import MISSING


def only_arrays(column: Column) -> Arrays | None:
    arrays = column.view(Arrays) if list in column.types else None
    return arrays if arrays is not None and arrays.loose is None else None


def size(column: Column) -> Column | None:
    arrays = only_arrays(column)
    return None if arrays is None else Numbers(arrays.lengths)


def element_at(column: Column, indices: Column) -> Column | None:
    arrays = None if isinstance(column, Constant) else only_arrays(column)
    index = indices.value if isinstance(indices, Constant) else None
    if arrays is None or type(index) is not int or abs(index) >= 2**31:
        return None
    if arrays.listed is None and arrays.lengths.sum() > 16 * arrays.size:  # that would cost more
        return None
    positions = arrays.lengths + index if index < 0 else np.full(arrays.size, index)
    inside = (positions >= 0) & (positions < arrays.lengths)
    rows, others = inside.nonzero()[0], (~inside).nonzero()[0]
    found = arrays.elements.take((arrays.starts + positions)[rows])
    return interleave([(rows, found), (others, Constant(MISSING, len(others)))], arrays.size)


def is_in(order: Order, needles: Column, haystack: Column) -> Column | None:
    if not (isinstance(haystack, Constant) and type(haystack.value) is list):
        return None
    members = set(map(order.identity, haystack.value))
    return Booleans(mask_of(map(members.__contains__, identities(needles, order))))
