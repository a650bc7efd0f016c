"""Time series, against a server's own unpacking of their buckets."""

import gzip
import json
import random
from datetime import datetime

import bson
import pytest

import aggpipe
from aggpipe import AggregationError
from aggpipe.engine import source_for
from tests.sources.files.dumps import measurements
from tests.sources.files.dumps.support import FILES, SAMPLES
from tests.sources.files.support import exactly, read, saved
from tests.support.tools import run_tool

BUCKETS = FILES["dump/shop/system.buckets.weather.bson"]
DESCRIPTION = FILES["dump/shop/weather.metadata.json"]


def test_a_real_dump_has_what_the_server_finds(mongo_uri, mongo_db, tmp_path):
    collection = mongo_db.create_collection("readings", timeseries=measurements.OPTIONS)
    for seed in range(25):
        collection.insert_many(measurements.measurements(seed))
    found = saved(tmp_path, "found.bson", b"".join(measurements.unpacked_by_server(collection)))
    grouping = [{"$sortByCount": {"$type": "$v1.f0"}}, {"$sort": {"_id": 1}}]
    for option in "--archive", "--out":
        path = tmp_path / option[2:]
        run_tool("mongodump", mongo_uri, f"--db={mongo_db.name}", f"{option}={path}")
        readings = aggpipe.open_dump(path).readings
        assert exactly(readings) == exactly(read(found))
        assert read(readings, grouping) == list(collection.aggregate(grouping))
    splits = list(source_for(readings).splits(3))
    assert len(splits) == 3 and exactly(d for s in splits for d in read(s)) == exactly(read(found))


def test_a_dump_of_server_6():
    """Its open buckets are not compressed. `found` is what that server's `find` gave."""
    dump = aggpipe.open_dump(SAMPLES / "server-6.archive.xz")
    assert exactly(dump.w) == exactly(read(SAMPLES / "server-6.found.bson.xz"))


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_buckets_under_the_name_of_their_series_as_since_server_8_3(tmp_path, suffix):
    pack = gzip.compress if suffix else bytes
    for folder, stem in ("old", "system.buckets.weather"), ("new", "weather"):
        saved(tmp_path, f"{folder}/{stem}.bson{suffix}", pack(BUCKETS))
        saved(tmp_path, f"{folder}/weather.metadata.json{suffix}", pack(DESCRIPTION))
    expected = list(aggpipe.open_dump(tmp_path / "old").weather)
    assert expected[0]["t"] == datetime(2024, 1, 1) and len(expected) > 1
    path = tmp_path / f"new/weather.bson{suffix}"
    assert read(path) == read(aggpipe.open_dump(path.parent).weather) == expected
    assert read([path, path]) == expected * 2
    assert read(tmp_path / f"old/system.buckets.weather.bson{suffix}") == bson.decode_all(BUCKETS)


def series_of(folder, *buckets):
    description = {"options": {"timeseries": {"timeField": "t"}}}
    saved(folder, "w.metadata.json", json.dumps(description))
    return saved(folder, "w.bson", b"".join(map(bson.encode, buckets)))


def column(data):
    return bson.Binary(data, 7)


DATE = b"\x09\0" + bytes(8)
RUNS = b"\x8f" + (b"\xff" + bytes(7)) * 16  # 30,720 repeats


@pytest.mark.parametrize(
    ("bucket", "message"),
    [
        ({"t": datetime(2024, 1, 1)}, "it is not a bucket"),
        ({"control": {}, "data": {}}, "it has no field 't'"),
        ({"control": {}, "data": {"t": column(DATE)}}, "a compressed column is damaged"),
        ({"control": {"count": 2}, "data": {"t": column(DATE + b"\0")}}, "it has 1 measurements"),
        ({"control": {}, "data": {"t": column(b"\xf1\5\0\0\0\0\0\0")}}, "an interleaving has no"),
        ({"control": {}, "data": {"t": column(DATE + RUNS * 9999)}}, "it has more than"),
    ],
)
def test_a_damaged_bucket_is_an_error_at_its_offset(tmp_path, bucket, message):
    sound = {"control": {}, "data": {"t": {"0": datetime(2024, 1, 1)}}}
    place = f"w.bson, offset {len(bson.encode(sound))}"
    with pytest.raises(AggregationError, match=f"{place}: .*damaged bucket: {message}"):
        read(series_of(tmp_path, sound, bucket), [{"$count": "n"}])


def test_random_damage_is_read_or_refused(tmp_path):
    rng, refused = random.Random(0), 0
    saved(tmp_path, "weather.metadata.json", DESCRIPTION)
    for _ in range(300):
        data = bytearray(BUCKETS)
        data[rng.randrange(len(data))] = rng.choice([0, 1, 0x80, 0xF1, 0xFF, rng.randrange(256)])
        try:
            read(saved(tmp_path, "weather.bson", bytes(data)))
        except AggregationError:
            refused += 1
    assert 0 < refused < 300
