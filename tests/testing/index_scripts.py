"""Scripts in which an index decides the order of documents, or which of them is first."""

from bson import Regex

from tests.testing.scripts import (
    COMMIT,
    NO_CASE,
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

ROWS = [
    {"_id": 7 * n % 12, "a": n % 3, "b": n % 4, "s": "dBcA"[n % 4] + str(n), "tags": [n % 5, 9 - n]}
    for n in range(12)
]
COUNT = {"$group": {"_id": 1, "n": {"$sum": 1}}}
SCRIPTS = {}

SCRIPTS["index_order"] = [
    index({"a": 1, "b": -1}, "ab"),
    index({"tags": 1}, "tags"),
    index({"s": 1}, "s", collation=NO_CASE),
    insert(*ROWS),
    find({"_id": {"$in": [4, 3, 2, 1]}}, limit=2),
    find({"_id": {"$gt": 5}}),
    find({"a": {"$gte": 1}}, skip=1, limit=5),
    find({"a": {"$ne": 1}, "b": {"$in": [0, 3]}}),
    find({"a": 1}, sort={"b": 1}),
    find(sort={"a": -1}),
    find({"$or": [{"a": 2}, {"_id": {"$lt": 3}}]}),
    find({"$expr": {"$gt": ["$a", 0]}}),
    find({"tags": {"$gt": 3}}),
    find({"tags": {"$elemMatch": {"$gt": 1, "$lt": 4}}}),
    find(sort={"tags": -1}),
    find({"s": {"$lt": "c"}}),
    find({"s": {"$lt": "c"}}, collation=NO_CASE),
    find({"s": Regex("1")}),
    aggregate({"$match": {"a": {"$gt": 0}}}, {"$group": {"_id": None, "all": {"$push": "$_id"}}}),
    aggregate({"$sort": {"a": -1}}, {"$limit": 5}, {"$project": {"b": 1}}),
    aggregate({"$limit": 3}, hint="ab"),
    aggregate(
        {"$limit": 1},
        {"$lookup": {"from": "c", "localField": "a", "foreignField": "a", "as": "same"}},
    ),
    update({"a": {"$gt": 0}}, {"$set": {"first": True}}),
    update({"a": {"$gte": 0}}, {"$inc": {"a": 1}}, multi=True),
    modify(query={"tags": {"$lt": 2}}, remove=True),
    begin(delete({"a": {"$gt": 1}}, limit=1)),
    inside(insert({"_id": 20, "a": 2, "b": 9}, {"_id": -1, "a": 0})),
    update({"_id": 0}, {"$set": {"a": 2}}),
    inside(find({"a": {"$lte": 2}})),
    inside(find({"_id": {"$lt": 5}}, sort={"_id": -1})),
    inside(COMMIT),
    find(hint="ab"),
]

SCRIPTS["hints_and_index_ranges"] = [
    index({"a": 1, "b": -1}, "ab"),
    index({"tags": 1}, "tags"),
    index({"b": 1}, "some", partialFilterExpression={"a": {"$gt": 0}}),
    index({"s": "hashed"}, "hashed"),
    insert(*ROWS),
    insert({"s": ["x"]}, {"s": "x", "tags": [1]}, {"_id": 30, "s": {"k": [1]}}),
    {"create": "v", "viewOn": "c"},
    *(find(hint=hint) for hint in ("ab", "tags", "some", "hashed", "none", {"$natural": -1})),
    *(find({"b": {"$gt": 1}}, on, hint="ab") for on in ("c", "v", "absent")),
    find({"b": {"$gt": 1}}),
    find({"b": {"$gt": 1}, "a": {"$in": [1, 2]}}, hint="some"),
    find({"s": {"$in": ["d0", "B1", "c2", "A3"]}}),
    {"count": "c", "hint": "some"},
    find(hint="ab", sort={"$natural": 1}),
    find(hint={"$natural": 1}, sort={"$natural": -1}),
    find(hint="ab", min={"a": 1, "b": 2}),
    find({"b": {"$ne": 3}}, hint="ab", max={"a": 1, "b": 2}, sort={"a": -1}),
    find(hint="tags", min={"tags": 3}, max={"tags": 6}),
    find(min={"a": 1, "b": 2}),
    find(hint="ab", min={"a": 1}),
    find(hint="ab", min={"a": 1, "b": 2}, max={"a": 1, "b": 2}),
    find(hint="ab", min={"a": 1, "b": 2}, max={"a": 2}),
    find({"a": 1}, returnKey=True),
    find({"tags": {"$gt": 3}}, returnKey=True),
    find({"_id": 2}, returnKey=True),
    find(limit=1, returnKey=True),
    find({"a": 1}, projection={"s": 1, "_id": 0}, showRecordId=True),
]

USES = aggregate(
    {"$indexStats": {}},
    {"$project": {"name": 1, "key": 1, "accesses.ops": 1, "spec": 1}},
    {"$sort": {"name": 1}},
)
SCRIPTS["index_statistics_and_counts"] = [
    USES,
    index({"a": 1}, "a"),
    insert(*ROWS),
    find({"a": 1}),
    find({"_id": 1}),
    find({"b": 1}),
    update({"a": 1}, {"$set": {"b": 1}}),
    *(
        aggregate({"$match": query}, *paging, COUNT)
        for query in ({}, {"a": 1}, {"a": 9}, {"$where": "true"}, {"$or": [{"b": 1}, {"b": 2}]})
        for paging in ([], [{"$skip": 1}, {"$limit": 2}], [{"$limit": 2}, {"$skip": 1}])
    ),
    aggregate({"$match": {}}, {"$limit": 0}, COUNT),
    aggregate({"$match": {}}, {"$group": {"_id": 1.0, "n": {"$sum": 1.0}}}),
    USES,
    aggregate({"$indexStats": {"a": 1}}),
    begin(USES),
    *({"explain": command} for command in ({"ping": 1}, {"unknown": 1}, insert({}), 1)),
    {"explain": find(), "verbosity": "loud"},
    {"explain": {"delete": "c", "deletes": [{"q": {}, "limit": 0}] * 2}},
    begin({"explain": find()}),
]
