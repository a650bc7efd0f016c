"""A stable sort of batches, which spills sorted runs when they do not fit and merges them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Final

import numpy as np

from aggpipe.columns.base import Column, slices
from aggpipe.columns.combine import concatenate, tagged
from aggpipe.columns.dictionary import DictionaryColumn, dictionary_encoded
from aggpipe.columns.documents import Record
from aggpipe.columns.sorting import SortKey
from aggpipe.columns.thresholds import BULK_ROWS
from aggpipe.memory.batching import by_key_bytes, key_bytes
from aggpipe.memory.budget import WORKING_ROOM, Reservation
from aggpipe.memory.spill import Extent, SpillFile, portable

ROWS: Final = "rows"  # the field of a keyed batch that holds what is being sorted
_WORK_BYTES: Final = 24  # for each row: the ranks and the permutation
_FAN_IN: Final = 24  # runs merged at once
_BLOCK_SHARE: Final = 1 / 256  # of the limit
_MERGE_SHARE: Final = 1 / 5  # of the limit, for one block of each run; a merge holds up to two


def keyed(rows: Column, keys: Sequence[Column]) -> Record:
    """Rows beside the columns they sort by."""
    packed = (tagged(key) or dictionary_encoded(key) or key for key in keys)
    return Record({ROWS: rows, **{str(place): key for place, key in enumerate(packed)}}, rows.size)


def keys_of(batch: Column, key: SortKey) -> list[Column]:
    return [batch.field(str(place)) for place in range(len(key.fields))]


class Sorter(AbstractContextManager["Sorter"]):
    """Takes `keyed` batches. With a limit, it keeps only that many of the first rows."""

    def __init__(self, key: SortKey, reservation: Reservation, limit: int | None = None) -> None:
        self._key, self._reservation, self._limit = key, reservation, limit
        self._pending: list[Column] = []
        self._rows = self._nbytes = 0
        self._file: SpillFile | None = None
        self._runs: list[list[Extent]] = []
        self._block_rows = 1
        self._longest = self._heaviest = 0  # of the blocks: on the disk, and in memory
        self._block_bytes = max(reservation.budget.limit, WORKING_ROOM) * _BLOCK_SHARE
        # With a limit: the keys of a row that `limit` rows are known to come before or equal.
        self.cutoff: list[Column] | None = None

    def __exit__(self, *_: object) -> None:
        self._pending.clear()
        self._reservation.resize(0)
        if self._file:
            self._file.close()

    @property
    def spilled(self) -> bool:
        return self._file is not None

    def add(self, batch: Column) -> None:
        keys = keys_of(batch, self._key)
        for rows in by_key_bytes(keys, self._key.order, self._reservation.budget):
            self._add(batch if rows is None else batch.take(rows))

    def _add(self, batch: Column) -> None:
        if self._limit is not None and batch.size > self._limit:
            batch = self._sorted([batch])
        self._hold(batch)
        if self._limit is not None and self._rows >= (2 if self.cutoff else 1) * self._limit:
            best = self._sorted(self._take_pending())
            self._hold(best)
            self.cutoff = keys_of(best.take(np.array([best.size - 1])).compacted(), self._key)
        if not self._reservation.fits(self._nbytes):
            self._spill()

    def _hold(self, batch: Column) -> None:
        batch = batch.compacted()
        self._pending.append(batch)
        self._rows += batch.size
        self._nbytes += batch.nbytes() + _WORK_BYTES * batch.size + self._key_bytes(batch)

    def _key_bytes(self, batch: Column) -> int:
        """What ranking the rows will take, if their values are not their own keys."""
        keys = keys_of(batch, self._key)
        ranked = (key.dictionary if isinstance(key, DictionaryColumn) else key for key in keys)
        return sum(sum(key_bytes(key, self._key.order) or ()) for key in ranked)

    def _take_pending(self) -> list[Column]:
        pending, self._pending, self._rows, self._nbytes = self._pending, [], 0, 0
        return pending

    def _sorted(self, batches: list[Column]) -> Column:
        whole = concatenate(batches)
        if self._limit and whole.size > 4 * self._limit + BULK_ROWS:  # the first key rules out most
            first = self._key.rank(0, whole.field("0"))
            close = first <= np.partition(first, self._limit - 1)[self._limit - 1]
            whole = whole.take(close.nonzero()[0])
        return whole.take(self._key.sorted_rows(keys_of(whole, self._key))[: self._limit])

    def _spill(self) -> None:
        self._block_rows = max(1, int(self._block_bytes * self._rows / max(1, self._nbytes)))
        self._write_run([self._sorted(self._take_pending())])
        self._reservation.resize(0)

    def _write_run(self, batches: Iterable[Column]) -> None:
        file = self._file = self._file or SpillFile()
        blocks = (block for batch in batches for block in slices(batch, self._block_rows))
        self._runs.append([extent for block in blocks for extent in self._written(block, file)])

    def _written(self, block: Column, file: SpillFile) -> Iterator[Extent]:
        """Sorting may bring large rows together, so a block may have to be cut further."""
        extent = file.write(own := portable(block))
        if block.size == 1 or extent.length <= 2 * self._block_bytes:
            if extent.length > self._longest * 9 // 8:
                self._longest, self._heaviest = extent.length, max(self._heaviest, own.nbytes())
            yield extent
            return
        file.discard(extent)
        rows = max(1, int(block.size * self._block_bytes / extent.length))
        for part in slices(block, rows):
            yield from self._written(part, file)

    def _fan_in(self) -> int:
        """How many runs can be merged at once. If not even two can, the sort fails."""
        budget, most = self._reservation.budget, min(2, len(self._runs))
        if self._heaviest * most > WORKING_ROOM:
            self._reservation.resize(self._heaviest * most)
        return min(max(2, int(budget.ceiling * _MERGE_SHARE / (self._heaviest + 1))), _FAN_IN)

    def rows(self, batch_rows: int) -> Iterator[Column]:
        """Like `finish`, without the keys."""
        return (part.field(ROWS) for part in self.finish(batch_rows))

    def finish(self, batch_rows: int) -> Iterator[Column]:
        """The keyed rows in order, in batches of at most that size."""
        if not self._runs:
            if self._pending:
                yield from slices(self._sorted(self._take_pending()), batch_rows)
            return
        if self._pending:
            self._spill()
        while len(self._runs) > (fan_in := self._fan_in()):
            runs, self._runs = self._runs, []
            for start in range(0, len(runs), fan_in):
                self._write_run(self._merged(runs[start : start + fan_in]))
        for batch in self._merged(self._runs):
            yield from slices(batch, batch_rows)

    def _merged(self, runs: list[list[Extent]]) -> Iterator[Column]:
        assert self._file is not None
        unread = [_RunReader(self._file, blocks, self._key) for blocks in runs]
        wanted = self._limit
        while (unread := [reader for reader in unread if reader.top_up()]) and wanted != 0:
            self._reservation.note(sum(reader.nbytes for reader in unread))
            # Where runs hardly overlap, most would be ranked again and again, and give no row.
            reach = min((reader.last for reader in unread if reader.has_more), default=None)
            readers = [reader for reader in unread if reach is None or not reach < reader.first]
            heads = concatenate([reader.head for reader in readers])
            rows = self._key.sorted_rows(keys_of(heads, self._key))
            ends = np.cumsum([reader.head.size for reader in readers])
            # Rows are in their final order up to the first that is the last one read of its run.
            unfinished = ends[[reader.has_more for reader in readers]] - 1
            if len(unfinished):
                rows = rows[: np.isin(rows, unfinished).argmax() + 1]
            used = np.bincount(ends.searchsorted(rows, "right"), minlength=len(readers))
            for reader, count in zip(readers, used.tolist()):
                reader.drop(count)
            rows = rows[:wanted]
            wanted = wanted and wanted - len(rows)
            yield heads.take(rows)


class _RunReader:
    first: Any  # the keys of the rows at each end of the head, which Python can compare
    last: Any

    def __init__(self, file: SpillFile, blocks: list[Extent], key: SortKey) -> None:
        self._blocks, self._left, self._key = file.read(blocks), len(blocks), key
        self.head: Column = Record({}, 0)
        self._block_rows = self.nbytes = 0

    @property
    def has_more(self) -> bool:
        return self._left > 0

    def top_up(self) -> bool:
        """Reads on if less than a block is in hand, and says whether there are rows left."""
        if self._left and self.head.size < max(1, self._block_rows):
            block = next(self._blocks)
            self._left, self._block_rows = self._left - 1, block.size
            self.nbytes = self.nbytes or 2 * block.nbytes()
            self.last = self._key_at(block, block.size - 1)
            if not self.head.size:
                self.first = self._key_at(block, 0)
            self.head = concatenate([self.head, block]) if self.head.size else block
        return self.head.size > 0

    def drop(self, count: int) -> None:
        if count:
            self.head = self.head.take(np.arange(count, self.head.size)).compacted()
            self.first = self.head.size and self._key_at(self.head, 0)

    def _key_at(self, batch: Column, row: int) -> Any:
        keys = (column.take(np.array([row])).values()[0] for column in keys_of(batch, self._key))
        return self._key.comparable(keys)
