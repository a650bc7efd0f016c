"""`$out` to a server: fills a temporary collection, and renames it over the target."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from uuid import uuid4

from pymongo import InsertOne
from pymongo.errors import PyMongoError

from aggpipe.errors import AggregationError
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.writing import Writer
from aggpipe.values.types import Document

TEMPORARY_PREFIX = "tmp.aggpipe_out."


def _check(target: Remote) -> None:
    if target.in_transaction:
        raise AggregationError(263, "cannot replace a collection in a transaction")
    if target.listing.get("options", {}).get("capped"):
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
    settings = before.listing.get("options", {})
    try:
        database.command({"create": temporary.name, **settings}, **writer.common)
        for bulk in writer.bulks(pages):
            writer.write(list(map(InsertOne, bulk)), temporary)
        now = Remote(target, before.options)  # an index may have been made meanwhile
        _check(now)
        if now.listing.get("options", {}) != settings:
            reason = f"the options of {target.name!r} changed while it was being replaced"
            raise AggregationError(125, reason)
        if indexes := [i for i in now.indexes if i["name"] != "_id_" and not i.get("clustered")]:
            specs = [_as_requested(index, now) for index in indexes]
            database.command({"createIndexes": temporary.name, "indexes": specs}, **writer.common)
        temporary.rename(target.name, dropTarget=True, **writer.common)
    except BaseException:
        with suppress(PyMongoError):  # the first error is the one to report
            temporary.drop()
        raise


def _as_requested(index: Document, target: Remote) -> Document:
    """A listed index has no collation if it is simple, but a new one would take the default."""
    spec = {name: value for name, value in index.items() if name != "ns"}
    return {"collation": {"locale": "simple"}} | spec if target.collation else spec
