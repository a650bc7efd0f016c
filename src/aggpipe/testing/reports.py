"""The stages that report on the server, and so start a pipeline on a database."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import Final

from bson import Int64

from aggpipe.deadline import steady_seconds
from aggpipe.errors import INVALID_NAMESPACE, AggregationError
from aggpipe.testing.declare import Request
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value


def _local_sessions(request: Request, spec: Value) -> list[Document]:
    Options(spec, "$listLocalSessions", (), ("allUsers", "users"))
    now = steady_seconds()
    return [
        {"_id": each.described, "lastUse": request.now - timedelta(seconds=int(now - each.used_at))}
        for each in request.state.sessions.active.copy().values()
    ]


def current_operations(request: Request, spec: Value) -> list[Document]:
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


REPORTS: Final[dict[str, Callable[[Request, Value], list[Document]]]] = {
    "$listLocalSessions": _local_sessions,
    "$currentOp": current_operations,
}
