"""Shows that an idle cursor outlives a server's timeouts. It waits for over a minute.

python -m tests.sources.mongo.slow_consumer
"""

from pymongo import MongoClient
from pymongo.errors import CursorNotFound

import aggpipe
from tests.sources.mongo.support import wait_until
from tests.support import mongod

COUNT = 1000
SHORTEST_TIMEOUTS = [
    "localLogicalSessionTimeoutMinutes=1",
    "logicalSessionRefreshMillis=2000",
    "ttlMonitorSleepSecs=2",
    "cursorTimeoutMillis=2000",
]


def main():
    options = [f"--setParameter={setting}" for setting in SHORTEST_TIMEOUTS]
    with mongod.standalone(*options) as server, MongoClient(server.uri) as client:
        numbers = client.slow.numbers
        numbers.insert_many({"_id": n} for n in range(COUNT))
        ours = aggpipe.aggregate(numbers, [])
        next(ours)
        plain = numbers.find()  # the younger, so that it would be the last to expire
        next(plain)

        def cursors():
            return client.admin.command("serverStatus")["metrics"]["cursor"]["open"]["total"]

        wait_until(lambda: cursors() < 2, seconds=600, pause=2)
        try:
            plain.to_list()
        except CursorNotFound:
            assert len(ours.to_list()) == COUNT - 1
            print("pymongo's idle cursor expired; aggpipe's gave every document")
        else:
            raise SystemExit("pymongo's cursor did not expire, so this shows nothing")


if __name__ == "__main__":
    main()
