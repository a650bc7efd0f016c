"""Decodes only the used fields of JSON documents, and whole documents only when they are needed."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from itertools import takewhile
from json import JSONDecoder, loads
from typing import Final

import numpy as np
from msgspec import Raw, json

from aggpipe.columns.base import DECODED, DOCUMENTS_ONLY, Column, ObjectColumn, Rows
from aggpipe.columns.documents import Record
from aggpipe.columns.encoded import DECODED_GROWTH, Encoded
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.formats.json_columns import columns_of
from aggpipe.formats.json_pattern import Cutter, Declined, document_cutter, is_plain_name
from aggpipe.formats.json_schema import LABEL, PartialDecoder, has_containers, members_of
from aggpipe.lazy import lazy
from aggpipe.values.canonical import exported, too_deep
from aggpipe.values.extended_json import INVALID, MARKS, convert_fields, convert_many
from aggpipe.values.paths import Fields, Path, as_position
from aggpipe.values.types import Document, Value

_MAX_STEPS: Final = 6
_SMALL_BLOCK: Final = 1 << 18  # which is decoded before a pattern has been compiled
_SAMPLES, _SAMPLE_BYTES = 32, 1 << 15
_SECOND_PASS_COST: Final = 4  # a document that is decoded again loses what so many columns gain
_RETRY_AFTER: Final = 16  # times as many bytes as columns have wasted
_NEWLINE, _RETURN, _OPENING, _CLOSING = b"\n\r{}"
_SPACED: Final = re.compile(rb'":\s')
# What a writer would spell in another way: canonical numbers and dates, and legacy forms.
_RESPELT: Final = re.compile(
    rb'"\$(?:(?:numberInt|numberDouble|type|options|uuid|symbol|dbPointer|undefined)"'
    rb'|date"\s*+:\s*+(?!"[^"]*+(?<=Z)"))'
)
_OF_WRAPPERS: Final = MARKS | {"$options", "$scope", "$type"}
_ANYTHING: Final = json.Decoder()


def bad_value(error: Exception) -> AggregationError:
    """The error for valid JSON that Python's decoder, or the conversion after it, has refused."""
    if isinstance(error, AggregationError):
        return error
    if isinstance(error, RecursionError):
        return too_deep()
    return AggregationError(FAILED_TO_PARSE, "an integer has too many digits")


def _decodable(path: Path) -> Path:
    """To a query a number may mean an element, and a wrapper has no fields."""
    inner = takewhile(lambda name: as_position(name) is None and name not in _OF_WRAPPERS, path[1:])
    return (*path[:1], *inner)[:_MAX_STEPS]


def _samples(data: memoryview) -> list[Document]:
    """The first few documents."""
    text, end, samples = str(data[:_SAMPLE_BYTES], "utf-8", "ignore"), 0, list[Document]()
    with suppress(ValueError, RecursionError):
        while len(samples) < _SAMPLES:
            document, end = JSONDecoder().raw_decode(text, text.index("{", end))
            samples.append(document)
    return samples


class JsonScanner:
    """Reads blocks of whole documents, as columns for as long as those serve better than dicts."""

    def __init__(self, paths: Fields, wants_id: bool) -> None:
        """The empty path stands for whole documents, of which the others are looked at first."""
        self.is_whole, self.names = () in paths, frozenset(path[0] for path in paths if path)
        used = list(map(_decodable, paths))
        # A stage that needs whole documents may read any part of a field, and name none.
        members = members_of(used, lambda tails: self.is_whole or not all(tails))
        if wants_id and "_id" not in self.names:
            members = (*members, ("_id", LABEL))
        self._dicts = PartialDecoder(members)
        used = [path for path in used if all(map(is_plain_name, path))]
        self._members = members_of(used, lambda tails: not any(tails))
        self._cutters: dict[bool, Cutter] = {}  # by whether the documents are in an array
        self._gain = 0  # of columns over dicts
        self.width = len(used)  # the values that a document gives, even one that has none

    @property
    def gives_columns(self) -> bool:
        return self.is_whole or self._gain >= 0

    def scan(self, data: memoryview, is_array: bool, place: Callable[[int], str]) -> Column:
        """`place` names a byte. It raises one of `INVALID` for anything that msgspec refuses."""
        text = _Text(self, data, is_array, place)
        if self._gain >= 0 and len(data) >= _SMALL_BLOCK:
            with suppress(ValueError):  # `Declined`, or a bad value, which the decoder will name
                return self._cut(text, is_array)
            # The next block gives a new sample.
            self._gain -= len(data)
            self._cutters.clear()
        elif self._gain < 0:
            self._gain += len(data) // _RETRY_AFTER
        found = ObjectColumn(self._dicts.decode(data, is_array), DECODED, DOCUMENTS_ONLY)
        if not self.is_whole:
            return found
        text.count = found.size
        return _LateDocuments(text, np.arange(found.size), found, self.names)

    def _cut(self, text: _Text, is_array: bool) -> Column:
        if is_array not in self._cutters:
            # Kernels gain nothing on documents and arrays that are Python objects already.
            if has_containers(self._members, samples := _samples(text.data)):
                raise Declined
            is_spaced = bool(_SPACED.search(text.data[:_SAMPLE_BYTES]))
            self._cutters[is_array] = document_cutter(self._members, samples, is_spaced, is_array)
        cells = (cutter := self._cutters[is_array]).cut(bytes(text.data))
        text.count = cells[0].size
        fields = columns_of(cells, cutter.fields, text.used_fields)
        self._gain += len(text.data)
        return _LateDocuments(text, np.arange(text.count), Record(fields, text.count), fields)

    def used_fields(self, texts: list[bytes]) -> list[Document]:
        """Of documents that it has given as columns. It learns to avoid this second pass."""
        self._gain -= _SECOND_PASS_COST * len(data := b"".join(texts))
        return self._dicts.decode(data, is_array=False)


class _Text:
    """A block, whose documents are told apart only if one of them is needed."""

    count = 0  # of its documents, once it is scanned

    def __init__(
        self, scanner: JsonScanner, data: memoryview, is_array: bool, place: Callable[[int], str]
    ) -> None:
        self.scanner, self.data, self._is_array, self._place = scanner, data, is_array, place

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

    def decode(self, texts: list[bytes], is_whole: bool) -> list[Document]:
        """Whole documents, or at least their used fields."""
        with suppress(AggregationError, RecursionError, *INVALID):
            if not is_whole:
                return self.scanner.used_fields(texts)
            convert_many(documents := _ANYTHING.decode_lines(b"".join(texts)))
            return documents
        documents, names = [], None if is_whole else self.scanner.names
        for text in texts:
            try:
                convert_fields([document := loads(text)], names)  # which also reads a huge number
            except (AggregationError, RecursionError, ValueError) as error:
                place, cause = self._place(bytes(self.data).index(text)), bad_value(error)
                raise AggregationError(cause.code or FAILED_TO_PARSE, f"{place}: {cause}") from None
            documents.append(document)
        return documents

    @lazy
    def _used_fields(self) -> Column | AggregationError:
        try:
            documents = self.decode(self.documents(np.arange(self.count)), is_whole=False)
        except AggregationError as error:  # kept, as a stage tries each part of a batch that fails
            return error
        return ObjectColumn(documents, DECODED, DOCUMENTS_ONLY)

    def used_fields(self) -> Column:
        """Of all its documents, in dicts."""
        if isinstance(found := self._used_fields, AggregationError):
            raise found
        return found


class _LateDocuments(Encoded):
    """Documents of which the used top-level fields are at hand."""

    def __init__(self, text: _Text, rows: Rows, known: Column, names: Container[str]) -> None:
        super().__init__(len(rows), DECODED)
        self._text, self._rows, self._known, self._names = text, rows, known, names
        self.format = "json" if text.scanner.is_whole else ""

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
        return self._text.decode(self._texts, self._text.scanner.is_whole)
