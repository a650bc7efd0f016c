"""`Database.load` and `Database.dump`, against MongoDB's own tools."""

import io
import os
from datetime import datetime, timedelta

import bson
import pytest
from pymongo.errors import DuplicateKeyError

import aggpipe
from aggpipe import AggregationError, ArgumentError
from tests.cli.test_output import EVERY_TYPE
from tests.sources.files.dumps.support import ARCHIVE, NAMES, SALES
from tests.sources.files.support import exactly, saved
from tests.support.tools import run_tool

ANY_CASE = {"locale": "en", "strength": 2}


def fill(db):
    """The same for a server's database and for ours."""
    db["odd name/+%é"].insert_one({"_id": 1, "text": EVERY_TYPE["text"]})
    db["Ж" * 60].insert_one({"_id": 1, "n": EVERY_TYPE["numbers"], "b": EVERY_TYPE["bytes"]})
    db.create_collection("empty", capped=True, size=4096, max=5)
    people = db.create_collection("people", collation=ANY_CASE, validator={"age": {"$gte": 0}})
    people.insert_one({"_id": 1, "name": "Ann", "age": -1}, bypass_document_validation=True)
    people.create_index("name", unique=True)
    people.create_index("age", collation={"locale": "simple"}, sparse=True)
    db.places.insert_many({"_id": n, "at": [n % 90, 0], "about": "x" * 200} for n in range(2000))
    db.places.create_index([("at", "2dsphere")])
    db.places.create_index([("about", "text")])
    pipeline = [{"$match": {"about": {"$regex": "^X", "$options": "i"}}}, {"$limit": 2}]
    db.create_collection("two", viewOn="places", pipeline=pipeline)


def state(db):
    names = sorted(set(db.list_collection_names()) - {"system.views"})
    indexes = {n: db[n].index_information() for n in names if n != "two"}
    with pytest.raises(DuplicateKeyError):
        db.people.insert_one({"name": "ANN", "age": 1})
    with pytest.raises(Exception, match="failed validation"):
        db.people.insert_one({"name": "Bo", "age": -1})
    return {name: exactly(db[name].find()) for name in names}, indexes


@pytest.fixture(scope="module")
def filled():
    fill(db := aggpipe.Database("shop"))
    return db


@pytest.mark.parametrize(
    "name", ["dump", "d.archive", "d.archive.zst", "d.gz", "d.zip", "d.tar.xz"]
)
def test_a_dump_loads_again(filled, tmp_path, name):
    for _ in range(2):
        filled.dump(tmp_path / name)
    (loaded := aggpipe.Database()).load(tmp_path / name)
    assert state(loaded) == state(filled)
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize(
    ("name", "gzip"), [("dump", False), ("dump", True), ("d.archive.gz", True)]
)
def test_mongorestore_reads_what_we_write(mongo_uri, mongo_db, tmp_path, name, gzip):
    fill(ours := aggpipe.Database(mongo_db.name))
    ours.dump(path := tmp_path / name, gzip=gzip)
    where = f"--dir={path}" if path.is_dir() else f"--archive={path}"
    options = ["--stopOnError", "--bypassDocumentValidation", "--maintainInsertionOrder"]
    run_tool("mongorestore", mongo_uri, where, *options, *["--gzip"] * gzip)
    assert state(mongo_db) == state(ours)


def test_we_load_what_mongodump_writes(mongo_uri, mongo_db, tmp_path):
    fill(mongo_db)
    run_tool("mongodump", mongo_uri, f"--db={mongo_db.name}", f"--archive={tmp_path / 'a'}")
    (loaded := aggpipe.Database()).load(tmp_path / "a")
    assert state(loaded) == state(mongo_db)


def test_a_time_series_is_loaded_and_saved_as_one(tmp_path):
    (db := aggpipe.Database()).load(io.BytesIO(ARCHIVE))
    assert sorted(db.list_collection_names()) == NAMES
    db.dump(tmp_path)
    expected = list(aggpipe.open_dump(io.BytesIO(ARCHIVE)).weather)
    assert db.weather.find().to_list() == list(aggpipe.open_dump(tmp_path).weather) == expected
    (again := aggpipe.Database()).load(tmp_path)
    assert again.list_collection_names(filter={"type": "timeseries"}) == ["weather"]


@pytest.mark.parametrize("name", ["dump", "dump.archive"])
def test_a_server_can_search_the_buckets_and_clusters_that_are_saved(mongo_db, tmp_path, name):
    db, start = aggpipe.Database(mongo_db.name), datetime(2024, 1, 1)
    db.create_collection("sorted", clusteredIndex={"key": {"_id": 1}, "unique": True})
    db.sorted.insert_many([{"_id": 2}, {"_id": 1}])
    db.create_collection("series", timeseries={"timeField": "t", "metaField": "m"})
    values = [lambda n: n, str, lambda n: {"a": -n, "b": [n, 1]}]
    db.series.insert_many(
        {"_id": n % 7, "t": start + timedelta(seconds=7 * n), "m": n % 2, "v": values[n % 3](n)}
        for n in range(1200)
    )
    db.dump(path := tmp_path / name)
    uri = "mongodb://{}:{}".format(*mongo_db.client.address)
    run_tool("mongorestore", uri, f"--archive={path}" if path.suffix else f"--dir={path}")
    assert mongo_db.sorted.options()["clusteredIndex"]["unique"]
    assert mongo_db.sorted.find().to_list() == [{"_id": 1}, {"_id": 2}]
    late = {"t": {"$gte": start + timedelta(minutes=70)}}
    for query in {}, late, {"v": {"$gt": 1000}}, {"v.a": {"$lt": -900}}, {"m": 1, "_id": 3}:
        ours, real = (each.series.find(query, sort=[("t", 1)]).to_list() for each in (db, mongo_db))
        assert ours == real != []


def test_an_empty_timestamp_is_loaded_as_it_is(tmp_path):
    saved(tmp_path, "c.bson", bson.encode(document := {"_id": 1, "at": bson.Timestamp(0, 0)}))
    (db := aggpipe.Database()).load(tmp_path)
    assert db.c.find_one() == document


def test_loading_adds_to_what_is_there_unless_it_drops():
    db = aggpipe.Database()
    db.sales.insert_one({"_id": 0})
    with pytest.raises(AggregationError, match="truncated"):
        db.load(io.BytesIO(ARCHIVE[:-4]), drop=True)
    assert (db.list_collection_names(), db.sales.find().to_list()) == (["sales"], [{"_id": 0}])
    db.load(io.BytesIO(ARCHIVE))
    assert db.sales.find().to_list() == [{"_id": 0}, *SALES]
    with pytest.raises(DuplicateKeyError):
        db.load(io.BytesIO(ARCHIVE))
    db.load(io.BytesIO(ARCHIVE), drop=True)
    assert db.sales.find().to_list() == SALES


def test_loading_exports_and_choosing_a_database(tmp_path):
    for name in "shop", "blog":
        (db := aggpipe.Database(name)).posts.insert_one({"_id": name})
        db.dump(tmp_path / "dump")
    (db := aggpipe.Database("shop")).load(tmp_path / "dump")
    db.load(tmp_path / "dump", "blog")
    db.load(saved(tmp_path, "posts.jsonl", '{"_id": "file"}'))
    assert db.posts.distinct("_id") == ["blog", "file", "shop"]


def test_an_index_that_is_not_known_here_is_left_out_with_a_warning(tmp_path):
    saved(tmp_path, "c.bson", b"")
    saved(tmp_path, "c.metadata.json", '{"indexes": [{"key": {"a": "geoHaystack"}, "name": "h"}]}')
    with pytest.warns(UserWarning, match="the index 'h' of 'c' is left out"):
        aggpipe.Database().load(tmp_path)


def test_a_dump_never_mixes_with_another_one(tmp_path):
    (db := aggpipe.Database()).old.insert_one({})
    db.dump(tmp_path)
    db.old.rename("new")
    with pytest.raises(ArgumentError, match=r"holds old\.bson, which is not part of this dump"):
        db.dump(tmp_path)
    assert aggpipe.open_dump(tmp_path).list_collection_names() == ["old"]
