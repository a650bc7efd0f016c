"""Arrow's arrays as the engine's columns, which share their memory where they can."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from typing import Any, Final, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute
from bson import Decimal128

from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Array, Column, Constant, Mask, ObjectColumn, Rows
from aggpipe.columns.combine import interleave
from aggpipe.columns.dictionary import DictionaryColumn
from aggpipe.columns.documents import Record
from aggpipe.columns.typed import NULL, PRESENT, Booleans, Dates, Numbers
from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.lazy import lazy
from aggpipe.sources.tables.short_strings import short_strings
from aggpipe.values.canonical import fully_converted
from aggpipe.values.dates import DAY, from_millis
from aggpipe.values.decimals import sign_and_exponent
from aggpipe.values.numbers import DOUBLE, INT
from aggpipe.values.paths import Path
from aggpipe.values.stand_ins import check_distinct
from aggpipe.values.types import LONG_MAX, NoneType, Value

ArrowArray: TypeAlias = Any
# The fields that are used, each with those used inside it. None stands for the whole value.
Wanted: TypeAlias = Mapping[str, "Wanted"] | None

_SAMPLE: Final = 256  # strings, from which to tell whether they repeat
_PER_MILLISECOND: Final = {"ms": 1, "us": 1000, "ns": 1_000_000}
_WITHOUT_VIEWS: Final = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
TEXT_TYPES: Final = frozenset({pa.string(), pa.large_string(), pa.string_view()})
_BINARY_TYPES: Final = frozenset({pa.binary(), pa.large_binary(), pa.binary_view()})


def wanted_fields(paths: Collection[Path]) -> Wanted:
    """The paths as a tree."""
    if () in paths:
        return None
    tails: dict[str, list[Path]] = {}
    for path in paths:
        tails.setdefault(path[0], []).append(path[1:])
    return {name: wanted_fields(rest) for name, rest in tails.items()}


def is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field") and not pa.types.is_map(kind)


def entries(array: ArrowArray) -> ArrowArray:
    """Maps as lists of their keys and values."""
    pair = pa.struct([("key", array.type.key_type), ("value", array.type.item_type)])
    return array.cast(pa.list_(pair))


def _taken(array: ArrowArray, rows: Any) -> ArrowArray:
    """Arrow cannot yet take from an array of views."""
    plain = _WITHOUT_VIEWS.get(array.type)
    return (array.cast(plain) if plain else array).take(rows)


class ArrowValues(Column):
    """Values of one type, or null, which stay in Arrow's memory until their objects are needed."""

    def __init__(
        self, array: ArrowArray, kind: type, convert: Callable[[ArrowArray], list[Value]]
    ) -> None:
        super().__init__(len(array))
        self._array, self._kind, self._convert = array, kind, convert

    @lazy
    def _items(self) -> list[Value]:
        return self._convert(self._array)

    def raw(self) -> list[Value]:
        return self._items

    @property
    def types(self) -> frozenset[type]:
        return frozenset({self._kind, NoneType} if self._array.null_count else {self._kind})

    def gather(self, rows: Rows) -> ObjectColumn:
        if "_items" in vars(self) or 2 * len(rows) >= self.size:
            return super().gather(rows)
        return ObjectColumn(self._convert(_taken(self._array, rows)))


def _objects(array: ArrowArray) -> list[Value]:
    try:
        return array.to_pylist()  # type: ignore[no-any-return]
    except (ValueError, OverflowError) as error:  # such as text that is not UTF-8
        reason = f"a column of {array.type} cannot be read: {error}"
        raise AggregationError(BAD_VALUE, reason).locate(stage="the source") from None


def _nulls(array: ArrowArray) -> Mask:
    return array.is_null().to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]


def _data_and_tags(array: ArrowArray, tag: int) -> tuple[Array, Any]:
    if not array.null_count:
        return array.to_numpy(), tag
    return array.fill_null(0).to_numpy(), np.where(_nulls(array), np.uint8(NULL), np.uint8(tag))


def _integers(array: ArrowArray) -> Column | None:
    data, tags = _data_and_tags(array, INT)
    if data.dtype == np.uint64 and data.max(initial=0) > LONG_MAX:
        return None
    return Numbers(data.astype(np.int64, copy=False), tags).settled()


def _dates(array: ArrowArray) -> Column:
    kind = array.type
    data, tags = _data_and_tags(array.view(f"int{kind.bit_width}"), PRESENT)
    unit = "day" if kind == pa.date32() else getattr(kind, "unit", "ms")
    if unit not in _PER_MILLISECOND:
        data = data.astype(np.int64) * (DAY if unit == "day" else 1000)
    elif unit != "ms":
        data = data // _PER_MILLISECOND[unit]
    if dates := Dates(data, tags).settled():
        return dates
    each = zip(data.tolist(), _nulls(array).tolist())
    return ObjectColumn([None if is_null else from_millis(millis) for millis, is_null in each])


def _decimals(array: ArrowArray) -> list[Value]:
    """Those whose digits fit 63 bits, as amounts of money do, are made without `Decimal`."""
    words = np.frombuffer(array.buffers()[1], np.int64, 2 * len(array), 16 * array.offset)
    low, high = words[::2], words[1::2]
    if (high != low >> 63).any() or (low < -LONG_MAX).any():
        return list(map(fully_converted, _objects(array)))
    signs = [sign_and_exponent(sign, -array.type.scale) for sign in (0, 1)]
    each = zip(low.tolist(), _nulls(array).tolist())
    return [None if null else Decimal128((signs[n < 0], abs(n))) for n, null in each]  # type: ignore[arg-type]


def _texts(array: ArrowArray) -> Column:
    if found := short_strings(array):
        return DictionaryColumn(ObjectColumn(found[0]), found[1])
    sample = array[:_SAMPLE]
    if 8 * len(sample.unique()) > 7 * len(sample):
        return ArrowValues(array, str, _objects)
    return _coded(array.dictionary_encode())


def _coded(array: ArrowArray, name: str = "") -> Column:
    dictionary, codes = array.dictionary, array.indices
    if len(dictionary) > len(array) or dictionary.type not in TEXT_TYPES:
        return column_of(_taken(dictionary, codes), name)
    values = _objects(dictionary)
    if codes.null_count:
        codes = codes.cast(pa.int64()).fill_null(len(values))
        values.append(None)
    return DictionaryColumn(ObjectColumn(values), codes.to_numpy().astype(np.intp, copy=False))


def _with_nulls(array: ArrowArray, column: Column) -> Column:
    """The column, which cannot hold null itself, with that in the rows where the array has it."""
    if not array.null_count:
        return column
    present, absent = (~(nulls := _nulls(array))).nonzero()[0], nulls.nonzero()[0]
    pieces = [(present, column.take(present)), (absent, Constant(None, len(absent)))]
    return interleave(pieces, len(array))


def _record(array: ArrowArray, wanted: Wanted) -> Column:
    check_distinct(names := [field.name for field in array.type], "a struct")
    fields = {
        name: column_of(child, name, wanted and wanted[name])
        for name, child in zip(names, array.flatten())
        if wanted is None or name in wanted
    }
    return Record(fields, len(array))


def _arrays(array: ArrowArray, name: str) -> Arrays:
    lengths = pa.compute.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
    return Arrays(ObjectColumn([]), lambda: column_of(array.flatten(), name), lengths)


def _maps(array: ArrowArray, name: str) -> Column:
    """A map is a document if its keys are strings, and otherwise an array of pairs."""
    pairs = _arrays(entries(array), name)
    if array.type.key_type not in TEXT_TYPES:
        return pairs
    return ObjectColumn([{item["key"]: item["value"] for item in items} for items in pairs.raw()])


def _others(array: ArrowArray, name: str) -> Column:
    """As the objects that Arrow makes of them would be read."""
    values = _objects(array)
    if pa.types.is_interval(array.type):  # a month has 30 days, as DuckDB gives it to Python
        values = [v and timedelta(30 * v.months + v.days, 0, v.nanoseconds // 1000) for v in values]
    return ObjectColumn([fully_converted(value, name) for value in values])


def column_of(array: ArrowArray, name: str, wanted: Wanted = None) -> Column:
    """The values in canonical form. Of a struct, only the `wanted` fields."""
    kind, types = array.type, pa.types
    if not len(array):
        return ObjectColumn([])
    if types.is_null(kind):
        return Constant(None, len(array))
    if kind in TEXT_TYPES:
        return _texts(array)
    if types.is_floating(kind):
        return Numbers(*_data_and_tags(array.cast(pa.float64()), DOUBLE))
    if types.is_integer(kind):
        return _integers(array) or _others(array, name)
    if types.is_timestamp(kind) or types.is_date(kind):
        return _dates(array)
    if types.is_dictionary(kind):
        return _coded(array, name)
    if types.is_boolean(kind):
        return _with_nulls(array, Booleans(array.fill_null(False).to_numpy(zero_copy_only=False)))
    if types.is_decimal128(kind):
        return ArrowValues(array, Decimal128, _decimals)
    if kind in _BINARY_TYPES:
        return ArrowValues(array, bytes, _objects)
    if types.is_struct(kind):
        return _with_nulls(array, _record(array, wanted))
    if types.is_map(kind):
        return _with_nulls(array, _maps(array, name))
    return _with_nulls(array, _arrays(array, name)) if is_list(kind) else _others(array, name)
