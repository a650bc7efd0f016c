"""A later sort key is ranked only where the earlier ones tie."""

import random

import pytest

import aggpipe


@pytest.mark.parametrize("distinct", [2, 300, 10**6])
def test_ties_fall_to_later_keys_and_then_to_position(distinct):
    rng, by = random.Random(0), {"sortBy": {"a": -1, "b": 1}, "output": "$_id"}
    documents = [
        {"_id": n, "g": n % 3, "a": rng.randrange(distinct), "b": rng.choice("xyz")}
        for n in range(6000)
    ]
    picks = {name: {f"${name}": by} for name in ("top", "bottom")}
    picks |= {name: {f"${name}": by | {"n": 4}} for name in ("topN", "bottomN")}
    for group in aggpipe.aggregate(documents, [{"$group": {"_id": "$g", **picks}}]):
        ranked = sorted(documents[group["_id"] :: 3], key=lambda each: (-each["a"], each["b"]))
        ids = [each["_id"] for each in ranked]
        assert [group[name] for name in picks] == [ids[0], ids[-1], ids[:4], ids[-4:]]
