"""Transactions, with snapshot isolation.

A transaction copies nothing when it starts. It sees each table through a draft, which holds only
the differences: its own writes, and the old versions of what others have changed since.
"""

from __future__ import annotations

import threading
from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from typing import Any, Final, Literal

from aggpipe.deadline import check_deadline, seconds_left, steady_seconds
from aggpipe.errors import AggregationError
from aggpipe.lazy import OnDemand
from aggpipe.store.atomic import Action, all_atomically, atomically
from aggpipe.store.changes import Change
from aggpipe.store.chunks import CHUNK_ROWS, Chunk, by_identifier
from aggpipe.store.errors import NO_SUCH_TRANSACTION, NOT_IN_TRANSACTION, WRITE_CONFLICT, WriteError
from aggpipe.store.indexes import Index
from aggpipe.store.indexing.sorted_index import SortedIndex
from aggpipe.store.storage import PROFILE, Instance, Storage, check_new_name
from aggpipe.store.table import DocumentChange, Table, keys_of
from aggpipe.values.encoding import to_bson
from aggpipe.values.types import Document

_ALREADY_COMMITTED: Final = 256


def _conflict(namespace: str) -> AggregationError:
    reason = f"write conflict in {namespace}: another writer came first; retry the transaction"
    return AggregationError(WRITE_CONFLICT, reason)


def _check_writable(table: Table) -> None:
    if table.name.startswith("system."):
        reason = f"Cannot write to system collection {table.namespace} within a transaction"
        raise AggregationError(50791, reason)


class _Keys(ChainMap[Hashable, Any]):
    """Changes to an index's keys, over the index. None hides a key."""

    def pop(self, key: Hashable, default: object = None) -> None:
        self[key] = None


class Draft(Table):
    """A table as one transaction sees it."""

    def __init__(self, base: Table, transaction: Transaction) -> None:
        super().__init__(base.database, base.name, base.settings)
        self.base, self.row_numbers, self.users = base, base.row_numbers, {transaction}
        self.set_indexes(index.with_rows(_Keys({}, index.rows)) for index in base.indexes.values())
        self.is_outdated = False  # the collection has been dropped, renamed or altered since
        self._transaction = transaction
        # Documents and their sizes, by chunk and row.
        self._differences: dict[int, dict[int, tuple[Document | None, int]]] = defaultdict(dict)
        self._overtaken: set[Hashable] = set()  # the rows and keys that others have written
        self._claimed: set[Hashable] = set()
        self._log: list[DocumentChange] = []
        # The last change that was counted, and how many more documents it has than the base.
        self._surplus: tuple[DocumentChange | None, int] = None, 0

    def __len__(self) -> int:
        return len(self.base) + self._surplus[1]

    def _count(self, change: DocumentChange, sign: int) -> None:
        """Counts a change of its own, or takes back one of the base's; but each only once."""
        if (last := self._surplus)[0] is not change:
            self._surplus = change, last[1] + sign * ((change.old is None) - (change.new is None))

    def __getitem__(self, row: int) -> Document:
        return self._difference(row)[0] or self.base[row]

    def items_at(self, rows: Iterable[int]) -> Iterator[tuple[int, Document]]:
        return ((row, self[row]) for row in rows)

    def documents_at(self, rows: Iterable[int]) -> list[Document]:
        return [self[row] for row in rows]

    def size_of(self, row: int) -> int:
        return self._difference(row)[1] or self.base.size_of(row)

    def _difference(self, row: int) -> tuple[Document | None, int]:
        return self._differences.get(row // CHUNK_ROWS, {}).get(row, (None, 0))

    def chunks_in_order(self) -> list[Chunk]:
        """A chunk that differs is copied when it is first scanned, and then kept up to date."""
        for number in self._differences.keys() - self.chunks.keys():
            chunk = self.base.chunks.get(number, Chunk()).copy()
            for row, (document, size) in self._differences[number].items():
                chunk.set(row, document, size)
            self.chunks[number] = chunk
        chunks = [chunk for _, chunk in sorted((self.base.chunks | self.chunks).items())]
        return by_identifier(chunks, self.settings.order) if self.settings.cluster else chunks

    def sorted_keys(self, index: Index) -> SortedIndex:
        """At first a copy of the base's keys, which shares their blocks, with the differences."""
        shared = self.base.indexes.get(index.name)
        if index.sorted is None and shared and shared.spec is index.spec:
            keys = self.base.sorted_keys(shared).copy()
            for number, differences in self._differences.items():
                committed = self.base.chunks.get(number, Chunk()).documents
                for row, (document, _) in differences.items():
                    keys.move(row, committed.get(row), document)
            index.sorted = keys
        return super().sorted_keys(index)

    def _store(self, change: DocumentChange) -> None:
        self._differences[number := change.row // CHUNK_ROWS][change.row] = change.new, change.size
        if number in self.chunks:
            self.chunks[number].set(change.row, change.new, change.size)
        self._count(change, 1)
        if not self._log or self._log[-1] is not change:
            self._log.append(change)

    def _claim(self, claims: list[Hashable]) -> None:
        _check_writable(self)
        if self.settings.cap or self.settings.series:
            reason = "a transaction cannot write a capped collection or a time series"
            raise WriteError(NOT_IN_TRANSACTION, reason)
        ours, holders = self._transaction, self.base.claims
        for claim in claims:
            if claim in holders:
                holders[claim].is_open()  # which ends one that is past its lifetime
            if self.is_outdated or claim in self._overtaken or holders.get(claim, ours) is not ours:
                raise _conflict(self.namespace)
            self._claimed.add(claim)
            holders[claim] = ours

    def hide(self, change: DocumentChange) -> None:
        """Keeps what another writer has just replaced in view."""
        if change.row not in (differences := self._differences[change.row // CHUNK_ROWS]):
            differences[change.row] = change.old, len(to_bson(change.old)) if change.old else 0
        self._count(change, -1)
        moves = self.base.moves(change.old, change.new)
        self._overtaken.update([change.row], *map(keys_of, moves))
        for index, old, new in moves:
            keys = self.indexes.get(index.name, index).rows
            if isinstance(keys, _Keys) and keys.maps[1] is index.rows:  # not one built since
                for key in old.keys() ^ new.keys():
                    keys.maps[0].setdefault(key, change.row if key in old else None)

    def release(self) -> None:
        self.base.users.discard(self._transaction)
        for claim in self._claimed:
            if self.base.claims.get(claim) is self._transaction:
                del self.base.claims[claim]

    def publication(self) -> Iterator[Action]:
        """The steps of a commit. They need no checks: nobody else has written what was claimed."""
        for change in self._log:
            yield partial(self.base.apply, change, self.base.moves(change.old, change.new))


class Transaction:
    """Reads see the databases as they were when it began, and its own writes."""

    def __init__(self, instance: Instance, lifetime: float = 60) -> None:
        """It is aborted after `lifetime` seconds."""
        self.state: Literal["open", "committed", "aborted"] = "open"
        self._instance, self._ended = instance, threading.Condition(instance.lock)
        self._expires = steady_seconds() + lifetime
        self.drafts: dict[Table, Draft] = OnDemand(partial(Draft, transaction=self))
        self.earlier: dict[tuple[str, str], Table | None] = {}  # what a name stood for
        self.created: dict[tuple[str, str], Table] = {}
        with instance.lock:
            instance.listeners.append(self._notice)

    def _notice(self, change: Change) -> None:
        if isinstance(change, DocumentChange):
            table = self._instance.databases[change.database].tables[change.collection]
            self.drafts[table].hide(change)
            return
        self.earlier.setdefault((change.database, change.collection), change.old)
        if change.old is not None:
            self.drafts[change.old].is_outdated = True

    def database(self, name: str) -> Storage:
        return _Isolated(name, self._instance, self)

    def is_open(self) -> bool:
        if steady_seconds() >= self._expires:
            self.abort()
        return self.state == "open"

    def check_open(self) -> None:
        if not self.is_open():
            code = _ALREADY_COMMITTED if self.state == "committed" else NO_SUCH_TRANSACTION
            raise AggregationError(code, f"the transaction has been {self.state}")

    def wait_until_ended(self) -> None:
        """Waits for it to end. The lock must be held, and is let go meanwhile."""
        while self.is_open():
            check_deadline()
            self._ended.wait(min(self._expires - steady_seconds(), seconds_left()))

    def abort(self) -> None:
        """Does nothing to one that has ended."""
        with self._instance.lock:
            if self.state == "open":
                atomically(self._end, "aborted")

    def _end(self, state: Literal["committed", "aborted"]) -> None:
        self.state = state
        if self._notice in self._instance.listeners:
            self._instance.listeners.remove(self._notice)
        for draft in self.drafts.values():
            draft.release()
        self.drafts.clear()
        self._ended.notify_all()

    def commit(self) -> None:
        """Makes all its writes at once. Committing again does nothing."""
        with self._instance.lock:
            if self.state == "committed":
                return
            self.check_open()
            for name in self.created.keys() & self.earlier.keys():
                self.abort()
                raise _conflict(".".join(name))
            steps: list[Action] = [partial(self._end, "committed")]
            for (database, collection), table in self.created.items():
                storage = self._instance.database(database)
                steps.append(partial(storage.apply, storage.change_to(collection, table, "create")))
            for draft in self.drafts.values():
                steps += draft.publication()
            all_atomically(steps)


class _Isolated(Storage):
    """A database inside a transaction."""

    in_transaction = True

    def __init__(self, name: str, instance: Instance, transaction: Transaction) -> None:
        super().__init__(name, instance)
        self._shared, self._transaction = instance.database(name), transaction

    def get(self, name: str) -> Table | None:
        transaction, place = self._transaction, (self.name, name)
        transaction.check_open()
        if self.name in ("local", "config") or name in (PROFILE, "system.views"):
            reason = f"Cannot run command against {self.name}.{name} in a transaction"
            raise AggregationError(NOT_IN_TRANSACTION, reason)
        if place in transaction.created:
            return transaction.created[place]
        if (table := transaction.earlier.get(place, self._shared.get(name))) is None:
            return None
        table.users.add(transaction)
        return transaction.drafts[table]

    def exclusively(self, name: str) -> Table | None:
        table = self.get(name)
        if table is not None and (isinstance(table, Draft) or len(table)):
            reason = "a transaction can index only an empty collection that it has created"
            raise AggregationError(NOT_IN_TRANSACTION, reason)
        return table

    def put(self, name: str, table: Table | None, kind: str) -> None:
        assert table is not None
        check_new_name(self.name, name)
        _check_writable(table)
        if (self.name, name) in self._transaction.earlier:
            raise _conflict(table.namespace)
        self._transaction.created[self.name, name] = table
