"""The client's CPU time for a grouping of a server's replies, beside pymongoarrow and a loop.

python -m benchmarks.replies [--documents 100000] [--uri URI]

The server only projects, and every contender asks for the same fields. pymongoarrow is told their
types, and groups with Arrow. Without a URI it starts a server.
"""

import argparse
import uuid
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import pyarrow as pa
from pymongo import MongoClient
from pymongo.collection import Collection
from pymongoarrow.api import Schema, find_arrow_all

import aggpipe
from benchmarks.timing import cpu_times, report
from benchmarks.workloads import Doc, agree, sales
from tests.support import mongod

TYPES = {
    "store": pa.string(),
    "status": pa.string(),
    "product": pa.int64(),
    "qty": pa.int64(),
    "price": pa.float64(),
}


class Grouping(NamedTuple):
    """The sum of one field for each value of another."""

    key: str
    amount: str

    @property
    def projection(self) -> Doc:
        return {self.key: 1, self.amount: 1, "_id": 0}


GROUPINGS = [Grouping("store", "price"), Grouping("product", "qty"), Grouping("status", "qty")]


def _results(totals: Any) -> list[Doc]:
    return [{"_id": key, "total": total} for key, total in sorted(totals)]


def with_aggpipe(collection: Collection[Any], job: Grouping) -> list[Doc]:
    """By default the grouping runs here, and the server gets the projection that it needs."""
    group = {"_id": f"${job.key}", "total": {"$sum": f"${job.amount}"}}
    return aggpipe.aggregate(collection, [{"$group": group}, {"$sort": {"_id": 1}}]).to_list()


def with_arrow(collection: Collection[Any], job: Grouping) -> list[Doc]:
    schema = Schema({name: TYPES[name] for name in job})
    table = find_arrow_all(collection, {}, schema=schema, projection=job.projection)
    sums = table.group_by(job.key).aggregate([(job.amount, "sum")]).to_pydict()
    return _results(zip(sums[job.key], sums[f"{job.amount}_sum"]))


def with_loop(collection: Collection[Any], job: Grouping) -> list[Doc]:
    (key, amount), totals = job, defaultdict(int)
    for sale in collection.find({}, job.projection):
        totals[sale[key]] += sale[amount]
    return _results(totals.items())


WAYS = {"aggpipe": with_aggpipe, "pymongoarrow": with_arrow, "find()": with_loop}


def compare(collection: Collection[Any], job: Grouping, count: int) -> dict[str, float]:
    ways = {name: partial(way, collection, job) for name, way in WAYS.items()}
    want = with_loop(collection, job)
    for name, way in ways.items():
        if not agree(way(), want):
            raise SystemExit(f"{name} gave a wrong result for {job}")
    times = cpu_times(ways)
    cells = (f"{name} {seconds / count * 1e9:<6.0f}" for name, seconds in times.items())
    print(f"{job.amount + ' by ' + job.key:16}", *cells, flush=True)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=100_000)
    parser.add_argument("--uri", help="a server, on which it makes and drops a database")
    arguments, name = parser.parse_args(), f"replies_{uuid.uuid4().hex[:12]}"
    with ExitStack() as stack:
        uri = arguments.uri or stack.enter_context(mongod.standalone()).uri
        client = stack.enter_context(MongoClient(uri))
        stack.callback(client.drop_database, name)
        client[name].sales.insert_many(sales(arguments.documents))
        print(f"The client's CPU time, in ns a document; {arguments.documents:,} documents")
        rows = [compare(client[name].sales, job, arguments.documents) for job in GROUPINGS]
    for peer, bound in ("pymongoarrow", 0.5), ("find()", 0.33):
        report(f"over {peer}", geometric_mean(row["aggpipe"] / row[peer] for row in rows), bound)


if __name__ == "__main__":
    main()
