"""The test server as drivers and tools meet it: its addresses, its replica set and its users."""

import io
import signal
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta

import pytest
from pymongo import CursorType, MongoClient
from pymongo.errors import OperationFailure, ServerSelectionTimeoutError

import aggpipe
from aggpipe.testing import Server
from tests.sources.files.dumps.support import ARCHIVE, NAMES, SALES
from tests.support.tools import run_tool


@pytest.mark.parametrize("port", [None, 0])
def test_it_is_the_primary_of_a_set_with_the_chosen_name(port):
    with Server(port, replica_set="mine") as server:
        with MongoClient(server.uri + "/?replicaSet=mine") as client:
            assert client.admin.command("hello")["setName"] == "mine"
            assert client.topology_description.topology_type_name == "ReplicaSetWithPrimary"
        other = MongoClient(server.uri, replicaSet="rs0", serverSelectionTimeoutMS=200)
        with other, pytest.raises(ServerSelectionTimeoutError):
            other.admin.command("ping")


def test_a_port_is_on_loopback_and_is_freed():
    with Server(port=0) as first:
        host, port = first.address
        with MongoClient(host, port) as client:
            client.a.b.insert_one({})
        with pytest.raises(OSError, match="in use"):
            Server(port)
    with Server(port) as second, MongoClient("localhost", port) as client:
        assert (second.address, client.list_database_names()) == (("127.0.0.1", port), [])


@pytest.mark.parametrize("options", [{"port": "80"}, {"port": 70_000}, {"replica_set": ""}])
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Server(**options)


def test_the_socket_survives_lower_casing(monkeypatch):
    with tempfile.TemporaryDirectory("Upper") as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        with Server() as server, MongoClient(server.uri.lower()) as client:
            assert client.admin.command("ping")["ok"]


def test_a_causal_session_outlives_a_reset(server, db):
    with db.client.start_session(causal_consistency=True) as session:
        times = []
        for _ in range(3):
            db.c.insert_one({}, session=session)
            times.append(session.operation_time)
        server.reset()
        assert db.c.find_one(session=session) is None
        assert times[0] < times[1] < times[2] < session.operation_time


def test_a_snapshot_session_reads_the_past(db):
    db.c.create_index("a")
    db.c.insert_many([{"_id": n, "a": n} for n in range(3)])
    db.gone.insert_one({"_id": 1})
    with db.client.start_session(snapshot=True) as session:
        db.other.find_one(session=session)
        db.c.update_many({}, {"$inc": {"a": 10}})
        db.c.delete_one({"_id": 0})
        db.c.insert_one({"_id": 3})
        db.gone.rename("new")
        joined = [
            {"$lookup": {"from": "gone", "localField": "a", "foreignField": "_id", "as": "j"}}
        ]
        assert db.c.aggregate(joined, session=session, hint="a_1").to_list() == [
            {"_id": n, "a": n, "j": [{"_id": 1}] * (n == 1)} for n in range(3)
        ]
        assert db.new.find_one(session=session) is None


def test_an_exhaust_cursor_streams_its_batches(db):
    db.c.insert_many([{"_id": n} for n in range(7)])
    found = db.c.find(cursor_type=CursorType.EXHAUST, batch_size=2)
    assert [document["_id"] for document in found] == list(range(7))
    assert db.c.count_documents({}) == 7


@pytest.mark.parametrize("mechanism", ["DEFAULT", "SCRAM-SHA-1", "SCRAM-SHA-256"])
def test_a_log_in_needs_the_right_password(server, db, mechanism):
    def status(name, password):
        options = {"username": name, "password": password, "authMechanism": mechanism}
        with MongoClient(server.uri + "/shop", **options) as client:
            return client.admin.command("connectionStatus")["authInfo"]["authenticatedUsers"]

    db.command("createUser", "a,=é", pwd="sé cret", roles=["read"])
    assert status("a,=é", "sé cret") == [{"user": "a,=é", "db": "shop"}]
    db.command("updateUser", "a,=é", pwd="new")
    for attempt in ("a,=é", "sé cret"), ("nobody", "new"):
        with pytest.raises(OperationFailure, match="Authentication failed") as caught:
            status(*attempt)
        assert caught.value.code == 18


def test_the_profiler_keeps_no_password(db):
    db.command("profile", 2)
    db.command("createUser", "ann", pwd="hunter2", roles=[])
    (entry,) = db.system.profile.find()
    assert "createUser" in str(entry) and "hunter2" not in str(entry)


def test_serving_a_dump_never_changes_it(tmp_path):
    (path := tmp_path / "shop.archive").write_bytes(ARCHIVE)
    command = [sys.executable, "-m", "aggpipe.cli", "serve", path, "--replica-set=mine"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with MongoClient(process.stdout.readline().strip(), replicaSet="mine") as client:
                assert sorted(client.shop.list_collection_names()) == NAMES
                assert client.shop.sales.find().to_list() == SALES
                client.drop_database("shop")
        finally:
            process.send_signal(signal.SIGTERM)
    assert (process.returncode, path.read_bytes()) == (0, ARCHIVE)


def contents(database):
    """Fields by name, since a time series has them in no fixed order."""
    return {
        name: sorted(repr(sorted(document.items())) for document in database[name].aggregate([]))
        for name in database.list_collection_names()
    }


def test_mongorestore_and_mongodump_work_over_the_socket(server, db, tmp_path):
    (given := tmp_path / "given.archive").write_bytes(ARCHIVE)
    run_tool("mongorestore", server.uri, f"--archive={given}")
    run_tool("mongodump", server.uri, f"--archive={tmp_path / 'again.archive'}")
    expected = contents(aggpipe.open_dump(io.BytesIO(ARCHIVE)))
    assert contents(db) == contents(aggpipe.open_dump(tmp_path / "again.archive")) == expected
    assert db.weather.options()["timeseries"]["metaField"] == "m"


def test_measurements_and_clustered_documents_expire(db):
    now, by_id = datetime.now(), {"key": {"_id": 1}, "unique": True}
    db.create_collection("series", timeseries={"timeField": "t"}, expireAfterSeconds=10**6)
    db.create_collection("clustered", clusteredIndex=by_id, expireAfterSeconds=10**6)
    for days in 0, 100:
        db.series.insert_one({"t": now - timedelta(days), "days": days})
        db.clustered.insert_one({"_id": now - timedelta(days), "days": days})
    db.client.admin.command("setParameter", ttlMonitorSleepSecs=0)
    assert db.series.distinct("days") == db.clustered.distinct("days") == [0]
