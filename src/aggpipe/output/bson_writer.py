"""Documents as BSON, one after another."""

from __future__ import annotations

from collections.abc import Iterable
from typing import IO

from aggpipe.errors import AggregationError
from aggpipe.memory.budget import format_size
from aggpipe.values.canonical import fully_converted
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.types import Document


def encoded(document: Document) -> bytes:
    """Refuses a document that no reader of BSON would take."""
    try:
        data = to_bson(document)
    except AggregationError:  # a result may hold stand-ins, which have passed through the pipeline
        data = to_bson(fully_converted(document))
    if len(data) > MAX_DOCUMENT_BYTES:
        reason = f"a result of {format_size(len(data))} is too large for BSON; write JSON"
        raise AggregationError(10334, reason)
    return data


def write_bson(documents: Iterable[Document | bytes], file: IO[bytes], plain: bool) -> None:
    """Bytes are a document that is BSON already."""
    file.writelines(each if isinstance(each, bytes) else encoded(each) for each in documents)
