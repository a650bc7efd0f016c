"""The pattern takes nothing but JSON, and its columns hold what Python's decoder gives."""

import json
import random

import pytest
from bson import Int64
from hypothesis import given, settings
from hypothesis import strategies as st

from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import ObjectColumn
from aggpipe.formats.json_columns import columns_of
from aggpipe.formats.json_pattern import document_cutter
from aggpipe.formats.json_schema import members_of
from aggpipe.values.encoding import to_bson
from aggpipe.values.extended_json import convert_fields
from aggpipe.values.types import MISSING

NAMES = ["a", "b", "ab", "", "é", "a/b", "(?#", "~", "$1"]
WRAPPERS = [
    {"$oid": "0123456789abcdef01234567"},
    {"$date": "2024-02-29T01:02:03Z"},
    {"$date": "1969-12-31T23:59:59.5Z"},
    {"$date": {"$numberLong": "5"}},
    {"$date": {"$numberLong": "-999999999999999"}},
    {"$numberLong": "7"},
    *({"$numberInt": text} for text in ["-0", "07", "-12", "2147483647"]),
    *({"$numberDouble": text} for text in ["-Infinity", "-0.0", "1", "0.1234567891", "1.5e3"]),
]
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**65), 2**65)
    | st.integers(-(10**7), 10**7)
    | st.integers(-(10**6), 10**6).map(lambda n: n / 1000)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.sampled_from(["", "paid", '},"a":[', "\0", "😀", "x" * 70, *WRAPPERS])
    | st.text(max_size=9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES), inner),
    max_leaves=6,
)
documents = st.lists(st.dictionaries(st.sampled_from(NAMES), values), min_size=1, max_size=4)
paths = st.lists(st.lists(st.sampled_from(NAMES), min_size=1, max_size=3).map(tuple), max_size=4)
STYLES = [{"separators": (",", ":")}, {}, {"indent": 1}]


def columns(text, used, samples, is_spaced=False):
    members = members_of(used, lambda tails: not any(tails))
    cutter = document_cutter(members, samples, is_spaced, text.startswith("["))
    return members, columns_of(cutter.cut(text.encode()), cutter.fields, None)


def spelt(items):
    return [item if item is MISSING else to_bson({"": item}) for item in items]


def check(column, schema, expected):
    if isinstance(schema, str):
        assert spelt(column.raw()) == spelt(expected)
        return
    if isinstance(column, Arrays):
        arrays = Arrays.read(ObjectColumn(expected))
        assert column.lengths.tolist() == arrays.lengths.tolist()
        column, expected = column.elements, arrays.elements.raw()
    assert column.types - {int, Int64} == set(map(type, expected)) - {int, Int64}
    for name, inner in schema if expected else ():
        found = [each.get(name, MISSING) if type(each) is dict else MISSING for each in expected]
        check(column.field(name), inner, found)


def test_columns_hold_what_the_decoder_gives():
    taken = []

    @settings(max_examples=250)
    @given(documents, paths, st.integers(0, 2**32))
    def run(documents, used, seed):
        rng = random.Random(seed)
        documents = rng.choices(documents, k=rng.choice([1, 5, 30]))
        style = {**rng.choice(STYLES), "ensure_ascii": rng.random() < 0.2}
        lines = "".join(json.dumps(each, **style) + "\n" for each in documents)
        text = rng.choice([lines, json.dumps(documents, **style)])
        taken.append(False)
        try:
            members, found = columns(text, used, documents[: rng.randrange(4)], rng.random() < 0.5)
        except ValueError:
            return
        taken[-1] = True
        convert_fields(expected := json.loads(json.dumps(documents)))
        for name, schema in members:
            check(found[name], schema, [each.get(name, MISSING) for each in expected])

    run()
    assert sum(taken) > 0.8 * len(taken)


def test_short_numbers_are_exact():
    rng = random.Random(1)
    texts = ["0", "-0", "0.0", "-0.0", "9999999", "-999999", "0.00001", "-0.0001", "99999.9"]
    texts += [f"{rng.randrange(-999, 9999) / 7:.{rng.randrange(3)}f}" for _ in range(2000)]
    for chosen in texts, [t for t in texts if "." in t], [t for t in texts if "." not in t]:
        for odd in [], ["1e2"], ["1E-2"], ["12345678"]:
            text = "".join(f'{{"a":{each}}}' for each in chosen + odd)
            found = columns(text, [("a",)], [])[1]["a"]
            assert spelt(found.raw()) == spelt(map(json.loads, chosen + odd))


@pytest.mark.parametrize("usual", WRAPPERS, ids=str)
def test_wrappers_in_every_mix(usual):
    for odd in [*WRAPPERS, None, 1]:
        text = json.dumps([{"a": usual}] * 3 + [{"a": odd}, {}])
        convert_fields(expected := json.loads(text))
        found = columns(text, [("a",)], [{"a": usual}])[1]["a"]
        assert spelt(found.raw()) == spelt(each.get("a", MISSING) for each in expected)


SAMPLE = {"a": 1, "s": "x", "o": {"b": 2, "c": [1, 2]}, "l": [{"b": 1}], "z": None}
GOOD = json.dumps(SAMPLE, separators=(",", ":"))
USED = [("a",), ("o", "b"), ("l", "b")]


def test_no_damage_passes():
    pieces = [*'{}[]",:\\ \n\0-.e01x', "null", "\\u00", "\\ud800", "//", ""]
    cutter, refused = document_cutter(members_of(USED, any), [SAMPLE], False, False), 0
    for place in range(len(GOOD) + 1):
        for text in (GOOD[:place] + p + GOOD[place + cut :] for p in pieces for cut in (0, 1)):
            try:
                cutter.cut(text.encode())
            except ValueError:
                refused += 1
            else:
                json.dumps(json.loads(text), ensure_ascii=False).encode()
    assert refused > 30 * len(GOOD)


@pytest.mark.parametrize(
    "odd",
    [
        '{"a":1,"a":2}',
        '{"o":{"b":1},"o":{}}',
        '{"l":[{"b":1,"b":2}]}',
        '{"\\u0061":2}',
        '{"o":{"\\u0062":2}}',
        '{"o":{"b":1,"$oid":"x"}}',
        '{"o":{"\\u0024date":1}}',
        '{"l":[' + "1," * 100_000 + "1]}",
        '{"l":[[{"b":1}]]}',
        '{"z":' + "[" * 100_000 + "]" * 100_000 + "}",
    ],
    ids=lambda odd: odd[:30],
)
def test_what_could_be_misread_is_left_to_the_decoder(odd):
    with pytest.raises(ValueError):
        columns(GOOD + odd + GOOD, USED, [SAMPLE])


def test_a_wide_document_that_differs_at_its_end_is_not_tried_in_all_ways():
    kinds = [1, "x", None, [1], {"b": [{"c": 1}]}, WRAPPERS[0]]
    sample = {f"f{n}": kinds[n % len(kinds)] for n in range(120)}
    used = [(f"f{n}",) for n in range(40)]
    found = columns(json.dumps(sample | {"late": 1}), used, [sample], True)[1]
    assert found["f6"].raw() == [1]


@pytest.mark.parametrize("samples", [[], [{"é": 1}]])
def test_a_name_beyond_ascii_in_both_spellings(samples):
    assert columns('{"é":1}{"\\u00e9":2}', [("é",)], samples)[1]["é"].raw() == [1, 2]
    with pytest.raises(ValueError):
        columns('{"é":1,"\\u00e9":2}', [("é",)], samples)
