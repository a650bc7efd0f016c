"""Random cases for the geospatial operators and for `$jsonSchema`.

Coordinates are random doubles, so no two distances tie and no point lies on an edge.
"""

import math

from bson import Decimal128, Int64

from tests.generating import values

STRICT_WINDING = {
    "type": "name",
    "properties": {"name": "urn:x-mongodb:crs:strictwinding:EPSG:4326"},
}
NOT_LOCATIONS = [None, 5, "x", [], [1], ["a", 1], {}, {"type": "Point"}, {"type": "Circle"}]
METRES_PER_DEGREE = 111_319


def _moved(start, bearing, degrees):
    """The position reached along a great circle."""
    longitude, latitude, way = map(math.radians, (*start, degrees))
    height = math.sin(latitude) * math.cos(way)
    height += math.cos(latitude) * math.sin(way) * math.cos(bearing)
    turn = math.atan2(
        math.sin(bearing) * math.sin(way) * math.cos(latitude),
        math.cos(way) - math.sin(latitude) * height,
    )
    return [(math.degrees(longitude + turn) + 180) % 360 - 180, math.degrees(math.asin(height))]


class Area:
    """Makes geometries in one part of the globe, so that they often meet."""

    def __init__(self, rng, sizes):
        self.rng, self.size = rng, rng.choice(sizes)
        anywhere = [rng.uniform(-180, 180), rng.uniform(-80, 80)]
        self.centre = rng.choice([anywhere, anywhere, anywhere, [180, anywhere[1]], [10, 89.5]])

    def position(self, spread=1.0):
        rng = self.rng
        return _moved(self.centre, rng.uniform(0, math.tau), rng.random() * self.size * spread)

    def point(self):
        return {"type": "Point", "coordinates": self.position()}

    def pair(self):
        x, y = self.position()
        return self.rng.choice([[x, y], [x, y], {"x": x, "y": y}])

    def _around(self, centre, radius, least=4):
        count = self.rng.randint(least, 12)
        bearings = [(n + self.rng.random() / 2) * math.tau / count for n in range(count)]
        return [_moved(centre, b, radius * self.rng.uniform(0.55, 1)) for b in bearings]

    def line(self, scale):
        corners = self._around(self.position(), self.size * scale)
        return self.rng.sample(corners, self.rng.randint(2, 4))

    def rings(self, scale):
        """Now and then they are not valid."""
        rng, centre, radius = self.rng, self.position(1 - scale), self.size * scale
        rings = [self._around(centre, radius)]
        while rng.random() < 0.3:
            middle = _moved(centre, rng.uniform(0, math.tau), radius * rng.uniform(0, 0.4))
            rings.append(self._around(middle, radius * rng.uniform(0.05, 0.3)))
        if rng.random() < 0.04:
            rng.shuffle(rng.choice([rings, rings[0]]))
        return [[*ring, ring[0]][:: rng.choice([1, -1])] for ring in rings]

    def geometry(self, scale, kinds=None, nested=False):
        def some(make):
            return [make() for _ in range(self.rng.randint(1, 3))]

        makers = {
            "Point": self.position,
            "MultiPoint": lambda: some(self.position),
            "LineString": lambda: self.line(scale),
            "MultiLineString": lambda: some(lambda: self.line(scale)),
            "Polygon": lambda: self.rings(scale),
            "MultiPolygon": lambda: some(lambda: self.rings(scale * 0.7)),
        }
        if not nested and self.rng.random() < 0.1:
            members = some(lambda: self.geometry(scale, kinds, nested=True))
            return {"type": "GeometryCollection", "geometries": members}
        kind = self.rng.choice(kinds or list(makers))
        return {"type": kind, "coordinates": makers[kind]()}

    def stored(self):
        rng = self.rng
        makers = [
            *(self.point, self.pair, lambda: rng.choice(NOT_LOCATIONS)),
            *[lambda: self.geometry(rng.choice([0.05, 0.2, 0.9]))] * 4,
            lambda: [rng.choice([self.point, self.pair])() for _ in range(2)],
        ]
        return rng.choice(makers)()

    def condition(self):
        rng, radius = self.rng, self.size * self.rng.random()
        wound = {"type": "Polygon", "coordinates": self.rings(0.8)[:1], "crs": STRICT_WINDING}
        area = self.geometry(0.8, ["Polygon", "MultiPolygon"])
        spherical = [
            {"$geoWithin": {"$geometry": area}},
            {"$geoIntersects": {"$geometry": self.geometry(rng.choice([0.3, 0.8]))}},
        ]
        others = [
            {rng.choice(["$geoWithin", "$geoIntersects"]): {"$geometry": wound}},
            {"$geoWithin": {"$centerSphere": [self.pair(), math.radians(radius * 2)]}},
            {"$geoWithin": {"$center": [self.pair(), radius]}},
            {"$geoWithin": {"$box": [self.pair(), self.pair()]}},
            {"$geoWithin": {"$polygon": [self.pair() for _ in range(rng.randint(3, 7))]}},
        ]
        return rng.choice(spherical * 3 + others)


def _match_case(rng):
    area = Area(rng, [0.001, 0.5, 10, 40, 80])
    path, condition = rng.choice(["at", "at", "stops.at"]), area.condition()
    docs = [
        {"at": area.stored()} if path == "at" else {"stops": [{"at": area.stored()} for _ in "ab"]}
        for _ in range(40)
    ]
    return _filter_case(docs, {path: {"$not": condition} if rng.random() < 0.1 else condition})


def _filter_case(docs, query):
    return {
        "docs": [{"_id": number, **doc} for number, doc in enumerate(docs)],
        "pipeline": [{"$match": query}, {"$project": {"_id": 1}}, {"$sort": {"_id": 1}}],
    }


def _near_case(rng):
    # Closer together, a last-digit difference in a sine would show in the distances.
    area, kind = Area(rng, [5, 40, 170]), rng.choice(["2d", "2dsphere", "2dsphere"])
    geojson = kind == "2dsphere" and rng.random() < 0.7
    spherical = kind == "2dsphere" or rng.random() < 0.4

    if kind == "2d" and spherical:  # a server's 2d index loses points across the date line
        area.centre, area.size = [rng.uniform(-60, 60), rng.uniform(-10, 10)], min(area.size, 30)

    def location():
        if kind == "2d":
            return area.pair() if rng.random() < 0.8 else [area.position(), area.position()]
        if rng.random() < 0.2 and area.size < 90:  # inside two polygons, distances would tie
            return area.geometry(0.2, ["MultiPoint", "LineString", "MultiLineString"])
        return rng.choice([area.point, area.pair])()

    docs = [{"_id": n, "at": location(), "k": n % 3} for n in range(40)] + [{"_id": 40, "k": 0}]
    size = area.size * (METRES_PER_DEGREE if geojson else math.radians(1) if spherical else 1)
    optional = {
        "minDistance": size * rng.uniform(0, 0.6),
        "maxDistance": size * rng.uniform(0.3, 1.2),
        "distanceMultiplier": rng.choice([0.001, 2]),
        "includeLocs": rng.choice(["where", "k.where"]),
        "key": "at",
        "query": rng.choice([{"k": {"$gt": 0}}, {"$expr": {"$lt": ["$_id", 25]}}]),
    }
    near = {
        "near": area.point() if geojson else area.pair(),
        "distanceField": rng.choice(["d", "d.far", "at"]),
        "spherical": spherical,
        **{name: value for name, value in optional.items() if rng.random() < 0.4},
    }
    later = [
        {"$set": {"m": {"$meta": "geoNearDistance"}, "p": {"$meta": "geoNearPoint"}}},
        {"$skip": 2},
        {"$limit": rng.randint(1, 8)},
        {"$project": {"d": 1, "k": 1}},
    ]
    pipeline = [{"$geoNear": near}, *(stage for stage in later if rng.random() < 0.4)]
    if rng.random() < 0.3:
        pipeline = _as_join(rng, pipeline, area.point if geojson else area.position)
    index = {"collection": "docs", "keys": {"at": kind}}
    return {"docs": docs, "indexes": [index], "pipeline": pipeline}


def _as_join(rng, pipeline, make_point):
    near = pipeline[0]["$geoNear"]
    near["near"] = "$$here"
    if rng.random() < 0.3:
        near["query"] = {"$expr": {"$ne": ["$k", "$$k"]}}
    here = {"$arrayElemAt": [[make_point() for _ in range(3)], "$_id"]}
    join = {"from": "docs", "let": {"here": here, "k": "$k"}, "pipeline": pipeline, "as": "near"}
    if rng.random() < 0.05:
        join |= {"localField": "k", "foreignField": "k"}
    return [{"$match": {"_id": {"$lt": 3}}}, {"$sort": {"_id": 1}}, {"$lookup": join}]


def geo_case(rng):
    """`$geoWithin`, `$geoIntersects` or `$geoNear`, over about forty documents."""
    return _near_case(rng) if rng.random() < 0.3 else _match_case(rng)


NAMES = ["p", "q", "0", "p.q", "p.0"]
JSON_TYPES = ["object", "array", "number", "string", "boolean", "null"]
BSON_TYPES = ["object", "array", "number", "string", "int", "long", "double", "decimal", "date"]


def _schema(rng, depth):
    def inner():
        return _schema(rng, depth - 1)

    def some(make):
        return [make() for _ in range(rng.randint(1, 3))]

    def names(choices=NAMES):
        return rng.sample(choices, rng.randint(1, 2))

    def bound(name):
        exclusive = {f"exclusive{name.title()}": rng.random() < 0.7} if rng.random() < 0.4 else {}
        return {name: rng.choice([values.number, values.decimal])(rng), **exclusive}

    def size():
        name = rng.choice(["min", "max"]) + rng.choice(["Length", "Items", "Properties"])
        return {name: rng.choice([0, 1, 2, 2.0, Int64(3)])}

    def additional():
        return rng.choice([True, False, False, inner()])

    makers = [
        lambda: {"type": rng.choice([rng.choice(JSON_TYPES), names(JSON_TYPES)])},
        lambda: {"bsonType": rng.choice([rng.choice(BSON_TYPES), names(BSON_TYPES)])},
        lambda: bound(rng.choice(["minimum", "maximum"])),
        lambda: {"multipleOf": rng.choice([2, 3, 0.1, 0.25, Decimal128("0.05")])},
        lambda: {"pattern": rng.choice(["^a", "p+le$", r"\d", "^.{2}$"])},
        lambda: {"enum": some(lambda: values.anything(rng, 1))},
        lambda: {"uniqueItems": rng.random() < 0.8},
        lambda: {"required": names()},
        lambda: {"dependencies": {rng.choice(NAMES): names()}},
        size,
        size,
    ]
    nesting = [
        lambda: {rng.choice(["allOf", "anyOf", "oneOf"]): some(inner)},
        lambda: {"not": inner()},
        lambda: {"items": rng.choice([inner(), some(inner)]), "additionalItems": additional()},
        lambda: {"properties": {name: inner() for name in names()}},
        lambda: {"patternProperties": {rng.choice(["^p", "[q0]"]): inner()}},
        lambda: {"additionalProperties": additional()},
        lambda: {"dependencies": {rng.choice(NAMES): inner()}},
    ]
    schema, choices = {}, makers + nesting * 2 if depth else makers
    for keywords in some(lambda: rng.choice(choices)()):
        schema |= keywords
    if rng.random() < 0.03:
        schema[rng.choice(list(schema))] = values.anything(rng, 1)
    return schema


def schema_case(rng):
    """`$jsonSchema`, now and then with a mistake in it, over forty documents."""
    docs = [{name: values.anything(rng) for name in "pq" if rng.random() < 0.9} for _ in range(40)]
    schema = _schema(rng, 2)
    if rng.random() < 0.75:
        schema = {"properties": {rng.choice(["p", "p", "p", "p.q"]): schema}}
    return _filter_case(docs, {"$jsonSchema": schema})
