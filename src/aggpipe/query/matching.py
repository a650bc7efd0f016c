"""What follows from a query: the element that matched, and the first fields of an upsert."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Final

from aggpipe.errors import AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.query.parser import parse_clauses
from aggpipe.query.predicates import FieldTest, Logical, Predicate
from aggpipe.values.paths import Path, as_position, dotted, overlap, query_path_values, with_value
from aggpipe.values.types import MISSING, Document, Value

# The server tests conditions in this order, and the last that matches an element names it.
_TESTED_IN_ORDER: Final = (
    *("$elemMatch", "$eq", "$lte", "$lt", "$gt", "$gte", "$regex", "$mod", "$exists", "$in"),
    *("$bitsAllSet", "$bitsAllClear", "$bitsAnySet", "$bitsAnyClear", "$type"),
    *("$geoWithin", "$geoIntersects"),
)


def _tests(clauses: Iterable[Predicate], scope: Scope) -> Iterator[FieldTest]:
    """What clauses demand of single fields, simplified as the server simplifies it."""
    for clause in clauses:
        if isinstance(clause, Logical) and (clause.name == "$and" or len(clause.clauses) == 1):
            yield from _tests(clause.clauses, scope)
        elif isinstance(clause, Logical):
            yield from _tests(_as_membership(clause.clauses, scope), scope)
        elif isinstance(clause, FieldTest):
            choices = clause.operand if clause.name == "$in" else []
            if len(set(map(scope.order.identity, choices))) == 1:
                yield from _tests(parse_clauses({dotted(clause.path): choices[0]}, scope), scope)
            else:
                yield clause


def _as_membership(choices: Sequence[Predicate], scope: Scope) -> list[Predicate]:
    """An `$or` of values for one field is an `$in`."""
    tests = [test for choice in choices for test in _tests([choice], scope) if test.name == "$eq"]
    is_each_one = len(tests) == len(choices) and all(c.name != "$and" for c in choices)
    if not is_each_one or len({test.path for test in tests}) > 1:
        return []
    return parse_clauses({dotted(tests[0].path): {"$in": [t.operand for t in tests]}}, scope)


class Positions:
    """Finds the array element that `$` stands for, in an update or a projection."""

    def __init__(self, query: Sequence[Predicate], scope: Scope) -> None:
        tests = [test for test in _tests(query, scope) if test.name in _TESTED_IN_ORDER]
        tests.sort(key=lambda test: (_TESTED_IN_ORDER.index(test.name), dotted(test.path)))
        self._tests = [(t.path, t.name == "$elemMatch", t.condition) for t in reversed(tests)]

    def find(self, document: Document) -> int | None:
        """The position, in the outermost array on a condition's path, for a matching document."""
        for path, tests_array, condition in self._tests:
            array, rest = _first_array(document, path)
            for position, element in enumerate(array):
                if not rest:
                    values: Iterable[Value] = [[element] if tests_array else element]
                else:
                    values = query_path_values([element], rest, condition.opens_arrays)
                if any(map(condition.accepts, values)):
                    return position
        return None


def _first_array(value: Value, path: Path) -> tuple[list[Value], Path]:
    """The first array whose elements a path tries in turn, and the rest of the path."""
    for depth, step in enumerate(path):
        if type(value) is not list:
            value = value.get(step, MISSING) if type(value) is dict else MISSING
        elif (position := as_position(step)) is None:
            return value, path[depth:]
        elif position < len(value) and depth + 1 < len(path):
            value = value[position]
        else:
            return [], ()
    return value if type(value) is list else [], ()


def upsert_seed(query: Sequence[Predicate], scope: Scope, only_id: bool = False) -> Document:
    """The fields that a query sets equal to a value, which an upsert starts from."""
    fixed = [c for c in _tests(query, scope) if c.name == "$eq"]
    fixed = [c for c in fixed if c.path[0] == "_id"] if only_id else fixed
    if only_id and any(len(c.path) > 1 for c in fixed):
        raise AggregationError(111, "a replacement cannot be upserted by a part of its _id")
    paths = sorted(c.path for c in fixed)
    for path, following in pairwise(paths):
        if overlap(path, following):
            reason = f"cannot upsert: the query gives {dotted(path)!r} more than one value"
            raise AggregationError(54, reason)
    seed: Document = {}
    for test in sorted(fixed, key=lambda c: dotted(c.path)):
        seed = with_value(seed, test.path, test.operand)
    return seed
