"""Fifteen jobs of an online-course platform, over enrolments with gaps and mixed numbers.

A loop copies what it returns, as the engine must.
`benchmarks.everyday --suite courses` times them.
"""

import heapq
import random
import re
from bisect import bisect_right
from collections import defaultdict
from datetime import datetime, timedelta
from statistics import fmean

import bson
from bson import Int64, ObjectId

from benchmarks.workloads import Doc, Workload, collector

START, IDLE_SINCE = datetime(2025, 1, 1), datetime(2025, 10, 1)
AUTUMN, WINTER = datetime(2025, 9, 1), datetime(2025, 12, 1)
SUBJECTS = ["Python", "Statistics", "Design", "Spanish", "Finance", "Music"]
COUNTRIES = ["BR", "DE", "GB", "IN", "JP", "NG", "US"]
DOMAINS = ["example.com", "Example.com", "example.org", "mail.example.net", "campus.example"]
GOALS = ["career", "degree", "hobby", "certificate", "refresher"]
PHRASES = [
    "Clear explanations and useful exercises.",
    "The audio is too quiet in places.",
    "Too fast for a beginner.",
    "Subtitles are missing from the last lesson.",
    "Good value, and I would take another.",
    "The quizzes could be harder.",
    "Très bien expliqué.",
]
COURSES = [
    {
        "_id": ObjectId(f"c{i:023x}"),
        "title": f"{SUBJECTS[i % 6]} {101 + i // 6}",
        "teacher": f"Teacher {i % 17}",
        "hours": 4 + 2 * (i % 9),
    }
    for i in range(48)
]
POPULARITY = [1 / (rank + 3) for rank in range(len(COURSES))]  # a few courses draw most learners
FLAGSHIP, LEARNER = COURSES[0]["_id"], ObjectId(f"a{17:023x}")
BY_ID = {"$sort": {"_id": 1}}
COURSE_JOBS: dict[str, Workload] = {}
job = collector(COURSE_JOBS)


def _number(rng: random.Random, least: int, most: int) -> float:
    """As the site, the mobile app and an old import write numbers."""
    whole = rng.randint(least, most)
    return rng.choice([whole, whole, float(whole), min(whole + 0.5, most), Int64(whole)])


def _learner(number: int) -> Doc:
    """The same in each of a learner's enrolments."""
    return {
        "id": ObjectId(f"a{number:023x}"),
        "name": f"Learner {number}",
        "email": f"learner{number}@{DOMAINS[number % 5]}",
        **({"country": COUNTRIES[number % 7]} if number % 9 else {}),
    }


def _enrolment(rng: random.Random, number: int, learners: int) -> Doc:
    def sometimes(share: float, **fields: object) -> Doc:
        return fields if rng.random() < share else {}

    status = rng.choices(["active", "completed", "dropped"], [6, 3, 1])[0]
    finished = status == "completed"
    enrolled = START + timedelta(seconds=rng.randrange(365 * 86400))
    seen = enrolled + timedelta(seconds=rng.randrange(3600, 90 * 86400))
    lessons = [
        {"no": no, "minutes": _number(rng, 2, 45), "done": finished or rng.random() < 0.7}
        for no in range(1, rng.randint(4 if finished else 0, 7) + 1)
    ]
    payment = {"amount": _number(rng, 9, 199), "method": rng.choice(["card", "wallet", "invoice"])}
    payment |= sometimes(0.3, discount=_number(rng, 1, 8))
    review = {"stars": rng.choices([1, 2, 3, 4, 5], [1, 1, 2, 4, 5])[0]}
    review |= sometimes(0.7, text=" ".join(rng.sample(PHRASES, rng.randint(1, 3))))
    scores = [
        _number(rng, 35, 100) if rng.random() < 0.9 else None  # a quiz that was skipped
        for _ in range(rng.randint(1, 5))
    ]
    return {
        "_id": ObjectId(f"{number + 1:024x}"),
        "course": rng.choices(COURSES, POPULARITY)[0]["_id"],
        "learner": _learner(rng.randrange(learners)),
        "status": status,
        "enrolled": enrolled,
        **sometimes(0.9, plan=rng.choice(["single", "monthly", "team"])),
        **sometimes(0.8, payment=payment if rng.random() < 0.9 else None),
        "progress": 100 if finished else _number(rng, 0, 99) if lessons else 0,
        "lessons": lessons,
        **({"last_seen": seen} if lessons else {}),
        **({"completed": seen} if finished else sometimes(0.5, completed=None)),
        **(sometimes(0.8, scores=scores) if lessons else {}),
        **sometimes(0.6, goals=rng.sample(GOALS, rng.randint(0, 3))),
        **sometimes(0.35, review=review),
    }


def enrolments(count: int, seed: int = 0) -> list[Doc]:
    """Documents as pymongo would decode them, about five to a learner."""
    rng, learners = random.Random(seed), count // 5 + 1
    return [bson.decode(bson.encode(_enrolment(rng, number, learners))) for number in range(count)]


def _copied(d):
    copy = {**d, "learner": {**d["learner"]}, "lessons": [{**lesson} for lesson in d["lessons"]]}
    for name in "payment", "scores", "goals", "review":
        if (value := d.get(name)) is not None:
            copy[name] = value.copy()
    return copy


@job({"$match": {"learner.id": LEARNER}}, {"$sort": {"enrolled": -1, "_id": 1}})
def my_courses(docs):
    mine = [_copied(d) for d in docs if d["learner"]["id"] == LEARNER]
    return sorted(mine, key=lambda d: d["enrolled"], reverse=True)


@job(
    {
        "$match": {
            "status": "active",
            "goals": {"$in": ["career", "certificate"]},
            "$or": [{"last_seen": {"$lt": IDLE_SINCE}}, {"last_seen": {"$exists": False}}],
        }
    },
    {"$project": {"course": 1, "learner.name": 1, "learner.email": 1, "progress": 1}},
)
def reminders(docs):
    wanted = {"career", "certificate"}
    return [
        {
            "_id": d["_id"],
            "course": d["course"],
            "learner": {"name": d["learner"]["name"], "email": d["learner"]["email"]},
            "progress": d["progress"],
        }
        for d in docs
        if d["status"] == "active"
        and not wanted.isdisjoint(d.get("goals", ()))
        and ("last_seen" not in d or d["last_seen"] < IDLE_SINCE)
    ]


@job(
    {"$match": {"course": FLAGSHIP, "status": {"$ne": "dropped"}}},
    {
        "$facet": {
            "total": [{"$count": "n"}],
            "page": [
                {"$sort": {"learner.name": 1, "_id": 1}},
                {"$skip": 10},
                {"$limit": 10},
                {"$unset": ["payment", "lessons"]},
            ],
        }
    },
)
def roster_page(docs):
    roster = [d for d in docs if d["course"] == FLAGSHIP and d["status"] != "dropped"]
    page = [_copied(d) for d in heapq.nsmallest(20, roster, lambda d: d["learner"]["name"])[10:]]
    for d in page:
        d.pop("payment", None)
        del d["lessons"]
    return [{"total": [{"n": len(roster)}] if roster else [], "page": page}]


@job(
    {
        "$project": {
            "_id": 0,
            "id": {"$toString": "$_id"},
            "contact": {"$concat": ["$learner.name", " <", "$learner.email", ">"]},
            "country": {"$ifNull": ["$learner.country", "unknown"]},
            "day": {"$dateToString": {"date": "$enrolled", "format": "%Y-%m-%d"}},
            "paid": {"$ifNull": ["$payment.amount", 0]},
        }
    }
)
def export_rows(docs):
    out = []
    for d in docs:
        learner, payment = d["learner"], d.get("payment")
        out.append(
            {
                "id": str(d["_id"]),
                "contact": f"{learner['name']} <{learner['email']}>",
                "country": learner.get("country", "unknown"),
                "day": d["enrolled"].date().isoformat(),
                "paid": payment["amount"] if payment else 0,
            }
        )
    return out


@job(
    {"$match": {"status": "active", "lessons": {"$elemMatch": {"done": False}}}},
    {"$set": {"open": {"$filter": {"input": "$lessons", "cond": {"$not": ["$$this.done"]}}}}},
    {"$project": {"resume": {"$first": "$open"}, "unfinished": {"$size": "$open"}}},
)
def resume_points(docs):
    return [
        {"_id": d["_id"], "resume": {**unfinished[0]}, "unfinished": len(unfinished)}
        for d in docs
        if d["status"] == "active"
        and (unfinished := [lesson for lesson in d["lessons"] if not lesson["done"]])
    ]


@job(
    {"$match": {"scores": {"$exists": True}}},
    {"$project": {"name": "$learner.name", "mean": {"$avg": "$scores"}}},
    {
        "$set": {
            "grade": {
                "$switch": {
                    "branches": [
                        {"case": {"$eq": ["$mean", None]}, "then": "ungraded"},
                        {"case": {"$gte": ["$mean", 85]}, "then": "distinction"},
                        {"case": {"$gte": ["$mean", 60]}, "then": "pass"},
                    ],
                    "default": "fail",
                }
            }
        }
    },
)
def gradebook(docs):
    out = []
    for d in docs:
        if "scores" not in d:
            continue
        if taken := [score for score in d["scores"] if score is not None]:
            mean = sum(taken) / len(taken)
            grade = "distinction" if mean >= 85 else "pass" if mean >= 60 else "fail"
        else:
            mean, grade = None, "ungraded"
        out.append({"_id": d["_id"], "name": d["learner"]["name"], "mean": mean, "grade": grade})
    return out


@job(
    {
        "$match": {
            "review.stars": {"$lte": 3},
            "review.text": {"$regex": "audio|subtitle", "$options": "i"},
        }
    },
    {
        "$project": {
            "course": 1,
            "stars": "$review.stars",
            "excerpt": {"$substrCP": ["$review.text", 0, 60]},
        }
    },
)
def video_complaints(docs):
    search = re.compile("audio|subtitle", re.IGNORECASE).search
    return [
        {"_id": d["_id"], "course": d["course"], "stars": r["stars"], "excerpt": r["text"][:60]}
        for d in docs
        if (r := d.get("review")) and r["stars"] <= 3 and search(r.get("text", ""))
    ]


@job(
    {"$match": {"plan": "team"}},
    {
        "$group": {
            "_id": {"$toLower": {"$arrayElemAt": [{"$split": ["$learner.email", "@"]}, 1]}},
            "learners": {"$addToSet": "$learner.id"},
        }
    },
    {"$project": {"seats": {"$size": "$learners"}}},
    {"$sort": {"seats": -1, "_id": 1}},
)
def seats_by_domain(docs):
    learners = defaultdict(set)
    for d in docs:
        if d.get("plan") == "team":
            learners[d["learner"]["email"].split("@")[1].lower()].add(d["learner"]["id"])
    rows = [{"_id": domain, "seats": len(ids)} for domain, ids in learners.items()]
    return sorted(rows, key=lambda row: (-row["seats"], row["_id"]))


@job(
    {"$match": {"payment": {"$ne": None}}},
    {
        "$group": {
            "_id": {"$dateTrunc": {"date": "$enrolled", "unit": "month"}},
            "sales": {"$sum": 1},
            "net": {
                "$sum": {"$subtract": ["$payment.amount", {"$ifNull": ["$payment.discount", 0]}]}
            },
        }
    },
    BY_ID,
)
def monthly_revenue(docs):
    totals = defaultdict(lambda: [0, 0])
    for d in docs:
        if (payment := d.get("payment")) is not None:
            total = totals[d["enrolled"].year, d["enrolled"].month]
            total[0] += 1
            total[1] += payment["amount"] - payment.get("discount", 0)
    return [
        {"_id": datetime(year, month, 1), "sales": sales, "net": net}
        for (year, month), (sales, net) in sorted(totals.items())
    ]


@job(
    {"$match": {"completed": {"$type": "date"}}},
    {
        "$set": {
            "days": {
                "$dateDiff": {"startDate": "$enrolled", "endDate": "$completed", "unit": "day"}
            }
        }
    },
    {"$group": {"_id": "$plan", "mean": {"$avg": "$days"}, "longest": {"$max": "$days"}}},
    BY_ID,
)
def days_to_finish(docs):
    days = defaultdict(list)
    for d in docs:
        if (completed := d.get("completed")) is not None:
            # $dateDiff counts midnights, not spans of 24 hours.
            days[d.get("plan")].append(completed.toordinal() - d["enrolled"].toordinal())
    return [
        {"_id": plan, "mean": fmean(days[plan]), "longest": max(days[plan])}
        for plan in sorted(days, key=lambda plan: plan or "")
    ]


@job(
    {
        "$bucket": {
            "groupBy": "$progress",
            "boundaries": [0, 25, 50, 75, 100],
            "default": 100,
            "output": {
                "n": {"$sum": 1},
                "dropped": {"$sum": {"$cond": [{"$eq": ["$status", "dropped"]}, 1, 0]}},
            },
        }
    }
)
def progress_bands(docs):
    bounds, totals = [0, 25, 50, 75, 100], defaultdict(lambda: [0, 0])
    for d in docs:
        total = totals[bounds[bisect_right(bounds, d["progress"]) - 1]]
        total[0] += 1
        if d["status"] == "dropped":
            total[1] += 1
    return [{"_id": low, "n": n, "dropped": gone} for low, (n, gone) in sorted(totals.items())]


@job(
    {"$unwind": "$lessons"},
    {
        "$group": {
            "_id": "$lessons.no",
            "started": {"$sum": 1},
            "finished": {"$sum": {"$cond": ["$lessons.done", 1, 0]}},
            "minutes": {"$avg": "$lessons.minutes"},
        }
    },
    BY_ID,
)
def lesson_funnel(docs):
    totals = defaultdict(lambda: [0, 0, 0])
    for d in docs:
        for lesson in d["lessons"]:
            total = totals[lesson["no"]]
            total[0] += 1
            total[1] += lesson["done"]
            total[2] += lesson["minutes"]
    return [
        {"_id": no, "started": started, "finished": finished, "minutes": minutes / started}
        for no, (started, finished, minutes) in sorted(totals.items())
    ]


@job(
    {"$group": {"_id": "$learner.id", "points": {"$sum": {"$sum": "$scores"}}, "n": {"$sum": 1}}},
    {"$sort": {"points": -1, "_id": 1}},
    {"$limit": 20},
)
def leaderboard(docs):
    totals = defaultdict(lambda: [0, 0])
    for d in docs:
        total = totals[d["learner"]["id"]]
        total[0] += sum(filter(None, d.get("scores", ())))
        total[1] += 1
    best = heapq.nsmallest(20, totals.items(), key=lambda pair: (-pair[1][0], pair[0]))
    return [{"_id": learner, "points": points, "n": n} for learner, (points, n) in best]


@job(
    {"$match": {"review": {"$exists": True}}},
    {"$group": {"_id": "$course", "stars": {"$avg": "$review.stars"}, "reviews": {"$sum": 1}}},
    {"$match": {"reviews": {"$gte": 3}}},
    {"$sort": {"stars": -1, "_id": 1}},
    {"$limit": 10},
    {"$lookup": {"from": "courses", "localField": "_id", "foreignField": "_id", "as": "course"}},
    {"$unwind": "$course"},
)
def best_rated(docs):
    stars, courses = defaultdict(list), {course["_id"]: course for course in COURSES}
    for d in docs:
        if "review" in d:
            stars[d["course"]].append(d["review"]["stars"])
    means = {key: fmean(given) for key, given in stars.items() if len(given) >= 3}
    return [
        {"_id": key, "stars": means[key], "reviews": len(stars[key]), "course": {**courses[key]}}
        for key in sorted(means, key=lambda key: (-means[key], key))[:10]
    ]


@job(
    {"$match": {"completed": {"$gte": AUTUMN, "$lt": WINTER}}},
    {"$lookup": {"from": "courses", "localField": "course", "foreignField": "_id", "as": "c"}},
    {"$unwind": "$c"},
    {
        "$project": {
            "name": "$learner.name",
            "title": "$c.title",
            "hours": "$c.hours",
            "expires": {"$dateAdd": {"startDate": "$completed", "unit": "day", "amount": 730}},
        }
    },
    {"$sort": {"title": 1, "name": 1, "_id": 1}},
)
def certificates(docs):
    out, valid, courses = [], timedelta(days=730), {course["_id"]: course for course in COURSES}
    for d in docs:
        if (completed := d.get("completed")) is not None and AUTUMN <= completed < WINTER:
            course = courses[d["course"]]
            out.append(
                {
                    "_id": d["_id"],
                    "name": d["learner"]["name"],
                    "title": course["title"],
                    "hours": course["hours"],
                    "expires": completed + valid,
                }
            )
    return sorted(out, key=lambda row: (row["title"], row["name"]))
