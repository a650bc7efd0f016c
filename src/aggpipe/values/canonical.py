"""The border between Python's values and BSON's: what comes in, and what is handed back."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from typing import Any, Final
from uuid import UUID

import numpy as np
from bson import Binary, Code, DBRef, Int64, ObjectId, Regex
from bson.datetime_ms import DatetimeMS

from aggpipe._compat import SIZES_WITH_STR_KEYS
from aggpipe.errors import BAD_VALUE, OVERFLOW, AggregationError
from aggpipe.values.dates import from_millis, to_millis
from aggpipe.values.decimals import pack
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.stand_ins import ValueReader, has_missing_mark, is_missing_mark, stand_in_reader
from aggpipe.values.types import LONG_MAX, LONG_MIN, REAL_TYPES, TYPE_NAMES, Opaque, Value, brief

MAX_DEPTH: Final = 200
MAX_VALUES: Final = 50_000_000  # in one document, counting a shared part each time it appears

CANONICAL_TYPES: Final = frozenset({*TYPE_NAMES, Opaque}) - {DatetimeMS}
# These cannot be changed, so they need no copy and no second look on the way out.
ATOM_TYPES: Final = CANONICAL_TYPES - {dict, list, datetime, Regex, Code, Opaque}
# Every value of these types is canonical.
SETTLED_TYPES: Final = ATOM_TYPES - {int, Int64}
_MAY_HOLD_STAND_INS: Final = frozenset({dict, list, Opaque})

_SMALL: Final = 32  # values in a document or an array

# Copying counts the values it meets. Past this many it checks the whole shape, once.
_UNCHECKED_VALUES: Final = 100_000
_VALUES_TOGETHER: Final = 1_000_000  # that are listed at once, to be checked at C speed
_STRAY_MICROSECONDS: Final = [timedelta(microseconds=count) for count in range(1000)]

_READERS: Final[tuple[tuple[type | tuple[type, ...], ValueReader], ...]] = (
    (Mapping, dict),
    ((list, tuple), list),
    (DBRef, lambda ref: dict(ref.as_doc())),
    ((datetime, DatetimeMS), lambda date: from_millis(to_millis(date))),
    (np.bool_, bool),
    (Int64, Int64),
    (int, int.__int__),
    (np.integer, int),
    ((float, np.floating), float),
    (Decimal, pack),
    (Code, lambda code: Code(str(code), code.scope)),
    (Regex, lambda regex: Regex(regex.pattern, regex.flags)),
    (str, lambda text: "".join([text, ""])),  # str() would give an Enum member's name
    (Binary, lambda data: Binary(data, data.subtype)),
    (bytes, bytes),
    (ObjectId, ObjectId),
    (UUID, lambda uuid: UUID(int=uuid.int)),
    (re.Pattern, Regex.from_native),
)


@lru_cache(maxsize=256)
def _readers(kind: type) -> tuple[ValueReader | None, ValueReader | None, bool]:
    """How a type is read as pymongo would, or else as a stand-in; and whether it may mean null."""
    read = next((read for kinds, read in _READERS if issubclass(kind, kinds)), None)
    if issubclass(kind, np.timedelta64):  # which numpy counts among its integers
        read = None
    may_be_null = has_missing_mark(kind)
    return read, None if read or kind in CANONICAL_TYPES else stand_in_reader(kind), may_be_null


def recognise(value: Value, field: str = "") -> Value:
    """Gives a value its canonical type, but leaves what it contains alone."""
    if type(value) in CANONICAL_TYPES:
        return value
    read, stands_for, may_be_null = _readers(value.__class__)  # a proxy gives its object's class
    if may_be_null and is_missing_mark(value):
        return None
    return read(value) if read else Opaque(value, field, stands_for and fully_converted)


def _stood_for(value: Value) -> Value:
    """What a stand-in stands for, with its contents as they are. Any other value is itself."""
    value = value.value if type(value) is Opaque else value
    _, stands_for, may_be_null = _readers(value.__class__)
    if may_be_null and is_missing_mark(value):
        return None
    return stands_for(value) if stands_for else value


def to_whole_millis(date: datetime) -> Value:
    if date.tzinfo is not None:
        return from_millis(to_millis(date))
    return date - _STRAY_MICROSECONDS[stray] if (stray := date.microsecond % 1000) else date


def too_deep() -> AggregationError:
    return AggregationError(
        OVERFLOW, f"a value is nested more than {MAX_DEPTH} levels deep, or contains itself"
    )


def check_shape(root: Value, converts: bool = False) -> int:
    """Counts a value's parts, visiting shared ones once, and refuses too many or too deep."""
    measured: dict[int, tuple[int, int, Value]] = {}

    def may_have_parts(value: Value) -> bool:
        is_container = isinstance(value, (Mapping, list, tuple))
        return is_container or (converts and type(recognise(value)) is Opaque)

    def measure(value: Value, depth: int) -> tuple[int, int]:
        if id(value) not in measured:
            if depth > MAX_DEPTH:
                raise too_deep()
            parts = _stood_for(value) if converts else value
            parts = parts if isinstance(parts, (Mapping, list, tuple)) else ()
            count, height = len(parts), 0
            for child in parts.values() if isinstance(parts, Mapping) else parts:
                if type(child) not in ATOM_TYPES and may_have_parts(child):
                    below, levels = measure(child, depth + 1)
                    count, height = count + below, max(height, levels)
            measured[id(value)] = count, height + 1, value
        return measured[id(value)][:2]

    if not may_have_parts(root):
        return 0
    count, height = measure(root, 1)
    if height > MAX_DEPTH:
        raise too_deep()
    if count > MAX_VALUES:
        raise AggregationError(10334, f"a document holds more than {MAX_VALUES:,} values")
    return count


def check_names(document: dict[Any, Value]) -> None:
    """Refuses a key that is not a string, which might be the field that seems to be missing."""
    if document.__sizeof__() not in SIZES_WITH_STR_KEYS:
        for name in document:
            if not isinstance(name, str):
                reason = f"a field name must be a string, not {type(name).__name__} {brief(name)}"
                raise AggregationError(BAD_VALUE, reason)


def check_all_names(documents: list[dict[Any, Value]]) -> None:
    if not SIZES_WITH_STR_KEYS.issuperset(map(dict.__sizeof__, documents)):
        for document in documents:
            check_names(document)


class TooManyValues(Exception):
    """A value is larger than its copier was prepared for."""


class _Walk:
    """The copying of one value, which stops at nesting or size that no real document has."""

    __slots__ = ("allowance", "root")
    allowance: int
    root: Value
    converts = False  # it replaces stand-ins

    def opaque(self, value: Opaque, depth: int) -> Value:
        """What takes the place of a value with no BSON type."""
        return value

    def shallow(self, container: Value, depth: int) -> Value:
        """A copy of one dict or list, for the rare cases that the copiers do not settle inline."""
        if self.allowance < 0:
            if self.root is None:
                raise TooManyValues
            check_shape(self.root, self.converts)
            self.allowance = LONG_MAX
        if depth > MAX_DEPTH:
            raise too_deep()
        if type(container) is list:
            return container.copy()
        check_names(container)
        return {str.__str__(name): value for name, value in container.items()}


class _ConvertingWalk(_Walk):
    __slots__ = ()
    converts = True

    def opaque(self, value: Opaque, depth: int) -> Value:
        if not value.convert:
            return value
        return _copied(_stood_for(value), value.field, depth, self, SETTLED_TYPES)


class _StrictWalk(_Walk):
    __slots__ = ()

    def opaque(self, value: Opaque, depth: int) -> Value:
        return value.refuse() if value.convert else value


def _unshared(value: Value) -> Value:
    if type(value) is Regex:
        return Regex(value.pattern, value.flags)
    return Code(str(value), canonical(value.scope))


def _copied(value: Value, field: str, depth: int, walk: _Walk, kept: frozenset[type]) -> Value:
    """Values of the `kept` types need no copy: `SETTLED_TYPES`, or `ATOM_TYPES` for an export."""
    kind = type(value)
    if kind is dict:
        walk.allowance = left = walk.allowance - len(value)
        is_usual = left > 0 and depth < MAX_DEPTH and value.__sizeof__() in SIZES_WITH_STR_KEYS
        copy = value.copy() if is_usual else walk.shallow(value, depth)
        for name, child in value.items():
            if type(child) not in kept and not (type(child) is int and child.bit_length() < 64):
                copy[name] = _copied(child, name, depth + 1, walk, kept)
        return as_reference(copy) if kept is ATOM_TYPES and "$ref" in copy and depth > 1 else copy
    if kind is list:
        walk.allowance = left = walk.allowance - len(value)
        copy = value.copy() if left > 0 and depth < MAX_DEPTH else walk.shallow(value, depth)
        for place, child in enumerate(value):
            if type(child) not in kept and not (type(child) is int and child.bit_length() < 64):
                copy[place] = _copied(child, field, depth + 1, walk, kept)
        return copy
    if kind is datetime:
        return to_whole_millis(value)
    if kind in kept:
        return value
    if kind is int or kind is Int64:
        return value if LONG_MIN <= value <= LONG_MAX else Opaque(value, field)
    if kind is Regex or kind is Code:
        return _unshared(value)
    if kind is Opaque:
        return value.value if kept is ATOM_TYPES else walk.opaque(value, depth)
    value = recognise(value, field)
    return value if type(value) is DatetimeMS else _copied(value, field, depth, walk, kept)


def as_reference(document: dict[str, Value]) -> Value:
    """A DBRef for a document of that shape, as pymongo decodes it."""
    name, database = document.get("$ref"), document.get("$db")
    if type(name) is not str or "$id" not in document or not isinstance(database, str | None):
        return document
    extra = {key: item for key, item in document.items() if key not in ("$ref", "$id", "$db")}
    return DBRef(name, document["$id"], database, extra)


def canonical(value: object, field: str = "", most: int | None = None) -> Value:
    """A deep copy in canonical types: the value as pymongo would store it and read it back.

    With `most`, it raises `TooManyValues` rather than copy more values than that.
    """
    walk = _Walk()
    walk.root, walk.allowance = (value, _UNCHECKED_VALUES) if most is None else (None, most)
    return _copied(value, field, 1, walk, SETTLED_TYPES)


def fully_converted(value: object, field: str = "") -> Value:
    """Like `canonical`, with each stand-in replaced by the value that it stands for."""
    if type(found := _stood_for(value)) in SETTLED_TYPES:
        return found
    if type(found) is datetime:
        return to_whole_millis(found)
    walk = _ConvertingWalk()
    walk.root, walk.allowance = value, _UNCHECKED_VALUES
    return _copied(found, field, 1, walk, SETTLED_TYPES)


def without_stand_ins(value: Value) -> Value:
    """`fully_converted` for a canonical value, which it may give itself."""
    return fully_converted(value) if type(value) in _MAY_HOLD_STAND_INS else value


def strictly_canonical(value: object) -> Value:
    """Like `canonical`, but it refuses a stand-in, as pymongo does."""
    walk = _StrictWalk()
    walk.root, walk.allowance = value, _UNCHECKED_VALUES
    return _copied(value, "", 1, walk, SETTLED_TYPES)


def settled(value: Value, field: str = "") -> Value:
    """Like `canonical`, but it may give the value itself."""
    kind = type(value)
    if kind is datetime:
        return to_whole_millis(value)
    if (kind is int or kind is Int64) and value.bit_length() < 64:
        return value
    is_settled = _are_settled(value, 1) if kind is list else _are_settled((value,), 2)
    return value if is_settled else canonical(value, field)


def _are_settled(values: Iterable[Value], levels: int) -> bool:
    """Whether values are canonical. It looks so many levels into those that are small."""
    for value in values:
        if (kind := type(value)) in SETTLED_TYPES:
            continue
        if kind is int or kind is Int64:
            if value.bit_length() > 63:
                return False
        elif kind is datetime:
            if value.tzinfo is not None or value.microsecond % 1000:
                return False
        elif kind is dict and levels and len(value) <= _SMALL:
            is_named = value.__sizeof__() in SIZES_WITH_STR_KEYS
            if not (is_named and _are_settled(value.values(), levels - 1)):
                return False
        elif kind is not list or not levels or len(value) > _SMALL or not _are_settled(value, 0):
            return False
    return True


def export(value: Value, depth: int = 1) -> Value:
    """A deep copy for the caller to keep and change. `depth` is 1 for a whole document."""
    walk = _Walk()
    walk.root, walk.allowance = value, _UNCHECKED_VALUES
    return _copied(value, "", depth, walk, ATOM_TYPES)


def exported(values: Iterable[Value], depth: int = 1) -> list[Value]:
    """`export` for each."""
    return [value if type(value) in ATOM_TYPES else export(value, depth) for value in values]


def of_type(kind: type, values: Sequence[Value], types: Set[type]) -> Sequence[Value]:
    """The values of one type, given the types of them all."""
    if kind not in types:
        return ()
    return values if len(types) == 1 else [value for value in values if type(value) is kind]


def fit_in_longs(integers: Sequence[int]) -> bool:
    return not integers or (min(integers) >= LONG_MIN and max(integers) <= LONG_MAX)


def are_canonical(values: Sequence[Value], types: frozenset[type], levels: int = 5) -> bool:
    """A check at C speed, a level at a time. It may wrongly say no, and does for an `Opaque`."""
    if types <= SETTLED_TYPES:
        return True
    if not types <= CANONICAL_TYPES or Opaque in types or not levels:
        return False

    if types <= REAL_TYPES:
        with suppress(OverflowError):
            if math.hypot(*values) < LONG_MAX:  # one pass, where `min` and `max` take two
                return True

    for kind in int, Int64:
        if kind in types and not fit_in_longs(of_type(kind, values, types)):
            return False
    if [at for at in of_type(datetime, values, types) if at.microsecond % 1000 or at.tzinfo]:
        return False
    if types.isdisjoint((dict, list)):
        return True
    documents, arrays = of_type(dict, values, types), of_type(list, values, types)
    if sum(map(len, documents)) + sum(map(len, arrays)) > _VALUES_TOGETHER:
        return False
    if not SIZES_WITH_STR_KEYS.issuperset(map(dict.__sizeof__, documents)):
        return False
    children = [*chain.from_iterable(map(dict.values, documents)), *chain.from_iterable(arrays)]
    return are_canonical(children, frozenset(map(type, children)), levels - 1)
