"""`mongodb_version`, wherever it can be given. later.jsonl holds the operators to a server."""

import json
from datetime import datetime

import pymongo
import pytest
from bson import ObjectId, Regex
from click.testing import CliRunner
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe.cli import commands
from aggpipe.sources.mongo.remote import Remote

LATEST = {"mongodb_version": "8.3"}
DOCUMENTS = [{"_id": 1, "a": [1, 2], "t": "cat"}, {"_id": 2, "a": [3], "t": "cat dog"}]
JOINED = [{"$group": {"_id": 0, "a": {"$concatArrays": "$a"}}}]
ALL = [{"_id": 0, "a": [1, 2, 3]}]
LOOP = {"input": "$a", "in": 1}


def computing(expression):
    return {"$set": {"r": expression}}


def windowed(function):
    return {"$setWindowFields": {"sortBy": {"_id": 1}, "output": {"r": function}}}


# Each has the last version without it, the code of that server's refusal, and the first with it.
ADDED = [
    (computing({}), "6.0", 40180, "6.1"),
    (computing({"$bitAnd": [1, 3]}), "6.0", 168, "6.3"),
    (computing("$$USER_ROLES"), "6.0", 17276, "7.0"),
    (computing({"$getField": {"field": "$t", "input": {}}}), "7.0", 5654600, "7.2"),
    (JOINED[0], "8.0", 15952, "8.1"),
    ({"$score": {"score": 1}}, "8.0", 40324, "8.2"),
    (windowed({"$minMaxScaler": {"input": "$_id"}}), "8.0", 9, "8.2"),
    (computing({"$split": ["$t", Regex("a")]}), "8.0", 40086, "8.2"),
    (computing({"$hexHash": {"input": "$t", "algorithm": "md5"}}), "8.0", 168, "8.3"),
    (computing({"$toString": "$a"}), "8.0", 241, "8.3"),
    (computing({"$convert": {"input": 5, "to": "string", "base": 2}}), "8.0", 9, "8.3"),
    (computing({"$map": LOOP | {"in": "$$IDX"}}), "8.0", 17276, "8.3"),
    (computing({"$map": LOOP | {"arrayIndexAs": "i"}}), "8.0", 16879, "8.3"),
    (computing({"$reduce": LOOP | {"initialValue": 0, "as": "x"}}), "8.0", 40076, "8.3"),
    (windowed({"$mergeObjects": "$$ROOT"}), "8.0", 9, "8.3"),
]


def run(source, pipeline, **options):
    return aggpipe.aggregate(source, pipeline, **options).to_list()


@pytest.mark.parametrize(("stage", "without", "code", "since"), ADDED, ids=str)
def test_a_version_refuses_what_came_later_and_names_the_one_that_has_it(
    stage, without, code, since
):
    assert run(DOCUMENTS, [stage], mongodb_version=since)
    with pytest.raises(aggpipe.AggregationError, match=f"needs MongoDB {since}") as caught:
        run(DOCUMENTS, [stage], mongodb_version=without)
    assert caught.value.code == code


@pytest.mark.parametrize("version", ["5.0", "8.4", "8", "latest", "", 8.0, (8, 0)], ids=repr)
def test_a_bad_version_is_refused(version):
    with pytest.raises(aggpipe.ArgumentError, match=r'from "6\.0" to "8\.3"'):
        run([], [], mongodb_version=version)


def test_a_plan_keeps_its_version_unless_a_run_names_another():
    plan = aggpipe.compile(JOINED, mongodb_version="8.1.2")
    assert plan.run(DOCUMENTS).to_list() == ALL
    with pytest.raises(aggpipe.AggregationError, match=r"needs MongoDB 8\.1"):
        plan.run(DOCUMENTS, mongodb_version="8.0")


def test_the_command_line(tmp_path):
    (source := tmp_path / "a.json").write_text(json.dumps(DOCUMENTS))
    arguments = ["run", str(source), json.dumps(JOINED)]
    assert "needs MongoDB 8.1" in str(CliRunner().invoke(commands, arguments).exception)
    result = CliRunner().invoke(commands, [*arguments, "--mongodb-version", "8.3"])
    assert [json.loads(result.stdout)] == ALL


def uses_of_a_later_operator(database):
    text = {"$toString": {"$toArray": "[3]"}}
    is_last = {"$expr": {"$eq": [{"$size": "$a"}, {"$top": {"input": [2, 1], "sortBy": 1}}]}}
    database.docs.insert_many(DOCUMENTS)
    return [
        lambda: list(database.docs.aggregate(JOINED)) == ALL,
        lambda: database.docs.distinct("_id", is_last) == [2],
        lambda: database.docs.find_one({}, {"r": text})["r"] == "[3]",
        lambda: database.docs.update_many(is_last, [computing(text)]).modified_count == 1,
        lambda: database.docs.delete_many(is_last).deleted_count == 1,
        lambda: database.create_collection("checked", validator=is_last).insert_one({"a": [0]}),
        lambda: database.create_collection("v", viewOn="docs", pipeline=JOINED).find_one(),
    ]


def test_a_database_and_a_test_server_have_one_version_throughout():
    with aggpipe.testing.Server(**LATEST) as server, pymongo.MongoClient(server.uri) as client:
        server.reset()
        assert client.server_info()["versionArray"][:2] == [8, 3]
        for database in client.db, aggpipe.Database(**LATEST):
            assert all(use() for use in uses_of_a_later_operator(database))
    for use in uses_of_a_later_operator(aggpipe.Database()):
        with pytest.raises(OperationFailure, match="needs MongoDB"):
            use()


def test_a_view_follows_later_accumulators():
    database = aggpipe.Database(**LATEST)
    database.docs.insert_many(DOCUMENTS)
    view = aggpipe.View(database.docs, JOINED, into="all")
    view.refresh()
    database.docs.update_one({"_id": 1}, {"$pop": {"a": -1}})
    assert view.refresh().rebuilt is None
    assert list(database.all.find()) == [{"_id": 0, "a": [2, 3]}]


def repeatedly(times, step):
    return {"$reduce": {"input": {"$range": [0, times]}, "initialValue": "$t", "in": step}}


@pytest.mark.parametrize(
    ("expression", "memory_limit", "code"),
    [
        (repeatedly(40, {"$toString": [["$$value"]]}), "2MB", 292),
        (repeatedly(40, {"$convert": {"input": ["$$value"], "to": "string"}}), "2MB", 292),
        ({"$serializeEJSON": {"input": repeatedly(13, ["$$value", "$$value"])}}, "2MB", 292),
        ({"$toString": repeatedly(9, ["$$value", "$$value"])}, "1GB", 241),
    ],
)
def test_text_that_explodes_is_refused(expression, memory_limit, code):
    with pytest.raises(aggpipe.AggregationError) as caught:
        run([{"t": "x" * 100_000}], [computing(expression)], memory_limit=memory_limit, **LATEST)
    assert caught.value.code == code


def test_fresh_values_are_made_for_each_document():
    made = {"id": {"$createObjectId": {}}, "uuid": {"$createUUID": {}}, "at": {"$currentDate": {}}}
    results = run([{}] * 100, [{"$set": made}], **LATEST)
    assert len({each["id"] for each in results}) == len({each["uuid"] for each in results}) == 100
    first, last = results[0], results[-1]
    assert (type(first["id"]), first["uuid"].subtype, type(first["at"])) == (ObjectId, 4, datetime)
    assert first["at"] <= last["at"]


@pytest.mark.parametrize(
    ("server", "language", "is_sent"),
    [((8, 0), "8.0", True), ((8, 3), "8.0", False), ((8, 3), "8.3", True)],
)
def test_a_later_server_gets_no_conversion_whose_on_error_it_would_skip(
    monkeypatch, server, language, is_sent
):
    monkeypatch.setattr(Remote, "version", server)
    pipeline = [computing({"$convert": {"input": "$a", "to": "string", "onError": "?"}})]
    with aggpipe.testing.Server() as stand_in, pymongo.MongoClient(stand_in.uri) as client:
        plan = aggpipe.explain(client.db.docs, pipeline, pushdown="all", mongodb_version=language)
    assert ("not sent" not in plan) == is_sent
