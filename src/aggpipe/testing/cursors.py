"""Results that clients read in batches."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Sized
from contextlib import nullcontext
from itertools import count
from typing import Final

from bson import Int64
from bson.raw_bson import RawBSONDocument

from aggpipe.deadline import seconds_left, steady_seconds
from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.store.change_feed import ChangeFeed
from aggpipe.store.errors import TOO_LARGE
from aggpipe.store.tailing import CURSOR_NOT_FOUND, Feed
from aggpipe.store.transactions import Transaction
from aggpipe.testing.fail_points import GET_MORE, FailPoints
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.types import LONG_MAX, Document

FIRST_BATCH: Final = 101
IDLE_SECONDS: Final = 600
_ELEMENT_BYTES: Final = 10  # a type, and a position as text
_AWAIT_SECONDS: Final = 1.0
# Shared, so that a cursor from before a reset is never taken for another.
_numbers: Final = count(1)


def encoded(document: Document) -> RawBSONDocument:
    """A result, which like any document may take 16 MB at most."""
    data = to_bson(document)
    if len(data) > MAX_DOCUMENT_BYTES:
        reason = f"BSONObj size: {len(data)} is invalid: a result may take 16 MB at most"
        raise AggregationError(TOO_LARGE, reason)
    return RawBSONDocument(data)


class Results:
    """What a cursor has yet to give. As on the server, it does not look past a full batch."""

    awaits = False  # a getMore waits for a result
    times_out = True
    session: object = None
    transaction: Transaction | None = None
    seconds = math.inf  # that are left of its `maxTimeMS`
    used_at = 0.0

    def __init__(self, documents: Iterable[Document], namespace: str, most: int = -1) -> None:
        """It is known to end after the `most` results, as after all of a list."""
        self.namespace, self.lock = namespace, threading.Lock()
        self._documents = iter(documents)
        self._most = len(documents) if isinstance(documents, Sized) else most
        self._held: RawBSONDocument | None = None  # it did not fit in the last batch
        self.has_ended = False
        self.facts: Document = {}  # for the reply's `cursor`

    def _next(self, patience: float) -> Document | None:
        found = next(self._documents, None)
        self.has_ended = found is None
        return found

    def take(self, most: int, patience: float = 0) -> list[RawBSONDocument]:
        batch: list[RawBSONDocument] = []
        nbytes = 0
        while len(batch) < most:
            if self._held is None:
                if (found := self._next(0 if batch else patience)) is None:
                    break
                self._held = encoded(found)
            nbytes += len(self._held.raw) + _ELEMENT_BYTES
            if batch and nbytes > MAX_DOCUMENT_BYTES:
                break
            batch.append(self._held)
            self._held = None
        self._most -= len(batch)
        self.has_ended |= self._most == 0
        return batch


class FeedResults(Results):
    """Those of a tailable cursor or a change stream."""

    def __init__(self, feed: Feed, namespace: str, awaits: bool) -> None:
        super().__init__(iter(()), namespace)
        self.feed, self.awaits = feed, awaits

    def _next(self, patience: float) -> Document | None:
        found = self.feed.next_within(patience)
        self.has_ended = found is None and not self.feed.is_alive
        return found

    def take(self, most: int, patience: float = 0) -> list[RawBSONDocument]:
        batch = super().take(most, patience)
        if isinstance(self.feed, ChangeFeed):
            token = self.feed.resume_token if self._held is None else batch[-1]["_id"]
            self.facts = {"postBatchResumeToken": token}
        return batch


class Cursors:
    """The open cursors. Forgetting one closes the pipeline behind it."""

    def __init__(self, fail_points: FailPoints) -> None:
        self.open: dict[int, Results] = {}
        self._fail_points = fail_points

    def first(self, results: Results, most: int, only: bool = False) -> Document:
        """The reply with a first batch. Unless it is the `only` one, the rest is kept."""
        batch, number = results.take(most), 0
        if not (only or results.has_ended):
            results.seconds = math.inf if isinstance(results, FeedResults) else seconds_left()
            results.used_at = steady_seconds()
            self.open[number := next(_numbers)] = results
        place = {"id": Int64(number), "ns": results.namespace}
        return {"cursor": {"firstBatch": batch, **results.facts, **place}}

    def for_reader(
        self, number: int, namespace: str, session: object, transaction: Transaction | None
    ) -> Results:
        """A cursor can be read only in the session and the transaction that opened it."""
        if (results := self.open.get(number)) is None:
            raise AggregationError(CURSOR_NOT_FOUND, f"cursor id {number} not found")
        if results.session is not session:
            code = 50736 if results.session is None else 50738 if session else 50737
            reason = f"Cannot run getMore on cursor {number}, which was created in another session"
            raise AggregationError(code, reason)
        if namespace != results.namespace:
            raise AggregationError(13, f"the cursor belongs to {results.namespace}")
        if transaction is not results.transaction:
            code = 50739 if results.transaction is None else 50741 if transaction else 50740
            where = (
                "in the transaction that opened it"
                if results.transaction
                else "outside transactions"
            )
            raise AggregationError(code, f"cursor id {number} can only be read {where}")
        return results

    def more(self, number: int, results: Results, most: int, patience: float | None) -> Document:
        """The reply with a later batch. If `most` is 0, that is as large as a reply may be."""
        points = self._fail_points
        if patience is not None and not results.awaits:
            reason = "cannot set maxTimeMS on getMore command for a non-awaitData cursor"
            raise AggregationError(BAD_VALUE, reason)
        patience = results.awaits * (_AWAIT_SECONDS if patience is None else patience)
        limit = points.time_limit(results.seconds) if results.seconds < math.inf else nullcontext()
        try:
            with results.lock, limit:
                if data := points.fired(GET_MORE):
                    points.inflict(data, GET_MORE)
                batch = results.take(most or LONG_MAX, patience)
                results.seconds, results.used_at = seconds_left(), steady_seconds()
        except AggregationError:
            self.kill(number)
            raise
        if results.has_ended:
            self.kill(number)
            number = 0
        place = {"id": Int64(number), "ns": results.namespace}
        return {"cursor": {"nextBatch": batch, **results.facts, **place}}

    def is_change_stream(self, number: object) -> bool:
        results = self.open.get(number) if type(number) is Int64 else None
        return isinstance(results, FeedResults) and isinstance(results.feed, ChangeFeed)

    def kill(self, number: int) -> bool:
        """Says whether it was open."""
        return self.open.pop(number, None) is not None

    def kill_idle(self) -> None:
        for number, results in self.open.copy().items():
            is_idle = steady_seconds() - results.used_at > IDLE_SECONDS
            if is_idle and results.times_out and not results.lock.locked():
                self.kill(number)
