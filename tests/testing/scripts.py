"""Commands whose replies must be a real server's. Each script starts from an empty database."""

from datetime import datetime

from bson import Code, DBRef, Decimal128, Int64, MinKey, Regex

from tests.testing.twins import GIVEN_ID

NO_CASE = {"locale": "en", "strength": 2}


def insert(*documents, to="c", **options):
    return {"insert": to, "documents": list(documents), **options}


def find(query=None, on="c", **options):
    return {"find": on, "filter": query or {}, **options}


def update(query, change, on="c", **options):
    return {"update": on, "updates": [{"q": query, "u": change, **options}]}


def delete(query, limit=0, on="c", **options):
    return {"delete": on, "deletes": [{"q": query, "limit": limit, **options}]}


def modify(**options):
    return {"findAndModify": "c", **options}


def aggregate(*stages, on="c", **options):
    return {"aggregate": on, "pipeline": list(stages), "cursor": {}, **options}


def index(key, name="i", on="c", **options):
    return {"createIndexes": on, "indexes": [{"key": key, "name": name, **options}]}


def begin(command, session="s"):
    return command | {"$begin": session}


def inside(command, session="s"):
    return command | {"$in": session}


def on_document(document, *changes):
    """Each change, or query and change and options, applied to a fresh copy of a document."""
    for number, change in enumerate(changes):
        query, change, options = change if type(change) is tuple else ({}, change, {})
        yield insert({"_id": number, **document})
        yield modify(query={"_id": number, **query}, update=change, new=True, **options)


# The server puts the fields that an upsert takes from its query in no fixed order.
FIELDS_BY_NAME = {
    "$replaceWith": {
        "$arrayToObject": {
            "$sortArray": {"input": {"$objectToArray": "$$ROOT"}, "sortBy": {"k": 1}}
        }
    }
}


def upserts(*pairs):
    for query, change in pairs:
        yield update(query, change, upsert=True)
        yield aggregate(FIELDS_BY_NAME)
        yield delete({})


COMMIT, ABORT = {"commitTransaction": 1}, {"abortTransaction": 1}
INDEXES, COLLECTIONS = {"listIndexes": "c"}, {"listCollections": 1, "filter": {"name": "c"}}
FIVE = insert(*({"_id": n, "a": n % 3, "s": "aAbBc"[n]} for n in range(5)))
ITEMS = {"l": [{"k": 1, "v": [1, 2]}, {"k": 2, "v": [3]}, {"k": 2}], "n": [3, 1, 2], "o": {"p": 1}}


def _point(x, y):
    return {"type": "Point", "coordinates": [x, y]}


def _nested(depth):
    return {"a": _nested(depth - 1)} if depth else 1


SCRIPTS = {}

SCRIPTS["inserts"] = [
    insert({"a": 1}, {"a": 2, "_id": GIVEN_ID}, {"_id": 1}, {"_id": 1.0}, {"_id": 2}),
    insert({"_id": 1}, {"_id": 3}, {"_id": Int64(3)}, {"_id": 4}, ordered=False),
    insert({"_id": [1]}, {"_id": Regex("a")}, {"_id": {"$a": 1}}, {"_id": None}, ordered=False),
    insert({"_id": {"a": [1]}}, {"_id": {"a": {"$b": 1}}}, {"_id": MinKey()}, ordered=False),
    insert({"_id": 5, "$a": 1, "b.c": {"$d": 1}, "": 1, "r": DBRef("c", 1, "d", x=1)}),
    insert({"_id": 6, "n": Int64(1), "d": Decimal128("1.10"), "f": Code("f", {"a": 1})}),
    find(),
    find({"r.$id": 1}),
    insert(),
    insert({}, ordered="no"),
    insert({}, bogus=1),
    *(insert({}, to=name) for name in ("", "a$b", ".a", "system.x", "x" * 300)),
    {"insert": "c"},
    {"nonsense": 1},
    *(insert({"_id": depth, "a": _nested(depth)}, to="deep") for depth in (179, 180)),
]

SCRIPTS["field_operators"] = on_document(
    {"a": 1, "s": "x", "o": {"p": 1}, "l": [1, 2], "z": None, "big": Int64(2**63 - 1)},
    *({"$set": {path: 5}} for path in ("o.q.r", "l.4", "l.x", "a.b", "z.b", "", "o.", "$x")),
    *({"$set": {path: 5}} for path in ("o.$x", "l.-1", "l.01", "new.0", "_id", "_id.a")),
    {"$set": {"y": 1, "b": 1, "10": 1, "9": 1}, "$inc": {"c": 1}},
    {"$set": {"o": 1, "o.p": 2}},
    {"$set": {"a": 2}, "$inc": {"a": 1}},
    {"$set": {}},
    {"$set": 1},
    {"$set": {"a": 1}, "b": 1},
    {"b": 1, "$set": {"a": 1}},
    {"$sett": {"a": 1}},
    {"$set": {"o": {"$x": 1, "a.b": 2}}},
    *({"$unset": {path: 1}} for path in ("o.p", "l.0", "l.9", "a.b", "_id", "no.no")),
    *({"$inc": {"a": n}} for n in (2**31 - 1, 0.5, Decimal128("0.10"), Int64(0), "1", None)),
    *({"$inc": {path: 1}} for path in ("s", "z", "big", "no", "l.1")),
    *({"$mul": {"no": n, "a": n}} for n in (2, Int64(2), -2.5, Decimal128("2.50"))),
    {"$mul": {"big": 2}},
    {"$min": {"a": None, "s": "y", "no": 1}, "$max": {"z": 0, "o": {"p": 2}, "l": 3}},
    {"$min": {"a": 1.0}},
    *({"$rename": {"a": to}} for to in ("b", "s", "o.p", "x.y", "a", "a.b", "l.0", "s.x", 1, "")),
    *({"$rename": {path: "b"}} for path in ("o.p", "no", "l.0", "_id", "s.x", "l.x")),
    {"$rename": {"a": "b", "s": "b"}},
    {"$rename": {"a": "$b"}},
    *({"$bit": {"a": how}} for how in ({"or": 6, "and": Int64(3)}, {"xor": 1.0}, {}, {"no": 1})),
    {"$bit": {"no": {"xor": 5}}},
    {"$bit": {"s": {"or": 1}}},
    *({"$currentDate": {"a": how}} for how in (1, {"$type": "int"}, {})),
    {"$setOnInsert": {"a": 9}},
    {},
    {"b": 1},
    {"_id": "other"},
    {"b": {"$x": 1}, "c.d": 1},
    [{"$set": {"b": {"$add": ["$a", 1]}}}, {"$unset": ["s", "o"]}],
    [{"$replaceWith": {"only": "$a"}}],
    [{"$project": {"_id": 0, "a": 1}}],
    [{"$set": {"_id": "other"}}],
    [{"$set": {"b": {"$divide": [1, 0]}}}],
    [{"$set": {"b": {"$toInt": "$s"}}}],
    [{"$match": {}}],
    [{"$group": {"_id": 1}}],
    [],
    ({}, [{"$set": {"b": "$$v"}}], {"let": {"v": 7}}),
)

SCRIPTS["array_operators"] = on_document(
    ITEMS,
    *({"$push": {path: 1}} for path in ("n", "no", "o", "l.0.v", "l.v")),
    *(
        {"$push": {"n": {"$each": [9, 0], **more}}}
        for more in (
            *({"$slice": n} for n in (0, 2, -2, 1.5, "1")),
            *({"$position": n} for n in (0, -1, 9, -9)),
            *({"$sort": way, "$slice": 3} for way in (1, -1, 0, {"k": 1}, {})),
            {"$other": 1},
        )
    ),
    {"$push": {"l": {"$each": [{"k": 0}, 5], "$sort": {"k": -1, "v": 1}}}},
    {"$push": {"n": {"$each": 1}}},
    {"$push": {"n": {"$slice": 1}}},
    *({"$addToSet": {"n": v}} for v in (1.0, 7, [1], {"$each": [7, 7, 1]}, {"$each": 1})),
    {"$addToSet": {"o": 1}},
    {"$addToSet": {"no": {"$each": []}}},
    *({"$pop": {"n": end}} for end in (1, -1, 0, "1", 1.0)),
    *({"$pop": {path: 1}} for path in ("o", "no", "o.p.q")),
    *({"$pull": {"n": v}} for v in (1, {"$gte": 2}, {"$in": [1, 3]}, {"$bad": 1}, {}, [1])),
    *({"$pull": {"l": v}} for v in ({"k": 2}, {"v": 3}, {}, {"$or": [{"k": 1}, {"v": 3}]})),
    {"$pull": {"l": {"v": {"$elemMatch": {"$gt": 2}}}}},
    {"$pull": {"l": {"$elemMatch": {"k": 1}}}},
    {"$pull": {"o": 1}},
    *({"$pullAll": {"n": v}} for v in ([1, 3.0], 1, [])),
    ({"n": 1}, {"$set": {"n.$": 0}}, {}),
    ({"n": {"$lt": 3}}, {"$unset": {"n.$": 1}}, {}),
    ({"l.k": 2}, {"$inc": {"l.$.k": 1}}, {}),
    ({"l.v": 3}, {"$push": {"l.$.v": 4}}, {}),
    ({"l": {"$elemMatch": {"k": 2, "v": None}}}, {"$set": {"l.$.v": []}}, {}),
    ({"l.k": 2, "n": 3}, {"$set": {"l.$.x": 1}}, {}),
    ({"l.k": {"$ne": 5}}, {"$set": {"l.$.x": 1}}, {}),
    ({"$or": [{"l.k": 2}, {"no": 1}]}, {"$set": {"l.$.x": 1}}, {}),
    ({"n": {"$all": [1, 2]}}, {"$set": {"n.$": 0}}, {}),
    ({"n": 1}, {"$set": {"n.$": 0, "n.1": 5}}, {}),
    {"$set": {"n.$": 0}},
    *({"$inc": {path: 1}} for path in ("n.$[]", "l.$[].k", "l.$[].v.$[]", "o.$[]", "no.$[]")),
    {"$unset": {"l.$[].v": 1}},
    {"$set": {"n.$[]": 1, "n.0": 2}},
    {"$set": {"n.$[x]": 1}},
    *(
        ({}, {"$set": dict.fromkeys(paths, 0)}, {"arrayFilters": filters})
        for paths, filters in (
            (["n.$[x]"], [{"x": {"$gt": 1}}]),
            (["l.$[x].v.$[y]"], [{"x.k": 1}, {"y": 2}]),
            (["l.$[x].k"], [{"$or": [{"x.k": 1}, {"x.v": {"$exists": False}}]}]),
            (["n.$[x]", "n.$[y]"], [{"x": 1}, {"y": 2}]),
            (["n.$[x]", "n.$[y]"], [{"x": 1}, {"y": {"$lt": 3}}]),
            (["n.$[x]"], [{"x": 1}, {"y": 1}]),
            (["n.$[x]"], [{"x": 1}, {"x": 2}]),
            (["n.$[x]"], [{"x": 1, "y": 1}]),
            (["n.$[X]"], [{"X": 1}]),
            (["n.$[x]"], [{}]),
            (["n.$[x]"], [{"$expr": True}]),
        )
    ),
)

SCRIPTS["upserts"] = upserts(
    ({"b": 1, "a.x": 2, "c": {"$gt": 1}, "d": {"$eq": 3}}, {"$set": {"e": 1, "aa": 1}}),
    ({"a": 1, "_id": 5}, {"$inc": {"a": 1}, "$setOnInsert": {"b": 1}}),
    ({"$and": [{"a": 1}, {"b": {"$in": [2]}}], "r": Regex("x")}, {"$push": {"l": 1}}),
    ({"$or": [{"a": 1}], "l": {"$all": [1]}}, {"$set": {"z": 1}}),
    ({"$or": [{"a": 1}, {"b": 2}]}, {"$set": {"z": 1}}),
    ({"l": {"$all": [1, 2]}}, {"$set": {"z": 1}}),
    ({"a": 1, "a.b": 2}, {"$set": {"z": 1}}),
    ({"a": 1}, {"$set": {"a.b": 1}}),
    ({"_id": 1}, {"$set": {"_id": 2}}),
    ({"a": 1}, {"$setOnInsert": {"_id": 2}}),
    ({"a": 1}, {"$set": {"_id": [2]}}),
    ({"_id.x": 1}, {"$set": {"z": 1}}),
    ({"_id": 1, "a": 1}, {"b": 2}),
    ({"_id": 1}, {"_id": 2}),
    ({"_id.x": 1}, {"b": 2}),
    ({"a": 1}, {}),
    ({"a": 1, "_id": 3}, [{"$set": {"b": "$a"}}]),
    ({"l": 1}, {"$set": {"l.$": 2}}),
    ({"l": [1, 2]}, {"$inc": {"l.$[]": 2}}),
    ({"$expr": {"$eq": ["$a", 1]}}, {"$set": {"z": 1}}),
    ({"$where": "false", "a": None}, {"$unset": {"z": 1}}),
)

SCRIPTS["protected_fields"] = [
    insert({"_id": 1, "a": 1, "b": {"k": 1}}, {"_id": {"k": 2}, "a": 2}),
    *(update({"_id": 1}, {"$rename": {name: "_id"}}) for name in ("a", "b.k", "absent")),
    update({"a": 2}, {"$rename": {"a": "_id.k"}}),
    update({"a": 3}, {"$rename": {"a": "_id"}}, upsert=True),
    update({"a": 4, "_id": 4}, {"$rename": {"a": "_id"}}, upsert=True),
    update({"_id": 5}, {"$set": {"$x": 1}, "$setOnInsert": {"$y.a": 1}}, upsert=True),
    *(update({"_id": 5}, {"$set": {name: 2}}, upsert=True) for name in ("$x", "$y.a", "$z", "b")),
    update({"_id": 5}, {"$set": {"$x": 1}}),
    update({"_id": 5}, {"$rename": {"$x": "x"}}),
    *[update({"_id": 6}, {"a": 1, "$x": 1}, upsert=True)] * 2,
    aggregate({"$replaceWith": {"$literal": {"_id": 7, "$x": 1}}}, {"$limit": 1}, {"$merge": "c"}),
    find(),
]

JOINS = [
    {"$lookup": {"from": "v", "localField": "a", "foreignField": "a", "as": "found"}},
    {"$lookup": {"from": "c", "pipeline": [{"$unionWith": "v"}], "as": "found"}},
    {"$unionWith": "v"},
]
SCRIPTS["views_of_other_collations"] = [
    insert({"_id": 1, "a": "x"}),
    {"create": "v", "viewOn": "c", "collation": NO_CASE},
    {"create": "plain", "viewOn": "later"},
    *(aggregate(join, on=name) for join in JOINS for name in ("c", "v", "plain", "absent")),
    *(aggregate(join, collation=NO_CASE) for join in JOINS),
    {"create": "w", "viewOn": "v"},
    {"create": "w", "viewOn": "c", "pipeline": JOINS[:1]},
    {"create": "later", "viewOn": "c", "collation": NO_CASE},
    {"collMod": "plain", "viewOn": "v", "pipeline": []},
    {"create": "w", "viewOn": "v", "collation": NO_CASE},
    begin({"create": "c"}),
    begin({"create": "new"}),
    inside({"create": "new"}),
    begin({"create": "view", "viewOn": "c"}),
]

SCRIPTS["write_counts"] = [
    update({}, {"$set": {"a": 1}}),
    delete({}),
    COLLECTIONS,
    FIVE,
    update({}, {"$set": {"a": 1}}, multi=True),
    update({"_id": 0}, {"$set": {"a": 1.0}}),
    update({"_id": 0}, {"a": 1.0, "s": "a"}),
    update({"_id": 0}, {"_id": 0, "a": 1.0, "s": "a"}),
    update({"_id": 0}, {"a": 1.0, "_id": 0, "s": "a"}),
    update({"_id": 0}, [{"$set": {"a": 1.0}}]),
    update({"_id": 0}, [{"$unset": "_id"}]),
    update({}, {"a": 1}, multi=True),
    update({"s": "a"}, {"$set": {"t": 1}}, multi=True, collation=NO_CASE),
    update({}, {"$inc": {"a": 1}}, sort={"s": -1}),
    update({}, {"$inc": {"a": 1}}, sort={"s": -1}, multi=True),
    update({}, {"$inc": {"a": 1}}, hint="no"),
    update({"a": {"$bad": 1}}, {"$inc": {"a": 1}}),
    update({}, 1),
    update({}, {}, bogus=1),
    update({"_id": 3}, {"$set": {"a": "text"}}),
    update({}, {"$inc": {"a": 1}}, multi=True),
    find(),
    *(
        {
            "update": "c",
            "ordered": ordered,
            "updates": [
                {"q": {"_id": 10 + ordered}, "u": {"$set": {"a": 1}}, "upsert": True},
                {"q": {"_id": 3}, "u": {"$inc": {"a": 1}}},
                {"q": {}, "u": {"$bad": {}}},
                {"q": {"n": ordered}, "u": {"$set": {"a": 1}}, "upsert": True},
            ],
        }
        for ordered in (True, False)
    ),
    delete({"s": "b"}, 1, collation=NO_CASE),
    delete({}, 2),
    delete({"$bad": 1}),
    delete({"$expr": {"$eq": ["$_id", "$$v"]}}) | {"let": {"v": 1}},
    delete({"$where": "this._id == 0"}),
    {"delete": "c", "deletes": [{"q": {}}]},
    find(),
    modify(sort={"s": -1}, update={"$set": {"m": 1}}, fields={"s": 1, "_id": 0}),
    modify(query={"_id": 99}, update={"$set": {"m": 1}}),
    modify(query={"_id": 99}, update={"$set": {"m": 1}}, upsert=True),
    modify(query={"_id": 99}, remove=True, fields={"m": 0}),
    modify(query={"_id": 99}, remove=True),
    modify(remove=True, update={}),
    modify(remove=True, new=True),
    modify(remove=True, upsert=True),
    modify(update={}, fields={"a": 1, "b": 0}),
    modify(),
    *(
        {
            "bulkWrite": 1,
            "nsInfo": [{"ns": "DB.c"}, {"ns": "DB.d"}],
            "ops": [
                {"insert": 1, "document": {"_id": 1}},
                {"update": 1, "filter": {"_id": 2}, "updateMods": {"a": 1}, "upsert": True},
                {"insert": 1, "document": {"_id": 2}},
                {"update": 0, "filter": {}, "updateMods": {"$set": {"b": 1}}, "multi": True},
                {"delete": 1, "filter": {}, "multi": True},
            ],
            **options,
        }
        for options in ({"ordered": False}, {"errorsOnly": True})
    ),
]

SCRIPTS["changes_that_change_nothing"] = [
    insert({"_id": 1, "n": 1, "nan": float("nan"), "l": [None], "e": []}),
    *(
        update({}, change)
        for change in (
            *({"$unset": {path: 1}} for path in ("l.0", "l.1", "l.$[]", "no")),
            *(
                {"$push": {"l": {"$each": [], **more}}}
                for more in ({}, {"$sort": 1}, {"$slice": 1})
            ),
            {"$push": {"l": {"$each": [None], "$slice": 1}}},
            {"$push": {"e": {"$each": [1], "$slice": 0}}},
            *({name: {"n": 1}} for name in ("$set", "$mul", "$min", "$max", "$setOnInsert")),
            *({"$inc": {path: 0}} for path in ("n", "nan")),
            *({name: {"e": 1}} for name in ("$pop", "$pull")),
            {"$addToSet": {"l": None}},
            {"$bit": {"n": {"or": 1}}},
            {"$rename": {"no": "n"}},
            {"$set": {"nan": float("nan"), "l.0": None}},
        )
    ),
    {"update": "c", "updates": [{"q": {}, "u": {"$currentDate": {"at": True}}}] * 20},
]

SCRIPTS["reads"] = [
    find(),
    {"count": "c"},
    {"distinct": "c", "key": "a"},
    aggregate({"$count": "n"}),
    FIVE,
    find({"a": {"$gt": 0}}, sort={"a": -1, "_id": 1}, skip=1, limit=2),
    find(sort={"$natural": -1}),
    find(hint={"$natural": -1}, limit=1),
    find({"s": "b"}, collation=NO_CASE),
    find({"$expr": {"$eq": ["$a", "$$v"]}}, let={"v": 2}),
    *(find(**{name: -1}) for name in ("skip", "limit", "batchSize")),
    *(find(**{name: "x"}) for name in ("filter", "sort", "projection", "limit", "hint", "bogus")),
    find(limit=None),
    *(find(sort={"a": way}) for way in (0, 2, "asc", {"$meta": "textScore"})),
    *(find({"$where": js}) for js in ("this.a > 1", Code("function() { return obj.a == 0 }"))),
    find({"$or": [{"$where": "return this.a == 2"}, {"s": "a"}]}),
    *(find({"$where": js}) for js in ("this.no.no", "(", 1, Code("true", {"a": 1}))),
    find({"l": {"$elemMatch": {"$where": "true"}}}),
    aggregate({"$match": {"$where": "true"}}),
    find(batchSize=2),
    {"getMore": "CURSOR", "collection": "c", "batchSize": 1},
    {"getMore": "CURSOR", "collection": "other"},
    {"getMore": "CURSOR", "collection": "c"},
    {"getMore": "CURSOR", "collection": "c"},
    find(batchSize=2, singleBatch=True),
    find(batchSize=2, limit=2),
    find(batchSize=0),
    {"killCursors": "c", "cursors": ["CURSOR"]},
    {"killCursors": "c", "cursors": ["CURSOR"]},
    aggregate(cursor={"batchSize": 4}),
    {"getMore": "CURSOR", "collection": "c"},
    *({"count": "c", **o} for o in ({}, {"query": {"a": 1}}, {"skip": 4}, {"limit": -2})),
    {"count": "c", "skip": -1},
    {"distinct": "c", "key": "s", "query": {"a": {"$lt": 2}}},
    {"distinct": "c", "key": "s", "collation": NO_CASE},
    *({"distinct": "c", "key": key} for key in ("", "no", "a.", "$a", 1)),
    aggregate({"$match": {"s": "$$v"}}, {"$count": "n"}, let={"v": 1}, collation=NO_CASE),
    aggregate({"$limit": 1}, hint="no"),
    aggregate({"$limit": 1}, hint={"_id": 1}, allowDiskUse=True, comment="x", maxTimeMS=99999),
    aggregate({"$documents": [{"a": "$$v"}]}, on=1, let={"v": 1}),
    aggregate({"$documents": [{"_id": 1}]}, {"$merge": "d"}, on=1),
    aggregate({"$unionWith": "c"}, {"$count": "n"}, on="d"),
    aggregate({"$documents": []}),
    aggregate({"$match": {}}, on=1),
    aggregate(on=1),
    aggregate(on=2),
    {"aggregate": "c", "pipeline": []},
    {"aggregate": "c", "pipeline": {"$match": {}}, "cursor": {}},
    {"aggregate": "c", "cursor": {}},
    find(readConcern={"level": "majority"}),
    find(readConcern={"level": "bogus"}),
    find(maxTimeMS=-1),
]

SCRIPTS["projections"] = [
    insert({"_id": 1, **ITEMS, "z": 1}, {"_id": 2, "l": 1, "n": [[1, 2], 3]}),
    *(
        find(projection=projection)
        for projection in (
            *({"n": {"$slice": how}} for how in (2, -1, 0, [1, 1], [-2, 5], [1, 0], "a", [9, 1])),
            {"l.v": {"$slice": 1}},
            {"n": {"$slice": 1}, "z": 1},
            {"n": {"$slice": 1}, "z": 0},
            {"n": {"$slice": 1}, "_id": 0},
            {"n": {"$slice": 1}, "_id": 1},
            {"n": {"$slice": 1}, "n.a": 1},
            {"x": {"$slice": ["$n", 1]}},
            {"l": {"$elemMatch": {"k": 2}}},
            {"l": {"$elemMatch": {"k": 2}}, "z": 1, "x": "$z"},
            {"l": {"$elemMatch": {"k": 2}}, "z": 0},
            {"n": {"$elemMatch": {"$lt": 3}}, "_id": 0},
            {"l.v": {"$elemMatch": {"$gt": 1}}},
            {"l": {"$elemMatch": 1}},
            {"o": {"p": 1}, "l": {"k": True}},
            {"z": 1, "o": 0},
            {"o": 1, "o.p": 1},
            {"o": {}},
            {"_id": 0},
            {"_id": 1},
            {"x": "text", "y": [1, "$z"], "w": None},
            {"l.0": 1},
            {"": 1},
            {"$a": 1},
            {"l.$": 1},
        )
    ),
    *(
        find({"l.k": 2}, projection=projection)
        for projection in (
            *({name: 1} for name in ("l.$", "l.k.$", "l.$.k", "n.$", "o.$", "$")),
            {"l.$": 0},
            {"l.$": 1, "n.$": 1},
            {"l.$": 1, "z": 1, "n": {"$slice": 1}},
            {"l.$": 1, "z": 0},
            {"l.$": 1, "n": {"$elemMatch": {"$gt": 0}}},
        )
    ),
    modify(query={"l.k": 2}, update={"$set": {"z": 2}}, fields={"l.$": 1}),
    modify(query={"l.k": 2}, update={"$set": {"z": 3}}, fields={"l.$": 1}, new=True),
    modify(update={"$set": {"z": 4}}, fields={"l": {"$elemMatch": {"k": 1}}}, new=True),
]

NEAR = {"$near": {"$geometry": _point(2.1, 0)}}
SCRIPTS["near"] = [
    find({"g": NEAR}),
    insert(*({"_id": n, "g": _point(n, 0), "p": [n, 0]} for n in range(4)), {"_id": 9}),
    find({"g": NEAR}),
    index({"g": "2dsphere"}),
    index({"p": "2d"}, "flat"),
    INDEXES,
    find({"g": NEAR}, projection={"p": 1}),
    find({"g": NEAR, "_id": {"$ne": 3}}, skip=1, limit=1),
    find({"$and": [{"g": NEAR}]}, sort={"_id": 1}),
    find({"g": {"$nearSphere": NEAR["$near"] | {"$maxDistance": 130e3, "$minDistance": 20e3}}}),
    find({"g": NEAR | {"$maxDistance": 110e3}}),
    find({"g": {"$near": _point(0, 0), "$maxDistance": 120e3}}),
    find({"g": {"$nearSphere": [2.1, 0], "$maxDistance": 0.018}}),
    find({"p": {"$near": [0.9, 0], "$maxDistance": 1}}),
    find({"p": {"$nearSphere": [0.9, 0]}}),
    find({"g": {"$near": [0.9, 0]}}),
    find({"p": NEAR}),
    find({"p": {"$near": [0, 0], "$maxDistance": -1}}),
    find({"p": {"$near": [0, 0], "$gt": 1}}),
    find({"p": {"$near": 1}}),
    find({"p": {"$near": [0, 0]}, "g": NEAR}),
    find({"$or": [{"g": NEAR}, {"a": 1}]}),
    {"count": "c", "query": {"g": NEAR}},
    {"distinct": "c", "key": "_id", "query": {"g": NEAR}},
    aggregate({"$match": {"g": NEAR}}),
    modify(query={"g": NEAR}, update={"$set": {"a": 1}}, new=True),
    update({"g": NEAR}, {"$set": {"b": 1}}),
    delete({"g": NEAR}, 1),
    insert(
        *({"g": place} for place in (_point(200, 0), "x", {"type": "Point"}, None, [], [1, 2])),
        *({"g": place} for place in ([_point(1, 1), _point(2, 2)], {}, [1], [None], [500, 0])),
        *({"g": place} for place in ([[1, 1], [2, 2]], [_point(1, 1)], {"x": 1, "y": 2})),
        ordered=False,
    ),
    find(),
    index({"many.at": "2dsphere"}, "many"),
    insert({"many": [{"at": _point(1, 1)}, {"at": [2, 2]}, {}]}),
]

SCRIPTS["unique_indexes"] = [
    index({"a": 1}, unique=True),
    insert({"a": 1}, {"a": 1.0}, {}, {"a": None}, {"a": [2, 2, 3]}, {"a": 3}, ordered=False),
    insert({"a": []}, {"a": []}, {"a": [[2]]}, {"a": {"b": "x"}}, {"a": {"b": "x"}}, ordered=False),
    update({"a": 1}, {"$set": {"a": 2}}),
    update({"a": 2}, {"$pull": {"a": 3}}),
    update({"b": 1}, {"$set": {"a": 1}}, upsert=True),
    modify(query={"a": 1}, update={"a": 2}),
    *(find({"a": value}, projection={"_id": 0}) for value in (1, 2, [2], None, {"$in": [3, 1]})),
    {"drop": "c"},
    index({"a": 1, "b.c": -1}, unique=True, sparse=True),
    insert({}, {}, {"a": 1}, {"a": 1, "b": {}}, {"a": 1, "b": [{"c": 1}, {"c": 2}]}, ordered=False),
    insert({"a": 1, "b": {"c": 2}}, {"a": [1], "b": [{"c": 1}]}, {"a": None}, ordered=False),
    {"count": "c", "hint": "i"},
    {"drop": "c"},
    index({"l.k": 1}, unique=True, sparse=True),
    insert(*({"l": [{}, {"k": k}]} for k in (1, 2, None, None, [], [], [2, 1])), ordered=False),
    {"drop": "c"},
    index({"e": 1}, unique=True, partialFilterExpression={"on": True}, collation=NO_CASE),
    insert({"e": "a"}, {"e": "a"}, {"e": "a", "on": True}, {"e": "b", "on": True}),
    {"count": "c", "query": {"e": "A"}, "collation": NO_CASE},
    {"count": "c", "query": {"e": "A", "on": True}, "collation": NO_CASE},
    {"count": "c", "query": {"e": "A", "on": True}},
    INDEXES,
    index({"e": 1}, "j", unique=True),
    index({"a": 1, "b": 1}, "pair"),
    insert({"a": [1], "b": [1]}),
    index({"h": "hashed"}, "hash"),
    insert({"h": [1]}),
    INDEXES,
]

SCRIPTS["index_catalog"] = [
    INDEXES,
    {"dropIndexes": "c", "index": "*"},
    index({"_id": 1}, "_id_"),
    index({"a": 1}),
    index({"a": 1}, background=True),
    index({"a": 1}, unique=False, sparse=False),
    index({"a": 1}, "other"),
    index({"b": 1}),
    index({"a": 1}, unique=True),
    index({"a": 1}, expireAfterSeconds=5),
    index({"t": 1}, "ttl", expireAfterSeconds=5, background=True, unique=False),
    index({"t": "text", "u": "text"}, "words", weights={"u": 5}),
    index({"t": "text", "u": "text"}, "words", weights={"u": 5}),
    index({"v": "text"}, "more"),
    index({"$**": 1}, "wild"),
    index({"w": 1}, "flags", sparse=True, unique=True, hidden=True),
    INDEXES,
    find(hint="flags"),
    *(index(key, "bad") for key in ({}, {"a": 0}, {"a": "up"}, {"$a": 1}, {"a..b": 1}, {"": 1})),
    index({"_id": 1}, "_id_", unique=True),
    index({"_id": -1}, "down"),
    index({"x": 1}, "bad", bogus=1),
    index({"x": 1}, "bad", partialFilterExpression={"a": {"$ne": 1}}),
    index({"x": 1}, "bad", partialFilterExpression={"a": 1}, sparse=True),
    index({"x": 1, "y": 1}, "bad", expireAfterSeconds=1),
    index({"x": 1}, "bad", expireAfterSeconds=-1),
    index({"x": 1}, "bad", unique="yes"),
    {"createIndexes": "c", "indexes": []},
    {"createIndexes": "c", "indexes": [{"key": {"a": 1}}]},
    {"collMod": "c", "index": {"name": "ttl", "expireAfterSeconds": 9}},
    {"collMod": "c", "index": {"keyPattern": {"w": 1}, "hidden": False}},
    *({"dropIndexes": "c", "index": i} for i in ("no", {"no": 1}, "_id_", {"a": 1}, ["words"], 1)),
    INDEXES,
    {"dropIndexes": "c", "index": "*"},
    INDEXES,
]

SCRIPTS["collections"] = [
    {"create": "c"},
    {"create": "c"},
    {"create": "c", "validator": {"a": 1}},
    {"create": "x", "bogus": 1},
    {"create": "d", "collation": NO_CASE},
    insert({"_id": "a", "s": "x"}, to="d"),
    find({"s": "X", "_id": "A"}, "d"),
    find({"s": "X"}, "d", collation={"locale": "simple"}),
    {"listCollections": 1},
    {"listCollections": 1, "nameOnly": True, "filter": {"name": Regex("^d")}},
    {"listCollections": 1, "nameOnly": True, "filter": {"options.collation.locale": "en"}},
    *({"renameCollection": f"DB.{a}", "to": f"DB.{b}"} for a, b in ("dc", "dd", "xy", "de")),
    {"renameCollection": "DB.e", "to": "DB.c", "dropTarget": True},
    {"renameCollection": "DB.c", "to": "nodot"},
    INDEXES,
    find(),
    {"drop": "c"},
    {"drop": "c"},
    {"collMod": "c"},
    {"create": "c", "capped": True, "size": 1000, "max": 3},
    COLLECTIONS,
    FIVE,
    find(),
    insert({"_id": 7, "s": "x" * 950}),
    find(projection={"s": 0}),
    begin(insert({})),
    aggregate({"$out": "c"}),
    {"create": "x", "capped": True},
    {"create": "x", "size": 1000},
    {"create": "x", "capped": False},
    {"dropDatabase": 1},
    {"listCollections": 1},
]

VIEW = {"create": "v", "viewOn": "c", "pipeline": [{"$match": {"a": 1}}, {"$unset": "a"}]}
SCRIPTS["views"] = [
    VIEW,
    VIEW,
    FIVE,
    {"create": "w", "viewOn": "v"},
    {"listCollections": 1, "filter": {"type": "view"}},
    find({"_id": {"$gt": 1}}, "w"),
    {"count": "v"},
    {"distinct": "v", "key": "s", "query": {"_id": 1}},
    aggregate({"$lookup": {"from": "v", "localField": "s", "foreignField": "s", "as": "v"}}),
    find({}, "v", collation=NO_CASE),
    insert({}, to="v"),
    update({}, {}, "v"),
    delete({}, on="v"),
    index({"a": 1}, on="v"),
    {"listIndexes": "v"},
    aggregate({"$out": "v"}),
    {"renameCollection": "DB.v", "to": "DB.x"},
    {"collMod": "v", "viewOn": "w", "pipeline": []},
    {"collMod": "v", "viewOn": "c", "pipeline": [{"$count": "n"}]},
    find({}, "w"),
    {"create": "x", "viewOn": "c", "pipeline": [{"$out": "y"}]},
    {"create": "x", "pipeline": []},
    {"drop": "v"},
]

SCHEMA = {
    "title": "A thing",
    "bsonType": "object",
    "required": ["n", "_id"],
    "additionalProperties": False,
    "properties": {
        "_id": {},
        "n": {"bsonType": ["int", "long"], "minimum": 3, "maximum": 9, "description": "a count"},
        "s": {"type": "string", "enum": ["x"], "pattern": "^x", "minLength": 1, "maxLength": 1},
        "l": {"items": {"bsonType": "string"}, "minItems": 1, "maxItems": 2, "uniqueItems": True},
        "o": {"required": ["p"], "properties": {"q": {"multipleOf": 2}}, "maxProperties": 1},
        "x": {"minimum": 1, "exclusiveMinimum": True, "not": {"enum": [5]}},
        "y": {"anyOf": [{"type": "null"}, {"minLength": 2}], "allOf": [{}, {"maxLength": 0}]},
        "z": {"oneOf": [{"minimum": 1}, {"minimum": 2}]},
    },
}
SCRIPTS["validators"] = [
    {"create": "c", "validator": {"$jsonSchema": SCHEMA}},
    COLLECTIONS,
    insert({"_id": 1, "n": 3}),
    *(
        insert({"_id": 2, "n": 3, **fields})
        for fields in (
            *({"n": 1.5}, {"n": 10, "extra": 1}, {"s": "abc"}, {"s": ""}, {"s": 1}),
            *({"l": ["a", 1, 1]}, {"l": []}, {"o": {"q": 1, "r": 1}}, {"x": 1}, {"x": 5}),
            *({"y": "a"}, {"z": 0}, {"z": 3}),
        )
    ),
    insert({"_id": 2}, bypassDocumentValidation=True),
    update({"_id": 1}, {"$unset": {"n": 1}}),
    update({"_id": 2}, {"$set": {"s": "x"}}),
    modify(query={"_id": 3}, update={}, upsert=True),
    aggregate({"$documents": [{"_id": 4}]}, {"$merge": "c"}, on=1),
    aggregate({"$documents": [{"_id": 4}]}, {"$merge": "c"}, on=1, bypassDocumentValidation=True),
    {"collMod": "c", "validationLevel": "moderate"},
    update({"_id": 2}, {"$set": {"s": "x"}}),
    {"collMod": "c", "validationAction": "warn"},
    insert({"_id": 5}),
    {"collMod": "c", "validator": {}, "validationAction": "error"},
    COLLECTIONS,
    find(),
    {"collMod": "c", "validator": {"a": {"$gt": 1}, "b": {"$type": "string"}}},
    insert({"_id": 6, "a": 2, "b": "x"}),
    *({"create": "x", "validator": v} for v in ({"$bad": 1}, {"$where": "1"}, {"a": NEAR}, 1)),
    {"create": "x", "validator": {"$jsonSchema": {"type": "integer"}}},
    {"create": "x", "validationLevel": "bogus"},
]

JOB = {
    "mapReduce": "c",
    "map": Code("function() { emit(this.a, k) }"),
    "reduce": "function(key, values) { return Array.sum(values) }",
    "scope": {"k": 2},
    "query": {"a": 1},
}
SCRIPTS["map_reduce"] = [
    JOB | {"out": {"inline": 1}},
    FIVE,
    JOB | {"out": {"inline": 1}, "finalize": "function(key, n) { return -n }", "limit": 1},
    JOB | {"out": {"inline": 1}, "query": {"$where": "this.a == 2"}},
    JOB | {"out": {"inline": 1}, "map": Code("function() { emit(1, j) }", {"j": 1})},
    JOB | {"out": "d"},
    JOB | {"out": {"reduce": "d"}, "sort": {"_id": 1}},
    find({}, "d"),
    JOB,
    JOB | {"out": "d", "map": "function() { throw 1 }"},
    JOB | {"out": "d", "bogus": 1},
]

SET = {"$set": {"t": datetime(2020, 1, 1)}}
SCRIPTS["transactions"] = [
    FIVE,
    index({"s": 1}, unique=True),
    # Neither side sees the other's writes.
    begin(insert({"_id": 5, "s": "d"})),
    inside(update({"_id": 0}, SET)),
    inside(delete({"_id": 1})),
    update({"_id": 2}, {"$set": {"s": "moved"}}),
    insert({"_id": 6, "s": "e"}),
    *(run(find(sort={"_id": 1})) for run in (inside, dict)),
    *(run(find({"s": "b"})) for run in (inside, dict)),
    inside(aggregate({"$lookup": {"from": "c", "pipeline": [{"$count": "n"}], "as": "all"}})),
    inside({"distinct": "c", "key": "s"}),
    insert({"s": "d"}, maxTimeMS=50),
    inside(COMMIT),
    inside(COMMIT),
    inside(ABORT),
    inside(find()),
    find(sort={"_id": 1}),
    # An abort, and errors, which abort.
    begin(delete({})),
    inside(ABORT),
    inside(ABORT),
    inside(COMMIT),
    begin(insert({"_id": 7}, {"_id": 0}, {"_id": 8, "s": 8}, ordered=False)),
    inside(find()),
    begin(find({"$bad": 1})),
    inside(COMMIT),
    begin(find({"_id": 0})),
    inside({"count": "c"}),
    inside(find({"_id": 0})),
    inside(aggregate({"$out": "d"})),
    inside(COMMIT),
    *(begin(command) for command in ({"drop": "c"}, INDEXES, index({"z": 1}, "z"))),
    begin(aggregate({"$unionWith": "c"})),
    begin(index({"s": 1}, unique=True)),
    inside(insert({}, writeConcern={"w": 1})),
    begin(find({"_id": 0}, readConcern={"level": "snapshot"})),
    inside(find({"_id": 0}, readConcern={"level": "snapshot"})),
    begin(find({"_id": 0}, readConcern={"level": "linearizable"})),
    # Conflicts.
    begin(update({"_id": 3}, SET)),
    begin(update({"_id": 3}, SET), "other"),
    inside(COMMIT, "other"),
    update({"_id": 4}, SET),
    inside(delete({"_id": 4})),
    begin(delete({"_id": 3})),
    begin(insert({"_id": 3, "s": "again"}), "other"),
    insert({"_id": 3, "s": "again"}),
    begin(insert({"_id": 20, "s": "same"})),
    begin(insert({"_id": 21, "s": "same"}), "other"),
    inside(COMMIT),
    # New collections, and cursors.
    begin(insert({"_id": 1}, to="new")),
    inside(index({"a": 1}, on="made", unique=True)),
    {"listCollections": 1, "nameOnly": True},
    inside(find(batchSize=1, sort={"_id": 1})),
    inside({"getMore": "CURSOR", "collection": "c", "batchSize": 1}),
    inside(COMMIT),
    {"listIndexes": "made"},
    find({}, "new"),
    find(sort={"_id": 1}),
    COMMIT,
]

MORE = {"getMore": "CURSOR", "collection": "c", "batchSize": 1}
SCRIPTS["cursors_and_transactions"] = [
    FIVE,
    begin(insert({"_id": 5}, {"_id": 6}, {"_id": 7})),
    inside(find({"_id": {"$gte": 5}}, batchSize=1)),
    inside(ABORT),
    MORE | {"$after": "s"},
    begin(find({"_id": 0})),
    inside(MORE),
    begin(aggregate(cursor={"batchSize": 1})),
    inside(COMMIT),
    MORE | {"$after": "s"},
    find(batchSize=1) | {"$after": "s"},
    begin(find({"_id": 0})),
    inside(MORE),
]

SCRIPTS["compound_look_ups"] = [
    index({"t": 1, "p.k": 1}, unique=True),
    index({"l.x": 1, "l.y": 1}, "same_array", unique=True, sparse=True),
    *(index({"_id": 1}, background=way) for way in (True, False)),
    insert(
        {"_id": 0, "t": 1, "p": {"k": 1}, "l": [{"x": 1, "y": 2}, {"x": 3, "y": 4}]},
        {"_id": 1, "t": [2, 3], "p": {"k": 1}},
        {"_id": 2, "t": 1, "p": [{"k": 2}, {"k": [3, 4]}]},
    ),
    *(find({"t": t, "p.k": k}) for t, k in ((1, 1), (3, 1), (1, 4), (2, 2))),
    find({"t": {"$in": [1, 2]}, "p.k": {"$in": [1, 3]}}, sort={"_id": 1}),
    find({"l.x": 1, "l.y": 4}),
]

CAT, SCORE = {"$text": {"$search": "cats"}}, {"s": {"$meta": "textScore"}}
BY_ID = {"sort": {"_id": 1}}

SCRIPTS["text_search"] = [
    find(CAT),
    insert(*({"_id": n, "k": n, "t": t} for n, t in enumerate(["cat", "dog cat", "dog", "bird"]))),
    find(CAT),
    index({"t": "text"}),
    index({"k": 1}, "k"),
    *(find(CAT, **BY_ID, projection=p) for p in (SCORE, SCORE | {"k": 1}, SCORE | {"k": 0})),
    find(CAT, sort=SCORE, limit=1, skip=1),
    find(CAT | {"$where": "this.k == 1"}),
    find({"$or": [CAT, {"k": 3}]}, projection=SCORE, **BY_ID),
    *(find(CAT, **how) for how in ({"hint": "k"}, {"sort": {"$natural": 1}})),
    aggregate({"$match": CAT}, hint="k"),
    find(CAT | {"at": {"$near": [0, 0]}}),
    {"count": "c", "query": CAT},
    {"distinct": "c", "key": "k", "query": CAT},
    modify(query=CAT, sort=SCORE, update={"$set": {"t": "cat cat"}}, fields=SCORE, new=True),
    update({"$or": [CAT, {"k": 3}]}, [{"$set": SCORE}], multi=True),
    update({"$text": {"$search": "dog -cat"}}, {"$set": {"t": "a cat"}}, multi=True),
    update({"$text": {"$search": "fish"}, "_id": 4}, {"$set": {"t": "cat fish"}}, upsert=True),
    find(CAT, projection=SCORE, **BY_ID),
    begin(insert({"_id": 5, "t": "cats and cats"})),
    inside(delete({"$text": {"$search": "fish"}})),
    inside(find(CAT, projection=SCORE, **BY_ID)),
    find(CAT, **BY_ID),
    inside(COMMIT),
    modify(query={"$text": {"$search": "dog"}}, remove=True, fields=SCORE),
    insert(*({"_id": 6, "language": name} for name in ("xx", 1, None, "FR")), ordered=False),
    update({"_id": 0}, {"$set": {"language": "klingon"}}),
    aggregate({"$out": "c"}),
    find(CAT, projection=SCORE, **BY_ID),
    *(
        command
        for hidden in (True, False)
        for command in ({"collMod": "c", "index": {"name": "i", "hidden": hidden}}, delete(CAT))
    ),
    {"dropIndexes": "c", "index": "i"},
    find(CAT),
    index({"k": 1, "t": "text", "z": -1}),
    insert(
        {"_id": 7, "k": [1]}, {"_id": 8, "z": [1]}, {"_id": 9, "k": 1, "t": "cat"}, ordered=False
    ),
    *(find(CAT | beside) for beside in ({}, {"k": 1}, {"k": {"$gt": 0}})),
    {"create": "checked", "validator": CAT},
    index({"z": 1}, "partial", partialFilterExpression=CAT),
    *(
        index(key, on="other", **options)
        for key, options in [
            *(({"t": "text"}, {"weights": w}) for w in ({"t": 0}, {"t": "1"}, {"$a": 2}, "t", 5)),
            *(({"t": "text"}, {"default_language": name}) for name in ("xx", "", 1)),
            *(({"t": "text"}, {"language_override": name}) for name in ("a.b", "")),
            *(
                ({"t": "text"}, option)
                for option in ({"textIndexVersion": 4}, {"collation": NO_CASE})
            ),
            *(({"t": "text", "k": way, "u": "text"}, {}) for way in (1, 2, "2dsphere")),
            ({"_fts": "text", "_ftsx": 1}, {}),
            ({"t": "text"}, {"weights": "$**", "default_language": "FR"}),
        ]
    ),
    {"listIndexes": "other"},
]

SCRIPTS = {name: list(commands) for name, commands in SCRIPTS.items()}
