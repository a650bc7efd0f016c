"""The views and cubes that release 0.1.0 stored carry on without a rebuild."""

import gzip
from operator import itemgetter

import bson
import pytest

import aggpipe
from aggpipe.olap import OLAP
from tests.releases import stored
from tests.views.comparing import assert_same

DUMP = bson.decode(gzip.decompress(stored.dump_path("0.1.0").read_bytes()))
HEADS = "aggpipe.views"
DEPENDS_ON = {"python_job": "python", "python_accumulator": "python", "collated": "icu"}


def restore(db, *words):
    """The collections with any of the words in their names, or all of them.

    They get new UUIDs, and the server has its own clock. All else is as it was dumped.
    """
    wanted = (*words, HEADS, "olap.cubes") if words else ("",)
    entries = [e for e in DUMP["collections"] if any(word in e["name"] for word in wanted)]
    for entry in entries:
        db.create_collection(entry["name"], **entry["options"])
        if entry["documents"]:
            db[entry["name"]].insert_many(entry["documents"])
    new = {entry["name"]: entry["info"]["uuid"].hex() for entry in db.list_collections()}
    uuids = {entry["info"]["uuid"].hex(): new[entry["name"]] for entry in entries}
    now = db.command("ping")["operationTime"]
    for head in db[HEADS].find({"_id": {"$in": list(new)}}):
        here = {"source": uuids[head["source"]], "made": [uuids[old] for old in head["made"]]}
        clock = {"checkpoint": {"time": now}} if "time" in head["checkpoint"] else {}
        db[HEADS].update_one({"_id": head["_id"]}, {"$set": here | clock})


@pytest.fixture(scope="module")
def db(mongo_client):
    """The dump, with changes that none of its views has seen."""
    restore(db := mongo_client[f"test_{bson.ObjectId()}"])
    for source in db.sales, db.log:
        source.insert_many(map(stored.sale, range(300, 305)))
    db.sales.delete_many({"_id": {"$in": [0, 7, 151, 298, 299]}})
    db.sales.update_many({"_id": {"$in": [20, 290]}}, {"$set": {"store": "Rome", "qty": 12}})
    yield db
    mongo_client.drop_database(db)


def from_scratch(db, name):
    if name in stored.JOBS:
        return aggpipe.map_reduce(db.sales, **stored.JOBS[name]).results
    pipeline, options = stored.PIPELINES[name]
    if name == "python_accumulator":
        pipeline = [{"$group": {"_id": "$store", "n": {"$sum": "$qty"}}}]
    source = db.log if "watermark" in options else db.sales
    for_server = {option: options[option] for option in options.keys() & {"let", "collation"}}
    return source.aggregate([{"$sort": {"_id": 1}}, *pipeline], **for_server)


@pytest.mark.parametrize("name", [*stored.PIPELINES, *stored.JOBS])
def test_a_view_carries_on(db, name):
    report = stored.view(db, name).refresh()
    tool = DEPENDS_ON.get(name)
    if tool and stored.versions()[tool] != DUMP[tool]:
        assert report.rebuilt == "its definition has changed"
    else:
        assert (report.rebuilt, report.scanned) == (None, 0)
        assert report.changes == (5 if name == "watermarked" else 12)
    assert_same(db[name].find(), from_scratch(db, name))
    assert stored.view(db, name).refresh() == aggpipe.views.Refresh()


def state_of(db, cube):
    return db[HEADS].find_one({"_id": db["olap.cubes"].find_one(cube)["cells"]})["state"]


def test_a_cube_carries_on(db):
    def rows(olap):
        found = olap.aggregate(
            "sales", ["store", {"id": "at", "granularity": "month"}], stored.OPERATIONS
        )
        return sorted(found, key=lambda row: itemgetter("store", "at")(row["d"]))

    (copy := aggpipe.Database()).sales.insert_many(db.sales.find())
    dimensions = [{k: v for k, v in d.items() if k != "label"} for d in stored.MODEL["dimensions"]]
    (anew := OLAP(copy)).create_cube("sales", stored.MODEL | {"dimensions": dimensions})
    before = state_of(db, "sales")
    with OLAP(db) as olap:
        assert {"name": "sales", "model": stored.MODEL, "principalEntity": "sale"} in (
            olap.list_cubes()
        )
        assert rows(olap) == [row | {"m": pytest.approx(row["m"])} for row in rows(anew)]
    assert state_of(db, "sales") == before


def test_a_cube_that_started_empty_knows_what_it_has_counted(db):
    written = [sale["qty"] for sale in db.sales.find() if sale["_id"] >= 280 or sale["_id"] == 20]
    with OLAP(db) as olap:
        found = olap.aggregate("late", measures=["qty"])
    assert found == [{"_count": len(written), "m": {"qty": sum(written)}}]


@pytest.mark.parametrize("mended", [False, True])
def test_a_cube_loses_the_dates_that_the_release_guessed_month_first(mongo_db, mended):
    restore(mongo_db, "deliveries")
    if mended:
        mongo_db.deliveries.update_one({"on": "01/05/2020"}, {"$set": {"on": "2020-05-01"}})
    before = state_of(mongo_db, "deliveries")
    with OLAP(mongo_db) as olap:
        months = olap.aggregate(
            "deliveries", [{"id": "on", "granularity": "month"}], None, {}, "iso"
        )
    expected = {"2020-05-01T00:00:00.000Z": 1 + mended, "__null__": 2 - mended}
    assert {row["d"]["on"]: row["_count"] for row in months} == expected
    assert (state_of(mongo_db, "deliveries") == before) == mended


def test_a_view_notices_a_setting_from_its_first_refresh_on(mongo_db, monkeypatch):
    restore(mongo_db, "python_job", "sales")
    stored.view(mongo_db, "python_job").refresh()
    monkeypatch.setattr(stored.config, "rate", 4)
    assert stored.view(mongo_db, "python_job").refresh().rebuilt == "its definition has changed"


def test_pre_images_of_unknown_origin_stay_on(mongo_db, caplog):
    restore(mongo_db, "deliveries")
    OLAP(mongo_db).delete_cube("deliveries")
    assert mongo_db.deliveries.options()["changeStreamPreAndPostImages"]["enabled"]
    assert "stay on" in caplog.text and "{enabled: false}" in caplog.text
