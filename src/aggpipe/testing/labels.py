"""The `errorLabels` by which a driver decides what to try again."""

from __future__ import annotations

from typing import Final

from aggpipe.sources.mongo.failures import RETRYABLE_CODES
from aggpipe.store.change_feed import FATAL, HISTORY_LOST
from aggpipe.store.errors import NO_SUCH_TRANSACTION, WRITE_CONFLICT
from aggpipe.values.types import Document

_TRANSIENT: Final = frozenset({WRITE_CONFLICT, 24, 239, 246, 250, 267})
_RESUMABLE: Final = frozenset({*RETRYABLE_CODES, 63, 133, 150, 234, 13388})


def error_labels(command: Document, reply: Document, is_change_stream: bool) -> list[str]:
    """Those of a reply that has an error, or a write concern error."""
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
    return ["ResumableChangeStreamError"] if is_change_stream and code in _RESUMABLE else []
