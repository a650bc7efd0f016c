"""Finds the elements of documents that have the same names and types, many elements at a time.

Only a value with a length, such as a string, moves what follows it. So from the end of one such
value to the length of the next, all the documents have the same bytes, but for the other values.
"""

from __future__ import annotations

from typing import Final, NamedTuple

import numpy as np

from aggpipe.columns.base import Mask, Rows
from aggpipe.formats.bson_elements import BEYOND_LENGTH, REGEX, SHORTEST, SIZES, elements
from aggpipe.formats.bson_walk import Bytes, Elements

_FEW_ROWS: Final = 48  # which would not repay reading a layout
_LENGTH_BYTES: Final = 4


def _usual_heads(data: bytes, starts: Rows, ends: Rows) -> list[bytes] | None:
    """The types and names that two documents far apart share, if each name stands once."""
    rows = len(starts) // 4, len(starts) // 4 * 3 + 1
    documents = (elements(data[starts[row] : ends[row]]) for row in rows)
    heads = []
    try:
        for (name, (kind, _)), (other_name, (other_kind, _)) in zip(*documents, strict=True):
            if name != other_name or kind != other_kind or kind == REGEX:
                return None
            heads.append(b"%c%b" % (kind, name))
    except ValueError:  # one is damaged, or has more elements
        return None
    return heads if len({head[1:] for head in heads}) == len(heads) else None


class _Element(NamedTuple):
    number: int
    anchors: Rows  # where its stretch starts in each document
    head: int  # counted from there
    start: int
    ends: Rows | int  # a fixed size, unless it has a length


class Layout:
    """The elements of the documents that `fit`, by name. All their bytes add up."""

    def __init__(
        self, data: Bytes, heads: list[bytes], rows: Rows, starts: Rows, ends: Rows
    ) -> None:
        self._elements: dict[bytes, _Element] = {}
        anchors, self.fit = starts + (_LENGTH_BYTES - 1), np.ones(len(starts), np.bool_)
        # A stretch begins with the byte before its first element, which may have to be a zero.
        pattern, mask = bytearray(1), bytearray(1)
        for number, head in enumerate(heads):
            kind, place = head[0], len(pattern)
            pattern += head
            mask += b"\xff" * len(head)
            start = len(pattern)
            if kind in SIZES:
                self._elements[head[1:]] = _Element(number, anchors, place, start, SIZES[kind])
                pattern += bytes(SIZES[kind])
                mask += bytes(SIZES[kind])
                continue
            self._compare(data, anchors, pattern, mask)
            lengths = data.u32[np.minimum(anchors + start, ends)]
            self.fit &= lengths >= SHORTEST.get(kind, 0)
            after = anchors + (start + BEYOND_LENGTH[kind]) + lengths
            self._elements[head[1:]] = _Element(number, anchors, place, start, after)
            anchors, pattern, mask = after - 1, bytearray(1), bytearray([255 * (kind in SHORTEST)])
        self._compare(data, anchors, pattern + b"\0", mask + b"\xff")
        self.fit &= anchors + (len(pattern) + 1) == ends
        self._chosen = slice(None) if self.fit.all() else self.fit
        self._rows = rows[self._chosen]

    def _compare(self, data: Bytes, anchors: Rows, pattern: bytearray, mask: bytearray) -> None:
        """A document does not fit if it differs from the pattern where the mask has ones."""
        padding = bytes(-len(pattern) % 8)
        words = data.stretches(anchors, len(pattern) + len(padding)).view(np.uint64)
        words &= np.frombuffer(mask + padding, np.uint64)
        expected = (pattern + padding) * len(anchors)
        if expected != words.data:  # one call of memcmp
            differs: Mask = words != np.frombuffer(expected, np.uint64).reshape(words.shape)
            self.fit &= ~differs.any(axis=1)

    def named(self, name: bytes, data: Bytes) -> Elements | None:
        if (element := self._elements.get(name)) is None:
            return None
        number, anchors, head, start, ends = element
        heads, starts = anchors[self._chosen] + head, anchors[self._chosen] + start
        ends = starts + ends if isinstance(ends, int) else ends[self._chosen]
        return Elements(self._rows, number, name, data.u64[heads], heads, starts, ends)


def usual_layout(data: Bytes, rows: Rows, starts: Rows, ends: Rows) -> Layout | None:
    """The layout that many of the documents in some rows seem to have, if there is one."""
    starts, ends = starts[rows], ends[rows]
    heads = _usual_heads(data.data, starts, ends) if len(rows) > _FEW_ROWS else None
    return Layout(data, heads, rows, starts, ends) if heads else None
