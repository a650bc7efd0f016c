"""Groupings over a Polars frame and a Parquet file, in CPU time over that of Polars itself.

python -m benchmarks.tables [ROWS]
"""

from __future__ import annotations

import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

import aggpipe
from benchmarks.formats import least
from benchmarks.groupings import ROUNDS, check
from benchmarks.timing import report
from benchmarks.with_polars import JOBS
from benchmarks.workloads import WORKLOADS, Doc, sales

BOUND = 3.0
GROUPINGS = [
    "totals_by_store",
    "pricing_summary",
    "filtered_sum",
    "tag_counts",
    "monthly_totals",
    "best_customers",
]


def by_polars(job: str, table: Callable[[], pl.LazyFrame]) -> list[Doc]:
    rows = table().with_columns(customer_id=pl.col("customer").struct["id"])
    return JOBS[job][1](rows).collect().to_dicts()


def by_aggpipe(job: str, source: object) -> list[Doc]:
    return aggpipe.aggregate(source, WORKLOADS[job].pipeline).to_list()


def compare(name: str, source: object, table: Callable[[], pl.LazyFrame], rows: int) -> None:
    ratios = []
    for job in GROUPINGS:
        runs = {"ours": partial(by_aggpipe, job, source), "theirs": partial(by_polars, job, table)}
        check(runs["ours"](), runs["theirs"]())
        ours, theirs = (seconds / rows * 1e9 for seconds in least(runs).values())
        report(f"{name}, {job}, {ours:.0f} ns a row to {theirs:.0f}", ours / theirs, BOUND)
        ratios.append(ours / theirs)
    report(f"{name}, geometric mean", statistics.geometric_mean(ratios), BOUND)


def main(count: int = 1_000_000) -> None:
    print(f"{count:,} rows; best CPU time of {ROUNDS}, over all threads")
    frame = pl.DataFrame(sales(count)).rechunk()
    compare("a frame", frame, frame.lazy, count)
    with tempfile.TemporaryDirectory() as folder:
        frame.write_parquet(path := Path(folder) / "sales.parquet")
        compare("Parquet", path, partial(pl.scan_parquet, path), count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
