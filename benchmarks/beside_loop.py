"""Times a suite of jobs over their hand-written loops, in CPU time, with every result checked."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import aggpipe
from benchmarks.timing import Jobs, cpu_times
from benchmarks.workloads import Doc, Workload, agree

MONGOMOCK_DOCUMENTS = 5000  # it would take hours over many more
TIMED_DOCUMENTS = 5000  # a job over fewer is called several times in a round

Others = Mapping[str, list[Doc]]
Ratios = dict[str, float]  # each contender's time over the loop's


class Suite(NamedTuple):
    """Jobs, their documents, the collections that they join, and a job's forms in Polars."""

    jobs: dict[str, Workload]
    documents: Callable[[int], list[Doc]]
    others: Others
    in_polars: Callable[[str, list[Doc]], Jobs] = lambda name, docs: {}


def on_list(docs: list[Doc], pipeline: list[Doc], others: Others) -> list[Doc]:
    return list(aggpipe.aggregate(docs, pipeline, collections=others))


def filled(database: Any, docs: list[Doc], others: Others) -> Any:
    """The collection of `docs`, in a database that has the others too."""
    for name, documents in {"docs": docs, **others}.items():
        database[name].insert_many(documents)
    return database["docs"]


def on_collection(collection: Any, pipeline: list[Doc]) -> list[Doc]:
    return list(collection.aggregate(pipeline))


def in_any_order(got: list[Doc], want: list[Doc]) -> bool:
    """Like `agree`, for mongomock, which does not keep the order of fields."""
    return agree(*([dict(sorted(doc.items())) for doc in docs] for docs in (got, want)))


def _timed(job: Workload, docs: list[Doc], ways: Jobs, rounds: int = 3) -> tuple[float, Ratios]:
    """The loop's nanoseconds a document, and the ratios."""
    calls = max(1, TIMED_DOCUMENTS // len(docs))
    times = cpu_times({"loop": partial(job.by_hand, docs), **ways}, rounds, calls)
    return times["loop"] / len(docs) * 1e9, {way: times[way] / times["loop"] for way in ways}


def _check(job: Workload, docs: list[Doc], ways: Jobs) -> None:
    want = job.by_hand(docs)
    for name, way in ways.items():
        if not agree(way(), want):
            raise SystemExit(f"{name} gave a wrong result for {job.by_hand.__name__}")


def _with_mongomock(job: Workload, docs: list[Doc], collection: Any) -> Ratios:
    """Nothing for a job that mongomock refuses or gets wrong."""
    way = partial(on_collection, collection, job.pipeline)
    try:
        right = in_any_order(way(), job.by_hand(docs))
    except Exception:  # what it lacks shows as errors of many types
        right = False
    return _timed(job, docs, {"mongomock": way}, rounds=2)[1] if right else {}


def _print(title: str, loop: str, ratios: Ratios) -> None:
    print(f"{title:20}{loop:>13} ", *(f"{w} {x:<7.3g}" for w, x in ratios.items()), flush=True)


def measure(suite: Suite, count: int, peers: bool = True) -> list[Ratios]:
    """Prints and returns the ratios of each job, over so many documents."""
    docs = suite.documents(count)
    stored, few = filled(aggpipe.Database(), docs, suite.others), docs[:MONGOMOCK_DOCUMENTS]
    if peers:
        import mongomock

        mock = filled(mongomock.MongoClient()["db"], few, suite.others)
    print(f"{count:,} documents: CPU time over the loop's")
    rows = []
    for name, job in suite.jobs.items():
        ways = {
            "list": partial(on_list, docs, job.pipeline, suite.others),
            "stored": partial(on_collection, stored, job.pipeline),
            **(suite.in_polars(name, docs) if peers else {}),
        }
        _check(job, docs, ways)
        nanoseconds, ratios = _timed(job, docs, ways)
        rows.append(ratios | (_with_mongomock(job, few, mock) if peers else {}))
        _print(name, f"loop {nanoseconds:5.0f} ns", rows[-1])
    _print("geometric mean", "", means(rows))
    if peers:
        done = sum("mongomock" in row for row in rows)
        print(f"mongomock does {done} of the {len(rows)} jobs, over {len(few):,} documents")
    return rows


def means(rows: Iterable[Ratios]) -> Ratios:
    """Each contender's geometric mean, over the jobs that it does."""
    by_way: dict[str, list[float]] = {}
    for row in rows:
        for way, ratio in row.items():
            by_way.setdefault(way, []).append(ratio)
    return {way: geometric_mean(ratios) for way, ratios in by_way.items()}
