"""`$merge` into a server's collection, safely beside other writers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final

from bson import ObjectId
from pymongo import InsertOne, ReplaceOne, UpdateOne
from pymongo.errors import PyMongoError

from aggpipe.errors import AggregationError
from aggpipe.expressions.env import NOW
from aggpipe.runtime.source import MergeRule
from aggpipe.sources.mongo.command import AggregateCommand
from aggpipe.sources.mongo.conditional import merge_conditionally, unmatched
from aggpipe.sources.mongo.eligibility import obstacle
from aggpipe.sources.mongo.encryption import check_write
from aggpipe.sources.mongo.refusals import blame
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.specs import at_time, let_for
from aggpipe.sources.mongo.writing import Writer
from aggpipe.stages.parser import expand
from aggpipe.values.collation import same_collation
from aggpipe.values.paths import Path, dotted, follow, parse_path
from aggpipe.values.types import Document

_ID: Final = ("_id",)
# From a query for the key, the new document, and whether to insert it if nothing matches.
_OPERATIONS: Final[dict[str, Callable[[Document, Document, bool], Any]]] = {
    "replace": lambda key, new, upsert: ReplaceOne(key, _as_replacement(new), upsert),
    "merge": lambda key, new, upsert: UpdateOne(key, {"$set": new}, upsert),
    "keepExisting": lambda key, new, upsert: UpdateOne(key, {"$setOnInsert": new}, upsert),
    "fail": lambda key, new, upsert: InsertOne(new),
}


def _as_replacement(document: Document) -> Document:
    """pymongo takes a document for an update if its first name begins with `$`."""
    first = next(name for name in document if not name.startswith("$"))
    return {first: None} | document


def _key_paths(rule: MergeRule, target: Remote) -> Sequence[Path]:
    """The fields that identify a document, which the target must keep unique."""
    identity = list(map(parse_path, dict.fromkeys([*target.shard_key, "_id"])))
    if rule.on is None:
        return identity
    names = set(map(dotted, rule.on))
    if set(rule.on) == set(identity) and (target.shard_key or not target.listing):
        return rule.on
    for index in target.indexes:
        if (
            (index.get("unique") or index["name"] == "_id_")
            and index["key"].keys() == names
            and "partialFilterExpression" not in index
            and same_collation(rule.order.spec, index.get("collation"))
        ):
            return rule.on
    fields = ", ".join(map(dotted, rule.on))
    reason = f"'on' needs a unique index, in the pipeline's collation, on exactly: {fields}"
    raise AggregationError(51183, reason)


def _identified(document: Document, paths: Sequence[Path]) -> Document:
    if "_id" not in document and _ID in paths:
        document = {"_id": ObjectId(), **document}
    MergeRule.check_key(document, paths)
    return document


def _update(writer: Writer, rule: MergeRule, paths: Sequence[Path], bulk: list[Document]) -> None:
    operation, upsert = _OPERATIONS[rule.when_matched], rule.when_not_matched == "insert"
    keys = ({dotted(path): {"$eq": follow(new, path)} for path in paths} for new in bulk)
    result = writer.write([operation(key, new, upsert) for key, new in zip(keys, bulk)])
    if rule.when_not_matched == "fail" and result.matched_count < len(bulk):
        raise unmatched(len(bulk) - result.matched_count)


def _server_merge(writer: Writer, rule: MergeRule) -> Callable[[list[Document]], None] | None:
    """A way to have the server's own `$merge` run the update pipeline, if it can."""
    if not rule.stage.summary().portable:
        return None
    target = writer.collection
    into = {"db": target.database.name, "coll": target.name}
    stage = {"$merge": rule.stage.spec["$merge"] | {"into": into}}
    remote = Remote(
        target.database.with_options(write_concern=target.write_concern), writer.remote.options
    )
    needed = (*expand(rule.scope, {"$documents": []}), rule.stage)
    if any(obstacle(each, rule.scope, remote) for each in needed):
        return None
    let = let_for(stage, rule.scope) or None
    options = remote.options.for_aggregate(let=let, collation=rule.order.spec)
    stage = at_time(stage, writer.ctx.run.variables[NOW])
    return lambda bulk: AggregateCommand(
        remote, [{"$documents": {"$literal": bulk}}, stage], options, writer.codec
    ).execute()


def _merge_by_pipeline(
    writer: Writer, rule: MergeRule, paths: Sequence[Path], bulks: Iterator[list[Document]]
) -> None:
    """By the server's `$merge`, unless it cannot or will not run that."""
    check_write(writer.collection)
    on_server = _server_merge(writer, rule)
    for number, bulk in enumerate(bulks):
        try:
            if on_server:
                on_server(bulk)
                continue
        except PyMongoError as error:
            if number or not blame(error, [{"$documents": []}, rule.stage.spec]):
                raise
            on_server = None
        merge_conditionally(writer, rule, paths, bulk)


def merge_into(writer: Writer, pages: Iterable[list[Document]], rule: MergeRule) -> None:
    """Each document's change is atomic, and is made to the document as it is at that moment."""
    if writer.remote.is_view:
        raise AggregationError(166, f"cannot merge into {writer.remote.name!r}, a time series")
    paths = _key_paths(rule, writer.remote)
    bulks = ([_identified(document, paths) for document in bulk] for bulk in writer.bulks(pages))
    if rule.when_matched == "pipeline":
        _merge_by_pipeline(writer, rule, paths, bulks)
    else:
        for bulk in bulks:
            _update(writer, rule, paths, bulk)
