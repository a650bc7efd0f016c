"""Few documents go from list to list, and give what streams give."""

from collections import OrderedDict

import pytest

import aggpipe
from aggpipe.runtime import lists
from tests.test_equivalence import COMPILED, assert_same, check, outcome, stored

BY_N = {"$sort": {"n": -1}}


def run(source, *pipeline):
    return aggpipe.aggregate(source, pipeline, tuning=COMPILED)


def test_generated_pipelines_twice():
    def compare(case, want, rng):
        for source in rng.choices([list, stored], k=2):  # the second knows of any declined leg
            assert_same(case, outcome(case, COMPILED, source), want)

    check(300, 20, compare, (lists, "remembered"), 0.8)


def test_a_leg_that_gives_too_much_is_streamed():
    documents = [{"n": list(range(start, start + 50))} for start in range(0, 5000, 50)]
    for size in 2, 100, 2:
        found = run(documents[:size], {"$unwind": "$n"}, BY_N, {"$skip": 1}).to_list()
        assert found == [{"n": n} for n in reversed(range(50 * size - 1))]


def test_a_limit_spares_later_items():
    items = [{"n": 1}, OrderedDict(n=2), "no document"]
    assert run(items, {"$limit": 2}, BY_N).to_list() == [{"n": 2}, {"n": 1}]
    cursor = run(items, {"$skip": 1})
    assert next(cursor) == {"n": 2}
    for failing in cursor, run(items, BY_N):
        with pytest.raises(aggpipe.AggregationError, match="item 2 is not a document"):
            next(failing)


def test_compound_keys_sort_by_their_fields_only_if_those_are_alike():
    # Documents compare by the type of each value, then its name, and then the value.
    alike = [{"a": None, "b": 9}, {"a": 1, "b": 2}, {"a": 1.5, "b": 1}, {"a": "x", "b": 0}]
    for keys in alike, [{"a": 2}, {"a": 2, "b": 0}, {"b": 1}, {"a": "x"}]:
        documents = [{"n": key} for key in keys]
        assert run(documents, BY_N).to_list() == documents[::-1]
