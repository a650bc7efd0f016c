"""Copies a caller's document, checks it and finds its size as BSON, all in one visit.

`canonical` and `to_bson` are the reference. They get each value of a rare type, and the whole of
any document that might be refused. Field names that keep coming get a compiled function.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Final, TypeAlias

from bson import Decimal128, Int64, ObjectId, Timestamp

from aggpipe.errors import AggregationError
from aggpipe.values.canonical import canonical
from aggpipe.values.dates import from_millis, to_millis
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import INT_MAX, INT_MIN, LONG_MAX, LONG_MIN, Document, NoneType, Value

# Given a document and the levels of nesting that are left, gives its copy and its size.
Measurer: TypeAlias = Callable[[Document, int], tuple[Document, int]]

COMPILED_AFTER: Final = 200  # documents; compiling costs about as much as it saves on that many
_MAX_LAYOUTS: Final = 512
_MAX_NAME_BYTES: Final = 2048  # of a layout that is remembered
_MAX_LEVELS: Final = 64
_MAX_BYTES: Final = MAX_DOCUMENT_BYTES - 1024  # which leaves room for an `_id`
_FIXED_BYTES: Final[dict[type, int]] = {
    float: 8,
    bool: 1,
    NoneType: 0,
    ObjectId: 12,
    Decimal128: 16,
}

# For a type that a field is expected to have: a further guard on the value, the bytes that any
# such value takes, and a statement that adds the rest.
_INLINE: Final[dict[type, tuple[str, int, str]]] = {
    **{kind: ("True", size, "pass") for kind, size in _FIXED_BYTES.items()},
    int: (f"{INT_MIN} <= VALUE <= {INT_MAX}", 4, "pass"),
    str: ("VALUE.isascii()", 5, "size += len(VALUE)"),
    datetime: ("VALUE.tzinfo is None and not VALUE.microsecond % 1000", 8, "pass"),
}

_measurers: Final[dict[tuple[str, ...], Measurer]] = {}  # by field names


class _Doubtful(Exception):
    """Only the reference can tell whether, and how, the document is stored."""


class _Layout:
    """Measures documents that have these field names, until a compiled function takes over.

    The copies share the names, where a decoder makes new ones for each document.
    """

    def __init__(self, document: Document) -> None:
        self._names, self._uses = tuple(document), 0
        if not {str}.issuperset(map(type, document)) or "\0" in (text := "".join(document)):
            raise _Doubtful
        self._size = 5 + len(text.encode()) + 2 * len(document)
        if self._size <= _MAX_NAME_BYTES:
            if len(_measurers) >= _MAX_LAYOUTS:
                _measurers.clear()
            _measurers[self._names] = self

    def __call__(self, document: Document, levels: int) -> tuple[Document, int]:
        self._uses += 1
        if self._uses == COMPILED_AFTER:
            kinds: list[Any] = [
                type(v) if type(v) in _INLINE else object for v in document.values()
            ]
            _measurers[self._names] = _compiled(*kinds)(self._size, *self._names)
        copy, size = {}, self._size
        for name, value in zip(self._names, document.values()):
            copy[name], inner = _measure(value, levels)
            if (size := size + inner) > _MAX_BYTES:  # shared parts can add up to any size
                raise _Doubtful
        return copy, size


_FUNCTION: Final = """
def bind(base, {names}):
    def measurer(document, levels):
        [{values}], size = document.values(), base + {expected}{fields}
        return {{{pairs}}}, size
    return measurer
"""
_FIELD: Final = """
        if {guard}: {rest}
        else:
            VALUE, inner = measure(VALUE, levels)
            if (size := size + inner - {fixed}) > {limit}: raise Doubtful"""


@lru_cache(maxsize=_MAX_LAYOUTS)
def _compiled(*kinds: type) -> Callable[..., Measurer]:
    """`_Layout.__call__` unrolled. Field names are bound as arguments, and never become source."""
    values, names = ([f"{letter}{n}" for n in range(len(kinds))] for letter in "vk")
    namespace: dict[str, Any] = {"measure": _measure, "Doubtful": _Doubtful}
    fields, expected = "", 0
    for value, kind in zip(values, kinds):
        guard, fixed, rest = _INLINE.get(kind, ("", 0, "pass"))
        guard = f"type(VALUE) is {value}_type and {guard}" if guard else "False"
        field = _FIELD.format(guard=guard, rest=rest, fixed=fixed, limit=_MAX_BYTES)
        fields, expected = fields + field.replace("VALUE", value), expected + fixed
        namespace[f"{value}_type"] = kind
    source = _FUNCTION.format(
        names=", ".join(names),
        values=", ".join(values),
        pairs=", ".join(map("{}: {}".format, names, values)),
        fields=fields,
        expected=expected,
    )
    exec(source, namespace)
    return namespace["bind"]  # type: ignore[no-any-return]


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
        return from_millis(to_millis(value)), 8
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
    if count > 10:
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
