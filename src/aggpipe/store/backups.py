"""Loads a database from mongodump's formats, and saves it in them."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from typing import BinaryIO

from aggpipe.engine import start_call
from aggpipe.errors import AggregationError
from aggpipe.formats.mongodump import Metadata
from aggpipe.output.mongodump import SavedCollection, write_dump
from aggpipe.sources.files.dumps.database import FileDatabase
from aggpipe.sources.files.finding import open_backup
from aggpipe.store import admin
from aggpipe.store.indexes import ID_INDEX
from aggpipe.store.settings import OPTIONS
from aggpipe.store.source import Stored
from aggpipe.store.storage import Instance, Storage, check_database_name
from aggpipe.store.table_kinds import TimeSeriesTable
from aggpipe.store.writing import insert_all
from aggpipe.values.canonical import canonical
from aggpipe.values.encoding import to_bson
from aggpipe.values.types import Document, brief


def _create(collection: Stored, metadata: Metadata) -> None:
    """Encrypted fields are restored as the bytes that they are."""
    known = set(OPTIONS) - {"encryptedFields"}
    admin.create(collection, canonical({k: v for k, v in metadata.options.items() if k in known}))


def _create_index(collection: Stored, spec: Document) -> None:
    """One that refuses no document is not worth failing for."""
    if spec.get("name") == ID_INDEX or spec.get("clustered"):
        return
    try:  # without a collation of its own, it would take the collection's
        admin.create_indexes(collection, [canonical({"collation": {"locale": "simple"}} | spec)])
    except AggregationError as error:
        if spec.get("unique"):
            raise
        name = f"the index {brief(spec.get('name'))} of {brief(collection.name)}"
        warnings.warn(f"{name} is left out: {error}", stacklevel=5)


def _restore(collection: Stored, metadata: Metadata, documents: list[Document]) -> None:
    if metadata.kind == "view" or not collection.exists():
        _create(collection, metadata)
    if isinstance(series := collection.storage.get(collection.name), TimeSeriesTable):
        with collection.storage.lock:
            for document in map(canonical, documents):  # each with the `_id` that it has, or none
                series.add(document, len(to_bson(document)), validate=False)
    else:
        _, refusals = insert_all(collection, documents, ordered=True, restores=True)
        for error, _document in refusals.values():
            raise error
    for spec in metadata.indexes or ():
        _create_index(collection, spec)


def _contents(database: FileDatabase, name: str) -> tuple[Metadata, list[Document]]:
    if (metadata := database.metadata(name)).kind == "view":
        return metadata, []
    return metadata, start_call(database.source(name), [], {}).cursor().to_list()


def load(
    storage: Storage, path: str | os.PathLike[str] | BinaryIO, database: str | None, drop: bool
) -> None:
    """All is read before anything is changed, so a damaged dump leaves the database as it was."""
    backup = open_backup(path, database)
    chosen = backup.database(
        database or (storage.name if storage.name in backup.databases else None)
    )
    _load_database(storage, chosen, drop)


def load_all(instance: Instance, path: str | os.PathLike[str]) -> None:
    """Every database of a backup, under its own name."""
    backup = open_backup(path)
    for name in backup.databases:
        _load_database(instance.database(name), backup.database(name), drop=False)


def _load_database(storage: Storage, chosen: FileDatabase, drop: bool) -> None:
    names = [n for n in chosen.names() if n == "system.js" or not n.startswith("system.")]
    contents = {name: _contents(chosen, name) for name in names}
    for name in names:
        collection = Stored(storage, name, validate=False)  # a validator may be newer than the data
        if drop:
            admin.drop(collection)
        _restore(collection, *contents.pop(name))


def dump(storage: Storage, path: str | os.PathLike[str], gzip: bool) -> None:
    """All collections as they are at one moment. Writers need not wait for the disk."""
    collections = []
    with storage.lock:
        for name, table in storage.tables.items():
            is_view = bool(table.settings.view_on)
            metadata = Metadata(
                table.settings.described(), [] if is_view else table.listed_indexes()
            )
            documents: Iterable[Document] = ()
            if isinstance(table, TimeSeriesTable):
                documents = table.buckets()
            elif not is_view:
                documents = start_call(Stored(storage, name), [], {}).cursor()
            collections.append(SavedCollection(name, metadata, documents))
    write_dump(path, check_database_name(storage.name), collections, gzip)
