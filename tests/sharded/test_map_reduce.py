"""A sharded collection as the output of a map-reduce job."""

import pytest

from aggpipe import AggregationError, map_reduce
from tests.mapreduce.test_jobs import BIRDS, BY_GROUP, SUM, by_group, by_key, total
from tests.sharded.support import entry, shard


def test_the_target_stays_sharded_in_every_mode(db):
    def layout():
        return entry(target)["uuid"], entry(target)["key"]

    target = shard(db.counts, {"_id": "hashed"})
    target.insert_many([{"_id": "a", "value": 100}, *({"_id": n, "value": 0} for n in range(9))])
    before, others = layout(), dict.fromkeys(range(9), 0)
    map_reduce(BIRDS, BY_GROUP, SUM, out={"reduce": target, "sharded": True})
    assert by_key(target.find()) == {"a": 106, "b": 9} | others
    map_reduce(BIRDS, by_group, total, out={"merge": target})
    assert by_key(target.find()) == {"a": 6, "b": 9} | others
    with pytest.raises(ZeroDivisionError):
        map_reduce(BIRDS, by_group, total, lambda key, n: 1 / (n - 6), out=target)
    assert by_key(target.find()) == {"a": 6, "b": 9} | others
    map_reduce(target, lambda row: [(row["_id"] == "a" or None, 1)], total, out="counts")
    assert by_key(target.find()) == {True: 1, None: 10}
    assert layout() == before
    assert not [name for name in db.list_collection_names() if name.startswith("tmp.")]


def test_a_target_sharded_by_another_key_is_refused(db):
    with pytest.raises(AggregationError) as caught:
        map_reduce(BIRDS, by_group, total, out={"merge": shard(db.by_value, {"value": 1})})
    assert caught.value.code == 31313
