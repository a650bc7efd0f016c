"""`find` and the like as pipelines, against the server's own commands, and scripts of several."""

import pytest
from bson import json_util

import aggpipe
from aggpipe import AggregationError

DOCUMENTS = [
    {"_id": 1, "n": 3, "s": "a", "t": [1, 2, 3], "l": [{"k": 1, "v": [5]}, {"k": 2, "v": 6}]},
    {"_id": 2, "n": 1, "s": "B", "t": [], "l": [[{"k": 9}], 4, {"k": None}], "at": [1, 1]},
    {"_id": 3, "n": 2, "s": "b", "t": [[1], None], "l": {"k": [2, 7], "0": {"k": 8}}, "at": [0, 0]},
    {"_id": 4, "t": None},
]


@pytest.fixture(params=["a list", "early", "all"])
def both(request, mongo_db):
    """The server's collection, and a way to run text over the same documents."""
    mongo_db.c.insert_many(DOCUMENTS)
    if request.param == "a list":
        return mongo_db.c, lambda text: aggpipe.aggregate(DOCUMENTS, text).to_list()
    return mongo_db.c, lambda t: aggpipe.aggregate(mongo_db, t, pushdown=request.param).to_list()


def test_finds(both):
    collection, run = both
    collection.create_index([("at", "2d")])
    for query, fields in [
        ({}, {}),
        ({"n": {"$gte": 2}}, {"_id": 0, "s": 1, "twice": {"$multiply": ["$n", 2]}}),
        ({}, {"t": {"$slice": -1}}),
        ({}, {"t": {"$slice": [1, 1]}, "n": 1}),
        ({}, {"l": {"$elemMatch": {"k": 2}}}),
        ({"t": 2}, {"t.$": 1}),
        ({"$where": "this.n > 1"}, {"l": 0}),
        ({"at": {"$near": [0, 0]}}, {"at": 1}),
    ]:
        text = f"db.c.find({json_util.dumps(query)}, {json_util.dumps(fields)})"
        assert run(text) == collection.find(query, fields or None).to_list()
    by_n = collection.find().sort("n", -1)
    for text in [
        "db.c.find().limit(2).skip(1).sort({n: -1}).pretty()",
        "db.c.find({}, null, {sort: {n: -1}, skip: 1, limit: -2}).forEach(d => printjson(d))",
        "await db.c.find().sort([['n', -1]]).skip(1).limit(2).maxTimeMS(90000).toArray()",
        "db.c.find(skip=1).sort('n', DESCENDING).limit(2)",
    ]:
        assert run(text) == by_n.clone().skip(1).limit(2).to_list()
    assert run("db.c.findOne({n: {$lt: 3}}, {n: 1})") == [{"_id": 2, "n": 1}]
    assert run("db.c.find_one(3, ['n'])") == [{"_id": 3, "n": 2}]
    assert run("db.c.findOne({n: 0})") == []
    assert len(run("db.c.find({s: 'b'}).collation({locale: 'en', strength: 2})")) == 2


def test_counts(both):
    _, run = both
    for text, count in {
        "db.c.countDocuments()": 4,
        "db.c.countDocuments({n: 0})": 0,
        "db.c.countDocuments({}, {skip: 1, limit: 2})": 2,
        "db.c.count_documents({'n': None})": 1,
        "db.c.estimatedDocumentCount()": 4,
        "db.c.find({n: {$gt: 1}}).count()": 2,
        "db.c.find().limit(3).size()": 3,
    }.items():
        assert run(text) == [{"count": count}]


def test_distinct_values(both):
    collection, run = both
    for key in "n", "t", "l.k", "l.v", "l.1.k", "t.0", "nothing":
        found = run(f"db.c.distinct('{key}')")
        assert found == [{key.split(".")[-1]: value} for value in collection.distinct(key)], key
    assert run("db.c.distinct('s', {n: {$lt: 3}})") == [{"s": "B"}, {"s": "b"}]


SCRIPT = """use shop
show collections
const big = {n: {$gt: 1}}
print("There are " + db.sales.countDocuments(big))
db.sales.find(big, {n: 1}).limit(1)

db.stock.aggregate([{$match: big}, {$count: "big"}])
"""
MARKDOWN = "One:\n```js\n[{$limit: 1}]\n```\nTwo:\n```py\ndb.c.count_documents({})\n```"


def test_one_of_several_queries_is_picked():
    found = [aggpipe.aggregate(DOCUMENTS, SCRIPT, pick=n).to_list() for n in (1, 2, 3)]
    assert found == [[{"count": 2}], [{"_id": 1, "n": 3}], [{"big": 2}]]
    assert aggpipe.compile(MARKDOWN, pick=2).run(DOCUMENTS).to_list() == [{"count": 4}]
    assert aggpipe.Database().aggregate(SCRIPT, pick=1).to_list() == [{"count": 0}]


def test_without_a_pick_they_are_listed():
    with pytest.raises(AggregationError) as refused:
        aggpipe.aggregate([], SCRIPT)
    heading, *lines = str(refused.value).splitlines()
    assert heading == "the text has 3 queries; choose with pick=N"
    starts = [
        "1. line 4: sales.countDocuments({",
        "2. line 5: sales.find({",
        "3. line 7: stock.agg",
    ]
    assert [line.strip()[: len(start)] for line, start in zip(lines, starts)] == starts
    with pytest.raises(AggregationError, match="2 queries, so none is number 0"):
        aggpipe.aggregate([], MARKDOWN, pick=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("db.a.insertOne({})\ndb.a.find()", r"line 1: .*not insertOne\(\); take that call out"),
        ("db.a.findone()", "did you mean findOne"),
        ("db.b.find({x: {$in: db.a.distinct('x')}})", r"join them with \$lookup"),
        ("db.b.find({x: db.a.count() + 1})", r"join them with \$lookup"),
        ("db.b.find().limit(db.a.count() / 2)", r"join them with \$lookup"),
        ("db.b.find({x: db.a.findOne().x})", r"findOne\(\) can only be shown, not used with \.x"),
        ("db.a.find().map(d => d.x)", r"not used with \.map; take that out"),
        ("db.a.find().explain()", "aggpipe's own explain"),
        ("db.a.find().limit(1).count()", r"use size\(\)"),
        ("db.a.find().sort({$natural: -1})", "sort by _id"),
        ("db.a.find({}, {}, {limt: 1})", "did you mean limit"),
        ("db.a.find([{$match: {}}])", "a pipeline goes in aggregate"),
        ("db.a.distinct({})", "a field's name"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(AggregationError, match=message):
        aggpipe.aggregate([], text)
