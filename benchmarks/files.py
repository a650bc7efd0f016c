"""A grouping over a file, against decoding that file alone, and its memory as the file grows.

python -m benchmarks.files [DOCUMENTS]
"""

from __future__ import annotations

import json
import math
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import bson
from bson import json_util

import aggpipe
from benchmarks.workloads import WORKLOADS, Doc, Workload, sales

TARGET = 1.3
DISTINCT = 10_000
ROUNDS = 5


def quantities(key: object, key_of: Callable[[Doc], object]) -> Workload:
    def by_hand(documents: list[Doc]) -> list[Doc]:
        sums: Counter[Any] = Counter()
        for document in documents:
            sums[key_of(document)] += document["qty"]
        return [{"_id": name, "qty": qty} for name, qty in sorted(sums.items())]

    return Workload(
        [{"$group": {"_id": key, "qty": {"$sum": "$qty"}}}, {"$sort": {"_id": 1}}], by_hand
    )


JOBS = {
    "totals_by_store": WORKLOADS["totals_by_store"],
    "pricing_summary": WORKLOADS["pricing_summary"],  # six fields, one of them a date
    "by_object_id": quantities("$product", lambda sale: sale["product"]),
    "by_nested_date": quantities(
        {"$year": "$customer.since"}, lambda sale: sale["customer"]["since"].year
    ),
}

# Run in a new process. It prints its peak memory above the idle process, in bytes.
MEMORY = """
import json, sys, threading, aggpipe, psutil
aggpipe.aggregate([{}] * 100, json.loads(sys.argv[2])).to_list()  # loads the engine
process, done = psutil.Process(), threading.Event()
idle = peak = process.memory_info().rss
def watch():
    global peak
    while not done.wait(0.005):
        peak = max(peak, process.memory_info().rss)
threading.Thread(target=watch, daemon=True).start()
aggpipe.aggregate(sys.argv[1], json.loads(sys.argv[2])).to_list()
print(peak - idle)
"""


def decode_bson(path: Path) -> None:
    with path.open("rb") as file:
        deque(bson.decode_file_iter(file), maxlen=0)


def decode_lines(path: Path) -> None:
    with path.open(encoding="utf-8") as file:
        deque(map(json.loads, file), maxlen=0)


def as_stored(sale: Doc) -> Doc:
    """With ObjectIds for its own key and its product's, and a date in a nested document."""
    product = bson.ObjectId(f"{sale['product']:024x}")
    customer = {**sale["customer"], "since": sale["at"]}
    return {**sale, "_id": bson.ObjectId(), "product": product, "customer": customer}


def contents(documents: list[Doc]) -> dict[str, bytes]:
    """What mongodump and mongoexport would write."""
    lines = [json_util.dumps(document, separators=(",", ":")) + "\n" for document in documents]
    return {".bson": b"".join(map(bson.encode, documents)), ".jsonl": "".join(lines).encode()}


def write(path: Path, data: bytes, copies: int) -> None:
    with path.open("wb") as file:
        file.writelines([data] * copies)


def seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    action(*arguments)
    return time.process_time() - start


def group(path: Path, job: str) -> list[Doc]:
    return aggpipe.aggregate(path, JOBS[job].pipeline).to_list()


def check(found: list[Doc], expected: list[Doc]) -> None:
    for row, right in zip(found, expected, strict=True):
        assert row.keys() == right.keys() and row["_id"] == right["_id"], (row, right)
        assert all(math.isclose(row[k], right[k]) for k in row.keys() - {"_id"}), (row, right)


def peak_megabytes(path: Path) -> float:
    pipeline = json.dumps(JOBS["totals_by_store"].pipeline)
    command = [sys.executable, "-c", MEMORY, str(path), pipeline]
    return int(subprocess.check_output(command)) / 2**20


def main(count: int = 200_000) -> None:
    copies = max(1, count // DISTINCT)
    print(f"{copies * DISTINCT:,} documents; best CPU time of {ROUNDS}; target {TARGET}x or less")
    documents = list(map(as_stored, sales(DISTINCT)))
    expected = {job: JOBS[job].by_hand(documents * copies) for job in JOBS}
    files = contents(documents)
    del documents  # or the garbage collector would visit them during the timings
    with tempfile.TemporaryDirectory() as folder:
        for suffix, data in files.items():
            path = Path(folder, "sales" + suffix)
            decode = decode_bson if suffix == ".bson" else decode_lines
            write(path, data, copies)
            for job in JOBS:
                check(group(path, job), expected[job])
                rounds = [(seconds(decode, path), seconds(group, path, job)) for _ in range(ROUNDS)]
                alone, whole = map(min, zip(*rounds))
                print(
                    f"{suffix:7}{job:17}decoding {alone:.2f} s, grouping {whole:.2f} s: "
                    f"{whole / alone:.2f}x{'' if whole / alone <= TARGET else ', over the target'}"
                )
            for scale in 1, 5:
                write(path, data, copies * scale)
                size = path.stat().st_size / 2**20
                print(
                    f"{suffix:7}{size:.0f} MB file: peak {peak_megabytes(path):.1f} MB above idle"
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
