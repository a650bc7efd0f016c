"""Accumulators that collect the elements of arrays: `$concatArrays` and `$setUnion`."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain

import numpy as np

from aggpipe.accumulators.base import Accumulator, Aggregate, Groups, accumulator
from aggpipe.accumulators.collecting import AddToSet, Push, parse_add_to_set, parse_push
from aggpipe.accumulators.frames import Frames
from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import ARRAY
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column
from aggpipe.errors import TYPE_MISMATCH
from aggpipe.expressions.calls import Call, Traits
from aggpipe.expressions.env import Env
from aggpipe.expressions.operators.arrays import array
from aggpipe.expressions.scope import Scope
from aggpipe.values.types import MISSING, Value

_CHECKED = Traits(
    kernel=lambda values: values if values.types == {list} else None,
    inline=[Form([ARRAY], "{0}", passes_on=True)],
)


def _checked(value: Value) -> list[Value]:
    return [] if value is MISSING else array(value, TYPE_MISMATCH, "each value")


def _arrays(values: Column) -> Arrays:
    arrays = values.view(Arrays)
    assert arrays is not None
    return arrays


class ConcatArrays(Push):
    def update(self, values: Column, groups: Groups) -> None:
        if values.size and (arrays := _arrays(values)).elements.size:
            super().update(arrays.elements, groups.take(arrays.owners))


class SetUnion(ConcatArrays, AddToSet):
    """Adds the elements to a set."""


def _over_elements(
    name: str, whole: Aggregate, make: Callable[[Env], Accumulator], scope: Scope
) -> Aggregate:
    """An accumulator of values as one of the elements of arrays."""

    def slide(values: Column, frames: Frames, env: Env) -> Column:
        assert whole.slide is not None
        places = np.append(0, (arrays := _arrays(values)).lengths.cumsum())
        spans = frames._replace(starts=places[frames.starts], ends=places[frames.ends])
        return whole.slide(arrays.elements, spans, env)

    def flattening(reduce: Callable[[list[Value], Value], Value] | None) -> Value:
        return reduce and (lambda arrays, other: reduce([*chain(*arrays)], other))

    return Aggregate(
        argument=Call(name, _checked, _CHECKED, [whole.argument], scope.order),
        make=make,
        reduce=flattening(whole.reduce),
        slide=slide,
        reduce_frame=flattening(whole.reduce_frame),
        keeps_all=whole.keeps_all,
    )


@accumulator("$concatArrays", since=(8, 1))
def parse_concat_arrays(spec: Value, scope: Scope) -> Aggregate:
    """One array of the elements of all the arrays."""
    return _over_elements("$concatArrays", parse_push(spec, scope), lambda _: ConcatArrays(), scope)


@accumulator("$setUnion", since=(8, 1))
def parse_set_union(spec: Value, scope: Scope) -> Aggregate:
    """An array of the distinct elements of all the arrays."""
    whole = parse_add_to_set(spec, scope)
    return _over_elements("$setUnion", whole, lambda _: SetUnion(scope.order), scope)
