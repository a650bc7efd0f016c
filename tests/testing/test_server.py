"""The test server's sockets, limits and refusals."""

import datetime as dt
import os
import random
import socket
import stat
import struct
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

import bson
import pytest
from freezegun import freeze_time
from pymongo import MongoClient, WriteConcern
from pymongo.errors import (
    ConnectionFailure,
    CursorNotFound,
    ExecutionTimeout,
    OperationFailure,
    WriteError,
)

from aggpipe.testing import Server
from aggpipe.testing.protocol import HEADER, OP_MSG
from tests.conformance import judging
from tests.testing import fuzz
from tests.testing.recorded import through_the_wire

PING = {"ping": 1, "$db": "admin"}


def connect(server):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(60)
    connection.connect(server.address)
    return connection


def reply_to(server, data, skip=5):
    """The reply's document, or None if the connection is closed instead."""
    with connect(server) as connection, connection.makefile("rb") as stream:
        connection.sendall(data)
        if header := stream.read(HEADER.size):
            return bson.decode(stream.read(HEADER.unpack(header)[0] - HEADER.size)[skip:])
    return None


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_socket_is_private_and_nothing_is_left():
    before = set(threading.enumerate())
    with Server() as server, MongoClient(server.uri, serverSelectionTimeoutMS=5000) as client:
        folder = Path(server.address).parent
        assert client.server_info()["versionArray"][:2] == [8, 0]
        client.a.b.insert_one({})
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert [path.is_socket() for path in folder.iterdir()] == [True]
        server.close()
        with pytest.raises(ConnectionFailure):
            client.a.b.insert_one({})
    assert not folder.exists()
    wait_until(lambda: not any("aggpipe" in t.name for t in set(threading.enumerate()) - before))


def test_without_unix_sockets_it_uses_loopback(monkeypatch):
    monkeypatch.delattr(socket, "AF_UNIX")
    with Server() as server, MongoClient(server.uri) as client:
        assert server.address[0] == "127.0.0.1"
        assert client.admin.command("ping")["ok"] == 1


@pytest.mark.parametrize("name", ["x" * 120, "Ü 5%"])
def test_any_temporary_folder_will_do(monkeypatch, name):
    with tempfile.TemporaryDirectory(name) as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        with Server() as server, MongoClient(server.uri) as client:
            assert client.admin.command("ping")["ok"] == 1


def nested(depth):
    sizes = (struct.pack("<i", 5 + 8 * level) + b"\3a\0" for level in range(depth, 0, -1))
    return b"".join(sizes) + b"\5\0\0\0\0" + bytes(depth)


@pytest.mark.parametrize(
    "data",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        *(HEADER.pack(length, 1, 0, OP_MSG) for length in (-1, 0, 16, 48_000_001)),
        fuzz.framed(b"\0", operation=2012),
        fuzz.framed(bytes(4)),
        fuzz.framed(bytes(5) + b"\xff\xff\xff\x7f\0"),
        fuzz.framed(bytes(5) + bson.encode(PING)[:-1] + b"\1"),
        fuzz.framed(bytes(4) + (b"\0" + bson.encode(PING)) * 2),
        fuzz.framed(bytes(5) + nested(100_000)),
        fuzz.message(PING, flags=4),
    ],
    ids=lambda data: str(len(data)),
)
def test_a_malformed_message_closes_only_its_connection(server, db, data):
    db.c.insert_many([{"_id": 1}, {"_id": 2}])
    cursor = db.c.find(batch_size=1)
    assert next(cursor) == {"_id": 1}
    assert reply_to(server, data) is None
    assert cursor.to_list() == [{"_id": 2}]


def test_a_client_that_stalls_holds_up_nobody(server, db):
    with connect(server) as stalled:
        stalled.sendall(fuzz.message(PING)[:-3])
        assert db.command("ping")["ok"] == 1


def test_forms_of_message(server, db):
    assert reply_to(server, fuzz.legacy({"isMaster": 1}), skip=20)["maxWireVersion"] == 25
    assert reply_to(server, fuzz.legacy({"find": "c"}), skip=20)["code"] == 352
    assert reply_to(server, fuzz.message({"ping": 1}))["code"] == 40571
    with_checksum = fuzz.message(PING, flags=1)[HEADER.size :] + bytes(4)
    assert reply_to(server, fuzz.framed(with_checksum))["ok"] == 1
    unacknowledged = db.get_collection("c", write_concern=WriteConcern(w=0))
    for _ in range(2):
        unacknowledged.insert_one({"_id": 1})
    assert db.c.find().to_list() == [{"_id": 1}]


def test_fuzzed_messages_find_no_fault():
    kinds = Counter(fuzz.outcome(*pair) for pair in islice(fuzz.inputs(seed=1), 1500))
    assert kinds.keys() == {"done", "refused", "malformed", "incomplete"}


def test_documents_and_batches_stay_under_16_mb(db):
    text = "x" * (9 << 20)
    db.c.insert_many([{"_id": n, "text": text} for n in range(2)])
    assert len(db.command("find", "c")["cursor"]["firstBatch"]) == 1
    assert [len(document["text"]) for document in db.c.find()] == [len(text)] * 2
    doubled = [{"$set": {"again": "$text"}}]
    with pytest.raises(WriteError) as update:
        db.c.update_one({}, doubled)
    with pytest.raises(OperationFailure) as read:
        db.c.aggregate(doubled)
    insert = db.command("insert", "c", documents=[{"text": "x" * (16 << 20)}])
    assert [update.value.code, read.value.code, insert["writeErrors"][0]["code"]] == [10334] * 3
    assert db.c.count_documents({"again": None}) == 2


@pytest.mark.parametrize(
    ("attempt", "code", "words"),
    [
        (lambda db: db.command("fnd", "c"), 59, "did you mean find"),
        (lambda db: db.c.aggregate([{"$planCacheStats": {}}]), 115, "planCacheStats"),
        (lambda db: db.client.local.oplog.rs.find_one(), 115, "use a change stream"),
    ],
)
def test_what_is_not_built_fails_clearly(db, attempt, code, words):
    with pytest.raises(OperationFailure, match=words) as caught:
        attempt(db)
    assert caught.value.code == code


def test_a_write_waits_for_a_transaction(db):
    db.c.insert_one({"_id": 1, "n": 1})
    with db.client.start_session() as session, ThreadPoolExecutor(1) as pool:
        with session.start_transaction():
            db.c.update_one({}, {"$inc": {"n": 1}}, session=session)
            waiting = pool.submit(db.c.update_one, {}, {"$mul": {"n": 10}})
            with pytest.raises(TimeoutError):
                waiting.result(0.1)
            assert db.c.find_one() == {"_id": 1, "n": 1}
        assert waiting.result(60).modified_count == 1
    assert db.c.find_one() == {"_id": 1, "n": 20}


def test_reset_forgets_data_cursors_and_transactions(server, db):
    db.c.insert_many([{"_id": n} for n in range(3)])
    cursor, session = db.c.find(batch_size=1), db.client.start_session()
    next(cursor)
    session.start_transaction()
    db.c.delete_many({}, session=session)
    server.reset()
    assert db.client.list_database_names() == []
    with pytest.raises(CursorNotFound):
        next(cursor)
    with pytest.raises(OperationFailure) as caught:
        session.commit_transaction()
    assert caught.value.code == 251


def test_ttl_indexes(db):
    now = datetime.now(UTC)
    db.c.create_index("at", expireAfterSeconds=3600)
    dates = [now - timedelta(hours=2), now, [now, now - timedelta(hours=2)], "2001-01-01"]
    db.c.insert_many([{"_id": n, "at": at} for n, at in enumerate(dates)])
    assert db.client.admin.command("setParameter", ttlMonitorSleepSecs=0)["was"] == 60
    assert db.c.distinct("_id") == [1, 3]


def test_dates_follow_a_frozen_clock(db):
    with freeze_time("2020-01-01") as clock:
        db.c.create_index("at", expireAfterSeconds=5)
        db.c.insert_one({"at": dt.datetime.now()})
        db.c.update_one({}, {"$currentDate": {"seen": True}})
        db.client.admin.command("setParameter", ttlMonitorSleepSecs=0)
        found = db.c.find_one({"at": {"$lte": dt.datetime.now()}})
        clock.tick(6)
        assert db.c.count_documents({}) == 0
    assert found["at"] == found["seen"] == datetime(2020, 1, 1)


def test_timers_ignore_a_frozen_clock(db):
    db.c.create_index("at", expireAfterSeconds=5)
    with db.client.start_session() as session, session.start_transaction():
        db.c.insert_one({"_id": 1, "at": datetime(2000, 1, 1)}, session=session)
        with freeze_time("2020-01-01") as clock:
            clock.tick(3600)
            assert db.c.count_documents({}, session=session) == 1
            with pytest.raises(ExecutionTimeout):
                db.command("insert", "c", documents=[{"_id": 1}], maxTimeMS=20)
    db.client.admin.command("setParameter", ttlMonitorSleepSecs=0)
    assert db.c.count_documents({}) == 0


def test_an_abandoned_transaction_ends(db):
    db.client.admin.command("setParameter", transactionLifetimeLimitSeconds=1)
    session = db.client.start_session()
    session.start_transaction()
    db.c.insert_one({"_id": 0})
    with suppress(OperationFailure):  # on a slow machine it has ended already
        db.c.insert_one({"_id": 1, "by": "transaction"}, session=session)
    db.c.insert_one({"_id": 1})
    with pytest.raises(OperationFailure) as caught:
        session.commit_transaction()
    assert (caught.value.code, db.c.find_one(1)) == (251, {"_id": 1})


def test_a_transaction_reads_past_an_index_that_was_rebuilt(db):
    db.c.create_index("a", name="key", unique=True)
    db.c.insert_one({"_id": 1, "a": 7, "b": 0})
    with db.client.start_session() as session, session.start_transaction():
        db.other.find_one(session=session)
        db.c.update_one({}, {"$set": {"b": 1}})
        db.c.drop_index("key")
        db.c.create_index("b", name="key", unique=True)
        db.c.update_one({}, {"$set": {"b": 7}})
        assert db.c.find_one({"a": 7}, session=session) == {"_id": 1, "a": 7, "b": 0}


def test_databases(db):
    db.c.insert_one({"_id": 1})
    db.c.aggregate([{"$out": {"db": "other", "coll": "d"}}])
    db.client.admin.command("renameCollection", "shop.c", to="third.e")
    assert db.client.list_database_names() == ["other", "third"]
    assert db.client.third.command("collStats", "e")["size"] == len(bson.encode({"_id": 1}))
    assert db.client.other.command("dbStats")["objects"] == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_leaves_the_server_running(server):
    if not (child := os.fork()):
        server.close()
        os._exit(0)
    os.waitpid(child, 0)
    assert reply_to(server, fuzz.message(PING))["ok"] == 1


@pytest.mark.parametrize("name", judging.FILES)
def test_a_sample_of_the_recorded_cases(name):
    with through_the_wire(name) as engine:
        assert judging.disagreements(engine, random.Random(0).sample(judging.cases(name), 30)) == []
