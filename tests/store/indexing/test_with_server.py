"""Plans, and the order that they give, against a real server's."""

import random
from collections import Counter
from datetime import datetime

import pytest

from tests.store.indexing import orders
from tests.testing.index_scripts import ROWS
from tests.testing.scripts import aggregate, delete, find, index, insert, modify, update
from tests.testing.twins import twins_of

FACTS = ("indexName", "keyPattern", "isMultiKey", "multiKeyPaths", "direction", "indexBounds")
COUNTS = ("nReturned", "nMatched", "nWouldModify", "nWouldUpsert", "nWouldDelete", "nCounted")
EXPLAINED = [
    find({"b": 1}),
    find({"b": 1}, limit=2),
    find({"a": {"$gt": 0, "$lte": 2}, "s": {"$ne": "B1"}}, skip=1),
    find({"a": {"$in": [0, 2]}, "b": 2}),
    find({"a": {"$ne": None}}, sort={"a": -1}, limit=3),
    find({"a": {"$gt": "x"}}),
    find({"a": {"$not": {"$gt": 1}}}),
    find({"a": 1}, sort={"s": 1}, limit=2),
    find({"tags": {"$lt": 2}}),
    find({"$or": [{"a": 2}, {"tags": 0}]}),
    find({"a": {"$in": [0, 1]}}, sort={"b": -1}),
    find({"_id": {"$gte": 9}}, hint={"$natural": -1}),
    find({"a": 1}, "absent"),
    {"count": "c", "query": {"b": 1}},
    update({"a": 1}, {"$set": {"c": 1}}, multi=True),
    update({"a": 7}, {"$set": {"b": 1}}, upsert=True),
    delete({"a": {"$gt": 0}}, limit=1),
    aggregate({"$match": {"a": 1}}, {"$unwind": "$tags"}),
    aggregate({"$match": {"a": {"$gt": 0}}}, {"$limit": 2}),
]


@pytest.fixture(scope="module")
def twins(mongo_client):
    with twins_of(mongo_client) as both:
        for command in index({"a": 1, "b": -1}, "ab"), index({"tags": 1}, "tags"), insert(*ROWS):
            both.check(command)
        yield both


def outline(step):
    inputs = step.get("inputStages") or filter(None, [step.get("inputStage")])
    facts = {name: step[name] for name in (*FACTS, *COUNTS) if name in step}
    return step["stage"], facts, sorted(map(outline, inputs), key=repr)


def summary(reply):
    report = reply["stages"][0]["$cursor"] if "stages" in reply else reply
    statistics = report["executionStats"]
    return (
        outline(statistics["executionStages"]),
        statistics["totalDocsExamined"],
        "stages" in reply,
    )


@pytest.mark.parametrize("command", EXPLAINED, ids=lambda command: repr(command)[:60])
def test_explain_gives_the_servers_plan_and_counts(twins, command):
    ours, real = (summary(side.run({"explain": command})) for side in (twins.ours, twins.real))
    assert ours == real
    twins.check(find())


def test_explain_of_a_look_up_by_id_and_of_a_pipelines_option(twins):
    for side in twins.ours, twins.real:
        plan = side.run({"explain": find({"_id": 1})})["executionStats"]
        assert (plan["executionStages"]["stage"], plan["totalKeysExamined"]) == (
            "EXPRESS_IXSCAN",
            1,
        )
        reply = side.run(aggregate({"$match": {"a": 1}}, explain=True))
        assert [*orders.stages_of(reply["queryPlanner"]["winningPlan"])] == ["FETCH", "IXSCAN"]
        reply = side.run(
            {"explain": modify(query={"a": 1}, remove=True), "verbosity": "queryPlanner"}
        )
        assert reply["queryPlanner"]["winningPlan"]["stage"] == "DELETE"
        assert "executionStats" not in reply


def test_a_time_series_is_explained_though_it_has_no_index_on_id(twins):
    series = {"timeField": "t", "metaField": "m"}
    rows = [{"_id": 1, "t": datetime(2024, 1, day), "v": -day, "m": [day, 0]} for day in (1, 2, 3)]
    near = {"near": {"type": "Point", "coordinates": [0, 0]}, "distanceField": "d", "key": "m"}
    twins.check({"create": "series", "timeseries": series})
    twins.check({"insert": "series", "documents": rows})
    for side in twins.ours, twins.real:
        side.database.series.create_index([("m", "2dsphere")])
    for command, count in (
        ({"find": "series", "sort": {"v": 1}, "limit": 2}, 2),
        ({"aggregate": "series", "pipeline": [{"$geoNear": near}], "cursor": {}}, 3),
    ):
        assert twins.real.database.command("explain", command)["ok"]
        assert twins.ours.run({"explain": command})["executionStats"]["nReturned"] == count


@pytest.mark.parametrize("change", [{"remove": True}, {"update": {"$set": {"m": 1}}}], ids=min)
def test_a_write_to_a_time_series_takes_no_sort(twins, change):
    twins.check({"create": "series", "timeseries": {"timeField": "t", "metaField": "m"}})
    twins.check({"insert": "series", "documents": [{"_id": 1, "t": datetime(2024, 1, 1)}]})
    twins.check(command := {"findAndModify": "series", "sort": {"t": 1}, **change})
    twins.check({"explain": command})


@pytest.mark.parametrize(
    "statement",
    [
        {"u": {"$set": {"m": 1}}},
        {"u": {"$set": {"v": 1}}, "multi": True},
        {"u": {"$set": 1}, "multi": True},
    ],
    ids=str,
)
def test_explain_refuses_an_update_that_a_time_series_does(twins, statement):
    twins.check({"create": "series", "timeseries": {"timeField": "t", "metaField": "m"}})
    twins.check({"explain": {"update": "series", "updates": [{"q": {}, **statement}]}})


@pytest.mark.parametrize("option", ["returnKey", "showRecordId", "tailable"])
@pytest.mark.parametrize("kind", [{"viewOn": "c"}, {"timeseries": {"timeField": "t"}}], ids=min)
def test_only_a_collection_tells_how_its_documents_are_stored(twins, kind, option):
    twins.check({"create": min(kind), **kind})
    twins.check({"find": min(kind), option: True})


@pytest.mark.parametrize("kind", [{"viewOn": "c"}, {"timeseries": {"timeField": "t"}}], ids=min)
def test_map_reduce_reads_only_a_collection(twins, kind):
    twins.check({"create": min(kind), **kind})
    job = {"map": "function () {}", "reduce": "function () {}", "out": {"inline": 1}}
    twins.check({"mapReduce": min(kind), **job})


@pytest.mark.parametrize("pipeline", [[], [{"$match": {"n": 1}}], [{"$set": {"n": 2}}]], ids=str)
def test_text_search_through_a_view(twins, pipeline):
    twins.check({"insert": "posts", "documents": [{"_id": 1, "t": "cat", "n": 1}]})
    for side in twins.ours, twins.real:
        side.database.posts.create_index([("t", "text")])
        side.database.drop_collection("v")
    twins.check({"create": "v", "viewOn": "posts", "pipeline": pipeline})
    query = {"$text": {"$search": "cat"}}
    twins.check({"aggregate": "v", "pipeline": [{"$match": query}], "cursor": {}})
    twins.check({"find": "v", "filter": query})
    twins.check({"count": "v", "query": query})
    twins.check({"distinct": "v", "key": "t", "query": query})


def test_generated_queries_come_in_the_servers_order(twins):
    rng = random.Random(1)
    found = Counter(case[0] for n in range(5) for case in orders.compare(twins, rng, f"g{n}", 40))
    assert found.keys() <= {"same", "other ties", "another winner"}
    assert found["same"] > 170
