"""`$bucket`."""

from __future__ import annotations

from bisect import bisect
from itertools import pairwise
from typing import Final

import numpy as np

from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import DATE, NOT_NAN, NULLISH, REAL, TEXT, Guard
from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.columns.dictionary import DictionaryColumn
from aggpipe.columns.typed import EXACT_IN_DOUBLE, Numbers
from aggpipe.errors import AggregationError
from aggpipe.expressions.calls import Call, Traits
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.operators.conditional import no_branch
from aggpipe.expressions.operators.iteration import Let
from aggpipe.expressions.parser import parse_constant
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.stage import Pipeline
from aggpipe.stages.group import Group, is_computed
from aggpipe.stages.parser import expand, stage
from aggpipe.values.order import Order, rank
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    MISSING,
    Missing,
    Value,
    wrong_type,
)

COUNT: Final = {"count": {"$sum": 1}}


def _parse_boundaries(options: Options, scope: Scope) -> list[Value]:
    specs = options.array("boundaries", 40200)
    boundaries = [parse_constant(spec, scope, 40191, "each boundary") for spec in specs]
    if len(boundaries) < 2:
        raise AggregationError(40192, "needs at least 2 boundaries")
    for lower, upper in pairwise(boundaries):
        if rank(lower) != rank(upper):
            raise wrong_type(40193, "of one type", [lower, upper], "the boundaries")
        if scope.order.compare(lower, upper) >= 0:
            raise wrong_type(40194, "in ascending order", [lower, upper], "the boundaries")
    return boundaries


def _bisection(value: Expression, boundaries: list[Value], default: Value, order: Order) -> Call:
    """The `_id` of a value's bucket. The `default` is MISSING if there is none."""
    keys, ids = list(map(order.key, boundaries)), [default, *boundaries[:-1], default]

    def bucket(value: Value) -> Value:
        if (found := ids[bisect(keys, order.key(value))]) is MISSING:
            raise no_branch(40066)
        return found

    def kernel(column: Column) -> Column | None:
        numbers = column.view(Numbers) if is_native else None
        if numbers is None or numbers.has_nan or numbers.integer_bound >= EXACT_IN_DOUBLE:
            return None
        places = np.searchsorted(boundaries, numbers.data, "right")
        if numbers.gaps is not None:
            places[numbers.gaps] = 0
        found = DictionaryColumn(ObjectColumn(ids), places).pruned()
        return None if Missing in found.dictionary.compacted().types else found

    is_native = all(REAL.passes(each) and each == each for each in boundaries)
    code, known = "{ids}[{bisect}({boundaries}, {0})]", Guard("{0} is not MISSING")
    forms = [
        Form([guard], code, known, ids=ids, bisect=bisect, boundaries=boundaries)
        for guard in (NOT_NAN, DATE, TEXT)
        if all(map(guard.passes, boundaries)) and (order.is_binary or guard is not TEXT)
    ]
    if forms:
        forms.append(Form([NULLISH], "{default}", known, default=default))
    return Call("$switch", bucket, Traits(kernel, forms), [value], order)


@stage("$bucket")
def parse_bucket(spec: Value, scope: Scope) -> Pipeline:
    """Groups the documents into ranges with given boundaries."""
    required, optional = ["groupBy", "boundaries"], ["default", "output"]
    options = Options(
        spec, "$bucket", required, optional, not_object=40201, unknown=40197, missing=40198
    )
    if not is_computed(options["groupBy"]):
        raise wrong_type(40202, "a field path or an operator", options["groupBy"], "'groupBy'")
    boundaries = _parse_boundaries(options, scope)
    literals = [{"$literal": boundary} for boundary in boundaries]
    branches = [
        {"case": {"$and": [{"$lt": ["$$key", upper]}, {"$gte": ["$$key", lower]}]}, "then": lower}
        for lower, upper in pairwise(literals)
    ]
    switch: dict[str, Value] = {"branches": branches}
    default = MISSING
    if "default" in options:
        default = parse_constant(options["default"], scope, 40195, "'default'")
        lowest, given, highest = map(scope.order.key, (boundaries[0], default, boundaries[-1]))
        if lowest <= given < highest:
            raise wrong_type(40199, "outside the boundaries", default, "'default'")
        switch["default"] = {"$literal": default}
    output = options.document("output", 40196) if "output" in options else COUNT
    if "_id" in output:
        raise AggregationError(15948, "'output' may not set _id")
    key = {"$let": {"vars": {"key": options["groupBy"]}, "in": {"$switch": switch}}}
    group, sort = expand(scope, {"$group": {"_id": key, **output}}, {"$sort": {"_id": 1}})
    if isinstance(group, Group) and isinstance(group.key, Let):  # a server gets the $switch
        (value,) = group.key.bindings.values()
        group = group.changed(key=_bisection(value, boundaries, default, scope.order))
    return group, sort
