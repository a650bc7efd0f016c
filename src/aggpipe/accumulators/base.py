"""What an accumulator is: the state of all groups at once, which can be updated and merged."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

import numpy as np

from aggpipe.accumulators.frames import Frames
from aggpipe.accumulators.retractable import Retractable
from aggpipe.accumulators.runs import Runs
from aggpipe.columns.base import Array, Column, ObjectColumn, Rows
from aggpipe.columns.dictionary import distinct
from aggpipe.columns.ranks import run_starts, sorted_rows
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Expression, Node
from aggpipe.expressions.registry import Registry
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.values.types import Value
from aggpipe.versions import Feature

VALUE: Final = "value"

# Each gives integers that order some rows. A later one breaks the ties of those before.
Rankers: TypeAlias = tuple[Callable[[Column], Array], ...]


class Groups:
    """Which of `count` groups each row of a batch belongs to."""

    def __init__(self, ids: Rows, count: int) -> None:
        self.ids, self.count = ids, count
        self.shared: dict[Hashable, Any] = {}  # work that several accumulators would each do

    def take(self, rows: Rows) -> Groups:
        return Groups(self.ids.take(rows), self.count)

    @lazy
    def local(self) -> tuple[Any, Rows, int]:
        """An index of groups, each row's place in it, and its length, which is not above the rows'.

        So the work for one batch does not grow with the number of groups.
        """
        if self.count <= len(self.ids):
            return slice(self.count), self.ids, self.count
        touched, places = distinct(self.ids, self.count)
        return touched, places, len(touched)

    @lazy
    def _sizes(self) -> Array:
        return np.bincount(self.ids, minlength=self.count)

    def add_sizes(self, totals: Array, weight: int = 1) -> None:
        """Adds to each group's total its number of rows, times a weight."""
        if self.count == 1:
            totals[0] += weight * len(self.ids)
        elif self.count <= len(self.ids):
            totals[: self.count] += weight * self._sizes
        else:
            np.add.at(totals, self.ids, weight)


class Accumulator(ABC):
    """Groups are numbered from 0, and their number only grows."""

    def start(self, settings: Column) -> None:  # noqa: B027
        """Receives the `Aggregate.setting` of each new group, if there is one."""

    @abstractmethod
    def update(self, values: Column, groups: Groups) -> None: ...

    @abstractmethod
    def state(self, count: int) -> tuple[Rows, Column]:
        """Rows that `merge` can take in, and the group of each."""

    @abstractmethod
    def merge(self, state: Column, groups: Groups) -> None:
        """Takes in the state of documents that came later."""

    @abstractmethod
    def finish(self, count: int) -> Column:
        """The result of each group."""

    @abstractmethod
    def nbytes(self) -> int: ...


@dataclass(eq=False)
class Aggregate(Node):
    """A parsed use of an accumulator, with every form that the accumulator has."""

    argument: Expression
    make: Callable[[Env], Accumulator]  # the state of all groups
    # The reference: one group's result from its values and its setting.
    reduce: Callable[[list[Value], Value], Value] | None = None
    # The same for all groups by Python's own functions, or None if those would not be right.
    builtin: Callable[[Runs], list[Value] | None] = lambda _: None
    setting: Expression | None = None  # computed once for each group, from its `_id`
    slide: Callable[[Column, Frames, Env], Column] | None = None  # over the frames of a window
    # The reference for `slide`, if that differs from `reduce`. It is also given the values that
    # have left the frame, or None if none ever do.
    reduce_frame: Callable[[list[Value], list[Value] | None], Value] | None = None
    window_form: Feature | None = None  # if `slide` came later than the accumulator did
    can_shrink: bool = True  # a server lets values leave its frames
    retractable: Callable[[], Retractable] | None = None  # a state that views can take values from
    keeps_all: bool = False  # its state is never smaller than its values
    inspects: bool = True  # it looks at its values, and does not only pass some on
    ignores_order: bool = False  # of its values, to the last digit
    reads_first_only: bool = False  # its argument is not computed for later documents
    # For one that picks values: `make`, for rows that hold a `VALUE` and what breaks its ties.
    make_sorted: Callable[[Rankers], Accumulator] | None = None

    def __post_init__(self) -> None:
        super().__init__(self.argument, *([self.setting] if self.setting else []))
        self.reads = self.argument.reads

    def result(self, values: list[Value], setting: Value, env: Env) -> Value:
        """One group's result."""
        if self.reduce:
            return self.reduce(values, setting)
        state = self.make(env)
        state.start(ObjectColumn([setting]))
        state.update(ObjectColumn(values), Groups(np.zeros(len(values), np.intp), 1))
        return state.finish(1).values()[0]


AggregateParser: TypeAlias = Callable[[Value, Scope], Aggregate]

ACCUMULATORS: Final = Registry[AggregateParser]("unknown group operator '{}'")
accumulator = ACCUMULATORS.declare


def parse_aggregate(name: str, spec: Value, scope: Scope) -> Aggregate:
    declared = ACCUMULATORS.find(name, 15952, scope.version)
    try:
        aggregate = declared.parse(spec, scope)
    except AggregationError as error:
        error.locate(operator=name)
        raise
    aggregate.name, aggregate.features = name, declared.features
    return aggregate


def grown(array: Array, count: int) -> Array:
    """The array, or a longer one with zeros added, with room for `count` groups."""
    if count <= len(array):
        return array
    return np.concatenate([array, np.zeros(max(count - len(array), len(array) // 2), array.dtype)])


def runs_by_group(values: Column, ids: Rows) -> tuple[list[int], list[list[Value]]]:
    """The groups that occur, and the values of each, in order."""
    rows = sorted_rows([ids])
    ids, items = ids[rows], values.take(rows).values()
    starts = run_starts([ids]).nonzero()[0].tolist()
    return ids[starts].tolist(), [items[a:b] for a, b in zip(starts, [*starts[1:], len(ids)])]
