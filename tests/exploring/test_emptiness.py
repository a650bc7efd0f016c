"""Which condition emptied a result, and the likely cause."""

import io
import itertools
import random
from datetime import datetime

import pyarrow as pa
import pytest
from bson import Decimal128, ObjectId
from hypothesis import given, settings
from pymongo.errors import OperationFailure

import aggpipe
from tests.test_equivalence import case_of, seeds

KEYS = [ObjectId(f"{n:024}") for n in range(3)]
PEOPLE = [
    {
        "_id": n,
        "account_id": str(KEYS[n]),
        "key": KEYS[n],
        "born": datetime(1990 + n, 1, 1),
        "home": {"city": city, "zip": n},
        "pets": [{"kind": "cat", "age": n}],
        "fee": Decimal128("9.99"),
        "none": None,
        "a.b": [],
    }
    for n, city in enumerate(["Paris", "Oslo", "Rome"])
]
ACCOUNTS = [{"_id": key} for key in KEYS]


def findings(source, *pipeline, **options):
    options.setdefault("collections", {"accounts": ACCOUNTS, "nothing": []})
    plan = aggpipe.explain(source, list(pipeline), analyze=True, **options)
    return plan.partition("\nThe result is empty.\n")[2].splitlines()


def join(local, foreign="_id", collection="accounts"):
    return {
        "$lookup": {"from": collection, "localField": local, "foreignField": foreign, "as": "found"}
    }


@pytest.mark.parametrize(
    "query, cause",
    [
        ({"acount_id": 1}, "no document has `acount_id`; did you mean `account_id`?"),
        (
            {"home.City": {"$exists": True}},
            "no document has `home.City`; did you mean `home.city`?",
        ),
        ({"zip": 1}, "no document has `zip`; did you mean `home.zip`?"),
        ({"unheard": 1}, "no document has `unheard`"),
        ({"a.b": 1}, "no document has `a.b`; one field has a dot in its name"),
        ({"born": {"$gte": "1990-01-01"}}, "`born` is a date, compared with a string; write ISO"),
        ({"born": {"$regex": "^19"}}, "`born` is a date, compared with a string"),
        ({"key": {"$in": [str(KEYS[0])]}}, "`key` is an ObjectId, compared with a string"),
        ({"pets.age": "1"}, "`pets.age` is a number, compared with a string"),
        ({"pets": {"$elemMatch": {"age": 1, "knd": "cat"}}}, "no document has `pets.knd`; did"),
        ({"home": {"$size": 1}}, "`home` is a document, not an array"),
        ({"home": {"city": "Oslo"}}, "a document equals only one with the same fields in order"),
        ({"home.city": "oslo "}, '`home.city` is never "oslo "; did you mean "Oslo"?'),
        ({"home.city": "Lima"}, '`home.city` is "Oslo" or "Paris" or "Rome"'),
        ({"home.zip": {"$gt": 5}}, "`home.zip` runs from 0 to 2"),
        ({"born": {"$lt": datetime(1900, 1, 1)}}, "`born` runs from 1990-01-01T00:00:00.000Z to"),
        ({"fee": 9.99}, "`fee` is a decimal, compared with a double"),
        ({"none": 1}, "`none` is always null"),
        (
            {"_id": "$home.zip"},
            'in a query, "$home.zip" is only text; to compare fields, use $expr',
        ),
        ({"$expr": {"$eq": ["$born", "1990"]}}, "`born` is a date, compared with a string"),
        ({"$expr": {"$gt": [{"$abs": "$feee"}, 1]}}, "no document has `feee`; did you mean `fee`?"),
        (
            {"$or": [{"_id": "1"}, {"x": 1}]},
            "`_id` is a number, compared with a string; leave out the quotes; and no",
        ),
    ],
)
def test_causes(query, cause):
    stages = {"$sort": {"_id": 1}}, {"$match": {"$and": [{"_id": {"$gte": 0}}, query]}}
    condition, found = findings(PEOPLE, *stages, {"$match": {"_id": 1}}, {"$count": "n"})
    assert condition.startswith(f'No document meets {{"{next(iter(query))}": ')
    assert condition.endswith("in stage 2 ($match).") and found.startswith(f"Likely cause: {cause}")


@pytest.mark.parametrize(
    "pipeline, last_line",
    [
        (
            [{"$match": {"_id": 0, "none": None, "home.city": "Oslo", "fee": {"$gt": 1}}}],
            'meet {"home.city": "Oslo"}, but none that meet {"_id": 0} and {"none": null}.',
        ),
        (
            [{"$group": {"_id": "$born"}}, {"$sort": {"_id": 1}}, {"$match": {"fee": 1}}],
            "no document has `fee` any more, since stage 1 ($group) does not pass it on",
        ),
        (
            [{"$group": {"_id": "$born", "n": {"$sum": "$fe"}}}, {"$match": {"n": {"$gt": 0}}}],
            "stage 1 ($group) makes `n` from `fe`, but no document has `fe`; did you mean `fee`?",
        ),
        (
            [{"$group": {"_id": {"at": "$home.cty"}}}, {"$match": {"_id.at": "Oslo"}}],
            "from `home.cty`, but no document has `home.cty`; did you mean `home.city`?",
        ),
        (
            [{"$set": {"all": "$pet"}}, {"$project": {"all": 1}}, {"$unwind": "$all"}],
            "1 ($set) makes `all` from `pet`, but no document has `pet`; did you mean `pets`?",
        ),
        ([{"$set": {"n": {"$literal": "$x"}}}, {"$match": {"n": "a"}}], '`n` is "$x"'),
        ([{"$unwind": "$pet"}], "no document has `pet`; did you mean `pets`?"),
        (
            [{"$unwind": {"path": "$none"}}],
            "`none` is always empty or null, or lies inside an array",
        ),
        (
            [join("account_id"), {"$unwind": "$found"}],
            "the $lookup of stage 1 finds nothing: "
            "`account_id` is a string, but `_id` in `accounts` is an ObjectId",
        ),
        (
            [join("key", "id"), {"$match": {"found.x": 1}}],
            "in `accounts`, no document has `id`; did you mean `_id`?",
        ),
        ([join("kee"), {"$match": {"found": {"$ne": []}}}], "no document has `kee`"),
        ([join("key", "_id", "nothing"), {"$unwind": "$found"}], "`nothing` has no documents"),
        ([join("key"), {"$match": {"found.id": 1}}], "did you mean `found._id`?"),
        ([{"$skip": 5}], "it skips 5, but is given only 3"),
        ([{"$redact": "$$PRUNE"}], "No document gets past stage 1 ($redact)."),
        ([{"$documents": [{"a": 1}]}, {"$match": {"a": 2}}], "`a` is always 1"),
    ],
)
def test_stages(pipeline, last_line):
    source = [] if "$documents" in pipeline[0] else PEOPLE
    assert findings(source, *pipeline)[-1].endswith(last_line)


def test_an_empty_source_and_a_result_that_is_not_empty():
    assert findings([], {"$match": {"a": 1}}) == ["The source has no documents."]
    assert "empty" not in aggpipe.explain(PEOPLE, [{"$match": {"_id": 1}}], analyze=True)


def test_a_rare_field_is_not_taken_for_a_missing_one():
    documents = [*[{}] * 30_000, {"rare": 1}]
    assert "`rare` is a number" in findings(documents, {"$match": {"rare": "1"}})[1]


def test_every_kind_of_source(mongo_db, tmp_path):
    stages = {"$match": {"_id": {"$gte": 0}}}, {"$match": {"brn": 1}}
    expected = findings(PEOPLE, *stages)
    assert "did you mean `born`" in expected[1]
    stored = aggpipe.Database().people
    for collection in stored, mongo_db.people:
        collection.insert_many(PEOPLE)
    aggpipe.aggregate(PEOPLE, []).write(path := tmp_path / "people.bson")
    pipe = io.BufferedReader(io.BytesIO(path.read_bytes()))
    pipe.seekable = lambda: False
    table = aggpipe.aggregate(PEOPLE, []).to_arrow()
    for source in stored, mongo_db.people, path, pipe, iter(PEOPLE), table:
        assert findings(source, *stages) == expected
    assert (
        findings(mongo_db.people, *stages, {"$out": "out"}, pushdown="all", collections=None)
        == expected
    )
    assert mongo_db.list_collection_names() == ["people"]
    misspelt = join("_id", "_id", "peple"), {"$unwind": "$found"}
    assert findings(stored, *misspelt, collections=None)[-1].endswith("did you mean `people`?")


def test_what_cannot_be_read_again_is_not_guessed_at():
    numbers = ({"n": n} for n in itertools.count())
    found = findings(numbers, {"$limit": 5000}, {"$match": {"m": 1}})
    assert found[-1] == "That goes by the first 1,000 documents of the stream."
    assert next(numbers)["n"] >= 5000
    assert findings(pa.table({"n": [1]}).to_reader(), {"$match": {"m": 1}}) == []
    twice = iter(PEOPLE)
    stages = {"$unionWith": "same"}, {"$match": {"m": 1}}
    assert findings(twice, *stages, collections={"same": twice}) == []


def test_any_pipeline_can_be_explained():
    explained = []

    @settings(max_examples=150)
    @given(seeds)
    def check(seed):
        case = case_of(random.Random(seed), 6)
        options = case.get("options", {}) | {
            "collections": {"docs": case["docs"], **case["collections"]}
        }
        try:
            results = aggpipe.aggregate(case["docs"], case["pipeline"], **options).to_list()
            found = findings(case["docs"], *case["pipeline"], **options)
        except OperationFailure:
            return
        assert bool(found) == (not results)
        explained.extend(found[1:])

    check()
    assert len(explained) >= 3
