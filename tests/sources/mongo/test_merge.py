"""`$merge` leaves in a server's collection what the server's own would."""

from datetime import datetime

import pytest
from pymongo import IndexModel
from pymongo.errors import OperationFailure

from tests.sources.mongo.recorded import SETTINGS
from tests.sources.mongo.support import contents, python, run

OLD = [{"_id": 1, "k": "a", "n": 10, "kept": True}, {"_id": 2, "k": "b", "n": 20}]
NEW = [{"_id": 1, "k": "a", "n": 1, "z": 0, "b": 0}, {"_id": 3, "k": "c", "n": 3}]
ADD = [{"$set": {"n": {"$add": ["$n", "$$new.n"]}}}]
ADD_IN_PYTHON = [{"$set": {"n": python(lambda old, new: old + new, "$n", "$$new.n")}}]


@pytest.fixture(scope="module")
def source(make):
    return make(NEW)


@pytest.fixture(scope="module")
def target(make):
    return make([], IndexModel("k", unique=True))


def outcome(target, action):
    """The error's code, or else the target's contents, with their types and order of fields."""
    target.delete_many({})
    target.insert_many(OLD)
    try:
        action()
    except OperationFailure as error:
        return error.code
    return repr(contents(target))


def check(source, target, merge, earlier=(), settings=SETTINGS, **options):
    """Compares each setting with the server, and the same update in Python."""
    pipeline = [*earlier, {"$merge": {"into": target.name, **merge}}]
    expected = outcome(target, lambda: source.aggregate(pipeline, **options))
    for pushdown in settings:
        found = outcome(target, lambda p=pushdown: run(source, pipeline, pushdown=p, **options))
        assert found == expected
    if merge.get("whenMatched") is ADD:
        pipeline[-1]["$merge"]["whenMatched"] = ADD_IN_PYTHON
        assert outcome(target, lambda: run(source, pipeline, **options)) == expected
    return expected


@pytest.mark.parametrize("on", ["_id", "k"])
@pytest.mark.parametrize("unmatched", ["insert", "discard", "fail"])
@pytest.mark.parametrize("matched", ["replace", "keepExisting", "merge", "fail", ADD], ids=str)
def test_every_mode(source, target, matched, unmatched, on):
    merge = {"on": on, "whenMatched": matched, "whenNotMatched": unmatched}
    check(source, target, merge, settings=SETTINGS if on == "_id" else ["early"])


@pytest.mark.parametrize("matched", ["replace", "merge", ADD], ids=str)
@pytest.mark.parametrize(
    ("on", "earlier"),
    [
        ("_id", {"$set": {"_id": 7, "k": "same"}}),  # two results with one key
        ("_id", {"$set": {"k": "b"}}),  # another unique index refuses
        ("_id", {"$set": {"_id": {"$literal": {"a": 1}}, "k": "same"}}),
        ("_id", {"$replaceWith": {"$setField": {"field": "a.b", "input": "$$ROOT", "value": 1}}}),
        ("_id", {"$replaceWith": {"$mergeObjects": ["$$ROOT", {"$literal": {"$x": 1}}]}}),
        ("_id", {"$replaceWith": {"$mergeObjects": [{"$literal": {"$x": 1}}, "$$ROOT"]}}),
        ("k", {"$set": {"_id": {"$add": ["$_id", 100]}}}),
        ("k", {"$set": {"k": [1]}}),
        ("k", {"$unset": "k"}),
        ("n", {"$match": {}}),  # no unique index
    ],
    ids=str,
)
def test_awkward_results(source, target, matched, on, earlier):
    check(source, target, {"on": on, "whenMatched": matched}, [earlier], ["early"])


@pytest.mark.parametrize("matched", ["merge", ADD], ids=str)
@pytest.mark.parametrize("default", [True, False], ids=["collection's", "index's"])
def test_keys_compare_by_collation(source, make, matched, default):
    collation = {"locale": "en", "strength": 2}
    index = IndexModel("k", unique=True, collation=collation)
    target = make([], index, **({"collation": collation} if default else {}))
    upper = [{"$limit": 1}, {"$project": {"_id": 0, "n": 1, "k": {"$toUpper": "$k"}}}]
    merge = {"on": "k", "whenMatched": matched}
    check(source, target, merge, upper, ["early"], collation=collation)
    assert check(source, target, merge, upper, ["early"]) == 51183


def test_variables_of_the_run_and_of_the_stage(source, target):
    merge = {"let": {"m": "$n"}, "whenMatched": [{"$set": {"n": {"$add": ["$$m", "$$bonus"]}}}]}
    assert "'n': 101" in check(source, target, merge, let={"bonus": 100})


def test_a_time_series_is_refused_as_by_the_server(source, make):
    series = make(timeseries={"timeField": "at"})
    pipeline = [{"$set": {"at": datetime(2024, 1, 1)}}, {"$merge": series.name}]
    with pytest.raises(OperationFailure) as expected:
        source.aggregate(pipeline)
    with pytest.raises(OperationFailure) as refusal:
        run(source, pipeline)
    assert refusal.value.code == expected.value.code


@pytest.mark.parametrize("matched", ["merge", ADD, ADD_IN_PYTHON], ids=["mode", "server", "python"])
def test_it_writes_in_bulk(make, wire, matched):
    target = make({"_id": n, "n": 0} for n in range(100))
    merge = {"$merge": {"into": "target", "whenMatched": matched}}
    documents = [{"_id": n, "n": n} for n in range(200)]
    run(documents, [merge], collections={"target": target})
    assert len(wire.commands) < 10
    assert contents(target) == documents


@pytest.mark.parametrize("old", [[], [{"_id": 1, "n": 10}]], ids=["insert", "update"])
def test_an_update_in_python_does_not_lose_another_writers(make, old):
    target, interfered = make(old), []

    def add(old, new):
        if not interfered:
            interfered.append(target.update_one({"_id": 1}, {"$inc": {"n": 100}}, upsert=True))
        return old + new

    update = [{"$set": {"n": python(add, "$n", "$$new.n")}}]
    merge = {"$merge": {"into": "target", "whenMatched": update}}
    run([{"_id": 1, "n": 1}, {"_id": 1, "n": 2}], [merge], collections={"target": target})
    assert contents(target) == [{"_id": 1, "n": 103 + 10 * len(old)}]
