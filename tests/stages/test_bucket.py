"""`$bucket` bisects its boundaries, and gives what the `$switch` that defines it gives."""

import math
from datetime import UTC, datetime
from itertools import pairwise

import pytest
from bson import Decimal128, Int64

import aggpipe

NUMBERS = [-1, -0.0, 0, 2, 2.5, Int64(7), math.nan, math.inf, 2.0**53, Int64(2**53 + 1), None]
DAYS = [datetime(2020, 1, day) for day in (1, 2, 3)]
OTHERS = ["a", "B", "b", "c", True, [1], Decimal128("2.5"), *DAYS, DAYS[1].replace(tzinfo=UTC)]
BOUNDARIES = [
    [0, 2.5, 7],
    [-math.inf, 0, math.inf],
    [math.nan, 0, Int64(2**53 + 1), 1e300],
    [Decimal128("0"), Decimal128("2.5"), 9],
    ["a", "b", "c"],
    DAYS,
]


@pytest.mark.parametrize("boundaries", BOUNDARIES, ids=repr)
@pytest.mark.parametrize("values", [NUMBERS[:6], NUMBERS, NUMBERS + OTHERS], ids=len)
def test_each_value_is_in_the_bucket_of_its_branch(values, boundaries):
    documents = [{"_id": n, "v": v} for n, v in enumerate(values * 12)] + [{"_id": -1}]
    (stored := aggpipe.Database().c).insert_many(documents)
    branches = [
        {"case": {"$and": [{"$gte": ["$v", lower]}, {"$lt": ["$v", upper]}]}, "then": lower}
        for lower, upper in pairwise(boundaries)
    ]
    key, output = {"$switch": {"branches": branches, "default": False}}, {"n": {"$push": "$_id"}}
    bucket = {"groupBy": "$v", "boundaries": boundaries, "default": False, "output": output}
    options = {"tuning": aggpipe.Tuning(few_rows=0, hot_rows=0, list_rows=0)}
    for collation in {"locale": "simple"}, {"locale": "en", "strength": 2}:
        options["collation"] = collation
        spelt_out = [{"$group": {"_id": key, **output}}, {"$sort": {"_id": 1}}]
        want = repr(aggpipe.aggregate(documents, spelt_out, **options).to_list())
        for source in documents, stored:
            found = aggpipe.aggregate(source, [{"$bucket": bucket}], **options)
            assert repr(found.to_list()) == want
