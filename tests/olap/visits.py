"""A cube of site visits, random writes to it, and its queries written as direct pipelines."""

import math
from datetime import UTC, datetime

import pytest

START, HOUR = 1_588_000_000_000, 3_600_000
DIRECT = {"sum": "$sum", "min": "$min", "max": "$max", "avg": "$avg", "stdDevSamp": "$stdDevSamp"}
MODEL = {
    "source": "users",
    "dimensions": [
        {"path": "country", "id": "country"},
        {"path": "visits[].page", "id": "page"},
        {
            "path": "visits[].startTime",
            "id": "time",
            "type": "time",
            "timeFormat": "ms",
            "granularity": "day",
        },
    ],
    "measures": [
        {"path": "visits[].duration", "id": name, "operation": name}
        for name in [*DIRECT, "product"]
    ],
}
QUERY = {
    "dimensions": [{"id": "country"}, {"id": "time", "granularity": "month"}],
    "measures": [*DIRECT, "product"],
    "filters": {"page": {"$ne": "admin"}},
}


def visit(chance):
    duration = {"duration": chance.choice([0, 1, 2, 7, 0.5, -3])} if chance.random() < 0.9 else {}
    page, time = chance.choice(["home", "shop", "admin"]), START + chance.randrange(200) * HOUR
    return {"page": page, "startTime": time, **duration}


def write(users, chance, count):
    for _ in range(count):
        id = {"_id": chance.randrange(12)}
        match chance.randrange(5):
            case 0:
                users.delete_one(id)
            case 1:
                users.update_many({}, {"$pull": {"visits": {"duration": chance.choice([0, 7])}}})
            case 2:
                users.update_one(id, {"$set": {"country": chance.choice(["NO", "SE", None])}})
            case _:
                more = {"$each": [visit(chance) for _ in range(4)]}
                users.update_one(id, {"$push": {"visits": more}}, upsert=True)


def assert_answers_directly(rows, users):
    """`rows` are those of `QUERY`."""
    month = {"$dateTrunc": {"date": {"$toDate": "$visits.startTime"}, "unit": "month"}}
    key = {"country": {"$ifNull": ["$country", "__null__"]}, "time": month}
    measures = {name: {operator: "$visits.duration"} for name, operator in DIRECT.items()}
    measures["product"] = {"$push": "$visits.duration"}
    pipeline = [
        {"$unwind": "$visits"},
        {"$match": {"visits.page": {"$ne": "admin"}}},
        {"$group": {"_id": key, "_count": {"$sum": 1}, **measures}},
    ]
    expected = {}
    for group in users.aggregate(pipeline):
        key, factors = group.pop("_id"), group["product"]
        group["product"] = math.prod(factors) if factors else None
        expected[key["country"], millis(key["time"])] = {
            name: value and pytest.approx(value, rel=1e-12) for name, value in group.items()
        }
    found = {tuple(row["d"].values()): {"_count": row["_count"], **row["m"]} for row in rows}
    assert len(found) == len(rows)
    assert found == expected


def millis(date: datetime):
    return int(date.replace(tzinfo=UTC).timestamp() * 1000)
