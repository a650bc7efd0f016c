"""Reads damaged files, under a cap on time and memory.

    python -m tests.sources.files.fuzz [SECONDS [SEED]]

Each must be read or refused with its place, the same way in any chunks. JSON is read exactly when
a plain loop over Python's decoder can read it.
"""

import faulthandler
import gzip
import json
import random
import re
import resource
import sys
import time
from collections import Counter
from datetime import datetime
from unittest.mock import patch

import bson
import psutil

from aggpipe import AggregationError
from aggpipe.formats import json_scanner
from tests.sources.files.support import LAYOUTS, Trickle, read

SECONDS_EACH = 10
MEMORY_BYTES = 512 << 20
DOCUMENTS = [
    {"_id": bson.ObjectId(b"twelve bytes"), "at": datetime(2024, 2, 29), "n": bson.Int64(7)},
    {"text": 'é😀\n"}{', "list": [{}, {"a": [1.5, None]}], "data": bson.Binary(b"ab", 128)},
    {"re": bson.Regex("a+", "i"), "code": bson.Code("x", {"x": 1}), "ts": bson.Timestamp(1, 2)},
    {"ref": bson.DBRef("c", 1), "low": bson.MinKey(), "n": bson.Decimal128("1.50")},
    {},
]
PIECES = [
    *(bytes([byte]) for byte in b'{}[]",:\n\r\\\0\xff\x80-e.'),
    *(b"\\ud83d", b"null", b"true", b"{}", b"1e999", b"9" * 30, b"9" * 5000, b"\xff\xff\xff\x7f"),
    *(b'"$date":', b'{"$date":1}', b'"$oid"', b'{"$undefined":1}', b"[" * 3000, b'{"a":' * 3000),
]
GROUPING = [{"$group": {"_id": None, **{name: {"$push": f"${name}"} for name in ("at", "n")}}}]


def damaged(data, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        start, other = rng.randint(0, len(data)), rng.randint(0, len(data))
        piece = rng.choice([b"", rng.randbytes(1), rng.choice(PIECES), data[other : other + 20]])
        data = data[:start] + piece + data[start + rng.choice([0, 1, len(piece), 9]) :]
    return data


def plain_count(data):
    """How many documents there are, or None if it is not JSON documents."""
    count, decoder = 0, json.JSONDecoder()
    try:
        text = data.decode()
        while text := text.lstrip(" \t\r\n\ufeff"):
            value, end = decoder.raw_decode(text)
            items, text = value if type(value) is list else [value], text[end:]
            if any(type(item) is not dict for item in items):
                return None
            count += len(items)
    except (ValueError, RecursionError):
        return None
    return count


def outcome(data, name, sizes, pipeline):
    try:
        return read(Trickle(data, sizes, name), pipeline)
    except AggregationError as error:
        assert re.search(rf"{name}, (line|offset) \d|nested more than", str(error)), error
        return None


def attempt(seed):
    """Checks one damaged file, and says what became of it."""
    rng = random.Random(seed)
    name = rng.choice([*LAYOUTS, "dump.bson", "dump.bson", "lines.jsonl"])
    data = LAYOUTS[name](rng.choices(DOCUMENTS, k=rng.randint(1, 4)))
    if rng.random() < 0.1:
        data, name = gzip.compress(data, mtime=0), name + ".gz"
    data = damaged(data, rng)
    for pipeline in [], GROUPING, [{"$count": "n"}]:
        found = outcome(data, name, [1 << 20], pipeline)
        with patch.object(json_scanner, "_SMALL_BLOCK", 0):
            assert repr(found) == repr(outcome(data, name, [1 << 20], pipeline))
        assert repr(found) == repr(outcome(data, name, [rng.randint(1, 50)], pipeline))
    if not name.endswith((".gz", ".bson")) and b"\\ud" not in data and b"\xef\xbb" not in data[1:]:
        count = None if found is None else sum(row["n"] for row in found)
        assert count == plain_count(data)
    return "refused" if found is None else "read"


def main(seconds=30, first_seed=0, attempt=attempt):
    cap = psutil.Process().memory_info().vms + MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    outcomes, deadline = Counter(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        seed = first_seed + outcomes.total()
        faulthandler.dump_traceback_later(SECONDS_EACH, exit=True)
        try:
            outcomes[attempt(seed)] += 1
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise
    faulthandler.cancel_dump_traceback_later()
    print(*(f"{count:,} damaged files: {outcome}" for outcome, count in outcomes.items()), sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
