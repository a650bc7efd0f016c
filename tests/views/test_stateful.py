"""Random writes and refreshes always leave a view equal to a run from scratch."""

import math
import uuid
from collections import defaultdict
from contextlib import contextmanager, nullcontext

import pytest
from bson import Decimal128, Int64
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import aggpipe
from tests.views.comparing import assert_fresh, assert_same, from_scratch

TOTALS = [
    {"$match": {"kind": {"$ne": "hidden"}}},
    {
        "$group": {
            "_id": {"kind": "$kind"},
            "n": {"$count": {}},
            "sum": {"$sum": "$x"},
            "mean": {"$avg": "$x"},
            "spread_near": {"$stdDevPop": "$y"},
            "sample_near": {"$stdDevSamp": "$y"},
        }
    },
]
PICKS = [
    {"$unwind": "$tags"},
    {
        "$group": {
            "_id": "$tags",
            "least": {"$min": "$x"},
            "most": {"$max": "$x"},
            "first": {"$first": "$x"},
            "last": {"$last": "$y"},
            "all": {"$push": "$y"},
            "y_set": {"$addToSet": "$y"},
            "two": {"$maxN": {"input": "$y", "n": 2}},
            "best": {"$topN": {"output": "$_id", "sortBy": {"y": -1, "_id": 1}, "n": 2}},
            "merged": {"$mergeObjects": {"y": "$y", "kind": "$kind"}},
            "median": {"$median": {"input": "$y", "method": "approximate"}},
        }
    },
    {"$match": {"all.1": {"$exists": True}}},
    {"$set": {"size": {"$size": "$all"}}},
]
RANKING = [
    {"$sort": {"y": -1, "_id": 1}},
    {"$group": {"_id": "$tags", "leader": {"$first": "$_id"}, "n": {"$sum": 1}}},
    {"$project": {"_id": "$leader", "n": 1}},
    {"$sort": {"n": -1, "_id": 1}},
    {"$limit": 3},
]
SHOWN = [{"$match": {"kind": {"$ne": "hidden"}}}, {"$set": {"size": {"$size": "$tags"}}}]
REPEATED = [{"$unwind": "$tags"}, {"$project": {"_id": 0, "tags": 1, "y": 1}}]
PIPELINES = {
    "totals": TOTALS,
    "picks": PICKS,
    "ranking": RANKING,
    "shown": SHOWN,
    "repeated": REPEATED,
}


def tag_pairs(post):
    for tag in post.get("tags", ()):
        yield tag, [post["_id"]]


def joined(tag, lists):
    return [item for items in lists for item in items]


NUMBERS = [1, 2**31 - 1, -3, Int64(5), Int64(2**62), 0.5, 1.0, math.inf, -math.inf, math.nan]
STEPS = settings(stateful_step_count=20, phases=["generate"])  # shrinking takes minutes
IDS = st.integers(0, 24)
FIELDS = st.fixed_dictionaries(
    {"tags": st.lists(st.sampled_from("abc"), max_size=3)},
    optional={
        "kind": st.sampled_from([1, 1.0, True, "hidden", None, [1], {"a": 1}]),
        "x": st.sampled_from([*NUMBERS, Decimal128("2.50"), Decimal128("1"), "text", None]),
        "y": st.sampled_from([0, 1, 7, 2.5, -40, 1000]),
    },
)


class Writes(RuleBasedStateMachine):
    def __init__(self, database, in_transaction):
        super().__init__()
        self.database, self.source, self.in_transaction = database, database.posts, in_transaction

    @initialize(documents=st.dictionaries(IDS, FIELDS, min_size=6))
    def start(self, documents):
        self.insert(documents)
        self.refresh(memory_limit="4KB")

    @rule(documents=st.dictionaries(IDS, FIELDS, min_size=1))
    def insert(self, documents):
        known = set(self.source.distinct("_id"))
        if new := [{"_id": id, **fields} for id, fields in documents.items() if id not in known]:
            self.source.insert_many(new)

    @rule(id=IDS, fields=FIELDS)
    def replace(self, id, fields):
        self.source.replace_one({"_id": id}, fields, upsert=True)

    @rule(low=IDS, count=st.integers(1, 12), fields=FIELDS)
    def update(self, low, count, fields):
        with self.in_transaction() as options:
            span = {"_id": {"$gte": low, "$lt": low + count}}
            self.source.update_many(span, {"$set": fields}, **options)

    @rule(low=IDS, count=st.integers(1, 12))
    def delete(self, low, count):
        self.source.delete_many({"_id": {"$gte": low, "$lt": low + count}})

    @rule(memory_limit=st.sampled_from(["4KB", None]))
    def refresh(self, memory_limit):
        """Each time with new objects, as from cron."""
        options = {"memory_limit": memory_limit, "allow_disk_use": True}
        is_new = "totals" not in self.database.list_collection_names()
        for name, pipeline in PIPELINES.items():
            report = aggpipe.View(self.source, pipeline, into=name, **options).refresh()
            assert is_new or not report.rebuilt
            assert_fresh(self.source, pipeline, name)
        view = aggpipe.View.map_reduce(self.source, tag_pairs, joined, into="tags", **options)
        assert is_new == bool(view.refresh().rebuilt)
        posts = defaultdict(list)
        for post in from_scratch(self.source, []):
            for tag in post["tags"]:
                posts[tag].append(post["_id"])
        assert_same(self.database.tags.find(), [{"_id": k, "value": v} for k, v in posts.items()])

    def teardown(self):
        if self.source.find_one():
            self.refresh(None)


@pytest.mark.usefixtures("small_limits")
def test_in_memory():
    def machine():
        return Writes(aggpipe.Database(), lambda: nullcontext({}))

    run_state_machine_as_test(machine, settings=settings(STEPS, max_examples=15))


def run_through(mongo_client, steps):
    @contextmanager
    def in_transaction():
        with mongo_client.start_session() as session, session.start_transaction():
            yield {"session": session}

    names = []

    def machine():
        names.append(f"test_{uuid.uuid4().hex[:12]}")
        return Writes(mongo_client[names[-1]], in_transaction)

    try:
        chosen = settings(STEPS, max_examples=2, stateful_step_count=steps)
        run_state_machine_as_test(machine, settings=chosen)
    finally:
        for name in names:
            mongo_client.drop_database(name)


@pytest.mark.usefixtures("small_limits")
def test_on_a_replica_set(mongo_client, stride):
    run_through(mongo_client, steps=20 // stride(2))


@pytest.mark.usefixtures("small_limits")
def test_on_the_test_server(aggpipe_client):
    run_through(aggpipe_client, steps=20)
