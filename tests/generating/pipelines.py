"""Random cases that have one right answer, over the collections `docs` and `other`."""

from tests.generating import expressions as ex
from tests.generating import nesting, values
from tests.generating.expressions import Choice, Optional, fill
from tests.generating.field_order import removed_and_set_again
from tests.generating.geo import geo_case, schema_case
from tests.generating.queries import query
from tests.generating.stages import ENDINGS, middles
from tests.generating.text import text_case

FUNCTIONS = ["function (a, b) { return [b, a] }", "function (a, b) { return typeof a + typeof b }"]


def _case(rng, pipeline, ordered):
    case = {"pipeline": pipeline, "ordered": ordered, "sets": nesting.SETS}
    # Of partition keys that a collation makes equal, `$densify` may copy either.
    if rng.random() < 0.08 and "$densify" not in repr(pipeline):
        case["options"] = {"collation": {"locale": "en", "strength": rng.randint(1, 3)}}
    return case


def pipeline_case(rng):
    ending, ordered = rng.choice(ENDINGS)
    return _case(rng, middles(rng, 3) + ending(rng), ordered)


def nested_case(rng):
    """Any stages inside `$lookup`, `$facet` and `$unionWith`, reading the variables in reach."""
    return _case(rng, *nesting.nested(rng))


def field_order_case(rng):
    """A field is removed, or is missing, and is set again some stages later."""
    return _case(rng, removed_and_set_again(rng), ordered=True)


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
    update = [{"$set": {"z": ["$$new.i", "$i"]}}, {"$unset": "x"}]
    merge = {
        "into": "other",
        "whenMatched": Optional("replace", "keepExisting", "merge", update),
        "whenNotMatched": Optional("insert", "discard"),
    }
    ending = fill(rng, Choice({"$out": "other"}, {"$merge": merge}, {"$merge": merge}))
    return {"pipeline": [*middles(rng, 2), ending], "after": ["other"]}


def query_case(rng):
    if rng.random() < 0.02:  # a later sort by a position is wrong on the server
        return {"pipeline": [{"$sort": {rng.choice(["a.0", "x.0", "l.1.p"]): -1, "_id": 1}}]}
    return {"pipeline": [{"$match": query(rng)}, {"$project": {"_id": 1}}]}


MAKERS = [*[pipeline_case, expression_case] * 3, *[nested_case, query_case] * 2, field_order_case]


def cases(rng, count, makers=MAKERS):
    """Cases over one pair of collections."""
    data = {
        "docs": values.documents(rng, rng.choice([20, 36, 70])),
        "collections": {"other": values.documents(rng, 18)},
    }
    if makers is not MAKERS:
        return [{**data, **rng.choice(makers)(rng)} for _ in range(count)]
    made = [{**data, **rng.choice(makers)(rng)} for _ in range(count * 97 // 100)]
    # These need data of their own, or write, which costs a server far more.
    made += [{**data, **write_case(rng)} for _ in range(count // 100)]
    return made + [
        rng.choice([geo_case, schema_case, text_case])(rng) for _ in range(count - len(made))
    ]
