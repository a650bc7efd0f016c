"""Lifts an accumulator that is written for one group to all groups."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np

from aggpipe.accumulators.base import Accumulator, Groups, runs_by_group
from aggpipe.columns.base import Column, ObjectColumn, Rows
from aggpipe.values.size import deep_size
from aggpipe.values.types import Value


class Folding(Accumulator):
    """One state for each group: plain data, so that it can be measured and spilled."""

    def __init__(self) -> None:
        self._states: list[Any] = []
        self._measured = self._taken_in = 0

    @abstractmethod
    def initial(self, setting: Value) -> Any:
        """The state of a group with no documents."""

    @abstractmethod
    def absorb(self, state: Any, values: list[Value]) -> Any:
        """The state after more values. It may change `state`, but not the values."""

    @abstractmethod
    def combine(self, state: Any, later: Any) -> Any:
        """The state after the documents of another. Either may be the `initial` one."""

    @abstractmethod
    def result(self, state: Any) -> Value: ...

    def start(self, settings: Column) -> None:
        states = list(map(self.initial, settings.values()))
        self._states += states
        self._measured += deep_size(states)

    def _grow(self, count: int) -> None:
        if count > len(self._states):
            self.start(ObjectColumn([None] * (count - len(self._states))))

    def update(self, values: Column, groups: Groups) -> None:
        self._grow(groups.count)
        for group, run in zip(*runs_by_group(values, groups.ids)):
            self._states[group] = self.absorb(self._states[group], run)
        self._taken_in += values.nbytes()

    def state(self, count: int) -> tuple[Rows, Column]:
        self._grow(count)
        return np.arange(count), ObjectColumn([(state,) for state in self._states])

    def merge(self, state: Column, groups: Groups) -> None:
        self._grow(groups.count)
        for group, (later,) in zip(groups.ids.tolist(), state.raw()):
            self._states[group] = self.combine(self._states[group], later)
        self._taken_in += state.nbytes()

    def finish(self, count: int) -> Column:
        self._grow(count)
        return ObjectColumn(list(map(self.result, self._states)))

    def nbytes(self) -> int:
        # States seldom grow by more than their input, so they need measuring only now and then.
        if self._taken_in > self._measured // 4:
            self._measured, self._taken_in = deep_size(self._states), 0
        return self._measured + self._taken_in
