"""Lists, generators and other iterables of mappings."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, Final

from aggpipe.columns.base import DOCUMENTS_ONLY, Column, ObjectColumn, pick
from aggpipe.columns.read_ahead import Habits, habits_of, read_ahead
from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import RequiredFields
from aggpipe.values.canonical import ATOM_TYPES, canonical
from aggpipe.values.paths import top_names
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.size import how_many_fit, rough_size
from aggpipe.values.types import Opaque, brief

_SAMPLE: Final = 4
_STEP: Final = 64  # documents that are taken from a stream between looks at their size
_MAX_BYTES: Final = 4 << 20
_MAX_SECONDS: Final = 0.1  # a slow stream's documents are passed on as they come
_UNCHANGING: Final = ATOM_TYPES | {datetime}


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


def rows_per_batch(
    documents: Sequence[Any], start: int, needs: RequiredFields, ctx: Context
) -> int:
    """How many documents from `start` on make a batch, judged by the needed fields of a few."""
    most = ctx.tuning.column_rows
    sample = documents[start : start + most : min(most, len(documents) - start) // _SAMPLE + 1]
    if not needs.everything:
        names = top_names(needs.paths)
        sample = [list(map(d.get, names)) if type(d) is dict else d for d in sample]
    return min(most, how_many_fit(sample, ctx.run.budget.batch_bytes))


class SequenceSource(Source):
    """Documents that the caller holds, so that keeping them costs the run only pointers."""

    is_in_memory = True

    def __init__(self, documents: Sequence[Any]) -> None:
        self.documents, self.is_nothing = documents, not documents
        self.description = f"a {type(documents).__name__} of {len(documents):,} documents"

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        """Batches grow, so that a pipeline which stops early has read little more than it must."""
        rows, count = ctx.tuning.batch_rows, len(self.documents)
        start, size, last = 0, rows, None
        while start < (count := min(count, len(self.documents))):
            end = min(start + min(size, rows_per_batch(self.documents, start, needs, ctx)), count)
            if last is None or end - start <= rows:
                last = self._slice(start, end)
            else:
                last = self._ahead(start, end, habits_of(last), (rows + 1) // 2)
            yield from _checked(last, start)
            start, size = end, min(4 * size, count)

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


def _held(items: list[Any]) -> ObjectColumn:
    return ObjectColumn(items, is_canonical=False, is_borrowed=True)


class StreamSource(Source):
    """Any other iterable. It is read lazily, and what the run keeps of it counts."""

    def __init__(self, documents: Iterable[Any]) -> None:
        self.documents = documents
        self.repeatable = not isinstance(documents, Iterator)
        self.description = f"a {type(documents).__name__}"

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        """Batches start with one document and grow, as far as their size and the pace allow.

        If the iterator raises, the documents that came before are passed on first.
        """
        names = None if needs.everything else {"_id", *top_names(needs.paths)}  # errors name it
        documents = map(partial(_snapshot, names), self.documents)
        size, position, more = 1, 0, True
        while more:
            items: list[Any] = []
            try:
                more = _fill(items, documents, size, min(_MAX_BYTES, ctx.run.budget.batch_bytes))
            except Exception:
                yield from _checked(ObjectColumn(items, is_canonical=False), position)
                raise
            yield from _checked(ObjectColumn(items, is_canonical=False), position)
            position, size = position + len(items), min(2 * len(items), ctx.tuning.batch_rows)


def _snapshot(names: set[str] | None, item: Any) -> Any:
    """A copy of what is needed, because a generator may yield one dict again with new values."""
    if type(item) is not dict and not isinstance(item, Mapping):
        return item
    document = dict(item) if names is None else {name: item[name] for name in item if name in names}
    for name, value in document.items():
        if type(value) in _UNCHANGING:
            continue
        parts = value.values() if type(value) is dict else value if type(value) is list else None
        flat = parts is not None and _UNCHANGING.issuperset(map(type, parts))
        document[name] = value.copy() if flat else canonical(value, name)
    return document


def _fill(items: list[Any], documents: Iterator[Any], size: int, nbytes: int) -> bool:
    """Adds from one to `size` documents, a few at a time. False once the iterator has ended."""
    deadline, step = time.perf_counter() + _MAX_SECONDS, 1
    while (before := len(items)) < size and nbytes > 0:
        items.extend(islice(documents, step := min(step, size - before)))
        if len(items) < before + step:
            return False
        if time.perf_counter() > deadline:
            break
        each = rough_size(items[-1])
        nbytes -= step * each
        step = max(1, min(4 * step, _STEP, nbytes // each))
    return True
