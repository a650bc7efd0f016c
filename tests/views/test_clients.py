"""Views through strict and encrypting clients, and on servers that lack something."""

import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure
from pymongo.server_api import ServerApi

from aggpipe import View
from aggpipe.sources.mongo.remote import Remote
from aggpipe.views import copying, pre_images
from tests.support.encryption import Vault
from tests.support.faults import Saboteur
from tests.views.comparing import assert_fresh
from tests.views.test_results import TOTALS, sales

RANKED = [*TOTALS, {"$sort": {"total": -1}}]


def with_pre_images(db):
    db.command("collMod", "sales", changeStreamPreAndPostImages={"enabled": True})


@pytest.fixture
def source(mongo_db):
    mongo_db.sales.insert_many(sales(9))
    return mongo_db.sales


@pytest.fixture
def strict(mongo_uri, source):
    with MongoClient(mongo_uri, server_api=ServerApi("1", strict=True)) as client:
        yield client[source.database.name]


def test_a_strict_client(mongo_db, strict):
    view = View(strict.sales, RANKED, into="totals", memory_limit="8KB", allow_disk_use=True)
    assert "ask an administrator" in view.refresh().rebuilt
    assert_fresh(mongo_db.sales, RANKED)
    mongo_db.totals.create_index("top")
    with_pre_images(mongo_db)
    assert view.refresh().rebuilt == "its changes can now be followed"
    mongo_db.sales.insert_one({"store": 0, "amount": 100})
    report = view.refresh()
    assert (report.rebuilt, report.changes) == (None, 1)
    assert_fresh(mongo_db.sales, RANKED)
    assert "top_1" in mongo_db.totals.index_information()
    assert len(mongo_db.list_collection_names()) == 4
    view.drop()
    assert sorted(mongo_db.list_collection_names()) == ["aggpipe.views", "sales"]


def test_a_strict_refresher_that_dies_just_after_its_copy(mongo_db, strict, monkeypatch):
    def dying(*arguments):
        monkeypatch.undo()
        copying.copy_over(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(copying, "copy_over", dying)
    with pytest.raises(KeyboardInterrupt):
        View(strict.sales, TOTALS, into="totals").refresh()
    View(strict.sales, TOTALS, into="totals").refresh()
    assert_fresh(mongo_db.sales, TOTALS)


def test_a_strict_refresher_that_stalls_before_its_copy(mongo_db, strict, monkeypatch):
    def stalling(*arguments):
        monkeypatch.undo()
        View(strict.sales, TOTALS, into="totals").refresh()
        with pytest.raises(OperationFailure) as refused:
            copying.copy_over(*arguments)
        assert_fresh(mongo_db.sales, TOTALS)
        raise refused.value

    monkeypatch.setattr(copying, "copy_over", stalling)
    View(strict.sales, TOTALS, into="totals").refresh()
    assert_fresh(mongo_db.sales, TOTALS)


def test_a_strict_client_overwrites_no_other_collection(mongo_db, strict):
    (view := View(strict.sales, TOTALS, into="totals")).refresh()
    mongo_db.totals.drop()
    mongo_db.totals.insert_one({"_id": "mine"})
    with pytest.raises(OperationFailure, match="did not make it"):
        view.refresh()


@pytest.fixture
def vault(mongo_uri, mongo_db):
    vault = Vault(mongo_uri, mongo_db)
    secret = {"buyer": {"city": "Oslo", "ssn": vault.encrypt("secret")}}
    mongo_db.sales.insert_many(sale | secret for sale in sales(9))
    return vault


def test_a_client_that_decrypts_maintains_views_of_other_fields(mongo_db, vault):
    pipeline = [{"$group": {"_id": "$buyer.city", "all": {"$push": "$amount"}}}]
    with vault.decrypting() as db:
        (view := View(db.sales, pipeline, into="totals")).refresh()
        mongo_db.sales.delete_one({})
        assert view.refresh().changes == 1
        assert_fresh(mongo_db.sales, pipeline)
        mongo_db.sales.insert_one({"buyer": vault.encrypt({"city": "secret"})})
        with pytest.raises(OperationFailure, match="encrypted field 'buyer'"):
            view.refresh()
    assert not vault.holds_in_the_clear("secret")


@pytest.mark.usefixtures("small_limits")
def test_an_encrypted_document_that_was_deleted_many_changes_later(mongo_db, vault):
    pipeline = [{"$group": {"_id": "$buyer.city", "n": {"$sum": 1}}}]
    with vault.decrypting() as db:
        (view := View(db.sales, pipeline, into="totals")).refresh()
        mongo_db.sales.insert_one({"_id": "gone", "buyer": vault.encrypt({"city": "secret"})})
        mongo_db.sales.insert_many([{} for _ in range(20)])
        mongo_db.sales.delete_one({"_id": "gone"})
        rebuilt = view.refresh().rebuilt
    assert "an earlier version" in rebuilt and "encrypted field 'buyer'" in rebuilt
    assert_fresh(mongo_db.sales, pipeline)


@pytest.mark.parametrize(
    "pipeline",
    [
        [{"$group": {"_id": "$buyer.ssn"}}],
        [{"$group": {"_id": 0, "last": {"$last": "$buyer"}}}],
        [{"$match": {"store": 1}}],
        [{"$limit": 5}, {"$match": {"buyer.ssn": "secret"}}, *TOTALS],
        [*TOTALS, {"$lookup": {"from": "sales", "pipeline": [], "as": "all"}}],
    ],
    ids=str,
)
def test_a_view_stores_nothing_that_its_client_decrypts(vault, pipeline):
    with vault.decrypting() as db, pytest.raises(OperationFailure, match=r"field 'buyer\.ssn'"):
        View(db.sales, pipeline, into="totals").refresh()
    assert not vault.holds_in_the_clear("secret")


@pytest.mark.parametrize(
    ("version", "reason"), [((5, 0), "before MongoDB 6.0"), ((7, 0), "capped")]
)
def test_an_older_server_is_recomputed(mongo_db, monkeypatch, version, reason):
    """`releases.py` runs views on those servers themselves."""
    monkeypatch.setattr(Remote, "version", version)
    mongo_db.create_collection("sales", capped=True, size=4096).insert_many(sales(9))
    report = View(mongo_db.sales, TOTALS, into="totals").refresh()
    assert reason in report.rebuilt and reason in report.notes[0]
    assert_fresh(mongo_db.sales, TOTALS)


@pytest.mark.parametrize("lacks", ["collMod", "$changeStream", "snapshot", "renameCollection"])
def test_a_server_that_lacks_something(mongo_uri, source, lacks):
    with Saboteur(mongo_uri) as saboteur:
        saboteur.choose = lambda command: f"'{lacks}'" in str(command) and {"errorCode": 115}
        view = View(saboteur.client[source.database.name].sales, TOTALS, into="totals")
        for _ in range(2):
            source.delete_one({})
            report = view.refresh()
            assert_fresh(source, TOTALS)
        assert saboteur.failures
        assert not report.rebuilt if lacks == "renameCollection" else "refuses" in report.rebuilt


def test_an_open_transaction_on_the_source_does_not_hold_up_the_first_refresh(source, monkeypatch):
    view = View(source, TOTALS, into="totals")
    with source.database.client.start_session() as session, session.start_transaction():
        source.insert_one({"store": 7, "amount": 1}, session=session)
        with monkeypatch.context() as patch:
            patch.setattr(pre_images, "_PATIENCE_SECONDS", 1)
            assert "open transaction" in view.refresh().rebuilt
        assert_fresh(source, TOTALS)
    assert view.refresh().scanned == 10
    assert_fresh(source, TOTALS)
