"""The stages that a job stands for: map, an ordinary group, a tally, and finalize.

The counts travel in the rows, so they are right however the work is split, spilled or retried.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Final, TypedDict

import numpy as np

from aggpipe.accumulators.base import Aggregate
from aggpipe.columns.base import Column, Constant, ObjectColumn
from aggpipe.columns.documents import Record, annotated
from aggpipe.columns.typed import Numbers
from aggpipe.expressions.nodes import FieldPath, ObjectOf
from aggpipe.expressions.scope import Scope
from aggpipe.mapreduce.functions import Functions
from aggpipe.mapreduce.reducing import Reducing
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.stage import Pipeline, StreamStage, stage_class
from aggpipe.stages.calling import Calling
from aggpipe.stages.group import Group, parse_aggregates
from aggpipe.stages.parser import stage
from aggpipe.values.numbers import LONG
from aggpipe.values.types import MISSING, Value

MAP_REDUCE: Final = "$_mapReduce"
_COUNTING: Final = {"input": {"$sum": "$input"}, "emit": {"$sum": "$emit"}}


class Counts(TypedDict):
    """What a map-reduce job did.

    >>> import aggpipe
    >>> pairs = [("a", 1), ("a", 1), ("b", 1)]
    >>> aggpipe.map_reduce([{}], lambda _: pairs, lambda key, ones: sum(ones)).counts
    {'input': 1, 'emit': 3, 'reduce': 1, 'output': 2}
    """

    input: int
    """The documents that were mapped."""
    emit: int
    """The pairs that they emitted."""
    reduce: int
    """The keys that had more than one value."""
    output: int
    """The keys, each of which gave one result."""


def _rows(keys: list[Value], values: list[Value], inputs: int, emit: int) -> Column:
    """Emitted pairs, the first of which also accounts for some input documents."""
    counted = np.zeros(size := len(keys), np.int64)
    counted[0] = inputs
    fields = {
        "key": ObjectColumn(keys),
        "value": ObjectColumn(values),
        "input": Numbers(counted, LONG),
    }
    return Record(fields | {"emit": Constant(emit, size)}, size)


@stage_class
class MapStage(Calling):
    """From documents to a row for each pair that they emit."""

    functions: Functions

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        # Lazy, so the function sees no document twice, and one that emits a lot is not buffered.
        ctx.env.scalar_rows += (uncounted := batch.size)
        for keys, values in self.functions.emitted(batch.values(), ctx.env):
            yield _rows(keys, values, uncounted, emit=1)
            uncounted = 0
        if uncounted:
            yield _rows([None], [MISSING], uncounted, emit=0)


class CountStage(StreamStage):
    """Takes the counts out of the groups, which leaves `{_id, value}`."""

    def run(self, batches: Batches, ctx: Context) -> Batches:
        ctx.state = counts = Counts(input=0, emit=0, reduce=0, output=0)
        ctx.is_reported = True
        for batch in batches:
            emits = np.array(batch.field("emit").values())
            results: Column = Record(
                {"_id": batch.field("_id").field("key"), "value": batch.field("value")}, batch.size
            )
            results = results if emits.all() else results.take(emits.nonzero()[0])
            counts["input"] += sum(batch.field("input").values())
            counts["emit"] += int(emits.sum())
            counts["reduce"] += int((emits > 1).sum())
            counts["output"] += results.size
            yield results


def counts_of(run: Run) -> Counts:
    """The counts of a job that has finished."""
    counts: Counts = next(c.state for key, c in run.contexts.items() if isinstance(key, CountStage))
    return counts


@stage_class
class Finalize(Calling):
    """Replaces each key's value with its result."""

    functions: Functions

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        ctx.env.scalar_rows += batch.size
        keys, values = batch.field("_id"), batch.field("value").values()
        results = self.functions.finalized(keys.values(), values, ctx.env)
        rows = Record({"_id": keys, "value": ObjectColumn(results)}, batch.size)
        return [annotated(rows, batch.metadata)]  # where a view notes each row's origin


@stage(MAP_REDUCE)
def parse_map_reduce(spec: Value, scope: Scope) -> Pipeline:
    """What `map_reduce` runs between its query and its output. It takes a `Functions.spec`."""
    functions, key = Functions.parse(spec), FieldPath(("key",))
    reducing = Aggregate(FieldPath(("value",)), partial(Reducing, functions), setting=key)
    reducing.pure, reducing.can_raise, reducing.portable = False, True, False
    grouping = {"_id": {"key": "$key"}, "value": {"reduce": spec["reduce"]}, **_COUNTING}
    stages = (
        MapStage(functions=functions, spec={"map": spec["map"]}),
        Group(
            key=ObjectOf({"key": key}),
            aggregates={"value": reducing, **parse_aggregates(_COUNTING, scope)},
            order=scope.order,
            spec={"$group": grouping},
        ),
        CountStage(spec={"tally": list(Counts.__annotations__)}),
    )
    if functions.finalize is None:
        return stages
    return *stages, Finalize(functions=functions, spec={"finalize": spec["finalize"]})
