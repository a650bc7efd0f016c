"""A grouping over large .bson files: two worker processes against one process.

The client alone follows the documents' lengths to cut a file, which weighs most if they are small.

python -m benchmarks.cluster [MEGABYTES]
"""

from __future__ import annotations

import math
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import bson
import psutil

import aggpipe
from aggpipe.cluster import local_cluster
from benchmarks.workloads import WORKLOADS, sales

BOUND = 1.6
WORKERS = 2
ROUNDS = 3
DISTINCT = 10_000
PIPELINE = WORKLOADS["totals_by_store"].pipeline


class Timed(NamedTuple):
    seconds: float
    cpu_seconds: float  # of the client, the scheduler and the workers together
    results: list[dict[str, Any]]


def cpu_seconds() -> float:
    workers = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return time.process_time() + workers


def timed(path: Path, cluster: object) -> Timed:
    start, cpu = time.perf_counter(), cpu_seconds()
    results = aggpipe.aggregate(path, PIPELINE, cluster=cluster).to_list()
    return Timed(time.perf_counter() - start, cpu_seconds() - cpu, results)


def check(one: Timed, many: Timed) -> None:
    for ours, theirs in zip(one.results, many.results, strict=True):
        for a, b in zip(ours.values(), theirs.values(), strict=True):
            assert math.isclose(a, b, rel_tol=1e-12) if type(a) is float else a == b, (a, b)


def samples() -> list[list[dict[str, Any]]]:
    """Plain sales, and sales that each list five items."""
    plain = sales(DISTINCT)
    items = [{name: sale[name] for name in ("product", "qty", "price", "tags")} for sale in plain]
    return [plain, [sale | {"items": items[n : n + 5]} for n, sale in enumerate(plain)]]


def main(megabytes: int = 600) -> None:
    print(f"{megabytes} MB; best elapsed time of {ROUNDS}; bound {BOUND}x or more")
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, local_cluster(WORKERS) as client:
        print(f"starting {WORKERS} workers, not counted: {time.perf_counter() - start:.1f} s")
        for data in [b"".join(map(bson.encode, documents)) for documents in samples()]:
            with (path := Path(folder, "sales.bson")).open("wb") as file:
                file.writelines([data] * max(1, (megabytes << 20) // len(data)))
                os.fsync(file.fileno())  # or the system would write it out during the timings
            rounds = [(timed(path, None), timed(path, client)) for _ in range(ROUNDS)]
            one, many = (min(side, key=lambda run: run.seconds) for side in zip(*rounds))
            check(one, many)
            print(
                f"{len(data) // DISTINCT}-byte documents: one process {one.seconds:.2f} s, "
                f"{WORKERS} workers {many.seconds:.2f} s: {one.seconds / many.seconds:.2f}x, "
                f"for {many.cpu_seconds / one.cpu_seconds:.2f} times the CPU time"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
