"""More scripts: those about the server itself, and about special kinds of collection."""

from datetime import datetime

from bson import Timestamp

from tests.testing.scripts import (
    COLLECTIONS,
    COMMIT,
    FIVE,
    INDEXES,
    aggregate,
    begin,
    delete,
    find,
    index,
    insert,
    inside,
    modify,
    update,
)

MORE = {"getMore": "CURSOR", "collection": "c"}
LATER = Timestamp(2**32 - 2, 1)
NOON = datetime(2024, 1, 1, 12)
BY_ID = {"key": {"_id": 1}, "unique": True}
SERIES = {"timeField": "t", "metaField": "m"}
# The server gives the fields of a measurement in no fixed order.
MEASUREMENTS = aggregate({"$sort": {"v": 1}}, {"$replaceWith": {"all": ["$_id", "$t", "$m", "$v"]}})


def watch(*stages, on="c", **options):
    return aggregate({"$changeStream": options}, *stages, on=on)


SCRIPTS = {}

SCRIPTS["ends_of_cursors"] = [
    find(batchSize=0),
    FIVE,
    *(
        command
        for first in (
            find(batchSize=5),
            find(batchSize=5, sort={"a": 1, "_id": 1}, limit=5),
            aggregate({"$limit": 5}, cursor={"batchSize": 5}),
        )
        for command in (first, MORE)
    ),
    find(batchSize=5, limit=5),
    find({"_id": 1}, batchSize=1),
    find(batchSize=2, limit=4),
    MORE | {"maxTimeMS": 5},
    MORE | {"$after": "another"},
    MORE | {"batchSize": 2},
    INDEXES | {"cursor": {"batchSize": 1}},
]

SCRIPTS["concerns_and_time_limits"] = [
    *(insert({"_id": n}, writeConcern={"w": w}) for n, w in enumerate([2, 50, 51, -1, "x", True])),
    insert({"_id": 9}, writeConcern={"w": "majority", "j": True, "wtimeout": 9000}),
    insert({}, writeConcern={"j": True, "fsync": True}),
    insert({}, writeConcern={"x": 1}),
    find(writeConcern={"w": 1}),
    aggregate(writeConcern={"w": 2}),
    aggregate({"$out": "d"}, writeConcern={"w": 2}),
    aggregate({"$out": "d"}, readConcern={"level": "linearizable"}),
    {"drop": "d", "writeConcern": {"w": 2}},
    *(
        command | {"readConcern": {"level": level}}
        for level in ("majority", "snapshot", "best")
        for command in (find(), {"count": "c"}, {"distinct": "c", "key": "_id"}, delete({"a": 1}))
    ),
    find(readConcern={"afterClusterTime": LATER}),
    find(readConcern={"atClusterTime": Timestamp(2, 1)}),
    find(readConcern={"level": "snapshot", "atClusterTime": Timestamp(2, 1)}),
    *(find(maxTimeMS=limit) for limit in (-1, "1", 2**40, 1.5, 60_000)),
    find({"$where": "sleep(60) || true"}, maxTimeMS=100),
    update({"$where": "function () { while (true) {} }"}, {"$set": {"a": 1}}) | {"maxTimeMS": 100},
    find({"$where": "sleep(1) || true"}),
    begin(insert({"_id": 10})),
    inside(COMMIT | {"writeConcern": {"w": 2}}),
    *(index({"a": 1}) | {"commitQuorum": quorum} for quorum in (2, 51, "x", True, "majority")),
    {"distinct": "c", "key": "_id", "apiVersion": "1", "apiStrict": True},
    find(apiVersion="1", apiStrict=True),
    find(apiVersion="2"),
]

SCRIPTS["strict_clients"] = [
    FIVE,
    index({"s": "text"}),
    *(
        command | {"apiVersion": "1", "apiStrict": True}
        for command in (
            *(find(**{name: False}) for name in ("tailable", "returnKey", "singleBatch")),
            find({"$text": {"$search": "b"}}),
            find(sort={"a": {"$meta": "textScore"}}),
            {"explain": find(min={})},
            insert({"$meta": "textScore"}),
            index({"s": "text"}, on="d"),
            {"create": "d", "capped": True, "size": 4096},
            {"collMod": "c", "changeStreamPreAndPostImages": {"enabled": True}},
            aggregate({"$unionWith": {"coll": "c", "pipeline": [{"$indexStats": {}}]}}),
            aggregate({"$limit": 1}, {"$set": {"a": {"$literal": {"$indexStats": {}}}}}),
            *(aggregate({"$collStats": {part: {}}}) for part in ("count", "storageStats")),
            watch(showExpandedEvents=False),
        )
    ),
]

SCRIPTS["refused_in_transactions"] = [
    FIVE,
    begin(insert({}, to="system.js")),
    begin(find(on="system.profile")),
    begin(aggregate({"$collStats": {}})),
    begin({"create": "d", "readConcern": {"level": "snapshot"}}),
    begin(index({"a": 1}, on="d") | {"readConcern": {"level": "majority"}}),
    begin({"create": "d", "readConcern": {"level": "local"}}),
]

SCRIPTS["tailable_cursors"] = [
    find(tailable=True),
    insert({"_id": 0}, to="d"),
    find(on="d", tailable=True),
    {"create": "c", "capped": True, "size": 4096, "max": 3},
    find(tailable=True),
    insert({"_id": 1, "a": 1}, {"_id": 2}),
    find(awaitData=True),
    find(tailable=True, sort={"a": 1}),
    find(tailable=True, singleBatch=True),
    find({"a": 1}, projection={"a": 0}, tailable=True, awaitData=True),
    MORE | {"maxTimeMS": 1},
    insert({"_id": 3, "a": 1}, {"_id": 4}),
    MORE,
    insert(*({"_id": n} for n in range(5, 9))),
    MORE,
    MORE,
    find(tailable=True, skip=1),
    MORE,
    {"collMod": "c", "cappedMax": 2},
    insert({"_id": 9}),
    MORE,
    find(),
    {"collMod": "d", "cappedMax": 2},
]

SCRIPTS["refused_change_streams"] = [
    watch(fullDocument="always"),
    watch(x=1),
    *(watch(resumeAfter=token) for token in ({}, {"_data": "zz"}, {"_data": "00"}, 1)),
    watch(startAtOperationTime=1),
    watch(allChangesForCluster=True),
    watch(on="system.js"),
    watch({"$limit": 1}),
    watch({"$bogus": 1}),
    watch({"$changeStreamSplitLargeEvent": {}}, {"$match": {}}),
    aggregate({"$changeStream": 1}),
    begin(watch()),
    watch() | {"readConcern": {"level": "local"}},
    {"create": "v", "viewOn": "c"},
    watch(on="v"),
]

SCRIPTS["time_series"] = [
    *(
        {"create": "c", "timeseries": {"timeField": "t"} | more}
        for more in (
            *({"metaField": "t"}, {"metaField": "_id"}, {"timeField": "a.b"}, {"timeField": 1}),
            *({"granularity": "days"}, {"bucketMaxSpanSeconds": 5}, {"x": 1}),
        )
    ),
    {"create": "c", "timeseries": SERIES, "capped": True, "size": 1},
    {"create": "c", "timeseries": SERIES, "validator": {"a": 1}},
    {"create": "c", "expireAfterSeconds": 5},
    {"create": "c", "timeseries": SERIES, "expireAfterSeconds": 10**9},
    COLLECTIONS,
    INDEXES,
    insert(
        *({"v": v, "_id": 1, "t": NOON, "m": {"z": v % 2, "a": 1}} for v in range(4)),
        *({"t": 1}, {}, {"_id": 2, "t": NOON, "v": 5}),
        ordered=False,
    ),
    MEASUREMENTS,
    {"count": "c", "query": {"_id": 1}},
    update({"m.z": 1}, {"$set": {"m.b": 2}}, multi=True),
    update({}, {"$set": {"v": 2}}, multi=True),
    update({"v": 1}, {"$set": {"m": 2}}, multi=True),
    update({}, {"$set": {"m": 2}}),
    update({}, [{"$set": {"m": 2}}], multi=True),
    update({}, {"$set": {"m": 2}}, multi=True, upsert=True),
    modify(update={"$set": {"m": 1}}),
    delete({"v": 2}, limit=1),
    *(index({"v": 1}, **more) for more in ({"unique": True}, {"sparse": True}, {})),
    index({"t": 1}, "t", expireAfterSeconds=1),
    {"renameCollection": "DB.c", "to": "DB.d"},
    watch(),
    aggregate({"$merge": "c"}),
    {"collMod": "c", "expireAfterSeconds": "off", "timeseries": {"granularity": "hours"}},
    {"collMod": "c", "timeseries": {"granularity": "minutes"}},
    COLLECTIONS,
    MEASUREMENTS,
    aggregate({"$match": {"v": {"$gt": 0}}}, {"$out": "c"}),
    MEASUREMENTS,
    {"create": "plain"},
    *(
        aggregate({"$out": {"db": "DB", "coll": name, "timeseries": options}})
        for name, options in [
            *[("d", SERIES)] * 2,
            ("d", {"timeField": "t"}),
            ("plain", SERIES),
            ("e", {"timeField": "v"}),
            ("e", {}),
        ]
    ),
    MEASUREMENTS | {"aggregate": "d"},
    {"listIndexes": "d"},
]

SCRIPTS["clustered_collections"] = [
    {"create": "c", "clusteredIndex": BY_ID | {"key": {"a": 1}}},
    {"create": "c", "clusteredIndex": BY_ID | {"unique": False}},
    {"create": "c", "clusteredIndex": {"key": {"_id": 1}}},
    {"create": "c", "clusteredIndex": BY_ID, "capped": True, "size": 1},
    {"create": "c", "clusteredIndex": BY_ID | {"name": "own"}},
    COLLECTIONS,
    INDEXES,
    insert(*({"_id": key, "a": 1} for key in (3, "x", 1, 2.5))),
    find(),
    find({"a": 1}, limit=2, sort={"$natural": -1}),
    delete({"a": 1}, limit=1),
    begin(insert({"_id": 0})),
    inside(find()),
    inside(COMMIT),
    aggregate({"$group": {"_id": None, "all": {"$push": "$_id"}}}),
    {"drop": "c"},
    {"create": "c", "idIndex": {"key": {"a": 1}, "name": "_id_"}},
    {"create": "c", "idIndex": {"key": {"_id": 1}, "name": "_id_", "v": 2}},
]

SCRIPTS["reports"] = [
    aggregate({"$collStats": {"count": {}}}),
    {"validate": "c"},
    FIVE,
    aggregate({"$collStats": {"count": {}}}),
    aggregate(
        {"$collStats": {"storageStats": {"scale": 2}}},
        {"$replaceWith": "$storageStats"},
        {"$project": dict.fromkeys(["size", "count", "avgObjSize", "nindexes", "scaleFactor"], 1)},
    ),
    aggregate({"$collStats": {"x": {}}}),
    aggregate({"$listLocalSessions": {}}),
    aggregate({"$listLocalSessions": {}}, {"$limit": 1}, {"$count": "n"}, on=1),
    {"dbStats": 1, "scale": 0},
    {"validate": "c", "background": True, "full": True},
    {"compact": "d", "force": True},
    {"planCacheClear": "c"},
    {"profile": 2},
    insert({"_id": 5}, {"_id": 6}),
    find({"a": 1}, batchSize=1),
    MORE,
    update({"a": 0}, {"$set": {"b": 1}}, multi=True),
    delete({"a": 2}),
    {"count": "c"},
    {"drop": "system.profile"},
    {"profile": 0},
    {"profile": -1},
    aggregate(
        {
            "$project": dict.fromkeys(
                ["op", "ns", "nreturned", "ninserted", "ndeleted", "errCode"], 1
            )
        },
        {"$unset": "_id"},
        on="system.profile",
    ),
]

SCRIPTS["users"] = [
    {"createUser": "u", "pwd": "p", "roles": ["read"], "customData": {"a": 1}},
    {"createUser": "u", "pwd": "p", "roles": []},
    *({"createUser": "v", "pwd": "p", "roles": [role]} for role in ("reed", "root")),
    {"createUser": "v", "roles": []},
    {"createUser": "v", "pwd": "p"},
    {"createUser": "v", "pwd": "p", "roles": [], "digestPassword": False},
    {"createUser": "v", "pwd": "p", "roles": [], "mechanisms": ["SCRAM-SHA-1"]},
    {"updateUser": "u", "roles": [{"role": "root", "db": "admin"}]},
    {"updateUser": "u"},
    {"updateUser": "w", "pwd": "p"},
    {"grantRolesToUser": "v", "roles": ["read", "dbAdmin"]},
    {"revokeRolesFromUser": "v", "roles": ["read"]},
    *({"usersInfo": which} for which in (1, "u", ["v", "w"])),
    *({"dropUser": name} for name in "uw"),
    {"dropAllUsersFromDatabase": 1},
]
