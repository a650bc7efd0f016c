"""Databases of tables, and their use as the sources and targets of pipelines."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Final, Literal

from aggpipe.errors import INVALID_NAMESPACE, NAMESPACE_NOT_FOUND, AggregationError
from aggpipe.plan.optimiser import optimise
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.execute import execute
from aggpipe.runtime.source import MergeRule, Target
from aggpipe.runtime.stage import Pipeline, RequiredFields
from aggpipe.store.cached import Cached
from aggpipe.store.changes import Change, CollectionChange, Listener
from aggpipe.store.merging import Merger
from aggpipe.store.settings import Settings
from aggpipe.store.table import Table, retry_when_unblocked
from aggpipe.values.types import Document, Value, brief

MAX_NAMESPACE_BYTES: Final = 255


def check_collection_name(name: Value) -> str:
    if type(name) is not str or not name or name[0] == "." or "$" in name or "\0" in name:
        raise AggregationError(INVALID_NAMESPACE, f"{brief(name)} cannot name a collection")
    return name


def check_new_name(database: str, name: str) -> None:
    is_reserved = name.startswith("system.") and name not in ("system.js", "system.users")
    if is_reserved or len(f"{database}.{name}".encode()) > MAX_NAMESPACE_BYTES:
        why = "is reserved" if is_reserved else "is too long"
        raise AggregationError(INVALID_NAMESPACE, f"the collection name {brief(name)} {why}")


def check_database_name(name: Value) -> str:
    if type(name) is not str or not 0 < len(name) < 64 or set(name) & set('/\\. "$\0'):
        raise AggregationError(INVALID_NAMESPACE, f"{brief(name)} cannot name a database")
    return name


class Instance:
    """Databases behind one lock, so that a pipeline or a transaction can span them."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.listeners: list[Listener] = []
        self.databases: dict[str, Storage] = {}

    def database(self, name: str) -> Storage:
        with self.lock:
            if name not in self.databases:
                self.databases[name] = Storage(check_database_name(name), self)
            return self.databases[name]


class Storage:
    """The tables of one database. Readers hold its lock only to take a snapshot.

    Methods that give or take a table need the lock to be held.
    """

    in_transaction = False

    def __init__(self, name: str, instance: Instance | None = None) -> None:
        """Without an instance it stands alone, and cannot write to another database."""
        self.name, self._instance = name, instance
        self.lock = instance.lock if instance else threading.RLock()
        self._listeners = instance.listeners if instance else []
        self.tables: dict[str, Table] = {}

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Reports each committed change from now on, and returns the function that stops that.

        The listener is called just after the change, with the lock held. It may read, but must
        not write or raise. Hold the lock to subscribe and take a snapshot at the same moment.
        """

        def relay(change: Change) -> None:
            if change.database == self.name:
                listener(change)

        def unsubscribe() -> None:
            with self.lock:
                if relay in self._listeners:
                    self._listeners.remove(relay)

        with self.lock:
            self._listeners.append(relay)
        return unsubscribe

    def get(self, name: str) -> Table | None:
        return self.tables.get(name)

    def for_reading(self, name: str) -> Table:
        """A collection that does not exist is empty."""
        table = self.get(name)
        return Table(self.name, name) if table is None else table

    def for_writing(self, name: str) -> Table:
        """A collection that does not exist is created."""
        if (table := self.get(name)) is None:
            self.put(name, table := Table(self.name, name), "create")
        return table.not_a_view()

    def exclusively(self, name: str) -> Table | None:
        """A table whose name, indexes or options may be changed, once no transaction uses it."""
        while (table := self.get(name)) is not None and table.users:
            next(iter(table.users)).wait_until_ended()
        return table

    def put(
        self,
        name: str,
        table: Table | None,
        kind: Literal["create", "drop", "rename", "replace", "alter"],
    ) -> None:
        """The one place where a name comes to stand for another table, or for none."""
        if (old := self.tables.get(name)) is None:
            check_new_name(self.name, name)
        if old is not None:
            old.listeners = ()
        if table is None:
            del self.tables[name]
        else:
            table.database, table.name, table.listeners = self.name, name, self._listeners
            self.tables[name] = table
        for listener in tuple(self._listeners):
            listener(CollectionChange(self.name, name, kind, old, table))

    def names(self) -> list[str]:
        with self.lock:
            return list(self.tables)

    def source(self, name: str, validate: bool = True) -> Stored:
        return Stored(self, check_collection_name(name), validate)

    def sibling(self, database: str | None) -> Storage:
        """Another database, or this one."""
        if database is None or database == self.name:
            return self
        if self._instance is None:
            reason = f"cannot write to the database {brief(database)} from {brief(self.name)}"
            raise AggregationError(NAMESPACE_NOT_FOUND, reason)
        return self._instance.database(database)

    def target(self, name: str, database: str | None) -> Target:
        return self.sibling(database).source(name)


class Unvalidated:
    """A database as the home of a pipeline whose writes bypass validators."""

    def __init__(self, storage: Storage) -> None:
        self._storage, self.names, self.source = storage, storage.names, storage.source

    def target(self, name: str, database: str | None) -> Target:
        return self._storage.sibling(database).source(name, validate=False)


class Stored(Cached):
    """A collection by name that pipelines can also write to."""

    def __init__(self, storage: Storage, name: str, validate: bool = True) -> None:
        super().__init__(storage, name)
        self.validate = validate  # whether what is written to it must satisfy its validator
        self.home = storage if validate else Unvalidated(storage)

    def exists(self) -> bool:
        with self.storage.lock:
            return self.storage.get(self.name) is not None

    def view(self) -> Settings | None:
        """Its definition, if it is a view."""
        with self.storage.lock:
            table = self.storage.get(self.name)
        return table.settings if table is not None and table.settings.view_on else None

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        return execute(self.plan((), needs), ctx.run) if self.view() else super().read(needs, ctx)

    def plan(self, stages: Pipeline, later: RequiredFields) -> Pipeline:
        if (view := self.view()) is None:
            return super().plan(stages, later)
        own = view.view_stages()
        if own and stages and (stages[0].leads or stages[0].generates):
            reason = "must come first, but the view's own stages come before it"
            raise AggregationError(40602, reason).locate(stage=stages[0].label)
        return self.storage.source(view.view_on or "").plan(optimise(own + stages, later), later)

    def as_target(self) -> Target:
        return self

    def replace_all(self, pages: Iterable[list[Document]], ctx: Context) -> None:
        with self.storage.lock:
            table = self.storage.for_reading(self.name).not_a_view().emptied()
        for page in pages:
            for document in page:
                table.insert(document, self.validate)
        with self.storage.lock:
            if (old := self.storage.exclusively(self.name)) is not None:
                table.add_indexes(old.emptied().indexes.values())  # some may be new meanwhile
            self.storage.put(self.name, table, "replace")

    def merge(self, pages: Iterable[list[Document]], rule: MergeRule, ctx: Context) -> None:
        merger = Merger(self, rule, ctx)
        for page in pages:
            with self.storage.lock:
                for document in page:
                    retry_when_unblocked(partial(merger.merge, document))
