"""A bit for each byte of a text, in words of 64, so that one step works on so many bytes."""

from __future__ import annotations

from typing import Final

import numpy as np

from aggpipe.columns.base import Array, Rows

_WORD_BITS: Final = 64
_STRETCH: Final = 1 << 17  # bytes, which stay in the CPU's cache
_TOP: Final = _WORD_BITS - 1


def where(data: bytes, values: bytes) -> Array:
    """For each value, the bits of the bytes that have it. At least one bit is left over."""
    bits = np.zeros((len(values), (len(data) // _WORD_BITS + 1) * 8), np.uint8)
    present = [row for row, value in enumerate(values) if value in data]
    raw, wanted = np.frombuffer(data, np.uint8), np.frombuffer(values, np.uint8)[present, None]
    for start in range(0, len(raw), _STRETCH):
        found = np.packbits(raw[start : start + _STRETCH] == wanted, axis=1, bitorder="little")
        bits[present, start // 8 : start // 8 + found.shape[1]] = found
    return bits.view("<u8")


def count(words: Array, end: int) -> int:
    """How many are set before a position."""
    whole, rest = divmod(int(end), _WORD_BITS)
    return (
        int(np.bitwise_count(words[:whole]).sum()) + (int(words[whole]) % (1 << rest)).bit_count()
    )


def positions(words: Array) -> Rows:
    """Of the bits that are set."""
    return np.unpackbits(words.view(np.uint8), bitorder="little").view(np.bool_).nonzero()[0]


def odd_so_far(words: Array) -> Array:
    """For each bit, whether an odd number are set up to there, itself included."""
    odd = words.copy()
    for shift in 1, 2, 4, 8, 16, 32:
        odd ^= odd << shift
    odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> _TOP)
    return odd


def ends_set(words: Array) -> bool:
    """Whether the last bit of the last word is set."""
    return bool(words[-1] >> _TOP)


def neighbours(words: Array, size: int) -> tuple[Array, Array]:
    """The bits after and before those that are set. Both ends of `size` bits count as set."""
    after, before = words << 1, words >> 1
    after[1:] |= words[:-1] >> _TOP
    before[:-1] |= words[1:] << _TOP
    after[0] |= 1
    before[(size - 1) // _WORD_BITS] |= 1 << (size - 1) % _WORD_BITS
    return after, before
