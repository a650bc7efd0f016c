"""A `$sort` and a `$group` that only picks values, such as the latest of each, with no sort."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Final

import numpy as np

from aggpipe.accumulators.base import VALUE, Aggregate, Rankers
from aggpipe.accumulators.ranking import PickOne, Ranking
from aggpipe.columns.base import Column
from aggpipe.columns.documents import Record, select, with_fields
from aggpipe.columns.sorting import SortKey
from aggpipe.columns.typed import Numbers
from aggpipe.errors import located
from aggpipe.lazy import lazy
from aggpipe.memory.sorter import Sorter, keyed, keys_of
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.lists import Fused, listed
from aggpipe.runtime.source import RawDocuments
from aggpipe.runtime.stage import RequiredFields, stage_class
from aggpipe.stages.group import Group
from aggpipe.stages.grouping import complete_tables
from aggpipe.stages.sort import ASCENDING, Sort
from aggpipe.values.numbers import LONG
from aggpipe.values.paths import Fields
from aggpipe.values.types import Document

_FIRST: Final = "$first"  # a field for each group's first document, which no accumulator can have


def needs_no_sort(group: Group) -> bool:
    """Whether each accumulator picks values or ignores their order, and some do pick."""
    each = group.aggregates.values()
    return (
        group.summary().pure
        and not group.may_fail_in_vain
        and any(aggregate.make_sorted for aggregate in each)
        and all(aggregate.make_sorted or aggregate.ignores_order for aggregate in each)
    )


def _picking(aggregate: Aggregate, ties: Rankers) -> Aggregate:
    """The same accumulator for rows that are not sorted."""
    if (make_sorted := aggregate.make_sorted) is None:
        return aggregate
    picking = replace(aggregate, make=lambda _: make_sorted(ties))
    picking.name = aggregate.name
    return picking


@stage_class
class SortedGroup(Group):
    """Its input is not sorted: its accumulators break their ties by the sort's keys."""

    sort: Sort

    @property
    def inspects(self) -> Fields:
        return self.reads | self.sort.inspects

    @property
    def _reads_of_every_row(self) -> Fields:
        return super()._reads_of_every_row - {()} | self.sort.inspects

    def needs(self, later: RequiredFields) -> RequiredFields:
        return self.sort.needs(super().needs(later))

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        return super().rows(self.sort.rows(documents, ctx), ctx)

    @lazy
    def _plain(self) -> Group:
        return Group(key=self.key, aggregates=self.aggregates, order=self.order, label=self.label)

    def on_list_after(self, stages: Fused, raw: RawDocuments, ctx: Context) -> RawDocuments | None:
        in_order = listed(stages, self.sort, raw, ctx)
        return in_order and self._plain.on_list_after((), in_order, ctx)

    def _arguments(self, batch: Column, keys: list[Column], ctx: Context) -> list[Column]:
        with located(stage=self.sort.label):
            ties = {str(n): column for n, column in enumerate(self.sort.key.columns(batch))}
        arguments = [
            Record({VALUE: argument, **ties}, batch.size) if aggregate.make_sorted else argument
            for argument, aggregate in zip(
                super()._arguments(batch, keys, ctx), self.aggregates.values()
            )
        ]
        ctx.state += batch.size
        row = Numbers(np.arange(ctx.state - batch.size, ctx.state), LONG)
        return [
            *arguments,
            Record({"_id": self.grouping.identify(keys), "row": row, **ties}, batch.size),
        ]

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """Groups get the `_id` of their first documents, and come in the order of those."""
        in_order, inputs = self.sort.sorted_if_few(batches, ctx)
        if in_order is not None:
            yield from self._plain.run((batch for batch in [in_order]), ctx)
            return
        ties = self.sort.key.rankers()
        aggregates = {name: _picking(each, ties) for name, each in self.aggregates.items()}
        aggregates[_FIRST] = Aggregate(self.key, lambda _: PickOne(Ranking(ties)))
        ctx.state = 0
        evaluated = (part for batch in inputs for part in self.evaluated(batch, ctx))
        key, grouping = self.sort.key, replace(self.grouping, aggregates=aggregates)
        then_by_row = SortKey((*key.fields, *ASCENDING.fields), key.order)
        with Sorter(then_by_row, ctx.reserve(can_spill=True)) as sorter:
            for table in complete_tables(evaluated, grouping, ctx):
                first = (groups := table.finish()).field(_FIRST)
                groups = with_fields(
                    select(groups, [_FIRST], keep=False), {"_id": first.field("_id")}
                )
                sorter.add(keyed(groups, [*keys_of(first, key), first.field("row")]))
            yield from sorter.rows(ctx.tuning.column_rows)
