"""`$unwind`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np

from aggpipe.columns.arrays import Arrays, stretches
from aggpipe.columns.base import Column, Constant, Mask, slices
from aggpipe.columns.combine import interleave, nullish, read_path, write_path
from aggpipe.columns.typed import NULL, Numbers
from aggpipe.errors import AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Context
from aggpipe.runtime.stage import RequiredFields, Stage, Transform
from aggpipe.stages.parser import stage
from aggpipe.values.numbers import LONG
from aggpipe.values.paths import Path, parse_path
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    MISSING,
    NULLISH_TYPES,
    Opaque,
    Value,
    brief,
    require_bson,
    wrong_type,
)

_ROW_BYTES: Final = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class Unwind(Transform):
    path: Path
    preserve: bool = False
    index: Path | None = None

    @property
    def written(self) -> list[Path]:
        return [self.path, *([self.index] if self.index else [])]

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later.before_setting(self.written[1:]).plus([self.path[:1]])

    def origin(self, path: Path) -> Path | None:
        return path if path and all(path[0] != written[0] for written in self.written) else None

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        column = read_path(batch, self.path, through_arrays=False)
        if Opaque in column.types:
            list(map(require_bson, column.raw()))
        return self._unwound(batch, column, ctx)

    def _unwound(self, batch: Column, column: Column, ctx: Context) -> Iterator[Column]:
        arrays = column.view(Arrays)
        assert arrays is not None
        ctx.env.vector_rows += batch.size
        nothing = nullish(column) if column.types & NULLISH_TYPES else None
        most = min(ctx.tuning.column_rows * 4, ctx.run.budget.batch_bytes // _ROW_BYTES)
        for start, end in stretches(arrays.lengths, most):
            whole, rows = end - start == batch.size, np.arange(start, end)
            parts = (batch, arrays) if whole else (batch.take(rows), arrays.take(rows))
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
            pieces = [
                ((~added).nonzero()[0], elements),
                (added.nonzero()[0], Constant(MISSING, len(empty))),
            ]
            owners, elements = np.insert(owners, places, empty), interleave(pieces, len(added))
            positions = np.insert(positions, places, 0)
            unindexed = added if unindexed is None else np.insert(unindexed, places, True)
        documents = self._write(batch.take(owners), elements, nothing is not None)
        if not self.index:
            return documents
        tags = LONG if unindexed is None else np.where(unindexed, NULL, LONG).astype(np.uint8)
        return write_path(documents, self.index, Numbers(positions, tags))

    def _write(self, documents: Column, elements: Column, may_lack_path: bool) -> Column:
        if len(self.path) == 1 or not (may_lack_path and self.preserve):
            return write_path(documents, self.path, elements, in_place=may_lack_path)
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
    options = Options(
        {"path": spec} if type(spec) is str else spec, "$unwind", (), optional, unknown=28811
    )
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
