"""The operators of one update, as a tree of the paths that they change."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from functools import cmp_to_key, reduce
from typing import Final, NamedTuple, TypeAlias

from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, OVERFLOW, AggregationError, did_you_mean
from aggpipe.expressions.env import Env
from aggpipe.expressions.scope import Scope
from aggpipe.query.predicates import Predicate
from aggpipe.updates.operators import (
    OPERATORS,
    Modifier,
    Occasion,
    clause_names,
    parse_element_query,
    parse_unset,
)
from aggpipe.values.canonical import MAX_DEPTH
from aggpipe.values.paths import Path, as_position, dotted, overlap
from aggpipe.values.types import MISSING, Document, Value, brief, describe, wrong_type

PATH_NOT_VIABLE: Final = 28
CONFLICT: Final = 40
IMMUTABLE_FIELD: Final = 66
MAX_PADDING: Final = 1_500_000  # nulls that setting an element beyond an array's end may add
_MAX_LAYOUTS, _MAX_REMEMBERED_PATHS = 256, 64
_NEED_A_WAY: Final = ("$pop", "$pull", "$pullAll")  # though they never create the field


@dataclass(frozen=True)
class Leaf:
    operator: str
    field: str
    number: int  # of its change, among those of the tree


Branch: TypeAlias = dict[str, "Branch | Leaf"]


def _is_elements(step: str) -> bool:
    return step[:2] == "$[" and step.endswith("]")


def _is_dynamic(step: str) -> bool:
    return step == "$" or _is_elements(step)


def _leaves(node: Branch | Leaf) -> Iterator[Leaf]:
    if isinstance(node, Leaf):
        yield node
    else:
        for child in node.values():
            yield from _leaves(child)


def _conflict(one: Branch | Leaf, other: Branch | Leaf) -> AggregationError:
    first, second = next(_leaves(one)).field, next(_leaves(other)).field
    reason = f"Updating the path {second!r} would create a conflict at {first!r}"
    return AggregationError(CONFLICT, reason)


def _merged(one: Branch | Leaf, other: Branch | Leaf, in_place: bool = False) -> Branch:
    if isinstance(one, Leaf) or isinstance(other, Leaf):
        raise _conflict(one, other)
    if one and _is_elements(next(iter(one))) != _is_elements(next(iter(other))):
        raise _conflict(one, other)
    merged = one if in_place else one.copy()
    for name, node in other.items():
        merged[name] = _merged(merged[name], node, in_place) if name in merged else node
    return merged


def _compare_names(left: str, right: str) -> int:
    if as_position(left) is not None and as_position(right) is not None:
        return int(left) - int(right)
    return (left > right) - (left < right)


def _in_order(names: Collection[str]) -> list[str]:
    """The order in which new fields are added."""
    return sorted(names, key=cmp_to_key(_compare_names) if any(map(str.isdigit, names)) else None)


def _parse_path(field: str) -> Path:
    path = tuple(field.split("."))
    if "" in path:
        raise AggregationError(56, "an update's path may not have an empty step")
    if len(path) > MAX_DEPTH:
        raise AggregationError(OVERFLOW, f"a field path may have at most {MAX_DEPTH} steps")
    return path


def _index(step: str) -> int | None:
    """Unlike a query, an update reads "01" as an index too."""
    return as_position(step.lstrip("0") or "0")


def _no_way(step: str, value: Value) -> AggregationError:
    return AggregationError(PATH_NOT_VIABLE, f"Cannot create field {step!r} in {describe(value)}")


def _outside_arrays(document: Document, path: Path, is_source: bool) -> Value:
    """The value at one of the two paths of a `$rename`."""
    value: Value = document
    through_array = False
    for step in path:
        if type(value) is dict:
            value = value.get(step, MISSING)
        elif type(value) is list and (index := _index(step)) is not None:
            value, through_array = value[index] if index < len(value) else MISSING, True
        elif is_source:
            raise _no_way(step, value)
        else:
            value, through_array = MISSING, through_array or type(value) is list
        if value is MISSING:
            break
    if through_array and not (is_source and value is MISSING):
        raise AggregationError(BAD_VALUE, f"{dotted(path)!r} may not lie inside an array")
    return value


def _parse_rename(source: Path, name: Value, scope: Scope) -> list[tuple[Path, Modifier]]:
    if type(name) is not str or "\0" in name:
        raise wrong_type(BAD_VALUE, "a field path", name, "the new name")
    target = _parse_path(name)
    if overlap(source, target):
        raise AggregationError(BAD_VALUE, f"cannot move a field along its own path, to {name!r}")
    if any(map(_is_dynamic, source + target)):
        raise AggregationError(BAD_VALUE, "cannot take a positional path")

    def move(old: Value, occasion: Occasion) -> Value:
        if (value := _outside_arrays(occasion.document, source, is_source=True)) is MISSING:
            return old
        _outside_arrays(occasion.document, target, is_source=False)
        if target[0] == "_id" and old is not MISSING:  # even for an equal value
            reason = "the update would modify the immutable field '_id'"
            raise AggregationError(IMMUTABLE_FIELD, reason)
        return value

    return [(target, move), (source, parse_unset(None, scope))]


def parse_array_filters(specs: list[Value], scope: Scope) -> dict[str, Predicate]:
    """The query that each identifier stands for."""
    filters = {}
    for spec in specs:
        if type(spec) is not dict:
            raise wrong_type(14, "an object", spec, "each array filter")
        predicate = parse_element_query(spec, scope)
        names = {name.partition(".")[0] for name in clause_names(spec) if name[:1] != "$"}
        if len(names) != 1:
            reason = f"an array filter must be about one identifier: {brief(spec)}"
            raise AggregationError(FAILED_TO_PARSE, reason)
        if not re.fullmatch("[a-z][a-zA-Z0-9]*", name := names.pop()):
            reason = f"an identifier is letters and digits, from a lower-case one: {brief(name)}"
            raise AggregationError(BAD_VALUE, reason)
        if name in filters:
            raise AggregationError(FAILED_TO_PARSE, f"two array filters are about {name!r}")
        filters[name] = predicate
    return filters


class _Layout(NamedTuple):
    """What the operators and paths of an update decide, whatever their arguments."""

    root: Branch
    is_positional: bool
    dollar_fields: list[tuple[str, bool]]  # top-level names, and whether each is written whole


_layouts: Final[dict[Hashable, _Layout]] = {}  # applications repeat a few, with other arguments


class Tree:
    """A parsed document of update operators."""

    def __init__(self, spec: Document, filters: dict[str, Predicate], scope: Scope) -> None:
        self.filters, self._changes = filters, list[Modifier]()
        shape = (*filters, *[(name, *v) if type(v) is dict else None for name, v in spec.items()])
        layout = _layouts.get(shape)
        self._root: Branch = layout.root if layout else {}
        for operator, fields in spec.items():
            if operator not in OPERATORS and operator != "$rename":
                hint = did_you_mean(operator, [*OPERATORS, "$rename"])
                reason = f"Unknown modifier: {operator[:100]}{hint}"
                raise AggregationError(FAILED_TO_PARSE, reason)
            if type(fields) is not dict:
                raise wrong_type(
                    FAILED_TO_PARSE, "an object", fields, f"the argument of {operator}"
                )
            for field, argument in fields.items():
                try:
                    if layout:
                        self._changes.append(OPERATORS[operator](argument, scope))
                    else:
                        self._add(operator, _parse_path(field), argument, scope)
                except AggregationError as error:
                    error.locate(field=field, operator=operator)
                    raise
        if layout is None:
            steps = {step for leaf in _leaves(self._root) for step in leaf.field.split(".")}
            if unused := [name for name in filters if f"$[{name}]" not in steps]:
                reason = f"the update does not use the array filter for {min(unused)!r}"
                raise AggregationError(FAILED_TO_PARSE, reason)
            dollar = [(name, type(v) is Leaf) for name, v in self._root.items() if name[0] == "$"]
            layout = _Layout(self._root, "$" in steps, dollar)
            if len(_layouts) >= _MAX_LAYOUTS:
                _layouts.clear()
            if "$rename" not in spec and len(self._changes) <= _MAX_REMEMBERED_PATHS:
                _layouts[shape] = layout
        _, self.is_positional, self.dollar_fields = layout

    def _add(self, operator: str, path: Path, argument: Value, scope: Scope) -> None:
        if path.count("$") > 1 or _is_dynamic(path[0]):
            raise AggregationError(BAD_VALUE, "a path takes one '$' at most, and none at its start")
        for identifier in (step[2:-1] for step in path if _is_elements(step)):
            if identifier and identifier not in self.filters:
                raise AggregationError(BAD_VALUE, f"no array filter is about {brief(identifier)}")
        if operator == "$rename":
            changes = _parse_rename(path, argument, scope)
        else:
            changes = [(path, OPERATORS[operator](argument, scope))]
        for steps, change in changes:
            node: Branch | Leaf = Leaf(operator, dotted(steps), len(self._changes))
            self._changes.append(change)
            for step in reversed(steps):
                node = {step: node}
            _merged(self._root, node, in_place=True)

    def apply(self, occasion: Occasion) -> Document:
        """The updated document. It shares with the old one whatever did not change."""
        return self._apply(self._root, occasion.document, occasion)  # type: ignore[no-any-return]

    def _apply(self, node: Branch | Leaf, value: Value, occasion: Occasion) -> Value:
        try:
            if isinstance(node, Leaf):
                return self._changes[node.number](value, occasion)
            if node and _is_elements(next(iter(node))):
                return self._to_elements(node, value, occasion)
            return self._to_fields(node, value, occasion)
        except AggregationError as error:
            for leaf in _leaves(node):
                error.locate(field=leaf.field, operator=leaf.operator)
                break
            raise

    def _to_elements(self, branch: Branch, array: Value, occasion: Occasion) -> list[Value]:
        if type(array) is not list:
            raise wrong_type(
                BAD_VALUE, "an array", array, f"what comes before {next(iter(branch))}"
            )
        result, env = [], Env()
        for element in array:
            nodes = [
                node
                for step, node in branch.items()
                if not (name := step[2:-1]) or self.filters[name].value({name: element}, env)
            ]
            new = self._apply(reduce(_merged, nodes), element, occasion) if nodes else element
            result.append(None if new is MISSING else new)
        return result

    def _to_fields(self, branch: Branch, value: Value, occasion: Occasion) -> Value:
        if "$" in branch:
            if occasion.position is None:
                raise AggregationError(BAD_VALUE, "the query matched no array element for '$'")
            branch = branch.copy()
            matched = {str(occasion.position): branch.pop("$")}
            branch = _merged(branch, matched)
        result = {} if value is MISSING else value.copy() if type(value) in (dict, list) else value
        for step in _in_order(branch) if len(branch) > 1 else branch:
            node = branch[step]
            if type(result) is dict:
                if (new := self._apply(node, result.get(step, MISSING), occasion)) is MISSING:
                    result.pop(step, None)
                else:
                    result[step] = new
            elif type(result) is list and (index := _index(step)) is not None:
                old = result[index] if index < len(result) else MISSING
                _set_element(result, index, self._apply(node, old, occasion))
            elif self._apply(node, MISSING, occasion) is not MISSING or any(
                leaf.operator in _NEED_A_WAY for leaf in _leaves(node)
            ):
                raise _no_way(step, value).locate(field=next(_leaves(node)).field)
        return MISSING if value is MISSING and not result else result


def _set_element(array: list[Value], index: int, value: Value) -> None:
    if index < len(array):
        array[index] = None if value is MISSING else value
    elif value is not MISSING:
        if index - len(array) > MAX_PADDING:
            raise AggregationError(34, f"cannot pad an array with more than {MAX_PADDING:,} nulls")
        array += [None] * (index - len(array))
        array.append(value)
