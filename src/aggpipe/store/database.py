"""The in-memory database."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pymongo.errors import CollectionInvalid

from aggpipe.plan.cursor import Cursor
from aggpipe.sources.iterables import nothing_in
from aggpipe.store import admin
from aggpipe.store.collection import Collection, run_pipeline
from aggpipe.store.storage import Storage
from aggpipe.values.canonical import canonical


class Database:
    """Collections in memory, with the everyday part of pymongo's `Database`."""

    def __init__(self, name: str = "db") -> None:
        self.name, self.storage = name, Storage(name)

    def __repr__(self) -> str:
        return f"<aggpipe.Database {self.name!r}>"

    def get_collection(self, name: str) -> Collection:
        """The collection of that name, which comes to exist when it is first written."""
        return Collection(self, self.storage, name)

    __getitem__ = get_collection

    def __getattr__(self, name: str) -> Collection:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def create_collection(self, name: str, **options: Any) -> Collection:
        """Creates a collection, with options such as `validator`, `collation` and `viewOn`."""
        options = {key: getattr(value, "document", value) for key, value in options.items()}
        with self.storage.lock:
            if name in self.storage.tables:
                raise CollectionInvalid(f"collection {name} already exists")
            admin.create(self[name].source, canonical(options))
        return self[name]

    def list_collection_names(self) -> list[str]:
        """The names of the collections that exist."""
        return self.storage.names()

    def drop_collection(self, name: str | Collection) -> None:
        """Deletes a collection and its indexes."""
        self[name if isinstance(name, str) else name.name].drop()

    def aggregate(self, pipeline: Sequence[Mapping[str, Any]] | str, **options: Any) -> Cursor:
        """Runs a pipeline that makes its own documents, with `$documents`."""
        return run_pipeline(nothing_in(self.storage), pipeline, **options)
