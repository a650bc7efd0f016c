"""A fork while another thread writes: the child neither hangs nor sees half of a statement."""

import os
import signal
import threading
import time
from contextlib import contextmanager

import pytest
from bson import Timestamp
from pymongo import MongoClient

import aggpipe

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


def holds_in_a_child(check):
    if not (pid := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1] == 0


@contextmanager
def running(*jobs):
    threads = [threading.Thread(target=job) for job in jobs]
    for thread in threads:
        thread.start()
    yield
    for thread in threads:
        thread.join()


def slow_one(inside, then=lambda: None):
    """An expression that gives 1, after a while."""

    def body():
        inside.set()
        time.sleep(0.1)
        then()
        return 1

    return {"$function": {"body": body, "args": []}}


def test_a_child_gets_whole_statements_and_can_write():
    c, inside = aggpipe.Database().c, threading.Event()
    c.insert_many([{"n": 0}, {"n": 0}, {"n": 0}])

    def check():
        with running(lambda: c.insert_one({"n": 2, "at": Timestamp(0, 0)})):
            pass
        return c.distinct("n") == [1, 2]

    with running(lambda: c.update_many({}, [{"$set": {"n": slow_one(inside)}}])):
        assert inside.wait(20)
        assert holds_in_a_child(check)
    assert c.distinct("n") == [1]


@pytest.mark.parametrize("way", [1, -1])
def test_a_fork_lets_a_writer_that_reads_another_database_finish(way):
    (c, other), inside = [aggpipe.Database().c, aggpipe.Database().c][::way], threading.Event()
    c.insert_one({"n": 0})
    with running(lambda: c.update_one({}, [{"$set": {"n": slow_one(inside, other.find_one)}}])):
        assert inside.wait(20)
        assert holds_in_a_child(lambda: c.distinct("n") == [1] and other.find_one() is None)


def test_a_child_can_refresh_a_view_that_was_being_refreshed():
    db, inside = aggpipe.Database(), threading.Event()
    db.c.insert_one({})
    pipeline = [{"$group": {"_id": None, "n": {"$sum": slow_one(inside)}}}]
    view = aggpipe.View(db.c, pipeline, into="total", version=1)

    def check():
        db.c.insert_one({})
        view.refresh()
        return db.total.find_one()["n"] == 2

    with running(view.refresh):
        assert inside.wait(20)
        assert holds_in_a_child(check)


def test_a_child_can_reset_and_close_a_busy_test_server():
    with aggpipe.testing.Server() as server, MongoClient(server.uri) as client:
        client.d.c.insert_many({"n": 0} for _ in range(2000))
        stop, storage = threading.Event(), server._state.instance.database("d")

        def write():
            while not stop.is_set():
                client.d.c.update_many({}, {"$inc": {"n": 1}})

        def check():
            with storage.lock:
                counts = {document["n"] for _, document in storage.tables["c"].items()}
            server.reset()
            server.close()
            return len(counts) == 1

        with running(write):
            results = [holds_in_a_child(check) for _ in range(5)]
            stop.set()
        assert all(results)
        assert client.d.c.count_documents({}) == 2000
