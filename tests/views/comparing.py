"""Compares a view with a run from scratch: by the server itself, if the source is on one."""

import math
from itertools import zip_longest

from bson import Decimal128

import aggpipe
from aggpipe.values.canonical import canonical
from aggpipe.values.order import BINARY
from aggpipe.values.types import type_name


def typed(value):
    """Equal only for the same types and values. A field's name may allow for more."""
    if type(value) is dict:
        return [(name, _field(name, item)) for name, item in value.items()]
    if type(value) is list:
        return list(map(typed, value))
    return type_name(value), repr(
        value if type(value) in (float, Decimal128) else BINARY.key(value)
    )


class _Near(float):
    def __eq__(self, other):
        both_nan = type(other) is _Near and math.isnan(self) and math.isnan(other)
        return both_nan or (type(other) is _Near and math.isclose(self, other, abs_tol=1e-9))


def _field(name, value):
    if name == "_id":
        return BINARY.key(value)  # which of 1 and 1.0 stands for both is not defined
    if name.endswith("_set"):
        return sorted(map(BINARY.key, value))
    return _Near(value) if name.endswith("_near") and type(value) is float else typed(value)


def from_scratch(source, pipeline):
    """A view on a server takes documents in the order of their `_id`s."""
    in_order = [] if isinstance(source, aggpipe.Collection) else [{"$sort": {"_id": 1}}]
    return list(source.aggregate(in_order + pipeline))


def assert_same(found, expected, ordered=False):
    found, expected = canonical(list(found)), canonical(list(expected))
    if expected and "_id" not in expected[0]:
        found = [{name: v for name, v in row.items() if name != "_id"} for row in found]
    else:  # a collection keeps it in front
        expected = [{"_id": row["_id"], **row} for row in expected]
    if not ordered:
        found, expected = (sorted(rows, key=BINARY.key) for rows in (found, expected))
    differences = [
        pair for pair in zip_longest(found, expected) if typed(pair[0]) != typed(pair[1])
    ]
    assert not differences, differences


def assert_fresh(source, pipeline, into="totals"):
    ordered = "$sort" in pipeline[-1] or "$limit" in pipeline[-1]
    assert_same(source.database[into].find(), from_scratch(source, pipeline), ordered)
