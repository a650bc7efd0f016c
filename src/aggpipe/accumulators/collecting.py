"""Accumulators that collect their values: `$push`, `$addToSet` and `$mergeObjects`."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Hashable, Iterable
from functools import partial
from operator import attrgetter
from typing import Final

import numpy as np
from bson import ObjectId

from aggpipe._compat import OBJECT_ID_BYTES
from aggpipe.accumulators.base import Aggregate, Groups, accumulator
from aggpipe.accumulators.buffered import Buffered
from aggpipe.accumulators.folding import Folding
from aggpipe.accumulators.frames import Frames, row_ranges
from aggpipe.accumulators.over_arrays import declare_over_array
from aggpipe.accumulators.runs import Runs
from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import DOCUMENT
from aggpipe.columns.base import Column, ObjectColumn, Rows
from aggpipe.columns.combine import nullish
from aggpipe.columns.documents import Record
from aggpipe.columns.keys import Interner
from aggpipe.columns.ranks import run_starts, sorted_rows
from aggpipe.expressions.env import Env
from aggpipe.expressions.operators.objects import document
from aggpipe.expressions.operators.sets import distinct_values
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.canonical import without_stand_ins
from aggpipe.values.order import Order
from aggpipe.values.types import MISSING, Document, Missing, Value, converted, is_nullish
from aggpipe.versions import later_form

_FIELD_BYTES: Final = 40  # in a dict, without its value
_PRUNING_BYTES: Final = 100  # for each value, to find the distinct ones again
_IN_A_WINDOW: Final = later_form((8, 3), "$mergeObjects as a window function")


class Push(Buffered):
    def __init__(self) -> None:
        super().__init__(partial(nullish, missing_only=True))
        self._later_bytes = 0  # that each value will take beyond what it takes now

    def merge(self, state: Column, groups: Groups) -> None:
        if isinstance(state, Record):  # its dicts are yet to be built
            self._later_bytes = max(self._later_bytes, sys.getsizeof(dict.fromkeys(state.fields)))
        super().merge(state, groups)

    def nbytes(self) -> int:
        return super().nbytes() + self._later_bytes * self._rows


class AddToSet(Push):
    def __init__(self, order: Order) -> None:
        super().__init__()
        self._order, self._key_bytes = order, 0

    def update(self, values: Column, groups: Groups) -> None:
        super().update(values.converted(), groups)

    def prune(self, values: Column, groups: Groups) -> Rows:
        keys = [groups.ids, (interner := Interner(self._order)).ids(values)]
        self._key_bytes = interner.nbytes() // values.size
        rows = sorted_rows(keys)
        return np.sort(rows[run_starts([key[rows] for key in keys])])

    def nbytes(self) -> int:
        return super().nbytes() + max(_PRUNING_BYTES, self._key_bytes) * self._rows


def _slide_push(values: Column, frames: Frames, env: Env) -> Column:
    present = (~nullish(values, missing_only=True)).nonzero()[0]
    starts = present.searchsorted(frames.starts)
    return row_ranges(values.take(present), starts, present.searchsorted(frames.ends) - starts, env)


def _slide_set(order: Order, values: Column, frames: Frames, env: Env) -> Column:
    items = values.converted().values()
    keys = list(map(order.key, items))
    inside: dict[Hashable, deque[int]] = {}
    results = []
    for entering, leaving in frames.moves():
        for row in leaving:
            inside[keys[row]].popleft()
            if not inside[keys[row]]:
                del inside[keys[row]]
        for row in entering:
            inside.setdefault(keys[row], deque()).append(row)
        env.spend(8 * len(inside))
        members = (items[inside[key][0]] for key in sorted(inside))  # type: ignore[type-var]
        results.append([member for member in members if member is not MISSING])
    return ObjectColumn(results)


def _present(values: Iterable[Value], _: Value = None) -> list[Value]:
    return [value for value in values if value is not MISSING]


def _builtin_push(runs: Runs) -> list[Value]:
    has_missing = Missing in runs.column.types
    return list(map(_present, runs.raw)) if has_missing else runs.split(runs.column.raw())


@accumulator("$push")
def parse_push(spec: Value, scope: Scope) -> Aggregate:
    """An array of all the values."""
    argument = parse_expression(spec, scope)
    return Aggregate(
        argument,
        lambda _: Push(),
        _present,
        _builtin_push,
        slide=_slide_push,
        keeps_all=True,
        inspects=False,
    )


@accumulator("$addToSet")
def parse_add_to_set(spec: Value, scope: Scope) -> Aggregate:
    """An array of the distinct values."""
    order = scope.order

    def distinct(values: list[Value], _: Value = None) -> list[Value]:
        return list(map(without_stand_ins, distinct_values(order, _present(values)).values()))

    def builtin(runs: Runs) -> list[Value] | None:
        if (types := runs.column.types) == {ObjectId}:  # whose own hash is slow
            as_bytes = attrgetter(OBJECT_ID_BYTES)
            return [[*dict(zip(map(as_bytes, run), run)).values()] for run in runs.raw]
        if not types <= order.self_identifying | {Missing}:
            return None
        sets = map(dict.fromkeys, runs.canonical)
        return list(map(_present if Missing in types else list, sets))

    return Aggregate(
        parse_expression(spec, scope),
        lambda _: AddToSet(order),
        distinct,
        builtin,
        slide=partial(_slide_set, order),
        reduce_frame=lambda values, _: sorted(distinct(values), key=order.key),
    )


def _merged(values: list[Value], _: object = None) -> Document:
    result: Document = {}
    for value in values:
        if not is_nullish(value := converted(value)):
            result.update(document(value, 40400, "each value to merge"))
    return result


class MergeObjects(Folding):
    def initial(self, setting: Value) -> Document:
        return {}

    def absorb(self, state: Document, values: list[Value]) -> Document:
        return self.combine(state, _merged(values))

    def combine(self, state: Document, later: Document) -> Document:
        state.update(later)
        return state

    def result(self, state: Document) -> Document:
        return state


def _slide_merge(values: Column, frames: Frames, env: Env) -> Column:
    items, so_far, results = values.values(), Document(), []
    for entering, leaving in frames.moves():  # rows leave only all at once, with their partition
        so_far = _merged([None if leaving else so_far, *(items[row] for row in entering)])
        env.spend(_FIELD_BYTES * len(so_far))
        results.append(so_far)
    return ObjectColumn(results)


_MERGES: Final = "One document with the fields of all; later ones win."
_OF_TWO: Final = Form([DOCUMENT, DOCUMENT], "{0} | {1}", passes_on=True)
declare_over_array("$mergeObjects", _MERGES, _merged, associative=dict, inline=[_OF_TWO])


@accumulator("$mergeObjects", _MERGES)
def parse_merge_objects(spec: Value, scope: Scope) -> Aggregate:
    return Aggregate(
        parse_expression(spec, scope),
        lambda _: MergeObjects(),
        _merged,
        slide=_slide_merge,
        window_form=_IN_A_WINDOW,
        can_shrink=False,
    )
