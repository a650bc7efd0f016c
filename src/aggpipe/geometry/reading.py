"""Reads GeoJSON and legacy coordinate pairs, as strictly or as loosely as the server does."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby
from typing import Final, TypeAlias

import numpy as np

from aggpipe.errors import BAD_VALUE, AggregationError, did_you_mean
from aggpipe.geometry.boxes import Floats
from aggpipe.geometry.shapes import Geometry, Line, Points, Polygon, Shape
from aggpipe.geometry.sphere import on_globe, to_points
from aggpipe.values.numbers import to_float
from aggpipe.values.paths import follow_documents
from aggpipe.values.types import (
    MISSING,
    Document,
    Value,
    brief,
    is_number,
    require_bson,
    wrong_type,
)

Position: TypeAlias = tuple[float, float]

_STRICT_WINDING: Final = "urn:x-mongodb:crs:strictwinding:EPSG:4326"
_SYSTEMS: Final = ("EPSG:4326", "urn:ogc:def:crs:OGC:1.3:CRS84", _STRICT_WINDING)
_PLAIN_NUMBERS: Final = frozenset({float, int})
_SEQUENCES: Final = frozenset({list, tuple})
_NOWHERE: Final = (math.nan, math.nan)


def members(value: Value) -> list[Value]:
    """The legacy forms take an object for an array, whatever its field names."""
    if type(require_bson(value)) is dict:
        return list(value.values())
    return value if type(value) is list else []


def is_legacy(value: Value) -> bool:
    """Whether the server would read it as a coordinate pair."""
    return any(map(is_number, members(value)[:1]))


def read_pair(value: Value, exactly: bool = False) -> Position:
    """Its first two members. With `exactly`, there may be no more."""
    items = members(value)
    pair = [to_float(item) for item in items[:2] if is_number(require_bson(item))]
    if len(pair) < 2 or (exactly and len(items) > 2) or not all(map(math.isfinite, pair)):
        raise wrong_type(BAD_VALUE, "two finite numbers", value, "a point")
    return pair[0], pair[1]


def geographic(position: Position) -> Position:
    if abs(position[0]) > 180 or abs(position[1]) > 90:
        reason = f"{list(position)} is not a longitude (±180) followed by a latitude (±90)"
        raise AggregationError(BAD_VALUE, reason)
    return position


def _array(value: Value, what: str) -> list[Value]:
    if type(value) is not list or not value:
        raise wrong_type(BAD_VALUE, "an array that is not empty", value, what)
    return value


def _vertices(coordinates: Value) -> Floats:
    """Without those that repeat the one before."""
    pairs = (_array(pair, "a GeoJSON position") for pair in _array(coordinates, "coordinates"))
    positions = (geographic(read_pair(pair)) for pair in pairs)
    return to_points(np.array([position for position, _ in groupby(positions)]))


def _line(coordinates: Value) -> Line:
    if len(vertices := _vertices(coordinates)) < 2:
        raise wrong_type(BAD_VALUE, "at least 2 different points", coordinates, "a line")
    return Line(vertices)


def _ring(coordinates: Value) -> Floats:
    vertices = _vertices(coordinates)
    if len(vertices) < 4 or (vertices[0] != vertices[-1]).any():
        expected = "at least 3 different points, and then the first again"
        raise wrong_type(BAD_VALUE, expected, coordinates, "a polygon's ring")
    return vertices


def _polygon(coordinates: Value, wound: bool = False) -> Polygon:
    rings = list(map(_ring, _array(coordinates, "a polygon")))
    if wound and len(rings) > 1:
        raise AggregationError(BAD_VALUE, "a polygon with strict winding may not have holes")
    return Polygon(rings, wound)


_READERS: Final[dict[str, Callable[[Value], list[Geometry]]]] = {
    "Point": lambda pair: [Points(to_points(np.array([geographic(read_pair(pair))])))],
    "MultiPoint": lambda pairs: [Points(_vertices(pairs))],
    "LineString": lambda line: [_line(line)],
    "MultiLineString": lambda lines: list(map(_line, _array(lines, "coordinates"))),
    "Polygon": lambda polygon: [_polygon(polygon)],
    "MultiPolygon": lambda polygons: list(map(_polygon, _array(polygons, "coordinates"))),
}


def _is_wound(geometry: Document, allowed: bool) -> bool:
    """Checks its coordinate reference system, and says whether that has strict winding."""
    if "crs" not in geometry:
        return False
    name = follow_documents(geometry, ("crs", "properties", "name"))
    if name not in _SYSTEMS or geometry["crs"].get("type") != "name":
        expected = f"of type 'name', and name one of {', '.join(_SYSTEMS)}"
        raise wrong_type(BAD_VALUE, expected, geometry["crs"], "'crs'")
    if name == _STRICT_WINDING and not allowed:
        raise AggregationError(BAD_VALUE, "only a query's single Polygon may have strict winding")
    return bool(name == _STRICT_WINDING)


def _parts(geometry: Value, may_wind: bool) -> list[Geometry]:
    if type(geometry) is not dict:
        raise wrong_type(BAD_VALUE, "an object", geometry, "a GeoJSON geometry")
    kind, coordinates = geometry.get("type", MISSING), geometry.get("coordinates", MISSING)
    if type(kind) is not str or kind not in _READERS:
        hint = did_you_mean(kind, _READERS) if may_wind and type(kind) is str else ""
        raise AggregationError(BAD_VALUE, f"{brief(kind)} cannot be the GeoJSON type here{hint}")
    if _is_wound(geometry, allowed=may_wind and kind == "Polygon"):
        return [_polygon(coordinates, wound=True)]
    return _READERS[kind](coordinates)


def read_shape(geometry: Document, may_wind: bool = False) -> Shape:
    """A GeoJSON geometry. Its `fault` has yet to be asked."""
    if geometry.get("type") == "GeometryCollection":
        inner = _array(geometry.get("geometries", MISSING), "'geometries'")
        parts = [part for member in inner for part in _parts(member, may_wind=False)]
    else:
        inner, parts = [geometry], _parts(geometry, may_wind)
    first = inner[0]["coordinates"]
    while not is_legacy(first):
        first = first[0]
    return Shape(parts, read_pair(first))


def read_point(geometry: Document) -> Position:
    """The position of a GeoJSON point."""
    _is_wound(geometry, allowed=False)
    return geographic(read_pair(geometry.get("coordinates", MISSING)))


def stored_location(value: Value) -> Position | Shape | None:
    """What a document's value stands for. A query passes over one that is not a location."""
    try:
        if is_legacy(value):
            return read_pair(value)
        if type(value) is not dict or "type" not in value:
            return None
        return read_point(value) if value["type"] == "Point" else read_shape(value)
    except AggregationError as error:
        if error.code != BAD_VALUE:
            raise
        return None


def _leading_pairs(values: Sequence[Value]) -> Iterator[Sequence[float]]:
    for pair in values:
        if type(pair) is dict and len(pair) == 2:
            is_point = type(kind := pair.get("type")) is str and kind == "Point"
            pair = pair.get("coordinates") if is_point else tuple(pair.values())
        if type(pair) not in _SEQUENCES or len(pair) < 2:
            yield _NOWHERE
        elif type(pair[0]) in _PLAIN_NUMBERS and type(pair[1]) in _PLAIN_NUMBERS:
            yield pair if len(pair) == 2 else pair[:2]
        else:
            yield _NOWHERE


def plain_positions(values: Sequence[Value]) -> Floats:
    """A short cut for everyday points, which need not be canonical. Any other row is NaN."""
    try:
        flat = np.fromiter(chain.from_iterable(_leading_pairs(values)), float, 2 * len(values))
    except OverflowError:
        flat = np.full(2 * len(values), np.nan)
    positions = flat.reshape(-1, 2)
    for row in np.flatnonzero(~(on_globe(positions) | np.isnan(positions[:, 0]))).tolist():
        if type(values[row]) is not list or not np.abs(positions[row]).max() < 2**63:
            positions[row] = np.nan
    return positions
