"""Views with no group, views that are recomputed, and views in another database."""

import uuid

import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe import View
from tests.views.comparing import assert_fresh, assert_same, from_scratch
from tests.views.test_pre_images import are_on
from tests.views.test_results import TOTALS, sales

LARGE = [{"$match": {"amount": {"$gte": 10}}}, {"$set": {"twice": {"$multiply": ["$amount", 2]}}}]
JOIN = {"$lookup": {"from": "stores", "localField": "store", "foreignField": "_id", "as": "at"}}
BY_CITY = [JOIN, {"$group": {"_id": {"$first": "$at.city"}, "total": {"$sum": "$amount"}}}]


def test_a_view_with_no_group_costs_what_changed(db):
    db.sales.insert_many(sales(30))
    view = View(db.sales, LARGE, into="totals")
    assert (view.refresh().scanned, db.totals.count_documents({})) == (30, 20)
    db.sales.update_many({"_id": {"$in": [1, 2, 20]}}, {"$inc": {"amount": 8}})
    db.sales.delete_one({"_id": 29})
    report = view.refresh()
    assert (report.rebuilt, report.scanned, report.changes, report.rows) == (None, 0, 4, 3)
    assert_fresh(db.sales, LARGE)


def test_rows_with_one_id_are_an_error_until_the_document_is_mended(db):
    db.sales.insert_one({"_id": 0, "tags": ["a"]})
    (view := View(db.sales, [{"$unwind": "$tags"}], into="totals")).refresh()
    db.sales.update_one({}, {"$push": {"tags": "b"}})
    with pytest.raises(OperationFailure, match="duplicate key"):
        view.refresh()
    assert list(db.totals.find()) == [{"_id": 0, "tags": "a"}]
    db.sales.update_one({}, {"$pull": {"tags": "a"}})
    view.refresh()
    assert list(db.totals.find()) == [{"_id": 0, "tags": "b"}]


def test_a_view_with_no_group_by_a_watermark(standalone_db):
    view = View(standalone_db.sales, LARGE, into="totals", watermark="_id")
    for part in sales(30)[:20], sales(30)[20:]:
        standalone_db.sales.insert_many(part)
        assert view.refresh().changes == len(part)
        assert_fresh(standalone_db.sales, LARGE)


def test_one_version_does_not_mix_the_state_of_two_kinds():
    db = aggpipe.Database()
    db.sales.insert_many(sales(30))
    for pipeline in TOTALS, LARGE, TOTALS:
        assert View(db.sales, pipeline, into="totals", version=1).refresh().rebuilt
        assert_fresh(db.sales, pipeline)


def test_a_join_before_the_group_is_recomputed_and_says_why(db):
    db.sales.insert_many(sales(9))
    db.stores.insert_many([{"_id": 0, "city": "Oslo"}, {"_id": 1, "city": "Oslo"}])
    view = View(db.sales, BY_CITY, into="totals")
    assert "recomputed in full" in view.refresh().notes[0]
    db.stores.update_one({"_id": 1}, {"$set": {"city": "Bergen"}})
    report = view.refresh()
    assert "stage 1 ($lookup), it reads 'stores'" in report.rebuilt and not report.notes
    assert_fresh(db.sales, BY_CITY)
    assert isinstance(db, aggpipe.Database) or not are_on(db.sales)


@pytest.mark.parametrize(
    "pipeline, reason",
    [
        ([{"$match": {"$expr": {"$lt": ["$at", "$$NOW"]}}}, *TOTALS], "$$NOW changes"),
        ([{"$match": {"$expr": {"$lt": [{"$rand": {}}, 2]}}}], "$rand gives another result"),
        ([{"$limit": 5}, *TOTALS], "stage 1 ($limit) does not treat each document by itself"),
        ([*LARGE, {"$sort": {"twice": -1}}], "stage 3 ($sort) does not"),
        ([JOIN], "it reads 'stores'"),
    ],
)
def test_other_pipelines_are_recomputed(pipeline, reason):
    db = aggpipe.Database()
    db.sales.insert_many(sales(30))
    view = View(db.sales, pipeline, into="totals")
    for _ in range(2):
        db.sales.delete_one({})
        assert reason in view.refresh().rebuilt
        assert_fresh(db.sales, pipeline)


@pytest.fixture
def other(db):
    """Another database, on the same server or in memory."""
    if isinstance(db, aggpipe.Database):
        yield aggpipe.Database()
    else:
        yield db.client[name := f"test_{uuid.uuid4().hex[:12]}"]
        db.client.drop_database(name)


def test_into_another_database(db, other):
    pipeline = [*TOTALS, {"$lookup": JOIN["$lookup"] | {"localField": "_id"}}]
    db.sales.insert_many(sales(9))
    db.stores.insert_one({"_id": 1})
    (view := View(db.sales, pipeline, into=other.sales)).refresh()
    db.sales.delete_one({})
    report = View(db.sales, pipeline, into=other.sales).refresh()
    assert (report.rebuilt, report.changes) == (None, 1)
    assert_same(other.sales.find(), from_scratch(db.sales, pipeline))
    assert sorted(db.list_collection_names()) == ["sales", "stores"]
    view.drop()
    assert other.list_collection_names() == ["aggpipe.views"]
    assert db.sales.count_documents({}) == 8


@pytest.mark.parametrize("db", ["replica_set"], indirect=True)
def test_views_in_two_databases_share_pre_images(db, other):
    db.sales.insert_many(sales(9))
    names = "totals", {"db": other.name, "coll": "totals"}
    first, second = (View(db.sales, TOTALS, into=name) for name in names)
    assert first.refresh().notes and not second.refresh().notes
    first.drop()
    db.sales.delete_one({})
    assert not second.refresh().rebuilt
    second.drop()
    assert not are_on(db.sales)


def test_into_must_be_within_reach(mongo_uri, mongo_db):
    with MongoClient(mongo_uri) as client:
        itself = {"db": mongo_db.name, "coll": "sales"}
        for into in client.db.t, aggpipe.Database().t, itself, {"db": "a.b", "coll": "t"}, {}:
            with pytest.raises(aggpipe.ArgumentError):
                View(mongo_db.sales, TOTALS, into=into)
