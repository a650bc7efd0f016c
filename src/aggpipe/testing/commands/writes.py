"""Inserts, updates and deletes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final

from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, TYPE_MISMATCH, AggregationError
from aggpipe.store.bulk import upserts, write_error
from aggpipe.store.options import count_in, switch
from aggpipe.store.source import Stored
from aggpipe.store.writing import (
    Delete,
    Insert,
    Modify,
    Outcome,
    Statement,
    find_and_modify,
    insert_all,
    perform_all,
)
from aggpipe.testing.buckets import series_behind
from aggpipe.testing.declare import Request, write_command
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, wrong_type

MAX_BATCH: Final = 100_000
_FOR_ANY_WRITE: Final = ("ordered", "bypassDocumentValidation", "let")
_AS_GIVEN: Final = "bypassEmptyTsReplacement"  # which mongorestore sets
_FOR_SELECTING: Final = ("hint", "collation")
_FOR_UPDATING: Final = (*_FOR_SELECTING, "upsert", "multi", "arrayFilters", "sort")


def _batch(options: Options, name: str) -> list[Document]:
    items = options.array(name)
    if not 0 < len(items) <= MAX_BATCH:
        raise AggregationError(16, f"a batch takes 1 to {MAX_BATCH:,} writes, not {len(items):,}")
    for item in items:
        if type(item) is not dict:
            raise wrong_type(TYPE_MISMATCH, "an object", item, f"each of {name!r}")
    return items


def _delete(request: Request, collection: Stored, spec: Options, query: str, many: bool) -> Delete:
    return Delete(collection, spec.document(query), many, request.search_options(spec))


def _modify(request: Request, collection: Stored, spec: Options, query: str, update: str) -> Modify:
    if type(spec[update]) not in (dict, list):
        raise wrong_type(FAILED_TO_PARSE, "an object or a pipeline", spec[update], "an update")
    return Modify(
        collection,
        spec.document(query),
        spec.flag("multi"),
        request.search_options(spec),
        update=spec[update],
        upsert=switch(spec, "upsert"),
        array_filters=spec.array("arrayFilters"),
    )


def _updates(request: Request) -> list[Modify]:
    collection = request.collection()
    specs = [
        Options(spec, "an update", ("q", "u"), _FOR_UPDATING)
        for spec in _batch(request.options, "updates")
    ]
    return [_modify(request, collection, spec, "q", "u") for spec in specs]


def _deletes(request: Request) -> list[Delete]:
    collection, statements = request.collection(), []
    for item in _batch(request.options, "deletes"):
        spec = Options(item, "a delete", ("q", "limit"), _FOR_SELECTING)
        if (limit := spec.whole("limit")) not in (0, 1):
            raise AggregationError(FAILED_TO_PARSE, f"a delete's limit is 0 or 1, not {limit}")
        statements.append(_delete(request, collection, spec, "q", many=not limit))
    return statements


def _find_and_modify(request: Request) -> list[Delete | Modify]:
    options, collection = request.options, request.collection()
    if (removes := switch(options, "remove")) == ("update" in options):
        raise AggregationError(FAILED_TO_PARSE, "findAndModify takes either 'update' or 'remove'")
    if not removes:
        return [_modify(request, collection, options, "query", "update")]
    if switch(options, "new") or switch(options, "upsert") or "arrayFilters" in options:
        raise AggregationError(FAILED_TO_PARSE, "'remove' takes no new, upsert or arrayFilters")
    return [_delete(request, collection, options, "query", many=False)]


STATEMENTS_OF: Final[dict[str, Callable[[Request], Sequence[Delete | Modify]]]] = {
    "update": _updates,
    "delete": _deletes,
    **dict.fromkeys(("findAndModify", "findandmodify"), _find_and_modify),
}


def _write_errors(outcomes: list[Outcome]) -> Document:
    errors = [write_error(n, outcome.error) for n, outcome in enumerate(outcomes) if outcome.error]
    return {"writeErrors": errors} if errors else {}


@write_command("insert", required=["documents"], optional=(*_FOR_ANY_WRITE[:2], _AS_GIVEN))
def insert(request: Request) -> Document:
    """Stores documents."""
    documents, ordered = _batch(request.options, "documents"), request.options.flag("ordered", True)
    if (series := series_behind(collection := request.collection())) is not None:
        with collection.storage.lock:
            series.add_buckets(documents)
        return {"n": len(documents)}
    ids, refusals = insert_all(collection, documents, ordered, switch(request.options, _AS_GIVEN))
    errors = [write_error(position, error) for position, (error, _) in refusals.items()]
    return {"n": len(ids)} | ({"writeErrors": errors} if errors else {})


@write_command("update", required=["updates"], optional=_FOR_ANY_WRITE)
def update(request: Request) -> Document:
    """Updates, replaces or upserts."""
    outcomes = perform_all(_updates(request), request.options.flag("ordered", True))
    return {
        "n": sum(outcome.matched + outcome.upserted for outcome in outcomes),
        **_write_errors(outcomes),
        **({"upserted": upserted} if (upserted := upserts(outcomes)) else {}),
        "nModified": sum(outcome.modified for outcome in outcomes),
    }


@write_command("delete", required=["deletes"], optional=_FOR_ANY_WRITE)
def delete(request: Request) -> Document:
    """Deletes the first match of each query, or all its matches."""
    outcomes = perform_all(_deletes(request), request.options.flag("ordered", True))
    return {"n": sum(outcome.deleted for outcome in outcomes), **_write_errors(outcomes)}


@write_command(
    "findAndModify",
    "findandmodify",
    optional=(
        *("query", "sort", "remove", "update", "new", "fields", "upsert", "arrayFilters"),
        *_FOR_SELECTING,
        *_FOR_ANY_WRITE[1:],
    ),
)
def find_and_modify_one(request: Request) -> Document:
    """Updates or deletes one document, and gives it."""
    options, (statement,) = request.options, _find_and_modify(request)
    outcome, document = find_and_modify(
        statement, options.document("fields"), switch(options, "new")
    )
    summary: Document = {"n": outcome.deleted + outcome.matched + outcome.upserted}
    if isinstance(statement, Modify):
        summary["updatedExisting"] = bool(outcome.matched)
    if upserted := upserts([outcome]):
        summary["upserted"] = upserted[0]["_id"]
    return {"lastErrorObject": summary, "value": document}


def _bulk_statement(request: Request, item: Document, collections: list[Stored]) -> Statement:
    kind = next(iter(item), "")
    shapes = {
        "insert": (["document"], ()),
        "update": (["filter", "updateMods"], _FOR_UPDATING),
        "delete": (["filter"], (*_FOR_SELECTING, "multi")),
    }
    required, optional = shapes.get(kind, ([], ()))
    spec = Options(item, "a write", [kind if required else "insert", *required], optional)
    if (position := count_in(spec, kind)) >= len(collections):
        raise AggregationError(BAD_VALUE, f"'nsInfo' has no entry {position}")
    if kind == "insert":
        return Insert(collections[position], spec.document("document"))
    if kind == "update":
        return _modify(request, collections[position], spec, "filter", "updateMods")
    return _delete(request, collections[position], spec, "filter", spec.flag("multi"))


def _bulk_entry(position: int, statement: Statement, outcome: Outcome) -> Document:
    entry = {"ok": 1.0, "idx": position} | (outcome.error.details if outcome.error else {})
    entry["n"] = outcome.inserted + outcome.matched + outcome.upserted + outcome.deleted
    if isinstance(statement, Modify):
        entry["nModified"] = outcome.modified
    if upserted := upserts([outcome]):
        entry["upserted"] = {"_id": upserted[0]["_id"]}
    return entry


@write_command(
    "bulkWrite",
    required=("ops", "nsInfo"),
    optional=(*_FOR_ANY_WRITE, "errorsOnly", "cursor"),
    admin_only=True,
)
def bulk_write(request: Request) -> Document:
    """Writes of every kind, to any collections."""
    options = request.options
    infos = [Options(info, "'nsInfo'", ["ns"]) for info in options.array("nsInfo")]
    collections = [request.collection(info.text("ns")) for info in infos]
    statements = [_bulk_statement(request, item, collections) for item in _batch(options, "ops")]
    outcomes = perform_all(statements, options.flag("ordered", True))
    entries = [_bulk_entry(n, *pair) for n, pair in enumerate(zip(statements, outcomes))]
    if options.flag("errorsOnly"):
        entries = [entry for entry in entries if not entry["ok"]]
    return request.cursor(entries, "$cmd.bulkWrite") | {
        "nErrors": sum(outcome.error is not None for outcome in outcomes),
        "nInserted": sum(outcome.inserted for outcome in outcomes),
        "nMatched": sum(outcome.matched for outcome in outcomes),
        "nModified": sum(outcome.modified for outcome in outcomes),
        "nUpserted": sum(outcome.upserted for outcome in outcomes),
        "nDeleted": sum(outcome.deleted for outcome in outcomes),
    }
