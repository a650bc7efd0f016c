"""Makes the engine's batches from what readers have decoded."""

from __future__ import annotations

from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.values.types import Value


def decoded_column(values: list[Value]) -> Column:
    """Documents, or the values of one field. Dates may still have offsets and microseconds."""
    return ObjectColumn(values, is_canonical=False)
