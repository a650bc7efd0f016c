"""Takes metadata, such as a text score, through a join's table, which holds only documents."""

from __future__ import annotations

from typing import Final

from aggpipe.columns.documents import annotated, select
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.stage import Pipeline, RequiredFields, StreamStage, stage_class
from aggpipe.stages.match import Match
from aggpipe.stages.parser import expand, provided_by
from aggpipe.values.types import Document

_CARRIER: Final = "\x01metadata"  # the field that holds it meanwhile


@stage_class
class RestoreMetadata(StreamStage):
    blocks = False

    def specs(self) -> list[Document]:
        return [{"$unset": _CARRIER}]

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later.plus([(_CARRIER,)])

    def run(self, batches: Batches, ctx: Context) -> Batches:
        for batch in batches:
            yield annotated(select(batch, [_CARRIER], keep=False), batch.field(_CARRIER))


def carrying_metadata(once: Pipeline, each: Pipeline) -> tuple[Pipeline, Pipeline]:
    """The stages before and after the table, with those that carry what the later ones read."""
    kinds = provided_by(once)
    if not (kinds and any(inner.reads_metadata for stage in each for inner in stage.nested())):
        return once, each
    carried = {"$set": {_CARRIER: {kind: {"$meta": kind} for kind in sorted(kinds)}}}
    # A leading filter stays first, where it can become the table's key.
    is_key = isinstance(first := each[0], Match) and not (first.reads_metadata or () in first.reads)
    restored = *each[:is_key], RestoreMetadata().like(first), *each[is_key:]
    return (*once, *expand(Scope(metadata=kinds), carried)), restored
