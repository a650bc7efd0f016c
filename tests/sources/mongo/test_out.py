"""`$out` replaces a server's collection in one step."""

import subprocess
import sys
from datetime import datetime

import pytest
from pymongo import IndexModel, WriteConcern
from pymongo.errors import DuplicateKeyError, OperationFailure

from aggpipe.sources.mongo.replacing import TEMPORARY_PREFIX
from tests.sources.mongo.support import contents, each_setting, run

OLD = [{"_id": "old", "n": -1}]
NEW = [{"_id": n, "n": n} for n in range(5)]

CRASH = """
import os, sys, aggpipe, pymongo
def documents():
    yield from ({"_id": n} for n in range(4500))
    os._exit(9)
target = pymongo.MongoClient(sys.argv[1])[sys.argv[2]][sys.argv[3]]
aggpipe.aggregate(documents(), [{"$out": "target"}], collections={"target": target})
"""


@pytest.fixture(scope="module")
def source(make):
    return make(NEW)


def temporaries(db):
    return [name for name in db.list_collection_names() if name.startswith(TEMPORARY_PREFIX)]


def write(documents, target):
    return run(documents, [{"$out": "target"}], collections={"target": target})


@each_setting
def test_it_keeps_indexes_and_options(db, source, make, pushdown):
    target = make(
        OLD,
        IndexModel("n", unique=True, partialFilterExpression={"n": {"$gt": 0}}),
        IndexModel([("words", "text")], collation={"locale": "simple"}),
        IndexModel("at", expireAfterSeconds=60, hidden=True),
        collation={"locale": "fr"},
        validator={"n": {"$type": "int"}},
    )
    before = target.index_information(), target.options()
    assert run(source, [{"$out": target.name}], pushdown=pushdown) == []
    assert contents(target) == NEW
    assert (target.index_information(), target.options()) == before
    assert temporaries(db) == []


def test_readers_see_the_old_contents_until_the_end_and_writes_are_in_bulk(make, wire):
    target, seen = make(OLD), []

    def documents():
        yield from ({"_id": n} for n in range(4500))
        seen.extend([len(wire.sent("insert")), contents(target)])
        target.create_index("late")

    write(documents(), target)
    assert seen[0] > 0 and seen[1] == OLD
    assert len(wire.sent("insert")) == 3
    assert target.count_documents({}) == 4500
    assert "late_1" in target.index_information()


def test_a_crash_leaves_the_old_contents(mongo_db, mongo_uri):
    mongo_db.target.insert_many(OLD)
    crashed = subprocess.run([sys.executable, "-c", CRASH, mongo_uri, mongo_db.name, "target"])
    (left,) = temporaries(mongo_db)
    assert crashed.returncode == 9 and mongo_db[left].count_documents({}) > 0
    assert contents(mongo_db.target) == OLD


@pytest.mark.parametrize(
    ("documents", "error", "code"),
    [
        ([{"_id": 1, "n": 1}, {"_id": 1, "n": 2}], DuplicateKeyError, 11000),
        ([{"n": 1}, {"n": 1}], DuplicateKeyError, 11000),
        ([{"n": 1}, {"n": "not valid"}], OperationFailure, 121),
        ([{"n": 1, "text": "x" * (17 << 20)}], OperationFailure, 10334),
    ],
    ids=["same _id", "unique index", "validator", "too large"],
)
def test_a_failure_leaves_the_old_contents_and_nothing_else(db, make, documents, error, code):
    target = make(OLD, IndexModel("n", unique=True), validator={"n": {"$type": "int"}})
    with pytest.raises(error) as failure:
        write(documents, target)
    assert failure.value.code == code
    assert (contents(target), temporaries(db)) == (OLD, [])


def test_it_can_replace_its_own_source_and_write_nothing(make):
    both = make(NEW)
    run(both, [{"$set": {"n": {"$add": ["$n", 1]}}}, {"$out": both.name}])
    assert contents(both) == [{"_id": n, "n": n + 1} for n in range(5)]
    run(both, [{"$match": {"n": 0}}, {"$out": both.name}])
    assert contents(both) == []


def test_it_writes_to_another_database(source, mongo_db):
    run(source, [{"$out": {"db": mongo_db.name, "coll": "copy"}}])
    assert contents(mongo_db.copy) == NEW


def test_it_uses_the_write_concern(make, wire):
    write(NEW, make().with_options(write_concern=WriteConcern("majority")))
    commands = wire.sent("insert") + wire.sent("renameCollection")
    assert [command["writeConcern"] for command in commands] == [{"w": "majority"}] * 2


@pytest.mark.parametrize(
    "options",
    [{"clusteredIndex": {"key": {"_id": 1}, "unique": True}}, {"timeseries": {"timeField": "at"}}],
    ids=["clustered", "time series"],
)
def test_a_special_collection_stays_one(db, make, options):
    old, new = ([{"at": datetime(2024, 1, day), "_id": day}] for day in (1, 2))
    target = make(old, **options)
    before = target.options()
    write(new, target)
    assert (contents(target), target.options(), temporaries(db)) == (new, before, [])


@each_setting
def test_a_view_or_capped_collection_is_refused_as_by_the_server(source, make, pushdown):
    for target in make(viewOn=source.name, pipeline=[]), make(capped=True, size=4096):
        with pytest.raises(OperationFailure) as expected:
            source.aggregate([{"$out": target.name}])
        with pytest.raises(OperationFailure) as refusal:
            run(source, [{"$out": target.name}], pushdown=pushdown)
        assert refusal.value.code == expected.value.code
