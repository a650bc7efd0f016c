"""The engine's own accumulators, run over the kept arguments of many pages or groups at once."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any, Final, TypeAlias

import numpy as np

from aggpipe.accumulators.base import Aggregate
from aggpipe.columns.base import Column, ObjectColumn, Rows
from aggpipe.columns.typed import Numbers
from aggpipe.errors import AggregationError
from aggpipe.runtime.context import Context
from aggpipe.stages.grouping import Grouping, GroupTable, Inputs, Partial
from aggpipe.values.canonical import MAX_DEPTH, are_canonical
from aggpipe.values.encoding import to_bson
from aggpipe.values.order import BINARY
from aggpipe.values.types import MISSING, Value
from aggpipe.views.state import unpacked

# The rows of an accumulator's state: some of its arguments, or one tuple around a folded value.
State: TypeAlias = list[Any]

_MAX_SUMMARY_BYTES: Final = 8192


def _flat(runs: Sequence[list[Value]]) -> tuple[Rows, Column]:
    owners = np.repeat(np.arange(len(runs)), list(map(len, runs)))
    return owners, ObjectColumn(list(chain.from_iterable(runs)))


class Fold:
    """One accumulator. Its methods take the key of a group beside each run of values."""

    def __init__(self, name: str, aggregate: Aggregate, ctx: Context) -> None:
        self._name, self._aggregate, self._ctx = name, aggregate, ctx
        self.has_summaries = not aggregate.keeps_all

    def _table(self, keys: list[Value]) -> GroupTable:
        def identify(parts: Sequence[Column]) -> Column:
            return ObjectColumn([keys[number] for number in parts[0].values()])

        return GroupTable(Grouping(1, identify, {self._name: self._aggregate}, BINARY), self._ctx)

    def _merged(self, keys: list[Value], states: Sequence[State]) -> GroupTable:
        table = self._table(keys)
        table.take_in(Partial([Numbers(np.arange(len(keys)))], [_flat(states)]))
        return table

    @staticmethod
    def _states(table: GroupTable) -> list[State]:
        states: list[State] = [[] for _ in range(len(table))]
        ((owners, rows),) = table.partial().states
        for owner, row in zip(owners.tolist(), rows.raw()):
            states[owner].append(row)
        return states

    def absorb(self, keys: list[Value], runs: Sequence[list[Value]]) -> list[State]:
        """The state after each run of arguments. None may be empty."""
        if not keys:
            return []
        table, (owners, values) = self._table(keys), _flat(runs)
        table.take_in(Inputs([Numbers(owners)], [values]))
        return self._states(table)

    def condense(self, keys: list[Value], states: Sequence[State]) -> list[State]:
        """One state for each run of states that have been joined end to end."""
        return self._states(self._merged(keys, states)) if keys else []

    def finish(self, keys: list[Value], states: Sequence[State]) -> list[Value]:
        """The result for each such run."""
        return self._merged(keys, states).finish().field(self._name).values() if keys else []


def summary_of(state: State) -> bytes | None:
    """A state as BSON, if it is small and would come back as it is."""
    rows = [
        {"folded": row[0]} if type(row) is tuple else {} if row is MISSING else {"value": row}
        for row in state
    ]
    if not are_canonical(rows, frozenset({dict}), MAX_DEPTH // 2):
        return None  # a Python $accumulator may keep any object
    try:
        data = b"".join(map(to_bson, rows))
    except AggregationError:
        return None
    return data if len(data) <= _MAX_SUMMARY_BYTES else None


def state_in(summary: bytes) -> State:
    rows = unpacked(summary)
    return [(row["folded"],) if "folded" in row else row.get("value", MISSING) for row in rows]
