"""Numbers among which a few values are of other types, so that only those take the slow path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final, Self

import numpy as np

from aggpipe.columns.base import Column, Mask, ObjectColumn, Provenance, Rows, TypedColumn, V
from aggpipe.columns.chained import Chained
from aggpipe.columns.typed import ABSENT, NULL, READABLE_NUMBERS, Numbers, mask_of
from aggpipe.lazy import lazy
from aggpipe.values.types import MISSING, Value, is_nullish

_FEW_IN: Final = 4  # up to one row in so many may be odd


class MixedNumbers(TypedColumn):
    """`others` holds the values of the `odd` rows, in order. In `numbers` those rows are null.

    No odd row is itself null or missing.
    """

    holds = Numbers.holds

    def __init__(self, numbers: Numbers, odd: Mask, others: Column) -> None:
        super().__init__(numbers.size, Provenance(others.is_canonical))
        self.numbers, self.odd, self.others = numbers, odd, others

    @classmethod
    def over(cls, numbers: Numbers, rows: Rows, values: list[Value]) -> Self:
        """The numbers with other values in some rows."""
        data, tags = numbers.data.copy(), numbers.row_tags().copy()
        odd = np.zeros(numbers.size, np.bool_)
        data[rows], tags[rows] = 0, [ABSENT if value is MISSING else NULL for value in values]
        odd[rows] = [not is_nullish(value) for value in values]
        return cls(Numbers(data, tags), odd, ObjectColumn([v for v in values if not is_nullish(v)]))

    @classmethod
    def read(cls, column: Column) -> Self | None:
        if (numbers := column.view(Numbers)) is not None:
            return cls(numbers, np.zeros(column.size, np.bool_), ObjectColumn([]))
        if not column.types & cls.holds:
            return None
        odd = ~mask_of(map(READABLE_NUMBERS.__contains__, map(type, items := column.raw())))
        if _FEW_IN * len(rows := odd.nonzero()[0]) > column.size:
            return None
        items = items.copy()
        for row in rows.tolist():
            items[row] = None
        numbers = Numbers.read(ObjectColumn(items))
        return None if numbers is None else cls(numbers, odd, column.gather(rows))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self | None:
        if (numbers := Numbers.join([part.numbers for part in parts])) is None:
            return None
        odd = np.concatenate([part.odd for part in parts])
        return cls(numbers, odd, Chained([part.others for part in parts]))

    @lazy
    def rows(self) -> Rows:
        """The odd ones."""
        return self.odd.nonzero()[0]

    @lazy
    def types(self) -> frozenset[type]:
        return self.numbers.types | self.others.types

    def raw(self) -> list[Value]:
        items = self.numbers.raw()
        for row, value in zip(self.rows.tolist(), self.others.raw()):
            items[row] = value
        return items

    def take(self, rows: Rows) -> Self:
        odd = self.odd.take(rows)
        others = self.others.gather(self.rows.searchsorted(rows[odd]))
        return type(self)(self.numbers.take(rows), odd, others)

    def _extract(self, name: str) -> Column:
        return self.like(self.raw()).field(name)

    def _derive(self, kind: type[V]) -> V | None:
        return kind.read(self) if self.others.size else self.numbers.view(kind)

    def compacted(self) -> Column:
        numbers = self.numbers.take(np.arange(self.size))
        return MixedNumbers(numbers, self.odd, self.others.compacted())

    def nbytes(self) -> int:
        return self.numbers.nbytes() + self.size + self.others.nbytes()


def mixed_numbers(column: Column) -> MixedNumbers | None:
    """The column as numbers and a few other values, if it is not all numbers."""
    mixed = column.types & Numbers.holds and not column.types <= READABLE_NUMBERS
    return column.view(MixedNumbers) if mixed else None


def mixed_mask(
    column: Column, kernel: Callable[[Column], Mask | None], test: Callable[[Value], bool]
) -> Mask | None:
    """A kernel's answer, with a test of single values for any that stand in its way."""
    if (mostly := mixed_numbers(column)) is None or (found := kernel(mostly.numbers)) is None:
        return kernel(column)
    found = found.copy()
    found[mostly.rows] = list(map(test, mostly.others.values()))
    return found
