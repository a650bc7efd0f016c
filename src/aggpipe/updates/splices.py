"""Edits of long arrays, remembered so that a loop of `$push` costs no more as the array grows.

Stored values never change, so each edit makes a new list. Knowing how that differs from the old
one, the store measures and indexes only the difference.
"""

from __future__ import annotations

import sys
from typing import Final, NamedTuple

from aggpipe.values.types import MISSING, Value

LONG_ARRAY: Final = 64
_MAX_REMEMBERED: Final = 64


class Splice(NamedTuple):
    """`result` is `source` with some neighbouring elements replaced."""

    source: list[Value]
    result: list[Value]
    removed: list[Value]
    added: list[Value]
    is_append: bool


def _holders_of_source(splice: Splice) -> int:
    return sys.getrefcount(splice.source)


_UNSHARED: Final = _holders_of_source(Splice([], [], [], [], False))


class Splices:
    """The latest edit of each of a table's most recently edited arrays."""

    def __init__(self) -> None:
        self._by_result: dict[int, Splice] = {}

    def spliced(
        self, array: list[Value], start: int, stop: int, values: list[Value]
    ) -> list[Value]:
        """A list like `array`, with `values` in the place of `array[start:stop]`."""
        last = self._by_result.pop(id(array), None)
        is_append = start >= len(array)
        if is_append and last and last.is_append and _holders_of_source(last) == _UNSHARED:
            result = last.source  # nobody can see the version before any more, so it catches up
            result += last.added + values
        else:
            result = array.copy()
            result[start:stop] = values
        if len(array) >= LONG_ARRAY:
            if len(self._by_result) >= _MAX_REMEMBERED:
                del self._by_result[next(iter(self._by_result))]
            splice = Splice(array, result, array[start:stop], values, is_append)
            self._by_result[id(result)] = splice
        return result

    def between(self, old: Value, new: Value) -> Splice | None:
        splice = self._by_result.get(id(new))
        return splice if splice and splice.source is old else None

    def appended(self, old: Value, new: Value) -> Value:
        """If one array has only grown: `new` with just the new elements in it. Otherwise None."""
        if type(old) is not dict or type(new) is not dict:
            splice = self.between(old, new)
            return splice.added if splice and splice.is_append and splice.added else None
        changed = [name for name in old if old[name] is not new.get(name, MISSING)]
        if len(changed) != 1 or old.keys() != new.keys():
            return None
        added = self.appended(old[changed[0]], new[changed[0]])
        return added and new | {changed[0]: added}
