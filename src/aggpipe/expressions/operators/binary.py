"""Hashes, and the subtype of binary data."""

from __future__ import annotations

import hashlib
from typing import Final

from aggpipe.expressions.declare import Named, function
from aggpipe.expressions.operators.strings import text, utf8
from aggpipe.values.types import (
    BINARY_TYPES,
    Value,
    binary_parts,
    is_nullish,
    require_bson,
    wrong_type,
)

_HASH: Final = Named({"input": 9, "algorithm": 9}, not_object=9, unknown=9)


@function("$subtype", 1, null_gives_null=True, since=(8, 3))
def subtype(value: Value) -> int:
    """The subtype of binary data."""
    if type(value) not in BINARY_TYPES:
        raise wrong_type(10389300, "binary data", value)
    return binary_parts(value)[1]


@function("$hash", _HASH, stops_at_null=True, since=(8, 3))
def hash_(value: Value, algorithm: Value) -> bytes | None:
    """The MD5, SHA-256 or XXH64 hash of a string or of binary data."""
    if is_nullish(value):
        return None
    if type(require_bson(value)) not in (str, *BINARY_TYPES):
        raise wrong_type(10754000, "a string or binary data", value, "'input'")
    data = utf8(value) if type(value) is str else binary_parts(value)[0]
    if text(algorithm, 10754001, "'algorithm'") == "xxh64":
        import xxhash

        return xxhash.xxh64_digest(data)
    if algorithm not in ("md5", "sha256"):
        raise wrong_type(10754002, "md5, sha256 or xxh64", algorithm, "'algorithm'")
    digest = hashlib.md5 if algorithm == "md5" else hashlib.sha256
    return digest(data, usedforsecurity=False).digest()


@function("$hexHash", _HASH, stops_at_null=True, since=(8, 3))
def hex_hash(value: Value, algorithm: Value) -> str | None:
    """The same as `$hash`, as upper-case hexadecimal text."""
    digest = hash_(value, algorithm)
    return None if digest is None else digest.hex().upper()
