"""Queries, pipelines and their cursors."""

from __future__ import annotations

from typing import Final

from bson import Int64, Regex

from aggpipe.engine import start_call
from aggpipe.errors import (
    BAD_VALUE,
    FAILED_TO_PARSE,
    INVALID_NAMESPACE,
    TYPE_MISMATCH,
    AggregationError,
)
from aggpipe.runtime.source import Nothing
from aggpipe.stages.find_query import has_find_only
from aggpipe.stages.parser import STAGES, stage_name
from aggpipe.store.change_feed import ChangeFeed, is_change_stream
from aggpipe.store.errors import NOT_IN_TRANSACTION, TOO_LARGE
from aggpipe.store.explaining import explain_pipeline
from aggpipe.store.options import count_in, switch
from aggpipe.store.record_keys import find_with_keys
from aggpipe.store.searching import Search
from aggpipe.store.source import StoredNamespace
from aggpipe.store.tailing import Tail
from aggpipe.testing.buckets import readable
from aggpipe.testing.commands.statistics import REPORTS
from aggpipe.testing.concerns import ALL_LEVELS, COMMITTED_LEVELS
from aggpipe.testing.cursors import FIRST_BATCH, FeedResults, Results
from aggpipe.testing.declare import Request, command, read_command
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.numbers import as_long
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, is_number, wrong_type

_NO_COLLECTION: Final = "$cmd.aggregate"
_COUNT: Final = repr([{"$group": {"_id": 1, "n": {"$sum": 1}}}])  # as text, which tells 1 from 1.0
_OF_A_JOB: Final = ("finalize", "query", "sort", "limit", "scope", "jsMode")


def search_of(request: Request, **given: Value) -> Search:
    """The search that a read's options describe. Keywords of `Search` take their place."""
    options = request.options
    described: Document = {
        **request.search_options(options),
        "query": options.document("filter" if "find" in options else "query"),
        "skip": count_in(options, "skip"),
        "limit": abs(options.whole("limit")) if "count" in options else count_in(options, "limit"),
        "least": options.document("min"),
        "beyond": options.document("max"),
    }
    return Search(readable(request.collection()), **described | given)


@read_command(
    "find",
    optional=(
        *("filter", "projection", "sort", "skip", "limit", "hint", "collation", "let"),
        *("batchSize", "singleBatch", "allowDiskUse", "noCursorTimeout", "allowPartialResults"),
        *("oplogReplay", "tailable", "awaitData", "min", "max", "returnKey", "showRecordId"),
    ),
)
def find(request: Request) -> Document:
    """The documents that match a query."""
    options = request.options
    search, fields = search_of(request), options.document("projection")
    if options.flag("tailable") or options.flag("awaitData"):
        results = _tailed(request, search, fields)
    else:
        if (keys := options.flag("returnKey")) or options.flag("showRecordId"):
            found = iter(find_with_keys(search, fields, keys))
        else:
            found = search.results(fields)
        results = Results(found, request.namespace(request.subject), _most_results(options))
    results.times_out = not options.flag("noCursorTimeout")
    most = count_in(options, "batchSize", FIRST_BATCH)
    only = options.flag("singleBatch") or not (most or search.collection.exists())
    return request.first_batch(results, most, only)


def _most_results(options: Options) -> int:
    """After how many results the server knows that a find has ended, or -1."""
    if (limit := options.whole("limit")) and not options.get("sort"):  # its sort knows no end
        return limit
    query = options.get("filter", {})
    return 1 if list(query) == ["_id"] and type(query["_id"]) not in (dict, Regex) else -1


def _tailed(request: Request, search: Search, projection: Document) -> Results:
    options = request.options
    if not options.flag("tailable"):
        raise AggregationError(FAILED_TO_PARSE, "Cannot set 'awaitData' without 'tailable'")
    if options.flag("singleBatch") or options.document("sort") not in ({}, {"$natural": 1}):
        reason = "cannot use tailable option with 'singleBatch', or a sort other than {$natural: 1}"
        raise AggregationError(BAD_VALUE, reason)
    if request.transaction:
        raise AggregationError(NOT_IN_TRANSACTION, "cannot tail a collection in a transaction")
    tail = Tail(request.state.oplog, search, projection)
    return FeedResults(tail, request.namespace(request.subject), options.flag("awaitData"))


def _change_stream(request: Request, pipeline: list[Value]) -> Document:
    options = request.options
    if request.transaction:
        raise AggregationError(NOT_IN_TRANSACTION, "$changeStream cannot run in a transaction")
    name = None if is_number(request.subject) else request.collection().name
    collation, let = options.document("collation"), options.document("let")
    feed = ChangeFeed(request.state.oplog, request.database().name, name, pipeline, collation, let)
    return request.first_batch(FeedResults(feed, request.namespace(name or _NO_COLLECTION), True))


def _counted_by(pipeline: list[Value]) -> Document | None:
    """The keywords of a `Search`, if a pipeline is the drivers' `countDocuments`."""
    if repr(pipeline[-1:]) != _COUNT or {*map(type, pipeline)} != {dict}:
        return None
    given = {name: value for stage in pipeline[:-1] for name, value in stage.items()}
    names = [name for name in ("$match", "$skip", "$limit") if name in given]
    query, skip, limit = given.get("$match"), given.get("$skip", 0), given.get("$limit", 1)
    is_usual = [[*stage] for stage in pipeline[:-1]] == [[name] for name in names]
    is_valid = type(query) is dict and type(skip) is type(limit) is int and skip >= 0 < limit
    if is_usual and is_valid and not has_find_only(given["$match"]):
        return {"query": query, "skip": skip, "limit": given.get("$limit", 0)}
    return None


@read_command(
    "aggregate",
    required=["pipeline"],
    optional=(
        "cursor",
        "let",
        "collation",
        "hint",
        "allowDiskUse",
        "bypassDocumentValidation",
        "explain",
    ),
    writes=True,
)
def aggregate(request: Request) -> Document:
    """Runs a pipeline over a collection or, for the subject 1, over none."""
    options = request.options
    if options.flag("explain"):
        return explain_pipeline(search_of(request), options.array("pipeline"), "queryPlanner")
    if "cursor" not in options:
        raise AggregationError(FAILED_TO_PARSE, "aggregate needs the option 'cursor'")
    pipeline = options.array("pipeline")
    if is_change_stream(pipeline):
        return _change_stream(request, pipeline)
    first = STAGES[stage_name(pipeline[0])] if pipeline else None
    report = REPORTS.get(first.name) if first else None
    if not is_number(request.subject):
        if first and report:
            reason = f"{first.name} must be run against a database, with {{aggregate: 1}}"
            raise AggregationError(INVALID_NAMESPACE, reason)
        if counted := _counted_by(pipeline):
            n = search_of(request, **counted).count()
            return request.cursor(iter([{"_id": 1, "n": n}] if n else []), request.subject)
        return request.cursor(search_of(request).aggregate(pipeline), request.subject)
    if as_long(request.subject) != 1:
        raise wrong_type(BAD_VALUE, "a collection's name, or 1", request.subject)
    if first is None or (first.local and first.name != "$documents"):
        reason = "{aggregate: 1} is not valid for this pipeline; start it with $documents"
        raise AggregationError(INVALID_NAMESPACE, reason)
    if report:
        pipeline[0] = {"$documents": {"$literal": report(request, pipeline[0][first.name])}}
    validate = not switch(options, "bypassDocumentValidation")
    source = Nothing(StoredNamespace(request.database(), validate), request.state.instance.version)
    let, collation = options.document("let"), options.document("collation")
    results = start_call(source, pipeline, {"let": let, "collation": collation}).cursor()
    return request.cursor(results, _NO_COLLECTION)


@command(
    "mapReduce",
    "mapreduce",
    required=("map", "reduce", "out"),
    optional=(*_OF_A_JOB, "collation", "verbose", "bypassDocumentValidation"),
    writes=True,
    read_levels=("local", "available"),
)
def map_reduce_collection(request: Request) -> Document:
    """Runs a map-reduce job, and gives its results or says where they went."""
    # These bring in files and servers as sources, which would slow the start of every suite.
    from aggpipe.mapreduce import map_reduce
    from aggpipe.mapreduce.output import Destination

    options = request.options
    if request.collection().table().settings.kind != "collection":
        raise AggregationError(166, "mapReduce on a view or a time series is not supported")
    given = {
        name: options[name] for name in ("map", "reduce", "out", *_OF_A_JOB) if name in options
    }
    job = map_reduce(request.collection(), **given, collation=options.document("collation"))
    if (output := Destination.of(options["out"])) is None:
        if len(to_bson(reply := {"results": job.results})) > MAX_DOCUMENT_BYTES:
            raise AggregationError(TOO_LARGE, "the results take more than 16 MB; give an 'out'")
        return reply
    place = {"collection": output.name, "db": output.database}
    return {"result": place if output.database else output.name}


@command(
    "count",
    optional=("query", "skip", "limit", "hint", "collation", "fields"),
    read_levels=COMMITTED_LEVELS,
    stable=True,
)
def count(request: Request) -> Document:
    """How many documents match a query."""
    return {"n": search_of(request).count()}


@command(
    "distinct",
    required=["key"],
    optional=("query", "hint", "collation"),
    in_transactions=True,
    read_levels=ALL_LEVELS,
)
def distinct(request: Request) -> Document:
    """The distinct values of a field."""
    reply = {"values": search_of(request).distinct(request.options.text("key"))}
    if len(to_bson(reply)) > MAX_DOCUMENT_BYTES:
        raise AggregationError(17217, "the distinct values take more than 16 MB")
    return reply | request.read_time


@read_command("getMore", required=["collection"], optional=["batchSize"])
def get_more(request: Request) -> Document:
    """The next batch of a cursor."""
    options = request.options
    if type(request.subject) is not Int64:
        raise wrong_type(TYPE_MISMATCH, "a long", request.subject, "a cursor's id")
    namespace, most = request.namespace(options.text("collection")), count_in(options, "batchSize")
    patience = options.whole("maxTimeMS") / 1000 if "maxTimeMS" in options else None
    cursors = request.state.cursors
    results = cursors.for_reader(request.subject, namespace, request.session, request.transaction)
    return cursors.more(request.subject, results, most, patience)


@command("killCursors", required=["cursors"], in_transactions=True, stable=True)
def kill_cursors(request: Request) -> Document:
    """Closes cursors."""
    killed: list[int] = []
    not_found: list[int] = []
    for number in request.options.array("cursors"):
        if type(number) is not Int64:
            raise wrong_type(TYPE_MISMATCH, "a long", number, "a cursor's id")
        (killed if request.state.cursors.kill(number) else not_found).append(number)
    return {
        "cursorsKilled": killed,
        "cursorsNotFound": not_found,
        "cursorsAlive": [],
        "cursorsUnknown": [],
    }
