"""What goes to the server under each setting, as command monitoring and its explain see it."""

import bson
import pytest
from bson import ObjectId
from bson.raw_bson import RawBSONDocument
from pymongo import IndexModel
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe.sources.mongo.options import ServerOptions
from aggpipe.sources.mongo.remote import Remote
from tests.sources.mongo.support import as_the_server, each_setting, python, run

COUNT = 2000
ORDERS = [
    {
        "_id": n,
        "shop": n % 100,
        "qty": n % 7,
        "buyer": {"city": f"city{n % 3}", "notes": "x" * 40},
        "tags": [f"t{n % 100}", "all"],
        "lines": [{"sku": n % 100}, {"sku": -1}],
    }
    for n in range(COUNT)
]
BY_CITY = [{"$group": {"_id": "$buyer.city", "qty": {"$sum": "$qty"}}}, {"$sort": {"_id": 1}}]
BY_ID = {"$sort": {"_id": 1}}
REDACT = {"$redact": {"$cond": ["$$q", "$$PRUNE", "$$KEEP"]}}
IS_ODD = {"$expr": python(lambda n: n % 2 == 1, "$qty")}


@pytest.fixture(scope="module")
def orders(make):
    return make(ORDERS, *map(IndexModel, ["shop", "tags", "lines.sku"]))


def names(pipeline):
    return [next(iter(stage)) for stage in pipeline]


def statistics(collection, pipeline):
    command = {"aggregate": collection.name, "pipeline": pipeline, "cursor": {}}
    reply = collection.database.command("explain", command, verbosity="executionStats")
    return (reply["stages"][0]["$cursor"] if "stages" in reply else reply)["executionStats"]


def test_an_indexed_match_examines_and_returns_only_its_documents_and_fields(orders, wire):
    pipeline = [{"$match": {"shop": 7}}, *BY_CITY]
    result = run(orders, pipeline)
    sent, received = wire.pipeline(), wire.received()

    assert received == [
        {"qty": order["qty"], "buyer": {"city": order["buyer"]["city"]}} for order in ORDERS[7::100]
    ]
    stats = statistics(orders, sent)
    assert stats["totalKeysExamined"] == stats["totalDocsExamined"] == COUNT // 100
    assert stats["nReturned"] == COUNT // 100
    assert result == orders.aggregate(pipeline).to_list()


@pytest.mark.parametrize(
    ("pushdown", "expected", "documents"),
    [
        ("none", [], COUNT),
        ("early", ["$match", "$sort", "$limit", "$skip", "$project"], 5),
        ("all", ["$match", "$sort", "$limit", "$skip", "$group", "$sort"], 3),
    ],
)
def test_each_setting_sends_its_share(orders, wire, pushdown, expected, documents):
    pipeline = [{"$match": {"shop": 7}}, BY_ID, {"$skip": 2}, {"$limit": 5}, *BY_CITY]
    result = run(orders, pipeline, pushdown=pushdown)
    assert (names(wire.pipeline()), len(wire.received())) == (expected, documents)
    assert result == orders.aggregate(pipeline).to_list()


@pytest.mark.parametrize(
    ("earlier", "query"),
    [
        ({"$project": {"shop": 1, "qty": 1}}, {"shop": 7}),
        ({"$project": {"store": "$shop"}}, {"store": 7}),
        ({"$set": {"twice": {"$multiply": ["$qty", 2]}}}, {"shop": 7}),
        ({"$set": {"twice": {"$multiply": ["$qty", 2]}}}, {"shop": 7, "twice": {"$gt": 4}}),
        ({"$unwind": "$tags"}, {"shop": 7}),
        ({"$unwind": "$tags"}, {"tags": "t7"}),
        ({"$unwind": "$tags"}, {"tags": {"$in": ["t7", "none"]}}),
        ({"$unwind": "$lines"}, {"lines.sku": 7}),
    ],
    ids=str,
)
def test_a_later_match_reaches_the_index(orders, wire, earlier, query):
    pipeline = [earlier, {"$match": query}, BY_ID]
    result = run(orders, pipeline)
    assert len(wire.received()) == COUNT // 100
    assert statistics(orders, wire.pipeline())["totalDocsExamined"] == COUNT // 100
    assert result == orders.aggregate(pipeline).to_list()


@pytest.mark.parametrize(
    "pipeline",
    [
        [{"$set": {"shop": {"$add": ["$shop", 1]}}}, {"$match": {"shop": 7}}],
        [{"$project": {"qty": 1}}, {"$match": {"shop": None, "_id": {"$lt": 3}}}],
        [{"$unwind": "$tags"}, {"$match": {"tags": {"$ne": "all"}, "shop": 7}}],
        [{"$unwind": "$tags"}, {"$skip": 3}, {"$limit": 3}],
        [
            {"$set": {"qty": {"$toString": "$shop"}}},
            {"$sort": {"qty": -1, "_id": 1}},
            {"$limit": 3},
        ],
    ],
    ids=str,
)
def test_what_depends_on_a_local_stage_stays_behind_it(orders, pipeline):
    assert as_the_server(orders, [{"$match": {"_id": {"$lt": 200}}}, BY_ID, *pipeline])


@pytest.fixture(scope="module", params=[{}, {"sparse": True}], ids=["indexed", "sparse"])
def shapes(make, request):
    leaves = [1, "s", None, ObjectId(bytes(12)), {"k": 1}, {"k": [1]}, {"k": {"j": 1}}, {"k": 2}]
    values = [*leaves, []]
    values += [[value] for value in values]
    values += [[value] for value in values] + [[value, {"k": 2}, 5] for value in values]
    indexes = [IndexModel(key, **request.param) for key in ("v", "v.k", "v.k.j")]
    return make([{"_id": n, "v": v} for n, v in enumerate(values)] + [{"_id": -1}], *indexes)


@pytest.mark.parametrize(
    "query",
    [
        *({"v": value} for value in (1, "s", None, [1], [], {"k": 1}, ObjectId(bytes(12)))),
        {"v": {"$gte": 0, "$lt": 2}},
        {"v": {"$type": "array"}},
        {"v": {"$size": 1}},
        {"v": {"$exists": True}},
        {"v.k": 1},
        {"v.k": None},
        {"v.k": {"$exists": True}},
        {"v.k.j": 1},
        {"v.0": 1},
    ],
    ids=str,
)
def test_a_filter_on_unwound_elements_loses_no_document(shapes, query):
    unwind = {"$unwind": {"path": "$v", "includeArrayIndex": "i"}}
    pipeline = [unwind, {"$match": query}, {"$sort": {"_id": 1, "i": 1}}]
    assert run(shapes, pipeline) == shapes.aggregate(pipeline).to_list() != []


@pytest.mark.parametrize("pushdown", ["early", "all"])
def test_a_mixed_match_is_split_and_no_paging_passes_its_local_part(orders, wire, pushdown):
    pipeline = [{"$match": {"shop": 7, **IS_ODD}}, BY_ID, {"$skip": 1}, {"$limit": 2}]
    result = run(orders, pipeline, pushdown=pushdown)
    assert wire.pipeline() == [{"$match": {"shop": 7}}]
    assert result == [order for order in ORDERS[7::100] if order["qty"] % 2][1:3]


def test_all_stops_at_the_first_stage_that_calls_python(orders, wire):
    negate = {"$set": {"qty": python(lambda n: -n, "$qty")}}
    result = run(orders, [BY_CITY[0], negate, {"$sort": {"qty": 1}}], pushdown="all")
    assert names(wire.pipeline()) == ["$group"]
    assert [row["qty"] for row in result] == sorted(
        -sum(order["qty"] for order in ORDERS[start::3]) for start in range(3)
    )


def test_all_keeps_what_an_older_server_lacks(orders, wire, monkeypatch):
    monkeypatch.setattr(Remote, "version", (5, 0))
    pipeline = [
        {"$group": {"_id": "$shop", "all": {"$push": "$qty"}}},
        {"$set": {"all": {"$sortArray": {"input": "$all", "sortBy": 1}}}},
        BY_ID,
    ]
    result = run(orders, pipeline, pushdown="all")
    assert names(wire.pipeline()) == ["$group"]
    assert result == orders.aggregate(pipeline).to_list()
    assert "$sortArray needs MongoDB 5.2 and the server is 5.0" in aggpipe.explain(
        orders, pipeline, pushdown="all"
    )


@each_setting
def test_first_does_not_fail_on_a_document_that_it_does_not_use(make, pushdown):
    collection = make([{"n": 2}, {"n": "not a number"}])
    pipeline = [{"$group": {"_id": None, "first": {"$first": {"$multiply": ["$n", 2]}}}}]
    assert run(collection, pipeline, pushdown=pushdown) == [{"_id": None, "first": 4}]


def test_the_version_is_the_servers_own(orders, wire):
    run(orders, [{"$limit": 1}, {"$set": {"odd": {"$bitAnd": ["$qty", 1]}}}], pushdown="all")
    assert names(wire.pipeline()) == ["$limit", "$set"]
    assert Remote(orders, ServerOptions()).version == (8, 0)


@each_setting
def test_an_index_that_covers_the_fields_does_not_change_the_documents(make, pushdown):
    """From the index alone, a missing field would be null, and fields would be in its order."""
    collection = make([{"a": 1}, {"b": 2, "a": 1}], IndexModel(["a", "b"]))
    first = {"$match": {"a": 1}}
    types = [first, {"$group": {"_id": {"$type": "$b"}}}, BY_ID]
    assert run(collection, types, pushdown=pushdown) == [{"_id": "int"}, {"_id": "missing"}]
    fields = run(collection, [first, {"$project": {"_id": 0, "a": 1, "b": 1}}], pushdown=pushdown)
    assert list(map(list, fields)) == [["a"], ["b", "a"]]


def test_a_glance_downloads_only_its_answer(orders, wire):
    twice = {"$set": {"n": {"$multiply": ["$n", 2]}}}
    assert run(orders, [{"$match": {"shop": 7}}, {"$count": "n"}, twice]) == [{"n": 40}]
    assert wire.received() == [{"n": 20}]
    wire.clear()
    sample = run(orders, [{"$sample": {"size": 3}}])
    assert wire.received() == sample and len(sample) == 3
    assert all(order == ORDERS[order["_id"]] for order in sample)


@pytest.mark.parametrize(("first", "pushdown"), [(IS_ODD, "early"), ({}, "none")])
def test_a_glance_stays_behind_what_runs_here(orders, wire, first, pushdown):
    pipeline = [{"$match": first}, {"$sample": {"size": 5}}, {"$count": "n"}]
    assert run(orders, pipeline, pushdown=pushdown) == [{"n": 5}]
    assert len(wire.received()) == COUNT


@pytest.mark.parametrize(
    ("pipeline", "options", "asked"),
    [
        ([{"$match": {"shop": 7}}, BY_ID, {"$limit": 1}], {}, []),
        ([{"$count": "n"}], {}, []),
        ([{"$set": {"x": 1}}], {"collation": {"locale": "simple"}}, []),
        (BY_CITY, {}, ["listCollections"]),
        ([{"$match": {"shop": 7}}, *BY_CITY], {}, ["listCollections", "listIndexes"]),
    ],
)
def test_the_server_is_asked_only_what_the_plan_needs(orders, wire, pipeline, options, asked):
    run(orders, pipeline, **options)
    assert [n for n in names(wire.commands) if n not in ("aggregate", "getMore")] == asked


def test_a_default_collation_holds_when_a_plain_query_runs_here(make):
    words = make([{"w": w} for w in "bABa"], collation={"locale": "en", "strength": 2})
    pipeline = [{"$match": {"w": {"$gte": "a"}}}, {"$sort": {"w": 1, "_id": 1}}, {"$limit": 3}]
    assert [found["w"] for found in as_the_server(words, pipeline)] == ["A", "a", "b"]


@pytest.mark.parametrize(
    "query",
    [
        {"a": None},
        {"a": {"$ne": None}, "_id": {"$gt": 0}},
        {"a": {"$in": [None, 1]}},
        {"a": {"$type": "null"}},
        {"a": {"$type": ["undefined", "int"]}},
        {"$expr": {"$eq": ["$a", None]}},
    ],
    ids=str,
)
def test_a_filter_tells_undefined_from_null_under_every_setting(make, query):
    with_null = bson.encode({"_id": 1, "a": None})
    undefined = RawBSONDocument(with_null.replace(b"\x0aa\0", b"\x06a\0"))
    values = make([{"_id": 0, "a": None}, undefined, {"_id": 2, "a": 1}, {"_id": 3}])
    assert as_the_server(values, [{"$match": query}])
    assert as_the_server(values, [BY_ID, {"$limit": 3}, {"$match": query}])


def test_clauses_that_fit_in_a_command_only_one_by_one(make, wire):
    texts = make([{"_id": 0}, {"_id": 1, "c": "x" * 6_000_000}])
    query = {name: {"$ne": "x" * 6_000_000} for name in "abc"}
    assert run(texts, [{"$match": query}]) == [{"_id": 0}]
    assert list(wire.pipeline()[0]["$match"]) == ["a"]


@pytest.mark.parametrize(
    ("stage", "last_without"),
    [
        ({"$set": {"x": {"$toString": "$qty"}}}, (7, 0)),
        ({"$set": {"x": {"$convert": {"input": "$qty", "to": "string", "onError": 0}}}}, (7, 0)),
        ({"$set": {"x": {"$dateFromString": {"dateString": "$no", "format": "%Y %j"}}}}, (6, 0)),
        ({"$setWindowFields": {"sortBy": {"qty": 1}, "output": {"x": {"$rank": {}}}}}, (7, 0)),
        ({"$set": {"x": {"$dateToString": {"date": "$no", "timezone": "+02"}}}}, (7, 0)),
        ({"$set": {"x": {"y": {}}}}, (6, 0)),
        ({"$match": {"qty": {"$mod": [2.5, 0]}}}, (5, 0)),
        ({"$set": {"x": {"$mod": [1, "$qty"]}}}, (7, 0)),
        ({"$set": {"x": {"$regexMatch": {"input": "$no", "regex": r"\p{Lu}"}}}}, (7, 0)),
        ({"$match": {"$expr": {"$eq": ["$$ROOT", "$qty"]}}}, (5, 0)),
        ({"$lookup": {"from": "x", "let": {"q": "$qty"}, "pipeline": [REDACT], "as": "j"}}, (5, 0)),
    ],
    ids=str,
)
def test_all_keeps_what_an_older_server_answers_otherwise(orders, monkeypatch, stage, last_without):
    """`recorded.py --version` shows the differences themselves."""
    for version in last_without, (last_without[0] + 1, 0):
        monkeypatch.setattr(Remote, "version", version)
        plan = aggpipe.explain(orders, [stage], pushdown="all")
        assert ("not sent: stage 1" in plan) == (version == last_without)


def test_all_keeps_what_a_later_server_answers_otherwise(orders, monkeypatch):
    for version in (8, 0), (8, 3):
        monkeypatch.setattr(Remote, "version", version)
        plan = aggpipe.explain(orders, [{"$set": {"x": {"$log": ["$qty", 2]}}}], pushdown="all")
        assert ("not sent: stage 1" in plan) == (version == (8, 3))


def test_an_error_names_the_document_although_its_id_is_not_used(orders):
    pipeline = [{"$match": {"shop": 7}}, {"$project": {"_id": 0, "x": {"$divide": [1, "$qty"]}}}]
    with pytest.raises(OperationFailure, match="document _id 7:"):
        run(orders, pipeline)


@each_setting
def test_now_is_one_instant_on_both_sides(orders, pushdown):
    same = python(lambda there, here: there == here, "$there", "$$NOW")
    pipeline = [{"$limit": 1}, {"$set": {"there": "$$NOW"}}, {"$project": {"same": same}}]
    assert run(orders, pipeline, pushdown=pushdown) == [{"_id": 0, "same": True}]


def test_explain_shows_what_runs_where_and_the_index(orders, wire):
    lines = aggpipe.explain(orders, [{"$match": {"shop": 7}}, *BY_CITY]).splitlines()
    assert lines[1:5] == [
        '  on the server: $match {"shop": 7}',
        '  on the server: $project {"buyer.city": 1, "qty": 1, "_id": 0}',
        "  the server uses the index 'shop_1'",
        "  not sent: stage 3 ($sort), as it follows stage 2 ($group), which runs here",
    ]
    assert lines[5].startswith("$group")
    assert not wire.sent("aggregate")


@pytest.mark.parametrize(
    ("pipeline", "pushdown", "line"),
    [
        ([{"$match": {"qty": 1}}], "early", "the server scans the whole collection"),
        ([{"$match": {"_id": 1}}], "early", "the server uses the index '_id_'"),
        ([{"$match": IS_ODD}], "all", "not sent: stage 1 ($match), as it calls Python"),
        ([BY_ID], "none", 'not sent: stage 1 ($sort), as pushdown is "none"'),
        (
            [{"$set": {"x": {"$type": "$qty"}}}, {"$match": {"x": "int"}}],
            "early",
            "not sent: stage 2 ($match), as it depends on stage 1 ($set), which runs here",
        ),
    ],
)
def test_explain_gives_reasons(orders, pipeline, pushdown, line):
    assert f"  {line}" in aggpipe.explain(orders, pipeline, pushdown=pushdown).splitlines()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pushdown": "erly"}, "did you mean early"),
        ({"batchSize": -1}, "batchSize must be a whole number"),
        ({"maxTimeMS": "1s"}, "maxTimeMS must be a whole number"),
        ({"hint": 3}, "hint must be"),
        ({"session": "mine"}, "session must be"),
    ],
)
def test_a_bad_option_is_refused(orders, options, message):
    with pytest.raises(OperationFailure, match=message):
        aggpipe.aggregate(orders, [], **options)


def test_what_the_server_is_too_old_for_runs_here(db):
    db.posts.insert_many([{"_id": 1, "t": "cat dog"}, {"_id": 2, "t": "cat"}])
    db.posts.create_index([("t", "text")])
    pipeline = [
        {"$match": {"$text": {"$search": "cat"}}},
        {"$sort": {"s": {"$meta": "score"}}},
        {"$project": {"s": {"$toString": [[{"$meta": "score"}]]}}},
    ]
    options = {"mongodb_version": "8.3", "pushdown": "all"}
    assert run(db.posts, pipeline, **options) == [
        {"_id": 2, "s": "[1.1]"},
        {"_id": 1, "s": "[0.75]"},
    ]
    assert "needs MongoDB 8.1 and the server is 8.0" in aggpipe.explain(
        db.posts, pipeline, **options
    )
