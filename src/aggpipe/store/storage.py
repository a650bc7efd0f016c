"""Databases of tables, and the lock that guards them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from aggpipe.errors import INVALID_NAMESPACE, NAMESPACE_NOT_FOUND, AggregationError
from aggpipe.locks import fork_safe_lock
from aggpipe.store.atomic import atomically
from aggpipe.store.changes import CollectionChange, CollectionChangeKind, Listener
from aggpipe.store.table import Table
from aggpipe.values.types import Value, brief
from aggpipe.versions import DEFAULT_VERSION, Version

MAX_NAMESPACE_BYTES: Final = 255
PROFILE: Final = "system.profile"
INTERNAL_DATABASES: Final = ("admin", "config", "local")


def check_collection_name(name: Value) -> str:
    if type(name) is not str or not name or name[0] == "." or "$" in name or "\0" in name:
        raise AggregationError(INVALID_NAMESPACE, f"{brief(name)} cannot name a collection")
    return name


def check_new_name(database: str, name: str) -> None:
    is_reserved = name.startswith("system.") and name not in ("system.js", "system.users", PROFILE)
    if is_reserved or len(f"{database}.{name}".encode()) > MAX_NAMESPACE_BYTES:
        why = "is reserved" if is_reserved else "is too long"
        raise AggregationError(INVALID_NAMESPACE, f"the collection name {brief(name)} {why}")


def check_database_name(name: Value) -> str:
    if type(name) is not str or not 0 < len(name) < 64 or set(name) & set('/\\. "$\0'):
        raise AggregationError(INVALID_NAMESPACE, f"{brief(name)} cannot name a database")
    return name


class Instance:
    """Databases behind one lock, so that a pipeline or a transaction can span them."""

    def __init__(self, version: Version = DEFAULT_VERSION) -> None:
        self.lock, self.version = fork_safe_lock(), version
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

    def __init__(
        self, name: str, instance: Instance | None = None, version: Version = DEFAULT_VERSION
    ) -> None:
        """Without an instance it stands alone, and cannot write to another database."""
        self.name, self._instance = name, instance
        self.lock = instance.lock if instance else fork_safe_lock()
        self.version = instance.version if instance else version
        self._listeners = instance.listeners if instance else []
        self.tables: dict[str, Table] = {}

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Reports each committed change from now on, and returns the function that stops that.

        The listener is called just after the change, with the lock held. It may read, but must
        not write or raise. After an interrupt it may be given the same change again, whether or
        not its last call ended. Hold the lock to subscribe and take a snapshot at one moment.
        The databases of an instance share their listeners.
        """

        def unsubscribe() -> None:
            with self.lock:
                if listener in self._listeners:
                    self._listeners.remove(listener)

        with self.lock:
            self._listeners.append(listener)
        return unsubscribe

    def get(self, name: str) -> Table | None:
        return self.tables.get(name)

    def for_reading(self, name: str) -> Table:
        """A collection that does not exist is empty."""
        if (table := self.get(name)) is None:
            table = Table(self.name, name)
            table.exists = False
        return table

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

    def put(self, name: str, table: Table | None, kind: CollectionChangeKind) -> None:
        """Makes a name stand for another table, or for none."""
        atomically(self.apply, self.change_to(name, table, kind))

    def change_to(
        self, name: str, table: Table | None, kind: CollectionChangeKind
    ) -> CollectionChange:
        """The first half of `put`, which may refuse, and changes nothing."""
        if (old := self.tables.get(name)) is None:
            check_new_name(self.name, name)
        return CollectionChange(self.name, name, kind, old, table)

    def apply(self, change: CollectionChange) -> None:
        """The second half. Doing so twice does no harm."""
        name, table = change.collection, change.new
        if change.old is not None:
            change.old.listeners = ()
        if table is None:
            self.tables.pop(name, None)
        else:
            table.database, table.name, table.listeners = self.name, name, self._listeners
            self.tables[name] = table
        for listener in tuple(self._listeners):
            listener(change)

    def names(self) -> list[str]:
        with self.lock:
            return list(self.tables)

    def sibling(self, database: str | None) -> Storage:
        """Another database, or this one."""
        if database is None or database == self.name:
            return self
        if self._instance is None:
            reason = f"cannot write to the database {brief(database)} from {brief(self.name)}"
            raise AggregationError(NAMESPACE_NOT_FOUND, reason)
        return self._instance.database(database)
