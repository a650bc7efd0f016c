"""The geospatial query operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Final

import numpy as np

from aggpipe.columns.base import Column, Mask
from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.geometry import plane
from aggpipe.geometry.boxes import Floats
from aggpipe.geometry.reading import (
    geographic,
    is_legacy,
    members,
    plain_positions,
    read_pair,
    read_shape,
    stored_location,
)
from aggpipe.geometry.shapes import Cap, Polygon, Shape
from aggpipe.geometry.sphere import on_globe, to_points
from aggpipe.query.parser import Subject, field_operator
from aggpipe.query.predicates import Condition, Predicate
from aggpipe.values.canonical import fully_converted
from aggpipe.values.numbers import to_float
from aggpipe.values.specs import Options
from aggpipe.values.types import Opaque, Value, is_number, wrong_type

NEAR_NOT_ALLOWED: Final = 5626500
_SHAPES: Final = ("$geometry", "$box", "$polygon", "$center", "$centerSphere")
_MAY_BE_LOCATIONS: Final = frozenset({dict, list, Opaque})


def _plain_positions(column: Column) -> Floats:
    return plain_positions(column.raw())


def split_points(column: Column) -> tuple[Floats, Iterator[tuple[int, Value]]]:
    """The positions of everyday points, NaN elsewhere; and the other rows worth reading."""
    if not column.types & _MAY_BE_LOCATIONS:
        return np.full((column.size, 2), np.nan), iter(())
    positions = column.remember(_plain_positions).copy()
    rows = np.flatnonzero(np.isnan(positions[:, 0]))
    values = zip(rows.tolist(), column.take(rows).raw() if len(rows) else ())
    return positions, (
        (row, fully_converted(value, column.provenance.name))
        for row, value in values
        if type(value) in _MAY_BE_LOCATIONS
    )


@dataclass(frozen=True)
class Region:
    """What a location is tested against."""

    takes_positions: Callable[[Floats], Mask]
    takes_shape: Callable[[Shape], bool] = lambda _: False

    def accepts(self, value: Value) -> bool:
        location = stored_location(value)
        if isinstance(location, Shape):
            return self.takes_shape(location)
        return location is not None and bool(self.takes_positions(np.array([location]))[0])

    def kernel(self, column: Column) -> Mask:
        found = np.zeros(column.size, np.bool_)
        positions, others = split_points(column)
        for row, value in others:
            if isinstance(location := stored_location(value), Shape):
                found[row] = self.takes_shape(location)
            elif location:
                positions[row] = location
        rows = np.flatnonzero(~np.isnan(positions[:, 0]))
        found[rows] = self.takes_positions(positions.take(rows, 0))
        return found

    def condition(self) -> Condition:
        return Condition(self.accepts, self.kernel, accepts_arrays=True, prefers_batches=True)


def _on_sphere(covers: Callable[[Floats], Mask], takes_shape: Callable[[Shape], bool]) -> Region:
    def takes_positions(positions: Floats) -> Mask:
        return covers(to_points(positions)) & on_globe(positions)

    return Region(takes_positions, takes_shape)


def _circle(spec: Value, name: str) -> tuple[tuple[float, float], float]:
    items = members(spec)
    if len(items) != 2 or not is_number(items[1]) or not to_float(items[1]) >= 0:
        raise wrong_type(BAD_VALUE, "a centre and a radius of zero or more", spec, name)
    return read_pair(items[0], exactly=True), to_float(items[1])


def _corners(items: list[Value], least: int, name: str) -> Floats:
    if len(items) < least:
        raise wrong_type(BAD_VALUE, f"at least {least} points", items, name)
    return np.array([read_pair(item, exactly=True) for item in items])


def _legacy_region(name: str, spec: Value) -> Region:
    if name == "$box":
        return Region(partial(plane.in_box, _corners(members(spec)[:2], 2, name)))
    if name == "$polygon":
        return Region(plane.FlatPolygon(_corners(members(spec), 3, name)).covers)
    centre, radius = _circle(spec, name)
    if name == "$center":
        return Region(partial(plane.in_circle, np.array(centre), radius))
    cap = Cap(to_points(np.array([geographic(centre)]))[0], radius)
    return _on_sphere(cap.covers, cap.contains)


def _geometry(spec: Value) -> Shape:
    if is_legacy(spec):
        spec = {"type": "Point", "coordinates": list(read_pair(spec, exactly=True))}
    if type(spec) is not dict:
        raise wrong_type(BAD_VALUE, "a GeoJSON object", spec, "$geometry")
    shape = read_shape(spec, may_wind=True)
    if shape.fault:
        raise AggregationError(BAD_VALUE, f"the polygon is not valid: {shape.fault}")
    return shape


def _only_shape(spec: Value, subject: Subject, owner: str) -> tuple[str, Value]:
    if len(subject.siblings) > 1:
        raise AggregationError(BAD_VALUE, f"{owner} must be its field's only operator; use $and")
    options = Options(spec, owner, (), _SHAPES, not_object=BAD_VALUE, unknown=BAD_VALUE)
    if len(options) != 1:
        raise AggregationError(BAD_VALUE, f"{owner} takes exactly one of {', '.join(_SHAPES)}")
    return options.popitem()


@field_operator("$within", "An old name for `$geoWithin`.")
@field_operator("$geoWithin")
def parse_geo_within(spec: Value, subject: Subject) -> Predicate:
    """A location lies wholly inside a shape."""
    name, argument = _only_shape(spec, subject, "$geoWithin")
    if name != "$geometry":
        return subject.must(_legacy_region(name, argument).condition())
    shape = _geometry(argument)
    if not any(isinstance(part, Polygon) for part in shape.parts):
        raise AggregationError(BAD_VALUE, "$geoWithin needs a geometry with an area")
    region = _on_sphere(partial(shape.covers, areas_only=True), shape.contains)
    return subject.must(region.condition())


@field_operator("$geoIntersects")
def parse_geo_intersects(spec: Value, subject: Subject) -> Predicate:
    """A location has some part in common with a GeoJSON geometry."""
    name, argument = _only_shape(spec, subject, "$geoIntersects")
    if name == "$centerSphere":  # the server accepts it, and then finds nothing
        _legacy_region(name, argument)
        return subject.must(Condition(lambda _: False))
    if name != "$geometry":
        raise AggregationError(BAD_VALUE, f"$geoIntersects takes $geometry, not {name}")
    shape = _geometry(argument)
    return subject.must(_on_sphere(shape.covers, shape.intersects).condition())


@field_operator("$near")
@field_operator("$nearSphere")
@field_operator("$geoNear")
def parse_near(spec: Value, subject: Subject) -> Predicate:
    """Sorts by distance; not in pipelines, which have the `$geoNear` stage."""
    name = subject.operator
    if type(spec) not in (dict, list):
        raise wrong_type(BAD_VALUE, "a point", spec, name)
    reason = f"{name} sorts, so it is not allowed here; use the $geoNear stage, or $geoWithin"
    raise AggregationError(NEAR_NOT_ALLOWED, reason)
