"""Ctrl-C at any bytecode of a write leaves documents, indexes and subscribers in agreement."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count
from pathlib import Path

import pytest
from pymongo import DeleteOne, InsertOne, UpdateOne

import aggpipe
from aggpipe.store import admin
from aggpipe.store.source import Stored
from aggpipe.store.storage import Instance
from aggpipe.store.table import DocumentChange
from aggpipe.store.transactions import Transaction
from aggpipe.store.writing import Delete, Insert, Modify, perform
from aggpipe.values.encoding import to_bson

# The modules that change a database. To these, an interrupt in any other is a call that raises.
WRITERS = {"admin", "atomic", "capped", "chunks", "memory", "storage", "table", "transactions"}
WRITERS |= {"indexes", "sorted_index", "sorted_list", "splices"}
# Python discards an interrupt that comes while it closes a dropped generator.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@cache
def is_writer(file):
    return Path(file).stem in WRITERS


def interrupted_at(moment, write):
    """Runs a write, and says whether it came to that many bytecodes and was interrupted there."""
    left = count(moment, -1)

    def on_bytecode(frame, event, argument):
        if event == "opcode" and not next(left):
            raise KeyboardInterrupt
        return on_bytecode

    def on_call(frame, event, argument):
        if is_writer(frame.f_code.co_filename):
            frame.f_trace = on_bytecode  # Python 3.13 needs this first
            frame.f_trace_opcodes, frame.f_trace_lines = True, False
        return frame.f_trace

    before = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # without which Python 3.12 reports no bytecodes
    sys.settrace(on_call)
    try:
        write()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return next(left) < 0


def check_table(table):
    documents = dict(table.items())
    assert len(table) == len(documents)
    for index in table.indexes.values():
        held = documents.items() if index.unique else ()
        assert index.rows == {key: row for row, d in held for key in index.entries(d)}
        keys = index.sorted_over(documents.items()).keys
        assert list(table.sorted_keys(index).keys) == list(keys)
    assert table._unique == [index for index in table.indexes.values() if index.unique]
    for chunk in table.chunks.values():
        sizes = [len(to_bson(document)) for document in chunk.documents.values()]
        assert chunk.frozen().total_bytes == sum(sizes)
        assert chunk.frozen().batch.raw() == list(chunk.documents.values())


def contents(storage):
    return {name: (dict(t.items()), list(t.indexes)) for name, t in storage.tables.items()}


class Mirror:
    """A subscriber that keeps a copy of a database. It applies each change once."""

    def __init__(self, storage):
        self.contents, self._last = contents(storage), None
        storage.subscribe(self._notice)

    def _notice(self, change):
        if change is self._last:
            return
        if isinstance(change, DocumentChange):
            documents = self.contents[change.collection][0]
            assert documents.pop(change.row, None) is change.old
            documents.update({change.row: change.new} if change.new else {})
        elif change.new is None:
            del self.contents[change.collection]
        else:
            self.contents[change.collection] = dict(change.new.items()), list(change.new.indexes)
        self._last = change


def outcomes_of_interrupts(prepare, step=1):
    """What can be left. `prepare` gives a database, a write to it, and a check of its own."""
    found = []
    for moment in count(0, step):
        storage, write, check = prepare()
        mirror = Mirror(storage)
        was_interrupted = interrupted_at(moment, write)
        for table in storage.tables.values():
            check_table(table)
        assert mirror.contents == contents(storage), moment
        if (left := check()) not in found:
            found.append(left)
        if not was_interrupted:
            break
    assert moment > 50
    return found


def filled():
    db = aggpipe.Database()
    db.c.create_index("k", unique=True)
    db.c.insert_many([{"_id": 1, "k": [1, 2]}, {"_id": 2, "k": 3}])
    db.plain.insert_one({"_id": 1})
    db.create_collection("ring", capped=True, size=1000, max=1).insert_one({"_id": 1})
    return db


def moved(keys):
    return {"$set": {"k": keys}}


BULK = [InsertOne({"_id": 3}), UpdateOne({"_id": 1}, moved(9)), DeleteOne({"_id": 2})]
MERGE = [{"$documents": [{"_id": 2, "k": 7}, {"_id": 3, "k": 3}]}, {"$merge": "c"}]
# Each write, and how many states it passes through, with the first and the last.
WRITES = {
    "insert": (lambda db: db.c.insert_one({"_id": 3, "k": [4, 5]}), 2),
    "insert with no other index": (lambda db: db.plain.insert_one({"_id": 2}), 2),
    "insert together": (lambda db: db.plain.insert_many([{"_id": 2}, {"_id": 3, "s": "x"}]), 2),
    "insert into a new collection": (lambda db: db.new.insert_one({"_id": 1}), 3),
    "insert and trim": (lambda db: db.ring.insert_one({"_id": 2}), 2),
    "update": (lambda db: db.c.update_one({"_id": 1}, moved([2, 4])), 2),
    "delete": (lambda db: db.c.delete_many({}), 3),
    "bulk": (lambda db: db.c.bulk_write(BULK), 4),
    "create an index": (lambda db: db.plain.create_index("n", unique=True), 2),
    "drop an index": (lambda db: db.c.drop_indexes(), 2),
    "rename": (lambda db: db.c.rename("plain", dropTarget=True), 2),
    "drop": (lambda db: db.c.drop(), 2),
    "$out": (lambda db: db.plain.aggregate([{"$out": "c"}]), 2),
    "$merge": (lambda db: db.aggregate(MERGE), 3),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_stops_only_between_its_documents(name, stride):
    write, states = WRITES[name]
    step = stride(5 if name in ("bulk", "$out", "$merge") else 1)  # these are made of the others

    def prepare():
        db = filled()
        return db._storage, lambda: write(db), lambda: contents(db._storage)

    assert len(outcomes_of_interrupts(prepare, step)) == states


def test_a_commit_is_whole_or_absent_and_hidden_from_an_earlier_transaction(stride):
    def prepare():
        instance = Instance()
        c = Stored(storage := instance.database("d"), "c")
        admin.create_indexes(c, [{"key": {"k": 1}, "unique": True}])
        perform(Insert(c, {"_id": 1, "k": 1}))
        reader, writer = Transaction(instance), Transaction(instance)
        draft = Stored(writer.database("d"), "c")
        perform(Modify(draft, {"_id": 1}, update=moved(2)))
        perform(Insert(draft, {"_id": 2, "k": 1}))
        perform(Delete(draft, {"_id": 1}))
        perform(Insert(Stored(writer.database("d"), "new"), {"_id": 1}))

        def check():
            seen = reader.database("d").get("c")
            assert [document for _, document in seen.items()] == [{"_id": 1, "k": 1}]
            assert seen[seen.indexes["k_1"].rows[1]] == {"_id": 1, "k": 1}
            writer.abort()
            assert storage.tables["c"].claims == {}
            return writer.state, contents(storage)

        return storage, writer.commit, check

    indexes = ["_id_", "k_1"]
    assert outcomes_of_interrupts(prepare, stride(3)) == [
        ("aborted", {"c": ({0: {"_id": 1, "k": 1}}, indexes)}),
        (
            "committed",
            {"c": ({1: {"_id": 2, "k": 1}}, indexes), "new": ({0: {"_id": 1}}, ["_id_"])},
        ),
    ]


TOTAL = [{"$group": {"_id": None, "n": {"$sum": "$n"}}}]


@pytest.mark.parametrize(
    ("write", "step", "totals"),
    [
        (lambda c, view: c.update_one({"_id": 1}, {"$inc": {"n": 8}}), 5, [3, 11]),
        (lambda c, view: c.delete_one({"_id": 1}), 5, [3, 2]),
        (lambda c, view: view.refresh(), 17, [3]),
    ],
    ids=["update", "delete", "refresh"],
)
def test_a_view_stays_right(write, step, totals):
    def prepare():
        c = (db := aggpipe.Database()).c
        c.insert_many([{"_id": 1, "n": 0}, {"_id": 2, "n": 2}])
        (view := aggpipe.View(c, TOTAL, into="total")).refresh()
        c.bulk_write([UpdateOne({"_id": 1}, {"$inc": {"n": 1}}), InsertOne({"_id": 3, "n": 4})])

        def check():
            c.delete_one({"_id": 3})
            view.refresh()
            assert db.total.find_one() == c.aggregate(TOTAL).next()
            return db.total.find_one()["n"]

        return db._storage, lambda: write(c, view), check

    assert outcomes_of_interrupts(prepare, step) == totals


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_real_signals_leave_the_lock_free():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    db, numbers = filled(), count(10)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for attempt in range(300):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, (50 + attempt) / 1e6)
                for n in numbers:
                    db.c.insert_one({"_id": n, "k": n})
                    db.c.delete_one({"_id": n - 1})
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(db._storage.lock.acquire, blocking=False).result()
        pool.submit(db._storage.lock.release)
    check_table(db._storage.tables["c"])
