"""A real sharded cluster, with range and hashed keys, whose chunks have moved and left orphans."""

import pytest
from bson import Int64, MaxKey, MinKey
from pymongo.errors import DuplicateKeyError

import aggpipe
from aggpipe.disco import MongoJob
from tests.cluster.support import KEYS_OF_EVERY_TYPE, by_id, calling, killing_once, shuffling
from tests.cluster.test_disco import counted, with_path
from tests.sharded.support import entry, shard

KEYS = [*KEYS_OF_EVERY_TYPE, *range(20, 120)]
DOCS = [{"_id": n, "k": key, "j": n % 3} for n, key in enumerate(KEYS)]
DOCS.append({"_id": len(DOCS), "j": len(DOCS) % 3})  # without the shard key
SHARD_KEYS = {"ranged": {"k": 1}, "hashed": {"k": "hashed"}, "compound": {"j": 1, "k": 1}}


def move(collection, bounds):
    """Moves a chunk to the other shard, which leaves orphans for a quarter of an hour."""
    router = collection.database.client
    chunks = router.config.chunks.find({"uuid": entry(collection)["uuid"]})
    chunk = next(chunk for chunk in chunks if chunk["min"] == bounds)
    other = {"s0": "s1", "s1": "s0"}[chunk["shard"]]
    router.admin.command("moveChunk", collection.full_name, bounds=[bounds, chunk["max"]], to=other)


@pytest.fixture(scope="module")
def database(db):
    for name, key in SHARD_KEYS.items():
        shard(db[name], key).insert_many(DOCS)
    for collection, middle in [
        (db.ranged, {"k": 50}),
        (db.ranged, {"k": "c"}),
        (db.compound, {"j": 1, "k": 50}),
        (db.hashed, {"k": Int64(-(2**62))}),
    ]:
        db.client.admin.command("split", collection.full_name, middle=middle)
    move(db.ranged, {"k": 50})
    move(db.hashed, {"k": MinKey()})
    move(db.compound, {"j": 1, "k": 50})
    return db


@pytest.mark.parametrize("name", SHARD_KEYS)
def test_each_document_is_read_once_despite_orphans(client, database, name):
    assert database[name].estimated_document_count() > len(DOCS)
    assert " chunks, which the workers read" in aggpipe.explain(database[name], [], cluster=client)
    assert by_id(aggpipe.aggregate(database[name], [], cluster=client)) == DOCS


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("ranged", {"k": {"$gte": 45, "$lt": 55}}),
        ("ranged", {"k": MaxKey()}),
        ("hashed", {"k": {"$in": [7.0, "a"]}}),
        ("compound", {"j": 2}),
    ],
)
def test_a_filter_on_the_shard_key_skips_chunks(client, database, name, query):
    pipeline = [{"$match": query}]
    assert "the filter skips" in aggpipe.explain(database[name], pipeline, cluster=client)
    found = by_id(aggpipe.aggregate(database[name], pipeline, cluster=client))
    assert found == by_id(database[name].find(query)) != []


def test_a_missing_shard_key_stays_missing(client, database):
    pipeline = [{"$group": {"_id": {"$type": "$k"}, "n": {"$sum": 1}}}]
    found = by_id(aggpipe.aggregate(database.ranged, pipeline, cluster=client))
    assert {"_id": "missing", "n": 1} in found
    assert found == by_id(aggpipe.aggregate(DOCS, pipeline))


def test_a_chunk_that_moves_after_planning(client, database):
    cursor = aggpipe.aggregate(database.ranged, [], cluster=client)
    move(database.ranged, {"k": MinKey()})
    assert by_id(cursor) == DOCS


@pytest.mark.parametrize("name", ["ranged", "hashed"])
def test_a_worker_killed_in_mid_job(client, database, tmp_path, name):
    marker = tmp_path / "killed"
    total = {"$sum": calling(killing_once(marker, 100), "$_id")}
    pipeline = [{"$group": {"_id": "$j", "total": total}}]
    found = by_id(aggpipe.aggregate(database[name], pipeline, cluster=shuffling(client)))
    assert marker.exists()
    assert found == [{"_id": j, "total": sum(range(j, len(DOCS), 3))} for j in range(3)]


def test_disco_counts_no_orphan_and_keeps_its_output_sharded(client, database, sharded_uri):
    def run(reduce=counted, **config):
        source = with_path(sharded_uri, database.ranged.full_name)
        config |= {"input_uri": source, "use_shards": True, "cluster": client}
        return MongoJob().run(lambda document, params: [("all", 1)], reduce, **config)

    assert run(use_chunks=False, output_uri=None).wait() == [("all", len(DOCS))]
    output = with_path(sharded_uri, shard(database.out, {"_id": 1}).full_name)
    run(output_uri=output)
    with pytest.raises(DuplicateKeyError):  # rather than one pair standing for all
        run(reduce=None, output_uri=output)
    assert list(database.out.find()) == [{"_id": "all", "value": len(DOCS)}]
    assert entry(database.out)["key"] == {"_id": 1}
