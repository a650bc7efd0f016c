"""Change streams beyond what the generated histories reach, and views that live by them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pymongo import CursorType
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe.olap import OLAP
from aggpipe.store import change_feed, oplog
from tests.testing import scripts
from tests.testing.twins import twins_of

PADDED = {"pad": "x" * 200, "a.b": 1, "n": {"1": 1}, "l": [{"k": "y" * 50}, 2, 3], "z": 1}


def kinds(stream, count):
    return [next(stream)["operationType"] for _ in range(count)]


@pytest.mark.parametrize("expanded", [False, True])
def test_events_are_those_of_a_real_server(mongo_client, expanded):
    commands = [
        scripts.insert({"_id": 1, **PADDED}),
        *(
            scripts.update({}, change)
            for change in (
                {"$set": {"n.1": 2, "l.5": 1}, "$rename": {"z": "y"}},
                {"$addToSet": {"l": 7}},
                {"$set": {"l.$[]": {"k": "y" * 50}}},
                [{"$set": {"l": {"$slice": ["$l", 2]}, "n.x": 1}}, {"$unset": "y"}],
                [{"$replaceWith": {"$setField": {"field": "a.b", "input": "$$ROOT", "value": 2}}}],
                [{"$set": {"pad": {"$toUpper": "$pad"}}}],
                [{"$project": {"n": 1}}],
            )
        ),
        scripts.update({}, {"$set": {"l": [{"k": 1, "v": [1]}, {"k": 2, "v": 0}, {"k": 3}]}}),
        *(
            scripts.update({}, {"$set": {path: 0}}, arrayFilters=[{"e.k": condition}])
            for path, condition in [
                ("l.$[e].v.$[]", 1),  # one element is selected,
                ("l.$[e].v", {"$gt": 1}),  # two are, and one changes,
                ("l.$[e].w", {"$gt": 1}),  # and both change
            ]
        ),
        scripts.update({}, {"l": [1]}, arrayFilters=[{"e.k": 1}]),  # a replacement ignores them
        scripts.aggregate({"$set": {"m": 1}}, {"$merge": "c"}),
        scripts.index({"m": 1}),
        {"dropIndexes": "c", "index": "i"},
        {"collMod": "c", "changeStreamPreAndPostImages": {"enabled": True}},
        scripts.begin(scripts.insert({"_id": 1}, to="d")),
        scripts.inside(scripts.COMMIT),
        {"renameCollection": "DB.c", "to": "DB.d", "dropTarget": True},
        {"create": "v", "viewOn": "d"},
        *({"drop": name} for name in "vd"),
    ]
    with twins_of(mongo_client) as twins:
        twins.check({"create": "marks"})
        twins.watch(show_expanded_events=expanded, full_document_before_change="whenAvailable")
        for command in commands:
            twins.check(command)
        assert twins.check_events() == (24 if expanded else 17)


@pytest.fixture(params=["server", "database"])
def anywhere(request):
    return request.getfixturevalue("db") if request.param == "server" else aggpipe.Database()


def test_a_drop_invalidates_and_a_stream_can_start_after_that(anywhere):
    c = anywhere.c
    with c.watch() as stream:
        c.insert_one({})
        c.drop()
        c.insert_one({"_id": "later"})
        inserted, dropped, invalidated = stream
        assert not stream.alive
    assert kinds(c.watch(resume_after=inserted["_id"]), 2) == ["drop", "invalidate"]
    assert kinds(c.watch(resume_after=dropped["_id"]), 1) == ["invalidate"]
    assert next(c.watch(start_after=invalidated["_id"]))["documentKey"] == {"_id": "later"}
    assert next(c.watch(start_at_operation_time=inserted["clusterTime"])) == inserted
    with pytest.raises(OperationFailure) as caught:
        c.watch(resume_after=invalidated["_id"])
    assert caught.value.code == 260


def test_a_reader_waits_for_the_next_write(anywhere):
    with anywhere.c.watch(max_await_time_ms=60_000) as stream, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(stream.try_next)
        anywhere.other.insert_one({})
        anywhere.c.insert_one({"_id": 1, "tags": []})
        waiting.result(30)["fullDocument"]["tags"].append("its own copy")
    assert anywhere.c.find_one() == {"_id": 1, "tags": []}


def test_a_stream_has_a_write_that_overtakes_its_opening(monkeypatch):
    c, parse = aggpipe.Database().c, change_feed.parse_pipeline
    monkeypatch.setattr(
        change_feed, "parse_pipeline", lambda *given: c.insert_one({"_id": 1}) and parse(*given)
    )
    with c.watch() as stream:
        assert stream.try_next()["documentKey"] == {"_id": 1}


@pytest.mark.parametrize(
    ("options", "code"),
    [({"full_document": "required"}, 47), ({"pipeline": [{"$unset": "_id"}]}, 280), ({}, 286)],
)
def test_a_stream_fails_rather_than_skip_an_event(anywhere, monkeypatch, options, code):
    anywhere.c.insert_one({"_id": 1})
    stream = anywhere.c.watch(**options)
    if not options:
        monkeypatch.setattr(oplog, "MAX_OPLOG_BYTES", 2000)
    for _ in range(10):
        anywhere.c.update_one({}, {"$inc": {"n": 1}})
    with pytest.raises(OperationFailure) as caught:
        next(stream)
    assert caught.value.code == code


def test_a_large_event_is_split_on_request(db):
    db.create_collection("c", changeStreamPreAndPostImages={"enabled": True})
    db.c.insert_one({"_id": 1, "text": "x" * (9 << 20)})
    images = {"full_document": "required", "full_document_before_change": "required"}
    split = [{"$changeStreamSplitLargeEvent": {}}]
    whole, parts = db.c.watch(**images), db.c.watch(split, **images)
    db.c.update_one({}, {"$set": {"n": 1}})
    first, second = next(parts), next(parts)
    assert [first["splitEvent"], second["splitEvent"]] == [{"fragment": n, "of": 2} for n in (1, 2)]
    assert (first | second).keys() >= {"fullDocument", "fullDocumentBeforeChange"}
    assert next(db.c.watch(split, resume_after=first["_id"], **images)) == second
    with pytest.raises(OperationFailure) as caught:
        next(whole)
    assert caught.value.code == 10334


def test_a_stream_of_all_databases_outlasts_drops_and_resets(server, db):
    with db.client.watch() as stream:
        db.c.insert_one({})
        db.client.drop_database("shop")
        assert kinds(stream, 3) == ["insert", "drop", "dropDatabase"]
        server.reset()
        db.client.other.c.insert_one({})
        assert next(stream)["ns"] == {"db": "other", "coll": "c"}


def test_a_tailable_cursor_waits_for_the_next_insert(db):
    db.create_collection("log", capped=True, size=4096).insert_one({"_id": 1})
    cursor = db.log.find(cursor_type=CursorType.TAILABLE_AWAIT).max_await_time_ms(60_000)
    assert next(cursor) == {"_id": 1}
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(next, cursor)
        db.log.insert_one({"_id": 2})
        assert waiting.result(30) == {"_id": 2}


def test_a_view_follows_its_source_by_its_stream(db):
    db.sales.insert_many([{"_id": n, "k": n % 2, "v": n} for n in range(6)])
    view = aggpipe.View(db.sales, [{"$group": {"_id": "$k", "v": {"$sum": "$v"}}}], into="totals")
    view.refresh()
    with db.client.start_session() as session, session.start_transaction():
        db.sales.update_one({"_id": 0}, {"$set": {"k": 1, "v": 100}}, session=session)
        db.sales.delete_one({"_id": 1}, session=session)
    report = view.refresh()
    assert (report.changes, report.scanned, report.rebuilt) == (2, 0, None)
    assert db.totals.find(sort=["_id"]).to_list() == [{"_id": 0, "v": 6}, {"_id": 1, "v": 108}]


def test_a_cube_follows_its_source_by_its_stream(db):
    db.sales.insert_many([{"k": "a", "v": 1}, {"k": "b", "v": 2}])
    olap, parts = (
        OLAP(db),
        {"dimensions": [{"path": "k", "id": "k"}], "measures": [{"path": "v", "id": "v"}]},
    )
    olap.create_cube("sales", {"source": "sales", **parts})
    db.command("profile", 2)
    db.sales.update_one({"k": "b"}, {"$set": {"k": "a", "v": 5}})
    rows = olap.aggregate("sales", dimensions=[{"id": "k"}], measures=["v"])
    assert rows == [{"_count": 2, "m": {"v": 6}, "d": {"k": "a"}}]
    assert db.system.profile.count_documents({"ns": "shop.sales", "op": "query"}) == 0
