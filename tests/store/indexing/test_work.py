"""The work of hot loops and look-ups, counted in lines, does not grow with the collection."""

import pytest

import aggpipe
from aggpipe.store import admin
from aggpipe.store.searching import Search
from aggpipe.store.source import Stored
from aggpipe.store.storage import Instance
from aggpipe.store.transactions import Transaction
from aggpipe.store.writing import Delete, Insert, insert_all, perform
from tests.support.work import lines_run

SMALL, LARGE = 2000, 12_000


def filled(size):
    c = aggpipe.Database().c
    for keys in "k", [("state", 1), ("due", -1)], "tags":
        c.create_index(keys)
    c.insert_many(
        {"_id": n, "k": n, "state": "ab"[n % 2], "due": n, "tags": [n, -n]} for n in range(size)
    )
    c.find_one(sort=[("_id", 1)])
    return c


LOOK_UP = {"$lookup": {"from": "c", "localField": "tags", "foreignField": "k", "as": "same"}}
CALLS = {
    "upsert": lambda c, n: c.update_one({"k": -n}, {"$inc": {"n": 1}}, upsert=True),
    "in": lambda c, n: c.find({"k": {"$in": [n, n + 7]}}).to_list(),
    "range": lambda c, n: c.find({"k": {"$gte": n, "$lt": n + 3}}).to_list(),
    "next page": lambda c, n: c.find({"_id": {"$gt": n}}).sort("_id").limit(3).to_list(),
    "multikey": lambda c, n: c.find_one({"tags": -n}),
    "or": lambda c, n: c.count_documents({"$or": [{"k": n}, {"tags": -n - 1}]}),
    "count": lambda c, n: c.count_documents({"state": "a"}),
    "pop": lambda c, n: c.find_one_and_delete({"state": "a"}, sort={"due": -1}),
    "claim": lambda c, n: c.find_one_and_update(
        {"state": {"$in": ["a", "b"]}}, {"$set": {"state": "c"}}, sort={"due": 1}
    ),
    "pipeline": lambda c, n: c.aggregate([{"$sort": {"k": -1}}, {"$limit": 2}]).to_list(),
    "join": lambda c, n: c.aggregate([{"$match": {"_id": n}}, LOOK_UP]).to_list(),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_indexed_call_reads_no_chunk_and_does_not_grow(name, monkeypatch):
    collections, call = [filled(SMALL), filled(LARGE)], CALLS[name]
    monkeypatch.delattr("aggpipe.store.chunks.Chunk.in_order")
    assert all(call(c, n) for c in collections for n in range(1, 40))
    small, large = (lines_run(lambda c=c: [call(c, n) for n in range(40, 50)]) for c in collections)
    assert large < 1.1 * small


def test_a_transaction_writes_and_reads_at_the_same_cost_throughout():
    instance = Instance()
    c = Stored(instance.database("d"), "c")
    admin.create_indexes(c, [{"key": {"k": 1}}])
    insert_all(c, ({"k": n} for n in range(SMALL)), ordered=True)
    draft = Stored(Transaction(instance).database("d"), "c")

    def turn():
        assert perform(Delete(draft, {}, options={"sort": {"k": 1}})).deleted
        assert perform(Delete(draft, {})).deleted
        assert perform(Insert(draft, {"k": SMALL})).inserted
        assert Search(draft, {"k": SMALL}).count()

    turn()
    first = lines_run(turn)
    for _ in range(500):
        turn()
    assert lines_run(turn) < 1.2 * first


@pytest.mark.parametrize("options", [{}, {"unique": True}])
def test_a_push_neither_copies_nor_measures_nor_indexes_the_whole_array(options, monkeypatch):
    c = (db := aggpipe.Database()).c
    c.create_index("log.items", **options)
    c.insert_one({"_id": 1, "log": {"items": list(range(500))}})
    table, arrays = db._storage.tables["c"], set()

    def push(n):
        c.update_one({"_id": 1}, {"$push": {"log.items": n}, "$inc": {"count": 1}})
        arrays.add(id(table[0]["log"]["items"]))

    for n in range(500, 510):
        push(n)
    first, held = lines_run(lambda: push(510)), table[0]
    for n in range(511, 3000):
        push(n)
    assert lines_run(lambda: push(3000)) < 1.1 * first
    assert len(arrays) <= 3  # two take turns, and a reader holds one
    assert held["log"]["items"] == list(range(511))
    assert c.find_one({"log.items": 2999})["log"]["items"] == list(range(3001))


@pytest.mark.parametrize(
    ("stages", "uses_index"),
    [
        (
            [{"$match": {"k": {"$gt": 9}}}, {"$group": {"_id": "$state", "n": {"$max": "$due"}}}],
            False,
        ),
        ([{"$match": {"k": {"$gt": 9}}}, {"$sort": {"n": 1}}], False),
        ([{"$match": {"_id": {"$gt": 9}}}, {"$count": "n"}], False),
        ([{"$sort": {"k": 1}}], False),
        ([{"$match": {"k": {"$lt": 9}}}, {"$count": "n"}], True),
        (
            [{"$match": {"k": {"$gt": 9}}}, {"$group": {"_id": "$state", "n": {"$last": "$due"}}}],
            True,
        ),
    ],
)
def test_a_large_pipeline_keeps_its_columns_unless_the_order_shows(stages, uses_index):
    assert ("by the index" in aggpipe.explain(filled(SMALL), stages)) == uses_index


@pytest.mark.parametrize("allow_disk_use", [False, True])
@pytest.mark.parametrize("count", [3, 40])
def test_a_probed_join_gives_what_a_hashed_one_does(count, allow_disk_use):
    c = filled(LARGE)
    c.insert_many([{"k": [5, 3]}, {"k": None}, {}, {"k": {"a": 1}}])
    local = [{"tags": [[3, 5], None, {"a": 1}, 7.0, [], "x"][n % 6]} for n in range(count)]
    equal = {"$match": {"$expr": {"$eq": ["$k", "$$wanted"]}, "state": {"$ne": "a"}}}
    by_variable = {"from": "c", "let": {"wanted": "$tags"}, "pipeline": [equal], "as": "equal"}
    stages = [LOOK_UP, {"$lookup": by_variable}]
    probed, hashed = (
        aggpipe.aggregate(
            local, stages, collections={"c": other}, allow_disk_use=allow_disk_use
        ).to_list()
        for other in (c, c.find().to_list())
    )
    assert probed == hashed
    uses = {row["name"]: row["accesses"]["ops"] for row in c.aggregate([{"$indexStats": {}}])}
    assert (uses["k_1"] > 0) == (count == 3 or not allow_disk_use)
