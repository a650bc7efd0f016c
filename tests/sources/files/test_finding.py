"""Paths, globs, open files, and folders as databases."""

import gzip
import io
import json
import os
import threading
from pathlib import Path

import bson
import pytest

import aggpipe
from aggpipe import AggregationError
from tests.sources.files.support import read, saved


def lookup(name):
    return [{"$lookup": {"from": name, "localField": "p", "foreignField": "_id", "as": "p"}}]


@pytest.fixture
def dump(tmp_path):
    """As mongodump leaves it."""
    description = json.dumps({"indexes": [{"v": {"$numberInt": "2"}, "key": {"_id": 1}}]})
    saved(tmp_path, "shop/sales.bson", bson.encode({"p": 1}))
    saved(tmp_path, "shop/sales.metadata.json", description)
    saved(tmp_path, "shop/products.bson.gz", gzip.compress(bson.encode({"_id": 1})))
    saved(tmp_path, "shop/products.metadata.json.gz", gzip.compress(description.encode()))
    saved(tmp_path, "shop/a%2Fb.bson", bson.encode({"_id": 1, "odd": True}))
    saved(tmp_path, "shop/prelude.json", '{"ServerVersion": "8.0.0"}')
    return tmp_path / "shop"


def test_a_dump_folder_is_a_database(dump):
    assert read(dump / "sales.bson", lookup("products")) == [{"p": [{"_id": 1}]}]
    assert read(dump / "sales.bson", lookup("a/b")) == [{"p": [{"_id": 1, "odd": True}]}]
    assert read([{"p": 1}], lookup("products"), collections=dump) == [{"p": [{"_id": 1}]}]
    assert read(dump, [{"$documents": [{"p": 1}]}, *lookup("products")]) == [{"p": [{"_id": 1}]}]


def test_a_grouping_over_a_join(dump):
    pipeline = [*lookup("products"), {"$unwind": "$p"}, {"$sortByCount": "$p._id"}]
    assert read(dump / "sales.bson", pipeline) == [{"_id": 1, "count": 1}]


def test_a_glob_passes_over_mongodumps_own_files(dump):
    assert read(dump / "*") == [{"_id": 1, "odd": True}, {"_id": 1}, {"p": 1}]


def test_a_glob_passes_over_the_prelude_of_a_whole_dump(dump):
    saved(dump.parent, "prelude.json", '{"ServerVersion": "8.0.0"}')
    assert read(dump.parent / "**/*") == read(dump / "*")


def test_outside_a_dump_those_names_are_data(tmp_path):
    for number, name in enumerate(["a.json", "b.metadata.json", "prelude.json"]):
        saved(tmp_path, name, f'{{"n": {number}}}')
    assert read(tmp_path / "*.json") == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_a_dump_keeps_its_collation(dump):
    saved(dump, "names.bson", bson.encode({"name": "ANN"}))
    collation = {"locale": "en", "strength": {"$numberInt": "2"}, "version": "57.1"}
    saved(
        dump,
        "names.metadata.json",
        json.dumps({"indexes": [], "options": {"collation": collation}}),
    )
    assert read(dump / "names.bson", [{"$match": {"name": "ann"}}]) == [{"name": "ANN"}]


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (lookup("prodcts"), "no collection 'prodcts'.*did you mean products"),
        (lookup("../outside"), "'../outside'"),
        (lookup("twice"), "could be twice.bson or twice.json"),
        ([{"$out": "products"}], "files are only read"),
    ],
)
def test_collections_that_a_folder_refuses(dump, pipeline, message):
    for name in "../outside.json", "twice.json", "twice.bson":
        saved(dump, name, "")
    with pytest.raises(AggregationError, match=message):
        read(dump / "sales.bson", pipeline)


def test_globs_are_read_in_order_of_name(tmp_path):
    for number, name in enumerate(["a/1.jsonl", "a/2.jsonl", "b/c/0.jsonl", "d[1].jsonl"]):
        saved(tmp_path, name, f'{{"n": {number}}}')
    assert read(str(tmp_path / "**/*.jsonl")) == [{"n": number} for number in range(4)]
    assert read(tmp_path / "d[1].jsonl") == [{"n": 3}]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("none.jsonl", "there is no file 'none.jsonl'"),
        ("*.csv", r"no data file matches '\*.csv'"),
        ("shop", "shop is a folder.*'products', 'sales'"),
        ("mongodb://ann:secret@127.0.0.1/shop", "^a URL is not a path[^@]*$"),
        (Path("mongodb://ann:secret@127.0.0.1/shop"), "^a URL is not a path[^@]*$"),
        ("ann:secret@127.0.0.1/shop", "^a URL is not a path[^@]*$"),
        (io.StringIO("{}"), "binary mode"),
    ],
)
def test_what_is_not_a_source_is_refused_at_once(dump, monkeypatch, source, message):
    monkeypatch.chdir(dump.parent)
    with pytest.raises(AggregationError, match=message):
        aggpipe.aggregate(source, [])


def test_a_run_outlives_a_change_of_folder(dump, monkeypatch):
    monkeypatch.chdir(dump)
    cursor = aggpipe.aggregate("sales.bson", lookup("products"))
    monkeypatch.chdir(dump.parent)
    assert cursor.to_list() == [{"p": [{"_id": 1}]}]


def test_an_open_file_is_read_from_where_it_stands_and_left_open(tmp_path):
    with saved(tmp_path, "f.jsonl", 'a title\n{"a": 1}\n').open("rb") as file:
        file.readline()
        assert read(file) == [{"a": 1}]
        assert not file.closed


def test_a_file_that_the_caller_unzips(tmp_path):
    with gzip.open(saved(tmp_path, "f.bson.gz", gzip.compress(bson.encode({"a": 1})))) as file:
        assert read(file) == [{"a": 1}]
    with gzip.open(saved(tmp_path, "empty.bson.gz", gzip.compress(b""))) as file:
        assert read(file) == []


def test_a_named_pipe_can_be_joined_twice(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=['{"a": 1}'], daemon=True).start()
    pipeline = [{"$unionWith": "other"}, {"$unionWith": "other"}]
    assert read([], pipeline, collections={"other": pipe}) == [{"a": 1}] * 2


def test_a_list_of_paths_is_read_in_its_own_order(dump):
    paths = [dump / "sales.bson", str(dump / "prod*")]
    assert read(paths) == read(tuple(paths)) == [{"p": 1}, {"_id": 1}]
    assert read(paths[:1], lookup("products")) == [{"p": [{"_id": 1}]}]
    with pytest.raises(AggregationError, match=r"there is no file 'none\.json'"):
        read([*paths, "none.json"])
