"""What chunks know of their documents, and taking from the front without rebuilding them."""

import random

import bson
import pytest

import aggpipe
from aggpipe.store.chunks import CHUNK_ROWS, Chunk


def test_a_chunk_knows_its_total_after_any_writes():
    rng, chunk, model = random.Random(0), Chunk(), {}
    for _ in range(3000):
        row, size = rng.randrange(12), rng.choice([0, 0, 5, 6, 7, 99])
        model[row] = size
        chunk.set(row, {"size": size} if size else None, size)
        if rng.random() < 0.5:
            rows, batch, total = chunk.frozen()
            assert rows == sorted(row for row in model if model[row])
            assert batch.raw() == [{"size": model[row]} for row in rows]
            assert total == sum(model.values())


def test_sizes_follow_a_collection_across_chunks():
    c = (db := aggpipe.Database()).c
    c.insert_one({"_id": -1, "s": "x" * 999})
    c.insert_many({"_id": n, "s": "é" * (n % 7)} for n in range(CHUNK_ROWS + 9))
    c.update_one({"_id": CHUNK_ROWS}, {"$set": {"l": [1.5] * 99}})
    c.delete_one({})
    chunks = db._storage.tables["c"].snapshot()
    assert [len(chunk.rows) for chunk in chunks] == [CHUNK_ROWS - 1, 10]
    for chunk in chunks:
        assert chunk.total_bytes == sum(len(bson.encode(each)) for each in chunk.batch.raw())


def peek_and_delete(c):
    c.delete_one({"_id": (found := c.find_one({"ready": True}))["_id"]})
    return found


def count_and_delete(c):
    assert c.count_documents({"ready": True}, limit=1) == 1
    return c.find_one_and_delete({"ready": True})


@pytest.mark.parametrize("take", [peek_and_delete, count_and_delete])
def test_taking_from_a_queue_copies_no_chunk(take, monkeypatch):
    c = aggpipe.Database().c
    c.insert_many({"_id": n, "ready": n > 0} for n in range(2000))
    monkeypatch.delattr(Chunk, "frozen")
    assert [take(c)["_id"] for _ in range(1200)] == list(range(1, 1201))
    assert [c.delete_one({}).deleted_count, c.find_one()["_id"]] == [1, 1201]


@pytest.mark.parametrize(("skip", "limit"), [(0, 1), (2, 3), (0, 16), (0, 17), (40, 1)])
def test_a_limit_finds_the_first_matches_wherever_they_are(skip, limit):
    c = aggpipe.Database().c
    c.insert_many({"_id": n} for n in range(1000))
    for query, ids in [
        ({"_id": {"$mod": [2, 1]}}, range(1, 1000, 2)),
        ({"_id": {"$gte": 30}}, range(30, 1000)),
        ({"$expr": {"$lt": ["$_id", "$$NOW"]}}, range(1000)),
    ]:
        expected = list(ids[skip : skip + limit])
        assert [d["_id"] for d in c.find(query, skip=skip, limit=limit)] == expected
        last = c.find(query, sort={"$natural": -1}, skip=skip, limit=limit)
        assert [d["_id"] for d in last] == list(ids[::-1][skip : skip + limit])
