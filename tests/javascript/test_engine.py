"""The interpreter of a run, across a fork and behind the test server."""

from bson import Code, Decimal128, Int64, ObjectId

from aggpipe.javascript import Limits, Script
from aggpipe.javascript.engine import Engine
from tests.support.forks import in_child


def test_a_forked_child_gets_an_interpreter_of_its_own():
    def assert_counts(expected):
        assert list(engine.call(script, [[]])) == [expected]

    engine, script = Engine(Limits()), Script("function () { return ++count }", {"count": 10})
    assert_counts(11)
    in_child(lambda: assert_counts(11))
    assert_counts(12)


def test_map_reduce_names_the_types_of_fields(aggpipe_db):
    document = {"_id": ObjectId(), "l": Int64(2), "d": Decimal128("1.5"), "b": b"x", "o": {"k": 1}}
    aggpipe_db.c.insert_one(document)
    body = "for (var k in this) emit(k, Object.prototype.toString.call(this[k]).slice(8, -1))"
    reply = aggpipe_db.command(
        "mapReduce",
        "c",
        map=Code(f"function () {{ {body} }}"),
        reduce=Code("function (key, values) { return values[0] }"),
        out={"inline": 1},
    )
    names = {
        "_id": "ObjectId",
        "l": "NumberLong",
        "d": "NumberDecimal",
        "b": "BinData",
        "o": "BSON",
    }
    assert {row["_id"]: row["value"] for row in reply["results"]} == names
