"""Accumulators whose state is some of their input rows, so that merging is just updating."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

import numpy as np

from aggpipe.accumulators.base import Accumulator, Groups
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column, Mask, ObjectColumn, Rows, slices
from aggpipe.columns.combine import concatenate
from aggpipe.columns.ranks import sorted_rows

_SLACK_ROWS: Final = 256
_MEASURED_BYTES: Final = 1 << 22


class Buffered(Accumulator):
    """Keeps the rows that may still matter, and prunes them again whenever they have doubled."""

    # Gives the rows to keep, if some can go. Their order is kept within each group.
    prune: Callable[[Column, Groups], Rows] | None = None

    def __init__(self, unwanted: Callable[[Column], Mask] | None = None) -> None:
        self._unwanted = unwanted
        self._ids: list[Rows] = []
        self._pieces: list[Column] = []
        self._rows = self._nbytes = self._rows_after_pruning = self._bytes_after_pruning = 0

    def results(self, kept: Arrays) -> Column:
        """Each group's result from the array of its rows. By default it is that array."""
        return kept

    def nbytes(self) -> int:
        return self._nbytes

    def update(self, values: Column, groups: Groups) -> None:
        if self._unwanted and (unwanted := self._unwanted(values)).any():
            rows = (~unwanted).nonzero()[0]
            values, groups = values.take(rows), groups.take(rows)
        self.merge(values, groups)

    def merge(self, state: Column, groups: Groups) -> None:
        self._keep(state, groups)
        many_rows = self._rows > 2 * self._rows_after_pruning + _SLACK_ROWS
        many_bytes = self._nbytes > 2 * self._bytes_after_pruning + 256 * _SLACK_ROWS
        if self.prune and (many_rows or many_bytes):
            self._consolidate(groups.count)

    def _keep(self, values: Column, groups: Groups, parts: int = 1) -> None:
        """It measures them in so many parts, since measuring takes memory too."""
        if not values.size:
            return
        ids = groups.ids
        if self.prune:
            rows = self.prune(values, groups)
            values, ids = values.take(rows), ids[rows]
        values = values.compacted()
        self._ids.append(ids)
        self._pieces.append(values)
        self._rows += values.size
        measured = slices(values, values.size // parts + 1)
        self._nbytes += ids.nbytes + sum(part.nbytes() for part in measured)

    def _consolidate(self, count: int) -> None:
        ids, values = np.concatenate(self._ids), concatenate(self._pieces)
        parts = self._nbytes // _MEASURED_BYTES + 1
        self._ids, self._pieces, self._rows, self._nbytes = [], [], 0, 0
        self._keep(values, Groups(ids, count), parts)
        self._rows_after_pruning, self._bytes_after_pruning = self._rows, self._nbytes

    def state(self, count: int) -> tuple[Rows, Column]:
        if not self._pieces:
            return np.zeros(0, np.intp), ObjectColumn([])
        if self.prune and len(self._pieces) > 1:
            self._consolidate(count)
        return np.concatenate(self._ids), concatenate(self._pieces)

    def finish(self, count: int) -> Column:
        ids, values = self.state(count)
        if len(ids):
            values = values.take(sorted_rows([ids]))
        return self.results(Arrays.of(values, np.bincount(ids, minlength=count)))
