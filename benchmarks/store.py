"""What writes to a stored collection cost, and whether that stays flat as a queue grows.

python -m benchmarks.store [DOCUMENTS]
"""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable

import aggpipe
from benchmarks.workloads import Doc, sales

GROWTH = 10
ROUNDS = 3

Job = Callable[[aggpipe.Collection, list[Doc]], object]

INSERTS: dict[str, Job] = {
    "insert_many": lambda c, documents: c.insert_many(documents),
    "insert_one": lambda c, documents: [c.insert_one(document) for document in documents],
}
QUEUES: dict[str, Job] = {
    "delete_one({})": lambda c, documents: [c.delete_one({}) for _ in documents],
    "find_one_and_delete({})": lambda c, documents: [c.find_one_and_delete({}) for _ in documents],
    "find_one(), then delete_one by _id": lambda c, documents: [
        c.delete_one(c.find_one({}, ["_id"]) or {}) for _ in documents
    ],
}


def microseconds_each(job: Job, documents: list[Doc], empties: bool) -> float:
    """The CPU time for each document, in the best round."""
    times = []
    for _ in range(ROUNDS):
        collection = aggpipe.Database()["sales"]
        collection.insert_many(documents if empties else [])
        gc.collect()
        start = time.process_time()
        job(collection, documents)
        times.append(time.process_time() - start)
        assert collection.count_documents({}) == (0 if empties else len(documents))
    return min(times) / len(documents) * 1e6


def main(count: int = 30_000) -> None:
    many = sales(count)
    few = many[: count // GROWTH]
    for name, job in (INSERTS | QUEUES).items():
        small, large = (microseconds_each(job, each, name in QUEUES) for each in (few, many))
        sizes = f"{small:.1f} µs each of {len(few):,} and {large:.1f} µs each of {count:,}"
        print(f"{name}: {sizes}, ratio {large / small:.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
