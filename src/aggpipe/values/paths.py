"""Field paths: parsing them, and each way of following one through documents and arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple, TypeAlias

from aggpipe.errors import BAD_VALUE, OVERFLOW, AggregationError
from aggpipe.values.canonical import MAX_DEPTH, check_names, recognise
from aggpipe.values.types import MISSING, Document, Opaque, Value, brief, converted, or_null

Path: TypeAlias = tuple[str, ...]
# The parts of a document that something reads. The empty path stands for all of it.
Fields: TypeAlias = frozenset[Path]

NO_FIELDS: Final[Fields] = frozenset()
ALL_FIELDS: Final[Fields] = frozenset({()})
_DOLLAR_NAMES: Final = frozenset({"$id", "$ref", "$db", "$recordId", "$sortKey"})


def check_name(name: str) -> str:
    """Refuses what cannot be one step of a path."""
    if not name:
        raise AggregationError(15998, "a field name in a path may not be empty")
    if name[0] == "$" and name not in _DOLLAR_NAMES:
        raise AggregationError(16410, f"a field name may not start with '$': {brief(name)}")
    if "\0" in name:
        raise AggregationError(16411, "a field name may not contain a null byte")
    if "." in name:
        raise AggregationError(16412, f"a field name may not contain '.' here: {brief(name)}")
    return name


def parse_path(text: str) -> Path:
    if text.isidentifier():
        return (text,)
    if not text:
        raise AggregationError(40352, "a field path may not be empty")
    if text[-1] == ".":
        raise AggregationError(40353, f"a field path may not end with '.': {brief(text)}")
    if text.count(".") >= MAX_DEPTH:
        raise AggregationError(OVERFLOW, f"a field path may have at most {MAX_DEPTH} steps")
    return tuple(map(check_name, text.split(".")))


def dotted(path: Path) -> str:
    return ".".join(path)


def as_position(name: str) -> int | None:
    """The array index that a step names, if it is written as one."""
    plain = name.isascii() and name.isdigit() and len(name) < 19 and (name == "0" or name[0] != "0")
    return int(name) if plain else None


def overlap(one: Path, other: Path) -> bool:
    """Whether one path is the other or lies inside it."""
    return one[: len(other)] == other[: len(one)]


def top_names(fields: Iterable[Path]) -> list[str]:
    return sorted({path[0] for path in fields if path})


def follow(value: Value, path: Path, holder: str = "") -> Value:
    """The value of `$a.b` in an expression: an array on the way gives an array of results.

    The value need not be canonical. `holder` is the field that it came from, for messages.
    """
    if not path:
        return value
    if type(value) is not dict and type(value) is not list:
        value = converted(recognise(value, holder))
    name, rest, found = path[0], path[1:], []
    for item in value if type(value) is list else (value,):
        if type(item) is dict or type(item := converted(recognise(item, holder))) is dict:
            if (inner := item.get(name, MISSING)) is MISSING:
                check_names(item)
            elif not rest or (inner := follow(inner, rest, name)) is not MISSING:
                found.append(inner)
    return found if type(value) is list else found[0] if found else MISSING


def follow_documents(value: Value, path: Path) -> Value:
    """The value at a path that leads through documents only."""
    for name in path:
        value = value.get(name, MISSING) if type(value := converted(value)) is dict else MISSING
    return value


def sort_value(element: Value, path: Sequence[str]) -> Value:
    """What an array's element sorts by. Unlike in `$sort`, an array at the path is taken whole."""
    if path and type(element) is not dict:
        return None
    for name in path:
        if type(element) is list and (position := as_position(name)) is not None:
            element = element[position] if position < len(element) else None
        else:
            element = element.get(name) if type(element) is dict else None
    return element


def values_at(value: Value, path: Path) -> Iterator[Value]:
    """Every value at a path, with a final array opened. A number as a step picks an element."""
    value = converted(value)
    if not path:
        if type(value) is list:
            yield from map(converted, value)
        elif value is not MISSING:
            yield value
    elif type(value) is dict:
        yield from values_at(value.get(path[0], MISSING), path[1:])
    elif type(value) is list:
        if (position := as_position(path[0])) is None:
            for item in value:
                if type(item := converted(item)) is dict:
                    yield from values_at(item, path)
        elif position < len(value):
            yield from values_at(value[position], path[1:])


def query_path_values(value: Value, path: Path, opens_arrays: bool = True) -> Iterator[Value]:
    """Each value that a query's path leads to, `MISSING` included."""
    for depth, name in enumerate(path):
        if type(value) is not dict and type(value := converted(value)) is list:
            return _through_array(value, path[depth:], opens_arrays)
        value = value.get(name, MISSING) if type(value) is dict else MISSING
    value = if_stand_in(value)
    if opens_arrays and type(value) is list:
        return map(if_stand_in, (*value, value))
    return iter((value,))


def if_stand_in(value: Value) -> Value:
    """`converted`, but any other object is left for its reader to refuse, or to pass over."""
    return converted(value) if type(value) is Opaque and value.convert else value


def _through_array(array: list[Value], path: Path, opens_arrays: bool) -> Iterator[Value]:
    for element in array:
        if type(element := converted(element)) is dict:
            yield from query_path_values(element, path, opens_arrays)
    position = as_position(path[0])
    if position is None or position >= len(array):
        return
    element, rest = if_stand_in(array[position]), path[1:]
    if not rest:
        yield element
    elif type(element) is dict:
        yield from query_path_values(element, rest, opens_arrays)
    elif type(element) is list:
        yield from _through_array(element, rest, opens_arrays)


def with_value(document: Value, path: Path, value: Value) -> Document:
    """A copy with a value set, or removed if missing. A non-document on the way is replaced."""
    copy: Document = document.copy() if type(document := if_stand_in(document)) is dict else {}
    if len(path) > 1:
        copy[path[0]] = with_value(copy.get(path[0]), path[1:], value)
    elif value is MISSING:
        copy.pop(path[0], None)
    else:
        copy[path[0]] = value
    return copy


class _Cursor(NamedTuple):
    """How far a path has been followed."""

    value: Value
    path: Path
    depth: int
    final: bool = False  # even if it is an array


def _descend(cursor: _Cursor) -> _Cursor:
    """Follows a path to its end, or to the first array that it does not index."""
    value, path, depth, final = cursor
    while depth < len(path) and not final:
        name = path[depth]
        if type(value := converted(value)) is dict:
            value = or_null(if_stand_in(value.get(name)))  # a field may keep its place as MISSING
        elif type(value) is not list:
            return _Cursor(None, path, depth, True)
        elif (position := as_position(name)) is not None and position < len(value):
            value = list(map(if_stand_in, value))
            if any(type(item) is dict and name in item for item in value):
                raise AggregationError(16746, f"{name!r} names both an element and a field")
            value = value[position]
            final = depth + 1 == len(path) and value != []
        else:
            break
        depth += 1
    return _Cursor(value, path, depth, final or type(value) is not list)


def index_keys(document: Document, paths: Sequence[Path]) -> Iterator[list[Value]]:
    """The keys that an index holds for a document. An empty array gives `MISSING`."""
    return _index_keys([_Cursor(document if path else None, path, 0) for path in paths])


def _index_keys(cursors: list[_Cursor]) -> Iterator[list[Value]]:
    """Paths into the same array read the same element."""
    cursors = list(map(_descend, cursors))
    arrays = {cursor.path[: cursor.depth]: cursor.value for cursor in cursors if not cursor.final}
    if len(arrays) > 1:
        raise AggregationError(BAD_VALUE, "the keys may not lie in two different arrays")
    if not arrays:
        yield [cursor.value for cursor in cursors]
        return
    for element in map(if_stand_in, arrays.popitem()[1] or [MISSING]):
        yield from _index_keys([c if c.final else _enter(c, element) for c in cursors])


def _enter(cursor: _Cursor, element: Value) -> _Cursor:
    if cursor.depth == len(cursor.path):
        return cursor._replace(value=element, final=True)
    return cursor._replace(value=element if type(element) is dict else None)
