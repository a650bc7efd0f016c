"""Stages that only a server can run, and their metadata."""

import pytest
from pymongo import IndexModel
from pymongo.errors import OperationFailure

from tests.sources.mongo.support import as_the_server, each_setting, python, run

SCORE = {"$meta": "textScore"}
TEA = {"$text": {"$search": "tea"}}
NEAR = {"near": {"type": "Point", "coordinates": [0, 0]}, "distanceField": "d"}


@pytest.fixture(scope="module")
def cafes(make):
    menus = ["tea", "tea and tea cakes", "coffee", "green tea and strong black coffee"]
    return make(
        (
            {"_id": n, "menu": menu, "at": {"type": "Point", "coordinates": [3 - n, 0]}}
            for n, menu in enumerate(menus)
        ),
        IndexModel([("menu", "text")]),
        IndexModel([("at", "2dsphere")]),
    )


@pytest.mark.parametrize(
    "later",
    [
        [{"$set": {"score": SCORE}}, {"$sort": {"_id": 1}}],
        [{"$sort": {"score": SCORE}}, {"$limit": 2}],
        [{"$unwind": "$at.coordinates"}, {"$sort": {"s": SCORE}}, {"$project": {"s": SCORE}}],
        [{"$group": {"_id": None, "best": {"$max": SCORE}}}],
        [{"$set": {"s": SCORE}}, {"$match": {"s": {"$gt": 0.7}}}, {"$count": "n"}],
    ],
    ids=str,
)
def test_text_scores_stay_usable(cafes, later):
    assert as_the_server(cafes, [{"$match": TEA}, *later])


@each_setting
def test_a_match_can_read_the_score(cafes, pushdown):
    scores = {c["_id"]: c["s"] for c in cafes.find(TEA, {"s": SCORE})}
    best = {"$match": {"$expr": {"$eq": [SCORE, max(scores.values())]}}}
    (found,) = run(cafes, [{"$match": TEA}, best], pushdown=pushdown)
    assert found["_id"] == max(scores, key=scores.get)


def test_distances_and_points_stay_usable(cafes):
    both = {"far": {"$meta": "geoNearDistance"}, "point": {"$meta": "geoNearPoint"}}
    result = as_the_server(cafes, [{"$geoNear": NEAR}, {"$limit": 3}, {"$project": both}])
    assert [cafe["_id"] for cafe in result] == [3, 2, 1]


@each_setting
def test_a_search_always_goes(cafes, wire, pushdown):
    run(cafes, [{"$geoNear": NEAR}], pushdown=pushdown)
    assert wire.pipeline() == [{"$geoNear": NEAR}]


@each_setting
def test_a_text_search_is_split_from_python(cafes, pushdown):
    is_odd = {"$expr": python(lambda n: n % 2 == 1, "$_id")}
    pipeline = [{"$match": TEA | is_odd}, {"$sort": {"_id": 1}}, {"$limit": 1}]
    assert [cafe["_id"] for cafe in run(cafes, pipeline, pushdown=pushdown)] == [1]


@each_setting
def test_a_geo_search_that_calls_python_runs_here(cafes, pushdown):
    near = NEAR | {"query": {"$expr": python(lambda n: n % 2 == 0, "$_id")}}
    result = run(cafes, [{"$geoNear": near}, {"$limit": 1}], pushdown=pushdown)
    assert [cafe["_id"] for cafe in result] == [2]


def test_a_search_can_start_an_inner_pipeline(cafes):
    inner = [{"$match": TEA}, {"$project": {"score": SCORE}}, {"$sort": {"_id": 1}}]
    pipeline = [
        {"$limit": 1},
        {"$lookup": {"from": cafes.name, "pipeline": inner, "as": "teas"}},
        {"$unionWith": {"coll": cafes.name, "pipeline": inner}},
    ]
    assert len(as_the_server(cafes, pipeline)) == 4


def test_statistics_come_from_the_server(cafes):
    counting = [{"$collStats": {"count": {}}}, {"$project": {"count": 1}}]
    assert as_the_server(cafes, counting) == [{"count": 4}]
    assert as_the_server(cafes, [{"$indexStats": {}}, {"$count": "n"}]) == [{"n": 3}]


@each_setting
@pytest.mark.parametrize(
    "stage",
    [
        {"$search": {"text": {"query": "tea", "path": "menu"}}},
        {"$vectorSearch": {"index": "v", "path": "v", "queryVector": [1], "limit": 1}},
    ],
    ids=lambda stage: next(iter(stage)),
)
def test_a_search_index_stage_goes_with_a_request_for_its_score(cafes, wire, pushdown, stage):
    """A plain mongod has no search indexes, so its refusal is what comes back."""
    score = {"$meta": f"{next(iter(stage))[1:]}Score"}
    with pytest.raises(OperationFailure) as refusal:
        run(cafes, [stage, {"$set": {"s": python(round, score)}}], pushdown=pushdown)
    first, *_, last = wire.pipeline()
    assert first == stage and repr(score) in repr(last)
    with pytest.raises(OperationFailure) as direct:
        cafes.aggregate([stage])
    assert refusal.value.code == direct.value.code


def test_a_database_is_a_source_for_stages_that_need_no_collection(db, cafes):
    join = {"from": cafes.name, "localField": "cafe", "foreignField": "_id", "as": "found"}
    assert as_the_server(db, [{"$documents": [{"cafe": 2}]}, {"$lookup": join}])[0]["found"]
    mine = [{"$currentOp": {}}, {"$match": {"command.comment": db.name}}, {"$count": "n"}]
    assert run(db.client.admin, mine, comment=db.name) == [{"n": 1}]
    with pytest.raises(OperationFailure, match=r"starts with \$documents"):
        run(db, [{"$match": {}}])
