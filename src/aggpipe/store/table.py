"""The documents and the indexes of one collection."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count
from typing import Final, NamedTuple, Protocol, Self, TypeAlias, TypeVar
from uuid import UUID, uuid4

from bson import ObjectId, Regex, Timestamp

from aggpipe.errors import OVERFLOW, AggregationError
from aggpipe.expressions.env import Env, Frame
from aggpipe.lazy import lazy
from aggpipe.query.predicates import Predicate, all_of
from aggpipe.store.chunks import CHUNK_ROWS, Chunk, Rows, stored_batch
from aggpipe.store.errors import TOO_LARGE, InvalidDocumentError, WriteError
from aggpipe.store.indexes import CANNOT_CREATE_INDEX, ID_INDEX, Index, equalities
from aggpipe.store.settings import DEFAULTS, Settings
from aggpipe.updates.operators import next_timestamp
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.order import BINARY, Order
from aggpipe.values.types import Document, Value, brief, describe

MAX_INDEXES: Final = 64
MAX_STORED_DEPTH: Final = 180
_LEVEL_BYTES: Final = 7  # the least that one level of nesting takes
_NO_TIME: Final = Timestamp(0, 0)
_NO_TIME_BYTES: Final = bytes(9)  # the end of its name, and its value

T = TypeVar("T")
# The keys that a unique index holds for a document, before and after a write.
Move: TypeAlias = tuple[Index, Mapping[Hashable, object], Mapping[Hashable, Sequence[Value]]]


class DocumentChange(NamedTuple):
    """A committed insert (no `old`), update or delete (no `new`). Neither may be modified."""

    database: str
    collection: str
    row: int
    old: Document | None
    new: Document | None


class Holder(Protocol):
    """A transaction, as the tables that it uses know it."""

    def is_open(self) -> bool: ...

    def wait_until_ended(self) -> None: ...


class Blocked(Exception):
    """A write must wait for a transaction to end, and then start again."""

    def __init__(self, holder: Holder) -> None:
        self.holder = holder


def retry_when_unblocked(write: Callable[[], T]) -> T:
    """Does a write, with the lock held, once no open transaction stands in its way."""
    while True:
        try:
            return write()
        except Blocked as blocked:
            blocked.holder.wait_until_ended()


def _check_id(identifier: Value) -> None:
    if type(identifier) is not dict:
        raise WriteError(53, f"an _id may not be {describe(identifier)}")
    for level in _levels(identifier):
        names = {name for part in level if type(part) is dict for name in part}
        if any(name[:1] == "$" for name in names - {"$ref", "$id", "$db"}):
            reason = f"an _id may not hold a field that starts with '$': {brief(identifier)}"
            raise WriteError(52, reason)


def _levels(document: Document) -> Iterator[list[Value]]:
    """The documents and arrays that are not empty, at each depth in turn."""
    level: list[Value] = [document]
    while level:
        yield level
        children = chain.from_iterable([v.values() if type(v) is dict else v for v in level])
        level = [v for v in children if (type(v) is dict or type(v) is list) and v]


def _check_depth(document: Document) -> None:
    if sum(1 for _ in _levels(document)) > MAX_STORED_DEPTH:
        raise WriteError(
            OVERFLOW, f"a stored document may be {MAX_STORED_DEPTH} levels deep at most"
        )


def storable(document: Document) -> tuple[Document, bytes]:
    """A canonical document with an `_id` in front, and its BSON; or the error of storing it."""
    if next(iter(document), None) != "_id":
        document = {"_id": document["_id"] if "_id" in document else ObjectId(), **document}
    if type(document["_id"]) in (list, Regex, dict):
        _check_id(document["_id"])
    try:
        data = to_bson(document)
    except AggregationError as error:
        raise InvalidDocumentError(error.code or 0, error.reason) from None
    if len(data) > MAX_STORED_DEPTH * _LEVEL_BYTES:
        if len(data) > MAX_DOCUMENT_BYTES:
            reason = f"the document takes {len(data):,} bytes, but the limit is 16 MB"
            raise WriteError(TOO_LARGE, reason)
        if data.count(3) + data.count(4) >= MAX_STORED_DEPTH:  # the tags of object and array
            _check_depth(document)
    return document, data


def stamped(document: Document) -> Document:
    """With the current time in each top-level field, but `_id`, that holds an empty timestamp."""
    empty = [
        k for k, v in document.items() if type(v) is Timestamp and v == _NO_TIME and k != "_id"
    ]
    return document | {name: next_timestamp() for name in empty} if empty else document


def prepared(document: Document) -> Document:
    """A canonical document as an insert stores it, in whatever table."""
    document, data = storable(document)
    return stamped(document) if _NO_TIME_BYTES in data else document


class Table:
    """Documents by row number, in order of insertion. They are replaced, never changed.

    Its database's lock must be held to use it.
    """

    def __init__(self, database: str, name: str, settings: Settings = DEFAULTS) -> None:
        self.database, self.name, self.settings = database, name, settings
        self.chunks: dict[int, Chunk] = {}
        self.row_numbers = count()
        # None until the table is part of a database.
        self.listeners: Sequence[Callable[[DocumentChange], None]] = ()
        self.users: set[Holder] = set()  # the open transactions that have read or written it
        self.claims: dict[Hashable, Holder] = {}  # the rows and unique keys they have written
        self.set_indexes([Index({"key": {"_id": 1}, "name": ID_INDEX}, settings.order)])

    @lazy
    def uuid(self) -> UUID:
        return uuid4()

    @property
    def namespace(self) -> str:
        return f"{self.database}.{self.name}"

    def not_a_view(self) -> Self:
        """Itself, for what cannot be done to a view."""
        if self.settings.view_on:
            raise WriteError(166, f"{self.namespace} is a view, not a collection")
        return self

    def __len__(self) -> int:
        return len(self.indexes[ID_INDEX].rows)

    def __getitem__(self, row: int) -> Document:
        return self.chunks[row // CHUNK_ROWS].documents[row]

    def row_of(self, identifier: Value) -> int:
        index = self.indexes[ID_INDEX]
        return index.rows[index.order.identity(identifier)]

    def items(self) -> Iterator[tuple[int, Document]]:
        for rows, batch in self.snapshot():
            yield from zip(rows, batch.raw())

    def emptied(self) -> Table:
        """A new table with the same options and indexes."""
        table = Table(self.database, self.name, self.settings)
        table.set_indexes(index.with_rows({}) for index in self.indexes.values())
        return table

    def insert(self, document: Document, validate: bool = True) -> Document:
        """Stores a canonical document, which becomes the table's own, and returns it as stored."""
        self.add(document := prepared(document), validate)
        return document

    def add(self, document: Document, validate: bool) -> None:
        """The same for one that is `prepared`."""
        if validate:
            self.settings.validate(None, document)
        self._write(next(self.row_numbers), None, document)

    def replace(self, row: int, document: Document, validate: bool = True) -> bool:
        """Says whether anything changed. The document must have an `_id` equal to the old one."""
        old, (document, data) = self[row], storable(document)
        if changed := to_bson(old) != data:
            if validate:
                self.settings.validate(old, document)
            self._write(row, old, document)
        return changed

    def delete(self, row: int) -> None:
        self._write(row, self[row], None)

    def moves(self, old: Document | None, new: Document | None) -> list[Move]:
        return [move_in(index, old, new) for index in self._unique]

    def _write(self, row: int, old: Document | None, new: Document | None) -> None:
        """The one place where a document changes. If it fails, nothing has."""
        if self.users:
            self._claim([row])
        moves: list[Move] = []
        for index in self._demanding:  # in order, which decides among several errors
            if new and index.is_choosy:
                index.check(new)
            if index.unique:
                moves.append(move := move_in(index, old, new))
                taken = [v for key, v in move[2].items() if index.rows.get(key) not in (None, row)]
                if taken:
                    raise index.duplicate(self.namespace, taken)
                if self.users:
                    self._claim(keys_of(move))
        for index, before, entries in moves:
            for key in before:
                del index.rows[key]
            for key in entries:
                index.rows[key] = row
        self._store(row, new)
        for listener in tuple(self.listeners):  # one may leave meanwhile
            listener(DocumentChange(self.database, self.name, row, old, new))

    def _claim(self, claims: list[Hashable]) -> None:
        for claim in claims:
            if claim in self.claims:
                raise Blocked(self.claims[claim])

    def _store(self, row: int, document: Document | None) -> None:
        number = row // CHUNK_ROWS
        chunk = self.chunks.get(number) or self.chunks.setdefault(number, Chunk())
        chunk.set(row, document)
        if not chunk.documents:
            del self.chunks[number]

    def set_indexes(self, indexes: Iterable[Index]) -> None:
        """They must be built already."""
        self.indexes = {index.name: index for index in indexes}
        self._unique = [index for index in self.indexes.values() if index.unique]
        self._demanding = [i for i in self.indexes.values() if i.unique or i.is_choosy]

    def lacks(self, indexes: Iterable[Index]) -> list[Index]:
        """Those of the indexes that it does not have. Refuses any that clash."""
        known = list(self.indexes.values())
        for index in indexes:
            if not any(map(index.repeats, sorted(known, key=lambda i: i.name != index.name))):
                known.append(index)
        if len(known) > MAX_INDEXES:
            reason = f"a collection may have at most {MAX_INDEXES} indexes"
            raise AggregationError(CANNOT_CREATE_INDEX, reason)
        return known[len(self.indexes) :]

    def add_indexes(self, indexes: Iterable[Index]) -> None:
        """Builds those that it lacks: all of them, or none."""
        added = self.lacks(indexes)
        for index in added:
            self._build(index)
        self.set_indexes([*self.indexes.values(), *added])

    def _build(self, index: Index) -> None:
        duplicates = []
        for row, document in self.items() if index.unique or index.is_choosy else ():
            index.check(document)
            for key, values in index.entries(document).items() if index.unique else ():
                if index.rows.setdefault(key, row) != row:
                    duplicates.append(values)
        if duplicates:
            raise index.duplicate(self.namespace, duplicates)

    def snapshot(self, clauses: Sequence[Predicate] = (), order: Order = BINARY) -> list[Rows]:
        """Row numbers and batches of all documents, or of fewer if an index rules some out."""
        choices = equalities(clauses)
        for index in self._unique if choices else ():
            if (rows := index.candidates(choices, order)) is not None:
                return [(rows, stored_batch([self[row] for row in rows]))]
        return self._everything()

    def _everything(self) -> list[Rows]:
        return [self.chunks[number].frozen() for number in sorted(self.chunks)]

    def find(self, clauses: Sequence[Predicate], order: Order, env: Env) -> Iterator[int]:
        """The rows that matched when the search began."""
        predicate = all_of(clauses)
        for rows, batch in self.snapshot(clauses, order):
            if predicate.can_raise:  # a later document's error must not stop an earlier write
                yield from (row for row, d in zip(rows, batch.raw()) if predicate.test(d, env))
            else:
                yield from map(
                    rows.__getitem__, predicate.matching_rows(Frame(batch, env)).tolist()
                )


def move_in(index: Index, old: Document | None, new: Document | None) -> Move:
    return index, index.entries(old) if old else {}, index.entries(new) if new else {}


def keys_of(move: Move) -> list[Hashable]:
    """The keys that a write touches, which no open transaction may have touched."""
    index, old, new = move
    return [(index.name, key) for key in old.keys() ^ new.keys()]
