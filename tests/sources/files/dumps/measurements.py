"""Random time series, made to need every kind of compression that a server has.

    python -m tests.sources.files.dumps.measurements MONGO_URI [SERIES]

compares so many of them, as the server unpacks them and as aggpipe unpacks their buckets.
"""

import random
import sys
from datetime import datetime, timedelta
from itertools import accumulate, count

import bson
from bson import Binary, Code, Decimal128, Int64, ObjectId, Regex, Timestamp
from bson.codec_options import CodecOptions
from bson.raw_bson import RawBSONDocument
from pymongo import MongoClient

from aggpipe.formats.buckets import TimeSeries

RAW = CodecOptions(RawBSONDocument)
OPTIONS = {"timeField": "at", "metaField": "probe"}
START = datetime(2024, 1, 1)
ABSENT = object()

# Each makes a value of one type from a number that wanders.
SCALARS = [
    lambda n: n % 2**32 - 2**31,
    lambda n: Int64(n % 2**64 - 2**63),
    lambda n: Int64(n % 2**20 << 40),
    lambda n: n % 10**6 / 10 ** (n % 3 * 2),
    lambda n: -(n % 10**9) / 10**8,
    lambda n: n / 7,
    lambda n: [0.0, -0.0, float("inf"), float("nan"), 1.5, 2.0**53][n % 6],
    lambda n: Decimal128(f"{n % 10**30}E{n % 3}"),
    lambda n: n % 3 == 0,
    lambda n: f"probe-{n % 10**6}",
    lambda n: f"{n % 100:02}-é{'x' * 11}",
    lambda n: ["", "a", "\0a", "a\0", "more than sixteen bytes"][n % 5],
    lambda n: (n % 2**128).to_bytes(16, "big"),
    lambda n: Binary(bytes(n % 2 * 17) + b"%c" % (n % 256), 128),
    lambda n: ObjectId(f"{n % 2**32:08x}{n // 10**4 % 2:010x}{n % 2**24:06x}"),
    lambda n: START + timedelta(milliseconds=n % 10**13 - 5 * 10**12),
    lambda n: Timestamp(n % 2**31 + 1, n % 7),
    lambda n: Code(f"x = {n % 50}"),
    lambda n: Regex(f"a{n // 50}", "i"),
    lambda n: [None, bson.MinKey(), bson.MaxKey(), {}, []][n // 40 % 5],
]


def values(rng, depth=0):
    """An endless series for one field: steady or not, with gaps or not, nested or not."""
    gaps, stay = rng.choice([0, 0, 0.05, 0.9]), rng.choice([0, 0.5, 0.999, 1])
    size, is_steady = 2 ** rng.choice([1, 4, 9, 20, 45, 70]), rng.random() < 0.3
    steps = (
        size if is_steady else rng.randint(-size, size) * (rng.random() > stay) for _ in count()
    )
    numbers = accumulate(steps, initial=rng.getrandbits(40))
    shape = rng.choice(["scalar", "scalar", "document", "array"]) if depth < 3 else "scalar"
    inner = [values(rng, depth + 1) for _ in range(rng.randint(1, 3) * (shape != "scalar"))]
    scalar = rng.choice(SCALARS)
    for number in numbers:
        found = {f"f{n}": v for n, v in enumerate(map(next, inner)) if v is not ABSENT}
        if rng.random() < 0.005:
            found = dict(reversed(found.items()))
        if rng.random() < gaps:
            yield ABSENT
        else:
            yield {"scalar": scalar(number), "document": found, "array": [*found.values()]}[shape]


def measurements(seed):
    rng = random.Random(seed)
    fields = {f"v{n}": values(rng) for n in range(5)}
    probe, jitter = rng.choice([ABSENT, None, seed, {"id": seed}]), rng.choice([0, 0, 900, 5000])
    for n in range(rng.choice([1, 7, 150, 400])):
        at = START + timedelta(days=seed, milliseconds=1000 * n + rng.randint(0, jitter))
        found = {"at": at, "probe": probe} | {name: next(each) for name, each in fields.items()}
        yield {name: value for name, value in found.items() if value is not ABSENT}


def unpacked_by_server(collection):
    return [document.raw for document in collection.with_options(RAW).find()]


def main(uri, series="200"):
    database = MongoClient(uri)["time_series_check"]
    database.client.drop_database(database)
    collection = database.create_collection("readings", timeseries=OPTIONS)
    for seed in range(int(series)):
        documents = list(measurements(seed))
        for start in range(0, len(documents), 170):  # a server also appends to a compressed column
            collection.insert_many(documents[start : start + 170])
    buckets = database.get_collection("system.buckets.readings", RAW).find()
    series = TimeSeries(*OPTIONS.values())
    found = [each for bucket in buckets for each in series.measurements(bytes(bucket.raw), None)]
    assert found == unpacked_by_server(collection)
    database.client.drop_database(database)
    print(f"{len(found):,} measurements agree")


if __name__ == "__main__":
    main(*sys.argv[1:])
