"""What a refresh writes, and what it costs."""

import math
import subprocess
import sys
import threading
from functools import partial

import pytest
from bson import Decimal128, Int64
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe import View
from tests.views.comparing import assert_fresh, assert_same, typed

TOTALS = [{"$group": {"_id": "$store", "total": {"$sum": "$amount"}, "top": {"$max": "$amount"}}}]


def sales(count, stores=3):
    return [{"_id": n, "store": n % stores, "amount": n} for n in range(count)]


def test_options_in_the_text_of_a_pipeline():
    db = aggpipe.Database()
    db.sales.insert_many(sales(3))
    text = '{"$group": {"_id": "$$key", "n": {"$sum": 1}}}'
    call = f"db.sales.aggregate([{text}], {{let: {{key: 'text'}}, allowDiskUse: true}})"
    for options, key in ({}, "text"), ({"let": {"key": "keyword"}}, "keyword"):
        View(db.sales, call, into="totals", **options).refresh()
        assert list(db.totals.find()) == [{"_id": key, "n": 3}]
    with pytest.raises(OperationFailure, match="no option 'maxTimeMS'"):
        View(db.sales, call.replace("allowDiskUse", "maxTimeMS"), into="totals")


FROZEN = """
import datetime, freezegun
with freezegun.freeze_time("2020-01-11"):
    import aggpipe, aggpipe.olap
    db, day = aggpipe.Database(), {"id": "at", "granularity": "day"}
    db.sales.insert_one({"at": datetime.datetime(2020, 1, 1, 5)})
    model = {"source": "sales", "dimensions": [day | {"path": "at", "type": "time"}]}
    (olap := aggpipe.olap.OLAP(db)).create_cube("c", model | {"measures": []})
    db.sales.insert_one({"at": datetime.datetime(2020, 1, 1, 6)})
    rows = olap.aggregate("c", [day], date_return_format="iso")
    assert rows == [{"_count": 2, "d": {"at": "2020-01-01T00:00:00.000Z"}}]
"""


def test_dates_are_grouped_under_a_frozen_clock():
    subprocess.run([sys.executable, "-c", FROZEN], check=True)


def test_a_refresh_reads_and_writes_only_what_changed(db):
    db.sales.insert_many(sales(300, stores=30))
    view = View(db.sales, TOTALS, into="totals")
    first = view.refresh()
    assert (first.rebuilt, first.scanned, first.rows) == ("it is new", 300, 30)

    db.sales.delete_one({"_id": 299})
    db.sales.update_one({"_id": 0}, {"$set": {"unread": 1}})
    db.sales.delete_many({"store": 5})
    report = view.refresh()
    assert (report.rebuilt, report.scanned, report.changes, report.rows) == (None, 0, 12, 2)
    assert db.totals.find_one({"_id": 29}) == {"_id": 29, "total": 1341, "top": 269}
    assert_fresh(db.sales, TOTALS)
    assert view.refresh() == aggpipe.views.Refresh()


@pytest.mark.parametrize(
    "intruder", [1e300, 0.1, Int64(1), 2**31 - 1, Decimal128("0.001"), math.nan, -math.inf]
)
def test_a_term_that_is_taken_back_leaves_no_trace(intruder):
    db = aggpipe.Database()
    db.numbers.insert_many([{"x": 2}, {"x": 4}])
    outputs = {name: {f"${name}": "$x"} for name in ("sum", "avg", "stdDevPop")}
    view = View(db.numbers, [{"$group": {"_id": None, **outputs}}], into="totals")
    view.refresh()
    db.numbers.insert_one({"_id": "intruder", "x": intruder})
    view.refresh()
    db.numbers.delete_one({"_id": "intruder"})
    view.refresh()
    expected = {"_id": None, "sum": 6, "avg": 3.0, "stdDevPop": 1.0}
    assert typed(db.totals.find_one()) == typed(expected)


def test_a_group_shows_a_key_that_one_of_its_documents_has(db):
    db.create_collection("sales", collation={"locale": "en", "strength": 2})
    db.sales.insert_many([{"_id": n, "store": s} for n, s in enumerate(["Oslo", "OSLO", 1, 1.0])])
    view = View(db.sales, [{"$group": {"_id": "$store", "n": {"$sum": 1}}}], into="totals")
    view.refresh()
    assert_same(db.totals.find(), [{"_id": "Oslo", "n": 2}, {"_id": 1, "n": 2}])
    db.sales.delete_many({"_id": {"$in": [0, 2]}})
    view.refresh()
    assert sorted(repr(row["_id"]) for row in db.totals.find()) == ["'OSLO'", "1.0"]


@pytest.mark.parametrize(
    "pipeline",
    [
        [{"$count": "n"}],
        [{"$bucket": {"groupBy": "$amount", "boundaries": [0, 4], "default": "more"}}],
        [
            {"$group": {"_id": "$store", "amounts": {"$push": "$amount"}}},
            {"$unwind": "$amounts"},
            {"$unset": "_id"},
        ],
        [{"$group": {"_id": "$store", "n": {"$sum": "$amount"}}}, {"$project": {"_id": "$n"}}],
    ],
)
def test_later_stages(db, pipeline):
    db.sales.insert_many(sales(7))
    view = View(db.sales, pipeline, into="totals")
    view.refresh()
    db.sales.update_many({}, {"$inc": {"amount": 2}})
    db.sales.delete_one({"_id": 1})
    view.refresh()
    assert_fresh(db.sales, pipeline)


def test_a_join_after_the_group_is_made_at_every_refresh(db):
    db.sales.insert_many(sales(4))
    join = {"from": "stores", "localField": "_id", "foreignField": "_id", "as": "store"}
    view = View(db.sales, pipeline := [*TOTALS, {"$lookup": join}], into="totals")
    view.refresh()
    db.stores.insert_one({"_id": 1, "city": "Oslo"})
    view.refresh()
    assert_fresh(db.sales, pipeline)


def test_a_change_too_large_for_one_transaction(db):
    db.sales.insert_one({"_id": 0, "tags": []})
    pipeline = [{"$unwind": "$tags"}, {"$group": {"_id": "$tags", "n": {"$sum": 1}}}]
    view = View(db.sales, pipeline, into="totals")
    view.refresh()
    db.sales.update_one({"_id": 0}, {"$set": {"tags": list(range(1100))}})
    assert view.refresh().rows == 1100
    assert_fresh(db.sales, pipeline)
    state = db[db["aggpipe.views"].find_one()["state"]]
    assert state.count_documents({}) == 1100  # and no journal


def test_a_bad_document_is_named_and_can_be_mended(db):
    db.sales.insert_one({"_id": 1, "amount": 2})
    pipeline = [{"$group": {"_id": None, "sum": {"$sum": {"$divide": [8, "$amount"]}}}}]
    view = View(db.sales, pipeline, into="totals")
    view.refresh()
    db.sales.insert_one({"_id": 2, "amount": 0})
    with pytest.raises(OperationFailure, match=r"stage 1 \(\$group\).*_id 2"):
        view.refresh()
    assert db.totals.find_one() == {"_id": None, "sum": 4}
    db.sales.update_one({"_id": 2}, {"$set": {"amount": 1}})
    assert not view.refresh().rebuilt
    assert db.totals.find_one() == {"_id": None, "sum": 12}


@pytest.mark.parametrize(
    "bad, message",
    [({"store": [1]}, "_id may not be array"), ({"store": 9, "amount": 0}, "duplicate key")],
)
def test_a_row_that_the_results_refuse_is_reported_until_it_goes(db, bad, message):
    db.sales.insert_many(sales(3))
    view = View(db.sales, TOTALS, into="totals")
    view.refresh()
    db.totals.create_index("total", unique=True)
    db.sales.insert_one({"_id": "bad", **bad})
    for _ in range(2):
        with pytest.raises(OperationFailure, match=message):
            view.refresh()
        assert db.totals.count_documents({}) == 3
    db.sales.delete_one({"_id": "bad"})
    assert not view.refresh().rebuilt
    assert_fresh(db.sales, TOTALS)
    assert len(db.list_collection_names()) == 4


def test_javascript_map_reduce(db):
    db.posts.insert_many([{"_id": n, "tags": ["a", "bc"[n % 2]]} for n in range(5)])
    view = View.map_reduce(
        db.posts,
        "function () { this.tags.forEach(tag => emit(tag, weight)) }",
        "function (tag, counts) { return Array.sum(counts) }",
        "function (tag, count) { return {count: count} }",
        query={"_id": {"$gt": 0}},
        scope={"weight": 10},
        into="tags",
    )
    view.refresh()
    db.posts.delete_many({"tags": "c"})
    view.refresh()
    assert_same(db.tags.find(), [{"_id": tag, "value": {"count": 20.0}} for tag in "ab"])


def test_a_deletion_from_a_large_group_reduces_only_a_path():
    db, handed = aggpipe.Database(), []

    def largest(key, values):
        handed.extend(values)
        return max(values)

    db.sales.insert_many(sales(20_000))
    view = View.map_reduce(db.sales, lambda sale: [("all", sale["amount"])], largest, into="top")
    view.refresh()
    handed.clear()
    db.sales.delete_one({"_id": 19_999})
    view.refresh()
    assert db.top.find_one() == {"_id": "all", "value": 19_998}
    assert len(handed) < 400


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("kind", [list, tuple])
def test_an_accumulator_in_python_may_keep_any_state(kind):
    db = aggpipe.Database()
    db.sales.insert_many(sales(30, stores=1))
    functions = {
        "init": lambda: kind(),
        "accumulate": lambda state, amount: state + kind([amount]),
        "merge": lambda state, later: state + later,
        "finalize": list,
    }
    custom = {"$accumulator": {**functions, "accumulateArgs": ["$amount"]}}
    view = View(db.sales, [{"$group": {"_id": None, "all": custom}}], into="totals")
    view.refresh()
    db.sales.delete_many({"_id": {"$gt": 3, "$lt": 28}})
    view.refresh()
    assert db.totals.find_one()["all"] == [0, 1, 2, 3, 28, 29]


def test_followers_and_writers_in_threads(db):
    db.sales.insert_one({"_id": -1, "store": 0, "amount": 0})
    stop, views = threading.Event(), [View(db.sales, TOTALS, into="totals") for _ in range(3)]
    followers = [threading.Thread(target=partial(v.follow, 0.01, stop=stop)) for v in views[1:]]
    for follower in followers:
        follower.start()
    try:
        for sale in sales(30):
            db.sales.insert_one(sale)
            if sale["_id"] % 5 == 0:
                views[0].refresh()
                assert_fresh(db.sales, TOTALS)
        assert all(follower.is_alive() for follower in followers)
    finally:
        stop.set()
        for follower in followers:
            follower.join()


def test_follow_catches_up_by_itself(db):
    db.sales.insert_many(sales(3))
    stop, seen = threading.Event(), []

    def on_refresh(report):
        seen.append(report.changes)
        db.sales.insert_one({"store": 0, "amount": 1}) if len(seen) < 3 else stop.set()

    View(db.sales, TOTALS, into="totals").follow(0.001, stop=stop, on_refresh=on_refresh)
    assert seen == [0, 1, 1]
    assert_fresh(db.sales, TOTALS)


GROUP = {"$group": {"_id": "$store"}}


@pytest.mark.parametrize(
    "pipeline, reason",
    [
        ([{"$changeStream": {}}, GROUP], "never end"),
        ([GROUP, {"$collStats": {}}], "only a MongoDB server"),
        ([GROUP, {"$out": "elsewhere"}], "writes its results itself"),
        ([GROUP, {"$unionWith": "totals"}], "its own results"),
    ],
)
def test_what_cannot_be_maintained_is_refused(pipeline, reason):
    with pytest.raises(OperationFailure, match=reason):
        View(aggpipe.Database().sales, pipeline, into="totals")


@pytest.mark.parametrize(
    "options, reason",
    [
        ({"into": "sales"}, "cannot replace its source"),
        ({"into": "aggpipe.views"}, "reserved"),
        ({"into": ""}, "cannot name"),
        ({"into": "t", "let": {"today": "$$NOW"}}, "must be constants"),
        ({"into": "t", "watermark": "$at"}, "may not start"),
    ],
)
def test_bad_options_are_refused(options, reason):
    with pytest.raises(OperationFailure, match=reason):
        View(aggpipe.Database().sales, [GROUP], **options)


@pytest.mark.parametrize(
    "mistake",
    [
        *(lambda c, i=i: View(c, TOTALS, into="t").follow(i) for i in (0, "1", True, math.nan)),
        *(lambda c, n=n: View(c, TOTALS, into=n) for n in ("", "sales", "system.t", None)),
        *(lambda c, w=w: View(c, TOTALS, into="t", watermark=w) for w in (1, "$at")),
        lambda c: View([], TOTALS, into="t"),
    ],
)
def test_a_mistake_of_the_caller_is_a_value_error(mistake):
    with pytest.raises(ValueError) as caught:
        mistake(aggpipe.Database().sales)
    assert isinstance(caught.value, aggpipe.AggregationError)
