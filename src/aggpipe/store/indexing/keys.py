"""Index keys as flat tuples, which Python orders as the server orders its own.

Each field gives two items, a rank and a payload, and the row comes last. A `Cut` lies between
values, so that any interval is from one cut up to another, whatever its ends include.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial, total_ordering
from math import inf
from typing import Any, Final, NamedTuple, TypeAlias

from bson import ObjectId

from aggpipe.expressions.operators.misc import hashed_index_key
from aggpipe.values.order import BINARY, RANKS, Order
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import Value

Key: TypeAlias = tuple[Any, ...]
# Just before a value, its two items; just after it, those and infinity; between types, one item.
Cut: TypeAlias = tuple[Any, ...]
Encoder: TypeAlias = Callable[[Value], Key]

HASHED: Final = 0  # in the place of a field's direction, 1 or -1
_NUMBER, _STRING = RANKS[int], RANKS[str]
NAN_RANK: Final = _NUMBER - 0.5  # no range of numbers takes in NaN
_PLAIN_RANKS: Final = frozenset(RANKS[kind] for kind in (int, str, ObjectId, bool, datetime))
_TO_EDGE: Final = 0.25  # from a rank to the cut before or after all its values
_FLIPPED: Final = bytes(range(255, -1, -1))
_FLIPPED_TEXT: Final = _FLIPPED[1:] + b"\0"  # leaves 255 to end a text, which may hold a NUL


def ascending(order: Order, value: Value) -> Key:
    """The two items for one value."""
    if type(value) is int:
        return _NUMBER, value
    key = order.key(value)
    if key[0] not in _PLAIN_RANKS:
        return key[0], key[1:]
    return key if len(key) == 2 else (NAN_RANK, 0)


@total_ordering
@dataclass(slots=True, unsafe_hash=True)
class _Reversed:
    payload: Key

    def __lt__(self, other: _Reversed) -> bool:
        return other.payload < self.payload


def _inverted(rank: float, payload: Any) -> Key:
    kind = type(payload)
    if kind is str:
        return -rank, payload.encode(errors="surrogatepass").translate(_FLIPPED_TEXT) + b"\xff"
    if kind is bytes:  # an ObjectId, or a collation's key
        return -rank, payload.translate(_FLIPPED) + b"\xff"
    if kind is tuple:
        return -rank, _Reversed(payload) if payload or rank >= _STRING else ()
    return -rank, payload.copy_negate() if kind is Decimal else -payload


def encoder(order: Order, direction: int) -> Encoder:
    """What gives the two items of a field with this direction."""
    if direction == HASHED:
        return lambda value: (_NUMBER, int(hashed_index_key(value)))
    if direction < 0:
        return lambda value: _inverted(*ascending(order, value))
    return partial(ascending, order)


class Interval(NamedTuple):
    """The values from one cut up to another. `first` and `last` are what the cuts stand beside."""

    low: Cut
    high: Cut
    first: Value = None
    last: Value = None

    @property
    def is_point(self) -> bool:
        return len(self.high) == 3 and self.high[:2] == self.low


EVERY_VALUE: Final = Interval((-inf,), (inf,))


def point(order: Order, value: Value) -> Interval:
    low = ascending(order, value)
    return Interval(low, (*low, inf), value, value)


def of_rank(rank: float) -> Interval:
    """All the values that compare with one another."""
    return Interval((rank - _TO_EDGE,), (rank + _TO_EDGE,))


def union(intervals: Iterable[Interval]) -> list[Interval]:
    """The same values, in intervals that are in order and apart."""
    merged: list[Interval] = []
    for each in sorted(intervals, key=lambda interval: interval.low):
        if not merged or each.low > merged[-1].high:
            merged.append(each)
        elif each.high > merged[-1].high:
            merged[-1] = merged[-1]._replace(high=each.high, last=each.last)
    return merged


def intersection(ours: Sequence[Interval], theirs: Sequence[Interval]) -> list[Interval]:
    found, mine, yours = [], 0, 0
    while mine < len(ours) and yours < len(theirs):
        one, other = ours[mine], theirs[yours]
        start, end = one if one.low > other.low else other, one if one.high < other.high else other
        if start.low < end.high:
            found.append(Interval(start.low, end.high, start.first, end.last))
        mine, yours = mine + (end is one), yours + (end is not one)
    return found


def complement(intervals: Sequence[Interval]) -> list[Interval]:
    starts = [(EVERY_VALUE.low, None), *((each.high, each.last) for each in intervals)]
    ends = [*((each.low, each.first) for each in intervals), (EVERY_VALUE.high, None)]
    gaps = zip(starts, ends)
    return [Interval(low, high, first, last) for (low, first), (high, last) in gaps if low < high]


def _mirrored(cut: Cut) -> Cut:
    if len(cut) == 1:
        return (-cut[0],)
    return _inverted(*cut[:2]) if len(cut) == 3 else (*_inverted(*cut), inf)


def as_stored(intervals: Sequence[Interval], direction: int) -> list[tuple[Cut, Cut]]:
    """The cuts of ascending intervals, for a field with this direction, in the index's order."""
    if direction > 0:
        return [(each.low, each.high) for each in intervals]
    if direction < 0 or intervals == [EVERY_VALUE]:
        return [(_mirrored(each.high), _mirrored(each.low)) for each in reversed(intervals)]
    hashes = {encoder(BINARY, HASHED)(each.first) for each in intervals}
    return [(low, (*low, inf)) for low in sorted(hashes)]
