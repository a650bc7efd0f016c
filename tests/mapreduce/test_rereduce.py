"""A reduce function that cannot take its own result is right or refused, at any size."""

import math
import random
import statistics
from datetime import datetime

import pytest
from bson import ObjectId

import aggpipe
from aggpipe import AggregationError, MemoryLimitError, View, map_reduce
from aggpipe.runtime.config import Tuning

NUMBERS = [{"_id": n, "k": n % 3, "n": n * 37 % 101} for n in range(6000)]
IN_STEPS = {"memory_limit": "1MB", "tuning": Tuning(batch_rows=100)}
CAUSE = "another answer when its own result is among its values"

UNFIT = {
    "count": len,
    "mean": statistics.fmean,
    "median": statistics.median_high,
    "distinct": lambda values: len(set(values)),
    "squares": lambda values: sum(value * value for value in values),
    "threshold": lambda values: len(values) > 100,
    "another shape": lambda values: {"total": sum(values)},
    "first and others": lambda values: values[0] + len(values) - 1,
}


def pairs(document):
    yield document["k"], document["n"]


def by_key(rows):
    return {row["_id"]: row["value"] for row in rows}


def in_one_call(function, documents, map=pairs):
    runs = {}
    for key, value in (pair for document in documents for pair in map(document)):
        runs.setdefault(key, []).append(value)
    return {key: function(values) for key, values in runs.items()}


def test_a_large_count():
    job = map_reduce([{}] * 600_000, lambda _: [("k", 1)], lambda key, values: len(values))
    assert job.results == [{"_id": "k", "value": 600_000}]


@pytest.mark.parametrize("name", UNFIT)
def test_values_are_held_for_one_call(name):
    job = map_reduce(NUMBERS, pairs, lambda _, values: UNFIT[name](values), **IN_STEPS)
    assert by_key(job.results) == in_one_call(UNFIT[name], NUMBERS)


def test_in_javascript():
    counting = "function (key, values) { return {n: values.length, at: new Date()} }"
    job = map_reduce(NUMBERS, "emit(this.k, {at: 1.7e12})", counting, memory_limit="8MB")
    assert [row["value"]["n"] for row in job.results] == [2000] * 3


def test_one_key_among_many_that_is_counted():
    def reduce(key, values):
        return len(values) if key == 77 else sum(values)

    documents = [{"k": n // 5 % 400, "n": 2} for n in range(6000)]
    found = by_key(map_reduce(documents, pairs, reduce, **IN_STEPS).results)
    assert found == dict.fromkeys(range(400), 30) | {77: 15}


def test_held_values_spill():
    documents = [{"k": n * 7 % 3000, "n": n} for n in range(15_000)]
    options = {"memory_limit": "300KB", "allow_disk_use": True}
    job = map_reduce(documents, pairs, lambda _, values: statistics.fmean(values), **options)
    assert by_key(job.results) == in_one_call(statistics.fmean, documents)


@pytest.mark.parametrize("disk", [False, True])
def test_values_that_do_not_fit_are_refused(disk):
    documents = ({"k": n % 2, "n": str(n) * 50} for n in range(50_000))
    with pytest.raises(MemoryLimitError, match=CAUSE):
        map_reduce(documents, pairs, lambda _, v: len(v), allow_disk_use=disk, **IN_STEPS)


def test_a_fault_that_shows_late_is_refused():
    documents = [{"k": "steady", "n": 1 + n // 3000} for n in range(4000)]
    with pytest.raises(AggregationError, match=f"{CAUSE}, and key 'steady'"):
        map_reduce(documents, pairs, lambda _, values: statistics.fmean(values), **IN_STEPS)


@pytest.mark.parametrize("name", UNFIT)
def test_in_a_view(name):
    (source := aggpipe.Database().numbers).insert_many(NUMBERS[:1500])
    view = View.map_reduce(source, pairs, lambda _, values: UNFIT[name](values), into="out")
    for _ in range(2):
        view.refresh()
        assert by_key(source.database.out.find()) == in_one_call(UNFIT[name], source.find())
        source.delete_many({"n": {"$lt": 9}})


class Tally:
    def __init__(self, count):
        self.count = count


def added_in_place(tallies):
    for other in tallies[1:]:
        tallies[0].count += other.count
    return tallies[0]


def each_once(lists):
    joined = [item for items in lists for item in items]
    assert len(set(joined)) == len(joined)
    return joined[-5:]


@pytest.mark.parametrize(
    ("value", "function", "result"),
    [
        (lambda n: [1e16, 0.1, -1e16, n / 7][n % 4], math.fsum, type),
        (lambda n: math.nan, sum, repr),
        (lambda n: [f"w{n % 9}"], lambda lists: list(set().union(*lists)), sorted),
        (lambda n: {f"w{n % 9}": 1}, lambda v: {k: 1 for d in v[::-1] for k in d}, sorted),
        (lambda n: n, random.Random(1).choice, type),
        (
            lambda n: {"n": 1},
            lambda v: {"n": sum(d["n"] for d in v), "id": ObjectId(), "at": datetime.now()},
            lambda document: document["n"],
        ),
        (lambda n: Tally(1), added_in_place, lambda tally: tally.count),
        (lambda n: [n], each_once, list),
    ],
)
def test_fit_functions_are_still_reduced_in_steps(value, function, result):
    def map(document):
        yield document["k"], value(document["_id"])

    def reduce(key, values):
        lengths.append(len(values))
        return function(values)

    lengths = []
    job = map_reduce(NUMBERS, map, reduce, lambda _, v: repr(result(v)), **IN_STEPS)
    assert by_key(job.results) == in_one_call(lambda v: repr(result(function(v))), NUMBERS, map)
    assert max(lengths) < 1000
