"""A server's collection, as a worker reaches it: through a client like the caller's own."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from pymongo import MongoClient
from pymongo.collection import Collection

from aggpipe._compat import client_arguments
from aggpipe.cluster.shipping import Pickled, UnshippableError
from aggpipe.sources.mongo.options import ServerOptions
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.source import ServerSource

_OF_A_COLLECTION = ("name", "codec_options", "read_preference", "write_concern", "read_concern")


@dataclass(frozen=True)
class ClientRecipe:
    """The options of a client, its password among them, and of one of its collections."""

    client: dict[str, Any] = field(repr=False)
    database: str
    collection: dict[str, Any]
    options: ServerOptions

    @classmethod
    def of(cls, remote: Remote) -> ClientRecipe | None:
        """None if what it depends on cannot leave this process, as a session or keys cannot."""
        if remote.session or remote.decrypts or not isinstance(remote.handle, Collection):
            return None
        # Listeners are for this process's commands.
        given = client_arguments(remote.client).items()
        connection = cls(
            {name: value for name, value in given if name.lower() != "event_listeners"},
            remote.database.name,
            {name: getattr(remote.handle, name) for name in _OF_A_COLLECTION},
            replace(remote.options, session=None),
        )
        try:
            Pickled(connection)
        except UnshippableError:
            return None
        return connection

    def open(self, stack: ExitStack) -> ServerSource:
        """The collection, through a new client that closes with the stack."""
        client: MongoClient[Any] = stack.enter_context(MongoClient(**self.client))
        return ServerSource(client[self.database].get_collection(**self.collection), self.options)
