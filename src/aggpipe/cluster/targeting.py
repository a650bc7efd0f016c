"""Which ranges of an index a filter can match. In doubt, a range is kept."""

from __future__ import annotations

from typing import NamedTuple

from bson import MaxKey, MinKey, Regex

from aggpipe.cluster.keys import HASHED, Range, SplitIndex
from aggpipe.expressions.operators.misc import hashed_index_key
from aggpipe.expressions.parser import is_operator
from aggpipe.values.canonical import canonical
from aggpipe.values.order import BINARY
from aggpipe.values.types import Document, Value, is_nullish


class _Span(NamedTuple):
    """The values that one field has in a range."""

    name: str
    is_hashed: bool
    low: Value
    high: Value
    has_high: bool  # it includes `high` itself

    def reaches(self, value: Value) -> bool:
        return BINARY.compare(value, self.high) < self.has_high

    def may_equal(self, value: Value) -> bool:
        if not _is_plain(value):
            return True
        value = hashed_index_key(value) if self.is_hashed else value
        return BINARY.compare(self.low, value) <= 0 and self.reaches(value)

    def may_pass(self, operator: str, operand: Value) -> bool:
        if operator in ("$eq", "$in"):
            return any(map(self.may_equal, operand if operator == "$in" else [operand]))
        if self.is_hashed or not _is_plain(operand):
            return True
        if operator in ("$gt", "$gte"):
            return self.reaches(operand)
        if operator in ("$lt", "$lte"):
            return BINARY.compare(self.low, operand) < (operator == "$lte")
        return True

    def may_match(self, name: str, condition: Value) -> bool:
        if name != self.name:
            return True
        if is_operator(condition):
            return all(self.may_pass(*test) for test in condition.items())
        return self.may_equal(condition)


def _is_plain(value: Value) -> bool:
    """Whether it matches only the keys that equal it."""
    return not (is_nullish(value) or isinstance(value, list | Regex))


def _spans(index: SplitIndex, keys: Range) -> list[_Span]:
    """A later field is bounded only where the earlier ones have a single value."""
    (lows, highs), spans = canonical(list(keys)), []
    for place, (name, way) in enumerate(index.fields):
        if way != HASHED and way < 0:
            break
        low, high = lows[place], highs[place]
        has_high = type(high) is MaxKey or any(type(v) is not MinKey for v in highs[place + 1 :])
        spans.append(_Span(name, way == HASHED, low, high, has_high))
        if not BINARY.equal(low, high):
            break
    return spans


def _may_match(query: Document, spans: list[_Span]) -> bool:
    def allows(name: str, condition: Value) -> bool:
        if name in ("$and", "$or"):
            combine = all if name == "$and" else any
            return combine(_may_match(inner, spans) for inner in condition)
        return all(span.may_match(name, condition) for span in spans)

    return all(allows(*clause) for clause in query.items())


def targeted(query: Document, index: SplitIndex, ranges: list[Range]) -> list[Range]:
    """The ranges that may hold a match for a canonical query."""
    if index.collation:
        return ranges
    return [keys for keys in ranges if _may_match(query, _spans(index, keys))]
