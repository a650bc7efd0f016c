"""What an accumulator is: the state of all groups at once, which can be updated and merged."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, Final, TypeAlias

import numpy as np

from aggpipe.columns.base import Array, Column, Rows
from aggpipe.columns.dictionary import distinct
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Expression, Node
from aggpipe.expressions.registry import Registry
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.values.order import Order
from aggpipe.values.types import Value

Reduce: TypeAlias = Callable[[Order, list[Value]], Value]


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


class Aggregate(Node):
    """A parsed use of an accumulator."""

    reads_first_only = False  # so its argument is not computed, and cannot fail, for later rows

    def __init__(
        self,
        argument: Expression,
        make: Callable[[Env], Accumulator],
        setting: Expression | None = None,
        reduce: Reduce | None = None,
        **details: Any,
    ) -> None:
        """`setting` is computed once for each group, from its `_id`. Windows read the `details`.

        `reduce` gives one group's result from all its values, where that is simple to do.
        """
        super().__init__(argument, *([setting] if setting else []))
        self.argument, self.make, self.setting, self.details = argument, make, setting, details
        self.reads, self.reduce = argument.reads, reduce


AggregateParser: TypeAlias = Callable[[Value, Scope], Aggregate]

ACCUMULATORS: Final = Registry[AggregateParser]("accumulator")
accumulator = ACCUMULATORS.declare


def parse_aggregate(name: str, spec: Value, scope: Scope) -> Aggregate:
    declared = ACCUMULATORS.find(name, 15952)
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
