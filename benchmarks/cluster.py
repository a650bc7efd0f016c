"""Groupings over a large .bson file: two worker processes against one process.

python -m benchmarks.cluster [DOCUMENTS]
"""

from __future__ import annotations

import math
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import aggpipe
from aggpipe.cluster import local_cluster
from benchmarks.files import DISTINCT, contents, write
from benchmarks.workloads import WORKLOADS

TARGET = 1.6
WORKERS = 2
ROUNDS = 3
JOBS = ("totals_by_store", "pricing_summary")


class Timed(NamedTuple):
    seconds: float
    cpu_seconds: float  # of the client, the scheduler and the workers together
    results: list[dict[str, Any]]


def cpu_seconds() -> float:
    workers = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return time.process_time() + workers


def timed(path: Path, job: str, cluster: object) -> Timed:
    start, cpu = time.perf_counter(), cpu_seconds()
    results = aggpipe.aggregate(path, WORKLOADS[job].pipeline, cluster=cluster).to_list()
    return Timed(time.perf_counter() - start, cpu_seconds() - cpu, results)


def check(one: Timed, many: Timed) -> None:
    for ours, theirs in zip(one.results, many.results, strict=True):
        for a, b in zip(ours.values(), theirs.values(), strict=True):
            assert math.isclose(a, b, rel_tol=1e-12) if type(a) is float else a == b, (a, b)


def main(count: int = 2_000_000) -> None:
    copies = max(1, count // DISTINCT)
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "sales.bson"), contents()[".bson"], copies)
        print(
            f"{copies * DISTINCT:,} documents, {path.stat().st_size / 2**20:.0f} MB; "
            f"best elapsed time of {ROUNDS}; target {TARGET}x or more"
        )
        start = time.perf_counter()
        with local_cluster(WORKERS) as client:
            print(f"starting {WORKERS} workers, not counted: {time.perf_counter() - start:.1f} s")
            for job in JOBS:
                rounds = [(timed(path, job, None), timed(path, job, client)) for _ in range(ROUNDS)]
                one, many = (min(side, key=lambda run: run.seconds) for side in zip(*rounds))
                check(one, many)
                print(
                    f"{job:17}one process {one.seconds:.2f} s, {WORKERS} workers "
                    f"{many.seconds:.2f} s: {one.seconds / many.seconds:.2f}x, "
                    f"for {many.cpu_seconds / one.cpu_seconds:.2f} times the CPU time"
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
