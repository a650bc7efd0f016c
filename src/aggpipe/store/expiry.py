"""What TTL indexes do."""

from __future__ import annotations

from contextlib import suppress

from aggpipe.plan.parsed import current_time
from aggpipe.store.storage import Instance
from aggpipe.store.table import Blocked, Table
from aggpipe.values.dates import to_millis
from aggpipe.values.numbers import clamp_long
from aggpipe.values.paths import query_path_values
from aggpipe.values.types import is_date


def delete_expired(instance: Instance) -> None:
    """A document that a transaction has written is left for the next time."""
    with instance.lock:
        for storage in instance.databases.values():
            for table in storage.tables.values():
                _expire(table, to_millis(current_time()))


def _expire(table: Table, now: int) -> None:
    for index in table.indexes.values():
        if "expireAfterSeconds" not in index.spec:
            continue
        latest = now - 1000 * clamp_long(index.spec["expireAfterSeconds"])
        for row, document in table.items():
            dates = filter(is_date, query_path_values(document, index.paths[0]))
            if any(to_millis(date) <= latest for date in dates) and index.covers(document):
                with suppress(Blocked):
                    table.delete(row)
