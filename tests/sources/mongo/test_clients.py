"""Clients with the strict Stable API, and with automatic encryption."""

import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure
from pymongo.server_api import ServerApi

import aggpipe
from tests.sources.mongo.monitoring import Wire
from tests.sources.mongo.support import as_the_server, contents, each_setting, python, run
from tests.support.encryption import BYPASSES, Vault
from tests.support.faults import Saboteur

BY_ID = {"$sort": {"_id": 1}}
PEOPLE = [
    {"_id": n, "ssn": f"secret{n % 2}", "pay": n, "home": {"city": "Oslo"}, "tags": ["a", n]}
    for n in range(300)
]


@each_setting
def test_the_strict_stable_api(mongo_uri, mongo_db, pushdown):
    mongo_db.people.insert_many(PEOPLE)
    mongo_db.odd.create_index("pay")
    pipeline = [{"$match": {"$expr": {"$bitAnd": ["$pay", 1]}}}, {"$set": {"tags": 0}}, BY_ID]
    with MongoClient(mongo_uri, server_api=ServerApi("1", strict=True)) as client:
        people = client[mongo_db.name].people
        expected = as_the_server(people, pipeline)
        run(people, [*pipeline, {"$out": "odd"}], pushdown=pushdown)
        run(people, [*pipeline, {"$merge": "more"}], pushdown=pushdown)
        assert "scans the whole collection" in aggpipe.explain(people, [], pushdown=pushdown)
    assert contents(mongo_db.odd) == contents(mongo_db.more) == expected
    assert "pay_1" in mongo_db.odd.index_information()
    assert sorted(mongo_db.list_collection_names()) == ["more", "odd", "people"]


def test_a_stable_api_without_the_count_command(mongo_uri, mongo_db):
    """As before MongoDB 5.0.9."""
    mongo_db.people.insert_many(PEOPLE[:3])
    join = {"$lookup": {"from": "people", "localField": "pay", "foreignField": "_id", "as": "j"}}
    with Saboteur(mongo_uri) as saboteur:
        saboteur.choose = lambda command: "count" in command and {"errorCode": 323}
        people = saboteur.client[mongo_db.name].people
        run(people, [join, {"$out": "joined"}])
        aggpipe.View(people, [{"$count": "n"}], into="total", watermark="pay").refresh()
        assert saboteur.failures == 3
    assert contents(mongo_db.joined) == [person | {"j": [person]} for person in PEOPLE[:3]]
    assert mongo_db.total.find_one()["n"] == 3


@pytest.fixture(scope="module")
def vault(mongo_uri, db):
    vault = Vault(mongo_uri, db)
    db.people.insert_many(
        {k: v if k == "_id" else vault.encrypt(v) for k, v in p.items()} for p in PEOPLE
    )
    return vault


@pytest.fixture(params=BYPASSES)
def decrypted(request, vault):
    with vault.decrypting(request.param) as database:
        yield database


def test_stages_here_see_decrypted_values(decrypted):
    assert as_the_server(decrypted.people, [BY_ID]) == PEOPLE
    group = {"$group": {"_id": "$home.city", "pay": {"$sum": "$pay"}}}
    assert run(decrypted.people, [group], batchSize=7) == [{"_id": "Oslo", "pay": 44850}]
    tagged = [{"$unwind": "$tags"}, {"$match": {"tags": 5}}, {"$project": {"_id": 1}}]
    assert run(decrypted.people, tagged) == [{"_id": 5}]
    assert run(decrypted, [{"$documents": [{"a": 1}]}], pushdown="all") == [{"a": 1}]


def test_ciphertext_in_a_pipeline_goes_to_the_server(decrypted, vault):
    match = {"$match": {"ssn": vault.encrypt("secret1")}}
    assert as_the_server(decrypted.people, [match, BY_ID]) == PEOPLE[1::2]
    assert as_the_server(
        decrypted.people, [{"$group": {"_id": 0, "ssn": {"$last": "$ssn"}}}, match]
    )
    with pytest.raises(OperationFailure, match=r"stage 2.*only a server can use ciphertext"):
        run(decrypted.people, [{"$set": {"ssn": python(str, "$ssn")}}, match])


@each_setting
@pytest.mark.parametrize("write", ["$out", "$merge"])
def test_a_write_stores_nothing_in_the_clear(vault, pushdown, write):
    with vault.decrypting() as db:
        db.copy.drop()
        run(db.people, [{"$unset": "pay"}, {write: "copy"}], pushdown=pushdown)
        assert db.copy.find_one(1)["ssn"] == "secret1"
        with pytest.raises(OperationFailure, match="in the clear"):
            run(
                db.people,
                [{"$set": {"x": python(str, "$ssn")}}, {write: "copy"}],
                pushdown=pushdown,
            )
        with pytest.raises(OperationFailure, match="in the clear"):
            run([], [{"$unionWith": "p"}, {write: "c"}], collections={"p": db.people, "c": db.copy})
        memory = aggpipe.Database().copy
        run(db.people, [{write: "copy"}], collections={"copy": memory}, pushdown=pushdown)
    assert memory.find_one(1) == PEOPLE[1] and not vault.holds_in_the_clear("secret")


def test_out_does_not_get_round_the_clients_schema(vault, db):
    with (
        vault.decrypting(schema_map={f"{db.name}.safe": {"bsonType": "object"}}) as decrypted,
        pytest.raises(OperationFailure, match="would not encrypt"),
    ):
        run(PEOPLE, [{"$out": "safe"}], collections={"safe": decrypted.safe})
    assert not vault.holds_in_the_clear("secret")


def test_a_join_sends_no_decrypted_key(vault, make):
    many, wire = make({"_id": str(n)} for n in range(1100)), Wire()
    join = {"from": many.name, "localField": "ssn", "foreignField": "_id", "as": "found"}
    with vault.decrypting(listeners=[wire]) as db:
        assert run(db.people, [{"$limit": 1}, {"$lookup": join}])[0]["found"] == []
    assert wire.sent("aggregate", many) and "secret" not in str(wire.commands)
