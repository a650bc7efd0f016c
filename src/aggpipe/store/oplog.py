"""The recent history of databases, which change streams and reads of the past go through."""

from __future__ import annotations

import threading
import time
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import itemgetter
from typing import Final, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from bson import Timestamp

from aggpipe.store.changes import Change
from aggpipe.store.settings import Settings
from aggpipe.store.storage import PROFILE, Storage
from aggpipe.store.table import DocumentChange, Table
from aggpipe.values.types import Document

MAX_OPLOG_BYTES = 128 << 20  # of documents as BSON, which the log keeps alive
LAST: Final = 2**32 - 1  # in either half of a timestamp, and among the entries of one time
_ENTRY_BYTES: Final = 300

# A timestamp as one number, and a place among the entries that share it.
Position: TypeAlias = tuple[int, int]


def as_number(moment: Timestamp) -> int:
    return moment.time << 32 | moment.inc


def as_timestamp(number: int) -> Timestamp:
    return Timestamp(number >> 32, number & LAST)


class CollectionShape(NamedTuple):
    """What a change of kind "alter" may change."""

    settings: Settings
    indexes: list[Document]

    @classmethod
    def of(cls, table: Table) -> CollectionShape:
        return cls(table.settings, table.index_specs)


class Entry(NamedTuple):
    """One change, with what was true at its time."""

    position: Position
    seconds: float  # by the wall clock
    change: Change
    table: Table | None  # that holds the document
    before: CollectionShape | None  # of that table, or of the old one in a change of a collection
    after: CollectionShape | None
    origin: Document  # a transaction's session and number, or the old name in a rename
    nbytes: int


class Oplog:
    """Subscribe `record` to the databases. The oldest entries go once there are too many."""

    def __init__(
        self, databases: Mapping[str, Storage], lock: threading.RLock, after: int = 0
    ) -> None:
        """Every time that it gives is later than `after`."""
        self.databases, self.lock = databases, lock
        self.grown = threading.Condition(lock)  # by an entry, or it has closed
        self.time = after
        self.began = self._tick(time.time())
        tables = [table for storage in databases.values() for table in storage.tables.values()]
        # That of the latest entry that has gone, or was never made.
        self.lost: Position = (self.began if tables else 0, 0)
        self.is_closed = False
        self._entries: list[Entry] = []
        self._nbytes = 0
        self._shared: tuple[int, Document] | None = None  # the time and origin of a commit
        self._shapes = WeakKeyDictionary({table: CollectionShape.of(table) for table in tables})

    def _tick(self, seconds: float) -> int:
        self.time = max(min(int(seconds), LAST - 1) << 32 | 1, self.time + 1)
        return self.time

    @contextmanager
    def together(self, origin: Document) -> Iterator[None]:
        """Gives one time to all the changes that are made inside, as for a commit."""
        with self.lock:
            self._shared = self.time + 1, origin
            try:
                yield
            finally:
                self._shared = None

    def record(self, change: Change) -> None:
        last = self._entries[-1] if self._entries else None
        if (last and last.change is change) or change.collection == PROFILE:
            return  # an interrupted step is repeated
        if isinstance(change, DocumentChange):
            table = self.databases[change.database].tables[change.collection]
            shape = self._shapes[table]
            self._append(change, table, shape, shape, {}, change.size or _ENTRY_BYTES)
            return
        old, new, origin = change.old, change.new, {}
        before = None if old is None else self._shapes[old]
        after = None
        if new is not None:
            after = self._shapes[new] = CollectionShape.of(new)
        if change.kind == "rename" and new is not None and last:
            origin = {"db": last.change.database, "coll": last.change.collection}
        nbytes = 0 if old is None or old is new else old.total_bytes
        self._append(change, None, before, after, origin, nbytes)
        if change.kind == "create" and new is not None:  # a transaction may have filled it
            for row, document in new.items():
                self.record(DocumentChange(*change[:2], row, None, document, new.size_of(row)))

    def _append(
        self,
        change: Change,
        table: Table | None,
        before: CollectionShape | None,
        after: CollectionShape | None,
        origin: Document,
        nbytes: int,
    ) -> None:
        seconds, entries = time.time(), self._entries
        if self._shared:
            origin = self._shared[1]
        if self._shared and self._shared[0] <= self.time:
            position = self.time, entries[-1].position[1] + 1
        else:
            position = self._tick(seconds), 1
        nbytes += _ENTRY_BYTES
        entries.append(Entry(position, seconds, change, table, before, after, origin, nbytes))
        self._nbytes += nbytes
        if self._nbytes > MAX_OPLOG_BYTES:
            self._forget_oldest()
        self.grown.notify_all()

    def _forget_oldest(self) -> None:
        entries, count = self._entries, 0
        while self._nbytes > MAX_OPLOG_BYTES * 3 // 4 and count < len(entries) - 1:
            self.lost, self._nbytes = entries[count].position, self._nbytes - entries[count].nbytes
            count += 1
        del entries[:count]

    def after(self, position: Position) -> Iterator[Entry]:
        """The later entries. The lock must be held while they are read."""
        start = bisect_right(self._entries, position, key=itemgetter(0))
        return map(self._entries.__getitem__, range(start, len(self._entries)))

    def close(self) -> None:
        """Ends the waits of its readers."""
        with self.lock:
            self.is_closed = True
            self.grown.notify_all()
