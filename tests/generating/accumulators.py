"""Random accumulators, and keys to group by."""

from tests.generating import expressions as ex
from tests.generating.expressions import Choice, fill
from tests.generating.values import CODE_INT, CODE_TEXT

KEY = Choice(
    *("$k", "$j", "$n", "$b", "$x", None, ex.INT, ex.BOOL),
    *({"p": "$k", "q": ex.INT}, {"p": "$x"}, {CODE_INT: f"${CODE_TEXT}"}),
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


def outputs(rng, merges=True):
    names = rng.sample([*"pqr", CODE_TEXT], rng.randint(1, 3))
    made = {name: fill(rng, rng.choice(ACCUMULATORS)) for name in names}
    extra = rng.choice([{}, {}, {"set": {"$addToSet": "$x"}}, {"all": {"$mergeObjects": "$o"}}])
    if rng.random() < 0.03:
        extra = {"js": {"$accumulator": COUNTER | {"accumulateArgs": [rng.choice(["$i", "$s"])]}}}
    return made | extra if merges else made
