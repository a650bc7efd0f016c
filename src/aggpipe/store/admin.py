"""Creates, alters, renames and drops collections and their indexes."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from aggpipe.errors import (
    INDEX_NOT_FOUND,
    INVALID_OPTIONS,
    NAMESPACE_NOT_FOUND,
    AggregationError,
    did_you_mean,
)
from aggpipe.stages.union import MAX_NESTED_PIPELINES
from aggpipe.store.atomic import Action, all_atomically
from aggpipe.store.errors import NAMESPACE_EXISTS, NOT_IN_TRANSACTION
from aggpipe.store.indexes import ID_INDEX, Index
from aggpipe.store.settings import Settings
from aggpipe.store.source import Stored
from aggpipe.store.storage import Storage, check_new_name
from aggpipe.store.table import Table
from aggpipe.store.table_kinds import CappedTable, ClusteredTable, TimeSeriesTable
from aggpipe.values.types import Document, Value, brief


def existing(table: Table) -> Table:
    if not table.exists:
        reason = f"ns does not exist: {table.namespace} (ns not found)"
        raise AggregationError(NAMESPACE_NOT_FOUND, reason)
    return table


def _to_alter(collection: Stored) -> Table:
    """Its table, once no transaction uses that. The lock must be held."""
    collection.storage.exclusively(collection.name)
    return existing(collection.table())


def _described(table: Table) -> Document:
    options = table.settings.described()
    entry = {"name": table.name, "type": (kind := table.settings.kind), "options": options}
    info = {"readOnly": kind == "view"} | ({"uuid": table.uuid} if kind == "collection" else {})
    own = {"idIndex": table.indexes[ID_INDEX].spec} if table.settings.has_id_index else {}
    return entry | {"info": info} | own


def listing(storage: Storage) -> list[Document]:
    """Each collection and view, as listCollections describes it."""
    with storage.lock:
        return list(map(_described, storage.tables.values()))


def _sources_of(view: Settings) -> set[str]:
    return {view.view_on or "", *(name for s in view.view_stages() for name in s.collections())}


def _check_view(collection: Stored, settings: Settings) -> None:
    """A view may not depend on itself, and shares its collation with the views next to it."""
    if not settings.view_on:
        return
    storage, level = collection.storage, [settings]
    for other in storage.tables.values():
        reads_it = other.settings.view_on and collection.name in _sources_of(other.settings)
        if reads_it or other.name in _sources_of(settings):
            Stored(storage, other.name).check_collation(settings.order)
    for _ in range(MAX_NESTED_PIPELINES):
        names = {name for view in level for name in _sources_of(view)}
        if collection.name in names:
            raise AggregationError(5, f"the view {collection.name!r} would depend on itself")
        level = [view for name in names if (view := Stored(storage, name).view())]
    if level:
        raise AggregationError(165, f"views may be nested at most {MAX_NESTED_PIPELINES} deep")


def _alter(collection: Stored, table: Table, edit: Action) -> None:
    """Edits a table and tells its subscribers: both, or neither."""
    all_atomically([edit, partial(collection.storage.put, collection.name, table, "alter")])


def _table_class(settings: Settings) -> type[Table]:
    if settings.series:
        return TimeSeriesTable
    return CappedTable if settings.cap else ClusteredTable if settings.cluster else Table


def create(collection: Stored, options: Document) -> None:
    """Does nothing if the collection exists with the same options, except in a transaction."""
    storage, name = collection.storage, collection.name
    settings = Settings(options, storage.version)
    with storage.lock:
        if settings.view_on and storage.in_transaction:
            raise AggregationError(NOT_IN_TRANSACTION, "cannot create a view in a transaction")
        if (table := storage.get(name)) is None:
            _check_view(collection, settings)
            kind = _table_class(settings)
            storage.put(name, kind(storage.name, name, settings), "create")
        elif storage.in_transaction or table.settings.described() != settings.described():
            how = "" if storage.in_transaction else ", with other options"
            reason = f"the collection {table.namespace} already exists{how}"
            raise AggregationError(NAMESPACE_EXISTS, reason)


def alter(collection: Stored, options: Document) -> None:
    """Changes the options of a collection or a view. No document is checked again."""
    with collection.storage.lock:
        table = _to_alter(collection)
        defaults = {"validationLevel": "strict", "validationAction": "error"}
        if "viewOn" in options and not table.settings.view_on:
            raise AggregationError(INVALID_OPTIONS, f"{table.namespace} is not a view")
        spec = (defaults if "validator" in options else {}) | table.settings.spec | options
        if options.keys() & {"size", "max"} and not table.settings.cap:
            raise AggregationError(INVALID_OPTIONS, "Collection must be capped.")
        if "timeseries" in options:
            if not (series := table.settings.series):
                raise AggregationError(INVALID_OPTIONS, f"{table.namespace} is not a time series")
            spec["timeseries"] = series.rebucketed(options["timeseries"])
        if spec.get("expireAfterSeconds") == "off":
            del spec["expireAfterSeconds"]
        settings = Settings(spec, collection.version)
        _check_view(collection, settings)
        _alter(collection, table, partial(setattr, table, "settings", settings))


def drop(collection: Stored) -> Table | None:
    """The table that was dropped, if there was one."""
    with collection.storage.lock:
        if (table := collection.storage.exclusively(collection.name)) is not None:
            collection.storage.put(collection.name, None, "drop")
        return table


def rename(source: Stored, target: Stored, drop_target: bool) -> None:
    """Both must be behind the same lock."""
    check_new_name(target.storage.name, target.name)
    with source.storage.lock:
        while True:  # waiting for one may let a transaction in on the other
            taken = target.storage.exclusively(target.name)
            table = _to_alter(source).not_a_view()
            if taken is target.storage.get(target.name) and (taken is None or not taken.users):
                break
        if table.settings.series:
            raise AggregationError(166, f"cannot rename the time series {table.namespace}")
        if taken is table:
            raise AggregationError(20, "cannot rename a collection to itself")
        if taken is not None and not drop_target:
            reason = f"the collection {taken.namespace} already exists"
            raise AggregationError(NAMESPACE_EXISTS, reason)
        all_atomically(
            partial(end.storage.apply, end.storage.change_to(end.name, new, "rename"))
            for end, new in ((source, None), (target, table))
        )


def create_indexes(collection: Stored, specs: Iterable[Document]) -> list[str]:
    """Builds all the indexes or none, and returns their names."""
    storage, name = collection.storage, collection.name
    with storage.lock:
        table = collection.table().not_a_view()
        indexes = [Index(spec, table.settings.order) for spec in specs]
        if not table.exists or table.lacks(indexes):
            if (found := storage.exclusively(name)) is not None:
                _alter(collection, found, partial(found.set_indexes, found.built(indexes)))
            else:
                table = Table(storage.name, name)
                table.set_indexes(table.built(indexes))
                storage.put(name, table, "create")
            collection.table().inverted_index()
    return [index.name for index in indexes]


def drop_indexes(collection: Stored, which: Value) -> int:
    """Drops by name, names or key, or all for "*". Returns how many there were."""
    with collection.storage.lock:
        table = _to_alter(collection).not_a_view()
        indexes = list(table.indexes.values())
        if which == "*":
            doomed = [index for index in indexes if not index.is_id]
        else:
            doomed = [_find(table, one) for one in (which if type(which) is list else [which])]
        kept = [index for index in indexes if index not in doomed]
        _alter(collection, table, partial(table.set_indexes, kept))
    return len(indexes)


def alter_index(collection: Stored, name_or_key: Value, options: Document) -> Document:
    """Changes options that do not decide what an index holds. Returns its old description."""
    with collection.storage.lock:
        table = _to_alter(collection).not_a_view()
        old = _find(table, name_or_key)
        new = Index(old.spec | options).with_rows(old.rows)
        new.sorted = old.sorted and old.sorted.copy()
        indexes = [new if index is old else index for index in table.indexes.values()]
        _alter(collection, table, partial(table.set_indexes, indexes))
    return old.spec


def _find(table: Table, name_or_key: Value) -> Index:
    found = [index for index in table.indexes.values() if index.is_named_by(name_or_key)]
    if not found:
        hint = did_you_mean(name_or_key, table.indexes) if type(name_or_key) is str else ""
        which = f"name [{name_or_key[:100]}]" if type(name_or_key) is str else brief(name_or_key)
        raise AggregationError(INDEX_NOT_FOUND, f"index not found with {which}{hint}")
    if len(found) > 1:
        raise AggregationError(181, f"several indexes have the key {brief(name_or_key)}")
    if found[0].is_id:
        raise AggregationError(INVALID_OPTIONS, "the index on _id cannot be dropped or changed")
    return found[0]
