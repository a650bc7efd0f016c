"""Finds the elements of many BSON documents at once: the first of each, then the second."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Final, NamedTuple

import numpy as np

from aggpipe.columns.base import Array, Mask, Rows
from aggpipe.columns.typed import int_array
from aggpipe.errors import AggregationError
from aggpipe.formats.bson_elements import BEYOND_LENGTH, SHORTEST, SIZES, value_end
from aggpipe.values.types import brief

INVALID_BSON: Final = 22
SMALLEST_DOCUMENT: Final = 5
LENGTH: Final = struct.Struct("<I")
_PADDING: Final = bytes(16)  # so that a word can be read at any place, or a little beyond
_FEW_ROWS: Final = 24  # below this, a step of numpy's takes longer than a loop's
_LONG_NAME: Final = 64
_MANY_BYTES: Final = 1 << 14
_SMALL_DOCUMENT: Final = 200  # in larger ones, a search for their starts is slower than a loop
_ONES, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
LOW_BYTES: Final = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)  # masks


def _by_type(values: dict[int, int], default: int) -> Array:
    return np.array([values.get(kind, default) for kind in range(256)])


# A type that is not here seems too long, which leaves its document to the plain walk.
_BEYOND: Final = _by_type(SIZES | BEYOND_LENGTH, 1 << 40)
_HAS_LENGTH: Final = _by_type(dict.fromkeys(BEYOND_LENGTH, 1), 0)
_SHORTEST: Final = _by_type(SHORTEST, 0)


class Bytes:
    """Whole documents, whose bytes can be read as numbers at any places."""

    def __init__(self, data: bytes | memoryview, bounds: Rows, place: Callable[[int], str]) -> None:
        """`place` says where a document stands, given its start in the data."""
        self.bounds, self._place = bounds, place
        self.data = padded = b"".join((data, _PADDING))
        self.u8 = np.frombuffer(padded, np.uint8)
        self.u32: Array = np.ndarray(len(padded) - 3, "<u4", padded, 0, (1,))
        self.u64: Array = np.ndarray(len(padded) - 7, "<u8", padded, 0, (1,))

    def damage(self, position: int, cause: object) -> AggregationError:
        start = int(self.bounds[self.bounds.searchsorted(position, "right") - 1])
        reason = f"{self._place(start)}: a document is not valid BSON: {brief(str(cause))}"
        return AggregationError(INVALID_BSON, reason)

    def stretches(self, places: Rows, length: int) -> Array:
        """A copy of so many bytes from each place on, in rows. One past the end is of no use."""
        count = max(len(self.data) - length + 1, 1)
        windows: Array = np.ndarray(count, f"V{length}", self.data.ljust(length), 0, (1,))
        return windows[np.minimum(places, count - 1)].view(np.uint8).reshape(-1, length)

    def after_zero(self, places: Rows, words_left: int = 8) -> Rows:
        """The place after the first zero from each place on."""
        words = self.u64[places]
        zeros = (words - _ONES) & ~words & _HIGH_BITS  # its lowest bit is in the first zero byte
        found: Rows = places + (np.bitwise_count(zeros ^ (zeros - np.uint64(1))) >> 3)
        longer = (zeros == 0).nonzero()[0]
        if words_left and len(longer) > _FEW_ROWS:
            found[longer] = self.after_zero(found[longer], words_left - 1)
        elif len(longer):
            found[longer] = [self.data.index(0, place) + 1 for place in found[longer].tolist()]
        return found

    def spell(self, places: Rows, first: Array, text: bytes) -> Mask:
        """Where a text follows the byte at a place. `first` is the word at each place."""
        mask = int(LOW_BYTES[min(len(text), 7)]) << 8
        same: Mask = first & np.uint64(mask) == int.from_bytes(text[:7], "little") << 8
        for offset in range(7, len(text), 8):
            rows, part = slice(None) if same.all() else same.nonzero()[0], text[offset : offset + 8]
            words = self.u64[places[rows] + (offset + 1)]  # which follows no zero, so is in reach
            same[rows] = words & LOW_BYTES[len(part)] == int.from_bytes(part, "little")
        return same


def _guessed_starts(data: bytes) -> Rows:
    """Where the first documents start, if they are small and their first names begin alike.

    The guesses hold for as long as each one's length leads to the next.
    """
    if len(data) < _MANY_BYTES or LENGTH.unpack_from(data)[0] > _SMALL_DOCUMENT:
        return np.zeros(1, np.intp)
    starts: Rows = (np.frombuffer(data, np.uint8)[5:-2] == data[5]).nonzero()[0]
    words: Array = np.ndarray(len(data) - 7, "<u8", data, 0, (1,))[starts]
    # The length's two high bytes, and up to three of the name.
    mask = np.uint64(0xFFFF0000 | int(LOW_BYTES[len(data[5:7].partition(b"\0")[0]) + 1]) << 40)
    is_alike = words & mask == words[0] & mask
    starts, lengths = starts[is_alike], words[is_alike].astype(np.uint32)
    is_broken = np.append((starts + lengths)[:-1] != starts[1:], True)
    return np.asarray(starts[: is_broken.argmax() + 1])


def document_bounds(data: bytes, most: int) -> Rows:
    """Where each document starts, and where the last ends, as far as their lengths are all there.

    It also stops at a length that is too small, or more than `most`.
    """
    guessed = _guessed_starts(data)
    unpack, end, ends = LENGTH.unpack_from, int(guessed[-1]), []
    with suppress(struct.error):
        for _ in range((len(data) - end) // SMALLEST_DOCUMENT):
            end += unpack(data, end)[0]
            ends.append(end)
    bounds = np.concatenate([guessed, int_array(ends, len(ends))])
    lengths = np.diff(bounds)
    is_bad = (lengths < SMALLEST_DOCUMENT) | (lengths > most) | (bounds[1:] > len(data))
    return bounds[: is_bad.argmax() + 1] if is_bad.any() else bounds


class Elements(NamedTuple):
    """Some elements, of the documents in `rows`."""

    rows: Rows
    numbers: Any  # the position of each in its document, or one for all
    name: bytes | None  # with its zero, if all have the same
    words: Array  # the first eight bytes, of which the lowest is the type
    heads: Rows  # where each element starts
    starts: Rows  # and its value
    ends: Rows

    def take(self, chosen: Mask) -> Elements:
        rows, numbers, name, *arrays = self
        numbers = numbers if type(numbers) is int else numbers[chosen]
        return Elements(rows[chosen], numbers, name, *(array[chosen] for array in arrays))

    def named(self, name: bytes, data: Bytes) -> Elements | None:
        if self.name is not None:
            return self if self.name == name else None
        same = data.spell(self.heads, self.words, name)
        return self.take(same) if same.any() else None


def walk(
    data: Bytes, rows: Rows, starts: Rows, ends: Rows, most: int | None = None
) -> list[Elements] | None:
    """All the elements of the documents or arrays in some rows, each document's in order.

    It gives None rather than take more than `most` elements one at a time.
    """
    heads, limits = (starts := starts[rows]) + 4, ends[rows] - 1
    if (unended := data.u8[limits]).any():
        raise data.damage(int(starts[unended.argmax()]), "it does not end with a zero")
    steps: list[Elements] = []
    left: list[tuple[int, ...]] = []

    def leave(chosen: Any) -> None:
        arrays = (array[chosen].tolist() for array in (rows, heads, limits))
        left.extend((*each, len(steps)) for each in zip(*arrays))

    while True:
        if not (going := heads < limits).all():
            rows, heads, limits = rows[going], heads[going], limits[going]
        if len(rows) < _FEW_ROWS:
            leave(slice(None))
            break
        step, is_odd = _step(data, rows, len(steps), heads, limits)
        if is_odd.any():
            leave(is_odd)
            step, limits = step.take(~is_odd), limits[~is_odd]
        steps.append(step)
        rows, heads = step.rows, step.ends
    found = list(islice(_one_at_a_time(data, left), most))
    if len(found) == most:
        return None
    if found:
        rows, numbers, heads, starts, ends = np.array(found).T
        steps.append(Elements(rows, numbers, None, data.u64[heads], heads, starts, ends))
    return steps


def _step(data: Bytes, rows: Rows, number: int, heads: Rows, limits: Rows) -> tuple[Elements, Mask]:
    """The next element of each document, and which of those need a closer look."""
    words, first = data.u64[heads], int(heads[0]) + 1
    name = data.data[first : data.data.index(0, first) + 1]
    is_shared = len(name) < _LONG_NAME and data.spell(heads, words, name).all()
    starts = heads + (1 + len(name)) if is_shared else data.after_zero(heads + 1)
    kinds: Any = words.astype(np.uint8)
    kinds = kinds[0] if (kinds == kinds[0]).all() else kinds.astype(np.intp)
    ends = starts + _BEYOND[kinds]
    if (has_length := _HAS_LENGTH[kinds]).any():
        lengths, shortest = data.u32[starts], _SHORTEST[kinds]
        ends += lengths * has_length
        last = data.u8[np.minimum(ends, limits) - 1]
        is_odd = (ends > limits) | (lengths < shortest) | (last * shortest != 0)
    else:
        is_odd = ends > limits
    return Elements(rows, number, name if is_shared else None, words, heads, starts, ends), is_odd


def _one_at_a_time(block: Bytes, left: list[tuple[int, ...]]) -> Iterator[tuple[int, ...]]:
    """The rest of some documents. This is the definition, and finds every error."""
    data = block.data
    for row, head, limit, number in left:
        while head < limit:
            try:
                start = data.index(0, head + 1) + 1
                if (end := value_end(data, data[head], start)) > limit:
                    raise ValueError("a value runs past the end")
            except ValueError as error:
                raise block.damage(head, error) from None
            yield row, number, head, start, end
            head, number = end, number + 1
