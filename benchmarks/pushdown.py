"""Documents and bytes transferred, and time, for each pushdown setting beside find() and a loop.

python -m benchmarks.pushdown [DOCUMENTS] [--uri URI]

Without a URI it starts a server.
"""

from __future__ import annotations

import argparse
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import bson
from pymongo import MongoClient
from pymongo.collection import Collection

import aggpipe
from benchmarks.timing import best_of
from benchmarks.workloads import PRODUCTS, WORKLOADS, Doc, Workload, agree, sales
from tests.sources.mongo.monitoring import Wire
from tests.support import mongod

ROUNDS = 3
ONE_PERCENT = len(PRODUCTS) // 100


class Job(NamedTuple):
    """A workload over the sales of the products below a number, and the fields that it reads."""

    workload: Workload
    fields: list[str]
    products: int | None = None

    @property
    def query(self) -> Doc:
        return {"product": {"$lt": self.products}} if self.products else {}


JOBS = {
    "totals of an indexed 1%": Job(WORKLOADS["totals_by_store"], ["store", "price"], ONE_PERCENT),
    "top ten by an index": Job(WORKLOADS["top_ten"], ["_id", "price"]),
    "totals of everything": Job(WORKLOADS["totals_by_store"], ["store", "price"]),
}


def find_everything(job: Job, collection: Collection[Any]) -> list[Doc]:
    wanted = job.products or len(PRODUCTS)
    return job.workload.by_hand([sale for sale in collection.find() if sale["product"] < wanted])


def find_what_is_needed(job: Job, collection: Collection[Any]) -> list[Doc]:
    projection = {"_id": 0} | dict.fromkeys(job.fields, 1)
    return job.workload.by_hand(collection.find(job.query, projection).to_list())


def aggregate(pushdown: str, job: Job, collection: Collection[Any]) -> list[Doc]:
    pipeline = [{"$match": job.query}, *job.workload.pipeline]
    return aggpipe.aggregate(collection, pipeline, pushdown=pushdown).to_list()


WAYS: dict[str, Callable[[Job, Collection[Any]], list[Doc]]] = {
    "find() and a loop": find_everything,
    "find(query, fields) and a loop": find_what_is_needed,
    **{f'pushdown="{name}"': partial(aggregate, name) for name in ("none", "early", "all")},
}


def compare(job: Job, timed: Collection[Any], watched: Collection[Any], wire: Wire) -> None:
    """The first way is the measure of the others. Monitoring is slow, so it has its own run."""
    expected, baseline = find_everything(job, timed), None
    for name, way in WAYS.items():
        wire.clear()
        if not agree(way(job, watched), expected):
            raise SystemExit(f"{name}: wrong result")
        received = wire.received()
        count, nbytes = len(received), sum(len(bson.encode(document)) for document in received)
        del received
        wire.clear()
        seconds = best_of(ROUNDS, partial(way, job, timed))
        baseline = baseline or (nbytes, seconds)
        print(
            f"  {name:31}{count:10,} documents {nbytes:12,} bytes ({nbytes / baseline[0]:7.2%})"
            f"{seconds * 1000:9.1f} ms ({seconds / baseline[1]:5.2f}x)"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("documents", nargs="?", type=int, default=100_000)
    parser.add_argument("--uri")
    arguments, wire, name = parser.parse_args(), Wire(), f"pushdown_{uuid.uuid4().hex[:12]}"
    with ExitStack() as stack:
        uri = arguments.uri or stack.enter_context(mongod.standalone()).uri
        timed = stack.enter_context(MongoClient(uri))[name].sales
        watched = stack.enter_context(MongoClient(uri, event_listeners=[wire]))[name].sales
        stack.callback(timed.database.client.drop_database, name)
        timed.insert_many(sales(arguments.documents))
        timed.create_index("product")
        timed.create_index([("price", -1), ("_id", 1)])
        for title, job in JOBS.items():
            print(f"{title}: the query selects {timed.count_documents(job.query):,} documents")
            compare(job, timed, watched, wire)


if __name__ == "__main__":
    main()
