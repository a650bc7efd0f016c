"""Operators over long arrays and texts do work in proportion to their input."""

import itertools

import pytest

import aggpipe
from aggpipe._compat import Pcre2Code
from aggpipe.expressions.env import Env
from aggpipe.runtime.config import Tuning
from tests.support.work import lines_run

VALUE, THIS = "$$value", "$$this"
IS_POSITIVE = {"$gt": [THIS, 0]}


def computed(expression, document, **options):
    found = aggpipe.aggregate([document], [{"$project": {"r": expression}}], **options)
    return found.next().get("r")


def reduced(body, elements, initial, **options):
    spec = {"input": "$a", "initialValue": initial, "in": body}
    return computed({"$reduce": spec}, {"a": elements}, **options)


@pytest.mark.parametrize(
    "body, expected",
    [
        ({"$concatArrays": [VALUE, [THIS]]}, lambda a: a),
        ({"$concatArrays": [[THIS], VALUE]}, lambda a: a[::-1]),
        ({"$concatArrays": [VALUE, [THIS], [0]]}, lambda a: [x for n in a for x in (n, 0)]),
        ({"$cond": [IS_POSITIVE, {"$concatArrays": [VALUE, [THIS]]}, VALUE]}, lambda a: a[1:]),
    ],
)
def test_a_reduce_that_joins_arrays_copies_each_element_once(body, expected, monkeypatch):
    spent, elements = [], list(range(2000))
    monkeypatch.setattr(Env, "spend", lambda env, nbytes: spent.append(nbytes))
    assert reduced(body, elements, []) == expected(elements)
    assert 0 < sum(spent) < 100 * len(elements)


def test_a_reduce_that_reads_its_array_does_not_check_all_of_it_at_each_step():
    body = {"$concatArrays": [VALUE, [{"$add": [THIS, {"$last": VALUE}]}]]}
    assert reduced(body, [1] * 300, [0]) == list(range(301))
    small, large = (lines_run(lambda n=n: reduced(body, [1] * n, [0])) for n in (300, 1200))
    assert large < 5 * small


@pytest.mark.parametrize(
    "name, parts",
    [
        ("$concatArrays", [[], [1], [2, 3]]),
        ("$setUnion", [[], [2, 1], [1.0]]),
        ("$concat", ["", "a", "b"]),
        ("$mergeObjects", [{}, {"a": 1, "b": 1}, {"b": 2, "a": 2}]),
    ],
)
def test_joining_in_one_call_keeps_the_nulls_and_errors_of_the_steps(name, parts):
    def outcome(body, elements, initial, tuning):
        try:
            return repr(reduced(body, list(elements), {"$literal": initial}, tuning=tuning))
        except aggpipe.AggregationError as error:
            return error.code

    bodies = [{name: [THIS, VALUE]}, {name: [VALUE, THIS, THIS]}, {name: [THIS, THIS, VALUE]}]
    bodies.append({"$cond": [{"$eq": [THIS, parts[1]]}, VALUE, bodies[0]]})
    steps = Tuning(reference=True, rewrites=False)
    arrays = list(itertools.product([*parts[1:], None, 5], repeat=2))
    for case in itertools.product(bodies, arrays, [*parts[:2], None, 5]):
        expected = outcome(*case, steps)
        assert outcome(*case, Tuning(reference=True)) == expected, case
        assert outcome(*case, Tuning(few_rows=0)) == expected, case


def test_regex_find_all_encodes_its_text_once(monkeypatch):
    search, subjects = Pcre2Code.search, []
    monkeypatch.setattr(
        Pcre2Code, "search", lambda code, data, at: subjects.append(data) or search(code, data, at)
    )
    found = computed({"$regexFindAll": {"input": "$s", "regex": "a"}}, {"s": "é a" * 500})
    assert [each["idx"] for each in found] == list(range(2, 1500, 3))
    assert len(subjects) == 500 and len(set(map(id, subjects))) == 1
