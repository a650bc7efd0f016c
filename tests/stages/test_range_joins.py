"""A `$lookup` by inequalities finds what a loop finds, without a look at every pair."""

import random
from datetime import datetime

import pytest
from bson import Decimal128, Int64, MaxKey, MinKey

import aggpipe
from aggpipe.runtime.config import Tuning
from tests.support.work import lines_run

STARTED, NOT_ENDED = {"$lte": ["$start", "$$at"]}, {"$gt": ["$end", "$$at"]}
LATEST = [{"$sort": {"start": -1}}, {"$limit": 2}]
# For each join: its tests, its later stages, and which periods it finds for a moment in period n.
JOINS = {
    "inside": ([STARTED, NOT_ENDED], [], lambda n: [n]),
    "and equal": ([{"$eq": ["$odd", "$$odd"]}, STARTED, NOT_ENDED], [], lambda n: [n] * (n % 2)),
    "computed local bound": (
        [STARTED, {"$lt": [{"$subtract": ["$$at", 20]}, "$start"]}],
        [],
        lambda n: [n - 1, n],
    ),
    "computed end": ([STARTED, {"$gt": [{"$add": ["$start", 10]}, "$$at"]}], [], lambda n: [n]),
    "open end": (
        [STARTED, {"$or": [{"$eq": ["$_id", 0]}, NOT_ENDED]}],
        [],
        lambda n: sorted({0, n}),
    ),
    "as of": ([STARTED], LATEST, lambda n: [n, n - 1]),
    "first after": ([NOT_ENDED], [{"$limit": 1}], lambda n: [n]),
}


def joined(moments, periods, tests, later, **options):
    pipeline = [{"$match": {"$expr": {"$and": tests}}}, *later]
    join = {"from": "p", "let": {"at": "$at", "odd": True}, "pipeline": pipeline, "as": "p"}
    found = aggpipe.aggregate(moments, [{"$lookup": join}], collections={"p": periods}, **options)
    return [[period["_id"] for period in each["p"]] for each in found]


@pytest.mark.parametrize("name", JOINS)
def test_the_work_grows_as_the_documents_do(name):
    tests, later, expected = JOINS[name]

    def work(count):
        moments = [{"at": 10 * n + n % 10} for n in range(1, count)]
        periods = [
            {"_id": n, "start": 10 * n, "end": 10 * n + 10, "odd": n % 2 == 1} for n in range(count)
        ]
        assert joined(moments, periods, tests, later) == list(map(expected, range(1, count)))
        return lines_run(lambda: joined(moments, periods, tests, later))

    assert work(500) < 7 * work(100)


@pytest.mark.parametrize("name", JOINS)
def test_ties_gaps_and_other_types_agree_with_the_reference(name):
    rng, (tests, later, _) = random.Random(name), JOINS[name]
    values = [*range(0, 60, 10), 10.0, Int64(20), Decimal128("30.0"), float("nan"), None]
    values += [] if "computed" in name else ["a", [20], datetime(2024, 1, 1), MinKey(), MaxKey()]

    def some(*names):
        return {name: rng.choice(values) for name in names if rng.random() < 0.9}

    moments = [some("at") for _ in range(40)]
    periods = [{"_id": n, "odd": n % 3 > 0, **some("start", "end")} for n in range(60)]
    expected = joined(moments, periods, tests, later, tuning=Tuning(reference=True))
    assert any(expected) and joined(moments, periods, tests, later) == expected


def test_a_bound_that_would_fail_is_spared_by_an_earlier_test():
    periods = [{"_id": n, "start": n} for n in range(40)]
    numbers = [{"$isNumber": "$$at"}, {"$lt": [{"$add": ["$$at", 37]}, "$start"]}]
    assert joined([{"at": 1}, {"at": "x"}] * 20, periods, numbers, []) == [[39], []] * 20
    with pytest.raises(aggpipe.AggregationError, match=r"\$add"):
        joined([{"at": "x"}] * 40, periods, numbers[1:], [])
    guarded = [STARTED, {"$gt": [{"$add": ["$start", 1]}, "$$at"]}]
    assert joined([{"at": 7}] * 40, [*periods, {"start": "x"}], guarded, []) == [[7]] * 40
