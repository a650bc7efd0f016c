"""The arguments that the in-memory database's methods take, in pymongo's spelling."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from pymongo import WriteConcern
from pymongo.read_concern import ReadConcern

from aggpipe.errors import NOT_SUPPORTED, AggregationError, did_you_mean
from aggpipe.runtime.config import CollationLike
from aggpipe.store.documents import encodable
from aggpipe.store.source import Stored
from aggpipe.values.canonical import canonical
from aggpipe.values.types import Document, Value

Filter: TypeAlias = Mapping[str, Any]
Changes: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]
Direction: TypeAlias = int | str | Mapping[str, Any]
Keys: TypeAlias = str | Mapping[str, Direction] | Sequence[str | tuple[str, Direction]]
KeyValues: TypeAlias = Mapping[str, Any] | Sequence[tuple[str, Any]]
Projection: TypeAlias = Mapping[str, Any] | Iterable[str]


class CallOptions(TypedDict, total=False):
    """The keywords of every method. They let code that was written for pymongo run unchanged."""

    session: None
    """There are no sessions here, so any other value is refused with code 115."""
    comment: object
    """Changes nothing."""


class CommandOptions(CallOptions, total=False):
    """The keywords of the methods that pymongo sends as plain commands."""

    maxTimeMS: int | None
    """Changes nothing."""


class FilterOptions(CallOptions, total=False):
    """The keywords of every method that takes a filter."""

    collation: CollationLike | None
    """How strings compare. The default is the collection's own collation."""
    hint: Keys | None
    """An index, by its name or its keys. Its documents are read, in its order."""
    let: Mapping[str, Any] | None
    """Variables, read as `$$name`."""


class QueryOptions(FilterOptions, CommandOptions, total=False):
    """The keywords of `count_documents`, `distinct` and `find_one_and_delete`."""


class FindOptions(FilterOptions, total=False):
    """The keywords of `find` and `find_one`. Those after `max` matter only to a server."""

    sort: Keys | None
    """A field, or several with their directions."""
    min: KeyValues | None
    """The first key to read in the hinted index."""
    max: KeyValues | None
    """The key of the hinted index before which to stop."""
    batch_size: int
    max_time_ms: int | None
    allow_disk_use: bool | None
    no_cursor_timeout: bool
    allow_partial_results: bool


class InsertOptions(CallOptions, total=False):
    """The keywords of `insert_one` and `insert_many`."""

    bypass_document_validation: bool | None
    """Whether to store documents that the collection's validator would refuse."""


class BulkOptions(InsertOptions, total=False):
    """The keywords of `bulk_write`."""

    let: Mapping[str, Any] | None
    """Variables for every request, read as `$$name`."""


class UpdateOptions(FilterOptions, InsertOptions, total=False):
    """The keywords of `update_one`, `update_many` and `replace_one`."""


class FindAndModifyOptions(QueryOptions, total=False):
    """The keywords of `find_one_and_update` and `find_one_and_replace`."""

    bypassDocumentValidation: bool | None
    """Whether to store a document that the collection's validator would refuse."""


class CreateIndexesOptions(CommandOptions, total=False):
    """The keywords of `create_indexes`."""

    commitQuorum: int | str
    """Changes nothing."""


class IndexOptions(CreateIndexesOptions, total=False):
    """The keywords of `create_index`, which MongoDB's manual describes under `createIndexes`."""

    name: str
    unique: bool
    sparse: bool
    hidden: bool
    background: bool
    partialFilterExpression: Filter
    collation: CollationLike | None
    wildcardProjection: Mapping[str, Any]
    weights: Mapping[str, int]
    default_language: str
    language_override: str
    textIndexVersion: int
    bits: int
    min: float
    max: float
    storageEngine: Mapping[str, Any]


class HandleOptions(TypedDict, total=False):
    """The keywords of `get_collection`. With one copy of the data, every choice is met."""

    read_preference: object
    write_concern: WriteConcern | None
    read_concern: ReadConcern | None


class CollectionOptions(HandleOptions, CommandOptions, total=False):
    """The keywords of `create_collection`, which MongoDB's manual describes under `create`."""

    validator: Filter
    validationLevel: Literal["strict", "moderate", "off"]
    validationAction: Literal["error", "warn"]
    collation: CollationLike
    capped: bool
    size: int
    max: int
    viewOn: str
    pipeline: Sequence[Mapping[str, Any]]
    timeseries: Mapping[str, Any]
    clusteredIndex: Mapping[str, Any]
    changeStreamPreAndPostImages: Mapping[str, bool]
    storageEngine: Mapping[str, Any]
    indexOptionDefaults: Mapping[str, Any]


def check_keywords(given: Mapping[str, object], kind: Any) -> None:
    """Refuses a keyword that a `TypedDict` does not have, as Python does for real parameters."""
    if not given.keys() <= (known := kind.__optional_keys__):
        name = min(given.keys() - known)
        raise TypeError(f"unexpected keyword argument {name!r}{did_you_mean(name, known)}")
    if given.get("session") is not None:
        reason = "the in-memory database has no sessions; aggpipe.testing.Server has them"
        raise AggregationError(NOT_SUPPORTED, reason)


def write_target(collection: Stored, given: Mapping[str, object], kind: Any) -> Stored:
    """Checks the keywords of a write, and gives the collection with or without its validator."""
    check_keywords(given, kind)
    if given.get("bypass_document_validation") or given.get("bypassDocumentValidation"):
        return Stored(collection.storage, collection.name, validate=False)
    return collection


def without_keywords(given: Mapping[str, Any], *kinds: Any) -> dict[str, Any]:
    """Leaves to the command those keywords that some `TypedDict`s do not have."""
    check_keywords({"session": given.get("session")}, CallOptions)
    known = {name for kind in kinds for name in kind.__optional_keys__}
    return {name: value for name, value in given.items() if name not in known}


def key_document(keys: Keys, direction: Direction | None = None) -> Document:
    """A sort or index specification in any of pymongo's spellings, as a document."""
    if isinstance(keys, str):
        return {keys: 1 if direction is None else direction}
    if isinstance(keys, Mapping):
        return dict(keys)
    return dict((key, 1) if isinstance(key, str) else key for key in keys)


def name_or_key(index: Keys | None) -> Value:
    """An index as a command names one."""
    return index if index is None or isinstance(index, str) else canonical(key_document(index))


def projection_document(projection: Projection | None) -> Document | None:
    """A projection, or a list of the fields to keep, as a canonical document."""
    if projection is not None and not isinstance(projection, Mapping):
        projection = dict.fromkeys(projection, 1)
    return encodable(projection)  # type: ignore[no-any-return]


def search_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that choose documents, in the form that a `Search` takes."""
    return {
        "sort": canonical(key_document(sort)) if (sort := options.get("sort")) else None,
        "hint": name_or_key(options.get("hint")),
        "collation": options.get("collation"),
        "let": (let := options.get("let")) and encodable(let),
    }
