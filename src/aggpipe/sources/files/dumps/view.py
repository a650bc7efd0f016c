"""A view in a dump, which has a pipeline and no data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from typing import Final

from aggpipe.errors import AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.formats.mongodump import Metadata
from aggpipe.plan.optimiser import optimise
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.execute import execute
from aggpipe.runtime.source import Namespace, Source
from aggpipe.runtime.stage import Pipeline, RequiredFields
from aggpipe.sources.catalog import Collections
from aggpipe.stages.parser import parse_pipeline, through_view
from aggpipe.values.canonical import canonical
from aggpipe.values.collation import order_for, same_collation
from aggpipe.values.types import Document
from aggpipe.versions import VERSIONS

_OPTION_NOT_ON_VIEW: Final = 167


class DumpedView(Source):
    """Runs the view's pipeline over the other collections of its dump."""

    def __init__(
        self, name: str, metadata: Metadata, home: Namespace, find: Callable[[str], Source]
    ) -> None:
        self.home, self.metadata, self.description = home, metadata, f"the view {name!r}"
        self.name, self._order = name, order_for(metadata.options.get("collation"))
        self.on = find(metadata.options["viewOn"])
        self._version = VERSIONS[-1]  # until a run has chosen
        stages = self._stages()
        if any(stage.writes for stage in stages):
            raise AggregationError(_OPTION_NOT_ON_VIEW, "the pipeline of a view cannot write")
        self.joined = [find(name) for stage in stages for name in stage.collections()]

    def _stages(self) -> Pipeline:
        """Parsed anew for each use, since a run keeps its state by stage."""
        specs = canonical(self.metadata.options.get("pipeline", []))
        return parse_pipeline(specs, Scope(self._order, version=self._version), self.description)

    def attach(self, scope: Scope, run: Run) -> None:
        if not same_collation(scope.order.spec, self._order.spec):
            reason = f"a pipeline must have the same collation as {self.description}"
            raise AggregationError(_OPTION_NOT_ON_VIEW, reason)
        self._version = scope.version
        for source in self.on, *self.joined:
            source.attach(scope, run)

    def plan(self, stages: Pipeline, later: RequiredFields) -> Pipeline:
        whole = through_view(self._stages(), stages)
        if self.joined:
            return super().plan(stages, later)
        return self.on.plan(optimise(whole, later), later)

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        # The names in its joins are those of its dump, whatever they mean to the outer pipeline.
        run = copy(ctx.run)
        run.catalog = Collections(self.on, home=self.home)
        return execute(self.on.plan(optimise(self._stages(), needs), needs), run)

    def indexes(self) -> Sequence[Document] | None:
        return self.on.indexes()

    def default_collation(self) -> Document | None:
        return self._order.spec
