"""`$bucketAuto`."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import Final, NamedTuple

from aggpipe.columns.base import COMPUTED, Column, Constant, ObjectColumn
from aggpipe.columns.combine import concatenate, missing_as_null
from aggpipe.columns.documents import Record, with_fields
from aggpipe.columns.ranks import ranks
from aggpipe.columns.sorting import SortField, SortKey
from aggpipe.columns.typed import Numbers
from aggpipe.errors import AggregationError
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.memory.buffer import Buffer
from aggpipe.memory.sorter import ROWS, Sorter, keyed, keys_of
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.stage import Stage, stage_class
from aggpipe.stages.bucket import COUNT
from aggpipe.stages.group import Accumulating, arguments_of, is_computed, parse_aggregates
from aggpipe.stages.grouping import Grouping, Inputs, complete_tables
from aggpipe.stages.parser import stage
from aggpipe.stages.sort import ASCENDING
from aggpipe.values.canonical import without_stand_ins
from aggpipe.values.granularity import Rounder, rounder
from aggpipe.values.numbers import as_int, is_nan, to_python
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    MISSING,
    Document,
    Value,
    is_number,
    is_true,
    or_null,
    wrong_type,
)

_BUCKET_BYTES: Final = 200


class _Bucket(NamedTuple):
    first: Value  # its smallest key
    identifier: Document


@stage_class
class BucketAuto(Accumulating):
    count: int
    rounder: Rounder | None

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        pairs = [
            (self._checked(or_null(without_stand_ins(self.key.value(each, ctx.env)))), each)
            for each in documents
        ]
        keys = sorted((key for key, _ in pairs), key=self.order.key)
        buckets = list(self._buckets(iter(keys), len(keys)))
        firsts = [self.order.key(bucket.first) for bucket in buckets]
        numbered = [(bisect(firsts, self.order.key(key)) - 1, each) for key, each in pairs]
        results = self.accumulated(((number, number, each) for number, each in numbered), ctx)
        for result in sorted(results, key=itemgetter("_id")):
            yield result | {"_id": buckets[result["_id"]].identifier}

    def _checked(self, key: Value) -> Value:
        code = 40258 if not is_number(key) else 40259 if is_nan(key) else 40260
        if self.rounder and (code != 40260 or to_python(key) < 0):
            raise wrong_type(code, "a number, zero or more", key, "with a granularity, each key")
        return key

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """Blocking. Holds each document's key and arguments, and reads them twice."""
        with Buffer(ctx.reserve(can_spill=True)) as inputs, ctx.reserve() as held:
            for batch in batches:
                for part in ctx.compute(lambda rows: self._evaluate(rows, ctx), batch):
                    inputs.add(part)
            buckets = []
            for bucket in self._buckets(self._sorted_keys(inputs, ctx), inputs.rows):
                held.grow(_BUCKET_BYTES)
                buckets.append(bucket)
            yield from self._accumulate(inputs, buckets, ctx)

    def _evaluate(self, batch: Column, ctx: Context) -> Column:
        keys = missing_as_null(self.key.evaluate(ctx.frame(batch)).converted())
        for key in keys.values() if self.rounder else ():
            self._checked(key)
        arguments = dict(zip(self.aggregates, arguments_of(self.aggregates, batch, ctx)))
        return keyed(Record(arguments, batch.size), [keys])

    def _sorted_keys(self, inputs: Buffer, ctx: Context) -> Iterator[Value]:
        by = SortKey((SortField((), descending=False),), self.order)
        with Sorter(by, ctx.reserve(can_spill=True)) as sorter:
            for part in inputs:
                sorter.add(keyed(Constant(None, part.size), keys_of(part, by)))
            for part in sorter.finish(ctx.tuning.batch_rows):
                yield from keys_of(part, by)[0].values()

    def _buckets(self, keys: Iterator[Value], total: int) -> Iterator[_Bucket]:
        size = max(1, (2 * total + self.count) // (2 * self.count))
        following, upper = next(keys, MISSING), MISSING
        for number in range(1, self.count + 1):
            if (first := following) is MISSING:
                return
            lower = first
            if self.rounder:
                lower = self.rounder.round_down(first) if upper is MISSING else upper
            for last in chain([first], islice(keys, size - 1 if number < self.count else None)):  # noqa: B007
                pass
            upper = self.rounder.round_up(last) if self.rounder else last
            # Equal keys stay together, and so do keys below a rounded boundary.
            reach = 0 if self.rounder else 1
            following = next((k for k in keys if self.order.compare(k, upper) >= reach), MISSING)
            if following is not MISSING and self.rounder and not is_true(upper):
                following = next(filter(is_true, chain([following], keys)), MISSING)
                upper = upper if following is MISSING else self.rounder.round_down(following)
            elif following is not MISSING and not self.rounder:
                upper = following
            yield _Bucket(first, {"min": lower, "max": upper})

    def _accumulate(self, inputs: Buffer, buckets: list[_Bucket], ctx: Context) -> Batches:
        firsts = ObjectColumn([bucket.first for bucket in buckets], COMPUTED.cached(True))

        def assign(part: Column) -> Inputs:
            both = ranks(concatenate([firsts, *keys_of(part, ASCENDING)]), self.order)
            numbers = both[: firsts.size].searchsorted(both[firsts.size :], "right") - 1
            return Inputs(
                [Numbers(numbers)], [part.field(ROWS).field(name) for name in self.aggregates]
            )

        grouping = Grouping(1, lambda parts: parts[0], self.aggregates, self.order)
        with Sorter(ASCENDING, ctx.reserve(can_spill=True)) as sorter:
            for table in complete_tables(map(assign, inputs), grouping, ctx):
                groups = table.finish()
                sorter.add(keyed(groups, [groups.field("_id")]))
            for part in sorter.finish(ctx.tuning.batch_rows):
                numbers = keys_of(part, ASCENDING)[0].values()
                ids = ObjectColumn([buckets[number].identifier for number in numbers])
                yield with_fields(part.field(ROWS), {"_id": ids})


@stage("$bucketAuto")
def parse_bucket_auto(spec: Value, scope: Scope) -> Stage:
    """Groups the documents into ranges that hold about as many each."""
    required, optional = ["groupBy", "buckets"], ["granularity", "output"]
    options = Options(
        spec, "$bucketAuto", required, optional, not_object=40240, unknown=40245, missing=40246
    )
    if not is_computed(options["groupBy"]):
        raise wrong_type(40239, "a field path or an operator", options["groupBy"], "'groupBy'")
    count = as_int(options.number("buckets", code=40241))
    if count is None or count < 1:
        code = 40242 if count is None else 40243
        raise wrong_type(code, "a positive int", options["buckets"], "'buckets'")
    output = options.document("output", 40244)
    if "_id" in output:
        raise AggregationError(15948, "'output' may not set _id")
    aggregates = parse_aggregates(output or COUNT, scope)
    if any(each.setting and not each.setting.is_constant for each in aggregates.values()):
        raise AggregationError(4544714, "'n' and 'initArgs' must be constants here")
    for each in aggregates.values():  # unlike in a `$group`, a server computes them all
        each.reads_first_only = False
    return BucketAuto(
        key=parse_expression(options["groupBy"], scope),
        count=count,
        rounder=rounder(options.text("granularity", code=40261))
        if "granularity" in options
        else None,
        aggregates=aggregates,
        order=scope.order,
    )
