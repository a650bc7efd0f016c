"""Time over the plain loop's, for aggpipe, Polars and mongomock, with every result checked.

python -m benchmarks.speed [--documents 1000000] [--other-jobs] [--chart docs/speed.svg]
"""

import argparse
from functools import partial
from statistics import geometric_mean

import mongomock

import aggpipe
from benchmarks import chart, with_polars
from benchmarks.other_jobs import OTHER_JOBS
from benchmarks.timing import fastest, report
from benchmarks.workloads import PRODUCTS, WORKLOADS, Doc, Workload, agree, sales

MONGOMOCK_DOCUMENTS = 5000  # it would take hours over them all


def on_list(docs: list[Doc], pipeline: list[Doc]) -> list[Doc]:
    return list(aggpipe.aggregate(docs, pipeline, collections={"products": PRODUCTS}))


def filled(database, docs: list[Doc]):
    database["products"].insert_many(PRODUCTS)
    database["sales"].insert_many(docs)
    return database["sales"]


def on_collection(collection, pipeline: list[Doc]) -> list[Doc]:
    return list(collection.aggregate(pipeline))


def in_any_order(got: list[Doc], want: list[Doc]) -> bool:
    """Like `agree`, for mongomock, which does not keep the order of fields."""
    return agree(*([dict(sorted(doc.items())) for doc in docs] for docs in (got, want)))


def ratios(
    job: Workload, docs: list[Doc], ways: dict, rounds: int = 3, same=agree
) -> dict[str, float]:
    want = job.by_hand(docs)
    for name, way in ways.items():
        if not same(way(), want):
            raise SystemExit(f"{name} gave a wrong result for {job.by_hand.__name__}")
    del want
    times = fastest({"loop": partial(job.by_hand, docs), **ways}, rounds)
    return {"loop ns": times["loop"] / len(docs) * 1e9} | {
        w: times[w] / times["loop"] for w in ways
    }


def mongomock_ratio(job: Workload, docs: list[Doc], collection) -> dict[str, float]:
    way = {"mongomock": partial(on_collection, collection, job.pipeline)}
    try:
        return {"mongomock": ratios(job, docs, way, rounds=1, same=in_any_order)["mongomock"]}
    except NotImplementedError:
        return {}


def measure(jobs: dict[str, Workload], count: int) -> dict[str, dict[str, float]]:
    docs = sales(count)
    stored, few = filled(aggpipe.Database(), docs), docs[:MONGOMOCK_DOCUMENTS]
    mock, results = filled(mongomock.MongoClient()["db"], few), {}
    for name, job in jobs.items():
        ways = {
            "list": partial(on_list, docs, job.pipeline),
            "stored": partial(on_collection, stored, job.pipeline),
        }
        if name in with_polars.JOBS:
            ready = with_polars.frame(docs, with_polars.JOBS[name][0])
            ways["Polars list"] = partial(with_polars.on_list, name, docs)
            ways["Polars frame"] = partial(with_polars.on_frame, name, ready)
        results[name] = ratios(job, docs, ways)
        if name in with_polars.JOBS:
            results[name] |= mongomock_ratio(job, few, mock)
        print(f"{name:18}", *(f"{way} {x:<7.3g}" for way, x in results[name].items()), flush=True)
    return results


def means(rows: list[dict[str, float]]) -> dict[str, float]:
    return {way: geometric_mean(row[way] for row in rows if way in row) for way in rows[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=1_000_000)
    parser.add_argument("--other-jobs", action="store_true")
    parser.add_argument("--chart")
    arguments = parser.parse_args()
    results = measure(OTHER_JOBS if arguments.other_jobs else WORKLOADS, arguments.documents)
    rows = list(results.values())
    overall = means(rows)
    print(f"{'geometric mean':18}", *(f"{way} {x:<7.3g}" for way, x in overall.items()))
    if arguments.other_jobs:
        return
    report("list", overall["list"], 1.3)
    report("list, over Polars from a list", overall["list"] / overall["Polars list"], 1)
    report("list, the slowest job", max(row["list"] for row in rows), 2.5)
    report("stored", overall["stored"], 0.15)
    report("list, the eight jobs with no join or window", means(rows[:8])["list"], 2.0)
    report("stored, the same eight", means(rows[:8])["stored"], 0.3)
    if arguments.chart:
        chart.draw(overall, arguments.documents, arguments.chart)


if __name__ == "__main__":
    main()
