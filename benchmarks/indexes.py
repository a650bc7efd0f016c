"""Whether indexed calls stay flat as a stored collection grows, and indexes slow no large pipeline.

python -m benchmarks.indexes [DOCUMENTS]
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial

import pymongo
from pymongo.client_session import ClientSession

import aggpipe
from aggpipe.testing import Server
from benchmarks.timing import microseconds, report
from benchmarks.workloads import Doc

SMALL, GROWTH_BOUND, SLOWING_BOUND = 1_000, 1.5, 1.1
LOOPS = 4_000, 40_000

Call = Callable[[aggpipe.Collection, int], object]

JOIN = {"$lookup": {"from": "events", "localField": "k", "foreignField": "k", "as": "same"}}
LOOK_UPS: dict[str, Call] = {
    "equality": lambda c, n: c.find_one({"k": n}),
    "`$in`": lambda c, n: c.find({"k": {"$in": [n, n // 2, n // 3]}}).to_list(),
    "range": lambda c, n: c.find({"k": {"$gte": n, "$lt": n + 5}}).to_list(),
    "multikey": lambda c, n: c.find_one({"tags": f"t{n}"}),
    "compound, with a sort": lambda c, n: c.find_one({"team": n % 9}, sort={"at": -1}),
    "update": lambda c, n: c.update_one({"k": n}, {"$inc": {"at": 1}}).modified_count,
}
HOT_LOOPS: dict[str, Call] = {
    "upserts": lambda c, n: c.update_one({"k": -1 - n}, {"$inc": {"n": 1}}, upsert=True).did_upsert,
    "queue pops": lambda c, n: c.find_one_and_delete({"team": n % 9}, sort={"at": -1}),
    "`$push`es": lambda c, n: (
        c.update_one({"_id": 0}, {"$push": {"tags": f"new{n}"}}).modified_count
    ),
}
TOTAL = {"$group": {"_id": "$team", "total": {"$sum": "$at"}}}
PIPELINES: dict[str, list[Doc]] = {
    "most documents, grouped": [{"$match": {"k": {"$gt": 10}}}, TOTAL],
    "a ninth of them, grouped": [{"$match": {"team": 3}}, TOTAL],
    "a top-k by another field": [
        {"$match": {"k": {"$gt": 10}}},
        {"$sort": {"at": 1}},
        {"$limit": 3},
    ],
    "a join of all to all": [JOIN, {"$unwind": "$same"}, {"$count": "n"}],
}


def events(count: int, indexed: bool = True) -> aggpipe.Collection:
    collection = aggpipe.Database().events
    for keys in ("k", "tags", [("team", 1), ("at", -1)]) if indexed else ():
        collection.create_index(keys)
    collection.insert_many(
        {"_id": n, "k": n * 7919 % count, "team": n % 9, "at": n, "tags": [f"t{n}", "all"]}
        for n in range(count)
    )
    return collection


def cpu_seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def look_ups(small: aggpipe.Collection, large: aggpipe.Collection, count: int) -> None:
    turns = iter(range(sys.maxsize))

    def anywhere(call: Call, collection: aggpipe.Collection, size: int, _: int) -> None:
        assert call(collection, next(turns) * 104_729 % size)  # so no key stays in the CPU's cache

    for name, call in LOOK_UPS.items():
        few, many = microseconds(
            [partial(anywhere, call, *each) for each in ((small, SMALL), (large, count))]
        )
        what = f"{name}, {few:.0f} µs among {SMALL:,} and {many:.0f} µs among {count:,}"
        report(what, many / few, GROWTH_BOUND)


def hot_loops() -> None:
    def each(call: Call, count: int) -> float:
        collection, start = events(count), time.process_time()
        assert all(call(collection, n) for n in range(count))
        return (time.process_time() - start) / count * 1e6

    for name, call in HOT_LOOPS.items():
        few, many = (min(each(call, count) for _ in range(2)) for count in LOOPS)
        what = f"{name}, {few:.0f} µs each of {LOOPS[0]:,} and {many:.0f} µs each of {LOOPS[1]:,}"
        report(what, many / few, GROWTH_BOUND)


def transactions() -> None:
    """Through the wire, since only the test server has transactions."""
    with Server() as server, pymongo.MongoClient(server.uri) as client:
        collection = client.app.events
        collection.create_index("k")
        collection.insert_many({"k": n} for n in range(LOOPS[1]))

        def read(session: ClientSession | None, n: int) -> None:
            assert collection.find_one({"k": n * 787}, session=session)

        with client.start_session() as session, session.start_transaction():
            collection.insert_one({"k": -1}, session=session)
            outside, inside = microseconds([partial(read, None), partial(read, session)])
    what = (
        f"a look-up, {outside:.0f} µs alone and {inside:.0f} µs in a transaction that has written"
    )
    report(what, inside / outside, GROWTH_BOUND)


def pipelines(indexed: aggpipe.Collection, plain: aggpipe.Collection) -> None:
    def milliseconds(stages: list[Doc]) -> list[float]:
        jobs = [lambda c=c: c.aggregate(stages).to_list() for c in (indexed, plain)]
        assert sorted(map(repr, jobs[0]())) == sorted(map(repr, jobs[1]()))
        return [min(times) * 1e3 for times in zip(*([*map(cpu_seconds, jobs)] for _ in range(4)))]

    for name, stages in PIPELINES.items():
        by_index, without = milliseconds(stages)
        what = f"{name}, {by_index:.1f} ms with indexes and {without:.1f} ms without"
        report(what, by_index / without, SLOWING_BOUND)
    by_index, without = milliseconds([{"$limit": 10}, JOIN])
    print(f"a join from ten documents: {by_index:.1f} ms with indexes and {without:.0f} ms without")


def main(count: int = 1_000_000) -> None:
    hot_loops()
    transactions()
    large = events(count)
    pipelines(large, events(count, indexed=False))
    look_ups(events(SMALL), large, count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
