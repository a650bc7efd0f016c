"""A collection's codec options, applied at the edges of a run.

Inside the run, values are as the server stores them, so that they compare as they do there.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from typing import Any, Final
from uuid import UUID

import bson
from bson.binary import Binary, UuidRepresentation
from bson.codec_options import CodecOptions
from bson.errors import InvalidDocument

from aggpipe.columns.base import ObjectColumn
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.source import Source, Target
from aggpipe.runtime.stage import RequiredFields
from aggpipe.values.canonical import canonical
from aggpipe.values.encoding import DECODING, to_bson
from aggpipe.values.types import Document, Opaque, Value, converted

_SUBTYPE_4: Final = (UuidRepresentation.UNSPECIFIED, UuidRepresentation.STANDARD)
_PLAIN: Final[tuple[CodecOptions[Any], ...]] = (CodecOptions(), DECODING)


class Codec:
    """Converts between the values of a collection's owner and the stored ones."""

    def __init__(self, options: CodecOptions[Any]) -> None:
        self._options = options
        self.has_legacy_uuids = options.uuid_representation not in _SUBTYPE_4
        self.uuids = options.uuid_representation or UuidRepresentation.STANDARD
        self.writing = DECODING.with_options(
            uuid_representation=self.uuids,
            type_registry=options.type_registry,
            unicode_decode_error_handler=options.unicode_decode_error_handler,
        )
        self.changes_values = (
            self.has_legacy_uuids or options.type_registry != DECODING.type_registry
        )

    def reading(self, as_stored: bool) -> CodecOptions[Any]:
        """UUIDs become objects, which equal any source's, unless legacy ones stay as stored."""
        as_binary = as_stored and self.has_legacy_uuids
        return DECODING.with_options(
            uuid_representation=0 if as_binary else self._options.uuid_representation,
            unicode_decode_error_handler=self._options.unicode_decode_error_handler,
        )

    def encode(self, value: Value) -> Value:
        """A canonical value with its UUIDs and custom types as the collection would store them."""
        if type(value) is dict:
            return {name: self.encode(item) for name, item in value.items()}
        if type(value) is list:
            return list(map(self.encode, value))
        if type(value) is UUID:
            return Binary.from_uuid(value, self.uuids)
        if type(value) is Opaque and not callable(value.value):
            with suppress(InvalidDocument, OverflowError):
                stored = bson.encode({"": value.value}, codec_options=self.writing)
                return canonical(bson.decode(stored, DECODING)[""])
        return self.encode(converted(value)) if type(value) is Opaque and value.convert else value

    def decode(self, documents: Iterable[Document]) -> Iterable[Document]:
        """Results as pymongo would have decoded them."""
        if self._options in _PLAIN:
            return documents
        return (bson.decode(to_bson(document), self._options) for document in documents)


class Recoded(Source):
    """Another source, with its values as the pipeline's own collection would store them."""

    def __init__(self, source: Source, codec: Codec) -> None:
        self._source, self._codec = source, codec
        self.description, self.repeatable = source.description, source.repeatable

    def attach(self, scope: Scope, run: Run) -> None:
        self._source.attach(scope, run)

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        with closing(self._source.read(needs, ctx)) as batches:
            for batch in batches:
                yield ObjectColumn(self._codec.encode(batch.values()))

    def indexes(self) -> Sequence[Document] | None:
        return self._source.indexes()

    def as_target(self) -> Target | None:
        return self._source.as_target()
