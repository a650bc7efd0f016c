"""When a view starts again, and what it may overwrite."""

from pathlib import Path

import pytest
from bson import Timestamp, json_util
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe import View
from aggpipe.views.fingerprints import fingerprint
from tests.views.comparing import assert_fresh
from tests.views.test_results import TOTALS, sales

HEADS = "aggpipe.views"


@pytest.fixture
def view(db):
    db.sales.insert_many(sales(9))
    (view := View(db.sales, TOTALS, into="totals")).refresh()
    return view


def test_a_drop_or_a_rename_of_the_source(db, view):
    db.totals.create_index("total")
    db.other.insert_many(sales(4))
    db.other.rename("sales", dropTarget=True)
    assert "another collection" in view.refresh().rebuilt
    assert_fresh(db.sales, TOTALS)

    db.sales.rename("aside")
    db.aside.insert_one({"store": 7, "amount": 7})
    db.aside.rename("sales")
    assert view.refresh().rebuilt
    assert_fresh(db.sales, TOTALS)

    db.sales.drop()
    assert "does not exist" in view.refresh().notes[0]
    assert db.totals.count_documents({}) == 0
    assert sorted(db.list_collection_names()) == [HEADS, "totals"]

    db.sales.insert_many(sales(2))
    view.refresh()
    assert_fresh(db.sales, TOTALS)
    assert "total_1" in db.totals.index_information()


def test_readers_keep_the_old_results_while_a_new_definition_is_built(db, view):
    before, seen = list(db.totals.find()), []

    def watching(sale):
        seen.append(list(db.totals.find()) == before)
        yield "all", 1

    options = {"into": "totals", "memory_limit": "4KB", "version": 2}
    report = View.map_reduce(db.sales, watching, lambda _, ones: sum(ones), **options).refresh()
    assert (report.rebuilt, seen) == ("its definition has changed", [True] * 9)
    assert list(db.totals.find()) == [{"_id": "all", "value": 9}]
    assert len(db.list_collection_names()) == 4


def test_an_interrupted_build_carries_on_with_what_changed_meanwhile(db):
    db.sales.insert_many([*sales(20), {"_id": "text", "store": 0, "amount": 1}])
    last = [12]

    def amounts(sale):
        if sale["_id"] == last[0]:
            raise KeyboardInterrupt
        yield "all", sale["amount"]

    options = {"into": "totals", "memory_limit": "4KB"}
    view = View.map_reduce(db.sales, amounts, lambda _, values: sum(values), **options)
    with pytest.raises(KeyboardInterrupt):
        view.refresh()
    last[0] = None
    db.sales.update_many({}, {"$inc": {"amount": 100}})
    db.sales.delete_many({"_id": {"$in": [1, 18]}})
    report = view.refresh()
    assert (report.rebuilt, report.scanned, report.changes) == (None, 8, 12)
    assert db.totals.find_one()["value"] == 190 + 1 - 1 - 18 + 19 * 100


def test_dropped_results_or_state_come_back(db, view):
    db.totals.drop()
    assert not view.refresh().rebuilt
    assert_fresh(db.sales, TOTALS)
    db[db[HEADS].find_one()["state"]].drop()
    assert view.refresh().rebuilt == "its state is missing"
    assert view.refresh(rebuild=True).scanned == 9
    assert_fresh(db.sales, TOTALS)


def test_a_collection_that_it_did_not_make_is_left_alone(db, view):
    db.totals.drop()
    db.totals.insert_one({"_id": "mine"})
    for other in view, View(db.totals, TOTALS, into="sales"):
        with pytest.raises(OperationFailure, match="did not make it"):
            other.refresh()
        other.drop()
    assert sorted(db.list_collection_names()) == [HEADS, "sales", "totals"]
    assert (list(db.totals.find()), db.sales.count_documents({})) == ([{"_id": "mine"}], 9)


def test_drop_leaves_only_the_source(db, view):
    view.drop()
    assert sorted(db.list_collection_names()) == [HEADS, "sales"]
    assert db[HEADS].find_one() is None


def test_a_follower_gives_way_to_a_new_definition(db, view):
    newer = View(db.sales, [{"$count": "n"}], into="totals")
    with pytest.raises(OperationFailure, match="another definition"):
        view.follow(0.001, on_refresh=lambda _: newer.refresh())
    assert db.totals.find_one()["n"] == 9


def test_a_function_that_changes_its_mind_leads_to_a_rebuild():
    db, key = aggpipe.Database(), ["before"]
    db.sales.insert_many(sales(3))
    view = View.map_reduce(db.sales, lambda _: [(key[0], 1)], lambda _, v: sum(v), into="totals")
    view.refresh()
    key[0] = "after"
    db.sales.delete_one({})
    assert "other values" in view.refresh().rebuilt
    assert list(db.totals.find()) == [{"_id": "after", "value": 2}]


def defined(text):
    exec(text, namespace := {})
    return fingerprint(namespace["f"])


def test_a_python_function_counts_by_what_it_does():
    text = "STOP = {'a', 'the'}\ndef g(w): return w not in STOP\ndef f(d): return g(d) + 1"
    assert defined(text) == defined(
        "# moved\nUNREAD = 1\n" + text.replace("'a', 'the'", "'the','a'")
    )
    for old, new in ("'the'", "'an'"), ("not in", "in"), ("+ 1", "+ 1.0"):
        assert defined(text) != defined(text.replace(old, new))


@pytest.mark.parametrize(
    "setting",
    [
        "import re; X = re.compile('a{1}').findall",
        "X = {1}.__contains__",
        "X = {1: 0}.keys()",
        "import operator; X = operator.itemgetter(1)",
        "import operator; X = operator.methodcaller('split', maxsplit=1)",
        "import zoneinfo; X = zoneinfo.ZoneInfo('Etc/GMT+1')",
        "import datetime; X = datetime.time(1)",
        "import fractions; X = fractions.Fraction(1, 3)",
        "import pathlib; X = pathlib.Path('words1.txt')",
        "import numpy; X = numpy.array([1])",
        "import enum; X = enum.Enum('Size', {'SMALL': 1}).SMALL",
        "import types; X = types.SimpleNamespace(rate=1)",
        "import dataclasses; X = dataclasses.make_dataclass('Settings', ['rate'])(1)",
        "import types; X = types.ModuleType('config'); X.RATE = 1",
        "class X: RATE = 1",
    ],
)
def test_a_setting_that_a_function_reads_counts(setting):
    text = f"{setting}\ndef f(d): return X.RATE"
    assert defined(text) == defined(text) != defined(text.replace("1", "2"))


def test_state_of_a_later_format_is_refused_and_kept(db, view):
    db[HEADS].update_one({}, {"$set": {"format": 2}})
    before = db[HEADS].find_one()
    for action in view.refresh, view.drop:
        with pytest.raises(OperationFailure, match=r"format 2.*upgrade aggpipe"):
            action()
    assert db[HEADS].find_one() == before


def test_state_of_format_1_is_carried_on(mongo_db):
    """The file is a dump of a database, and must never be made again."""
    dump = json_util.loads(Path(__file__).with_name("format_1.json").read_text())
    mongo_db.create_collection("sales", changeStreamPreAndPostImages={"enabled": True})
    for name, documents in dump["collections"].items():
        mongo_db[name].insert_many(documents)
    # What belongs to the server that it was dumped from.
    ids = {c["name"]: bytes(c["info"]["uuid"]).hex() for c in mongo_db.list_collections()}
    now = mongo_db.command("ping")["operationTime"]
    assert isinstance(now, Timestamp)
    here = {"source": ids["sales"], "made": [ids["totals"]], "checkpoint": {"time": now}}
    mongo_db[HEADS].update_one({}, {"$set": here})

    mongo_db.sales.delete_many({"_id": {"$in": [0, 1, 2, 7, 19]}})
    mongo_db.sales.insert_one({"_id": 20, "store": "b", "amount": 0.25})
    report = View(mongo_db.sales, dump["pipeline"], into="totals").refresh()
    assert (report.rebuilt, report.changes) == (None, 6)
    assert_fresh(mongo_db.sales, dump["pipeline"])
