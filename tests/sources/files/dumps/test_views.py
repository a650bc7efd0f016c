"""Views that are rebuilt from their descriptions."""

import json

import bson
import pytest

import aggpipe
from aggpipe import AggregationError
from tests.sources.files.support import read, saved

JOIN = {"$lookup": {"from": "names", "localField": "n", "foreignField": "_id", "as": "named"}}


@pytest.fixture
def dump_with(tmp_path):
    def make(**views):
        saved(tmp_path, "numbers.bson", b"".join(bson.encode({"n": n}) for n in range(5)))
        saved(tmp_path, "names.bson", bson.encode({"_id": 4, "name": "Four"}))
        for name, options in views.items():
            saved(tmp_path, f"{name}.metadata.json", json.dumps({"options": options}))
        return aggpipe.open_dump(tmp_path)

    return make


def view(on, *pipeline, **options):
    return {"viewOn": on, "pipeline": pipeline, **options}


def test_a_view_of_a_view_runs_with_the_pipeline_as_one(dump_with):
    above = {"$match": {"n": {"$gt": {"$numberInt": "2"}}}}
    dump = dump_with(high=view("numbers", above), sorted=view("high", {"$sort": {"n": -1}}))
    assert read(dump["sorted"], [{"$limit": 1}]) == [{"n": 4}]
    assert "top-k" in aggpipe.explain(dump["sorted"], [{"$limit": 1}])


def test_the_joins_of_a_view_stay_in_its_dump(dump_with):
    dump = dump_with(joined=view("numbers", JOIN, {"$unwind": "$named"}))
    expected = [{"n": 4, "named": {"_id": 4, "name": "Four"}}]
    assert list(dump.joined) == expected
    others = {"names": [{"_id": 1}], "v": dump.joined}
    assert read([], [{"$unionWith": "v"}], collections=others) == expected
    assert read(dump.joined, [{"$unionWith": "names"}], collections=others) == [
        *expected,
        {"_id": 1},
    ]


def test_a_view_has_its_own_collation(dump_with):
    any_case = {"locale": "en", "strength": 2}
    dump = dump_with(v=view("names", {"$match": {"name": "FOUR"}}, collation=any_case))
    assert len(read(dump.v, [{"$match": {"name": "four"}}])) == 1
    with pytest.raises(AggregationError, match="same collation") as refused:
        read(dump.v, collation={"locale": "fr"})
    assert refused.value.code == 167


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (view("gone"), "the view 'v': there is no collection 'gone'"),
        (view("numbers", {"$unionWith": "v"}), "depends on itself"),
        (view("numbers", {"$out": "names"}), "cannot write"),
        (view(5), "not mongodump's description"),
        ({}, "describes the collection 'v', but lacks its data"),
    ],
)
def test_a_bad_view_fails_alone(dump_with, options, message):
    dump = dump_with(v=options)
    assert len(list(dump.numbers)) == 5
    with pytest.raises(AggregationError, match=message):
        list(dump.v)
