"""The frames of a sliding window, and what the sliding forms of accumulators share."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from aggpipe.columns.arrays import Arrays, spans
from aggpipe.columns.base import Array, Column, Mask, Rows
from aggpipe.expressions.env import Env

ELEMENT_BYTES: Final = 24


class Frames(NamedTuple):
    """Row `i`'s frame is the rows from `starts[i]` up to `ends[i]`."""

    starts: Rows
    ends: Rows
    is_first: Mask  # of its partition
    slide: bool = True  # rows leave them; the server then gives some results other types

    @property
    def lengths(self) -> Rows:
        return self.ends - self.starts

    def sums(self, values: Array) -> Array:
        """The sum of each frame, from running sums."""
        running = np.zeros(len(values) + 1, np.result_type(values.dtype, np.int64))
        np.cumsum(values, out=running[1:])
        return running.take(self.ends) - running.take(self.starts)

    def moves(self) -> Iterator[tuple[range, range]]:
        """For each row: the rows that have entered its frame since the last, and that have left."""
        first = last = 0
        for start, end in zip(self.starts.tolist(), self.ends.tolist()):
            if end < last:  # as it may after adding months
                yield range(start, end), range(first, last)
            else:
                yield range(max(start, last), end), range(first, min(start, last))
            first, last = start, end


def row_ranges(values: Column, starts: Rows, lengths: Rows, env: Env) -> Column:
    """For each row, an array of the values from its start on."""
    env.spend(int(lengths.sum()) * ELEMENT_BYTES)
    return Arrays.of(values.take(spans(starts, lengths)), lengths)


def sorted_frames(keys: Sequence[Any], frames: Frames) -> Iterator[list[Any]]:
    """Each frame's keys in order, but for those that are None. It is one list, changed in place."""
    inside: list[Any] = []
    for entering, leaving in frames.moves():
        for row in leaving:
            if keys[row] is not None:
                del inside[bisect_left(inside, keys[row])]
        for row in entering:
            if keys[row] is not None:
                insort(inside, keys[row])
        yield inside
