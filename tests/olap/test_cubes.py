"""Embedded cubes."""

import math
import random
import time
from datetime import datetime

import pytest
from bson import Decimal128, Int64, Timestamp
from pymongo import MongoClient, monitoring
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe.olap import OLAP
from aggpipe.views import live, pre_images
from tests.olap import visits
from tests.olap.visits import MODEL, QUERY, assert_answers_directly, millis
from tests.support.forks import in_child
from tests.views.waiting import until


def cube_of(documents, dimensions=(), measures=()):
    """Fields are named by their paths, unless they are given in full."""
    db = aggpipe.Database()
    db.source.insert_many(documents)
    fields = [
        [{"id": f, "path": f} if type(f) is str else f for f in x] for x in (dimensions, measures)
    ]
    olap = OLAP(db)
    olap.create_cube("c", {"source": "source", "dimensions": fields[0], "measures": fields[1]})
    return olap


def counts(olap, dimension, **options):
    rows = olap.aggregate("c", [dimension], **options)
    return {next(iter(row["d"].values())): row["_count"] for row in rows}


@pytest.mark.usefixtures("small_limits")
def test_answers_equal_the_direct_pipeline_after_random_writes(db, monkeypatch):
    chance = random.Random(9)
    visits.write(db.users, chance, 20)
    with OLAP(db) as ours, OLAP(db) as theirs:
        ours.create_cube("visits", MODEL)
        for round, olap in enumerate([ours, ours, theirs, ours, ours, ours, theirs, ours]):
            visits.write(db.users, chance, 5)
            if round == 6:
                monkeypatch.setattr(live, "MAX_COPIED_ROWS", 3)
            assert_answers_directly(olap.aggregate("visits", **QUERY), db.users)


def test_on_a_standalone_server(standalone_db):
    chance = random.Random(3)
    visits.write(standalone_db.users, chance, 10)
    with OLAP(standalone_db) as olap:
        with pytest.raises(OperationFailure, match="replica set"):
            olap.create_cube("visits", MODEL, skip_preaggregation=True)
        olap.create_cube("visits", MODEL)
        visits.write(standalone_db.users, chance, 10)
        assert_answers_directly(olap.aggregate("visits", **QUERY), standalone_db.users)


def test_paths_through_one_array_share_its_element_and_others_multiply():
    user = {"visits": [{"day": d, "duration": n} for d, n in ((1, 1), (1, 10), (2, 100))]}
    olap = cube_of([user], ["visits[].day"], ["visits[].duration"])
    assert olap.aggregate("c", measures=["visits[].duration", "_count"]) == [
        {"_count": 3, "m": {"visits[].duration": 111}}
    ]
    olap = cube_of([user | {"tags": ["a", "a"], "age": 5}], ["visits[].day", "tags[]"], ["age"])
    assert olap.aggregate("c", measures=["age"]) == [{"_count": 6, "m": {"age": 30}}]


@pytest.mark.parametrize(
    "path, values, expected",
    [
        ("a[]", [[1, 1, None], 2, [], None], {1: 2, "__null__": 1, 2: 1}),
        ("a[].b", [[{"b": 1}, {"c": 2}, {"b": None}, 5], {"b": 1}], {1: 2, "__null__": 1}),
        ("a[].b[]", [[{"b": [1, 2]}, {"b": [2]}, {}]], {1: 1, 2: 2}),
        ("a[][]", [[[1, 2], [2]]], {1: 1, 2: 2}),
        ("a.b", [{"b": 1}, {}, None], {1: 1, "__null__": 2}),
    ],
)
def test_paths(path, values, expected):
    assert counts(cube_of([{"a": value} for value in values], [path]), path) == expected


def time_cube(values, format="ms", granularity="hour"):
    dimension = {"id": "t", "path": "t", "type": "time", "timeFormat": format}
    return cube_of([{"t": value} for value in values], [dimension | {"granularity": granularity}])


AT = datetime(2020, 5, 12, 13, 30)
HOURLY = {"id": "t", "granularity": "hour"}


@pytest.mark.parametrize("format, unit", [("ms", 1), ("s", 1000), ("ISODate", 1)])
def test_time_formats(format, unit):
    number = millis(AT) // unit
    times = [number, number + 0.5, str(number), AT, Timestamp(AT, 1), "2020-05-12T15:30:00+02:00"]
    olap = time_cube([*times, None, "soon", True, math.nan, 1e300, [AT]], format)
    assert counts(olap, HOURLY) == {millis(AT.replace(minute=0)): 6, "__null__": 6}
    yearly = counts(olap, {"id": "t", "granularity": "year"}, date_return_format="iso")
    assert yearly == {"2020-01-01T00:00:00.000Z": 6, "__null__": 6}


@pytest.mark.parametrize(
    "text",
    ["01/05/2020", "13/05/2020", "1.5.2020", "01-05-2020", "20-05-01", "May 1", "1/5/20 9:00"],
)
def test_text_that_is_not_iso_is_no_time(text):
    olap = time_cube([text])
    assert counts(olap, HOURLY) == {"__null__": 1}
    with pytest.raises(ValueError, match="ISO text"):
        olap.aggregate("c", filters={"t": {"$range": {"from": text}}})


def test_the_forms_of_iso_text():
    times = "T13", "T13:30", " 13:30:00.123456 UTC", "T19:00:00+05:30", "T08:30-05", "t13:30:00z"
    olap = time_cube([*("2020-05-12" + time for time in times), "20200512T133000Z"])
    assert counts(olap, HOURLY) == {millis(AT.replace(minute=0)): 7}
    days = time_cube(["2020-05-12", "2020-W20-2"])
    assert counts(days, HOURLY) == {millis(datetime(2020, 5, 12)): 2}


def test_no_time_stops_a_cube():
    olap = time_cube([Int64(-(2**63)), Int64(2**63 - 1), 9e18, -9e18], granularity="month")
    rows = olap.aggregate("c", [{"id": "t", "granularity": "year"}], date_return_format="iso")
    assert rows == [{"_count": 4, "d": {"t": "__null__"}}]


@pytest.mark.parametrize(
    "condition, expected",
    [
        (
            {
                "$range": {
                    "from": "2020-05-12T13:00:00Z",
                    "to": millis(AT.replace(hour=14, minute=0)),
                }
            },
            1,
        ),
        ({"$range": {"from": AT}}, 2),  # a bucket is judged by its start
        ({"$range": {"from": 0, "to": AT}}, 1),
        ({"$range": {"to": ""}}, 0),
        ("2020-05-12T14:00:00Z", 2),
        ("__null__", 3),
    ],
)
def test_time_filters(condition, expected):
    olap = time_cube([AT, *[AT.replace(hour=14)] * 2, *[None] * 3])
    assert olap.aggregate("c", filters={"t": condition}) == (
        [{"_count": expected}] if expected else []
    )


@pytest.mark.parametrize(
    "condition, expected",
    [
        (1, [1]),
        ("__null__", ["__null__"]),
        ({"$in": [1, "$a"]}, [1, "$a"]),
        ({"$regex": "^\\$"}, ["$a"]),
        ({"$range": {"from": 0, "to": 2}}, [0, 1]),
        ([0, 1], []),
    ],
)
def test_plain_filters(condition, expected):
    olap = cube_of([{"a": value} for value in (-1, 0, 1, 2, "$a", None)], ["a"])
    assert counts(olap, "a", filters={"a": condition}).keys() == set(expected)


@pytest.mark.parametrize(
    "operation, values, expected",
    [
        ("product", [2, 3, "text", 4], 24),
        ("product", [2**31 - 1, 2**31 - 1], Int64((2**31 - 1) ** 2)),
        ("product", [2.0**1000, 2.0**1000, 2.0**-1000], 2.0**1000),
        ("product", [Decimal128("1.10"), 2], Decimal128("2.20")),
        ("product", ["text"], None),
        ("stdDevPop", [1e9 + 1, 1e9 + 3, None] * 2, 1.0),
        ("stdDevSamp", [5, None], None),
        ("avg", [1, 2, "text", 6], 3.0),
        ("sum", ["text"], 0),
    ],
)
def test_operations_are_rolled_up_from_cells(operation, values, expected):
    documents = [{"cell": n % 3, "x": value} for n, value in enumerate(values)]
    olap = cube_of(documents, ["cell"], [{"id": "x", "path": "x", "operation": operation}])
    found = olap.aggregate("c", measures=["x"])[0]["m"]["x"]
    assert (type(found), found) == (type(expected), expected)


COUNTING = {"source": "sales", "dimensions": [], "measures": [{"id": "x", "path": "x"}]}


def test_skip_preaggregation_counts_a_document_once_it_is_written(db):
    db.sales.insert_many([{"_id": n, "x": 10**n} for n in range(4)])

    def total():
        with OLAP(db) as restarted:
            return [(r["_count"], r["m"]["x"]) for r in restarted.aggregate("c", measures=["x"])]

    with OLAP(db) as olap:
        olap.create_cube("c", COUNTING, skip_preaggregation=True)
    assert total() == []
    db.sales.delete_one({"_id": 0})
    db.sales.update_one({"_id": 1}, {"$set": {"unread": 1}})
    db.sales.update_one({"_id": 2}, {"$inc": {"x": 100}})
    assert total() == [(2, 210)]
    db.sales.delete_many({"_id": {"$in": [1, 3]}})
    db.sales.update_one({"_id": 2}, {"$inc": {"x": 100}})
    assert total() == [(1, 300)]


def test_cubes_are_shared_and_deleted_in_full(db):
    with OLAP(db) as ours, OLAP(db) as theirs:
        ours.create_cube("a.b $c", COUNTING, principal_entity="sale")
        with pytest.raises(OperationFailure, match=r"cube \[a.b \$c\] already exists"):
            theirs.create_cube("a.b $c", COUNTING)
        assert theirs.load_cubes() == [
            {"name": "a.b $c", "model": COUNTING, "principalEntity": "sale"}
        ]
        db.sales.insert_one({"x": 1})
        assert theirs.aggregate("a.b $c") == [{"_count": 1}]

        ours.delete_cube("a.b $c")
        ours.create_cube("a.b $c", COUNTING | {"source": "empty"})
        assert theirs.aggregate("a.b $c") == []
        ours.delete_cube("a.b $c")
        for action in theirs.aggregate, theirs.delete_cube:
            with pytest.raises(OperationFailure, match=r"no cube \[a.b \$c\]"):
                action("a.b $c")
    assert sorted(db.list_collection_names()) == ["aggpipe.views", "olap.cubes", "sales"]


def test_automatic_updates_go_on_after_a_restart(db):
    db.sales.insert_one({"x": 1})
    with OLAP(db) as olap:
        olap.create_cube("c", COUNTING)
        olap.start_auto_update(20)
        olap.stop_auto_update(exiting=True)
    cells = db[db["olap.cubes"].find_one()["cells"]]
    with OLAP(db) as restarted:
        db.sales.insert_one({"x": 2})
        until(lambda: cells.find_one()["m0"] == 3)
        restarted.stop_auto_update()
    assert db["olap.settings"].find_one()["autoUpdate"] is False


def test_buffered_changes_are_fetched_early_and_applied_once(mongo_uri, mongo_db):
    events = []

    class Listener(monitoring.CommandListener):
        started = failed = lambda *_: None

        def succeeded(self, event):
            cursor = event.reply.get("cursor", {})
            batch = cursor.get("nextBatch") or cursor.get("firstBatch", [])
            events.extend(e for e in batch if "operationType" in e)

    mongo_db.sales.insert_one({"x": 1})
    with MongoClient(mongo_uri, event_listeners=[Listener()]) as client:
        with OLAP(client[mongo_db.name]) as olap:
            olap.create_cube("c", COUNTING)
            olap.start_oplog_buffering()
            mongo_db.sales.insert_one({"x": 2})
            until(lambda: events)
            assert mongo_db[mongo_db["olap.cubes"].find_one()["cells"]].find_one()["m0"] == 1
            assert olap.aggregate("c", measures=["x"]) == [{"_count": 2, "m": {"x": 3}}]
        assert len(events) == 1


def test_a_query_of_an_unchanged_cube_asks_the_server_little(mongo_uri, mongo_db):
    sent = []

    class Listener(monitoring.CommandListener):
        succeeded = failed = lambda *_: None

        def started(self, event):
            sent.append(event.command_name)

    mongo_db.sales.insert_one({"x": 1})
    with (
        MongoClient(mongo_uri, event_listeners=[Listener()]) as client,
        OLAP(client[mongo_db.name]) as olap,
    ):
        olap.create_cube("c", COUNTING)
        olap.aggregate("c")
        before = time.monotonic()
        sent.clear()
        assert olap.aggregate("c") == [{"_count": 1}]
        assert sent[0] == "listCollections" and "find" not in sent
        sent.clear()
        assert olap.aggregate("c", measures=["x"], as_of=before) == [{"_count": 1, "m": {"x": 1}}]
        assert sent == []
        mongo_db.sales.insert_one({"x": 2})
        assert olap.aggregate("c", as_of=time.monotonic()) == [{"_count": 2}]


def test_a_query_sees_that_another_process_has_written_the_cells_again(db):
    db.sales.insert_one({"x": 1})
    with OLAP(db) as ours, OLAP(db) as theirs:
        ours.create_cube("c", COUNTING)
        for field in "_id", "state":
            db[db["aggpipe.views"].find_one()[field]].drop()
            assert theirs.aggregate("c") == ours.aggregate("c") == [{"_count": 1}]


def test_a_query_as_of_an_earlier_moment_does_not_take_a_deleted_cube_for_empty():
    db, before = aggpipe.Database(), time.monotonic()
    db.sales.insert_one({"x": 1})
    (ours := OLAP(db)).create_cube("c", COUNTING)
    OLAP(db).delete_cube("c")
    with pytest.raises(OperationFailure, match="no cube"):
        ours.aggregate("c", as_of=before)


def test_a_cube_of_a_later_format_is_refused():
    db = aggpipe.Database()
    OLAP(db).create_cube("c", COUNTING)
    db["olap.cubes"].update_one({}, {"$set": {"format": 2}})
    with pytest.raises(OperationFailure, match="upgrade aggpipe"):
        OLAP(db).aggregate("c")


@pytest.mark.parametrize(
    "query, reason",
    [
        ({"measures": ["summ"]}, r"no measure \[summ\].*did you mean sum"),
        ({"dimensions": ["town"]}, r"no dimension \[town\] in model for cube \[c\]$"),
        ({"filters": {"$where": "true"}}, r"no dimension \[\$where\]"),
        ({"filters": {"page": {"$elemMatch": {"$where": "true"}}}}, r"may not use \$where"),
        ({"filters": {"page": {"$not": {"$expr": {"$function": {}}}}}}, r"may not use \$expr"),
        ({"filters": {"page": None}}, "is null"),
        ({"filters": {"page": {"$range": {"form": 1}}}}, "no option 'form'"),
        ({"filters": {"time": {"$gt": 1}}}, r"a \$range or one instant"),
        ({"filters": {"time": "soon"}}, "milliseconds or a date"),
        ({"dimensions": ["time"]}, "needs a granularity, one of day, month, year"),
        ({"dimensions": [{"id": "time", "granularity": "hour"}]}, "needs a granularity"),
        ({"dimensions": [{"id": "time", "granularity": "day", "tz": "CET"}]}, "unknown key 'tz'"),
        ({"measures": "sum"}, "measures should be array"),
    ],
)
def test_bad_queries(query, reason):
    (olap := OLAP(aggpipe.Database())).create_cube("c", MODEL)
    with pytest.raises(OperationFailure, match=reason):
        olap.aggregate("c", **query)


@pytest.mark.parametrize(
    "changes, reason",
    [
        *[
            ({"source": name}, "cannot")
            for name in ("system.js", "olap.cubes", "aggpipe.views", "")
        ],
        *[
            ({"measures": [{"id": "x", "path": path}]}, "invalid path")
            for path in ("$ROOT", "$id", "a.$b", "a[0]", "a[]b", "[]", "a..b", "a.[]", "")
        ],
        ({"measures": [{"id": "x", "path": "x", "operation": "mode"}]}, "is one of sum"),
        ({"measures": [{"id": "x", "path": "x", "op": "max"}]}, "unknown key 'op'"),
        ({"dimensions": [{"id": "t", "path": "t", "timezon": "CET"}]}, r"s\[0\] has .* 'timezon'"),
        ({"filter": {"paid": True}}, "model has the unknown key 'filter'; the known ones are"),
        ({"Measures": []}, "did you mean measures"),
        ({"measures": [{"id": "x", "path": "x"}, {"id": "x", "path": "y"}]}, "two measures"),
        ({"dimensions": [{"id": "t", "path": "t", "type": "time"}]}, "needs a granularity"),
        ({"dimensions": [{"id": "t", "path": "t", "granularity": "day"}]}, 'the type "time"'),
        ({"dimensions": [{"id": "t"}]}, r"dimensions\[0\] should have required property 'path'"),
    ],
)
def test_bad_models(changes, reason):
    db = aggpipe.Database()
    with pytest.raises(OperationFailure, match=reason):
        OLAP(db).create_cube("c", COUNTING | changes)
    assert db.list_collection_names() == []


@pytest.mark.parametrize(
    "mistake",
    [
        lambda olap: olap.start_auto_update(-1),
        lambda olap: olap.start_auto_update("soon"),
        lambda olap: olap.create_cube("", COUNTING),
        lambda olap: olap.create_cube("d", COUNTING | {"measures": [{"id": "x", "path": "$x"}]}),
        lambda olap: olap.aggregate("c", ["town"]),
        lambda olap: OLAP("shop"),
    ],
)
def test_a_mistake_of_the_caller_is_a_value_error(mistake):
    (olap := OLAP(aggpipe.Database())).create_cube("c", COUNTING)
    with pytest.raises(ValueError) as caught:
        mistake(olap)
    assert isinstance(caught.value, aggpipe.AggregationError)


def test_deleting_the_last_cube_turns_pre_images_off(mongo_db):
    mongo_db.sales.insert_one({"x": 1})
    with OLAP(mongo_db) as olap:
        for name in "ab":
            olap.create_cube(name, COUNTING)
        for name in "ab":
            assert pre_images.are_on(mongo_db.sales.options())
            olap.delete_cube(name)
    assert not pre_images.are_on(mongo_db.sales.options())


def test_a_forked_child_has_cubes_of_its_own(db):
    def child():
        assert olap.aggregate("c") == [{"_count": 2}]
        olap.start_auto_update(5)
        olap.stop_auto_update()
        olap.close()

    db.sales.insert_one({"x": 1})
    with OLAP(db, background=True) as olap:
        olap.create_cube("c", COUNTING)
        olap.start_auto_update(50)
        db.sales.insert_one({"x": 1})
        with olap._lock, olap._updating._lock:  # as another thread might hold them
            in_child(child)
        db.sales.insert_one({"x": 1})
        assert olap.aggregate("c") == [{"_count": 3}]
