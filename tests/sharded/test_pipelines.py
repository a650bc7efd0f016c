"""Through a mongos: reads see every shard, and writes never unshard a collection."""

import pytest
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe.sources.mongo.replacing import TEMPORARY_PREFIX
from tests.sharded.support import shard
from tests.sources.mongo.support import as_the_server, contents, each_setting, python, run

ROWS = [{"_id": n, "region": n % 4, "n": 1} for n in range(40)]


@pytest.fixture(scope="module")
def cluster(db):
    shard(db.rows, {"region": "hashed"}).insert_many(ROWS)
    return db


def is_sharded(collection):
    return collection.database.command("collStats", collection.name)["sharded"]


def test_reading(cluster):
    pipeline = [{"$match": {"_id": {"$gte": 20}}}, {"$sortByCount": "$n"}]
    assert as_the_server(cluster.rows, pipeline) == [{"_id": 1, "count": 20}]
    assert "the server uses the index '_id_'" in aggpipe.explain(cluster.rows, pipeline)


@each_setting
def test_out_to_a_sharded_collection_is_refused(cluster, pushdown):
    with pytest.raises(OperationFailure) as refusal:
        run(cluster.rows, [{"$limit": 1}, {"$out": "rows"}], pushdown=pushdown)
    assert refusal.value.code == 28769
    assert is_sharded(cluster.rows) and contents(cluster.rows) == ROWS


def test_out_to_a_collection_that_is_sharded_meanwhile_is_refused(cluster):
    cluster.late.insert_one({"_id": "old"})

    def documents():
        yield {"_id": "new"}
        shard(cluster.late, {"_id": 1})

    with pytest.raises(OperationFailure, match="sharded"):
        run(documents(), [{"$out": "late"}], collections=cluster)
    assert is_sharded(cluster.late) and contents(cluster.late) == [{"_id": "old"}]


def test_out_to_an_unsharded_collection_keeps_its_indexes(cluster):
    cluster.copy.create_index("region")
    run(cluster.rows, [{"$out": "copy"}])
    assert contents(cluster.copy) == ROWS
    assert "region_1" in cluster.copy.index_information()
    assert not any(name.startswith(TEMPORARY_PREFIX) for name in cluster.list_collection_names())


def test_merge_identifies_documents_by_the_shard_key_too(cluster):
    shard(cluster.totals, {"region": 1})
    for matched in [
        "replace",
        [{"$set": {"n": {"$add": ["$n", 1]}}}],
        [{"$set": {"n": python(lambda n: n * 10, "$n")}}],
    ]:
        run(cluster.rows, [{"$merge": {"into": "totals", "whenMatched": matched}}])
    assert contents(cluster.totals) == [row | {"n": 20} for row in ROWS]
    assert is_sharded(cluster.totals)
