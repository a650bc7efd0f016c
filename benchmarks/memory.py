"""Peak memory above the idle process: streaming, spilling, and failing at the limit.

python -m benchmarks.memory [--limit-mb 100]

Each job runs in a process of its own, over a generator, and its result is checked by arithmetic.
"""

import argparse
import json
import resource
import subprocess
import sys
import time

import psutil

import aggpipe
from benchmarks.timing import report

MB = 1 << 20
DOCUMENT_BYTES = 1000  # in BSON, and more than that as Python objects
PRIME = 1_000_003


def documents(count: int):
    for n in range(count):
        yield {"_id": n, "key": n * PRIME % count, "n": n % 7, "text": f"{n:0{DOCUMENT_BYTES}}"}


def sort(count: int, **options) -> None:
    seen = 0
    for doc in aggpipe.aggregate(documents(count), [{"$sort": {"key": 1}}], **options):
        assert doc["key"] == seen == int(doc["text"]) * PRIME % count
        seen += 1
    assert seen == count


def group(count: int, **options) -> None:
    """Half as many groups as documents, each with the text of both."""
    key = {"$mod": ["$_id", count // 2]}
    stage = {"$group": {"_id": key, "n": {"$sum": "$n"}, "texts": {"$push": "$text"}}}
    total = 0
    for doc in aggpipe.aggregate(documents(count), [stage], **options):
        pair = [doc["_id"], doc["_id"] + count // 2]
        assert list(map(int, doc["texts"])) == pair and doc["n"] == sum(n % 7 for n in pair)
        total += sum(pair)
    assert total == count * (count - 1) // 2


def stream(count: int, **options) -> None:
    pipeline = [{"$match": {"n": 3}}, {"$set": {"twice": {"$multiply": ["$_id", 2]}}}]
    total = sum(doc["twice"] for doc in aggpipe.aggregate(documents(count), pipeline, **options))
    assert total == 2 * sum(range(3, count, 7))


def measure_here(job: str, count: int, options: dict) -> dict:
    run = {"sort": sort, "group": group, "stream": stream}[job]
    run(100)
    idle, start, code = psutil.Process().memory_info().rss, time.perf_counter(), None
    try:
        run(count, **options)
    except aggpipe.MemoryLimitError as error:
        code = error.code
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"mb": (peak - idle) / MB, "code": code, "seconds": time.perf_counter() - start}


def measure(job: str, count: int, **options) -> dict:
    command = [sys.executable, "-m", __spec__.name, "--here", json.dumps([job, count, options])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit-mb", type=int, default=100)
    parser.add_argument("--here", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        return print(json.dumps(measure_here(*json.loads(arguments.here))))
    limit = arguments.limit_mb
    count = 10 * limit * MB // DOCUMENT_BYTES // 2 * 2
    for size in count // 10, count:
        print(f"streaming {size:,} documents: {measure('stream', size)['mb']:.1f} MB")
    for job in "sort", "group":
        for disk in True, False:
            found = measure(job, count, memory_limit=limit * MB, allow_disk_use=disk)
            assert found["code"] == (None if disk else 292)
            outcome = f"spills in {found['seconds']:.0f} s" if disk else "fails with 292"
            report(f"{job} {outcome}; peak over the limit", found["mb"] / limit, 1.5)
    return None


if __name__ == "__main__":
    main()
