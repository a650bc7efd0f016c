"""What a document must be to be stored, and its size as BSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Final, TypeAlias

from bson import ObjectId, Regex, Timestamp

from aggpipe.errors import OVERFLOW, TYPE_MISMATCH, AggregationError
from aggpipe.store.errors import TOO_LARGE, InvalidDocumentError, WriteError
from aggpipe.store.measuring import measured_copy, names_bytes
from aggpipe.updates.operators import next_timestamp
from aggpipe.updates.splices import Splices
from aggpipe.values.canonical import strictly_canonical
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.types import MISSING, Document, UnconvertedError, Value, brief, describe

MAX_STORED_DEPTH: Final = 180
_SHALLOW_BYTES: Final = MAX_STORED_DEPTH * 7  # a level of nesting takes seven bytes or more
_SMALL_BYTES: Final = 256  # encoding so many takes no longer than finding what has changed
_NO_TIME: Final = Timestamp(0, 0)
_NO_TIME_BYTES: Final = bytes(9)  # the end of its name, and its value
_NEW_ID_BYTES: Final = 17  # a type, the name and an ObjectId
_DOUBTFUL_IDS: Final = frozenset({list, Regex, dict})

Prepared: TypeAlias = tuple[Document, int]  # a document as it is stored, and its size as BSON


def encodable(value: object) -> Value:
    """A canonical copy of a caller's argument. Like pymongo, it refuses a `date` or a set."""
    try:
        return strictly_canonical(value)
    except UnconvertedError as error:
        raise InvalidDocumentError(error.code or 0, error.reason) from None


def document_of(value: object, what: str) -> Document:
    """A canonical copy of a caller's mapping."""
    if type(value) is not dict and not isinstance(value, Mapping):
        raise AggregationError(TYPE_MISMATCH, f"{what} must be a mapping, not {brief(value)}")
    return encodable(value)  # type: ignore[no-any-return]


def _check_id(identifier: Value) -> None:
    if type(identifier) is not dict:
        raise WriteError(53, f"an _id may not be {describe(identifier)}")
    for level in _levels(identifier):
        names = {name for part in level if type(part) is dict for name in part}
        if any(name[:1] == "$" for name in names - {"$ref", "$id", "$db"}):
            reason = f"an _id may not hold a field that starts with '$': {brief(identifier)}"
            raise WriteError(52, reason)


def _levels(document: Document) -> Iterator[list[Value]]:
    """The documents and arrays that are not empty, at each depth in turn."""
    level: list[Value] = [document]
    while level:
        yield level
        children = chain.from_iterable([v.values() if type(v) is dict else v for v in level])
        level = [v for v in children if (type(v) is dict or type(v) is list) and v]


def _id_first(document: Document) -> Document:
    if next(iter(document), None) == "_id":
        return document
    return {"_id": document["_id"] if "_id" in document else ObjectId(), **document}


def storable(document: Document) -> tuple[Document, bytes]:
    """A canonical document with an `_id` in front, and its BSON; or the error of storing it."""
    document = _id_first(document)
    if type(document["_id"]) in _DOUBTFUL_IDS:
        _check_id(document["_id"])
    try:
        data = to_bson(document)
    except AggregationError as error:
        raise InvalidDocumentError(error.code or 0, error.reason) from None
    if len(data) > _SHALLOW_BYTES:
        _check_large(document, data)
    return document, data


def _unshared(old: Value, new: Value, splices: Splices) -> tuple[Value, Value, int]:
    """Two values without the parts that they share, and the growth that those hide, in bytes."""
    if splice := splices.between(old, new):
        counted = names_bytes(len(splice.added)) - names_bytes(len(splice.removed))
        return splice.removed, splice.added, names_bytes(len(new)) - names_bytes(len(old)) - counted
    if type(old) is not dict or type(new) is not dict:
        return old, new, 0
    before = {name: value for name, value in old.items() if new.get(name, MISSING) is not value}
    after = {name: value for name, value in new.items() if old.get(name, MISSING) is not value}
    hidden = 0
    for name in before.keys() & after.keys():
        before[name], after[name], more = _unshared(before[name], after[name], splices)
        hidden += more
    return before, after, hidden


def revised(old: Document, size: int, new: Document, splices: Splices) -> Prepared | None:
    """A stored document's new version as it is stored, or None if its bytes are the same."""
    if size > _SMALL_BYTES:
        before, after, hidden = _unshared(old, new, splices)
        was, now = to_bson({"_id": old["_id"]} | before), storable({"_id": new["_id"]} | after)[1]
        if was != now and (grown := size + hidden + len(now) - len(was)) <= MAX_DOCUMENT_BYTES:
            return _id_first(new), grown
    new, data = storable(new)
    return None if len(data) == size and data == to_bson(old) else (new, len(data))


def _check_large(document: Document, data: bytes) -> None:
    if len(data) > MAX_DOCUMENT_BYTES:
        reason = f"the document takes {len(data):,} bytes, but the limit is 16 MB"
        raise WriteError(TOO_LARGE, reason)
    nested = data.count(3) + data.count(4)  # the tags of object and array
    if nested >= MAX_STORED_DEPTH and sum(1 for _ in _levels(document)) > MAX_STORED_DEPTH:
        reason = f"a stored document may be {MAX_STORED_DEPTH} levels deep at most"
        raise WriteError(OVERFLOW, reason)


def stamped(document: Document) -> Document:
    """With the current time in each top-level field, but `_id`, that holds an empty timestamp."""
    if Timestamp not in map(type, document.values()):
        return document
    return document | {
        name: next_timestamp()
        for name, value in document.items()
        if type(value) is Timestamp and value == _NO_TIME and name != "_id"
    }


def prepared(document: Document) -> Prepared:
    """A canonical document as an insert stores it, in whatever table."""
    document, data = storable(document)
    return stamped(document) if _NO_TIME_BYTES in data else document, len(data)


def prepared_copy(given: object) -> Prepared:
    """The same for a copy of any mapping."""
    if measured := measured_copy(given):
        document, size = measured
        if "_id" not in document:
            return _id_first(document), size + _NEW_ID_BYTES
        if type(document["_id"]) not in _DOUBTFUL_IDS:
            return _id_first(document), size
    return prepared(document_of(given, "a document"))


def restored_copy(given: object) -> Prepared:
    """The same for a document from a backup, in which an empty timestamp stays empty."""
    document, data = storable(document_of(given, "a document"))
    return document, len(data)
