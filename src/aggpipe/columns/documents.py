"""Documents that are built late: as columns, until someone needs the dicts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress
from typing import Final

from aggpipe.codegen.builder import Builder
from aggpipe.columns.base import (
    COMPUTED,
    DECODED,
    DOCUMENTS_ONLY,
    Column,
    Constant,
    ObjectColumn,
    Provenance,
    Rows,
    SelectionColumn,
)
from aggpipe.columns.typed import Numbers
from aggpipe.values.types import MISSING, Document, Missing, Value

_MAX_LAYERS: Final = 24  # of changes on top of one another, before the dicts are built
_MAX_SHAPES: Final = 256


@lru_cache(maxsize=256)
def _zipper(may_be_missing: tuple[bool, ...]) -> Callable[..., Iterator[Document]]:
    """A generator function that makes a dict from each row of some named iterables."""
    b = Builder("names, iterables")
    names, values = ([b.local() for _ in may_be_missing] for _ in range(2))
    b.line(f"{', '.join(names)}, = names")
    # Filling and copying one dict is quicker than building each.
    model = b.assign("dict.fromkeys(names)")
    fields = list(zip(names, values, may_be_missing))
    targets = [value if is_gappy else f"{model}[{name}]" for name, value, is_gappy in fields]
    with b.block(f"for {', '.join(targets)}, in zip(*iterables):"):
        document = b.assign(f"{model}.copy()")
        for name, value, _ in compress(fields, may_be_missing):
            b.line(f"if {value} is MISSING: del {document}[{name}]")
            b.line(f"else: {document}[{name}] = {value}")
        b.line(f"yield {document}")
    return b.build()


def _handy(column: Column) -> Column:
    """Making numbers anew is quicker than finding the old ones all over memory."""
    return (column.is_cached and column.is_scattered and column.view(Numbers)) or column


class _Documents(Column):
    layers = 0

    @property
    def types(self) -> frozenset[type]:
        return DOCUMENTS_ONLY


class Record(_Documents):
    """Documents made of named columns. A missing value leaves its field out."""

    def __init__(self, fields: dict[str, Column], size: int) -> None:
        self.size, self.provenance, self._cache, self.fields = size, COMPUTED, {}, fields
        for column in fields.values():
            if not column.provenance.is_canonical:
                self.provenance = DECODED

    def each(self, values: Sequence[Iterable[Value]]) -> Iterator[Document]:
        """New dicts, given the values of each field."""
        if not values:
            return ({} for _ in range(self.size))
        gaps = tuple([Missing in column.types for column in self.fields.values()])
        return _zipper(gaps)(self.fields, values)

    def lazily(self) -> Iterator[Document]:
        return self.each([_handy(column).lazily() for column in self.fields.values()])

    def raw(self) -> list[Value]:
        return list(self.lazily())

    def values(self) -> list[Value]:
        return list(self.each([column.values() for column in self.fields.values()]))

    def converted(self) -> Column:
        return Record({name: column.converted() for name, column in self.fields.items()}, self.size)

    def take(self, rows: Rows) -> Record:
        return Record({name: column.take(rows) for name, column in self.fields.items()}, len(rows))

    def _extract(self, name: str) -> Column:
        return self.fields[name] if name in self.fields else super()._extract(name)

    def compacted(self) -> Column:
        return Record({name: column.compacted() for name, column in self.fields.items()}, self.size)

    def nbytes(self) -> int:
        return sum(column.nbytes() for column in self.fields.values())


class Extended(_Documents):
    """Other documents with fields set, in place if they had them. A missing value removes one."""

    def __init__(self, base: Column, changes: Record) -> None:
        is_canonical = base.is_canonical and changes.is_canonical
        super().__init__(base.size, Provenance(is_canonical, is_cached=base.is_cached))
        self.base, self.changes, self.is_encoded = base, changes, base.is_encoded
        self.layers = getattr(base, "layers", 0) + 1

    def raw(self) -> list[Value]:
        if (record := as_record(self)) is not None:
            return record.raw()
        documents = self.base.raw()
        if not isinstance(self.base, Projected):  # whose dicts are new already
            documents = list(map(dict.copy, documents))
        for name, column in self.changes.fields.items():
            for document, value in zip(documents, column.raw()):
                if value is MISSING:
                    document.pop(name, None)
                else:
                    document[name] = value
        return documents

    def take(self, rows: Rows) -> Column:
        return Extended(self.base.take(rows), self.changes.take(rows))

    def _extract(self, name: str) -> Column:
        return (self.changes if name in self.changes.fields else self.base).field(name)

    def prefetch(self, names: Sequence[str]) -> None:
        self.base.prefetch([name for name in names if name not in self.changes.fields])

    def compacted(self) -> Column:
        if not self.base.is_borrowed:  # the old values need not stay alive
            return super().compacted()
        fields = {name: column.compacted() for name, column in self.changes.fields.items()}
        return Extended(self.base.compacted(), Record(fields, self.size))

    def nbytes(self) -> int:
        return self.base.nbytes() + self.changes.nbytes()


class Projected(_Documents):
    """Other documents with only some fields, or without them, in their own order."""

    def __init__(self, base: Column, names: frozenset[str], keep: bool) -> None:
        super().__init__(base.size, base.provenance.of_part())
        self.base, self.names, self.keep, self.is_encoded = base, names, keep, base.is_encoded
        self.layers = getattr(base, "layers", 0) + 1

    def has(self, name: str) -> bool:
        return (name in self.names) == self.keep

    def raw(self) -> list[Value]:
        if (record := as_record(self)) is not None:
            return record.raw()
        names = self.names
        if self.keep:
            return [{key: old[key] for key in old if key in names} for old in self.base.raw()]
        documents = list(map(dict.copy, self.base.raw()))
        for name in names:
            for document in documents:
                document.pop(name, None)
        return documents

    def take(self, rows: Rows) -> Column:
        return Projected(self.base.take(rows), self.names, self.keep)

    def _extract(self, name: str) -> Column:
        return self.base.field(name) if self.has(name) else Constant(MISSING, self.size)

    def prefetch(self, names: Sequence[str]) -> None:
        self.base.prefetch([name for name in names if self.has(name)])

    def compacted(self) -> Column:
        if not self.is_borrowed:
            return super().compacted()
        return Projected(self.base.compacted(), self.names, self.keep)


def as_record(documents: Column) -> Record | None:
    """The same documents as named columns, if their fields are known to come in one order."""
    if isinstance(documents, Record):
        return documents
    if isinstance(documents, Extended):
        base, changes = as_record(documents.base), documents.changes.fields
        if base is None or _lacks_places(base, changes):
            return None
        return Record(base.fields | changes, base.size)
    if not isinstance(documents, Projected):
        return None
    if (names := _known_order(documents)) is None:
        return None
    documents.base.prefetch(names)
    return Record({name: documents.base.field(name) for name in names}, documents.size)


def _known_order(documents: Projected) -> list[str] | None:
    base, names = documents.base, sorted(documents.names)
    if documents.keep and len(names) == 1:
        return names
    if (order := _common_order(base, documents.has)) is not None:
        return order
    if not (documents.keep and len(names) == 2 and base.has_objects):
        return None
    # Two fields need no order if one is never there, as when it is about to be set.
    base.prefetch(names)
    present = [name for name in names if base.field(name).types != {Missing}]
    return None if present[1:] else present


def _lacks_places(record: Record, names: Collection[str]) -> bool:
    """Whether setting these fields would add one at the end in some rows, and not in others."""
    return any(Missing in record.fields[name].types for name in names if name in record.fields)


def _shapes(documents: Column) -> set[tuple[str, ...]] | None:
    """The lists of field names that occur, unless there are too many."""
    if documents.types != DOCUMENTS_ONLY:
        return None
    shapes = set(map(tuple, documents.raw()))
    return shapes if len(shapes) <= _MAX_SHAPES else None


def _common_order(documents: Column, is_wanted: Callable[[str], bool]) -> list[str] | None:
    """Those of the fields that occur, in an order that all documents share, if that is known."""
    whole = documents.source if isinstance(documents, SelectionColumn) else documents
    is_stored = documents.is_cached and documents.is_borrowed and documents.is_canonical
    if not (is_stored and (shapes := whole.remember(_shapes))):
        return None
    orders = {tuple(filter(is_wanted, shape)) for shape in shapes}
    longest = max(orders, key=len)
    agree = all(order == tuple(filter(order.__contains__, longest)) for order in orders)
    return list(longest) if agree else None


class Annotated(_Documents):
    """Documents with metadata beside them, such as a text score."""

    metadata: Column

    def __init__(self, base: Column, metadata: Column) -> None:
        super().__init__(base.size, Provenance(base.is_canonical))
        self.base, self.metadata = base, metadata

    def raw(self) -> list[Value]:
        return self.base.raw()

    def take(self, rows: Rows) -> Column:
        return Annotated(self.base.take(rows), self.metadata.take(rows))

    def _extract(self, name: str) -> Column:
        return self.base.field(name)

    def compacted(self) -> Column:
        return Annotated(self.base.compacted(), self.metadata.compacted())

    def nbytes(self) -> int:
        return self.base.nbytes() + self.metadata.nbytes()


def annotated(documents: Column, metadata: Column | None) -> Column:
    bare = documents.base if isinstance(documents, Annotated) else documents
    return bare if metadata is None else Annotated(bare, metadata)


def _built(documents: Column) -> Column:
    return ObjectColumn(documents.raw(), documents.provenance.cached(False), DOCUMENTS_ONLY)


def _foundation(documents: Column) -> Column:
    return _built(documents) if getattr(documents, "layers", 0) >= _MAX_LAYERS else documents


def with_fields(documents: Column, fields: dict[str, Column]) -> Column:
    """The documents with these top-level fields set, as if in a copy of each dict."""
    if isinstance(documents, Annotated):
        return Annotated(with_fields(documents.base, fields), documents.metadata)
    if not fields:
        return documents
    if isinstance(documents, Record) and not _lacks_places(documents, fields):
        return Record(documents.fields | fields, documents.size)
    if isinstance(documents, Extended) and not _lacks_places(documents.changes, fields):
        return Extended(documents.base, Record(documents.changes.fields | fields, documents.size))
    return Extended(_foundation(documents), Record(fields, documents.size))


def select(documents: Column, names: Collection[str], keep: bool = True) -> Column:
    """The documents with only these top-level fields or, with `keep=False`, without them."""
    if isinstance(documents, Annotated):
        return Annotated(select(documents.base, names, keep), documents.metadata)
    if keep and not names:
        return Record({}, documents.size)
    if isinstance(documents, Record | Extended):
        own = documents.fields if isinstance(documents, Record) else documents.changes.fields
        kept = {name: column for name, column in own.items() if (name in names) == keep}
        if isinstance(documents, Record):
            return Record(kept, documents.size)
        base = select(documents.base, names, keep)
        return Extended(base, Record(kept, base.size)) if kept else base
    if isinstance(documents, Projected):
        if keep:
            return Projected(documents.base, frozenset(filter(documents.has, names)), keep)
        left = documents.names - set(names) if documents.keep else documents.names | set(names)
        return Projected(documents.base, left, documents.keep)
    return Projected(_foundation(documents), frozenset(names), keep)
