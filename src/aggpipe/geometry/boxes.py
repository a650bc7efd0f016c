"""Finds the boxes that overlap others, without trying every pair."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]

_FAN_OUT: Final = 8
_MAX_PAIRS: Final = 4096  # followed down the tree at once, which bounds the memory of a search


def _grouped(corners: Floats) -> Floats:
    """By dimension, node and child. Spare children are NaN, which overlaps nothing."""
    padded = np.full((len(corners), -(-corners.shape[1] // _FAN_OUT) * _FAN_OUT), np.nan)
    padded[:, : corners.shape[1]] = corners
    return padded.reshape(len(corners), -1, _FAN_OUT)


class BoxTree:
    """Groups boxes in the order given, which suits the edges of a line: neighbours lie close.

    Corners have a row for each box and a column for each dimension.
    """

    def __init__(self, low: Floats, high: Floats) -> None:
        self._levels = [(_grouped(low.T), _grouped(high.T))]
        while self._levels[-1][0].shape[1] > 1:
            low, high = self._levels[-1]
            self._levels.append(
                (_grouped(np.fmin.reduce(low, 2)), _grouped(np.fmax.reduce(high, 2)))
            )

    def overlaps(self, low: Floats, high: Floats) -> Iterator[tuple[Indices, Indices]]:
        """Pairs of a given box and one of the tree's, some at a time."""
        waiting = [(len(self._levels) - 1, np.arange(len(low)), np.zeros(len(low), np.intp))]
        while waiting:
            level, given, nodes = waiting.pop()
            if len(given) > _MAX_PAIRS:
                waiting.append((level, given[_MAX_PAIRS:], nodes[_MAX_PAIRS:]))
                given, nodes = given[:_MAX_PAIRS], nodes[:_MAX_PAIRS]
            lows, highs = self._levels[level]
            hits = lows.take(nodes, 1) <= high.T.take(given, 1)[..., None]
            hits &= highs.take(nodes, 1) >= low.T.take(given, 1)[..., None]
            pairs, children = np.divmod(np.flatnonzero(hits.all(0)), _FAN_OUT)
            found = given[pairs], nodes[pairs] * _FAN_OUT + children
            if len(pairs) and level:
                waiting.append((level - 1, *found))
            elif len(pairs):
                yield found
