"""A server that lacks what its version has. A fail point plays it."""

import pytest
from pymongo.errors import OperationFailure
from pymongo.server_api import ServerApi

import aggpipe
from aggpipe.sources.mongo import refusals
from aggpipe.sources.mongo.specs import parts
from tests.sources.mongo.support import contents, python, run
from tests.support.faults import Saboteur

DOCUMENTS = [{"_id": n, "shop": n % 3, "tags": [n, 0], "w": "aAb"[n % 3]} for n in range(12)]
SORTED = {"$set": {"tags": {"$sortArray": {"input": "$tags", "sortBy": 1}}}}
PIPELINE = [{"$match": {"shop": 1}}, SORTED, {"$sort": {"tags.1": -1}}]


@pytest.fixture
def saboteur(mongo_uri):
    with Saboteur(mongo_uri) as saboteur:
        yield saboteur


@pytest.fixture(scope="module")
def stored(make):
    return make(DOCUMENTS, collation={"locale": "en", "strength": 2})


@pytest.fixture
def source(saboteur, stored):
    return saboteur.client[stored.database.name][stored.name]


def lacking(saboteur, operator, code=168):
    def choose(command):
        is_used = any(name == operator for name, _ in parts(list(command.get("pipeline", ()))))
        return is_used and {"errorCode": code}

    saboteur.choose = choose


def sent(saboteur):
    """The names of the stages of each pipeline since the last call."""
    pipelines = [command["pipeline"] for command in saboteur.commands if "aggregate" in command]
    saboteur.commands.clear()
    return [[next(iter(stage)) for stage in pipeline] for pipeline in pipelines]


@pytest.mark.parametrize("code", [115, 168, 238, 304, 305, 8000, 31325, 40324])
def test_a_refused_stage_runs_here_and_is_remembered(saboteur, source, stored, code):
    lacking(saboteur, "$sortArray", code)
    expected = stored.aggregate(PIPELINE).to_list()
    assert run(source, PIPELINE, pushdown="all") == expected
    assert sent(saboteur) == [["$match", "$set", "$sort"], ["$match", "$set"], ["$match"]]
    assert run(source, PIPELINE, pushdown="all") == expected
    assert sent(saboteur) == [["$match"]]
    why = f"not sent: stage 2 ($set), as the server refused such a stage (code {code})"
    assert why in aggpipe.explain(source, PIPELINE, pushdown="all")
    run(source, [PIPELINE[2]])  # it was suspected only on the way
    assert sent(saboteur) == [["$sort"]]


def test_only_the_refused_clause_stays_and_keeps_the_default_collation(saboteur, source, stored):
    lacking(saboteur, "$in")
    pipeline = [{"$match": {"w": {"$in": ["a"]}, "_id": {"$lt": 6}}}, {"$limit": 3}]
    for _ in range(2):
        assert run(source, pipeline) == stored.aggregate(pipeline).to_list()
    assert saboteur.commands[-2]["pipeline"] == [{"$match": {"_id": {"$lt": 6}}}]


def test_a_refused_projection_is_done_without(saboteur, source):
    lacking(saboteur, "$project")
    pipeline = [{"$match": {"shop": 1}}, {"$group": {"_id": "$w"}}]
    assert run(source, pipeline) == run(source, pipeline) == [{"_id": "A"}]
    assert sent(saboteur)[-1] == ["$match"]


def test_a_refusal_inside_a_join(saboteur, source, stored):
    lacking(saboteur, "$sample")
    inner = [{"$sample": {"size": 5}}, {"$count": "n"}]
    pipeline = [{"$limit": 1}, {"$unionWith": {"coll": stored.name, "pipeline": inner}}]
    assert run(source, pipeline) == [DOCUMENTS[0], {"n": 5}]


@pytest.mark.parametrize("write", ["$out", "$merge"])
def test_a_refused_write_is_made_from_here(saboteur, source, make, write):
    lacking(saboteur, write, 40324)
    target = make()
    run(source, [{"$match": {"shop": 1}}, {write: target.name}], pushdown="all")
    assert contents(target) == DOCUMENTS[1::3]


def test_a_merge_pipeline_on_a_server_without_documents(saboteur, make):
    lacking(saboteur, "$documents", 40324)
    stored = make([{"_id": 0, "n": 1}])
    target = saboteur.client[stored.database.name][stored.name]
    add = {"into": "t", "whenMatched": [{"$set": {"n": {"$add": ["$n", "$$new.n"]}}}]}
    run([{"_id": 0, "n": 2}], [{"$merge": add}], collections={"t": target})
    assert contents(stored) == [{"_id": 0, "n": 3}] and saboteur.failures == 1


def test_a_merge_that_may_have_written_is_not_repeated(saboteur, source, make):
    lacking(saboteur, "$merge", 8000)  # as for a quota that is used up
    with pytest.raises(OperationFailure, match="failpoint"):
        run(source, [{"$merge": make().name}], pushdown="all")
    assert sent(saboteur) == [["$merge"]]


def test_analyzing_shows_a_refusal_and_writes_nothing(saboteur, source, make):
    lacking(saboteur, "$sortArray")
    target = make()
    plan = aggpipe.explain(source, [SORTED, {"$out": target.name}], pushdown="all", analyze=True)
    assert "runs here after all: stage 1 ($set)" in plan and contents(target) == []


def test_a_refusal_after_results_is_an_error(saboteur, source):
    with (
        saboteur.failing("getMore", {"errorCode": 115}, skip=1),
        pytest.raises(OperationFailure, match="failpoint"),
    ):
        run(source, [{"$skip": 1}], batchSize=2)


def test_other_errors_and_a_server_that_refuses_everything_teach_nothing(saboteur, source):
    for code, attempts in (2, 1), (115, 2):
        saboteur.choose = lambda command, code=code: "aggregate" in command and {"errorCode": code}
        with pytest.raises(OperationFailure, match="failpoint"):
            run(source, [{"$skip": 1}])
        assert len(sent(saboteur)) == attempts
    assert "not sent" not in aggpipe.explain(source, [{"$skip": 1}])


def test_a_refusal_is_forgotten_in_time(saboteur, source, monkeypatch):
    monkeypatch.setattr(refusals, "REMEMBERED_SECONDS", 0)
    with saboteur.failing("aggregate", {"errorCode": 115}):
        for _ in range(2):
            run(source, [{"$skip": 1}])
    assert sent(saboteur) == [["$skip"], [], ["$skip"]]


@pytest.mark.parametrize(
    ("code", "message", "operator"),
    [
        (168, "Invalid $set :: caused by :: Unrecognized expression '$sortArray'", "$sortArray"),
        (40324, "Unrecognized pipeline stage name: '$set'", "$set"),
        (2, "unknown operator: $mod", "$mod"),
    ],
)
def test_an_operator_that_an_error_names_is_blamed_wherever_it_stands(code, message, operator):
    specs = [{"$match": {"n": {"$mod": [2, 0]}}}, *PIPELINE]
    refusal = refusals.blame(OperationFailure(message, code, {"errmsg": message}), specs)
    assert (refusal.operators, refusal.is_named) == ({operator}, True)


def test_a_refused_stage_that_needs_a_server_is_an_error(mongo_uri, stored):
    odd = {"$set": {"odd": python(lambda n: n % 2, "$_id")}}
    with Saboteur(mongo_uri, server_api=ServerApi("1", strict=True)) as strict:
        source = strict.client[stored.database.name][stored.name]
        with pytest.raises(OperationFailure, match="apiStrict"):
            run(source, [{"$indexStats": {}}, {"$limit": 1}, odd])
        assert len(sent(strict)) == 1  # nothing here could stand in for that stage
