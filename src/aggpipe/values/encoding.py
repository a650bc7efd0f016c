"""Canonical documents as BSON bytes."""

from __future__ import annotations

from typing import Any, Final

import bson
from bson.binary import UuidRepresentation
from bson.codec_options import CodecOptions, DatetimeConversion, TypeRegistry
from bson.errors import BSONError

from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.values.types import Document, Value, require_bson

MAX_DOCUMENT_BYTES: Final = 16 * 1024 * 1024

# Decodes every date, and leaves a UUID as binary data.
DECODING: Final[CodecOptions[Any]] = CodecOptions(
    datetime_conversion=DatetimeConversion.DATETIME_AUTO
)
_ENCODING: Final = DECODING.with_options(
    uuid_representation=UuidRepresentation.STANDARD,
    type_registry=TypeRegistry(fallback_encoder=require_bson),
)
_WRAPPER_BYTES: Final = 6  # a length, a type and an empty name


def to_bson(document: Document) -> bytes:
    """The fields in their own order: `bson.encode` would move `_id` to the front."""
    try:
        return bson.encode({"": document}, codec_options=_ENCODING)[_WRAPPER_BYTES:-1]
    except (BSONError, UnicodeError) as error:
        raise AggregationError(BAD_VALUE, f"a document is not valid BSON: {error}") from None


def identical(one: Value, other: Value) -> bool:
    """Whether two values are stored as the same bytes. Unlike `==`, this tells 1 from 1.0."""
    return one is other or to_bson({"": one}) == to_bson({"": other})
