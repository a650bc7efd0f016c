"""Dataclasses, dates, enums, sets and the like: read where they are needed, and else untouched."""

import enum
import sqlite3
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass, field
from datetime import date, datetime

import bson
import msgspec
import numpy as np
import pandas as pd
import pydantic
import pytest
from bson.codec_options import CodecOptions, TypeRegistry
from bson.errors import InvalidDocument
from pymongo import InsertOne

import aggpipe

sizes = pytest.mark.parametrize("size", [1, 100, 3000])


def run(source, *pipeline, **options):
    return aggpipe.aggregate(source, list(pipeline), **options).to_list()


class Status(enum.Enum):
    OPEN = "open"
    PAID = "paid"


@dataclass(slots=True)
class Line:
    sku: str
    qty: int


@dataclass
class Order:
    _id: int
    on: date
    status: Status
    lines: list
    tags: set = field(default_factory=set)


ORDER = Order(1, date(2024, 5, 6), Status.PAID, [Line("tea", 2)], {"b", "a"})
AS_DOCUMENT = {
    "_id": 1,
    "on": datetime(2024, 5, 6),
    "status": "paid",
    "lines": [{"sku": "tea", "qty": 2}],
    "tags": ["a", "b"],
}


class Model(pydantic.BaseModel):
    id: int = pydantic.Field(alias="_id")
    on: date
    status: Status
    lines: list[Line]
    secret: str = pydantic.Field("x", exclude=True)

    @pydantic.computed_field
    def tags(self) -> set[str]:
        return {"b", "a"}


Row = namedtuple("Row", ["id", "on", "status", "lines", "tags"])
Struct = msgspec.defstruct("Struct", list(AS_DOCUMENT))


@sizes
@pytest.mark.parametrize("source", [list, iter])
@pytest.mark.parametrize("item", [ORDER, Model(**vars(ORDER)), Struct(**vars(ORDER))], ids=type)
def test_objects_are_documents(item, source, size):
    assert run(source([item] * size)) == [AS_DOCUMENT] * size
    group = {"$group": {"_id": ["$_id", "$status", "$tags"], "n": {"$sum": "$lines.qty"}}}
    found = run(source([item] * size), {"$unwind": "$lines"}, group)
    assert found == [{"_id": [1, "paid", ["a", "b"]], "n": 2 * size}]


def test_a_named_tuple_is_a_document_in_a_source_and_an_array_in_a_document():
    row = Row(1, date(2024, 5, 6), Status.OPEN, [], None)
    assert run([{}, row], {"$project": {"status": 1}}) == [{}, {"status": "open"}]
    assert run([{"at": namedtuple("Point", "x y")(1, 2)}]) == [{"at": [1, 2]}]


def test_rows_of_sqlite_and_numpy():
    connection = sqlite3.connect(":memory:")
    with pytest.raises(aggpipe.AggregationError, match=r"row_factory = sqlite3\.Row"):
        run(connection.execute("select 1 as a"))
    connection.row_factory = sqlite3.Row
    assert run(connection.execute("select 1 as a, 'x' as b")) == [{"a": 1, "b": "x"}]
    with pytest.raises(aggpipe.AggregationError, match="two columns named 'a'"):
        run(connection.execute("select 1 as a, 2 as a"))
    connection.close()
    records = np.array([(1, "2024-05-06")], [("n", "i4"), ("on", "M8[ns]")])
    assert run(records) == [{"n": 1, "on": datetime(2024, 5, 6)}]


STAND_INS = [
    (date(2024, 5, 6), datetime(2024, 5, 6)),
    (np.datetime64("1969-12-31T23:59:59.998500000"), datetime(1969, 12, 31, 23, 59, 59, 998000)),
    (Status.OPEN, "open"),
    ({10, 2.5, 1}, [1, 2.5, 10]),
    (frozenset(Status), ["open", "paid"]),
    (np.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
    (np.array(["2024-05-06", "NaT"], "M8[ns]"), [datetime(2024, 5, 6), None]),
    (ORDER, AS_DOCUMENT),
]


@sizes
@pytest.mark.parametrize("given, meant", STAND_INS)
def test_an_operator_gets_the_value_that_is_stood_for(given, meant, size):
    docs = [{"v": given}] * size
    group = {"$group": {"_id": "$v", "max": {"$max": "$v"}, "set": {"$addToSet": "$v"}}}
    assert run(docs, group) == [{"_id": meant, "max": meant, "set": [meant]}]
    assert len(run(docs, {"$match": {"v": meant}})) == size
    assert len(run([{"v": meant}] * size, {"$match": {"v": given}})) == size
    assert run([{}], {"$set": {"v": "$$v"}}, let={"v": given}) == [{"v": meant}]


@sizes
@pytest.mark.parametrize("given", [given for given, _ in STAND_INS])
def test_what_is_only_carried_along_stays_untouched(given, size):
    docs = [{"_id": n, "v": given} for n in range(size)]
    call = {"$function": {"body": lambda value: value is given, "args": ["$v"]}}
    first, *_ = run(
        docs,
        {"$sort": {"v": 1, "_id": -1}},
        {"$lookup": {"from": "same", "localField": "_id", "foreignField": "_id", "as": "same"}},
        {"$setWindowFields": {"sortBy": {"_id": 1}, "output": {"w": {"$first": "$v"}}}},
        {"$group": {"_id": "$_id", "v": {"$last": "$w"}, "all": {"$push": "$same.v"}}},
        {"$set": {"w": {"$first": {"$first": "$all"}}, "is_itself": call}},
        {"$set": {"literal": {"$literal": given}}},
        collections={"same": docs},
    )
    assert first["v"] is first["w"] is given and first["is_itself"]
    assert type(first["literal"]) is type(given)


@sizes
@pytest.mark.parametrize("mark", [pd.NaT, pd.NA, np.datetime64("NaT")])
def test_marks_for_a_missing_value_are_null(mark, size):
    computed = {"or": {"$ifNull": ["$v", 0]}, "year": {"$year": "$v"}}
    found = run([{"v": mark}] * size, {"$match": {"v": None}}, {"$set": computed})
    assert found == [{"v": None, "or": 0, "year": None}] * size


def test_a_set_may_be_an_array_of_a_pipeline():
    assert run([{"v": 1}, {"v": 3}], {"$match": {"v": {"$in": {1, 2}}}}) == [{"v": 1}]


def test_only_the_fields_that_are_used_are_read():
    order = Order(1, date.min, Status.OPEN, [])
    order.lines.append(order)
    assert run([order] * 99, {"$sortByCount": "$status"}) == [{"_id": "open", "count": 99}]
    with pytest.raises(aggpipe.AggregationError, match="contains itself"):
        run([order])


def test_an_object_that_shares_its_parts_without_end_is_refused():
    part = Line("", 0)
    for _ in range(80):
        part = Line(part, part)
    with pytest.raises(aggpipe.AggregationError, match="more than 50,000,000 values"):
        run([part])


def test_the_documents_that_are_made_of_objects_count_as_memory():
    lines = [Line("tea", -n) for n in range(30_000)]
    with pytest.raises(aggpipe.MemoryLimitError):
        run(lines, {"$sort": {"qty": 1}}, memory_limit="2MB")


def test_results_with_stand_ins_can_be_saved(tmp_path):
    given, db = [{"_id": 1, "order": ORDER}], aggpipe.Database()
    for name in "out.bson", "out.jsonl":
        aggpipe.aggregate(given, []).write(tmp_path / name)
        assert run(tmp_path / name) == [{"_id": 1, "order": AS_DOCUMENT}]
    run(given, {"$out": "saved"}, collections=db)
    assert db.saved.find_one() == {"_id": 1, "order": AS_DOCUMENT}


@pytest.mark.parametrize("value", [given for given, _ in STAND_INS])
def test_the_database_refuses_what_pymongo_does(value):
    with pytest.raises(InvalidDocument):
        bson.encode({"v": value})
    stock = aggpipe.Database().stock
    stock.insert_one({"v": []})
    for refused in [
        lambda: stock.insert_one({"v": value}),
        lambda: stock.insert_many([{"v": [value]}]),
        lambda: stock.bulk_write([InsertOne({"v": value})]),
        lambda: stock.find_one({"v": value}),
        lambda: stock.count_documents({"v": {"$in": [value]}}),
        lambda: stock.update_one({}, {"$pull": {"v": value}}),
        lambda: stock.delete_one({"$expr": "$$v"}, let={"v": value}),
        lambda: stock.aggregate([{"$match": {"v": value}}]),
    ]:
        with pytest.raises(InvalidDocument):
            refused()
    with pytest.raises(aggpipe.AggregationError, match="must be a mapping"):
        stock.insert_one(ORDER)


def test_a_server_is_sent_the_value_unless_its_codec_has_another(mongo_db):
    day, query = date(2024, 5, 6), [{"$match": {"on": date(2024, 5, 6)}}, {"$project": {"on": 1}}]
    registry = TypeRegistry(fallback_encoder=str)
    as_text = mongo_db.get_collection("days", CodecOptions(type_registry=registry))
    for key, days in enumerate([mongo_db.days, as_text]):
        run([{"_id": key, "on": day}], {"$merge": "days"}, collections={"days": days})
    assert run(mongo_db.days, *query) == [{"_id": 0, "on": datetime(2024, 5, 6)}]
    assert run(as_text, *query) == [{"_id": 1, "on": "2024-05-06"}]


def test_no_library_is_imported_to_recognise_its_types():
    script = """if True:
        import datetime, sys, aggpipe
        aggpipe.aggregate([{"on": datetime.date.min, "o": object()}], [{"$sort": {"on": 1}}]).next()
        print({"pandas", "polars", "pyarrow", "duckdb", "pydantic", "sqlite3"} & {*sys.modules})
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
