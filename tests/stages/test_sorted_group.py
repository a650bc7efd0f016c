"""A `$sort` before `$first` and `$last` is not run, and the groups are those of a stable sort."""

import random
from collections import deque

import pytest

import aggpipe
from aggpipe.runtime.config import Tuning
from tests.support.work import peak_bytes

PICKS = {"first": {"$first": "$_id"}, "last": {"$last": "$$ROOT"}, "n": {"$sum": 1}}
PIPELINE = [{"$sort": {"at": -1, "rank": 1}}, {"$group": {"_id": "$k", **PICKS}}]


def readings(count, groups):
    """With many ties, equal keys of two types, and times that are missing."""
    rng = random.Random(count)
    for n in range(count):
        at = {"at": rng.choice([1, 2, 2.0, 2.5, None])} if rng.random() < 0.9 else {}
        yield {"_id": n, "k": rng.choice([int, float])(rng.randrange(groups)), "rank": n % 2, **at}


def by_a_loop(documents):
    groups = {}
    for each in sorted(documents, key=lambda d: (-(d.get("at") or 0), d["rank"])):
        group = groups.setdefault(each["k"], {"_id": each["k"], "first": each["_id"]})
        group.update(last=each, n=group.get("n", 0) + 1)
    return list(groups.values())


def stored(documents):
    (collection := aggpipe.Database().c).insert_many(documents)
    return collection


@pytest.mark.parametrize("source", [list, iter, stored])
@pytest.mark.parametrize(
    "count, groups, options",
    [
        (9, 2, {}),
        (5000, 7, {}),
        (300, 40, {"tuning": Tuning(few_rows=0, list_rows=0, batch_rows=7, column_rows=20)}),
        (3000, 1000, {"memory_limit": "200KB", "allow_disk_use": True}),
    ],
    ids=["few", "many", "small batches", "spilled"],
)
def test_the_groups_and_their_order(source, count, groups, options):
    documents = list(readings(count, groups))
    assert "no sort" in aggpipe.explain(source(documents), PIPELINE)
    found = aggpipe.aggregate(source(documents), PIPELINE, **options).to_list()
    assert repr(found) == repr(by_a_loop(documents))


def test_only_the_picked_documents_are_held():
    documents = (each | {"text": f"{each['_id']:02000}"} for each in readings(5000, 3))
    cursor = aggpipe.aggregate(documents, PIPELINE, memory_limit="2MB")
    assert peak_bytes(lambda: deque(cursor, maxlen=0)) < 2 << 20


def test_an_accumulator_that_needs_the_order_keeps_the_sort():
    pipeline = [PIPELINE[0], {"$group": {"_id": 0, "all": {"$push": "$at"}, **PICKS}}]
    assert "no sort" not in aggpipe.explain([], pipeline)
