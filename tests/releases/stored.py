"""Views and cubes for a release to store, and the program that dumps them.

    PYTHONPATH=<the release's src> python -m tests.releases.stored <a replica set's URI> 0.1.0

A dump is made once, by its release. It holds fingerprints of the definitions below, so they must
not be edited.
"""

import gzip
import math
import re
import sys
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from types import ModuleType

import bson
import icu
from bson import Code, Decimal128, Int64
from pymongo import MongoClient

from aggpipe import View
from aggpipe.olap import OLAP

START = datetime(2024, 1, 30)


def sale(n):
    at = START + timedelta(hours=n)
    return {
        "_id": n,
        "store": "Bern" if n % 50 == 0 else ["Oslo", "oslo", "Oslo"][n % 3],
        "amount": [n % 17, n / 4, Int64(n), Decimal128(f"{n}.25"), None][n % 5],
        "qty": n * 7 % 11,
        "at": [at, at.isoformat() + "Z", (at - datetime(1970, 1, 1)).total_seconds()][n % 3],
        "items": [{"tag": f"t{(n + k) % 4}", "price": k + 1} for k in range(n % 3)],
    }


def _by_store(**accumulators):
    return {"$group": {"_id": "$store", **accumulators}}


def _ranked(**more):
    return {"output": "$_id", "sortBy": {"qty": -1, "_id": 1}, **more}


def _add(total, qty):
    return total + qty


_IN_JAVASCRIPT = {
    "init": "function () { return {n: 0} }",
    "accumulate": "function (state, qty) { return {n: state.n + qty} }",
    "merge": "function (a, b) { return {n: a.n + b.n} }",
    "accumulateArgs": ["$qty"],
    "lang": "js",
}
_IN_PYTHON = {"init": int, "accumulate": _add, "merge": _add, "accumulateArgs": ["$qty"]}
_TALLIED = _by_store(
    sum={"$sum": "$amount"},
    count={"$count": {}},
    avg={"$avg": "$amount"},
    pop_near={"$stdDevPop": "$qty"},
    sample_near={"$stdDevSamp": "$qty"},
)
_KEPT = _by_store(
    **{name: {f"${name}": "$amount"} for name in ("min", "max", "first", "last", "push")},
    **{n: {f"${n}": {"input": "$qty", "n": 3}} for n in ("minN", "maxN", "firstN", "lastN")},
    **{name: {f"${name}": _ranked()} for name in ("top", "bottom")},
    **{name: {f"${name}": _ranked(n=2)} for name in ("topN", "bottomN")},
    qty_set={"$addToSet": "$qty"},
    merged={"$mergeObjects": {"$first": "$items"}},
    median={"$median": {"input": "$qty", "method": "approximate"}},
    ends={"$percentile": {"input": "$qty", "p": [0, 1], "method": "approximate"}},
    custom={"$accumulator": _IN_JAVASCRIPT},
)

# The pipeline and the options of each.
PIPELINES = {
    "tallied": ([_TALLIED], {}),
    "kept": ([_KEPT], {}),
    "sorted": ([{"$sort": {"qty": -1, "_id": 1}}, _by_store(ids={"$push": "$_id"})], {}),
    "ranking": ([{"$unwind": "$items"}, {"$sortByCount": "$items.tag"}], {"version": "v1"}),
    "buckets": ([{"$bucket": {"groupBy": "$qty", "boundaries": [0, 5], "default": "more"}}], {}),
    "collated": (
        [
            {"$match": {"$expr": {"$gte": ["$qty", "$$least"]}}},
            _by_store(n={"$sum": 1}, most={"$max": "$qty"}),
            {"$set": {"_id": {"$toLower": "$_id"}}},
        ],
        {"collation": {"locale": "en", "strength": 1}, "let": {"least": 2}},
    ),
    "python_accumulator": ([_by_store(n={"$accumulator": _IN_PYTHON})], {}),
    "watermarked": ([_by_store(n={"$sum": "$qty"}, ids={"$push": "$_id"})], {"watermark": "_id"}),
}

config = ModuleType("config")
config.rate, config.FLOOR = 3, 1
WORD = re.compile(r"\w+")


@dataclass
class Weights:
    each: int = 2

    def __call__(self, key, total):
        return total * self.each


def tags(sale, bonus):
    for item in sale["items"]:
        yield WORD.match(item["tag"])[0], math.floor(item["price"] * config.rate) + config.FLOOR
    yield "all", bonus


JOBS = {
    "python_job": {
        "map": partial(tags, bonus=5),
        "reduce": lambda key, values: sum(values),
        "finalize": Weights(),
        "query": {"qty": {"$gt": 0}},
    },
    "javascript_job": {
        "map": "function () { emit(this.store, {n: twice(this.qty) + bonus}) }",
        "reduce": "function (key, values) { return {n: Array.sum(values.map(v => v.n))} }",
        "finalize": "function (key, total) { return total.n }",
        "sort": {"qty": 1},
        "scope": {"bonus": 1, "twice": Code("function (n) { return 2 * n }")},
    },
}

OPERATIONS = "sum", "min", "max", "avg", "product", "stdDevPop", "stdDevSamp"
MODEL = {
    "source": "sales",
    "dimensions": [
        {"path": "store", "id": "store", "label": "a key that 0.1.0 stored and ignored"},
        {"path": "at", "id": "at", "type": "time", "timeFormat": "s", "granularity": "month"},
    ],
    "measures": [{"path": "items[].price", "id": name, "operation": name} for name in OPERATIONS],
}
COUNTING = {"source": "sales", "dimensions": [], "measures": [{"path": "qty", "id": "qty"}]}
DAY = {"path": "on", "id": "on", "type": "time", "granularity": "day"}


def view(db, name):
    if name in JOBS:
        return View.map_reduce(db.sales, **JOBS[name], into=name)
    pipeline, options = PIPELINES[name]
    return View(db.log if "watermark" in options else db.sales, pipeline, into=name, **options)


def store(db):
    """Builds everything, and brings it through a round of changes."""
    for source in db.sales, db.log:
        source.insert_many(map(sale, range(280)))
    db.deliveries.insert_many({"on": on} for on in ("01/05/2020", "13/05/2020", "2020-05-20"))
    views = [view(db, name) for name in PIPELINES | JOBS]
    with OLAP(db) as olap:
        olap.create_cube("sales", MODEL, principal_entity="sale")
        olap.create_cube("late", COUNTING, skip_preaggregation=True)
        olap.create_cube(
            "deliveries", {"source": "deliveries", "dimensions": [DAY], "measures": []}
        )
        olap.start_auto_update(3_600_000)
        for each in views:
            each.refresh()
        for source in db.sales, db.log:
            source.insert_many(map(sale, range(280, 300)))
        db.sales.delete_many({"_id": {"$in": [3, 50]}})
        for each in views:
            each.refresh()
        olap.update_aggregates()


def versions():
    """Fingerprints hold bytecode, and the digests of collated keys come from ICU."""
    return {"python": list(sys.version_info[:2]), "icu": icu.ICU_VERSION}


def dump_path(release):
    return Path(__file__).with_name(f"state-{release}.bson.gz")


if __name__ == "__main__":
    uri, release = sys.argv[1:]
    with MongoClient(uri) as client:
        store(db := client[f"release_{bson.ObjectId()}"])
        collections = [
            entry | {"documents": list(db[entry["name"]].find())} for entry in db.list_collections()
        ]
        client.drop_database(db)
    with dump_path(release).open("xb") as file:
        file.write(gzip.compress(bson.encode({**versions(), "collections": collections}), mtime=0))
