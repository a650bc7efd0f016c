"""Runs a `$lookup`'s pipeline for many local documents at once.

Their matches lie end to end in one column, and `owners` says whose each row is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aggpipe.columns.base import Column, Rows
from aggpipe.columns.combine import concatenate
from aggpipe.columns.documents import Record, annotated
from aggpipe.columns.ranks import sorted_rows
from aggpipe.columns.typed import Numbers
from aggpipe.expressions.env import METADATA
from aggpipe.runtime.context import Context, Run
from aggpipe.runtime.execute import execute, transformed
from aggpipe.runtime.stage import Pipeline, Stage, Transform
from aggpipe.stages.group import Group
from aggpipe.stages.grouping import GroupTable, Inputs
from aggpipe.stages.paging import Limit, Skip
from aggpipe.stages.sort import Sort

_OWNER = "$owner"


class Segments:
    def __init__(
        self, documents: Column, counts: Rows, variables: dict[str, Column], run: Run
    ) -> None:
        """`counts` and `variables` have a row for each local document."""
        self.documents, self.owners = documents, np.repeat(np.arange(len(counts)), counts)
        self._size, self._variables, self._run = len(counts), variables, run

    def counts(self) -> Rows:
        return np.bincount(self.owners, minlength=self._size)

    def run(self, stages: Pipeline) -> None:
        for position, stage in enumerate(stages):
            if not self._together(stage, self._run.context(stage)):
                self._one_at_a_time(stages[position:])
                return

    def _together(self, stage: Stage, ctx: Context) -> bool:
        """Applies a stage to all segments, if it is one that can be."""
        if not isinstance(stage, Transform | Limit | Skip | Sort | Group):
            return False
        if isinstance(stage, Group) and any(
            a.setting and a.setting.variables for a in stage.aggregates.values()
        ):
            return False
        if self.documents.metadata is not None or METADATA in stage.summary().variables:
            return False
        if not self.documents.size:
            return True
        if isinstance(stage, Transform):
            self._unpack(list(transformed(stage, self._packed(), ctx)))
        else:
            ctx.rows_in += self.documents.size
            if isinstance(stage, Group):
                self._group(stage, ctx)
            elif isinstance(stage, Sort):
                self._keep(
                    sorted_rows([self.owners, *stage.key.ranks(stage.key.columns(self.documents))])
                )
                self._page(0, stage.limit)
            else:
                self._page(*((0, stage.count) if isinstance(stage, Limit) else (stage.count, None)))
        ctx.rows_out += self.documents.size
        return True

    def _packed(self) -> Column:
        """The documents with their owner and its variables as metadata, which transforms carry."""
        fields = {slot: column.take(self.owners) for slot, column in self._variables.items()}
        return annotated(
            self.documents, Record({_OWNER: Numbers(self.owners), **fields}, len(self.owners))
        )

    def _unpack(self, batches: Sequence[Column]) -> None:
        owners = [_integers(batch.metadata.field(_OWNER)) for batch in batches if batch.metadata]
        self.documents = concatenate([annotated(batch, None) for batch in batches if batch.size])
        self.owners = np.concatenate([np.zeros(0, np.intp), *owners])

    def _keep(self, rows: Rows) -> None:
        self.documents, self.owners = self.documents.take(rows), self.owners[rows]

    def _page(self, start: int, end: int | None) -> None:
        places = np.arange(len(self.owners)) - self.owners.searchsorted(self.owners)
        self._keep(((places >= start) & (places < (end or len(places)))).nonzero()[0])

    def _group(self, stage: Group, ctx: Context) -> None:
        plain = stage.grouping
        by_owner = replace(
            plain, parts=plain.parts + 1, identify=lambda parts: plain.identify(parts[1:])
        )
        table, start = GroupTable(by_owner, ctx), 0
        for keys, arguments in stage.inputs((batch for batch in [self._packed()]), ctx):
            end = start + keys[0].size
            table.take_in(Inputs([Numbers(self.owners[start:end]), *keys], arguments))
            start = end
        self.documents, self.owners = table.finish(), _integers(table.keys()[0])

    def _one_at_a_time(self, stages: Pipeline) -> None:
        bounds = self.owners.searchsorted(np.arange(self._size + 1)).tolist()
        values = {slot: column.values() for slot, column in self._variables.items()}
        results, counts = [], []
        with self._run.context(stages[0]).reserve() as held:
            for owner in range(self._size):
                self._run.variables.update({slot: column[owner] for slot, column in values.items()})
                matches = self.documents.take(np.arange(bounds[owner], bounds[owner + 1]))
                batches = execute(stages, self._run, (b for b in [matches] if b.size))
                found = [annotated(batch, None).compacted() for batch in batches]
                held.grow(sum(batch.nbytes() for batch in found))
                results += found
                counts.append(sum(batch.size for batch in found))
        self.documents, self.owners = concatenate(results), np.repeat(np.arange(self._size), counts)


def _integers(column: Column) -> Rows:
    numbers = column.view(Numbers)
    assert numbers is not None
    return numbers.data
