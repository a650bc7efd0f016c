"""Checks a command, runs it in its transaction, and turns what happens into a reply."""

from __future__ import annotations

import logging
import math
from typing import Final

from aggpipe.errors import INVALID_OPTIONS, NOT_SUPPORTED, AggregationError, did_you_mean
from aggpipe.plan.parsed import bounded_nesting
from aggpipe.store.errors import NO_SUCH_TRANSACTION, NOT_IN_TRANSACTION, WRITE_CONFLICT
from aggpipe.store.options import count_in
from aggpipe.store.transactions import Transaction, waiting_at_most
from aggpipe.testing import commands  # noqa: F401  (it fills COMMANDS)
from aggpipe.testing.code_names import CODE_NAMES
from aggpipe.testing.declare import COMMANDS, Command, Request
from aggpipe.testing.protocol import Message
from aggpipe.testing.sessions import ALREADY_COMMITTED
from aggpipe.testing.state import State
from aggpipe.values.canonical import canonical
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, brief

INTERNAL_ERROR: Final = 1
_LOG: Final = logging.getLogger("aggpipe.testing")
_HANDSHAKE: Final = ("hello", "isMaster", "ismaster")
_FOR_ANY_COMMAND: Final = (
    *("$db", "$clusterTime", "$readPreference", "readConcern", "writeConcern", "comment"),
    *("lsid", "txnNumber", "autocommit", "startTransaction", "maxTimeMS"),
    *("apiVersion", "apiStrict", "apiDeprecationErrors"),
)
_READ_LEVELS: Final = ("local", "majority", "snapshot", "available", "linearizable")


def answer(state: State, message: Message, connection: int) -> bytes:
    """The reply to a message, whatever happens."""
    try:
        with bounded_nesting():
            return message.reply(_run(state, message, connection) | {"ok": 1.0})
    except AggregationError as error:
        return message.reply(_failure(error))
    except Exception as error:  # the client must hear of it, and others must go on
        _LOG.exception("a fault in aggpipe")
        reason = f"a fault in aggpipe: {error!a}"
        return message.reply(_failure(AggregationError(INTERNAL_ERROR, reason)))


def _failure(error: AggregationError) -> Document:
    reply = error.details | {"codeName": CODE_NAMES.get(error.code or 0, f"Location{error.code}")}
    if error.code in (WRITE_CONFLICT, NO_SUCH_TRANSACTION):
        reply["errorLabels"] = ["TransientTransactionError"]
    return reply


def _run(state: State, message: Message, connection: int) -> Document:
    name = next(iter(message.command), "")
    if message.is_legacy and name not in _HANDSHAKE:
        raise AggregationError(352, "OP_QUERY is for the handshake only; use a newer driver")
    if name not in COMMANDS:
        reason = f"no such command: {brief(name)} in aggpipe's test server"
        raise AggregationError(59, reason + did_you_mean(name, COMMANDS))
    command = COMMANDS[name]
    # A null option is an absent one.
    fields = {k: v for k, v in canonical(message.command).items() if v is not None or k == name}
    generic = {key: fields[key] for key in _FOR_ANY_COMMAND if key in fields}
    common = Options(generic, name, {"$db": 40571}, _FOR_ANY_COMMAND)
    if common.text("$db") != "admin" and command.admin_only:
        raise AggregationError(13, f"{name} may only be run against the admin database")
    state.expire()
    transaction = state.sessions.transaction_of(common)
    if transaction and not command.in_transactions:
        raise AggregationError(NOT_IN_TRANSACTION, f"cannot run {name} in a transaction")
    failed = True
    try:
        if transaction and name != "commitTransaction":
            _check_open(transaction)
        if transaction and "writeConcern" in common and not name.endswith("Transaction"):
            raise AggregationError(INVALID_OPTIONS, "only a transaction's end has a writeConcern")
        _check_read_concern(common, transaction)
        request = Request(_options(name, command, fields), state, transaction, connection)
        with waiting_at_most(count_in(common, "maxTimeMS") / 1000 or math.inf):
            reply = command.run(request)
        failed = "writeErrors" in reply or bool(reply.get("nErrors"))
        return reply
    finally:
        if transaction and failed:
            transaction.abort()


def _options(name: str, command: Command, fields: Document) -> Options:
    for option in command.unbuilt:
        if fields.get(option) not in (None, False, {}):
            reason = f"aggpipe's test server does not have the option {option!r} of {name}"
            raise AggregationError(NOT_SUPPORTED, reason)
    known = fields if command.optional is None else command.optional
    return Options(
        fields, name, command.required, (name, *known, *command.unbuilt, *_FOR_ANY_COMMAND)
    )


def _check_open(transaction: Transaction) -> None:
    if transaction.state == "committed":
        raise AggregationError(ALREADY_COMMITTED, "the transaction has been committed")
    if not transaction.is_open():
        raise AggregationError(NO_SUCH_TRANSACTION, "the transaction has been aborted")


def _check_read_concern(common: Options, transaction: Transaction | None) -> None:
    """With one copy of the data, every level is met; but the past is not kept."""
    if "readConcern" not in common:
        return
    if transaction and "startTransaction" not in common:
        raise AggregationError(
            INVALID_OPTIONS, "only a transaction's first command has a readConcern"
        )
    times = ("afterClusterTime", "atClusterTime")
    concern = Options(common["readConcern"], "'readConcern'", (), ("level", *times))
    level = concern.choice("level", _READ_LEVELS, "local")
    if transaction and level in ("available", "linearizable"):
        raise AggregationError(INVALID_OPTIONS, f"a transaction cannot read at the level {level!r}")
    if "atClusterTime" in concern or (level == "snapshot" and not transaction):
        reason = "aggpipe's test server has snapshot reads only in transactions"
        raise AggregationError(NOT_SUPPORTED, reason)
