"""`$limit` and `$skip`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from aggpipe.columns.base import Column
from aggpipe.errors import AggregationError
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Context
from aggpipe.runtime.stage import PipelinedStage, Stage, Then, stage_class
from aggpipe.stages.parser import stage
from aggpipe.values.numbers import as_long
from aggpipe.values.types import Document, Value, wrong_type


@stage_class
class _Paging(PipelinedStage):
    """A stage that counts documents. Its state is how many it has still to count."""

    count: int

    uses_indexes = is_vectorised = is_simple = keeps_state = needs_only_reads = True

    def start(self, ctx: Context) -> None:
        ctx.state = self.count

    def _counter(self, b: Emitter) -> str:
        ctx = b.once(f"run.context({b.bind(self)})")
        b.epilogue.append(f"{ctx}.state = {(left := b.once(f'{ctx}.state'))}")
        return left


class Limit(_Paging):
    """Reads no further than it must."""

    can_end = True

    def specs(self) -> list[Document]:
        return [{"$limit": self.count}]

    def partial_and_final(self) -> tuple[Stage, Stage]:
        return self, self.changed()

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        return islice(documents, self.count)

    def on_list(self, documents: list[Document], ctx: Context) -> list[Document]:
        return documents[: self.count]

    def is_done(self, ctx: Context) -> bool:
        return not ctx.state

    def emit(self, b: Emitter, then: Then) -> None:
        left = self._counter(b)
        b.once(f"items if {left} else ()", "items")
        b.line(f"{left} -= 1")
        then()
        b.line(f"if not {left}: return")

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        ctx.state -= (taken := min(ctx.state, batch.size))
        return (batch if taken == batch.size else batch.take(np.arange(taken)),)


class Skip(_Paging):
    def specs(self) -> list[Document]:
        return [{"$skip": self.count}]

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        return islice(documents, self.count, None)

    def on_list(self, documents: list[Document], ctx: Context) -> list[Document]:
        return documents[self.count :]

    def emit(self, b: Emitter, then: Then) -> None:
        left = self._counter(b)
        b.line(f"if {left}: {left} -= 1")
        with b.block("else:"):
            then()

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        ctx.state -= (skipped := min(ctx.state, batch.size))
        return (batch.take(np.arange(skipped, batch.size)) if skipped else batch,)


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
