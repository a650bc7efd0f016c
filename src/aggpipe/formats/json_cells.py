"""The text of one value for each row, as places in some bytes."""

from __future__ import annotations

from functools import cache
from typing import Final

import numpy as np

from aggpipe.columns.base import Array, Rows
from aggpipe.columns.dictionary import repeated
from aggpipe.columns.typed import Numbers
from aggpipe.lazy import lazy
from aggpipe.values.numbers import DOUBLE, INT

_WIDEST: Final = 64  # of cells that are quicker to gather by numpy than one by one
_WORD: Final = 8
_EACH_BYTE: Final = 0x0101010101010101
_DIVISORS: Final = 10.0 ** np.arange(_WORD, -1, -1)  # by the number of digits before the point
# Neighbouring digits become pairs, those become fours, and those eight.
_STEPS: Final = (10, 8, 0x00FF00FF00FF00FF), (100, 16, 0x0000FFFF0000FFFF), (10000, 32, 0xFFFFFFFF)


@cache
def _masks(width: int) -> Array:
    """For each length of a cell, the words that keep just its bytes."""
    places = np.arange(width)
    return ((places < places[:, None]) * np.uint8(0xFF)).view(np.uint64)


class JsonCells:
    """Each ends at a zero byte, which JSON never has. An empty one stands for a missing value."""

    def __init__(self, text: bytes, starts: Rows, ends: Rows) -> None:
        """The text must go on for `_WIDEST` bytes after the last cell."""
        self._text, self._starts, self._ends, self.size = text, starts, ends, len(starts)

    @classmethod
    def of_rows(cls, text: bytes, ends: Array) -> list[JsonCells]:
        """The columns of cells that follow one another, given their ends row by row."""
        starts, text = np.zeros_like(ends), text + bytes(_WIDEST)
        np.add(ends.ravel()[:-1], 1, out=starts.ravel()[1:])
        return [cls(text, *column) for column in zip(starts.T, ends.T)]

    def take(self, rows: Rows) -> JsonCells:
        """The rows must be distinct, and in order."""
        is_all = len(rows) == self.size
        return self if is_all else JsonCells(self._text, self._starts[rows], self._ends[rows])

    @lazy
    def firsts(self) -> Array:
        """The first byte of each."""
        return np.frombuffer(self._text, np.uint8).take(self._starts)

    @lazy
    def _words(self) -> Array | None:
        """If all are short: a row of words for each, filled up with one zero byte or more."""
        lengths = self._ends - self._starts
        if (width := (int(lengths.max()) // _WORD + 1) * _WORD) > _WIDEST:
            return None
        windows: Array = np.ndarray(len(self._text) - width + 1, f"V{width}", self._text, 0, (1,))
        words = windows[self._starts].view(np.uint64).reshape(self.size, -1)
        words &= _masks(width).take(lengths, axis=0)
        return words

    def joined(self) -> bytes:
        """Each with its zero byte."""
        if (self._starts[1:] == self._ends[:-1] + 1).all():
            return self._text[self._starts[0] : self._ends[-1] + 1]
        places = map(slice, self._starts.tolist(), (self._ends + 1).tolist())
        return b"".join(map(self._text.__getitem__, places))

    def spaced(self) -> bytes | memoryview:
        """Each with blanks after it."""
        if self._words is None:
            return self.joined().replace(b"\0", b" ")
        return np.maximum(self._words.view(np.uint8), ord(" ")).ravel().data

    def strings(self) -> Array:
        """They must be short."""
        assert self._words is not None
        return self._words.view(f"S{self._words[0].nbytes}").ravel()

    def short_numbers(self) -> Numbers | None:
        """They must be numbers. None unless each has under eight bytes, and no exponent."""
        if self._words is None or self._words.shape[1] > 1:
            return None
        is_negative = self.firsts == ord("-")
        words = self._words.ravel() >> is_negative * np.uint8(8)
        if np.bitwise_or.reduce(words) & _EACH_BYTE << 6:  # a bit that only letters have
            return None
        others = ~words >> 4 & _EACH_BYTE  # than digits
        whole_part = (others & -others) - 1
        has_point = words & (whole_part + 1) << 1 != 0
        words = (words & whole_part | words >> 8 & ~whole_part) & _EACH_BYTE * 0x0F
        for factor, shift, mask in _STEPS:
            words = (words * factor + (words >> shift)) & mask
        # Both are exact, so the quotient is the nearest double.
        numbers = words.view(np.int64) / _DIVISORS.take(np.bitwise_count(whole_part) >> 3)
        np.negative(numbers, out=numbers, where=is_negative & (has_point | (words != 0)))
        if not has_point.any():
            return Numbers(numbers.astype(np.int64), INT)
        return Numbers(numbers, DOUBLE if has_point.all() else has_point * np.uint8(DOUBLE))

    def repeated(self) -> tuple[Rows, Rows] | None:
        """If they are short and repeat: the rows of the distinct ones, and each row's code."""
        return None if self._words is None else repeated(list(self._words.T.copy()))
