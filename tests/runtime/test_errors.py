"""Bad input gets an `OperationFailure` that names its cause."""

import pickle
import random
from functools import reduce
from itertools import islice

import pytest
from pymongo.errors import OperationFailure

import aggpipe
from tests import fuzz_pipelines

sizes = pytest.mark.parametrize("size", [1, 100, 12_000])


def failure(source, *pipeline, **options):
    with pytest.raises(OperationFailure) as caught:
        aggpipe.aggregate(source, list(pipeline), **options).to_list()
    return caught.value


def nested(depth, wrap):
    return reduce(lambda inner, _: wrap(inner), range(depth), 1)


@sizes
def test_the_message_says_where_and_why(size):
    docs = [*({"_id": n, "qty": 1} for n in range(size - 1)), {"_id": "bad", "qty": "two"}]
    error = failure(docs, {"$match": {}}, {"$set": {"total": {"$multiply": ["$qty", 2]}}})
    assert str(error).startswith("stage 2 ($set), field 'total', $multiply, document _id 'bad': ")
    assert "string 'two'" in str(error)
    assert pickle.loads(pickle.dumps(error)).details == error.details


@pytest.mark.parametrize(
    "stage, code, hint",
    [
        ({"$grup": {}}, 40324, "$group"),
        ({"$set": {"a": {"$multipy": [1, 2]}}}, 168, "$multiply"),
        ({"$match": {"a": {"$gtee": 1}}}, 2, "$gte"),
        ({"$group": {"_id": 1, "a": {"$summ": 1}}}, 15952, "$sum"),
    ],
)
def test_a_misspelt_name_gets_a_suggestion(stage, code, hint):
    error = failure([], stage)
    assert error.code == code and f"did you mean {hint}?" in str(error)


def test_a_stage_that_only_a_server_can_run_says_so():
    assert "server" in str(failure([{}], {"$collStats": {"count": {}}}))


def test_an_unknown_collection_lists_the_known_ones():
    stage = {"$lookup": {"from": "prodcts", "localField": "a", "foreignField": "b", "as": "c"}}
    assert "'products', 'stores'" in str(
        failure([], stage, collections={"products": [], "stores": []})
    )


@sizes
@pytest.mark.parametrize("wrap", [list, iter])
def test_an_item_that_is_not_a_document(size, wrap):
    source = wrap([*({"n": 1} for _ in range(size - 1)), 5])
    error = failure(source, {"$group": {"_id": "$n"}})
    assert f"item {size - 1} is not a document: int 5" in str(error)


def self_containing():
    value = {}
    value["a"] = value["b"] = value
    return value


@sizes
@pytest.mark.parametrize(
    "value, code",
    [
        (self_containing(), 15),
        (nested(5000, lambda inner: {"a": inner}), 15),
        (nested(5000, lambda inner: (inner,)), 15),
        (nested(60, lambda inner: [inner, inner]), 10334),
    ],
    ids=["itself", "documents", "tuples", "shared"],
)
@pytest.mark.parametrize("pipeline", [[], [{"$group": {"_id": "$v"}}], [{"$sort": {"v": 1}}]])
def test_a_value_that_is_too_deep_or_too_large(size, value, code, pipeline):
    docs = [*({"v": {"a": 1}} for _ in range(size - 1)), {"v": value}]
    assert failure(docs, *pipeline).code == code


@pytest.mark.parametrize(
    "pipeline",
    [
        [{"$set": {"a": nested(5000, lambda inner: {"$abs": inner})}}],
        [{"$match": nested(5000, lambda inner: {"$and": [inner]})}],
        [{"$match": self_containing()}],
        [{"$limit": 1}] * 1001,
        [{"$match": {1: 2}}],
        [{"$set": {"a": object()}}],
        [None],
    ],
    ids=lambda _: "",
)
def test_a_pipeline_that_no_server_would_take(pipeline):
    assert failure([{}], *pipeline).code


def test_the_longest_pipeline_runs():
    pipeline = [{"$set": {"n": {"$add": ["$n", 1]}}}] * 1000
    assert aggpipe.aggregate([{"n": 0}] * 50, pipeline).to_list() == [{"n": 1000}] * 50


@pytest.mark.parametrize("limit", ["lots", -1, 0, True, "12 parsecs"])
def test_a_bad_memory_limit(limit):
    assert "memory_limit must be" in str(failure([], memory_limit=limit))


def test_damaged_pipelines_give_results_or_an_operation_failure():
    rng = random.Random(0)
    cases = islice(fuzz_pipelines.damaged_cases(rng), 3000)
    assert list(filter(None, fuzz_pipelines.faults(rng, cases))) == []


def test_disk_use_is_not_allowed_by_any_text():
    assert "True or False" in str(failure([], allow_disk_use="no"))


@pytest.mark.parametrize("size", [2, 40, 3000])
@pytest.mark.parametrize("source", [list, iter])
@pytest.mark.parametrize(
    "stage",
    [
        {"$match": {"by_year.2024": 5}},
        {"$group": {"_id": 0, "n": {"$sum": "$by_year.2024"}}},
        {"$sort": {"by_year.2024": 1}},
        {"$project": {"by_year.2024": 1}},
    ],
)
def test_a_key_that_is_no_string_is_refused_at_any_size(size, source, stage):
    assert "must be a string, not int 2024" in str(
        failure(source([{"by_year": {2024: 5}}] * size), stage)
    )


@pytest.mark.parametrize("doubled", [{"l": "$a", "r": "$a"}, ["$a", "$a"]])
def test_a_document_that_doubles_at_each_stage_is_refused(doubled):
    assert failure([{"a": 1}], *[{"$set": {"a": doubled}}] * 30).code in (10334, 292)
