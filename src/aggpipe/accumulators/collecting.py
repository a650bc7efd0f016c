"""Accumulators that collect their values: `$push`, `$addToSet` and `$mergeObjects`."""

from __future__ import annotations

from functools import partial
from typing import Final

import numpy as np

from aggpipe.accumulators.base import Aggregate, Groups, accumulator
from aggpipe.accumulators.buffered import Buffered
from aggpipe.accumulators.folding import Folding
from aggpipe.accumulators.over_arrays import declare_over_array
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column, Rows
from aggpipe.columns.combine import nullish
from aggpipe.columns.keys import Interner
from aggpipe.columns.ranks import run_starts, sorted_rows
from aggpipe.expressions.operators.objects import document
from aggpipe.expressions.operators.sets import distinct_values
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.order import BINARY, Order
from aggpipe.values.types import MISSING, Document, Value, is_nullish

_PRUNING_BYTES: Final = 100  # for each value, to find the distinct ones again


class Push(Buffered):
    prunes = False

    def __init__(self) -> None:
        super().__init__(partial(nullish, missing_only=True))

    def results(self, kept: Arrays) -> Column:
        return kept


class AddToSet(Push):
    prunes = True

    def __init__(self, order: Order) -> None:
        super().__init__()
        self._order = order

    def prune(self, values: Column, groups: Groups) -> Rows:
        keys = [groups.ids, Interner(self._order).ids(values)]
        rows = sorted_rows(keys)
        return np.sort(rows[run_starts([key[rows] for key in keys])])

    def nbytes(self) -> int:
        return super().nbytes() + _PRUNING_BYTES * self._rows


def _present(order: Order, values: list[Value]) -> list[Value]:
    return [value for value in values if value is not MISSING]


def _distinct(order: Order, values: list[Value]) -> list[Value]:
    return list(distinct_values(order, _present(order, values)).values())


@accumulator("$push")
def parse_push(spec: Value, scope: Scope) -> Aggregate:
    """An array of all the values."""
    return Aggregate(parse_expression(spec, scope), lambda _: Push(), reduce=_present)


@accumulator("$addToSet")
def parse_add_to_set(spec: Value, scope: Scope) -> Aggregate:
    """An array of the distinct values."""
    return Aggregate(
        parse_expression(spec, scope), lambda _: AddToSet(scope.order), reduce=_distinct
    )


def merged(order: Order, values: list[Value]) -> Document:
    """One document with the fields of all; later ones win."""
    result: Document = {}
    for value in values:
        if not is_nullish(value):
            result.update(document(value, 40400, "each value to merge"))
    return result


class MergeObjects(Folding):
    def initial(self, setting: Value) -> Document:
        return {}

    def absorb(self, state: Document, values: list[Value]) -> Document:
        return self.combine(state, merged(BINARY, values))

    def combine(self, state: Document, later: Document) -> Document:
        state.update(later)
        return state

    def result(self, state: Document) -> Document:
        return state


declare_over_array("$mergeObjects", merged)


@accumulator("$mergeObjects")
def parse_merge_objects(spec: Value, scope: Scope) -> Aggregate:
    """One document with the fields of all; later ones win."""
    return Aggregate(parse_expression(spec, scope), lambda _: MergeObjects())
