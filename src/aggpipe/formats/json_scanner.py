"""Decodes only the used fields of JSON documents, and whole documents only when they are needed."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, reduce
from itertools import compress, repeat, takewhile
from json import loads
from operator import attrgetter, iadd
from types import GenericAlias
from typing import Annotated, Any, Final, TypeAlias, TypedDict

import numpy as np
from msgspec import Meta, Raw, ValidationError, convert, defstruct, json

from aggpipe.columns.base import DECODED, DOCUMENTS_ONLY, Column, ObjectColumn, Rows
from aggpipe.columns.combine import interleave
from aggpipe.columns.dictionary import DictionaryColumn
from aggpipe.columns.documents import with_fields
from aggpipe.columns.encoded import DECODED_GROWTH, PIECE_ROWS, Encoded
from aggpipe.columns.typed import mask_of
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.lazy import lazy
from aggpipe.values.canonical import exported
from aggpipe.values.extended_json import MARKS, all_unwrapped, convert_fields, convert_many
from aggpipe.values.paths import Fields, Path, as_position
from aggpipe.values.types import LONG_MAX, LONG_MIN, MISSING, Document, Value

# What is decoded of a field: some fields of its documents, or all of a value of one of these kinds.
_PLAIN: Final = "plain"
_FLAT: Final = "flat"  # a document or an array of documents, of plain values
_ANY: Final = "any"
_LABEL: Final = "label"  # any value, which only errors show, so it is not converted
# Or one of these wrappers around a text, which become a column of their own.
_WRAPPERS: Final = {
    mark: defstruct(
        "Wrapper", [("text", str)], rename={"text": mark}, forbid_unknown_fields=True, gc=False
    )
    for mark in ("$oid", "$date", "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal")
}
Schema: TypeAlias = str | tuple[tuple[str, "Schema"], ...]

_PLAIN_TYPE: Final[Any] = str | float | bool | None | Annotated[int, Meta(ge=LONG_MIN, le=LONG_MAX)]
_FLAT_TYPE: Final[Any] = GenericAlias(dict, (str, _PLAIN_TYPE)) | _PLAIN_TYPE
_TYPES: Final = {_PLAIN: _PLAIN_TYPE, _FLAT: GenericAlias(list, _FLAT_TYPE) | _FLAT_TYPE}
_NO_TYPE: Final = Annotated[str, Meta(pattern="(?!)")]
_MAX_STEPS: Final = 6
_SAMPLE: Final = 128  # texts, among which any that repeat much will
_TEXT: Final = attrgetter("text")
_NEWLINE, _RETURN, _OPENING, _CLOSING = b"\n\r{}"
# What a writer would spell in another way: canonical numbers and dates, and legacy forms.
_RESPELT: Final = re.compile(
    rb'"\$(?:(?:numberInt|numberDouble|type|options|uuid|symbol|dbPointer|undefined)"'
    rb'|date"\s*+:\s*+(?!"[^"]*+(?<=Z)"))'
)
_ANYTHING: Final = json.Decoder()


def _schema(paths: Iterable[Path]) -> Schema:
    tails: dict[str, list[Path]] = {}
    for name, *rest in paths:
        tails.setdefault(name, []).append(tuple(rest))
    return tuple(
        (name, _schema(rest) if all(rest) else _PLAIN) for name, rest in sorted(tails.items())
    )


def _type(schema: Schema, is_top: bool = False) -> Any:
    """A value that does not fit fails the decoding, so what does fit needs no converting."""
    if isinstance(schema, str):
        return _WRAPPERS[schema] | _PLAIN_TYPE if schema in _WRAPPERS else _TYPES.get(schema, Any)
    fields = {} if is_top else dict.fromkeys(MARKS, _NO_TYPE)
    fields |= {name: _type(inner) for name, inner in schema}
    document: Any = TypedDict("Document", fields, total=False)  # type: ignore[misc]
    return document if is_top else document | _PLAIN_TYPE | list[document | _PLAIN_TYPE]


@lru_cache(maxsize=64)
def _decoder(schema: Schema, is_array: bool) -> Callable[[Any], list[Document]]:
    document = _type(schema, is_top=True)
    return (
        json.Decoder(GenericAlias(list, document)).decode
        if is_array
        else json.Decoder(document).decode_lines
    )


def _values(documents: list[Document], name: str) -> list[Value]:
    return [each[name] for each in documents if name in each]


def _documents_in(values: list[Value]) -> list[Document]:
    """Those among some values, and in their arrays."""
    if (types := set(map(type, values))) == {list}:
        types = set(map(type, values := reduce(iadd, values, [])))
    elif list in types:
        values = [item for each in values for item in (each if type(each) is list else [each])]
    return values if types == {dict} else [value for value in values if type(value) is dict]


def _fits(schema: Schema, values: list[Value]) -> bool:
    with suppress(ValidationError):
        return convert(values, GenericAlias(list, _type(schema))) is not None
    return False


def _widened(schema: Schema, documents: list[Document], is_top: bool = False) -> Schema:
    """A schema of fields that these documents fit as well. No field's kind ever narrows."""
    assert not isinstance(schema, str)
    fields = []
    for name, inner in schema:
        values, choices = _values(documents, name), [inner]
        if not isinstance(inner, str):
            choices = [_widened(inner, _documents_in(values))]
        elif inner == _PLAIN:
            choices += [*(_WRAPPERS if is_top else ()), _FLAT]
        fields.append((name, next((each for each in choices if _fits(each, values)), _ANY)))
    return tuple(fields)


def _may_convert(schema: Schema) -> bool:
    is_kind = isinstance(schema, str)
    return schema in (_ANY, _FLAT) if is_kind else any(_may_convert(s[1]) for s in schema)


def _convert(schema: Schema, documents: list[Document]) -> None:
    assert not isinstance(schema, str)
    for name, inner in (field for field in schema if _may_convert(field[1])):
        found = [] if inner == _ANY else _documents_in(_values(documents, name))
        if not isinstance(inner, str):
            _convert(inner, found)
        elif inner == _ANY or not all(map(MARKS.isdisjoint, found)):
            convert_many(documents, [name])


def _unwrapped(mark: str, documents: list[Document], name: str) -> Column:
    """The column of a field that has wrappers. Each distinct text is converted once."""
    values = list(map(dict.get, documents, repeat(name), repeat(MISSING)))
    try:
        texts, others = list(map(_TEXT, values)), None
    except AttributeError:
        others = mask_of([type(value) is not _WRAPPERS[mark] for value in values])
        texts = list(map(_TEXT, compress(values, (~others).tobytes())))
    sample = texts[:: len(texts) // _SAMPLE + 1]
    coded = ObjectColumn(texts).view(DictionaryColumn) if len({*sample}) < len(sample) else None
    found = all_unwrapped(mark, coded.dictionary.raw() if coded else texts) if texts else []
    column: Column = ObjectColumn.recognised(found, DECODED)
    column = DictionaryColumn(column, coded.codes) if coded else column
    if others is None:
        return column
    plain = ObjectColumn(values).gather(rows := others.nonzero()[0])
    return interleave([((~others).nonzero()[0], column), (rows, plain)], len(values))


class JsonScanner:
    """Reads blocks of whole documents, and learns which fields hold Extended JSON."""

    def __init__(self, paths: Fields, wants_id: bool) -> None:
        """The empty path stands for whole documents, of which the others are looked at first."""
        self._is_late = () in paths
        steps = 1 if self._is_late else _MAX_STEPS
        # To a query, a number may mean an element.
        usable = (
            (path[0], *takewhile(lambda name: as_position(name) is None, path[1:steps]))
            for path in paths
            if path
        )
        self._schema = _schema(usable)
        self._names = frozenset(path[0] for path in paths if path)
        if wants_id and not (self._is_late or "_id" in self._names):
            self._schema = (*self._schema, ("_id", _LABEL))

    def scan(self, data: memoryview, is_array: bool, place: Callable[[int], str]) -> Column:
        """`place` names a byte. It raises one of `INVALID` for anything that msgspec refuses."""
        try:
            documents = _decoder(self._schema, is_array)(data)
        except ValidationError:
            whole = _ANYTHING.decode(data) if is_array else _ANYTHING.decode_lines(data)
            self._schema = _widened(
                self._schema, [d for d in whole if type(d) is dict], is_top=True
            )
            documents = _decoder(self._schema, is_array)(data)
        for start in range(0, len(documents), PIECE_ROWS):
            _convert(self._schema, documents[start : start + PIECE_ROWS])
        assert not isinstance(self._schema, str)
        columns = {
            n: _unwrapped(s, documents, n)
            for n, s in self._schema
            if isinstance(s, str) and s in _WRAPPERS
        }
        known = with_fields(ObjectColumn(documents, DECODED, DOCUMENTS_ONLY), columns)
        if not self._is_late:
            return known
        text = _Text(data, is_array, len(documents), place)
        return _LateDocuments(text, np.arange(known.size), known, self._names)


class _Text:
    """A block, whose documents are told apart only if one of them is needed."""

    def __init__(
        self, data: memoryview, is_array: bool, count: int, place: Callable[[int], str]
    ) -> None:
        self.data, self._is_array, self.count, self.place = data, is_array, count, place

    @lazy
    def _starts(self) -> Rows | None:
        """Of each document, and the end, if one begins on each line that starts with a brace."""
        octets = np.frombuffer(self.data, np.uint8)
        breaks = (octets[:-1] == _NEWLINE).nonzero()[0]
        closed = octets[breaks - 1 - (octets[breaks - 1] == _RETURN)] == _CLOSING
        # Valid JSON has a line break between these two braces only between documents.
        gaps = breaks[closed & (octets[breaks + 1] == _OPENING)] + 1
        return np.concatenate([[0], gaps, [len(octets)]]) if len(gaps) + 1 == self.count else None

    @lazy
    def _raw(self) -> list[Raw]:
        if self._is_array:
            return json.decode(self.data, type=list[Raw])
        return json.Decoder(Raw).decode_lines(self.data)

    def documents(self, rows: Rows) -> list[bytes]:
        if self._is_array or (starts := self._starts) is None:
            return [bytes(self._raw[row]) for row in rows.tolist()]
        places = map(slice, starts[rows].tolist(), starts[rows + 1].tolist())
        return list(map(bytes, map(self.data.__getitem__, places)))


class _LateDocuments(Encoded):
    """Documents of which some top-level fields are decoded."""

    format = "json"

    def __init__(self, text: _Text, rows: Rows, known: Column, names: frozenset[str]) -> None:
        super().__init__(len(rows), DECODED)
        self._text, self._rows, self._known, self._names = text, rows, known, names

    @property
    def types(self) -> frozenset[type]:
        return DOCUMENTS_ONLY

    def _taken(self, rows: Rows) -> Column:
        return _LateDocuments(self._text, self._rows[rows], self._known.take(rows), self._names)

    def _extract(self, name: str) -> Column:
        return (self._known if name in self._names else self.decoded).field(name)

    def nbytes(self) -> int:
        return DECODED_GROWTH * len(self._text.data) * self.size // self._text.count

    @lazy
    def _texts(self) -> list[bytes]:
        return self._text.documents(self._rows)

    def as_written(self) -> Iterable[bytes] | None:
        if _RESPELT.search(b"".join(texts := self._texts)):
            return None
        return (json.format(text, indent=-1) for text in texts)

    def results(self) -> list[Value]:
        has_references = b"$ref" in b"".join(self._texts)
        return exported(self.decode()) if has_references else self.decode()

    def decode(self) -> list[Value]:
        texts = self._texts
        with suppress(AggregationError, ValueError):
            convert_many(documents := _ANYTHING.decode_lines(b"".join(texts)))
            return documents
        documents = []
        for text in texts:
            try:
                convert_fields([document := loads(text)])  # which also reads a huge number
            except (AggregationError, ValueError) as error:
                place = self._text.place(bytes(self._text.data).index(text))
                code = getattr(error, "code", FAILED_TO_PARSE)
                raise AggregationError(code, f"{place}: {error}") from None
            documents.append(document)
        return documents
