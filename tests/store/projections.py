"""Generated projections of a find, here and on a real server.

python -m tests.store.projections URI [COUNT] [SEED]

prints those that differ; the test suite runs a few hundred.
"""

import random
import sys
import uuid

from pymongo import MongoClient
from pymongo.errors import OperationFailure

import aggpipe
from tests.conformance import corpus

DOCUMENTS = [
    {
        "_id": 1,
        "l": [1, 2, 3],
        "s": "x",
        "r": [{"k": 1, "l": [4, 5]}, {"k": 2, "l": [6, 7]}],
        "n": 2,
    },
    {
        "_id": 2,
        "r": [7, [{"k": 2, "l": [1, 2]}], {"k": 2}],
        "o": {"l": [8, 2], "k": 1},
        "l": [[2, 3], 2],
    },
    {"_id": 3, "o": {"r": [{"k": 2}, {"k": 3}], "l": 2}, "r": {"k": 2, "l": [1, 2]}, "l": []},
    {"_id": {"l": [1, 2], "k": 2}, "o": [{"l": [2, 1]}, None, {"l": [3, 2]}], "s": None, "l": 2},
]
QUERIES = [
    *[{}] * 4,
    *({path: 2} for path in ("l", "r.k", "o.l", "o.r.k")),
    {"r": {"$elemMatch": {"k": 2}}},
    {"l": {"$gt": 1}, "r.k": 2},
    {"$or": [{"l": 2}, {"r.k": 2}]},
]
PATHS = [*"llrrsoz", "_id", "_id", "_id.l", "r.k", "r.l", "o.l", "o.r", "o.z", "l.0"]
VALUES = [
    *(1, 1, 1, True, 0, 0, False),
    *({"$slice": n} for n in (1, 1, -1, 0, 9, [1, 1], [-2, 1], [-9, 2], 1.9)),
    *({"$elemMatch": query} for query in ({"k": 2}, {"k": 2}, {"$gt": 1}, {}, {"k": 9})),
]
# For top-level fields only. Below those, the tests of `$project` cover them.
COMPUTED = [
    "$n",
    "$l",
    "$r.k",
    "text",
    None,
    [1],
    {"$literal": 1},
    {"$slice": ["$l", 1]},
    "$$REMOVE",
]
COMPUTED += [{"$meta": "searchScore"}] * 2
RARE_VALUES = [
    *({}, {"$slice": [1, 0]}, {"$slice": "1"}, {"$slice": [1]}, {"$slice": [1, 1, 1]}),
    *({"$elemMatch": 1}, {"$slice": 1, "k": 1}, {"$elemMatch": {"k": 2}, "$slice": 1}),
    *({"$elemMatch": {"$expr": True}}, {"$elemMatch": {"$or": [{"k": 2}, {"k": 3}]}}),
]


def projection(rng):
    spec = {}
    for _ in range(rng.choice([1, 2, 2, 2, 3, 3, 4])):
        path, value = rng.choice(PATHS), rng.choice(RARE_VALUES if rng.random() < 0.04 else VALUES)
        if "." not in path and rng.random() < 0.25:
            value = rng.choice(COMPUTED)
        if rng.random() < 0.08:
            path, value = rng.choice(["l.$", "r.$", "r.k.$", "o.k.$"]), rng.choice([1, 1, 1, value])
        if "." in path and rng.random() < 0.2:
            path, inner = path.split(".", 1)
            value = {inner: value}
        spec[path] = value
    return spec


def outcome(collection, query, spec):
    """As text, which shows the order of fields."""
    try:
        return corpus.dumps(collection.find(query, spec).to_list())
    except OperationFailure as error:
        return error.code


def differences(real, count, seed=0):
    """With several fields a projection may have several faults, so then any two errors agree."""
    ours, rng = aggpipe.Database().c, random.Random(seed)
    for collection in ours, real:
        collection.insert_many(DOCUMENTS)
    for _ in range(count):
        query, spec = rng.choice(QUERIES), projection(rng)
        found, expected = outcome(ours, query, spec), outcome(real, query, spec)
        if found != expected and not (len(spec) > 1 and type(found) is type(expected) is int):
            yield f"{query} {spec}\n  ours {found}\n  real {expected}"


def main(uri, count=5000, seed=0):
    with MongoClient(uri) as client:
        database = client[f"projections_{uuid.uuid4().hex[:12]}"]
        try:
            found = list(differences(database.c, int(count), int(seed)))
        finally:
            client.drop_database(database)
    print(*sorted(found, key=len), f"{len(found)} of {count} differ", sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
