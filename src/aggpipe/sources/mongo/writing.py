"""Bulk writes to a server's collection."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Final

from pymongo import ReadPreference, WriteConcern
from pymongo.collection import Collection
from pymongo.errors import BulkWriteError, DuplicateKeyError, OperationFailure, WriteError
from pymongo.results import BulkWriteResult

from aggpipe.errors import AggregationError
from aggpipe.runtime.context import Context, identify
from aggpipe.sources.mongo.codec import Codec
from aggpipe.sources.mongo.encryption import note_write
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.replies import transfer_bytes
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.types import Document

DUPLICATE_KEY: Final = 11000
_MAX_BULK_DOCUMENTS: Final = 2000


def failure(error: Document) -> OperationFailure:
    """One error of a bulk write, as the server's own `$out` or `$merge` would have raised it."""
    kind = DuplicateKeyError if error["code"] == DUPLICATE_KEY else WriteError
    return kind(error["errmsg"], error["code"], {k: v for k, v in error.items() if k != "op"})


class Writer:
    """A collection for one stage to write to."""

    def __init__(self, remote: Remote, ctx: Context) -> None:
        handle = remote.handle
        assert isinstance(handle, Collection)
        self.ctx, self.codec = ctx, Codec(handle.codec_options)
        note_write(ctx.run)
        # What happens next depends on each reply, and on what the primary holds.
        concern = handle.write_concern if handle.write_concern.acknowledged else WriteConcern(w=1)
        self.collection = handle.with_options(self.codec.writing, ReadPreference.PRIMARY, concern)
        self.remote = Remote(self.collection, remote.options)
        self.common: Document = {"session": remote.session, "comment": remote.options.comment}
        if self.remote.listing.get("type") == "view":
            raise AggregationError(166, f"cannot write to {handle.name!r}, which is a view")

    def bulks(self, pages: Iterable[list[Document]]) -> Iterator[list[Document]]:
        """The documents, regrouped so that each group is worth a round trip and fits in one."""
        bulk: list[Document] = []
        nbytes, allowance = 0, transfer_bytes(self.ctx)
        for document in chain.from_iterable(pages):
            if self.codec.changes_values:
                document = self.codec.encode(document)
            if (size := len(to_bson(document))) > MAX_DOCUMENT_BYTES:
                reason = f"a document of {size:,} bytes is too large to store"
                raise AggregationError(10334, reason).locate(document=identify(document.get("_id")))
            if bulk and (nbytes + size > allowance or len(bulk) == _MAX_BULK_DOCUMENTS):
                yield bulk
                bulk, nbytes = [], 0
            bulk.append(document)
            nbytes += size
        if bulk:
            yield bulk

    def write(
        self, operations: Sequence[Any], to: Collection[Any] | None = None
    ) -> BulkWriteResult:
        """Applies them in order, as far as the first that fails."""
        try:
            return (self.collection if to is None else to).bulk_write(operations, **self.common)
        except BulkWriteError as error:
            errors = error.details["writeErrors"] or error.details["writeConcernErrors"]
            raise failure(errors[0]) from None
