"""Copies a caller's document, checks it and finds its size as BSON, all in one visit.

`canonical` and `to_bson` are the reference. They get each value of a rare type, and the whole of
any document that might be refused. Field names that keep coming get a compiled function.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Final, TypeAlias

from bson import Decimal128, Int64, ObjectId, Timestamp

from aggpipe.codegen.builder import Builder
from aggpipe.codegen.guards import ASCII, DATE, INT, Guard
from aggpipe.codegen.operands import Operand
from aggpipe.errors import AggregationError
from aggpipe.values.canonical import canonical, settled
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import INT_MAX, INT_MIN, LONG_MAX, LONG_MIN, Document, NoneType, Value

# Given a document and the levels of nesting that are left, gives its copy and its size.
Measurer: TypeAlias = Callable[[Document, int], tuple[Document, int]]

COMPILED_AFTER: Final = 200  # documents; compiling costs about as much as it saves on that many
_MAX_LAYOUTS: Final = 512
_MAX_NAME_BYTES: Final = 2048  # of a layout that is remembered
_MAX_SAMPLE_BYTES: Final = 1 << 16  # which bounds the length of the code
_MAX_LEVELS: Final = 64
_MAX_BYTES: Final = MAX_DOCUMENT_BYTES - 1024  # which leaves room for an `_id`
_FIXED_BYTES: Final[dict[type, int]] = {
    float: 8,
    bool: 1,
    NoneType: 0,
    ObjectId: 12,
    Decimal128: 16,
}

_MAX_INLINE_DEPTH, _MAX_INLINE_FIELDS = 3, 32
_SHORT_ARRAY: Final = 10  # the name of each element is one digit
# For a type that a value is expected to have: its guard, and the code for its bytes.
_INLINE: Final[dict[type, tuple[Guard, str]]] = {
    int: (INT, "4"),
    str: (ASCII, "len({0}) + 5"),
    datetime: (DATE, "8"),
}

_measurers: Final[dict[tuple[str, ...], Measurer]] = {}  # by field names


class _Doubtful(Exception):
    """Only the reference can tell whether, and how, the document is stored."""


def _frame_bytes(document: Document) -> int:
    """What a document takes without its values."""
    if not {str}.issuperset(map(type, document)) or "\0" in (text := "".join(document)):
        raise _Doubtful
    return 5 + len(text.encode()) + 2 * len(document)


class _Layout:
    """Measures documents that have these field names, until a compiled function takes over.

    The copies share the names, where a decoder makes new ones for each document.
    """

    def __init__(self, document: Document) -> None:
        self._names, self._uses, self._size = tuple(document), 0, _frame_bytes(document)
        if self._size <= _MAX_NAME_BYTES:
            if len(_measurers) >= _MAX_LAYOUTS:
                _measurers.clear()
            _measurers[self._names] = self

    def __call__(self, document: Document, levels: int) -> tuple[Document, int]:
        self._uses += 1
        copy, size = {}, self._size
        for name, value in zip(self._names, document.values()):
            copy[name], inner = _measure(value, levels)
            if (size := size + inner) > _MAX_BYTES:  # shared parts can add up to any size
                raise _Doubtful
        if self._uses >= COMPILED_AFTER and size <= _MAX_SAMPLE_BYTES:
            _measurers[self._names] = _compiled(copy)
        return copy, size


def _compiled(sample: Document) -> Measurer:
    """`_Layout.__call__` unrolled, for documents whose values are mostly like a sample's."""
    b = Builder("document, levels")
    b.line(f"if levels <= {_MAX_INLINE_DEPTH}: raise {b.bind(_Doubtful)}")
    b.line("size = 0")
    b.line(f"return {_write_document(b, sample, 'document', 0)}, size")
    return b.build()


def _write_document(b: Builder, sample: Document, document: str, depth: int) -> str:
    """Lines that add to `size` for a document with the sample's names, and code for its copy."""
    values = [b.local() for _ in sample]
    b.line(f"[{', '.join(values)}] = {document}.values()")
    b.line(f"size += {b.bind(_frame_bytes(sample))}")
    for value, example in zip(values, sample.values()):
        _write_value(b, example, value, depth)
    return f"{{{', '.join(f'{b.bind(name)}: {value}' for name, value in zip(sample, values))}}}"


def _write_value(b: Builder, sample: Value, value: str, depth: int) -> None:
    """The same for any value. Its variable then holds the copy."""
    kind, may_nest = type(sample), depth < _MAX_INLINE_DEPTH
    if kind in _FIXED_BYTES:
        b.line(f"if type({value}) is {b.bind(kind)}: size += {_FIXED_BYTES[kind]}")
    elif kind in _INLINE:
        guard, size = _INLINE[kind]
        b.line(f"if {guard.code(b, Operand(value))}: size += {size.format(value)}")
    elif kind is dict and may_nest and len(sample) <= _MAX_INLINE_FIELDS:
        with b.block(f"if type({value}) is dict and tuple({value}) == {b.bind(tuple(sample))}:"):
            b.line(f"{value} = {_write_document(b, sample, value, depth + 1)}")
    elif kind is list and may_nest and sample:
        with b.block(f"if type({value}) is list and len({value}) <= {_SHORT_ARRAY}:"):
            b.line(f"size += 5 + 3 * len({value})")
            copy, element = b.assign("[]"), b.local()
            with b.block(f"for {element} in {value}:"):
                _write_value(b, sample[0], element, depth + 1)
                b.line(f"{copy}.append({element})")
            b.line(f"{value} = {copy}")
    else:
        b.line("if False: pass")
    with b.block("else:"):
        b.line(f"{value}, inner = {b.bind(_measure)}({value}, levels - {depth})")
        b.line(f"if (size := size + inner) > {_MAX_BYTES}: raise {b.bind(_Doubtful)}")


def _measure(value: Value, levels: int) -> tuple[Value, int]:
    """A canonical copy of any value, and its size without a type or a name."""
    kind = type(value)
    if kind is dict or kind is list:
        if not levels:
            raise _Doubtful
        if kind is list:
            return _measure_array(value, levels - 1)
        return (_measurers.get(tuple(value)) or _Layout(value))(value, levels - 1)
    if kind is str:
        return value, len(value.encode()) + 5
    if kind in _FIXED_BYTES:
        return value, _FIXED_BYTES[kind]
    if (kind is int or kind is Int64) and LONG_MIN <= value <= LONG_MAX:
        return value, 4 if kind is int and INT_MIN <= value <= INT_MAX else 8
    if kind is datetime:
        return settled(value), 8
    if kind is bytes:
        return value, len(value) + 5
    if type(value := canonical(value)) in (dict, list):
        return _measure(value, levels)
    if type(value) is Timestamp and not value.time:  # an insert may fill it in
        raise _Doubtful
    return value, len(to_bson({"": value})) - 7  # the bytes around a field with no name


def names_bytes(count: int) -> int:
    """What the types and the names of an array's elements take."""
    size, power = 3 * count, 10
    while power < count:  # the name of each position from here on has another digit
        size, power = size + count - power, power * 10
    return size


def _measure_array(array: list[Value], levels: int) -> tuple[list[Value], int]:
    size = 5 + 3 * (count := len(array))
    if count > _SHORT_ARRAY:
        size = 5 + names_bytes(count)
        kinds = set(map(type, array))
        if kinds == {float}:
            return array.copy(), size + 8 * count
        if kinds == {int} and min(array) >= INT_MIN and max(array) <= INT_MAX:
            return array.copy(), size + 4 * count
    copy = []
    for value in array:
        if type(value) is dict and levels:
            value, inner = (_measurers.get(tuple(value)) or _Layout(value))(value, levels - 1)
        else:
            value, inner = _measure(value, levels)
        copy.append(value)
        if (size := size + inner) > _MAX_BYTES:
            raise _Doubtful
    return copy, size


def measured_copy(given: object) -> tuple[Document, int] | None:
    """A canonical copy of a mapping and its size, or None if a limit or a check is in doubt."""
    if type(given) is not dict:
        if not isinstance(given, Mapping):
            return None
        given = dict(given)
    try:
        measured = (_measurers.get(tuple(given)) or _Layout(given))(given, _MAX_LEVELS)
    except (_Doubtful, UnicodeError, AggregationError):
        return None
    return measured if measured[1] <= _MAX_BYTES else None
