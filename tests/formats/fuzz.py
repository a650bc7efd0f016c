"""Scans blocks of BSON in which one document is damaged, under a cap on time and memory.

    python -m tests.formats.fuzz [SECONDS [SEED]]

The other documents keep their values. The damaged one is refused with its place, or gives what a
plain walk over its own bytes finds.
"""

import random
import sys

import bson
import numpy as np
from bson.errors import BSONError

from aggpipe import AggregationError
from aggpipe.columns.arrays import Arrays
from aggpipe.formats.bson_elements import document_of, elements
from aggpipe.formats.bson_scanner import Block
from aggpipe.values.encoding import DECODING, to_bson
from aggpipe.values.types import MISSING
from tests.generating import values
from tests.sources.files import fuzz

LENGTHS = [0, 1, 4, 5, 255, 2**24, 2**31 - 1, 2**31, 2**32 - 1]


def damaged(document, rng):
    """As long as it was, so that the chain of lengths holds."""
    data = bytearray(document)
    for _ in range(rng.choice([1, 1, 3])):
        piece = rng.choice([rng.randbytes(1), b"\0", rng.choice(LENGTHS).to_bytes(4, "little")])
        start = rng.randint(4, len(data) - len(piece))
        data[start : start + len(piece)] = piece
    return bytes(data)


def own_value(document, name):
    """By pymongo, from just that element."""
    found = dict(elements(document)).get(key := name.encode() + b"\0")
    return bson.decode(document_of([key], [found]), DECODING).get(name, MISSING)


def spelt(value):
    return value if value is MISSING else to_bson({"": value})


def attempt(seed):
    rng = random.Random(seed)
    documents = values.documents(rng, 70)
    if seed % 2:  # which are read by their layout
        documents = [each if rng.random() < 0.1 else documents[0] for each in documents]
    encoded, row = list(map(to_bson, documents)), rng.randrange(70)
    encoded[row] = damaged(encoded[row], rng)
    bounds = np.cumsum([0, *map(len, encoded)])
    column = Block(b"".join(encoded), bounds, DECODING, "offset {}".format).documents()
    try:
        for name in rng.sample(sorted(documents[0]), 4):
            found = column.field(name)
            found.view(Arrays).elements.field("p").raw()
            got = found.raw()
            want = [
                own_value(encoded[row], name) if n == row else each.get(name, MISSING)
                for n, each in enumerate(documents)
            ]
            assert list(map(spelt, got)) == list(map(spelt, want))
    except AggregationError as error:
        assert str(error).startswith(f"offset {bounds[row]}: "), error
        try:
            bson.decode(encoded[row], DECODING)
        except BSONError:
            return "refused"
        return "refused, though pymongo reads it"
    return "read"


if __name__ == "__main__":
    fuzz.main(*map(int, sys.argv[1:]), attempt=attempt)
