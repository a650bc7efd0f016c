"""Hot code has two copies of its loop's body, and no result shows which one a document took."""

import gc
import weakref
from datetime import UTC, datetime

import pytest
from bson import Int64

import aggpipe
from aggpipe.plan.text import forget_recent
from tests.support.work import peak_bytes

HOT = aggpipe.Tuning(few_rows=0, hot_rows=0)
REFERENCE = aggpipe.Tuning(reference=True, kernels=False)
COUNT, UNSAMPLED = 200, 100  # the sample is every third document

# Only the general copy knows that `x` is there, and so that `k` is still a constant.
SET_TWICE = [
    {"$set": {"k": 5, "x": {"$ifNull": ["$a", 0]}}},
    {"$set": {"x": {"$add": ["$x", 1]}}},
]


@pytest.fixture(autouse=True)
def _no_compiled_code():
    forget_recent()


def numbered(count=COUNT, **odd):
    documents = [{"_id": n, "a": n, "list": [n, 1]} for n in range(count)]
    documents[UNSAMPLED] |= odd
    return documents


def results(documents, pipeline, tuning=HOT):
    return aggpipe.aggregate(documents, pipeline, tuning=tuning).to_list()


@pytest.mark.parametrize("count, tuning", [(COUNT, HOT), (20_000, aggpipe.Tuning())])
@pytest.mark.parametrize("key, identifier", [(None, None), ("$k", 5), ({"k": "$k"}, {"k": 5})])
def test_a_group_by_what_only_one_copy_knows_to_be_constant(count, tuning, key, identifier):
    group = {"_id": key, "k": {"$sum": "$k"}, "x": {"$sum": "$x"}, "o": {"$last": {"k": "$k"}}}
    assert results(numbered(count), [*SET_TWICE, {"$group": group}], tuning) == [
        {"_id": identifier, "k": 5 * count, "x": count * (count + 1) // 2, "o": {"k": 5}}
    ]


def test_a_group_of_a_removed_field_that_the_sample_never_has():
    group = {"_id": None, "z": {"$push": "$z"}, "a": {"$sum": "$a"}, "r": {"$first": "$$ROOT"}}
    documents = numbered(z=1)
    assert results(documents, [{"$unset": "z"}, {"$group": group}]) == [
        {"_id": None, "z": [], "a": sum(range(COUNT)), "r": documents[0]}
    ]


@pytest.mark.parametrize(
    "odd", [None, -0.0, float("nan"), Int64(2**40), datetime(2020, 1, 1, tzinfo=UTC)], ids=repr
)
@pytest.mark.parametrize(
    "ending",
    [
        {"$project": {"list": 1}},
        {"$group": {"_id": "$a", "all": {"$push": "$list"}}},
        {"$group": {"_id": None, "all": {"$push": {"n": "$list"}}}},
    ],
    ids=["caller", "keys", "one group"],
)
def test_an_odd_element_repeats_none_before_it(odd, ending):
    documents = numbered(list=[1, 2, odd, 3])
    pipeline = [{"$unwind": "$list"}, {"$set": {"list": {"$add": ["$list", 1]}}}, ending]
    assert repr(results(documents, pipeline)) == repr(results(documents, pipeline, REFERENCE))


def test_an_int_beyond_64_bits_is_neither_true_nor_false():
    with pytest.raises(aggpipe.AggregationError, match=r"_id 100: field 'a' .* beyond 64 bits"):
        results(numbered(a=2**70), [{"$project": {"r": {"$cond": ["$a", 1, 0]}}}])


def test_a_plan_keeps_nothing_of_its_sample():
    class Mark:
        pass

    alive = weakref.ref(mark := Mark())
    documents = [{"a": n, "list": [{"mark": mark}]} for n in range(COUNT)]
    join = {"from": "other", "localField": "a", "foreignField": "a", "as": "found"}
    pipeline = [{"$lookup": join}, {"$unwind": "$found"}, {"$set": {"m": "$found.list.mark"}}]
    cursor = aggpipe.aggregate(documents, pipeline, collections={"other": documents}, tuning=HOT)
    assert len(cursor.to_list()) == COUNT
    del documents, mark, cursor
    gc.collect()
    assert alive() is None


def test_samples_do_not_multiply_from_stage_to_stage():
    branches = [{"case": {"$eq": ["$_id", n]}, "then": {"$add": ["$a", n]}} for n in range(3)]
    step = {"$set": {"a": {"$switch": {"branches": branches, "default": {"$add": ["$a", 3]}}}}}
    found = []
    results(numbered(), [step])  # imports take memory too
    assert peak_bytes(lambda: found.extend(results(numbered(), [step] * 7))) < 16 << 20
    assert [each["a"] for each in found] == [n + 7 * min(n, 3) for n in range(COUNT)]
