"""Random pipelines inside `$lookup`, `$facet` and `$unionWith`, and inside one another.

Inner stages are made as any others are. Some of their field paths then become variables that hold
the same field of an outer document, so variables reach every place that takes an expression.
"""

from tests.generating.expressions import fill
from tests.generating.stages import ENDINGS, MIDDLES, middles
from tests.generating.values import FIELDS

SETS = ["set", "another set"]  # the fields that hold arrays in no defined order
_BOUND = [name for name in FIELDS if name.isalpha()]
_NOT_EXPRESSIONS = {"$literal", "$unwind"}
_NOT_IN_FACET = ["'$facet'", "'$documents'", "'$rankFusion'", "'$scoreFusion'"]


def _places(spec):
    """The container and key of each part that a variable can stand for, and the path for it."""
    for key in spec if type(spec) is dict else range(len(spec)):
        part = spec[key]
        if type(part) is str and part[:1] == "$" and part[1:].split(".")[0] in _BOUND:
            if key not in _NOT_EXPRESSIONS:
                yield spec, key, part[1:]
        elif key == "n" and type(part) is int and spec.keys() & {"input", "output"}:
            yield spec, key, "j"
        elif type(part) in (dict, list) and key not in _NOT_EXPRESSIONS:
            yield from _places(part)


def _with_variables(rng, stages, prefixes):
    """A copy in which each stage that takes an expression reads a variable, if any are in reach."""
    stages = fill(rng, stages)
    for stage in stages if prefixes else ():
        places = list(_places(stage))
        for holder, key, path in rng.sample(places, (len(places) + 1) // 2):
            variable = f"$${rng.choice(prefixes)}{path}"
            is_count = type(holder[key]) is int
            holder[key] = {"$ifNull": [variable, holder[key]]} if is_count else variable
    return stages


def _any_stages(rng):
    ending, ordered = rng.choice(ENDINGS)
    return middles(rng, 1) + rng.choice(MIDDLES)(rng) + ending(rng), ordered


def _inner(rng, innermost, prefixes, depth):
    """A pipeline, and whether the order of its output is defined."""
    if depth and rng.random() < 0.35:
        stages, ordered = nested(rng, innermost, prefixes, depth - 1)
        return _with_variables(rng, middles(rng, 1), prefixes) + stages, ordered
    stages, ordered = innermost(rng)
    return _with_variables(rng, stages, prefixes), ordered


def _lookup(rng, innermost, prefixes, depth):
    # The same prefix again hides an outer variable; "root." reads the fields of one variable.
    prefix = rng.choice(["v", f"v{depth}", "root."])
    pipeline, ordered = _inner(rng, innermost, [*prefixes, prefix], depth)
    source = {"from": "other"} | rng.choice([{}, {}, {"localField": "j", "foreignField": "j"}])
    if rng.random() < 0.1:
        made = [{"_id": n} | {name: f"$${prefix}{name}" for name in "ijdka"} for n in range(2)]
        source, pipeline = {}, [{"$documents": made}, *pipeline]
    used = [name for name in _BOUND if f"$${prefix}{name}" in repr(pipeline)]
    let = {"root": "$$ROOT"} if prefix == "root." else {prefix + name: f"${name}" for name in used}
    target = rng.choice(["z", "o.z"]) if ordered else SETS[0]
    spec = source | {"let": let, "pipeline": pipeline, "as": target}
    # A server runs the pipeline anew for each document, so the inner levels get few.
    return [{"$limit": 2 if prefixes else rng.choice([3, 5, 34])}, {"$lookup": spec}], True


def _facet(rng, innermost, prefixes, depth):
    branches = {}
    for name, name_if_unordered in zip("pq", SETS[: rng.randint(1, 2)]):
        pipeline, ordered = _inner(rng, innermost, prefixes, depth)
        while any(stage in repr(pipeline) for stage in _NOT_IN_FACET) and rng.random() < 0.97:
            pipeline, ordered = _inner(rng, innermost, prefixes, depth)
        branches[name if ordered else name_if_unordered] = pipeline
    return [{"$facet": branches}], True


def _union(rng, innermost, prefixes, depth):
    pipeline, ordered = _inner(rng, innermost, prefixes, depth)
    return [{"$limit": 3}, {"$unionWith": {"coll": "other", "pipeline": pipeline}}], ordered


def nested(rng, innermost=_any_stages, prefixes=(), depth=2):
    """Stages that hold a pipeline, and whether the order of their output is defined.

    `innermost` makes the pipelines at the bottom, and says the same of them. In reach is a
    variable for each of `prefixes` followed by a field's name.
    """
    return rng.choice([_lookup, _lookup, _facet, _union])(rng, innermost, prefixes, depth)
