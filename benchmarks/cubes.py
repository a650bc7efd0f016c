"""A cube query against the same pipeline over the visits, as the source grows, and over NATS.

python -m benchmarks.cubes [--visits 1000000] [--server-visits 100000] [--uri URI | --memory]

Each visit is a document. It runs in memory, and then, unless given --memory, on a replica set and
through the service, which needs nats-server. Without --uri it starts a replica set of its own.
A query that is asked again only checks that nothing has changed. After a write, it applies that and
reads the cells.
"""

from __future__ import annotations

import argparse
import asyncio
import random
import statistics
import time
from collections.abc import Callable
from datetime import UTC
from typing import Any

import aggpipe
from aggpipe.olap import OLAP
from benchmarks.views import add_server_options, server_database
from tests.olap.serving import Client, NatsServer, Service

BOUND = 100
FLAT = 1.5
ROUNDS = 31
CLIENTS = 8
START, DAY, DAYS = 1_577_836_800_000, 86_400_000, 90
PAGES = ["home", "search", "product", "basket", "help"]
COUNTRIES = ["NO", "SE", "DK", "FI"]

MODEL = {
    "source": "visits",
    "dimensions": [
        {
            "path": "startTime",
            "id": "time",
            "type": "time",
            "timeFormat": "ms",
            "granularity": "day",
        },
        {"path": "page", "id": "page"},
        {"path": "country", "id": "country"},
    ],
    "measures": [{"path": "duration", "id": "duration"}],
}
QUERY = {
    "dimensions": [{"id": "time", "granularity": "month"}, {"id": "page"}],
    "measures": ["duration"],
    "filters": {"country": {"$ne": "FI"}},
}
MONTH = {"$dateTrunc": {"date": {"$toDate": "$startTime"}, "unit": "month"}}
DIRECT = [
    {"$match": {"country": {"$ne": "FI"}}},
    {
        "$group": {
            "_id": {"time": MONTH, "page": "$page"},
            "count": {"$sum": 1},
            "duration": {"$sum": "$duration"},
        }
    },
]


def visit(chance: random.Random) -> dict[str, Any]:
    return {
        "startTime": START + chance.randrange(DAYS * DAY),
        "page": chance.choice(PAGES),
        "country": chance.choice(COUNTRIES),
        "duration": chance.randrange(600),
    }


def median_time(
    work: Callable[[], object], rounds: int, before: Callable[[], object] = int
) -> float:
    seconds = []
    for _ in range(rounds):
        before()
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def check(rows: list[Any], groups: list[Any]) -> None:
    def key(group: Any) -> tuple[int, str]:
        return int(group["_id"]["time"].replace(tzinfo=UTC).timestamp() * 1000), group["_id"][
            "page"
        ]

    found = {tuple(row["d"].values()): (row["_count"], row["m"]["duration"]) for row in rows}
    assert found == {key(group): (group["count"], group["duration"]) for group in groups}


def measure(database: Any, visits: int, direct_rounds: int) -> None:
    chance, source, first = random.Random(1), database.visits, None
    print(f"{'visits':>10}{'build':>9}{'':>15}{'direct':>12}{'cube':>12}   times as fast")
    with OLAP(database) as olap:

        def ask() -> list[Any]:
            return olap.aggregate("visits", **QUERY)

        def direct() -> list[Any]:
            return list(source.aggregate(DIRECT))

        def write() -> None:
            source.insert_one(visit(chance))

        for size in visits // 10, visits:
            if olap.list_cubes():
                olap.delete_cube("visits")
            source.insert_many(visit(chance) for _ in range(size - source.count_documents({})))
            build = median_time(lambda: olap.create_cube("visits", MODEL), 1)
            check(ask(), direct())
            heading, times = f"{size:>10,}{build:>7.1f} s", []
            for name, before in ("asked again", int), ("after a write", write):
                slow = median_time(direct, direct_rounds, before)
                quick = median_time(ask, ROUNDS, before)
                figures = f"{slow * 1e3:>9.1f} ms{quick * 1e3:>9.2f} ms{slow / quick:>8.0f}"
                print(f"{heading}{name:>15}{figures}")
                heading = " " * len(heading)
                times.append(quick)
            check(ask(), direct())
            first = first or times
    growth = " and ".join(f"{large / small:.2f}" for small, large in zip(first, times))
    print(f"Bound: {BOUND} times as fast at 1,000,000 visits.")
    print(f"With ten times the visits, a query takes {growth} times as long (bound {FLAT}).")


def measure_service(database: Any, uri: str, requests: int) -> None:
    body = {"cubeName": "visits", **QUERY}
    with (
        NatsServer() as server,
        Service(DB_URL=uri, DB_NAME=database.name, NATS_URL=server.url) as service,
        Client(server.url) as client,
    ):
        service.wait_for()
        expected = client.ask("aggregate", body)
        check(expected["data"], list(database.visits.aggregate(DIRECT)))

        async def ask_often(count: int, seconds: list[float]) -> None:
            for _ in range(count):
                start = time.perf_counter()
                assert await client.request("olap.aggregate", body) == expected
                seconds.append(time.perf_counter() - start)

        async def together(clients: int, seconds: list[float]) -> None:
            await asyncio.gather(*(ask_often(requests // clients, seconds) for _ in range(clients)))

        for clients in 1, CLIENTS:
            seconds: list[float] = []
            start = time.perf_counter()
            client.run(together(clients, seconds))
            rate = len(seconds) / (time.perf_counter() - start)
            cuts = statistics.quantiles(seconds, n=100)
            latency = f"median {cuts[49] * 1e3:.1f} ms, p99 {cuts[98] * 1e3:.1f} ms"
            print(f"Over NATS, {clients} at a time: {rate:.0f} requests a second, {latency}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visits", type=int, default=1_000_000, help="in memory")
    parser.add_argument("--server-visits", type=int, default=100_000)
    parser.add_argument("--requests", type=int, default=1000, help="over NATS")
    add_server_options(parser)
    options = parser.parse_args()
    print("In memory, against aggpipe's own run of the direct pipeline")
    measure(aggpipe.Database(), options.visits, direct_rounds=3)
    if not options.memory:
        print("\nOn a replica set, against the server's")
        with server_database(options.uri) as (database, uri):
            measure(database, options.server_visits, direct_rounds=1)
            measure_service(database, uri, options.requests)


if __name__ == "__main__":
    main()
