"""`$unwind`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Final

import numpy as np
from bson import Int64

from aggpipe.codegen.documents import DocumentOperand
from aggpipe.codegen.operands import Operand
from aggpipe.columns.arrays import Arrays, stretches
from aggpipe.columns.base import Column, Constant, Mask, slices
from aggpipe.columns.combine import interleave, nullish, read_path, write_path
from aggpipe.columns.documents import Record
from aggpipe.columns.typed import NULL, Numbers
from aggpipe.errors import AggregationError
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.runtime.context import Context
from aggpipe.runtime.segment import without_kernel
from aggpipe.runtime.stage import RequiredFields, Stage, Then, Transform, stage_class
from aggpipe.stages.parser import stage
from aggpipe.stages.projection import emit_write
from aggpipe.values.canonical import recognise
from aggpipe.values.numbers import LONG
from aggpipe.values.paths import Fields, Path, follow_documents, parse_path, with_value
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    MISSING,
    NULLISH_TYPES,
    Document,
    Opaque,
    Value,
    brief,
    converted,
    is_nullish,
    wrong_type,
)

_ROW_BYTES: Final = 64
_SECOND: Final = itemgetter(1)


def _through_documents(value: Value, field: str) -> Document:
    return found if type(found := converted(recognise(value, field))) is dict else {}


@stage_class
class Unwind(Transform):
    path: Path
    preserve: bool = False
    index: Path | None = None
    places: frozenset[Path] = frozenset()  # its path, if that keeps its place; see `field_order`

    is_simple = passes_fields = True

    @lazy
    def _keeps_place(self) -> bool:
        is_reused = self.index is not None and self.path == self.index[:1]
        return bool(self.places) or (self.preserve and is_reused)

    @property
    def is_vectorised(self) -> bool:  # type: ignore[override]
        return not self._keeps_place

    def vacates(self, is_changed: bool) -> Iterable[Path]:
        return [self.path] if self.preserve and len(self.path) == 1 else ()

    def sets(self) -> Iterable[Path]:
        return [self.index] if self.index else []

    @property
    def inspects(self) -> Fields:
        return frozenset([self.path, *self.sets()])

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later.before_setting(self.sets()).plus([self.path[:1]])

    def origin(self, path: Path) -> Path | None:
        return path if path and all(path[0] != written[0] for written in self.inspects) else None

    def _elements(self, value: Value) -> Iterable[tuple[Value, Value]]:
        """The index and the value of each result, given what is at the path."""
        if type(value := converted(recognise(value, self.path[-1]))) is list and value:
            return zip(map(Int64, range(len(value))), value)
        if type(value) is list or is_nullish(value):
            return [(None, None if value is None else MISSING)] if self.preserve else []
        return [(None, value)]

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        for document in documents:
            value = follow_documents(document, self.path)
            for index, element in self._elements(value):
                if element is value:
                    result = document
                elif self._keeps_place:
                    result = document | {self.path[0]: element}
                else:
                    result = with_value(document, self.path, element)
                yield with_value(result, self.index, index) if self.index else result

    def emit(self, b: Emitter, then: Then) -> None:
        if len(self.path) > 1 and (self.preserve or len(self.path) > 4):
            return super().emit(b, then)
        array = b.document.get(b, self.path[0])
        for name in self.path[1:]:
            code = array.code(b)
            inner = f"{b.bind(_through_documents)}({code}, {b.bind(array.field)})"
            holder = b.assign(f"{code} if type({code}) is dict else {inner}")
            array = array.part(holder).get(b, name)
        code, index, element = array.code(b), b.local(), b.local()
        pairs, spent = f"{b.bind(self._elements)}({code})", b.spends and b.assign("env.spent")
        nothing = b.bind((MISSING,) * self.preserve)
        if self.index:
            header = f"for {index}, {element} in {pairs}:"
        elif array.assumed_kind(b) is list:
            header = f"for {element} in {code}{f' or {nothing}' * self.preserve}:"
        else:
            is_nothing = f"{code} is MISSING" + f" or {code} is None" * (not self.preserve)
            others = f"{nothing} if {is_nothing} else map({b.bind(_SECOND)}, {pairs})"
            usual = f"{code} or {nothing}" if self.preserve else code
            header = f"for {element} in ({usual}) if type({code}) is list else {others}:"
        value = array.element(b, element, is_present=not self.preserve)

        def take_element() -> None:
            if spent:
                b.line(f"env.spent = {spent}")
            if self._keeps_place:
                old, name = b.document.built(b), b.bind(self.path[0])
                new = f"{old.code(b)} | ({{}} if {code} is MISSING else {{{name}: {element}}})"
                b.document = DocumentOperand(Operand(b.assign(new), is_present=True))
            else:
                b.document = emit_write(b, b.document, self.path, value)
            if self.index:
                b.document = emit_write(b, b.document, self.index, Operand(index, True, True, True))
            then()

        return b.loop(header, take_element)

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        column = read_path(batch, self.path, through_arrays=False)
        if Opaque in column.types:
            return without_kernel(self, batch, ctx)
        if isinstance(batch, Record) and column.types == {list} and not self.path[1:]:
            batch = write_path(batch, self.path, Constant(None, batch.size))  # quick to repeat
        return self._unwound(batch, column, ctx)

    def _unwound(self, batch: Column, column: Column, ctx: Context) -> Iterator[Column]:
        arrays = column.view(Arrays)
        assert arrays is not None
        ctx.env.vector_rows += batch.size
        nothing = nullish(column) if column.types & NULLISH_TYPES else None
        fitting = ctx.run.budget.batch_bytes // _ROW_BYTES
        most = min(max(ctx.tuning.column_rows, batch.size) * 4, fitting)
        for start, end in stretches(arrays.lengths, most):
            parts = batch, arrays
            if end - start < batch.size:
                parts = batch.take(rows := np.arange(start, end)), arrays.take(rows)
            expanded = self.expand(*parts, None if nothing is None else nothing[start:end])
            yield from slices(expanded, most)

    def expand(self, batch: Column, arrays: Arrays, nothing: Mask | None = None) -> Column:
        """A document for each element. `nothing` marks the rows that hold null or missing."""
        owners, elements = arrays.owners, arrays.elements
        positions = np.arange(len(owners)) - arrays.starts[owners] if self.index else owners
        unindexed = None if arrays.loose is None or not self.index else arrays.loose[owners]
        if nothing is not None and not self.preserve:
            wanted = np.ones(len(owners), np.bool_)
            wanted[arrays.starts[nothing]] = False  # such a row owns just one element
            kept = wanted.nonzero()[0]
            owners, elements = owners.take(kept), elements.take(kept)
            positions = positions.take(kept) if self.index else owners
            unindexed = None if unindexed is None else unindexed[kept]
        if self.preserve and len(empty := (arrays.lengths == 0).nonzero()[0]):
            # An empty array gives one document, without the field.
            places = arrays.starts[empty]
            added = np.insert(np.zeros(len(owners), np.bool_), places, True)
            absent = added.nonzero()[0], Constant(MISSING, len(empty))
            elements = interleave([((~added).nonzero()[0], elements), absent], len(added))
            owners, positions = np.insert(owners, places, empty), np.insert(positions, places, 0)
            unindexed = added if unindexed is None else np.insert(unindexed, places, True)
        is_each_once = len(owners) == batch.size and arrays.is_one_each
        repeated = batch if is_each_once else batch.take(owners)
        documents = self._write(repeated, elements, nothing is not None)
        if not self.index:
            return documents
        tags = LONG if unindexed is None else np.where(unindexed, NULL, LONG).astype(np.uint8)
        return write_path(documents, self.index, Numbers(positions, tags))

    def _write(self, documents: Column, elements: Column, may_lack_path: bool) -> Column:
        if len(self.path) == 1 or not (may_lack_path and self.preserve):
            return write_path(documents, self.path, elements)
        # A document that lacks the path must not gain the documents on the way to it.
        lacks = nullish(read_path(documents, self.path, through_arrays=False))
        rows, others = (~lacks).nonzero()[0], lacks.nonzero()[0]
        written = write_path(documents.take(rows), self.path, elements.take(rows))
        return interleave([(rows, written), (others, documents.take(others))], documents.size)


@stage("$unwind")
def parse_unwind(spec: Value, scope: Scope) -> Stage:
    """Gives one document for each element of an array."""
    if type(spec) not in (str, dict):
        raise wrong_type(15981, "a path or an object", spec)
    optional = ["path", "preserveNullAndEmptyArrays", "includeArrayIndex"]
    given = {"path": spec} if type(spec) is str else spec
    options = Options(given, "$unwind", (), optional, unknown=28811)
    path, index = options.text("path", code=28808), options.text("includeArrayIndex", code=28810)
    preserve = options.flag("preserveNullAndEmptyArrays", code=28809)
    if "includeArrayIndex" in options and (not index or index[0] == "$"):
        raise wrong_type(28822 if index else 28810, "a field name", index, "'includeArrayIndex'")
    if not path:
        raise AggregationError(28812, "needs a path")
    if path[0] != "$":
        raise AggregationError(28818, f"the path must begin with '$': {brief(path)}")
    return Unwind(
        path=parse_path(path[1:]), preserve=preserve, index=parse_path(index) if index else None
    )
