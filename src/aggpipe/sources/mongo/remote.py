"""What a server says about itself and about one of its collections."""

from __future__ import annotations

from typing import Any

from bson.codec_options import CodecOptions
from pymongo import MongoClient
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.database import Database

from aggpipe.expressions.registry import Version
from aggpipe.lazy import lazy
from aggpipe.sources.mongo.options import ServerOptions
from aggpipe.values.encoding import DECODING
from aggpipe.values.types import Document


class Remote:
    """A collection, or a whole database, for one run. Each fact is asked for once, if at all."""

    def __init__(self, handle: Collection[Any] | Database[Any], options: ServerOptions) -> None:
        self.handle, self.options = handle, options
        self.database = handle.database if isinstance(handle, Collection) else handle
        self.name = handle.name if isinstance(handle, Collection) else None
        self.client = self.database.client
        self.session: ClientSession | None = options.session_for(self.client)

    @property
    def in_transaction(self) -> bool:
        return bool(self.session and self.session.in_transaction)

    def ask(self, command: Document, codec: CodecOptions[Any] = DECODING) -> Document:
        """Runs a command that reads no documents. It stays out of any transaction."""
        reply: Document = self.database.command(
            command,
            read_preference=self.handle.read_preference,
            codec_options=codec,
            comment=self.options.comment,
        )
        return reply

    @lazy
    def version(self) -> Version:
        return tuple(self.ask({"buildInfo": 1})["versionArray"][:3])

    @lazy
    def listing(self) -> Document:
        """Its entry in `listCollections`, which is empty if it does not exist."""
        if self.name is None:
            return {}
        reply = self.ask({"listCollections": 1, "filter": {"name": self.name}})
        return next(iter(reply["cursor"]["firstBatch"]), {})

    @property
    def is_view(self) -> bool:
        """A time series collection is a view too, of its buckets."""
        return self.listing.get("type") in ("view", "timeseries")

    @property
    def settings(self) -> Document:
        """The options that it was created with."""
        return dict(self.listing.get("options", {}))

    @property
    def collation(self) -> Document | None:
        """Its default collation."""
        collation: Document | None = self.settings.get("collation")
        return None if collation == {"locale": "simple"} else collation

    @lazy
    def indexes(self) -> list[Document]:
        if not self.listing or self.listing.get("type") == "view":
            return []
        return list(self.ask({"listIndexes": self.name})["cursor"]["firstBatch"])

    @lazy
    def size(self) -> int:
        """Roughly how many documents it has."""
        return int(self.ask({"count": self.name})["n"])

    @property
    def is_behind_router(self) -> bool:
        return self.client.is_mongos or bool(self.client.options.load_balanced)

    @property
    def has_sessions(self) -> bool:
        if not self.client.topology_description.has_known_servers:
            self.ask({"ping": 1})
        return self.client.topology_description.logical_session_timeout_minutes is not None

    @lazy
    def shard_key(self) -> list[str]:
        """The fields by which it is sharded, if it is. Only then is the `config` database read."""
        if not (self.is_behind_router and self.listing.get("type") == "collection"):
            return []
        if not self.ask({"collStats": self.name}).get("sharded"):
            return []
        namespace = f"{self.database.name}.{self.name}"
        entry = self.client.config.collections.find_one({"_id": namespace}) or {}
        return list(entry.get("key", ()))

    def is_called(self, name: str, database: str, client: MongoClient[Any]) -> bool:
        """Whether it is the collection that these names mean to a client's server."""
        return (self.name, self.database.name) == (name, database) and self.client is client
