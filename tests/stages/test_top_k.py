"""A top-k drops documents by its cutoff in compiled code, and loses no winner by that."""

import math
import random
from datetime import UTC, datetime

import pytest
from bson import Decimal128, Int64

import aggpipe
from aggpipe.memory.sorter import Sorter
from aggpipe.values.types import MISSING

SMALL = aggpipe.Tuning(few_rows=0, hot_rows=0, list_rows=8, batch_rows=16)
REFERENCE = aggpipe.Tuning(reference=True, kernels=False)
DAY = datetime(2020, 1, 1)
KEYS = {
    "ties": [1, 1.0, Int64(1), 2, 0, -0.0],
    "gaps": [None, MISSING, [], 1, "a"],
    "NaN": [math.nan, -math.inf, math.inf, 3, Decimal128("NaN"), Decimal128("3")],
    "arrays": [[0, 9], (1, 8), 4, 5, [None, 4], {"x": 1}],
    "dates": [DAY, DAY.replace(microsecond=400), DAY.replace(tzinfo=UTC), DAY.replace(day=2)],
    "cases": ["a", "A", "b", "B"],
}


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("name", KEYS)
def test_ties_and_odd_keys_at_the_cutoff(name, direction):
    keys = random.Random(0).choices(KEYS[name], k=300)
    documents = [{"_id": n} | ({} if k is MISSING else {"k": k}) for n, k in enumerate(keys)]
    options = {"collation": {"locale": "en", "strength": 2}} if name == "cases" else {}
    for limit in 3, 90:
        # By the second key, the last documents win their ties.
        pipeline = [{"$sort": {"k": direction, "_id": -1}}, {"$limit": limit}]
        got, want = (
            [each["_id"] for each in aggpipe.aggregate(documents, pipeline, tuning=t, **options)]
            for t in (SMALL, REFERENCE)
        )
        assert got == want


def test_most_documents_never_reach_the_sort(monkeypatch):
    documents, sizes, add = [{"k": n * 7919 % 2003} for n in range(2003)], [], Sorter.add
    monkeypatch.setattr(Sorter, "add", lambda self, b: (sizes.append(b.size), add(self, b)))
    found = aggpipe.aggregate(documents, [{"$sort": {"k": -1}}, {"$limit": 2}], tuning=SMALL)
    assert found.to_list() == [{"k": 2002}, {"k": 2001}]
    assert 0 < sum(sizes) < 200
