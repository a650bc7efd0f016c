"""The run options that concern a server."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from pymongo import MongoClient
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.database import Database

from aggpipe.errors import INVALID_OPTIONS, AggregationError
from aggpipe.runtime.config import RunConfig
from aggpipe.values.types import Document


@dataclass(frozen=True)
class ServerOptions:
    """The part of a `RunConfig` that concerns servers, which can go to a worker."""

    pushdown: str = "early"
    session: ClientSession | None = None
    hint: Any = None
    comment: Any = None
    max_time_ms: int | None = None
    batch_size: int | None = None
    allow_disk_use: bool | None = None  # None leaves it to the server

    @classmethod
    def of(cls, config: RunConfig) -> ServerOptions:
        return cls(*(getattr(config, field.name) for field in fields(cls)))

    def check_session(self, handles: Iterable[Collection[Any] | Database[Any]]) -> None:
        """Refuses a session that would have no effect on any of the run's collections."""
        databases = (h.database if isinstance(h, Collection) else h for h in handles)
        if self.session and not any(self.session_for(database.client) for database in databases):
            reason = "the session is not from the MongoClient of any collection in this run"
            raise AggregationError(INVALID_OPTIONS, reason)

    def session_for(self, client: MongoClient[Any]) -> ClientSession | None:
        """The caller's session, if it is this client's."""
        return self.session if self.session and self.session.client is client else None

    def for_aggregate(self, **own: Any) -> Document:
        """The fields that every `aggregate` command gets, and one's own, unless they are None."""
        fields = {
            "comment": self.comment,
            "maxTimeMS": self.max_time_ms,
            "allowDiskUse": self.allow_disk_use,
        }
        return {name: value for name, value in (fields | own).items() if value is not None}
