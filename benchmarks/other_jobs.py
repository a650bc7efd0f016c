"""More jobs with their plain loops, so that tuning is not for the ten of `workloads` alone."""

import re
import statistics
from collections import Counter, defaultdict

from benchmarks.workloads import CITIES, PRODUCTS, Doc, Workload

OTHER_JOBS: dict[str, Workload] = {}


def job(*pipeline: Doc):
    return lambda loop: OTHER_JOBS.setdefault(loop.__name__, Workload(list(pipeline), loop))


def _copy(d):
    """Results share nothing with their input, so the loops copy too."""
    return {**d, "customer": {**d["customer"]}, "tags": d["tags"][:]}


@job({"$match": {"store": {"$in": CITIES[:2]}, "tags": "tag3"}})
def whole_matches(docs):
    return [_copy(d) for d in docs if d["store"] in CITIES[:2] and "tag3" in d["tags"]]


@job({"$set": {"total": {"$round": [{"$multiply": ["$price", "$qty"]}, 2]}}})
def add_a_field(docs):
    return [_copy(d) | {"total": round(d["price"] * d["qty"], 2)} for d in docs]


@job({"$project": {"_id": 0, "store": 1, "qty": 1, "price": 1}})
def three_fields(docs):
    return [{"store": d["store"], "qty": d["qty"], "price": d["price"]} for d in docs]


@job({"$sort": {"price": 1, "_id": 1}}, {"$project": {"price": 1}})
def full_sort(docs):
    ordered = sorted(docs, key=lambda d: (d["price"], d["_id"]))
    return [{"_id": d["_id"], "price": d["price"]} for d in ordered]


@job(
    {"$group": {"_id": "$store", "products": {"$addToSet": "$product"}, "all": {"$push": "$qty"}}},
    {"$project": {"products": {"$size": "$products"}, "all": {"$size": "$all"}}},
    {"$sort": {"_id": 1}},
)
def distinct_products(docs):
    products, amounts = defaultdict(set), defaultdict(list)
    for d in docs:
        products[d["store"]].add(d["product"])
        amounts[d["store"]].append(d["qty"])
    return [
        {"_id": k, "products": len(products[k]), "all": len(amounts[k])} for k in sorted(products)
    ]


@job({"$group": {"_id": "$product", "spread": {"$stdDevPop": "$price"}}}, {"$sort": {"_id": 1}})
def price_spread(docs):
    prices = defaultdict(list)
    for d in docs:
        prices[d["product"]].append(d["price"])

    def spread(values):
        mean = statistics.fmean(values)
        return statistics.fmean([(value - mean) ** 2 for value in values]) ** 0.5

    return [{"_id": k, "spread": spread(v)} for k, v in sorted(prices.items())]


@job({"$match": {"customer.name": {"$regex": "^n1.5"}}}, {"$count": "n"})
def regex_count(docs):
    search = re.compile("^n1.5").search
    return [{"n": sum(1 for d in docs if search(d["customer"]["name"]))}]


@job(
    {
        "$group": {
            "_id": {"$dateToString": {"date": "$at", "format": "%Y-%m-%d"}},
            "n": {"$count": {}},
        }
    },
    {"$sort": {"_id": 1}},
)
def daily_counts(docs):
    days = Counter(d["at"].date() for d in docs)
    return [{"_id": day.isoformat(), "n": n} for day, n in sorted(days.items())]


@job({"$bucket": {"groupBy": "$price", "boundaries": [0, 100, 200, 400]}})
def price_bands(docs):
    bands = Counter(min(int(d["price"] // 100), 2) * 100 for d in docs)
    return [{"_id": band, "count": n} for band, n in sorted(bands.items())]


@job(
    {"$lookup": {"from": "products", "localField": "product", "foreignField": "_id", "as": "p"}},
    {"$project": {"category": {"$first": "$p.category"}}},
)
def enrich(docs):
    products = {p["_id"]: p for p in PRODUCTS}
    return [{"_id": d["_id"], "category": products[d["product"]]["category"]} for d in docs]


@job(
    {
        "$project": {
            "n": {"$size": {"$filter": {"input": "$tags", "cond": {"$lt": ["$$this", "tag2"]}}}}
        }
    },
    {"$sortByCount": "$n"},
)
def filtered_arrays(docs):
    sizes = Counter(sum(tag < "tag2" for tag in d["tags"]) for d in docs)
    return [{"_id": size, "count": n} for size, n in sizes.most_common()]


@job(
    {"$sort": {"at": 1, "_id": 1}},
    {"$group": {"_id": "$product", "last": {"$last": "$price"}}},
    {"$sort": {"_id": 1}},
)
def latest_price(docs):
    latest = {d["product"]: d["price"] for d in sorted(docs, key=lambda d: d["at"])}
    return [{"_id": k, "last": price} for k, price in sorted(latest.items())]


@job(
    {
        "$facet": {
            "stores": [{"$sortByCount": "$store"}],
            "dear": [{"$match": {"price": {"$gt": 200}}}, {"$count": "n"}],
        }
    }
)
def facets(docs):
    stores = [{"_id": k, "count": n} for k, n in Counter(d["store"] for d in docs).most_common()]
    return [{"stores": stores, "dear": [{"n": sum(d["price"] > 200 for d in docs)}]}]
