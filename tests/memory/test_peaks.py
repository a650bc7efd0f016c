"""Large and uneven values stay near the limit, or are refused before they pass it."""

import gc
import tracemalloc
from collections import deque

import pytest

import aggpipe
from tests.support.work import peak_bytes

LIMIT = 4 << 20
DISTINCT = {
    "init": set,
    "accumulate": lambda seen, text: seen.add(text) or seen,
    "accumulateArgs": ["$s"],
    "merge": set.union,
    "finalize": len,
}
RANGES = [{"$set": {f"f{n}": {"$range": [1000, {"$add": ["$_id", 5000]}]}}} for n in range(12)]


def texts(count, size):
    return ({"_id": n, "v": n * 7919 % 1009, "s": str(n).rjust(size, "y")} for n in range(count))


def start(source, pipeline, **options):
    aggpipe.aggregate(texts(2, 1), pipeline, **options).to_list()  # imports take memory too
    return aggpipe.aggregate(source, pipeline, memory_limit=LIMIT, **options)


@pytest.mark.parametrize(
    "count, size, pipeline",
    [
        (300, 100_000, [{"$densify": {"field": "_id", "range": {"step": 1, "bounds": "full"}}}]),
        (150, 200_000, [{"$sort": {"v": 1}}]),
        (8, 1, RANGES),
    ],
    ids=["$densify", "$sort", "several stages"],
)
def test_a_run_keeps_near_the_limit(count, size, pipeline):
    cursor, found = start(texts(count, size), pipeline, allow_disk_use=True), []
    assert peak_bytes(lambda: found.extend(each["_id"] for each in cursor)) < 2 * LIMIT
    assert sorted(found) == list(range(count))


@pytest.mark.parametrize(
    "source, stage, options",
    [
        (iter, {"$group": {"_id": None, "n": {"$accumulator": DISTINCT}}}, {}),
        (list, {"$sort": {"s": 1}}, {"collation": {"locale": "en"}}),
    ],
    ids=["a set as a state", "collation keys"],
)
def test_what_only_a_stage_makes_is_counted(source, stage, options):
    cursor = start(source(texts(3000, 10_000)), [stage], **options)

    def refused():
        with pytest.raises(aggpipe.MemoryLimitError):
            deque(cursor, maxlen=0)

    assert peak_bytes(refused) < 2 * LIMIT


@pytest.mark.parametrize(
    "picked",
    [{"$top": {"sortBy": {"s": 1}, "output": "$_id"}}, {"$min": {"s": "$s"}}, {"$min": "$s"}],
    ids=["a sort key", "a field of an object", "a value"],
)
def test_a_group_holds_one_batch_of_what_is_computed_for_it(picked):
    documents = [{"_id": n, "s": "y" * 10_000} for n in range(3000)]
    longer = {"$set": {"s": {"$concat": ["$s", {"$toString": "$_id"}]}}}
    cursor = start(documents, [longer, {"$group": {"_id": None, "picked": picked}}])
    gc.disable()  # which would hide a batch that only a cycle keeps
    try:
        assert peak_bytes(cursor.to_list) < LIMIT
    finally:
        gc.enable()


def test_queries_do_not_grow_a_stored_collection_without_bound():
    c = aggpipe.Database().c
    tracemalloc.start()
    try:
        c.insert_many([{"_id": n, "likes": {f"u{n % 200}": True}} for n in range(2000)])
        data = tracemalloc.get_traced_memory()[0]
        assert all(c.count_documents({f"likes.u{user}": True}) == 10 for user in range(200))
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 3 * data
    finally:
        tracemalloc.stop()


def test_spilling_keeps_the_order_of_fields():
    def documents():
        return ({"_id": n, "a": 1, "b": "x" * 900, "k": -n} for n in range(3000))

    stages = [{"$set": {"x": 1}}, {"$unset": "a"}, {"$sort": {"k": 1}}, {"$set": {"a": 2}}]
    spilled = aggpipe.aggregate(documents(), stages, memory_limit="1MB", allow_disk_use=True)
    held = aggpipe.aggregate(list(documents()), stages)
    assert {tuple(each) for each in spilled} == {tuple(each) for each in held}
