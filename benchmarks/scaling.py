"""What ten times the documents cost: the ten jobs, joins and windows.

python -m benchmarks.scaling [--documents 1000000]
"""

import argparse
from functools import partial

import aggpipe
from benchmarks.timing import fastest, report
from benchmarks.workloads import PRODUCTS, WORKLOADS, Doc, sales

EQUAL = {"$match": {"$expr": {"$eq": ["$_id", "$$id"]}}}


def join(**how) -> list[Doc]:
    """With itself, so both sides grow."""
    total = {"$group": {"_id": None, "qty": {"$sum": "$other.qty"}}}
    return [{"$lookup": {"from": "sales", "as": "other", **how}}, {"$unwind": "$other"}, total]


def window(function: Doc) -> list[Doc]:
    """One partition."""
    stage = {"$setWindowFields": {"sortBy": {"at": 1}, "output": {"w": function}}}
    return [stage, {"$group": {"_id": None, "most": {"$max": "$w"}}}]


GROWING = {
    "join by fields": join(localField="customer.id", foreignField="_id"),
    "join by $expr": join(let={"id": "$customer.id"}, pipeline=[EQUAL]),
    "rank": window({"$rank": {}}),
    "moving average": window({"$avg": "$price", "window": {"documents": [-1000, 0]}}),
    "maximum over 30 days": window(
        {"$max": "$price", "window": {"range": [-30, 0], "unit": "day"}}
    ),
}
SORTS = {"running_total"}


def run(docs: list[Doc], pipeline: list[Doc]) -> list[Doc]:
    others = {"products": PRODUCTS, "sales": docs}
    return aggpipe.aggregate(docs, pipeline, collections=others).to_list()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=1_000_000)
    count = parser.parse_args().documents
    data = {"small": sales(count // 10), "large": sales(count)}
    pipelines = {name: job.pipeline for name, job in WORKLOADS.items()} | GROWING
    for name, pipeline in pipelines.items():
        times = fastest({size: partial(run, docs, pipeline) for size, docs in data.items()})
        report(name, times["large"] / times["small"], 15 if name in {*GROWING, *SORTS} else 12)


if __name__ == "__main__":
    main()
