"""`aggpipe.Database`: pymongo's spelling, isolation, threads, and what it keeps between queries."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest
from bson import Code, Decimal128, Regex
from pymongo import (
    DeleteMany,
    DeleteOne,
    IndexModel,
    InsertOne,
    MongoClient,
    ReplaceOne,
    ReturnDocument,
    UpdateMany,
    UpdateOne,
    errors,
)
from pymongo.collation import Collation

import aggpipe
from aggpipe.plan.text import forget_recent
from aggpipe.store.chunks import CHUNK_ROWS, Chunk
from aggpipe.store.searching import Search
from aggpipe.store.table import DocumentChange

NO_CASE = Collation("en", strength=2)
NO_CHANGE = {"$unset": {"absent": ""}}


@pytest.fixture
def c():
    return aggpipe.Database().c


def counts(result):
    return result.matched_count, result.modified_count, result.upserted_id


def bulk(c, ordered):
    requests = [
        InsertOne({"_id": 20 + ordered, "s": f"bulk {ordered}"}),
        InsertOne({"_id": 0}),
        UpdateOne({"_id": 22}, {"$set": {"s": "new"}}, upsert=True),
        UpdateMany({"n": {"$gt": 0}}, {"$inc": {"n": 1}}),
        ReplaceOne({"_id": 22}, {"s": "newer"}),
        DeleteOne({"s": "NEWER"}, collation=NO_CASE),
        DeleteMany({"_id": 99}),
    ]
    with pytest.raises(errors.BulkWriteError) as caught:
        c.bulk_write(requests, ordered=ordered)
    details = caught.value.details
    return details | {"writeErrors": [(e["index"], e["code"]) for e in details["writeErrors"]]}


CALLS = [
    lambda c: c.insert_many({"_id": n, "n": n % 3, "s": "aBcD"[n], "l": [n, 1]} for n in range(4)),
    lambda c: c.insert_one({"_id": 9, "s": "z"}).inserted_id,
    lambda c: c.insert_one({"_id": 9}),
    lambda c: c.insert_many([{"_id": 9}, {"_id": 10}], ordered=False),
    lambda c: c.find({"n": {"$lt": 2}}, ["s"], skip=1, sort=[("n", -1), ("_id", 1)]).to_list(),
    lambda c: list(c.find(projection={"_id": 0, "s": 1}).sort("s").collation(NO_CASE).limit(3)),
    lambda c: c.find().sort("_id", -1).skip(1).batch_size(2).hint("_id_").to_list(2),
    lambda c: (c.find_one(2, {"l": {"$slice": 1}}), c.find_one({"n": 7}), c.find_one()),
    lambda c: (
        c.find_one(1, []),
        c.find_one(1, {}),
        c.find_one_and_update({"_id": 1}, NO_CHANGE, []),
    ),
    lambda c: ((cursor := c.find()).close(), list(cursor)),
    lambda c: [c.update_one({"_id": n}, NO_CHANGE).raw_result["updatedExisting"] for n in (1, 99)],
    lambda c: (c.count_documents({"l": 1}, skip=1, limit=2), c.estimated_document_count()),
    lambda c: (c.distinct("l"), c.distinct("s", {"s": "b"}, collation=NO_CASE)),
    lambda c: c.aggregate([{"$match": {"$expr": {"$eq": ["$n", "$$n"]}}}], let={"n": 2}).to_list(),
    lambda c: counts(c.update_one({"l": 2}, {"$set": {"l.$": 5}})),
    lambda c: counts(c.update_many({"n": 0}, {"$inc": {"l.$[x]": 1}}, array_filters=[{"x": 0}])),
    lambda c: counts(c.update_one({"_id": 11}, [{"$set": {"s": "up"}}], upsert=True)),
    lambda c: counts(c.replace_one({"_id": 9}, {"s": "y"})),
    lambda c: c.update_one({"_id": 9}, {"$inc": {"s": 1}}),
    lambda c: c.find_one_and_update({}, {"$inc": {"n": 1}}, {"n": 1}, [("_id", 1)]),
    lambda c: c.find_one_and_replace({"_id": 9}, {"s": "x"}, return_document=ReturnDocument.AFTER),
    lambda c: c.find_one_and_delete({"_id": 10}),
    lambda c: c.create_index([("s", 1), ("n", -1)], unique=True),
    lambda c: c.create_indexes([IndexModel("n"), IndexModel("l", name="mine", sparse=True)]),
    lambda c: c.update_one({"_id": 9}, {"$set": {"s": "up"}}),
    lambda c: (c.drop_index([("n", 1)]), c.index_information()),
    lambda c: [bulk(c, ordered) for ordered in (True, False)],
    lambda c: (c.delete_one({"n": 2}).deleted_count, c.delete_many({"n": None}).deleted_count),
    lambda c: (c.drop_indexes(), [dict(index)["name"] for index in c.list_indexes()]),
    lambda c: c.database.create_collection("c"),
    lambda c: (c.full_name.partition(".")[2], c == c.database.c),
    lambda c: c.rename("d") and None,
    lambda c: (c.database.list_collection_names(), c.database.d.find().sort("_id").to_list()),
    lambda c: (c.database.drop_collection("d") and None, c.database.list_collection_names()),
]


def outcome(call, c):
    try:
        result = call(c)
    except errors.PyMongoError as error:
        kinds = [
            kind.__name__ for kind in type(error).__mro__ if kind.__module__ == errors.__name__
        ]
        return kinds, getattr(error, "code", None)
    return getattr(result, "inserted_ids", result)


def test_the_same_calls_give_what_pymongo_gives(c, mongo_db):
    for number, call in enumerate(CALLS):
        assert outcome(call, c) == outcome(call, mongo_db.c), number


def test_nothing_the_caller_holds_is_shared(c):
    given, update = {"_id": {"k": [1]}, "l": [{"a": 1}]}, {"$set": {"o": {"p": [1]}}}
    identifier = c.insert_one(given).inserted_id
    c.update_one({}, update)
    c.aggregate([{"$out": "copy"}])
    results = [c.find_one(), *c.aggregate([]), c.find_one_and_update({}, update)]
    for document in given, *results:
        document["l"][0]["a"] = "changed"
    c.distinct("l")[0].clear()
    identifier["k"].clear()
    update["$set"]["o"]["p"].clear()
    stored = {"_id": {"k": [1]}, "l": [{"a": 1}], "o": {"p": [1]}}
    assert [c.find_one(), c.database.copy.find_one()] == [stored, stored]


@pytest.mark.parametrize("count", [1, 100])
def test_a_regex_or_code_is_not_shared_either(c, count):
    regex, code = Regex("a"), Code("x", {"s": 1})
    c.insert_many([{"r": regex, "c": code} for _ in range(count)])
    found = c.find_one()
    regex.pattern = found["r"].pattern = code.scope["s"] = found["c"].scope["s"] = "changed"
    assert {(each["r"].pattern, each["c"].scope["s"]) for each in c.find()} == {("a", 1)}


def test_values_are_stored_as_pymongo_stores_them(c):
    late = datetime(2020, 1, 1, 2, 0, 0, 1999, timezone(timedelta(hours=2)))
    c.insert_one(given := {"t": (1, 2), "at": late, "d": Decimal("1.5")})
    assert "_id" not in given
    assert c.find_one({}, {"_id": 0}) == {
        "t": [1, 2],
        "at": datetime(2020, 1, 1, 0, 0, 0, 1000),
        "d": Decimal128("1.5"),
    }


def test_bad_input_is_refused_and_changes_nothing(c):
    c.insert_one({"_id": 1})
    loop = {}
    loop["self"] = loop
    for attempt in (
        lambda: c.insert_one({"a": object()}),
        lambda: c.insert_one(loop),
        lambda: c.insert_one({1: 2}),
        lambda: c.insert_many([{"_id": 2}, 3]),
        lambda: c.insert_many([{"_id": 2}, {"a": object()}]),
        lambda: c.insert_many([{"_id": 2}, {"a": 2**64}], ordered=False),
        lambda: c.update_one({}, {"a": 1}),
        lambda: c.update_one({}, {"$set": {"a": {1, 2}}}),
        lambda: c.replace_one({}, {"$set": {"a": 1}}),
        lambda: c.delete_many(None),
        lambda: c.create_index("at", expireAfterSeconds=5),
    ):
        with pytest.raises(errors.OperationFailure):
            attempt()
    assert c.find().to_list() == [{"_id": 1}]


@pytest.mark.parametrize("prefix", ["", "inner."])
def test_kept_columns_stay_in_proportion_to_the_documents(c, prefix):
    size, fields = 2000, 400
    c.insert_many(
        {"_id": n, "inner": {f"f{n % fields}": 1}, f"f{n % fields}": 1} for n in range(size)
    )

    def peak():
        tracemalloc.start()
        for first in range(0, fields, 20):
            sums = {f"f{n}": {"$sum": f"${prefix}f{n}"} for n in range(first, first + 20)}
            (totals,) = c.aggregate([{"$group": {"_id": None, **sums}}])
            assert totals == {"_id": None, **dict.fromkeys(sums, size // fields)}
            forget_recent()
        return tracemalloc.get_traced_memory()[1]

    try:
        assert peak() < 8 * size * fields // 2  # half of one pointer for each value that was read
    finally:
        tracemalloc.stop()


def test_kept_columns_follow_every_kind_of_write(c):
    size = CHUNK_ROWS + 100
    c.insert_many({"_id": n, "kind": "ab"[n % 2], "n": 1} for n in range(size))
    by_kind = [{"$group": {"_id": "$kind", "n": {"$sum": "$n"}}}]
    a = b = size // 2

    def totals():
        return {row["_id"]: row["n"] for row in c.aggregate(by_kind)}

    before = c.aggregate(by_kind)
    assert totals() == {"a": a, "b": b}
    c.update_one({"_id": 0}, {"$inc": {"n": 0.5}})
    assert totals() == {"a": a + 0.5, "b": b}
    c.replace_one({"_id": size - 1}, {"kind": "c", "n": 7})
    assert totals() == {"a": a + 0.5, "b": b - 1, "c": 7}
    c.delete_many({"_id": {"$gte": CHUNK_ROWS}})
    c.insert_one({"n": 2})
    assert totals() == {"a": a - 49.5, "b": b - 50, None: 2}
    c.database.aggregate([{"$documents": [{"_id": 1, "n": 11}]}, {"$merge": "c"}])
    assert totals() == {"a": a - 49.5, "b": b - 40, None: 2}
    c.aggregate([{"$limit": 1}, {"$out": "c"}])
    assert totals() == {"a": 1.5}
    assert [row["n"] for row in before] == [a, b]


def test_a_pipeline_may_be_text_with_options(c):
    c.insert_one({"_id": 1})
    text = "db.c.aggregate([{$set: {v: '$$v'}}], {let: {v: 2}, allowDiskUse: true})"
    assert c.aggregate(text).to_list() == [{"_id": 1, "v": 2}]


def test_a_failed_out_leaves_its_target(c):
    c.insert_many([{"_id": 1, "k": 1}, {"_id": 2, "k": 2}])
    c.create_index("k", unique=True)
    with pytest.raises(errors.DuplicateKeyError):
        c.aggregate([{"$set": {"k": 0}}, {"$out": "c"}])
    assert c.distinct("k") == [1, 2]


@pytest.mark.parametrize(
    ("options", "query"),
    [
        ({}, {"_id": 7}),
        ({"keys": ["on", "o.k"]}, {"on": True, "o.k": 7}),
        ({"keys": ["on", "k"]}, {"on": True, "k": {"$in": ["7", "none"]}}),
        ({}, {"k": "7"}),
        ({}, {"k": {"$in": ["7", "none"]}}),
        ({"sparse": True}, {"k": "7"}),
        ({"partialFilterExpression": {"k": {"$type": "string"}}}, {"k": "7"}),
        ({"partialFilterExpression": {"on": True}}, {"k": "7", "on": True}),
    ],
)
def test_a_unique_key_is_looked_up_without_a_scan(c, monkeypatch, options, query):
    c.create_index(**{"keys": "k", "unique": True} | options)
    c.insert_many({"_id": n, "k": str(n), "o": {"k": n}, "on": True} for n in range(100))
    monkeypatch.delattr(Chunk, "in_order")
    assert c.update_one(query, {"$set": {"x": 1}}).modified_count == 1
    assert (c.find_one(query)["x"], c.count_documents(query)) == (1, 1)
    assert Search(c._source, {}).aggregate([{"$match": query}]).next()["x"] == 1


def test_a_collection_that_out_makes_is_like_any_other(c):
    c.insert_many({"_id": n, "k": -n} for n in range(3))
    c.aggregate([{"$out": "made"}]).to_list()
    made = c.database.made
    made.create_index("k")
    assert [document["_id"] for document in made.find(hint="k_1")] == [2, 1, 0]
    assert made.find({"k": 0}).explain()["executionStats"]["nReturned"] == 1
    assert made.aggregate([{"$collStats": {"count": {}}}]).next()["count"] == 3
    assert [each["name"] for each in made.aggregate([{"$indexStats": {}}])] == ["_id_", "k_1"]


def test_threads_lose_no_write_and_see_none_half_done(c):
    c.insert_many({"_id": n, "n": 0} for n in range(50))
    spread = [{"$group": {"_id": None, "low": {"$min": "$n"}, "high": {"$max": "$n"}}}]
    keys = c.database.keys
    keys.create_index("k", unique=True)

    def work(_):
        for number in range(25):
            c.update_many({}, {"$inc": {"n": 1}})
            (seen,) = c.aggregate(spread)
            assert seen["low"] == seen["high"]
            keys.update_one({"k": number}, {"$inc": {"n": 1}}, upsert=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert c.distinct("n") == [100]
    assert [key["n"] for key in keys.find()] == [4] * 25


def test_a_subscriber_hears_each_change_until_it_leaves(c):
    heard = []
    leave = c.database._storage.subscribe(heard.append)
    c.insert_one({"_id": 1})
    for _ in range(2):
        c.update_one({}, {"$set": {"a": 1}})
    c.drop()
    leave()
    c.insert_one({})
    assert [(h.old, h.new) if isinstance(h, DocumentChange) else h.kind for h in heard] == [
        "create",
        (None, {"_id": 1}),
        ({"_id": 1}, {"_id": 1, "a": 1}),
        "drop",
    ]


def test_a_subscriber_that_leaves_during_a_write_hides_it_from_no_other(c):
    c.insert_one({"_id": 1})
    heard = []
    leave = c.database._storage.subscribe(lambda change: leave())
    c.database._storage.subscribe(heard.append)
    c.insert_one({"_id": 2})
    assert [change.new for change in heard] == [{"_id": 2}]


def test_now_is_one_value_for_a_command_but_the_current_date_moves_on(c, mongo_db):
    wait = {
        "$function": {"body": "function () { const t = Date.now(); while (Date.now() < t + 5); }"}
    }
    wait["$function"] |= {"args": [], "lang": "js"}
    requests = [
        UpdateOne({"_id": n}, change, upsert=True)
        for n in range(3)
        for change in ([{"$set": {"now": "$$NOW", "wait": wait}}], {"$currentDate": {"date": True}})
    ]
    with aggpipe.testing.Server() as server, MongoClient(server.uri) as client:
        for collection in mongo_db.c, c, client.d.c:
            collection.bulk_write(requests)
            assert (len(collection.distinct("now")), len(collection.distinct("date"))) == (1, 3)
