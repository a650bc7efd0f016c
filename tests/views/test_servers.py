"""What only a server can do to a view."""

from datetime import datetime

import pytest
from bson import DBRef, ObjectId
from pymongo.errors import OperationFailure

from aggpipe import View
from tests.views import crashes
from tests.views.comparing import assert_fresh
from tests.views.test_results import TOTALS, sales

HEADS = "aggpipe.views"


@pytest.fixture
def view(mongo_db):
    mongo_db.sales.insert_many(sales(9))
    view = View(mongo_db.sales, TOTALS, into="totals")
    assert "turned on changeStreamPreAndPostImages" in view.refresh().notes[0]
    return view


def test_lost_pre_images(mongo_db, view):
    mongo_db.command("collMod", "sales", changeStreamPreAndPostImages={"enabled": False})
    mongo_db.sales.delete_one({"_id": 8})
    report = view.refresh()
    assert "no pre-image" in report.rebuilt and report.notes
    assert_fresh(mongo_db.sales, TOTALS)


def test_documents_too_large_for_one_event(mongo_db):
    mongo_db.sales.insert_one({"_id": 1, "text": "a" * 9_000_000})
    pipeline = [{"$group": {"_id": None, "size": {"$sum": {"$strLenBytes": "$text"}}}}]
    (view := View(mongo_db.sales, pipeline, into="totals")).refresh()
    mongo_db.sales.update_one({}, [{"$set": {"text": {"$concat": ["$text", "b"]}}}])
    assert not view.refresh().rebuilt
    assert mongo_db.totals.find_one()["size"] == 9_000_001


def test_ids_and_keys_of_every_kind(mongo_db):
    ids = [None, 1.5, "a", {"a": 1}, DBRef("c", 1), b"x", ObjectId(), True, datetime(2020, 1, 1)]
    mongo_db.sales.insert_many([{"_id": id, "store": {"k": id}, "amount": id} for id in ids])
    view = View(mongo_db.sales, TOTALS, into="totals", memory_limit="2KB")
    assert view.refresh().scanned == len(ids)
    mongo_db.sales.update_many({}, {"$set": {"amount": 3}})
    assert not view.refresh().rebuilt
    assert_fresh(mongo_db.sales, TOTALS)


@pytest.mark.usefixtures("small_limits")
def test_a_bad_document_that_was_mended_many_changes_later(mongo_db):
    mongo_db.sales.insert_one({"_id": -1, "amount": 1})
    pipeline = [{"$group": {"_id": None, "sum": {"$sum": {"$divide": [1, "$amount"]}}}}]
    (view := View(mongo_db.sales, pipeline, into="totals")).refresh()
    mongo_db.sales.insert_many(sales(20))
    mongo_db.sales.delete_one({"amount": 0})
    assert "an earlier version" in view.refresh().rebuilt
    assert_fresh(mongo_db.sales, pipeline)


def test_the_transaction_of_a_dead_refresher_does_not_hold_it_up(mongo_client, mongo_db, view):
    mongo_db.sales.delete_one({"_id": 8})
    with mongo_client.start_session() as dead:
        mongo_db[HEADS].update_one({}, {"$set": {"writer": dead.session_id}})
        dead.start_transaction()
        mongo_db[HEADS].update_one({}, {"$set": {"version": -1}}, session=dead)
        view.refresh()
        with pytest.raises(OperationFailure, match="abort"):
            dead.commit_transaction()
    assert_fresh(mongo_db.sales, TOTALS)


def test_a_refresher_that_stalls_changes_nothing_when_it_wakes(mongo_db):
    mongo_db.sales.insert_many(sales(3))
    meanwhile = []

    def amounts(sale):
        while meanwhile:
            meanwhile.pop()()
        yield "all", sale["amount"]

    slow, quick = (
        View.map_reduce(mongo_db.sales, amounts, lambda _, v: sum(v), into="t") for _ in range(2)
    )
    for amount in 10, 100:
        meanwhile += [quick.refresh, lambda a=amount: mongo_db.sales.insert_one({"amount": a})]
        mongo_db.sales.insert_one({"amount": 1000})
        slow.refresh()
    assert list(mongo_db.t.find()) == [{"_id": "all", "value": 2113}]
    assert len(mongo_db.list_collection_names()) == 4


def test_a_few_crashes(mongo_uri):
    assert crashes.run(mongo_uri, kills=2, documents=150).total() == 2


def test_a_few_crashes_without_transactions(standalone_uri):
    assert crashes.run(standalone_uri, kills=2, documents=150).total() == 2


def test_a_server_side_view_is_recomputed(mongo_db):
    mongo_db.sales.insert_many(sales(9))
    mongo_db.create_collection(
        "large", viewOn="sales", pipeline=[{"$match": {"amount": {"$gt": 4}}}]
    )
    assert View(mongo_db.large, TOTALS, into="totals").refresh().rebuilt
    assert_fresh(mongo_db.large, TOTALS)


def test_a_standalone_server_is_recomputed(standalone_db):
    db = standalone_db
    db.sales.insert_many(sales(9))
    view = View(db.sales, TOTALS, into="totals")
    tags = View.map_reduce(db.sales, lambda s: [(1, s["amount"])], lambda _, v: max(v), into="top")
    for _ in range(2):
        db.sales.delete_one({})
        assert view.refresh().rebuilt and tags.refresh().rebuilt
        assert_fresh(db.sales, TOTALS)
    assert list(db.top.find()) == [{"_id": 1, "value": 8}]
    assert sorted(db.list_collection_names()) == [HEADS, "sales", "top", "totals"]


@pytest.mark.usefixtures("small_limits")
def test_a_watermark(standalone_db):
    db = standalone_db
    db.sales.insert_many([sale | {"day": sale["_id"] // 4} for sale in sales(30)])
    view = View(db.sales, TOTALS, into="totals", watermark="day")
    assert view.refresh().changes == 30
    db.sales.insert_many([{"store": 1, "amount": 50, "day": day} for day in (7, 7, 8)])
    report = view.refresh()
    assert (report.rebuilt, report.changes, report.rows) == (None, 3, 1)
    assert_fresh(db.sales, TOTALS)
    assert view.refresh().changes == 0

    db.sales.insert_one({"store": 1, "amount": 50, "day": 2})
    assert "below the watermark" in view.refresh().rebuilt
    db.sales.delete_one({"_id": 0})
    assert view.refresh().rebuilt
    assert_fresh(db.sales, TOTALS)

    with pytest.raises(OperationFailure, match="watermark 'dya' must be a single value"):
        View(db.sales, TOTALS, into="other", watermark="dya").refresh()
