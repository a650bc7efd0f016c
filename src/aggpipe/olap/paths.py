"""Paths such as `abilities[].skills[]`, and the stages that give a row for each element."""

from __future__ import annotations

from collections import defaultdict
from typing import Final, TypeAlias

from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.olap.schema import invalid
from aggpipe.values.paths import parse_path
from aggpipe.values.types import Document, brief

MAX_ARRAYS: Final = 10  # in one path

# What lies between the `[]`s: "a[].b.c" is ("a", ".b.c"), and "a[][]" is ("a", "", "").
Steps: TypeAlias = tuple[str, ...]


def parse_steps(path: str) -> Steps:
    first, *later = steps = tuple(path.split("[]"))
    plain = "".join(steps)
    try:
        if not first or first[0] == "$" or any(step[:1] not in ("", ".") for step in later):
            raise AggregationError(BAD_VALUE, "expected names joined by dots, each with any []")
        if "[" in plain or "]" in plain or ".[]" in path or len(later) > MAX_ARRAYS:
            raise AggregationError(
                BAD_VALUE, f"[] is empty, after a name, at most {MAX_ARRAYS} times"
            )
        parse_path(plain)
    except AggregationError as error:
        raise invalid(f"invalid path {brief(path)}: {error.reason}") from None
    return steps


class Unwinding:
    """Each array is unwound once, however many paths go through it."""

    def __init__(self, paths: list[Steps]) -> None:
        self._names: dict[Steps, str] = {}  # of the field that holds a path's value or element
        self._roots: Document = {"_id": 0}
        self._unwinds: list[Document] = []
        self._below: dict[Steps, set[Steps]] = defaultdict(set)
        self.values = [self._value(path) for path in paths]

    def _value(self, path: Steps) -> str:
        if len(path) == 1:
            return "$" + self._field((*path, "itself"), f"${path[0]}", is_root=True)
        for length in range(1, len(path)):
            self._below[path[:length]].add(path[length:])
        return self._element(path[:-1]) + path[-1]

    def _field(self, key: Steps, value: str, is_root: bool) -> str:
        if key not in self._names:
            self._names[key] = name = f"v{len(self._names)}"
            if is_root:
                self._roots[name] = value
            else:
                self._unwinds.append({"$set": {name: value}})
        return self._names[key]

    def _element(self, array: Steps) -> str:
        if array not in self._names:
            outer = self._element(array[:-1]) if len(array) > 1 else "$"
            name = self._field(array, outer + array[-1], is_root=len(array) == 1)
            self._unwinds.append({"$unwind": f"${name}"})
        return f"${self._names[array]}"

    def stages(self) -> list[Document]:
        """An element that has none of the fields that are read of it is left out."""
        stages = [{"$project": self._roots}, *self._unwinds] if self._names else []
        for array, rests in self._below.items():
            if all(len(rest) == 1 and rest[0] for rest in rests):
                fields = sorted(self._names[array] + step for (step,) in rests)
                stages.append({"$match": {"$or": [{name: {"$exists": True}} for name in fields]}})
        return stages
