"""The public entry points: `aggregate`, `compile` and `explain`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from aggpipe.engine import start, start_call
from aggpipe.plan.cursor import Cursor
from aggpipe.plan.execution import Execution
from aggpipe.plan.parsed import ParsedPipeline, scope_for
from aggpipe.plan.text import PipelineLike, read_pipeline
from aggpipe.runtime.config import CollationLike, RunConfig, RunOptions, SourceLike
from aggpipe.versions import DEFAULT_VERSION


def aggregate(source: SourceLike, pipeline: PipelineLike, **options: Unpack[RunOptions]) -> Cursor:
    """Runs a MongoDB aggregation pipeline, and returns a lazy iterator of its results.

    Args:
        source: An iterable of mappings, dataclasses or the like; a table of pandas, Polars, Arrow
            or DuckDB; a path, a glob, a list of those or an open file; or a collection of aggpipe,
            pymongo or a dump. A database serves if the pipeline's text names the collection.
        pipeline: A list of stages, or its text.
        options: See `RunOptions`. They override any options in the text.

    Raises:
        AggregationError: For whatever a server would refuse, now or while the results are read.
        TypeError: For an unknown keyword.

    >>> aggregate([{"n": 1}, {"n": 2}], [{"$group": {"_id": None, "n": {"$sum": "$n"}}}]).to_list()
    [{'_id': None, 'n': 3}]
    """
    return start_call(source, pipeline, options).cursor()


def explain(
    source: SourceLike,
    pipeline: PipelineLike,
    *,
    analyze: bool = False,
    **options: Unpack[RunOptions],
) -> str:
    """Describes how a pipeline would run, after rewrites.

    Args:
        source: As for `aggregate`, like `pipeline` and `options`.
        analyze: Runs the pipeline, without any final write. Each stage then reports its documents
            in and out, its time, its peak memory and the share of its work that was vectorised.
            An empty result is traced to its condition, with the likely cause.

    Raises:
        AggregationError: For whatever `aggregate` would refuse.

    >>> print(explain([{"n": 1}], [{"$sort": {"n": 1}}, {"$limit": 3}]))
    scan a list of 1 documents, whole documents
    $sort {"n": 1}, then $limit 3  [top-k, k=3]
    """
    return _explained(start_call(source, pipeline, options, analyze))


def _explained(execution: Execution) -> str:
    from aggpipe.exploring.emptiness import explain_in_full

    return explain_in_full(execution)


class Plan:
    """A validated pipeline. It never changes, so any number of threads may run it at once.

    Args:
        pipeline: A list of stages, or its text. Any options in the text are defaults for its runs.
        let: Variables for every run. A run's own `let` may add others, or override these.
        collation: The default for its runs.
        mongodb_version: Whose language the pipeline is checked in, and the default for its runs.
        pick: Which query, counted from 1, if the text has several.

    Raises:
        AggregationError: If a server would refuse the pipeline.

    >>> at_least = Plan([{"$match": {"$expr": {"$gte": ["$n", "$$least"]}}}])
    >>> at_least.run([{"n": 1}, {"n": 2}], let={"least": 2}).to_list()
    [{'n': 2}]
    """

    def __init__(
        self,
        pipeline: PipelineLike,
        *,
        let: Mapping[str, Any] | None = None,
        collation: CollationLike | None = None,
        mongodb_version: str | None = None,
        pick: int | None = None,
    ) -> None:
        self._text = read_pipeline(pipeline, pick)
        given = {"let": let, "collation": collation, "mongodb_version": mongodb_version}
        self._defaults = self._text.options, given
        config = RunConfig.of(*self._defaults)
        self._let = config.let
        # A variable that is not defined yet is left to `run`.
        scope = scope_for(config.let, config.collation, None, config.version or DEFAULT_VERSION)
        ParsedPipeline(self._text.specs, replace(scope, unbound=set()))

    def run(self, source: SourceLike, **options: Unpack[RunOptions]) -> Cursor:
        """Runs the pipeline over a source. The arguments and errors are those of `aggregate`."""
        return self._start(source, options).cursor()

    def explain(
        self, source: SourceLike, *, analyze: bool = False, **options: Unpack[RunOptions]
    ) -> str:
        """Describes how the pipeline would run. The arguments are those of `aggpipe.explain`."""
        return _explained(self._start(source, options, analyze))

    def _start(self, source: SourceLike, options: RunOptions, analyze: bool = False) -> Execution:
        if self._let:
            options["let"] = {**self._let, **(options.get("let") or {})}
        config = RunConfig.of(*self._defaults, options)
        return start(source, self._text, config._replace(is_profiled=True) if analyze else config)


def compile(
    pipeline: PipelineLike,
    *,
    let: Mapping[str, Any] | None = None,
    collation: CollationLike | None = None,
    mongodb_version: str | None = None,
    pick: int | None = None,
) -> Plan:
    """Validates a pipeline once, to run many times. The arguments and errors are those of `Plan`.

    >>> compile([{"$count": "n"}]).run([{}, {}]).to_list()
    [{'n': 2}]
    """
    return Plan(pipeline, let=let, collation=collation, mongodb_version=mongodb_version, pick=pick)
