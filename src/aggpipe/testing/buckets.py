"""`system.buckets`, through which mongodump reads a time series and mongorestore writes one."""

from __future__ import annotations

from aggpipe.formats.mongodump import BUCKETS_PREFIX
from aggpipe.store.source import Stored
from aggpipe.store.storage import Storage
from aggpipe.store.table_kinds import TimeSeriesTable


def series_behind(collection: Stored) -> TimeSeriesTable | None:
    """The time series whose buckets the name stands for, if it does."""
    if not collection.name.startswith(BUCKETS_PREFIX):
        return None
    with collection.storage.lock:
        table = collection.storage.get(collection.name.removeprefix(BUCKETS_PREFIX))
    return table if isinstance(table, TimeSeriesTable) else None


def readable(collection: Stored) -> Stored:
    """The collection itself, or a copy of the buckets that it names."""
    if (series := series_behind(collection)) is None:
        return collection
    copy = Stored(Storage(series.database), series.name)
    table = copy.storage.for_writing(series.name)
    with collection.storage.lock:
        buckets = series.buckets()
    for bucket in buckets:
        table.insert(bucket)
    return copy
