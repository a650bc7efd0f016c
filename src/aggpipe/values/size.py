"""How much memory Python values take."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, islice
from types import FunctionType, ModuleType
from typing import Final

from bson import Decimal128, ObjectId

from aggpipe.values.canonical import ATOM_TYPES, MAX_DEPTH
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import BINARY_TYPES, Opaque, Value

POINTER: Final = 8
TYPICAL_OBJECT: Final = 64
# All values of one of these types are about as small as a typical object.
FIXED_SIZE_TYPES: Final = (ATOM_TYPES | {datetime}) - BINARY_TYPES - {str}

_SAMPLE: Final = 12
_FEW, _LITTLE = 32, 1 << 15  # values, and bytes, for which a rough size will do
_MEMBERS: Final = 256  # of one container, that are measured for all
_HIDDEN_BYTES: Final[dict[type, int]] = {ObjectId: 48, Decimal128: 64}  # behind their slots
_TEXTS: Final = (str, bytes, bytearray)
_LEAVES: Final = FIXED_SIZE_TYPES | {str, bytes}
_SEQUENCES: Final = (list, tuple, set, frozenset, deque)


def weigh(value: Value, most: int = sys.maxsize) -> int:
    """Roughly what a copy of a value would take. Every part counts, until `most` is passed."""
    total, pending = 0, [value]
    for part in pending:
        total += TYPICAL_OBJECT
        kind = type(part)
        if kind is str:
            total += len(part)
        elif kind is dict or kind is list:
            if total + TYPICAL_OBJECT * len(part) > most or len(pending) > most // TYPICAL_OBJECT:
                return most + 1
            total += part.__sizeof__()
            pending += part if kind is list else part.values()
        elif kind not in FIXED_SIZE_TYPES:
            if len(pending) > most // TYPICAL_OBJECT:
                return most + 1
            total += sys.getsizeof(part)
            pending += () if kind is Opaque else _members(part)
    return total


def _members(value: Value) -> Collection[Value]:
    """What an object keeps alive. Any object may be the state of a Python accumulator."""
    if isinstance(value, _SEQUENCES):
        return value
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if isinstance(value, (*_TEXTS, type, ModuleType, FunctionType)):
        return ()
    slots = (getattr(value, name, None) for name in getattr(type(value), "__slots__", ()))
    return [*getattr(value, "__dict__", {}).values(), *slots]


def deep_size(values: Sequence[Value]) -> int:
    """Estimates the bytes that a list of values keeps alive.

    A sample is measured object by object. A quick pass over everything scales that up, so a rare
    large value is not missed.
    """
    if len(values) <= _FEW and (weight := weigh(values, _LITTLE)) <= _LITTLE:
        return weight
    sample = values[:: len(values) // _SAMPLE or 1]
    measured, shared, is_exact = _measure(sample)
    if is_exact and len(sample) == len(values):
        return measured + POINTER * len(values)
    weight = _bulk(values)
    if len(sample) == len(values):
        return max(measured, weight // 2) + POINTER * len(values)
    typical = (sample_weight := _bulk(sample)) * len(values) / len(sample)
    own = (measured - shared) * min(weight, typical) / sample_weight
    return int(shared + own + max(0, weight - typical)) + POINTER * len(values)


def _measure(values: Sequence[Value]) -> tuple[int, int, bool]:
    """The bytes of all objects reached, of those reached twice, and whether none was left out."""
    sizes: dict[int, float] = {}
    shared: set[int] = set()
    pending, is_exact = [(value, 1.0) for value in values], True
    for value, times in pending:
        identity, kind = id(value), type(value)
        if identity in sizes:
            shared.add(identity)
        elif value is None or kind is bool or (kind is int and -6 < value < 257):
            continue
        else:
            sizes[identity] = (sys.getsizeof(value) + _HIDDEN_BYTES.get(kind, 0)) * times
            is_leaf = kind in _LEAVES
            groups = (
                () if is_leaf else (value, value.values()) if kind is dict else [_members(value)]
            )
            for members in groups:
                step = len(members) // _MEMBERS + 1
                pending += [(member, times * step) for member in islice(members, 0, None, step)]
                is_exact &= step == 1
    return int(sum(sizes.values())), int(sum(map(sizes.__getitem__, shared))), is_exact


def _bulk(level: Sequence[Value]) -> int:
    """A rough size, found a level at a time."""
    weight = 0
    seen: set[int] = set()
    for depth in range(MAX_DEPTH):
        weight += TYPICAL_OBJECT * len(level)
        types = set(map(type, level))
        if any(issubclass(kind, _TEXTS) for kind in types):
            texts = level if types == {str} else [v for v in level if isinstance(v, _TEXTS)]
            weight += sum(map(len, texts))
        if types <= _LEAVES:
            break
        holders: Iterable[Value] = [value for value in level if type(value) not in _LEAVES]
        if depth:  # a part that many values share is walked once
            fresh = {id(value): value for value in holders if id(value) not in seen}
            seen.update(fresh)
            holders = fresh.values()
        members = [v if type(v) is list else _plain_members(v) for v in holders]
        level = list(chain.from_iterable(members))
    return weight


def _plain_members(value: Value) -> Collection[Value]:
    is_document = type(value) is dict and len(value) < _MEMBERS
    return value.values() if is_document else _members(value)
