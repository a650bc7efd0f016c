"""How much memory Python values take."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Final

from bson import Decimal128, ObjectId

from aggpipe.values.canonical import MAX_DEPTH
from aggpipe.values.types import Opaque, Value

POINTER: Final = 8
_SAMPLE: Final = 12
_GLANCES: Final = 256
_TYPICAL_OBJECT: Final = 64
_HIDDEN_BYTES: Final[dict[type, int]] = {ObjectId: 48, Decimal128: 64}  # behind their slots
_TEXTS: Final = frozenset({str, bytes})


def deep_size(values: Sequence[Value]) -> int:
    """Estimates the bytes that a list of values keeps alive.

    A sample is measured object by object. A quick pass over everything scales that up, so a rare
    large value is not missed.
    """
    if len(values) <= _SAMPLE:
        return _measure(values)[0] + POINTER * len(values)
    sample = values[:: len(values) // _SAMPLE]
    measured, shared = _measure(sample)
    weight, sample_weight = _weigh(values), _weigh(sample)
    typical = sample_weight * len(values) / len(sample)
    own = (measured - shared) * min(weight, typical) / sample_weight
    return int(shared + own + max(0, weight - typical)) + POINTER * len(values)


def _measure(values: Sequence[Value]) -> tuple[int, int]:
    """The bytes of all objects reached, and of those that are reached more than once."""
    sizes: dict[int, int] = {}
    visits: Counter[int] = Counter()
    pending = list(values)
    while pending:
        value = pending.pop()
        identity, kind = id(value), type(value)
        visits[identity] += 1
        if identity in sizes:
            continue
        is_singleton = value is None or kind is bool or (kind is int and -6 < value < 257)
        sizes[identity] = 0 if is_singleton else sys.getsizeof(value) + _HIDDEN_BYTES.get(kind, 0)
        if isinstance(value, dict):
            pending += value
            pending += value.values()
        elif kind is list or kind is tuple:
            pending += value
        elif kind is Opaque:
            pending.append(value.value)
    shared = sum(size for identity, size in sizes.items() if visits[identity] > 1)
    return sum(sizes.values()), shared


def _weigh(level: Sequence[Value]) -> int:
    """A rough size, found a level at a time."""
    weight, seen = 0, set[int]()
    for depth in range(MAX_DEPTH):
        weight += _TYPICAL_OBJECT * len(level)
        types = set(map(type, level))
        if any(issubclass(kind, (str, bytes)) for kind in types):
            texts = level if types <= _TEXTS else [v for v in level if isinstance(v, (str, bytes))]
            weight += sum(map(len, texts))
        if not any(issubclass(kind, (dict, list, tuple)) for kind in types):
            break
        containers = [value for value in level if isinstance(value, (dict, list, tuple))]
        if depth:  # a part that many values share is walked once
            fresh = {id(value): value for value in containers if id(value) not in seen}
            seen.update(fresh)
            containers = list(fresh.values())
        level = list(
            chain.from_iterable([v.values() if isinstance(v, dict) else v for v in containers])
        )
    return weight


def rough_size(value: Value) -> int:
    """About what a copy of a value would take, from a glance at a few of its parts."""
    size, pending = 0.0, [(value, 1.0)]
    for _ in range(_GLANCES):
        if not pending:
            break
        value, times = pending.pop()
        size += _TYPICAL_OBJECT * times
        if isinstance(value, (str, bytes)):
            size += len(value) * times
        elif isinstance(value, (list, tuple)) and value:
            sample = value[:: len(value) // 3 + 1]
            pending += zip(sample, repeat(times * len(value) / len(sample)))
        elif isinstance(value, dict):
            pending += zip(value.values(), repeat(times))
    return int(min(size + _TYPICAL_OBJECT * sum(times for _, times in pending), sys.maxsize))


def how_many_fit(sample: Sequence[Value], nbytes: int) -> int:
    """How many values like these take that much memory; at least one."""
    return max(1, nbytes * len(sample) // max(1, sum(map(rough_size, sample))))
