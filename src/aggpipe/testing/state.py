"""All that a test server remembers."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import Final

from aggpipe.deadline import steady_seconds
from aggpipe.store.expiry import delete_expired
from aggpipe.store.oplog import Oplog
from aggpipe.store.storage import Instance
from aggpipe.testing.cursors import Cursors
from aggpipe.testing.fail_points import FailPoints
from aggpipe.testing.profiler import Profiler
from aggpipe.testing.sessions import SESSION_MINUTES, Sessions
from aggpipe.values.types import Document

# Those that `setParameter` takes, with MongoDB's defaults.
PARAMETERS: Final = {
    "ttlMonitorSleepSecs": 60,
    "transactionLifetimeLimitSeconds": 60,
    "maxTransactionLockRequestTimeoutMillis": 5,  # has no effect: transactions wait for no lock
}


@dataclass
class Connection:
    """What lasts as long as one socket."""

    number: int
    host: str = "localhost:27017"  # the name of the server that it reaches
    replica_set: str = "rs0"
    application: str | None = None
    user: Document | None = None  # who has logged in
    # One that is under way: its conversation, its user, and whether it skips the empty exchange.
    log_in: tuple[Generator[bytes, bytes, None], Document, bool] | None = None

    def application_in(self, command: Document) -> str | None:
        """The client's `appName`, which comes with its handshake."""
        match command:
            case {"client": {"application": {"name": str(name)}}}:
                return name
        return self.application

    def described(self) -> Document:
        """As the profiler names a client."""
        user = "{user}@{db}".format_map(self.user) if self.user else ""
        application = {"appName": self.application} if self.application else {}
        return {"client": "127.0.0.1", **application, "user": user}


class State:
    """Databases and their history, open cursors, sessions, and the settings for tests."""

    def __init__(self, instance: Instance, after: int = 0) -> None:
        """Its cluster time goes on from `after`."""
        self.instance, self.parameters = instance, dict(PARAMETERS)
        self.oplog = Oplog(instance.databases, instance.lock, after)
        instance.listeners.append(self.oplog.record)
        self.fail_points, self.profiler = FailPoints(), Profiler(instance)
        self.cursors, self.sessions = Cursors(self.fail_points), Sessions(instance, self.parameters)
        self.started_at = self._expired_at = steady_seconds()

    def expire(self) -> None:
        """Applies TTL indexes, and forgets idle cursors and sessions, if that is due."""
        if steady_seconds() - self._expired_at >= self.parameters["ttlMonitorSleepSecs"]:
            self._expired_at = steady_seconds()
            delete_expired(self.instance)
            self.cursors.kill_idle()
            self.sessions.end_all(SESSION_MINUTES)

    def close(self) -> None:
        """Ends every wait."""
        self.sessions.end_all()
        self.oplog.close()
        self.fail_points.ended.set()
