"""Turns a server's reply, which is a run of BSON documents, into batches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Final

import bson
from bson.codec_options import CodecOptions

from aggpipe.columns.base import DOCUMENTS_ONLY, Column, ObjectColumn, Provenance
from aggpipe.runtime.context import Context
from aggpipe.sources.mongo.replies import transfer_bytes

_DECODED_GROWTH: Final = 8  # Python objects take about this many times their BSON
_REFERENCE: Final = b"$ref\0"  # pymongo decodes a document with this field as a DBRef


def decoded(data: bytes, codec: CodecOptions[Any], ctx: Context) -> Iterator[Column]:
    """A reply in parts, since it may be far larger than was asked for if documents grew."""
    max_rows, max_bytes = ctx.tuning.batch_rows, transfer_bytes(ctx) // _DECODED_GROWTH
    view, start, length_of = memoryview(data), 0, int.from_bytes
    while start < len(data):
        end, reach = start, min(start + max_bytes, len(data))
        for _ in range(max_rows):
            end += length_of(data[end : end + 4], "little")
            if end >= reach:
                break
        is_canonical = data.find(_REFERENCE, start, end) < 0
        documents = bson.decode_all(view[start:end], codec)
        yield ObjectColumn(documents, Provenance(is_canonical), DOCUMENTS_ONLY)
        start = end
