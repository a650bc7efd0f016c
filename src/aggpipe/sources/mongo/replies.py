"""Reads a server's cursor as batches of bounded size, and keeps the cursor from expiring."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, Final, TypeAlias

import numpy as np
from bson.codec_options import CodecOptions
from pymongo.client_session import ClientSession
from pymongo.errors import PyMongoError

from aggpipe._compat import leave_batches_whole
from aggpipe.columns.arrays import stretches
from aggpipe.columns.base import slices
from aggpipe.columns.encoded import DECODED_GROWTH
from aggpipe.formats.bson_scanner import Block
from aggpipe.formats.bson_walk import document_bounds
from aggpipe.memory.pages import reuse_pages
from aggpipe.runtime.context import Batches, Context
from aggpipe.sources.mongo.encryption import check_read
from aggpipe.sources.mongo.failures import retried
from aggpipe.sources.mongo.remote import Remote

REFRESH_SECONDS = 20.0  # a session lasts 30 minutes by default, and one at the least

_FIRST_GUESS_BYTES: Final = 1 << 15  # of a document, until a reply has shown their size
_GROWTH: Final = 16
_MAX_TRANSFER_BYTES: Final = 4 << 20

# Opens a cursor of raw batches, or of `RawBSONDocument`s where pymongo has no raw batches.
OpenCursor: TypeAlias = Callable[[ClientSession | None], Any]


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


class Replies:
    """The results of one query. Nothing is sent until the first are wanted."""

    def __init__(
        self, open_cursor: OpenCursor, remote: Remote, ctx: Context, waits: bool = False
    ) -> None:
        """A cursor that `waits` for events must hold none back."""
        self._open_cursor, self._remote, self._ctx, self._waits = open_cursor, remote, ctx, waits
        self._nbytes = transfer_bytes(ctx)  # the size to aim at
        self._wanted = remote.options.batch_size or self._nbytes // _FIRST_GUESS_BYTES

    def batches(self, codec: CodecOptions[Any]) -> Batches:
        """Each reply in parts, since it may be far larger than was asked for if documents grew."""
        check_read(self._remote.client, self._ctx.run)
        with closing(self._read()) as replies:
            for data in replies:
                bounds = document_bounds(data, len(data))
                for first, last in stretches(np.diff(bounds), self._nbytes // DECODED_GROWTH):
                    part = memoryview(data)[bounds[first] : bounds[last]]
                    own = bounds[first : last + 1] - bounds[first]
                    block = Block(part, own, codec, lambda _: "the server's reply")
                    yield from slices(block.documents(), self._ctx.tuning.column_rows)
                self._counted(len(bounds) - 1, len(data))

    def _counted(self, documents: int, nbytes: int) -> None:
        """Sizes the next reply by what the last one held."""
        if documents and not self._remote.options.batch_size:
            self._wanted = min(self._wanted * _GROWTH, self._nbytes * documents // nbytes + 1)
        if nbytes * _GROWTH > self._nbytes:
            reuse_pages(self._nbytes)

    def _read(self) -> Generator[bytes, None, None]:
        """The query is sent again after a failover, until a document has come.

        A change stream is not, as it would start at a later time.
        """

        def start() -> tuple[bytes, Generator[bytes, None, None]]:
            return next(replies := self._read_once(), b""), replies

        may_retry = self._remote.retries_reads and not (self._remote.in_transaction or self._waits)
        first, others = retried(start) if may_retry else start()
        with closing(others):
            yield first
            del first
            yield from others

    def _read_once(self) -> Generator[bytes, None, None]:
        remote = self._remote
        with ExitStack() as stack:
            session = remote.session
            if not session and remote.has_sessions:
                session = stack.enter_context(remote.client.start_session(causal_consistency=False))
            cursor = stack.enter_context(self._open_cursor(session))
            leave_batches_whole(cursor)
            if session and cursor.alive:
                stack.enter_context(_kept_alive(remote, session))
            for reply in cursor.batch_size(self._wanted):
                if data := reply if isinstance(reply, bytes) else self._joined(reply, cursor):
                    before = self._wanted
                    yield data
                    if self._wanted != before:
                        cursor.batch_size(self._wanted)

    def _joined(self, first: Any, cursor: Any) -> bytes:
        """A raw document and those that follow, as many as one reply holds."""
        documents, nbytes = [first.raw], len(first.raw)
        most = 1 if self._waits else self._wanted
        while len(documents) < most and nbytes < self._nbytes:
            if (document := next(cursor, None)) is None:
                break
            documents.append(document.raw)
            nbytes += len(document.raw)
        return b"".join(documents)
