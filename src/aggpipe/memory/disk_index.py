"""Documents on disk, found by the hash of a key: what a join spills to."""

from __future__ import annotations

import os
import pickle
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from aggpipe.columns.base import Array, Column, ObjectColumn, Rows
from aggpipe.memory.spill import check_owner, out_of_disk, pickled

_CACHE_SHARE: Final = 8  # of the memory limit
_PAGE_ROWS: Final = 256


class DiskIndex:
    """SQLite's nameless temporary database is private, and gone however the process ends."""

    def __init__(self, memory_limit: int) -> None:
        self._rows, self._owner = 0, os.getpid()
        with self._access():
            self._database = sqlite3.connect("", check_same_thread=False)
            self._database.executescript(
                f"""PRAGMA journal_mode = OFF;
                PRAGMA cache_size = {-max(256, min(memory_limit // _CACHE_SHARE >> 10, 1 << 18))};
                CREATE TABLE documents (row INTEGER PRIMARY KEY, data BLOB);
                CREATE TABLE keys (hash INTEGER, row INTEGER);
                CREATE TABLE wanted (hash INTEGER PRIMARY KEY);"""
            )

    @contextmanager
    def _access(self) -> Iterator[None]:
        check_owner(self._owner)
        try:
            yield
        except sqlite3.OperationalError as error:
            raise out_of_disk(str(error)) from error

    def close(self) -> None:
        self._database.close()

    def add(self, documents: Column, owners: Rows, hashes: Array) -> None:
        """`hashes[i]` is of a key of the document `owners[i]`."""
        with self._access():
            rows = enumerate(map(pickled, documents.raw()), self._rows)
            self._database.executemany("INSERT INTO documents VALUES (?, ?)", rows)
            keys = zip(hashes.tolist(), (owners + self._rows).tolist())
            self._database.executemany("INSERT INTO keys VALUES (?, ?)", keys)
        self._rows += documents.size

    def find(self, hashes: Array) -> Iterator[Column]:
        """The documents that have a key with one of the hashes, in the order they were added."""
        with self._access():
            execute = self._database.execute
            execute("CREATE INDEX IF NOT EXISTS by_hash ON keys (hash, row)")
            execute("DELETE FROM wanted")
            self._database.executemany(
                "INSERT OR IGNORE INTO wanted VALUES (?)", zip(hashes.tolist())
            )
            found = execute(
                "SELECT data FROM documents WHERE row IN "
                "(SELECT row FROM keys WHERE hash IN wanted) ORDER BY row"
            )
            while page := found.fetchmany(_PAGE_ROWS):
                yield ObjectColumn([pickle.loads(data) for (data,) in page], is_canonical=False)
                check_owner(self._owner)
