"""A `$changeStream` pipeline over the oplog, and its resume tokens."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from typing import Final

from bson import Timestamp

from aggpipe.deadline import check_deadline
from aggpipe.errors import FAILED_TO_PARSE, INVALID_NAMESPACE, INVALID_OPTIONS, AggregationError
from aggpipe.expressions.env import NOW
from aggpipe.plan.parsed import scope_for
from aggpipe.runtime.config import DEFAULT_CONFIG
from aggpipe.runtime.context import Run
from aggpipe.runtime.interpreter import interpret
from aggpipe.stages.parser import parse_pipeline, stage_name
from aggpipe.store.events import Detail, events_of, stamped_event, with_images
from aggpipe.store.oplog import LAST, Entry, Oplog, Position, as_number
from aggpipe.store.storage import INTERNAL_DATABASES
from aggpipe.store.tailing import Feed
from aggpipe.values.canonical import export
from aggpipe.values.dates import current_time
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, brief, wrong_type
from aggpipe.versions import Version

FATAL, HISTORY_LOST = 280, 286
_ILLEGAL: Final = 20
_SPLIT: Final = "$changeStreamSplitLargeEvent"
_STAGES: Final = frozenset(
    {
        "$match",
        "$project",
        "$addFields",
        "$set",
        "$unset",
        "$replaceRoot",
        "$replaceWith",
        "$redact",
    }
)
_STARTS: Final = ("resumeAfter", "startAfter", "startAtOperationTime")
_OTHERS: Final = ("allChangesForCluster", "showExpandedEvents", "showSystemEvents")
_IMAGES: Final = ("whenAvailable", "required")
# A token ends with the number of an event within its entry, and of a fragment within that.
_WHOLE, _ALL_EVENTS, _INVALIDATION = 0xFF, 0xFE, 0xFF
_FRAGMENT_BYTES: Final = MAX_DOCUMENT_BYTES - 1024


def _token(position: Position, event: int, fragment: int = _WHOLE) -> str:
    """Tokens sort as text, and start with their time, as the server's do."""
    return f"82{position[0]:016X}{position[1]:08X}{event:02X}{fragment:02X}"


def _read_token(token: Value) -> tuple[str, Position]:
    if type(data := token.get("_data")) is not str:
        raise AggregationError(40647, f"Bad resume token: {brief(token)}")
    if not re.fullmatch("82[0-9A-F]{28}", data):
        code = 50811 if re.fullmatch("([0-9A-Fa-f]{2})+", data) else FAILED_TO_PARSE
        raise AggregationError(code, f"Bad resume token: {brief(data)} is not from this server")
    return data, (int(data[2:18], 16), int(data[18:26], 16))


def _fragments(event: Document) -> list[Document]:
    """The event's fields, shared out among as few documents as the size limit allows."""
    parts: list[Document] = []
    room = 0
    for name, value in event.items():
        if (size := len(to_bson({name: value}))) > room:
            parts.append({})
            room = _FRAGMENT_BYTES
        parts[-1][name], room = value, room - size
    if len(parts) == 1:
        return parts
    return [{"splitEvent": {"fragment": n, "of": len(parts)}} | p for n, p in enumerate(parts, 1)]


def is_change_stream(pipeline: Value) -> bool:
    first = pipeline[0] if type(pipeline) is list and pipeline else None
    return type(first) is dict and list(first) == ["$changeStream"]


class ChangeFeed(Feed):
    """The events of a collection, of a database if `name` is None, or of all databases."""

    def __init__(
        self,
        oplog: Oplog,
        database: str,
        name: str | None,
        pipeline: list[Value],
        collation: object = None,
        let: Document | None = None,
    ) -> None:
        super().__init__(oplog)
        with oplog.lock:  # first, since a write may overtake the parsing and its imports
            asked_at = oplog.time
        known = ("fullDocument", "fullDocumentBeforeChange", *_STARTS, *_OTHERS)
        options = Options(
            pipeline[0]["$changeStream"], "$changeStream", (), known, not_object=6188500
        )
        self._detail = Detail(
            options.choice("fullDocument", ("default", "updateLookup", *_IMAGES), "default"),
            options.choice("fullDocumentBeforeChange", ("off", *_IMAGES), "off"),
            options.flag("showExpandedEvents"),
        )
        self._choose_scope(database, name, options.flag("allChangesForCluster"))
        self._parse(pipeline[1:], collation, let, oplog.databases[database].version)
        self._pending: deque[tuple[str, Document | None]] = deque()
        self._token, self._position = self._start(options, asked_at)
        self._next_entry()  # to refuse a start that is too long ago

    @property
    def resume_token(self) -> Document:
        """From here a new stream gives just the events that this one has yet to give."""
        return {"_data": self._token}

    def _choose_scope(self, database: str, name: str | None, is_global: bool) -> None:
        if is_global and (database, name) != ("admin", None):
            reason = "allChangesForCluster is for the 'admin' database, with no collection name"
            raise AggregationError(INVALID_OPTIONS, reason)
        if not is_global and (database in INTERNAL_DATABASES or str(name).startswith("system.")):
            reason = f"$changeStream may not be opened on the internal {name or database}"
            raise AggregationError(INVALID_NAMESPACE, reason)
        with self.oplog.lock:
            table = self.oplog.databases[database].get(name or "")
        if table is not None and (kind := table.settings.kind) != "collection":
            raise AggregationError(166, f"{table.namespace} is a {kind}, not a collection")
        self._scope = {} if is_global else {"db": database} | ({"coll": name} if name else {})

    def _parse(
        self, specs: list[Value], collation: object, let: Document | None, version: Version
    ) -> None:
        self._splits = specs[-1:] == [{_SPLIT: {}}]
        specs = specs[: len(specs) - self._splits]
        for name in map(stage_name, specs):
            if name == _SPLIT:
                raise AggregationError(7182802, f"{name} must be the last stage in the pipeline")
            if name not in _STAGES:
                reason = f"{name} is not permitted in a $changeStream pipeline"
                raise AggregationError(_ILLEGAL, reason)
        now = current_time()
        stages = parse_pipeline(specs, scope_for(let, collation, now, version))
        self._stages, self._run = stages, Run(DEFAULT_CONFIG, None, {NOW: now})

    def _start(self, options: Options, asked_at: int) -> tuple[str, Position]:
        """The token of all that is past, and the position after which entries are read."""
        if len(given := [name for name in _STARTS if name in options]) > 1:
            code = 40674 if "startAtOperationTime" in given else 50865
            raise AggregationError(code, f"Only one of {' and '.join(given)} is allowed")
        if not given:
            return _token(position := (asked_at, LAST), _ALL_EVENTS), position
        if given == ["startAtOperationTime"]:
            if type(moment := options[given[0]]) is not Timestamp:
                raise wrong_type(14, "a timestamp", moment, repr(given[0]))
            return _token(position := (as_number(moment), 0), _ALL_EVENTS), position
        token, position = _read_token(options.document(given[0]))
        if token == _token(position, _INVALIDATION) and given == ["resumeAfter"]:
            reason = "'resumeAfter' is not allowed from an invalidate event; use 'startAfter'"
            raise AggregationError(260, reason)
        return token, (position[0], position[1] - 1)

    def _next_entry(self) -> Entry | None:
        with self.oplog.lock:
            if self._position < self.oplog.lost:
                reason = "the resume point may no longer be in the oplog"
                raise AggregationError(HISTORY_LOST, reason)
            return next(self.oplog.after(self._position), None)

    def _covers(self, place: Document | None) -> bool:
        if not place or place["db"] in INTERNAL_DATABASES:
            return False
        is_hidden = place.get("coll", "").startswith("system.")
        return not is_hidden and self._scope.items() <= place.items()

    def _is_ended_by(self, event: Document) -> bool:
        endings = ("drop", "rename") if "coll" in self._scope else ("dropDatabase",)
        return bool(self._scope) and event["operationType"] in endings

    def _outputs(self, entry: Entry) -> Iterator[tuple[str, Document | None]]:
        """Each event's token, with its result unless the pipeline drops that."""
        place = {"db": entry.change.database, "coll": entry.change.collection}
        is_series = entry.table is not None and entry.table.settings.kind == "timeseries"
        is_near = not is_series and (entry.table is None or self._covers(place))
        for number, event in enumerate(events_of(entry, self._detail) if is_near else ()):
            if self._covers(event["ns"]) or self._covers(event.get("to")):
                yield from self._results(event, entry, number)
                if self._is_ended_by(event):
                    yield from self._results(
                        stamped_event(entry, "invalidate"), entry, _INVALIDATION
                    )

    def _results(
        self, event: Document, entry: Entry, number: int
    ) -> Iterator[tuple[str, Document | None]]:
        if (token := _token(entry.position, number)) <= self._token:
            return
        event = with_images({"_id": {"_data": token}} | event, entry, self._detail, self.oplog)
        if (result := next(interpret(self._stages, [event], self._run), None)) is None:
            yield token, None
            return
        if (result := export(result)).get("_id") != event["_id"]:
            reason = "a change stream's pipeline may not modify an event's _id, its resume token"
            raise AggregationError(FATAL, reason)
        *parts, last = _fragments(result) if self._splits else [result]
        for fragment, part in enumerate(parts):
            if (own := _token(entry.position, number, fragment)) > self._token:
                yield own, part | {"_id": {"_data": own}}
        yield token, last | {"_id": result["_id"]}

    def poll(self) -> Document | None:
        while self.is_alive:
            if not self._pending:
                check_deadline()
                if (entry := self._next_entry()) is None:
                    break
                outputs, self._position = list(self._outputs(entry)), entry.position
                if not outputs:
                    self._token = max(self._token, _token(entry.position, _ALL_EVENTS))
                self._pending.extend(outputs)
                continue
            self._token, result = self._pending.popleft()
            self.is_alive &= self._token != _token(self._position, _INVALIDATION)
            if result is not None:
                return result
        return None
