"""Views on a MongoDB server."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from typing import Any, Final

from bson import Timestamp
from pymongo import ReadPreference, WriteConcern
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import BulkWriteError
from pymongo.read_concern import ReadConcern

from aggpipe.engine import source_for
from aggpipe.errors import AggregationError
from aggpipe.memory.batching import chunked
from aggpipe.runtime.source import Source
from aggpipe.sources.mongo.codec import Codec
from aggpipe.sources.mongo.encryption import decrypts, without_decryption
from aggpipe.sources.mongo.failures import is_forbidden, is_unsupported, suppress_if
from aggpipe.sources.mongo.options import ServerOptions
from aggpipe.sources.mongo.remote import Remote
from aggpipe.values.encoding import DECODING
from aggpipe.values.types import Document
from aggpipe.views import copying, pre_images
from aggpipe.views.backend import NO_STREAM, CollectionIds
from aggpipe.views.commits import Committer
from aggpipe.views.encrypted import UnencryptedSource
from aggpipe.views.state import CODEC, GROUP, Head
from aggpipe.views.stream import StreamHistory
from aggpipe.views.watermark import WatermarkHistory

_MAJORITY: Final = WriteConcern("majority")
_PAGE_ROWS: Final = 5000


def _identity(entry: Document | None) -> str | None:
    """A server's own views have no UUID."""
    return None if entry is None else bytes(entry["info"].get("uuid", b"")).hex()


class ServerBackend(Committer):
    """It reads what a majority has from the primary, so that it never builds on a rollback."""

    def __init__(
        self, source: Collection[Any], into: Collection[Any], watermark: str | None
    ) -> None:
        self.into, self.lock = into.name, threading.RLock()
        client, primary = source.database.client, ReadPreference.PRIMARY
        self.refuses_ciphertext = decrypts(client)
        client = without_decryption(client) if self.refuses_ciphertext else client
        self.database = client.get_database(
            into.database.name, CODEC, primary, _MAJORITY, ReadConcern("majority")
        )
        reading = Codec(source.codec_options).reading(as_stored=True)
        plain = client.get_database(
            source.database.name, reading, primary, _MAJORITY, ReadConcern()
        )
        self._source = plain[source.name]
        self._stream = StreamHistory(self._source, self._last_write)
        self._watermark = None if watermark is None else WatermarkHistory(self._source, watermark)

    def _listing(self, *names: str | None, of: Database[Any] | None = None) -> dict[str, Document]:
        command = {"listCollections": 1, "filter": {"name": {"$in": list(filter(None, names))}}}
        database = self.database if of is None else of
        reply = database.command(command, codec_options=DECODING, session=self.session)
        return {entry["name"]: entry for entry in reply["cursor"]["firstBatch"]}

    def _source_elsewhere(self) -> Document | None:
        """Its entry in another database, where the user may be able only to read it."""
        with suppress_if(is_forbidden):
            return self._listing(self._source.name, of=self._source.database).get(self._source.name)
        return Remote(self._source, ServerOptions()).listing | {"info": {}}

    def survey(self, head: Head) -> CollectionIds:
        is_beside = self._source.database.name == self.database.name
        listing = self._listing(self._source.name if is_beside else None, self.into, head.state)
        source = listing.get(self._source.name) if is_beside else self._source_elsewhere()
        self._stream.options = options = source["options"] if source else {}
        why_not = source and self._why_no_stream(source)
        history = source and (self._watermark or (None if why_not else self._stream))
        into = _identity(listing.get(self.into))
        is_unknown = bool(head.made) and into not in (None, *head.made)
        return CollectionIds(
            _identity(source),
            into,
            head.state in listing,
            options.get("collation"),
            history or None,
            why_not or "",
            is_unknown and copying.is_marked(self.database, self.into),
        )

    def _why_no_stream(self, source: Document) -> str | None:
        if source["type"] != "collection" or not self.is_replicated:
            return NO_STREAM
        if "uuid" not in source["info"]:
            return "this user may not list its source, to see whether that has been replaced"
        version = Remote(self._source, ServerOptions()).version
        if version < (6, 0):
            return "a server before MongoDB 6.0 keeps no pre-images"
        if version < (8, 0) and source["options"].get("capped"):
            return "a server before MongoDB 8.0 has no snapshot of a capped collection"
        return self._stream.refused

    def _last_write(self) -> Timestamp:
        """A primary has just reported it, with the survey. A router must ask every shard."""
        if self.database.client.is_mongos:
            self._source.find_one({}, {"_id": 1}, session=self.session)
        assert self.session.operation_time is not None
        return self.session.operation_time

    def source(self) -> Source:
        source = source_for(self._source)
        return UnencryptedSource(source) if self.refuses_ciphertext else source

    def read(self, state: str, ids: list[bytes]) -> dict[bytes, bytes]:
        found = self.database[state].find(
            {"_id": {"$in": ids}}, batch_size=len(ids) + 1, session=self.session
        )
        return {record["_id"]: record["data"] for record in found}

    def groups(self, state: str) -> Iterator[tuple[bytes, bytes]]:
        span = {"$gte": GROUP + bytes(16), "$lte": GROUP + b"\xff" * 16}
        with self.database[state].find({"_id": span}, session=self.session) as records:
            yield from ((record["_id"], record["data"]) for record in records)

    def fill(self, name: str, rows: Iterable[Document]) -> tuple[str, int]:
        database, results = self.database, self._listing(self.into).get(self.into)
        database.command({"create": name, **(results["options"] if results else {})})
        count = 0
        try:
            for page in chunked(rows, _PAGE_ROWS):
                database[name].insert_many(page, session=self.session)
                count += len(page)
        except BulkWriteError as error:
            for failure in error.details["writeErrors"]:
                reason = f"cannot write a result to {self.into!r}: {failure['errmsg']}"
                raise AggregationError(failure["code"], reason) from None
            raise
        if indexes := [i for i in database[self.into].list_indexes() if i["name"] != "_id_"]:
            database.command({"createIndexes": name, "indexes": indexes})
        return _identity(self._listing(name).get(name)) or "", count

    def put_in_place(self, head: Head, replaces: bool) -> bool:
        with suppress_if(is_unsupported):
            return super().put_in_place(head, replaces)
        if not self._listing(head.swap):
            return False
        copying.copy_over(self.database, head, self.session)
        return bool(self._listing(head.swap))  # so it was there all the while

    def release_source(self, head: Head) -> str | None:
        return pre_images.release(self.database, self._source.database, head)

    def close(self) -> None:
        self._stream.close()
        super().close()
