"""pymongo's write requests as statements, and their outcomes as pymongo's results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pymongo.errors import BulkWriteError

from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.store.documents import document_of, encodable
from aggpipe.store.methods.keywords import Filter, search_options, write_target
from aggpipe.store.source import Stored
from aggpipe.store.writing import Delete, Insert, Modify, Outcome, Statement
from aggpipe.updates.forms import is_replacement
from aggpipe.values.canonical import exported
from aggpipe.values.types import Document, Value, brief


class Statements(list[Statement]):
    """Collects statements, through the methods by which pymongo's requests describe themselves."""

    def __init__(
        self, collection: Stored, options: Mapping[str, Any], kind: Any, now: Value = None
    ) -> None:
        """`options` are a method's keywords, of the `TypedDict` `kind`. They hold for each."""
        self._collection = write_target(collection, options, kind)
        self._options, self._now = options, now

    def _selection(
        self, query: object, many: bool, given: Mapping[str, Any]
    ) -> tuple[Stored, Document, bool, Mapping[str, Any]]:
        options = search_options({**self._options, **given}) | {"now": self._now}
        return self._collection, document_of(query, "a filter"), many, options

    def add_insert(self, document: object) -> None:
        self.append(Insert(self._collection, document_of(document, "a document")))

    def add_update(
        self,
        query: object,
        update: object,
        multi: bool,
        upsert: bool | None,
        array_filters: Iterable[Filter] | None = None,
        **options: Any,
    ) -> Modify:
        if not (spec := encodable(update)) or is_replacement(spec):
            reason = f"an update must be operators, such as $set, or a pipeline: {brief(spec)}"
            raise AggregationError(BAD_VALUE, reason)
        selection = self._selection(query, multi, options)
        filters = encodable(list(array_filters)) if array_filters else []
        statement = Modify(*selection, update=spec, upsert=bool(upsert), array_filters=filters)
        self.append(statement)
        return statement

    def add_replace(
        self, query: object, replacement: object, upsert: bool | None, **options: Any
    ) -> Modify:
        if not is_replacement(spec := document_of(replacement, "a replacement")):
            raise AggregationError(BAD_VALUE, "a replacement may not hold update operators")
        selection = self._selection(query, False, options)
        self.append(statement := Modify(*selection, update=spec, upsert=bool(upsert)))
        return statement

    def add_delete(self, query: object, limit: int, **options: Any) -> Delete:
        self.append(statement := Delete(*self._selection(query, not limit, options)))
        return statement


def _operation(statement: Statement) -> Document:
    """A statement as the driver would have sent it."""
    if isinstance(statement, Modify):
        flags = {"multi": statement.many, "upsert": statement.upsert}
        return {"q": statement.query, "u": statement.update, **flags}
    if isinstance(statement, Delete):
        return {"q": statement.query, "limit": int(not statement.many)}
    return statement.document


def write_error(position: int, error: AggregationError) -> Document:
    """An entry of `writeErrors`."""
    return {"index": position} | {k: v for k, v in error.details.items() if k != "ok"}


def upserts(outcomes: Iterable[Outcome]) -> list[Document]:
    """The entries of `upserted`."""
    found = [
        {"index": n, "_id": o.new["_id"]} for n, o in enumerate(outcomes) if o.upserted and o.new
    ]
    return exported(found)


def bulk_result(statements: Sequence[Statement], outcomes: Sequence[Outcome]) -> Document:
    """What a `BulkWriteResult` is made from. Raises `BulkWriteError` if a statement failed."""
    failures = [
        write_error(position, outcome.error) | exported([{"op": _operation(statement)}])[0]
        for position, (statement, outcome) in enumerate(zip(statements, outcomes))
        if outcome.error
    ]
    result = {
        "writeErrors": failures,
        "writeConcernErrors": [],
        "nInserted": sum(outcome.inserted for outcome in outcomes),
        "nUpserted": sum(outcome.upserted for outcome in outcomes),
        "nMatched": sum(outcome.matched for outcome in outcomes),
        "nModified": sum(outcome.modified for outcome in outcomes),
        "nRemoved": sum(outcome.deleted for outcome in outcomes),
        "upserted": upserts(outcomes),
    }
    if failures:
        raise BulkWriteError(result)
    return result
