"""`$out` to a server: fills a temporary collection, and puts that in the place of the target."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Final
from uuid import uuid4

from pymongo import InsertOne
from pymongo.collection import Collection
from pymongo.errors import PyMongoError

from aggpipe.errors import NAMESPACE_NOT_FOUND, AggregationError
from aggpipe.sources.mongo.encryption import check_write
from aggpipe.sources.mongo.failures import is_forbidden, is_unsupported, retried, suppress_if
from aggpipe.sources.mongo.remote import Remote, estimated_count
from aggpipe.sources.mongo.writing import Writer
from aggpipe.values.types import Document

TEMPORARY_PREFIX: Final = "tmp.aggpipe_out."

_NAMESPACE_EXISTS, _ROLLED_BACK = 48, 189


def _check(target: Remote) -> None:
    if target.in_transaction:
        raise AggregationError(263, "cannot replace a collection in a transaction")
    if target.settings.get("capped"):
        raise AggregationError(17152, f"cannot replace {target.name!r}, which is capped")
    if target.shard_key:
        raise AggregationError(28769, f"cannot replace {target.name!r}, which is sharded")


def replace_all(writer: Writer, pages: Iterable[list[Document]]) -> None:
    """The target changes in one step, at the end, and keeps its options and indexes."""
    target, before = writer.collection, writer.remote
    _check(before)
    check_write(target)
    database = target.database.with_options(
        target.codec_options, target.read_preference, target.write_concern
    )
    temporary = database[f"{TEMPORARY_PREFIX}{uuid4()}"]
    # A rename would unshard a target that was sharded at the last moment, which the server's own
    # `$out` refuses. Nor can a time series be renamed.
    by_server = before.is_behind_router or before.is_view
    try:
        create = {"create": temporary.name, **({} if by_server else before.settings)}
        retried(lambda: database.command(create, **writer.common), done_if=_NAMESPACE_EXISTS)
        count = 0
        for bulk in writer.bulks(pages):
            count += writer.write(list(map(InsertOne, bulk)), temporary).inserted_count
        _check_complete(temporary, count, writer)
        if not by_server and _renamed_over_target(temporary, writer):
            return
        retried(lambda: temporary.aggregate([{"$out": target.name}], **writer.common).close())
    except BaseException:
        with suppress(PyMongoError):  # the first error is the one to report
            retried(temporary.drop)
        raise
    retried(temporary.drop)


def _check_complete(temporary: Collection[Any], count: int, writer: Writer) -> None:
    """A failover rolls back the writes that no majority had, and the later ones carry on."""
    expires = "expireAfterSeconds" in writer.remote.settings
    if expires or estimated_count(temporary, writer.common["comment"]) == count:
        return
    if temporary.count_documents({}, **writer.common) != count:  # the estimate may be wrong
        reason = f"results for {writer.collection.name!r} were lost in a failover; it is unchanged"
        raise AggregationError(_ROLLED_BACK, reason)


def _renamed_over_target(temporary: Collection[Any], writer: Writer) -> bool:
    """False if the client may not rename, as under the Stable API."""
    now = Remote(writer.collection, writer.remote.options)  # an index may have been made meanwhile
    if now.settings != writer.remote.settings:
        reason = f"the options of {now.name!r} changed while it was being replaced"
        raise AggregationError(125, reason)
    indexes = [i for i in now.indexes if i["name"] != "_id_" and not i.get("clustered")]
    create = {"createIndexes": temporary.name, "indexes": [_as_requested(i, now) for i in indexes]}
    rename = partial(temporary.rename, writer.collection.name, dropTarget=True, **writer.common)
    with suppress_if(is_unsupported, is_forbidden):
        if indexes:
            retried(lambda: now.database.command(create, **writer.common))
        retried(rename, done_if=NAMESPACE_NOT_FOUND)
        return True
    return False


def _as_requested(index: Document, target: Remote) -> Document:
    """A listed index has no collation if it is simple, but a new one would take the default."""
    spec = {name: value for name, value in index.items() if name != "ns"}
    return {"collation": {"locale": "simple"}} | spec if target.collation else spec
