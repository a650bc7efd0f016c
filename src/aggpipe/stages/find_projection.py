"""The projection of a find: `$project`, and also `$slice`, `$elemMatch` and the positional `$`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Final, TypeAlias

from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.errors import AggregationError
from aggpipe.expressions.nodes import Node
from aggpipe.expressions.parser import is_operator
from aggpipe.expressions.scope import Scope
from aggpipe.query.arrays import ElementTest
from aggpipe.query.matching import Positions
from aggpipe.query.parser import parse_clauses
from aggpipe.query.predicates import Predicate
from aggpipe.runtime.context import Context
from aggpipe.runtime.stage import BatchTransform, Transform, stage_class
from aggpipe.stages.find_query import split_near, without_where
from aggpipe.stages.parser import stage
from aggpipe.stages.project import is_switch, parse_project
from aggpipe.values.numbers import clamp_long
from aggpipe.values.paths import Path, dotted, parse_path, with_value
from aggpipe.values.specs import Options
from aggpipe.values.types import MISSING, Document, Value, brief, is_number, is_true, wrong_type

# Changes a projected document, given the stored one too.
Projector: TypeAlias = Callable[[Document, Document], Document]
_PLACE: Final = {"$literal": None}  # keeps a field's place, among the computed ones
_EXCLUDE_NOTHING: Final = {"\x01absent": 0}  # `$project` needs a field to be an exclusion
_EITHER_OR: Final = "a projection cannot have both '$' and $elemMatch"
_LOCAL: Final = Node()  # a server has no such stage
_LOCAL.portable = False


@stage_class
class FindProjection(BatchTransform):
    plain: Transform
    steps: tuple[Projector, ...]
    one_to_one = True

    def nodes(self) -> Sequence[Node]:
        return *self.plain.nodes(), _LOCAL

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        (projected,) = self.plain.apply(batch, ctx)
        documents = projected.values()
        for step in self.steps:
            documents = list(map(step, documents, batch.values()))
        return (ObjectColumn(documents),)


def _slice_bounds(spec: Value) -> tuple[int, int | None] | None:
    """Where a find's `$slice` starts and how many it takes, or None if it is the expression."""
    if is_number(spec):
        count = clamp_long(spec)
        return (count, None) if count < 0 else (0, count)
    if type(spec) is list and len(spec) == 2 and all(map(is_number, spec)):
        skip, count = map(clamp_long, spec)
        return (skip, count) if count > 0 else None
    return None


def _slice(path: Path, bounds: tuple[int, int | None], value: Value, _: object = None) -> Value:
    if type(value) is list:
        if not path:
            return value[bounds[0] :][: bounds[1]]
        return [_slice(path, bounds, item) if type(item) is dict else item for item in value]
    if type(value) is dict and path and path[0] in value:
        return value | {path[0]: _slice(path[1:], bounds, value[path[0]])}
    return value


def _first_match(
    name: str, test: Callable[[Value], bool], projected: Document, stored: Document
) -> Document:
    array = stored[name] if type(stored.get(name)) is list else []
    return with_value(projected, (name,), next(([item] for item in array if test(item)), MISSING))


def _positional(
    path: Path, positions: Positions, projected: Document, stored: Document
) -> Document:
    value: Value = projected
    for depth, name in enumerate(path, 1):
        value = value.get(name) if type(value) is dict else None
        if type(value) is list:
            if (position := positions.find(stored)) is None:
                reason = f"the query matched no element for {dotted(path)}.$"
                raise AggregationError(51246, reason)
            if position >= len(value):
                reason = f"the query matched an element that {dotted(path)!r} does not have"
                raise AggregationError(51247, reason)
            return with_value(projected, path[:depth], [value[position]])
    return projected


def _fields(spec: Document, prefix: str = "") -> Iterator[tuple[str, Value]]:
    for name, value in spec.items():
        if type(value) is dict and value and not is_operator(value):
            yield from _fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _operand(value: Value, operator: str) -> Value:
    return value[operator] if type(value) is dict and list(value) == [operator] else MISSING


def _parse_positional(
    name: str, value: Value, query: Sequence[Predicate], scope: Scope
) -> Projector:
    if not is_switch(value):
        raise wrong_type(31271 if type(value) is dict else 31308, "1", value, repr(name))
    if not is_true(value):
        raise AggregationError(31395, f"the positional {name!r} cannot be excluded")
    return partial(_positional, parse_path(name[:-2]), Positions(query, scope))


def _overlaps(name: str, others: Iterable[str]) -> bool:
    return any(f"{name}.".startswith(f"{o}.") or o.startswith(f"{name}.") for o in others)


def _parse_first_match(name: str, condition: Value, scope: Scope) -> Projector:
    if type(condition) is not dict:
        raise wrong_type(31274, "an object", condition, "the argument of $elemMatch")
    if "." in name:
        raise AggregationError(31275, f"$elemMatch takes a top-level field, not {name!r}")
    return partial(_first_match, name, ElementTest(condition, scope))


def parse_projection(spec: Document, query: Sequence[Predicate], scope: Scope) -> Transform:
    """`spec` must not be empty."""
    fields: Document = {}
    sliced: dict[str, Projector] = {}
    matched: dict[str, Projector] = {}
    positional: list[Projector] = []
    for name, value in _fields(spec):
        if ".$." in name:
            raise AggregationError(31394, f"'$' must come last in the projection {brief(name)}")
        if name.endswith(".$"):
            positional.append(_parse_positional(name, value, query, scope))
            name = name[:-2]
            if len(positional) > 1:
                raise AggregationError(31276, "a projection may have only one positional '$'")
            if matched:
                raise AggregationError(31256, _EITHER_OR)
        elif (condition := _operand(value, "$elemMatch")) is not MISSING:
            if positional and type(condition) is dict:
                raise AggregationError(31255, _EITHER_OR)
            matched[name] = _parse_first_match(name, condition, scope)
        elif (bounds := _slice_bounds(_operand(value, "$slice"))) and not _overlaps(name, fields):
            # Where paths collide, the server reads `$slice` as the expression, and refuses that.
            sliced[name] = partial(_slice, parse_path(name), bounds)
        if name in fields:
            raise AggregationError(31250, f"the projection gives {name!r} twice")
        fields[name] = value
    plain = {name: v for name, v in fields.items() if name not in sliced and name not in matched}
    if positional or _includes(plain, bool(sliced), bool(matched)):
        places = dict.fromkeys(sliced, 1) | dict.fromkeys(matched, _PLACE)
        reshape = parse_project(fields | places, scope)
    else:
        if sliced or matched:  # to refuse a collision
            parse_project(fields | dict.fromkeys([*sliced, *matched], 0), scope)
        reshape = parse_project(plain if 0 in plain.values() else plain | _EXCLUDE_NOTHING, scope)
    assert isinstance(reshape, Transform)
    steps = (*matched.values(), *positional, *sliced.values())
    return FindProjection(plain=reshape, steps=steps) if steps else reshape


def _includes(plain: Document, slices: bool, matches: bool) -> bool:
    """Whether a projection keeps only what it names. `_id` and `$meta` go with either kind."""
    for name, value in plain.items():
        if _operand(value, "$meta") is MISSING and (name != "_id" or not is_switch(value)):
            return not is_switch(value) or is_true(value)
    keeps_id = is_switch(plain.get("_id")) and is_true(plain["_id"])
    return keeps_id or (matches and not slices)


def projection_stages(spec: Document, query: Document) -> list[Document]:
    """Specifications for a find's projection: a `$project`, if that means the same."""
    for name, value in _fields(spec):
        operators = ("$slice", "$elemMatch", "$meta")
        if name.endswith(".$") or any(_operand(value, each) is not MISSING for each in operators):
            return [{"$_findProjection": {"fields": spec, "filter": query}}]
    return [{"$project": spec}] if spec else []


@stage("$_findProjection")
def parse_find_projection(spec: Value, scope: Scope) -> Transform:
    """The projection of a find, whose filter says which element a positional `$` stands for."""
    options = Options(spec, "a projection", ["fields", "filter"])
    fields, query = options.document("fields"), options.document("filter")
    is_positional = any(name.endswith(".$") for name, _ in _fields(fields))
    clauses = parse_clauses(split_near(without_where(query))[1], scope) if is_positional else []
    found = parse_projection(fields, clauses, scope)
    return found if isinstance(found, FindProjection) else FindProjection(plain=found, steps=())
