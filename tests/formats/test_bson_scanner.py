"""The scanner's columns hold what `bson.decode` gives, and damage never makes it invent a value."""

import random
from datetime import datetime
from itertools import accumulate

import bson
import numpy as np
import pytest
from bson.datetime_ms import DatetimeMS
from hypothesis import given, settings
from hypothesis import strategies as st

import aggpipe
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.typed import Booleans, Dates, Numbers
from aggpipe.formats import bson_scanner
from aggpipe.formats.bson_walk import document_bounds
from aggpipe.values.encoding import DECODING, to_bson
from aggpipe.values.types import MISSING
from tests.formats import fuzz

NAMES = ["a", "ab", "", "é", "seven_7", "eight__8", "a name of more than two words", "x" * 90]
numbers = (
    st.integers(-(2**31), 2**31 - 1)
    | st.integers(-(2**63), 2**63 - 1).map(bson.Int64)
    | st.floats()
)
dates = st.datetimes(datetime(1, 1, 2)) | st.integers(-(2**62), 2**62).map(DatetimeMS)
texts = st.sampled_from(["", "a", "a\0", "paid", "eight__8", "x" * 39]) | st.text(max_size=50)
others = st.sampled_from(
    [
        *(None, True, False, b"ab", bson.Binary(b"ab", 128), bson.Decimal128("1.50")),
        *(bson.ObjectId(b"twelve bytes"), bson.ObjectId(b"twelve byteS"), bson.Timestamp(1, 2)),
        *(bson.Regex("a+", "i"), bson.Code("x"), bson.Code("x", {"a": 1}), bson.MaxKey()),
    ]
)
values = st.recursive(
    numbers | dates | texts | others,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(NAMES), inner),
    max_leaves=8,
)
documents = st.lists(st.dictionaries(st.sampled_from(NAMES), values), min_size=1, max_size=5)


def scanned(data, names=None):
    """A block that is too long to be decoded at once."""
    data += to_bson({"padding": "x" * bson_scanner._SMALL_BLOCK})
    block = bson_scanner.Block(data, document_bounds(data, len(data)), DECODING, str)
    column = block.documents(names)
    assert column.is_encoded
    return column, bson.decode_all(data, DECODING)


def spelt(items):
    return [item if item is MISSING else (type(item), to_bson({"": item})) for item in items]


def check(column, expected, depth=3):
    """The typed views and the parts come first, since they are made from the bytes."""
    for kind in Numbers, Dates, Booleans:
        if (view := column.view(kind)) is not None:
            wide = [bson.Int64(v) if type(v) is int and abs(v) >= 2**31 else v for v in view.raw()]
            assert spelt(view.raw()) == spelt(expected) or spelt(wide) == spelt(expected)
    if depth and any(type(value) is dict for value in expected):
        for name in NAMES:
            inner = [v.get(name, MISSING) if type(v) is dict else MISSING for v in expected]
            check(column.field(name), inner, depth - 1)
    if depth and any(type(value) is list for value in expected):
        rows = [value if type(value) is list else [value] for value in expected]
        arrays = column.view(Arrays)
        assert arrays.lengths.tolist() == list(map(len, rows))
        check(arrays.elements, [item for row in rows for item in row], depth - 1)
    assert spelt(column.raw()) == spelt(expected)
    assert {*map(type, expected)} <= column.types


@settings(max_examples=120)
@given(documents, st.integers(0, 2**32), st.sampled_from([1, 40, 150]))
def test_columns_equal_the_decoded_documents(kinds, seed, count):
    rng = random.Random(seed)
    column, expected = scanned(b"".join(rng.choices(list(map(to_bson, kinds)), k=count)))
    if rng.random() < 0.5:
        column.field(rng.choice(NAMES))
    rows = np.array(rng.choices(range(count + 1), k=count) if seed % 2 else range(count + 1))
    check(column.take(rows), [expected[row] for row in rows])


@settings(max_examples=60)
@given(documents, st.sets(st.sampled_from(NAMES)), st.sampled_from([1, 60]))
def test_only_the_named_fields_are_decoded_in_their_own_order(kinds, names, count):
    column, expected = scanned(b"".join(map(to_bson, kinds)) * count, list(names))
    found = column.take(np.arange(column.size)).raw()
    assert len(found) == len(expected)
    for got, want in zip(found, expected):
        named = [{k: v for k, v in each.items() if k in names} for each in (got, want)]
        assert to_bson(named[0]) == to_bson(named[1])
    assert "padding" not in found[-1]


def stretched(value, rng):
    """A value of the same types, with other lengths."""
    if type(value) is dict:
        return {name: stretched(item, rng) for name, item in value.items()}
    return value * rng.randrange(3) if type(value) in (str, bytes, list) else value


@settings(max_examples=60)
@given(documents, st.integers(0, 2**32))
def test_documents_that_mostly_share_a_layout(kinds, seed):
    rng = random.Random(seed)
    chosen = rng.choices(kinds, [40, 1, 1, 1, 1][: len(kinds)], k=100)
    check(*scanned(b"".join(to_bson(stretched(each, rng)) for each in chosen)))


@settings(max_examples=60)
@given(documents, st.integers(0, 2**32), st.integers(0, 30))
def test_bounds_are_the_sums_of_the_lengths(kinds, seed, cut):
    rng = random.Random(seed)
    kinds = [*kinds, {"a": kinds[0]}, kinds[0] | {"b": to_bson(kinds[0])}]
    encoded = rng.choices(list(map(to_bson, kinds)), [500] + [1] * len(kinds[1:]), k=4000)
    data = b"".join(encoded)[: -cut or None]
    expected = [end for end in accumulate(map(len, encoded), initial=0) if end <= len(data)]
    assert document_bounds(data, len(data)).tolist() == expected


def test_the_last_of_a_repeated_field_counts():
    twice = bson.encode({"a": 1, "b": 2, "c": 3}).replace(b"c\0", b"a\0")
    assert scanned(twice * 50)[0].field("a").raw() == [3] * 50 + [MISSING]


@pytest.mark.parametrize("count", [1, 3000])
def test_text_that_is_not_utf_8_fails_only_where_it_is_used(tmp_path, count):
    odd = bson.encode({"_id": 1, "name": "cafX", "n": 2}).replace(b"X", b"\xe9")
    good = bson.encode({"_id": 2, "name": "tea", "n": 3})
    (path := tmp_path / "drinks.bson").write_bytes(good * count + odd + good)

    def run(*stages):
        return aggpipe.aggregate(path, list(stages)).to_list()

    assert run({"$count": "n"}) == [{"n": count + 2}]
    assert run({"$group": {"_id": 0, "n": {"$sum": "$n"}}}) == [{"_id": 0, "n": 3 * count + 5}]
    assert run({"$match": {"_id": 2}}) == [bson.decode(good)] * (count + 1)
    assert run({"$project": {"n": 1}})[-2] == {"_id": 1, "n": 2}
    for stages in [], [{"$sortByCount": "$name"}]:
        with pytest.raises(aggpipe.AggregationError, match=f"offset {len(good) * count}: .*utf-8"):
            run(*stages)


@pytest.mark.parametrize("count", [1, 300])
def test_text_that_is_not_utf_8_beside_a_nested_field_that_is_used(tmp_path, count):
    odd = {"_id": 1, "o": {"name": "cafX", "n": 2}, "l": ["X", {"n": 1, "s": "X"}]}
    good = {"_id": 2, "o": {"name": "tea", "n": 3}}
    path = tmp_path / "drinks.bson"
    path.write_bytes(bson.encode(odd).replace(b"X", b"\xe9") + bson.encode(good) * count)

    def run(*stages):
        return aggpipe.aggregate(path, list(stages)).to_list()

    assert run({"$match": {"o.n": 3}}, {"$count": "n"}) == [{"n": count}]
    assert run({"$match": {"l.n": 1}}, {"$project": {"_id": 1}}) == [{"_id": 1}]
    assert run({"$project": {"o.n": 1, "l.n": 1}})[0] == {"_id": 1, "o": {"n": 2}, "l": [{"n": 1}]}
    assert run({"$sort": {"_id": -1}}, {"$limit": 1}) == [good]
    for used in {"$project": {"o.name": 1}}, {"$project": {"l.s": 1}}, {"$match": {"l.0": "a"}}:
        with pytest.raises(aggpipe.AggregationError, match=r"offset 0: .*utf-8"):
            run(used, {"$project": {"o.name": 1, "l.s": 1}})


def test_damaged_blocks():
    assert {fuzz.attempt(seed) for seed in range(150)} == {"read", "refused"}
