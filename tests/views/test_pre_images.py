"""A source keeps pre-images for as long as a view needs them, or if they were on before."""

import pytest

from aggpipe import View
from aggpipe.views import pre_images
from aggpipe.views.server import ServerBackend
from tests.views.comparing import assert_fresh
from tests.views.test_results import TOTALS, sales


def are_on(source):
    return source.options().get("changeStreamPreAndPostImages", {}).get("enabled", False)


def built(source, into="totals", **options):
    (view := View(source, TOTALS, into=into, **options)).refresh()
    return view


@pytest.fixture
def source(mongo_db):
    mongo_db.sales.insert_many(sales(4))
    return mongo_db.sales


def test_dropping_the_only_view_stops_keeping_deleted_documents(source):
    built(source)
    assert are_on(source)
    View(source, [{"$count": "n"}], into="totals").drop()
    assert not are_on(source)


def test_those_that_were_on_before_stay_on(source):
    source.database.command("collMod", "sales", changeStreamPreAndPostImages={"enabled": True})
    for view in built(source), built(source, "more"):
        view.drop()
    assert are_on(source)


@pytest.mark.parametrize("order", ["abc", "bca"])
def test_the_last_of_several_views_turns_them_off(source, order):
    views = {name: built(source, name) for name in "abc"}
    built(source, "appended", watermark="_id")
    for name in order:
        source.delete_one({})
        assert views[name].refresh().rebuilt is None
        assert_fresh(source, TOTALS, name)
        views[name].drop()
    assert not are_on(source)


def test_two_views_that_are_dropped_at_once(source, monkeypatch):
    def overtaken(*arguments):
        note = release(*arguments)
        monkeypatch.undo()
        second.drop()  # which hands the record back to the first
        return note

    first, second, release = built(source), built(source, "more"), pre_images.release
    monkeypatch.setattr(pre_images, "release", overtaken)
    first.drop()
    assert not are_on(source)


def test_the_refresher_that_turned_them_on_may_lose_the_race(source, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        built(source)
        return ServerBackend.commit(*arguments)

    monkeypatch.setattr(ServerBackend, "commit", overtaken)
    built(source).drop()
    assert not are_on(source)


def test_a_view_that_stops_following_a_collection_turns_them_off(mongo_db, source):
    view = built(source)
    source.rename("aside")
    view.refresh()
    assert not are_on(mongo_db.aside)

    source.insert_many(sales(2))
    view.refresh()
    built(mongo_db.aside)
    assert (are_on(source), are_on(mongo_db.aside)) == (False, True)

    built(mongo_db.aside, watermark="_id")
    assert not are_on(mongo_db.aside)
