"""The elements of a BSON document as bytes, with no value decoded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Final, TypeAlias

Element: TypeAlias = tuple[int, bytes]  # the number of a type, and the bytes of a value

DOUBLE, STRING, OBJECT, ARRAY, BINARY = range(1, 6)
OBJECT_ID, BOOLEAN, DATE = range(7, 10)
NULL, REGEX, CODE = 10, 11, 13
INT, TIMESTAMP, LONG, DECIMAL = range(16, 20)
MAX_KEY, MIN_KEY = 0x7F, 0xFF

SIZES: Final = {
    **dict.fromkeys([6, 10, MIN_KEY, MAX_KEY], 0),  # undefined and null
    **dict.fromkeys([DOUBLE, DATE, TIMESTAMP, LONG], 8),
    BOOLEAN: 1,
    INT: 4,
    OBJECT_ID: 12,
    DECIMAL: 16,
}
# What a value has beyond the length that it starts with. 12 is a pointer, 14 a symbol, 15 a scope.
BEYOND_LENGTH: Final = {STRING: 4, CODE: 4, 14: 4, 12: 16, BINARY: 5, OBJECT: 0, ARRAY: 0, 15: 0}
# The least length of each value that ends with a zero.
SHORTEST: Final = {STRING: 1, CODE: 1, 14: 1, OBJECT: 5, ARRAY: 5, 15: 14}


def value_end(data: bytes, kind: int, start: int) -> int:
    """Where a value of a type ends. Raises ValueError if it cannot be all there."""
    if kind in SIZES:
        end = start + SIZES[kind]
    elif kind in BEYOND_LENGTH:
        length = int.from_bytes(data[start : start + 4], "little")
        end = start + length + BEYOND_LENGTH[kind]
        if kind in SHORTEST and (length < SHORTEST[kind] or data[end - 1 : end] != b"\0"):
            raise ValueError("a value does not end where its length says")
    elif kind == REGEX:
        end = data.index(0, data.index(0, start) + 1) + 1
    else:
        raise ValueError(f"{kind} is not a BSON type")
    if end > len(data):
        raise ValueError("a value runs past the end")
    return end


def elements(document: bytes) -> Iterator[tuple[bytes, Element]]:
    """Each field's name, with the zero that ends it, and its element."""
    position = 4
    while position < len(document) - 1:
        kind, start = document[position], document.index(0, position + 1) + 1
        name, position = document[position + 1 : start], value_end(document, kind, start)
        yield name, (kind, document[start:position])


def document_of(names: Iterable[bytes], values: Iterable[Element | None]) -> bytes:
    """The opposite of `elements`. A field whose element is None is left out."""
    body = b"".join([b"%c%b%b" % (each[0], n, each[1]) for n, each in zip(names, values) if each])
    return b"%b%b\0" % ((len(body) + 5).to_bytes(4, "little"), body)
