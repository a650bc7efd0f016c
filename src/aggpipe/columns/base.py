"""Columns: one value for each row of a batch. A batch is itself a column, of documents.

A column never changes. It computes its fields and its typed views when first asked, and keeps them.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import iadd, itemgetter
from typing import Any, ClassVar, Final, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from aggpipe._compat import SIZES_WITH_STR_KEYS
from aggpipe.columns.thresholds import BULK_ROWS, SPARSE_SELECTION
from aggpipe.lazy import lazy
from aggpipe.values.canonical import (
    CANONICAL_TYPES,
    are_canonical,
    canonical,
    check_names,
    fully_converted,
    recognise,
)
from aggpipe.values.size import POINTER, deep_size
from aggpipe.values.types import MISSING, Missing, Opaque, Value, converted

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
T = TypeVar("T")
V = TypeVar("V", bound="TypedColumn")

DOCUMENTS_ONLY: Final[frozenset[type]] = frozenset({dict})


def is_stretch(rows: Rows) -> bool:
    """Whether they are many, and follow one another."""
    spans = len(rows) > BULK_ROWS and rows[-1] - rows[0] == len(rows) - 1
    return bool(spans and (rows[1:] > rows[:-1]).all())


def pick(items: Sequence[Value], rows: Rows) -> list[Value]:
    if not is_stretch(rows):
        return list(map(items.__getitem__, rows.tolist()))
    stretch = items[rows[0] : rows[-1] + 1]
    return stretch if type(stretch) is list else list(stretch)


class Provenance(NamedTuple):
    """Where the values of a column come from."""

    is_canonical: bool = True  # at every level; the top level always has canonical types
    own_bytes: int | None = None  # what a row costs the run, if known; 0 if others keep it alive
    is_cached: bool = False  # the column outlives one batch, so work on all of its rows pays off
    name: str = ""  # the field, for messages

    def of_part(self, name: str | None = None) -> Provenance:
        """For the fields or the elements of these values."""
        is_canonical, own_bytes, is_cached, own_name = self
        own_bytes = 0 if own_bytes == 0 else None
        return Provenance(is_canonical, own_bytes, is_cached, own_name if name is None else name)

    def of_some(self, is_all: bool) -> Provenance:
        """For some of these values. Their mean size says nothing about a few of them."""
        return self._replace(own_bytes=None) if self.own_bytes and not is_all else self

    def cached(self, is_cached: bool) -> Provenance:
        same = is_cached == self.is_cached
        return self if same else Provenance(self.is_canonical, self.own_bytes, is_cached, self.name)


COMPUTED: Final = Provenance()
DECODED: Final = Provenance(is_canonical=False)  # read from a file or a server for this run
STORED: Final = Provenance(own_bytes=0)


class Column:
    """The interface of every column. It is no `ABC`, which would make `isinstance` slow."""

    metadata: Column | None = None  # of a batch: what `$meta` reads
    is_encoded = False  # its values, or those that it changes, are yet to be decoded
    has_objects = False  # its values exist as Python objects already
    is_scattered = False  # those are not in the order in which they lie in memory

    def __init__(self, size: int, provenance: Provenance = COMPUTED) -> None:
        self.size, self.provenance = size, provenance
        self._cache: dict[Any, Any] = {}

    @property
    def is_canonical(self) -> bool:
        return self.provenance.is_canonical

    @property
    def is_borrowed(self) -> bool:
        return self.provenance.own_bytes == 0

    @property
    def is_cached(self) -> bool:
        return self.provenance.is_cached

    def __len__(self) -> int:
        return self.size

    @abstractmethod
    def raw(self) -> list[Value]:
        """The values as they are, perhaps not canonical. Do not change them, or the list."""

    @property
    @abstractmethod
    def types(self) -> frozenset[type]:
        """The canonical types among the values, and perhaps a few more."""

    def values(self) -> list[Value]:
        """The values in canonical form. Neither they nor the list may be changed."""
        if self.is_canonical:
            return self.raw()
        if Column not in self._cache:
            types, raw = self.types, self.raw()
            fine = are_canonical(raw, types)
            self._cache[Column] = (
                raw if fine else [canonical(value, self.provenance.name) for value in raw]
            )
        return self._cache[Column]  # type: ignore[no-any-return]

    def converted(self) -> Column:
        """The same with each stand-in replaced by the value that it stands for."""
        if self.types.isdisjoint((Opaque, dict, list)) or are_canonical(self.raw(), self.types):
            return self
        return ObjectColumn([fully_converted(value, self.provenance.name) for value in self.raw()])

    def lazily(self) -> Iterable[Value]:
        """Like `raw`, but new objects may be made a few at a time, and so stay in the cache."""
        return self.raw()

    def canonical_rows(self) -> Iterable[Value]:
        """Like `values`, but any copy is made only when it is asked for."""
        return self.raw() if self.is_canonical else map(canonical, self.raw())

    def take(self, rows: Rows) -> Column:
        """The given rows, in that order. A row may be given more than once."""
        return SelectionColumn(self, rows)

    def gather(self, rows: Rows) -> ObjectColumn:
        """Like `take`, but done now."""
        if is_stretch(rows) or (len(rows) * 4 < self.size and np.ndarray not in self._cache):
            return self.like(pick(self.raw(), rows))
        if np.ndarray not in self._cache:
            self._cache[np.ndarray] = np.fromiter(self.raw(), object, self.size)
        return self.like(self._cache[np.ndarray][rows].tolist())

    def like(self, items: list[Value]) -> ObjectColumn:
        """A column of some of this one's values."""
        return ObjectColumn(items, self.provenance.of_some(len(items) >= self.size).cached(False))

    def field(self, name: str) -> Column:
        """That field of each document. Any other value, an array too, gives missing."""
        if name not in self._cache:
            self._cache[name] = self._extract(name)
        return self._cache[name]  # type: ignore[no-any-return]

    def _extract(self, name: str) -> Column:
        return Constant(MISSING, self.size)

    def prefetch(self, names: Sequence[str]) -> None:
        """A hint that these fields are about to be read for every row."""

    def view(self, kind: type[V]) -> V | None:
        """The same values as a typed column, or None if that type cannot hold them all exactly."""
        if isinstance(self, kind):
            return self
        if kind not in self._cache:
            self._cache[kind] = self._derive(kind)
        return self._cache[kind]  # type: ignore[no-any-return]

    def _derive(self, kind: type[V]) -> V | None:
        return kind.read(self)

    def remember(self, compute: Callable[[Column], T]) -> T:
        """`compute(self)`, kept for as long as the column."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        return self._cache[compute]  # type: ignore[no-any-return]

    def has_cached(self, key: str | type[TypedColumn]) -> bool:
        return self._cache.get(key) is not None

    def cached_columns(self) -> int:
        """How many fields and views it keeps, at any depth; far quicker than `cached_cells`."""
        kept = [part for key, part in self._cache.items() if isinstance(key, str | type)]
        return len(kept) + sum([part.cached_columns() for part in kept if isinstance(part, Column)])

    def cached_cells(self, seen: set[int]) -> int:
        """About how many values it keeps, in itself and in the fields and views made from it."""
        if id(self) in seen:
            return 0
        seen.add(id(self))
        cells = 0
        for part in *self._cache.values(), *vars(self).values():
            if type(part) is list or type(part) is np.ndarray:
                cells += len(part)
            elif type(part) is tuple:
                cells += sum(each.size for each in part if type(each) is np.ndarray)
            elif isinstance(part, Column):
                cells += part.cached_cells(seen)
        return cells

    def compacted(self) -> Column:
        """An equal column that keeps nothing alive but its own rows, for stages that buffer."""
        return self.like(self.raw())

    def nbytes(self) -> int:
        """The memory that holding this column costs the query, once it is compacted."""
        each = self.provenance.own_bytes
        return deep_size(self.raw()) if each is None else (POINTER + each) * self.size


class TypedColumn(Column):
    """A column held in numpy arrays, which kernels compute on."""

    holds: ClassVar[frozenset[type]]  # the types it is made for

    @classmethod
    @abstractmethod
    def read(cls, column: Column) -> Self | None:
        """Converts from Python objects, or declines."""

    @classmethod
    @abstractmethod
    def join(cls, parts: Sequence[Self]) -> Self | None:
        """Concatenates, or declines."""

    @abstractmethod
    def take(self, rows: Rows) -> Self: ...


def types_in(items: list[Value]) -> frozenset[type]:
    kinds = list(map(type, items))
    alike = kinds and kinds.count(kinds[0]) == len(kinds)  # quicker than hashing each
    return frozenset(kinds[:1] if alike else kinds)


class ObjectColumn(Column):
    """Python objects in a list."""

    has_objects = True

    def __init__(
        self,
        items: list[Value],
        provenance: Provenance = COMPUTED,
        types: frozenset[type] | None = None,
    ) -> None:
        """The items must have canonical types, but what they contain need not; see `recognised`."""
        self.size, self.provenance, self._cache = len(items), provenance, {}
        self._items, self._types = items, types

    @classmethod
    def recognised(cls, items: list[Value], provenance: Provenance) -> ObjectColumn:
        """A column of any Python values, unless the provenance says that they are canonical."""
        if provenance.is_canonical:
            return cls(items, provenance)
        if not (types := types_in(items)) <= CANONICAL_TYPES:
            types = types_in(items := [recognise(item, provenance.name) for item in items])
        return cls(items, provenance, types)

    def raw(self) -> list[Value]:
        return self._items

    @property
    def types(self) -> frozenset[type]:
        """Exact."""
        if self._types is None:
            self._types = types_in(self._items)
        return self._types

    def gather(self, rows: Rows) -> ObjectColumn:
        gathered = super().gather(rows)
        if self._types is not None and len(self._types) == 1:
            gathered._types = self._types
        return gathered

    @lazy
    def _has_plain_names(self) -> bool:
        sizes = map(dict.__sizeof__, self._items)
        return self.types == DOCUMENTS_ONLY and SIZES_WITH_STR_KEYS.issuperset(sizes)

    def _child(self, items: list[Value], name: str) -> Column:
        child = self.recognised(items, self.provenance.of_part(name))
        if not self.is_canonical and Missing in child.types and not self._has_plain_names:
            for holder, value in zip(self._items, items):
                if value is MISSING and type(holder) is dict:
                    check_names(holder)
        return child

    def _extract(self, name: str) -> Column:
        if self.types == DOCUMENTS_ONLY:
            return self._child(self._values_of(name), name)
        if Opaque in self.types:
            return ObjectColumn(list(map(converted, self._items)), self.provenance).field(name)
        found = [item.get(name, MISSING) if type(item) is dict else MISSING for item in self._items]
        return self._child(found, name)

    def _values_of(self, *names: str) -> list[Value]:
        """Those fields of the first document, then of the second, and so on."""
        documents = self._items
        if len(documents) >= BULK_ROWS:
            with suppress(KeyError):  # which comes early if many documents lack a field
                found = map(itemgetter(*names), documents)
                return reduce(iadd, found, []) if len(names) > 1 else list(found)
        if len(names) == 1:
            return [document.get(names[0], MISSING) for document in documents]
        return [document.get(name, MISSING) for document in documents for name in names]

    def prefetch(self, names: Sequence[str]) -> None:
        # One visit to each document costs far fewer cache misses than one per field.
        wanted = [name for name in names if name not in self._cache]
        if len(wanted) > 1 and self.size >= BULK_ROWS and self.types == DOCUMENTS_ONLY:
            values = self._values_of(*wanted)
            for position, name in enumerate(wanted):
                self._cache[name] = self._child(values[position :: len(wanted)], name)

    def compacted(self) -> Column:
        if self.is_cached and self.is_borrowed:
            return self
        return ObjectColumn(self._items, self.provenance.cached(False), self._types)


class Constant(Column):
    """One canonical value, in every row."""

    def __init__(self, value: Value, size: int, single: Column | None = None) -> None:
        """`single` is the value as a column of one row, whose views many batches can share."""
        self.size, self.provenance, self._cache, self.value = size, COMPUTED, {}, value
        self.single = single or ObjectColumn([value], COMPUTED, frozenset({type(value)}))

    def raw(self) -> list[Value]:
        return [self.value] * self.size

    @property
    def types(self) -> frozenset[type]:
        return self.single.types

    def take(self, rows: Rows) -> Column:
        return Constant(self.value, len(rows), self.single)

    def _extract(self, name: str) -> Column:
        return Constant(self.single.field(name).raw()[0], self.size)

    def _derive(self, kind: type[V]) -> V | None:
        single = self.single.view(kind)
        return None if single is None else single.take(np.zeros(self.size, np.intp))

    def compacted(self) -> Column:
        return Constant(self.value, self.size, self.single)

    def nbytes(self) -> int:
        return POINTER * self.size


class SelectionColumn(Column):
    """Some rows of another column, left where they are until their objects are needed."""

    def __init__(self, source: Column, rows: Rows) -> None:
        is_cached = source.is_cached and len(rows) >= BULK_ROWS
        super().__init__(
            len(rows), source.provenance.of_some(len(rows) >= source.size).cached(is_cached)
        )
        self.source, self.rows, self.has_objects = source, rows, source.has_objects

    @lazy
    def gathered(self) -> ObjectColumn:
        return self.source.gather(self.rows)

    @property
    def is_scattered(self) -> bool:  # type: ignore[override]
        return self.source.is_scattered or not is_stretch(self.rows)

    @property
    def _works_on_source(self) -> bool:
        """Whether it is cheaper to compute on all of the source, and pick rows afterwards."""
        return self.is_cached or SPARSE_SELECTION * self.size >= self.source.size

    def raw(self) -> list[Value]:
        return self.gathered.raw()

    @lazy
    def types(self) -> frozenset[type]:
        return (self.source if self._works_on_source else self.gathered).types

    def values(self) -> list[Value]:
        if not self.is_canonical and self.size > 1 and self.types & {dict, list}:
            used, places = np.unique(self.rows, return_inverse=True)
            if len(used) < self.size:  # each is looked through once
                return pick(self.source.gather(used).values(), places)
        return super().values()

    def take(self, rows: Rows) -> Column:
        return SelectionColumn(self.source, self.rows[rows])

    def _extract(self, name: str) -> Column:
        if self.source.has_cached(name) or (
            self._works_on_source and Opaque not in self.source.types
        ):
            return self.source.field(name).take(self.rows)
        return self.gathered.field(name)

    def prefetch(self, names: Sequence[str]) -> None:
        if self._works_on_source:
            self.source.prefetch(names)
        elif wanted := [name for name in names if not self.source.has_cached(name)]:
            self.gathered.prefetch(wanted)

    def _derive(self, kind: type[V]) -> V | None:
        if self._works_on_source or self.source.has_cached(kind):
            whole = self.source.view(kind)
            if whole is not None:
                return whole.take(self.rows)
            if not kind.holds & self.source.types:
                return None
        return self.gathered.view(kind)

    def compacted(self) -> Column:
        if self.is_cached and self.is_borrowed:
            return SelectionColumn(self.source, self.rows)
        return self.gathered.compacted()


def slices(column: Column, size: int) -> Iterator[Column]:
    """A column in consecutive pieces of at most `size` rows."""
    if column.size <= size:
        yield from [column] if column.size else []
        return
    for start in range(0, column.size, size):
        yield column.take(np.arange(start, min(start + size, column.size)))
