"""A server's collection in ranges of an index, which the workers read for themselves.

A range is read with `min` and `max`, since `$gte` and `$lt` see only keys of their own type. It is
read through the caller's own server: mongos leaves out orphans, and follows a chunk that moves.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Final

from aggpipe.cluster.connection import ClientRecipe
from aggpipe.cluster.keys import HASHED, Range, SplitIndex, split_indexes
from aggpipe.cluster.settings import Shares
from aggpipe.cluster.splitting import Splitting
from aggpipe.cluster.targeting import targeted
from aggpipe.cluster.workers import Splits
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import Pipeline, RequiredFields
from aggpipe.sources.mongo.command import AggregateCommand, fetch_found
from aggpipe.sources.mongo.projection import projection
from aggpipe.sources.mongo.pushdown import must_go
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.replies import transfer_bytes
from aggpipe.sources.mongo.scan import ServerScan
from aggpipe.sources.naming import reports_id
from aggpipe.values.collation import same_collation
from aggpipe.values.types import Document

_FEW: Final = 0.1  # of a collection: an index finds that many sooner than all ranges are searched


class NoRangesError(Exception):
    """Why a collection has to be read by the client."""


class KeyRange(Source):
    """The documents of one range."""

    description = "a range of keys"

    def __init__(
        self, connection: ClientRecipe, finds: list[Document], document_bytes: int
    ) -> None:
        self._connection, self._finds, self._document_bytes = connection, finds, document_bytes

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        options = self._connection.options
        batch_size = options.batch_size or transfer_bytes(ctx) // self._document_bytes + 2
        with ExitStack() as stack:
            source = self._connection.open(stack)
            remote = Remote(source.remote.handle, replace(options, batch_size=batch_size))
            for find in self._finds:
                yield from fetch_found(remote, find, source.codec, ctx)


@dataclass(frozen=True)
class KeyRanges(Splitting):
    """The ranges that a filter can match."""

    connection: ClientRecipe
    index: SplitIndex
    ranges: list[Range]
    skipped: int
    specs: list[Document]  # what the server does, as stages
    find: Document  # the same, as arguments of `find`
    document_bytes: int

    def details(self, describe: Callable[[Document], str]) -> list[str]:
        chunks = f" in {len(self.index.chunks):,} chunks" if self.index.chunks else ""
        skipped = f"; the filter skips {self.skipped:,}" if self.skipped else ""
        return [
            *(f"on the server: {describe(spec)}" for spec in self.specs),
            f"split: {len(self.ranges) + self.skipped:,} ranges of the index "
            f"{self.index.spec['name']!r}{chunks}, which the workers read{skipped}",
        ]

    def splits(self, ctx: Context) -> Splits:
        for keys in self.ranges:
            yield KeyRange(self.connection, self._finds(keys), self.document_bytes)

    def _finds(self, keys: Range) -> list[Document]:
        index, last = self.index, self.index.end(last=True)
        find = self.find | index.bounds(keys)
        if keys[1] != last or HASHED in index.spec["key"].values():
            return [find]
        # No range includes its end, so the last key of all, which no hash is, is fetched by itself.
        at_end = {name: {"$eq": value} for (name, _), value in zip(index.fields, last)}
        query, collation = self.find["filter"], find["collation"]
        return [
            find | {"filter": {"$and": [query, {"$nor": [at_end]}]}},
            self.find | {"filter": {"$and": [query, at_end]}, "collation": collation},
        ]


def _filters(scan: ServerScan, stages: Pipeline) -> list[Document]:
    """The queries that the server was to run, if that is all it was to do."""
    remote, specs = scan.request.remote, scan.request.pipeline
    if remote.is_view or not remote.indexes or remote.listing["options"].get("capped"):
        raise NoRangesError("it is not an ordinary collection")
    if remote.options.hint is not None:
        raise NoRangesError("it is read by a hint")
    if any(map(must_go, stages)) or remote.options.pushdown == "all":
        raise NoRangesError("the server runs stages of its own")
    if any(spec.keys() & {"$sort", "$skip", "$limit"} for spec in specs):
        raise NoRangesError("the server sorts, skips or limits it")
    if any(spec.keys() & {"$sample", "$group"} for spec in specs):
        raise NoRangesError("the server samples or counts it")
    return [spec["$match"] for spec in specs if "$match" in spec]


def _finds_few(
    filters: list[Document], index: SplitIndex, request: AggregateCommand, count: int
) -> bool:
    """Whether another index serves the filter, and leaves few documents."""
    leading = {next(iter(other["key"])) for other in request.remote.indexes} - {index.fields[0][0]}
    clauses = [clause for query in filters for clause in query.get("$and", [query])]
    if not any(leading & clause.keys() for clause in clauses):
        return False
    limit = int(count * _FEW) + 1
    counting: list[Document] = [{"$match": {"$and": filters}}, {"$skip": limit}, {"$limit": 1}]
    handle = request.remote.handle.with_options(codec_options=request.codec.writing)
    return not list(handle.aggregate(counting, **request.options))


def key_ranges(
    scan: ServerScan, stages: Pipeline, local: Pipeline, collation: Document | None, shares: Shares
) -> KeyRanges:
    """The splits for a scan. `stages` are the whole pipeline, and `local` those not sent."""
    request, remote = scan.request, scan.request.remote
    filters = _filters(scan, stages)
    if (connection := ClientRecipe.of(remote)) is None:
        raise NoRangesError("its session or its client's options cannot leave this process")
    # A query reads a range under the index's collation, so its filter must mean the same there.
    indexes = split_indexes(remote, shares.cluster)
    index = next(
        (i for i in indexes if not filters or same_collation(collation, i.collation)), None
    )
    if index is None:
        raise NoRangesError("the filter has another collation than the index")
    sizes = remote.ask({"collStats": remote.name})
    if _finds_few(filters, index, request, sizes["count"]):
        raise NoRangesError("an index finds the few documents that match")
    query = {"$and": filters} if filters else {}
    fields = projection(scan.needed, reports_id(local), True, remote)
    find = {
        "filter": query,
        "projection": fields[0].get("$project", {"_id": 1}) if fields else None,
        "let": request.options.get("let"),
        "comment": remote.options.comment,
        "max_time_ms": remote.options.max_time_ms,
    }
    every = index.ranges(shares.count(int(sizes["size"])), remote)
    # Not all that speaks the protocol has `min` and `max`, and it is not too late to do without.
    remote.ask({"find": remote.name, "limit": 1, "singleBatch": True, **index.bounds(every[0])})
    ranges = targeted(query, index, every)
    specs = [*({"$match": query} for query in filters), *fields]
    average = max(1, int(sizes.get("avgObjSize", 1)))
    return KeyRanges(connection, index, ranges, len(every) - len(ranges), specs, find, average)
