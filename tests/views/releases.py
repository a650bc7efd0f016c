"""Views on other releases of MongoDB.

    python -m tests.views.releases 5.0 6.0 7.0 8.3

starts a replica set of each, and prints how each view was kept equal to a run from scratch.
"""

import sys

from pymongo import MongoClient

from aggpipe import View
from tests.support import mongod
from tests.views.comparing import assert_fresh
from tests.views.test_kinds import LARGE
from tests.views.test_results import TOTALS, sales

VIEWS = {
    "grouped": (TOTALS, {}),
    "ungrouped": (LARGE, {}),
    "capped": (TOTALS, {"capped": True, "size": 4096, "max": 30}),
}


def check(client):
    for name, (pipeline, options) in VIEWS.items():
        source = client[name].create_collection("sales", **options)
        source.insert_many(sales(30))
        view = View(source, pipeline, into="totals", memory_limit="16KB")
        view.refresh()
        source.insert_one({"_id": 30, "store": 1, "amount": 50})
        source.update_one({"_id": 20}, {"$inc": {"amount": 1}})
        report = view.refresh()
        assert_fresh(source, pipeline)
        view.drop()
        print(f"  {name}: {report.rebuilt or f'{report.changes} changes followed'}", flush=True)


if __name__ == "__main__":
    for version in sys.argv[1:]:
        mongod.use_version(version)
        with mongod.replica_set() as server, MongoClient(server.uri) as client:
            print(f"MongoDB {client.server_info()['version']}")
            check(client)
