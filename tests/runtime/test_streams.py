"""Over an iterator, a result never waits for a later document."""

import itertools

import pytest

import aggpipe

JOIN = {"from": "other", "localField": "n", "foreignField": "n", "as": "found"}
EARLIER = [{"$match": {"$expr": {"$lt": ["$n", "$$n"]}}}]
GRAPH = {"startWith": "$n", "connectFromField": "n", "connectToField": "n"}
PIPELINES = {
    "nothing": [],
    "reshaping": [{"$set": {"o": {"n": "$n"}}}, {"$replaceWith": "$o"}, {"$unset": "x"}],
    "paging": [{"$limit": 5000}, {"$project": {"n": 1}}],
    "a function": [{"$set": {"m": {"$function": {"body": abs, "args": ["$n"]}}}}],
    "a join": [
        {"$lookup": JOIN},
        {"$unwind": {"path": "$found", "preserveNullAndEmptyArrays": True}},
    ],
    "a range join": [
        {"$lookup": {"from": "other", "let": {"n": "$n"}, "pipeline": EARLIER, "as": "e"}}
    ],
    "a graph": [{"$graphLookup": {"from": "other", "as": "found", **GRAPH}}],
    "a constant fill": [{"$fill": {"output": {"m": {"value": 0}}}}],
    "a union": [{"$unionWith": "other"}, {"$set": {"m": 1}}],
    "many stages": [{"$set": {f"f{n}": {"$add": ["$n", n]}}} for n in range(70)],
}


def counted():
    """Documents, and a list of those that have been asked for."""
    taken = []
    return (taken.append(n) or {"n": n} for n in itertools.count()), taken


@pytest.mark.parametrize("allow_disk_use", [False, True])
@pytest.mark.parametrize("name", PIPELINES)
def test_each_result_comes_before_the_next_document_is_taken(name, allow_disk_use):
    source, taken = counted()
    options = {"collections": {"other": [{"n": 1}]}, "allow_disk_use": allow_disk_use}
    with aggpipe.aggregate(source, PIPELINES[name], **options) as cursor:
        for n in range(300):
            assert (next(cursor)["n"], taken[-1]) == (n, n)


@pytest.mark.parametrize(
    "pipeline, needed",
    [
        ([{"$limit": 100}], 100),
        ([{"$skip": 50}, {"$limit": 100}, {"$count": "n"}], 150),
        ([{"$lookup": JOIN}, {"$limit": 100}], 100),
        ([{"$set": {"n": [1, 2]}}, {"$unwind": "$n"}, {"$limit": 100}], 50),
        ([{"$unionWith": "other"}, {"$limit": 100}], 100),
    ],
)
def test_a_limit_leaves_the_rest_of_the_iterator(pipeline, needed):
    source, _ = counted()
    assert aggpipe.aggregate(source, pipeline, collections={"other": [{"n": 1}]}).to_list()
    assert next(source) == {"n": needed}


def test_a_list_that_shrinks_while_it_is_read_ends_early():
    documents = [{"n": n} for n in range(40_000)]
    cursor = aggpipe.aggregate(documents, [{"$project": {"n": 1}}])
    assert next(cursor) == {"n": 0}
    del documents[10:]
    assert cursor.to_list() == documents[1:]
