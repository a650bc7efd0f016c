"""`map_reduce`, and the pipeline that it runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, Unpack, cast

from aggpipe.engine import start_call
from aggpipe.errors import INVALID_OPTIONS, TYPE_MISMATCH, AggregationError
from aggpipe.mapreduce.functions import Functions
from aggpipe.mapreduce.output import Destination
from aggpipe.mapreduce.sharded import ShardedTarget
from aggpipe.mapreduce.stages import MAP_REDUCE, Counts, counts_of
from aggpipe.plan.execution import Execution
from aggpipe.runtime.config import RunOptions, SourceLike
from aggpipe.runtime.source import Catalog, Source, Target, catalog_of
from aggpipe.sources.mongo.target import ServerTarget
from aggpipe.values.canonical import canonical
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, wrong_type

Function: TypeAlias = Callable[..., Any] | str


@dataclass(frozen=True)
class Job:
    """A job that has finished."""

    results: list[Document]
    """An `{_id, value}` document for each key, in no set order; none if they went to `out`."""
    counts: Counts


@dataclass(frozen=True)
class _Redirected:
    """A catalog whose one write goes to a given target."""

    catalog: Catalog
    output: Target

    @property
    def primary(self) -> Source:
        return self.catalog.primary

    def source(self, name: str) -> Source:
        return self.catalog.source(name)

    def target(self, name: str, database: str | None) -> Target:
        return self.output


@dataclass(frozen=True)
class MapReduce:
    """A job that has not started, for callers that stream its results or explain it."""

    functions: Functions
    output: Destination | None = None
    query: object = None
    sort: object = None
    limit: object = None

    def specs(self) -> list[Document]:
        """Its pipeline."""
        given = canonical({"query": self.query, "sort": self.sort, "limit": self.limit})
        options = Options(given, "map-reduce", given)
        specs: list[Document] = []
        if self.query is not None:
            specs.append({"$match": options.document("query")})
        if self.sort is not None:
            specs.append({"$sort": options.document("sort")})
        if self.limit is not None:
            if (limit := options.whole("limit")) < 1:
                raise wrong_type(15958, "positive", given["limit"], "'limit'")
            specs.append({"$limit": limit})
        specs.append({MAP_REDUCE: self.functions.spec})
        return [*specs, self.output.stage(self.functions)] if self.output else specs

    def execution(self, source: object, **options: Unpack[RunOptions]) -> Execution:
        """One run of it, planned but not started."""
        output = self.output
        if output and output.handle is not None:
            options["collections"] = {output.name: cast(SourceLike, output.handle)}
        execution = start_call(source, self.specs(), options)
        if output:
            run = execution.run
            target = catalog_of(run).target(output.name, output.database)
            if isinstance(target, ServerTarget) and target.remote.shard_key:
                run.catalog = _Redirected(catalog_of(run), ShardedTarget(target.remote))
            elif output.sharded:
                reason = f"{output.name!r} is not sharded; shard it first, or leave 'sharded' out"
                raise AggregationError(INVALID_OPTIONS, reason)
        return execution


def map_reduce(
    source: Any,
    map: Function,
    reduce: Function,
    finalize: Function | None = None,
    query: Mapping[str, Any] | None = None,
    sort: Mapping[str, Any] | None = None,
    limit: int | None = None,
    scope: Mapping[str, Any] | None = None,
    out: Any = None,
    *,
    jsMode: bool | None = None,
    **options: Unpack[RunOptions],
) -> Job:
    """Runs a map-reduce job to its end.

    In Python, `map(document)` yields `(key, value)` pairs, `reduce(key, values)` gives one value
    that it may be handed again among others, and `finalize(key, value)` gives a key's result. Each
    may also be JavaScript, with `scope` as its globals, or the name of a function in `system.js`.

    `query`, `sort` and `limit` choose the input. `out` is a collection or its name, alone or as in
    `{"replace": ...}`, `{"merge": ...}` and `{"reduce": ...}`. `jsMode` changes nothing, as on the
    server. `RunOptions` describes the other keywords, such as `cluster`.
    """
    if not isinstance(jsMode, bool | None):
        raise wrong_type(TYPE_MISMATCH, "true or false", canonical(jsMode), "'jsMode'")
    output = Destination.of(out)
    functions = Functions.of(map, reduce, finalize, scope, source, options.get("collections"))
    execution = MapReduce(functions, output, query, sort, limit).execution(source, **options)
    return Job(execution.cursor().to_list(), counts_of(execution.run))
