"""The options of the collection, of its client and of the run."""

import enum
import uuid
from datetime import UTC, datetime, timedelta, timezone

import pytest
from bson import SON, Binary, CodecOptions, DBRef
from bson.binary import UuidRepresentation
from bson.codec_options import TypeCodec, TypeRegistry
from bson.raw_bson import RawBSONDocument
from pymongo import IndexModel, MongoClient, ReadPreference
from pymongo.collation import Collation
from pymongo.errors import ExecutionTimeout, OperationFailure, PyMongoError
from pymongo.read_concern import ReadConcern

import aggpipe
from tests.sources.mongo.monitoring import Wire
from tests.sources.mongo.support import as_the_server, contents, each_setting, python, run

ANY_CASE = {"locale": "en", "strength": 2}
BY_NAME = [{"$group": {"_id": "$name", "n": {"$sum": 1}}}, {"$sort": {"_id": 1}}]
KEYS = [uuid.UUID(int=n << 120 | 9 - n) for n in range(3)]
PASSWORD = "tr0ub4dor"


class Coded(enum.Enum):
    YES = b"y"


class CodedAsBinary(TypeCodec):
    python_type, bson_type = Coded, Binary

    def transform_python(self, value):
        return Binary(value.value, 128)

    def transform_bson(self, value):
        return Coded(bytes(value))


def people():
    return [{"_id": n, "name": name} for n, name in enumerate(["ann", "Ann", "Bob", "ann"])]


@pytest.fixture(scope="module")
def plain(make):
    return make(people(), IndexModel("name"))


@pytest.fixture(scope="module")
def collated(make):
    return make(people(), collation=ANY_CASE)


@pytest.mark.parametrize("zone", [None, timezone(timedelta(hours=9))])
def test_aware_dates(make, zone):
    events = make({"_id": n, "at": datetime(2024, 1, 1, 20 + n)} for n in range(3))
    aware = events.with_options(CodecOptions(tz_aware=True, tzinfo=zone))
    day = {"$dateTrunc": {"date": "$at", "unit": "day"}}
    pipeline = [
        {"$match": {"at": {"$gt": datetime(2024, 1, 1, 21, tzinfo=UTC)}}},
        {"$set": {"day": [{"start": day}], "hour": {"$hour": "$at"}}},
    ]
    (event,) = as_the_server(aware, pipeline)
    assert event["day"] == [{"start": datetime(2024, 1, 1, tzinfo=UTC)}]


@pytest.mark.parametrize("representation", ["STANDARD", "PYTHON_LEGACY", "JAVA_LEGACY"])
def test_uuids(make, representation):
    codec = CodecOptions(uuid_representation=getattr(UuidRepresentation, representation))
    things, copy = make().with_options(codec), make().with_options(codec)
    things.insert_many({"_id": key} for key in KEYS)
    pipeline = [
        {"$match": {"_id": {"$ne": KEYS[0]}}},
        {"$set": {"same": {"$eq": ["$_id", "$$key"]}}},
        {"$sort": {"same": 1, "_id": 1}},
    ]
    expected = [{"_id": KEYS[2], "same": False}, {"_id": KEYS[1], "same": True}]
    assert as_the_server(things, pipeline, let={"key": KEYS[1]}) == expected

    local = [{"_id": key} for key in KEYS]
    join = {"$lookup": {"from": "other", "localField": "_id", "foreignField": "_id", "as": "o"}}
    joined = [{"_id": key, "o": [{"_id": key}]} for key in KEYS]
    assert run(things, [join], collections={"other": local}) == joined
    assert run(local, [join], collections={"other": things}) == joined
    run(local, [{"$out": "copy"}], collections={"copy": copy})
    assert contents(copy) == contents(things)


def test_python_is_given_standard_uuids_as_objects(make):
    things = make().with_options(CodecOptions(uuid_representation=UuidRepresentation.STANDARD))
    things.insert_one({"_id": KEYS[1]})
    assert run(things, [{"$set": {"_id": python(str, "$_id")}}]) == [{"_id": str(KEYS[1])}]


def test_custom_types(make):
    things = make().with_options(CodecOptions(type_registry=TypeRegistry([CodedAsBinary()])))
    things.insert_many([{"_id": 1, "ok": Coded.YES}, {"_id": 2}])
    pipeline = [{"$match": {"ok": Coded.YES}}, {"$set": {"kind": {"$type": "$ok"}}}]
    assert as_the_server(things, pipeline) == [{"_id": 1, "ok": Coded.YES, "kind": "binData"}]


@pytest.mark.parametrize("kind", [SON, RawBSONDocument])
def test_document_classes(plain, kind):
    source = plain.with_options(CodecOptions(document_class=kind))
    result = run(source, BY_NAME)
    assert {type(row) for row in result} == {kind}
    assert list(map(dict, result)) == plain.aggregate(BY_NAME).to_list()


def test_references(make):
    links = make([{"_id": 1, "to": DBRef("people", 7)}])
    assert as_the_server(links, [{"$set": {"id": "$to.$id"}}])[0]["id"] == 7


def test_the_default_collation_holds_on_both_sides(collated):
    assert [row["n"] for row in as_the_server(collated, BY_NAME)] == [3, 1]
    assert len(as_the_server(collated, [{"$match": {"name": "ANN"}}])) == 3


def test_a_given_collation_wins(plain, collated):
    assert len(as_the_server(collated, BY_NAME, collation={"locale": "simple"})) == 3
    matching = [{"$match": {"name": "ANN"}}]
    assert len(as_the_server(plain, matching, collation=Collation(**ANY_CASE))) == 3


def test_a_join_compares_by_the_collation_of_its_pipeline(plain, collated):
    for source, other, count in (plain, collated, 2), (collated, plain, 3):
        inner = [{"$match": {"name": "ann"}}, {"$count": "n"}]
        join = {"$lookup": {"from": other.name, "pipeline": inner, "as": "found"}}
        assert as_the_server(source, [{"$limit": 1}, join])[0]["found"] == [{"n": count}]


def test_views(db, plain, make):
    view = make(viewOn=plain.name, pipeline=[{"$match": {"_id": {"$gt": 0}}}], collation=ANY_CASE)
    assert [row["n"] for row in as_the_server(view, BY_NAME)] == [2, 1]
    assert len(as_the_server(view, [{"$unionWith": view.name}, {"$match": {"name": "ANN"}}])) == 4
    assert "the index '_id_'" in aggpipe.explain(view, BY_NAME)
    with pytest.raises(OperationFailure) as refusal:
        run(view, BY_NAME, collation={"locale": "fr"})
    assert refusal.value.code == 167


def test_time_series(make):
    readings = ({"at": datetime(2024, 1, 1, n), "v": n} for n in range(5))
    series = make(readings, timeseries={"timeField": "at"})
    total = {"$group": {"_id": None, "v": {"$sum": "$v"}}}
    assert as_the_server(series, [{"$match": {"v": {"$gt": 2}}}, total]) == [{"_id": None, "v": 7}]


def test_a_collection_that_does_not_exist_is_empty(db):
    assert as_the_server(db.absent, BY_NAME) == []


def test_the_text_of_a_variable_stays_text(plain):
    pipeline = [{"$match": {"$expr": {"$in": ["$name", "$$names"]}}}, {"$set": {"all": "$$names"}}]
    result = as_the_server(plain, pipeline, let={"names": {"$literal": ["$name", "Bob"]}})
    assert result == [{"_id": 2, "name": "Bob", "all": ["$name", "Bob"]}]


@each_setting
def test_pymongos_options_reach_the_server(plain, wire, pushdown):
    source = plain.with_options(read_concern=ReadConcern("majority"))
    options = {"hint": [("name", 1)], "comment": "report", "maxTimeMS": 60_000, "batchSize": 2}
    with plain.database.client.start_session() as session:
        result = run(source, [], pushdown=pushdown, session=session, **options)
        lsid = session.session_id
    assert [person["_id"] for person in result] == [1, 2, 0, 3]
    (command,) = wire.sent("aggregate")
    assert (command["hint"], command["maxTimeMS"]) == ({"name": 1}, 60_000)
    assert command["readConcern"]["level"] == "majority"
    assert {more["batchSize"] for more in wire.sent("getMore")} == {2}
    assert all(c["lsid"] == lsid for c in [command, *wire.sent("getMore")])
    assert all(c["comment"] == "report" for c in wire.commands)


def test_every_command_goes_by_the_read_preference(plain, collated, mongo_uri):
    wire = Wire()
    with MongoClient(mongo_uri, directConnection=False, event_listeners=[wire]) as client:
        source = client[plain.database.name].get_collection(
            plain.name, read_preference=ReadPreference.SECONDARY_PREFERRED
        )
        run(source, [{"$match": {"name": "ann"}}, {"$unionWith": collated.name}, *BY_NAME])
        first = [command for command in wire.commands if "getMore" not in command]
    assert len(wire.sent("aggregate")) == 2
    assert {command["$readPreference"]["mode"] for command in first} == {"secondaryPreferred"}


def test_a_hint_is_not_for_joined_collections(plain, collated):
    assert len(as_the_server(plain, [{"$unionWith": collated.name}], hint="name_1")) == 8


def test_the_server_stops_at_its_time_limit(make):
    slow = {"$reduce": {"input": {"$range": [0, "$n"]}, "initialValue": 0, "in": "$$this"}}
    collection = make({"n": 100_000} for _ in range(500))
    with pytest.raises(ExecutionTimeout):
        run(collection, [{"$match": {"$expr": {"$lt": [slow, 0]}}}], maxTimeMS=5)


@each_setting
def test_a_transaction_sees_its_own_writes_and_undoes_a_merge(make, pushdown):
    source, target = make([{"_id": 1}]), make()
    with source.database.client.start_session() as session:
        session.start_transaction()
        source.insert_one({"_id": 2}, session=session)
        options = {"session": session, "pushdown": pushdown}
        assert len(run(source, [{"$unionWith": source.name}], **options)) == 4
        assert len(run(source, [], pushdown=pushdown)) == 1
        run(source, [{"$merge": target.name}], **options)
        assert target.count_documents({}, session=session) == 2
        with pytest.raises(OperationFailure, match="in a transaction"):
            run(source, [{"$out": target.name}], **options)
        session.abort_transaction()
    assert contents(target) == []


def test_a_snapshot_session_reads_one_moment(make):
    source = make([{"_id": 1}])
    with source.database.client.start_session(snapshot=True) as session:
        assert run(source, [], session=session) == [{"_id": 1}]
        source.insert_one({"_id": 2})
        assert run(source, [], session=session) == [{"_id": 1}]


def test_a_session_of_another_client_is_refused(plain, mongo_client):
    with mongo_client.start_session() as session, pytest.raises(OperationFailure, match="session"):
        run(plain, [], session=session)


def test_passwords_stay_out_of_explain_and_errors(db, plain, mongo_uri):
    def uri(password):
        return mongo_uri.replace("://", f"://reader:{password}@") + f"&authSource={db.name}"

    db.command("createUser", "reader", pwd=PASSWORD, roles=["read"], mechanisms=["SCRAM-SHA-1"])
    try:
        with MongoClient(uri(PASSWORD)) as right, MongoClient(uri(PASSWORD * 2)) as wrong:
            source = right[db.name][plain.name]
            texts = [aggpipe.explain(source, BY_NAME, analyze=True)]
            for failing, pipeline, options in [
                (source, [{"$set": {"x": {"$abs": "$name"}}}], {}),
                (source, [{"$set": {"x": {"$abs": "$name"}}}], {"pushdown": "all"}),
                (source, [], {"session": right}),
                (source, [], {"collections": right}),
                (right, [], {}),
                (uri(PASSWORD), [], {}),
                (wrong[db.name][plain.name], [], {}),
            ]:
                with pytest.raises(PyMongoError) as error:
                    run(failing, pipeline, **options)
                texts += [repr(error.value), str(error.value)]
    finally:
        db.command("dropUser", "reader")
    assert plain.full_name in texts[0]
    assert PASSWORD not in "".join(texts)
