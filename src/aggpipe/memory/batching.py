"""Cuts documents and columns into batches by their size in bytes, however uneven they are."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Final, TypeVar

import numpy as np

from aggpipe.columns.arrays import stretches
from aggpipe.columns.base import DOCUMENTS_ONLY, Column, ObjectColumn, Rows
from aggpipe.columns.documents import Record
from aggpipe.columns.typed import int_array
from aggpipe.memory.budget import Budget
from aggpipe.values.order import Order
from aggpipe.values.size import weigh
from aggpipe.values.types import Document

T = TypeVar("T")

_KEY_GROWTH: Final = 2  # a key has a tuple for each value; a collation's has more for a letter
_MAX_WEIGHED: Final = 1 << 30


def draining(items: list[T]) -> Iterator[T]:
    """Empties a list from its start, so that the list keeps nothing alive that was passed on."""
    while items:
        yield items.pop(0)


def chunked(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of so many items, and then the rest."""
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def batched(documents: Iterable[Document], rows: int, budget: Budget) -> Iterator[Column]:
    """Canonical documents in batches. If they end in an error, those before it come first."""
    page: list[Document] = []
    room = budget.batch_bytes
    try:
        for document in documents:
            page.append(document)
            if (room := room - weigh(document, room)) < 0 or len(page) >= rows:
                full, page, room = page, [], budget.batch_bytes
                yield ObjectColumn(full, types=DOCUMENTS_ONLY)
    except Exception:
        yield from [ObjectColumn(page)] if page else []
        raise
    yield from [ObjectColumn(page)] if page else []


def key_bytes(column: Column, order: Order) -> Iterable[int] | None:
    """For each row, about what its key for sorting or hashing takes; None if a value is its key."""
    if isinstance(column, Record):
        each = [found for part in column.fields.values() if (found := key_bytes(part, order))]
        return map(sum, zip(*each)) if each else None
    if column.types.isdisjoint((dict, list) if order.is_binary else (dict, list, str)):
        return None
    return [_KEY_GROWTH * weigh(value, _MAX_WEIGHED) for value in column.raw()]


def by_key_bytes(columns: Sequence[Column], order: Order, budget: Budget) -> Iterator[Rows | None]:
    """Stretches of rows whose keys fit a batch together. None stands for all the rows."""
    each = [found for column in columns if (found := key_bytes(column, order))]
    weights = int_array(map(sum, zip(*each)), columns[0].size) if each else None
    if weights is None or weights.sum() <= budget.batch_bytes:
        yield None
    else:
        yield from (np.arange(*ends) for ends in stretches(weights, budget.batch_bytes))
