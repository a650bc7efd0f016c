"""`$densify`."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Final

from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.memory.budget import Reservation
from aggpipe.runtime.context import Context
from aggpipe.runtime.stage import Pipeline, RequiredFields, StreamStage, stage_class
from aggpipe.stages.parser import expand, stage
from aggpipe.stages.windows.bounds import expected_position
from aggpipe.values.dates import DAY, calendar, from_millis, to_millis
from aggpipe.values.dates.zones import UTC
from aggpipe.values.numbers import add, as_long, to_float, to_python
from aggpipe.values.order import BINARY, Order
from aggpipe.values.paths import Path, dotted, follow_documents, overlap, with_value
from aggpipe.values.size import deep_size
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    Document,
    Value,
    converted,
    is_date,
    is_nullish,
    is_number,
    type_name,
    wrong_type,
)

MAX_GENERATED: Final = 500_000  # as on the server
_DOCUMENT_BYTES: Final = 200


@dataclass
class _Partition:
    fields: Document  # that its generated documents have
    following: Value  # the next value on the grid


@stage_class
class Densify(StreamStage):
    """Its input is sorted by the field within each partition."""

    field: Path
    partition_fields: list[Path]
    step: Value
    unit: str | None
    bounds: str | list[Value]
    order: Order

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later.plus(path[:1] for path in (self.field, *self.partition_fields))

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        """Streams, and holds a little for each partition."""
        with ctx.reserve() as held:
            yield from _Densifier(self, held).densified(documents)

    def after(self, value: Value) -> Value:
        if self.unit is None:
            return add([value, self.step])
        return from_millis(calendar.add(to_millis(value), self.unit, self.step, UTC))

    def steps_between(self, start: Value, end: Value) -> float:
        """Roughly."""
        if self.unit is None:
            return (to_float(end) - to_float(start)) / to_float(self.step)
        millis = calendar.FIXED_UNITS.get(self.unit) or calendar.MONTH_UNITS[self.unit] * 30 * DAY
        return float((to_millis(end) - to_millis(start)) / self.step / millis)


class _Densifier:
    def __init__(self, stage: Densify, held: Reservation) -> None:
        self._stage, self._held = stage, held
        self._partitions: dict[Hashable, _Partition] = {}
        self._generated = 0
        bounds: list[Value] = stage.bounds if isinstance(stage.bounds, list) else [None, None]
        self._lowest, self._limit = bounds

    def densified(self, documents: Iterable[Document]) -> Iterator[Document]:
        stage, highest = self._stage, None
        for document in documents:
            if not is_nullish(value := converted(follow_documents(document, stage.field))):
                self._check(value)
                partition, highest = self._partition_of(document, value), value
                yield from self._fill(partition, value, document)
                if BINARY.equal(partition.following, value):
                    partition.following = stage.after(value)
            yield document
        if self._limit is not None and not (self._partitions or stage.partition_fields):
            self._partitions[()] = _Partition({}, self._lowest)
        for partition in self._partitions.values() if stage.bounds != "partition" else ():
            yield from self._fill(partition, highest if self._limit is None else self._limit)
            if self._limit is None and BINARY.equal(partition.following, highest):
                yield with_value(partition.fields, stage.field, partition.following)

    def _check(self, value: Value) -> None:
        if not (is_number(value) or is_date(value)):
            raise wrong_type(5733201, "a number or a date", value, repr(dotted(self._stage.field)))
        if is_date(value) != bool(self._stage.unit):
            expected = expected_position(self._stage.unit)
            raise wrong_type(6053600, expected, value, repr(dotted(self._stage.field)))

    def _partition_of(self, document: Document, value: Value) -> _Partition:
        stage = self._stage
        values = [follow_documents(document, path) for path in stage.partition_fields]
        identity = tuple(map(stage.order.identity, values))
        if identity not in self._partitions:
            if self._lowest is None or stage.bounds == "partition":
                self._lowest = value
            fields = self._partition_fields(document)
            self._partitions[identity] = _Partition(fields, self._lowest)
            self._held.grow(_DOCUMENT_BYTES + deep_size([fields]))
        return self._partitions[identity]

    def _partition_fields(self, document: Document) -> Document:
        fields: Document = {}
        for path in self._stage.partition_fields:
            fields = with_value(fields, path, follow_documents(document, path))
        return fields

    def _fill(
        self, partition: _Partition, end: Value, following: Document | None = None
    ) -> Iterator[Document]:
        """Documents for the values on the grid that are below `end`, in the style of the next."""
        fields = None if following else partition.fields
        if self._limit is not None and BINARY.compare(self._limit, end) < 0:
            end = self._limit
        while BINARY.compare(value := partition.following, end) < 0:
            self._generated += 1
            if self._generated > MAX_GENERATED:
                raise self._too_many(self._stage.steps_between(value, end))
            fields = fields or self._partition_fields(following or {})
            yield with_value(fields, self._stage.field, value)
            partition.following = self._stage.after(value)

    def _too_many(self, remaining: float) -> AggregationError:
        budget = self._held.budget
        count = MAX_GENERATED + remaining if math.isfinite(remaining) else 2**60
        if (nbytes := count * _DOCUMENT_BYTES) > budget.limit:
            return budget.refusal("the range to fill", int(nbytes))
        return AggregationError(5897900, f"may add at most {MAX_GENERATED:,} documents")


def _parse_bounds(bounds: Value, step: Value, unit: str | None) -> str | list[Value]:
    if type(bounds) is str and bounds in ("full", "partition"):
        return bounds
    if type(bounds) is not list or len(bounds) != 2:
        code = 5946802 if type(bounds) is str else 5733403 if type(bounds) is list else 5733402
        raise wrong_type(code, "'full', 'partition' or two values", bounds, "'bounds'")
    lower, upper = bounds
    if BINARY.compare(lower, upper) > 0:
        raise wrong_type(5733402, "in ascending order", bounds, "'bounds'")
    if not (all(map(is_number, bounds)) or all(map(is_date, bounds))):
        code = 5733406 if is_number(lower) else 5733405 if is_date(lower) else 5946800
        raise wrong_type(code, "two numbers or two dates", bounds, "'bounds'")
    if is_date(lower) != bool(unit):
        raise AggregationError(
            5733409 if unit else 5733410, "'unit' goes with bounds that are dates"
        )
    if not unit and not type_name(lower) == type_name(upper) == type_name(step):
        raise AggregationError(5876900, "the bounds and the step must have the same number type")
    return bounds


@stage("$densify", since=(5, 1))
def parse_densify(spec: Value, scope: Scope) -> Pipeline:
    """Adds documents so that a field takes every step of a range."""
    options = Options(
        spec, "$densify", ["field", "range"], ["partitionByFields"], not_object=FAILED_TO_PARSE
    )
    steps = Options(options["range"], "'range'", ["step", "bounds"], ["unit"])
    field, partition_fields = options.path("field"), options.paths("partitionByFields")
    for path in partition_fields:
        if overlap(path, field):
            code = 8993000 if path == field else 9554500
            raise AggregationError(code, "'partitionByFields' may not overlap the field to fill")
    if not to_python(step := steps.number("step")) > 0:
        raise wrong_type(5733401, "positive", step, "'step'")
    unit = calendar.check_unit(steps.text("unit")) if "unit" in steps else None
    if unit and (step := as_long(step)) is None:
        raise wrong_type(6586400, "a whole number, since 'unit' is given", steps["step"], "'step'")
    bounds = _parse_bounds(steps["bounds"], step, unit)
    if bounds == "partition" and not partition_fields:
        raise AggregationError(5733408, "the bounds 'partition' need 'partitionByFields'")
    densify = Densify(
        spec={"$densify": spec},
        field=field,
        partition_fields=partition_fields,
        step=step,
        unit=unit,
        bounds=bounds,
        order=scope.order,
    )
    sort = {dotted(path): 1 for path in [*(partition_fields if bounds != "full" else ()), field]}
    return *expand(scope, {"$sort": sort}), densify
