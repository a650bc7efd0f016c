"""Random documents, indexes and queries, with the values at which indexes go wrong."""

from datetime import datetime

from bson import Binary, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp

PLAIN = [0, 1, 2, 3, 4, 2.0, 2.5, -1, "a", "ab", "B", "b", None]
ODD = [
    *(Int64(3), Decimal128("2.5"), float("nan"), float("inf"), -0.0, "", "a\0", "é", "A", True),
    *(False, datetime(2020, 1, 1), datetime(1960, 1, 1), ObjectId("0" * 24), ObjectId("f" * 24)),
    *(b"x", Binary(b"", 5), Timestamp(1, 1), MinKey(), MaxKey(), {}, {"k": 1}, [], [1], [1, 2]),
]
PATHS = ["a", "a", "b", "c.k", "c.v", "_id"]
NO_CASE = {"locale": "en", "strength": 2}
KEYS = [
    *({"a": 1}, {"a": -1}, {"b": 1}, {"c.k": 1}, {"a": 1, "b": 1}, {"a": -1, "b": 1}),
    *({"b": 1, "a": -1}, {"c.k": 1, "c.v": -1}, {"b": 1, "c.k": 1, "_id": -1}, {"a": "hashed"}),
]
OPTIONS = [
    *[{}] * 6,
    {"sparse": True},
    {"collation": NO_CASE},
    {"partialFilterExpression": {"b": {"$gt": 1}}},
    {"partialFilterExpression": {"a": {"$exists": True}}},
    {"partialFilterExpression": {"$or": [{"a": {"$type": "string"}}, {"b": {"$in": [1, 2]}}]}},
]


def value(rng, odd=0.2):
    return rng.choice(ODD if rng.random() < odd else PLAIN)


def document(rng, arrays, odd=0.2):
    """`arrays` is the field that may hold one, if any."""

    def scalar():
        return next(v for _ in range(99) if type(v := value(rng, odd)) is not list)

    def some(name, make):
        if name == arrays and rng.random() < 0.6:
            return [
                make() if rng.random() < 0.85 else value(rng, odd) for _ in range(rng.randrange(4))
            ]
        return make()

    def inner():
        return {name: some(name, scalar) for name in "kv" if rng.random() < 0.85}

    fields = {"a": some("a", scalar), "b": scalar(), "c": some("c", inner)}
    return {name: field for name, field in fields.items() if rng.random() < 0.9}


def condition(rng, odd=0.2):
    def one():
        return value(rng, odd)

    def compared():
        return {rng.choice(["$gt", "$gte", "$lt", "$lte"]): one()}

    usual = [
        one,
        one,
        compared,
        lambda: compared() | compared(),
        lambda: {"$in": [one(), one(), one()]},
    ]
    rare = [
        lambda: {"$ne": one()},
        lambda: {"$nin": [one(), one()]},
        lambda: {"$not": compared()},
        lambda: {"$exists": rng.random() < 0.5},
        lambda: {"$type": rng.choice(["string", "number", "int", "null", "array", "object"])},
        lambda: {"$mod": [2, 0]},
        lambda: {"$all": [one(), one()]},
        lambda: Regex(rng.choice(["^a", "^ab?", "b", "^a|b"]), rng.choice(["", "i"])),
        lambda: {
            "$elemMatch": rng.choice(
                [compared() | compared(), {"$ne": one()}, {"$elemMatch": compared()}]
            )
        },
    ]
    return rng.choice(usual if rng.random() < 0.7 else rare)()


def query(rng, odd=0.2, depth=0):
    found = {rng.choice(PATHS): condition(rng, odd) for _ in range(rng.choice([0, 1, 1, 1, 2, 3]))}
    if (kind := rng.random()) < 0.15 and depth < 2:
        name = rng.choice(["$or", "$or", "$or", "$nor", "$and"])
        found[name] = [query(rng, odd, depth + 1) or {"a": 1} for _ in range(rng.randint(1, 3))]
    elif kind < 0.25:
        found["c"] = {"$elemMatch": {name: condition(rng, odd) for name in rng.choice(["k", "kv"])}}
    elif kind < 0.3:
        operands = [f"${rng.choice(PATHS)}", {"$literal": value(rng, odd)}]
        found["$expr"] = {rng.choice(["$eq", "$gt", "$lte"]): rng.sample(operands, 2)}
    return found


def sort(rng):
    names = dict.fromkeys(rng.choices(PATHS, k=rng.choice([0, 0, 1, 1, 2])))
    return {name: rng.choice([1, -1]) for name in names}


def index(rng, arrays):
    key = rng.choice(KEYS)
    return {"key": {"a": 1} if arrays == "a" and key == KEYS[-1] else key, **rng.choice(OPTIONS)}
