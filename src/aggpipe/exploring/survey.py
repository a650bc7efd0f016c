"""Counts the paths and the types in some documents."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Final

from aggpipe.values.canonical import recognise
from aggpipe.values.paths import Path, if_stand_in
from aggpipe.values.types import Document, Opaque, Value, type_name

OTHERS: Final = "*"  # stands for the names in a document past `MAX_NAMES`

MAX_NAMES: Final = 1000  # in one place; more are keys that are data, such as users' names
_MAX_PATHS: Final = 50_000
_PLAIN: Final = {str: "string", float: "double", dict: "object", list: "array", bool: "bool"}


class PathSurvey:
    """What has been seen at one path. As in a query, a path leads through arrays."""

    __slots__ = ("elements", "fields", "last", "present", "types")

    def __init__(self) -> None:
        self.types: Counter[str] = Counter()
        self.elements: Counter[str] = Counter()  # the types inside its arrays
        self.fields: dict[str, PathSurvey] = {}
        self.present = self.last = 0  # how many documents have it, and the number of the last


def _named(value: Value) -> tuple[str, Value]:
    value = if_stand_in(recognise(value))
    is_foreign = type(value) is Opaque
    return f"Python {type(value.value).__name__}" if is_foreign else type_name(value), value


class Survey:
    """Its memory grows with the number of paths, which is bounded, and not with the documents."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self._root, self._paths, self.documents = PathSurvey(), 0, 0
        for self.documents, document in enumerate(documents, 1):
            self._add(self._root, document, self._root.types)

    def _add(self, place: PathSurvey, value: Value, counts: Counter[str]) -> None:
        if (name := _PLAIN.get(type(value))) is None:
            name, value = _named(value)
        counts[name] += 1
        if name == "array":
            for element in value:
                self._add(place, element, place.elements)
        elif name == "object":
            for key, item in value.items():
                inner = place.fields.get(key) or self._new_place(place, key)
                if inner.last != self.documents:
                    inner.present, inner.last = inner.present + 1, self.documents
                self._add(inner, item, inner.types)

    def _new_place(self, holder: PathSurvey, key: str) -> PathSurvey:
        is_full = len(holder.fields) >= MAX_NAMES or self._paths >= _MAX_PATHS
        if (key := OTHERS if is_full else key) not in holder.fields:
            holder.fields[key], self._paths = PathSurvey(), self._paths + 1
        return holder.fields[key]

    def places(self) -> Iterator[tuple[Path, PathSurvey]]:
        """In the order in which they first appeared, each followed by those inside it."""
        pending: list[tuple[Path, PathSurvey]] = [((), self._root)]
        while pending:
            path, place = pending.pop()
            yield from [(path, place)] if path else []
            pending += [((*path, name), inner) for name, inner in reversed(place.fields.items())]
