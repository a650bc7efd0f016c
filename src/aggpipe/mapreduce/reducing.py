"""The accumulator that calls a job's reduce function."""

from __future__ import annotations

from aggpipe.accumulators.base import Groups
from aggpipe.accumulators.custom import Stepwise
from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.expressions.env import Env
from aggpipe.mapreduce.functions import Functions
from aggpipe.values.size import deep_size
from aggpipe.values.types import MISSING, Missing, Value


class Reducing(Stepwise):
    """A key's state is its values so far, reduced to one. It is missing until there are some."""

    def __init__(self, functions: Functions, env: Env) -> None:
        super().__init__(env)
        self._functions = functions
        self._keys: list[Value] = []
        self._key_bytes = 0

    def start(self, settings: Column) -> None:
        self._keys += (keys := settings.values())
        self._key_bytes += deep_size(keys)
        self.add_states([MISSING] * len(keys))

    def update(self, values: Column, groups: Groups) -> None:
        if values.types != {Missing}:  # which is a row that only carries counts
            super().update(values, groups)

    def step(self, groups: list[int], runs: list[list[Value]]) -> None:
        states = self.states
        for group, run in zip(groups, runs):
            if states[group] is not MISSING:
                run.insert(0, states[group])
        keys = [self._keys[group] for group in groups]
        for group, value in zip(groups, self._functions.reduced(keys, runs, self.env)):
            states[group] = value

    def merge(self, state: Column, groups: Groups) -> None:
        self.settle()
        later: dict[int, list[Value]] = {}
        for group, (value,) in zip(groups.ids.tolist(), state.raw()):
            if self.states[group] is MISSING:
                self.states[group] = value
            elif value is not MISSING:
                later.setdefault(group, []).append(value)
        self.step(list(later), list(later.values()))
        self.took_in(state)

    def finish(self, count: int) -> Column:
        self.settle()
        return ObjectColumn(self.states)

    def nbytes(self) -> int:
        return super().nbytes() + self._key_bytes
