"""Field paths: parsing them, and following them through documents and arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Final, TypeAlias

from aggpipe.errors import OVERFLOW, AggregationError
from aggpipe.values.canonical import MAX_DEPTH
from aggpipe.values.types import MISSING, Document, Value, brief, require_bson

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


def follow(value: Value, path: Path) -> Value:
    """The value of `$a.b` in an expression: an array on the way gives an array of results."""
    for depth, name in enumerate(path):
        if type(value) is dict:
            value = value.get(name, MISSING)
        elif type(value) is list:
            rest = path[depth:]
            found = [follow(item, rest) for item in value if type(require_bson(item)) is dict]
            return [item for item in found if item is not MISSING]
        else:
            require_bson(value)
            return MISSING
    return value


def follow_documents(value: Value, path: Path) -> Value:
    """The value at a path that leads through documents only."""
    for name in path:
        value = value.get(name, MISSING) if type(require_bson(value)) is dict else MISSING
    return value


def values_at(value: Value, path: Path) -> Iterator[Value]:
    """Every value at a path, with a final array opened. A number as a step picks an element."""
    if not path:
        if type(value) is list:
            yield from value
        elif value is not MISSING:
            yield value
    elif type(require_bson(value)) is dict:
        yield from values_at(value.get(path[0], MISSING), path[1:])
    elif type(value) is list:
        if (position := as_position(path[0])) is None:
            for item in value:
                if type(item) is dict:
                    yield from values_at(item, path)
        elif position < len(value):
            yield from values_at(value[position], path[1:])


def with_value(document: Value, path: Path, value: Value) -> Document:
    """A copy with a value set, or removed if missing. A non-document on the way is replaced."""
    copy: Document = document.copy() if type(document) is dict else {}
    if len(path) > 1:
        copy[path[0]] = with_value(copy.get(path[0]), path[1:], value)
    elif value is MISSING:
        copy.pop(path[0], None)
    else:
        copy[path[0]] = value
    return copy
