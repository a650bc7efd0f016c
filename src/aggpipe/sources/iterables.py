"""Lists, generators and other iterables of mappings."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Final

from aggpipe.columns.base import DOCUMENTS_ONLY, Column, Objects, pick
from aggpipe.columns.read_ahead import Habits, habits_of, read_ahead
from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.stages.base import Needs
from aggpipe.stages.catalog import Home, Source
from aggpipe.stages.context import Batches, Context
from aggpipe.stages.union import Nothing
from aggpipe.values.size import deep_size
from aggpipe.values.types import Opaque, brief

_MAX_BATCH_BYTES: Final = 4 << 20
_BYTES_PER_ROW: Final = 4096  # of the limit: the columns of a batch take a small part of that
_MAX_BATCH_SECONDS: Final = 0.1  # a slow source's documents are passed on as they come


def _checked(batch: Column, position: int) -> Batches:
    """The batch or, if something in it is not a document, the part before that and an error."""
    if batch.types <= DOCUMENTS_ONLY:
        yield batch
        return
    items = batch.raw()
    count = next(count for count, item in enumerate(items) if type(item) is not dict)
    yield batch.like(items[:count])
    found = items[count].value if type(items[count]) is Opaque else items[count]
    reason = f"item {position + count} is not a document: {type(found).__name__} {brief(found)}"
    raise AggregationError(TYPE_MISMATCH, reason)


class SequenceSource(Source):
    """Documents that the caller holds, so that keeping them costs the run only pointers."""

    def __init__(self, documents: Sequence[Any]) -> None:
        self.documents, self.is_nothing = documents, not documents
        self.description = f"a {type(documents).__name__} of {len(documents):,} documents"

    def read(self, needs: Needs, ctx: Context) -> Batches:
        """Batches grow, so that a pipeline which stops early has read little more than it must."""
        rows = ctx.tuning.batch_rows
        largest = min(ctx.tuning.column_rows, ctx.run.budget.limit // _BYTES_PER_ROW)
        start, size, last = 0, rows, None
        while start < len(self.documents):
            end = min(start + size, len(self.documents))
            if last is None or end - start <= rows:
                last = self._slice(start, end)
            else:
                last = self._ahead(start, end, habits_of(last), (rows + 1) // 2)
            yield from _checked(last, start)
            start, size = end, max(size, min(4 * size, largest))

    def few(self, limit: int) -> list[Any] | None:
        return list(self.documents) if len(self.documents) <= limit else None

    def _slice(self, start: int, end: int) -> Column:
        items = self.documents[start:end]
        return _held(items if type(items) is list else list(items))

    def _ahead(self, start: int, end: int, habits: Habits, step: int) -> Column:
        parts = (self._slice(first, min(first + step, end)) for first in range(start, end, step))
        return read_ahead(
            parts, end - start, habits, lambda rows: _held(pick(self.documents, rows + start))
        )


def _held(items: list[Any]) -> Objects:
    return Objects(items, clean=False, borrowed=True)


def nothing_in(home: Home | None) -> Source:
    """The source of a pipeline that is run on a database, and starts with `$documents`."""
    source = Nothing()
    source.home = home
    return source


class StreamSource(Source):
    """Any other iterable. It is read lazily, and what the run keeps of it counts."""

    def __init__(self, documents: Iterable[Any]) -> None:
        self.documents = documents
        self.repeatable = not isinstance(documents, Iterator)
        self.description = f"a {type(documents).__name__}"

    def read(self, needs: Needs, ctx: Context) -> Batches:
        # Copies, because a generator may yield one dict again and again with new values.
        return stream((d.copy() if type(d) is dict else d for d in self.documents), ctx)


def stream(documents: Iterator[Any], ctx: Context, clean: bool = False) -> Batches:
    """Batches that start with one document and grow, as far as their size and the pace allow.

    `clean` promises that the documents are canonical. If the iterator raises, the documents that
    came before are passed on first.
    """
    size, position = 1, 0
    allowance = min(_MAX_BATCH_BYTES, max(ctx.run.budget.limit // 16, 1 << 16))
    while True:
        items: list[Any] = []
        started = time.perf_counter()
        try:
            items.extend(islice(documents, size))
        except Exception:
            yield from _checked(Objects(items, clean=clean), position)
            raise
        slow = time.perf_counter() - started > _MAX_BATCH_SECONDS
        yield from _checked(Objects(items, clean=clean), position)
        if len(items) < size:
            return
        position += size
        sample = items[:: size // 3 + 1]
        fitting = allowance * len(sample) // deep_size(sample)
        size = max(1, min(size // 2 if slow else 2 * size, fitting, ctx.tuning.batch_rows))
