"""Five jobs over an export of orders, for aggpipe, DuckDB and Polars, and three shapes of order.

Nobody is told the schema. The loops only give the right results, and are not timed.
"""

import heapq
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

import polars as pl
from bson import Int64
from polars import col

from benchmarks.everyday_jobs import BY_ID, EVERYDAY_JOBS, each_order
from benchmarks.workloads import Doc

RECENT = datetime(2024, 7, 1)


class FileJob(NamedTuple):
    """The peers' results are checked on the numbers in the field `figure`."""

    pipeline: list[Doc]
    by_hand: Callable[[Iterable[Doc]], list[Doc]]
    figure: str
    sql: str
    in_polars: Callable[[pl.LazyFrame], pl.LazyFrame]


def _totals(name: str, pairs: Iterable[tuple[Any, float]]) -> list[Doc]:
    totals: Counter[Any] = Counter()
    for key, amount in pairs:
        totals[key] += amount
    return [{"_id": k, name: totals[k]} for k in sorted(totals, key=lambda k: (k is not None, k))]


def _paid_by_country(docs):
    paid = (d for d in docs if d.get("state") == "paid")
    return _totals("n", ((d.get("ship", {}).get("country"), d["no"]) for d in paid))


def _recent_top_ten(docs):
    recent = (d for d in docs if d.get("at", datetime.min) >= RECENT)
    return heapq.nlargest(10, recent, key=lambda d: d["no"])


def _sold(docs):
    items = (item for d in docs for item in d.get("items", ()))
    return _totals("sold", ((item["sku"], item["qty"] * item["price"]) for item in items))


FILE_JOBS = {
    "filter_and_group": FileJob(
        [
            {"$match": {"state": "paid"}},
            {"$group": {"_id": "$ship.country", "n": {"$sum": "$no"}}},
            BY_ID,
        ],
        _paid_by_country,
        "n",
        "select ship.country, sum(no) n from docs where state = 'paid' group by 1 order by 1",
        lambda f: (
            f.filter(col("state") == "paid")
            .group_by(col("ship").struct["country"])
            .agg(n=col("no").sum())
            .sort("country")
        ),
    ),
    "find_one": FileJob(
        [{"$match": {"no": 777}}],
        lambda docs: [d for d in docs if d["no"] == 777],
        "no",
        "select * from docs where no = 777",
        lambda f: f.filter(col("no") == 777),
    ),
    "recent_top_ten": FileJob(
        [{"$match": {"at": {"$gte": RECENT}}}, {"$sort": {"no": -1}}, {"$limit": 10}],
        _recent_top_ten,
        "no",
        """select * from docs where "at"."$date"::timestamp >= '2024-07-01'
        order by no desc limit 10""",
        lambda f: (
            f.filter(col("at").struct["$date"] >= "2024-07-01")
            .top_k(10, by="no")
            .sort("no", descending=True)
        ),
    ),
    "count_by_reference": FileJob(
        [{"$group": {"_id": "$customer", "n": {"$sum": 1}}}, BY_ID],
        lambda docs: _totals("n", ((d.get("customer"), 1) for d in docs)),
        "n",
        'select customer."$oid", count(*) n from docs group by 1 order by 1',
        lambda f: f.group_by(col("customer").struct["$oid"]).len("n").sort("$oid"),
    ),
    "unwind_and_group": FileJob(
        EVERYDAY_JOBS["sku_revenue"].pipeline,
        _sold,
        "sold",
        """select i.sku, sum(i.qty * i.price) sold from (select unnest(items) i from docs)
        group by 1 order by 1""",
        lambda f: (
            f.select("items")
            .explode("items")
            .unnest("items")
            .group_by("sku")
            .agg(sold=(col("qty") * col("price")).sum())
            .sort("sku")
        ),
    ),
}


def irregular_orders(count: int) -> Iterator[Doc]:
    """With fields in any order, a tenth missing, some extra ones, and numbers of three types."""
    rng = random.Random(0)
    for order in each_order(count):
        key, number = order.pop("_id"), rng.choice([int, int, float, Int64])(order.pop("no"))
        fields = [("no", number), *(field for field in order.items() if rng.random() < 0.9)]
        for extra in rng.sample(range(30), rng.randint(0, 3)):
            fields.append((f"extra{extra}", rng.choice([None, True, 1.5, "text", [1, {"a": 2}]])))
        rng.shuffle(fields)
        yield {"_id": key, **dict(fields)}


def wide_orders(count: int) -> Iterator[Doc]:
    """With 100 fields: nine others follow each of an order's own ten."""
    rng = random.Random(0)
    for order in each_order(count):
        wide = {}
        for name, value in order.items():
            wide[name] = value
            for n in range(9):
                number = rng.randrange(10**6)
                wide[f"field{len(wide)}"] = (number, number / 100, f"text {number}")[n % 3]
        yield wide
