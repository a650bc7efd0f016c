"""The `window` of a window function: which rows each row's frame holds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, Literal

import numpy as np

from aggpipe.accumulators.frames import Frames
from aggpipe.columns.base import Column, Rows
from aggpipe.columns.combine import concatenate
from aggpipe.columns.documents import Record
from aggpipe.columns.ranks import ranks
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.parser import parse_constant, parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.stages.windows.base import Partitions, WindowCall
from aggpipe.values.dates.calendar import check_unit
from aggpipe.values.numbers import as_int, is_nan, to_python
from aggpipe.values.order import BINARY
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    DATE_TYPES,
    MISSING,
    NUMBER_TYPES,
    Value,
    is_date,
    is_number,
    wrong_type,
)

CURRENT: Final = "current"


def expected_position(unit: object) -> str:
    """What an error says that a value along a range must be."""
    return "a date, since 'unit' is given" if unit else "a number, or a date with a 'unit'"


@dataclass(frozen=True)
class Bounds:
    kind: Literal["documents", "range"] = "documents"
    lower: Value = None  # None is unbounded; `CURRENT` is the row itself, without its ties
    upper: Value = None
    unit: str | None = None

    @property
    def is_whole_partition(self) -> bool:
        return self.kind == "documents" and self.lower is None and self.upper is None

    @property
    def holds_current(self) -> bool:
        return bool(_distance(self.lower or 0) <= 0 <= _distance(self.upper or 0))

    def frames(self, partitions: Partitions) -> Frames:
        starts, ends = partitions.starts, partitions.ends
        if self.kind == "range":
            self._check_positions(partitions.positions)
        if self.lower is not None:
            starts = self._rows_before(partitions, self.lower, "left")
        if self.upper is not None:
            ends = self._rows_before(partitions, self.upper, "right")
        return Frames(starts, np.maximum(starts, ends), partitions.is_first, self.lower is not None)

    def each_frame(self, partition: Partitions) -> Iterator[tuple[int, int]]:
        """The reference for `frames`: the start and the end of each row's, in one partition."""
        if self.kind == "range":
            self._check_positions(partition.positions)
        start, size = 0, partition.size
        for row in range(size):
            if self.lower is not None:
                start = max(start, self._count_before(partition, row, self.lower, 0))
            end = size if self.upper is None else self._count_before(partition, row, self.upper, 1)
            yield start, max(start, end)

    def _count_before(self, partition: Partitions, row: int, offset: Value, inclusive: int) -> int:
        if self.kind == "documents" or offset == CURRENT:
            return int(min(max(row + _distance(offset) + inclusive, 0), partition.size))
        positions = partition.positions.values()
        limit = self._limit(offset).value({"at": positions[row]}, partition.ctx.env)
        return sum(BINARY.compare(position, limit) < inclusive for position in positions)

    def _limit(self, offset: Value) -> Expression:
        dated = {"$dateAdd": {"startDate": "$at", "unit": self.unit, "amount": offset}}
        return parse_expression(dated if self.unit else {"$add": ["$at", offset]}, Scope())

    def _rows_before(
        self, partitions: Partitions, offset: Value, side: Literal["left", "right"]
    ) -> Rows:
        if self.kind == "documents" or offset == CURRENT:
            shifted: Rows = partitions.rows + _distance(offset) + (side == "right")
            return shifted.clip(partitions.starts, partitions.ends)
        at = Record({"at": partitions.positions}, partitions.size)
        limits = partitions.evaluate(self._limit(offset), at)
        _, both = np.unique(
            ranks(concatenate([partitions.positions, limits]), BINARY), return_inverse=True
        )
        base = partitions.numbers * len(both)
        rows = (base + both[: partitions.size]).searchsorted(base + both[partitions.size :], side)
        # Adding months can reorder dates, but on the server a frame's start never goes back.
        return np.maximum.accumulate(rows) if side == "left" else rows

    def _check_positions(self, positions: Column) -> None:
        allowed = DATE_TYPES if self.unit else NUMBER_TYPES
        for value in () if positions.types <= allowed else positions.values():
            if type(value) not in allowed:
                code = 5429513 if self.unit else 5429413 if is_date(value) else 5429414
                expected = expected_position(self.unit)
                raise wrong_type(code, expected, value, "for a range window, the sort field")


def _distance(bound: Value) -> Value:
    return 0 if bound == CURRENT else to_python(bound)


def _parse_bound(spec: Value, whole: bool, scope: Scope) -> Value:
    if type(spec) is str and spec in ("unbounded", CURRENT):
        return None if spec == "unbounded" else CURRENT
    bound = spec if type(spec) is str else parse_constant(spec, scope, FAILED_TO_PARSE, "a bound")
    if not is_number(bound) or is_nan(bound) or (whole and as_int(bound) is None):
        expected = f"'unbounded', 'current' or a {'whole ' if whole else ''}number"
        raise wrong_type(FAILED_TO_PARSE, expected, bound, "a bound")
    return as_int(bound) if whole else bound


def parse_bounds(call: WindowCall) -> Bounds:
    code = FAILED_TO_PARSE
    if call.window is MISSING or call.window == {}:
        return Bounds()
    options = Options(
        call.window, "'window'", (), ["documents", "range", "unit"], not_object=code, unknown=code
    )
    if ("documents" in options and len(options) > 1) or options.keys() == {"unit"}:
        raise AggregationError(
            code, "a window has either 'documents', or 'range' and perhaps 'unit'"
        )
    kind: Literal["documents", "range"] = "documents" if "documents" in options else "range"
    if len(pair := options.array(kind, code)) != 2:
        raise wrong_type(code, "a lower and an upper bound", pair, repr(kind))
    unit = check_unit(options.text("unit", code=code)) if "unit" in options else None
    lower, upper = (
        _parse_bound(spec, kind == "documents" or bool(unit), call.scope) for spec in pair
    )
    if lower is not None and upper is not None and _distance(lower) > _distance(upper):
        raise AggregationError(5339900, "the window's lower bound is above its upper bound")
    bounds = Bounds(kind, lower, upper, unit)
    if kind == "range":
        field = call.single_sort_field(5339902)
        if field.descending or field.meta:
            raise AggregationError(8947401, "a range window needs an ascending 'sortBy' of a field")
    elif call.key is None and not bounds.is_whole_partition:
        raise AggregationError(5339901, "a window of documents needs a 'sortBy'")
    return bounds
