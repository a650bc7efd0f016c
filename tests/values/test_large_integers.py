"""An int beyond 64 bits has no BSON type, though a batch of such values seems to hold only ints."""

import pytest

import aggpipe

TUNINGS = [aggpipe.Tuning(), aggpipe.Tuning(list_rows=0, few_rows=0)]


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("rows", [4, 80, 6000])
@pytest.mark.parametrize(
    "stage",
    [
        {"$sort": {"a": 1}},
        {"$sort": {"inner": 1}},
        {"$group": {"_id": None, "all": {"$addToSet": "$a"}}},
        {"$sortByCount": "$a"},
    ],
)
def test_it_can_be_neither_ordered_nor_told_from_others(stage, rows, tuning):
    numbers = [2**70 if n % 2 else 1 for n in range(rows)]
    documents = [{"a": number, "inner": {"a": number}} for number in numbers]
    with pytest.raises(aggpipe.AggregationError, match="int beyond 64 bits"):
        aggpipe.aggregate(documents, [stage], tuning=tuning).to_list()


@pytest.mark.parametrize("tuning", TUNINGS)
def test_it_passes_through(tuning):
    documents = [{"n": -n, "a": 2**70} for n in range(80)]
    pipeline = [{"$sort": {"n": 1}}, {"$group": {"_id": None, "all": {"$push": "$a"}}}]
    assert aggpipe.aggregate(documents, pipeline, tuning=tuning).next()["all"] == [2**70] * 80
