"""The change events for an entry of the oplog."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, NamedTuple

from aggpipe.errors import AggregationError
from aggpipe.store.changes import CollectionChange
from aggpipe.store.indexes import ID_INDEX
from aggpipe.store.oplog import Entry, Oplog, as_timestamp
from aggpipe.store.table import DocumentChange
from aggpipe.store.update_description import update_description
from aggpipe.values.dates import from_millis
from aggpipe.values.types import Document

_NO_IMAGE: Final = 47


class Detail(NamedTuple):
    """What a stream asks its events to hold."""

    after: str  # its option `fullDocument`
    before: str  # and `fullDocumentBeforeChange`
    is_expanded: bool


def _image(entry: Entry, document: Document | None, mode: str, kind: str) -> Document | None:
    if entry.after and entry.after.settings.keeps_images:
        return document
    if mode == "required":
        reason = f"the {kind}-image was not found; turn on changeStreamPreAndPostImages"
        raise AggregationError(_NO_IMAGE, reason)
    return None


def _current(oplog: Oplog, entry: Entry, key: Document) -> Document | None:
    with oplog.lock:
        table = oplog.databases[entry.change.database].get(entry.change.collection)
        if table is None or table is not entry.table:
            return None
        try:
            return table[table.row_of(key["_id"])]
        except KeyError:
            return None


def with_images(event: Document, entry: Entry, detail: Detail, oplog: Oplog) -> Document:
    """The event with the versions of its document that the stream asks for."""
    change, kind = entry.change, event["operationType"]
    if not isinstance(change, DocumentChange) or kind == "insert":
        return event
    if kind == "update" and detail.after != "default":
        event["fullDocument"] = (
            _current(oplog, entry, event["documentKey"])
            if detail.after == "updateLookup"
            else _image(entry, change.new, detail.after, "post")
        )
    if detail.before != "off":
        event["fullDocumentBeforeChange"] = _image(entry, change.old, detail.before, "pre")
    return event


def _of_document(change: DocumentChange, detail: Detail) -> tuple[str, Document]:
    old, new = change.old, change.new
    place = {"ns": {"db": change.database, "coll": change.collection}}
    facts = place | {"documentKey": {"_id": (new or old or {})["_id"]}}
    if not new:
        return "delete", facts
    if old and (found := update_description(old, new, change.update, detail.is_expanded)):
        return "update", facts | {"updateDescription": found}
    return "replace" if old else "insert", {"fullDocument": new} | facts


def _of_collection(
    change: CollectionChange, entry: Entry, is_expanded: bool
) -> Iterator[tuple[str, Document]]:
    name = {"db": change.database, "coll": change.collection}
    before = entry.before
    after = entry.after
    if not change.collection:
        yield "dropDatabase", {"ns": {"db": change.database}}
    elif change.kind == "drop" and before and (is_expanded or not before.settings.view_on):
        yield "drop", {"ns": name}
    elif change.kind in ("rename", "replace") and change.new is not None:
        # As on the server, `$out` fills another collection and renames that.
        source = entry.origin or name | {"coll": f"tmp.agg_out.{change.new.uuid}"}
        dropped = {} if change.old is None else {"dropTarget": change.old.uuid}
        expanded = {"operationDescription": {"to": name} | dropped} if is_expanded else {}
        yield "rename", {"to": name, "ns": source} | expanded
    elif is_expanded and after:
        old, new = before.indexes if before else [], after.indexes
        options = after.settings.described()
        if before is None:
            own = {"idIndex": new[0]} if after.settings.has_id_index else {}
            kind = {"nsType": after.settings.kind}
            yield "create", {"ns": name, "operationDescription": options | own} | kind
        elif before.settings is not after.settings:
            earlier = before.settings.described()
            changed = {key: value for key, value in options.items() if earlier.get(key) != value}
            state = {"stateBeforeChange": {"collectionOptions": earlier}}
            yield "modify", {"ns": name, "operationDescription": changed} | state
        for operation, these, others in ("createIndexes", new, old), ("dropIndexes", old, new):
            known = {ID_INDEX, *(spec["name"] for spec in others)}
            if specs := [spec for spec in these if spec["name"] not in known]:
                yield operation, {"ns": name, "operationDescription": {"indexes": specs}}


def stamped_event(entry: Entry, operation: str) -> Document:
    return {
        "operationType": operation,
        "clusterTime": as_timestamp(entry.position[0]),
        "wallTime": from_millis(int(entry.seconds * 1000)),
    }


def events_of(entry: Entry, detail: Detail) -> Iterator[Document]:
    """Without their `_id`s and images. They share values with stored documents."""
    change = entry.change
    if isinstance(change, DocumentChange):
        table, session, found = entry.table, entry.origin, [_of_document(change, detail)]
    else:
        table = change.old if change.new is None else change.new
        session = {} if change.kind == "rename" else entry.origin
        found = list(_of_collection(change, entry, detail.is_expanded))
    for operation, facts in found:
        event = session | stamped_event(entry, operation)
        if detail.is_expanded and table is not None and not table.settings.view_on:
            event["collectionUUID"] = table.uuid
        yield event | facts
