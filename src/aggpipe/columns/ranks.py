"""Sorts columns by turning each into integers that are ordered as its values are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from bson import ObjectId

from aggpipe.columns.base import Array, Column, Constant, Rows
from aggpipe.columns.combine import tagged
from aggpipe.columns.dictionary import DictionaryColumn, dictionary_encoded, look_up
from aggpipe.columns.documents import Record
from aggpipe.columns.thresholds import KERNEL_ROWS, RADIX_ROWS
from aggpipe.columns.typed import NULL, Booleans, Tagged, int_array
from aggpipe.values.order import Order, id_bytes
from aggpipe.values.types import LONG_MAX, LONG_MIN, Missing

_MAX_PACKED_BYTES: Final = 48


def ranks(column: Column, order: Order) -> Array:
    """An int64 for each row: equal for equal values, and smaller for smaller ones."""
    if isinstance(column, Constant):
        return np.zeros(column.size, np.int64)
    if column.size > KERNEL_ROWS:
        parts = list(column.fields.values()) if isinstance(column, Record) else []
        if parts and all(Missing not in part.types for part in parts):  # they compare in turn
            return _dense_ranks([ranks(part, order) for part in parts])
        if (typed := tagged(column)) and (numeric := _numeric_ranks(typed)) is not None:
            return numeric
        if booleans := column.view(Booleans):
            return booleans.data.astype(np.int64)
        coded = dictionary_encoded(column) or (
            not isinstance(column, DictionaryColumn) and column.view(DictionaryColumn)
        )
        if coded and len(coded.dictionary) < column.size:
            return _ranks_by_key(coded.dictionary, order).take(coded.codes)
    return _ranks_by_key(column, order)


def _ranks_by_key(column: Column, order: Order) -> Array:
    keys: Sequence[Any]
    if column.types == {str} and order.is_binary:
        keys = column.raw()
    elif column.types == {ObjectId}:
        keys = id_bytes(column.raw())
    else:
        keys = list(map(order.key, column.values()))
    if len(keys) >= RADIX_ROWS and type(keys[0]) is not tuple and (words := _words(keys)):
        return _dense_ranks(words)
    ordered = sorted(dict.fromkeys(keys))
    return look_up(dict(zip(ordered, range(len(ordered)))), keys)


def _dense_ranks(keys: Sequence[Array]) -> Array:
    """One key that sorts as several do."""
    rows, found = sorted_rows(keys), np.empty(len(keys[0]), np.int64)
    found[rows] = run_starts([key.take(rows) for key in keys]).cumsum()
    return found


def _words(texts: Sequence[Any]) -> list[Array]:
    """Short strings or bytes as int64 keys that sort alike: eight bytes each, and the length."""
    lengths = int_array(map(len, texts), len(texts))
    if (width := -(-int(lengths.max()) // 8) * 8) > _MAX_PACKED_BYTES:
        return []
    try:
        padded = np.array(texts, f"S{width or 8}")
    except UnicodeEncodeError:
        return _words([text.encode("utf-8", "surrogatepass") for text in texts])
    words = padded.view(">i8").reshape(len(texts), -1).T.astype(np.int64, order="C") ^ LONG_MIN
    return [*words, lengths]


def _numeric_ranks(column: Tagged) -> Array | None:
    data, nans = column.data, None
    if data.dtype.kind == "f":
        nans = np.isnan(data)
        bits = (np.where(nans, 0.0, data) + 0.0).view(np.int64)  # adding zero turns -0.0 into 0.0
        data = bits ^ (bits >> 63 & LONG_MAX)
    if column.gaps is None and (nans is None or not nans.any()):
        return data
    lowest = int(data.min())
    if lowest < LONG_MIN + 3:
        return None
    if nans is not None:
        data = np.where(nans, lowest - 1, data)
    if column.gaps is not None:
        data = np.where(column.gaps, np.where(column.tags == NULL, lowest - 2, lowest - 3), data)
    return data


def sorted_rows(keys: Sequence[Array]) -> Rows:
    """The stable order of rows by int64 keys, the first of which counts most."""
    size = len(keys[0])
    if size < RADIX_ROWS:
        return np.lexsort(keys[::-1])
    # numpy sorts values several times faster than it sorts indices. So each pass packs as many
    # key bits as fit above a row number and sorts those, from the least significant bits up.
    row_bits = (size - 1).bit_length()
    numbers = np.arange(size, dtype=np.uint64)
    rows: Rows | None = None
    for digits in _digits(keys, 64 - row_bits):
        packed = (digits if rows is None else digits.take(rows)) << np.uint64(row_bits)
        packed |= numbers
        packed.sort()
        packed &= np.uint64((1 << row_bits) - 1)
        rows = packed.view(np.intp) if rows is None else rows.take(packed.view(np.intp))
    return numbers.view(np.intp) if rows is None else rows


def _digits(keys: Sequence[Array], width: int) -> list[Array]:
    """The keys' significant bits, regrouped in arrays of `width` bits, least significant first."""
    groups: list[Array] = []
    used = width
    for key in reversed(keys):
        if not groups and (key[1:] >= key[:-1]).all():
            continue  # a stable sort leaves rows in this order anyway
        offsets = (key - key.min()).view(np.uint64)
        bits = int(offsets.max()).bit_length()
        while bits:
            if used == width:
                groups.append(np.zeros(len(key), np.uint64))
                used = 0
            taken = min(bits, width - used)
            low = offsets if taken == bits else offsets & np.uint64((1 << taken) - 1)
            groups[-1] |= low << np.uint64(used)
            used, bits = used + taken, bits - taken
            if bits:
                offsets = offsets >> np.uint64(taken)
    return groups


def run_starts(keys: Sequence[Array]) -> Array:
    """For sorted keys: true in each row that differs from the one before."""
    starts = np.zeros(len(keys[0]), np.bool_)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts
