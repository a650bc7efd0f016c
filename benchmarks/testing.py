"""What the test server costs for each test, and whether look-ups by key stay fast as data grows.

python -m benchmarks.testing [DOCUMENTS]
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from pymongo.collection import Collection

from aggpipe.testing.backends import InMemory

FIRST_BOUND_MS, FRESH_BOUND_MS, GROWTH_BOUND = 100, 5, 1.5
SMALL = 1_000
ROUNDS = 300

# All that the first test of a suite waits for. Only pymongo is loaded before, as in any such suite.
FIRST = """
import time, pymongo
marks = [time.perf_counter()]
import numpy
marks.append(time.perf_counter())
from aggpipe.testing.backends import InMemory
marks.append(time.perf_counter())
backend = InMemory()
with backend.for_one_test():
    things = backend.client()[backend.database_name()].things
    things.insert_one({"_id": 1})
    assert things.find().to_list() == [{"_id": 1}]
marks.append(time.perf_counter())
print(*((end - start) * 1e3 for start, end in zip(marks, marks[1:])))
backend.close()
"""
FIRST_STEPS = "importing numpy", "importing aggpipe", "starting, connecting, an insert and a find"

OPERATIONS: dict[str, Callable[[Collection[Any], int], bool]] = {
    "find_one by _id": lambda c, n: c.find_one({"_id": n}) is not None,
    "find_one by a unique key": lambda c, n: c.find_one({"email": f"user{n}"}) is not None,
    "update_one by _id": lambda c, n: bool(
        c.update_one({"_id": n}, {"$inc": {"visits": 1}}).modified_count
    ),
    "update_one by a unique key": lambda c, n: bool(
        c.update_one({"email": f"user{n}"}, {"$inc": {"visits": 1}}).modified_count
    ),
}


def first_database() -> None:
    """In new processes, with bytecode compiled beforehand, as an installation leaves it."""
    with tempfile.TemporaryDirectory() as bytecode:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", FIRST]
        _, *runs = (subprocess.check_output(command, env=environment).split() for _ in range(6))
    steps = [statistics.median(map(float, column)) for column in zip(*runs)]
    print(f"first database, with imports: {sum(steps):.0f} ms (bound {FIRST_BOUND_MS})")
    for name, milliseconds in zip(FIRST_STEPS, steps):
        print(f"  {name}: {milliseconds:.0f} ms")


def fresh_databases(backend: InMemory) -> None:
    """What the fixtures do, each time after a test that left 100 documents."""
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        with backend.for_one_test():
            database = backend.client()[backend.database_name()]
            assert database.client.list_database_names() == []
            times.append((time.perf_counter() - started) * 1e3)
            database.things.insert_many({"n": n} for n in range(100))
    median = statistics.median(times)
    print(f"each later database: {median:.2f} ms (bound {FRESH_BOUND_MS})")


def growth(backend: InMemory, large: int) -> None:
    collections = {size: backend.client().growth[f"of{size}"] for size in (SMALL, large)}
    for size, users in collections.items():
        users.create_index("email", unique=True)
        users.insert_many({"_id": n, "email": f"user{n}", "visits": 0} for n in range(size))
    for name, operation in OPERATIONS.items():
        times: dict[int, list[float]] = {size: [] for size in collections}
        for number in range(ROUNDS):
            for size, users in collections.items():
                started = time.perf_counter()
                assert operation(users, number * size // ROUNDS)
                times[size].append((time.perf_counter() - started) * 1e3)
        few, many = (statistics.median(times[size]) for size in (SMALL, large))
        sizes = f"{few:.2f} ms among {SMALL:,} and {many:.2f} ms among {large:,}"
        print(f"{name}: {sizes}, ratio {many / few:.2f} (bound {GROWTH_BOUND})")


def main(large: int = 1_000_000) -> None:
    first_database()
    with closing(InMemory()) as backend:
        fresh_databases(backend)
        growth(backend, large)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
