"""The handshake, facts about the server, sessions and transactions."""

from __future__ import annotations

import os
from typing import Final
from uuid import uuid4

from aggpipe.errors import INVALID_OPTIONS, AggregationError
from aggpipe.plan.parsed import current_time
from aggpipe.store.options import count_in
from aggpipe.store.transactions import Transaction
from aggpipe.testing.commands.writes import MAX_BATCH
from aggpipe.testing.declare import COMMANDS, Request, command
from aggpipe.testing.protocol import MAX_MESSAGE_BYTES
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES
from aggpipe.values.types import Document, brief, wrong_type

_VERSION: Final = "8.0.0"
_WIRE_VERSION: Final = 25
_SESSION_MINUTES: Final = 30


@command("hello", "isMaster", "ismaster", optional=None)
def hello(request: Request) -> Document:
    """A single server, so that drivers go looking for no other."""
    return {
        "isWritablePrimary" if "hello" in request.options else "ismaster": True,
        **({"helloOk": True} if request.options.get("helloOk") else {}),
        "maxBsonObjectSize": MAX_DOCUMENT_BYTES,
        "maxMessageSizeBytes": MAX_MESSAGE_BYTES,
        "maxWriteBatchSize": MAX_BATCH,
        "localTime": current_time(),
        "logicalSessionTimeoutMinutes": _SESSION_MINUTES,
        "connectionId": request.connection,
        "minWireVersion": 0,
        "maxWireVersion": _WIRE_VERSION,
        "readOnly": False,
    }


@command("ping", "refreshSessions", optional=None)
def ping(request: Request) -> Document:
    """Nothing to do: sessions never time out."""
    return {}


@command("buildInfo", "buildinfo", optional=None)
def build_info(request: Request) -> Document:
    """The version that it stands in for."""
    return {
        "version": _VERSION,
        "versionArray": [*map(int, _VERSION.split(".")), 0],
        "gitVersion": "aggpipe",
        "modules": [],
        "javascriptEngine": "quickjs",
        "bits": 64,
        "debug": False,
        "maxBsonObjectSize": MAX_DOCUMENT_BYTES,
    }


@command("serverStatus", optional=None)
def server_status(request: Request) -> Document:
    """What health checks read. It keeps no statistics."""
    return {
        "host": "localhost",
        "version": _VERSION,
        "process": "aggpipe",
        "pid": os.getpid(),
        "localTime": current_time(),
    }


@command("connectionStatus", optional=["showPrivileges"])
def connection_status(request: Request) -> Document:
    """There are no users."""
    return {"authInfo": {"authenticatedUsers": [], "authenticatedUserRoles": []}}


@command("listCommands")
def list_commands(request: Request) -> Document:
    """The commands that it has."""
    return {"commands": {name: {"adminOnly": c.admin_only} for name, c in sorted(COMMANDS.items())}}


@command("getParameter", optional=None, admin_only=True)
def get_parameter(request: Request) -> Document:
    """Those of its two parameters that are asked for."""
    known = {
        "featureCompatibilityVersion": {"version": "8.0"},
        "ttlMonitorSleepSecs": int(request.state.expiry_seconds),
    }
    asked = known if request.subject == "*" else request.options
    if not (found := {name: value for name, value in known.items() if name in asked}):
        raise AggregationError(INVALID_OPTIONS, f"the only parameters are {brief(list(known))}")
    return found


@command("setParameter", required=["ttlMonitorSleepSecs"], admin_only=True)
def set_parameter(request: Request) -> Document:
    """Lets a test of a TTL index wait for less than a minute."""
    state = request.state
    was, state.expiry_seconds = (
        state.expiry_seconds,
        count_in(request.options, "ttlMonitorSleepSecs"),
    )
    return {"was": int(was)}


@command("startSession")
def start_session(request: Request) -> Document:
    """A new identifier. Drivers usually make their own."""
    return {"id": {"id": uuid4()}, "timeoutMinutes": _SESSION_MINUTES}


@command("endSessions", "killSessions", "killAllSessions")
def end_sessions(request: Request) -> Document:
    """Aborts the transactions of some sessions, or of all."""
    if type(request.subject) is not list:
        raise wrong_type(14, "an array", request.subject, "the sessions")
    if "endSessions" not in request.options and not request.subject:
        request.state.sessions.end_all()
    for identifier in request.subject:
        request.state.sessions.end(identifier)
    return {}


def _transaction(request: Request) -> Transaction:
    if request.transaction is None:
        raise AggregationError(125, "this command must be run in a transaction")
    return request.transaction


@command("commitTransaction", optional=["recoveryToken"], in_transactions=True, admin_only=True)
def commit_transaction(request: Request) -> Document:
    """Shows its writes to everyone, all at once."""
    _transaction(request).commit()
    return {}


@command("abortTransaction", optional=["recoveryToken"], in_transactions=True, admin_only=True)
def abort_transaction(request: Request) -> Document:
    """Forgets its writes."""
    _transaction(request).abort()
    return {}
