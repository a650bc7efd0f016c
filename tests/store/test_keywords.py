"""The keywords and the attributes of `Database`, `Collection` and the cursor of `find`."""

import inspect

import pytest
from pymongo import IndexModel, InsertOne, MongoClient, WriteConcern
from pymongo.errors import OperationFailure

import aggpipe

SET = {"$set": {"n": "bad"}}
# The arguments with which each method of a collection works.
COLLECTION_CALLS = {
    **dict.fromkeys(["find", "find_one", "estimated_document_count", "list_indexes"], ()),
    **dict.fromkeys(["index_information", "drop_indexes", "drop", "watch"], ()),
    **dict.fromkeys(["count_documents", "insert_one", "delete_one", "delete_many"], ({},)),
    **dict.fromkeys(["update_one", "update_many", "find_one_and_update"], ({}, SET)),
    **dict.fromkeys(["replace_one", "find_one_and_replace"], ({}, {"n": "bad"})),
    **dict.fromkeys(["distinct", "create_index", "rename"], ("n",)),
    "find_one_and_delete": ({},),
    "aggregate": ([],),
    "insert_many": ([{}],),
    "bulk_write": ([InsertOne({})],),
    "create_indexes": ([IndexModel("n")],),
    "drop_index": ("*",),
}
DATABASE_CALLS = {
    "aggregate": ([{"$documents": []}],),
    "create_collection": ("new",),
    "drop_collection": ("c",),
    "list_collection_names": (),
    "watch": (),
}


@pytest.fixture
def db():
    (db := aggpipe.Database()).c.insert_one({"_id": 1, "n": 1})
    return db


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_every_public_name_is_one_of_pymongo(db):
    with MongoClient(connect=False) as client:
        assert public(db.c.find()) <= public(client.d.c.find())
    assert public(db.c) == {*COLLECTION_CALLS, "database", "name", "full_name"}
    assert public(db) == {*DATABASE_CALLS, "get_collection", "name", "load", "dump"}
    assert db.storage == db["storage"]


@pytest.mark.parametrize(
    ("of_collection", "name", "arguments"),
    [(True, *call) for call in COLLECTION_CALLS.items()]
    + [(False, *call) for call in DATABASE_CALLS.items()],
)
def test_a_misspelt_keyword_fails_and_a_harmless_one_works(db, of_collection, name, arguments):
    method = getattr(db.c if of_collection else db, name)
    # As in pymongo, the options of an index or a collection are the command's to refuse.
    error = OperationFailure if name in ("create_index", "create_collection") else TypeError
    with pytest.raises(error, match="colation"):
        method(*arguments, colation={"locale": "en"})
    if name != "aggregate":
        with pytest.raises(aggpipe.AggregationError, match="no sessions"):
            method(*arguments, session=object())
    assert (db.list_collection_names(), db.c.find().to_list()) == (["c"], [{"_id": 1, "n": 1}])
    method(*arguments, session=None, comment="why")
    assert ">>>" in inspect.getdoc(method)


def test_options_for_a_server_change_nothing(db):
    c = db.get_collection("c", write_concern=WriteConcern("majority"))
    cursor = c.find(max_time_ms=5, no_cursor_timeout=True, allow_disk_use=True, batch_size=9)
    assert cursor.comment("why").max_time_ms(5).allow_disk_use(True).to_list() == [c.find_one()]
    assert (c.count_documents({}, maxTimeMS=5), c.distinct("n", maxTimeMS=5)) == (1, [1])
    assert c.create_index("n", maxTimeMS=5, commitQuorum="majority") == "n_1"
    assert db.create_collection("c", check_exists=False) == c


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in COLLECTION_CALLS
        if any(map(name.count, ("insert", "update", "replace", "bulk")))
    ],
)
def test_a_write_may_bypass_the_validator(name):
    c = aggpipe.Database().create_collection("c", validator={"n": {"$type": "int"}})
    c.insert_one({"n": 1})
    with pytest.raises(OperationFailure):
        getattr(c, name)(*COLLECTION_CALLS[name])
    keyword = "bypassDocumentValidation" if "find" in name else "bypass_document_validation"
    getattr(c, name)(*COLLECTION_CALLS[name], **{keyword: True})
    assert c.count_documents({"n": {"$ne": 1}}) == 1


def test_a_count_that_is_no_integer_fails_at_the_call(db):
    for call in lambda: db.c.find(skip="1"), lambda: db.c.find().limit(1.5):
        with pytest.raises(TypeError):
            call()
