"""The rewrite rules, as `explain` shows them."""

import re

import pytest

import aggpipe

DOCS = [{"_id": n, "a": n % 10, "b": str(n)} for n in range(1000)]
SORT, LIMIT, MATCH = {"$sort": {"a": 1}}, {"$limit": 5}, {"$match": {"a": 1}}


def stages(*pipeline):
    return [line.split()[0] for line in aggpipe.explain(DOCS, list(pipeline)).splitlines()[1:]]


@pytest.mark.parametrize(
    "pipeline, expected",
    [
        ([SORT, MATCH], ["$match", "$sort"]),
        ([{"$set": {"c": 1}}, MATCH], ["$match", "$set"]),
        ([{"$unwind": "$c"}, MATCH], ["$match", "$unwind"]),
        ([MATCH, {"$match": {"b": "1"}}], ["$match"]),
        ([SORT, {"$set": {"c": 1}}, LIMIT], ["$sort", "$set"]),
        # These must stay as they are.
        ([{"$set": {"a": {"$add": ["$a", 1]}}}, MATCH], ["$set", "$match"]),
        ([SORT, LIMIT, MATCH], ["$sort", "$match"]),
        ([{"$unwind": "$a"}, MATCH], ["$unwind", "$match"]),
        ([{"$unwind": "$a"}, LIMIT], ["$unwind", "$limit"]),
        ([SORT, {"$match": {"$sampleRate": 0.5}}], ["$sort", "$match"]),
    ],
)
def test_stages_are_moved_and_fused_only_where_that_is_safe(pipeline, expected):
    assert stages(*pipeline) == expected


def test_sort_skip_and_limit_become_a_top_k():
    assert "[top-k, k=8]" in aggpipe.explain(DOCS, [SORT, {"$skip": 3}, LIMIT])


def test_unused_fields_are_dropped_and_constants_folded():
    total = {"$sum": {"$multiply": ["$a", {"$add": [1, 2]}]}}
    text = aggpipe.explain(DOCS, [{"$set": {"c": "$b"}}, {"$group": {"_id": None, "t": total}}])
    assert 'fields ["a"]' in text and '"$multiply": ["$a", 3]' in text


def test_analyze_reports_what_each_stage_did():
    pipeline = [MATCH, {"$set": {"c": {"$split": ["$b", "1"]}}}, {"$sort": {"b": 1}}]
    text = aggpipe.explain(iter(DOCS), pipeline, analyze=True)
    pattern = r"in ([\d,]+), out ([\d,]+), time [\d.]+ ms, peak memory (.+), vectorised (\d+)%"
    match, reshape, sort = re.findall(pattern, text)
    assert match == ("1,000", "100", "0 bytes", "0") and text.count("compiled") == 2
    assert reshape == ("100", "100", "0 bytes", "0")
    assert sort[2].endswith("KB")


def test_analyze_shows_that_stored_columns_go_to_kernels():
    (collection := aggpipe.Database().docs).insert_many([{"a": n % 10} for n in range(5000)])
    text = aggpipe.explain(collection, [{"$match": {"a": 1}}], analyze=True)
    assert "out 500," in text and text.endswith("vectorised 100%")
