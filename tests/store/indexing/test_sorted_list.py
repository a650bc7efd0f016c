"""A `SortedList` of index keys holds what a plain sorted list does, whatever it abbreviates."""

import random
from math import inf

import pytest
from bson import Decimal128, ObjectId

from aggpipe.store.indexing import sorted_list
from aggpipe.store.indexing.keys import encoder
from aggpipe.values.canonical import canonical
from aggpipe.values.order import BINARY
from tests.store.indexing import cases

LETTERS = "\0az\xe9\uffff\U0001f600"
VALUES = {
    "numbers that round alike": lambda rng: 2**62 + rng.randrange(3000),
    "extremes": lambda rng: rng.choice([inf, -inf, 1e308, 0, Decimal128(f"{rng.random()}e400")]),
    "text": lambda rng: "user" + "".join(rng.choices(LETTERS, k=rng.randrange(9))),
    "ids": lambda rng: ObjectId(bytes(rng.choices([0, 1, 255], k=12))),
    "few": lambda rng: rng.randrange(3),
    "any": lambda rng: canonical(cases.value(rng, 0.5)),
}


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("name", VALUES)
def test_writes_ranges_and_copies(name, direction, monkeypatch):
    monkeypatch.setattr(sorted_list, "BLOCK_ITEMS", 8)
    rng, encode = random.Random(name), encoder(BINARY, direction)
    keys = [(*encode(VALUES[name](rng)), row) for row in range(120)]
    ours, plain, copies = sorted_list.SortedList(keys[:50]), set(keys[:50]), []
    for turn in range(400):
        key, method = rng.choice(keys), "add" if rng.random() < 0.9 - turn / 400 else "discard"
        getattr(ours, method)(key), getattr(plain, method)(key)
        if turn % 100 == 0:
            copies.append((ours.copy(), plain.copy()))
        for each, expected in [(ours, plain), rng.choice(copies)]:
            low, high = sorted([rng.choice(keys)[:2], (*rng.choice(keys)[:2], inf)])
            within = sorted(key for key in expected if low <= key < high)
            found = each.range(low, high)
            assert (list(found.items(1)), len(found)) == (within, len(within))
    assert (list(ours), len(ours)) == (sorted(plain), len(plain))
