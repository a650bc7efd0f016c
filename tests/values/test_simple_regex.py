"""Patterns that run in Python's `re`, or in no engine, give the answers of PCRE itself."""

import random

import pytest

import aggpipe
from aggpipe._compat import Pcre2Code
from aggpipe.runtime.config import Tuning
from aggpipe.values.regex import Pattern

ATOMS = r"a b ab K s é . \. \$ \\ \d \D \w \W \s \S \n \t \v [a-c] [^a] [\s.] [^\w] [A-z] [a-] - ]"
PIECES = (ATOMS + r" ^ $ \b \Z * + ? *? ?? {2} {1,} {0,1} {0} {,2} | ( ) (?: )? (a|b) (b)?").split()
# The long s and the Kelvin sign fold to ASCII letters; the others are spaces only to some engines.
LETTERS = "aaabbABkKsS1_.$\\- \n\n\r\t\v\x1c\x85\xa0éÉ\u017f\u212a\u0663"


def texts(rng):
    return ["".join(rng.choices(LETTERS, k=rng.randrange(6))) for _ in range(70)] + ["ab\n", "aab"]


def simple_patterns(rng, count):
    while count:
        source, options = "".join(rng.choices(PIECES, k=rng.randint(1, 4))), rng.choice("  is")
        try:
            pattern = Pattern(source, options.strip(), 1)
        except aggpipe.AggregationError:
            continue
        if pattern.simple:
            count -= 1
            yield source, options.strip(), pattern


def by_pcre(pattern, text):
    return pattern._code.search(text.encode(), 0) is not None


def test_the_reference():
    subjects = texts(rng := random.Random(1))
    for source, options, pattern in simple_patterns(rng, 1500):
        found = list(filter(pattern.matches, subjects))
        assert found == [text for text in subjects if by_pcre(pattern, text)], (source, options)


@pytest.mark.parametrize("is_ascii", [False, True])
def test_compiled_code_and_kernels(is_ascii):
    rng = random.Random(2)
    subjects = [text for text in texts(rng) * 2 if text.isascii() >= is_ascii]
    (stored := aggpipe.Database().c).insert_many(documents := [{"s": s} for s in subjects])
    for source, options, pattern in simple_patterns(rng, 150):
        expected = [text for text in subjects if by_pcre(pattern, text)]
        query = {"s": {"$regex": source, "$options": options}}
        test = {
            "$expr": {
                "$regexMatch": {"input": "$s", "regex": {"$literal": source}, "options": options}
            }
        }
        for given, match in (documents, query), (stored, query), (documents, test), (stored, test):
            found = aggpipe.aggregate(given, [{"$match": match}], tuning=Tuning(list_rows=0))
            assert [each["s"] for each in found] == expected, (source, options)


@pytest.mark.parametrize("source, count", [("^ab", 50), (r"b\.c", 100), ("^c", 0)])
def test_a_prefix_or_a_substring_needs_no_pcre(source, count, monkeypatch):
    monkeypatch.setattr(Pcre2Code, "search", None)
    documents = [{"s": "ab.c" + "é" * 5000}, {"s": "ABb.c"}] * 50
    assert (
        len(aggpipe.aggregate(documents, [{"$match": {"s": {"$regex": source}}}]).to_list())
        == count
    )
