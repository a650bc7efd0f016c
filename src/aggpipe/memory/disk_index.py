"""Documents on disk, found by the hash of a key: what a join spills to."""

from __future__ import annotations

import os
import pickle
import sqlite3
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Final

from aggpipe.memory.spill import check_owner, disk_access, pickled
from aggpipe.values.types import Document

_CACHE_SHARE: Final = 8  # of the memory limit


class DiskIndex:
    """SQLite's nameless temporary database is private, and gone however the process ends."""

    def __init__(self, memory_limit: int) -> None:
        self._rows, self._owner = 0, os.getpid()
        with disk_access(self._owner, sqlite3.OperationalError):
            self._database = sqlite3.connect("", check_same_thread=False)
            self._database.executescript(
                f"""PRAGMA journal_mode = OFF;
                PRAGMA cache_size = {-max(256, min(memory_limit // _CACHE_SHARE >> 10, 1 << 18))};
                CREATE TABLE documents (row INTEGER PRIMARY KEY, data BLOB);
                CREATE TABLE keys (hash INTEGER, row INTEGER);
                CREATE TABLE wanted (hash INTEGER PRIMARY KEY);"""
            )

    def close(self) -> None:
        self._database.close()

    def add(self, documents: Sequence[Document], keys: Iterable[Iterable[Hashable]]) -> None:
        """`keys` has the keys of each document."""
        with disk_access(self._owner, sqlite3.OperationalError):
            rows = enumerate(map(pickled, documents), self._rows)
            self._database.executemany("INSERT INTO documents VALUES (?, ?)", rows)
            pairs = ((hash(key), row) for row, own in enumerate(keys, self._rows) for key in own)
            self._database.executemany("INSERT INTO keys VALUES (?, ?)", pairs)
        self._rows += len(documents)

    def find(self, keys: Iterable[Hashable]) -> Iterator[Document]:
        """At least the documents that have one of the keys, in the order they were added."""
        with disk_access(self._owner, sqlite3.OperationalError):
            execute = self._database.execute
            execute("CREATE INDEX IF NOT EXISTS by_hash ON keys (hash, row)")
            execute("DELETE FROM wanted")
            hashes = zip(map(hash, keys))
            self._database.executemany("INSERT OR IGNORE INTO wanted VALUES (?)", hashes)
            for (data,) in execute(
                "SELECT data FROM documents WHERE row IN "
                "(SELECT row FROM keys WHERE hash IN wanted) ORDER BY row"
            ):
                yield pickle.loads(data)
                check_owner(self._owner)
