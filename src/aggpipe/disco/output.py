"""Stores a job's results: all at once, and in place of any earlier results for the same keys."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from uuid import uuid4

from pymongo.collection import Collection
from pymongo.errors import PyMongoError

from aggpipe.api import aggregate
from aggpipe.disco.stages import Pair
from aggpipe.sources.mongo.options import ServerOptions
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.replacing import TEMPORARY_PREFIX
from aggpipe.values.types import Document


def _others(staged: str, key_field: str) -> list[Document]:
    """The target's documents that have none of the new keys."""
    join = {"from": staged, "localField": "key", "foreignField": "key", "as": "new"}
    return [
        {"$replaceWith": {"row": "$$ROOT", "key": {"is": f"${key_field}"}}},
        {"$lookup": join | {"pipeline": [{"$limit": 1}, {"$project": {"_id": 1}}]}},
        {"$match": {"new": []}},
        {"$replaceWith": "$row"},
    ]


def store(pairs: Iterable[Pair], target: Collection[Any], key_field: str, value_field: str) -> None:
    """The target is not touched until every pair is in a collection beside it."""
    staged = target.database[f"{TEMPORARY_PREFIX}{uuid4()}"]
    # The key is inside a document, so that an array is compared as one value.
    rows = ({"key": {"is": k}, "row": {key_field: k, value_field: v}} for k, v in pairs)
    pipeline: list[Document] = [{"$replaceWith": "$row"}]
    try:
        aggregate(rows, [{"$out": staged.name}], collections={staged.name: staged})
        # Two results with one `_id` are an error, which `$merge` would hide by dropping the first.
        staged.create_index("key", unique=key_field == "_id")
        if key_field == "_id" and Remote(target, ServerOptions()).shard_key:
            # A sharded collection cannot be exchanged for another.
            pipeline.append({"$merge": {"into": target.name, "whenMatched": "replace"}})
        else:
            kept = {"coll": target.name, "pipeline": _others(staged.name, key_field)}
            pipeline += [{"$unionWith": kept}, {"$out": target.name}]
        staged.with_options(read_preference=target.read_preference).aggregate(pipeline).close()
    finally:
        with suppress(PyMongoError):  # an earlier error is the one to report
            staged.drop()
