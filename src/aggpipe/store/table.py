"""The documents and the indexes of one collection."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, count, islice
from typing import Final, NamedTuple, Protocol, Self, TypeAlias, TypeVar
from uuid import UUID, uuid4

from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env, Frame
from aggpipe.lazy import lazy
from aggpipe.query.predicates import Predicate, all_of
from aggpipe.store.atomic import all_atomically, atomically
from aggpipe.store.chunks import CHUNK_ROWS, Chunk, FrozenChunk, stored_batch
from aggpipe.store.documents import prepared, storable
from aggpipe.store.errors import WriteError
from aggpipe.store.indexes import CANNOT_CREATE_INDEX, ID_INDEX, Index, equalities
from aggpipe.store.settings import DEFAULTS, Settings
from aggpipe.values.encoding import to_bson
from aggpipe.values.order import BINARY, Order
from aggpipe.values.types import Document, Value

MAX_INDEXES: Final = 64
_LEADING_ROWS: Final = 32  # tried one by one, before a search for a few scans whole chunks
_MANY_ROWS: Final = 512  # fewer are scanned in no more time than that takes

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
    size: int  # of `new` as BSON, or 0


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

    def size_of(self, row: int) -> int:
        """The bytes of one document, as BSON."""
        return self.chunks[row // CHUNK_ROWS].sizes[row]

    @property
    def total_bytes(self) -> int:
        """The bytes of all committed documents, as BSON."""
        return sum(chunk.total_bytes for chunk in self.chunks.values())

    def row_of(self, identifier: Value) -> int:
        index = self.indexes[ID_INDEX]
        return index.rows[index.order.identity(identifier)]

    def items(self) -> Iterator[tuple[int, Document]]:
        for chunk in self.snapshot():
            yield from zip(chunk.rows, chunk.batch.raw())

    def emptied(self) -> Table:
        """A new table with the same options and indexes."""
        table = Table(self.database, self.name, self.settings)
        table.set_indexes(index.with_rows({}) for index in self.indexes.values())
        return table

    def insert(self, document: Document, validate: bool = True) -> Document:
        """Stores a canonical document, which becomes the table's own, and returns it as stored."""
        document, size = prepared(document)
        self.add(document, size, validate)
        return document

    def add(self, document: Document, size: int, validate: bool) -> None:
        """The same for one that is `prepared`."""
        if validate:
            self.settings.validate(None, document)
        row = next(self.row_numbers)
        if not self.users and len(self._demanding) == 1:  # the usual case, in fewer steps
            index = self._demanding[0]
            if (key := index.order.identity(document["_id"])) not in index.rows:
                change = DocumentChange(self.database, self.name, row, None, document, size)
                return atomically(self.apply, change, [(index, {}, {key: ()})])
        return self._write(row, None, document, size)

    def add_together(self, documents: list[Document], sizes: list[int]) -> bool:
        """Adds them all if only an `_id` could be refused, and none is. Otherwise it adds none."""
        if self.users or len(self._demanding) > 1 or self.settings.checks_writes:
            return False
        index = self.indexes[ID_INDEX]
        keys = [index.order.identity(document["_id"]) for document in documents]
        rows = list(islice(self.row_numbers, len(keys)))
        entries = dict(zip(keys, rows))
        if len(entries) < len(keys) or not index.rows.keys().isdisjoint(entries.keys()):
            return False
        steps = [partial(index.rows.update, entries), partial(self._extend, rows, documents, sizes)]
        steps += [
            partial(self._notify, DocumentChange(self.database, self.name, row, None, new, size))
            for row, new, size in (zip(rows, documents, sizes) if self.listeners else ())
        ]
        all_atomically(steps)
        return True

    def _extend(self, rows: list[int], documents: list[Document], sizes: list[int]) -> None:
        start = 0
        while start < len(rows):
            number, place = divmod(rows[start], CHUNK_ROWS)
            part = slice(start, start := start + CHUNK_ROWS - place)
            chunk = self.chunks.setdefault(number, Chunk())
            chunk.extend(rows[part], documents[part], sizes[part])

    def replace(self, row: int, document: Document, validate: bool = True) -> bool:
        """Says whether anything changed. The document must have an `_id` equal to the old one."""
        old, (document, data) = self[row], storable(document)
        if changed := len(data) != self.size_of(row) or data != to_bson(old):
            if validate:
                self.settings.validate(old, document)
            self._write(row, old, document, len(data))
        return changed

    def delete(self, row: int) -> None:
        self._write(row, self[row], None, 0)

    def moves(self, old: Document | None, new: Document | None) -> list[Move]:
        return [move_in(index, old, new) for index in self._unique]

    def _write(self, row: int, old: Document | None, new: Document | None, size: int) -> None:
        """Checks a change of one document, and applies it. If it is refused, nothing changes."""
        if self.users:
            self._claim([row])
        moves: list[Move] = []
        for index in self._demanding:  # in order, which decides among several errors
            if new and index.is_choosy:
                index.check(new)
            if index.unique and not (index.is_id and old and new):  # an `_id` never changes
                moves.append(move := move_in(index, old, new))
                for key in move[2]:
                    if index.rows.get(key) not in (None, row):
                        raise self._duplicate(move, row)
                if self.users:
                    self._claim(keys_of(move))
        change = DocumentChange(self.database, self.name, row, old, new, size)
        atomically(self.apply, change, moves)

    def _duplicate(self, move: Move, row: int) -> WriteError:
        index, _, entries = move
        taken = [v for key, v in entries.items() if index.rows.get(key) not in (None, row)]
        return index.duplicate(self.namespace, taken)

    def apply(self, change: DocumentChange, moves: Iterable[Move]) -> None:
        """Makes a change that has been checked, with its `moves`. Doing so twice does no harm."""
        for index, before, entries in moves:
            for key in before:
                index.rows.pop(key, None)
            for key in entries:
                index.rows[key] = change.row
        self._store(change)
        if self.listeners:
            self._notify(change)

    def _notify(self, change: DocumentChange) -> None:
        for listener in tuple(self.listeners):  # one may leave meanwhile
            listener(change)

    def _claim(self, claims: list[Hashable]) -> None:
        for claim in claims:
            if claim in self.claims:
                raise Blocked(self.claims[claim])

    def _store(self, change: DocumentChange) -> None:
        number = change.row // CHUNK_ROWS
        chunk = self.chunks.get(number) or self.chunks.setdefault(number, Chunk())
        chunk.set(change.row, change.new, change.size)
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

    def built(self, indexes: Iterable[Index]) -> list[Index]:
        """Its own indexes and those that it lacks, built, for `set_indexes`."""
        added = self.lacks(indexes)
        for index in added:
            self._build(index)
        return [*self.indexes.values(), *added]

    def _build(self, index: Index) -> None:
        duplicates = []
        for row, document in self.items() if index.unique or index.is_choosy else ():
            index.check(document)
            for key, values in index.entries(document).items() if index.unique else ():
                if index.rows.setdefault(key, row) != row:
                    duplicates.append(values)
        if duplicates:
            raise index.duplicate(self.namespace, duplicates)

    def snapshot(
        self, clauses: Sequence[Predicate] = (), order: Order = BINARY, enough: int = 0
    ) -> list[FrozenChunk]:
        """All documents, or fewer if an index rules some out or `enough` of the first match."""
        choices = equalities(clauses)
        for index in self._unique if choices else ():
            if (rows := index.candidates(choices, order)) is not None:
                return [self._picked(rows)]
        if 0 < enough <= _LEADING_ROWS and (rows := self._leading(all_of(clauses), enough)):
            return [self._picked(rows)]
        return self._everything()

    def _leading(self, predicate: Predicate, enough: int) -> list[int] | None:
        """The first matches, if they come early. Taking from a queue then rebuilds no columns."""
        if len(self) < _MANY_ROWS or all(chunk.is_frozen for chunk in self.chunks.values()):
            return None
        if predicate.can_raise or predicate.variables or not predicate.pure:
            return None
        chunks = (self.chunks[number].in_order().items() for number in sorted(self.chunks))
        leading, env = islice(chain.from_iterable(chunks), _LEADING_ROWS), Env()
        rows = list(islice((row for row, d in leading if predicate.value(d, env)), enough))
        return rows if len(rows) == enough else None

    def _picked(self, rows: list[int]) -> FrozenChunk:
        batch, sizes = stored_batch([self[row] for row in rows]), list(map(self.size_of, rows))
        return FrozenChunk(rows, batch, sum(sizes), max(sizes) if sizes else 0)

    def _everything(self) -> list[FrozenChunk]:
        return [self.chunks[number].frozen() for number in sorted(self.chunks)]

    def find(
        self, clauses: Sequence[Predicate], order: Order, env: Env, enough: int = 0
    ) -> Iterator[int]:
        """The rows that matched when the search began: all, or at least `enough` if there are."""
        predicate = all_of(clauses)
        for rows, batch, *_ in self.snapshot(clauses, order, enough):
            if predicate.can_raise:  # a later document's error must not stop an earlier write
                yield from (row for row, d in zip(rows, batch.raw()) if predicate.value(d, env))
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
