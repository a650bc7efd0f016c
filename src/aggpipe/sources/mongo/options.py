"""The run options that concern a server."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Final

from pymongo import MongoClient
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.database import Database

from aggpipe.errors import BAD_VALUE, INVALID_OPTIONS, AggregationError, did_you_mean
from aggpipe.values.types import INT_MAX, Document, brief

PUSHDOWN: Final = ("none", "early", "all")


@dataclass(frozen=True)
class ServerOptions:
    """How a run talks to servers. `RunOptions` describes each."""

    pushdown: str = "early"
    session: ClientSession | None = None
    hint: Any = None
    comment: Any = None
    max_time_ms: int | None = None
    batch_size: int | None = None
    allow_disk_use: bool | None = None  # None leaves it to the server

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> ServerOptions:
        """Picks them from a run's keyword arguments, and checks them."""
        if (pushdown := options.get("pushdown", "early")) not in PUSHDOWN:
            reason = f'pushdown is "none", "early" or "all", not {brief(pushdown)}'
            raise AggregationError(BAD_VALUE, reason + did_you_mean(str(pushdown), PUSHDOWN))
        if not isinstance(session := options.get("session"), ClientSession | None):
            reason = f"session must be a pymongo ClientSession, not {brief(session)}"
            raise AggregationError(BAD_VALUE, reason)
        given = [options.get("allow_disk_use"), options.get("allowDiskUse")]
        if any(value not in (None, True, False) for value in given):
            raise AggregationError(BAD_VALUE, f"allow_disk_use is True or False: {brief(given)}")
        disk_use = {*given} - {None}
        if len(disk_use) > 1:
            raise AggregationError(INVALID_OPTIONS, "allow_disk_use and allowDiskUse disagree")
        return cls(
            pushdown,
            session,
            _hint(options.get("hint")),
            options.get("comment"),
            _count(options, "maxTimeMS"),
            _count(options, "batchSize"),
            bool(disk_use.pop()) if disk_use else None,
        )

    def check_session(self, handles: Iterable[Collection[Any] | Database[Any]]) -> None:
        """Refuses a session that would have no effect on any of the run's collections."""
        databases = (h.database if isinstance(h, Collection) else h for h in handles)
        if self.session and not any(self.session_for(database.client) for database in databases):
            reason = "the session is not from the MongoClient of any collection in this run"
            raise AggregationError(INVALID_OPTIONS, reason)

    def session_for(self, client: MongoClient[Any]) -> ClientSession | None:
        """The caller's session, if it is this client's."""
        return self.session if self.session and self.session.client is client else None

    def for_aggregate(self) -> Document:
        """The fields that every `aggregate` command gets."""
        fields = {
            "comment": self.comment,
            "maxTimeMS": self.max_time_ms,
            "allowDiskUse": self.allow_disk_use,
        }
        return {name: value for name, value in fields.items() if value is not None}


def _count(options: Mapping[str, Any], name: str) -> int | None:
    if (value := options.get(name)) is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value <= INT_MAX:
        reason = f"{name} must be a whole number from 0 to {INT_MAX}, not {brief(value)}"
        raise AggregationError(BAD_VALUE, reason)
    return value


def _hint(hint: Any) -> Any:
    if isinstance(hint, str | Mapping | None):
        return hint
    try:
        return dict((key, 1) if isinstance(key, str) else key for key in hint)
    except (TypeError, ValueError):
        reason = f"hint must be an index's name or its keys, not {brief(hint)}"
        raise AggregationError(BAD_VALUE, reason) from None
