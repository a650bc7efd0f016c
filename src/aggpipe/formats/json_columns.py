"""Columns from the structs that msgspec decodes, so that kernels can work on JSON."""

from __future__ import annotations

import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import compress, repeat
from typing import Any, Final, TypeAlias

import numpy as np
from msgspec import Struct

from aggpipe.codegen.builder import Builder
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import DECODED, Column, Constant, ObjectColumn, Rows, pick, types_in
from aggpipe.columns.combine import interleave
from aggpipe.columns.dictionary import DictionaryColumn, numbered
from aggpipe.columns.encoded import Encoded
from aggpipe.columns.typed import Dates, Numbers, mask_of
from aggpipe.formats.json_schema import PLAIN, WRAPPERS, Members, Schema, needs_converting
from aggpipe.lazy import lazy
from aggpipe.values.extended_json import all_unwrapped, convert_many, usual_dates
from aggpipe.values.numbers import DOUBLE
from aggpipe.values.types import MISSING, NULLISH_TYPES, Missing, Value

# Gives the same rows as Python objects, which takes a second pass over the text.
AsObjects: TypeAlias = Callable[[], Column]

_SAMPLE: Final = 128  # values, among which any that repeat much will
_TEXT_TYPES: Final = NULLISH_TYPES | {str}


@cache
def _slot_reader(place: int) -> Callable[[list[Any]], list[Value]]:
    """Twice as fast as `attrgetter`."""
    b = Builder("structs")
    b.line(f"return [each.f{place} for each in structs]")
    return b.build()


def _slot(structs: list[Any], place: int) -> list[Value]:
    """Missing for any value that is not a struct."""
    try:
        return _slot_reader(place)(structs)
    except AttributeError:
        return list(map(getattr, structs, repeat(f"f{place}"), repeat(MISSING)))


def _numbers(values: list[Value], kind: type) -> Numbers | None:
    """If all are 32-bit ints, or all doubles. Only those that another type could give are asked."""
    with suppress(struct.error):
        code = "i" if kind is int else "d"
        data = np.frombuffer(struct.Struct(f"{len(values)}{code}").pack(*values), code)
        doubtful = data >> 1 == 0 if kind is int else data == np.trunc(data)
        if types_in(pick(values, doubtful.nonzero()[0])) <= {kind}:
            return Numbers(data.astype(np.int64)) if kind is int else Numbers(data, DOUBLE)
    return None


def _plain(values: list[Value], name: str) -> Column:
    """A sample tells what is worth trying, since the type of each value takes long to ask."""
    sample = values[:: len(values) // _SAMPLE + 1]
    if len(types := types_in(sample)) == 1 and types <= {int, float}:
        if (numbers := _numbers(values, type(sample[0]))) is not None:
            return numbers
    elif types <= _TEXT_TYPES and len({*sample}) < len(sample):
        entries, codes = numbered(values)
        if (dictionary := ObjectColumn(entries)).types <= _TEXT_TYPES:
            return DictionaryColumn(dictionary, codes)
    return ObjectColumn(values, DECODED.of_part(name))


def _unwrapped(mark: str, texts: list[Value], name: str) -> Column:
    """Each distinct text is converted once."""
    if mark == "$date" and (dates := usual_dates(texts)) is not None:
        return Dates(dates.view(np.int64))
    coded = plain if isinstance(plain := _plain(texts, name), DictionaryColumn) else None
    found = all_unwrapped(mark, coded.dictionary.raw() if coded else texts)
    column = ObjectColumn.recognised(found, DECODED.of_part(name))
    return DictionaryColumn(column, coded.codes) if coded else column


def _whole_values(values: list[Value], kind: str, name: str) -> Column:
    if kind == PLAIN:
        return _plain(values, name)
    if kind in WRAPPERS:
        with suppress(AttributeError):
            return _unwrapped(kind, _slot_reader(0)(values), name)
        wrapped = mask_of([type(value) is WRAPPERS[kind] for value in values])
        found = _unwrapped(kind, _slot(list(compress(values, wrapped.tobytes())), 0), name)
        rows = (~wrapped).nonzero()[0]
        pieces = (wrapped.nonzero()[0], found), (rows, _plain(pick(values, rows), name))
        return interleave(pieces, len(values))
    if needs_converting(kind, values):
        convert_many(holders := [{name: value} for value in values], [name])
        values = [holder[name] for holder in holders]
    return ObjectColumn.recognised(values, DECODED.of_part(name))


def _column(values: list[Value], schema: Schema, name: str, as_objects: AsObjects) -> Column:
    if isinstance(schema, str):
        return _whole_values(values, schema, name)
    if list not in (column := ObjectColumn(values)).types:
        return Subdocuments.of(column, columns_of(values, schema, as_objects), as_objects)

    def elements() -> Column:
        return as_objects().remember(Arrays.read).elements

    arrays = Arrays.read(column)
    inner = _column(arrays.elements.raw(), schema, name, elements)
    return Arrays.of(inner, arrays.lengths, arrays.loose)


def columns_of(structs: list[Any], members: Members, as_objects: AsObjects) -> dict[str, Column]:
    """The fields of some structs. Raises one of `INVALID`, or as `convert_many` does."""

    def field(name: str) -> AsObjects:
        return lambda: as_objects().field(name)

    return {
        name: _column(_slot(structs, place), schema, name, field(name))
        for place, (name, schema) in enumerate(members)
    }


class Subdocuments(Encoded):
    """Documents of which some fields are at hand, perhaps with plain values among them."""

    def __init__(self, outline: Column, fields: dict[str, Column], as_objects: AsObjects) -> None:
        """`outline` has the plain values, and a struct for each document."""
        super().__init__(outline.size, DECODED)
        self._outline, self._fields, self._as_objects = outline, fields, as_objects

    @classmethod
    def of(cls, outline: Column, fields: dict[str, Column], as_objects: AsObjects) -> Column:
        kinds = [kind for kind in outline.types if issubclass(kind, Struct)]
        may_be_empty = kinds and all(Missing in field.types for field in fields.values())
        if may_be_empty and kinds[0]() in outline.raw():  # so it may be a wrapper
            return as_objects()
        is_uniform = len(outline.types) == len(kinds) == 1  # so the structs need not be kept
        return cls(
            Constant(kinds[0](), outline.size) if is_uniform else outline, fields, as_objects
        )

    @lazy
    def types(self) -> frozenset[type]:
        return frozenset(dict if issubclass(kind, Struct) else kind for kind in self._outline.types)

    def _taken(self, rows: Rows) -> Column:
        fields = {name: column.take(rows) for name, column in self._fields.items()}
        as_objects = self._as_objects
        return Subdocuments(self._outline.take(rows), fields, lambda: as_objects().take(rows))

    def _extract(self, name: str) -> Column:
        return self._fields[name] if name in self._fields else self.decoded.field(name)

    def decode(self) -> list[Value]:
        values = self._outline.raw()
        has_documents = any(issubclass(kind, Struct) for kind in types_in(values))
        return self._as_objects().raw() if has_documents else values
