"""Documents that are built late: as columns, until someone needs the dicts."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import repeat
from typing import Final

from aggpipe.columns.base import (
    DOCUMENTS_ONLY,
    Column,
    Constant,
    ObjectColumn,
    Rows,
    SelectionColumn,
    is_stretch,
)
from aggpipe.columns.typed import Dates, Numbers
from aggpipe.values.canonical import as_reference, exported
from aggpipe.values.size import POINTER
from aggpipe.values.types import MISSING, Document, Missing, Value

_MAX_LAYERS: Final = 24  # of changes on top of one another, before the dicts are built
_MAX_CARRIED: Final = 8
_MANY_ROWS: Final = 256
_MAX_SHAPES: Final = 256


def _fill(documents: list[Document], name: str, column: Column, values: list[Value]) -> None:
    if column.types == {Missing}:
        for document in documents:
            document.pop(name, None)
        return
    for document, value in zip(documents, values):
        document[name] = value
    if Missing in column.types:
        for document, value in zip(documents, values):
            if value is MISSING:
                del document[name]


def _handy(column: Column) -> Column:
    """Making numbers anew is quicker than finding the old ones all over memory."""
    scattered = (
        isinstance(column, SelectionColumn) and column.is_cached and not is_stretch(column.rows)
    )
    return (scattered and column.view(Numbers)) or column


class _Documents(Column):
    layers = 0

    @property
    def types(self) -> frozenset[type]:
        return DOCUMENTS_ONLY


class Record(_Documents):
    """Documents made of named columns. A missing value leaves its field out."""

    def __init__(self, fields: dict[str, Column], size: int) -> None:
        super().__init__(size)
        self.fields = fields
        self.is_canonical = all(column.is_canonical for column in fields.values())

    def _build(self, values: Sequence[list[Value]]) -> list[Document]:
        documents = list(map(dict.copy, repeat(dict.fromkeys(self.fields), self.size)))
        for (name, column), items in zip(self.fields.items(), values):
            _fill(documents, name, column, items)
        return documents

    def raw(self) -> list[Value]:
        return self._build([column.raw() for column in self.fields.values()])

    def values(self) -> list[Value]:
        return self._build([column.values() for column in self.fields.values()])

    def exported(self, depth: int = 1) -> list[Value]:
        documents = self._build([_handy(part).exported(depth + 1) for part in self.fields.values()])
        is_reference = depth > 1 and "$ref" in self.fields
        return list(map(as_reference, documents)) if is_reference else documents

    def take(self, rows: Rows) -> Column:
        return Record({name: column.take(rows) for name, column in self.fields.items()}, len(rows))

    def _extract(self, name: str) -> Column:
        return self.fields[name] if name in self.fields else super()._extract(name)

    def compacted(self) -> Column:
        return Record({name: column.compacted() for name, column in self.fields.items()}, self.size)

    def nbytes(self) -> int:
        return sum(column.nbytes() for column in self.fields.values())


class Extended(_Documents):
    """Other documents with fields set, in place if they had them. A missing value removes one."""

    def __init__(self, base: Column, changes: Record, in_place: Collection[str] = ()) -> None:
        """A missing value keeps its field's place for a later change, unless it is `in_place`."""
        super().__init__(base.size)
        self.base, self.changes, self.in_place = base, changes, frozenset(in_place)
        self.is_canonical, self.is_cached = (
            base.is_canonical and changes.is_canonical,
            base.is_cached,
        )
        self.layers = getattr(base, "layers", 0) + 1

    @property
    def has_additions(self) -> bool:
        return not self.in_place.issuperset(self.changes.fields)

    def _as_record(self) -> Record | None:
        base = self.base.as_record() if isinstance(self.base, Projected) else None
        return None if base is None else Record(base.fields | self.changes.fields, self.size)

    def raw(self) -> list[Value]:
        if (record := self._as_record()) is not None:
            return record.raw()
        documents = list(map(dict.copy, self.base.raw()))
        for name, column in self.changes.fields.items():
            _fill(documents, name, column, column.raw())
        return documents

    def exported(self, depth: int = 1) -> list[Value]:
        record = self._as_record()
        return exported(self.raw(), depth, own=True) if record is None else record.exported(depth)

    def take(self, rows: Rows) -> Column:
        fields = {name: column.take(rows) for name, column in self.changes.fields.items()}
        return Extended(self.base.take(rows), Record(fields, len(rows)), self.in_place)

    def _extract(self, name: str) -> Column:
        return (self.changes if name in self.changes.fields else self.base).field(name)

    def prefetch(self, names: Sequence[str]) -> None:
        self.base.prefetch([name for name in names if name not in self.changes.fields])

    def compacted(self) -> Column:
        keeps_places = any(Missing in column.types for column in self.changes.fields.values())
        if not (self.base.is_borrowed or keeps_places):  # the old values need not stay alive
            return super().compacted()
        fields = {name: column.compacted() for name, column in self.changes.fields.items()}
        return Extended(self.base.compacted(), Record(fields, self.size), self.in_place)

    def nbytes(self) -> int:
        return self.base.nbytes() + self.changes.nbytes()


class Projected(_Documents):
    """Other documents with only some fields, or without them, in their own order."""

    def __init__(self, base: Column, names: frozenset[str], keep: bool) -> None:
        super().__init__(base.size)
        self.base, self.names, self.keep = base, names, keep
        self.is_canonical, self.is_borrowed, self.is_cached = (
            base.is_canonical,
            base.is_borrowed,
            base.is_cached,
        )
        self.layers = getattr(base, "layers", 0) + 1

    def has(self, name: str) -> bool:
        return (name in self.names) == self.keep

    def as_record(self) -> Record | None:
        """The same documents as columns, if no field order has to be looked up."""
        if not self.keep:
            return None
        names = list(self.names) if len(self.names) < 2 else _common_order(self.base, self.names)
        if names is None:
            return None
        self.base.prefetch(names)
        return Record({name: self.base.field(name) for name in names}, self.size)

    def raw(self) -> list[Value]:
        names = self.names
        if not self.keep:
            documents = list(map(dict.copy, self.base.raw()))
            for name in names:
                for document in documents:
                    document.pop(name, None)
            return documents
        if len(names) < 2 and (record := self.as_record()) is not None:
            return record.raw()
        return [{key: old[key] for key in old if key in names} for old in self.base.raw()]

    def exported(self, depth: int = 1) -> list[Value]:
        record = self.as_record()
        return exported(self.raw(), depth, own=True) if record is None else record.exported(depth)

    def take(self, rows: Rows) -> Column:
        return Projected(self.base.take(rows), self.names, self.keep)

    def _extract(self, name: str) -> Column:
        return self.base.field(name) if self.has(name) else Constant(MISSING, self.size)

    def prefetch(self, names: Sequence[str]) -> None:
        self.base.prefetch([name for name in names if self.has(name)])

    def compacted(self) -> Column:
        if not self.is_borrowed:
            return super().compacted()
        base = self.base.compacted()
        # Reading the fields now is cheap. Later the documents are cold, and perhaps out of order.
        self.prefetch(self._carried)
        for name in self._carried:
            field = self.field(name)
            typed = field.view(Dates if field.has_cached(Dates) else Numbers)
            base.keep_field(name, (typed or field).compacted())
        return Projected(base, self.names, self.keep)

    @property
    def _carried(self) -> list[str]:
        few = self.keep and len(self.names) <= _MAX_CARRIED and self.size >= _MANY_ROWS
        return list(self.names) if few and not self.is_cached else []

    def nbytes(self) -> int:
        carried = POINTER * self.size * len(self._carried) if self.is_borrowed else 0
        return super().nbytes() + carried


def _shapes(documents: Column) -> set[tuple[str, ...]] | None:
    """The lists of field names that occur, unless there are too many."""
    if documents.types != DOCUMENTS_ONLY:
        return None
    shapes = set(map(tuple, documents.raw()))
    return shapes if len(shapes) <= _MAX_SHAPES else None


def _common_order(documents: Column, names: frozenset[str]) -> list[str] | None:
    """Those of the fields that occur, in an order that all documents share, if that is known."""
    if not documents.is_cached:
        return None
    whole = documents.source if isinstance(documents, SelectionColumn) else documents
    if not (shapes := whole.remember(_shapes)):
        return None
    orders = {tuple(filter(names.__contains__, shape)) for shape in shapes}
    longest = max(orders, key=len)
    agree = all(order == tuple(filter(order.__contains__, longest)) for order in orders)
    return list(longest) if agree else None


class Annotated(_Documents):
    """Documents with metadata beside them, such as a text score."""

    metadata: Column

    def __init__(self, base: Column, metadata: Column) -> None:
        super().__init__(base.size)
        self.base, self.metadata, self.is_canonical = base, metadata, base.is_canonical

    def raw(self) -> list[Value]:
        return self.base.raw()

    def exported(self, depth: int = 1) -> list[Value]:
        return self.base.exported(depth)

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


def _foundation(documents: Column) -> Column:
    deep = getattr(documents, "layers", 0) >= _MAX_LAYERS
    return documents.like(documents.raw()) if deep else documents


def with_fields(documents: Column, fields: dict[str, Column], in_place: bool = False) -> Column:
    """The documents with these top-level fields set. `in_place` promises that none is added."""
    if isinstance(documents, Annotated):
        return Annotated(with_fields(documents.base, fields, in_place), documents.metadata)
    if not fields:
        return documents
    if isinstance(documents, Record):
        changes = {k: v for k, v in fields.items() if not in_place or k in documents.fields}
        return Record(documents.fields | changes, documents.size)
    if not isinstance(documents, Extended):
        return Extended(
            _foundation(documents), Record(fields, documents.size), fields if in_place else ()
        )
    earlier, placeless = documents.changes.fields, documents.in_place
    if in_place:
        placeless |= fields.keys() - earlier.keys()
    else:
        earlier = {k: v for k, v in earlier.items() if not (k in fields and k in placeless)}
        placeless -= fields.keys()
    return Extended(documents.base, Record(earlier | fields, documents.size), placeless)


def without_gaps(documents: Column, names: Collection[str]) -> Column:
    """The documents with no place kept for any of these fields that is missing."""
    bare = annotated(documents, None)
    record = bare.changes if isinstance(bare, Extended) else bare
    fields = record.fields if isinstance(record, Record) else {}
    if not any(Missing in fields[name].types for name in names if name in fields):
        return documents
    built = select(bare, names)
    return annotated(ObjectColumn(built.raw(), is_canonical=built.is_canonical), documents.metadata)


def select(documents: Column, names: Collection[str], keep: bool = True) -> Column:
    """The documents with only these top-level fields or, with `keep=False`, without them."""
    if isinstance(documents, Annotated):
        return Annotated(select(documents.base, names, keep), documents.metadata)
    if keep and not names:
        return Record({}, documents.size)
    if not keep and (isinstance(documents, Record) or getattr(documents, "has_additions", False)):
        # On the server, a field that is dropped from a changed document keeps its place.
        return with_fields(documents, dict.fromkeys(names, Constant(MISSING, len(documents))), True)
    if isinstance(documents, Record | Extended):
        own = documents.fields if isinstance(documents, Record) else documents.changes.fields
        kept = {name: column for name, column in own.items() if (name in names) == keep}
        if isinstance(documents, Record):
            return Record(kept, documents.size)
        base = select(documents.base, names, keep)
        return Extended(base, Record(kept, base.size), documents.in_place) if kept else base
    if isinstance(documents, Projected):
        if keep:
            return Projected(documents.base, frozenset(filter(documents.has, names)), keep)
        left = documents.names - set(names) if documents.keep else documents.names | set(names)
        return Projected(documents.base, left, documents.keep)
    return Projected(_foundation(documents), frozenset(names), keep)
