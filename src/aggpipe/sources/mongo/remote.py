"""What a server says about itself and about one of its collections."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from bson.codec_options import CodecOptions
from pymongo import MongoClient
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import EncryptionError
from pymongo.read_concern import ReadConcern

from aggpipe.lazy import lazy
from aggpipe.sources.mongo.encryption import decrypts
from aggpipe.sources.mongo.failures import is_forbidden, is_unsupported, retried, suppress_if
from aggpipe.sources.mongo.options import ServerOptions
from aggpipe.sources.mongo.specs import parts
from aggpipe.values.encoding import DECODING
from aggpipe.values.types import Document
from aggpipe.versions import Version, release_of


def estimated_count(collection: Collection[Any], comment: Any = None) -> int:
    """Roughly how many documents it has. Before 5.0.9, the Stable API has only the exact count."""
    with suppress_if(is_unsupported):
        return collection.estimated_document_count(comment)
    return collection.count_documents({}, comment=comment)


class Remote:
    """A collection, or a whole database, for one run. Each fact is asked for once, if at all."""

    def __init__(self, handle: Collection[Any] | Database[Any], options: ServerOptions) -> None:
        self.handle, self.options = handle, options
        self.database = handle.database if isinstance(handle, Collection) else handle
        self.name = handle.name if isinstance(handle, Collection) else None
        self.client = self.database.client
        self.session: ClientSession | None = options.session_for(self.client)
        self.decrypts, self.retries_reads = decrypts(self.client), self.client.options.retry_reads

    @property
    def in_transaction(self) -> bool:
        return bool(self.session and self.session.in_transaction)

    def ask(self, command: Document, codec: CodecOptions[Any] = DECODING) -> Document:
        """Runs a command that reads no documents. It stays out of any transaction."""
        send: Callable[[], Document] = partial(
            self.database.command,
            command,
            read_preference=self.handle.read_preference,
            codec_options=codec,
            comment=self.options.comment,
        )
        return retried(send) if self.retries_reads else send()

    @lazy
    def version(self) -> Version:
        """The release of the oldest server that the client knows, without the patch number."""
        servers = self.client.topology_description.readable_servers
        # The client has heard from no server yet, or hears from none behind a load balancer.
        if not (wire := min((server.max_wire_version for server in servers), default=0)):
            wire = self.ask({"hello": 1})["maxWireVersion"]
        return release_of(wire)

    @lazy
    def _entry(self) -> Document:
        reply = self.ask({"listCollections": 1, "filter": {"name": self.name}})
        return next(iter(reply["cursor"]["firstBatch"]), {})

    @lazy
    def listing(self) -> Document:
        """Its entry in `listCollections`, which is empty if it does not exist.

        A user who may only read it gets its type and its collation, from the plan of a query.
        """
        with suppress_if(is_forbidden):
            return {} if self.name is None else self._entry
        plan = list(parts(self.ask({"explain": {"find": self.name}, "verbosity": "queryPlanner"})))
        own = f"{self.database.name}.{self.name}"
        is_view = any(name == "namespace" and value != own for name, value in plan)
        found = (v for name, v in plan if name == "collation" and type(v) is dict and "locale" in v)
        options = {"collation": collation} if (collation := next(found, None)) else {}
        return {"type": "view" if is_view else "collection", "options": options}

    @property
    def is_view(self) -> bool:
        """A time series collection is a view too, of its buckets."""
        return self.listing.get("type") in ("view", "timeseries")

    @property
    def settings(self) -> Document:
        """All the options that it was created with."""
        return dict(self._entry.get("options", {}))

    @property
    def collation(self) -> Document | None:
        """Its default collation."""
        collation: Document | None = self.listing.get("options", {}).get("collation")
        return None if collation == {"locale": "simple"} else collation

    @lazy
    def indexes(self) -> list[Document]:
        if not self.listing or self.listing.get("type") == "view":
            return []
        return list(self.ask({"listIndexes": self.name})["cursor"]["firstBatch"])

    @lazy
    def visible_indexes(self) -> list[Document] | None:
        """Its indexes, or None if the user may not list them."""
        with suppress_if(is_forbidden):
            return self.indexes
        return None

    @lazy
    def size(self) -> int:
        """Roughly how many documents it has."""
        assert isinstance(self.handle, Collection)
        plain = self.handle.with_options(DECODING, read_concern=ReadConcern())
        return estimated_count(plain, self.options.comment)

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
        # Neither the Stable API nor automatic encryption has the command that tells.
        with suppress_if(is_unsupported), suppress(EncryptionError):
            if not self.ask({"collStats": self.name}).get("sharded"):
                return []
        namespace = f"{self.database.name}.{self.name}"
        entry = self.client.config.collections.find_one({"_id": namespace}) or {}
        return list(entry.get("key", ()))

    def is_called(self, name: str, database: str, client: MongoClient[Any]) -> bool:
        """Whether it is the collection that these names mean to a client's server."""
        return (self.name, self.database.name) == (name, database) and self.client is client
