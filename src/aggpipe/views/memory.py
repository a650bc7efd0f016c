"""Views on the in-memory database."""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from bson import ObjectId

from aggpipe.columns.base import Column
from aggpipe.errors import AggregationError
from aggpipe.lazy import per_process
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import RequiredFields
from aggpipe.store import changes
from aggpipe.store.chunks import FrozenChunk
from aggpipe.store.database import Collection
from aggpipe.store.storage import Storage
from aggpipe.store.table import DocumentChange, Table
from aggpipe.values.canonical import canonical
from aggpipe.values.types import MISSING, Document, Value
from aggpipe.views.backend import Backend, CollectionIds, Commit, History, NetChange
from aggpipe.views.state import GROUP, HEADS, Head, Outdated, Write


def _net(earlier: dict[int, NetChange], change: NetChange) -> None:
    if (before := earlier.pop(change.position, None)) is not None:
        change = change._replace(old=before.old)
    if change.old is not None or change.new is not None:
        earlier[change.position] = change


class Log:
    """The net changes that a view has yet to apply: at most one for each document.

    It belongs to the database, so that another `View` of the same results carries on from it.
    """

    def __init__(self) -> None:
        self.source: tuple[Storage, str] | None = None
        self._unsubscribe: Callable[[], None] | None = None
        self._heard: DocumentChange | None = None
        self.restart()

    @per_process
    def lock(self) -> threading.RLock:
        """Held during a refresh. A fork need not wait: the child carries on as after a crash."""
        return threading.RLock()

    def follow(self, source: tuple[Storage, str] | None) -> None:
        """Starts again with another collection, or with None stops. Its database must be locked."""
        if self._unsubscribe:
            self._unsubscribe()
        self._unsubscribe = None if source is None else source[0].subscribe(self._notice)
        self.source = source
        self.restart()

    def restart(self) -> None:
        """No checkpoint so far can be carried on from."""
        self.moment: Document = {"log": ObjectId(), "count": 0}
        self.base: Document | None = None
        self.held: dict[int, NetChange] = {}  # from `base` to `moment`
        self.later: dict[int, NetChange] = {}

    def _notice(self, change: changes.Change) -> None:
        if self.source is None or change.collection != self.source[1]:
            return
        if change is self._heard:  # after an interrupt, which may have left it half noted
            self.restart()
        elif isinstance(change, DocumentChange):
            self._heard = change
            _net(self.later, NetChange(change.row, change.old, change.new))
        elif change.old is not change.new:
            self.restart()


# A log is kept alive by its subscription.
_LOGS: Final[WeakKeyDictionary[Storage, WeakValueDictionary[str, Log]]] = WeakKeyDictionary()


class LoggedHistory(History):
    """A document's position is its row, so groups see documents in the order of insertion."""

    name = "log"

    def __init__(self, storage: Storage, source: str, log: Log) -> None:
        self._storage, self._source, self._log = storage, source, log
        self._snapshot: Sequence[FrozenChunk] = ()

    def now(self, to_scan: bool) -> Document:
        log = self._log
        with self._storage.lock:
            if log.source != (self._storage, self._source):
                log.follow((self._storage, self._source))
            if log.later:
                held, moment = log.held.copy(), log.moment | {"count": log.moment["count"] + 1}
                for change in log.later.values():
                    _net(held, change)
                vars(log).update(held=held, later={}, moment=moment)  # no interrupt parts these
            if to_scan:
                chunks = self._storage.for_reading(self._source).chunks  # by row, even if clustered
                self._snapshot = [chunks[number].frozen() for number in sorted(chunks)]
            return log.moment

    def start(self) -> Document:
        self._forget_until(moment := self.now(to_scan=False))
        return moment

    def _forget_until(self, moment: Document) -> None:
        with self._storage.lock:
            if moment == self._log.moment:
                vars(self._log).update(base=moment, held={})

    def steps(self, since: Document, until: Document, needs: RequiredFields) -> Iterator[Commit]:
        log = self._log
        with self._storage.lock:
            if until != log.moment or since not in (until, log.base):
                raise Outdated("its source has been replaced")
            held = list(log.held.values())
        if since != until:
            yield Commit(held, until)
        self._forget_until(until)

    def scan(
        self, moment: Document, after: Value, needs: RequiredFields, size: int
    ) -> Iterator[tuple[Column, Sequence[Value]]]:
        snapshot, self._snapshot = self._snapshot, ()
        self._forget_until(moment)
        for rows, batch, *_ in snapshot:
            first = 0 if after is MISSING else bisect_right(rows, after)
            for start in range(first, len(rows), size):
                end = min(start + size, len(rows))
                yield batch.take(np.arange(start, end)), rows[start:end]


def _found(table: Table | None, identifier: Value) -> Document | None:
    with suppress(KeyError):
        return None if table is None else table[table.row_of(identifier)]
    return None


def apply_write(table: Table, write: Write, document: Document) -> None:
    if write.action == "insert":
        table.insert(document)
    elif write.action == "replace":
        table.replace(table.row_of(write.id), document)
    else:
        table.delete(table.row_of(write.id))


class MemoryBackend(Backend):
    """Refreshers take turns, and a commit holds the database's lock."""

    allows_races = False

    def __init__(self, source: Collection, into: Collection) -> None:
        self.database, self.into, self._source = into.database, into.name, source
        self._storage = storage = into.database._storage
        self._origin = source.database._storage
        with storage.lock:
            logs = _LOGS.setdefault(storage, WeakValueDictionary())
            self._log = logs[into.name] = logs.get(into.name) or Log()
        self.lock = self._log.lock
        self._history = LoggedHistory(self._origin, source.name, self._log)

    def head(self) -> Head:
        with self._storage.lock:
            return Head.of(self.into, _found(self._storage.get(HEADS), self.into))

    def survey(self, head: Head) -> CollectionIds:
        with self._origin.lock:
            source = self._origin.get(self._source.name)
        with self._storage.lock:
            into = self._storage.get(self.into)
            return CollectionIds(
                None if source is None else source.uuid.hex,
                None if into is None else into.uuid.hex,
                head.state in self._storage.tables,
                None if source is None else source.settings.order.spec,
                None if source is None else self._history,
            )

    def source(self) -> Source:
        return self._source._as_source()

    def read(self, state: str, ids: list[bytes]) -> dict[bytes, bytes]:
        with self._storage.lock:
            table = self._storage.get(state)
            return {id: record["data"] for id in ids if (record := _found(table, id))}

    def groups(self, state: str) -> Iterator[tuple[bytes, bytes]]:
        with self._storage.lock:
            records = [record for _, record in self._storage.for_reading(state).items()]
        return ((r["_id"], r["data"]) for r in records if r["_id"].startswith(GROUP))

    def stage(self, head: Head, writes: Iterable[Write]) -> list[Write]:
        return list(writes)

    def commit(self, old: Head, new: Head, staged: Any = None) -> Head:
        storage = self._storage
        with storage.lock:
            try:
                for write in staged or ():
                    new = self._write(new, write)
                action: Any = "insert" if old.stamp is None else "replace"
                write = Write("state", action, self.into)
                apply_write(storage.for_writing(HEADS), write, canonical(new.stored()))
            except BaseException:  # such as an interrupt, after some of the writes
                self._log.restart()
                raise
        return new

    def _write(self, head: Head, write: Write) -> Head:
        if write.target == "state":
            assert head.state is not None
            record = {"_id": write.id, "version": head.version, "data": write.value}
            apply_write(self._storage.for_writing(head.state), write, record)
        elif not head.stale:
            try:
                apply_write(self._storage.tables[self.into], write, write.value)
            except (AggregationError, KeyError):
                return replace(head, stale=True)
        return head

    def fill(self, name: str, rows: Iterable[Document]) -> tuple[str, int]:
        with self._storage.lock:
            table = self._storage.for_reading(self.into).emptied()
        for row in rows:
            table.insert(row)
        with self._storage.lock:
            self._storage.put(name, table, "create")
        return table.uuid.hex, len(table)

    def forget(self) -> None:
        with self._origin.lock:
            self._log.follow(None)
