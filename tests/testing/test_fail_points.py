"""Drivers recover from injected faults as they do on a real server."""

import pytest
from pymongo import MongoClient
from pymongo.errors import AutoReconnect, ExecutionTimeout, OperationFailure

from aggpipe.testing import Server


@pytest.fixture(params=["ours", "real"])
def app(request):
    """A database, through a client that the fail points name."""
    with Server() as server:
        uri = server.uri if request.param == "ours" else request.getfixturevalue("mongo_uri")
        with MongoClient(uri, appName="failing") as client:
            client.failing.c.insert_one({"_id": 1, "n": 0})
            yield client.failing
            client.admin.command("configureFailPoint", "failCommand", mode="off")
            client.drop_database("failing")


def fail(db, name, mode=None, **data):
    data |= {"failCommands": [name], "appName": "failing"}
    db.client.admin.command(
        "configureFailPoint", "failCommand", mode=mode or {"times": 1}, data=data
    )


@pytest.mark.parametrize(
    "fault", [{"closeConnection": True}, {"writeConcernError": {"code": 91, "errmsg": "going"}}]
)
def test_a_retried_write_happens_once(app, fault):
    fail(app, "update", errorLabels=["RetryableWriteError"], **fault)
    assert app.c.update_one({}, {"$inc": {"n": 1}}).modified_count == 1
    assert app.c.find_one() == {"_id": 1, "n": 1}


def test_a_read_is_retried_once(app):
    fail(app, "find", {"times": 2}, closeConnection=True)
    with pytest.raises(AutoReconnect):
        app.c.find_one()
    assert app.c.find_one() == {"_id": 1, "n": 0}


@pytest.mark.parametrize("name", ["update", "commitTransaction"])
def test_a_transaction_is_tried_again(app, name):
    def increment(session):
        attempts.append(session)
        app.c.update_one({}, {"$inc": {"n": 1}}, session=session)

    attempts = []
    fail(app, name, errorCode=112)
    with app.client.start_session() as session:
        session.with_transaction(increment)
    assert (len(attempts), app.c.find_one()["n"]) == (2, 1)


def test_a_fail_point_skips_and_spares_other_collections(app):
    fail(app, "find", {"skip": 1}, errorCode=2, namespace="failing.c")
    assert (app.d.find_one(), app.c.find_one()["_id"]) == (None, 1)
    with pytest.raises(OperationFailure, match="failpoint") as caught:
        app.c.find_one()
    assert (caught.value.code, app.d.find_one()) == (2, None)


def test_a_reset_ends_fail_points(server, db):
    db.client.admin.command("configureFailPoint", "maxTimeAlwaysTimeOut", mode="alwaysOn")
    with pytest.raises(ExecutionTimeout):
        db.c.find_one(max_time_ms=60_000)
    server.reset()
    assert db.c.find_one(max_time_ms=60_000) is None


def many(name):
    return [{"$set": {name: {"$range": ["$_id", 50_000]}}}, {"$unwind": f"${name}"}]


@pytest.mark.parametrize(
    "stages",
    [
        [*many("x"), *many("y"), {"$count": "n"}],
        [*many("x"), *many("y"), {"$match": {"$expr": {"$lt": ["$y", 0]}}}],
        [
            *many("x"),
            {
                "$lookup": {
                    "from": "c",
                    "as": "j",
                    "let": {"x": "$x"},
                    "pipeline": [{"$match": {"$expr": {"$lt": [{"$add": ["$$x", "$_id"]}, 0]}}}],
                }
            },
            {"$match": {"j.0": 1}},
        ],
    ],
)
def test_max_time_stops_a_pipeline_that_would_take_hours(db, stages):
    db.c.insert_many([{"_id": n} for n in range(300)])
    with pytest.raises(ExecutionTimeout):
        db.c.aggregate(stages, maxTimeMS=50)
