"""Checks a command, runs it in its session, and turns what happens into a reply."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Final

from bson import Int64
from bson.raw_bson import RawBSONDocument

from aggpipe.deadline import check_deadline, steady_seconds
from aggpipe.errors import BAD_VALUE, INVALID_OPTIONS, AggregationError, did_you_mean
from aggpipe.plan.parsed import bounded_nesting
from aggpipe.sources.mongo.failures import RETRYABLE_CODES
from aggpipe.store.change_feed import FATAL, HISTORY_LOST, is_change_stream
from aggpipe.store.errors import NO_SUCH_TRANSACTION, NOT_IN_TRANSACTION, WRITE_CONFLICT
from aggpipe.store.oplog import as_timestamp
from aggpipe.store.transactions import Transaction
from aggpipe.testing import commands, fail_points  # noqa: F401  (the first fills COMMANDS)
from aggpipe.testing.code_names import CODE_NAMES
from aggpipe.testing.concerns import snapshot_time, write_concern_error
from aggpipe.testing.declare import COMMANDS, FOR_ANY_COMMAND, Command, Request
from aggpipe.testing.protocol import Message
from aggpipe.testing.stable_api import check_api
from aggpipe.testing.state import Connection, State
from aggpipe.values.canonical import canonical
from aggpipe.values.encoding import to_bson
from aggpipe.values.numbers import as_long
from aggpipe.values.specs import Options
from aggpipe.values.types import INT_MAX, Document, brief

INTERNAL_ERROR: Final = 1
_LOG: Final = logging.getLogger("aggpipe.testing")
_HANDSHAKE: Final = ("hello", "isMaster", "ismaster")
_UNREAD: Final = frozenset({"$clusterTime", "$readPreference", "lsid"})  # by the commands
_TRANSIENT: Final = frozenset({WRITE_CONFLICT, 24, 239, 246, 250, 267})
_RESUMABLE: Final = frozenset({*RETRYABLE_CODES, 63, 133, 150, 234, 13388})


def answers(state: State, message: Message, connection: Connection) -> Iterator[bytes]:
    """The reply to a message; or, for a cursor that is read to exhaustion, all its batches.

    Raises ConnectionAbortedError if a fail point says to close the connection.
    """
    while True:
        reply = _Exchange(state, message, connection).reply()
        goes_on = message.allows_more and "getMore" in message.command
        goes_on = goes_on and bool(reply["ok"] and reply.get("cursor", {}).get("id"))
        yield message.reply(reply, goes_on)
        if not goes_on:
            return


@lru_cache(maxsize=8)
def _times(now: int) -> Document:
    """What ends every reply of a replica set. Drivers keep sessions causal by it."""
    moment, signature = as_timestamp(now), {"hash": bytes(20), "keyId": Int64(0)}
    gossip = to_bson({"clusterTime": moment, "signature": signature})
    return {"$clusterTime": RawBSONDocument(gossip), "operationTime": moment}


def _failure(error: AggregationError) -> Document:
    return error.details | {"codeName": CODE_NAMES.get(error.code or 0, f"Location{error.code}")}


def _error_labels(command: Document, reply: Document, is_stream: bool) -> list[str]:
    """What tells a driver whether to try again, after an error or a write concern error."""
    code, unmet = reply.get("code"), reply.get("writeConcernError")
    is_ending = "commitTransaction" in command or "abortTransaction" in command
    is_lost = code == NO_SUCH_TRANSACTION and not unmet
    if "autocommit" in command and (
        is_lost or code in _TRANSIENT or (code in RETRYABLE_CODES and not is_ending)
    ):
        return ["TransientTransactionError"]
    may_retry = is_ending or ("txnNumber" in command and "autocommit" not in command)
    if may_retry and (code in RETRYABLE_CODES or (unmet and unmet.get("code") in RETRYABLE_CODES)):
        return ["RetryableWriteError"]
    if code in (FATAL, HISTORY_LOST):
        return ["NonResumableChangeStreamError"]
    return ["ResumableChangeStreamError"] if is_stream and code in _RESUMABLE else []


class _Exchange:
    """One command on its way to a reply."""

    _unmet: Document | None = None  # its write concern's error
    _fault: Options | None = None  # the data of the fail point that it has met
    _is_change_stream = False

    def __init__(self, state: State, message: Message, connection: Connection) -> None:
        self._state, self._message, self._connection = state, message, connection
        self._name = next(iter(message.command), "")

    def reply(self) -> Document:
        state, given = self._state, self._message.command
        started = steady_seconds() if state.profiler.levels else None
        try:
            with bounded_nesting():
                reply = self._run() | {"ok": 1.0}
        except AggregationError as error:
            extra = self._fault.document("errorExtraInfo") if self._fault else {}
            reply = extra | _failure(error)
        except ConnectionAbortedError:
            raise
        except Exception as error:  # the client must hear of it, and others must go on
            _LOG.exception("a fault in aggpipe")
            reply = _failure(AggregationError(INTERNAL_ERROR, f"a fault in aggpipe: {error!a}"))
        if self._unmet is not None:
            reply["writeConcernError"] = self._unmet
        if self._unmet is not None or not reply["ok"]:
            is_stream = self._is_change_stream or is_change_stream(given.get("pipeline"))
            labels = _error_labels(given, reply, is_stream)
            if labels := self._fault.get("errorLabels", labels) if self._fault else labels:
                reply["errorLabels"] = labels
        if started is not None and self._name not in _HANDSHAKE:
            millis = int(1000 * (steady_seconds() - started))
            state.profiler.record(given, reply, millis, self._connection.described())
        return reply | _times(state.oplog.time)

    def _command(self) -> Command:
        name = self._name
        if self._message.is_legacy and name not in _HANDSHAKE:
            raise AggregationError(352, "OP_QUERY is for the handshake only; use a newer driver")
        if name not in COMMANDS:
            reason = f"no such command: {brief(name)} in aggpipe's test server"
            raise AggregationError(59, reason + did_you_mean(name, COMMANDS))
        return COMMANDS[name]

    def _run(self) -> Document:
        state, name, given = self._state, self._name, self._message.command
        command = self._command()
        # A null option is an absent one.
        fields = canonical(
            {k: v for k, v in given.items() if k not in _UNREAD and (v is not None or k == name)}
        )
        generic = {key: value for key, value in fields.items() if key in FOR_ANY_COMMAND}
        common = Options(generic, name, {"$db": 40571}, generic)
        if common.text("$db") != "admin" and command.admin_only:
            raise AggregationError(13, f"{name} may only be run against the admin database")
        if "apiVersion" in common:
            check_api(name, command, fields)
        self._meet_fail_point(fields, after=False)
        state.expire()
        session = None if given.get("lsid") is None else state.sessions.named(given["lsid"])
        transaction = state.sessions.transaction_of(common, session)
        if transaction and not command.in_transactions:
            raise AggregationError(NOT_IN_TRANSACTION, f"cannot run {name} in a transaction")
        retried = session if command.writes and "txnNumber" in common and not transaction else None
        failed = True
        try:
            moment = self._check_concerns(command, common, transaction)
            if transaction and name != "commitTransaction":
                transaction.check_open()
            options = command.options(name, fields)
            request = Request(options, state, self._connection, session, transaction, moment)
            reply = (retried and retried.reply) or self._within_limit(command, request)
            if retried:
                retried.reply = reply
            failed = "writeErrors" in reply or bool(reply.get("nErrors"))
            return reply
        finally:
            if transaction and failed:
                transaction.abort()
            self._meet_fail_point(fields, after=True)

    def _within_limit(self, command: Command, request: Request) -> Document:
        millis = as_long(request.options.number("maxTimeMS", 0))
        if millis is None or not 0 <= millis <= INT_MAX:
            reason = f"maxTimeMS must be a whole number from 0 to {INT_MAX}"
            raise AggregationError(BAD_VALUE, reason)
        if self._name == "getMore":  # for which it says how long to wait
            self._is_change_stream = self._state.cursors.is_change_stream(request.subject)
        elif millis:
            with self._state.fail_points.time_limit(millis / 1000):
                reply = command.run(request)
                if not command.writes:  # a write that is done must not look failed
                    check_deadline()
                return reply
        return command.run(request)

    def _check_concerns(
        self, command: Command, common: Options, transaction: Transaction | None
    ) -> int | None:
        """Returns the time of a snapshot read."""
        given = self._message.command
        if "writeConcern" in common:
            if transaction and not self._name.endswith("Transaction"):
                reason = "writeConcern is not allowed within a multi-statement transaction"
                raise AggregationError(INVALID_OPTIONS, reason)
            if not command.writes:
                raise AggregationError(INVALID_OPTIONS, "Command does not support writeConcern")
            unmet = write_concern_error(common["writeConcern"])
            self._unmet = None if self._name == "aggregate" and not _has_output(given) else unmet
        if "readConcern" not in common:
            return None
        if transaction and "startTransaction" not in common:
            reason = "Only the first command in a transaction may specify a readConcern"
            raise AggregationError(INVALID_OPTIONS, reason)
        levels = command.read_levels
        if is_change_stream(given.get("pipeline")):
            levels = ("majority",)
        elif _has_output(given):
            levels = ("local", "available", "majority")
        if transaction and self._name in ("create", "createIndexes"):
            snapshot_time(common["readConcern"], ("local",), self._state.oplog.time)
        return snapshot_time(
            common["readConcern"], None if transaction else levels, self._state.oplog.time
        )

    def _meet_fail_point(self, fields: Document, after: bool) -> None:
        """A write concern error comes after the command has run, and any other fault before."""
        points = self._state.fail_points
        if data := points.fired(fail_points.COMMAND, partial(self._is_target, fields, after)):
            self._fault = data
            if after:
                self._unmet = data["writeConcernError"]
            else:
                points.inflict(data, fail_points.COMMAND)

    def _is_target(self, fields: Document, after: bool, data: Options) -> bool:
        name, application = self._name, self._connection.application_in(fields)
        namespace = f"{fields['$db']}.{fields.get('collection' if name == 'getMore' else name)}"
        effects = {"errorCode", "closeConnection", "blockConnection"}
        has_effect = "writeConcernError" in data if after else any(map(data.get, effects))
        return (
            has_effect
            and (COMMANDS[name].writes or not after)
            and name != "configureFailPoint"
            and any(each in COMMANDS[name].names for each in data.array("failCommands"))
            and data.get("appName", application) == application
            and data.get("namespace", namespace) == namespace
        )


def _has_output(command: Document) -> bool:
    match command.get("pipeline"):
        case [*_, {"$out": _} | {"$merge": _}]:
            return True
    return False
