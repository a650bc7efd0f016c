"""Divides the keys of a server's index into ranges that hold about the same amount."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Final, TypeAlias

from bson import MaxKey, MinKey

from aggpipe.cluster.settings import Cluster
from aggpipe.errors import INDEX_NOT_FOUND, AggregationError
from aggpipe.sources.mongo.failures import is_forbidden, suppress_if
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.specs import parts
from aggpipe.values.canonical import canonical
from aggpipe.values.encoding import DECODING
from aggpipe.values.order import BINARY
from aggpipe.values.types import Document, Value, brief, is_number

Point: TypeAlias = list[Value]  # a value for each field of an index; for a hashed one, its hash
Range: TypeAlias = tuple[Point, Point]  # from the first, and up to the second

HASHED: Final = "hashed"
_SAMPLES_IN_A_RANGE: Final = 20
_MAX_SAMPLES: Final = 100_000


@dataclass(frozen=True)
class SplitIndex:
    """An index that has each document once by its first fields."""

    spec: Document  # as the server lists it
    width: int  # how many of its fields divide it
    chunks: tuple[Point, ...] = ()  # where each begins, if those fields are the shard key

    @property
    def fields(self) -> list[tuple[str, Value]]:
        """The fields that divide it, each with its direction."""
        return list(self.spec["key"].items())[: self.width]

    @property
    def collation(self) -> Document | None:
        """How it orders strings."""
        return self.spec.get("collation")

    def end(self, last: bool) -> Point:
        """The first or the last key there can be."""
        ways = self.spec["key"].values()
        return [MaxKey() if last == (way == HASHED or way > 0) else MinKey() for way in ways]

    def bounds(self, keys: Range) -> Document:
        """The arguments of `find` that read a range."""
        low, high = (dict(zip(self.spec["key"], point)) for point in keys)
        collation = self.collation or {"locale": "simple"}
        return {"hint": self.spec["name"], "min": low, "max": high, "collation": collation}

    def ranges(self, count: int, remote: Remote) -> list[Range]:
        """About that many, or more if there are more chunks. None lies across two chunks."""
        first, last = self.end(last=False), self.end(last=True)
        points = self._sampled(count, remote) if count > max(1, len(self.chunks)) else []
        if self.chunks:
            distinct = {BINARY.key(canonical(point)): point for point in (*self.chunks, *points)}
            points = [distinct[key] for key in sorted(distinct)]
        ends = first[: self.width], last[: self.width]
        inner = [point + first[self.width :] for point in points if point not in ends]
        return list(pairwise([first, *inner, last]))

    def _sampled(self, count: int, remote: Remote) -> list[Point]:
        """Unlike `splitVector`, this needs no privilege but to read, and works through mongos."""
        key, order = {}, {}
        for number, (name, way) in enumerate(self.fields):
            value: Document = {"$ifNull": [f"${name}", None]}  # as an index has a missing field
            key[f"k{number}"] = {"$toHashedIndexKey": value} if way == HASHED else value
            order[f"_id.k{number}"] = 1 if way == HASHED or way > 0 else -1
        sample = {"$sample": {"size": min(count * _SAMPLES_IN_A_RANGE, _MAX_SAMPLES)}}
        plain = remote.database.get_collection(
            str(remote.name), DECODING, remote.handle.read_preference
        )
        found = plain.aggregate(
            [sample, {"$group": {"_id": key}}, {"$sort": order}],
            collation=self.collation or {"locale": "simple"},
            **remote.options.for_aggregate(),
        )
        points = [list(group["_id"].values()) for group in found]
        places = {len(points) * number // count for number in range(1, count)}
        return [point for place, point in enumerate(points) if place in places]


def _starting_with(key: Document, remote: Remote) -> list[Document]:
    """The indexes that start with a key, and leave no document out."""
    return [
        index
        for index in remote.indexes
        if list(index["key"].items())[: len(key)] == list(key.items())
        and all(way == HASHED or is_number(way) for way in index["key"].values())
        and not any("$**" in name for name in index["key"])
        and not (index.get("sparse") or index.get("hidden") or "partialFilterExpression" in index)
    ]


def _by_shard_key(remote: Remote) -> list[SplitIndex]:
    with suppress_if(is_forbidden):
        if not remote.shard_key:
            return []
        config = remote.client.get_database("config", DECODING)
        entry = config.collections.find_one({"_id": f"{remote.database.name}.{remote.name}"}) or {}
        chunks = tuple(list(c["min"].values()) for c in config.chunks.find({"uuid": entry["uuid"]}))
        indexes = _starting_with(entry["key"], remote)
        return [SplitIndex(i, len(entry["key"]), chunks) for i in indexes if "collation" not in i]
    return []  # ranges of `_id` are as right, though each is read from all shards


def _has_arrays(index: Document, remote: Remote) -> bool:
    find = {"find": remote.name, "hint": index["name"]}
    plan = remote.ask({"explain": find, "verbosity": "queryPlanner"})
    return any(name == "isMultiKey" and value for name, value in parts(plan))


def _by_chosen_key(key: Document, remote: Remote) -> list[SplitIndex]:
    """An index that would give a document twice, or not at all, is passed over for `_id`."""
    if not any(list(i["key"].items())[: len(key)] == list(key.items()) for i in remote.indexes):
        reason = f"no index of {remote.name!r} starts with the split key {brief(key)}"
        raise AggregationError(INDEX_NOT_FOUND, reason)
    indexes = _starting_with(key, remote)
    return [SplitIndex(index, len(key)) for index in indexes if not _has_arrays(index, remote)]


def split_indexes(remote: Remote, cluster: Cluster) -> list[SplitIndex]:
    """The indexes by which a collection can be divided, the best first."""
    found = _by_shard_key(remote) if cluster.use_chunks else []
    if not found and cluster.split_key and cluster.split_key != {"_id": 1}:
        found = _by_chosen_key(cluster.split_key, remote)
    return found + [SplitIndex(i, 1) for i in remote.indexes if i["key"] == {"_id": 1}]
