"""One ordinary use of every operator and stage, and documents that suit them all."""

import random
from datetime import datetime, timedelta

import bson
from bson import Timestamp

from benchmarks.workloads import CITIES, TAGS, Doc

OTHERS = {"others": [{"_id": n, "name": f"n{n}", "parent": n // 3} for n in range(100)]}


def documents(count: int) -> list[Doc]:
    rng = random.Random(0)
    docs = (
        {
            "_id": n,
            "int": rng.randint(1, 99),
            "double": rng.uniform(1, 100),
            "fraction": rng.uniform(0.01, 0.99),
            "gappy": rng.random() if rng.random() < 0.8 else None,
            "flag": rng.random() < 0.5,
            "key": rng.choice(CITIES),
            "text": " ".join(rng.choices(CITIES, k=4)),
            "digits": str(rng.randrange(10**6)),
            "hex": rng.randbytes(12).hex(),
            "bytes": rng.randbytes(16),
            "uuid": f"{n:08x}-0000-4000-8000-000000000000",
            "json": {"array": f"[{n}, 2.5]", "object": f'{{"a": {n}}}'},
            "date": (date := datetime(2024, 1, 1) + timedelta(seconds=rng.randrange(10**8))),
            "iso": date.isoformat(),
            "stamp": Timestamp(n + 1, 1),
            "ints": rng.sample(range(1, 10), 4),
            "more": rng.sample(range(1, 10), 4),
            "tags": rng.sample(TAGS, 3),
            "pairs": [{"k": tag, "v": rng.randrange(9)} for tag in rng.sample(TAGS, 3)],
            "object": {"a": rng.randrange(9), "b": rng.choice(TAGS)},
            "place": [rng.uniform(-10, 10), rng.uniform(-10, 10)],
        }
        for n in range(count)
    )
    return [bson.decode(bson.encode(doc)) for doc in docs]


def each(names: str, argument: object) -> Doc:
    return {f"${name}": argument for name in names.split()}


_MEDIAN = {"input": "$double", "method": "approximate"}
_SOME = {"input": "$ints", "n": 2}
_PATTERN = {"input": "$text", "regex": r"R(\w+)"}
_DAYS = {"startDate": "$date", "unit": "day"}

# Each table gives an operator's argument.
EXPRESSIONS = {
    **each("abs ceil floor exp ln log10 sqrt sin cos tan sinh cosh tanh atan", "$double"),
    **each("asinh acosh degreesToRadians radiansToDegrees sigmoid isNumber type", "$double"),
    **each("toBool toDecimal toInt toLong toString toHashedIndexKey", "$double"),
    **each("asin acos atanh", "$fraction"),
    **each("add subtract multiply divide mod log atan2", ["$double", 3]),
    **each("cmp eq ne gt gte lt lte", ["$double", "$int"]),
    **each("round trunc pow", ["$double", 2]),
    **each("bitAnd bitOr bitXor", ["$int", "$_id"]),
    **each("bitNot toDouble", "$int"),
    **each("and or", ["$flag", "$int"]),
    **each("const literal", 1),
    **each("rand createObjectId createUUID currentDate", {}),
    "$not": "$flag",
    "$cond": ["$flag", "$int", "$double"],
    "$ifNull": ["$gappy", 0],
    "$switch": {"branches": [{"case": "$flag", "then": "$key"}], "default": "none"},
    "$let": {"vars": {"x": "$int"}, "in": {"$add": ["$$x", "$$x"]}},
    "$convert": {"input": "$digits", "to": "int", "onError": None},
    "$function": {"body": "function (x) { return x + 1 }", "args": ["$int"], "lang": "js"},
    "$meta": "textScore",
    **each("toLower toUpper strLenBytes strLenCP binarySize", "$text"),
    **each("concat strcasecmp indexOfBytes indexOfCP", ["$text", "$key"]),
    **each("substr substrBytes substrCP", ["$text", 2, 5]),
    **each("trim ltrim rtrim", {"input": "$text"}),
    **each("replaceOne replaceAll", {"input": "$text", "find": " ", "replacement": "-"}),
    **each("regexFind regexFindAll regexMatch", _PATTERN),
    **each("hash hexHash", {"input": "$text", "algorithm": "sha256"}),
    "$split": ["$text", " "],
    "$subtype": "$bytes",
    "$toObjectId": "$hex",
    "$toUUID": "$uuid",
    "$toArray": "$json.array",
    "$toObject": "$json.object",
    "$toDate": "$iso",
    **each("year month week dayOfMonth dayOfWeek dayOfYear hour minute second", "$date"),
    **each("millisecond isoWeek isoWeekYear isoDayOfWeek", "$date"),
    **each("dateAdd dateSubtract", _DAYS | {"amount": "$int"}),
    **each("tsSecond tsIncrement", "$stamp"),
    "$dateDiff": _DAYS | {"endDate": datetime(2030, 1, 1)},
    "$dateTrunc": {"date": "$date", "unit": "month"},
    "$dateToParts": {"date": "$date"},
    "$dateToString": {"date": "$date", "format": "%Y-%m-%d %H:%M"},
    "$dateFromParts": {"year": 2024, "month": 1, "day": "$int"},
    "$dateFromString": {"dateString": "$iso"},
    **each("sum avg min max stdDevPop stdDevSamp first last size isArray reverseArray", "$ints"),
    **each("allElementsTrue anyElementTrue", ["$ints"]),
    **each("concatArrays setUnion setIntersection setDifference", ["$ints", "$more"]),
    **each("setEquals setIsSubset", ["$ints", "$more"]),
    **each("similarityCosine similarityDotProduct similarityEuclidean", ["$ints", "$more"]),
    **each("arrayElemAt indexOfArray slice", ["$ints", 2]),
    **each("firstN lastN minN maxN", _SOME),
    **each("sortArray top bottom", {"input": "$pairs", "sortBy": {"v": 1}}),
    **each("topN bottomN", _SOME | {"sortBy": 1}),
    "$median": _MEDIAN | {"input": "$ints"},
    "$percentile": _MEDIAN | {"input": "$ints", "p": [0.5, 0.9]},
    "$in": [2, "$ints"],
    "$range": [0, {"$size": "$ints"}],
    "$zip": {"inputs": ["$ints", "$more"]},
    "$map": {"input": "$ints", "in": {"$add": ["$$this", 1]}},
    "$filter": {"input": "$ints", "cond": {"$gt": ["$$this", 4]}},
    "$reduce": {"input": "$ints", "initialValue": 0, "in": {"$add": ["$$value", "$$this"]}},
    "$arrayToObject": "$pairs",
    **each("objectToArray bsonSize", "$object"),
    **each("getField unsetField", {"field": "a", "input": "$object"}),
    **each("serializeEJSON deserializeEJSON", {"input": "$object"}),
    "$setField": {"field": "c", "input": "$object", "value": "$int"},
    "$mergeObjects": ["$object", {"c": "$int"}],
}

_SQUARE = {"type": "Polygon", "coordinates": [[[0, 0], [5, 0], [5, 5], [0, 5], [0, 0]]]}
_ON_FIELDS = {
    "int": {
        **each("eq ne gt gte lt lte", 50),
        **each("in nin bitsAllClear bitsAllSet bitsAnyClear bitsAnySet", [1, 3, 5]),
        "$mod": [4, 1],
        "$not": {"$gt": 50},
    },
    "gappy": {"$exists": True, "$type": "double"},
    "text": {"$regex": "Rome.*Rio"},
    "ints": {"$all": [1, 2], "$size": 4},
    "pairs": {"$elemMatch": {"k": {"$gt": "tag3"}, "v": 1}},
    "place": each("geoWithin within geoIntersects", {"$geometry": _SQUARE}),
}
_ON_DOCUMENTS = {
    **each("and or nor", [{"flag": True}, {"int": {"$lt": 50}}]),
    **each("alwaysTrue alwaysFalse", 1),
    "$comment": "a note",
    "$sampleRate": 0.5,
    "$expr": {"$gt": ["$double", "$int"]},
    "$jsonSchema": {"required": ["key"], "properties": {"int": {"maximum": 50}}},
    "$text": {"$search": "Rome"},
}
# This table gives whole queries.
QUERIES = {
    **{name: {f: {name: v}} for f, cases in _ON_FIELDS.items() for name, v in cases.items()},
    **{name: {name: argument} for name, argument in _ON_DOCUMENTS.items()},
    "$options": {"text": {"$regex": "rome.*rio", "$options": "i"}},
}

_BEST = {"sortBy": {"double": 1}, "output": "$int"}
ACCUMULATORS = {
    **each("sum avg min max first last push stdDevPop stdDevSamp", "$double"),
    **each("firstN lastN minN maxN", {"input": "$double", "n": 3}),
    **each("top bottom", _BEST),
    **each("topN bottomN", _BEST | {"n": 3}),
    **each("concatArrays setUnion", "$ints"),
    "$addToSet": "$int",
    "$count": {},
    "$mergeObjects": "$object",
    "$median": _MEDIAN,
    "$percentile": _MEDIAN | {"p": [0.5, 0.9]},
    "$accumulator": {
        "init": "function () { return 0 }",
        **dict.fromkeys(["accumulate", "merge"], "function (a, b) { return a + b }"),
        "accumulateArgs": ["$int"],
        "lang": "js",
    },
}

FRAMELESS = {
    **each("rank denseRank documentNumber", {}),
    **each("locf linearFill", "$gappy"),
    "$shift": {"output": "$double", "by": -1},
    "$expMovingAvg": {"input": "$double", "N": 5},
}
FRAMED = {
    **{name: argument for name, argument in ACCUMULATORS.items() if name != "$accumulator"},
    **each("covariancePop covarianceSamp", ["$double", "$int"]),
    **each("derivative integral", {"input": "$double"}),
    "$minMaxScaler": {"input": "$double"},
}

_SCORED = {name: [{"$score": {"score": f"${name}"}}] for name in ("int", "double")}
_RANKED = {name: [{"$sort": {name: 1, "_id": 1}}] for name in ("int", "double")}
STAGES = {
    **each("addFields set project", {"r": "$object.a"}),
    **each("limit skip", 1000),
    "$match": {"flag": True},
    "$unset": ["text", "object.a"],
    "$unwind": "$tags",
    "$replaceWith": "$object",
    "$replaceRoot": {"newRoot": "$object"},
    "$redact": {"$cond": [{"$eq": ["$v", 1]}, "$$PRUNE", "$$DESCEND"]},
    "$sort": {"key": 1, "double": -1},
    "$sample": {"size": 100},
    "$count": "n",
    "$group": {"_id": {"key": "$key", "int": "$int"}},
    "$sortByCount": "$key",
    "$bucket": {"groupBy": "$double", "boundaries": [0, 25, 50, 75, 101]},
    "$bucketAuto": {"groupBy": "$double", "buckets": 5},
    "$facet": {"keys": [{"$sortByCount": "$key"}], "all": [{"$count": "n"}]},
    "$setWindowFields": {"partitionBy": "$key", "output": {"r": {"$sum": "$int"}}},
    "$densify": {"field": "_id", "range": {"step": 0.5, "bounds": "full"}},
    "$fill": {"sortBy": {"_id": 1}, "output": {"gappy": {"method": "locf"}}},
    "$lookup": {"from": "others", "localField": "int", "foreignField": "_id", "as": "r"},
    "$graphLookup": {
        "from": "others",
        "startWith": "$int",
        "connectFromField": "parent",
        "connectToField": "_id",
        "as": "r",
    },
    "$unionWith": "others",
    "$geoNear": {"near": [0, 0], "key": "place", "distanceField": "r"},
    "$score": {"score": "$double", "normalization": "minMaxScaler"},
    "$rankFusion": {"input": {"pipelines": _RANKED}},
    "$scoreFusion": {"input": {"pipelines": _SCORED, "normalization": "sigmoid"}},
    **each("out merge", "written"),
}
