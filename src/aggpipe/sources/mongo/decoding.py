"""Turns a server's reply, which is a run of BSON documents, into batches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from bson.codec_options import CodecOptions

from aggpipe.columns.arrays import stretches
from aggpipe.columns.base import Column, slices
from aggpipe.columns.encoded import DECODED_GROWTH
from aggpipe.formats.bson_scanner import Block
from aggpipe.formats.bson_walk import document_bounds
from aggpipe.runtime.context import Context
from aggpipe.sources.mongo.replies import transfer_bytes


def decoded(data: bytes, codec: CodecOptions[Any], ctx: Context) -> Iterator[Column]:
    """A reply in parts, since it may be far larger than was asked for if documents grew."""
    bounds = document_bounds(data, len(data))
    for first, last in stretches(np.diff(bounds), transfer_bytes(ctx) // DECODED_GROWTH):
        part, own = memoryview(data)[bounds[first] : bounds[last]], bounds[first : last + 1]
        documents = Block(part, own - own[0], codec, lambda _: "the server's reply").documents()
        yield from slices(documents, ctx.tuning.column_rows)
