"""Columns that repeat a few values: work on each distinct value once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import reduce
from itertools import count
from operator import itemgetter, or_
from typing import Final, Self

import numpy as np
from bson import ObjectId

from aggpipe.columns.base import Array, Column, Constant, ObjectColumn, Rows, TypedColumn, V
from aggpipe.columns.chained import Chained
from aggpipe.columns.typed import int_array
from aggpipe.values.order import id_bytes
from aggpipe.values.size import POINTER
from aggpipe.values.types import NULLISH_TYPES, Opaque, Value

# Python's equality tells all of these apart, as it does not 1, 1.0 and true.
CODABLE: Final = NULLISH_TYPES | {str, bool}
MIXER: Final = np.uint64(0x9E3779B97F4A7C15)


def look_up(table: Mapping[Hashable, int], keys: Sequence[Hashable]) -> Array:
    """`table[key]` for each key, as an array."""
    found = itemgetter(*keys)(table) if len(keys) > 1 else [table[key] for key in keys]
    return int_array(found, len(keys))


def numbered(keys: Sequence[Hashable]) -> tuple[list[Value], Array]:
    """The distinct keys, and each one's position among those."""
    table: dict[Hashable, int] = defaultdict(count().__next__)
    codes = look_up(table, keys)
    return list(table), codes


def distinct(codes: Array, bound: int) -> tuple[Rows, Rows]:
    """The codes below `bound` that occur, in order, and each row's position among them."""
    if bound > 4 * len(codes) + 256:
        return np.unique(codes, return_inverse=True)
    occurs = np.zeros(bound, np.bool_)
    occurs[codes] = True
    used = occurs.nonzero()[0]
    return used, codes if len(used) == bound else (occurs.cumsum() - 1).take(codes)


def repeated(words: Sequence[Array]) -> tuple[Rows, Rows] | None:
    """If most rows equal another in all these arrays: the distinct rows, and each row's code."""
    mixed: Array = np.zeros(len(words[0]), np.uint64)
    for word in words:
        mixed = (mixed ^ word) * MIXER
    # A row is the same as the one that has its slot in a hash table, or else stands alone.
    bits, rows = len(words[0]).bit_length() + 2, np.arange(len(words[0]))
    slots, table = (mixed >> np.uint64(64 - bits)).view(np.intp), np.empty(1 << bits, np.intp)
    table[slots] = rows
    others = table.take(slots)
    if 2 * np.count_nonzero(others == rows) > len(rows):
        return None
    differs = reduce(or_, (word.take(others) != word for word in words))
    others[differs] = rows[differs]
    if 2 * len(entries := (others == rows).nonzero()[0]) > len(rows):
        return None
    rows[entries] = np.arange(len(entries))
    return entries, rows.take(others)


class DictionaryColumn(TypedColumn):
    """Row `i` holds `dictionary[codes[i]]`. Entries need not be distinct, nor all in use."""

    holds = frozenset({str})

    def __init__(self, dictionary: Column, codes: Rows) -> None:
        super().__init__(len(codes), dictionary.provenance.of_part().cached(False))
        self.dictionary, self.codes = dictionary, codes

    @classmethod
    def read(cls, column: Column) -> Self | None:
        if column.types <= CODABLE:
            entries, codes = numbered(column.raw())
        elif column.types == {ObjectId} and column.is_cached:  # whose own hash is slow
            entries, codes = numbered(id_bytes(column.raw()))
            rows = np.empty(len(entries), np.intp)
            rows[codes] = np.arange(column.size)
            entries = column.gather(rows).raw()
        else:
            return None
        provenance = column.provenance._replace(is_canonical=True, is_cached=False)
        return cls(ObjectColumn(entries, provenance), codes)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        parts = [part if len(part.dictionary) <= part.size else part.pruned() for part in parts]
        starts = np.cumsum([0, *(len(part.dictionary) for part in parts)])
        codes = np.concatenate([part.codes + start for part, start in zip(parts, starts)])
        dictionary = Chained([part.dictionary for part in parts])
        merged = cls.read(dictionary)
        return cls(dictionary, codes) if merged is None else merged.take(codes)

    def pruned(self) -> Self:
        """Without the entries that no row uses."""
        used, codes = distinct(self.codes, len(self.dictionary))
        return self if codes is self.codes else type(self)(self.dictionary.take(used), codes)

    @property
    def types(self) -> frozenset[type]:
        return self.dictionary.types

    def raw(self) -> list[Value]:
        return self.dictionary.gather(self.codes).raw()

    def values(self) -> list[Value]:
        return self.raw() if self.is_canonical else self.dictionary.take(self.codes).values()

    def take(self, rows: Rows) -> Self:
        return type(self)(self.dictionary, self.codes.take(rows))

    def _extract(self, name: str) -> Column:
        coded = self.pruned() if Opaque in self.types else self
        return DictionaryColumn(coded.dictionary.field(name), coded.codes)

    def _derive(self, kind: type[V]) -> V | None:
        entries = self.dictionary.view(kind)
        return None if entries is None else entries.take(self.codes)

    def compacted(self) -> Column:
        pruned = self.pruned()
        return DictionaryColumn(pruned.dictionary.compacted(), pruned.codes)

    def nbytes(self) -> int:
        return POINTER * self.size + self.dictionary.nbytes()


def dictionary_encoded(column: Column) -> DictionaryColumn | None:
    """The column as codes, if those are at hand or will be kept, and the values repeat enough."""
    if isinstance(column, Constant):
        return DictionaryColumn(column.single, np.zeros(column.size, np.intp))
    if not (
        column.is_cached
        or isinstance(column, DictionaryColumn)
        or column.has_cached(DictionaryColumn)
    ):
        return None
    coded = column.view(DictionaryColumn)
    return coded if coded is not None and 2 * len(coded.dictionary) <= column.size else None
