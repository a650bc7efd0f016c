"""The stages that call a job's functions.

Pairs stay the Python objects that the functions made. They travel pickled, many to a document.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain
from typing import Any, Final, TypeAlias

from bson.codec_options import CodecOptions

from aggpipe.cluster.shipping import Pickled
from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.columns.keys import stable_hashes
from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.memory.batching import chunked
from aggpipe.query.parser import parse_clauses
from aggpipe.runtime.context import Context
from aggpipe.runtime.stage import Pipeline, stage_class
from aggpipe.sources.mongo.codec import Codec
from aggpipe.stages.calling import Calling
from aggpipe.stages.find_projection import parse_projection
from aggpipe.stages.parser import expand, stage
from aggpipe.values.canonical import ATOM_TYPES, canonical, export
from aggpipe.values.order import BINARY
from aggpipe.values.types import Document, Value, brief

Pair: TypeAlias = tuple[Any, Any]
Function: TypeAlias = Callable[[Any, Any], Iterable[Pair] | None]

DISCO: Final = "$_disco"
_PAIRS_IN_A_BLOCK: Final = 4096


def _checked(pairs: Iterable[Any] | None, function: str) -> Iterator[Pair]:
    for pair in () if pairs is None else pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            reason = f"{function} must yield (key, value) pairs, but gave {brief(pair)}"
            raise AggregationError(TYPE_MISMATCH, reason)
        key, value = pair
        is_plain = type(key) in ATOM_TYPES and type(value) in ATOM_TYPES
        # Pairs wait in blocks, and meanwhile the function may change what it has yielded.
        yield (key, value) if is_plain else deepcopy((key, value))


def pairs_in(blocks: Iterable[bytes]) -> Iterator[Pair]:
    """The pairs of some documents' `pairs` fields."""
    for block in blocks:
        yield from pickle.loads(block)


@dataclass(frozen=True)
class Calls:
    """What the workers need of a job."""

    map: Function
    reduce: Function | None
    params: Any
    partitions: int
    projection: Document
    query: Document
    codec_options: CodecOptions[Any]

    @property
    def reduces_on_workers(self) -> bool:
        """Otherwise one call on the client is given all the pairs, as they arrive."""
        return self.reduce is not None and self.partitions > 1

    def reduced(self, pairs: Iterator[Pair]) -> Iterator[Pair]:
        """What `reduce` makes of one partition."""
        return _checked(self.reduce(pairs, self.params), "reduce") if self.reduce else pairs


@stage_class
class DiscoMap(Calling):
    """From documents to blocks of pairs, each with the number of its partition as its `_id`."""

    calls: Calls

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        calls = self.calls
        documents = list(Codec(calls.codec_options).decode(map(export, batch.raw())))
        mapped = (_checked(calls.map(document, calls.params), "map") for document in documents)
        for block in chunked(chain.from_iterable(mapped), _PAIRS_IN_A_BLOCK):
            parts = self._partitioned(block) if calls.reduces_on_workers else {0: block}
            yield ObjectColumn(
                [{"_id": n, "pairs": bytes(Pickled(part))} for n, part in parts.items()]
            )

    def _partitioned(self, pairs: list[Pair]) -> dict[int, list[Pair]]:
        hashes = stable_hashes([ObjectColumn([canonical(key) for key, _ in pairs])], BINARY)
        parts: dict[int, list[Pair]] = {}
        for number, pair in zip(((hashes >> 1) % self.calls.partitions).tolist(), pairs):
            parts.setdefault(number, []).append(pair)
        return parts


@stage_class
class DiscoReduce(Calling):
    """From all the blocks of a partition to blocks of results."""

    calls: Calls

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        for blocks in batch.field("pairs").values():
            for block in chunked(self.calls.reduced(pairs_in(blocks)), _PAIRS_IN_A_BLOCK):
                yield ObjectColumn([{"pairs": bytes(Pickled(block))}])


@stage(DISCO)
def parse_disco(spec: Value, scope: Scope) -> Pipeline:
    """What `MongoJob` runs after choosing its input. It takes a `Calls`."""
    calls: Calls = spec.value
    stages: Pipeline = (DiscoMap(calls=calls, spec={"map": canonical(calls.map)}),)
    if calls.projection:
        is_positional = any(name.endswith(".$") for name in calls.projection)
        query = parse_clauses(calls.query, scope) if is_positional else []
        stages = parse_projection(calls.projection, query, scope), *stages
    if not calls.reduces_on_workers:
        return stages
    gather = expand(scope, {"$group": {"_id": "$_id", "pairs": {"$push": "$pairs"}}})
    return *stages, *gather, DiscoReduce(calls=calls, spec={"reduce": canonical(calls.reduce)})
