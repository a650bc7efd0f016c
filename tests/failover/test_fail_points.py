"""One dropped connection ends neither a run nor a refresh."""

import threading

import pytest
from pymongo.errors import ConnectionFailure, OperationFailure

import aggpipe
from aggpipe.sources.mongo import writing
from tests.failover import jobs
from tests.support.faults import HANG_UP, STEP_DOWN, Saboteur
from tests.views.comparing import assert_fresh
from tests.views.test_results import TOTALS, sales

READING = {"listCollections", "listIndexes", "aggregate", "getMore"}
REPLACING = {"create", "insert", "update", "createIndexes", "renameCollection"}


@pytest.fixture
def saboteur(mongo_uri, monkeypatch):
    # Otherwise the driver waits half a second after each dropped connection.
    monkeypatch.setattr("pymongo.common.MIN_HEARTBEAT_INTERVAL", 0.05)
    with Saboteur(mongo_uri) as saboteur:
        yield saboteur


@pytest.mark.parametrize(
    ("job", "commands"),
    [
        (jobs.read, {*READING, "explain"}),
        (jobs.write, {*READING, *REPLACING, "count"}),
        (jobs.maintain, {*READING, *REPLACING, "find", "collMod", "commitTransaction", "drop"}),
    ],
    ids=["read", "write", "maintain"],
)
def test_each_command_may_fail_once(saboteur, job, commands):
    assert set(jobs.fail_each(saboteur, job, HANG_UP)) >= commands


def test_the_first_command_of_a_new_client_may_fail(mongo_uri, mongo_db):
    mongo_db.sales.insert_many(sales(3))
    for name, stage in ("ping", {"$skip": 2}), ("hello", {"$match": {"$sampleRate": 1, "_id": 2}}):
        with Saboteur(mongo_uri, connect=False) as new, new.failing(name, STEP_DOWN):
            assert (
                aggpipe.aggregate(new.client[mongo_db.name].sales, [stage]).to_list()
                == sales(3)[2:]
            )
            assert new.failures == 1


def test_a_client_that_does_not_retry_reads_is_obeyed(mongo_uri, mongo_db):
    with (
        Saboteur(mongo_uri, retryReads=False) as saboteur,
        saboteur.failing("listCollections", HANG_UP),
        pytest.raises(ConnectionFailure),
    ):
        aggpipe.aggregate(saboteur.client[mongo_db.name].sales, TOTALS)


def test_out_publishes_nothing_if_writes_were_rolled_back(mongo_db, monkeypatch):
    def losing_one(writer, operations, to):
        result = write(writer, operations, to)
        to.delete_one({})
        return result

    write = writing.Writer.write
    monkeypatch.setattr(writing.Writer, "write", losing_one)
    mongo_db.totals.insert_one({"_id": "old"})
    with pytest.raises(OperationFailure, match="lost in a failover"):
        aggpipe.aggregate(sales(3), [{"$out": "t"}], collections={"t": mongo_db.totals})
    assert mongo_db.totals.find().to_list() == [{"_id": "old"}]


def test_follow_outlasts_errors_that_pass(saboteur, mongo_db, caplog):
    """Each comes more often than one refresh tries again."""
    codes, stop = [code for code in (43, 237, 211) for _ in range(5)], threading.Event()
    mongo_db.sales.insert_many(sales(3))
    view = aggpipe.View(saboteur.client[mongo_db.name].sales, TOTALS, into="totals")
    view.refresh()
    mongo_db.sales.delete_one({})
    saboteur.choose = lambda c: codes and "aggregate" in c and {"errorCode": codes.pop()}
    view.follow(0.01, stop=stop, on_refresh=lambda report: stop.set())
    assert not codes and "will try again" in caplog.text
    assert_fresh(mongo_db.sales, TOTALS)
