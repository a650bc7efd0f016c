"""One run of a parsed pipeline over a catalog's source."""

from __future__ import annotations

from contextlib import closing
from typing import Final

import numpy as np

from aggpipe.columns.base import Column, slices
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import NOW
from aggpipe.plan.cursor import Cursor, Pages
from aggpipe.plan.explain import join_lines, render
from aggpipe.plan.few import run_on_few
from aggpipe.plan.parsed import ParsedPipeline, bounded_nesting
from aggpipe.runtime.config import RunConfig
from aggpipe.runtime.context import Run
from aggpipe.runtime.execute import execute
from aggpipe.runtime.source import Catalog, catalog_of
from aggpipe.runtime.stage import EVERYTHING
from aggpipe.stages.server_only import ServerOnly
from aggpipe.values.size import how_many_fit
from aggpipe.values.types import Document, Value

_SAMPLE: Final = 3  # results that are weighed, to choose how many to copy at once


class Execution:
    """Planned at once, so that what cannot run is refused at once; run when it is read."""

    def __init__(
        self, parsed: ParsedPipeline, catalog: Catalog, config: RunConfig, now: Value
    ) -> None:
        self.parsed, self.run = parsed, Run(config, catalog, {NOW: now})
        catalog.primary.attach(parsed.scope, self.run)
        for stage in parsed.stages:
            for name in stage.collections():
                try:
                    catalog.source(name).attach(parsed.scope, self.run)
                except AggregationError as error:
                    error.locate(stage=stage.label)
                    raise
        self.stages = catalog.primary.plan(parsed.stages, EVERYTHING)
        for stage in self.stages:
            if isinstance(stage, ServerOnly):
                raise stage.refusal()

    def pages(self) -> Pages:
        """The results as lists of documents for the caller to keep."""
        with bounded_nesting(), closing(self.run):
            if (results := run_on_few(self.stages, self.run)) is not None:
                yield catalog_of(self.run).primary.decode(results)
            else:
                yield from self._exported()

    def _exported(self) -> Pages:
        ctx, rows = self.run.context("output"), self.run.tuning.batch_rows

        def export(batch: Column) -> list[Document]:
            return catalog_of(self.run).primary.decode(batch.exported())

        with closing(execute(self.stages, self.run)) as batches:
            for batch in batches:
                sample = batch.take(np.arange(0, batch.size, batch.size // _SAMPLE + 1))
                fitting = how_many_fit(sample.raw(), self.run.budget.batch_bytes)
                for part in slices(batch, min(rows, fitting)):
                    yield from ctx.compute(export, part)

    def cursor(self) -> Cursor:
        """A pipeline that writes is run now, as on the server."""
        pages = self.pages()
        if self.parsed.stages and self.parsed.stages[-1].writes:
            next(pages, None)
        return Cursor(pages)

    def explain(self, analyze: bool = False) -> str:
        """The plan as text. To analyze it, it is run, without any final write."""
        if analyze:
            reading = self.stages[:-1] if self.stages[-1].writes else self.stages
            with bounded_nesting(), closing(self.run):
                for _ in execute(reading, self.run):
                    pass
        folded = self.parsed.scope.folded
        joins = join_lines(self.stages, folded, catalog_of(self.run))
        return "\n".join([render(self.stages, folded, self.run if analyze else None), *joins])
