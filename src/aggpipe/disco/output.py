"""Stores a job's results once it has succeeded, in place of earlier ones for the same keys."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from uuid import uuid4

from pymongo import ReadPreference
from pymongo.collection import Collection
from pymongo.errors import PyMongoError

from aggpipe.api import aggregate
from aggpipe.disco.stages import Pair
from aggpipe.memory.batching import chunked
from aggpipe.sources.mongo.replacing import TEMPORARY_PREFIX
from aggpipe.values.types import Document, Value

_DELETES = 10_000  # in one command


def _superseded(staged: Collection[Any], target: Collection[Any], key_field: str) -> list[Value]:
    """The `_id` of each of the target's documents that has one of the new keys."""
    join = {"from": staged.name, "localField": "key", "foreignField": "key", "as": "new"}
    pipeline: list[Document] = [
        {"$project": {"key": {"is": f"${key_field}"}}},
        {"$lookup": join | {"pipeline": [{"$limit": 1}, {"$project": {"_id": 1}}]}},
        {"$match": {"new": {"$ne": []}}},
        {"$project": {"_id": 1}},
    ]
    return [found["_id"] for found in target.aggregate(pipeline)]


def _publish(staged: Collection[Any], target: Collection[Any], key_field: str) -> None:
    """Other writers' documents stay, so the target is never exchanged for a copy."""
    old = [] if key_field == "_id" else _superseded(staged, target, key_field)
    merge = {"into": target.name, "whenMatched": "replace"}
    staged.aggregate([{"$replaceWith": "$row"}, {"$merge": merge}]).close()
    for ids in chunked(old, _DELETES):
        target.delete_many({"_id": {"$in": ids}})


def store(pairs: Iterable[Pair], target: Collection[Any], key_field: str, value_field: str) -> None:
    """The target is not touched until every pair is in a collection beside it."""
    target = target.with_options(read_preference=ReadPreference.PRIMARY)
    name = f"{TEMPORARY_PREFIX}{uuid4()}"
    staged = target.database.get_collection(name, read_preference=ReadPreference.PRIMARY)
    # The key is inside a document, so that an array is compared as one value.
    rows = ({"key": {"is": k}, "row": {key_field: k, value_field: v}} for k, v in pairs)
    try:
        aggregate(rows, [{"$out": name}], collections={name: staged})
        # Two results with one `_id` are an error, which `$merge` would hide by dropping the first.
        staged.create_index("key", unique=key_field == "_id")
        _publish(staged, target, key_field)
    finally:
        with suppress(PyMongoError):  # an earlier error is the one to report
            staged.drop()
