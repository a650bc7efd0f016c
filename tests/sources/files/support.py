"""Files in each layout, written by pymongo, and ways to read and compare them."""

import io
from datetime import datetime

import bson
from bson import json_util
from hypothesis import strategies as st

import aggpipe
from aggpipe.values.encoding import to_bson

CANONICAL = json_util.CANONICAL_JSON_OPTIONS


def _text(document, **options):
    return json_util.dumps(document, json_options=CANONICAL, **options)


def _lines(documents, ending="\n", **options):
    return "".join(_text(document, **options) + ending for document in documents).encode()


LAYOUTS = {
    "lines.jsonl": lambda documents: _lines(documents, ensure_ascii=False),
    "escaped.ndjson": _lines,
    "windows.jsonl": lambda documents: b"\xef\xbb\xbf" + _lines(documents, "\r\n"),
    "spaced.jsonl": lambda documents: b"\n" + _lines(documents, " \n\n\t"),
    "unended.jsonl": lambda documents: _lines(documents)[:-1],
    "joined.json": lambda documents: _lines(documents, ""),
    "pretty.json": lambda documents: _lines(documents, indent=2, ensure_ascii=False),
    "unindented.json": lambda documents: _lines(documents, indent=0),
    "array.json": lambda documents: _text(documents, ensure_ascii=False).encode(),
    "pretty_array.json": lambda documents: _text(documents, indent=0).encode(),
    "dump.bson": lambda documents: b"".join(map(to_bson, documents)),
}

_texts = st.text(max_size=6) | st.sampled_from(["}\n{", '"},{"', "\\", "\\ud83d", "😀", "\ufeff"])
_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**31), 2**31 - 1)
    | st.integers(-(2**63), 2**63 - 1).map(bson.Int64)
    | st.floats(allow_nan=False)
    | _texts
    | st.binary(max_size=4)
    | st.binary(min_size=12, max_size=12).map(bson.ObjectId)
    | st.datetimes(datetime(1900, 1, 1)).map(lambda date: date.replace(microsecond=123000))
    | st.just(bson.Decimal128("1.50")),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abé"), inner),
    max_leaves=5,
)
documents = st.lists(st.dictionaries(st.sampled_from(["_id", "a", "b"]), _values), max_size=6)
layouts = st.sampled_from(list(LAYOUTS))


class Trickle(io.RawIOBase):
    """A stream that gives a few bytes at a time, as a pipe may."""

    def __init__(self, data, sizes, name=None):
        self._data, self._sizes, self._reads, self.name = io.BytesIO(data), sizes, 0, name

    def read(self, count=-1):
        self._reads += 1
        return self._data.read(min(count, self._sizes[self._reads % len(self._sizes)]))


def read(source, pipeline=(), **options):
    return aggpipe.aggregate(source, list(pipeline), **options).to_list()


def exactly(found):
    """For comparisons that see types and the order of fields."""
    return [to_bson(document) for document in found]


def saved(folder, name, data):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path
