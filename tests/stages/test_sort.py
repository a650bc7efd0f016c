"""`$sort`, where the recorded cases do not reach."""

import pytest

import aggpipe


@pytest.mark.parametrize("tuning", [aggpipe.Tuning(), aggpipe.Tuning(few_rows=0)])
def test_a_dropped_field_that_is_set_again_later_sorts_as_null(tuning):
    documents = [{"_id": 1, "l": [{"p": 5}]}, {"_id": 2, "l": []}]
    pipeline = [
        {"$set": {"v": 1}},
        {"$unset": "l.p"},
        {"$sort": {"l.p": 1, "_id": -1}},
        {"$set": {"l.p": 0}},
    ]
    assert [d["_id"] for d in aggpipe.aggregate(documents, pipeline, tuning=tuning)] == [2, 1]
