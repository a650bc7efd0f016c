"""The documents and the indexes of one collection."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, islice
from typing import Final, NamedTuple, Protocol, Self, TypeAlias
from uuid import UUID, uuid4

from aggpipe.columns.keys import identities
from aggpipe.errors import AggregationError, MissingExtraError
from aggpipe.lazy import lazy
from aggpipe.store.atomic import Arguments, all_atomically, atomically
from aggpipe.store.chunks import CHUNK_ROWS, Chunk, FrozenChunk, stored_batch
from aggpipe.store.documents import prepared, revised
from aggpipe.store.errors import WriteError
from aggpipe.store.indexes import ID_INDEX, Index
from aggpipe.store.indexing.inverted_index import InvertedIndex
from aggpipe.store.indexing.sorted_index import SortedIndex
from aggpipe.store.settings import DEFAULTS, Settings
from aggpipe.text.fields import CANNOT_CREATE_INDEX
from aggpipe.updates.splices import Splices
from aggpipe.values.types import Document, Value

MAX_INDEXES: Final = 64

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
    update: Value = None  # the operators or the pipeline that made `new`


class Holder(Protocol):
    """A transaction, as the tables that it uses know it."""

    def is_open(self) -> bool: ...

    def wait_until_ended(self) -> None: ...


class Blocked(Exception):
    """A write must wait for a transaction to end, and then start again."""

    def __init__(self, holder: Holder) -> None:
        self.holder = holder


def retry_when_unblocked(write: Callable[[*Arguments], None], *arguments: *Arguments) -> None:
    """Does a write, with the lock held, once no open transaction stands in its way."""
    while True:
        try:
            return write(*arguments)
        except Blocked as blocked:
            blocked.holder.wait_until_ended()


class Table:
    """Documents by row number, in order of insertion. They are replaced, never changed.

    Its database's lock must be held to use it.
    """

    exists = True  # or else it stands in for a collection that does not
    _inverted: InvertedIndex | None = None

    def __init__(self, database: str, name: str, settings: Settings = DEFAULTS) -> None:
        self.database, self.name, self.settings = database, name, settings
        self.chunks: dict[int, Chunk] = {}
        self.row_numbers, self.splices = count(), Splices()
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

    def items_at(self, rows: Iterable[int]) -> Iterator[tuple[int, Document]]:
        chunks = self.chunks
        return ((row, chunks[row // CHUNK_ROWS].documents[row]) for row in rows)

    def documents_at(self, rows: Iterable[int]) -> list[Document]:
        chunks = self.chunks
        return [chunks[row // CHUNK_ROWS].documents[row] for row in rows]

    def emptied(self) -> Table:
        """A new table with the same options and indexes."""
        table = type(self)(self.database, self.name, self.settings)
        table.set_indexes(index.emptied() for index in self.indexes.values())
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
        keys = list(identities(stored_batch(documents).field("_id"), index.order))
        rows = list(islice(self.row_numbers, len(keys)))
        entries = dict(zip(keys, rows))
        if len(entries) < len(keys) or not index.rows.keys().isdisjoint(entries.keys()):
            return False
        steps = [partial(index.rows.update, entries), partial(self._extend, rows, documents, sizes)]
        steps += [
            partial(each.edit_sorted, SortedIndex.extend, rows, documents)
            for each in self._sortable
        ]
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

    def replace(
        self, row: int, document: Document, validate: bool = True, update: Value = None
    ) -> bool:
        """Says whether anything changed. The document must have an `_id` equal to the old one."""
        old = self[row]
        if new := revised(old, self.size_of(row), document, self.splices):
            if validate:
                self.settings.validate(old, new[0])
            self._write(row, old, *new, update)
        return new is not None

    def rewrite(self, row: int) -> None:
        """Replaces a document with itself, which streams report and transactions conflict with."""
        self._write(row, self[row], self[row], self.size_of(row))

    def delete(self, row: int) -> None:
        self._write(row, self[row], None, 0)

    def moves(self, old: Document | None, new: Document | None) -> list[Move]:
        return [move_in(index, old, new) for index in self._unique]

    def _write(
        self, row: int, old: Document | None, new: Document | None, size: int, update: Value = None
    ) -> None:
        """Checks a change of one document, and applies it. If it is refused, nothing changes."""
        if self.users:
            self._claim([row])
        moves: list[Move] = []
        for index in self._demanding:  # in order, which decides among several errors
            before, after = index.difference(old, new, self.splices)
            if after and index.is_choosy:
                index.check(after)
            if index.unique and (before or after):
                moves.append(move := move_in(index, before, after))
                for key in move[2]:
                    if index.rows.get(key) not in (None, row):
                        raise self._duplicate(move, row)
                if self.users:
                    self._claim(keys_of(move))
        change = DocumentChange(self.database, self.name, row, old, new, size, update)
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
        for index in self._sortable:
            if index.sorted:
                versions = index.difference(change.old, change.new, self.splices)
                index.edit_sorted(SortedIndex.move, change.row, *versions)
        if self._inverted:
            self._inverted.apply(change.row, change.old, change.new)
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
        if self._inverted and not any(index.text for index in self.indexes.values()):
            self._inverted = None
        self.index_specs = [index.spec for index in self.indexes.values()]
        self._unique = [index for index in self.indexes.values() if index.unique]
        self._demanding = [i for i in self.indexes.values() if i.unique or i.is_choosy]
        self._sortable = [index for index in self.indexes.values() if index.directions]
        self.searchable_indexes = [index for index in self._sortable if not index.is_hidden]
        self.leading_fields = {index.paths[0][0] for index in self.searchable_indexes}

    def listed_indexes(self) -> list[Document]:
        """As listIndexes describes them."""
        own = self.settings.cluster and self.settings.cluster | {"clustered": True}
        return [own if own and index.is_id else index.spec for index in self.indexes.values()]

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
        index.sorted = index.sorted_over(self.items()) if index.directions else None

    def sorted_keys(self, index: Index) -> SortedIndex:
        """The keys of one of its indexes, in order. They are sorted now if they have not been."""
        if index.sorted is None:
            index.sorted = index.sorted_over(self.items())
        return index.sorted

    def inverted_index(self) -> InvertedIndex | None:
        """That of its text index, built if need be. From then on, writes keep it up to date."""
        index = next((index for index in self.indexes.values() if index.text), None)
        if index and self._inverted is None:
            with suppress(MissingExtraError):  # only a search needs the extra
                self._inverted = InvertedIndex(index.passages, self.items())
        return self._inverted

    def chunks_in_order(self) -> list[Chunk]:
        return [self.chunks[number] for number in sorted(self.chunks)]

    def snapshot(self) -> list[FrozenChunk]:
        """All documents, as they are now."""
        return [chunk.frozen() for chunk in self.chunks_in_order()]

    def picked(self, rows: list[int]) -> FrozenChunk:
        return FrozenChunk(
            rows, stored_batch(self.documents_at(rows)), sum(map(self.size_of, rows))
        )


def move_in(index: Index, old: Document | None, new: Document | None) -> Move:
    return index, index.entries(old) if old else {}, index.entries(new) if new else {}


def keys_of(move: Move) -> list[Hashable]:
    """The keys that a write touches, which no open transaction may have touched."""
    index, old, new = move
    return [(index.name, key) for key in old.keys() ^ new.keys()]
