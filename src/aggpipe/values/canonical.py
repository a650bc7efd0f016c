"""The border between Python's values and BSON's: what comes in, and what is handed back."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from itertools import accumulate, chain, pairwise
from operator import iadd
from typing import Final
from uuid import UUID

import numpy as np
from bson import Binary, Code, DBRef, Int64, ObjectId, Regex
from bson.datetime_ms import DatetimeMS

from aggpipe.errors import BAD_VALUE, OVERFLOW, AggregationError
from aggpipe.values.dates import from_millis, to_millis
from aggpipe.values.decimals import pack
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import LONG_MAX, LONG_MIN, TYPE_NAMES, Document, Opaque, Value, brief

MAX_DEPTH: Final = 200
MAX_VALUES: Final = 50_000_000  # in one document, counting a shared part each time it appears

CANONICAL_TYPES: Final = frozenset({*TYPE_NAMES, Opaque}) - {DatetimeMS}
# These need no copy and no second look on the way out.
ATOM_TYPES: Final = CANONICAL_TYPES - {dict, list, datetime, Opaque}
_SETTLED_TYPES: Final = (ATOM_TYPES | {Opaque}) - {int, Int64}

# Copying counts the values it meets. Past this many it checks the whole shape, once.
_UNCHECKED_VALUES: Final = 100_000
# Working a level at a time pays for many values, and is safe while they are not too many or deep.
_MANY_VALUES: Final = 32
_VALUES_TOGETHER: Final = 1_000_000
_LEVELS_TOGETHER: Final = 6
_NESTED_FIELDS: Final = 32

_READERS: Final[tuple[tuple[type | tuple[type, ...], Callable[[Value], Value]], ...]] = (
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
    (str, lambda text: "".join([text, ""])),  # str() would give an Enum member's name
    (Binary, lambda data: Binary(data, data.subtype)),
    (bytes, bytes),
    (ObjectId, ObjectId),
    (UUID, lambda uuid: UUID(int=uuid.int)),
    (re.Pattern, Regex.from_native),
)


def recognise(value: object, field: str = "") -> Value:
    """Gives a value its canonical type, but leaves what it contains alone."""
    if type(value) in CANONICAL_TYPES:
        return value
    if not isinstance(value, np.timedelta64):  # which numpy counts among its integers
        for kinds, read in _READERS:
            if isinstance(value, kinds):
                return read(value)
    return Opaque(value, field)


def _whole_millis(date: datetime) -> Value:
    if date.tzinfo is None and not date.microsecond % 1000:
        return date
    return from_millis(to_millis(date))


def too_deep() -> AggregationError:
    return AggregationError(
        OVERFLOW, f"a value is nested more than {MAX_DEPTH} levels deep, or contains itself"
    )


def check_shape(root: Value) -> int:
    """Counts a value's parts, visiting shared ones once, and refuses too many or too deep."""
    measured: dict[int, tuple[int, int, Value]] = {}

    def measure(value: Value, depth: int) -> tuple[int, int]:
        if id(value) not in measured:
            if depth > MAX_DEPTH:
                raise too_deep()
            count, height = len(value), 0
            for child in value.values() if isinstance(value, Mapping) else value:
                if type(child) not in ATOM_TYPES and isinstance(child, (Mapping, list, tuple)):
                    below, levels = measure(child, depth + 1)
                    count, height = count + below, max(height, levels)
            measured[id(value)] = count, height + 1, value
        return measured[id(value)][:2]

    if not isinstance(root, (Mapping, list, tuple)):
        return 0
    count, height = measure(root, 1)
    if height > MAX_DEPTH:
        raise too_deep()
    if count > MAX_VALUES:
        raise AggregationError(10334, f"a document holds more than {MAX_VALUES:,} values")
    return count


class _Copier:
    """Walks one value at a time, and stops at nesting or size that no real document has."""

    __slots__ = ("_allowance", "_root")

    def start(self, root: Value) -> None:
        self._root, self._allowance = root, _UNCHECKED_VALUES

    def _copy(self, container: Value, depth: int) -> Value:
        """A shallow one."""
        self._allowance -= len(container)
        if self._allowance < 0:
            check_shape(self._root)
            self._allowance = LONG_MAX
        if depth > MAX_DEPTH:
            raise too_deep()
        return container.copy()

    def inward(self, value: Value, field: str, depth: int) -> Value:
        kind = type(value)
        if kind is int or kind is Int64:
            return value if LONG_MIN <= value <= LONG_MAX else Opaque(value, field)
        if kind is datetime:
            return _whole_millis(value)
        if kind is not dict and kind is not list:
            if kind in CANONICAL_TYPES:
                return value
            value = recognise(value, field)
            return value if type(value) is DatetimeMS else self.inward(value, field, depth)
        copy = self._copy(value, depth)
        for key, child in enumerate(value) if kind is list else value.items():
            if kind is dict and not isinstance(key, str):
                raise AggregationError(BAD_VALUE, f"a field name must be a string: {brief(key)}")
            if type(child) not in _SETTLED_TYPES:
                copy[key] = self.inward(child, key if isinstance(key, str) else field, depth + 1)
        return copy

    def outward(self, value: Value, depth: int) -> Value:
        kind = type(value)
        if kind is datetime:
            return _whole_millis(value)
        if kind is not dict and kind is not list:
            if kind is Opaque:
                return value.value
            return value if kind in ATOM_TYPES else self._outward_foreign(recognise(value), depth)
        copy = self._copy(value, depth)
        for key, child in enumerate(value) if kind is list else value.items():
            if type(child) not in ATOM_TYPES:
                copy[key] = self.outward(child, depth + 1)
        return as_reference(copy) if kind is dict and "$ref" in copy and depth > 1 else copy

    def _outward_foreign(self, value: Value, depth: int) -> Value:
        return value if type(value) is DatetimeMS else self.outward(value, depth)


def as_reference(document: dict[str, Value]) -> Value:
    """A DBRef for a document of that shape, as pymongo decodes it."""
    name, database = document.get("$ref"), document.get("$db")
    if type(name) is not str or "$id" not in document or not isinstance(database, str | None):
        return document
    extra = {key: item for key, item in document.items() if key not in ("$ref", "$id", "$db")}
    return DBRef(name, document["$id"], database, extra)


def canonical(value: object, field: str = "") -> Value:
    """A deep copy in canonical types: the value as pymongo would store it and read it back."""
    copier = _Copier()
    copier.start(value)
    return copier.inward(value, field, 1)


def _exported_singly(values: Sequence[Value], depth: int) -> list[Value]:
    copier, copies = _Copier(), []
    for value in values:
        copier.start(value)
        copies.append(copier.outward(value, depth))
    return copies


def exported(values: list[Value], depth: int = 1, own: bool = False) -> list[Value]:
    """Deep copies for the caller to keep and change; the same list if nothing needs copying.

    `depth` is 1 for whole documents. With `own`, documents in the list need no copy themselves.
    Values that are alike are copied a level at a time, at C speed.
    """
    if len(values) < _MANY_VALUES or depth > _LEVELS_TOGETHER:
        return _exported_singly(values, depth)
    types = set(map(type, values))
    if not (others := types - ATOM_TYPES):
        return values
    if len(others) > 1 or (kind := others.pop()) not in (dict, list, datetime):
        return _exported_singly(values, depth)
    alike: list[Value] = (
        values if len(types) == 1 else [value for value in values if type(value) is kind]
    )
    if kind is datetime:
        return values if _have_whole_millis(alike) else _exported_singly(values, depth)
    if sum(map(len, alike)) > _VALUES_TOGETHER:
        return _exported_singly(values, depth)
    copies = (
        _exported_arrays(alike, depth) if kind is list else _exported_objects(alike, depth, own)
    )
    if alike is values:
        return copies
    following = iter(copies).__next__
    return [following() if type(value) is kind else value for value in values]


def _exported_arrays(arrays: list[list[Value]], depth: int) -> list[Value]:
    elements: list[Value] = reduce(iadd, arrays, [])
    if (copies := exported(elements, depth + 1)) is elements:
        return list(map(list.copy, arrays))
    bounds = pairwise(accumulate(map(len, arrays), initial=0))
    return [copies[start:end] for start, end in bounds]


def _exported_objects(documents: list[Document], depth: int, own: bool) -> list[Value]:
    sample = documents[:: len(documents) // 8 + 1]
    names = {name for d in sample for name, value in d.items() if type(value) not in ATOM_TYPES}
    if len(names) > _NESTED_FIELDS or (depth > 1 and any("$ref" in d for d in documents)):
        return _exported_singly(documents, depth)
    copies, nested = documents if own else list(map(dict.copy, documents)), []
    for name in names:  # they are taken out, so that one pass can show the rest to be plain
        holders = [copy for copy in copies if name in copy]
        nested.append((name, holders, [holder[name] for holder in holders]))
        for holder in holders:
            holder[name] = None
    if not ATOM_TYPES.issuperset(map(type, chain.from_iterable(map(dict.values, copies)))):
        for copy in copies:
            if not ATOM_TYPES.issuperset(map(type, copy.values())):
                copy.update(_exported_singly([copy], depth)[0])
    for name, holders, values in nested:
        for holder, value in zip(holders, exported(values, depth + 1)):
            holder[name] = value
    return copies


def _have_whole_millis(dates: Sequence[datetime]) -> bool:
    return not [date for date in dates if date.microsecond % 1000 or date.tzinfo]


def are_canonical(values: Sequence[Value], types: frozenset[type], levels: int = 5) -> bool:
    """A check at C speed, a level at a time. It may wrongly say no, but never yes."""
    if types <= _SETTLED_TYPES:
        return True
    if not types <= CANONICAL_TYPES or not levels:
        return False

    def of_type(kind: type) -> Sequence[Value]:
        if kind not in types:
            return ()
        return values if len(types) == 1 else [value for value in values if type(value) is kind]

    for integers in of_type(int), of_type(Int64):
        if integers and not (min(integers) >= LONG_MIN and max(integers) <= LONG_MAX):
            return False
    if not _have_whole_millis(of_type(datetime)):
        return False
    documents, arrays = of_type(dict), of_type(list)
    if sum(map(len, documents)) + sum(map(len, arrays)) > _VALUES_TOGETHER:
        return False
    if not set(map(type, chain.from_iterable(documents))) <= {str}:
        return False
    children = [*chain.from_iterable(map(dict.values, documents)), *chain.from_iterable(arrays)]
    return are_canonical(children, frozenset(map(type, children)), levels - 1)
