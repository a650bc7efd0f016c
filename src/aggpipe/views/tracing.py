"""Stages that keep track of where each row came from, in the metadata of its batch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Final

import numpy as np

from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.columns.documents import Record, annotated
from aggpipe.columns.sorting import SortKey
from aggpipe.columns.typed import Numbers
from aggpipe.mapreduce.functions import Functions
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.execute import execute
from aggpipe.runtime.stage import BatchTransform, RequiredFields, Transform, stage_class
from aggpipe.values.types import Value

_ORIGIN: Final = "$origin"
_SORTED_BY: Final = "$sortedBy"


def traced(stages: Sequence[Transform], batch: Column, run: Run) -> Batches:
    """The output of per-document stages, of which `origins` can be asked."""

    def source() -> Batches:
        if batch.size:
            yield annotated(batch, Record({_ORIGIN: Numbers(np.arange(batch.size))}, batch.size))

    return execute(stages, run, source())


def _noted(batch: Column) -> Column:
    assert batch.metadata is not None
    return batch.metadata


def origins(batch: Column) -> list[int]:
    """For each row, the row of the input that it came from."""
    return _noted(batch).field(_ORIGIN).values()


def sort_values(batch: Column) -> list[Value]:
    """For each row, what it sorts by, under the names "0", "1" and so on; or missing."""
    return _noted(batch).field(_SORTED_BY).values()


@stage_class
class NoteSortKey(BatchTransform):
    """Stands in for a `$sort` ahead of the group, whose rows are then kept in that order."""

    key: SortKey
    first: int  # the number of its first field, since a later sort comes before an earlier one

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later.plus(path[:1] for path in self.key.reads)

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        columns = {str(n): c for n, c in enumerate(self.key.columns(batch), self.first)}
        noted = zip(Record(columns, batch.size).values(), sort_values(batch))
        merged = [ours | earlier if type(earlier) is dict else ours for ours, earlier in noted]
        fields = {_ORIGIN: _noted(batch).field(_ORIGIN), _SORTED_BY: ObjectColumn(merged)}
        return [annotated(batch, Record(fields, batch.size))]


@stage_class
class Emit(BatchTransform):
    """A map function, called for one document at a time so that each pair's origin is known."""

    functions: Functions

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        keys: list[Value] = []
        values: list[Value] = []
        rows: list[int] = []
        for row, document in enumerate(batch.values()):
            for more_keys, more_values in self.functions.emitted([document], ctx.env):
                keys += more_keys
                values += more_values
                rows += [row] * len(more_keys)
        pairs = Record({"key": ObjectColumn(keys), "value": ObjectColumn(values)}, len(rows))
        return [annotated(pairs, _noted(batch).take(np.array(rows, np.intp)))]
