"""Columns from columns: end to end, interleaved, or along a path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import numpy as np

from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import COMPUTED, STORED, Column, Constant, Mask, ObjectColumn, Rows
from aggpipe.columns.chained import Chained
from aggpipe.columns.dictionary import DictionaryColumn, dictionary_encoded
from aggpipe.columns.documents import Annotated, Extended, Projected, Record, annotated, with_fields
from aggpipe.columns.mixed import MixedNumbers
from aggpipe.columns.thresholds import KERNEL_ROWS, MAX_MEAN_LENGTH
from aggpipe.columns.typed import ABSENT, NULL, Booleans, Dates, Numbers, Tagged, mask_of
from aggpipe.values.paths import Path, follow, follow_documents, with_value
from aggpipe.values.types import MISSING, NULLISH_TYPES, Missing, Opaque, is_true, or_null

_MAY_BE_ARRAYS: Final = frozenset({list, Opaque})


def _join_records(records: Sequence[Record]) -> Record | None:
    names = list(records[0].fields)
    if any(list(record.fields) != names for record in records):
        return None
    fields = {name: concatenate([record.fields[name] for record in records]) for name in names}
    return Record(fields, sum(record.size for record in records))


def concatenate(parts: Sequence[Column]) -> Column:
    """End to end. Documents that are not yet built stay that way if the parts are alike."""
    if len(parts) < 2:
        return parts[0] if parts else ObjectColumn([])
    if any(part.metadata is not None for part in parts):
        metadata = [Record({}, p.size) if p.metadata is None else p.metadata for p in parts]
        return Annotated(concatenate([annotated(p, None) for p in parts]), concatenate(metadata))
    if len(records := [p for p in parts if isinstance(p, Record)]) == len(parts):
        if (record := _join_records(records)) is not None:
            return record
    elif len(extended := [p for p in parts if isinstance(p, Extended)]) == len(parts):
        if (changes := _join_records([part.changes for part in extended])) is not None:
            return Extended(concatenate([part.base for part in extended]), changes)
    elif len(selected := [p for p in parts if isinstance(p, Projected)]) == len(parts):
        (names, keep), *others = {(part.names, part.keep) for part in selected}
        if not others:
            return Projected(concatenate([part.base for part in selected]), names, keep)
    return Chained(parts)


def interleave(pieces: Sequence[tuple[Rows, Column]], size: int) -> Column:
    """One column from pieces that each give some of its rows, in ascending order."""
    pieces = [(rows, column) for rows, column in pieces if len(rows)]
    if len(pieces) == 1:
        return pieces[0][1]
    sources: list[Column] = []
    positions, start = np.empty(size, np.intp), 0
    for rows, column in pieces:
        constant = isinstance(column, Constant)
        sources.append(column.single if isinstance(column, Constant) else column)
        positions[rows] = start if constant else np.arange(start, start + len(rows))
        start += sources[-1].size
    if 2 * start <= size:
        return DictionaryColumn(Chained(sources), positions)
    joined = concatenate(sources)
    # Only codes that are at hand are worth carrying on.
    if all(source.size == 1 or dictionary_encoded(source) is not None for source in sources):
        return (joined.view(DictionaryColumn) or joined).take(positions)
    uncached = Chained(sources, is_cached=False) if isinstance(joined, Chained) else joined
    return uncached.take(positions)


def plain_path(documents: Column, path: Path) -> Column | None:
    """The values at a path, or None if an array may lie on the way."""
    for name in path:
        if not _MAY_BE_ARRAYS.isdisjoint(documents.types):
            return None
        documents = documents.field(name)
    return documents


def read_path(documents: Column, path: Path, through_arrays: bool = True) -> Column:
    """The values of `$a.b`. With `through_arrays=False` an array on the way gives missing."""
    for depth, name in enumerate(path):
        if not _MAY_BE_ARRAYS.isdisjoint(documents.types):
            if through_arrays and (inside := _through_arrays(documents, path[depth:])) is not None:
                return inside
            step = follow if through_arrays else follow_documents
            found = [step(value, path[depth:]) for value in documents.values()]
            return ObjectColumn(found, STORED if documents.is_borrowed else COMPUTED)
        documents = documents.field(name)
    return documents


def _through_arrays(column: Column, path: Path) -> Column | None:
    """The values at a path in the elements of arrays, for all elements at once."""
    if column.size < KERNEL_ROWS or isinstance(column, Constant):
        return None
    arrays = column.view(Arrays)
    if arrays is None or not 0 < arrays.lengths.sum() <= MAX_MEAN_LENGTH * arrays.size:
        return None
    if not _MAY_BE_ARRAYS.isdisjoint(arrays.elements.types):
        return None
    found = read_path(arrays.elements, path)
    if arrays.loose is not None and list in found.types:
        return None
    kept = ~nullish(found, missing_only=True)
    if arrays.loose is not None:
        kept |= arrays.loose[arrays.owners]
    if kept.all():
        return Arrays.of(found, arrays.lengths, arrays.loose)
    lengths = np.bincount(arrays.owners[kept], minlength=arrays.size)
    return Arrays.of(found.take(kept.nonzero()[0]), lengths, arrays.loose)


def write_path(documents: Column, path: Path, values: Column) -> Column:
    """The documents with a value set at a path. Anything but a document on the way is replaced."""
    if len(path) > 1:
        inner = documents.field(path[0])
        if inner.types == {dict}:
            values = write_path(inner, path[1:], values)
        else:
            pairs = zip(inner.values(), values.values())
            values = ObjectColumn([with_value(old, path[1:], new) for old, new in pairs])
    return with_fields(documents, {path[0]: values})


def tagged(column: Column) -> Tagged | None:
    """The column as numbers or as dates."""
    return column.view(Numbers) or column.view(Dates)


def nullish(column: Column, missing_only: bool = False) -> Mask:
    """Where a column is null or missing."""
    if not column.types & ({Missing} if missing_only else NULLISH_TYPES):
        return np.zeros(column.size, np.bool_)
    if (coded := dictionary_encoded(column)) is not None and coded.size > 1:
        return nullish(coded.dictionary, missing_only).take(coded.codes)
    if (column.is_cached or isinstance(column, Tagged)) and (typed := tagged(column)):
        return typed.row_tags() >= (ABSENT if missing_only else NULL)
    if isinstance(column, MixedNumbers):
        return nullish(column.numbers, missing_only) & ~column.odd
    has_arrays = isinstance(column, Arrays) or column.has_cached(Arrays)
    if has_arrays and (arrays := column.view(Arrays)) and arrays.loose is not None:
        found, rows = arrays.loose.copy(), arrays.loose.nonzero()[0]
        found[rows] = nullish(arrays.elements.take(arrays.starts[rows]), missing_only)
        return found
    if missing_only:
        return mask_of([value is MISSING for value in column.raw()])
    return mask_of([value is MISSING or value is None for value in column.raw()])


def truths(column: Column) -> Mask:
    """Where a column counts as true."""
    if booleans := column.view(Booleans):
        return booleans.data
    if numbers := column.view(Numbers):
        return numbers.data != 0  # type: ignore[no-any-return]
    return mask_of(map(is_true, column.values()))


def missing_as_null(column: Column) -> Column:
    if Missing not in column.types:
        return column
    if isinstance(column, Constant):
        return Constant(None, column.size)
    if (coded := dictionary_encoded(column)) is not None:
        return DictionaryColumn(missing_as_null(coded.dictionary), coded.codes)
    if (column.is_cached or isinstance(column, Tagged)) and (typed := tagged(column)):
        return type(typed)(typed.data, np.minimum(typed.tags, NULL))
    if isinstance(column, MixedNumbers) and (
        numbers := missing_as_null(column.numbers).view(Numbers)
    ):
        return MixedNumbers(numbers, column.odd, column.others)
    return column.like(list(map(or_null, column.raw())))
