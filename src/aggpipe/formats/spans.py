"""The text of one value for each row, as places in some bytes. CSV and JSON are both cut so."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Final, Self

import numpy as np

from aggpipe.columns.base import Array, Column, Rows
from aggpipe.columns.dictionary import MIXER, DictionaryColumn, repeated
from aggpipe.columns.typed import Numbers
from aggpipe.lazy import lazy
from aggpipe.values.numbers import DOUBLE, INT

EACH_BYTE: Final = 0x0101010101010101
PADDING: Final = bytes(128)  # as wide as the spans that are quicker to gather by numpy

_WORD: Final = 8
_STRETCH: Final = 1024  # rows, which stay in the CPU's cache
_MOST_GROWTH: Final = 4  # of their bytes, when each span is as wide as the widest
_MIXERS: Final = MIXER ** np.arange(8, dtype=np.uint64)  # for so many words; more seldom repeat
_FILLER: Final = b"\xff"  # which UTF-8 never has
_DIVISORS: Final = 10.0 ** np.arange(_WORD, -1, -1)  # by the number of digits before the point
# Neighbouring digits become pairs, those become fours, and those eight.
_STEPS: Final = (10, 8, 0x00FF00FF00FF00FF), (100, 16, 0x0000FFFF0000FFFF), (10000, 32, 0xFFFFFFFF)


@cache
def _masks(words: int) -> Array:
    """For each length of a span, so many words that keep just its bytes."""
    places = np.arange(words * _WORD)
    return ((places < np.arange(len(places) + 1)[:, None]) * np.uint8(0xFF)).view(np.uint64)


class Spans:
    """Each is UTF-8 with no zero byte. An empty one stands for a missing value."""

    def __init__(self, text: bytes, starts: Rows, ends: Rows) -> None:
        """The text must end with `PADDING`."""
        self._text, self._starts, self._ends, self.size = text, starts, ends, len(starts)

    @classmethod
    def of_rows(cls, text: bytes, ends: Array) -> list[Self]:
        """The columns of spans that each end at a zero byte, given those places row by row."""
        starts, text = np.zeros_like(ends), text + PADDING
        np.add(ends.ravel()[:-1], 1, out=starts.ravel()[1:])
        return [cls(text, *column) for column in zip(starts.T, ends.T)]

    def take(self, rows: Rows) -> Self:
        """The rows must be distinct, and in order."""
        is_all = len(rows) == self.size
        return self if is_all else type(self)(self._text, self._starts[rows], self._ends[rows])

    @lazy
    def lengths(self) -> Rows:
        return self._ends - self._starts

    @lazy
    def firsts(self) -> Array:
        """The byte at the start of each."""
        return np.frombuffer(self._text, np.uint8).take(self._starts)

    @lazy
    def _windows(self) -> Array | None:
        """If all are short: the bytes from each place on, in more words than the longest fills."""
        extra = int(self.lengths.max(initial=0)) // _WORD * _WORD
        is_uneven = extra and extra * self.size > _MOST_GROWTH * self.lengths.sum()
        if is_uneven or (width := extra + _WORD) > len(PADDING):
            return None
        return np.ndarray(len(self._text) - width + 1, f"V{width}", self._text, 0, (1,))

    @lazy
    def words(self) -> Array | None:
        """If all are short: a row of words for each, filled up with one zero byte or more."""
        return None if self._windows is None else self._masked(self._windows[self._starts])

    def _masked(self, windows: Array) -> Array:
        words = windows.view(np.uint64).reshape(-1, count := windows.itemsize // _WORD)
        words &= _masks(count).take(self.lengths, axis=0)
        return words

    @staticmethod
    def prefetch(columns: Sequence[Spans]) -> None:
        """Gathers the words of columns of the same rows, so that each row is fetched only once."""
        short = [(each, each._windows) for each in columns if each._windows is not None]
        gathered = [np.empty(each.size, windows.dtype) for each, windows in short]
        for start in range(0, columns[0].size if short else 0, _STRETCH):
            rows = slice(start, start + _STRETCH)
            for (each, windows), found in zip(short, gathered):
                found[rows] = windows[each._starts[rows]]
        for (each, _), found in zip(short, gathered):
            each.words = each._masked(found)

    def joined(self) -> bytes:
        """Each with a zero byte after it."""
        text, starts, ends = self._text, self._starts, self._ends
        if self.size and not text[ends[-1]] and (starts[1:] == ends[:-1] + 1).all():
            return text[starts[0] : ends[-1] + 1]
        if self.words is None:
            pieces = map(text.__getitem__, map(slice, starts.tolist(), ends.tolist()))
            return b"\0".join([*pieces, b""])
        fillers = (~_masks(self.words.shape[1])[1:]).take(self.lengths, axis=0)
        return bytes(self.words | fillers).translate(None, _FILLER)

    def spaced(self) -> bytes | memoryview:
        """Each with blanks after it."""
        if self.words is None:
            return self.joined().replace(b"\0", b" ")
        return np.maximum(self.words.view(np.uint8), ord(" ")).ravel().data

    def short_numbers(self, mark: str = ".") -> Numbers | None:
        """If each has under eight bytes, and those only digits, a minus and a decimal mark."""
        if self.words is None or self.words.shape[1] > 1:
            return None
        words, negative = self.words.ravel(), (self.firsts == ord("-")).nonzero()[0]
        if len(negative):
            words = words.copy()
            words[negative] >>= 8
        others = ~words >> 4 & EACH_BYTE  # than digits
        first_other = others & -others
        whole_part, point = first_other - 1, words & first_other * 0xFF
        words = words & whole_part | words >> 8 & ~whole_part
        has_point, digits = point == first_other * ord(mark), words.view(np.uint8)
        are_digits = ((digits - ord("0") < 10) | (digits == 0)).all() and words.all()
        if not (are_digits and (has_point | (point == 0)).all()):
            return None
        words &= EACH_BYTE * 0x0F
        for factor, shift, mask in _STEPS:
            words *= factor << shift | 1
            words >>= shift
            words &= mask
        # Both are exact, so the quotient is the nearest double.
        numbers = words.view(np.int64) / _DIVISORS.take(np.bitwise_count(whole_part) >> 3)
        negative = negative[has_point[negative] | (words[negative] != 0)]  # an int has no -0
        numbers[negative] *= -1
        if not has_point.any():
            return Numbers(numbers.astype(np.int64), INT)
        return Numbers(numbers, DOUBLE if has_point.all() else has_point * np.uint8(DOUBLE))

    def each_once(self, read: Callable[[Self], Column]) -> Column:
        """What `read` makes of them. If most repeat, it is given each only once."""
        if (words := self.words) is not None and words.shape[1] <= len(_MIXERS):
            match repeated([words @ _MIXERS[: words.shape[1]]]):
                case rows, codes if np.array_equal(words.take(rows.take(codes), axis=0), words):
                    return DictionaryColumn(read(self.take(rows)), codes)
        return read(self)
