"""Views on a MongoDB server."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from typing import Any, Final

from bson import Timestamp
from pymongo import ReadPreference, WriteConcern
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.errors import BulkWriteError
from pymongo.read_concern import ReadConcern

from aggpipe.engine import source_for
from aggpipe.errors import AggregationError
from aggpipe.lazy import lazy
from aggpipe.runtime.source import Source
from aggpipe.sources.mongo.codec import Codec
from aggpipe.values.canonical import canonical
from aggpipe.values.encoding import DECODING
from aggpipe.values.types import Document
from aggpipe.views import pre_images
from aggpipe.views.backend import Backend, CollectionIds, History
from aggpipe.views.commits import Committer, Staged
from aggpipe.views.state import CODEC, GROUP, HEADS, Head, Write
from aggpipe.views.stream import StreamHistory
from aggpipe.views.watermark import WatermarkHistory

_MAJORITY: Final = WriteConcern("majority")


def _identity(entry: Document | None) -> str | None:
    """A server's own views have no UUID."""
    return None if entry is None else bytes(entry["info"].get("uuid", b"")).hex()


class ServerBackend(Backend):
    """It reads what a majority has from the primary, so that it never builds on a rollback."""

    allows_races = True

    def __init__(self, source: Collection[Any], into: str, watermark: str | None) -> None:
        self.into, self.lock = into, threading.RLock()
        self._client, primary = source.database.client, ReadPreference.PRIMARY
        self.database = source.database.with_options(
            CODEC, primary, _MAJORITY, ReadConcern("majority")
        )
        reading = Codec(source.codec_options).reading(as_stored=True)
        plain = source.database.with_options(reading, primary, _MAJORITY, ReadConcern())
        self._source = plain[source.name]
        self._stream = StreamHistory(self._source, self._last_write)
        self._watermark = None if watermark is None else WatermarkHistory(self._source, watermark)
        self._session: ClientSession | None = None

    @property
    def session(self) -> ClientSession:
        """Causally consistent, so that records are never older than the head that was read."""
        self._session = self._session or self._client.start_session()
        return self._session

    @lazy
    def _is_replicated(self) -> bool:
        return "setName" in self.database.command("hello") or self._client.is_mongos

    @lazy
    def _committer(self) -> Committer:
        return Committer(self.database, self.head, lambda: self.session, self._is_replicated)

    def head(self) -> Head:
        stored = self.database[HEADS].find_one({"_id": self.into}, session=self.session)
        return Head.of(self.into, canonical(stored))

    def _listing(self, *names: str | None) -> dict[str, Document]:
        command = {"listCollections": 1, "filter": {"name": {"$in": list(filter(None, names))}}}
        reply = self.database.command(command, codec_options=DECODING, session=self.session)
        return {entry["name"]: entry for entry in reply["cursor"]["firstBatch"]}

    def survey(self, head: Head) -> CollectionIds:
        listing = self._listing(self._source.name, self.into, head.state)
        source = listing.get(self._source.name)
        self._stream.options = options = source["options"] if source else {}
        history: History | None = self._watermark if source else None
        if source and not history and source["type"] == "collection" and self._is_replicated:
            history = self._stream
        identities = _identity(source), _identity(listing.get(self.into))
        return CollectionIds(*identities, head.state in listing, options.get("collation"), history)

    def _last_write(self) -> Timestamp:
        """A primary has just reported it, with the survey. A router must ask every shard."""
        if self._client.is_mongos:
            self._source.find_one({}, {"_id": 1}, session=self.session)
        assert self.session.operation_time is not None
        return self.session.operation_time

    def source(self) -> Source:
        return source_for(self._source)

    def read(self, state: str, ids: list[bytes]) -> dict[bytes, bytes]:
        found = self.database[state].find(
            {"_id": {"$in": ids}}, batch_size=len(ids) + 1, session=self.session
        )
        return {record["_id"]: record["data"] for record in found}

    def groups(self, state: str) -> Iterator[tuple[bytes, bytes]]:
        span = {"$gte": GROUP + bytes(16), "$lte": GROUP + b"\xff" * 16}
        with self.database[state].find({"_id": span}, session=self.session) as records:
            yield from ((record["_id"], record["data"]) for record in records)

    def stage(self, head: Head, writes: Iterable[Write]) -> Staged:
        return self._committer.stage(head, writes)

    def commit(self, old: Head, new: Head, staged: Any = None) -> Head:
        return self._committer.commit(old, new, staged or Staged())

    def apply_journal(self, head: Head) -> Head:
        return self._committer.apply_journal(head)

    def fill(self, name: str, pages: Iterable[list[Document]]) -> str:
        database, results = self.database, self._listing(self.into).get(self.into)
        database.command({"create": name, **(results["options"] if results else {})})
        try:
            for page in pages:
                database[name].insert_many(page, session=self.session)
        except BulkWriteError as error:
            for failure in error.details["writeErrors"]:
                reason = f"cannot write a result to {self.into!r}: {failure['errmsg']}"
                raise AggregationError(failure["code"], reason) from None
            raise
        if indexes := [i for i in database[self.into].list_indexes() if i["name"] != "_id_"]:
            database.command({"createIndexes": name, "indexes": indexes})
        return _identity(self._listing(name).get(name)) or ""

    def release_source(self, head: Head) -> str | None:
        return pre_images.release(self.database, head)

    def close(self) -> None:
        self._stream.close()
        if self._session:
            self._session.end_session()
        self._session = None
