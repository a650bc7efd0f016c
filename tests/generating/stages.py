"""Random stages that have one right answer, over the collections `docs` and `other`."""

from tests.generating import expressions as ex
from tests.generating import values
from tests.generating.accumulators import KEY, outputs
from tests.generating.expressions import Choice, Optional, expression, fill
from tests.generating.queries import query
from tests.generating.values import CODE_INT, CODE_TEXT
from tests.generating.windows import fill_gaps, ranks_and_ranges, tied_ranges, windows

TARGETS = ["z", "v", "i", "s", "x", "o.p", "o.z", "l.z", "x.p", "z.y", CODE_INT]
NAMED = ["i", "d", "s", "k", "t", "a", "o", "o.p", "l.p", "l.q", "x", "x.p", "y.0", "z"]
NAMED += [CODE_TEXT]
SORTABLE = ["i", "j", "d", "n", "m", "e", "s", "k", "t", "b", "a", "o", "o.p", "l.p", "x", "x.p"]
SORTABLE += [CODE_INT]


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


def projection(rng):
    computed = assignments(rng) if rng.random() < 0.6 else {}
    return [{"$project": dict.fromkeys(rng.sample(NAMED, rng.randint(1, 5)), 1) | computed}]


def redact(rng):
    hidden = Choice({"$eq": ["$p", Choice(1, "$j")]}, {"$gt": [Choice("$p", "$_id"), "$i"]})
    return [{"$redact": fill(rng, {"$cond": [hidden, "$$PRUNE", Choice("$$DESCEND", "$$KEEP")]})}]


# After these, each document still has its own _id, and the order is defined.
MIDDLES = [
    *[lambda rng: [{"$match": query(rng)}]] * 3,
    *[lambda rng: [{rng.choice(["$set", "$addFields"]): assignments(rng)}]] * 2,
    *(projection, lookup, lookup, graph_lookup, redact),
    *(windows, windows, tied_ranges, ranks_and_ranges, fill_gaps),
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


def middles(rng, most):
    """Up to so many steps, after which the documents are still distinct and in a defined order."""
    return [stage for _ in range(rng.randint(0, most)) for stage in rng.choice(MIDDLES)(rng)]
