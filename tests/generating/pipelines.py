"""Random pipelines that have one right answer, over the collections `docs` and `other`."""

from tests.generating import expressions as ex
from tests.generating import values
from tests.generating.expressions import Choice, Optional, expression, fill
from tests.generating.geo import geo_case, schema_case
from tests.generating.queries import query

TARGETS = ["z", "v", "i", "s", "x", "o.p", "o.z", "l.z", "x.p", "z.y"]
NAMED = ["i", "d", "s", "k", "t", "a", "o", "o.p", "l.p", "l.q", "x", "x.p", "y.0", "z"]
SORTABLE = ["i", "j", "d", "n", "m", "e", "s", "k", "t", "b", "a", "o", "o.p", "l.p", "x", "x.p"]
KEY = Choice(
    "$k", "$j", "$n", "$b", "$x", None, ex.INT, ex.BOOL, {"p": "$k", "q": ex.INT}, {"p": "$x"}
)
PLAIN_KEY = Choice("$k", "$j", "$b", {"$mod": ["$_id", 3]})
SORT_BY = Choice({"_id": -1}, {"j": 1, "_id": 1}, {"x": -1, "_id": 1})
ACCUMULATORS = [
    *ex.each("sum avg", Choice(ex.NUMBER, "$m", "$x", 1)),
    *ex.each("min max first last push", Choice(ex.ANY, "$d", "$s", "$t", "$m")),
    *ex.each("firstN lastN", {"input": ex.ANY, "n": Choice(1, 3)}),
    *ex.each("minN maxN", {"input": Choice("$i", "$s", "$t"), "n": Choice(1, 3)}),
    *ex.each("top bottom", {"output": ex.ANY, "sortBy": SORT_BY}),
    *ex.each("topN bottomN", {"output": ex.ANY, "sortBy": SORT_BY, "n": 2}),
    *ex.each("stdDevPop stdDevSamp", Choice("$i", "$d")),
    *({"$count": {}}, {"$median": {"input": ex.NUMBER, "method": "approximate"}}),
    {"$percentile": {"input": "$d", "p": [0, 0.3, 0.9], "method": "approximate"}},
]
COUNTER = {
    "init": "function () { return {} }",
    "accumulate": "function (seen, v) { seen[typeof v] = (seen[typeof v] || 0) + 1; return seen }",
    "merge": "function (a, b) { for (const k in b) a[k] = (a[k] || 0) + b[k]; return a }",
    "finalize": "function (seen) { return [seen.number || 0, seen.string || 0] }",
    "lang": "js",
}
FUNCTIONS = ["function (a, b) { return [b, a] }", "function (a, b) { return typeof a + typeof b }"]
# A server's sliding deviation drifts by rounding, so `windows` compares it to a few places.
FRAMED = [
    *(each for each in ACCUMULATORS if not next(iter(each)).startswith("$stdDev")),
    *ex.each("covariancePop covarianceSamp", ["$_id", {"$multiply": ["$_id", "$_id"]}]),
    *ex.each("integral derivative", {"input": {"$ifNull": ["$d", 1]}}),
]
UNFRAMED = [
    *ex.each("rank denseRank documentNumber", {}),
    *({"$locf": ex.ANY}, {"$linearFill": "$n"}, {"$expMovingAvg": {"input": "$d", "N": 3}}),
    {"$shift": {"output": ex.ANY, "by": Choice(-1, 0, 2), "default": Optional("none")}},
]
FRAME = [Choice("unbounded", -3, -1, "current"), Choice("unbounded", "current", 1, 2)]
WINDOW = Choice({"documents": FRAME}, {"documents": FRAME}, {"range": FRAME}, {"documents": [1, 2]})


def outputs(rng, merges=True):
    made = {
        name: fill(rng, rng.choice(ACCUMULATORS)) for name in rng.sample("pqr", rng.randint(1, 3))
    }
    extra = rng.choice([{}, {}, {"set": {"$addToSet": "$x"}}, {"all": {"$mergeObjects": "$o"}}])
    if rng.random() < 0.03:
        extra = {"js": {"$accumulator": COUNTER | {"accumulateArgs": [rng.choice(["$i", "$s"])]}}}
    return made | extra if merges else made


def assignments(rng):
    return {
        name: expression(rng, rng.choice(ex.KINDS))
        for name in rng.sample(TARGETS, rng.randint(1, 2))
    }


def sort(rng):
    return {
        "$sort": {
            **{name: rng.choice([1, -1]) for name in rng.sample(SORTABLE, rng.randint(1, 2))},
            "_id": 1,
        }
    }


def lookup(rng):
    local, foreign = rng.choice(
        [("j", "j"), ("a", "i"), ("x", "y"), ("l.p", "a"), ("k", "k"), ("i", "_id")]
    )
    fields = {"localField": local, "foreignField": foreign}
    equal = {"$eq": rng.sample([f"${foreign}", "$$v"], 2)}
    related = Choice(
        equal,
        {"$and": [equal, {"$gt": ["$d", "$$w"]}]},
        {"$in": ["$i", ["$$v", 1]]},
        {"$lt": ["$i", "$$w"]},
    )
    ends = [
        [{"$project": {"i": 1, "z": "$$w"}}],
        [sort(rng), {"$skip": rng.randrange(2)}, {"$limit": 2}, {"$project": {"d": 1}}],
        [{"$group": {"_id": "$b", "n": {"$sum": "$$w"}}}, {"$sort": {"_id": 1}}],
        [{"$match": query(rng)}, {"$count": "n"}],
        [{"$facet": {"n": [{"$count": "n"}], "w": [{"$limit": 1}, {"$project": {"w": "$$w"}}]}}],
        [
            {
                "$lookup": {
                    "from": "docs",
                    "pipeline": [
                        {"$match": {"$expr": {"$eq": ["$_id", "$$w"]}}},
                        {"$project": {"k": 1}},
                    ],
                    "as": "z",
                }
            },
            {"$project": {"z": 1}},
        ],
    ]
    variables = {"let": {"v": f"${local}", "w": "$i"}}
    forms = [
        fields,
        {**variables, "pipeline": [{"$match": {"$expr": fill(rng, related)}}, *rng.choice(ends)]},
        {**fields, **variables, "pipeline": rng.choice(ends)},
        {"pipeline": [{"$match": query(rng)}, {"$limit": 2}]},
    ]
    return [
        {"$lookup": {"from": "other", "as": rng.choice(["z", "o.z", "l"]), **rng.choice(forms)}}
    ]


def graph_lookup(rng):
    links = {
        "startWith": Choice("$i", "$a", "$n"),
        "connectFromField": Choice("j", "a", "l.p", "n"),
    }
    links |= {
        "connectToField": Choice("_id", "i", "a", "y"),
        "maxDepth": Optional(0, 1),
        "depthField": "depth",
    }
    spec = {
        "from": "other",
        "as": "z",
        **fill(rng, links),
        "restrictSearchWithMatch": rng.choice([{}, {"b": True}]),
    }
    found = {"$map": {"input": "$z", "in": ["$$this._id", "$$this.depth"]}}
    return [{"$graphLookup": spec}, {"$set": {"z": {"$sortArray": {"input": found, "sortBy": 1}}}}]


def windows(rng):
    def function():
        if rng.random() < 0.3:
            return fill(rng, rng.choice(UNFRAMED))
        return fill(rng, {**rng.choice(FRAMED), "window": WINDOW})

    output = {name: function() for name in rng.sample(["z", "v", "o.z"], rng.randint(1, 2))}
    spec = {
        **fill(rng, {"partitionBy": Optional(PLAIN_KEY)}),
        "sortBy": {"_id": 1},
        "output": output,
    }
    if rng.random() < 0.1:
        name = rng.choice(["$stdDevPop", "$stdDevSamp"])
        spec["output"] = {"z": fill(rng, {name: Choice("$i", "$d"), "window": WINDOW})}
        rounded = {"$set": {"z": {"$toDouble": {"$round": [{"$add": ["$z", 1e-5]}, 3]}}}}
        return [{"$setWindowFields": spec}, rounded, {"$sort": {"_id": 1}}]
    return [{"$setWindowFields": spec}, {"$sort": {"_id": 1}}]


def ranks_and_ranges(rng):
    dated = {
        "$count": {},
        "window": {"range": [Choice(-1, "unbounded"), Choice(0, 2)], "unit": ex.UNIT},
    }
    by_value = {
        "sortBy": Choice({"x": 1}, {"n": -1}, {"k": 1}),
        "output": {"z": {"$rank": {}}, "v": {"$denseRank": {}}},
    }
    spec = fill(rng, Choice(by_value, {"sortBy": {"t": 1}, "output": {"z": dated}}))
    return [{"$setWindowFields": spec}, {"$sort": {"_id": 1}}]


def fill_gaps(rng):
    output = {"n": Choice({"method": "linear"}, {"method": "locf"}), "x": {"value": ex.ANY}}
    spec = {"partitionByFields": Optional(["k"]), "sortBy": {"_id": 1}, "output": output}
    return [{"$fill": fill(rng, spec)}, {"$sort": {"_id": 1}}]


def projection(rng):
    computed = assignments(rng) if rng.random() < 0.6 else {}
    return [{"$project": dict.fromkeys(rng.sample(NAMED, rng.randint(1, 5)), 1) | computed}]


# After these, each document still has its own _id, and the order is defined.
MIDDLES = [
    *[lambda rng: [{"$match": query(rng)}]] * 3,
    *[lambda rng: [{rng.choice(["$set", "$addFields"]): assignments(rng)}]] * 2,
    *(projection, lookup, lookup, graph_lookup, windows, windows, ranks_and_ranges, fill_gaps),
    lambda rng: [{"$unset": rng.sample(NAMED, 2)}],
    lambda rng: [{"$project": dict.fromkeys(rng.sample(NAMED, 2), 0)}],
    lambda rng: [
        {"$set": dict(zip(rng.sample("ijsx", 2), rng.sample(["$d", "$k", "$y", "$a"], 2)))}
    ],
    lambda rng: [sort(rng)],
    lambda rng: [sort(rng), {"$limit": rng.randint(1, 20)}],
    lambda rng: [{rng.choice(["$limit", "$skip"]): rng.randint(1, 20)}],
    lambda rng: [{"$replaceWith": {"$mergeObjects": ["$o", "$$ROOT"]}}],
    lambda rng: [{"$replaceRoot": {"newRoot": {"_id": "$_id", "x": expression(rng), "i": "$j"}}}],
    lambda rng: [
        {"$redact": {"$cond": [{"$eq": ["$p", 1]}, "$$PRUNE", rng.choice(["$$DESCEND", "$$KEEP"])]}}
    ],
]


def unwind(rng):
    options = {
        "preserveNullAndEmptyArrays": Optional(True),
        "includeArrayIndex": Optional("z", "o.z"),
    }
    stages = [
        {"$unwind": fill(rng, {"path": Choice("$a", "$l", "$x", "$o.r", "$x.p", "$z"), **options})}
    ]
    later = [{"$match": query(rng)}, {"$set": assignments(rng)}, {"$skip": 3}, *projection(rng)]
    return stages + rng.sample(later, rng.randrange(3))


def densify(rng):
    # With "full" and partitions the server can repeat a value, and before 1970 its steps drift.
    spec = fill(rng, {"partitionByFields": Optional(["k"], ["b", "o.q"])})
    bounds = "partition" if spec else "full"
    numeric = {"field": "i", "range": {"step": Choice(1, 3), "bounds": Choice(bounds, [0, 6])}}
    dated = {
        "field": "t",
        "range": {"step": Choice(1, 7), "bounds": bounds, "unit": Choice("month", "year")},
    }
    spec |= fill(rng, Choice(numeric, numeric, dated))
    return [
        {"$match": {"t": {"$not": {"$lt": values.MOMENTS[-1]}}}},
        {"$project": {"i": 1, "t": 1, "k": 1, "b": 1, "o.q": 1}},
        {"$densify": spec},
    ]


def bucket_auto(rng):
    rounded = {
        "groupBy": {"$abs": {"$ifNull": ["$d", 0.0]}},
        "granularity": Choice("R5", "E12", "POWERSOF2"),
    }
    spec = fill(rng, Choice({"groupBy": Choice("$i", "$s", "$x", "$t")}, rounded))
    return [
        {
            "$bucketAuto": {
                **spec,
                "buckets": rng.randint(1, 6),
                "output": outputs(rng, merges=False),
            }
        }
    ]


def group(rng):
    stages = [{"$group": {"_id": fill(rng, KEY), **outputs(rng)}}]
    return stages + rng.choice([[], [], [{"$match": {"p": {"$gt": 2}}}], [{"$project": {"q": 1}}]])


# Each with whether the order of its output is defined.
ENDINGS = [
    *[(lambda rng: [], True)] * 4,
    *[(group, False)] * 4,
    *((unwind, True), (unwind, True), (densify, False), (bucket_auto, True)),
    (lambda rng: [{"$unwind": "$a"}, {"$group": {"_id": "$k", "p": {"$push": "$a"}}}], False),
    (lambda rng: [{"$count": "n"}], True),
    (lambda rng: [{"$sortByCount": rng.choice(["$k", "$x", "$n"])}], False),
    (
        lambda rng: [
            {
                "$bucket": {
                    "groupBy": "$n",
                    "boundaries": [0, 2.5, 9],
                    "default": "rest",
                    "output": outputs(rng),
                }
            }
        ],
        True,
    ),
    (lambda rng: [{"$facet": {"p": [{"$count": "n"}], "q": [sort(rng), {"$limit": 2}]}}], True),
    (lambda rng: [{"$unionWith": {"coll": "other", "pipeline": [{"$match": query(rng)}]}}], True),
    (lambda rng: [{"$unionWith": {"pipeline": [{"$documents": [values.item(rng)]}]}}], True),
    (lambda rng: [{"$sample": {"size": 1000}}], False),
]


def pipeline_case(rng):
    ending, ordered = rng.choice(ENDINGS)
    stages = [stage for _ in range(rng.randint(0, 3)) for stage in rng.choice(MIDDLES)(rng)]
    case = {"pipeline": stages + ending(rng), "ordered": ordered, "sets": ["set"]}
    if rng.random() < 0.08:
        case["options"] = {"collation": {"locale": "en", "strength": rng.randint(1, 3)}}
    return case


def expression_case(rng):
    """One expression: over all documents, or over one with wilder arguments."""
    if rng.random() < 0.005:
        call = {"body": Choice(*FUNCTIONS), "args": [Choice("$i", "$s"), "$d"], "lang": "js"}
        return {"pipeline": [{"$project": {"r": {"$function": fill(rng, call)}}}]}
    if rng.random() < 0.5:
        return {"pipeline": [{"$project": {"r": [fill(rng, rng.choice(ex.TEMPLATES))]}}]}
    wild = fill(rng, rng.choice(ex.TEMPLATES), depth=rng.randrange(2), strays=0.25)
    return {
        "pipeline": [
            {"$match": {"_id": rng.randrange(20)}},
            {"$set": {"r": {"$ifNull": [None, wild]}}},
            {"$project": {"r": 1}},
        ]
    }


def write_case(rng):
    stages = [stage for _ in range(rng.randint(0, 2)) for stage in rng.choice(MIDDLES)(rng)]
    update = [{"$set": {"z": ["$$new.i", "$i"]}}, {"$unset": "x"}]
    merge = {
        "into": "other",
        "whenMatched": Optional("replace", "keepExisting", "merge", update),
        "whenNotMatched": Optional("insert", "discard"),
    }
    ending = fill(rng, Choice({"$out": "other"}, {"$merge": merge}, {"$merge": merge}))
    return {"pipeline": [*stages, ending], "after": ["other"]}


def query_case(rng):
    if rng.random() < 0.02:  # a later sort by a position is wrong on the server
        return {"pipeline": [{"$sort": {rng.choice(["a.0", "x.0", "l.1.p"]): -1, "_id": 1}}]}
    return {"pipeline": [{"$match": query(rng)}, {"$project": {"_id": 1}}]}


def cases(
    rng, count, makers=(pipeline_case, pipeline_case, expression_case, expression_case, query_case)
):
    """Cases over one pair of collections."""
    data = {
        "docs": values.documents(rng, rng.choice([20, 36, 70])),
        "collections": {"other": values.documents(rng, 18)},
    }
    made = [{**data, **rng.choice(makers)(rng)} for _ in range(count * 97 // 100)]
    # These need data of their own, or write, which costs a server far more.
    made += [{**data, **write_case(rng)} for _ in range(count // 100)]
    return made + [rng.choice([geo_case, schema_case])(rng) for _ in range(count - len(made))]
