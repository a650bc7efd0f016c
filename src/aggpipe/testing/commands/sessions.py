"""Sessions and transactions."""

from __future__ import annotations

from uuid import uuid4

from aggpipe.errors import AggregationError
from aggpipe.store.transactions import Transaction
from aggpipe.testing.declare import Request, command, write_command
from aggpipe.testing.sessions import SESSION_MINUTES
from aggpipe.values.types import Document


@command("startSession")
def start_session(request: Request) -> Document:
    """A new identifier. Drivers usually make their own."""
    return {"id": {"id": uuid4()}, "timeoutMinutes": SESSION_MINUTES}


@command("refreshSessions", stable=True)
def refresh_sessions(request: Request) -> Document:
    """Keeps sessions from timing out."""
    for identifier in request.options.array("refreshSessions"):
        request.state.sessions.named(identifier)
    return {}


@command("endSessions", stable=True)
@command("killSessions", "killAllSessions", "killAllSessionsByPattern")
def end_sessions(request: Request) -> Document:
    """Aborts the transactions of some sessions, or of all. A kill closes their cursors too."""
    state, name = request.state, next(iter(request.options))
    identifiers = request.options.array(name)
    if name.startswith("killAll") or (name == "killSessions" and not identifiers):
        identifiers = [session.described for session in state.sessions.active.copy().values()]
    ended = {id(session) for session in map(state.sessions.end, identifiers) if session}
    for number, results in state.cursors.open.copy().items() if name != "endSessions" else ():
        if id(results.session) in ended:
            state.cursors.kill(number)
    return {}


def _transaction(request: Request) -> Transaction:
    if request.transaction is None:
        raise AggregationError(125, "this command must be run in a transaction")
    return request.transaction


@write_command("commitTransaction", optional=["recoveryToken"], admin_only=True)
def commit_transaction(request: Request) -> Document:
    """Shows its writes to everyone, all at once."""
    transaction = _transaction(request)
    assert request.session
    with request.state.oplog.together(request.session.origin):
        transaction.commit()
    return {}


@write_command("abortTransaction", optional=["recoveryToken"], admin_only=True)
def abort_transaction(request: Request) -> Document:
    """Forgets its writes."""
    _transaction(request).abort()
    return {}
