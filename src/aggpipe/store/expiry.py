"""What `expireAfterSeconds` does, on an index or on a collection."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from aggpipe.store.storage import Instance
from aggpipe.store.table import Blocked, Table
from aggpipe.values.dates import current_time, to_millis
from aggpipe.values.numbers import clamp_long
from aggpipe.values.paths import Path, query_path_values
from aggpipe.values.types import Document, is_date


def delete_expired(instance: Instance) -> None:
    """A document that a transaction has written is left for the next time."""
    with instance.lock:
        for storage in instance.databases.values():
            for table in storage.tables.values():
                _expire(table, to_millis(current_time()))


def _rules(table: Table) -> Iterator[tuple[int, Path, Callable[[Document], bool]]]:
    """Each lifetime in seconds, the path of the date that it starts at, and whom it is for."""
    if (seconds := table.settings.lifetime) is not None:
        yield seconds, (table.settings.series.time if table.settings.series else "_id",), bool
    for index in table.indexes.values():
        if "expireAfterSeconds" in index.spec:
            yield clamp_long(index.spec["expireAfterSeconds"]), index.paths[0], index.covers


def _expire(table: Table, now: int) -> None:
    for seconds, path, covers in _rules(table):
        for row, document in table.items():
            dates = filter(is_date, query_path_values(document, path))
            if any(to_millis(date) <= now - 1000 * seconds for date in dates) and covers(document):
                with suppress(Blocked):
                    table.delete(row)
