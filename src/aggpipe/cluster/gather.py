"""The stage that stands for the workers: it hands out splits, and merges what comes back."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import cast

from aggpipe.cluster import tasks
from aggpipe.cluster.job import WorkerPlan
from aggpipe.cluster.settings import Shares
from aggpipe.cluster.shipping import Pickled, opened
from aggpipe.cluster.shuffle import Shuffle
from aggpipe.cluster.splitting import Splitting
from aggpipe.cluster.tasks import TaskResult, finished_groups, group_inputs, read_split
from aggpipe.cluster.workers import Window, Workers
from aggpipe.columns.keys import KeyTable
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.execute import execute
from aggpipe.runtime.source import Scan
from aggpipe.runtime.stage import Pipeline, stage_class
from aggpipe.stages.group import Group
from aggpipe.stages.grouping import GroupTable, Inputs, Partial, complete_tables
from aggpipe.values.types import Document


@stage_class
class Gather(Scan):
    """Gives the documents that the workers make of each split, in split order.

    The client itself does a split that a worker gives up on, since it can stream any amount.
    """

    splitting: Splitting
    each: Pipeline
    shares: Shares
    job: WorkerPlan
    sealed: Pickled[WorkerPlan]
    remarks: list[str]

    def details(self, describe: Callable[[Document], str]) -> list[str]:
        return [*self.splitting.details(describe), f"merge: {self._merging()}", *self.remarks]

    def _merging(self) -> str:
        return "documents, in split order"

    def pipelines(self) -> dict[str, Pipeline]:
        return {"on the workers, for each split": self.each} if self.each else {}

    def run(self, batches: Batches, ctx: Context) -> Batches:
        with (
            closing(self.splitting.splits(ctx)) as splits,
            closing(Workers(self.shares, self.sealed)) as workers,
        ):
            yield from self._merged(workers, Window(splits, self.shares.window), ctx.run)

    def _merged(self, workers: Workers, window: Window, run: Run) -> Batches:
        outcomes = window.outcomes(lambda split: (workers.start(tasks.documents, split), None))
        with closing(outcomes):
            for split, outcome, _ in outcomes:
                if outcome.gave_up:
                    yield from read_split(split, self.job, self.each, run)
                    continue
                outcome.credit(self.each, run)
                yield from opened(outcome.blocks)
                if outcome.error:
                    raise outcome.error


@stage_class
class DistributedGroup(Gather):
    """Merges each split's groups here, until they prove many enough to be shuffled."""

    after: Pipeline  # what follows the group, wherever that is finished
    unshuffled: str  # why it is never shuffled, if it is not

    @property
    def _group(self) -> Group:
        return cast(Group, self.each[-1])

    def _merging(self) -> str:
        if self.unshuffled:
            return f"partial groups, here, as {self.unshuffled}"
        many = self.shares.cluster.many_keys
        return f"partial groups, here or, past {many:,} keys, shuffled among the workers"

    def pipelines(self) -> dict[str, Pipeline]:
        after = {"where the groups are merged": self.after} if self.after else {}
        return super().pipelines() | after

    def _merged(self, workers: Workers, window: Window, run: Run) -> Batches:
        group, ctx = self._group, run.context(self._group)
        note = partial(TaskResult.credit, stages=self.each + self.after, run=run)
        shuffle = Shuffle(workers, group, run.budget.allow_disk_use, note)

        def complete() -> Generator[GroupTable, None, None]:
            with closing(self._gathered(workers, window, run)) as states:
                for table in complete_tables(states, group.grouping, ctx):
                    if window.left:
                        shuffle.take_over(table)
                    else:
                        yield table

        with closing(complete()) as tables:
            yield from execute(self.after, run, finished_groups(tables, group, ctx))
        if window.left:
            shuffle.read(window)
            yield from shuffle.results()

    def _gathered(
        self, workers: Workers, window: Window, run: Run
    ) -> Generator[Inputs | Partial, None, None]:
        """The groups of each split, unless it leaves the rest in the window, for a shuffle."""
        group, ctx = self._group, run.context(self._group)
        many = math.inf if self.unshuffled else self.shares.cluster.many_keys
        keys = KeyTable(group.grouping.parts, group.order, run.budget.limit // 8)
        outcomes = window.outcomes(lambda split: (workers.start(tasks.groups, split, many), None))
        with closing(outcomes):
            for split, outcome, _ in outcomes:
                if not self.unshuffled and (outcome.too_large or len(keys) > many):
                    break
                if outcome.gave_up or (outcome.error and group.may_fail_in_vain):
                    batches = read_split(split, self.job, self.each, run)
                    yield from group_inputs(group, batches, ctx)
                    continue
                outcome.credit(self.each, run)
                if outcome.error:
                    raise outcome.error
                for block in outcome.blocks:
                    yield (state := block.open())
                    if not self.unshuffled:
                        keys.ids(state.keys)
