"""Stages that only a server can run, because they read its indexes or its own state."""

from __future__ import annotations

from typing import Final

from aggpipe.errors import NOT_SUPPORTED, AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.stage import Stage, StreamStage, stage_class
from aggpipe.stages.parser import stage
from aggpipe.values.types import Value

_NOT_ENABLED: Final = 224


@stage_class
class ServerOnly(StreamStage):
    feature: str
    metadata: frozenset[str] = frozenset()
    otherwise: str = ""  # why it does not run here, if it could

    is_server_only = True

    def provides(self, metadata: frozenset[str]) -> frozenset[str]:
        return metadata | self.metadata

    def refusal(self) -> AggregationError:
        reason = (
            f"{self.feature} is valid, but only a MongoDB server can run it, "
            "at the start of a pipeline over one of its collections"
        )
        code = _NOT_ENABLED if self.otherwise else NOT_SUPPORTED
        return AggregationError(code, self.otherwise or reason).locate(stage=self.label)

    def run(self, batches: Batches, ctx: Context) -> Batches:
        raise self.refusal()


_SEARCH: Final = ("searchScore", "searchHighlights", "searchScoreDetails", "searchSequenceToken")
_SUMMARIES: Final = {
    "$changeStream": "Reports changes as they happen.",
    "$changeStreamSplitLargeEvent": "Splits change events that are too large.",
    "$collStats": "Statistics of a collection.",
    "$currentOp": "The operations in progress.",
    "$indexStats": "Statistics of each index.",
    "$listCatalog": "The catalog's entries.",
    "$listClusterCatalog": "The collections of a cluster.",
    "$listLocalSessions": "The sessions of one server.",
    "$listSampledQueries": "Queries sampled for shard key analysis.",
    "$listSearchIndexes": "The search indexes of a collection.",
    "$listSessions": "The sessions of a deployment.",
    "$planCacheStats": "The plan cache of a collection.",
    "$querySettings": "The query settings of a cluster.",
    "$queryStats": "Statistics of recorded queries.",
    "$search": "Full-text search on a search index.",
    "$searchMeta": "The metadata of a full-text search.",
    "$shardedDataDistribution": "How data is spread over shards.",
    "$vectorSearch": "Nearest neighbours on a vector index.",
}
_METADATA: Final = {
    "$search": (*_SEARCH, "score", "scoreDetails"),
    "$vectorSearch": ("vectorSearchScore", "score"),
}
SEARCH_METADATA: Final = frozenset().union(*_METADATA.values())


def _declare(name: str, summary: str) -> None:
    @stage(name, summary, local=False)
    def parse(spec: Value, scope: Scope) -> Stage:
        return ServerOnly(feature=name, metadata=frozenset(_METADATA.get(name, ())))


for _name, _summary in _SUMMARIES.items():
    _declare(_name, _summary)
