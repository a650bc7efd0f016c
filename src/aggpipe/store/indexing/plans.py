"""The ways to find documents by indexes: one scan, or a union of several."""

from __future__ import annotations

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Final, TypeAlias

from aggpipe.lazy import lazy
from aggpipe.query.predicates import Predicate
from aggpipe.store.filtering import filtered
from aggpipe.store.indexes import Index
from aggpipe.store.indexing.keys import EVERY_VALUE, Cut, Interval, Key, as_stored
from aggpipe.store.indexing.sorted_index import SortedIndex
from aggpipe.store.table import Table

_MAX_SEEKS: Final = 10_000  # for combinations of values; further fields are tested key by key
_ROW: Final = itemgetter(-1)


class IndexScan:
    """Reads the keys of an index that lie within bounds: a list of intervals for each field."""

    step = 1  # or -1, to read backwards
    is_sorted = True  # its rows come as the query's sort wants, if there is one
    is_stable = False  # and as a stable sort of a whole scan would give them

    def __init__(
        self,
        index: Index,
        keys: SortedIndex,
        bounds: Sequence[list[Interval]],
        rest: Sequence[Predicate],
        span: tuple[Cut, Cut] | None = None,
    ) -> None:
        """`rest` are the clauses that a document must still pass. A `span` replaces the bounds."""
        self.index, self.keys, self.bounds, self.rest = index, keys, bounds, rest
        self._checks: list[tuple[int, list[Cut]]] = []
        self._spans = [span] if span else self._seeks()
        self._ranges = [keys.keys.range(*span) for span in self._spans]
        self.size = sum(map(len, self._ranges))  # the keys that it reads

    def _seeks(self) -> list[tuple[Cut, Cut]]:
        """The stretches of the index. A field narrows them if those before it have set values."""
        bounds, directions = self.bounds, self.index.directions
        spans, is_set = as_stored(bounds[0], directions[0]), True
        for place in range(1, len(bounds)):
            is_set = is_set and all(interval.is_point for interval in bounds[place - 1])
            if bounds[place] != [EVERY_VALUE]:
                cuts = as_stored(bounds[place], directions[place])
                if is_set := is_set and len(spans) * len(cuts) <= max(_MAX_SEEKS, len(spans)):
                    spans = [
                        (start + low, start + high) for start, _ in spans for low, high in cuts
                    ]
                else:
                    self._checks.append((2 * place, [*chain.from_iterable(cuts)]))
        return spans

    @property
    def is_counted(self) -> bool:
        """Whether `size` is the number of matches."""
        return not (self.rest or self._checks or self.keys.arrays)

    def scans(self) -> Sequence[IndexScan]:
        return (self,)

    def examined(self, keys: SortedIndex | None = None) -> Iterator[Key]:
        """The keys that it reads, here or in the same index over other documents."""
        ranges = self._ranges if keys is None else [keys.keys.range(*s) for s in self._spans]
        if len(ranges) == 1:
            return ranges[0].items(self.step)
        return chain.from_iterable(each.items(self.step) for each in ranges[:: self.step])

    def rows_of(self, keys: Iterable[Key]) -> Iterator[int]:
        """The rows of those keys that are within all bounds, once each."""
        for start, cuts in self._checks:
            keys = _within(keys, start, cuts)
        return _distinct(map(_ROW, keys)) if self.keys.arrays else map(_ROW, keys)

    def rows(self, read: KeyReader | None = None) -> Iterator[int]:
        return self.rows_of(read(self) if read else self.examined())


# What gives a scan its keys, in the place of `IndexScan.examined`.
KeyReader: TypeAlias = Callable[[IndexScan], Iterable[Key]]


@dataclass(eq=False)
class ScanUnion:
    """The rows of several plans, once each: one plan after another, or merged by a sort key."""

    table: Table
    parts: Sequence[IndexPlan]
    rest: Sequence[Predicate]
    is_sorted: bool
    merge_key: Callable[[int], Key] | None
    is_stable = is_counted = False

    @lazy
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def scans(self) -> Sequence[IndexScan]:
        return [scan for part in self.parts for scan in part.scans()]

    def rows(self, read: KeyReader | None = None) -> Iterator[int]:
        return self.combined([filtered(self.table, p.rest, p.rows(read)) for p in self.parts])

    def combined(self, streams: list[Iterator[int]]) -> Iterator[int]:
        key = self.merge_key
        return _distinct(heapq.merge(*streams, key=key) if key else chain(*streams))


IndexPlan: TypeAlias = IndexScan | ScanUnion


def _within(keys: Iterable[Key], start: int, cuts: list[Cut]) -> Iterator[Key]:
    """A value lies inside an interval if an odd number of cuts come before it."""
    return (key for key in keys if bisect_right(cuts, key[start : start + 2]) % 2)


def _distinct(rows: Iterable[int]) -> Iterator[int]:
    seen: set[int] = set()
    for row in rows:
        if row not in seen:
            seen.add(row)
            yield row
