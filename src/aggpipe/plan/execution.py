"""One run of a parsed pipeline over a catalog's source."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from typing import Final

from aggpipe.columns.base import Column
from aggpipe.deadline import has_deadline
from aggpipe.errors import located
from aggpipe.expressions.env import NOW, Env
from aggpipe.lazy import lazy
from aggpipe.plan.cursor import Cursor, Pages
from aggpipe.plan.explain import render
from aggpipe.plan.parsed import ParsedPipeline, bounded_nesting
from aggpipe.runtime.config import RunConfig
from aggpipe.runtime.context import Run
from aggpipe.runtime.execute import HELD, execute
from aggpipe.runtime.interpreter import interpret, interpret_few
from aggpipe.runtime.lists import execute_on_list, route_of
from aggpipe.runtime.segment import Segment
from aggpipe.runtime.source import Catalog, RawDocuments, Scan
from aggpipe.runtime.stage import EVERYTHING, Pipeline
from aggpipe.stages.server_only import ServerOnly
from aggpipe.values.canonical import export
from aggpipe.values.types import Document, Value

_LEAST_RUN: Final = 4  # documents that one interpreted run counts as


def _as_raw(batch: Column | RawDocuments) -> RawDocuments:
    return RawDocuments(batch.raw(), batch.provenance) if isinstance(batch, Column) else batch


class Execution:
    """Planned at once, so that what cannot run is refused at once; run when it is read."""

    results: int | None = None  # how many there were, once `explain` has run it

    def __init__(
        self, parsed: ParsedPipeline, catalog: Catalog, config: RunConfig, now: Value
    ) -> None:
        self.parsed, self.run = parsed, Run(config, catalog, {NOW: now})
        self._primary = catalog.primary
        self._primary.attach(parsed.scope, self.run)
        for stage, name in parsed.joins if parsed.collections else ():
            with located(stage=stage.label):
                catalog.source(name).attach(parsed.scope, self.run)
        # Nothing can be refused in simple stages over a list, and they may need no plan at all.
        if not (parsed.is_simple and catalog.primary.plans_late):
            self.stages  # noqa: B018

    @lazy
    def stages(self) -> Pipeline:
        stages = self._primary.plan(self.parsed.stages, EVERYTHING)
        for stage in stages:
            if stage.is_server_only and isinstance(stage, ServerOnly):
                raise stage.refusal()
        return stages

    def pages(self) -> Pages:
        """The results, for the caller to keep."""
        run, decode = self.run, self._primary.decode
        try:
            if (documents := self._interpreted()) is not None:
                yield decode(
                    export(documents, 0) if type(documents) is list else map(export, documents)
                )
                return
            results = self._by_lists() or Segment.of(execute(self.stages, run), run)
            pages = results.into(self.parsed.sink)
            try:
                for page in pages:
                    yield decode(page)
            finally:
                pages.close()
        finally:
            run.close()

    def _only_batch(self, most: int) -> tuple[Pipeline, Column | RawDocuments | None]:
        """The stages after the scan, and all that it gives if that is at hand and no more."""
        if "stages" not in vars(self):
            return self.parsed.stages, self._primary.only_batch(most)
        scan = self.stages[0]
        return self.stages[1:], scan.source.only_batch(most) if type(scan) is Scan else None

    def _by_lists(self) -> Segment | None:
        """A small input goes from list to list as far as it can, and the rest is streamed."""
        parsed, run = self.parsed, self.run
        most = 0 if has_deadline() else min(run.list_rows, run.tuning.column_rows)
        stages, batch = self._only_batch(most)
        given = batch
        if batch is None:
            return None
        # A new filter runs apart, so that the rest need not be compiled again.
        is_new = parsed.runs_apart and stages[:1] == parsed.stages[:1]
        if is_new and {*map(type, documents := _as_raw(batch).items)} == {dict}:
            parsed.runs_apart = max(0, parsed.runs_apart - 1)
            batch = RawDocuments(execute_on_list(stages[:1], documents, run, Env()), HELD)
            stages = stages[1:]
        legs, tail = route_of(stages, run)
        for number, leg in enumerate(legs):
            found = number != parsed.declined_leg and leg.run(_as_raw(batch), run.context(None))
            if not found:
                parsed.declined_leg, tail = number, None
                break
            stages, batch = leg.rest, found
        rest = Segment((each for each in [batch]), run, tail or ())
        if tail is not None:
            return rest
        return None if batch is given else Segment.of(execute(stages, run, rest), run)

    def _interpreted(self) -> Iterable[Document] | None:
        """The results, if the stages are to run by their references."""
        parsed, run = self.parsed, self.run
        if run.tuning.reference:
            nested = (inner for stage in self.stages for inner in stage.nested())
            return (
                None if any(s.reads_metadata for s in nested) else interpret(self.stages, (), run)
            )
        most = run.tuning.few_rows - parsed.interpreted
        if most <= 0 or not (parsed.is_simple and run.list_rows) or has_deadline():
            return None
        if "stages" not in vars(self):
            stages, documents = parsed.written, self._primary.few(most)
        else:
            scan, stages = self.stages[0], self.stages[1:]
            documents = scan.source.few(most) if type(scan) is Scan else None
        if documents is None or not parsed.is_pure:
            parsed.interpreted = run.tuning.few_rows  # it is about to be compiled
            return None
        parsed.interpreted += max(len(documents), _LEAST_RUN)
        return interpret_few(stages, documents, run)

    def cursor(self) -> Cursor:
        """A pipeline that writes is run now, as on the server."""
        pages = self.pages()
        if self.parsed.written and self.parsed.written[-1].writes:
            next(pages, None)
        return Cursor(pages)

    def explain(self) -> str:
        """The plan as text. A profiled one is run for that, without any final write."""
        if self.run.config.is_profiled:
            reading = self.stages[:-1] if self.stages[-1].writes else self.stages
            with bounded_nesting(), closing(self.run):
                self.results = sum(batch.size for batch in execute(reading, self.run))
        return render(self.stages, self.parsed.scope.folded, self.run)
