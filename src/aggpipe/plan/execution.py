"""One run of a parsed pipeline over a catalog's source."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from typing import Any, Final

from aggpipe.deadline import has_deadline
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import NOW
from aggpipe.plan.cursor import Cursor, Pages
from aggpipe.plan.explain import join_lines, render
from aggpipe.plan.parsed import ParsedPipeline, bounded_nesting
from aggpipe.runtime.config import RunConfig
from aggpipe.runtime.context import Run
from aggpipe.runtime.execute import execute
from aggpipe.runtime.interpreter import interpret
from aggpipe.runtime.segment import Segment
from aggpipe.runtime.source import Catalog, Scan, catalog_of
from aggpipe.runtime.stage import EVERYTHING, RequiredFields
from aggpipe.stages.server_only import ServerOnly
from aggpipe.values.canonical import TooManyValues, canonical, check_names, export
from aggpipe.values.paths import top_names
from aggpipe.values.types import Document, Value

_LEAST_RUN: Final = 4  # documents that one interpreted run counts as
_MAX_VALUES: Final = 2000  # in all the documents of one


class Execution:
    """Planned at once, so that what cannot run is refused at once; run when it is read."""

    results: int | None = None  # how many there were, once `explain` has run it

    def __init__(
        self, parsed: ParsedPipeline, catalog: Catalog, config: RunConfig, now: Value
    ) -> None:
        self.parsed, self.run = parsed, Run(config, catalog, {NOW: now})
        catalog.primary.attach(parsed.scope, self.run)
        for stage in parsed.stages if parsed.collections else ():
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
        """The results, for the caller to keep."""
        run, decode = self.run, catalog_of(self.run).primary.decode
        try:
            if (documents := self._to_interpret()) is not None:
                yield decode(map(export, interpret(self.stages[1:], documents, run)))
                return
            segment = Segment.of(execute(self.stages, run), run)
            with closing(segment.into(self.parsed.sink)) as pages:
                for page in pages:
                    yield decode(page)
        finally:
            run.close()

    def _to_interpret(self) -> Iterable[Document] | None:
        """The input in canonical form, if the stages are to run by their references."""
        scan, parsed, tuning = self.stages[0], self.parsed, self.run.tuning
        if type(scan) is not Scan or has_deadline():
            return None
        if tuning.reference and not parsed.reads_metadata:
            return scan.rows((), self.run.context(scan))
        most = tuning.few_rows - parsed.interpreted[0]
        if most <= 0 or not self.run.list_rows or (documents := scan.source.few(most)) is None:
            return None
        if len(self.stages) > len(parsed.stages) + 1 or not parsed.is_simple:
            return None
        parsed.interpreted[0] += max(len(documents), _LEAST_RUN)
        return _needed_parts(documents, scan.needed)

    def cursor(self) -> Cursor:
        """A pipeline that writes is run now, as on the server."""
        pages = self.pages()
        if self.parsed.stages and self.parsed.stages[-1].writes:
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


def _needed_parts(documents: list[Any], needs: RequiredFields) -> list[Document] | None:
    """None if they are large or unusual, which compiled code is better at."""
    if not set(map(type, documents)) <= {dict}:
        return None
    try:
        if not needs.everything:
            names = {"_id", *top_names(needs.paths)}  # errors name the _id
            for document in documents:
                check_names(document)
            documents = [{name: d[name] for name in d if name in names} for d in documents]
        return canonical(documents, most=_MAX_VALUES)  # type: ignore[no-any-return]
    except (TooManyValues, AggregationError):
        return None
