"""Documents as the bytes of a file, with their types and their order of fields."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Final

from bson import json_util
from bson.binary import UuidRepresentation

from aggpipe.errors import AggregationError
from aggpipe.memory.budget import format_size
from aggpipe.terminal import visible
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.types import Document, Value

# Relaxed mode by itself would write a small long as it writes an int.
_OPTIONS: Final = json_util.RELAXED_JSON_OPTIONS.with_options(
    uuid_representation=UuidRepresentation.STANDARD
)
_OPTIONS.strict_number_long = True
_PLAIN: Final = frozenset({str, int, bool, type(None)})
_ENCODER: Final = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


def _extended(value: Value) -> Value:
    kind = type(value)
    if kind is dict:
        return {k: v if type(v) in _PLAIN else _extended(v) for k, v in value.items()}
    if kind is list:
        return [item if type(item) in _PLAIN else _extended(item) for item in value]
    if kind is float and math.isfinite(value):
        return value
    return json_util.default(value, _OPTIONS)


def to_json(document: Document) -> bytes:
    """One line of relaxed Extended JSON."""
    return visible(_ENCODER.encode(_extended(document))).encode()


def _json_lines(documents: Iterable[Document]) -> Iterator[bytes]:
    for document in documents:
        yield to_json(document) + b"\n"


def _json_array(documents: Iterable[Document]) -> Iterator[bytes]:
    before = b"[\n"
    for document in documents:
        yield before + to_json(document)
        before = b",\n"
    yield b"[]\n" if before == b"[\n" else b"\n]\n"


def _bson(documents: Iterable[Document]) -> Iterator[bytes]:
    for document in documents:
        if len(data := to_bson(document)) > MAX_DOCUMENT_BYTES:
            reason = f"a result of {format_size(len(data))} is too large for BSON; write JSON"
            raise AggregationError(10334, reason)
        yield data


ENCODERS: Final[dict[str, Callable[[Iterable[Document]], Iterator[bytes]]]] = {
    "jsonl": _json_lines,
    "json": _json_array,
    "bson": _bson,
}
FORMATS: Final = ("table", *ENCODERS)
