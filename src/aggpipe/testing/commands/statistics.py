"""Reports on the server and what it holds. A size is that of the documents as BSON."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import Final

from bson import Int64

from aggpipe.deadline import steady_seconds
from aggpipe.errors import INVALID_NAMESPACE, INVALID_OPTIONS, AggregationError
from aggpipe.store import admin
from aggpipe.store.options import switch
from aggpipe.store.statistics import scale_in, storage_statistics, validation
from aggpipe.testing.declare import Request, command
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value


@command("dbStats", "dbstats", optional=("scale", "freeStorage"))
def database_statistics(request: Request) -> Document:
    """Counts and sizes. Indexes take no room."""
    database, scale = request.database(), scale_in(request.options)
    with database.lock:
        tables = [table for table in database.tables.values() if not table.settings.view_on]
        documents, size = sum(map(len, tables)), sum(table.total_bytes for table in tables)
        free = ("freeStorageSize", "indexFreeStorageSize", "totalFreeStorageSize")
        return {
            "db": database.name,
            "collections": Int64(len(tables)),
            "views": Int64(len(database.tables) - len(tables)),
            "objects": Int64(documents),
            "avgObjSize": size / (documents or 1),
            **dict.fromkeys(("dataSize", "storageSize"), size / scale),
            "indexes": Int64(sum(len(table.indexes) for table in tables)),
            "indexSize": 0.0,
            "totalSize": size / scale,
            **dict.fromkeys(free if switch(request.options, "freeStorage") else (), 0.0),
            "scaleFactor": Int64(scale),
        }


@command("collStats", "collstats", optional=["scale"])
def collection_statistics(request: Request) -> Document:
    """The same for one collection."""
    collection, scale = request.collection(), scale_in(request.options)
    with collection.storage.lock:
        table = collection.table().not_a_view()
        facts = {"ns": table.namespace} | storage_statistics(table, scale)
        return facts if collection.exists() else facts | {"nindexes": 0, "indexSizes": {}}


@command("validate", optional=None)
def validate(request: Request) -> Document:
    """Counts a collection's documents, and those that its validator would refuse."""
    collection, modes = request.collection(), ("background", "full", "metadata")
    if sum(switch(request.options, mode) for mode in modes) > 1:
        reason = f"validate with more than one of {', '.join(modes)} is not supported"
        raise AggregationError(INVALID_OPTIONS, reason)
    if switch(request.options, "repair"):
        raise AggregationError(INVALID_OPTIONS, "a repair can only be performed in standalone mode")
    with collection.storage.lock:
        return validation(admin.existing(collection.table()))


def _local_sessions(request: Request, spec: Value) -> list[Document]:
    Options(spec, "$listLocalSessions", (), ("allUsers", "users"))
    now = steady_seconds()
    return [
        {"_id": each.described, "lastUse": request.now - timedelta(seconds=int(now - each.used_at))}
        for each in request.state.sessions.active.copy().values()
    ]


def _current_operations(request: Request, spec: Value) -> list[Document]:
    """The command that asks, and on request the cursors. Others' commands are not tracked."""
    flags = ("allUsers", "idleConnections", "idleCursors", "idleSessions", "localOps")
    options = Options(spec, "$currentOp", (), (*flags, "truncateOps", "backtrace"))
    if request.options["$db"] != "admin":
        reason = "$currentOp must be run against the 'admin' database with {aggregate: 1}"
        raise AggregationError(INVALID_NAMESPACE, reason)
    own = {"type": "op", "active": True, "op": "command", "ns": "admin.$cmd.aggregate"}
    own |= {"connectionId": request.connection.number, "command": dict(request.options)}
    cursors = request.state.cursors.open.copy() if options.flag("idleCursors") else {}
    return [own | request.connection.described()] + [
        {"type": "idleCursor", "ns": results.namespace, "cursor": {"cursorId": Int64(number)}}
        for number, results in cursors.items()
    ]


# The stages that report on the server, and so start a pipeline on a database.
REPORTS: Final[dict[str, Callable[[Request, Value], list[Document]]]] = {
    "$listLocalSessions": _local_sessions,
    "$currentOp": _current_operations,
}


@command("currentOp", optional=None, admin_only=True)
def current_operation(request: Request) -> Document:
    """Nothing else is known to be under way."""
    return {"inprog": _current_operations(request, {})}
