"""`$out` to a server: fills a temporary collection, and puts that in the place of the target."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Final
from uuid import uuid4

from pymongo import InsertOne
from pymongo.collection import Collection
from pymongo.errors import PyMongoError

from aggpipe.errors import AggregationError
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.writing import Writer
from aggpipe.values.types import Document

TEMPORARY_PREFIX: Final = "tmp.aggpipe_out."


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
    database = target.database.with_options(
        target.codec_options, target.read_preference, target.write_concern
    )
    temporary = database[f"{TEMPORARY_PREFIX}{uuid4()}"]
    # A rename would unshard a target that was sharded at the last moment, which the server's own
    # `$out` refuses. Nor can a time series be renamed.
    by_server = before.is_behind_router or before.is_view
    try:
        settings = {} if by_server else before.settings
        database.command({"create": temporary.name, **settings}, **writer.common)
        for bulk in writer.bulks(pages):
            writer.write(list(map(InsertOne, bulk)), temporary)
        if by_server:
            temporary.aggregate([{"$out": target.name}], **writer.common).close()
        else:
            _rename_over_target(temporary, writer)
    except BaseException:
        with suppress(PyMongoError):  # the first error is the one to report
            temporary.drop()
        raise
    if by_server:
        temporary.drop()


def _rename_over_target(temporary: Collection[Any], writer: Writer) -> None:
    now = Remote(writer.collection, writer.remote.options)  # an index may have been made meanwhile
    if now.settings != writer.remote.settings:
        reason = f"the options of {now.name!r} changed while it was being replaced"
        raise AggregationError(125, reason)
    if indexes := [i for i in now.indexes if i["name"] != "_id_" and not i.get("clustered")]:
        specs = [_as_requested(index, now) for index in indexes]
        now.database.command({"createIndexes": temporary.name, "indexes": specs}, **writer.common)
    temporary.rename(writer.collection.name, dropTarget=True, **writer.common)


def _as_requested(index: Document, target: Remote) -> Document:
    """A listed index has no collation if it is simple, but a new one would take the default."""
    spec = {name: value for name, value in index.items() if name != "ns"}
    return {"collation": {"locale": "simple"}} | spec if target.collation else spec
