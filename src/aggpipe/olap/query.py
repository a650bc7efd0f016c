"""A query as a pipeline over a cube's cells, and its results as rows."""

from __future__ import annotations

from typing import Final

from aggpipe.api import compile
from aggpipe.errors import BAD_VALUE
from aggpipe.olap.model import COUNT, NULL, Dimension, Model
from aggpipe.olap.schema import GRANULARITIES, invalid
from aggpipe.olap.times import bucket, instant, iso_text
from aggpipe.sources.mongo.specs import parts
from aggpipe.values.dates import to_millis
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, wrong_type

_BOUNDS: Final = {"from": "$gte", "to": "$lt"}
_CODE: Final = ("$where", "$expr", "$function", "$accumulator")


def _range(dimension: Dimension, spec: Value, what: str) -> Document:
    """`from <= value < to`. One without a bound matches nothing."""
    given = Options(spec, f"the $range of {what}", optional=_BOUNDS)
    bounds = {_BOUNDS[name]: bound for name, bound in given.items() if bound not in (None, "")}
    if dimension.granularity:
        bounds = {name: instant(bound, f"a bound of {what}") for name, bound in bounds.items()}
    return bounds or {"$in": []}


def _condition(dimension: Dimension, condition: Value, what: str) -> Value:
    if condition is None:
        raise invalid(f'{what} is null; write "{NULL}" for a missing value')
    if type(condition) is dict and "$range" in condition:
        if len(condition) > 1:
            raise invalid(f"$range must stand alone in {what}")
        return _range(dimension, condition["$range"], what)
    if dimension.granularity:
        if type(condition) in (dict, list):
            raise wrong_type(BAD_VALUE, "a $range or one instant", condition, what)
        return None if condition == NULL else instant(condition, what)
    for name, _ in parts([condition]):
        if name in _CODE:
            raise invalid(f"{what} may not use {name}")
    return condition


def _key(dimension: Dimension, asked: Document) -> Value:
    """A plain dimension has no use for a granularity, but clients may send one with each."""
    value = f"${dimension.field}"
    stored = dimension.granularity
    granularity = asked.get("granularity")
    if stored is None or granularity == stored:
        return value
    if granularity not in (allowed := GRANULARITIES[GRANULARITIES.index(stored) :]):
        reason = f"time dimension [{asked['id']}] needs a granularity, one of {', '.join(allowed)}"
        raise invalid(reason)
    return bucket(value, granularity)


class CubeQuery:
    """From a request that has the right shape. It can be run any number of times."""

    def __init__(self, model: Model, request: Document) -> None:
        self._time = to_millis if request.get("dateReturnFormat", "ms") == "ms" else iso_text
        self._dimensions: dict[str, Dimension] = {}
        key: Document = {}
        for asked in request.get("dimensions", ()):
            dimension = self._dimensions[asked["id"]] = model.dimension(asked["id"])
            if key.setdefault(dimension.field, value := _key(dimension, asked)) != value:
                raise invalid(f"dimension [{asked['id']}] is asked for at two granularities")
        group: Document = {"_id": key or None, COUNT: {"$sum": f"${COUNT}"}}
        self._measures = {}
        for id in request.get("measures", ()):
            if id != COUNT:
                field, operation = (measure := model.measure(id)).field, measure.operation
                fields = {field + end: s for end, s in operation.rolled_up(f"${field}").items()}
                self._measures[id] = operation.result, list(fields)
                group |= fields
        match = {}
        for id, condition in request.get("filters", {}).items():
            dimension = model.dimension(id)
            match[dimension.field] = _condition(dimension, condition, f"the filter on [{id}]")
        self.plan = compile([{"$match": match}, {"$group": group}])

    def row(self, group: Document) -> Document:
        """One of the plan's results as `{_count, m, d}`."""
        row: Document = {COUNT: group[COUNT]}
        if self._measures:
            row["m"] = {
                id: result(*map(group.get, fields))
                for id, (result, fields) in self._measures.items()
            }
        if self._dimensions:
            row["d"] = values = {}
            for id, dimension in self._dimensions.items():
                value = group["_id"][dimension.field]
                if dimension.granularity:
                    value = NULL if value is None else self._time(value)
                values[id] = value
        return row
