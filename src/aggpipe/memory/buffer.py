"""Batches held for later, in memory or on disk."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager

from aggpipe.columns.base import Column
from aggpipe.memory.budget import Reservation
from aggpipe.memory.spill import Extent, SpillFile, portable


class Buffer(AbstractContextManager["Buffer"]):
    """Can be read any number of times, in the order it was filled."""

    def __init__(self, reservation: Reservation) -> None:
        self._reservation = reservation
        self._held: list[Column] = []
        self._file: SpillFile | None = None
        self._blocks: list[Extent] = []
        self.rows = 0

    def __exit__(self, *_: object) -> None:
        self._held.clear()
        self._reservation.resize(0)
        if self._file:
            self._file.close()

    def add(self, batch: Column) -> None:
        self.rows += batch.size
        batch = batch.compacted()
        self._held.append(batch)
        if self._file or not self._reservation.fits(self._reservation.held + batch.nbytes()):
            self._file = self._file or SpillFile()
            self._blocks += [self._file.write(portable(held)) for held in self._held]
            self._held.clear()
            self._reservation.resize(0)

    def __iter__(self) -> Iterator[Column]:
        return self._file.read(self._blocks) if self._file else iter(self._held)
