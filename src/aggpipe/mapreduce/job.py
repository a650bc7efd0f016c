"""`map_reduce`, and the pipeline that it runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, Unpack, cast

from aggpipe.engine import start_call
from aggpipe.errors import INVALID_OPTIONS, TYPE_MISMATCH, AggregationError
from aggpipe.mapreduce.functions import Functions
from aggpipe.mapreduce.output import Destination, Out
from aggpipe.mapreduce.sharded import ShardedTarget
from aggpipe.mapreduce.stages import MAP_REDUCE, Counts, counts_of
from aggpipe.plan.execution import Execution
from aggpipe.runtime.config import RunOptions, SourceLike
from aggpipe.runtime.source import Source, Target, catalog_of
from aggpipe.sources.catalog import Collections
from aggpipe.sources.mongo.target import ServerTarget
from aggpipe.values.canonical import canonical
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, wrong_type

Function: TypeAlias = Callable[..., Any] | str


@dataclass(frozen=True)
class Job:
    """A map-reduce job that has finished.

    >>> job = map_reduce([{}, {}], lambda _: [("all", 1)], lambda key, ones: sum(ones))
    >>> job.results, job.counts["input"]
    ([{'_id': 'all', 'value': 2}], 2)
    """

    results: list[Document]
    """An `{_id, value}` document for each key, in no set order; none if they went to `out`."""
    counts: Counts


class _Redirected(Collections):
    """A job's catalog, whose one write goes to a given target."""

    def __init__(self, primary: Source, output: Target) -> None:
        super().__init__(primary)
        self._output = output

    def target(self, name: str, database: str | None) -> Target:
        return self._output


@dataclass(frozen=True)
class MapReduce:
    """A job that has not started, for callers that stream its results or explain it.

    Args:
        functions: The job's map, reduce and finalize.
        output: Where the results go, or None to hand them back.
        query: As for `map_reduce`, like `sort` and `limit`.

    >>> functions = Functions.of(lambda _: [("all", 1)], lambda key, ones: sum(ones))
    >>> next(MapReduce(functions, limit=2).execution([{}, {}, {}]).cursor())
    {'_id': 'all', 'value': 2}
    """

    functions: Functions
    output: Destination | None = None
    query: object = None
    sort: object = None
    limit: object = None

    def specs(self) -> list[Document]:
        """The job's pipeline. Raises `AggregationError` for a bad query, sort or limit."""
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
        """One run of the job, planned but not started. The rest is as for `map_reduce`."""
        output = self.output
        if output and output.handle is not None:
            options["collections"] = {output.name: cast(SourceLike, output.handle)}
        execution = start_call(source, self.specs(), options)
        if output:
            run = execution.run
            target = catalog_of(run).target(output.name, output.database)
            if isinstance(target, ServerTarget) and target.remote.shard_key:
                run.catalog = _Redirected(catalog_of(run).primary, ShardedTarget(target.remote))
            elif output.sharded:
                reason = f"{output.name!r} is not sharded; shard it first, or leave 'sharded' out"
                raise AggregationError(INVALID_OPTIONS, reason)
        return execution


def map_reduce(
    source: SourceLike,
    map: Function,
    reduce: Function,
    finalize: Function | None = None,
    query: Mapping[str, Any] | None = None,
    sort: Mapping[str, Any] | None = None,
    limit: int | None = None,
    scope: Mapping[str, Any] | None = None,
    out: Out | None = None,
    *,
    jsMode: bool | None = None,
    **options: Unpack[RunOptions],
) -> Job:
    """Runs a map-reduce job to its end.

    Each function is Python, JavaScript text, or the name of a function in `system.js`.

    Args:
        source: Anything that `aggregate` reads.
        map: `map(document)` yields `(key, value)` pairs.
        reduce: `reduce(key, values)` gives one value, which may come back among later values.
        finalize: `finalize(key, value)` gives a key's result.
        query: Chooses the documents to map.
        sort: Gives their order.
        limit: The most documents to map.
        scope: The global variables of JavaScript functions.
        out: A collection or its name, alone or as in `{"replace": ...}`, `{"merge": ...}` and
            `{"reduce": ...}`. By default the results are handed back.
        jsMode: Changes nothing, as on the server.
        options: See `RunOptions`, which has `cluster` and `memory_limit`.

    Raises:
        AggregationError: For whatever a server would refuse, and for a `reduce` that cannot take
            its own result but has to. A Python function's own exceptions pass unchanged.
        TypeError: For an unknown keyword.

    >>> def words(post):
    ...     return [(word, 1) for word in post["text"].split()]
    >>> map_reduce([{"text": "to be or to"}], words, lambda word, ones: sum(ones)).results
    [{'_id': 'to', 'value': 2}, {'_id': 'be', 'value': 1}, {'_id': 'or', 'value': 1}]
    """
    if not isinstance(jsMode, bool | None):
        raise wrong_type(TYPE_MISMATCH, "true or false", canonical(jsMode), "'jsMode'")
    output = Destination.of(out)
    functions = Functions.of(map, reduce, finalize, scope, source, options.get("collections"))
    execution = MapReduce(functions, output, query, sort, limit).execution(source, **options)
    return Job(execution.cursor().to_list(), counts_of(execution.run))
