"""Numbers, dates and booleans in numpy arrays."""

from __future__ import annotations

import struct
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, repeat
from operator import itemgetter, sub
from typing import Any, Final, Self

import numpy as np
from bson import Int64

from aggpipe.columns.base import Array, Column, Mask, ObjectColumn, Rows, TypedColumn, slices
from aggpipe.lazy import lazy
from aggpipe.values.dates import DAY, EPOCH, FIRST_MILLIS, LAST_MILLIS, SECOND
from aggpipe.values.numbers import DOUBLE, INT, LONG
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import INT_MAX, INT_MIN, MISSING, NULLISH_TYPES, Missing, NoneType, Value

# A row's tag is its number width, or one of these. The tag of a sum or product is the largest.
PRESENT, NULL, ABSENT = 0, 4, 5
EXACT_IN_DOUBLE: Final = 2**53

_PIECE: Final = 512
_TAGS: Final = {
    int: INT,
    Int64: LONG,
    float: DOUBLE,
    datetime: PRESENT,
    NoneType: NULL,
    Missing: ABSENT,
}
_NUMBER_TYPES: Final = {INT: int, LONG: Int64, DOUBLE: float, NULL: NoneType, ABSENT: Missing}
_GAPS: Final = np.array([None, MISSING])
READABLE_NUMBERS: Final = frozenset(_NUMBER_TYPES.values())


def int_array(integers: Iterable[int], count: int) -> Array:
    """A read-only int64 array. Twice as fast as numpy's own conversions."""
    return np.frombuffer(struct.pack(f"{count}q", *integers), np.int64)


def mask_of(truths: Iterable[bool]) -> Mask:
    return np.frombuffer(bytes(truths), np.bool_)


def listed_lazily(array: Array) -> Iterable[Value]:
    """The items of `array.tolist()`."""
    if len(array) <= _PIECE or array.dtype == object:
        return array.tolist()  # type: ignore[no-any-return]
    return chain.from_iterable(
        array[at : at + _PIECE].tolist() for at in range(0, len(array), _PIECE)
    )


class Tagged(TypedColumn):
    """Data with a tag for each row, or one tag for all. Null and missing rows hold zero."""

    def __init__(self, data: Array, tags: Any = PRESENT) -> None:
        super().__init__(len(data))
        self.data = data
        self.uniform = not isinstance(tags, np.ndarray)
        self.tags: Any = np.uint8(tags) if self.uniform else tags

    @lazy
    def top(self) -> int:
        """The largest tag."""
        return int(self.tags if self.uniform else self.tags.max(initial=0))

    @lazy
    def bounds(self) -> tuple[Any, Any]:
        """No row's data is outside these. They are NaN if some row's is."""
        return (self.data.min().item(), self.data.max().item()) if self.size else (0, 0)

    @lazy
    def gaps(self) -> Mask | None:
        """Where a row is null or missing; None if none is."""
        return None if self.top < NULL else self.row_tags() >= NULL

    def row_tags(self) -> Array:
        return np.full(self.size, self.tags) if self.uniform else self.tags

    def _tags_used(self) -> list[int]:
        if self.uniform:
            return [self.top]
        used = int(np.bitwise_or.reduce(np.left_shift(np.uint8(1), self.tags)))
        return [tag for tag in _NUMBER_TYPES if used >> tag & 1]

    @abstractmethod
    def _listable(self) -> Array:
        """An array whose `tolist` gives the values."""

    def _with_gaps(self, items: Array) -> Array:
        if self.gaps is None:
            return items
        items = items.astype(object, copy=False)
        items[self.gaps] = _GAPS.take(self.row_tags()[self.gaps] - NULL)
        return items

    def raw(self) -> list[Value]:
        return self._listable().tolist()  # type: ignore[no-any-return]

    def lazily(self) -> Iterable[Value]:
        if self.uniform or self.size <= 4 * _PIECE:
            return listed_lazily(self._listable())
        return chain.from_iterable(piece.raw() for piece in slices(self, 4 * _PIECE))

    def take(self, rows: Rows) -> Self:
        return type(self)(self.data.take(rows), self.tags if self.uniform else self.tags.take(rows))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self | None:
        data = np.concatenate([part.data for part in parts])
        if all(part.uniform and part.tags == parts[0].tags for part in parts):
            return cls(data, parts[0].tags)
        return cls(data, np.concatenate([part.row_tags() for part in parts]))

    def compacted(self) -> Column:
        return type(self)(self.data, self.tags)

    def nbytes(self) -> int:
        return self.data.nbytes + (0 if self.uniform else self.size)


def filled(column: Column, filler: Value) -> tuple[Sequence[Value], Any]:
    """The objects of numbers or dates, with a filler for null and missing, and their tags."""
    items = column.raw()
    if len(column.types) == 1:
        tag = _TAGS[next(iter(column.types))]
        return items if tag < NULL else [filler] * len(items), tag
    tags = np.frombuffer(bytes(itemgetter(*map(type, items), int)(_TAGS)), np.uint8)[:-1]
    if column.types & NULLISH_TYPES:
        items = items.copy()
        for row in (tags >= NULL).nonzero()[0].tolist():
            items[row] = filler
    return items, tags


class Numbers(Tagged):
    """Ints, longs and doubles in any mix. Beside a double, every integer is exact as a double."""

    holds = frozenset({int, Int64, float})

    @classmethod
    def read(cls, column: Column) -> Self | None:
        if not column.types <= READABLE_NUMBERS:
            return None
        items, tags = filled(column, 0)
        with suppress(struct.error, OverflowError):
            if float in column.types:
                return cls(np.frombuffer(struct.pack(f"{len(items)}d", *items)), tags).settled()
            with suppress(struct.error):  # what fits 32 bits needs no second look
                narrow = np.frombuffer(struct.pack(f"{len(items)}i", *items), np.int32)
                return cls(narrow.astype(np.int64), tags)
            return cls(int_array(items, len(items)), tags).settled()
        return None

    def settled(self) -> Self | None:
        """Retags ints that outgrew 32 bits. None if an integer is too large for its double."""
        if self.integer_bound <= INT_MAX:
            return self
        if self.is_float and self.integer_bound >= EXACT_IN_DOUBLE:
            return None
        wide = (self.data < INT_MIN) | (self.data > INT_MAX)
        return type(self)(self.data, np.maximum(self.tags, np.uint8(LONG) if wide.all() else wide))

    @property
    def is_float(self) -> bool:
        return self.data.dtype.kind == "f"

    @lazy
    def has_nan(self) -> bool:
        return self.is_float and bool(np.isnan(self.data).any())

    @property
    def magnitude(self) -> Any:
        """No number here is larger in magnitude. It is NaN if one is."""
        return max(-self.bounds[0], self.bounds[1])

    @lazy
    def integer_bound(self) -> int:
        """No int or long here is larger in magnitude."""
        if self.uniform and self.top > LONG:
            return 0
        if not self.is_float or self.uniform or self.magnitude <= INT_MAX:
            return int(self.magnitude)
        data = self.data[self.tags <= LONG]  # the doubles would spoil the bound
        return max(int(data.max(initial=0)), -int(data.min(initial=0)))

    def take(self, rows: Rows) -> Self:
        taken = super().take(rows)
        if "integer_bound" in self.__dict__:
            taken.integer_bound = self.integer_bound
        return taken

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self | None:
        integers = [part for part in parts if not part.is_float]
        mixed = len(integers) < len(parts)
        if mixed and any(part.integer_bound >= EXACT_IN_DOUBLE for part in integers):
            return None
        return super().join(parts)

    @lazy
    def types(self) -> frozenset[type]:
        return frozenset(_NUMBER_TYPES[tag] for tag in self._tags_used())

    def _listable(self) -> Array:
        usual = DOUBLE if self.is_float else INT
        if self.uniform and self.top == usual:
            return self.data
        items = self.data.astype(object)
        for tag in {INT, LONG}.intersection(self._tags_used()) - {usual}:
            integers = self.data[rows := self.row_tags() == tag].astype(np.int64)
            items[rows] = (
                integers if tag == INT else np.fromiter(map(Int64, integers.tolist()), object)
            )
        return self._with_gaps(items)


class Dates(Tagged):
    """Milliseconds since 1970, within the range of Python's datetime."""

    holds = frozenset({datetime})

    @classmethod
    def read(cls, column: Column) -> Self | None:
        if not column.types <= NULLISH_TYPES | {datetime}:
            return None
        items, tags = filled(column, EPOCH)
        try:
            spans = list(map(sub, items, repeat(EPOCH)))
        except TypeError:  # some have a time zone
            return None if column.is_canonical else ObjectColumn(column.values()).view(cls)
        days = int_array([span.days for span in spans], len(spans))
        seconds = int_array([span.seconds for span in spans], len(spans))
        micros = int_array([span.microseconds for span in spans], len(spans))
        return cls(days * DAY + seconds * SECOND + micros // 1000, tags)

    def settled(self) -> Self | None:
        """None if arithmetic took a date out of range."""
        first, last = self.bounds
        return self if first >= FIRST_MILLIS and last <= LAST_MILLIS else None

    @lazy
    def types(self) -> frozenset[type]:
        return frozenset(_NUMBER_TYPES[tag] if tag else datetime for tag in self._tags_used())

    def _listable(self) -> Array:
        return self._with_gaps(self.data.view("M8[ms]"))


class Booleans(TypedColumn):
    """True and false, with no null among them."""

    holds = frozenset({bool})

    def __init__(self, data: Mask) -> None:
        super().__init__(len(data))
        self.data = data

    @classmethod
    def read(cls, column: Column) -> Self | None:
        return cls(mask_of(column.raw())) if column.types <= {bool} else None

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.data for part in parts]))

    @property
    def types(self) -> frozenset[type]:
        return frozenset({bool})

    def raw(self) -> list[Value]:
        return self.data.tolist()  # type: ignore[no-any-return]

    def take(self, rows: Rows) -> Self:
        return type(self)(self.data.take(rows))

    def compacted(self) -> Column:
        return Booleans(self.data)

    def nbytes(self) -> int:
        return self.size
