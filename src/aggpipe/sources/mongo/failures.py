"""The kinds of error that a server gives, and what can be done about each."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Final, TypeVar

from pymongo.errors import BulkWriteError, ConnectionFailure, OperationFailure, PyMongoError

from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, UNKNOWN_FIELD, AggregationError

T = TypeVar("T")

TIMED_OUT: Final = 50
INTERRUPTED: Final = 11601
_UNAUTHORIZED: Final = 13
_ATLAS_ERROR: Final = 8000  # Atlas has one code for all that its small tiers refuse

# A server is shutting down, is no longer the primary, or cannot reach another.
RETRYABLE_CODES: Final = (6, 7, 89, 91, 134, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436)
# A cursor or an operation was lost, a signing key is not there yet, or shards are being moved.
_PASSING: Final = (43, 63, 64, 133, 150, 175, 202, 211, 234, 237, INTERRUPTED, 13388)
_PASSING_LABELS: Final = (
    "ResumableChangeStreamError",
    "RetryableWriteError",
    "TransientTransactionError",
    "UnknownTransactionCommitResult",
)

# An unknown command, stage, expression or accumulator; or one that is not supported, not in the
# Stable API, or not at the feature compatibility version. 303 to 305 are DocumentDB's.
_UNSUPPORTED: Final = (59, 115, 168, 224, 238, 303, 304, 305, 323, 15952, 15999, 31325, 40324)
VAGUE_CODES: Final = (BAD_VALUE, FAILED_TO_PARSE, UNKNOWN_FIELD, _ATLAS_ERROR)
_SAYS_UNSUPPORTED: Final = re.compile(
    r"(unknown|unrecognized) (top level |window )?(operator|function|field|argument|option)"
    r"|not (supported|implemented)|unsupported",
    re.IGNORECASE,
)


def server_code(error: BaseException) -> int | None:
    """The code of an error that a server gave, and not one that was raised here."""
    if not isinstance(error, OperationFailure) or isinstance(error, AggregationError):
        return None
    if isinstance(error, BulkWriteError) and not error.details["writeErrors"]:
        return int(error.details["writeConcernErrors"][0]["code"])
    return error.code


def server_message(error: PyMongoError) -> str:
    """What a server said, without the rest of its reply."""
    details = error.details if isinstance(error, OperationFailure) else None
    return str((details or {}).get("errmsg", error))


def is_forbidden(error: PyMongoError) -> bool:
    """Whether the user lacks a privilege."""
    return server_code(error) in (_UNAUTHORIZED, _ATLAS_ERROR)


def is_unsupported(error: PyMongoError) -> bool:
    """Whether a server lacks something that it was sent, or bars it for this client."""
    if (code := server_code(error)) in (*_UNSUPPORTED, _ATLAS_ERROR):
        return True
    return code in VAGUE_CODES and bool(_SAYS_UNSUPPORTED.search(server_message(error)))


def is_retryable(error: PyMongoError) -> bool:
    """Whether a dropped connection or a failover is the cause. A timeout has waited enough."""
    if isinstance(error, ConnectionFailure):
        return not error.timeout
    return server_code(error) in RETRYABLE_CODES


def will_pass(error: BaseException) -> bool:
    """Whether work that can start again is likely to succeed later."""
    if isinstance(error, ConnectionFailure) or server_code(error) in (*RETRYABLE_CODES, *_PASSING):
        return True
    return isinstance(error, PyMongoError) and any(map(error.has_error_label, _PASSING_LABELS))


class suppress_if:
    """Like `contextlib.suppress`, for the driver's errors that pass any of the tests."""

    def __init__(self, *tests: Callable[[PyMongoError], bool]) -> None:
        self._tests = tests

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, PyMongoError) and any(test(error) for test in self._tests)


def retried(call: Callable[[], T], done_if: int | None = None) -> T:
    """Makes a call that is safe to repeat once more after a failover, as the driver does a query.

    The driver retries no plain command, and its `list_collections` needs a primary. A second
    attempt that fails with the code `done_if` shows that the first took effect.
    """
    with suppress_if(is_retryable):
        return call()
    with suppress_if(lambda error: done_if is not None and server_code(error) == done_if):
        return call()
    return None  # type: ignore[return-value]
