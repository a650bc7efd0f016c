"""Inserts, updates and deletes, one statement at a time and in batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Final, NamedTuple, Protocol

from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, AggregationError
from aggpipe.store.errors import (
    NO_SUCH_TRANSACTION,
    TIME_LIMIT_EXCEEDED,
    WRITE_CONFLICT,
    InvalidDocumentError,
    WriteError,
    as_write_error,
)
from aggpipe.store.searching import Search
from aggpipe.store.source import Stored
from aggpipe.store.table import Blocked, prepared, retry_when_unblocked, stamped
from aggpipe.updates.forms import is_replacement, parse_update
from aggpipe.updates.operators import FEATURE_NOT_ALLOWED, clause_names
from aggpipe.values.types import Document, Value

_ENDS_THE_COMMAND: Final = (TIME_LIMIT_EXCEEDED, WRITE_CONFLICT, NO_SUCH_TRANSACTION)


@dataclass
class Outcome:
    """What one statement did. One that failed counts nothing, though earlier rows stay written."""

    inserted: int = 0
    matched: int = 0
    modified: int = 0
    deleted: int = 0
    upserted: bool = False
    old: Document | None = None  # the last document that it was about, before and after
    new: Document | None = None
    error: AggregationError | None = None


class Statement(Protocol):
    """One write. Its fields are canonical, and become the collection's own."""

    @property
    def collection(self) -> Stored: ...

    def attempt(self, outcome: Outcome, done: set[int]) -> None:
        """Writes, with the lock held. After a wait it is called again, to skip the rows `done`."""


class Insert(NamedTuple):
    collection: Stored
    document: Document

    def attempt(self, outcome: Outcome, done: set[int]) -> None:
        table = self.collection.storage.for_writing(self.collection.name)
        outcome.new, outcome.inserted = table.insert(self.document, self.collection.validate), 1


@dataclass(frozen=True)
class Selection:
    """The documents that an update or a delete is about."""

    collection: Stored
    query: Document
    many: bool = False
    sort: Document | None = None
    hint: Value = None
    collation: object = None
    let: Document | None = None

    def __post_init__(self) -> None:
        if self.many and self.sort:
            raise AggregationError(FAILED_TO_PARSE, "a write to many documents takes no sort")

    def search(self) -> Search:
        return Search(
            self.collection,
            self.query,
            sort=self.sort,
            hint=self.hint,
            collation=self.collation,
            let=self.let,
        )


@dataclass(frozen=True)
class Delete(Selection):
    def attempt(self, outcome: Outcome, done: set[int]) -> None:
        search = self.search()
        table = self.collection.storage.for_reading(self.collection.name).not_a_view()
        for row in search.rows(0 if self.many else 1):
            outcome.old = table[row]
            table.delete(row)
            outcome.deleted += 1


@dataclass(frozen=True, kw_only=True)
class Modify(Selection):
    update: Value  # operators, a replacement or a pipeline
    upsert: bool = False
    array_filters: list[Value] = field(default_factory=list)

    def attempt(self, outcome: Outcome, done: set[int]) -> None:
        collection, search, replaces = self.collection, self.search(), is_replacement(self.update)
        if self.many and replaces:
            raise AggregationError(FAILED_TO_PARSE, "a replacement is for one document, not many")
        if self.upsert and "$expr" in clause_names(self.query):
            raise AggregationError(FEATURE_NOT_ALLOWED, "the query of an upsert cannot use $expr")
        spec = stamped(self.update) if replaces else self.update
        update = parse_update(spec, self.array_filters, search.query, search.scope)
        table = collection.storage.for_reading(collection.name).not_a_view()
        for row in search.rows(0 if self.many else 1):
            if row not in done:
                old = table[row]
                new, counts = update.apply(old, search.ctx)
                outcome.modified += table.replace(row, new, collection.validate) or counts
                outcome.matched, outcome.old, outcome.new = outcome.matched + 1, old, table[row]
                done.add(row)
        if self.upsert and not outcome.matched:
            table = collection.storage.for_writing(collection.name)
            outcome.new = table.insert(update.upserted(search.ctx), collection.validate)
            outcome.upserted = True


def perform(statement: Statement) -> Outcome:
    """Does one statement. What a server reports as a write error is left in the outcome."""
    outcome = Outcome()
    try:
        with statement.collection.storage.lock:
            retry_when_unblocked(partial(statement.attempt, outcome, set()))
    except AggregationError as error:
        if error.code in _ENDS_THE_COMMAND or isinstance(error, InvalidDocumentError):
            raise
        return Outcome(error=as_write_error(error))
    return outcome


def perform_all(statements: Iterable[Statement], ordered: bool) -> Iterator[Outcome]:
    """An ordered batch stops at its first error, and so does any batch in a transaction."""
    for statement in statements:
        yield (outcome := perform(statement))
        if outcome.error and (ordered or statement.collection.storage.in_transaction):
            return


def _prepared_or_refusal(document: Document) -> Document | WriteError:
    try:
        return prepared(document)
    except WriteError as error:
        return error


def insert_all(
    collection: Stored, documents: Iterable[Document], ordered: bool
) -> tuple[list[Value], dict[int, AggregationError]]:
    """`perform_all` for inserts alone, and faster: the `_id` of each, and errors by position.

    If a document cannot be encoded, none is stored, since a driver would have sent none.
    """
    storage, ids, ready = collection.storage, [], list(map(_prepared_or_refusal, documents))
    failures: dict[int, AggregationError] = {}
    with storage.lock:
        table = None
        for position, document in enumerate(ready):
            try:
                table = storage.for_writing(collection.name) if table is None else table
                if isinstance(document, WriteError):
                    raise document
                table.add(document, collection.validate)
                ids.append(document["_id"])
            except Blocked:
                assert not isinstance(document, WriteError)
                table = None  # it may be dropped during the wait
                if refusal := perform(Insert(collection, document)).error:
                    failures[position] = refusal
                else:
                    ids.append(document["_id"])
            except WriteError as error:
                failures[position] = error
            if failures and (ordered or storage.in_transaction):
                break
    return ids, failures


def find_and_modify(
    statement: Delete | Modify, projection: Document | None, after: bool
) -> tuple[Outcome, Document | None]:
    """Does a statement, and gives a copy of its document from before or after."""
    search = statement.search()
    stages = search.projection(projection)
    if after and any(name.endswith(".$") for name in projection or ()):
        reason = "a positional projection cannot be applied to the new document"
        raise AggregationError(BAD_VALUE, reason)
    outcome = perform(statement)
    if outcome.error:
        raise outcome.error
    if (document := outcome.new if after else outcome.old) is None:
        return outcome, None
    batch: Column = ObjectColumn([document])
    for stage in stages:
        (batch,) = stage.apply(batch, search.ctx)
    return outcome, batch.exported()[0]
