"""Fifteen jobs of a fleet of delivery vans, over trips with missing fields and mixed numbers.

A loop copies what it returns, as the engine must.
`benchmarks.everyday --suite trips` times them.
"""

import heapq
import random
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from statistics import fmean

import bson
from bson import Int64, ObjectId

from benchmarks.workloads import Doc, Workload, collector

START = datetime(2025, 1, 1)
DEPOTS = ["north", "south", "east", "west", "harbour"]
FAULTS = ["P0300", "P0420", "B1000", "C0035", "U0100"]
VANS = [
    {"_id": f"V{i:03}", "make": "ABCD"[i % 4], "capacity": 800 + 50 * (i % 7)} for i in range(120)
]
BY_ID = {"$sort": {"_id": 1}}
TRIP_JOBS: dict[str, Workload] = {}
job = collector(TRIP_JOBS)


def _number(rng: random.Random, most: int) -> float:
    """As the vans' devices of three makes write numbers."""
    whole = rng.randint(1, most)
    return rng.choice([whole, whole, whole + 0.25, whole + 0.5, Int64(whole)])


def _trip(rng: random.Random, number: int) -> Doc:
    def sometimes(share: float, **fields: object) -> Doc:
        return fields if rng.random() < share else {}

    stops = [
        {"zip": f"{rng.randrange(10, 60)}{rng.randrange(100):02}", "kg": _number(rng, 40)}
        | sometimes(0.8, signed=rng.random() < 0.9)
        for _ in range(rng.randint(0, 6))
    ]
    return {
        "_id": ObjectId(f"{number + 1:024x}"),
        "van": rng.choice(VANS)["_id"],
        "start": START + timedelta(minutes=rng.randrange(365 * 1440)),
        **sometimes(0.95, depot=rng.choice(DEPOTS)),
        **sometimes(
            0.9, driver={"name": f"Driver {rng.randrange(300)}", "grade": rng.randint(1, 3)}
        ),
        "km": _number(rng, 300),
        **sometimes(0.8, litres=_number(rng, 40) if rng.random() < 0.9 else None),
        "stops": stops,
        **sometimes(0.2, faults=rng.sample(FAULTS, rng.randint(1, 2))),
        **sometimes(0.7, speeds=[rng.randint(0, 110) for _ in range(6)]),
        **sometimes(0.3, remark=rng.choice([" Late start ", "tyre CHANGED", "ok", "Road closed "])),
    }


def trips(count: int, seed: int = 0) -> list[Doc]:
    """Documents as pymongo would decode them."""
    rng = random.Random(seed)
    return [bson.decode(bson.encode(_trip(rng, number))) for number in range(count)]


def _copied(d):
    copy = {**d, "stops": [{**stop} for stop in d["stops"]]}
    if "driver" in d:
        copy["driver"] = {**d["driver"]}
    for name in "faults", "speeds":
        if name in d:
            copy[name] = d[name][:]
    return copy


def _null_first(totals):
    return sorted(totals.items(), key=lambda pair: (pair[0] is not None, pair[0]))


@job({"$match": {"faults": {"$in": ["P0300", "P0420"]}, "km": {"$gte": 50}}})
def engine_faults(docs):
    wanted = {"P0300", "P0420"}
    return [
        _copied(d) for d in docs if not wanted.isdisjoint(d.get("faults", ())) and d["km"] >= 50
    ]


@job(
    {"$match": {"litres": {"$type": "number"}}},
    {"$group": {"_id": "$depot", "km": {"$sum": "$km"}, "litres": {"$sum": "$litres"}}},
    {"$project": {"per_100": {"$multiply": [{"$divide": ["$litres", "$km"]}, 100]}}},
    BY_ID,
)
def fuel_by_depot(docs):
    totals = defaultdict(lambda: [0, 0])
    for d in docs:
        if (litres := d.get("litres")) is not None:
            total = totals[d.get("depot")]
            total[0] += d["km"]
            total[1] += litres
    return [{"_id": k, "per_100": litres / km * 100} for k, (km, litres) in _null_first(totals)]


@job(
    {"$unwind": "$stops"},
    {"$match": {"stops.signed": {"$ne": True}}},
    {"$group": {"_id": {"$substrBytes": ["$stops.zip", 0, 2]}, "kg": {"$sum": "$stops.kg"}}},
    BY_ID,
)
def unsigned_by_area(docs):
    totals = defaultdict(int)
    for d in docs:
        for stop in d["stops"]:
            if stop.get("signed") is not True:
                totals[stop["zip"][:2]] += stop["kg"]
    return [{"_id": area, "kg": kg} for area, kg in sorted(totals.items())]


@job({"$project": {"van": 1, "load": {"$sum": "$stops.kg"}, "stops": {"$size": "$stops"}}})
def loads(docs):
    return [
        {
            "_id": d["_id"],
            "van": d["van"],
            "load": sum([stop["kg"] for stop in d["stops"]]),
            "stops": len(d["stops"]),
        }
        for d in docs
    ]


@job(
    {"$match": {"speeds": {"$gt": 100}}},
    {"$project": {"_id": 0, "van": 1, "top": {"$max": "$speeds"}, "mean": {"$avg": "$speeds"}}},
)
def speeding(docs):
    return [
        {"van": d["van"], "top": top, "mean": fmean(d["speeds"])}
        for d in docs
        if "speeds" in d and (top := max(d["speeds"])) > 100
    ]


@job(
    {
        "$group": {
            "_id": {"day": {"$isoDayOfWeek": "$start"}, "hour": {"$hour": "$start"}},
            "n": {"$count": {}},
        }
    },
    BY_ID,
)
def busy_hours(docs):
    counts = Counter((d["start"].isoweekday(), d["start"].hour) for d in docs)
    return [{"_id": {"day": d, "hour": h}, "n": n} for (d, h), n in sorted(counts.items())]


@job(
    {"$group": {"_id": "$van", "km": {"$sum": "$km"}, "last": {"$max": "$start"}}},
    {"$lookup": {"from": "vans", "localField": "_id", "foreignField": "_id", "as": "van"}},
    {"$set": {"make": {"$first": "$van.make"}}},
    {"$unset": "van"},
    BY_ID,
)
def odometers(docs):
    km, last, vans = defaultdict(int), {}, {van["_id"]: van for van in VANS}
    for d in docs:
        km[van := d["van"]] += d["km"]
        if van not in last or d["start"] > last[van]:
            last[van] = d["start"]
    return [{"_id": v, "km": km[v], "last": last[v], "make": vans[v]["make"]} for v in sorted(km)]


@job(
    {"$match": {"depot": "harbour"}},
    {"$sort": {"start": -1, "_id": 1}},
    {"$skip": 20},
    {"$limit": 20},
)
def second_page(docs):
    mine = [d for d in docs if d.get("depot") == "harbour"]
    return [_copied(d) for d in heapq.nlargest(40, mine, key=lambda d: d["start"])[20:]]


@job(
    {"$match": {"remark": {"$exists": True}}},
    {"$group": {"_id": {"$toLower": {"$trim": {"input": "$remark"}}}, "n": {"$sum": 1}}},
    BY_ID,
)
def remarks(docs):
    counts = Counter(d["remark"].strip().lower() for d in docs if "remark" in d)
    return [{"_id": remark, "n": n} for remark, n in sorted(counts.items())]


@job(
    {"$match": {"driver": {"$exists": True}}},
    {
        "$replaceWith": {
            "$mergeObjects": ["$driver", {"van": "$van", "day": {"$dayOfYear": "$start"}}]
        }
    },
)
def rota(docs):
    return [
        {**d["driver"], "van": d["van"], "day": d["start"].timetuple().tm_yday}
        for d in docs
        if "driver" in d
    ]


@job(
    {"$group": {"_id": "$driver.name", "vans": {"$addToSet": "$van"}, "km": {"$avg": "$km"}}},
    {"$project": {"vans": {"$size": "$vans"}, "km": 1}},
    {"$sort": {"vans": -1, "_id": 1}},
    {"$limit": 10},
)
def most_vans(docs):
    vans, km = defaultdict(set), defaultdict(list)
    for d in docs:
        name = d["driver"]["name"] if "driver" in d else None
        vans[name].add(d["van"])
        km[name].append(d["km"])
    best = sorted(vans, key=lambda name: (-len(vans[name]), name or ""))[:10]
    return [{"_id": name, "km": fmean(km[name]), "vans": len(vans[name])} for name in best]


@job(
    {"$match": {"stops.0": {"$exists": True}}},
    {
        "$project": {
            "zips": {"$map": {"input": "$stops", "as": "stop", "in": "$$stop.zip"}},
            "all_signed": {"$allElementsTrue": ["$stops.signed"]},
        }
    },
)
def routes(docs):
    return [
        {
            "_id": d["_id"],
            "zips": [stop["zip"] for stop in d["stops"]],
            "all_signed": all(stop.get("signed", True) for stop in d["stops"]),
        }
        for d in docs
        if d["stops"]
    ]


@job(
    {
        "$set": {
            "litres": {"$ifNull": ["$litres", {"$multiply": ["$km", 0.125]}]},
            "due": {"$dateAdd": {"startDate": "$start", "unit": "hour", "amount": 8}},
        }
    }
)
def filled_in(docs):
    out, shift = [], timedelta(hours=8)
    for d in docs:
        out.append(copy := _copied(d))
        if d.get("litres") is None:
            copy["litres"] = d["km"] * 0.125
        copy["due"] = d["start"] + shift
    return out


@job({"$unwind": "$faults"}, {"$sortByCount": "$faults"}, BY_ID)
def fault_codes(docs):
    counts = Counter(fault for d in docs for fault in d.get("faults", ()))
    return [{"_id": fault, "count": n} for fault, n in sorted(counts.items())]


@job(
    {"$lookup": {"from": "vans", "localField": "van", "foreignField": "_id", "as": "v"}},
    {"$unwind": "$v"},
    {"$match": {"$expr": {"$gt": [{"$multiply": [{"$sum": "$stops.kg"}, 6]}, "$v.capacity"]}}},
    {"$group": {"_id": "$v.make", "n": {"$sum": 1}}},
    BY_ID,
)
def heavy_by_make(docs):
    vans, counts = {van["_id"]: van for van in VANS}, Counter()
    for d in docs:
        if sum([stop["kg"] for stop in d["stops"]]) * 6 > (van := vans[d["van"]])["capacity"]:
            counts[van["make"]] += 1
    return [{"_id": make, "n": n} for make, n in sorted(counts.items())]
