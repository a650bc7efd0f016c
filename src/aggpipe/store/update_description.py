"""The `updateDescription` of a change event: which paths an update wrote, as the server logs it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Final, NamedTuple, TypeAlias

from aggpipe.expressions.env import Env
from aggpipe.query.predicates import Predicate
from aggpipe.updates.forms import is_replacement
from aggpipe.values.encoding import identical, to_bson
from aggpipe.values.paths import Path
from aggpipe.values.types import MISSING, Document, Value

Steps: TypeAlias = tuple[str | int, ...]  # a number is a position in an array
_Targets: TypeAlias = list[tuple[Path, str]]  # the rest of a path, and its operator
_Filters: TypeAlias = Mapping[str, Predicate]

# The bytes that the server counts for the parts of a difference.
_OF_OBJECT, _OF_ARRAY, _OF_SECTION, _OF_RESIZE, _OF_ENTRY = 5, 9, 8, 7, 15
_AROUND_VALUE: Final = 7  # in a document of one field with no name


class FilteredUpdate(NamedTuple):
    """Update operators, with the array filters that their `$[name]` steps stand for."""

    operators: Document
    filters: _Filters


class _Edit(NamedTuple):
    steps: Steps
    value: Value  # MISSING for a removal
    is_truncation: bool = False  # to the length in `value`


def _targets(update: Document) -> _Targets:
    """The paths that the operators name."""
    paths = [(path, "") for path in update.get("$rename", {}).values()]
    for operator, fields in update.items():
        for path, argument in fields.items():
            sorts = type(argument) is dict and "$sort" in argument
            paths.append((path, "" if sorts else operator))
    return [(tuple(path.split(".")), operator) for path, operator in paths]


def _is_extended(old: Value, new: Value, targets: _Targets) -> bool:
    adds = ((), "$addToSet") in targets or (((), "$push") in targets and old != [])
    return adds and len(old) < len(new) and identical(old, new[: len(old)])


def _leads_to(step: str, key: str | int) -> bool:
    if type(key) is str:
        return step == key
    return step == "$" or (step.lstrip("0") or "0") == str(key)


def _by_elements(
    old: list[Value], new: list[Value], at: Steps, targets: _Targets, filters: _Filters
) -> Iterator[_Edit]:
    """The edits of `$[]` steps. They go inside an element only if no other was selected."""
    selected: dict[int, _Targets] = {}
    for n, element in enumerate(old):
        for path, operator in targets:
            if not (name := path[0][2:-1]) or filters[name].value({name: element}, Env()):
                selected.setdefault(n, []).append((path[1:], operator))
    changed = [n for n in selected if not identical(old[n], new[n])]
    if changed[1:]:
        yield _Edit(at, new)
    elif changed and len(selected) > 1:
        yield _Edit((*at, changed[0]), new[changed[0]])
    elif changed:
        (n,) = changed
        yield from _by_operators(old[n], new[n], (*at, n), selected[n], filters)


def _by_operators(
    old: Value, new: Value, at: Steps, targets: _Targets, filters: _Filters
) -> Iterator[_Edit]:
    """An operator writes all of the value at its path; but some may only add to its end."""
    if old is new or not targets:
        return
    if old is MISSING or new is MISSING:
        yield _Edit(at, new)
    elif _is_extended(old, new, targets):
        yield from (_Edit((*at, n), new[n]) for n in range(len(old), len(new)))
    elif type(old) not in (dict, list) or any(not path for path, _ in targets):
        if not identical(old, new):
            yield _Edit(at, new)
    elif type(old) is list and any(path[0].startswith("$[") for path, _ in targets):
        yield from _by_elements(old, new, at, targets, filters)
    else:
        pairs = (
            ((name, (old.get(name, MISSING), new.get(name, MISSING))) for name in old | new)
            if type(old) is dict
            else enumerate(zip_longest(old, new, fillvalue=MISSING))
        )
        for key, (before, after) in pairs:
            if before is not after:
                inner = [(path[1:], name) for path, name in targets if _leads_to(path[0], key)]
                yield from _by_operators(before, after, (*at, key), inner, filters)


def _size(value: Value) -> int:
    return len(to_bson({"": value})) - _AROUND_VALUE


def _aligned(old: Document, new: Document) -> Iterator[tuple[str, Value, Value]]:
    """Fields with their values before and after. One that is out of its old order counts as new."""
    earlier = iter(old)
    for name, value in new.items():
        yield name, old[name] if name in earlier else MISSING, value
    yield from ((name, value, MISSING) for name, value in old.items() if name not in new)


def _difference(old: Value, new: Value, at: Steps, spare: int = 0) -> tuple[list[_Edit], int]:
    """The edits between two documents or arrays, and their size; no edits if none is saved."""
    is_array = type(new) is list
    edits: list[_Edit] = []
    size, sections = _OF_ARRAY if is_array else _OF_OBJECT, set()
    if is_array and len(new) < len(old):
        edits, size = [_Edit(at, len(new), is_truncation=True)], size + _OF_RESIZE
    triples = (
        ((n, old[n] if n < len(old) else MISSING, item) for n, item in enumerate(new))
        if is_array
        else _aligned(old, new)
    )
    for key, before, after in triples:
        if MISSING not in (before, after) and identical(before, after):
            continue
        is_nested = type(before) is type(after) and type(after) in (dict, list)
        inner, nbytes = _difference(before, after, (*at, key)) if is_nested else ([], 0)
        if not inner:
            nbytes = 1 if after is MISSING else _size(after)
            sections.add((before is MISSING, after is MISSING))
        size += len(str(key).encode()) + 2 + (is_array or bool(inner)) + nbytes
        edits += inner or [_Edit((*at, key), after)]
    size += 0 if is_array else _OF_SECTION * len(sections)
    return edits if size + spare < _size(new) else [], size


def _is_ambiguous(steps: Steps) -> bool:
    names = [step for step in steps[1:] if type(step) is str]
    return any("." in str(step) for step in steps) or any(map(str.isdecimal, names))


def update_description(
    old: Document, new: Document, update: Value, disambiguates: bool
) -> Document | None:
    """None if the server reports a replacement, as when a pipeline changes most of a document."""
    if update is None or is_replacement(update):
        return None
    update, filters = update if isinstance(update, FilteredUpdate) else (update, {})
    if type(update) is dict:
        edits = list(_by_operators(old, new, (), _targets(update), filters))
    elif not (edits := _difference(old, new, (), _OF_ENTRY)[0]):
        return None
    found: Document = {"updatedFields": {}, "removedFields": [], "truncatedArrays": []}
    ambiguous = {}
    for steps, value, is_truncation in edits:
        path = ".".join(map(str, steps))
        if is_truncation:
            found["truncatedArrays"].append({"field": path, "newSize": value})
        elif value is MISSING:
            found["removedFields"].append(path)
        else:
            found["updatedFields"][path] = value
        if _is_ambiguous(steps):
            ambiguous[path] = list(steps)
    return found | {"disambiguatedPaths": ambiguous} if disambiguates else found
