"""Sessions: which transaction a command belongs to, and which write has been done already."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Final

from bson import Int64

from aggpipe.deadline import steady_seconds
from aggpipe.errors import INVALID_OPTIONS, TYPE_MISMATCH, AggregationError
from aggpipe.store.errors import NO_SUCH_TRANSACTION
from aggpipe.store.storage import Instance
from aggpipe.store.transactions import Transaction
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, wrong_type

SESSION_MINUTES: Final = 30
_NO_USER: Final = hashlib.sha256().digest()


@dataclass
class Session:
    """Its latest number is that of a transaction, or of a write that may be retried."""

    identifier: Value
    used_at: float = 0
    number: int = -1
    transaction: Transaction | None = None
    reply: Document | None = None  # to the write

    @property
    def described(self) -> Document:
        return {"id": self.identifier, "uid": _NO_USER}

    @property
    def origin(self) -> Document:
        """As the change events of its transaction name it."""
        return {"txnNumber": Int64(self.number), "lsid": self.described}


def _key(identifier: Value) -> Hashable:
    key = identifier.get("id") if type(identifier) is dict else None
    if not isinstance(key, Hashable) or key is None:
        raise wrong_type(
            TYPE_MISMATCH, "an object with a UUID as its 'id'", identifier, "a session"
        )
    return key


class Sessions:
    """Those that have been used and have not ended."""

    def __init__(self, instance: Instance, parameters: Mapping[str, int]) -> None:
        self._instance, self._parameters = instance, parameters
        self.active: dict[Hashable, Session] = {}

    def named(self, identifier: Value) -> Session:
        key = _key(identifier)
        session = self.active.get(key) or self.active.setdefault(key, Session(key))
        session.used_at = steady_seconds()
        return session

    def transaction_of(self, command: Options, session: Session | None) -> Transaction | None:
        """Starts one if the command says so. A later number aborts the session's earlier one."""
        is_inside = "autocommit" in command or "startTransaction" in command
        if not (is_inside or "txnNumber" in command):
            return None
        complete = "txnNumber" in command and (not is_inside or command.get("autocommit") is False)
        if session is None or not complete or not command.flag("startTransaction", True):
            reason = "a command in a transaction needs lsid, txnNumber and autocommit: false"
            raise AggregationError(INVALID_OPTIONS, reason)
        number = command.whole("txnNumber")
        with self._instance.lock:
            transaction, is_latest = session.transaction, number == session.number
            if number < session.number:
                reason = f"the session has gone on to transaction {session.number}"
                raise AggregationError(225, reason)
            if is_inside and "startTransaction" not in command:
                if transaction is None or not is_latest:
                    raise AggregationError(NO_SUCH_TRANSACTION, f"no transaction {number} began")
                return transaction
            if is_inside and is_latest and transaction is None:
                raise AggregationError(117, f"the number {number} is that of a retryable write")
            if transaction is not None:
                if is_latest and transaction.state != "aborted":
                    raise AggregationError(50911, f"transaction {number} has begun already")
                transaction.abort()
            session.number, session.reply = number, session.reply if is_latest else None
            lifetime = self._parameters["transactionLifetimeLimitSeconds"]
            session.transaction = Transaction(self._instance, lifetime) if is_inside else None
            return session.transaction

    def end(self, identifier: Value) -> Session | None:
        """Forgets a session, and aborts its open transaction."""
        with self._instance.lock:
            if (session := self.active.pop(_key(identifier), None)) and session.transaction:
                session.transaction.abort()
            return session

    def end_all(self, idle_minutes: int = 0) -> None:
        """The same for every session, or for those that have been idle for so long."""
        for session in self.active.copy().values():
            if steady_seconds() - session.used_at >= 60 * idle_minutes:
                self.end(session.described)
