"""What joins promise beyond their results, which the recorded cases check."""

import gc
import weakref

import pytest

import aggpipe

EQUAL = {"$match": {"$expr": {"$eq": ["$_id", "$$k"]}}}


def products(count=50):
    return ({"_id": n, "name": f"p{n}"} for n in range(count))


@pytest.mark.parametrize(
    "how, note",
    [
        ({"localField": "k", "foreignField": "_id"}, "hash join"),
        ({"let": {"k": "$k"}, "pipeline": [EQUAL]}, "hash join"),
        ({"pipeline": [{"$limit": 1}]}, "the pipeline runs once"),
    ],
)
def test_how_a_join_runs(how, note):
    stage = {"$lookup": {"from": "products", "as": "p", **how}}
    assert f"[{note}]" in aggpipe.explain([], [stage], collections={"products": []})


def test_a_one_shot_generator_can_be_joined_twice():
    join = {"from": "products", "localField": "k", "foreignField": "_id"}
    pipeline = [{"$lookup": join | {"as": name}} for name in "pq"]
    found = aggpipe.aggregate([{"k": 3}], pipeline, collections={"products": products()})
    assert list(found) == [{"k": 3, **{name: [{"_id": 3, "name": "p3"}] for name in "pq"}}]


def test_lookup_then_unwind_builds_no_array():
    """Four million pairs pass under a limit that would hold a tenth of their pointers."""
    pipeline = [
        {"$lookup": {"from": "products", "pipeline": [], "as": "p"}},
        {"$unwind": "$p"},
        {"$group": {"_id": None, "total": {"$sum": "$p._id"}}},
    ]
    others = {"products": list(products(2000))}
    found = aggpipe.aggregate([{}] * 2000, pipeline, collections=others, memory_limit="3MB")
    assert list(found) == [{"_id": None, "total": 2000 * sum(range(2000))}]


def test_a_pipeline_that_reads_no_variable_runs_once_for_each_key():
    docs = [{"k": n % 5, "v": n} for n in range(2000)]
    latest = [{"$sort": {"v": -1}}, {"$limit": 1}]
    join = {
        "from": "docs",
        "localField": "k",
        "foreignField": "k",
        "pipeline": latest,
        "as": "last",
    }
    arguments = {"source": docs, "pipeline": [{"$lookup": join}], "collections": {"docs": docs}}
    assert [doc["last"] for doc in aggpipe.aggregate(**arguments)] == [[d] for d in docs[-5:]] * 400
    assert "in 2,000, out 5," in aggpipe.explain(**arguments, analyze=True)


def test_later_batches_with_known_keys_and_with_new_ones():
    keys = [*[1, 2] * 100, *[2.0, 1] * 100, *[None, 1, 3] * 100, *[2, 3] * 100]
    db, other = aggpipe.Database(), [{"_id": n, "list": [n]} for n in (1, 2, 3)]
    db.c.insert_many([{"k": key} for key in keys])
    join = {"from": "other", "localField": "k", "foreignField": "_id", "as": "found"}
    tuning = aggpipe.Tuning(few_rows=0, list_rows=0, batch_rows=100, column_rows=100)
    cursor = aggpipe.aggregate(
        db.c, [{"$lookup": join}], collections={"other": other}, tuning=tuning
    )
    for key, result in zip(keys, cursor, strict=True):
        assert result["found"] == ([{"_id": key, "list": [key]}] if key else [])
        for each in result["found"]:  # which no later result may show
            each["list"].clear()
        result["found"].append(None)


def test_a_finished_join_leaves_its_input_to_no_cycle():
    class Documents(list):
        pass

    alive = weakref.ref(other := Documents([{"_id": 1}]))
    join = {"from": "other", "localField": "k", "foreignField": "_id", "as": "found"}
    options = {"collections": {"other": other}, "tuning": aggpipe.Tuning(few_rows=0)}
    gc.disable()
    try:
        found = aggpipe.aggregate([{"k": 1}], [{"$lookup": join}], **options).to_list()
        del other, options
        assert (found, alive()) == ([{"k": 1, "found": [{"_id": 1}]}], None)
    finally:
        gc.enable()
