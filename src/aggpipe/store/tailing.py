"""Results that go on as writes come: what change streams and tailable cursors share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from itertools import takewhile
from typing import Final

from aggpipe.deadline import steady_seconds
from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.runtime.interpreter import interpret
from aggpipe.store.filtering import scanned
from aggpipe.store.oplog import Oplog
from aggpipe.store.searching import Search
from aggpipe.values.canonical import exported
from aggpipe.values.types import Document

_POSITION_LOST, _PLAN_KILLED = 136, 175
CURSOR_NOT_FOUND: Final = 43


class Feed(ABC):
    """One thread at a time may read it."""

    is_alive = True  # more may come

    def __init__(self, oplog: Oplog) -> None:
        self.oplog = oplog

    @abstractmethod
    def poll(self) -> Document | None:
        """The next result, for the caller to keep, or None if there is none for now."""

    def next_within(self, seconds: float) -> Document | None:
        """The same, but waits for one."""
        oplog, end = self.oplog, steady_seconds() + seconds
        while True:
            seen = oplog.time
            if (found := self.poll()) is not None or not self.is_alive or steady_seconds() >= end:
                return found
            with oplog.lock:
                if oplog.is_closed:
                    raise AggregationError(CURSOR_NOT_FOUND, "cursor not found: it has been closed")
                if oplog.time == seen:
                    oplog.grown.wait(end - steady_seconds())


class Tail(Feed):
    """The matches in a capped collection, in the order of insertion."""

    def __init__(self, oplog: Oplog, search: Search, projection: Document) -> None:
        super().__init__(oplog)
        self._collection, self._run = search.collection, search.ctx.run
        self._match, self._projection = search.matching(), search.projection(projection)
        self._to_skip, self._to_give, self._row = search.skip, search.limit or -1, -1
        self._pending: deque[tuple[int, Document]] = deque()
        with oplog.lock:
            self._table = self._collection.table()
            if self._table.settings.kind != "collection":
                raise AggregationError(168, "a view or a time series cannot be tailed")
            if self._collection.exists() and not self._table.settings.cap:
                reason = "tailable cursor requested on non capped collection"
                raise AggregationError(BAD_VALUE, reason)
            self.is_alive = len(self._table) > 0

    def _read_on(self) -> None:
        with self.oplog.lock:
            if self._collection.storage.get(self._collection.name) is not self._table:
                raise AggregationError(_PLAN_KILLED, "collection dropped or renamed")
            if self._row >= 0 and not any(
                self._row in chunk.documents for chunk in self._table.chunks.values()
            ):
                reason = "the cursor's position in the capped collection has been deleted"
                raise AggregationError(_POSITION_LOST, reason)
            if not self._pending:
                unread = takewhile(lambda row: row > self._row, scanned(self._table, (), step=-1))
                self._pending.extendleft(self._table.items_at(unread))

    def poll(self) -> Document | None:
        self.is_alive &= self._to_give != 0
        while self.is_alive:
            self._read_on()
            if not self._pending:
                break
            self._row, document = self._pending.popleft()
            if any(interpret(self._match, [document], self._run)):
                self._to_skip -= 1
                if self._to_skip < 0:
                    self._to_give -= 1
                    return exported(interpret(self._projection, [document], self._run))[0]  # type: ignore[no-any-return]
        return None
