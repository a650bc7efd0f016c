"""Ten reporting jobs: CPU time over the plain loop's, for aggpipe, Polars and mongomock.

python -m benchmarks.speed [--documents 1000000] [--no-peers]
"""

import argparse
from functools import partial

from benchmarks import with_polars
from benchmarks.beside_loop import Suite, means, measure
from benchmarks.timing import Jobs, report
from benchmarks.workloads import PRODUCTS, WORKLOADS, Doc, sales


def in_polars(name: str, docs: list[Doc]) -> Jobs:
    ready = with_polars.frame(docs, with_polars.JOBS[name][0])
    return {
        "Polars list": partial(with_polars.on_list, name, docs),
        "Polars frame": partial(with_polars.on_frame, name, ready),
    }


SALES = Suite(WORKLOADS, sales, {"products": PRODUCTS}, in_polars)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=1_000_000)
    parser.add_argument("--no-peers", action="store_true", help="leave out Polars and mongomock")
    arguments = parser.parse_args()
    rows = measure(SALES, arguments.documents, peers=not arguments.no_peers)
    overall = means(rows)
    report("list", overall["list"], 1.1)
    report("stored", overall["stored"], 0.08)
    report("list, the slowest job", max(row["list"] for row in rows), 2.5)
    if not arguments.no_peers:
        report("list, over Polars from a list", overall["list"] / overall["Polars list"], 1)


if __name__ == "__main__":
    main()
