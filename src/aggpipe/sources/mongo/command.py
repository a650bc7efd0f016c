"""The queries that are sent to a server, and their results as batches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from bson.raw_bson import RawBSONDocument
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.database import Database

from aggpipe.runtime.context import Batches, Context
from aggpipe.sources.mongo.codec import Codec
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.replies import Replies
from aggpipe.values.types import Document


def fetch_found(remote: Remote, arguments: Document, codec: Codec, ctx: Context) -> Batches:
    """The results of a `find`, which unlike `aggregate` can read a range of an index."""
    collection = remote.handle.with_options(codec_options=codec.writing)
    assert isinstance(collection, Collection)

    def find(session: ClientSession | None) -> Any:
        return collection.find_raw_batches(session=session, **arguments)

    return Replies(find, remote, ctx).batches(codec.reading(as_stored=True))


@dataclass(frozen=True)
class AggregateCommand:
    """An `aggregate` command, ready to be sent."""

    remote: Remote
    pipeline: list[Document]
    options: Document
    codec: Codec
    as_stored: bool = True  # see `Codec.reading`

    @property
    def _handle(self) -> Collection[Any] | Database[Any]:
        return self.remote.handle.with_options(codec_options=self.codec.writing)

    @property
    def waits_for_changes(self) -> bool:
        return any("$changeStream" in spec for spec in self.pipeline)

    def explain(self) -> Document:
        """The server's plan, for which it does not run the pipeline."""
        remote = self.remote
        command: Document = {"aggregate": remote.name or 1, "pipeline": self.pipeline, "cursor": {}}
        explain = {"explain": command | self.options, "verbosity": "queryPlanner"}
        return remote.ask(explain, self.codec.writing)

    def execute(self) -> None:
        """Runs a pipeline that writes."""
        self._handle.aggregate(self.pipeline, self.remote.session, **self.options).close()

    def fetch(self, ctx: Context) -> Batches:
        """The results. Closing this closes the server's cursor."""
        replies = Replies(self._open, self.remote, ctx, self.waits_for_changes)
        return replies.batches(self.codec.reading(self.as_stored))

    def _open(self, session: ClientSession | None) -> Any:
        """pymongo has no raw batches for a database, or for a client that decrypts."""
        if isinstance(handle := self._handle, Collection) and not self.remote.decrypts:
            return handle.aggregate_raw_batches(self.pipeline, session, **self.options)
        raw = handle.with_options(self.codec.writing.with_options(document_class=RawBSONDocument))
        return raw.aggregate(self.pipeline, session, batchSize=0, **self.options)
