"""Map-reduce in Python and JavaScript, over lists, files, the in-memory database and a server."""

import json
import pickle
import runpy
from ast import literal_eval
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest
from bson import Code, Int64, MinKey, ObjectId
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe import AggregationError, MemoryLimitError, map_reduce
from aggpipe.mapreduce import Functions, MapReduce
from aggpipe.runtime.config import Tuning
from tests.conformance import corpus, judging

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
BIRDS = [{"_id": n, "g": "ab"[n % 2], "n": n} for n in range(1, 6)]
BY_GROUP = "function () { emit(this.g, this.n) }"
SUM = "function (key, values) { return Array.sum(values) }"


def by_group(document):
    yield document["g"], document["n"]


def total(key, values):
    return sum(values)


def by_key(documents):
    return {document["_id"]: document["value"] for document in documents}


@pytest.fixture(params=["in memory", "on a server"])
def db(request):
    on_server = request.param == "on a server"
    database = request.getfixturevalue("mongo_db") if on_server else aggpipe.Database()
    database["birds"].insert_many(BIRDS)
    return database


def test_recorded_cases_agree():
    cases = [case for case in judging.cases("javascript") if "map_reduce" in case]
    assert len(cases) > 40
    assert judging.disagreements(judging.on_database, cases) == []


JOBS = [
    {"reduce": "function (key, values) { return values.join() }"},
    {"reduce": "function (key, values) { return {n: values.length, _id: key} }", "limit": 1.5},
    {"reduce": "function () { }", "jsMode": True},
    {"map": "emit(this.g, this)", "reduce": "function (key, values) { return values[0] }"},
    {"map": "function () { var o = {a: 1}; emit(1, o); o.a = 2; emit(2, o) }", "limit": 1},
    {
        "map": "function () { emit(this.n > 2 ? 'A' : 'a', 1) }",
        "collation": {"locale": "en", "strength": 1},
    },
    {"map": "function () { emit(this.n > 2 ? NumberLong(1) : 1, 1) }"},
    {"map": "function () { emit(twice(k), j) }", "scope": {"k": 1, "j": 2}},
    {"reduce": "function (key, values) { return values.join() }", "out": {"reduce": "t"}},
    *({"map": "function () { emit(null, 1) }", "out": out} for out in ("t", {"merge": "t"})),
    {"map": "function () { emit([1], 1) }", "out": "t"},
    *({"limit": limit} for limit in (0, "1")),
    *({"sort": sort} for sort in ({}, 1)),
    *({name: 1} for name in ("query", "scope", "map", "finalize", "jsMode")),
    {"map": Code("function () { }", {"a": 1})},
    *({"out": out} for out in (1, {}, "", "system.t", {"inline": True}, {"inline": 1, "db": "x"})),
    *(
        {"out": {"merge": "t", **more}}
        for more in ({"reduce": "t"}, {"x": 1}, {"db": 1}, {"db": ""})
    ),
    *(
        {"out": {"merge": "t", flag: on}}
        for flag in ("sharded", "nonAtomic")
        for on in (True, False)
    ),
    {"out": {"replace": "t", "sharded": True}},
]


def test_jobs_give_what_they_give_on_the_server(mongo_db):
    def on_server(job):
        return mongo_db.command("mapReduce", "birds", **job).get("results", [])

    def outcome(database, run, job):
        if "out" in job:
            database["t"].delete_many({})
            database["t"].insert_one({"_id": "a", "value": 100})
        try:
            found = run({"map": BY_GROUP, "reduce": SUM, "out": {"inline": 1}} | job)
        except OperationFailure as error:
            return error.code
        return sorted(map(corpus.dumps, database["t"].find() if "out" in job else found))

    ours = aggpipe.Database()
    for database in ours, mongo_db:
        database["birds"].insert_many(BIRDS)
        stored = {"twice": Code("function (x) { return 2 * x }"), "k": 7}
        database["system.js"].insert_many([{"_id": k, "value": v} for k, v in stored.items()])
    for job in JOBS:
        found = outcome(ours, lambda job: map_reduce(ours["birds"], **job).results, job)
        assert found == outcome(mongo_db, on_server, job), job


@pytest.mark.parametrize("map", [by_group, BY_GROUP])
@pytest.mark.parametrize("reduce", [total, SUM])
def test_a_job_in_either_language(map, reduce):
    job = map_reduce(
        iter(BIRDS), map, reduce, lambda key, n: f"{key}{n:g}", query={"n": {"$lt": 4}}
    )
    assert by_key(job.results) == {"a": "a2", "b": "b4"}
    assert job.counts == {"input": 3, "emit": 3, "reduce": 1, "output": 2}


def test_python_keys_are_bson_values():
    keys = [1, 1.0, Int64(1), True, None, (1, 2), [1, 2], {"a": 1}, float("nan"), float("nan")]
    keys += [datetime(2020, 1, 1), ObjectId("1" * 24), MinKey(), b"a"]
    job = map_reduce([{}], lambda _: [(key, 1) for key in keys], total)
    expected = zip([1, True, None, [1, 2], {"a": 1}, *keys[-5:]], [3, 1, 1, 2, 1, 2, 1, 1, 1, 1])
    assert repr([(row["_id"], row["value"]) for row in job.results]) == repr(list(expected))


def test_python_functions_may_change_what_they_are_given():
    def reusing(document):
        document["tags"].append("x")
        yield 1, (value := {"tags": document["tags"]})
        value["tags"] = []
        yield 2, value

    documents = [{"tags": ["a"]}]
    job = map_reduce(documents, reusing, lambda key, values: values.pop())
    assert by_key(job.results) == {1: {"tags": ["a", "x"]}, 2: {"tags": []}}
    assert documents == [{"tags": ["a"]}]


@pytest.mark.parametrize("rows", [1, 2, 100])
@pytest.mark.parametrize("key", ["a", None])
def test_documents_that_emit_nothing_count_as_input(rows, key):
    def some(document):
        return [(key, 1)] if document["n"] == 4 else None

    job = map_reduce(BIRDS, some, total, tuning=Tuning(batch_rows=rows))
    assert job.results == [{"_id": key, "value": 1}]
    assert job.counts == {"input": 5, "emit": 1, "reduce": 0, "output": 1}


def test_an_empty_job():
    nothing = {"input": 0, "emit": 0, "reduce": 0, "output": 0}
    assert map_reduce([], by_group, total).counts == nothing
    assert map_reduce(BIRDS, lambda _: (), total).counts == nothing | {"input": 5}


def test_one_key_is_reduced_in_steps_inside_the_budget():
    lengths = []

    def measuring(key, values):
        lengths.append(len(values))
        return sum(values)

    job = map_reduce(
        [{}], lambda _: (("k", 1) for _ in range(200_000)), measuring, memory_limit="1MB"
    )
    assert job.results == [{"_id": "k", "value": 200_000}]
    assert max(lengths) < 20_000


@pytest.mark.parametrize(
    ("map", "reduce", "step"),
    [
        (
            lambda d: [(d["g"], [d["n"]])] * (d["n"] < 6000),
            lambda k, v: [n for p in v for n in p],
            1,
        ),
        ("if (this.n < 6000) emit(this.g, [this.n])", "function (k, v) { return v.flat() }", -1),
    ],
)
def test_many_keys_spill_and_keep_their_order_and_counts(map, reduce, step):
    documents = [{"g": n % 2000, "n": n} for n in range(9000)]
    with pytest.raises(MemoryLimitError):
        map_reduce(documents, map, reduce, memory_limit="200KB")
    job = map_reduce(documents, map, reduce, memory_limit="200KB", allow_disk_use=True)
    assert by_key(job.results) == {g: list(range(g, 6000, 2000))[::step] for g in range(2000)}
    assert job.counts == {"input": 9000, "emit": 6000, "reduce": 2000, "output": 2000}


def test_large_values_are_refused_before_they_pile_up():
    made = []

    def bulky(document):
        for n in range(10_000):
            made.append(n)
            yield n, "x" * 1_000_000 + str(n)

    with pytest.raises(MemoryLimitError):
        map_reduce([{}], bulky, lambda key, values: values[0], memory_limit="20MB")
    assert len(made) < 50


@pytest.mark.parametrize("role", ["map", "reduce", "finalize"])
def test_errors_name_their_function(role):
    def faulty(*_):
        raise KeyError(role)

    functions = {"map": by_group, "reduce": total}
    with pytest.raises(KeyError) as caught:
        map_reduce(BIRDS, **functions | {role: faulty})
    assert caught.traceback[-1].name == "faulty"
    with pytest.raises(AggregationError, match=f"^{role}.*: Error: no$"):
        map_reduce(BIRDS, **functions | {role: "function () { throw Error('no') }"})


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"map": lambda d: (d["g"], 1)}, "document _id 1: map must yield .* pairs"),
        ({"map": lambda d: 1}, "pairs"),
        ({"map": lambda d: [(object(), 1)]}, "no BSON type"),
        ({"map": lambda d: [(2**64, 1)]}, "no BSON type"),
        ({"map": "() => emit(1, 1)"}, "write it as function"),
        ({"reduce": "(key, values) => 1"}, "write it as function"),
        ({"map": "byGroup"}, "system.js has no function 'byGroup'"),
        ({"scope": {"a": 1}}, "'scope' is for JavaScript"),
        ({"out": "t"}, "cannot write to 't'"),
        ({"map": "function () { for (;;); }", "js_time_limit": 0.1}, "js_time_limit"),
    ],
)
def test_bad_jobs(job, message):
    with pytest.raises(AggregationError, match=message):
        map_reduce(BIRDS, **{"map": by_group, "reduce": total} | job)


@pytest.mark.parametrize("functions", [(by_group, total), (BY_GROUP, SUM)])
def test_each_mode_of_output(db, functions):
    expected = {"replace": {"a": 6}, "merge": {"a": 6, "z": 1}, "reduce": {"a": 106, "z": 1}}
    for mode, values in expected.items():
        db[mode].insert_many([{"_id": "a", "value": 100}, {"_id": "z", "value": 1}])
        job = map_reduce(db["birds"], *functions, out={mode: mode})
        assert by_key(db[mode].find()) == values | {"b": 9}
        assert (job.results, job.counts["output"]) == ([], 2)


def test_a_list_is_written_to_a_collection(db):
    map_reduce(BIRDS, by_group, total, out=db["t"])
    map_reduce(BIRDS, by_group, total, out={"reduce": db["t"]})
    map_reduce(BIRDS, by_group, total, out={"reduce": "t"}, collections=db)
    assert by_key(db["t"].find()) == {"a": 18, "b": 27}


def test_a_failed_job_leaves_its_target_alone(db):
    with pytest.raises(ZeroDivisionError):
        map_reduce(db["birds"], by_group, total, lambda key, n: 1 / (n - 6), out="birds")
    assert list(db["birds"].find()) == BIRDS
    assert db.list_collection_names() == ["birds"]


def test_stored_functions_by_name(db):
    stored = {"byGroup": Code("function () { emit(this.g, twice(this.n)) }"), "total": SUM}
    stored["twice"] = Code("function (n) { return 2 * n }")
    db["system.js"].insert_many([{"_id": name, "value": code} for name, code in stored.items()])
    assert by_key(map_reduce(db["birds"], "byGroup", "total").results) == {"a": 12, "b": 18}
    with pytest.raises(AggregationError, match="did you mean byGroup"):
        map_reduce(db["birds"], "byGrop", "total")


def test_query_sort_and_limit_run_on_the_server(mongo_db):
    mongo_db.birds.insert_many(BIRDS)
    mongo_db.command("profile", 2)
    job = map_reduce(mongo_db.birds, by_group, total, query={"g": "b"}, sort={"n": -1}, limit=2)
    assert by_key(job.results) == {"b": 8}
    (entry,) = mongo_db.system.profile.find({"command.aggregate": "birds"})
    sent = [{"$match": {"g": "b"}}, {"$sort": {"n": -1}}, {"$limit": 2}]
    assert entry["command"]["pipeline"] == sent
    assert by_key(map_reduce(mongo_db.birds, BY_GROUP, SUM, pushdown="all").results)["a"] == 6


def test_output_to_another_database(mongo_db):
    other = mongo_db.client[f"{mongo_db.name}_out"]
    mongo_db.birds.insert_many(BIRDS)
    try:
        map_reduce(mongo_db.birds, by_group, total, out={"merge": "t", "db": other.name})
        assert by_key(other.t.find()) == {"a": 6, "b": 9}
    finally:
        mongo_db.client.drop_database(other)


def test_a_job_can_be_pickled_and_explained():
    job = pickle.loads(pickle.dumps(MapReduce(Functions.of(by_group, SUM), query={"g": "a"})))
    assert job.execution(BIRDS).cursor().to_list() == [{"_id": "a", "value": 6.0}]
    assert 'map "<Python by_group>"' in job.execution(BIRDS).explain()


def printed_by(example, capsys):
    runpy.run_path(str(EXAMPLES / example), run_name="__main__")
    return list(map(literal_eval, capsys.readouterr().out.splitlines()))


def test_the_examples(capsys):
    def top_ten(values):
        return sorted(Counter(values).items(), key=lambda item: (-item[1], item[0]))[:10]

    posts = list(map(json.loads, (EXAMPLES / "posts.jsonl").read_text().splitlines()))
    words = Counter(word for post in posts for word in post["text"].split())
    languages = top_ten(post["lang"] for post in posts)
    tags = top_ten(tag for post in posts for tag in post["hashtags"])
    assert printed_by("odd_even.py", capsys) == [[("even", 50), ("odd", 51)]] * 2
    assert printed_by("word_count.py", capsys) == [sorted(words.items())] * 3
    assert printed_by("top_ten.py", capsys) == [languages, languages, tags, tags]
