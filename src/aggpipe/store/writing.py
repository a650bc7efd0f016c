"""Inserts, updates and deletes, one statement at a time and in batches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, TypeAlias

from aggpipe.columns.base import ObjectColumn
from aggpipe.columns.documents import annotated
from aggpipe.deadline import TIME_LIMIT_EXCEEDED, check_deadline
from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, INVALID_OPTIONS, AggregationError
from aggpipe.lazy import lazy
from aggpipe.stages.writes import parse_update_pipeline
from aggpipe.store.documents import document_of, prepared_copy, restored_copy, stamped
from aggpipe.store.errors import (
    NO_SUCH_TRANSACTION,
    WRITE_CONFLICT,
    InvalidDocumentError,
    WriteError,
    as_write_error,
)
from aggpipe.store.searching import Search
from aggpipe.store.source import Stored
from aggpipe.store.table import Table, retry_when_unblocked
from aggpipe.store.update_description import FilteredUpdate
from aggpipe.updates.forms import Operators, Replacement, Stages, Update, is_replacement
from aggpipe.updates.operators import FEATURE_NOT_ALLOWED, clause_names
from aggpipe.updates.tree import Tree, parse_array_filters
from aggpipe.values.canonical import export
from aggpipe.values.types import Document, Value, wrong_type

_ENDS_THE_COMMAND: Final = (TIME_LIMIT_EXCEEDED, WRITE_CONFLICT, NO_SUCH_TRANSACTION)

Refusals: TypeAlias = dict[int, tuple[WriteError, Document]]  # by position in a batch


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


class Insert(NamedTuple):
    collection: Stored
    document: Document

    def attempt(self, outcome: Outcome, done: set[int]) -> None:
        table = self.collection.storage.for_writing(self.collection.name)
        outcome.new, outcome.inserted = table.insert(self.document, self.collection.validate), 1


@dataclass
class Selection:
    """The documents that an update or a delete is about."""

    collection: Stored
    query: Document
    many: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)  # the keywords of its `Search`

    def __post_init__(self) -> None:
        if self.many and self.options.get("sort"):
            raise AggregationError(FAILED_TO_PARSE, "a write to many documents takes no sort")

    @lazy
    def search(self) -> Search:
        return Search(self.collection, self.query, limit=0 if self.many else 1, **self.options)

    def check(self, table: Table) -> None:
        """Refuses a write that a view or a time series does not take, also for explain."""
        if table.not_a_view().settings.series and self.options.get("sort"):
            raise AggregationError(INVALID_OPTIONS, "a write to a time series cannot have a sort")


class Delete(Selection):
    def attempt(self, outcome: Outcome, done: set[int]) -> None:
        search = self.search
        self.check(table := self.collection.table())
        for row in search.rows():
            outcome.old = table[row]
            table.delete(row)
            outcome.deleted += 1


@dataclass(kw_only=True)
class Modify(Selection):
    update: Value  # operators, a replacement or a pipeline
    upsert: bool = False
    array_filters: list[Value] = field(default_factory=list)

    def parsed(self, table: Table) -> Update:
        search, spec, replaces = self.search, self.update, is_replacement(self.update)
        if self.many and replaces:
            raise AggregationError(FAILED_TO_PARSE, "a replacement is for one document, not many")
        if self.upsert and "$expr" in clause_names(self.query):
            raise AggregationError(FEATURE_NOT_ALLOWED, "the query of an upsert cannot use $expr")
        query, scope = search.query, search.scope
        filters = parse_array_filters(self.array_filters, scope) if self.array_filters else {}
        if replaces:
            return Replacement(query, scope, stamped(spec))
        if type(spec) is dict:
            return Operators(query, scope, Tree(spec, filters, scope), table.splices)
        if type(spec) is not list:
            raise wrong_type(FAILED_TO_PARSE, "an object or a pipeline", spec, "an update")
        if filters:
            raise AggregationError(FAILED_TO_PARSE, "a pipeline update takes no array filters")
        return Stages(query, scope, parse_update_pipeline(spec, scope), search.ctx)

    def check(self, table: Table) -> None:
        super().check(table)
        if series := table.settings.series:
            series.check_update(self.search.query, self.update, self.many and not self.upsert)

    def attempt(self, outcome: Outcome, done: set[int]) -> None:
        collection, search = self.collection, self.search
        update = self.parsed(table := collection.table())
        self.check(table)
        cause = self.update
        if self.array_filters and isinstance(update, Operators):
            cause = FilteredUpdate(cause, update.tree.filters)
        for row in search.rows():
            if row not in done:
                check_deadline()
                old = table[row]
                new, counts = update.apply(old)
                is_changed = table.replace(row, new, collection.validate, cause)
                if counts and not is_changed and is_replacement(self.update):
                    table.rewrite(row)
                outcome.modified += is_changed or counts
                outcome.matched, outcome.old, outcome.new = outcome.matched + 1, old, table[row]
                done.add(row)
        if self.upsert and not outcome.matched:
            table = collection.storage.for_writing(collection.name)
            outcome.new = table.insert(update.upserted(), collection.validate)
            outcome.upserted = True


# One write. Its fields are canonical, and become the collection's own. Its `attempt` writes, with
# the lock held. After a wait that is called again, and skips the rows `done`.
Statement: TypeAlias = Insert | Delete | Modify


def perform(statement: Statement) -> Outcome:
    """Does one statement, or raises its write error."""
    outcome = Outcome()
    try:
        with statement.collection.storage.lock:
            retry_when_unblocked(statement.attempt, outcome, set())
    except AggregationError as error:
        raise as_write_error(error) from None
    return outcome


def perform_all(statements: Iterable[Statement], ordered: bool) -> list[Outcome]:
    """An ordered batch stops at its first error, and so does any batch in a transaction."""
    outcomes = []
    for statement in statements:
        try:
            outcomes.append(perform(statement))
        except AggregationError as error:
            if error.code in _ENDS_THE_COMMAND or isinstance(error, InvalidDocumentError):
                raise
            outcomes.append(Outcome(error=error))
            if ordered or statement.collection.storage.in_transaction:
                break
    return outcomes


def insert_all(
    collection: Stored, given: Iterable[object], ordered: bool, restores: bool = False
) -> tuple[list[Value], Refusals]:
    """Stores copies of mappings, faster than `perform_all`: each `_id`, and the refusals.

    If a document cannot be encoded, none is stored, since a driver would have sent none.
    """
    storage, documents, sizes, unfit = collection.storage, [], list[int](), {}
    for mapping in given:
        try:
            document, size = restored_copy(mapping) if restores else prepared_copy(mapping)
        except WriteError as error:
            document, size, unfit[len(sizes)] = document_of(mapping, "a document"), 0, error
        documents.append(document)
        sizes.append(size)

    def add(position: int) -> None:
        table = storage.for_writing(collection.name)  # as on the server, even if it stays empty
        if position in unfit:
            raise unfit[position]
        table.add(documents[position], sizes[position], collection.validate)

    ids: list[Value] = []
    refusals: Refusals = {}
    with storage.lock:
        may_all_fit = documents and not unfit and not collection.view()
        if may_all_fit and storage.for_writing(collection.name).add_together(documents, sizes):
            return [document["_id"] for document in documents], refusals
        for position, document in enumerate(documents):
            try:
                retry_when_unblocked(add, position)
                ids.append(document["_id"])
            except WriteError as error:
                refusals[position] = error, document
                if ordered or storage.in_transaction:
                    break
    return ids, refusals


def find_and_modify(
    statement: Delete | Modify, projection: Document | None, after: bool
) -> tuple[Outcome, Document | None]:
    """Does a statement, and gives a copy of its document from before or after."""
    search = statement.search
    stages = search.projection(projection)
    if after and any(name.endswith(".$") for name in projection or ()):
        reason = "a positional projection cannot be applied to the new document"
        raise AggregationError(BAD_VALUE, reason)
    outcome = perform(statement)
    if (document := outcome.new if after else outcome.old) is None:
        return outcome, None
    batch = annotated(ObjectColumn([document]), search.metadata)
    for stage in stages:
        (batch,) = stage.apply(batch, search.ctx)
    return outcome, export(batch.raw()[0])
