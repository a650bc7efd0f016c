"""The stages of a plan that a server runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Final

from pymongo.errors import EncryptionError, OperationFailure

from aggpipe.columns.documents import annotated
from aggpipe.expressions.nodes import Node
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.execute import execute, no_batches
from aggpipe.runtime.source import Scan, Source
from aggpipe.runtime.stage import Pipeline, RequiredFields, Stage, StreamStage, stage_class
from aggpipe.sources.mongo.command import AggregateCommand
from aggpipe.sources.mongo.failures import is_forbidden, server_message
from aggpipe.sources.mongo.fallback import Fallback
from aggpipe.sources.mongo.projection import DOCUMENT, METADATA
from aggpipe.sources.mongo.specs import parts
from aggpipe.values.types import Document

# The steps of a server's plan that find documents without naming an index.
_UNNAMED_ACCESS: Final = {
    "COLLSCAN": "scans the whole collection",
    "IDHACK": "uses the index '_id_'",
    "CLUSTERED_IXSCAN": "uses the clustered index",
    "EOF": "has nothing to read",
}
_NOT_STEPS: Final = ("rejectedPlans", "filter", "parsedQuery", "transformBy")


def _access(reply: Document) -> str:
    """How the server says that it would find the documents, on any shard."""
    pending = [plan for name, plan in parts(reply) if name == "winningPlan"]
    ways = set()
    while pending:
        if type(step := pending.pop()) is list:
            pending += step
        elif type(step) is dict:
            if type(index := step.get("indexName")) is str:
                ways.add(f"uses the index {index!r}")
            elif type(kind := step.get("stage")) is str and kind in _UNNAMED_ACCESS:
                ways.add(_UNNAMED_ACCESS[kind])
            pending += (part for name, part in step.items() if name not in _NOT_STEPS)
    return " and ".join(sorted(ways)) or "names no index"


@stage_class
class ServerScan(Scan):
    """Reads what the server makes of the first stages."""

    request: AggregateCommand
    has_metadata: bool
    reasons: dict[Stage, str]  # why local stages were not sent
    fallback: Fallback

    def details(self, describe: Callable[[Document], str]) -> list[str]:
        lines = [f"on the server: {describe(spec)}" for spec in self.request.pipeline]
        try:
            lines.append(f"the server {_access(self.request.explain())}")
        except (OperationFailure, EncryptionError) as error:
            lines.append(f"the server gives no plan: {server_message(error)}")
            self.fallback.blame(error)
        lines += self.fallback.refused()
        return lines + [f"not sent: {stage.label}, as {why}" for stage, why in self.reasons.items()]

    def run(self, batches: Batches, ctx: Context) -> Batches:
        return self.fallback.attempt(self._fetched(ctx), ctx)

    def _fetched(self, ctx: Context) -> Batches:
        with closing(self.request.fetch(ctx)) as replies:
            for batch in replies:
                if self.has_metadata:
                    batch = annotated(batch.field(DOCUMENT), batch.field(METADATA))
                yield batch


class ScanResults(Source):
    """What a scan gives, as a source of its own."""

    def __init__(self, scan: ServerScan) -> None:
        self._scan, self.description = scan, scan.source.description

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        return self._scan.run(no_batches(), ctx)


@stage_class
class ServerWrite(StreamStage):
    """Has the server run a whole pipeline that writes, so the scan before it is never read."""

    request: AggregateCommand
    fallback: Fallback
    writes = True

    def note(self) -> str:
        return "on the server"

    def run(self, batches: Batches, ctx: Context) -> Batches:
        return self.fallback.attempt(self._executed(), ctx)

    def _executed(self) -> Batches:
        self.request.execute()
        yield from ()


@stage_class
class LocalWrite(StreamStage):
    """A `$out` or `$merge` from here, which needs more privileges than the server's own does."""

    write: Stage
    on_server: Callable[[], Pipeline | None]  # the whole pipeline, if the server can run it
    writes = True

    def nodes(self) -> Sequence[Node]:
        return self.write.nodes()

    def pipelines(self) -> dict[str, Pipeline]:
        return self.write.pipelines()

    def run(self, batches: Batches, ctx: Context) -> Batches:
        try:
            yield from execute([self.write], ctx.run, batches)
        except OperationFailure as error:
            if ctx.rows_in or not is_forbidden(error) or not (whole := self.on_server()):
                raise
            yield from execute(whole, ctx.run)
