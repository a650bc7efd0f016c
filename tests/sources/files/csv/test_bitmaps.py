"""Bits in words, against the same steps on a list."""

import random
from itertools import accumulate

import pytest

from aggpipe.sources.files.csv import bitmaps


@pytest.mark.parametrize("size", [1, 2, 63, 64, 65, 128, 1000])
def test_each_step_across_the_ends_of_words(size):
    def bits(words):
        return [n for n in bitmaps.positions(words).tolist() if n < size]

    for seed in range(20):
        raw = random.Random(seed).choices([0, 7], k=size)
        (absent, words), found = (
            bitmaps.where(bytes(raw), b"\5\7"),
            {n for n in range(size) if raw[n]},
        )
        assert not absent.any()
        assert [bitmaps.count(words, end) for end in range(size + 1)] == [
            0,
            *accumulate(map(bool, raw)),
        ]
        odd = bitmaps.odd_so_far(words)
        assert bits(odd) == [n for n, total in enumerate(accumulate(raw)) if total % 2]
        assert bitmaps.ends_set(odd) == len(found) % 2
        assert [*map(bits, bitmaps.neighbours(words, size))] == [
            [n for n in range(size) if n + step in {-1, *found, size}] for step in (-1, 1)
        ]
