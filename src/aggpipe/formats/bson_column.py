"""Decompresses BSONColumn, in which a time series keeps each field of a bucket.

A column is a series of literals, each followed by deltas from it that are packed in Simple-8b
words. Documents of one shape are "interleaved": each field of a reference document is a series of
its own, and the series take turns in the order in which a reader runs out of them.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import Final, NamedTuple, TypeAlias

from aggpipe.formats import bson_elements as types
from aggpipe.formats.bson_elements import Element, document_of, elements, value_end

Values: TypeAlias = Iterator[Element | None]  # None where a row lacks the field

_END, _RUN_SELECTOR, _RUN_UNIT = 0, 15, 120
# For each mark of interleaving: the type of the values, and the types that are opened inside them.
_INTERLEAVINGS: Final = {
    0xF0: (types.OBJECT, (types.OBJECT,)),
    0xF1: (types.OBJECT, (types.OBJECT, types.ARRAY)),
    0xF2: (types.ARRAY, (types.OBJECT, types.ARRAY)),
}
# What a double is multiplied by, for the high half of a control byte. None takes its own bits.
_SCALES: Final = {8: None, 9: 1.0, 10: 10.0, 11: 100.0, 12: 1e4, 13: 1e8}
_SLOT_BITS: Final = (0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 30, 60)
# Selectors 7 and 8 have extensions, whose slots end with a count of zeros to add to the value.
# For each: the bits of a slot, those of its count, and the zeros that one count stands for.
_EXTENDED: Final = {
    7: [(bits, 4, 1) for bits in (6, 7, 8, 9, 11, 14, 18, 28, 56)],
    8: [(bits, 4, 4) for bits in (8, 9, 11, 14, 18, 28, 56)]
    + [(bits, 5, 4) for bits in (9, 11, 14, 18, 28, 56)],
}
_SECOND_ORDER: Final = (types.OBJECT_ID, types.DATE, types.TIMESTAMP)  # deltas of deltas
_ID_BYTES: Final = (11, 3, 10, 2, 9, 1, 0)  # of an ObjectId, from the one that changes most often
_DOUBLE: Final = struct.Struct("<d")


@cache
def _slots(low_byte: int) -> tuple[range, int, int, int]:
    """Where the slots of a word start, their mask, and how they count zeros."""
    extension, selector = divmod(low_byte, 16)
    first, (bits, count_bits, zeros) = 4, (_SLOT_BITS[selector], 0, 0)
    if selector in _EXTENDED:
        first = 8
        if extension:
            bits, count_bits, zeros = _EXTENDED[selector][extension - 1]
    return range(first, 65 - bits, bits), (1 << bits) - 1, count_bits, zeros


def _unpacked(word: int, previous: int | None) -> list[int | None]:
    """The numbers in a Simple-8b word. A slot of all ones is a skipped row."""
    if word & 15 == _RUN_SELECTOR:
        return [previous] * (_RUN_UNIT * ((word >> 4 & 15) + 1))
    shifts, mask, count_bits, zeros = _slots(word & 0xFF)
    slots = [word >> shift & mask for shift in shifts]
    if not count_bits:
        return [None if slot == mask else slot for slot in slots]
    counts = (1 << count_bits) - 1
    return [None if s == mask else s >> count_bits << (s & counts) * zeros for s in slots]


class _Numbering(NamedTuple):
    """A value as the integer that deltas apply to, and the way back. Integers wrap around."""

    number: int
    value_of: Callable[[int], bytes]
    mask: int


def _little_endian(data: bytes, prefix: bytes = b"") -> _Numbering:
    size, number = len(data), int.from_bytes(data, "little")
    return _Numbering(number, lambda n: prefix + n.to_bytes(size, "little"), (1 << 8 * size) - 1)


def _text(number: int) -> bytes:
    text = number.to_bytes((number.bit_length() + 7) // 8, "big")
    return b"%b%b\0" % ((len(text) + 1).to_bytes(4, "little"), text)


def _object_id(data: bytes) -> _Numbering:
    def value_of(number: int) -> bytes:
        a, b, c, d, e, f, g = number.to_bytes(7, "little")
        return b"%c%c%c%c%b%c%c%c" % (g, f, d, b, data[4:9], e, c, a)

    return _little_endian(bytes(map(data.__getitem__, _ID_BYTES)))._replace(value_of=value_of)


def _scaled(data: bytes, scale: float) -> _Numbering:
    fraction, whole = math.modf(_DOUBLE.unpack(data)[0] * scale)
    rounded = int(whole) + int(2 * fraction)  # halves go away from zero
    return _Numbering(rounded, lambda number: _DOUBLE.pack(number / scale), -1)


def _no_deltas(_number: int) -> bytes:
    raise ValueError("a value that can only repeat has a delta")


def _numbering(element: Element, scale: float | None) -> _Numbering:
    kind, data = element
    match kind:
        case types.DOUBLE if scale:
            return _scaled(data, scale)
        case types.DOUBLE | types.INT | types.LONG | types.DECIMAL:
            return _little_endian(data)
        case types.BOOLEAN | types.DATE | types.TIMESTAMP:
            return _little_endian(data)
        case types.OBJECT_ID:
            return _object_id(data)
        case types.BINARY if len(data) <= 5 + 16:
            return _little_endian(data[5:], prefix=data[:5])
        case types.STRING | types.CODE:
            text = data[4:-1]
            fits = len(text) <= 16 and not text.startswith(b"\0")
            return _Numbering(int.from_bytes(text, "big") if fits else 0, _text, 2**128 - 1)
    return _Numbering(0, _no_deltas, -1)


class _Column:
    """The bytes of a column, and the place up to which its series have read between them."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def _take(self, kind: int, gap: int) -> Element:
        start = self._position + gap
        self._position = value_end(self._data, kind, start)
        return kind, self._data[start : self._position]

    def _words(self, control: int) -> tuple[int, ...]:
        count, start = (control & 15) + 1, self._position + 1
        self._position = start + 8 * count
        return struct.unpack_from(f"<{count}Q", self._data, start)

    def _series(self, last: Element | None) -> Values:
        """Literals and deltas, up to an end or the start of an interleaving."""
        step, previous = 0, 0  # the last delta of a second-order type; the last number unpacked
        while (control := self._data[self._position]) != _END and control not in _INTERLEAVINGS:
            if control < 0x20 or control in (types.MIN_KEY, types.MAX_KEY):
                step, previous, last = 0, 0, self._take(control, gap=2)  # it has an empty name
                yield last
                continue
            kind, _ = element = last or (_END, b"")
            number, value_of, mask = _numbering(element, _SCALES[control >> 4])
            is_second_order = kind in _SECOND_ORDER
            for word in self._words(control):
                for previous in _unpacked(word, previous):  # type: ignore[assignment]  # noqa: B020
                    if previous is None:
                        yield None
                        continue
                    delta = previous >> 1 ^ -(previous & 1)
                    if is_second_order:
                        step = delta = step + delta
                    if delta:
                        number = number + delta & mask
                        last = kind, value_of(number)
                    yield last

    def _fields(self, reference: Element, opened: tuple[int, ...]) -> Values:
        """A document is missing where all its fields are. An empty one is always there."""
        kind, data = reference
        if kind not in opened:
            yield from self._series(reference)
            return
        fields = list(elements(data))
        names = [name for name, _ in fields]
        while not fields:
            yield reference
        for row in zip(*(self._fields(element, opened) for _, element in fields)):
            yield (kind, document_of(names, row)) if any(row) else None

    def values(self) -> Values:
        last = None
        while True:
            yield from self._series(last)
            if (control := self._data[self._position]) == _END:
                break
            kind, opened = _INTERLEAVINGS[control]
            reference = self._take(kind, gap=1)
            start = self._position
            for last in self._fields(reference, opened):
                if self._position == start:
                    raise ValueError("an interleaving has no fields")
                yield last
            if self._data[self._position] != _END:
                raise ValueError("an interleaving does not end")
            self._position += 1
        if self._position != len(self._data) - 1:
            raise ValueError("a column goes on after its end")


def column_values(data: bytes) -> Values:
    """The value of each row, lazily. Raises ValueError if the column is damaged."""
    try:
        yield from _Column(data).values()
    except (LookupError, ArithmeticError, RecursionError, struct.error) as error:
        raise ValueError("a compressed column is damaged") from error
