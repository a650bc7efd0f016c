"""A sharded collection as the output of a job."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Final
from uuid import uuid4

from pymongo import DeleteMany, ReplaceOne
from pymongo.collection import Collection
from pymongo.errors import PyMongoError

from aggpipe.errors import AggregationError
from aggpipe.memory.batching import chunked
from aggpipe.runtime.context import Context
from aggpipe.sources.mongo.encryption import check_write
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.replacing import TEMPORARY_PREFIX, replace_all
from aggpipe.sources.mongo.target import ServerTarget
from aggpipe.sources.mongo.writing import Writer
from aggpipe.values.types import Document

_IDS_IN_A_DELETE: Final = 1000


class ShardedTarget(ServerTarget):
    """Keeps the collection's chunks and zones, which renaming another over it would lose."""

    def __init__(self, remote: Remote) -> None:
        if remote.shard_key != ["_id"]:
            raise AggregationError(31313, f"{remote.name!r} must be sharded by _id, or not at all")
        super().__init__(remote)

    def replace_all(self, pages: Iterable[list[Document]], ctx: Context) -> None:
        """Nothing changes until all results are stored, and no key is ever absent on the way."""
        writer = Writer(self.remote, ctx)
        check_write(target := writer.collection)
        staged = target.database.get_collection(
            f"{TEMPORARY_PREFIX}{uuid4()}",
            target.codec_options,
            target.read_preference,
            target.write_concern,
        )
        try:
            replace_all(Writer(Remote(staged, self.remote.options), ctx), pages)
            with staged.find(**writer.common) as results:
                for bulk in writer.bulks([result] for result in results):
                    writer.write([ReplaceOne({"_id": {"$eq": d["_id"]}}, d, True) for d in bulk])
            for ids in chunked(_ids_not_in(staged, writer), _IDS_IN_A_DELETE):
                writer.write([DeleteMany({"_id": {"$in": ids}})])
        finally:
            with suppress(PyMongoError):
                staged.drop()


def _ids_not_in(staged: Collection[Any], writer: Writer) -> Iterator[Any]:
    join = {"from": staged.name, "localField": "_id", "foreignField": "_id", "as": "new"}
    pipeline: list[Document] = [
        {"$project": {"_id": 1}},
        {"$lookup": join},
        {"$match": {"new": []}},
    ]
    with writer.collection.aggregate(pipeline, **writer.common) as stale:
        yield from (document["_id"] for document in stale)
