"""Workers read ranges of a real collection."""

import os
from uuid import UUID

import pytest
from bson.binary import UuidRepresentation
from bson.codec_options import CodecOptions
from pymongo import MongoClient
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe.cluster.settings import Cluster
from tests.cluster.support import KEYS_OF_EVERY_TYPE, calling, task_names

DOCS = [{"_id": n, "k": n % 7, "tags": [n, -n]} for n in range(200)]
CASELESS = {"locale": "en", "strength": 2}


def numbers(collection, cluster, *stages, **options):
    pipeline = [*stages, {"$project": {"_id": 0, "n": 1}}]
    return sorted(
        r["n"] for r in aggpipe.aggregate(collection, pipeline, cluster=cluster, **options)
    )


def is_read_by_workers(collection, cluster, *stages, **options):
    plan = aggpipe.explain(collection, list(stages), cluster=cluster, **options)
    return "ranges of the index" in plan


@pytest.mark.parametrize(
    "options",
    [{}, {"collation": CASELESS}, {"clusteredIndex": {"key": {"_id": 1}, "unique": True}}],
)
def test_each_document_is_read_once_whatever_its_key(client, mongo_db, options):
    collection = mongo_db.create_collection("mixed", **options)
    keys = [*KEYS_OF_EVERY_TYPE, *"KLMNOP"]
    collection.insert_many({"_id": key, "n": n} for n, key in enumerate(keys))
    cluster = Cluster(client, split_bytes=200)
    assert is_read_by_workers(collection, cluster)
    assert numbers(collection, cluster) == list(range(len(keys)))


@pytest.mark.parametrize(
    ("key", "options", "used"),
    [
        ({"k": -1, "n": 1}, {}, "k_-1_n_1"),
        ({"k": "hashed"}, {}, "k_hashed"),
        ({"k": 1}, {"sparse": True}, "_id_"),
        ({"tags": 1}, {}, "_id_"),
    ],
)
def test_a_chosen_split_key(client, mongo_db, key, options, used):
    documents = [{"k": k, "n": n, "tags": [n, -n]} for n, k in enumerate(KEYS_OF_EVERY_TYPE)]
    mongo_db.mixed.insert_many([*documents, {"n": len(documents)}])
    mongo_db.mixed.create_index(key.items(), **options)
    cluster = Cluster(client, split_bytes=1000, split_key=dict(list(key.items())[:1]))
    assert f"index {used!r}" in aggpipe.explain(mongo_db.mixed, [], cluster=cluster)
    assert numbers(mongo_db.mixed, cluster) == list(range(len(documents) + 1))


def test_filters_joins_and_writes(client, mongo_db):
    mongo_db.docs.insert_many(DOCS)
    mongo_db.names.insert_many({"_id": k, "name": f"n{k}"} for k in range(7))
    is_odd = calling(lambda n: n % 2 == 1, "$_id")
    pipeline = [
        {"$match": {"_id": {"$lt": 100}, "$expr": {"$gte": ["$k", "$$least"]}}},
        {"$match": {"$expr": is_odd}},
        {"$lookup": {"from": "names", "localField": "k", "foreignField": "_id", "as": "z"}},
        {"$group": {"_id": {"$first": "$z.name"}, "ids": {"$push": "$_id"}}},
        {"$out": "totals"},
    ]
    plan = aggpipe.explain(mongo_db.docs, pipeline, cluster=client, let={"least": 5})
    assert "the filter skips" in plan and "\n    $lookup" in plan
    aggpipe.aggregate(mongo_db.docs, pipeline, cluster=client, let={"least": 5})
    assert list(mongo_db.totals.find(sort=["_id"])) == [
        {"_id": f"n{k}", "ids": [n for n in range(1, 100, 2) if n % 7 == k]} for k in (5, 6)
    ]


def test_what_has_no_ranges_is_read_here_and_sent(client, mongo_db):
    docs = mongo_db.docs
    docs.insert_many({"n": n, "name": "aA"[n % 2], "rare": n} for n in range(100))
    docs.create_index("rare")
    view = mongo_db.create_collection("view", viewOn="docs", pipeline=[{"$skip": 90}])
    with mongo_db.client.start_session() as session:
        for source, stages, options, expected in [
            (view, [], {}, range(90, 100)),
            (mongo_db.absent, [], {}, []),
            (docs, [{"$sort": {"n": -1}}, {"$limit": 5}], {}, range(95, 100)),
            (docs, [{"$match": {"name": "a"}}], {"collation": CASELESS}, range(100)),
            (docs, [{"$match": {"rare": 3}}], {}, [3]),
            (docs, [], {"session": session}, range(100)),
        ]:
            assert not is_read_by_workers(source, client, *stages, **options)
            assert numbers(source, client, *stages, **options) == list(expected)
    assert is_read_by_workers(docs, client, {"$match": {"rare": {"$gt": 3}}})


def test_codec_options_apply(client, mongo_db):
    codec = CodecOptions(uuid_representation=UuidRepresentation.JAVA_LEGACY)
    collection = mongo_db.get_collection("ids", codec)
    documents = [{"_id": UUID(int=n << 60)} for n in range(40)]
    collection.insert_many(documents)
    pipeline = [{"$match": {"_id": {"$in": [d["_id"] for d in documents[::9]]}}}]
    found = aggpipe.aggregate(collection, pipeline, cluster=client)
    assert sorted(document["_id"].int >> 60 for document in found) == [0, 9, 18, 27, 36]


def test_workers_log_in_as_the_caller_and_never_show_the_password(client, mongo_uri, mongo_db):
    secret, name = "s3cret-" + os.urandom(4).hex(), mongo_db.name
    mongo_db.docs.insert_many({"n": n} for n in range(20))
    mongo_db.command("createUser", "reader", pwd=secret, roles=["read"], mechanisms=["SCRAM-SHA-1"])
    try:
        with MongoClient(mongo_uri, username="reader", password=secret, authSource=name) as reader:
            docs = reader[name].docs
            with aggpipe.aggregate(docs, [], cluster=client) as cursor:
                assert cursor.next()["n"] == 0
                shown = [task_names(client), aggpipe.explain(docs, [], cluster=client)]
                shown += [repr(t.run_spec) for t in list(client.cluster.scheduler.tasks.values())]
            mongo_db.command("updateUser", "reader", pwd="another", mechanisms=["SCRAM-SHA-1"])
            with pytest.raises(OperationFailure) as caught:
                numbers(docs, client)  # whose own connection has logged in already
    finally:
        mongo_db.command("dropUser", "reader")
    assert caught.value.code == 18
    shown += [caught.value, client.get_worker_logs(), client.get_scheduler_logs()]
    assert secret not in repr(shown)


def test_a_server_that_cannot_read_ranges_is_read_here(client):
    with aggpipe.testing.Server() as server, MongoClient(server.uri) as mongo:
        mongo.test.docs.insert_many({"n": n} for n in range(50))
        assert numbers(mongo.test.docs, client) == list(range(50))
