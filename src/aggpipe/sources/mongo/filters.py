"""Filters that a server can run, made from ones that it cannot."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Final

from bson import Int64, ObjectId

from aggpipe.query.predicates import FieldTest
from aggpipe.sources.mongo.specs import parts
from aggpipe.stages.match import Match, match_stage
from aggpipe.values.paths import dotted
from aggpipe.values.types import MISSING, Document, Value

_LOWEST: Final[dict[type, Value]] = {
    **dict.fromkeys([int, Int64, float], -math.inf),
    ObjectId: ObjectId(bytes(12)),
}


def before_unwinding(match: Match, name: str) -> Iterator[Match]:
    """Looser filters on whole arrays, which pass every document that has a matching element."""
    for clause in match.clauses:
        if (
            isinstance(clause, FieldTest)
            and clause.path[0] == name
            and not any(map(str.isdigit, clause.path[1:]))
            and clause.condition.opens_arrays
            and not clause.condition.accepts(MISSING)
        ):
            # A query does not look into an array inside an array, which unwinding brings out.
            query = {"$or": [clause.spec, _has_inner_array(clause)]}
            yield match_stage(query, match.scope, match.label)


def _has_inner_array(clause: FieldTest) -> Document:
    """`$type` alone would read the whole index, so this adds what else is true of an array."""
    name, *rest = clause.path
    is_array = {"$type": "array"}
    if rest:
        lacks_field = {name: {"$elemMatch": {dotted(tuple(rest)): None}}}
        return {"$and": [{name: {"$elemMatch": is_array}}, lacks_field]}
    lowest = next((_LOWEST[type(v)] for _, v in parts(clause.spec) if type(v) in _LOWEST), "")
    return {name: {"$elemMatch": {**is_array, "$ne": None, "$not": {"$gte": lowest}}}}
