"""What a worker is told of a run, and how it makes its own stages from that.

Stages hold closures and compiled patterns, so a worker parses the whole pipeline again and picks
its stages by their places.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

from distributed import get_worker

from aggpipe.cluster.connection import ClientRecipe
from aggpipe.plan.parsed import ParsedPipeline
from aggpipe.runtime.config import RunConfig
from aggpipe.runtime.context import Run
from aggpipe.runtime.source import Nothing, Source
from aggpipe.runtime.stage import Pipeline, RequiredFields, Stage
from aggpipe.sources.catalog import Collections
from aggpipe.stages.match import Match
from aggpipe.stages.parser import STAGES, stage_name
from aggpipe.values.collation import order_for
from aggpipe.values.order import BINARY
from aggpipe.values.types import Value

_SHARE_OF_A_WORKER: Final = 0.4  # Dask pauses a worker at 0.8 of its memory


class StagePosition(NamedTuple):
    """Which stage of a parsed pipeline, and of a filter which clauses: a server may have others."""

    position: int
    clauses: tuple[int, ...] = ()

    @classmethod
    def of(cls, stage: Stage, parsed: ParsedPipeline) -> StagePosition:
        """The place of a stage that a source has planned."""
        if stage in parsed.stages:
            return cls(parsed.stages.index(stage))
        assert isinstance(stage, Match)
        return next(
            cls(position, tuple(map(whole.clauses.index, stage.clauses)))
            for position, whole in enumerate(parsed.stages)
            if isinstance(whole, Match) and stage.clauses[0] in whole.clauses
        )

    def stage(self, parsed: ParsedPipeline) -> Stage:
        """The stage that is there."""
        stage = parsed.stages[self.position]
        if self.clauses and isinstance(stage, Match):
            (stage,) = stage.only(stage.clauses[number] for number in self.clauses)
        return stage


class SerializedPlan:
    """A parsed pipeline in a form that pickles."""

    def __init__(self, parsed: ParsedPipeline) -> None:
        self._specs, self._collation = parsed.specs, parsed.scope.order.spec
        # Its variables are evaluated, so all workers have the same. A collator does not pickle.
        self._scope = replace(parsed.scope, order=BINARY, folded={})
        # Unpickling these imports their modules, which declare the stages.
        self._parsers = [STAGES[stage_name(spec)].parse for spec in parsed.specs]

    def parsed(self) -> ParsedPipeline:
        """The same stages, in the same places."""
        return ParsedPipeline(self._specs, replace(self._scope, order=order_for(self._collation)))


class Work(NamedTuple):
    """A job's stages and its state, in one task."""

    run: Run
    each: Pipeline
    after: Pipeline


@dataclass(frozen=True)
class WorkerPlan:
    """The workers' part of a run."""

    pipeline: SerializedPlan
    each: list[StagePosition]  # for each split; the last may be a group
    after: list[StagePosition]  # for each partition of a shuffled group
    wanted: RequiredFields  # of the workers' output
    collections: Mapping[str, Source | ClientRecipe]
    variables: dict[str, Value]
    config: RunConfig  # with the memory limit of a whole worker, and nothing that cannot be sent
    task_limit: int

    def _task_config(self) -> RunConfig:
        """A worker may have less memory than the client, or have joined with more threads."""
        worker = get_worker()
        limit = self.config.limit
        if own := worker.memory_manager.memory_limit:
            limit = min(limit, int(own * _SHARE_OF_A_WORKER))
        limit = max(1, min(self.task_limit, limit // worker.state.nthreads))
        return self.config._replace(memory_limit=limit)

    @contextmanager
    def started(self) -> Iterator[Work]:
        """The stages, ready to run on this worker."""
        parsed = self.pipeline.parsed()
        with ExitStack() as stack:
            others = {
                name: other.open(stack) if isinstance(other, ClientRecipe) else other
                for name, other in self.collections.items()
            }
            named = {name: source._as_source for name, source in others.items()}
            run = Run(self._task_config(), Collections(Nothing(), named), self.variables)
            for source in others.values():
                source.attach(parsed.scope, run)
            with closing(run):
                each, after = (
                    tuple(place.stage(parsed) for place in places)
                    for places in (self.each, self.after)
                )
                yield Work(run, each, after)
