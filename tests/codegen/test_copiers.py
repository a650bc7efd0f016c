"""Results share no dict or list with the input, nor with each other, whatever shapes came first."""

import copy
from datetime import datetime

import pytest
from bson import Code, Regex

import aggpipe

ODD = [
    {"n": [1]},
    {"n": {"deep": [{"er": []}]}},
    {"tags": ["a", ["b"], {"c": []}]},
    {"tags": [[n] for n in range(1100)]},
    {"owner": {"name": ["x"], "since": {}}},
    {"owner": {"name": "x", "other": []}},
    {"owner": [{"name": "x"}]},
    {"lines": [{"qty": {}}, [{"qty": 1}], None]},
    {"new": {"field": []}},
    {"n": Regex("a"), "owner": {"name": Code("x", {"scope": []}), "since": None}},
]
PIPELINES = {
    "whole": [],
    "set": [
        {"$set": {"again": "$lines", "both": ["$owner", "$owner"], "fixed": {"$literal": [[]]}}}
    ],
    "project": [{"$project": {"n": 1, "owner": 1, "root": "$$ROOT"}}],
    "unset": [{"$unset": "owner.since"}],
    "sort": [{"$sort": {"_id": -1}}],
    "unwind": [{"$unwind": "$lines"}],
    "group": [
        {
            "$group": {
                "_id": {"$mod": ["$_id", 90]},
                "all": {"$push": "$$ROOT"},
                "n": {"$last": "$n"},
            }
        }
    ],
    "join": [{"$lookup": {"from": "c", "localField": "to", "foreignField": "_id", "as": "to"}}],
    "facet": [{"$facet": {"a": [{"$skip": 1}], "b": [{"$skip": 2}]}}],
}


def orders(usual):
    """Enough of one shape for code to be written for it, and then those that break that shape."""
    shape = {"n": 1, "tags": ["a"], "owner": {"name": "x", "since": datetime(2024, 1, 1)}}
    shape["lines"] = [{"qty": 1}, {"qty": 2}]
    changes = [{}] * usual + ODD
    return [{"_id": n, "to": n // 2 * 2} | copy.deepcopy(shape | c) for n, c in enumerate(changes)]


def changeable(value):
    if isinstance(value, dict | list | Regex | Code):
        yield value
        inside = [value.scope] if isinstance(value, Code) else value
        for part in (
            value.values() if type(value) is dict else inside if type(inside) is list else ()
        ):
            yield from changeable(part)


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("usual", [2, 400])
def test_from_a_list(name, usual):
    documents = orders(usual)
    found = aggpipe.aggregate(documents, PIPELINES[name], collections={"c": documents}).to_list()
    parts = list(map(id, changeable([found, documents, PIPELINES[name]])))
    assert found and len(set(parts)) == len(parts)
    assert documents == orders(usual)


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("usual", [2, 400])
def test_from_a_stored_collection(name, usual):
    (collection := aggpipe.Database().c).insert_many(documents := orders(usual))
    runs = [collection.aggregate(PIPELINES[name]).to_list() for _ in range(3)]
    parts = list(map(id, changeable([runs, documents])))
    assert len(set(parts)) == len(parts)
    assert (
        runs
        == [aggpipe.aggregate(documents, PIPELINES[name], collections={"c": documents}).to_list()]
        * 3
    )


def test_a_learnt_shape_copies_every_value():
    assert aggpipe.aggregate(orders(400), []).to_list() == orders(400)
