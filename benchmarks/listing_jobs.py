"""Fifteen jobs of a property portal, over listings with gaps and mixed numbers.

A loop trusts the data's types, and copies what it returns, as the engine must.
`benchmarks.everyday --suite listings` times them.
"""

import heapq
import random
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from statistics import fmean

import bson
from bson import Int64, ObjectId

from benchmarks.workloads import Doc, Workload, collector

START, JUNE, JULY = datetime(2025, 1, 1), datetime(2025, 6, 1), datetime(2025, 7, 1)
DAY = timedelta(days=1)
CITIES = {"Berlin": 6, "Hamburg": 4, "München": 3, "Köln": 2, "Leipzig": 2, "Bremen": 1}  # weights
DISTRICTS = ["Centre", "North", "East", "South", "West"]
FEATURES = ["balcony", "garden", "parking", "lift", "cellar", "fireplace", "tenanted"]
ROOMS = ["exterior", "living room", "kitchen", "bedroom", "bathroom"]
ADJECTIVES = ["Bright", "Spacious", "Quiet", "Renovated", "Modern", "Compact"]
SENTENCES = [
    "Five minutes on foot from the station.",
    "The kitchen was renovated last year.",
    "Large windows face south over a courtyard.",
    "Schools, shops and a café are close by.",
    "In need of some renovation.",
    "Heated by a new heat pump.",
    "Wooden floors and high ceilings throughout.",
    "Available from the end of the quarter.",
]
BROKERS = [
    {
        "_id": ObjectId(f"b{i:023x}"),
        "name": f"Broker {i}",
        "office": f"Office {i % 8}",
        "email": f"broker{i}@example.com",
    }
    for i in range(40)
]
BROKER = BROKERS[7]["_id"]
BANDS = [0, 200_000, 350_000, 500_000, 750_000]
ACTIVE = {"$match": {"status": "active"}}
MOST_FIRST = {"$sort": {"count": -1, "_id": 1}}  # $sortByCount leaves ties in any order
LISTING_JOBS: dict[str, Workload] = {}
job = collector(LISTING_JOBS)


def _mixed(rng: random.Random, whole: int) -> float:
    """As the portal's form and the feeds of two agencies write a number."""
    return rng.choice([int, int, float, Int64])(whole)


def _address(rng: random.Random) -> Doc:
    address = {"city": rng.choices(list(CITIES), list(CITIES.values()))[0]}
    if rng.random() < 0.9:
        address["district"] = rng.choice(DISTRICTS)
    if rng.random() < 0.7:  # some sellers keep it private
        address["street"] = f"Street {rng.randrange(400)}, no. {rng.randint(1, 90)}"
    return address


def _prices(rng: random.Random, listed: datetime, area: int) -> list[Doc]:
    """Each asking price, oldest first."""
    amount, prices = area * rng.randint(2500, 8000), []
    for month in range(rng.choice([1, 1, 1, 2, 2, 3])):
        prices.append(
            {"since": listed + 30 * month * DAY, "amount": _mixed(rng, round(amount, -3))}
        )
        amount = int(amount * rng.uniform(0.9, 1.02))
    return prices


def _viewing(rng: random.Random, listed: datetime) -> Doc:
    viewing = {
        "at": listed.replace(hour=rng.randint(9, 18), minute=0) + rng.randint(1, 60) * DAY,
        "visitor": f"Visitor {rng.randrange(20_000)}",
        "confirmed": rng.random() < 0.75,
    }
    if viewing["confirmed"] and rng.random() < 0.6:
        viewing["rating"] = rng.randint(1, 5)
    return viewing


def _listing(rng: random.Random, number: int) -> Doc:
    kind = rng.choices(["flat", "house", "plot"], [12, 7, 1])[0]
    listed = START + timedelta(minutes=rng.randrange(365 * 1440))
    bedrooms = rng.randint(1, 4) + (kind == "house")
    area = 25 * bedrooms + rng.randint(5, 40)
    prices = _prices(rng, listed, area)
    doc = {
        "_id": ObjectId(f"{number + 1:024x}"),
        "title": f"{rng.choice(ADJECTIVES)} {kind}",
        "kind": kind,
        "status": rng.choices(["active", "reserved", "sold", "withdrawn"], [11, 2, 5, 2])[0],
        "listed": listed,
        "broker": rng.choice(BROKERS)["_id"],
        "address": _address(rng),
        "price": prices[-1]["amount"],
        "prices": prices,
        "photos": [
            {"url": f"/photos/{number}/{place}.jpg", "room": rng.choice(ROOMS)}
            for place in range(rng.randint(0, 5))
        ],
        "weekly_views": [rng.randrange(300) for _ in range(rng.randint(1, 10))],
    }
    if kind != "plot":
        doc["bedrooms"] = bedrooms
    if rng.random() < 0.9:
        doc["area"] = area + 0.5 if rng.random() < 0.2 else _mixed(rng, area)
    if rng.random() < 0.85:
        doc["description"] = " ".join(rng.sample(SENTENCES, rng.randint(1, 4)))
    if rng.random() < 0.85:
        doc["features"] = rng.sample(FEATURES, rng.randint(0, 5))
    if rng.random() < 0.65:
        doc["viewings"] = [_viewing(rng, listed) for _ in range(rng.randint(1, 4))]
    if doc["status"] == "sold":
        doc["sale"] = {
            "at": listed + rng.randint(61, 180) * DAY,
            "price": _mixed(rng, int(round(doc["price"] * rng.uniform(0.92, 1.05), -2))),
        }
    return doc


def listings(count: int, seed: int = 0) -> list[Doc]:
    """Documents as pymongo would decode them."""
    rng = random.Random(seed)
    return [bson.decode(bson.encode(_listing(rng, number))) for number in range(count)]


def copied(d: Doc) -> Doc:
    copy = {
        **d,
        "address": {**d["address"]},
        "prices": [{**price} for price in d["prices"]],
        "photos": [{**photo} for photo in d["photos"]],
        "weekly_views": [*d["weekly_views"]],
    }
    if "features" in d:
        copy["features"] = [*d["features"]]
    if "viewings" in d:
        copy["viewings"] = [{**viewing} for viewing in d["viewings"]]
    if "sale" in d:
        copy["sale"] = {**d["sale"]}
    return copy


def ranked(counts: Counter) -> list[Doc]:
    pairs = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return [{"_id": key, "count": count} for key, count in pairs]


@job(
    {
        "$match": {
            "status": "active",
            "address.city": {"$in": ["Berlin", "Leipzig"]},
            "price": {"$gte": 250_000, "$lte": 600_000},
            "bedrooms": {"$gte": 2},
        }
    }
)
def saved_search(docs):
    return [
        copied(d)
        for d in docs
        if d["status"] == "active"
        and d["address"]["city"] in ("Berlin", "Leipzig")
        and 250_000 <= d["price"] <= 600_000
        and d.get("bedrooms", 0) >= 2
    ]


@job(
    {"$match": {"broker": BROKER, "status": {"$ne": "withdrawn"}}},
    {"$sort": {"listed": -1, "_id": -1}},
)
def broker_portfolio(docs):
    own = [copied(d) for d in docs if d["broker"] == BROKER and d["status"] != "withdrawn"]
    return sorted(own, key=lambda d: (d["listed"], d["_id"]), reverse=True)


@job(
    {"$match": {"features": {"$all": ["balcony", "parking"], "$nin": ["tenanted"]}}},
    {"$project": {"title": 1, "price": 1, "features": 1}},
)
def with_features(docs):
    return [
        {"_id": d["_id"], "title": d["title"], "price": d["price"], "features": [*features]}
        for d in docs
        if "balcony" in (features := d.get("features", ()))
        and "parking" in features
        and "tenanted" not in features
    ]


@job(
    {
        "$match": {
            "status": "active",
            "$or": [
                {"title": {"$regex": "renovated", "$options": "i"}},
                {"description": {"$regex": "renovated", "$options": "i"}},
            ],
        }
    },
    {"$project": {"title": 1, "address.city": 1, "price": 1}},
)
def keyword_search(docs):
    search = re.compile("renovated", re.IGNORECASE).search
    return [
        {
            "_id": d["_id"],
            "title": d["title"],
            "address": {"city": d["address"]["city"]},
            "price": d["price"],
        }
        for d in docs
        if d["status"] == "active" and (search(d["title"]) or search(d.get("description", "")))
    ]


@job(
    {
        "$match": {
            "status": "active",
            "$or": [
                {"description": {"$exists": False}},
                {"area": {"$exists": False}},
                {"photos.room": {"$ne": "exterior"}},
            ],
        }
    },
    {"$sortByCount": "$broker"},
    MOST_FIRST,
)
def incomplete_by_broker(docs):
    counts = Counter(
        d["broker"]
        for d in docs
        if d["status"] == "active"
        and (
            "description" not in d
            or "area" not in d
            or not any(photo["room"] == "exterior" for photo in d["photos"])
        )
    )
    return ranked(counts)


@job(
    ACTIVE,
    {
        "$project": {
            "_id": 0,
            "id": {"$toString": "$_id"},
            "headline": {"$concat": ["$title", " in ", "$address.city"]},
            "price": {"amount": "$price", "currency": "EUR"},
            "bedrooms": {"$ifNull": ["$bedrooms", None]},
            "cover": {"$ifNull": [{"$first": "$photos.url"}, "/photos/none.jpg"]},
            "highlights": {"$slice": [{"$ifNull": ["$features", []]}, 3]},
            "since": {"$dateToString": {"date": "$listed", "format": "%Y-%m-%d"}},
        }
    },
)
def result_cards(docs):
    return [
        {
            "price": {"amount": d["price"], "currency": "EUR"},  # first, as the server puts it
            "id": str(d["_id"]),
            "headline": f"{d['title']} in {d['address']['city']}",
            "bedrooms": d.get("bedrooms"),
            "cover": d["photos"][0]["url"] if d["photos"] else "/photos/none.jpg",
            "highlights": d.get("features", [])[:3],
            "since": d["listed"].date().isoformat(),
        }
        for d in docs
        if d["status"] == "active"
    ]


@job(
    ACTIVE,
    {"$set": {"was": {"$first": "$prices.amount"}}},
    {"$match": {"$expr": {"$lt": ["$price", "$was"]}}},
    {
        "$project": {
            "price": 1,
            "was": 1,
            "cut": {"$round": [{"$subtract": [1, {"$divide": ["$price", "$was"]}]}, 3]},
            "changed": {"$last": "$prices.since"},
        }
    },
)
def price_cuts(docs):
    return [
        {
            "_id": d["_id"],
            "price": d["price"],
            "was": was,
            "cut": round(1 - d["price"] / was, 3),
            "changed": d["prices"][-1]["since"],
        }
        for d in docs
        if d["status"] == "active" and d["price"] < (was := d["prices"][0]["amount"])
    ]


@job(
    {
        "$project": {
            "views": {"$sum": "$weekly_views"},
            "recent_views": {"$sum": {"$slice": ["$weekly_views", -4]}},
            "visits": {
                "$size": {
                    "$filter": {"input": {"$ifNull": ["$viewings", []]}, "cond": "$$this.confirmed"}
                }
            },
            "rating": {"$avg": "$viewings.rating"},
        }
    }
)
def seller_report(docs):
    out = []
    for d in docs:
        viewings = d.get("viewings", ())
        ratings = [viewing["rating"] for viewing in viewings if "rating" in viewing]
        out.append(
            {
                "_id": d["_id"],
                "views": sum(d["weekly_views"]),
                "recent_views": sum(d["weekly_views"][-4:]),
                "visits": sum(viewing["confirmed"] for viewing in viewings),
                "rating": sum(ratings) / len(ratings) if ratings else None,
            }
        )
    return out


@job(
    {
        "$match": {
            "viewings": {"$elemMatch": {"at": {"$gte": JUNE, "$lt": JULY}, "confirmed": True}}
        }
    },
    {"$unwind": "$viewings"},
    {"$match": {"viewings.at": {"$gte": JUNE, "$lt": JULY}, "viewings.confirmed": True}},
    {"$project": {"at": "$viewings.at", "visitor": "$viewings.visitor", "where": "$address"}},
    {"$sort": {"at": 1, "visitor": 1, "_id": 1}},
)
def viewing_diary(docs):
    diary = [
        {"_id": d["_id"], "at": v["at"], "visitor": v["visitor"], "where": {**d["address"]}}
        for d in docs
        for v in d.get("viewings", ())
        if v["confirmed"] and JUNE <= v["at"] < JULY
    ]
    return sorted(diary, key=lambda row: (row["at"], row["visitor"]))


@job(
    {"$match": {"kind": {"$ne": "plot"}, "area": {"$gt": 0}}},
    {
        "$group": {
            "_id": {
                "city": "$address.city",
                "district": {"$ifNull": ["$address.district", "Unknown"]},
            },
            "listings": {"$sum": 1},
            "per_m2": {"$avg": {"$divide": ["$price", "$area"]}},
            "lowest": {"$min": "$price"},
            "highest": {"$max": "$price"},
        }
    },
    {"$sort": {"_id.city": 1, "_id.district": 1}},
)
def district_prices(docs):
    groups = defaultdict(list)
    for d in docs:
        if d["kind"] != "plot" and d.get("area", 0) > 0:
            groups[d["address"]["city"], d["address"].get("district", "Unknown")].append(d)
    return [
        {
            "_id": {"city": city, "district": district},
            "listings": len(homes),
            "per_m2": fmean([d["price"] / d["area"] for d in homes]),
            "lowest": min(d["price"] for d in homes),
            "highest": max(d["price"] for d in homes),
        }
        for (city, district), homes in sorted(groups.items())
    ]


@job(
    {"$match": {"status": "sold"}},
    {
        "$group": {
            "_id": {"year": {"$year": "$sale.at"}, "month": {"$month": "$sale.at"}},
            "sales": {"$sum": 1},
            "volume": {"$sum": "$sale.price"},
            "over_asking": {"$sum": {"$cond": [{"$gt": ["$sale.price", "$price"]}, 1, 0]}},
            "days_listed": {
                "$avg": {
                    "$dateDiff": {"startDate": "$listed", "endDate": "$sale.at", "unit": "day"}
                }
            },
        }
    },
    {"$sort": {"_id": 1}},
)
def monthly_sales(docs):
    months = defaultdict(list)
    for d in docs:
        if d["status"] == "sold":
            at = d["sale"]["at"]
            months[at.year, at.month].append(d)
    return [
        {
            "_id": {"year": year, "month": month},
            "sales": len(sold),
            "volume": sum(d["sale"]["price"] for d in sold),
            "over_asking": sum(d["sale"]["price"] > d["price"] for d in sold),
            "days_listed": fmean([(d["sale"]["at"] - d["listed"]).days for d in sold]),
        }
        for (year, month), sold in sorted(months.items())
    ]


@job(
    ACTIVE,
    {
        "$facet": {
            "kinds": [{"$sortByCount": "$kind"}, MOST_FIRST],
            "features": [{"$unwind": "$features"}, {"$sortByCount": "$features"}, MOST_FIRST],
            "prices": [
                {"$bucket": {"groupBy": "$price", "boundaries": BANDS, "default": BANDS[-1]}}
            ],
        }
    },
)
def filter_counts(docs):
    active = [d for d in docs if d["status"] == "active"]
    bands = Counter(BANDS[bisect_right(BANDS, d["price"]) - 1] for d in active)
    return [
        {
            "kinds": ranked(Counter(d["kind"] for d in active)),
            "features": ranked(Counter(name for d in active for name in d.get("features", ()))),
            "prices": [{"_id": band, "count": count} for band, count in sorted(bands.items())],
        }
    ]


@job(
    ACTIVE,
    {
        "$group": {
            "_id": "$address.city",
            "cheapest": {
                "$topN": {
                    "n": 3,
                    "sortBy": {"price": 1, "_id": 1},
                    "output": {"id": "$_id", "title": "$title", "price": "$price"},
                }
            },
        }
    },
    {"$sort": {"_id": 1}},
)
def cheapest_per_city(docs):
    cities = defaultdict(list)
    for d in docs:
        if d["status"] == "active":
            cities[d["address"]["city"]].append(d)
    return [
        {
            "_id": city,
            "cheapest": [
                {"id": d["_id"], "title": d["title"], "price": d["price"]}
                for d in heapq.nsmallest(3, offered, key=lambda d: (d["price"], d["_id"]))
            ],
        }
        for city, offered in sorted(cities.items())
    ]


@job(
    {"$match": {"status": {"$in": ["active", "reserved"]}}},
    {"$lookup": {"from": "brokers", "localField": "broker", "foreignField": "_id", "as": "broker"}},
    {"$unwind": "$broker"},
    {
        "$project": {
            "title": 1,
            "address": 1,
            "price": 1,
            "images": "$photos.url",
            "contact": {"name": "$broker.name", "email": "$broker.email"},
        }
    },
)
def partner_feed(docs):
    out, brokers = [], {broker["_id"]: broker for broker in BROKERS}
    for d in docs:
        if d["status"] in ("active", "reserved"):
            broker = brokers[d["broker"]]
            out.append(
                {
                    "_id": d["_id"],
                    "title": d["title"],
                    "address": {**d["address"]},
                    "price": d["price"],
                    "images": [photo["url"] for photo in d["photos"]],
                    "contact": {"name": broker["name"], "email": broker["email"]},
                }
            )
    return out


@job(
    {"$match": {"status": "active", "kind": "flat"}},
    {"$sort": {"price": 1, "_id": 1}},
    {"$skip": 24},
    {"$limit": 24},
    {"$unset": ["viewings", "weekly_views"]},
)
def second_page(docs):
    flats = [d for d in docs if d["status"] == "active" and d["kind"] == "flat"]
    page = [copied(d) for d in sorted(flats, key=lambda d: (d["price"], d["_id"]))[24:48]]
    for d in page:
        d.pop("viewings", None)
        del d["weekly_views"]
    return page
