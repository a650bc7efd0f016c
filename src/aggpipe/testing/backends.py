"""What stands behind the pytest fixtures: the in-memory server, or a real one."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Final
from uuid import uuid4

from pymongo import MongoClient, monitoring
from pymongo.errors import InvalidOperation, OperationFailure

from aggpipe.store.storage import INTERNAL_DATABASES
from aggpipe.testing.server import Server

_BUILT_IN: Final = frozenset(INTERNAL_DATABASES)


class TestBackend(ABC):
    """A server for a whole test session, and a client that its tests share."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._client: MongoClient[Any] = MongoClient(uri, connect=False)

    def client(self) -> MongoClient[Any]:
        """A connected client: a new one if a test has closed the last."""
        try:
            self._client.admin.command("ping")
        except InvalidOperation:
            self._client = MongoClient(self.uri)
        return self._client

    def database_name(self) -> str:
        """A name that no other test uses, in any process."""
        return f"test_{uuid4().hex[:16]}"

    @abstractmethod
    def for_one_test(self) -> AbstractContextManager[None]:
        """A test that runs inside this finds nothing that an earlier one wrote."""

    def close(self) -> None:
        """Ends the session."""
        self._client.close()


class InMemory(TestBackend):
    """Each process has a server of its own."""

    def __init__(self, mongodb_version: str = "8.0") -> None:
        self._server = Server(mongodb_version=mongodb_version)
        super().__init__(self._server.uri)

    @contextmanager
    def for_one_test(self) -> Iterator[None]:
        """Resets the server before the test, since a thread of the last may have written late."""
        self._server.reset()
        yield

    def close(self) -> None:
        """Also stops the server."""
        super().close()
        self._server.close()


class _Traffic(monitoring.CommandListener):
    """The databases that this process writes to and the transactions it begins, by server."""

    _WRITES: Final = frozenset(
        {"insert", "update", "findAndModify", "create", "createIndexes", "mapReduce"}
    )

    def __init__(self) -> None:
        self.databases: list[tuple[object, str]] = []
        self.sessions: list[tuple[object, Any]] = []

    def started(self, event: monitoring.CommandStartedEvent) -> None:
        command, names = event.command, []
        if event.command_name in self._WRITES:
            names.append(event.database_name)
        with suppress(LookupError, TypeError, AttributeError):  # the server will refuse it
            names += self._targets(command, event.database_name)
        self.databases += [(event.connection_id, name) for name in names]
        if "startTransaction" in command:
            self.sessions.append((event.connection_id, command["lsid"]))

    @staticmethod
    def _targets(command: Any, own: str) -> list[str]:
        if "renameCollection" in command:
            return [command["to"].partition(".")[0]]
        if "bulkWrite" in command:
            return [info["ns"].partition(".")[0] for info in command["nsInfo"]]
        last = command["pipeline"][-1] if "aggregate" in command else {"$out": command["out"]}
        target = last["$out"] if "$out" in last else last["$merge"]
        target = target if isinstance(target, str) else target.get("into", target)
        return [own if isinstance(target, str) else target.get("db", own)]

    def succeeded(self, event: monitoring.CommandSucceededEvent) -> None:
        pass

    def failed(self, event: monitoring.CommandFailedEvent) -> None:
        pass


class Real(TestBackend):
    """A server that others may use too, so only databases that a test has made are dropped."""

    def __init__(self, uri: str) -> None:
        self._traffic = _Traffic()
        monitoring.register(self._traffic)  # for every client made from now on
        super().__init__(uri)

    @contextmanager
    def for_one_test(self) -> Iterator[None]:
        """Drops the test's databases after it. Warns if it wrote to one that was there before."""
        traffic, earlier = self._traffic, set(self.client().list_database_names())
        traffic.databases, traffic.sessions = [], []
        try:
            yield
        finally:
            client = self.client()
            client.admin.command("ping")  # so that it knows its servers
            written = {name for node, name in traffic.databases if node in client.nodes}
            # A transaction that was left open would hold up the drop.
            if sessions := [lsid for node, lsid in traffic.sessions if node in client.nodes]:
                with suppress(OperationFailure):
                    client.admin.command("killSessions", sessions)
            for name in written - earlier - _BUILT_IN:
                client.drop_database(name)
            for name in written & earlier - _BUILT_IN:
                reason = f"the database {name!r} was there before the test, so it is not emptied"
                warnings.warn(reason, stacklevel=1)
