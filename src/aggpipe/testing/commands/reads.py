"""Queries, pipelines and their cursors."""

from __future__ import annotations

from typing import Final

from bson import Int64

from aggpipe.engine import start_call
from aggpipe.errors import (
    BAD_VALUE,
    FAILED_TO_PARSE,
    INVALID_NAMESPACE,
    TYPE_MISMATCH,
    AggregationError,
)
from aggpipe.runtime.source import Nothing
from aggpipe.stages.parser import STAGES, stage_name
from aggpipe.store.errors import TOO_LARGE
from aggpipe.store.options import count_in, switch
from aggpipe.store.searching import Search
from aggpipe.store.source import StoredNamespace
from aggpipe.testing.cursors import FIRST_BATCH
from aggpipe.testing.declare import Request, command
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.numbers import as_long
from aggpipe.values.types import Document, is_number, wrong_type

_OF_A_JOB: Final = ("finalize", "query", "sort", "limit", "scope", "jsMode")


def _search(request: Request, query_option: str = "filter") -> Search:
    options = request.options
    return Search(
        request.collection(),
        options.document(query_option),
        sort=options.document("sort"),
        hint=options.get("hint"),
        collation=options.document("collation"),
        let=options.document("let"),
        now=request.now,
    )


@command(
    "find",
    optional=(
        *("filter", "projection", "sort", "skip", "limit", "hint", "collation", "let"),
        *("batchSize", "singleBatch", "allowDiskUse", "noCursorTimeout", "allowPartialResults"),
        "oplogReplay",
    ),
    unbuilt=("min", "max", "returnKey", "showRecordId", "tailable", "awaitData"),
    in_transactions=True,
)
def find(request: Request) -> Document:
    """The documents that match a query."""
    options = request.options
    skip, limit = count_in(options, "skip"), count_in(options, "limit")
    found = _search(request).find(options.document("projection"), skip, limit)
    return request.state.cursors.first(
        found,
        f"{options['$db']}.{request.subject}",
        request.transaction,
        count_in(options, "batchSize", FIRST_BATCH),
        only=options.flag("singleBatch"),
    )


@command(
    "aggregate",
    required={"pipeline": 40414},
    optional=("cursor", "let", "collation", "hint", "allowDiskUse", "bypassDocumentValidation"),
    unbuilt=["explain"],
    in_transactions=True,
)
def aggregate(request: Request) -> Document:
    """Runs a pipeline over a collection or, for the subject 1, over none."""
    options = request.options
    if "cursor" not in options:
        raise AggregationError(FAILED_TO_PARSE, "aggregate needs the option 'cursor'")
    pipeline = options.array("pipeline")
    if not is_number(request.subject):
        return request.cursor(_search(request).aggregate(pipeline), request.subject)
    if as_long(request.subject) != 1:
        raise wrong_type(BAD_VALUE, "a collection's name, or 1", request.subject)
    first = STAGES[stage_name(pipeline[0])] if pipeline else None
    if first is None or (first.local and first.name != "$documents"):
        reason = "a pipeline on a database must start with $documents"
        raise AggregationError(INVALID_NAMESPACE, reason)
    validate = not switch(options, "bypassDocumentValidation")
    source = Nothing(StoredNamespace(request.database(), validate))
    let, collation = options.document("let"), options.document("collation")
    results = start_call(source, pipeline, {"let": let, "collation": collation}).cursor()
    return request.cursor(results, "$cmd.aggregate")


@command(
    "mapReduce",
    "mapreduce",
    required=("map", "reduce", "out"),
    optional=(*_OF_A_JOB, "collation", "verbose", "bypassDocumentValidation"),
)
def map_reduce_collection(request: Request) -> Document:
    """Runs a map-reduce job, and gives its results or says where they went."""
    # These bring in files and servers as sources, which would slow the start of every suite.
    from aggpipe.mapreduce import map_reduce
    from aggpipe.mapreduce.output import Destination

    options = request.options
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


@command("count", optional=("query", "skip", "limit", "hint", "collation", "fields"))
def count(request: Request) -> Document:
    """How many documents match a query."""
    skip, limit = count_in(request.options, "skip"), abs(request.options.whole("limit"))
    return {"n": _search(request, "query").count(skip, limit)}


@command(
    "distinct", required=["key"], optional=("query", "hint", "collation"), in_transactions=True
)
def distinct(request: Request) -> Document:
    """The distinct values of a field."""
    reply = {"values": _search(request, "query").distinct(request.options.text("key"))}
    if len(to_bson(reply)) > MAX_DOCUMENT_BYTES:
        raise AggregationError(17217, "the distinct values take more than 16 MB")
    return reply


@command("getMore", required=["collection"], optional=["batchSize"], in_transactions=True)
def get_more(request: Request) -> Document:
    """The next batch of a cursor."""
    options = request.options
    if type(request.subject) is not Int64:
        raise wrong_type(TYPE_MISMATCH, "a long", request.subject, "a cursor's id")
    namespace = f"{options['$db']}.{options.text('collection')}"
    most = count_in(options, "batchSize")
    return request.state.cursors.more(request.subject, namespace, request.transaction, most)


@command("killCursors", required=["cursors"], in_transactions=True)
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
