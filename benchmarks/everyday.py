"""Everyday jobs at three sizes: CPU time over the loop's, for aggpipe, Polars and mongomock.

python -m benchmarks.everyday [--documents 200 5000 100000] [--suite tickets] [--no-peers]
python -m benchmarks.everyday --chart docs/speed.svg
"""

import argparse

from benchmarks import chart
from benchmarks.beside_loop import Ratios, Suite, means, measure
from benchmarks.course_jobs import COURSE_JOBS, COURSES, enrolments
from benchmarks.everyday_jobs import CUSTOMERS, EVERYDAY_JOBS, orders
from benchmarks.everyday_polars import in_polars
from benchmarks.listing_jobs import BROKERS, LISTING_JOBS, listings
from benchmarks.ticket_jobs import AGENTS, TICKET_JOBS, tickets
from benchmarks.timing import report
from benchmarks.trip_jobs import TRIP_JOBS, VANS, trips

SUITES = {
    "orders": Suite(EVERYDAY_JOBS, orders, {"customers": CUSTOMERS}, in_polars),
    "tickets": Suite(TICKET_JOBS, tickets, {"agents": AGENTS}),
    "trips": Suite(TRIP_JOBS, trips, {"vans": VANS}),
    "courses": Suite(COURSE_JOBS, enrolments, {"courses": COURSES}),
    "listings": Suite(LISTING_JOBS, listings, {"brokers": BROKERS}),
}
BOUNDS = {
    200: {"list": 2.5, "stored": 2.5},
    5000: {"list": 1.4, "stored": 0.9},
    100_000: {"list": 1.3, "stored": 0.5},
}
FRESH_MARGIN = 1.25  # for the suites other than orders


def report_size(count: int, rows: list[Ratios], fresh: bool) -> None:
    for way, bound in BOUNDS.get(count, {}).items():
        report(f"{count:,} documents, {way}", means(rows)[way], bound * FRESH_MARGIN**fresh)
    if count >= 5000 and not fresh:
        slowest = max(row[way] for row in rows for way in ("list", "stored"))
        report(f"{count:,} documents, the slowest job", slowest, 2.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, nargs="+", default=list(BOUNDS))
    parser.add_argument("--suite", choices=SUITES, default="orders")
    parser.add_argument("--no-peers", action="store_true", help="leave out Polars and mongomock")
    parser.add_argument("--chart", metavar="FILE", help="draw the means, as .svg or .png")
    arguments = parser.parse_args()
    suite, peers = SUITES[arguments.suite], not arguments.no_peers
    results = {count: measure(suite, count, peers) for count in arguments.documents}
    for count, rows in results.items():
        report_size(count, rows, fresh=arguments.suite != "orders")
    if arguments.chart:
        chart.draw(results, arguments.chart)


if __name__ == "__main__":
    main()
