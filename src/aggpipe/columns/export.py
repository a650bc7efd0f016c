"""Columns as values for the caller, which share nothing that can be changed with any input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from typing import Final

import numpy as np

from aggpipe.codegen.copier import Copier
from aggpipe.codegen.stored_copier import Containers, containers_in, stored_copier
from aggpipe.columns.arrays import Arrays, stretches
from aggpipe.columns.base import Column, SelectionColumn, slices
from aggpipe.columns.chained import Chained
from aggpipe.columns.documents import Extended, Projected, Record, annotated, as_record
from aggpipe.columns.encoded import PIECE_ROWS, Encoded, Late
from aggpipe.columns.mapped import Mapped
from aggpipe.values.canonical import ATOM_TYPES
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import MISSING, Value

_ELEMENTS_AT_ONCE: Final = 1 << 15
_SURVEY_COST: Final = 8  # of looking through a column, in the share of its rows that pays for it


class Exporter:
    """Exports one place of some results, and keeps what it learns of their shape."""

    def __init__(self, depth: int = 1) -> None:
        self._depth, self._copier = depth, Copier(depth)
        self._inner: dict[str | type, Exporter] = {}

    def _inside(self, name: str | type, deeper: bool = True) -> Exporter:
        if name not in self._inner:
            self._inner[name] = Exporter(self._depth + deeper)
        return self._inner[name]

    def each(self, column: Column) -> Iterable[Value]:
        """The copies. Only columns that need none are listed at once; the rest come one by one."""
        if isinstance(column, Record) and "$ref" not in column.fields:
            return self._records(column)
        if isinstance(column, Mapped):
            return column.convert(column.source)
        column = annotated(column, None)
        if isinstance(column, Encoded) and column.is_encoded and column.format and self._depth == 1:
            return Late(column)
        if column.is_encoded and column.size > PIECE_ROWS and self._depth == 1:
            return chain.from_iterable(map(self.each, slices(column, PIECE_ROWS)))
        if _is_plain(column):
            return column.lazily()
        if isinstance(column, Arrays) and column.loose is None:
            if column.is_short:
                return self._arrays(column)
            if column.provenance.own_bytes is None:  # the run holds them, as after a `$push`
                parts = (np.arange(*ends) for ends in stretches(column.lengths, _ELEMENTS_AT_ONCE))
                return chain.from_iterable(map(self._arrays, map(column.take, parts)))
        if (record := as_record(column)) is not None and "$ref" not in record.fields:
            return self._records(record)
        if isinstance(column, Extended) and self._depth == 1:
            documents = self._inside(Extended, deeper=False).each(column.base)
            for name, part in column.changes.fields.items():
                documents = _with_field(documents, name, self._inside(name).each(part))
            return documents
        whole, without = column, frozenset[str]()
        if isinstance(column, Projected) and not column.keep and self._depth == 1:
            whole, without = column.base, column.names
        if (found := stored_containers(whole, whole.size)) is not None:
            return map(stored_copier(found, self._depth, without), whole.raw())
        copier = self._copier
        return (copier.copy(value) for value in column.raw())

    def _records(self, record: Record) -> Iterable[Value]:
        parts = record.fields.values()
        if not any(isinstance(part, Mapped) for part in parts) and all(map(_is_plain, parts)):
            return record.lazily()
        return record.each([self._inside(n).each(part) for n, part in record.fields.items()])

    def _arrays(self, column: Arrays) -> Iterable[Value]:
        if _is_plain(column.elements):
            return column.assemble(column.elements.raw())
        elements = iter(self._inside(Arrays).each(column.elements))
        return map(list, map(islice, repeat(elements), column.lengths.tolist()))


def _with_field(documents: Iterable[Value], name: str, values: Iterable[Value]) -> Iterator[Value]:
    for document, value in zip(documents, values):
        if value is MISSING:
            document.pop(name, None)
        else:
            document[name] = value
        yield document


def stored_containers(column: Column, rows: int) -> Containers | None:
    """Those of a stored column. They are looked for only when many rows are wanted again."""
    if isinstance(column, SelectionColumn):
        return stored_containers(column.source, rows)
    if isinstance(column, Chained):
        found = {stored_containers(part, rows // len(column.parts)) for part in column.parts}
        return found.pop() if len(found) == 1 else None
    if not (column.has_objects and column.is_cached and column.is_canonical):
        return None
    exports = column.remember(_no_exports)
    exports["times"] += 1
    exports["rows"] += rows
    is_due = exports["times"] > 1 and exports["rows"] * _SURVEY_COST >= column.size
    return column.remember(_surveyed) if is_due else None


def _no_exports(column: Column) -> Counter[str]:
    return Counter()


def _surveyed(column: Column) -> Containers:
    return containers_in(column.raw())


def _is_plain(column: Column) -> bool:
    types = column.types
    return types <= ATOM_TYPES or (column.is_canonical and types - ATOM_TYPES == {datetime})
