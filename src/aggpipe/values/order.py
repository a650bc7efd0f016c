"""BSON's order and equality. Unlike Python's, true is not 1, and NaN equals NaN."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable
from operator import attrgetter
from typing import Any, Final, TypeAlias

from bson import Code, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp

from aggpipe._compat import OBJECT_ID_BYTES
from aggpipe.values.dates import to_millis
from aggpipe.values.numbers import to_python
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.regex import flag_letters
from aggpipe.values.types import (
    BINARY_TYPES,
    DATE_TYPES,
    NUMBER_TYPES,
    REAL_TYPES,
    Document,
    Missing,
    NoneType,
    Opaque,
    Value,
    binary_parts,
    converted,
)

Key: TypeAlias = tuple[Any, ...]

# Values of different ranks compare by rank alone.
_BY_RANK: Final[tuple[frozenset[type] | set[type], ...]] = (
    {MinKey},
    {Missing},
    {NoneType},
    NUMBER_TYPES,
    {str},
    {dict},
    {list},
    BINARY_TYPES,
    {ObjectId},
    {bool},
    DATE_TYPES,
    {Timestamp},
    {Regex},
    {Code},
    {MaxKey},
)
RANKS: Final = {kind: rank for rank, kinds in enumerate(_BY_RANK) for kind in kinds}
_NUMBER, _STRING = RANKS[int], RANKS[str]
_ID_BYTES: Final = attrgetter(OBJECT_ID_BYTES)
_SELF_IDENTIFYING: Final = frozenset({int, Int64, NoneType, Missing, datetime})


def id_bytes(ids: Iterable[ObjectId]) -> list[bytes]:
    """Keys that Python hashes and orders far more quickly than it does the ObjectIds."""
    return list(map(_ID_BYTES, ids))


def rank(value: Value) -> int:
    return RANKS[type(converted(value))]


class Order:
    """Compares values, with strings ordered by code point or by a collation."""

    def __init__(
        self, text_key: Callable[[str], bytes] | None = None, spec: Document | None = None
    ) -> None:
        self._text_key = text_key
        self.spec = spec
        self.is_binary = text_key is None
        # Values of these types are their own identity.
        self.self_identifying = _SELF_IDENTIFYING | {str} if self.is_binary else _SELF_IDENTIFYING

    def key(self, value: Value) -> Key:
        """A hashable tuple that Python orders as BSON orders the value."""
        kind = type(value)
        if kind is str:
            return _STRING, self._text_key(value) if self._text_key else value
        if kind in NUMBER_TYPES:
            number = to_python(value) if kind is Decimal128 else value
            return (_NUMBER, number) if number == number else (_NUMBER,)
        if kind is Opaque:
            return self.key(converted(value))
        position = RANKS[kind]
        if kind is dict:
            keys = map(self.key, value.values())
            return position, *[(key[0], name, key) for name, key in zip(value, keys)]
        if kind is list:
            return position, *map(self.key, value)
        return position, *_COMPARED_BY[kind](value)

    def identity(self, value: Value) -> Hashable:
        """A hashable that is equal for equal values; cheaper than `key` for the common types."""
        kind = type(value)
        if kind in self.self_identifying:
            return value  # type: ignore[no-any-return]
        if kind is ObjectId:
            return value.binary  # type: ignore[no-any-return]
        if kind is Opaque:
            return self.identity(converted(value))
        key = self.key(value)
        return key[1] if key[0] == _NUMBER and len(key) == 2 else key

    def compare(self, left: Value, right: Value) -> int:
        """-1, 0 or 1."""
        kind = type(left)
        if kind is not type(right) or kind not in self.self_identifying or left is right:
            left, right = self.key(left), self.key(right)
        return int(left > right) - int(left < right)

    def is_native(self, values: Collection[Value], types: set[type] | None = None) -> bool:
        """Whether Python orders some canonical values, of just those types, as BSON does."""
        types = types or set(map(type, values))
        if float in types and types <= REAL_TYPES:
            return (total := sum(values)) == total  # there is no NaN
        return types <= REAL_TYPES or types == {datetime} or (self.is_binary and types == {str})

    def sorted(self, values: Collection[Value], reverse: bool = False) -> list[Value]:
        """A stable sort."""
        return sorted(values, key=None if self.is_native(values) else self.key, reverse=reverse)

    def equal(self, left: Value, right: Value) -> bool:
        return self.identity(left) == self.identity(right)


def _binary_key(value: Value) -> Key:
    data, subtype = binary_parts(value)
    return len(data), subtype, data


_COMPARED_BY: Final[dict[type, Callable[[Value], Key]]] = {
    bool: lambda truth: (truth,),
    ObjectId: lambda identifier: (identifier.binary,),
    Timestamp: lambda stamp: (stamp.time, stamp.inc),
    Regex: lambda regex: (regex.pattern, flag_letters(regex)),
    Code: lambda code: (code.scope is not None, str(code), BINARY.key(code.scope)),
    **dict.fromkeys(DATE_TYPES, lambda date: (to_millis(date),)),
    **dict.fromkeys(BINARY_TYPES, _binary_key),
    **dict.fromkeys([MinKey, Missing, NoneType, MaxKey], lambda _: ()),
}
BINARY: Final[Order] = Order()
