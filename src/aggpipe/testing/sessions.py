"""Which transaction a command belongs to."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Final

from aggpipe.errors import INVALID_OPTIONS, AggregationError
from aggpipe.store.errors import NO_SUCH_TRANSACTION
from aggpipe.store.storage import Instance
from aggpipe.store.transactions import Transaction
from aggpipe.values.order import BINARY
from aggpipe.values.specs import Options
from aggpipe.values.types import Value

ALREADY_COMMITTED: Final = 256


class Sessions:
    """The latest transaction of each session. A session holds nothing else."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._latest: dict[Hashable, tuple[int, Transaction]] = {}

    def transaction_of(self, command: Options) -> Transaction | None:
        """Starts one if the command says so. An earlier one of that session is then aborted."""
        if not command.keys() & {"autocommit", "startTransaction"}:
            return None
        complete = command.keys() >= {"lsid", "txnNumber"} and command.get("autocommit") is False
        if not complete or not command.flag("startTransaction", True):
            reason = "a command in a transaction needs lsid, txnNumber and autocommit: false"
            raise AggregationError(INVALID_OPTIONS, reason)
        session, number = BINARY.key(command.document("lsid")), command.whole("txnNumber")
        with self._instance.lock:
            latest, transaction = self._latest.get(session, (-1, None))
            if number < latest:
                raise AggregationError(225, f"the session has gone on to transaction {latest}")
            if "startTransaction" not in command:
                if transaction is None or number != latest:
                    raise AggregationError(NO_SUCH_TRANSACTION, f"no transaction {number} began")
                return transaction
            if transaction is not None:
                if number == latest and transaction.state != "aborted":
                    raise AggregationError(50911, f"transaction {number} has begun already")
                transaction.abort()
            self._latest[session] = number, (transaction := Transaction(self._instance))
            return transaction

    def end(self, identifier: Value) -> None:
        """Forgets a session, and aborts its open transaction."""
        with self._instance.lock:
            if latest := self._latest.pop(BINARY.key(identifier), None):
                latest[1].abort()

    def end_all(self) -> None:
        """The same for every session."""
        with self._instance.lock:
            while self._latest:
                self._latest.popitem()[1][1].abort()
