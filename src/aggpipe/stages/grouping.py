"""The table behind `$group`: keys, accumulator states, and their spilling by hash."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from aggpipe.accumulators.base import Aggregate, Groups
from aggpipe.columns.base import Column, ObjectColumn, Rows
from aggpipe.columns.combine import concatenate
from aggpipe.columns.documents import Record
from aggpipe.columns.keys import KeyTable, first_rows, stable_hashes
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Frame
from aggpipe.memory.batching import by_key_bytes
from aggpipe.memory.budget import WORKING_ROOM, Budget
from aggpipe.memory.spill import Extent, SpillFile, portable
from aggpipe.runtime.context import Context
from aggpipe.values.order import Order

_PARTITIONS: Final = 32
_MAX_LEVELS: Final = 8  # keys whose hashes agree this often cannot be split further


class Inputs(NamedTuple):
    """What a batch contributes: the parts of its keys, and each accumulator's argument."""

    keys: Sequence[Column]
    arguments: Sequence[Column]
    lengths: list[int] | None = None  # if so, each key is given once, for a run of so many rows

    @property
    def size(self) -> int:
        return self.keys[0].size if self.lengths is None else sum(self.lengths)

    def in_parts(self, order: Order, budget: Budget) -> Iterator[Inputs]:
        """So that a table which takes in one part grows by no more than a batch."""
        for rows in [None] if self.lengths else by_key_bytes(self.keys, order, budget):
            if rows is None:
                yield self
            else:
                yield Inputs(
                    [k.take(rows) for k in self.keys], [a.take(rows) for a in self.arguments]
                )


class Partial(NamedTuple):
    """The state of some groups, which another table can take in."""

    keys: Sequence[Column]
    states: Sequence[tuple[Rows, Column]]
    numbers: Rows | None = None  # of spilled groups, in order of their first appearance

    def split(self, count: int, order: Order, level: int = 0) -> Iterator[tuple[int, Partial]]:
        """Portable parts by the hash of their keys, the same in every process."""
        places = (stable_hashes(self.keys, order, level) >> 1) % count
        for place in np.unique(places).tolist():
            chosen = places == place
            renumbered = chosen.cumsum() - 1
            states = []
            for owners, state in self.states:
                rows = chosen[owners].nonzero()[0]
                states.append((renumbered[owners[rows]], portable(state.take(rows))))
            rows = chosen.nonzero()[0]
            keys = [portable(key.take(rows)) for key in self.keys]
            yield place, Partial(keys, states, None if self.numbers is None else self.numbers[rows])


@dataclass(frozen=True)
class Grouping:
    """How to group."""

    parts: int  # of the key
    identify: Callable[[Sequence[Column]], Column]  # from the parts to the `_id`
    aggregates: dict[str, Aggregate]
    order: Order


class GroupTable:
    """Groups in order of first appearance."""

    def __init__(self, grouping: Grouping, ctx: Context) -> None:
        self._grouping, self._ctx = grouping, ctx
        self._table = KeyTable(grouping.parts, grouping.order, ctx.run.budget.limit // 8)
        self._keys: list[list[Column]] = [[] for _ in range(grouping.parts)]
        self._key_bytes = 0
        self.numbers: list[Rows] = []  # the `Partial.numbers` of its groups, if they were spilled
        self._accumulators = {name: a.make(ctx.env) for name, a in grouping.aggregates.items()}

    def __len__(self) -> int:
        return len(self._table)

    def nbytes(self) -> int:
        states = sum(accumulator.nbytes() for accumulator in self._accumulators.values())
        return self._table.nbytes() + self._key_bytes + states

    def _groups(self, keys: Sequence[Column]) -> Groups:
        known = len(self._table)
        ids = self._table.ids(keys)
        if len(self._table) > known:
            rows = first_rows(ids, known)
            new = [key.take(rows).compacted() for key in keys]
            for pieces, piece in zip(self._keys, new):
                pieces.append(piece)
                # The table's own keys are the same objects, if they are objects at all.
                is_shared = piece.types <= {str} and self._grouping.order.is_binary
                self._key_bytes += 8 * piece.size if is_shared else piece.nbytes()
            self._start(new)
        return Groups(ids, len(self._table))

    def _start(self, keys: Sequence[Column]) -> None:
        for name, aggregate in self._grouping.aggregates.items():
            if aggregate.setting is not None:
                ids = self._grouping.identify(keys)
                if ids.types != {dict}:
                    ids = ObjectColumn([key if type(key) is dict else {} for key in ids.values()])
                self._accumulators[name].start(
                    aggregate.setting.evaluate(Frame(ids, self._ctx.env))
                )

    def take_in(self, more: Inputs | Partial) -> None:
        known, groups = len(self), self._groups(more.keys)
        if isinstance(more, Partial) and more.numbers is not None:
            self.numbers.append(more.numbers[first_rows(groups.ids, known)])
        if isinstance(more, Inputs) and more.lengths:
            groups = Groups(groups.ids.repeat(more.lengths), groups.count)
        for place, (name, accumulator) in enumerate(self._accumulators.items()):
            try:
                if isinstance(more, Inputs):
                    accumulator.update(more.arguments[place], groups)
                else:
                    owners, state = more.states[place]
                    accumulator.merge(state, groups.take(owners))
            except AggregationError as error:
                error.locate(field=name, operator=self._grouping.aggregates[name].name)
                raise

    def keys(self) -> list[Column]:
        return list(map(concatenate, self._keys))

    def partial(self) -> Partial:
        states = [accumulator.state(len(self)) for accumulator in self._accumulators.values()]
        return Partial(self.keys(), states)

    def finish(self) -> Column:
        fields = {"_id": self._grouping.identify(self.keys())}
        for name, accumulator in self._accumulators.items():
            try:
                fields[name] = accumulator.finish(len(self))
            except AggregationError as error:
                error.locate(field=name, operator=self._grouping.aggregates[name].name)
                raise
        return Record(fields, len(self))


def complete_tables(
    inputs: Iterable[Inputs | Partial], grouping: Grouping, ctx: Context, level: int = 0
) -> Generator[GroupTable, None, None]:
    """Tables that between them hold every group once. There is just one unless it had to spill."""
    with ExitStack() as stack:
        held = stack.enter_context(ctx.reserve(can_spill=True))
        table, file, count = GroupTable(grouping, ctx), None, 0
        spilled: list[list[Extent]] = [[] for _ in range(_PARTITIONS)]

        def spill(table: GroupTable, file: SpillFile) -> None:
            nonlocal count
            numbers = np.concatenate(table.numbers or [np.arange(count, count + len(table))])
            count += len(table)
            for place, part in (
                table.partial()._replace(numbers=numbers).split(_PARTITIONS, grouping.order, level)
            ):
                spilled[place].append(file.write(part))
            held.resize(0)

        for more in inputs:
            table.take_in(more)
            del more
            if held.fits(nbytes := table.nbytes()):
                continue
            if level and (len(table) == 1 or level == _MAX_LEVELS or nbytes < WORKING_ROOM // 4):
                held.resize(nbytes)  # splitting again would not help
            else:
                spill(table, file := file or stack.enter_context(SpillFile()))
                table = GroupTable(grouping, ctx)
        if file is None:
            yield from [table] if len(table) else []
            return
        if len(table):
            spill(table, file)
        del table
        for blocks in filter(None, spilled):
            yield from complete_tables(file.read(blocks, held), grouping, ctx, level + 1)
