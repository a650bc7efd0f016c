"""The public entry points: `aggregate`, `compile` and `explain`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypedDict, Unpack, cast

from aggpipe.memory.budget import Budget, parse_limit
from aggpipe.plan.cursor import Cursor
from aggpipe.plan.execution import Execution
from aggpipe.plan.explain import join_lines
from aggpipe.plan.parsed import ParsedPipeline, current_time, scope_for
from aggpipe.plan.text import read_pipeline
from aggpipe.resolve import catalog_for, source_for
from aggpipe.runtime.context import Tuning
from aggpipe.sources.mongo.options import ServerOptions

PipelineLike: TypeAlias = Sequence[Mapping[str, Any]] | str


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `aggregate`, `explain` and `Plan.run`."""

    collections: Any
    """The sources that `$lookup`, `$graphLookup` and `$unionWith` may name, by name."""
    let: Mapping[str, Any] | None
    """Variables, read as `$$name`."""
    collation: Any
    """How strings compare: a collation document or a `pymongo.collation.Collation`."""
    memory_limit: int | str | None
    """Bytes, or text such as "512MB" or "25%". The default is 10% of usable memory."""
    allow_disk_use: bool
    """Whether stages may spill to temporary files rather than fail at the limit."""
    allowDiskUse: bool
    """The same, as pymongo spells it. If either is given, a server is told too."""
    pushdown: str
    """What a MongoDB server runs: "early" filters and sorts (the default), "all" or "none"."""
    session: Any
    """A pymongo session, for every read and write through its client."""
    hint: Any
    """The index by which a server reads the source: its name, or its keys."""
    comment: Any
    """Goes with every command to a server, for its log and its profiler."""
    maxTimeMS: int | None
    """How long a server may work on each query. It does not limit the work done here."""
    batchSize: int | None
    """The documents in each reply from a server. By default, replies are sized in bytes."""
    cluster: Any
    """A `distributed.Client`, whose workers share the work. Each has the whole `memory_limit`."""
    js_time_limit: float | None
    """The CPU seconds that one call of a JavaScript function may take. The default is 10."""
    js_memory_limit: int | str | None
    """JavaScript's own heap. The default is `memory_limit`, kept between 16 MB and 256 MB."""
    tuning: Tuning
    """Batch sizes and switches that change speed but never results."""


def _with_defaults(options: RunOptions, defaults: dict[str, Any]) -> RunOptions:
    """Disk use has two spellings, and either comes before its default."""
    given = {name: value for name, value in options.items() if value is not None}
    if "allowDiskUse" in given:
        given.setdefault("allow_disk_use", given["allowDiskUse"])
    return cast(RunOptions, defaults | given)


class Plan:
    """A validated pipeline. It never changes, so any number of threads may run it at once."""

    def __init__(
        self, specs: Any, let: Mapping[str, Any] | None = None, collation: Any = None, **others: Any
    ) -> None:
        """`specs` must be canonical. The rest are defaults for the options of its runs."""
        self._specs, self._let, self._collation, self._others = specs, let, collation, others
        self._ready: ParsedPipeline | None = None

    def validate(self) -> None:
        """Parses it, leaving any variable that it does not define to `run(let=...)`."""
        unbound: set[str] = set()
        parsed = ParsedPipeline.of(
            self._specs, replace(scope_for(self._let, self._collation), unbound=unbound)
        )
        self._ready = None if unbound or self._let else parsed

    def run(self, source: Any, **options: Unpack[RunOptions]) -> Cursor:
        """Runs it over a source; see `aggregate`."""
        return self.execution(source, **options).cursor()

    def explain(self, source: Any, *, analyze: bool = False, **options: Unpack[RunOptions]) -> str:
        """Describes how it would run; see `explain`."""
        execution = self.execution(source, **options)
        joins = join_lines(execution.stages, execution.parsed.scope.folded, execution.run.catalog)
        return "\n".join([execution.explain(analyze), *joins])

    def execution(self, source: Any, **options: Unpack[RunOptions]) -> Execution:
        """One run of it, planned but not started."""
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if self._others:
            options = _with_defaults(options, self._others)
        server = ServerOptions.of(options)
        budget = Budget(
            parse_limit(options.get("memory_limit")),
            bool(server.allow_disk_use),
            options.get("js_time_limit"),
            options.get("js_memory_limit"),
        )
        tuning, now = options.get("tuning") or Tuning(), current_time()
        primary = source_for(source, server)
        let = {**self._let, **(options.get("let") or {})} if self._let else options.get("let")
        collation = options.get("collation") or self._collation or primary.default_collation()
        specs, let = primary.encode(self._specs), primary.encode(let)
        parsed = self._ready if specs is self._specs else None
        if not parsed or let or collation is not self._collation or not tuning.rewrites:
            parsed = ParsedPipeline.of(specs, scope_for(let, collation, now, tuning.rewrites))
        reads = [name for stage in parsed.stages for name in stage.collections()]
        catalog = catalog_for(primary, source, options.get("collections"), reads, server)
        execution = Execution(parsed, catalog, budget, tuning, now)
        if (cluster := options.get("cluster")) is not None:
            from aggpipe.cluster.planner import distribute

            execution.stages = distribute(execution, cluster)
        return execution


def compile(
    pipeline: PipelineLike, *, let: Mapping[str, Any] | None = None, collation: Any = None
) -> Plan:
    """Validates a pipeline once, to run many times.

    `let`, `collation` and any options in the pipeline's text are defaults for its runs.
    """
    text = read_pipeline(pipeline)
    given = {k: v for k, v in (("let", let), ("collation", collation)) if v is not None}
    plan = Plan(text.specs, **text.options | given)
    plan.validate()
    return plan


def aggregate(source: Any, pipeline: PipelineLike, **options: Unpack[RunOptions]) -> Cursor:
    """Runs a MongoDB aggregation pipeline, and returns a lazy iterator of its results.

    `source` is an iterable of mappings, a path or glob, or an aggpipe or pymongo collection.
    `pipeline` is a list of stages, or its text. `RunOptions` describes the keywords, which come
    before any options in the text.
    """
    text = read_pipeline(pipeline)
    return Plan(text.specs, **text.options).run(source, **options)


def explain(
    source: Any, pipeline: PipelineLike, *, analyze: bool = False, **options: Unpack[RunOptions]
) -> str:
    """The plan after rewrites, as text.

    With `analyze=True` the pipeline is run, and each stage reports its documents in and out, its
    time, its peak memory and the share of its work that was vectorised.
    """
    text = read_pipeline(pipeline)
    return Plan(text.specs, **text.options).explain(source, analyze=analyze, **options)
