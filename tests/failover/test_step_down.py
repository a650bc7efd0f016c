"""A replica set of two members, whose primary steps down."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pymongo import MongoClient, ReadPreference
from pymongo.errors import OperationFailure

import aggpipe
from tests.sources.mongo.support import python
from tests.support import mongod
from tests.support.faults import Saboteur
from tests.views.comparing import assert_fresh, assert_same
from tests.views.test_results import TOTALS, sales
from tests.views.waiting import until

COUNT = 3000


@pytest.fixture(scope="module")
def members():
    if not mongod.find_program("mongod"):
        pytest.skip("needs MongoDB 8.0: no mongod is installed")
    with mongod.two_members() as members:
        yield members


@pytest.fixture(scope="module")
def uri(members):
    return f"mongodb://{','.join(member.address for member in members)}/?replicaSet=rs"


@pytest.fixture(scope="module")
def db(uri):
    with MongoClient(uri, w=2) as client:
        client.shop.sales.insert_many(sales(COUNT))
        yield client.shop


def is_primary(member):
    return member.command("hello")["isWritablePrimary"]


def step_down(members):
    """Returns as soon as the primary has stepped down, which the clients have yet to learn."""
    primary = until(lambda: next(filter(is_primary, members), None))
    with MongoClient(primary.uri) as client:

        def has_stepped_down():
            try:
                return client.admin.command("replSetStepDown", 3, secondaryCatchUpPeriodSecs=2)
            except OperationFailure as error:
                assert error.code == 262  # no other member is ready yet
                return None

        until(has_stepped_down)


def test_a_run_that_starts_as_the_primary_steps_down(members, uri, db):
    def before_the_first(command):
        if len(saboteur.commands) == 1:
            step_down(members)

    with Saboteur(uri) as saboteur:
        saboteur.choose = before_the_first
        assert_same(
            aggpipe.aggregate(saboteur.client.shop.sales, TOTALS), db.sales.aggregate(TOTALS)
        )
        assert saboteur.names[:2] == ["listCollections"] * 2


def test_a_step_down_while_a_run_reads_and_writes(members, db):
    def same(amount):
        if amount == COUNT - 500 and not stepped:
            stepped.append(step_down(members))
        return amount

    stepped, stage = [], {"$set": {"amount": python(same, "$amount")}}
    aggpipe.aggregate(db.sales, [stage, {"$out": "copy"}], batchSize=100)
    assert stepped and db.copy.find().sort("_id").to_list() == sales(COUNT)


def test_step_downs_during_follow(members, db):
    view, stop, reports = aggpipe.View(db.sales, TOTALS, into="totals"), threading.Event(), []
    with ThreadPoolExecutor() as pool:
        following = pool.submit(view.follow, 0.01, stop=stop, on_refresh=reports.append)
        try:
            until(lambda: reports or following.done())
            for n in range(2):
                db.sales.insert_many([{"store": n, "amount": 7}, {"store": 9, "amount": 1}])
                step_down(members)
                db.sales.delete_one({"_id": n})
            seen = len(reports)
            until(lambda: len(reports) > seen + 1 or following.done())
        finally:
            stop.set()
        following.result()
    assert [report.rebuilt for report in reports if report.rebuilt] == ["it is new"]
    assert_fresh(db.sales, TOTALS)


def test_reading_from_a_secondary_needs_no_primary(members, uri, db):
    expected = db.sales.aggregate(TOTALS).to_list()
    until(lambda: next(filter(is_primary, members), None)).kill()
    with MongoClient(uri, read_preference=ReadPreference.SECONDARY) as client:
        assert_same(aggpipe.aggregate(client.shop.sales, [{"$skip": 0}, *TOTALS]), expected)
