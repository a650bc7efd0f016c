"""Makes the engine's batches from what readers have decoded."""

from __future__ import annotations

from aggpipe.columns.base import DECODED, Array, Column, ObjectColumn
from aggpipe.columns.typed import Dates, Numbers
from aggpipe.values.numbers import DOUBLE, INT
from aggpipe.values.types import Value


def decoded_column(values: list[Value]) -> Column:
    """Documents, or the values of one field. Dates may still have offsets and microseconds."""
    return ObjectColumn.recognised(values, DECODED)


def array_column(array: Array) -> Column:
    """Doubles, integers that fit 32 bits, or dates in milliseconds that Python's datetime holds."""
    if array.dtype.kind == "M":
        return Dates(array.view("int64"))
    return Numbers(array, DOUBLE if array.dtype.kind == "f" else INT)
