"""What an update learns from its query: the element that matched, and an upsert's first fields."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Final, NamedTuple

from bson import Regex

from aggpipe.errors import AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.query.parser import FIELD_OPERATORS, Subject, has_operators
from aggpipe.query.predicates import FieldTest, query_path_values
from aggpipe.values.paths import Path, as_position, dotted, overlap, with_value
from aggpipe.values.types import MISSING, Document, Value, is_true

# The server tests conditions in this order, and the last that matches an element names it.
_TESTED_IN_ORDER: Final = (
    *("$elemMatch", "$eq", "$lte", "$lt", "$gt", "$gte", "$regex", "$mod", "$exists", "$in"),
    *("$bitsAllSet", "$bitsAllClear", "$bitsAnySet", "$bitsAnyClear", "$type"),
    *("$geoWithin", "$geoIntersects"),
)


class _Condition(NamedTuple):
    path: Path
    operator: str
    operand: Value


def _conditions(query: Document, scope: Scope) -> Iterator[_Condition]:
    """What a valid query demands of single fields, simplified as the server simplifies it."""
    for name, value in query.items():
        if name == "$and" or (name == "$or" and len(value) == 1):
            for inner in value:
                yield from _conditions(inner, scope)
        elif name == "$or":
            yield from _as_membership(
                [list(_conditions(inner, scope)) for inner in value], value, scope
            )
        elif not name.startswith("$"):
            yield from _field_conditions(tuple(name.split(".")), value, scope)


def _as_membership(
    choices: list[list[_Condition]], queries: list[Document], scope: Scope
) -> Iterator[_Condition]:
    """An `$or` of values for one field is an `$in`."""
    if any(len(choice) != 1 for choice in choices) or any(len(query) != 1 for query in queries):
        return
    paths, operators, operands = zip(*(choice[0] for choice in choices))
    if len(set(paths)) == 1 and set(operators) == {"$eq"}:
        yield from _field_conditions(paths[0], {"$in": list(operands)}, scope)


def _field_conditions(path: Path, spec: Value, scope: Scope) -> Iterator[_Condition]:
    if not has_operators(spec):
        spec = {"$regex" if type(spec) is Regex else "$eq": spec}
    for operator, operand in spec.items():
        if operator == "$all":
            for item in operand:
                yield from _field_conditions(path, item, scope)
        elif operator == "$in" and len(set(map(scope.order.identity, operand))) == 1:
            yield from _field_conditions(path, operand[0], scope)
        elif operator == "$regex" and "$options" in spec:
            pattern = getattr(operand, "pattern", operand)
            yield _Condition(path, operator, Regex(pattern, spec["$options"]))
        elif operator != "$exists" or is_true(operand):
            yield _Condition(path, operator, operand)


class Positions:
    """Finds the array element that `$` stands for, in an update or a projection."""

    def __init__(self, query: Document, scope: Scope) -> None:
        conditions = [c for c in _conditions(query, scope) if c.operator in _TESTED_IN_ORDER]
        conditions.sort(key=lambda c: (_TESTED_IN_ORDER.index(c.operator), dotted(c.path)))
        self._tests = []
        for path, operator, operand in reversed(conditions):
            test = FIELD_OPERATORS[operator].parse(operand, Subject(path, scope, {}))
            if isinstance(test, FieldTest):
                self._tests.append((path, operator == "$elemMatch", test.condition))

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


def upsert_seed(query: Document, scope: Scope, only_id: bool = False) -> Document:
    """The fields that a query sets equal to a value, which an upsert starts from."""
    fixed = [c for c in _conditions(query, scope) if c.operator == "$eq"]
    fixed = [c for c in fixed if c.path[0] == "_id"] if only_id else fixed
    if only_id and any(len(c.path) > 1 for c in fixed):
        raise AggregationError(111, "a replacement cannot be upserted by a part of its _id")
    paths = sorted(c.path for c in fixed)
    for path, following in pairwise(paths):
        if overlap(path, following):
            reason = f"cannot upsert: the query gives {dotted(path)!r} more than one value"
            raise AggregationError(54, reason)
    seed: Document = {}
    for path, _, value in sorted(fixed, key=lambda c: dotted(c.path)):
        seed = with_value(seed, path, value)
    return seed
