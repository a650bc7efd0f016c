"""Eighteen jobs of the kind that applications run, each as a pipeline and as a hand-written loop.

Unlike those of `workloads` they use arrays of documents, text, decimals, ObjectIds and whole
documents. A loop trusts the data's types, and copies what it returns, as the engine must.
`benchmarks.everyday` times them.
"""

from __future__ import annotations

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import bson
from bson import Decimal128, ObjectId

from benchmarks.workloads import Doc, Workload, collector

START = datetime(2023, 1, 1)
WORDS = "red green blue fast slow late gift door box note call please urgent thanks".split()  # noqa: SIM905
CUSTOMERS = [{"_id": ObjectId(f"{i:024x}"), "name": f"Name {i}", "tier": i % 3} for i in range(200)]
EVERYDAY_JOBS: dict[str, Workload] = {}
job = collector(EVERYDAY_JOBS)


def each_order(count: int, seed: int = 0) -> Iterator[Doc]:
    """Documents as pymongo would decode them: about 355 bytes of BSON each."""
    rng = random.Random(seed)
    docs = (
        {
            "_id": ObjectId(f"{i + 1 << 32:024x}"),
            "no": i,
            "customer": rng.choice(CUSTOMERS)["_id"],
            "at": START + timedelta(seconds=rng.randrange(2 * 365 * 86400)),
            "state": rng.choice(["new", "paid", "paid", "sent", "void"]),
            "email": f"User{rng.randrange(count)}@{rng.choice(['a', 'b', 'c'])}.test",
            "ship": {
                "country": rng.choice(["NO", "DE", "FR", "US", "JP", "BR"]),
                "zip": f"{rng.randrange(99999):05}",
            },
            "items": [
                {
                    "sku": f"s{rng.randrange(300)}",
                    "qty": rng.randint(1, 5),
                    "price": rng.randint(100, 9999) / 100,
                }
                for _ in range(rng.randint(1, 5))
            ],
            "fee": Decimal128(f"{rng.randint(0, 999) / 100:.2f}"),
            "note": " ".join(rng.choices(WORDS, k=rng.randint(2, 8))),
        }
        for i in range(count)
    )
    return (bson.decode(bson.encode(doc)) for doc in docs)


def orders(count: int) -> list[Doc]:
    return list(each_order(count))


def copied(d: Doc) -> Doc:
    return {**d, "ship": {**d["ship"]}, "items": [{**i} for i in d["items"]]}


def rows(totals: dict[Any, Any], name: str) -> list[Doc]:
    return [{"_id": key, name: value} for key, value in sorted(totals.items())]


BY_ID = {"$sort": {"_id": 1}}


@job({"$match": {"state": "paid", "ship.country": "NO"}})
def find_whole(docs: list[Doc]) -> list[Doc]:
    return [copied(d) for d in docs if d["state"] == "paid" and d["ship"]["country"] == "NO"]


@job(
    {"$match": {"items": {"$elemMatch": {"price": {"$lt": 9}, "qty": {"$gte": 3}}}}},
    {"$count": "n"},
)
def elem_match(docs: list[Doc]) -> list[Doc]:
    return [{"n": sum(any(i["price"] < 9 and i["qty"] >= 3 for i in d["items"]) for d in docs)}]


@job({"$match": {"note": {"$regex": "urgent.*gift"}}}, {"$count": "n"})
def regex(docs: list[Doc]) -> list[Doc]:
    search = re.compile("urgent.*gift").search
    return [{"n": sum(1 for d in docs if search(d["note"]))}]


@job(
    {
        "$project": {
            "total": {
                "$sum": {
                    "$map": {"input": "$items", "in": {"$multiply": ["$$this.qty", "$$this.price"]}}
                }
            }
        }
    }
)
def map_sum(docs: list[Doc]) -> list[Doc]:
    return [
        {"_id": d["_id"], "total": sum([i["qty"] * i["price"] for i in d["items"]])} for d in docs
    ]


@job(
    {
        "$project": {
            "units": {
                "$reduce": {
                    "input": "$items",
                    "initialValue": 0,
                    "in": {"$add": ["$$value", "$$this.qty"]},
                }
            }
        }
    }
)
def reduce_units(docs: list[Doc]) -> list[Doc]:
    return [{"_id": d["_id"], "units": sum([i["qty"] for i in d["items"]])} for d in docs]


@job(
    {"$project": {"dear": {"$filter": {"input": "$items", "cond": {"$gt": ["$$this.price", 80]}}}}}
)
def filter_items(docs: list[Doc]) -> list[Doc]:
    return [{"_id": d["_id"], "dear": [{**i} for i in d["items"] if i["price"] > 80]} for d in docs]


@job(
    {"$unwind": "$items"},
    {
        "$group": {
            "_id": "$items.sku",
            "sold": {"$sum": {"$multiply": ["$items.qty", "$items.price"]}},
        }
    },
    BY_ID,
)
def sku_revenue(docs: list[Doc]) -> list[Doc]:
    totals: dict[str, float] = defaultdict(float)
    for d in docs:
        for i in d["items"]:
            totals[i["sku"]] += i["qty"] * i["price"]
    return rows(totals, "sold")


@job(
    {"$group": {"_id": {"$dateToString": {"date": "$at", "format": "%Y-%m-%d"}}, "n": {"$sum": 1}}},
    BY_ID,
)
def per_day(docs: list[Doc]) -> list[Doc]:
    return [
        {"_id": day.isoformat(), "n": n}
        for day, n in sorted(Counter(d["at"].date() for d in docs).items())
    ]


@job(
    {"$group": {"_id": {"$arrayElemAt": [{"$split": ["$email", "@"]}, 1]}, "n": {"$sum": 1}}}, BY_ID
)
def domains(docs: list[Doc]) -> list[Doc]:
    return rows(Counter(d["email"].split("@")[1] for d in docs), "n")


@job({"$group": {"_id": "$ship.country", "fees": {"$sum": "$fee"}}}, BY_ID)
def decimal_sum(docs: list[Doc]) -> list[Doc]:
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for d in docs:
        totals[d["ship"]["country"]] += d["fee"].to_decimal()
    return rows({key: Decimal128(total) for key, total in totals.items()}, "fees")


@job({"$group": {"_id": "$customer", "orders": {"$push": {"no": "$no", "at": "$at"}}}}, BY_ID)
def push(docs: list[Doc]) -> list[Doc]:
    groups = defaultdict(list)
    for d in docs:
        groups[d["customer"]].append({"no": d["no"], "at": d["at"]})
    return rows(groups, "orders")


@job(
    {"$sort": {"at": -1, "no": 1}},
    {"$group": {"_id": "$customer", "last": {"$first": "$$ROOT"}}},
    {"$replaceWith": "$last"},
    {"$sort": {"no": 1}},
)
def latest_per_customer(docs: list[Doc]) -> list[Doc]:
    latest: dict[ObjectId, Doc] = {}
    for d in docs:
        other = latest.get(d["customer"])
        if other is None or d["at"] > other["at"]:
            latest[d["customer"]] = d
    return [copied(d) for d in sorted(latest.values(), key=lambda d: d["no"])]


@job(
    {
        "$lookup": {
            "from": "customers",
            "let": {"c": "$customer"},
            "as": "who",
            "pipeline": [
                {"$match": {"$expr": {"$eq": ["$_id", "$$c"]}}},
                {"$project": {"_id": 0, "name": 1}},
            ],
        }
    },
    {"$project": {"who": {"$first": "$who.name"}}},
)
def lookup_with_let(docs: list[Doc]) -> list[Doc]:
    customers = {c["_id"]: c for c in CUSTOMERS}
    return [{"_id": d["_id"], "who": customers[d["customer"]]["name"]} for d in docs]


@job(
    {"$match": {"state": {"$ne": "void"}}},
    {
        "$facet": {
            "page": [{"$sort": {"no": -1}}, {"$skip": 40}, {"$limit": 20}, {"$project": {"no": 1}}],
            "total": [{"$count": "n"}],
        }
    },
)
def paging(docs: list[Doc]) -> list[Doc]:
    kept = [d for d in docs if d["state"] != "void"]
    page = sorted(kept, key=lambda d: -d["no"])[40:60]
    return [{"page": [{"_id": d["_id"], "no": d["no"]} for d in page], "total": [{"n": len(kept)}]}]


@job(
    {"$set": {"id": {"$toString": "$_id"}, "email": {"$toLower": "$email"}}},
    {"$unset": ["_id", "items", "fee"]},
)
def api_shape(docs: list[Doc]) -> list[Doc]:
    return [
        {
            "no": d["no"],
            "customer": d["customer"],
            "at": d["at"],
            "state": d["state"],
            "email": d["email"].lower(),
            "ship": {**d["ship"]},
            "note": d["note"],
            "id": str(d["_id"]),
        }
        for d in docs
    ]


@job({"$sort": {"email": 1, "no": 1}}, {"$project": {"email": 1}})
def sort_by_text(docs: list[Doc]) -> list[Doc]:
    return [
        {"_id": d["_id"], "email": d["email"]}
        for d in sorted(docs, key=lambda d: (d["email"], d["no"]))
    ]


@job(
    {"$group": {"_id": "$ship.country", "all": {"$addToSet": "$customer"}}},
    {"$project": {"n": {"$size": "$all"}}},
    BY_ID,
)
def distinct_count(docs: list[Doc]) -> list[Doc]:
    seen = defaultdict(set)
    for d in docs:
        seen[d["ship"]["country"]].add(d["customer"])
    return rows({key: len(customers) for key, customers in seen.items()}, "n")


@job({"$set": {"big": {"$gt": [{"$size": "$items"}, 3]}}})
def add_field(docs: list[Doc]) -> list[Doc]:
    return [
        {
            **d,
            "ship": {**d["ship"]},
            "items": [{**i} for i in d["items"]],
            "big": len(d["items"]) > 3,
        }
        for d in docs
    ]
