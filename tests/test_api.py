"""The public entry points, laziness, and Python's values."""

import enum
import itertools
import re
import subprocess
import sys
import threading
from collections import OrderedDict, defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from functools import partial
from types import MappingProxyType

import bson
import numpy as np
import pytest
from bson import Binary, DatetimeMS, DBRef, Decimal128, Int64, Regex
from pymongo.errors import OperationFailure

import aggpipe

# One size for each path: few documents, one batch, and several batches.
sizes = pytest.mark.parametrize("size", [1, 100, 12_000])


def run(source, *pipeline, **options):
    return aggpipe.aggregate(source, list(pipeline), **options).to_list()


def test_match_then_limit_ends_on_an_endless_generator():
    endless = ({"n": n} for n in itertools.count())
    found = run(endless, {"$match": {"n": {"$mod": [1000, 1]}}}, {"$limit": 3})
    assert found == [{"n": 1}, {"n": 1001}, {"n": 2001}]


def test_nothing_is_read_before_the_first_result_is_asked_for():
    numbers = iter(range(5))
    cursor = aggpipe.aggregate(({"n": n} for n in numbers), [{"$set": {"m": 1}}])
    assert next(numbers) == 0
    assert next(cursor) == {"n": 1, "m": 1}


@sizes
def test_a_closed_cursor_gives_nothing_more(size):
    with aggpipe.aggregate([{"n": n} for n in range(size + 2)], []) as cursor:
        assert cursor.to_list(1) == [{"n": 0}]
    assert list(cursor) == []


def test_a_failed_cursor_never_looks_finished():
    cursor = aggpipe.aggregate([{"n": 1}, {"n": 0}], [{"$project": {"q": {"$divide": [1, "$n"]}}}])
    assert next(cursor) == {"q": 1.0}
    for _ in range(2):
        with pytest.raises(OperationFailure, match="zero"):
            cursor.to_list()


def test_one_plan_runs_in_many_threads_with_their_own_variables():
    plan = aggpipe.compile([{"$group": {"_id": None, "n": {"$sum": {"$multiply": ["$n", "$$k"]}}}}])
    docs = [{"n": n} for n in range(5000)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda k: plan.run(docs, let={"k": k}).next()["n"], range(16)))
    assert found == [k * 4999 * 2500 for k in range(16)]


def test_a_pipeline_that_was_changed_is_parsed_again():
    pipeline = [{"$project": {"v": {"$literal": 1}}}]
    for value in 1, 1.0, True, Int64(1):
        pipeline[0]["$project"]["v"]["$literal"] = value
        assert type(run([{}], *pipeline)[0]["v"]) is type(value)


@sizes
def test_results_share_nothing_with_the_source(size):
    docs = [{"a": [{"b": [n]}], "o": {"p": n}} for n in range(size)]
    docs[-1]["late"] = [1]
    for pipeline in [], [{"$set": {"c": "$a"}}], [{"$unset": "x"}], [{"$sort": {"o.p": 1}}]:
        for found in run(docs, *pipeline):
            found["a"][0]["b"].clear(), found["o"].clear(), found.get("late", []).clear()
            assert found.get("c", [{"b": [0]}])[0]["b"]
    assert docs[-1] == {"a": [{"b": [size - 1]}], "o": {"p": size - 1}, "late": [1]}


class Colour(enum.StrEnum):
    RED = "red"


@sizes
def test_a_key_of_a_subclass_of_str_is_a_string(size):
    pivot = (
        {"$project": {"o": {"$objectToArray": "$m"}}},
        {"$unwind": "$o"},
        {"$group": {"_id": "$o.k"}},
    )
    (found,) = run([{"m": {Colour.RED: 1}}] * size, *pivot)
    assert found == {"_id": "red"} and type(found["_id"]) is str


@sizes
@pytest.mark.parametrize(
    "usual, given, kind, value",
    [
        ([1], (1, (2,)), "array", [1, [2]]),
        ({"a": 1}, MappingProxyType({"a": (1,)}), "object", {"a": [1]}),
        ({"a": 1}, DBRef("c", 1), "object", DBRef("c", 1)),
        (1, 2**31, "long", 2**31),
        (1, np.int16(3), "int", 3),
        (1.5, np.float32(0.5), "double", 0.5),
        (1.5, Decimal("1.10"), "decimal", Decimal128("1.10")),
        (1, True, "bool", True),
        ("a", Colour.RED, "string", "red"),
        ("a", re.compile(b"a", re.I), "regex", Regex(b"a", "i")),
        (
            datetime(2000, 1, 1),
            datetime(2024, 1, 1, 2, 0, 0, 1999, timezone(timedelta(hours=2))),
            "date",
            datetime(2024, 1, 1, 0, 0, 0, 1000),
        ),
    ],
)
def test_python_values_are_read_as_pymongo_would_store_them(size, usual, given, kind, value):
    docs = [*({"v": usual} for _ in range(size - 1)), OrderedDict(v=given)]
    assert run(docs, {"$set": {"t": {"$type": "$v"}}})[-1] == {"v": value, "t": kind}
    assert run(docs, {"$group": {"_id": None, "v": {"$last": "$v"}}})[0]["v"] == value


@sizes
def test_a_defaultdict_gains_no_field(size):
    docs = [defaultdict(int, a=1) for _ in range(size)]
    assert run(docs, {"$group": {"_id": "$b", "n": {"$sum": "$a"}}}) == [{"_id": None, "n": size}]
    assert all(list(doc) == ["a"] for doc in docs)


@sizes
def test_another_object_passes_through_until_it_is_needed(size):
    thing = object()
    docs = [*({"_id": n, "v": 1} for n in range(size - 1)), {"_id": "last", "v": thing}]
    assert run(docs, {"$set": {"w": "$v"}})[-1]["w"] is thing
    assert len(run(docs, {"$match": {"_id": {"$ne": "last"}}}, {"$sort": {"v": 1}})) == size - 1
    with pytest.raises(OperationFailure, match=r"'last'.*field 'v' holds a Python object"):
        run(docs, {"$set": {"w": {"$add": ["$v", 1]}}})


def test_now_is_one_instant_for_the_whole_run():
    before = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
    (found,) = run([{}] * 5000, {"$group": {"_id": "$$NOW"}})
    assert before <= found["_id"] <= datetime.now(UTC).replace(tzinfo=None)


def test_random_operators_vary_by_document():
    docs = [{"n": n} for n in range(4000)]
    values = [doc["r"] for doc in run(docs, {"$project": {"r": {"$rand": {}}}})]
    assert len(set(values)) == 4000 and min(values) >= 0 and max(values) < 1
    assert 800 < len(run(docs, {"$match": {"$sampleRate": 0.25, "$comment": "a quarter"}})) < 1200
    sample = {doc["n"] for doc in run(docs, {"$sample": {"size": 100}})}
    assert len(sample) == 100 and max(sample) > 2000


def test_import_leaves_optional_libraries_alone():
    heavy = ["click", "rich", "psutil", "pcre2", "quickjs", "icu", "distributed", "nats"]
    script = (
        f"import sys, aggpipe; aggpipe.aggregate; print([m for m in {heavy} if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_a_generator_may_yield_one_document_again_and_again(kind):
    def states():
        state = kind(totals={"seen": []})
        for state["n"] in range(50):
            state["totals"]["seen"].append(0)
            yield state

    found = run(
        states(), {"$sort": {"n": -1}}, {"$project": {"n": 1, "k": {"$size": "$totals.seen"}}}
    )
    assert found == [{"n": n, "k": n + 1} for n in reversed(range(50))]


def test_an_interrupted_cursor_never_looks_finished():
    def interrupted():
        yield {}
        raise KeyboardInterrupt

    cursor = aggpipe.aggregate(interrupted(), [{"$count": "n"}])
    with pytest.raises(KeyboardInterrupt):
        cursor.to_list()
    with pytest.raises(OperationFailure, match="interrupted"):
        cursor.to_list()


@sizes
def test_dates_beyond_the_years_of_datetime(size):
    docs = [{"at": DatetimeMS(-(2**60) - n)} for n in range(size)]
    found = run(docs, {"$match": {"at": {"$lt": DatetimeMS(-(2**59))}}}, {"$sort": {"at": 1}})
    assert found == docs[::-1]


FROZEN = """
import datetime, sys, aggpipe
if sys.argv[1] == "before":
    aggpipe.aggregate
from freezegun import freeze_time
days = {"$dateDiff": {"startDate": "$at", "endDate": "$$NOW", "unit": "day"}}
pipeline = [{"$group": {"_id": {"$year": "$at"}, "days": {"$max": days}}}]
with freeze_time("2020-01-11"):
    for size in 1, 100:
        docs = [{"at": datetime.datetime(2020, 1, 1)}] * size
        assert aggpipe.aggregate(docs, pipeline).to_list() == [{"_id": 2020, "days": 10}]
"""


@pytest.mark.parametrize("imported", ["before", "during"])
def test_dates_work_and_now_is_frozen_under_freezegun(imported):
    assert subprocess.run([sys.executable, "-c", FROZEN, imported]).returncode == 0


@pytest.mark.parametrize(
    "stage",
    [
        {"$match": {"n": {"$gte": 0}}},
        {"$set": {"m": {"$add": ["$n", 1]}}},
        {"$unwind": "$n"},
        {"$redact": "$$KEEP"},
        {"$lookup": {"from": "other", "localField": "n", "foreignField": "n", "as": "found"}},
        {"$unionWith": "other"},
    ],
)
def test_a_stream_gives_each_result_before_it_reads_on(stage):
    numbers = iter(range(1000))
    cursor = aggpipe.aggregate(({"n": n} for n in numbers), [stage], collections={"other": []})
    assert [next(cursor)["n"] for _ in range(3)] == [0, 1, 2]
    assert next(numbers) == 3


def test_a_limit_takes_no_more_than_it_needs():
    numbers = iter(range(1000))
    pipeline = [{"$match": {"n": {"$mod": [2, 1]}}}, {"$limit": 3}, {"$sort": {"n": -1}}]
    assert run(({"n": n} for n in numbers), *pipeline) == [{"n": 5}, {"n": 3}, {"n": 1}]
    assert next(numbers) == 6


def test_a_database_is_not_read_as_an_empty_collection():
    db = aggpipe.Database()
    db.sales.insert_one({"a": 1})
    db.totals.insert_one({"n": 9})
    for run in partial(aggpipe.aggregate, db), db.aggregate:
        with pytest.raises(aggpipe.AggregationError, match="'sales', 'totals'"):
            run([{"$count": "n"}, {"$out": "totals"}])
        assert run('db.sales.aggregate([{$count: "n"}])').to_list() == [{"n": 1}]
    assert db.totals.find_one({}, {"_id": 0}) == {"n": 9}


def test_a_collection_takes_the_options_of_aggregate():
    sales = aggpipe.Database().sales
    sales.insert_one({"_id": 1})
    union = [{"$unionWith": "more"}]
    assert sales.aggregate(union, collections={"more": [{}]}).to_list() == [{"_id": 1}, {}]
    with pytest.raises(TypeError, match="did you mean collation"):
        sales.aggregate([], colation={})
    with pytest.raises(aggpipe.AggregationError, match="maxTimeMS"):
        sales.aggregate([], maxTimeMS="x")


def test_a_second_thread_is_refused_and_ends_no_cursor():
    inside, go_on = threading.Event(), threading.Event()

    def source():
        inside.set()
        go_on.wait()
        yield from ({"i": i} for i in range(3000))

    cursor, got = aggpipe.aggregate(source(), []), []
    early = iter(cursor)
    first = threading.Thread(target=got.extend, args=[cursor])
    first.start()
    inside.wait()
    for reader in cursor, early:
        with pytest.raises(ValueError):
            next(reader)
    go_on.set()
    first.join()
    assert got == [{"i": i} for i in range(3000)]


def test_pipelines_that_look_alike_do_not_share_a_plan():
    values = [1, 1.0, True, Int64(1), "1", b"1", Binary(b"1", 5), 0.0, -0.0, np.float32(1.5)]
    for value in values * 2:
        (found,) = aggpipe.aggregate([{}], [{"$set": {"v": {"$literal": value}}}])
        assert bson.encode(found) == bson.encode({"v": 1.5 if value is values[-1] else value})
    for n in range(3):
        call = {"$function": {"body": lambda n=n: n, "args": []}}
        assert aggpipe.aggregate([{}], [{"$set": {"v": call}}]).to_list() == [{"v": n}]
