"""`$limit` and `$skip`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from aggpipe.errors import AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.stage import RequiredFields, Stage, StreamStage
from aggpipe.stages.parser import stage
from aggpipe.values.numbers import as_long
from aggpipe.values.types import Document, Value, wrong_type


@dataclass(frozen=True, eq=False, kw_only=True)
class Limit(StreamStage):
    count: int

    uses_indexes = True

    def partial_and_final(self) -> tuple[Stage, Stage]:
        return self, self.changed()

    def specs(self) -> list[Document]:
        return [{"$limit": self.count}]

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """Reads no further than it must, and lets go of its input as soon as it has enough."""
        wanted = self.count
        for batch in batches:
            if batch.size >= wanted:
                batches.close()
                yield batch if batch.size == wanted else batch.take(np.arange(wanted))
                return
            wanted -= batch.size
            yield batch


@dataclass(frozen=True, eq=False, kw_only=True)
class Skip(StreamStage):
    count: int

    uses_indexes = True

    def specs(self) -> list[Document]:
        return [{"$skip": self.count}]

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later

    def run(self, batches: Batches, ctx: Context) -> Batches:
        unwanted = self.count
        for batch in batches:
            if unwanted < batch.size:
                yield batch.take(np.arange(unwanted, batch.size)) if unwanted else batch
            unwanted = max(0, unwanted - batch.size)


def _count(spec: Value, code: int) -> int:
    if (count := as_long(spec)) is None or count < 0:
        raise wrong_type(code, "a whole number that is not negative", spec)
    return count


@stage("$limit")
def parse_limit(spec: Value, scope: Scope) -> Stage:
    """Keeps the first documents."""
    if not (count := _count(spec, 5107201)):
        raise AggregationError(15958, "the limit must be positive")
    return Limit(count=count)


@stage("$skip")
def parse_skip(spec: Value, scope: Scope) -> Stage:
    """Drops the first documents."""
    return Skip(count=_count(spec, 5107200))
