"""Three-stage pipelines over ten documents, parsing included, in CPU time beside mongomock.

python -m benchmarks.small
"""

from functools import partial

import mongomock

import aggpipe
from aggpipe.plan import text
from benchmarks.beside_loop import filled, in_any_order, on_collection
from benchmarks.timing import cpu_times, report
from benchmarks.workloads import WORKLOADS, Doc, sales

CALLS = 200
PIPELINES = {
    "match, group, sort": [
        {"$match": {"status": "paid"}},
        {"$group": {"_id": "$store", "total": {"$sum": "$price"}}},
        {"$sort": {"total": -1}},
    ],
    "match, project, limit": [
        {"$match": {"qty": {"$gt": 5}}},
        {"$project": {"store": 1, "total": {"$multiply": ["$price", "$qty"]}}},
        {"$limit": 5},
    ],
    "unwind, group, sort": WORKLOADS["tag_counts"].pipeline,
    "sort, limit, project": WORKLOADS["top_ten"].pipeline,
}


def unseen(docs: list[Doc], pipeline: list[Doc]) -> list[Doc]:
    text.forget_recent()
    return repeated(docs, pipeline)


def repeated(docs: list[Doc], pipeline: list[Doc]) -> list[Doc]:
    return list(aggpipe.aggregate(docs, pipeline))


def main() -> None:
    docs = sales(10)
    mock = filled(mongomock.MongoClient()["db"], docs, {})
    ways = {"mongomock": (on_collection, mock), "unseen": (unseen, docs), "again": (repeated, docs)}
    ratios: dict[str, list[float]] = {"unseen": [], "again": []}
    for name, pipeline in PIPELINES.items():
        if not in_any_order(repeated(docs, pipeline), on_collection(mock, pipeline)):
            raise SystemExit(f"{name}: the results differ")
        times = cpu_times({w: partial(*way, pipeline) for w, way in ways.items()}, 7, CALLS)
        print(f"{name:22}", *(f"{way} {t * 1e6:4.0f} µs " for way, t in times.items()))
        for way, found in ratios.items():
            found.append(times[way] / times["mongomock"])
    report("worst over mongomock, a pipeline never seen before", max(ratios["unseen"]), 0.5)
    report("worst over mongomock, the same pipeline again", max(ratios["again"]), 0.5)


if __name__ == "__main__":
    main()
