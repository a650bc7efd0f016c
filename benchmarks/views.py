"""What refreshing 100 changes costs, on a small source and on one ten times as large.

python -m benchmarks.views [--documents 200000] [--uri REPLICA_SET | --memory]

Without --uri or --memory it starts a replica set of its own.
"""

from __future__ import annotations

import argparse
import logging
import random
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pymongo import DeleteOne, InsertOne, MongoClient, UpdateOne

import aggpipe
from tests.support import mongod

BOUND = 1.5
CHANGES = 100
ROUNDS = 9
TAGS = [f"tag{n}" for n in range(20)]

SUMS = {"posts": {"$sum": 1}, "likes": {"$sum": "$likes"}, "mean": {"$avg": "$likes"}}
PIPELINES = {
    "sums": [{"$group": {"_id": "$tag", **SUMS}}],
    "extremes": [
        {"$group": {"_id": "$tag", "least": {"$min": "$likes"}, "top": {"$max": "$likes"}}}
    ],
}


def add_server_options(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--uri", help="a replica set, on which it makes and drops a database")
    where.add_argument("--memory", action="store_true", help="use only the in-memory database")


@contextmanager
def server_database(uri: str | None) -> Iterator[tuple[Any, str]]:
    """An empty database, and the URI of its server."""
    logging.getLogger("aggpipe.views").setLevel(logging.ERROR)  # not the note on pre-images
    with ExitStack() as stack:
        uri = uri or stack.enter_context(mongod.replica_set()).uri
        client = stack.enter_context(MongoClient(uri))
        stack.callback(client.drop_database, name := f"benchmark_{uuid.uuid4().hex[:12]}")
        yield client[name], uri


def post(chance: random.Random) -> dict[str, Any]:
    return {"tag": chance.choice(TAGS), "likes": chance.randrange(10**6)}


def changes(chance: random.Random, size: int) -> list[Any]:
    """Spread over the whole source, so that few of them share a page of state."""
    ids = chance.sample(range(size), CHANGES * 2 // 3)
    updates = [UpdateOne({"_id": id}, {"$set": post(chance)}) for id in ids[::2]]
    deletes = [DeleteOne({"_id": id}) for id in ids[1::2]]
    return [*updates, *deletes, *(InsertOne(post(chance)) for _ in range(CHANGES - len(ids)))]


def views_of(source: Any) -> dict[str, aggpipe.View]:
    views = {n: aggpipe.View(source, p, into=f"{source.name}_{n}") for n, p in PIPELINES.items()}
    views["map-reduce"] = aggpipe.View.map_reduce(
        source,
        lambda post: [(post["tag"], post["likes"])],
        lambda _, likes: sum(likes),
        into=f"{source.name}_reduced",
    )
    return views


def check(source: Any, views: dict[str, aggpipe.View]) -> None:
    def by_id(rows: Any) -> dict[str, Any]:
        return {row["_id"]: row for row in rows}

    found = {name: by_id(source.database[view.into].find()) for name, view in views.items()}
    expected = {name: by_id(source.aggregate(pipeline)) for name, pipeline in PIPELINES.items()}
    expected["map-reduce"] = {
        k: {"_id": k, "value": r["likes"]} for k, r in expected["sums"].items()
    }
    assert found == expected


def measure(database: Any, sizes: tuple[int, int]) -> None:
    chance, views, builds = random.Random(1), {}, Counter[tuple[int, str]]()
    for size in sizes:
        source = database[f"posts{size}"]
        source.insert_many({"_id": n, **post(chance)} for n in range(size))
        views[size] = views_of(source)
        for name, view in views[size].items():
            start = time.perf_counter()
            view.refresh()
            builds[size, name] = time.perf_counter() - start
    seconds: dict[tuple[int, str], list[float]] = {key: [] for key in builds}
    for _ in range(ROUNDS):  # the best counts: a server is busy for a while after such a load
        for size in sizes:
            database[f"posts{size}"].bulk_write(changes(chance, size))
            for name, view in views[size].items():
                start = time.perf_counter()
                assert not view.refresh().rebuilt
                seconds[size, name].append(time.perf_counter() - start)
    for size in sizes:
        check(database[f"posts{size}"], views[size])
    print(f"{'view':<12}{sizes[0]:>12,}{sizes[1]:>12,}   ratio (bound {BOUND})   large build")
    for name in views[sizes[0]]:
        small, large = (min(seconds[size, name]) for size in sizes)
        times = f"{small * 1000:>9.1f} ms{large * 1000:>9.1f} ms"
        print(f"{name:<12}{times}{large / small:>8.2f}{builds[sizes[1], name]:>25.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=200_000, help="in the larger source")
    add_server_options(parser)
    options = parser.parse_args()
    sizes = options.documents // 10, options.documents
    print(
        f"Refreshing {CHANGES} changes, best of {ROUNDS},",
        "in memory" if options.memory else "on a replica set",
    )
    if options.memory:
        measure(aggpipe.Database(), sizes)
        return
    with server_database(options.uri) as (database, _):
        measure(database, sizes)


if __name__ == "__main__":
    main()
