"""An index finds what a scan finds, and the ways for large tables give the small table's order."""

import random
from collections import Counter
from itertools import product

import pytest

from aggpipe.columns.sorting import parse_sort
from aggpipe.expressions.env import Env
from aggpipe.query.predicates import all_of
from aggpipe.store import admin, filtering, finding, searching
from aggpipe.store.indexing import planner, sorted_list
from aggpipe.store.searching import Search
from aggpipe.store.source import Stored
from aggpipe.store.storage import Instance
from aggpipe.store.transactions import Transaction
from aggpipe.store.writing import Delete, Insert, Modify, insert_all, perform
from aggpipe.values.canonical import canonical
from tests.store.indexing import cases

SCAN = {"$natural": 1}
SEEDS = range(20)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(sorted_list, "BLOCK_ITEMS", 2)


def write(c, rng, arrays, count, identifiers=range(40)):
    for key in rng.choices(identifiers, k=count):
        body = canonical(cases.document(rng, arrays))
        replace = Modify(c, {"_id": key}, update=body, upsert=True)
        update = Modify(c, {"_id": key}, update={"$set": {"b": cases.value(rng, 0)}})
        statement = rng.choice([replace, replace, update, Delete(c, {"_id": key})])
        perform(statement)


def filled(rng, indexes=3):
    instance, arrays = Instance(), rng.choice(["", "", "a", "c", "k"])
    c = Stored(instance.database("d"), "c")
    for key in rng.sample(range(40), 25):
        perform(Insert(c, canonical({"_id": key, **cases.document(rng, arrays)})))
    specs = {repr((spec := cases.index(rng, arrays))["key"]): spec for _ in range(indexes)}
    admin.create_indexes(c, specs.values())
    return instance, c, arrays


def identifiers(search):
    return [document["_id"] for document in search.find()]


def check_against_scans(c, rng, count, tally):
    for _ in range(count):
        query, sort = canonical(cases.query(rng)), cases.sort(rng)
        options = {"sort": sort, "collation": cases.NO_CASE if rng.random() < 0.15 else None}
        search, scan = Search(c, query, **options), Search(c, query, hint=SCAN, **options)
        found, expected = search.find().to_list(), scan.find().to_list()
        assert sorted(d["_id"] for d in found) == sorted(d["_id"] for d in expected), query
        assert search.count() == len(expected), query
        if sort:
            key, order = parse_sort(sort, search.scope.order), search.scope.order
            ours, theirs = (
                [order.key([*key.values_of(d)]) for d in each] for each in (found, expected)
            )
            assert ours == theirs, (query, sort)
        plans = planner.ranked_plans(c.storage.get("c"), search.as_query())
        tally[type(plans[0]).__name__ if plans else None] += bool(found)


def pretend_large(monkeypatch, few):
    for module in filtering, finding, planner, searching:
        monkeypatch.setattr(module, "MANY_ROWS", 4, raising=False)
        monkeypatch.setattr(module, "FEW_ROWS", few)
    monkeypatch.setattr(filtering, "_LEADING_ROWS", 2)
    monkeypatch.setattr(finding, "_KEYS_PER_SORTED_ROW", 3)


@pytest.mark.parametrize("is_large", [False, True])
def test_an_index_finds_what_a_scan_finds(is_large, monkeypatch):
    tally = Counter()
    if is_large:
        pretend_large(monkeypatch, few=2)
    for rng in map(random.Random, SEEDS):
        _, c, arrays = filled(rng)
        for _ in range(3):
            check_against_scans(c, rng, 12, tally)
            write(c, rng, arrays, 15)
    assert tally["IndexScan"] > 100 and tally["ScanUnion"] > 1


def test_each_transaction_has_indexes_of_its_own():
    tally = Counter()
    for rng in map(random.Random, SEEDS):
        instance, c, arrays = filled(rng)
        before, transaction = repr(Search(c, {}).find().to_list()), Transaction(instance)
        reader, draft = (Stored(t.database("d"), "c") for t in (Transaction(instance), transaction))
        for _ in range(3):
            write(c, rng, arrays, 5, range(20))
            write(draft, rng, arrays, 5, range(20, 40))
            for each in draft, reader, c:
                check_against_scans(each, rng, 3, tally)
                assert Search(each, {}).count() == len(identifiers(Search(each, {})))
        transaction.commit()
        for each in reader, c:
            check_against_scans(each, rng, 5, tally)
        assert repr(Search(reader, {}).find().to_list()) == before
    assert tally["IndexScan"] > 100


def test_a_large_table_gives_the_same_order_by_other_ways(monkeypatch):
    for rng in map(random.Random, SEEDS):
        _, c, _ = filled(rng, indexes=1)
        name = c.indexes()[1]["name"]
        queries = [canonical(cases.query(rng)) for _ in range(20)]
        searches = [Search(c, query, hint=name, limit=rng.choice([0, 1, 3])) for query in queries]
        small = [identifiers(each) for each in searches]
        with monkeypatch.context() as patch:
            pretend_large(patch, few=1)
            assert [identifiers(each) for each in searches] == small


def test_a_small_scan_and_sort_give_what_the_references_do():
    for rng in map(random.Random, SEEDS):
        pool = rng.choice([[1, 2, 2.0, 2.5, float("nan")], ["a", "B", ""], cases.PLAIN + cases.ODD])
        c = Stored(Instance().database("d"), "c")
        documents = [canonical({"_id": n, "a": rng.choice(pool), "b": n % 2}) for n in range(20)]
        insert_all(c, documents, ordered=True)
        for name, bound in product(["$eq", "$gt", "$lte"], pool):
            query = canonical({"a": {name: bound}, **rng.choice([{}, {"b": 1}])})
            search = Search(c, query, sort=(sort := {"a": rng.choice([1, -1])}))
            matches = [d for d in documents if all_of(search.query).value(d, Env())]
            expected = parse_sort(sort, search.scope.order).sorted(matches)
            assert identifiers(search) == [d["_id"] for d in expected], query
