"""The documents of one collection, in chunks that keep their columns until a write changes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Final

from bson import ObjectId, Regex

from aggpipe.columns.base import DOCUMENTS_ONLY, Objects
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env, Frame
from aggpipe.query.predicates import Predicate, all_of
from aggpipe.store.errors import InvalidDocumentError, WriteError
from aggpipe.store.indexes import Index, equalities
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.order import BINARY, Order
from aggpipe.values.types import Document, brief, describe

CHUNK_ROWS: Final = 32768
_ID_INDEX: Final = {"key": {"_id": 1}, "name": "_id_"}


def storable(document: Document) -> Document:
    """A canonical document with an `_id` in front, or the error that storing it would give."""
    if next(iter(document), None) != "_id":
        document = {"_id": document["_id"] if "_id" in document else ObjectId(), **document}
    identifier = document["_id"]
    if type(identifier) in (list, Regex):
        raise WriteError(53, f"an _id may not be {describe(identifier)}")
    if type(identifier) is dict and any(
        name[:1] == "$" for name in identifier.keys() - {"$ref", "$id", "$db"}
    ):
        raise WriteError(
            52, f"an _id may not hold a field that starts with '$': {brief(identifier)}"
        )
    try:
        size = len(to_bson(document))
    except AggregationError as error:
        raise InvalidDocumentError(error.code or 0, error.reason) from None
    if size > MAX_DOCUMENT_BYTES:
        raise WriteError(10334, f"the document takes {size:,} bytes, but the limit is 16 MB")
    return document


def stored_batch(documents: list[Document], resident: bool = False) -> Objects:
    return Objects(documents, borrowed=True, resident=resident, types=DOCUMENTS_ONLY)


class _Chunk:
    def __init__(self) -> None:
        self.documents: dict[int, Document] = {}
        self._frozen: tuple[list[int], Objects] | None = None

    def set(self, row: int, document: Document | None) -> None:
        self._frozen = None
        if document is None:
            del self.documents[row]
        else:
            self.documents[row] = document

    def frozen(self) -> tuple[list[int], Objects]:
        """Its rows and documents as they are now. Later writes do not change these."""
        if self._frozen is None:
            batch = stored_batch(list(self.documents.values()), resident=True)
            self._frozen = list(self.documents), batch
        return self._frozen


class Table:
    """Documents by row number, in order of insertion. They are replaced, never changed.

    Its database's lock must be held to use it.
    """

    def __init__(self) -> None:
        self._chunks: dict[int, _Chunk] = {}
        self._row_numbers = count()
        self.indexes = {"_id_": Index(_ID_INDEX)}

    def __len__(self) -> int:
        return len(self.indexes["_id_"].rows)

    def __getitem__(self, row: int) -> Document:
        return self._chunks[row // CHUNK_ROWS].documents[row]

    def items(self) -> Iterator[tuple[int, Document]]:
        for chunk in self._chunks.values():
            yield from chunk.documents.items()

    def emptied(self) -> Table:
        """A new table with the same indexes."""
        table = Table()
        table.indexes = {name: Index(index.spec) for name, index in self.indexes.items()}
        return table

    def insert(self, document: Document) -> Document:
        """Stores a canonical document, which becomes the table's own, and returns it as stored."""
        document = storable(document)
        self._write(next(self._row_numbers), None, document)
        return document

    def replace(self, row: int, document: Document) -> bool:
        """Keeps the old `_id`, and says whether anything changed."""
        old = self[row]
        document = storable(document if "_id" in document else {"_id": old["_id"], **document})
        if not BINARY.equal(old["_id"], document["_id"]):
            raise WriteError(66, f"the _id {brief(old['_id'])} may not be changed")
        if changed := to_bson(old) != to_bson(document):
            self._write(row, old, document)
        return changed

    def delete(self, row: int) -> None:
        self._write(row, self[row], None)

    def _write(self, row: int, old: Document | None, new: Document | None) -> None:
        """The one place where a document changes. If it fails, nothing has."""
        unique = [(ix, ix.entries(new) if new else {}) for ix in self.indexes.values() if ix.unique]
        for index, entries in unique:
            for key, values in entries.items():
                if index.rows.get(key, row) != row:
                    raise index.duplicate(values)
        for index, entries in unique:
            for key in index.entries(old) if old else ():
                del index.rows[key]
            index.rows.update(dict.fromkeys(entries, row))
        number = row // CHUNK_ROWS
        chunk = self._chunks.get(number) or self._chunks.setdefault(number, _Chunk())
        chunk.set(row, new)
        if not chunk.documents:
            del self._chunks[number]

    def add_index(self, index: Index) -> str:
        """Builds an index, unless the same one is there, and returns its name."""
        for other in self.indexes.values():
            same_key = list(other.key.items()) == list(index.key.items())
            if same_key and (other.spec == index.spec or other.name == "_id_"):
                return index.name
            if other.name == index.name:
                raise AggregationError(86, f"a different index is already named {index.name!r}")
            if same_key and other.spec | {"name": index.name} == index.spec:
                raise AggregationError(85, f"this index already exists, as {other.name!r}")
        for row, document in self.items() if index.unique else ():
            for key, values in index.entries(document).items():
                if index.rows.setdefault(key, row) != row:
                    raise index.duplicate(values)
        self.indexes[index.name] = index
        return index.name

    def snapshot(
        self, clauses: Sequence[Predicate] = (), order: Order = BINARY
    ) -> list[tuple[list[int], Objects]]:
        """Row numbers and batches of all documents, or of fewer if an index rules some out."""
        choices = equalities(clauses)
        for index in self.indexes.values() if choices else ():
            if (rows := index.candidates(choices, order)) is not None:
                return [(rows, stored_batch([self[row] for row in rows]))]
        return [chunk.frozen() for chunk in self._chunks.values()]

    def find(self, clauses: Sequence[Predicate], order: Order, env: Env) -> Iterator[int]:
        """The rows that matched when the search began."""
        predicate = all_of(clauses)
        for rows, batch in self.snapshot(clauses, order):
            for position in predicate.matching_rows(Frame(batch, env)).tolist():
                yield rows[position]
