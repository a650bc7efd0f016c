"""Random cases for what MongoDB 8.1 to 8.3 added to the language."""

from bson import Binary, Regex

from tests.generating import expressions as ex
from tests.generating import nesting
from tests.generating.accumulators import KEY, PLAIN_KEY
from tests.generating.expressions import Choice, Optional, each, fill
from tests.generating.windows import BY_ID, WINDOW

VERSION = {"mongodb_version": "8.3"}
SCORE = {"$meta": "score"}

JSON = Choice(
    {"$toString": [ex.ARRAY]},
    {"$toString": ex.OBJECT},
    *('[1, 2.0, "é", null, 1e400]', '{"a": [4294967296, -0.0], "a": {}}', "[1,]", ex.TEXT),
)
BYTES = Choice(b"\xfe", b"\x01\x80", b"\x00\x00\xc0?", b"12345678", Binary(b"\x10\x05\xa0", 9))
VECTOR = Choice(
    *([ex.NUMBER, ex.NUMBER, ex.NUMBER], [ex.BOOL, ex.INT, ex.ANY_NUMBER], ex.NUMBERS),
    *(Binary(b"\x03\x00\x01\xfe\x03", 9), Binary(b"\x10\x05\xa0", 9)),
)
REGEX = Choice(Regex("p+"), Regex("(a)|(,)"), Regex("A", "i"), Regex(r"\w$"), Regex("^"), ",")
ORDER = Optional("big", "little")
INDEXED = Choice(
    {"$multiply": ["$$IDX", ex.INT]},
    ["$$IDX", "$$this"],
    {"$map": {"input": ex.NUMBERS, "arrayIndexAs": "i", "in": {"$subtract": ["$$i", "$$IDX"]}}},
)
FRESH = Choice(*each("createObjectId createUUID currentDate", {}))  # differs at each call
# Numbers that are equal but of different types would show which of them a server picks.
UNTIED = Choice("$w", "$o.r", "$l.q", ex.TEXT)


def _converting(value, to, **options):
    return {"$convert": {"input": value, "to": to, **options, "onError": Optional("no", "no")}}


TEMPLATES = [
    {"$sigmoid": Choice(ex.NUMBER, ex.ANY_NUMBER)},
    {"$subtype": Choice(BYTES, ex.ANY)},
    {"$type": FRESH},
    {"$strLenCP": {"$toString": FRESH}},
    {"$gt": [{"$currentDate": {}}, ex.NUMBER]},
    *each(
        "hash hexHash",
        {"input": Choice(ex.TEXT, BYTES), "algorithm": Choice("md5", "sha256", "xxh64")},
    ),
    *each("toArray toObject", JSON),
    {"$toString": Choice(ex.ANY, ex.OBJECT, [ex.ARRAY])},
    {"$serializeEJSON": {"input": Choice(ex.ANY, ex.OBJECT), "relaxed": Optional(True, False)}},
    {
        "$deserializeEJSON": {
            "input": {"$serializeEJSON": {"input": Choice(ex.ANY, ex.OBJECT), "relaxed": ex.BOOL}}
        }
    },
    {"$deserializeEJSON": {"input": ex.ANY, "onError": Optional("no")}},
    *each(
        "similarityCosine similarityDotProduct similarityEuclidean",
        Choice([VECTOR, VECTOR], {"vectors": [VECTOR, VECTOR], "score": Optional(True, False)}),
    ),
    *each("top bottom", {"input": UNTIED, "sortBy": Choice(1, -1)}),
    *each("topN bottomN", {"input": UNTIED, "sortBy": Choice(1, -1), "n": ex.SMALL}),
    {"$split": [ex.TEXT, REGEX]},
    *each("replaceOne replaceAll", {"input": ex.TEXT, "find": REGEX, "replacement": ex.TEXT}),
    _converting(Choice(ex.NUMBER, ex.ANY_NUMBER), "string", base=Choice(2, 8, 10, 16)),
    _converting(Choice("$s", "ff", "-101", "17"), Choice("int", "double"), base=Choice(2, 8, 16)),
    _converting(Choice(ex.NUMBER, ex.NUMBERS, [ex.BOOL, ex.BOOL]), "binData", byteOrder=ORDER),
    _converting(BYTES, Choice("int", "long", "double", "array"), byteOrder=ORDER),
    {"$map": {"input": ex.ARRAY, "in": INDEXED}},
    {"$filter": {"input": ex.ARRAY, "cond": {"$mod": ["$$IDX", 2]}, "limit": Optional(1)}},
    {
        "$reduce": {
            "input": ex.NUMBERS,
            "initialValue": [],
            "in": {"$concatArrays": ["$$value", [INDEXED]]},
        }
    },
    {
        "$reduce": {
            "input": ex.NUMBERS,
            "initialValue": 0,
            "as": "x",
            "valueAs": "sum",
            "arrayIndexAs": "i",
            "in": {"$add": ["$$sum", {"$multiply": ["$$x", "$$i"]}]},
        }
    },
]
ARRAYS = Choice("$a", "$w", "$l", "$o.r", "$nothing", ex.ARRAY)
ACCUMULATORS = [{"$concatArrays": ARRAYS}, {"$setUnion": Choice("$w", "$o.r", "$nothing")}]
SCALED = {"$ifNull": [Choice("$i", "$d", "$n"), 0]}
WINDOW_FUNCTIONS = [
    *({**function, "window": Optional(WINDOW)} for function in ACCUMULATORS),
    {"$mergeObjects": "$o", "window": Optional({"documents": ["unbounded", Choice(-1, 0, 1)]})},
    *(
        {"$minMaxScaler": {"input": SCALED, **scale}, "window": Optional(WINDOW)}
        for scale in ({}, {"min": -1, "max": 2.5})
    ),
]
NORMALISATION = Choice("none", "sigmoid", "minMaxScaler")
SCORING = {"$score": {"score": SCALED, "normalization": NORMALISATION, "weight": Optional(0.5)}}
FILTER = {"$match": Choice({"j": {"$ne": Choice(1, 2)}}, {"$expr": {"$ne": ["$j", "$i"]}})}
RANKED = Choice(
    [{"$sort": {"j": -1}}], [FILTER, {"$sort": {"_id": 1}}, {"$skip": 1}, {"$limit": 9}]
)
SCORED = Choice([SCORING], [FILTER, SCORING], [SCORING, FILTER])
WEIGHTS = Optional({"weights": {"one": Choice(0, 0.5, 3)}})
SUM = {"method": "expression", "expression": {"$add": ["$$one", "$$two", "$_id"]}}
RANKINGS = [
    SCORING,
    {
        "$rankFusion": {
            "input": {"pipelines": {"one": RANKED, "two": RANKED}},
            "combination": WEIGHTS,
        }
    },
    {
        "$scoreFusion": {
            "input": {"pipelines": {"one": SCORED, "two": SCORED}, "normalization": NORMALISATION},
            "combination": Optional(*WEIGHTS.options, SUM),
        }
    },
]


def _expression(rng):
    if rng.random() < 0.5:
        return [{"$project": {"r": [fill(rng, rng.choice(TEMPLATES))]}}], True
    wild = fill(rng, rng.choice(TEMPLATES), depth=rng.randrange(2), strays=0.25)
    return [{"$match": {"_id": rng.randrange(20)}}, {"$project": {"r": [wild]}}], True


def _accumulated(rng):
    if rng.random() < 0.4:
        function = fill(rng, rng.choice(ACCUMULATORS))
        stage = {"$group": {"_id": fill(rng, KEY), "r": function}}
    else:
        function = fill(rng, rng.choice(WINDOW_FUNCTIONS))
        spec = fill(rng, {"partitionBy": Optional(PLAIN_KEY), "sortBy": {"_id": 1}})
        stage = {"$setWindowFields": spec | {"output": {"r": function}}}
    in_order = {"$sortArray": {"input": "$r", "sortBy": 1}} if "$setUnion" in function else 1
    return [stage, {"$project": {"r": in_order}}], False


def _ranking(rng):
    return [fill(rng, rng.choice(RANKINGS)), {"$project": {"r": SCORE}}, BY_ID], True


def later_case(rng):
    """Operators that only a later version has."""
    pipeline, ordered = rng.choice([*[_expression] * 5, *[_accumulated] * 2, _ranking])(rng)
    return {"pipeline": pipeline, "ordered": ordered, **VERSION}


def later_nested_case(rng):
    """Their stages and accumulators inside `$lookup`, `$facet` and `$unionWith`."""
    pipeline, ordered = nesting.nested(rng, rng.choice([_accumulated, _ranking, _ranking]), depth=0)
    if "$facet" in pipeline[0]:  # a server scores there only if the documents come with a score
        pipeline.insert(0, {"$score": {"score": 1}})
    return {"pipeline": pipeline, "ordered": ordered, "sets": nesting.SETS, **VERSION}
