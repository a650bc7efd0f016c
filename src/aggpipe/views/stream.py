"""The history of a collection on a replica set or a sharded cluster: snapshots, and its stream."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, groupby
from typing import Any, Final, cast

from bson import Timestamp
from pymongo.change_stream import CollectionChangeStream
from pymongo.collection import Collection
from pymongo.errors import OperationFailure, PyMongoError

from aggpipe.columns.base import DECODED, Column, ObjectColumn
from aggpipe.runtime.stage import RequiredFields
from aggpipe.sources.mongo.failures import is_forbidden, is_unsupported, server_code
from aggpipe.sources.mongo.projection import outermost
from aggpipe.values.canonical import canonical
from aggpipe.values.collation import order_for
from aggpipe.values.encoding import DECODING, identical
from aggpipe.values.order import BINARY
from aggpipe.values.size import deep_size
from aggpipe.values.types import MISSING, Document, Value
from aggpipe.views import pre_images
from aggpipe.views.backend import Commit, History, NetChange, SnapshotExpired
from aggpipe.views.state import Outdated

MAX_STEP_CHANGES = 10_000
MAX_STEP_BYTES: Final = 32 << 20

_OLD, _NEW = "fullDocumentBeforeChange", "fullDocument"
_IMAGES_NEEDED: Final = {
    "insert": [_NEW],
    "update": [_OLD, _NEW],
    "replace": [_OLD, _NEW],
    "delete": [_OLD],
}
_IDLE_SECONDS: Final = 10  # how often a checkpoint moves on although nothing has changed
_MAX_BATCH_ROWS: Final = 4096
_HISTORY_LOST: Final = (136, 260, 280, 286)
_TOO_LARGE: Final = 10334
_SNAPSHOT_LOST: Final = (43, 175, 239, 246, 272)


def needed_fields(needs: RequiredFields) -> Document | None:
    """A projection of whole top-level fields, or None if all are needed."""
    paths = outermost(path[:1] for path in needs.paths)
    return None if () in paths else {"_id": 1} | {name: 1 for (name,) in paths}


class _Feed:
    """An open change stream, and the net changes that it has given since a checkpoint."""

    def __init__(
        self, source: Collection[Any], since: Document, needs: RequiredFields, splits: bool
    ) -> None:
        self.since, self.reached, self.needs = since, since, needs
        self.changes: list[NetChange] = []
        self.complete: Timestamp | None = None  # no event up to this time is still to come
        self._latest: dict[Hashable, int] = {}  # the last change of each document
        self._nbytes = 0
        self._held: Document | None = None  # an event that came too early
        self._is_sharded = source.database.client.is_mongos
        fields = needed_fields(needs)
        shown = dict.fromkeys(["operationType", "clusterTime", "documentKey"], 1)
        images = dict.fromkeys([_OLD, _NEW], fields or 1)
        self._stream: CollectionChangeStream[Any] = source.watch(
            [{"$project": shown | images}, *([{"$changeStreamSplitLargeEvent": {}}] * splits)],
            full_document="whenAvailable",
            full_document_before_change="whenAvailable",
            max_await_time_ms=1,
            resume_after=since.get("token"),
            # Not one tick later: the stream would claim to have reached that before it came.
            start_at_operation_time=None if "token" in since else since["time"],
        )

    @property
    def is_full(self) -> bool:
        return len(self.changes) >= MAX_STEP_CHANGES or self._nbytes >= MAX_STEP_BYTES

    def has_all(self, until: Timestamp) -> bool:
        return self.complete is not None and self.complete >= until

    def poll(self, until: Timestamp | None) -> None:
        """Takes in events until it is full, comes to a later one, or finds no more for now."""
        while not self.is_full:
            event, self._held = self._held or self._next(), None
            if event is None:
                data = cast(Document, self._stream.resume_token)["_data"]
                position = Timestamp(int(data[2:10], 16), int(data[10:18], 16))
                # A router may still hold back the events of the very time that it reports.
                self.complete = _before(position) if self._is_sharded else position
                return
            if until is not None and event["clusterTime"] > until:
                self._held, self.complete = event, until
                return
            if "token" in self.since or event["clusterTime"] > self.since["time"]:
                self._take_in(event)

    def _next(self) -> Document | None:
        event: Document | None = self._stream.try_next()
        while event and (part := event.get("splitEvent")) and part["fragment"] < part["of"]:
            event |= self._stream.next()
        return event

    def _take_in(self, event: Document) -> None:
        if (images := _IMAGES_NEEDED.get(event["operationType"])) is None:
            raise Outdated("its source has been dropped or renamed")
        if not all(map(event.get, images)):
            raise Outdated("the server has no pre-image of a change to its source")
        position, old, new = canonical([event["documentKey"]["_id"], *map(event.get, (_OLD, _NEW))])
        change, identity = NetChange(position, old, new), BINARY.identity(position)
        # Two shards may hold the same `_id`, so a change must start where the last one ended.
        last = self._latest.get(identity)
        if last is not None and identical(self.changes[last].new, old):
            self.changes[last] = change._replace(old=self.changes[last].old)
        else:
            self._latest[identity] = len(self.changes)
            self.changes.append(change)
            self._nbytes += deep_size([old, new])
        self.reached = {"time": event["clusterTime"], "token": event["_id"]}

    def committed(self, checkpoint: Document) -> None:
        self.since = self.reached = checkpoint
        self.changes, self._latest, self._nbytes = [], {}, 0

    def close(self) -> None:
        with suppress(PyMongoError):
            self._stream.close()


def _before(moment: Timestamp) -> Timestamp:
    if moment.inc:
        return Timestamp(moment.time, moment.inc - 1)
    return Timestamp(moment.time - 1, 2**32 - 1)


class StreamHistory(History):
    """A document's position is its `_id`."""

    name, needs_pre_images = "stream", True

    def __init__(self, source: Collection[Any], last_write: Callable[[], Timestamp]) -> None:
        self._source, self._last_write = source, last_write
        self._feed: _Feed | None = None
        self.options: Document = {}  # of the source, as they were last seen
        self.refused: str | None = None  # why it cannot be used after all
        self._splits = True  # large events; the Stable API and early 6.0 servers cannot

    def prepare(self, waits: bool) -> str | None:
        return None if pre_images.are_on(self.options) else pre_images.turn_on(self._source, waits)

    def now(self, to_scan: bool) -> Document:
        return {"time": self._last_write()}

    def steps(self, since: Document, until: Document, needs: RequiredFields) -> Iterator[Commit]:
        goal = until["time"]
        if since["time"] > goal or since == until:
            return
        try:
            feed = self._feed_from(since, needs)
            while not self._fill(feed, goal):
                yield Commit(feed.changes, feed.reached, is_current=False)
                feed.committed(feed.reached)
            is_due = "token" in feed.since or goal.time - feed.since["time"].time >= _IDLE_SECONDS
            if feed.changes or is_due:
                yield Commit(feed.changes, until)
                feed.committed(until)
        except BaseException as error:
            self.close()
            if isinstance(error, OperationFailure) and error.code in _HISTORY_LOST:
                raise Outdated("the server no longer has the history of its source") from None
            if server_code(error) == _TOO_LARGE and not self._splits:
                raise Outdated("a change to its source is too large for the stream") from None
            self._check_supported(error, "a change stream")
            raise

    def _check_supported(self, error: BaseException, what: str) -> None:
        if (
            isinstance(error, OperationFailure)
            and is_unsupported(error)
            and not is_forbidden(error)
        ):
            self.refused = f"the server refuses {what} (code {error.code})"
            raise Outdated(self.refused) from None

    def _feed_from(self, since: Document, needs: RequiredFields) -> _Feed:
        if not self._feed or (self._feed.since, self._feed.needs) != (since, needs):
            self.close()
            try:
                self._feed = _Feed(self._source, since, needs, self._splits)
            except OperationFailure as error:
                if not (self._splits and is_unsupported(error)):
                    raise
                self._feed, self._splits = _Feed(self._source, since, needs, splits=False), False
        return self._feed

    def _fill(self, feed: _Feed, goal: Timestamp) -> bool:
        """Reads until the feed is full or has reached the goal, and says if it was the latter."""
        pause = 0.0
        while not (feed.has_all(goal) or feed.is_full):
            if pause:
                self._nudge()
                time.sleep(pause)
            feed.poll(goal)
            pause = min(0.1, 2 * pause or 0.001)
        return feed.has_all(goal)

    def _nudge(self) -> None:
        """A router waits for word from every shard, which an idle one gives every ten seconds."""
        if (client := self._source.database.client).is_mongos:
            with suppress(OperationFailure):
                client.admin.command("appendOplogNote", data={"aggpipe": "refresh"})

    def read_ahead(self, since: Document, needs: RequiredFields) -> None:
        try:
            self._feed_from(since, needs).poll(None)
        except (Outdated, PyMongoError):  # the next refresh will meet it again
            self.close()

    def scan(
        self, moment: Document, after: Value, needs: RequiredFields, size: int
    ) -> Iterator[tuple[Column, Sequence[Value]]]:
        source, identity = self._source, order_for(self.options.get("collation")).identity
        command = {
            "find": source.name,
            "projection": needed_fields(needs) or {},
            "sort": {"_id": 1},
            "hint": {"_id": 1},
            "readConcern": {"level": "snapshot", "atClusterTime": moment["time"]},
            # A plain `$gte` would skip other types, and the Stable API has no `min`.
            "filter": {}
            if after is MISSING
            else {"$expr": {"$gte": ["$_id", {"$literal": after}]}},
        }
        try:
            with source.database.cursor_command(command, codec_options=DECODING) as cursor:
                runs = groupby(cursor, lambda document: identity(canonical(document["_id"])))
                unread = dropwhile(lambda run: run[0] == identity(after), runs)
                for documents in _batches((list(run) for _, run in unread), size):
                    batch = ObjectColumn(documents, DECODED)
                    yield batch, batch.field("_id").values()
        except OperationFailure as error:
            if error.code in _SNAPSHOT_LOST:
                raise SnapshotExpired from error
            self._check_supported(error, "to read a snapshot")
            raise

    def close(self) -> None:
        """Lets go of the stream, and of what has been read ahead."""
        if self._feed:
            self._feed.close()
        self._feed = None


def _batches(runs: Iterator[list[Document]], size: int) -> Iterator[list[Document]]:
    """Whole runs of documents with equal `_id`s, so that a scan can resume after any batch."""
    batch: list[Document] = []
    most = min(size, _MAX_BATCH_ROWS)
    for run in runs:
        if not batch:
            size = min(most, MAX_STEP_BYTES // deep_size(run))
        batch += run
        if len(batch) >= size:
            yield batch
            batch = []
    if batch:
        yield batch
