"""Sends a pipeline, reads its cursor as batches of bounded size, and keeps that from expiring."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Final

import bson
from bson.codec_options import CodecOptions
from bson.raw_bson import RawBSONDocument
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import PyMongoError

from aggpipe.columns.base import DOCUMENTS_ONLY, ObjectColumn
from aggpipe.runtime.context import Batches, Context
from aggpipe.sources.mongo.codec import Codec
from aggpipe.sources.mongo.remote import Remote
from aggpipe.values.types import Document

REFRESH_SECONDS = 20.0  # a session lasts 30 minutes by default, and one at the least

_FIRST_GUESS_BYTES: Final = 1 << 15  # of a document, until a reply has shown their size
_GROWTH: Final = 16
_MAX_TRANSFER_BYTES: Final = 4 << 20
_DECODED_GROWTH: Final = 8  # Python objects take about this many times their BSON
_REFERENCE: Final = b"$ref\0"  # pymongo decodes a document with this field as a DBRef


def transfer_bytes(ctx: Context) -> int:
    """How much BSON to fetch or to send at once."""
    return min(_MAX_TRANSFER_BYTES, max(ctx.run.budget.limit // 16, 1 << 16))


@contextmanager
def _kept_alive(remote: Remote, session: ClientSession) -> Iterator[None]:
    """A cursor in a session lasts as long as the session, which lasts while it is refreshed."""
    finished, refresh = threading.Event(), {"refreshSessions": [session.session_id]}

    def beat() -> None:
        while not finished.wait(REFRESH_SECONDS):
            with suppress(PyMongoError):  # if the cursor is lost, its reader will hear of it
                remote.client.admin.command(refresh, read_preference=remote.handle.read_preference)

    threading.Thread(target=beat, name="aggpipe-keepalive", daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _decoded(data: bytes, codec: CodecOptions[Any], ctx: Context) -> Iterator[ObjectColumn]:
    """A reply in parts, since it may be far larger than was asked for if documents grew."""
    max_rows, max_bytes = ctx.tuning.batch_rows, transfer_bytes(ctx) // _DECODED_GROWTH
    view, start, length_of = memoryview(data), 0, int.from_bytes
    while start < len(data):
        end, reach = start, min(start + max_bytes, len(data))
        for _ in range(max_rows):
            end += length_of(data[end : end + 4], "little")
            if end >= reach:
                break
        is_canonical = data.find(_REFERENCE, start, end) < 0
        documents = bson.decode_all(view[start:end], codec)
        yield ObjectColumn(documents, is_canonical=is_canonical, types=DOCUMENTS_ONLY)
        start = end


def _streamed(
    open_cursor: Callable[[ClientSession | None], Any],
    remote: Remote,
    decoding: CodecOptions[Any],
    ctx: Context,
) -> Batches:
    """The documents of a cursor of BSON, which is opened when they are first wanted."""
    with ExitStack() as stack:
        session = remote.session
        if not session and remote.has_sessions:
            session = stack.enter_context(remote.client.start_session(causal_consistency=False))
        cursor = stack.enter_context(open_cursor(session))
        if session and cursor.alive:
            stack.enter_context(_kept_alive(remote, session))
        wanted = remote.options.batch_size or transfer_bytes(ctx) // _FIRST_GUESS_BYTES
        for reply in cursor.batch_size(wanted):
            data, count = getattr(reply, "raw", reply), 0
            for batch in _decoded(data, decoding, ctx):
                count += batch.size
                yield batch
            if count and not remote.options.batch_size:
                wanted = min(wanted * _GROWTH, transfer_bytes(ctx) * count // len(data) + 1)
                cursor.batch_size(wanted)


def fetch_found(remote: Remote, arguments: Document, codec: Codec, ctx: Context) -> Batches:
    """The results of a `find`, which unlike `aggregate` can read a range of an index."""
    collection = remote.handle.with_options(codec_options=codec.writing)
    assert isinstance(collection, Collection)

    def find(session: ClientSession | None) -> Any:
        return collection.find_raw_batches(session=session, **arguments)

    return _streamed(find, remote, codec.reading(as_stored=True), ctx)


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
        return _streamed(self._open, self.remote, self.codec.reading(self.as_stored), ctx)

    def _open(self, session: ClientSession | None) -> Any:
        """A cursor of BSON: whole replies from a collection, single documents from a database."""
        if isinstance(handle := self._handle, Collection):
            return handle.aggregate_raw_batches(self.pipeline, session, **self.options)
        raw = self.codec.writing.with_options(document_class=RawBSONDocument)
        return handle.with_options(raw).aggregate(self.pipeline, session, **self.options)
