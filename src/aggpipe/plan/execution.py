"""One run of a parsed pipeline over a catalog's source."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from typing import Final

from aggpipe.deadline import has_deadline
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import NOW, Env
from aggpipe.lazy import lazy
from aggpipe.plan.cursor import Cursor, Pages
from aggpipe.plan.explain import join_lines, render
from aggpipe.plan.parsed import ParsedPipeline, bounded_nesting
from aggpipe.runtime.config import RunConfig
from aggpipe.runtime.context import Batches, Run
from aggpipe.runtime.execute import HELD, execute, execute_on_list
from aggpipe.runtime.interpreter import interpret, interpret_few
from aggpipe.runtime.programs import RawDocuments
from aggpipe.runtime.segment import Segment
from aggpipe.runtime.source import Catalog, Scan, catalog_of
from aggpipe.runtime.stage import EVERYTHING, Pipeline
from aggpipe.stages.server_only import ServerOnly
from aggpipe.values.canonical import export
from aggpipe.values.types import Document, Value

_LEAST_RUN: Final = 4  # documents that one interpreted run counts as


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
            try:
                catalog.source(name).attach(parsed.scope, self.run)
            except AggregationError as error:
                error.locate(stage=stage.label)
                raise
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
            pages = Segment.of(self._executed(), run).into(self.parsed.sink)
            try:
                for page in pages:
                    yield decode(page)
            finally:
                pages.close()
        finally:
            run.close()

    def _executed(self) -> Batches:
        """A new filter over a small input runs apart, so the rest need not be compiled again."""
        parsed, run = self.parsed, self.run
        if parsed.runs_apart and (found := self._few(self.stages, run.list_rows)):
            (first, *rest), documents = found
            if first is parsed.stages[0] and {*map(type, documents)} <= {dict}:
                parsed.runs_apart = max(0, parsed.runs_apart - 1)
                kept = RawDocuments(execute_on_list([first], documents, run, Env()), HELD)
                return execute(rest, run, Segment((each for each in [kept]), run))
        return execute(self.stages, run)

    @staticmethod
    def _few(planned: Pipeline, most: int) -> tuple[Pipeline, list[Document]] | None:
        """The stages after the scan and all that it gives, if that is at hand and no more."""
        documents = planned[0].source.few(most) if type(planned[0]) is Scan and most else None
        return None if documents is None else (planned[1:], documents)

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
        if "stages" in vars(self):
            stages, documents = self._few(self.stages, most) or ((), None)
        else:
            stages, documents = parsed.written, self._primary.few(most)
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
        if analyze := self.run.config.is_profiled:
            reading = self.stages[:-1] if self.stages[-1].writes else self.stages
            with bounded_nesting(), closing(self.run):
                self.results = sum(batch.size for batch in execute(reading, self.run))
        folded = self.parsed.scope.folded
        joins = join_lines(self.stages, folded, catalog_of(self.run))
        return "\n".join([render(self.stages, folded, self.run if analyze else None), *joins])
