"""Arrays as one column of all their elements."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import iadd
from typing import Self

import numpy as np

from aggpipe.columns.base import Array, Column, Mask, ObjectColumn, Rows, TypedColumn, pick
from aggpipe.columns.chained import Chained
from aggpipe.columns.thresholds import MAX_MEAN_LENGTH
from aggpipe.columns.typed import int_array, mask_of
from aggpipe.lazy import lazy
from aggpipe.values.types import Value


def spans(starts: Array, lengths: Array) -> Rows:
    """The ranges `start` to `start + length`, end to end."""
    ends = lengths.cumsum()
    rows: Rows = np.repeat(starts - (ends - lengths), lengths)
    rows += np.arange(len(rows))
    return rows


def stretches(lengths: Array, most: int) -> Iterator[tuple[int, int]]:
    """Ranges of rows, each as long as it can be with no more than `most` elements, or one row."""
    if len(lengths) and lengths.sum() <= most:
        yield 0, len(lengths)
        return
    totals, start = lengths.cumsum(), 0
    while start < len(lengths):
        reach = totals[start] - lengths[start] + most
        end = max(start + 1, int(totals.searchsorted(reach, "right")))
        yield start, end
        start = end


class Arrays(TypedColumn):
    """Row `i` owns the next `lengths[i]` elements.

    A row that is not an array owns one element, itself. `loose` marks those rows, if there are any.
    """

    holds = frozenset({list})
    _repeats: tuple[Arrays, Rows] | None = None  # it is these rows of another, many times over

    def __init__(
        self,
        like: Column,
        elements: Callable[[], Column],
        lengths: Array,
        loose: Mask | None = None,
    ) -> None:
        """`elements` is called late: there may be too many to list, and lengths may be enough."""
        super().__init__(len(lengths), like.provenance.of_part().cached(False))
        self._elements, self.lengths = elements, lengths
        self.loose = loose if loose is not None and loose.any() else None

    @classmethod
    def of(cls, elements: Column, lengths: Array, loose: Mask | None = None) -> Self:
        return cls(elements, lambda: elements, lengths, loose)

    @lazy
    def elements(self) -> Column:
        return self._elements()

    @property
    def listed(self) -> Column | None:
        """The elements, if anyone has asked for them."""
        return vars(self).get("elements")

    def cached_columns(self) -> int:
        return super().cached_columns() + (self.listed.cached_columns() if self.listed else 0)

    @classmethod
    def read(cls, column: Column) -> Self:
        only_arrays, rows, loose = column.types <= {list}, column.raw(), None
        if not only_arrays:
            loose = mask_of([type(row) is not list for row in rows])
            rows = rows.copy()
            for row in loose.nonzero()[0].tolist():
                rows[row] = (rows[row],)
        like, provenance = column.like([]), column.provenance.of_part()

        def elements() -> Column:
            return ObjectColumn.recognised(reduce(iadd, rows, []), provenance)

        return cls(like, elements, int_array(map(len, rows), len(rows)), loose)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        loose = [np.zeros(p.size, np.bool_) if p.loose is None else p.loose for p in parts]
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(
            Chained(parts),
            lambda: Chained([p.elements for p in parts]),
            lengths,
            np.concatenate(loose),
        )

    @lazy
    def is_one_each(self) -> bool:
        """Whether each row owns just one element, as after most joins."""
        return bool((self.lengths == 1).all())

    @lazy
    def starts(self) -> Array:
        return np.asarray(self.lengths.cumsum() - self.lengths)

    @lazy
    def owners(self) -> Rows:
        """The row of each element."""
        if self.is_one_each:
            return np.arange(self.size)
        if self.lengths.max(initial=0) <= 1:
            return (self.lengths > 0).nonzero()[0]
        return np.repeat(np.arange(self.size), self.lengths)

    @property
    def is_short(self) -> bool:
        """Whether listing all the elements takes little memory."""
        return bool(self.lengths.sum() <= MAX_MEAN_LENGTH * self.size)

    def any(self, hits: Mask) -> Mask:
        """Which rows own one of the marked elements."""
        found = np.zeros(self.size, np.bool_)
        found[self.owners[hits]] = True
        return found

    @property
    def types(self) -> frozenset[type]:
        return frozenset({list}) if self.loose is None else self.elements.types | {list}

    def values(self) -> list[Value]:
        return (
            pick(self._repeats[0].values(), self._repeats[1]) if self._repeats else super().values()
        )

    def raw(self) -> list[Value]:
        if self._repeats:
            return pick(self._repeats[0].assembled, self._repeats[1])
        return self.assemble(self.elements.raw())

    @lazy
    def assembled(self) -> list[Value]:
        return self.raw()

    def assemble(self, elements: list[Value]) -> list[Value]:
        """New lists, given the values of the elements."""
        bounds = zip(self.starts.tolist(), self.lengths.cumsum().tolist())
        rows: list[Value] = [elements[start:end] for start, end in bounds]
        for row in () if self.loose is None else self.loose.nonzero()[0].tolist():
            rows[row] = rows[row][0]
        return rows

    def take(self, rows: Rows) -> Self:
        if self._repeats:
            return self._repeats[0].take(self._repeats[1][rows])  # type: ignore[return-value]
        lengths, loose = self.lengths[rows], None if self.loose is None else self.loose[rows]

        def elements() -> Column:
            is_same = len(rows) * 8 > self.size and self.is_one_each
            return self.elements.take(rows if is_same else spans(self.starts[rows], lengths))

        taken = type(self)(self, elements, lengths, loose)
        if len(rows) > 2 * self.size:
            taken._repeats = self, rows
        return taken

    def _extract(self, name: str) -> Column:
        return super()._extract(name) if self.loose is None else self.like(self.raw()).field(name)
