"""Finds the one Arrow type that holds all the values of a field, and converts them to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import time, timedelta
from decimal import Decimal
from itertools import accumulate, chain
from typing import Final

import pyarrow as pa
from bson import Binary, Decimal128, Int64
from bson.datetime_ms import DatetimeMS

from aggpipe.columns.base import types_in
from aggpipe.columns.typed import EXACT_IN_DOUBLE
from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.lazy import lazy
from aggpipe.output.csv_writer import MAX_COLUMNS, too_many_columns
from aggpipe.output.json_writer import AS_TEXT, known, plain_json
from aggpipe.values.canonical import CANONICAL_TYPES
from aggpipe.values.dates import to_millis
from aggpipe.values.decimals import EXACT, unpack
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import NUMBER_TYPES, TYPE_NAMES, Document, NoneType, Value, brief

_MAX_FIELDS: Final = 1000  # of a struct; more are keys that are data, such as users' names
_MAX_DEPTH: Final = 30  # readers of Parquet refuse types that are nested much deeper
_DIGITS: Final = 38  # of Arrow's decimals
_DIGITS_FOR_SUMS: Final = 6  # left free in a column that has to be rounded in any case
_DOUBLE_DIGITS: Final = 17  # no value is rounded to fewer

_SAME_KIND: Final[dict[type, type]] = {Int64: int, DatetimeMS: datetime, Binary: bytes}
# Any other kind that is no decimal or container, such as an ObjectId, is written as text.
_SIMPLE_TYPES: Final[dict[type, pa.DataType]] = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    bytes: pa.binary(),
    datetime: pa.timestamp("ms"),
    timedelta: pa.duration("us"),
    time: pa.time64("us"),
}


def recognised(value: Value) -> Value:
    """In its canonical type, except that tables have durations and times of day."""
    if isinstance(value, timedelta | time):
        return value
    is_uuid = type(value := known(value)) is Binary and value.subtype == 4 and len(value) == 16
    return value.as_uuid() if is_uuid else value


def all_recognised(values: list[Value]) -> list[Value]:
    """`recognised` for each."""
    types = types_in(values)
    is_usual = types <= CANONICAL_TYPES and Binary not in types
    return values if is_usual else list(map(recognised, values))


def _decimal(number: Value) -> Decimal:
    """A double has the digits that it is printed with."""
    if type(number) is Decimal128:
        return unpack(number)
    return Decimal(repr(number) if type(number) is float else int(number))


def _text(value: Value) -> str:
    if type(value) is str or isinstance(value, timedelta | time):
        return str(value)
    text = AS_TEXT.get(type(value), plain_json)(value)
    return text.strip('"') if type(value) in NUMBER_TYPES else text  # such as NaN


def _each(convert: Callable[[Value], Value], values: list[Value]) -> list[Value]:
    return [None if value is None else convert(value) for value in values]


class _Digits:
    """What a column of decimals needs on either side of the point."""

    def __init__(self) -> None:
        self.whole = self.scale = 0
        self._least_scale = 0  # that keeps as many digits of every value as a double would

    def add(self, number: Decimal) -> None:
        if not isinstance(exponent := number.as_tuple().exponent, int):  # NaN, or an infinity
            self.whole = _DIGITS + 1
        elif number:
            self.whole = max(self.whole, number.adjusted() + 1)
            self.scale = max(self.scale, -exponent)
            needed = min(-exponent, _DOUBLE_DIGITS - 1 - number.adjusted())
            self._least_scale = max(self._least_scale, needed)

    def fitting_scale(self) -> int | None:
        """None if no column of decimals can hold the numbers."""
        if self.whole + self.scale <= _DIGITS:
            return self.scale
        scale = max(_DIGITS - _DIGITS_FOR_SUMS - self.whole, self._least_scale)
        return scale if self.whole + scale < _DIGITS else None


class ResultShape:
    """What has been seen in one place of some results. All is added before any is converted."""

    def __init__(self, path: str = "", depth: int = 0) -> None:
        self._path, self._depth = path, depth
        self.kinds: set[type] = set()
        self.fields: dict[str, ResultShape] = {}
        self._element: ResultShape | None = None
        self._is_unwieldy = depth > _MAX_DEPTH
        self._largest_integer, self._digits = 0, _Digits()

    def add(self, values: list[Value]) -> None:
        """Takes in more values, with None for those that are null or missing."""
        types = types_in(values := all_recognised(values))
        for kind in types - {NoneType}:
            alike: list[Value] = (
                values if len(types) == 1 else [v for v in values if type(v) is kind]
            )
            self.kinds.add(timedelta if issubclass(kind, timedelta) else _SAME_KIND.get(kind, kind))
            if kind in (int, Int64):
                self._largest_integer = max(self._largest_integer, max(alike), -min(alike))
            elif kind is Decimal128 or (kind is float and Decimal128 in self.kinds):
                for number in map(_decimal, alike):
                    self._digits.add(number)
            elif kind is list and not self._is_unwieldy:
                self._element = self._element or ResultShape(self._path, self._depth + 1)
                self._element.add(list(chain.from_iterable(alike)))
            elif kind is dict and not self._is_unwieldy:
                self._add_documents(alike)

    def _add_documents(self, documents: list[Document]) -> None:
        names = dict.fromkeys(chain.from_iterable(documents))
        if len(self.fields.keys() | names) > (_MAX_FIELDS if self._depth else MAX_COLUMNS):
            if not self._depth:
                raise too_many_columns()
            self._is_unwieldy, self.fields = True, {}
            return
        for name in names:
            if name not in self.fields:
                path = f"{self._path}.{name}" if self._depth else name
                self.fields[name] = ResultShape(path, self._depth + 1)
            self.fields[name].add([document.get(name) for document in documents])

    def _parts(self) -> list[ResultShape]:
        return [*self.fields.values(), *([self._element] if self._element else [])]

    def needs_second_look(self) -> bool:
        """Whether the values must be added again. Doubles are measured only beside decimals."""
        return {float, Decimal128} <= self.kinds or any(
            p.needs_second_look() for p in self._parts()
        )

    @lazy
    def arrow_type(self) -> pa.DataType:
        """Text, for values that no other one type holds."""
        kinds = self.kinds
        if not kinds:
            return pa.null()
        if Decimal128 in kinds and kinds <= NUMBER_TYPES:
            self._digits.add(Decimal(self._largest_integer))
            scale = self._digits.fitting_scale()
            return pa.string() if scale is None else pa.decimal128(_DIGITS, scale)
        if kinds == {int, float} and self._largest_integer <= EXACT_IN_DOUBLE:
            return pa.float64()
        if kinds == {dict} and self.fields:
            return pa.struct([(name, shape.arrow_type) for name, shape in self.fields.items()])
        if kinds == {list} and self._element:
            return pa.list_(self._element.arrow_type)
        return pa.string() if len(kinds) > 1 else _SIMPLE_TYPES.get(next(iter(kinds)), pa.string())

    @property
    def is_irregular(self) -> bool:
        """Whether it is text only for want of a better type."""
        is_alike = len(self.kinds) == 1 and self.kinds.isdisjoint((dict, list, Decimal128))
        return self.arrow_type == pa.string() and not is_alike

    def losses(self) -> Iterator[str]:
        """What a table cannot show of the values, here and further in."""
        kind, field = self.arrow_type, f"the field {brief(self._path)}"
        if pa.types.is_nested(kind):
            for part in self._parts():
                yield from part.losses()
        elif pa.types.is_decimal(kind) and kind.scale < self._digits.scale:
            yield f"{field} is rounded to {kind.scale} decimal places, to fit {_DIGITS} digits"
        elif self.is_irregular and len(self.kinds) > 1:
            names = ", ".join(sorted(TYPE_NAMES.get(k, k.__name__) for k in self.kinds))
            yield f"{field} has mixed types ({names}), so it is text; $convert gives it one type"
        elif self.is_irregular and Decimal128 in self.kinds:
            yield f"{field} has decimals that are not finite or too far apart, so it is text"
        elif self._is_unwieldy:
            yield f"{field} has too many different fields or levels, so it is JSON text"

    def array(self, values: list[Value]) -> pa.Array:
        """Some of the values that were added, in their one type."""
        kind, values = self.arrow_type, all_recognised(values)
        if pa.types.is_nested(kind):
            return self._nested(values)
        if pa.types.is_decimal(kind):
            unit = Decimal(1).scaleb(-kind.scale)
            values = _each(lambda number: EXACT.quantize(_decimal(number), unit), values)
        elif kind == pa.string() and self.kinds != {str}:
            values = _each(_text, values)
        elif self.kinds == {datetime} and DatetimeMS in types_in(values):
            values = _each(to_millis, values)
        try:
            return pa.array(values, kind)
        except UnicodeError:
            reason = f"the field {brief(self._path)} has text that UTF-8 cannot encode"
            raise AggregationError(BAD_VALUE, reason) from None

    def _nested(self, values: list[Value]) -> pa.Array:
        nulls = pa.array([value is None for value in values], pa.bool_())
        if self._element is None:
            return pa.StructArray.from_arrays(self.columns(values), list(self.fields), mask=nulls)
        arrays = [value or () for value in values]
        offsets = pa.array(accumulate(map(len, arrays), initial=0), pa.int32())
        elements = self._element.array(list(chain.from_iterable(arrays)))
        return pa.ListArray.from_arrays(offsets, elements, mask=nulls)

    def columns(self, documents: list[Document | None]) -> list[pa.Array]:
        """An array for each field."""
        return [shape.array(values_of(documents, name)) for name, shape in self.fields.items()]


def values_of(documents: list[Document | None], name: str) -> list[Value]:
    """One field of each, or None."""
    return [document.get(name) if document else None for document in documents]
