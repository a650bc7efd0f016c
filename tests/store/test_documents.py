"""The one-visit copy of an insert equals the reference: `canonical`, and then the encoder."""

import enum
import re
from collections import OrderedDict
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import bson
import numpy as np
import pytest
from bson import Binary, Code, DBRef, Decimal128, Int64, MinKey, ObjectId, Regex, Timestamp
from hypothesis import given, settings
from hypothesis import strategies as st
from pymongo.errors import DuplicateKeyError

import aggpipe
from aggpipe.store import measuring
from aggpipe.store.documents import document_of, prepared, prepared_copy
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES

ODD = [
    *(2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**63 - 1, 2**63, Int64(1), Int64(2**63)),
    *("", "é", "\ud800", "a\0", b"", b"xy", Binary(b"x", 2), UUID(int=1), MinKey()),
    *(datetime(2020, 1, 1), datetime(2020, 1, 1, 0, 0, 0, 1), datetime(2020, 1, 1, tzinfo=UTC)),
    *(ObjectId("0" * 24), Decimal128("1.5"), Decimal("2"), np.float32(1), np.int64(3), object()),
    *(Regex("a", "i"), Regex("\0"), re.compile("a"), Code("f", {"a": 1}), DBRef("c", 1)),
    *(Timestamp(1, 1), enum.IntEnum("Level", ["LOW"]).LOW, None, True, -0.0, 1, "text"),
    *([0.5] * 11, list(range(1001)), [1] * 11 + [2**40], ["a"] * 101, [True] * 11),
]
NAMES = st.sampled_from(
    ["_id", "a", "b", "é", "$x", "", "VALUE", "}; import os #", "\0", 1] * 3 + ["\ud800"]
)
VALUES = st.recursive(
    st.sampled_from(ODD),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner),
        st.dictionaries(NAMES, inner, max_size=3),
        st.dictionaries(NAMES, inner, max_size=2).map(OrderedDict),
    ),
    max_leaves=6,
)


def outcome(prepare, document):
    try:
        copy, size = prepare(document)
    except aggpipe.AggregationError as error:
        return type(error), error.code, str(error)
    return repr(copy if "_id" in document else copy | {"_id": None}), size


def reference(document):
    return prepared(document_of(document, "a document"))


@pytest.fixture(params=[1, 10**9], ids=["compiled", "interpreted"])
def compiles(request, monkeypatch):
    monkeypatch.setattr(measuring, "COMPILED_AFTER", request.param)
    monkeypatch.setattr(measuring, "_measurers", {})
    return request.param == 1


@settings(max_examples=300)
@given(st.dictionaries(NAMES, VALUES, max_size=4))
def test_any_document(compiles, document):
    for _ in range(2):
        assert outcome(prepared_copy, document) == outcome(reference, document)


def test_a_field_of_another_type_than_before(compiles):
    for first in (
        1,
        "text",
        0.5,
        None,
        datetime(2020, 1, 1),
        [],
        [1],
        ["a"],
        [{"a": 1}],
        {"a": [0.5]},
    ):
        measuring._measurers.clear()
        assert measuring.measured_copy({"_id": 1, "a": first})
        assert isinstance(measuring._measurers["_id", "a"], measuring._Layout) != compiles
        values = (each for v in ODD for each in (v, [v, v], [{"a": v}, {"b": v}], {"a": [v]}))
        for document in ({"_id": 1, "a": value} for value in values):
            assert outcome(prepared_copy, document) == outcome(reference, document)


def nested(levels, wrap):
    value = 1
    for _ in range(levels):
        value = wrap(value)
    return {"_id": 1, "a": value}


@pytest.mark.parametrize("levels", [59, 60, 61, 63, 64, 65, 179, 180, 201])
@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"a": v}, lambda v: ({"a": v},)])
def test_the_limit_of_depth(compiles, levels, wrap):
    document = nested(levels, wrap)
    assert outcome(prepared_copy, document) == outcome(reference, document)


def test_the_limit_of_size_counts_a_new_id():
    c = aggpipe.Database().c
    room = MAX_DOCUMENT_BYTES - len(bson.encode({"_id": ObjectId(), "s": ""}))
    c.insert_one({"s": "x" * room})
    for document in {"s": "x" * (room + 1)}, nested(40, lambda v: ["x" * 999, v, v]):
        with pytest.raises(aggpipe.AggregationError) as caught:
            c.insert_one(document)
        assert caught.value.code == 10334
    assert c.count_documents({}) == 1


def test_a_generator_may_change_and_yield_one_document_again(compiles):
    def documents(document):
        for n in range(3):
            document["l"][0]["n"] = document["v"][0] = n
            yield document

    c = aggpipe.Database().c
    c.insert_many(documents({"l": [{}], "v": [0] * 20}))
    assert [(d["l"], d["v"][0]) for d in c.find()] == [([{"n": n}], n) for n in range(3)]


def test_an_empty_timestamp_is_filled_in(compiles):
    c, empty = aggpipe.Database().c, Timestamp(0, 0)
    c.insert_many({"at": empty, "inner": {"at": empty}} for _ in range(2))
    first, second = c.find()
    assert empty == first["inner"]["at"] < first["at"] < second["at"]


@pytest.mark.parametrize(
    "ids",
    [
        [1, 2.5, Int64(3)],
        [2.0, 0.5, float("nan")],
        [ObjectId(), ObjectId()],
        ["a", "b"],
        [True, 1, {"a": 1}, None, datetime(2020, 1, 1)],
    ],
)
def test_ids_that_are_inserted_together_are_found_and_taken(ids):
    c = aggpipe.Database().c
    c.insert_many({"_id": each, "n": n} for n, each in enumerate(ids))
    for n, each in enumerate(ids):
        assert c.find_one({"_id": each})["n"] == n
        with pytest.raises(DuplicateKeyError):
            c.insert_one({"_id": each})
