"""`$geoNear`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Final, NamedTuple

import numpy as np

from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.columns.combine import concatenate, plain_path, write_path
from aggpipe.columns.documents import Record, annotated, select
from aggpipe.columns.typed import Numbers
from aggpipe.errors import (
    BAD_VALUE,
    INDEX_NOT_FOUND,
    NAMESPACE_NOT_FOUND,
    TYPE_MISMATCH,
    AggregationError,
    located,
)
from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Expression, Node
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.geometry.boxes import Floats
from aggpipe.geometry.nearest import Hits, Places, RadiusSearch
from aggpipe.geometry.reading import (
    geographic,
    is_legacy,
    members,
    read_pair,
    read_point,
    stored_location,
)
from aggpipe.geometry.shapes import Shape
from aggpipe.geometry.sphere import EARTH_RADIUS
from aggpipe.memory.sorter import ROWS, Sorter, keyed, keys_of
from aggpipe.query.geo import NEAR_NOT_ALLOWED, split_points
from aggpipe.query.parser import parse_query
from aggpipe.query.predicates import Predicate
from aggpipe.query.text import without_text
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.stage import (
    EVERYTHING,
    Optimiser,
    RequiredFields,
    SourceFacts,
    Stage,
    StreamStage,
    stage_class,
)
from aggpipe.stages.parser import stage
from aggpipe.stages.sort import ASCENDING
from aggpipe.values.numbers import DOUBLE, to_float
from aggpipe.values.paths import Path, dotted, query_path_values, top_names
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, is_number, is_true, wrong_type
from aggpipe.versions import later_form

_NO_PLAN: Final = 291
_DISTANCE, _POINT = "geoNearDistance", "geoNearPoint"
# The options that may be expressions, each with the code for one that is not constant.
_COMPUTED: Final = {"near": 5860402, "minDistance": 7555701, "maxDistance": 7555702}
_NO_FIELD: Final = later_form((8, 1), "$geoNear without a distanceField")
_REMOVED: Final = {
    "limit": (50858, "use a $limit stage"),
    "num": (50857, "use a $limit stage"),
    "start": (50856, "use a $skip stage"),
    "collation": (40227, "give the collation to the whole pipeline"),
}
_OPTIONS: Final = (
    *_COMPUTED,
    *("distanceField", "distanceMultiplier", "includeLocs", "key", "query", "spherical"),
    "uniqueDocs",  # the server ignores it: documents are always unique
)


class NearQuery(NamedTuple):
    search: RadiusSearch
    spherical: bool
    is_geojson: bool
    unit: float  # around a legacy pair, distances on the sphere are given and reported in radians


def _distance(value: Value, name: str) -> float:
    if not is_number(value) or not to_float(value) >= 0:
        code = BAD_VALUE if is_number(value) else TYPE_MISMATCH
        raise wrong_type(code, "a number, zero or more", value, repr(name))
    return to_float(value)


def _request(values: Document, spherical: bool) -> NearQuery:
    near = values["near"]
    if type(near) not in (dict, list):
        raise wrong_type(5860401, "a GeoJSON point or a coordinate pair", near, "'near'")
    if is_geojson := type(near) is dict and not is_legacy(near):
        near = near.get("$geometry", near)
        if type(near) is not dict or near.get("type", "Point") != "Point":
            raise wrong_type(BAD_VALUE, "a point", near, "'near'")
        origin = read_point(near)
    else:
        if len(items := members(near)) == 3 and is_number(items[2]):
            near, values = items[:2], {"maxDistance": items[2]} | values
        origin = read_pair(near, exactly=True)
    unit = EARTH_RADIUS if spherical and not is_geojson else 1.0
    least = _distance(values.get("minDistance", 0), "minDistance") * unit
    most = _distance(values.get("maxDistance", math.inf), "maxDistance") * unit
    search = RadiusSearch(np.array(geographic(origin) if spherical else origin), least, most)
    return NearQuery(search, spherical or is_geojson, is_geojson, unit)


def _indexed_field(indexes: Sequence[Document]) -> Path:
    """The field that is searched when `key` does not name one."""
    for kind in ("2d", "2dsphere"):
        keys = [index["key"] for index in indexes if kind in index["key"].values()]
        if len(keys) > 1:
            raise AggregationError(INDEX_NOT_FOUND, f"there are several {kind} indexes; give 'key'")
        if keys:
            return next(tuple(name.split(".")) for name, way in keys[0].items() if way == kind)
    code = INDEX_NOT_FOUND if indexes else NAMESPACE_NOT_FOUND
    raise AggregationError(code, "needs a collection with a 2d or 2dsphere index")


class Located(NamedTuple):
    """Documents, their places, and the value that each place was read from."""

    documents: Column
    places: Places
    values: Column


def locate(documents: Column, path: Path, spherical: bool) -> Located:
    column, owners = plain_path(documents, path), np.arange(documents.size)
    if column is None:
        roots = documents.field(path[0]).values()
        found = [
            list(query_path_values({path[0]: root}, path, opens_arrays=False)) for root in roots
        ]
        column = ObjectColumn([value for values in found for value in values])
        owners = np.repeat(owners, list(map(len, found)))
    positions, others = split_points(column)
    rare = [(row, *pair) for row, value in others for pair in _locations(value, spherical)]
    shapes = {}
    if rare:
        rows, values, locations = zip(*rare)
        shapes = {n: s for n, s in enumerate(locations, column.size) if isinstance(s, Shape)}
        listed = [place.position if isinstance(place, Shape) else place for place in locations]
        owners, positions = np.append(owners, owners[list(rows)]), np.vstack([positions, listed])
        column = concatenate([column, column.like(list(values))])
    return Located(documents, Places(owners, positions, shapes, spherical), column)


def _locations(value: Value, spherical: bool) -> Iterator[tuple[Value, Value]]:
    """The value or its elements, each with the position or the shape that it stands for."""
    for item in value if type(value) is list and not is_legacy(value) else [value]:
        location = stored_location(item)
        if location and (spherical or not isinstance(location, Shape)):
            yield item, location


@stage_class
class GeoNear(StreamStage):
    computed: dict[str, Expression]
    spherical: bool
    query: Predicate | None
    key: Path  # each of these three is empty if it is not given
    distance_field: Path
    location_field: Path
    multiplier: float
    indexes: Sequence[Document] | None = None  # of the source, if it can have any
    limit: int | None = None  # makes it a top-k
    wanted: RequiredFields = EVERYTHING
    leads, misplaced_code = True, 40603

    def specs(self) -> list[Document]:
        return [self.spec, *([{"$limit": self.limit}] if self.limit else [])]

    def note(self) -> str:
        return f"top-k, k={self.limit}" if self.limit else ""

    def nodes(self) -> Sequence[Node]:
        return *self.computed.values(), *filter(None, [self.query])

    def needs(self, later: RequiredFields) -> RequiredFields:
        written = filter(None, [self.distance_field, self.location_field])
        return later.before_setting(written).plus([*self.reads, self.key[:1]])

    def optimised(self, later: RequiredFields, optimise: Optimiser) -> Stage:
        return self.changed(wanted=later)

    def provides(self, metadata: frozenset[str]) -> frozenset[str]:
        return metadata | {_DISTANCE, _POINT}

    def over(self, source: SourceFacts) -> GeoNear:
        with located(stage=self.label):
            if (indexes := source.indexes()) is None and not self.key:
                reason = f"needs 'key', the field to search: {source.description} has no indexes"
                raise AggregationError(INDEX_NOT_FOUND, reason)
            return self.changed(indexes=indexes, key=self.key or _indexed_field(indexes or ()))

    def request(self, env: Env) -> NearQuery:
        values = {name: option.value({}, env) for name, option in self.computed.items()}
        request = _request(values, self.spherical)
        if self.indexes is not None:
            self._check_indexes(self.indexes, request)
        return request

    def _check_indexes(self, indexes: Sequence[Document], request: NearQuery) -> None:
        """None is used, but a pipeline that a server would refuse must not pass here."""
        kinds = ["2d"] * (not request.is_geojson) + ["2dsphere"] * request.spherical
        name = dotted(self.key)
        given = {name, *map(dotted, self.reads)}
        for index in indexes:
            if index["key"].get(name) in kinds and next(iter(index["key"])) in given:
                low, high = (to_float(index.get(*end)) for end in (("min", -180), ("max", 180)))
                if not (request.spherical or all(low <= x <= high for x in request.search.origin)):
                    raise AggregationError(16433, f"'near' must lie from {low:g} to {high:g}")
                return
        code = _NO_PLAN if indexes else NAMESPACE_NOT_FOUND
        needs = f"a {' or '.join(kinds)} index on {name!r}"
        raise AggregationError(code, f"unable to find index for $geoNear query: it needs {needs}")

    def matching(self, batch: Column, ctx: Context) -> Column:
        rows = self.query.matching_rows(ctx.frame(batch)) if self.query else None
        return batch if rows is None or len(rows) == batch.size else batch.take(rows)

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """Blocking. Holds the documents that are in range, or spills them."""
        request = self.request(ctx.env)

        def hits(batch: Column, most: float) -> tuple[Located, Hits]:
            located = locate(self.matching(batch, ctx), self.key, request.spherical)
            ctx.env.vector_rows += batch.size
            return located, located.places.scan(request.search._replace(most=most))

        with Sorter(ASCENDING, ctx.reserve(can_spill=True), self.limit) as sorter:
            for batch in batches:
                most = sorter.cutoff[0].values()[0] if sorter.cutoff else request.search.most
                for among, found in ctx.compute(partial(hits, most=most), batch):
                    if len(found.places):
                        keys = [Numbers(found.distances, DOUBLE)]
                        sorter.add(keyed(self.kept(among, found), keys))
            for part in sorter.finish(ctx.tuning.batch_rows):
                distances = np.array(keys_of(part, ASCENDING)[0].raw())
                yield self.finished(part.field(ROWS), distances / request.unit)

    def kept(self, located: Located, found: Hits) -> Column:
        """What is kept of each hit until its turn comes."""
        documents = located.documents.take(located.places.owners[found.places])
        if not self.wanted.everything:
            documents = select(documents, ["_id", *top_names(self.wanted.paths)])
        return Record({ROWS: documents, _POINT: located.values.take(found.places)}, documents.size)

    @np.errstate(all="ignore")
    def finished(self, rows: Column, distances: Floats) -> Column:
        points = rows.field(_POINT)
        scaled = Numbers(distances * self.multiplier, DOUBLE)
        documents = rows.field(ROWS)
        if self.distance_field:
            documents = write_path(documents, self.distance_field, scaled)
        if self.location_field:
            documents = write_path(documents, self.location_field, points)
        metadata = Record({_DISTANCE: Numbers(distances, DOUBLE), _POINT: points}, rows.size)
        return annotated(documents, metadata)


def _parse_filter(query: Document, scope: Scope) -> Predicate | None:
    try:
        parsed = parse_query(query, scope)
        return without_text(parsed, "'query'", INDEX_NOT_FOUND) if query else None
    except AggregationError as error:
        if error.code == NEAR_NOT_ALLOWED:
            raise AggregationError(BAD_VALUE, "'query' may not sort by distance as well") from None
        raise


@stage("$geoNear")
def parse_geo_near(spec: Value, scope: Scope) -> Stage:
    """Gives the documents nearest to a point first, each with its distance."""
    for name, (code, advice) in _REMOVED.items():
        if type(spec) is dict and name in spec:
            raise AggregationError(code, f"has no option {name!r}; {advice}")
    spec = {} if type(spec) is list else spec
    options = Options(
        spec, "$geoNear", {"near": 5860400}, _OPTIONS, not_object=10065, unknown=BAD_VALUE
    )
    later = () if "distanceField" in options else (_NO_FIELD.require(scope.version, 25278),)
    computed = {name: parse_expression(spec[name], scope) for name in _COMPUTED if name in spec}
    for name, option in computed.items():
        if option.reads or not option.pure:
            raise AggregationError(_COMPUTED[name], f"{name!r} must be the same for every document")
    if "key" in options and not options.text("key"):
        raise AggregationError(BAD_VALUE, "'key' may not be empty")

    parsed = GeoNear(
        computed=computed,
        spherical=is_true(options.get("spherical")),
        query=_parse_filter(options.document("query"), scope),
        key=options.path("key"),
        distance_field=options.path("distanceField", 16606),
        features=later,
        location_field=options.path("includeLocs", 16607),
        multiplier=_distance(options.get("distanceMultiplier", 1), "distanceMultiplier"),
    )
    if Node(*computed.values()).is_constant:
        parsed.request(Env())  # so that a bad one is refused now
    return parsed
