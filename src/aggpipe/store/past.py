"""Databases as they were at an earlier time, for snapshot reads."""

from __future__ import annotations

from aggpipe.errors import AggregationError
from aggpipe.store.changes import CollectionChange
from aggpipe.store.indexes import Index
from aggpipe.store.oplog import LAST, CollectionShape, Oplog
from aggpipe.store.storage import Instance, Storage
from aggpipe.store.table import DocumentChange, Table
from aggpipe.values.encoding import to_bson
from aggpipe.values.types import Document

_SNAPSHOT_TOO_OLD = 239


class PastStorage(Storage):
    """A table that has changed since is copied, with those changes undone."""

    def __init__(self, name: str, instance: Instance, oplog: Oplog, moment: int) -> None:
        super().__init__(name, instance)
        self._present, self._oplog, self._position = instance.database(name), oplog, (moment, LAST)

    def get(self, name: str) -> Table | None:
        if name in self.tables:
            return self.tables[name]
        if self._position < max(self._oplog.lost, (self._oplog.began, 0)):
            raise AggregationError(_SNAPSHOT_TOO_OLD, "the snapshot is older than the history kept")
        later = list(self._oplog.after(self._position))
        table, shape = self._present.get(name), None
        for entry in later:
            if isinstance(entry.change, CollectionChange) and entry.change[:2] == (self.name, name):
                table, shape = entry.change.old, entry.before
                break
        undone = [e.change for e in later if e.table is table and type(e.change) is DocumentChange]
        if table is None or not (undone or shape):
            return table
        documents: dict[int, Document | None] = dict(table.items())
        documents.update((change.row, change.old) for change in reversed(undone))
        settings, specs = shape or CollectionShape.of(table)
        copy = type(table)(self.name, name, settings)
        for document in filter(None, map(documents.get, sorted(documents))):
            copy.add(document, len(to_bson(document)), validate=False)
        copy.set_indexes(copy.built(Index(spec) for spec in specs))
        return self.tables.setdefault(name, copy)
