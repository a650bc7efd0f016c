"""The accumulator that calls a job's reduce function."""

from __future__ import annotations

from itertools import compress
from typing import Final

import numpy as np

from aggpipe.accumulators.base import Groups
from aggpipe.accumulators.custom import Stepwise
from aggpipe.columns.base import Column, ObjectColumn, Rows
from aggpipe.errors import BAD_VALUE, EXCEEDED_MEMORY, AggregationError, MemoryLimitError
from aggpipe.expressions.env import Env
from aggpipe.mapreduce.functions import Functions
from aggpipe.mapreduce.rereduce import Trial
from aggpipe.values.size import deep_size
from aggpipe.values.types import MISSING, Missing, Value, brief

_CAUSE: Final = "reduce gives another answer when its own result is among its values"
_ADVICE: Final = "emit values in the shape of the result, and take counts or means in finalize"


class Reducing(Stepwise):
    """A key's state is its one value, or its values so far reduced to one; at first it is missing.

    Values are reduced early only while trials show that `reduce` can take its own result. Otherwise
    they are all held, for one call. If that shows only once some are reduced, the job is refused.
    """

    def __init__(self, functions: Functions, env: Env) -> None:
        super().__init__(env)
        self._functions = functions
        self._keys: list[Value] = []
        self._has_result = bytearray()  # for each key, whether a value of it came from `reduce`
        self._held: dict[int, list[Value]] = {}  # the values that follow a key's state
        self._extra_bytes = 0  # of keys and of held values
        self._is_finishing = False

    def start(self, settings: Column) -> None:
        self._keys += (keys := settings.values())
        self._has_result += bytes(len(keys))
        self._extra_bytes += deep_size(keys)
        self.add_states([MISSING] * len(keys))

    def update(self, values: Column, groups: Groups) -> None:
        if values.types != {Missing}:  # which is a row that only carries counts
            super().update(values, groups)

    def step(self, groups: list[int], runs: list[list[Value]]) -> None:
        states = self.states
        for group, run in zip(groups, runs):
            if states[group] is MISSING:
                states[group] = run.pop(0)
        groups, runs = list(compress(groups, runs)), list(filter(None, runs))
        if self._held or not self._reduce(groups, runs):
            self._hold(groups, runs)

    def _reduce(self, groups: list[int], runs: list[list[Value]], is_last: bool = False) -> bool:
        """Reduces each key's state with its run, unless a later call could not take the result."""
        states, has_result = self.states, self._has_result
        keys = [self._keys[group] for group in groups]
        runs = [[states[group], *run] for group, run in zip(groups, runs)]
        trial = Trial(self._functions, self.env, keys, runs)
        again = [row for row, group in enumerate(groups) if has_result[group]]
        if (row := trial.first_unfit(again, thorough=is_last)) is not None:
            reason = f"{_CAUSE}, and key {brief(keys[row])} has to be reduced in steps; {_ADVICE}"
            raise AggregationError(BAD_VALUE, reason).locate(stage="reduce") from trial.error
        is_early = not self._is_finishing
        first = [row for row, group in enumerate(groups) if is_early and not has_result[group]]
        if trial.first_unfit(first) is not None:
            return False
        results = self._functions.reduced(keys, runs, self.env)
        if not trial.are_kept(first, results):
            return False
        for group, result in zip(groups, results):
            states[group], has_result[group] = result, True
        return True

    def _hold(self, groups: list[int], runs: list[list[Value]]) -> None:
        for group, run in zip(groups, runs):
            self._held.setdefault(group, []).extend(run)
        self._extra_bytes += deep_size([value for run in runs for value in run])
        budget = self.env.budget
        could_spill = budget.allow_disk_use and len(self.states) > 1
        if self.nbytes() > budget.limit // 2 and not could_spill:
            reason = f"{_CAUSE}, so all values are held, and they need a larger memory_limit"
            raise MemoryLimitError(EXCEEDED_MEMORY, f"{reason}; or {_ADVICE}").locate(
                stage="reduce"
            )

    def state(self, count: int) -> tuple[Rows, Column]:
        """A row for each value. A tuple around one says that it may have come from `reduce`."""
        self.settle()
        owners: list[int] = []
        rows: list[Value] = []
        for group, first in enumerate(self.states):
            if first is not MISSING:
                values = first, *self._held.get(group, ())
                owners += [group] * len(values)
                rows += zip(values) if self._has_result[group] else values
        return np.array(owners, np.intp), ObjectColumn(rows)

    def merge(self, state: Column, groups: Groups) -> None:
        self.settle()
        later: dict[int, list[Value]] = {}
        for group, row in zip(groups.ids.tolist(), state.raw()):
            if type(row) is tuple:
                (row,), self._has_result[group] = row, True
            later.setdefault(group, []).append(row)
        self.step(list(later), list(later.values()))
        self.took_in(state)

    def finish(self, count: int) -> Column:
        self._is_finishing = True
        self.settle()
        held, states = self._held, self.states
        unreduced = (
            g for g in range(count) if not self._has_result[g] and states[g] is not MISSING
        )
        groups = sorted({*held, *unreduced})
        self._reduce(groups, [held.get(group, []) for group in groups], is_last=True)
        return ObjectColumn(states)

    def nbytes(self) -> int:
        return super().nbytes() + self._extra_bytes
