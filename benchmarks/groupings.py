"""Four groupings of sales, for the benchmarks of file formats and tables."""

import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import bson

from benchmarks.workloads import WORKLOADS, Doc, Workload

DISTINCT = 10_000
ROUNDS = 5


def quantities(key: object, key_of: Callable[[Doc], object]) -> Workload:
    def by_hand(documents: list[Doc]) -> list[Doc]:
        sums: Counter[Any] = Counter()
        for document in documents:
            sums[key_of(document)] += document["qty"]
        return [{"_id": name, "qty": qty} for name, qty in sorted(sums.items())]

    return Workload(
        [{"$group": {"_id": key, "qty": {"$sum": "$qty"}}}, {"$sort": {"_id": 1}}], by_hand
    )


JOBS = {
    "totals_by_store": WORKLOADS["totals_by_store"],
    "pricing_summary": WORKLOADS["pricing_summary"],  # six fields, one of them a date
    "by_object_id": quantities("$product", lambda sale: sale["product"]),
    "by_nested_date": quantities(
        {"$year": "$customer.since"}, lambda sale: sale["customer"]["since"].year
    ),
}


def as_stored(sale: Doc) -> Doc:
    """With ObjectIds for its own key and its product's, and a date in a nested document."""
    product = bson.ObjectId(f"{sale['product']:024x}")
    customer = {**sale["customer"], "since": sale["at"]}
    return {**sale, "_id": bson.ObjectId(), "product": product, "customer": customer}


def seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    action(*arguments)
    return time.process_time() - start


def check(found: list[Doc], expected: list[Doc]) -> None:
    for row, right in zip(found, expected, strict=True):
        assert row.keys() == right.keys() and row["_id"] == right["_id"], (row, right)
        assert all(math.isclose(row[k], right[k]) for k in row.keys() - {"_id"}), (row, right)
