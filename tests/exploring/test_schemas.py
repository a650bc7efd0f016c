"""`schema`, in the library and on the command line."""

from dataclasses import make_dataclass
from datetime import date, timedelta

import polars as pl
import pytest
from bson import DBRef, Int64

import aggpipe
from aggpipe.exploring.survey import MAX_NAMES


def by_path(source, **options):
    return {row.pop("path"): row for row in aggpipe.schema(source, **options)}


def test_paths_lead_through_arrays_and_documents_are_counted_once():
    documents = [
        {"a": [{"b": 1}, {"b": 2**31}, [{"b": Int64(1)}], "x"], "z": None},
        {"a": {"b": [], "c": 1.5}},
        {},
    ]
    rows = by_path(iter(documents))
    assert list(rows) == ["a", "a.b", "a.c", "z"]
    assert rows["a"]["types"] == {"array": 1, "object": 1}
    assert rows["a"]["elements"] == {"object": 3, "array": 1, "string": 1}
    types = {"long": 2, "int": 1, "array": 1}
    assert rows["a.b"] == {"types": types, "elements": {}, "present": 2, "documents": 3}
    assert by_path(documents, limit=1)["z"] == {"types": {"null": 1}, "present": 1, "documents": 1}


def test_python_values_and_tables():
    given = {
        "on": date.min,
        "o": make_dataclass("A", "k")({1}),
        "r": DBRef("c", 1),
        "t": timedelta(),
    }
    types = {path: next(iter(row["types"])) for path, row in by_path([given]).items()}
    assert types == {
        "on": "date",
        "o": "object",
        "o.k": "array",
        "r": "object",
        "r.$ref": "string",
        "r.$id": "int",
        "t": "Python timedelta",
    }
    assert by_path(pl.DataFrame({"a": [1, None]}))["a"]["types"] == {"int": 1, "null": 1}
    assert aggpipe.schema([]) == []


def test_keys_that_are_data_are_counted_together():
    rows = by_path({"by": {f"user{n}": {"n": n}}} for n in range(MAX_NAMES + 50))
    assert len(rows) == 1 + 2 * (MAX_NAMES + 1) and rows["by.*.n"]["present"] == 50


def test_every_kind_of_database(mongo_db, tmp_path):
    stored = aggpipe.Database("shop")
    for db in stored, mongo_db:
        db.sales.insert_many([{"_id": 1}, {"_id": 2}])
        db.create_collection("empty")
        db.create_collection("first", viewOn="sales", pipeline=[{"$limit": 1}])
    stored.dump(path := tmp_path / "shop.archive")
    expected = [
        {"collection": name, "path": "_id" if n else None, "types": {"int": n} if n else {}}
        | {"present": n, "documents": n}
        for n, name in enumerate(["empty", "first", "sales"])
    ]
    for source in stored, mongo_db, path, aggpipe.open_dump(path):
        assert aggpipe.schema(source) == expected


def test_a_limit_must_be_positive():
    with pytest.raises(aggpipe.ArgumentError, match="limit must be a positive integer, not 0"):
        aggpipe.schema([{}], limit=0)
