"""Numbers the distinct values of columns, for grouping and joining."""

from __future__ import annotations

import math
import sys
import zlib
from collections import defaultdict
from collections.abc import Hashable, Sequence
from decimal import Decimal
from itertools import count, repeat
from typing import Any, Final

import numpy as np
from bson import ObjectId

from aggpipe.columns.base import Array, Column, Constant, Mask, Rows
from aggpipe.columns.dictionary import MIXER, DictionaryColumn, dictionary_encoded, look_up
from aggpipe.columns.mixed import mixed_numbers
from aggpipe.columns.thresholds import BULK_ROWS
from aggpipe.columns.typed import EXACT_IN_DOUBLE, Numbers, int_array
from aggpipe.values.order import Order, id_bytes
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.size import deep_size

UNKNOWN: Final = -1
_ID_BYTES: Final = 32  # each id is an int object
_SLOTS_PER_ROW: Final = 8  # how sparse integer keys may be and still index an array
_LEADING_ROWS: Final = 2048
_MAX_SLOTS: Final = 1 << 22


def identities(column: Column, order: Order) -> Sequence[Hashable]:
    """A hashable for each row, equal where BSON's values are."""
    types = column.types
    if types <= order.self_identifying:
        return column.values() if int in types or datetime in types else column.raw()
    if types == {ObjectId}:
        return id_bytes(column.raw())
    if (numbers := column.view(Numbers)) and not numbers.has_nan:
        return column.raw()
    return list(map(order.identity, column.values()))


class Interner:
    """Gives each distinct value the next id, from 0, in order of first appearance."""

    def __init__(self, order: Order, max_bytes: int = sys.maxsize) -> None:
        self._order = order
        self._ids: dict[Hashable, int] = defaultdict(count().__next__)
        self._key_bytes = 0
        # A cache of `_ids` for the integers from `_first` on.
        self._slots, self._first = np.empty(0, np.intp), 0
        self._max_slots = min(_MAX_SLOTS, max_bytes // 64)
        self._rows_seen = 0

    def __len__(self) -> int:
        return len(self._ids)

    def nbytes(self) -> int:
        table = sys.getsizeof(self._ids) + _ID_BYTES * len(self._ids)
        return table + self._key_bytes + self._slots.nbytes

    def ids(self, column: Column, add: bool = True) -> Rows:
        """The id of each row. With `add=False`, a new value is `UNKNOWN` and stays so."""
        if isinstance(column, Constant):
            return np.full(column.size, self._by_hashing(column.single, add)[0])
        if column.size < BULK_ROWS:
            return self._by_hashing(column, add)
        self._rows_seen += column.size
        if (coded := dictionary_encoded(column)) is not None:
            known = self._by_hashing(coded.dictionary, add=False)
            if not add or known.min() != UNKNOWN:
                return known.take(coded.codes)
            return self._through(known.copy(), coded.codes, coded, add)
        numbers = mostly.numbers if (mostly := mixed_numbers(column)) else column.view(Numbers)
        slots = None if numbers is None else self._slots_of(numbers)
        if numbers is None or slots is None:
            return self._by_hashing(column, add)
        return self._through(self._slots, slots, mostly or numbers, add, numbers.gaps)

    def _through(
        self, cache: Rows, slots: Rows, column: Column, add: bool, slotless: Mask | None = None
    ) -> Rows:
        """The ids from each row's slot in a cache, which learns from one row what it lacks."""
        ids = cache.take(slots)
        if slotless is None and ids.min() != UNKNOWN:
            return ids
        rows = (ids == UNKNOWN if slotless is None else (ids == UNKNOWN) & ~slotless).nonzero()[0]
        empty = slots[rows]
        cache[empty[::-1]] = rows[::-1]  # the last assignment to a slot stands
        firsts = rows[cache[empty] == rows]
        cache[empty] = UNKNOWN
        asked = firsts if slotless is None else np.sort(np.append(firsts, slotless.nonzero()[0]))
        ids[asked] = self._by_hashing(column.take(asked), add)
        cache[slots[firsts]] = ids[firsts]
        ids[rows] = cache[empty]
        return ids

    def _by_hashing(self, column: Column, add: bool) -> Rows:
        keys = identities(column, self._order)
        if not add:
            return int_array(map(self._ids.get, keys, repeat(UNKNOWN)), len(keys))
        before = len(self._ids)
        ids = look_up(self._ids, keys)
        if added := len(self._ids) - before:
            if isinstance(column, Numbers):
                self._key_bytes += _ID_BYTES * added
            else:
                new = [keys[row] for row in first_rows(ids, before).tolist()]
                self._key_bytes += deep_size(new) - 8 * added
        return ids

    def _slots_of(self, numbers: Numbers) -> Array | None:
        """Each row's place in the cache, grown if need be; None unless they are close integers."""
        data = numbers.data
        if numbers.gaps is not None:
            data = data.copy()
            data[numbers.gaps] = data[numbers.gaps.argmin()]
        low, high = numbers.bounds if numbers.gaps is None else (data.min(), data.max())
        if not -EXACT_IN_DOUBLE < low <= high < EXACT_IN_DOUBLE:
            return None
        whole = data.astype(np.intp, copy=False)
        if numbers.is_float and (whole != data).any():
            return None
        first, end = self._first, self._first + len(self._slots)
        if low < first or high >= end:
            first, end = (first, end) if len(self._slots) else (int(low), int(low))
            span = max(end, int(high) + 1) - min(first, int(low))
            if span > min(self._max_slots, _SLOTS_PER_ROW * self._rows_seen + (1 << 17)):
                return None
            before = first - int(low) + span // 2 if low < first else 0
            after = int(high) + 1 - end + span // 2 if high >= end else 0
            self._slots = np.pad(self._slots, (before, after), constant_values=UNKNOWN)
            self._first = first - before
        return whole - self._first if self._first else whole


def first_rows(ids: Rows, known: int) -> Rows:
    """Where each id from `known` on first appears, given that new ids appear in order."""
    rows = (ids >= known).nonzero()[0]
    highest = np.maximum.accumulate(ids[rows])
    is_first = np.ones(len(rows), np.bool_)
    is_first[1:] = highest[1:] != highest[:-1]
    return rows[is_first]


class KeyTable:
    """An `Interner` for keys of several parts."""

    def __init__(self, parts: int, order: Order, max_bytes: int = sys.maxsize) -> None:
        self._parts = [Interner(order, max_bytes // parts) for _ in range(parts)]
        self._pairs = [Interner(order, max_bytes // parts) for _ in range(parts - 1)]

    def __len__(self) -> int:
        return len((self._pairs or self._parts)[-1])

    def nbytes(self) -> int:
        return sum(interner.nbytes() for interner in (*self._parts, *self._pairs))

    def ids(self, parts: Sequence[Column], add: bool = True) -> Rows:
        if add and parts[1:] and (ids := self._of_shared_codes(parts)) is not None:
            return ids
        if add and parts[1:] and (ids := self._of_few_combinations(parts)) is not None:
            return ids
        ids = self._parts[0].ids(parts[0], add)
        for interner, pairs, part in zip(self._parts[1:], self._pairs, parts[1:]):
            more = interner.ids(part, add)
            # Numbers the cells of a grid in growing squares, so old pairs keep their numbers.
            side = np.maximum(ids, more)
            cells = side * (side + 1) + (ids - more)
            if not add:
                cells[np.minimum(ids, more) == UNKNOWN] = UNKNOWN
            ids = pairs.ids(Numbers(cells), add)
        return ids

    def _of_shared_codes(self, parts: Sequence[Column]) -> Rows | None:
        """The ids, if the parts were computed from one column of codes, as a year and a month."""
        coded = [part for part in parts if isinstance(part, DictionaryColumn)]
        if len(coded) < len(parts) or any(each.codes is not coded[0].codes for each in coded):
            return None
        known = self.ids([each.dictionary for each in coded], add=False)
        return known.take(coded[0].codes) if known.min() != UNKNOWN else None

    def _of_few_combinations(self, parts: Sequence[Column]) -> Rows | None:
        """The ids by way of codes, if the first rows show every combination of those."""
        if parts[0].size < 8 * _LEADING_ROWS:
            return None
        coded = [found for part in parts if (found := dictionary_encoded(part)) is not None]
        count = math.prod(len(each.dictionary) for each in coded)
        if len(coded) < len(parts) or count > _LEADING_ROWS // 8:
            return None
        cells = coded[0].codes
        for each in coded[1:]:
            cells = cells * len(each.dictionary) + each.codes
        known, leading = np.full(count, UNKNOWN), np.arange(_LEADING_ROWS)
        known[cells[leading]] = self.ids([each.take(leading) for each in coded])
        return ids if (ids := known.take(cells)).min() != UNKNOWN else None


def stable_hashes(parts: Sequence[Column], order: Order, salt: int = 0) -> Array:
    """An int64 for each row: equal for equal keys, and the same in every process."""
    mixed = np.full(parts[0].size, salt + 1, np.uint64)
    for part in parts:
        hashes = int_array([_stable_hash(key) for key in identities(part, order)], part.size)
        for _ in range(2):
            mixed = (mixed ^ hashes.view(np.uint64)) * MIXER
            mixed ^= mixed >> np.uint64(29)
    return mixed.view(np.int64)


def _stable_hash(key: Any) -> int:
    """Python's own hashes of text, dates and None change from one process to the next."""
    if type(key) is tuple:
        return hash(tuple(map(_stable_hash, key)))
    if isinstance(key, int | float | Decimal):
        return hash(key)
    return zlib.crc32(key if type(key) is bytes else str(key).encode("utf-8", "surrogatepass"))
