"""The projection of a find, and the metadata that only a server has."""

import pytest
from pymongo.errors import OperationFailure

import aggpipe
from tests.store.projections import DOCUMENTS, differences, outcome

FIRST = {"$elemMatch": {"k": 2}}


def test_elem_match_beside_slice_keeps_the_other_fields(aggpipe_db):
    aggpipe_db.c.insert_one({"_id": 1, "log": [1, 2], "name": "x", "rows": [{"k": 1}, {"k": 2}]})
    found = aggpipe_db.c.find_one({}, {"rows": FIRST, "log": {"$slice": 1}})
    assert found == {"_id": 1, "log": [1], "name": "x", "rows": [{"k": 2}]}


def test_generated_projections(mongo_db):
    assert list(differences(mongo_db.c, 600)) == []


def test_fields_that_clash_give_the_servers_codes(mongo_db):
    ours = aggpipe.Database().c
    for collection in ours, mongo_db.c:
        collection.insert_many(DOCUMENTS)
    for spec in [
        {"o": 1, "o.l": {"$slice": 1}},
        {"o.l": {"$slice": 1}, "o": 1},
        {"o.l": {"$slice": 1}, "o": 0},
        {"l": {"$slice": 1}, "l.k": 0},
        {"l.$": 1, "r": FIRST},
        {"r": FIRST, "l.$": 1},
        {"r": FIRST, "r.k": 1},
        {"l.$": 1, "r.$": 1},
        {"l.$": 1, "s": 0},
    ]:
        expected = outcome(mongo_db.c, {"l": 2}, spec)
        assert (type(expected), outcome(ours, {"l": 2}, spec)) == (int, expected), spec


@pytest.mark.parametrize("kind", ["indexKey", "recordId", "sortKey"])
@pytest.mark.parametrize("count", [1, 100])
def test_metadata_of_a_servers_own_is_refused(kind, count):
    c, fields = aggpipe.Database().c, {"m": {"$meta": kind}}
    c.insert_many(documents := [{"k": n} for n in range(count)])
    c.create_index("k")
    for start in (
        lambda: c.find({"k": 0}, fields),
        lambda: c.aggregate([{"$match": {"k": 0}}, {"$set": fields}]),
        lambda: aggpipe.aggregate(documents, [{"$group": {"_id": fields}}]),
    ):
        with pytest.raises(OperationFailure, match=kind) as caught:
            start().to_list()
        assert caught.value.code == 115


def test_an_index_key_comes_from_a_server_that_runs_the_stage(mongo_db):
    mongo_db.c.insert_one({"_id": 1, "k": 4})
    mongo_db.c.create_index("k")
    pipeline = [{"$match": {"k": 4}}, {"$set": {"m": {"$meta": "indexKey"}}}]
    found = aggpipe.aggregate(mongo_db.c, pipeline, pushdown="all").to_list()
    assert found == [{"_id": 1, "k": 4, "m": {"k": 4}}]
    with pytest.raises(aggpipe.AggregationError, match="pushdown='all'"):
        aggpipe.aggregate(mongo_db.c, pipeline).to_list()
