"""What `watch` takes and gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, Literal, Self

from bson import Timestamp

from aggpipe.runtime.config import CollationLike
from aggpipe.store.change_feed import ChangeFeed
from aggpipe.store.methods.keywords import CallOptions, check_keywords
from aggpipe.store.oplog import Oplog
from aggpipe.values.canonical import canonical
from aggpipe.values.types import Document

_POLL_SECONDS: Final = 0.25  # after which a waiting loop sees that another thread has closed it


class WatchOptions(CallOptions, total=False):
    """The keywords of `watch`, which pymongo's manual describes."""

    full_document: Literal["default", "updateLookup", "whenAvailable", "required"] | None
    full_document_before_change: Literal["off", "whenAvailable", "required"] | None
    resume_after: Mapping[str, Any] | None
    start_after: Mapping[str, Any] | None
    start_at_operation_time: Timestamp | None
    show_expanded_events: bool | None
    collation: CollationLike | None
    max_await_time_ms: int | None
    """How long `try_next` waits for an event. By default it does not wait."""
    batch_size: int | None
    """Changes nothing."""


_OF_THE_STAGE: Final = {
    "full_document": "fullDocument",
    "full_document_before_change": "fullDocumentBeforeChange",
    "resume_after": "resumeAfter",
    "start_after": "startAfter",
    "start_at_operation_time": "startAtOperationTime",
    "show_expanded_events": "showExpandedEvents",
}


class ChangeStream(Iterator[Document]):
    """The change events that `watch` gives, as pymongo's class of this name does.

    A loop over it waits for each event, and ends once the stream is closed or invalidated.

    Raises:
        AggregationError: If the pipeline fails, an image that is required is missing, or the
            stream has fallen more than 128 MB behind.

    >>> import aggpipe
    >>> stock = aggpipe.Database().stock
    >>> with stock.watch() as stream:
    ...     _ = stock.insert_one({"_id": "tea"})
    ...     next(stream)["operationType"], stream.try_next()
    ('insert', None)
    """

    def __init__(
        self,
        oplog: Oplog,
        database: str,
        name: str | None,
        pipeline: Sequence[Mapping[str, Any]] | None,
        options: Mapping[str, Any],
    ) -> None:
        check_keywords(options, WatchOptions)
        spec = {new: options[old] for old, new in _OF_THE_STAGE.items() if old in options}
        stages = canonical([{"$changeStream": spec}, *(pipeline or ())])
        self._feed = ChangeFeed(oplog, database, name, stages, options.get("collation"))
        self._patience = (options.get("max_await_time_ms") or 0) / 1000

    @property
    def alive(self) -> bool:
        """Whether more events may come."""
        return self._feed.is_alive

    @property
    def resume_token(self) -> Document:
        """For `resume_after` or `start_after`, to carry on from here."""
        return self._feed.resume_token

    def try_next(self) -> Document | None:
        """The next event, or None if none has come within `max_await_time_ms`."""
        return self._feed.next_within(self._patience)

    def next(self) -> Document:
        """Waits for the next event. Raises StopIteration once the stream has ended."""
        while self.alive:
            if (event := self._feed.next_within(_POLL_SECONDS)) is not None:
                return event
        raise StopIteration

    __next__ = next

    def close(self) -> None:
        """Ends the stream. Any thread may do so."""
        self._feed.is_alive = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
