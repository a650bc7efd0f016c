"""Joins read a server by batches of keys or once, and mix it with local data."""

import json

import pytest
from bson import Regex
from pymongo import IndexModel
from pymongo.errors import OperationFailure

import aggpipe
from tests.sources.mongo.support import as_the_server, each_setting, python, run

PRODUCTS = [{"_id": n, "kind": n % 5, "parent": n // 2, "code": n} for n in range(1500)]
SALES = [{"_id": n, "product": n % 30 * 50} for n in range(600)]


@pytest.fixture(scope="module")
def products(make):
    return make(PRODUCTS)


@pytest.fixture(scope="module")
def sales(make):
    return make(SALES)


def lookup(name, field="_id", local="product"):
    return {"$lookup": {"from": name, "localField": local, "foreignField": field, "as": "p"}}


def correlated(name, *more):
    same = {"$match": {"$expr": {"$eq": ["$_id", "$$id"]}}}
    return {
        "$lookup": {"from": name, "let": {"id": "$product"}, "pipeline": [same, *more], "as": "p"}
    }


JOINED = [sale | {"p": [PRODUCTS[sale["product"]]]} for sale in SALES]


@pytest.mark.parametrize("join", [lookup, correlated])
def test_an_indexed_collection_is_read_by_batches_of_keys(sales, products, wire, join):
    assert run(sales, [join(products.name)]) == JOINED
    queries = wire.sent("aggregate", products)
    assert 1 <= len(queries) <= 3
    assert all(len(q["pipeline"][0]["$match"]["_id"]["$in"]) == 30 for q in queries)
    assert sum("kind" in document for document in wire.received()) == 30 * len(queries)


@pytest.mark.parametrize(("field", "pushdown"), [("code", "early"), ("_id", "none")])
def test_any_other_is_read_once(sales, products, wire, field, pushdown):
    assert run(sales, [lookup(products.name, field)], pushdown=pushdown) == JOINED
    assert len(wire.sent("aggregate", products)) == 1


def test_keys_of_every_kind_find_what_the_server_finds(make, wire, monkeypatch):
    monkeypatch.setattr("aggpipe.sources.mongo.source.SMALL", 0)
    keys = [None, 1, 1.0, "a", Regex("a"), {"$gt": 0}, {"x": 1}, [1, "a"], [], [[1]], [None]]
    odd = [{"_id": n, "key": key} for n, key in enumerate(keys)] + [{"_id": -1}]
    source, other = make(odd), make(odd, IndexModel("key"))
    ids = {"$set": {"p": {"$sortArray": {"input": "$p._id", "sortBy": 1}}}}
    assert as_the_server(source, [lookup(other.name, "key", "key"), ids])
    assert any("$in" in repr(query["pipeline"]) for query in wire.sent("aggregate", other))


def test_a_graph_is_read_once(sales, products, wire):
    search = {
        "from": products.name,
        "startWith": "$product",
        "connectFromField": "parent",
        "connectToField": "_id",
        "as": "p",
    }
    pipeline = [{"$graphLookup": search}, {"$set": {"p": {"$size": "$p"}}}]
    result = run(sales, pipeline)
    assert len(wire.sent("aggregate", products)) == 1
    assert result == [sale | {"p": sale["product"].bit_length() + 1} for sale in SALES]


def test_a_union_pushes_down_its_own_pipeline(sales, products, wire):
    union = {"coll": products.name, "pipeline": [{"$match": {"_id": 7}}]}
    result = run(sales, [{"$limit": 1}, {"$unionWith": union}, {"$project": {"kind": 1}}])
    assert result == [{"_id": 0}, {"_id": 7, "kind": 2}]
    assert wire.received() == result


@pytest.mark.parametrize("pushdown", ["early", "none"])
def test_a_union_inside_a_join_is_not_read_for_each_document(make, products, wire, pushdown):
    few, extras = make(SALES[:40]), make([{"_id": "a"}, {"_id": "b"}])
    union = {"$unionWith": {"coll": extras.name, "pipeline": [{"$match": {"_id": "b"}}]}}
    result = run(few, [correlated(products.name, union)], pushdown=pushdown)
    assert result == [sale | {"p": [*sale["p"], {"_id": "b"}]} for sale in JOINED[:40]]
    assert len(wire.sent("aggregate", extras)) <= 5


@pytest.mark.parametrize(
    "test",
    [
        {"$eq": ["$_id", "$$id"]},
        {"$eq": ["$_id", {"$cond": [True, 50, "$$id"]}]},
        {"$eq": ["$_id", {"$let": {"vars": {"unused": "$$id"}, "in": "$$fixed"}}]},
        {"$and": [{"$eq": ["$_id", "$$fixed"]}, {"$or": [True, "$$id"]}]},
    ],
    ids=str,
)
def test_the_variables_of_a_join_are_not_sent_without_it(sales, products, test):
    inner = [{"$match": {"$expr": test}}]
    join = {"from": products.name, "let": {"id": "$product"}, "pipeline": inner, "as": "p"}
    result = as_the_server(sales, [{"$limit": 2}, {"$lookup": join}], let={"fixed": 50})
    assert result[1]["p"] == [PRODUCTS[50]]


@each_setting
def test_servers_files_and_lists_mix(sales, products, mongo_db, tmp_path, pushdown):
    mongo_db.kinds.insert_one({"_id": 0, "name": "from another client"})
    path = tmp_path / "extra.jsonl"
    path.write_text(json.dumps({"_id": "from a file"}))
    pipeline = [
        {"$limit": 1},
        lookup(products.name),  # the name of a collection beside it, which the list hides
        lookup("kinds", local="p.sort"),
        {"$unionWith": "extra"},
    ]
    others = {products.name: [{"_id": 0, "sort": 0}], "kinds": mongo_db.kinds, "extra": path}
    assert run(sales, pipeline, collections=others, pushdown=pushdown) == [
        SALES[0] | {"p": [{"_id": 0, "name": "from another client"}]},
        {"_id": "from a file"},
    ]


def test_a_list_joins_a_whole_database(db, products, wire):
    assert run(SALES, [lookup(products.name)], collections=db) == JOINED
    assert len(wire.received()) == 30


def test_all_lets_the_server_join(sales, products, wire):
    assert run(sales, [lookup(products.name)], pushdown="all") == JOINED
    assert wire.pipeline() == [lookup(products.name)]


def test_a_misspelt_name_in_collections_is_refused(sales):
    with pytest.raises(OperationFailure, match="did you mean products"):
        run(sales, [lookup("prodcuts")], collections={"products": []})


def test_explain_shows_what_each_join_sends(products):
    join = {"from": products.name, "localField": "product", "foreignField": "_id", "as": "found"}
    inner = [{"$match": {"kind": 1, "$expr": python(bool, "$code")}}]
    pipeline = [{"$lookup": join}, {"$unionWith": {"coll": products.name, "pipeline": inner}}]
    scan = f"scan the server's collection {products.full_name!r}, whole documents"
    assert aggpipe.explain(SALES, pipeline, collections=products.database).splitlines()[-7:] == [
        f"for stage 1 ($lookup): {scan}",
        '  on the server: $match {"_id": {"$in": ["<a batch>", "<of keys>"]}}',
        "  the server uses the index '_id_'",
        f"for stage 2 ($unionWith): {scan}",
        '  on the server: $match {"kind": 1}',
        "  the server scans the whole collection",
        "  not sent: stage 1 ($match) in $unionWith, as it calls Python",
    ]
