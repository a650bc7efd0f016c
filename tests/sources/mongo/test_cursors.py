"""The result streams, and the server's cursor lives exactly as long as it."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest
from pymongo import MongoClient
from pymongo.errors import ConnectionFailure, CursorNotFound, OperationFailure

import aggpipe
from tests.sources.mongo.support import each_setting, python, run, wait_until

COUNT = 500
COUNTING = [{"$group": {"_id": None, "n": {"$sum": 1}}}]


@pytest.fixture(scope="module")
def numbers(make):
    return make({"_id": n} for n in range(COUNT))


def open_cursors(collection):
    idle = {"$match": {"type": "idleCursor", "ns": collection.full_name}}
    admin = collection.database.client.admin
    return admin.aggregate([{"$currentOp": {"idleCursors": True}}, idle]).to_list()


def kill_cursors(collection):
    ids = [entry["cursor"]["cursorId"] for entry in open_cursors(collection)]
    assert collection.database.command("killCursors", collection.name, cursors=ids)["cursorsKilled"]


def keepalives():
    return [thread for thread in threading.enumerate() if thread.name == "aggpipe-keepalive"]


@contextmanager
def relay(address):
    """A loopback port in front of the server, and an event after which it hangs up on a getMore."""
    hang_up = threading.Event()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(address) as server:
                other_end = {server: self.request, self.request: server}
                while True:
                    for end in select.select(list(other_end), [], [])[0]:
                        data = end.recv(1 << 16)
                        if not data or (hang_up.is_set() and b"getMore" in data):
                            return
                        other_end[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as front:
        front.daemon_threads = True
        threading.Thread(target=front.serve_forever, daemon=True).start()
        try:
            yield front.server_address[1], hang_up
        finally:
            front.shutdown()


@each_setting
def test_the_result_streams(numbers, wire, pushdown):
    with aggpipe.aggregate(numbers, [{"$set": {"x": 1}}], pushdown=pushdown) as cursor:
        assert not wire.sent("aggregate")
        assert next(cursor) == {"_id": 0, "x": 1}
        assert len(wire.received()) < COUNT
        assert len(cursor.to_list()) == COUNT - 1


def test_replies_are_sized_to_the_memory_limit(make, wire):
    large = make({"_id": n, "text": "x" * 20_000} for n in range(50))
    assert len(run(large, [], memory_limit="2MB")) == 50
    assert max(len(data) for reply in wire.replies for data in reply) < 500_000


@pytest.mark.parametrize("end", ["close", "drop"])
def test_ending_the_cursor_closes_the_servers(numbers, end):
    cursor = aggpipe.aggregate(numbers, [{"$set": {"x": 1}}])
    next(cursor)
    assert len(open_cursors(numbers)) == 1
    if end == "close":
        cursor.close()
    else:
        del cursor
    assert open_cursors(numbers) == []
    wait_until(lambda: not keepalives())


def test_a_local_limit_or_error_closes_the_servers_cursor(numbers):
    with aggpipe.aggregate(numbers, [{"$limit": 2}], pushdown="none") as cursor:
        next(cursor)
        assert open_cursors(numbers) == []
    with pytest.raises(OperationFailure, match="zero"):
        run(numbers, [{"$set": {"x": {"$divide": [1, "$_id"]}}}])
    assert open_cursors(numbers) == []


@each_setting
def test_a_killed_cursor_raises(numbers, pushdown):
    cursor = aggpipe.aggregate(numbers, [], pushdown=pushdown)
    next(cursor)
    kill_cursors(numbers)
    for _ in range(2):  # not even a second try looks like the end
        with pytest.raises(CursorNotFound):
            cursor.to_list()


@pytest.mark.parametrize("writes", [False, True])
def test_a_killed_cursor_gives_no_partial_total(numbers, make, writes):
    target = make([{"_id": "old"}])
    killing = {"$match": {"$expr": python(lambda n: n or kill_cursors(numbers), "$_id")}}
    with pytest.raises(CursorNotFound):
        run(numbers, [killing, *COUNTING, *[{"$out": target.name}] * writes])
    assert target.find().to_list() == [{"_id": "old"}]


def test_a_dropped_collection_raises(make):
    doomed = make({"_id": n} for n in range(COUNT))
    cursor = aggpipe.aggregate(doomed, [])
    next(cursor)
    doomed.drop()
    with pytest.raises(OperationFailure, match="dropped"):
        cursor.to_list()


def test_a_lost_connection_raises(make):
    numbers = make({"_id": n} for n in range(COUNT))
    with (
        relay(numbers.database.client.address) as (port, hang_up),
        MongoClient("127.0.0.1", port, directConnection=True) as client,
    ):
        cursor = aggpipe.aggregate(client[numbers.database.name][numbers.name], [])
        next(cursor)
        hang_up.set()
        with pytest.raises(ConnectionFailure):
            cursor.to_list()


def test_the_session_of_an_idle_cursor_is_refreshed(numbers, wire, monkeypatch):
    """`slow_consumer.py` waits for a server to expire the sessions that are not."""
    monkeypatch.setattr("aggpipe.sources.mongo.replies.REFRESH_SECONDS", 0.05)
    with aggpipe.aggregate(numbers, []) as cursor:
        next(cursor)
        (entry,) = open_cursors(numbers)
        wait_until(lambda: len(wire.sent("refreshSessions")) >= 2)
        for command in wire.sent("refreshSessions"):
            assert command["refreshSessions"] == [{"id": entry["lsid"]["id"]}]
        assert len(cursor.to_list()) == COUNT - 1
