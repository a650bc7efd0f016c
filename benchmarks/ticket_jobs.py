"""Fifteen jobs of a help desk, over tickets with missing fields, nulls and mixed numbers.

They show whether the speed of `everyday_jobs` carries over to another application. A loop copies
what it returns, as the engine must. `benchmarks.everyday --suite tickets` times them.
"""

import heapq
import random
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from datetime import datetime, timedelta

import bson
from bson import Int64

from benchmarks.workloads import Doc, Workload, collector

START, HOUR, MILLISECOND = datetime(2024, 1, 1), timedelta(hours=1), timedelta(milliseconds=1)
QUEUES = ["billing", "accounts", "mobile", "web", "api", "sales"]
LABELS = ["bug", "question", "refund", "outage", "vip", "docs", "login", "export", "spam"]
WORDS = ["Cannot", "login", "Password", "reset", "invoice", "is", "wrong", "app", "slow", "again"]
CUSTOM = {"os": ["ios", "android", "linux"], "plan": ["free", "pro"], "seats": [1, 5, 20.0]}
AGENTS = [{"_id": i, "name": f"Agent {i}", "team": QUEUES[i % 6]} for i in range(40)]
BANDS = [0, 15, 60, 240, 1000]
BY_ID = {"$sort": {"_id": 1}}
TICKET_JOBS: dict[str, Workload] = {}
job = collector(TICKET_JOBS)


def _minutes(rng: random.Random) -> float:
    """As clients in several languages write numbers."""
    whole = rng.randint(1, 480)
    return rng.choice([whole, whole, whole, whole + 0.5, float(whole), Int64(whole)])


def _ticket(rng: random.Random, number: int, count: int) -> Doc:
    def sometimes(share: float, **fields: object) -> Doc:
        return fields if rng.random() < share else {}

    opened = START + timedelta(seconds=rng.randrange(365 * 86400))
    status = rng.choice(["open", "waiting", "closed", "closed", "closed"])
    comments = [
        {"by": rng.randrange(len(AGENTS)), "at": opened + (n + 1) * HOUR}
        | {"text": " ".join(rng.choices(WORDS, k=5))}
        | sometimes(0.3, internal=rng.random() < 0.8)
        for n in range(rng.randint(0, 4))
    ]
    custom = {name: rng.choice(values) for name, values in CUSTOM.items() if rng.random() < 0.6}
    return {
        "_id": f"T-{number:07}",
        "queue": rng.choice(QUEUES),
        "status": status,
        "title": " ".join(rng.choices(WORDS, k=rng.randint(3, 8))),
        "opened": opened,
        **sometimes(status == "closed", closed=opened + timedelta(minutes=rng.randrange(9999))),
        **sometimes(0.85, priority=rng.randint(1, 4)),
        "reporter": {"login": f"user{rng.randrange(count // 5 + 1)}"}
        | sometimes(0.7, company=f"company{rng.randrange(60)}"),
        **sometimes(0.9, agent=rng.randrange(len(AGENTS)) if rng.random() < 0.85 else None),
        **sometimes(0.8, labels=rng.sample(LABELS, rng.randint(0, 3))),
        **sometimes(0.9, spent=_minutes(rng) if rng.random() < 0.95 else None),
        **sometimes(0.6, estimate=_minutes(rng)),
        **sometimes(0.9, comments=comments),
        **sometimes(0.5, custom=custom),
    }


def tickets(count: int, seed: int = 0) -> list[Doc]:
    """Documents as pymongo would decode them."""
    rng = random.Random(seed)
    return [bson.decode(bson.encode(_ticket(rng, number, count))) for number in range(count)]


def _copied(d):
    copy = {**d, "reporter": {**d["reporter"]}}
    if "labels" in d:
        copy["labels"] = d["labels"][:]
    if "comments" in d:
        copy["comments"] = [{**c} for c in d["comments"]]
    if "custom" in d:
        copy["custom"] = {**d["custom"]}
    return copy


@job(
    {"$match": {"status": {"$in": ["open", "waiting"]}, "agent": None}},
    {"$sort": {"priority": -1, "opened": 1, "_id": 1}},
    {"$limit": 25},
)
def unassigned_inbox(docs):
    waiting = [d for d in docs if d["status"] in ("open", "waiting") and d.get("agent") is None]
    first = heapq.nsmallest(25, waiting, lambda d: (-d.get("priority", 0), d["opened"], d["_id"]))
    return [_copied(d) for d in first]


@job(
    {"$match": {"$or": [{"title": re.compile("password reset", re.I)}, {"labels": "login"}]}},
    {"$project": {"status": 1, "title": 1, "reporter.login": 1}},
)
def search_box(docs):
    search = re.compile("password reset", re.I).search
    return [
        {
            "_id": d["_id"],
            "status": d["status"],
            "title": d["title"],
            "reporter": {"login": d["reporter"]["login"]},
        }
        for d in docs
        if search(d["title"]) or "login" in d.get("labels", ())
    ]


@job(
    {
        "$group": {
            "_id": "$queue",
            "open": {"$sum": {"$cond": [{"$eq": ["$status", "closed"]}, 0, 1]}},
            "spent": {"$sum": "$spent"},
            "mean": {"$avg": "$spent"},
            "most": {"$max": "$spent"},
        }
    },
    BY_ID,
)
def queue_dashboard(docs):
    unclosed, spent = defaultdict(int), defaultdict(list)
    for d in docs:
        unclosed[d["queue"]] += d["status"] != "closed"
        if (minutes := d.get("spent")) is not None:
            spent[d["queue"]].append(minutes)
    return [
        {"_id": k, "open": unclosed[k], "spent": sum(v), "mean": sum(v) / len(v), "most": max(v)}
        for k, v in sorted(spent.items())
    ]


@job(
    {"$match": {"closed": {"$exists": True}}},
    {"$set": {"hours": {"$divide": [{"$subtract": ["$closed", "$opened"]}, 3_600_000]}}},
    {"$group": {"_id": {"$ifNull": ["$priority", 0]}, "hours": {"$avg": "$hours"}}},
    BY_ID,
)
def time_to_close(docs):
    hours = defaultdict(list)
    for d in docs:
        if "closed" in d:
            hours[d.get("priority", 0)].append((d["closed"] - d["opened"]) / HOUR)
    return [{"_id": k, "hours": sum(v) / len(v)} for k, v in sorted(hours.items())]


@job(
    {"$unwind": {"path": "$labels", "preserveNullAndEmptyArrays": True}},
    {"$group": {"_id": {"$ifNull": ["$labels", "(none)"]}, "n": {"$sum": 1}}},
    {"$sort": {"n": -1, "_id": 1}},
)
def label_cloud(docs):
    counts = Counter(label for d in docs for label in d.get("labels") or ("(none)",))
    return [{"_id": k, "n": n} for k, n in sorted(counts.items(), key=lambda p: (-p[1], p[0]))]


@job(
    {"$match": {"opened": {"$gte": datetime(2024, 4, 1), "$lt": datetime(2024, 10, 1)}}},
    {
        "$group": {
            "_id": {"$dateTrunc": {"date": "$opened", "unit": "week", "startOfWeek": "monday"}},
            "n": {"$sum": 1},
            "urgent": {"$sum": {"$cond": [{"$gte": ["$priority", 3]}, 1, 0]}},
        }
    },
    BY_ID,
)
def weekly_volume(docs):
    start, end = datetime(2024, 4, 1), datetime(2024, 10, 1)
    weeks = defaultdict(lambda: [0, 0])
    for d in docs:
        if start <= (at := d["opened"]) < end:
            week = weeks[at.toordinal() - at.weekday()]
            week[0] += 1
            week[1] += d.get("priority", 0) >= 3
    return [
        {"_id": datetime.fromordinal(day), "n": n, "urgent": urgent}
        for day, (n, urgent) in sorted(weeks.items())
    ]


@job({"$bucket": {"groupBy": "$spent", "boundaries": BANDS, "default": -1}})
def effort_histogram(docs):
    counts = Counter(
        -1 if (spent := d.get("spent")) is None else BANDS[bisect_right(BANDS, spent) - 1]
        for d in docs
    )
    return [{"_id": band, "count": n} for band, n in sorted(counts.items())]


@job(
    {"$match": {"status": {"$ne": "closed"}}},
    {"$lookup": {"from": "agents", "localField": "agent", "foreignField": "_id", "as": "owner"}},
    {"$unwind": {"path": "$owner", "preserveNullAndEmptyArrays": True}},
    {"$project": {"title": 1, "owner": {"$ifNull": ["$owner.name", "nobody"]}}},
)
def with_owner(docs):
    names = {agent["_id"]: agent["name"] for agent in AGENTS}
    return [
        {"_id": d["_id"], "title": d["title"], "owner": names.get(d.get("agent"), "nobody")}
        for d in docs
        if d["status"] != "closed"
    ]


@job(
    {
        "$project": {
            "heading": {"$concat": ["[", "$queue", "] ", {"$substrCP": ["$title", 0, 20]}]},
            "from": {"$ifNull": ["$reporter.company", "$reporter.login"]},
            "replies": {"$size": {"$ifNull": ["$comments", []]}},
            "colour": {
                "$switch": {
                    "branches": [
                        {"case": {"$eq": ["$status", "closed"]}, "then": "grey"},
                        {"case": {"$gte": ["$priority", 3]}, "then": "red"},
                    ],
                    "default": "green",
                }
            },
        }
    }
)
def list_view(docs):
    return [
        {
            "_id": d["_id"],
            "heading": f"[{d['queue']}] {d['title'][:20]}",
            "from": d["reporter"].get("company") or d["reporter"]["login"],
            "replies": len(d.get("comments", ())),
            "colour": "grey"
            if d["status"] == "closed"
            else ("red" if d.get("priority", 0) >= 3 else "green"),
        }
        for d in docs
    ]


@job(
    {"$match": {"reporter.company": {"$exists": True}, "labels": {"$nin": ["spam"]}}},
    {
        "$set": {
            "comments": {"$filter": {"input": "$comments", "cond": {"$not": "$$this.internal"}}}
        }
    },
    {"$unset": ["agent", "spent", "estimate", "custom"]},
)
def customer_export(docs):
    out = []
    for d in docs:
        if "company" in d["reporter"] and "spam" not in d.get("labels", ()):
            copy = {**d, "reporter": {**d["reporter"]}, "comments": None}
            for name in "agent", "spent", "estimate", "custom":
                copy.pop(name, None)
            if "labels" in d:
                copy["labels"] = d["labels"][:]
            if "comments" in d:
                copy["comments"] = [{**c} for c in d["comments"] if not c.get("internal")]
            out.append(copy)
    return out


@job(
    {"$group": {"_id": {"company": "$reporter.company", "status": "$status"}, "n": {"$sum": 1}}},
    {"$sort": {"_id.status": 1}},
    {"$group": {"_id": "$_id.company", "counts": {"$push": {"k": "$_id.status", "v": "$n"}}}},
    {"$project": {"counts": {"$arrayToObject": "$counts"}}},
    BY_ID,
)
def status_pivot(docs):
    counts = Counter((d["reporter"].get("company", ""), d["status"]) for d in docs)
    companies = defaultdict(dict)
    for (company, status), n in sorted(counts.items()):
        companies[company][status] = n
    return [{"_id": company or None, "counts": row} for company, row in companies.items()]


@job(
    {"$project": {"field": {"$objectToArray": "$custom"}}},
    {"$unwind": "$field"},
    {"$group": {"_id": {"name": "$field.k", "value": "$field.v"}, "n": {"$sum": 1}}},
    BY_ID,
)
def custom_fields(docs):
    counts = Counter(pair for d in docs if "custom" in d for pair in d["custom"].items())
    return [{"_id": {"name": k, "value": v}, "n": n} for (k, v), n in sorted(counts.items())]


@job(
    {"$match": {"spent": {"$gt": 0}, "agent": {"$ne": None}}},
    {
        "$group": {
            "_id": "$agent",
            "longest": {"$topN": {"n": 3, "sortBy": {"spent": -1, "_id": 1}, "output": "$title"}},
        }
    },
    BY_ID,
)
def longest_per_agent(docs):
    worked = defaultdict(list)
    for d in docs:
        if d.get("spent") and d.get("agent") is not None:
            worked[d["agent"]].append((-d["spent"], d["_id"], d["title"]))
    return [
        {"_id": agent, "longest": [title for _, _, title in heapq.nsmallest(3, all_)]}
        for agent, all_ in sorted(worked.items())
    ]


@job(
    {
        "$setWindowFields": {
            "partitionBy": "$reporter.login",
            "sortBy": {"opened": 1, "_id": 1},
            "output": {"before": {"$shift": {"output": "$opened", "by": -1}}},
        }
    },
    {"$project": {"gap": {"$subtract": ["$opened", "$before"]}}},
    {"$match": {"gap": {"$lt": 7 * 86_400_000}}},
)
def repeat_contacts(docs):
    out, login, before, week = [], None, None, timedelta(days=7)
    for d in sorted(docs, key=lambda d: (d["reporter"]["login"], d["opened"], d["_id"])):
        if d["reporter"]["login"] == login and (gap := d["opened"] - before) < week:
            out.append({"_id": d["_id"], "gap": gap // MILLISECOND})
        login, before = d["reporter"]["login"], d["opened"]
    return out


@job(
    {"$match": {"estimate": {"$gt": 0}, "$expr": {"$gt": ["$spent", "$estimate"]}}},
    {
        "$project": {
            "over": {"$round": [{"$divide": ["$spent", "$estimate"]}, 2]},
            "last_reply": {"$max": "$comments.at"},
        }
    },
)
def over_estimate(docs):
    return [
        {
            "_id": d["_id"],
            "over": round(d["spent"] / d["estimate"], 2),
            "last_reply": max([c["at"] for c in d.get("comments", ())], default=None),
        }
        for d in docs
        if "estimate" in d and (d.get("spent") or 0) > d["estimate"]
    ]
