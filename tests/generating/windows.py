"""Random window stages. Each ends by putting the documents back in a defined order."""

from tests.generating import expressions as ex
from tests.generating.accumulators import ACCUMULATORS, PLAIN_KEY
from tests.generating.expressions import Choice, Optional, fill
from tests.generating.values import MOMENTS

# A server's sliding deviation drifts by rounding, so `windows` compares it to a few places.
FRAMED = [
    *(each for each in ACCUMULATORS if not next(iter(each)).startswith("$stdDev")),
    *ex.each(
        "covariancePop covarianceSamp", ["$_id", {"$add": [{"$multiply": ["$_id", "$_id"]}, "$j"]}]
    ),
    {"$addToSet": Choice("$i", "$k", "$t")},
    *ex.each("integral derivative", {"input": {"$ifNull": ["$d", 1]}}),
]
UNFRAMED = [
    *ex.each("rank denseRank documentNumber", {}),
    *({"$locf": ex.ANY}, {"$linearFill": "$n"}, {"$expMovingAvg": {"input": "$d", "N": 3}}),
    {"$shift": {"output": ex.ANY, "by": Choice(-1, 0, 2), "default": Optional("none")}},
]
FRAME = [Choice("unbounded", -3, -1, "current"), Choice("unbounded", "current", 1, 2)]
WINDOW = Choice({"documents": FRAME}, {"documents": FRAME}, {"range": FRAME}, {"documents": [1, 2]})
# Here `0` takes in a document's ties, and "current" does not.
RANGE = [Choice("unbounded", -2, -1, 0, "current"), Choice("unbounded", "current", 0, 1, 2)]
OFFSETS = [Choice("unbounded", -2, -1, 0), Choice("unbounded", 0, 1, 2)]
ORDER_FREE = [
    each
    for each in FRAMED
    if each.keys() & {"$sum", "$avg", "$count", "$median", "$top", "$bottomN", "$covariancePop"}
]
BY_ID = {"$sort": {"_id": 1}}


def _stages(spec):
    """The stage, and then what puts its documents and its sets in order."""
    sets = {
        name: {"$sortArray": {"input": f"${name}", "sortBy": 1}}
        for name, function in spec["output"].items()
        if "$addToSet" in function
    }
    return [{"$setWindowFields": spec}, *([{"$set": sets}] if sets else []), BY_ID]


def windows(rng):
    def function():
        if rng.random() < 0.3:
            return fill(rng, rng.choice(UNFRAMED))
        return fill(rng, {**rng.choice(FRAMED), "window": Optional(WINDOW, WINDOW)})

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
        return [*_stages(spec), rounded]
    return _stages(spec)


def tied_ranges(rng):
    """Range windows over a field that many documents share."""
    few = rng.random() < 0.7  # a server keeps ties in order only when it sorts 16 or fewer
    if unit := rng.choice([None, None, "day", "week", "year"]):
        place = {"$dateTrunc": {"date": {"$ifNull": ["$t", "$u", MOMENTS[0]]}, "unit": unit}}
    else:
        place = {"$ifNull": [rng.choice(["$j", "$i", "$n"]), 0]}

    def function():
        window = {"range": RANGE if few else OFFSETS} | ({"unit": unit} if unit else {})
        ((name, argument),) = rng.choice(FRAMED if few else ORDER_FREE).items()
        if unit and name in ("$integral", "$derivative"):
            argument = argument | {"unit": "day"}
        return fill(rng, {name: argument, "window": window})

    spec = fill(rng, {"partitionBy": Optional(PLAIN_KEY), "sortBy": {"at": 1}})
    output = {name: function() for name in rng.sample(["z", "v"], rng.randint(1, 2))}
    first = [{"$limit": 16}] if few else []
    return [*first, {"$set": {"at": place}}, *_stages(spec | {"output": output})]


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
    return _stages(spec)


def fill_gaps(rng):
    output = {"n": Choice({"method": "linear"}, {"method": "locf"}), "x": {"value": ex.ANY}}
    partition = rng.choice([{"partitionByFields": Optional(["k"])}, {"partitionBy": PLAIN_KEY}])
    spec = {**partition, "sortBy": {"_id": 1}, "output": output}
    return [{"$fill": fill(rng, spec)}, BY_ID]
