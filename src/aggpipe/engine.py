"""The one way to start a run, for the library, the store, views, map-reduce and the test server."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Final

from pymongo import collection, database

from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.plan.execution import Execution
from aggpipe.plan.parsed import ParsedPipeline, evaluate_let
from aggpipe.plan.text import PipelineText, read_pipeline
from aggpipe.runtime.config import DEFAULT_CONFIG, RunConfig
from aggpipe.runtime.source import Source
from aggpipe.sources.catalog import Collections
from aggpipe.sources.iterables import SequenceSource, StreamSource
from aggpipe.sources.mongo.options import ServerOptions
from aggpipe.sources.tables import table_source
from aggpipe.values.dates import current_time
from aggpipe.values.types import Value, brief

_ON_A_SERVER: Final = (collection.Collection, database.Database)
_PATH: Final = (str, PathLike)


def start(
    source: object, pipeline: PipelineText | ParsedPipeline, config: RunConfig, now: Value = None
) -> Execution:
    """Plans a run. Nothing is read until its cursor is. `now` is the value of `$$NOW`."""
    primary, now = source_for(source, config), now or current_time()
    if isinstance(pipeline, PipelineText):
        if pipeline.collection is not None and primary.is_nothing and primary.home:
            primary = primary.home.source(pipeline.collection)
        if hasattr(primary, "leave_collation") and not (config.collation or config.cluster):
            primary.leave_collation(pipeline.specs)
        pipeline = _parsed(pipeline, primary, config, now)
    primary = primary.hinted(config.hint) if config.hint else primary
    catalog = catalog_for(primary, source, config, pipeline.collections)
    execution = Execution(pipeline, catalog, config, now)
    if config.cluster is not None:
        from aggpipe.cluster.planner import distribute

        execution.stages = distribute(execution, config.cluster)
    return execution


def start_call(
    source: object, pipeline: object, options: Mapping[str, object], analyze: bool = False
) -> Execution:
    """`start`, given a caller's own arguments. Keywords override the options in the text."""
    text = read_pipeline(pipeline, options.get("pick"))
    if "pick" in options:
        options = {name: value for name, value in options.items() if name != "pick"}
    config = RunConfig.of(text.options, options)
    return start(source, text, config._replace(is_profiled=True) if analyze else config)


def _parsed(text: PipelineText, source: Source, config: RunConfig, now: Value) -> ParsedPipeline:
    if (specs := source.encode(text.specs)) is not text.specs:
        text = PipelineText(specs)
    collation = config.collation or source.default_collation()
    version = config.version or source.version
    variables = evaluate_let(source.encode(config.let), collation, now, version)
    return text.parsed(variables, collation, version, config)


def source_for(given: object, config: RunConfig = DEFAULT_CONFIG) -> Source:
    """The engine's source for what a caller has passed as one."""
    if isinstance(given, list | tuple):
        if given and type(given[0]) is not dict and all(isinstance(n, _PATH) for n in given):
            from aggpipe.sources.files import path_source

            return path_source(*given)
        return SequenceSource(given)
    if hasattr(type(given), "_as_source"):
        return given._as_source()  # type: ignore[attr-defined, no-any-return]
    if isinstance(given, _ON_A_SERVER):
        from aggpipe.sources.mongo.source import ServerSource

        return ServerSource(given, ServerOptions.of(config))
    if isinstance(given, _PATH):
        return source_for([given])
    if table := table_source(given):
        return table
    if hasattr(given, "read"):
        from aggpipe.sources.files import is_open_file, open_file_source

        if is_open_file(given):
            return open_file_source(given)
    if isinstance(given, Iterable) and not isinstance(given, Mapping | bytes):
        return StreamSource(given)
    is_async = type(given).__module__.startswith(("pymongo.asynchronous.", "motor."))
    if is_async or isinstance(given, AsyncIterable):
        reason = f"the source is an asynchronous {type(given).__name__}; use aggregate_async"
        raise AggregationError(TYPE_MISMATCH, reason)
    raise AggregationError(
        TYPE_MISMATCH,
        "a source is an iterable of documents, a table, a path or a collection, "
        f"not {type(given).__name__} {brief(given)}",
    )


def catalog_for(
    primary: Source, given: object, config: RunConfig, reads: Sequence[str] = ()
) -> Collections:
    """`given` is what `primary` was made from; the same object under a name is the same source."""
    named = config.collections
    if config.session:
        others = named.values() if isinstance(named, Mapping) else [named]
        handles = (each for each in (given, *others) if isinstance(each, _ON_A_SERVER))
        ServerOptions.of(config).check_session(handles)
    if named is None:
        return Collections(primary)
    if type(named) is not dict and not isinstance(named, Mapping):
        return Collections(primary, home=_database(named, config).home)
    # A hint is for the pipeline's own source, and not for the same collection in a join.
    is_hinted = isinstance(given, _ON_A_SERVER) or (config.hint and primary.indexes())
    made = {} if is_hinted else {id(given): primary}

    def make(other: object) -> Source:
        if id(other) not in made:
            made[id(other)] = source_for(other, config)
        return made[id(other)]

    return Collections(primary, {k: partial(make, v) for k, v in named.items()}, reads=reads)


def _database(given: object, config: RunConfig) -> Source:
    if isinstance(given, _PATH):
        from aggpipe.sources.files.dumps.database import DatabaseSource
        from aggpipe.sources.files.finding import open_backup

        return DatabaseSource(open_backup(given).database())
    is_handle = hasattr(type(given), "_as_source") or isinstance(given, database.Database)
    if is_handle and (source := source_for(given, config)).is_nothing:
        return source
    reason = f"collections must map names to sources, but is {type(given).__name__}"
    raise AggregationError(TYPE_MISMATCH, reason)
