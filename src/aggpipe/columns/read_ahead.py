"""Reads a large batch of Python objects ahead of time, in the way that the last batch was read.

Objects are cheapest to read a few at a time, while they are in the CPU's cache, and with one visit
to each document. numpy is cheapest on many rows. So each small part of a batch is turned at once
into the arrays that the pipeline asked of the last batch, and its objects are let go. A wrong guess
costs only time: whatever else is asked for is fetched then.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import count
from typing import TypeAlias

import numpy as np

from aggpipe.columns.arrays import MAX_MEAN_LENGTH, Arrays
from aggpipe.columns.base import Array, Column, ObjectColumn, Rows, TypedColumn, V
from aggpipe.columns.chained import Chained
from aggpipe.columns.dictionary import CODABLE, DictionaryColumn, look_up
from aggpipe.columns.mixed import MixedNumbers
from aggpipe.columns.typed import Dates, Numbers
from aggpipe.lazy import lazy
from aggpipe.values.types import Opaque, Value

# The fields and views that were asked of a column, each with what was asked of it in turn.
# `ObjectColumn` stands for the values themselves.
Habits: TypeAlias = dict[str | type[Column], "Habits"]
Fetch: TypeAlias = Callable[[Rows], ObjectColumn]


class Foreseen(Column):
    """Values that stay where they are, with some of their fields and views made already."""

    is_canonical, is_borrowed = False, True
    worth_all = 24  # its objects have left the CPU's cache

    def __init__(self, size: int, types: frozenset[type], fetch: Fetch, name: str) -> None:
        super().__init__(size)
        self._types, self._fetch, self.name = types, fetch, name
        self.ready: dict[str | type[Column], Column] = {}

    @property
    def types(self) -> frozenset[type]:
        return self._types

    @lazy
    def objects(self) -> Column:
        return (
            self.ready[ObjectColumn]
            if ObjectColumn in self.ready
            else self._fetched(np.arange(self.size))
        )

    def _fetched(self, rows: Rows) -> ObjectColumn:
        return self._fetch(rows).recognised()

    def raw(self) -> list[Value]:
        return self.objects.raw()

    def gather(self, rows: Rows) -> ObjectColumn:
        few = self.worth_all * len(rows) < self.size and ObjectColumn not in self.ready
        return self._fetched(rows) if few else self.objects.gather(rows)

    def _extract(self, name: str) -> Column:
        return self.ready[name] if name in self.ready else self.objects.field(name)

    def prefetch(self, names: Sequence[str]) -> None:
        if others := [name for name in names if name not in self.ready]:
            self.objects.prefetch(others)

    def _derive(self, kind: type[V]) -> V | None:
        return self.ready[kind].view(kind) if kind in self.ready else kind.read(self)


def habits_of(column: Column) -> Habits:
    """What has been asked of a column."""
    habits: Habits = {}
    for key, derived in column.derived():
        inner = derived.listed if isinstance(derived, Arrays) else derived
        habits[key] = {} if inner is None else habits_of(inner)
    if isinstance(column, Foreseen) and "objects" in vars(column):
        habits[ObjectColumn] = {}
    return habits


def read_ahead(parts: Iterable[Column], size: int, habits: Habits, fetch: Fetch) -> Column:
    """One column for `size` values that the caller holds. `fetch` gets any of them again."""
    reader = _Any({key: habit for key, habit in habits.items() if key is not ObjectColumn}, size)
    for part in parts:
        reader.add(part)
    return reader.column(fetch, "")


class _Reader(ABC):
    """Makes one column from its parts."""

    @abstractmethod
    def add(self, part: Column) -> bool:
        """Takes in the next part, or says that it cannot."""

    @abstractmethod
    def column(self, fetch: Fetch, name: str) -> Column | None: ...


class _Typed(_Reader):
    def __init__(self, *kinds: type[TypedColumn]) -> None:
        """Each part is read as the first of the kinds that can hold it."""
        self._kinds = kinds
        self._parts: list[Column] = []

    def add(self, part: Column) -> bool:
        for kind in self._kinds:
            if (view := kind.read(part)) is not None:
                self._parts.append(view)
                return True
        return False

    def column(self, fetch: Fetch, name: str) -> Column | None:
        used = set(map(type, self._parts))
        return Chained(self._parts).view([kind for kind in self._kinds if kind in used][-1])


class _Codes(_Reader):
    def __init__(self) -> None:
        self._table: dict[Hashable, int] = defaultdict(count().__next__)
        self._parts: list[Array] = []

    def add(self, part: Column) -> bool:
        if codable := part.types <= CODABLE:
            self._parts.append(look_up(self._table, part.raw()))
        return codable

    def column(self, fetch: Fetch, name: str) -> Column:
        dictionary = ObjectColumn(list(self._table), is_borrowed=True, name=name)
        return DictionaryColumn(dictionary, np.concatenate(self._parts))


class _Elements(_Reader):
    def __init__(self, habits: Habits, size: int) -> None:
        self._habits, self._size = habits, size
        self._elements: _Reader | None = None
        self._lengths: list[Array] = []
        self._loose: list[Array] = []

    def add(self, part: Column) -> bool:
        arrays = Arrays.read(part)
        self._lengths.append(arrays.lengths)
        self._loose.append(np.zeros(part.size, np.bool_) if arrays.loose is None else arrays.loose)
        if arrays.lengths.sum() > MAX_MEAN_LENGTH * part.size:
            return False
        self._elements = self._elements or _reader_for(arrays.elements, self._habits, self._size)
        return self._elements.add(arrays.elements)

    def column(self, fetch: Fetch, name: str) -> Column | None:
        assert self._elements is not None
        lengths = np.concatenate(self._lengths)

        def fetch_elements(rows: Rows) -> ObjectColumn:
            return Arrays.read(fetch(np.arange(len(lengths)))).elements.gather(rows)

        elements = self._elements.column(fetch_elements, name)
        if elements is None:
            return None
        return Arrays.of(elements, lengths, np.concatenate(self._loose))


class _Any(_Reader):
    """Notes the types, and reads on into fields and views."""

    def __init__(self, habits: Habits, size: int) -> None:
        self._habits, self._size = habits, size
        self._names = [key for key in habits if isinstance(key, str)]
        self._readers: dict[str | type[Column], _Reader] | None = None
        self._items: list[Value] | None = [] if ObjectColumn in habits else None
        self._types: set[type] = set()
        self._rows = 0

    def add(self, part: Column) -> bool:
        self._types |= part.types
        self._rows += part.size
        if self._items is not None:
            self._items += part.raw()
        if Opaque in self._types:  # it is for the stage that meets it to refuse
            self._readers, self._names = {}, []
        part.prefetch(self._names)
        if self._readers is None:
            self._readers = self._start(part)
        for key, reader in list(self._readers.items()):
            if not reader.add(part.field(key) if isinstance(key, str) else part):
                del self._readers[key]
        return True

    def _start(self, part: Column) -> dict[str | type[Column], _Reader]:
        habits, size = self._habits, self._size
        readers: dict[str | type[Column], _Reader] = {
            name: _reader_for(part.field(name), habits[name], size) for name in self._names
        }
        if Dates in habits:
            readers[Dates] = _Typed(Dates)
        if Arrays in habits:
            readers[Arrays] = _Elements(habits[Arrays], size)
        return readers

    def column(self, fetch: Fetch, name: str) -> Column:
        types = frozenset(self._types)
        column = Foreseen(self._rows, types, fetch, name)
        if self._items is not None:
            column.ready[ObjectColumn] = ObjectColumn(
                self._items, is_canonical=False, is_borrowed=True, name=name, types=types
            )
        for key, reader in (self._readers or {}).items():
            inner = (_of_field(fetch, key), key) if isinstance(key, str) else (fetch, name)
            if (made := reader.column(*inner)) is not None:
                column.ready[key] = made
        return column


def _of_field(fetch: Fetch, name: str) -> Fetch:
    def fetch_field(rows: Rows) -> ObjectColumn:
        documents = fetch(rows)
        return documents.like(documents.field(name).raw(), name)

    return fetch_field


def _reader_for(first: Column, habits: Habits, size: int) -> _Reader:
    """The reader that suits the first part of a column of about `size` rows."""
    if first.types & Numbers.holds and first.view(MixedNumbers) is not None:
        return _Typed(Numbers, MixedNumbers)
    if first.types <= CODABLE:
        repeats = first.size - len(set(first.raw()))
        if repeats * size >= 2 * first.size**2:  # as it would be if each value came four times
            return _Codes()
    return _Any(habits or {ObjectColumn: {}}, size)
