"""Numbers, and arrays of them, as binary data. An array becomes a vector, which is subtype 9."""

from __future__ import annotations

import struct
from typing import Final, Literal

import numpy as np
from bson import Binary, Int64

from aggpipe.errors import AggregationError
from aggpipe.values.types import Value, binary_parts, type_name

ByteOrder = Literal["little", "big"]

VECTOR: Final = 9
_BITS, _BYTES, _FLOATS = 0x10, 0x03, 0x27  # a vector's first byte; the second counts unused bits
_MARKS: Final = {"little": "<", "big": ">"}
_CODES: Final = {"int": "i", "long": "q", "double": "d"}
_READABLE: Final = {  # the format of each length
    "int": {1: "b", 2: "h", 4: "i"},
    "long": {1: "b", 2: "h", 4: "i", 8: "q"},
    "double": {4: "f", 8: "d"},
}


def number_to_bytes(number: Value, order: ByteOrder) -> bytes:
    return struct.pack(_MARKS[order] + _CODES[type_name(number)], number)


def bytes_to_number(value: Value, target: str, order: ByteOrder) -> Value:
    data = binary_parts(value)[0]
    if (code := _READABLE[target].get(len(data))) is None:
        raise ValueError(f"it has {len(data)} bytes")
    (number,) = struct.unpack(_MARKS[order] + code, data)
    return Int64(number) if target == "long" else number


def array_to_vector(items: list[Value], order: ByteOrder) -> Binary:
    """In the smallest of the three layouts that holds every element."""
    kinds = set(map(type_name, items))
    if not kinds <= {"bool", "int", "double"}:
        raise ValueError("a vector holds only booleans, ints and doubles")
    if "double" not in kinds and {*items} <= {0, 1}:
        packed = np.packbits(np.array(items, np.bool_)).tobytes()
        return Binary(bytes([_BITS, -len(items) % 8]) + packed, VECTOR)
    if any(type(item) is int and not -128 <= item < 128 for item in items):
        raise ValueError("the ints of a vector must fit in a byte")
    are_bytes = all(-128 <= item < 128 and item == int(item) for item in items)
    if "bool" in kinds:
        raise AggregationError(16003 if are_bytes else 16005, "a vector of numbers has a boolean")
    with np.errstate(over="ignore"):
        data = np.array(items, "b" if are_bytes else f"{_MARKS[order]}f").tobytes()
    return Binary(bytes([_BYTES if are_bytes else _FLOATS, 0]) + data, VECTOR)


def vector_to_array(value: Value, order: ByteOrder = "little") -> list[Value]:
    data, subtype = binary_parts(value)
    if subtype != VECTOR:
        raise ValueError(f"only subtype {VECTOR} is a vector")
    if not data:
        return []
    if len(data) < 2:
        raise AggregationError(10506601, "a vector starts with two bytes that describe it")
    (layout, unused), body = data[:2], data[2:]
    if layout not in (_BITS, _BYTES, _FLOATS):
        raise AggregationError(10506600, f"a vector has no layout {layout:#04x}")
    if unused > (7 if layout == _BITS else 0):
        raise AggregationError(10506606, f"this vector cannot have {unused} unused bits")
    if layout == _FLOATS and len(body) % 4:
        raise AggregationError(10506602, "a vector of floats ends inside one")
    items = np.frombuffer(body, {_BITS: "B", _BYTES: "b", _FLOATS: f"{_MARKS[order]}f"}[layout])
    if layout == _BITS:
        items = np.unpackbits(items).astype(np.bool_)[: max(8 * len(body) - unused, 0)]
    return list(items.tolist())
