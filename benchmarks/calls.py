"""What everyday calls cost on 50 documents: in `Database`, in mongomock and through the wire.

python -m benchmarks.calls
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import mongomock
import pymongo

import aggpipe
from aggpipe.testing import Server
from benchmarks.timing import microseconds

DOCUMENTS, PINGS_BOUND = 50, 2.5

# Each call has other constants than the last, as in an app. `n` goes through the documents.
CALLS: dict[str, Callable[[Any, int], object]] = {
    "find_one by _id": lambda c, n: c.find_one({"_id": n}),
    "find_one by a field": lambda c, n: c.find_one({"name": f"user{n}"}),
    "find, 5 results": lambda c, n: list(c.find({"team": n % 10, "age": {"$gt": n / 9}})),
    "find, sort and limit 5": lambda c, n: list(
        c.find({"age": {"$gt": 20 + n / 9}}, {"name": 1}).sort("age", -1).limit(5)
    ),
    "count_documents": lambda c, n: c.count_documents({"age": {"$gt": n}}),
    "update_one by _id": lambda c, n: c.update_one({"_id": n}, {"$inc": {"visits": 1}}),
    "find_one_and_update": lambda c, n: c.find_one_and_update(
        {"name": f"user{n}"}, {"$inc": {"visits": 1}}
    ),
    "update_one by a field": lambda c, n: c.update_one(
        {"name": f"user{n}"}, {"$set": {"seen": time.time()}}
    ),
}


def filled(collection: Any) -> Any:
    collection.insert_many(
        [
            {"_id": n, "name": f"user{n}", "age": 20 + n * 7 % 50, "team": n % 10, "tags": ["a"]}
            for n in range(DOCUMENTS)
        ]
    )
    return collection


def main() -> None:
    print(
        "| Call | `Database`, µs | mongomock, µs | Wire, µs | Wire, pings |\n|---|---|---|---|---|"
    )
    with Server() as server, pymongo.MongoClient(server.uri) as client:
        databases = aggpipe.Database(), mongomock.MongoClient().app, client.app
        collections = [filled(database.users) for database in databases]
        for name, call in CALLS.items():
            jobs = [partial(call, collection) for collection in collections]
            ours, mock, wire, ping = microseconds(
                [*jobs, lambda _: client.admin.command("ping")], DOCUMENTS
            )
            first, *others = (list(each.find({}, {"seen": 0})) for each in collections)
            assert others == [first, first]
            assert name.startswith("update") or jobs[0](7) == jobs[1](7) == jobs[2](7)
            print(f"| {name} | {ours:.0f} | {mock:.0f} | {wire:.0f} | {wire / ping:.2f} |")
    print(f"a ping: {ping:.0f} µs; bounds: less than mongomock, and {PINGS_BOUND} pings at most")


if __name__ == "__main__":
    main()
