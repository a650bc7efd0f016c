"""Peak resident memory of every stage, over the limit, on data that is three times the limit.

python -m benchmarks.stage_memory [--only REGEX] [--limit-mb 50]

Each stage runs on small, large and uneven documents; from a list, a generator and files; with and
without disk use. Each run is a forked process, and may end with code 292. It needs Linux.
"""

import argparse
import gc
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import bson
import psutil
from bson import json_util

import aggpipe
from aggpipe.stages.parser import STAGES
from benchmarks.timing import report

FILES = "bson", "jsonl"
MB = 1 << 20
PRIME = 1_000_003
SIZE = {"$project": {"n": {"$size": "$all"}}}  # a result that the caller keeps is not the run's
SELF = {"from": "other", "as": "all"}
BY_KEY = {"sortBy": {"key": 1}}
DISTINCT = {
    "init": set,
    "accumulate": lambda seen, text: seen.add(text) or seen,
    "accumulateArgs": [{"$toUpper": "$text"}],
    "merge": set.union,
    "finalize": len,
}


def window(output, **options):
    return {"$setWindowFields": {**BY_KEY, **options, "output": {"w": output}}}


def correlated(*conditions):
    pipeline = [{"$match": {"$expr": {"$and": list(conditions)}}}, {"$set": {"seen": "$$k"}}]
    return {"$lookup": {**SELF, "let": {"k": "$key"}, "pipeline": pipeline}}


PIPELINES = {
    "match": [{"$match": {"text": {"$regex": "1"}}}, {"$skip": 5}, {"$limit": 10**9}],
    "project": [{"$project": {"text": {"$toUpper": "$text"}, "items.a": 1}}, {"$unset": "x"}],
    "set": [{"$set": {f"f{n}": {"$concat": ["$text", str(n)]}}} for n in range(12)],
    "addFields, sort": [
        {"$addFields": {"more": {"$concat": ["$text", "!"]}}},
        {"$sort": {"key": 1}},
    ],
    "replaceRoot": [{"$replaceRoot": {"newRoot": {"a": "$$ROOT"}}}, {"$replaceWith": "$a"}],
    "redact": [{"$redact": "$$DESCEND"}, {"$sort": {"key": 1}}],
    "unwind": [{"$unwind": "$items"}, {"$group": {"_id": "$items.a", "text": {"$last": "$text"}}}],
    "sort": [{"$sort": {"key": 1}}],
    "sort by text": [{"$sort": {"text": 1}}],
    "sort by document": [{"$set": {"by": {"t": "$text", "i": "$items"}}}, {"$sort": {"by": 1}}],
    "sort by collation": [{"$sort": {"text": -1}}],
    "top-k": [{"$set": {"t": {"$toUpper": "$text"}}}, {"$sort": {"size": -1}}, {"$limit": 300}],
    "sample": [{"$sample": {"size": 100_000}}],
    "count": [{"$count": "n"}],
    "group by text": [{"$sortByCount": {"$toUpper": "$text"}}],
    "group by document": [{"$group": {"_id": {"$mergeObjects": ["$$ROOT"]}}}],
    "group by collation": [{"$group": {"_id": "$text"}}],
    "group, first": [
        {"$sort": {"key": 1}},
        {"$group": {"_id": "$half", "d": {"$first": "$$ROOT"}}},
    ],
    "group, push": [{"$group": {"_id": "$half", "all": {"$push": "$$ROOT"}}}, SIZE],
    "group, push all": [{"$group": {"_id": None, "all": {"$push": {"$toUpper": "$text"}}}}, SIZE],
    "group, set": [{"$group": {"_id": "$n", "all": {"$addToSet": {"t": "$text"}}}}, SIZE],
    "group, Python": [{"$group": {"_id": "$n", "n": {"$accumulator": DISTINCT}}}],
    "bucket": [
        {
            "$bucket": {
                "groupBy": "$n",
                "boundaries": [0, 3, 9],
                "output": {"all": {"$push": "$text"}},
            }
        },
        SIZE,
    ],
    "bucketAuto": [
        {"$bucketAuto": {"groupBy": "$text", "buckets": 9, "output": {"last": {"$last": "$items"}}}}
    ],
    "window": [window({"$sum": "$n"}, partitionBy="$half")],
    "window, one partition": [window({"$push": "$text", "window": {"documents": [-3, 0]}})],
    "fill": [{"$fill": {**BY_KEY, "partitionBy": "$half", "output": {"x": {"method": "locf"}}}}],
    "densify": [{"$densify": {"field": "key", "range": {"step": 0.5, "bounds": "full"}}}],
    "lookup": [{"$lookup": {**SELF, "localField": "key", "foreignField": "_id"}}],
    "lookup, pipeline": [correlated({"$eq": ["$_id", "$$k"]})],
    "lookup, range": [correlated({"$gte": ["$_id", "$$k"]}, {"$lte": ["$_id", "$$k"]})],
    "lookup, many": [
        {"$limit": 20},
        {"$lookup": {**SELF, "localField": "n", "foreignField": "n"}},
        {"$unwind": "$all"},
        {"$project": {"all.key": 1}},
    ],
    "graphLookup": [
        {
            "$graphLookup": {
                **SELF,
                "startWith": "$key",
                "connectFromField": "key",
                "connectToField": "_id",
                "maxDepth": 2,
                "depthField": "depth",
            }
        }
    ],
    "unionWith": [{"$unionWith": {"pipeline": [{"$documents": [{}]}]}}, {"$unionWith": "other"}],
    "facet": [
        {"$facet": {"all": [{"$set": {"t": {"$toUpper": "$text"}}}], "n": [{"$count": "n"}]}},
        SIZE,
    ],
    "geoNear": [{"$geoNear": {"near": [0, 0], "key": "at", "distanceField": "d"}}],
    "score": [{"$score": {"score": "$key", "normalization": "minMaxScaler"}}],
    "rankFusion": [{"$rankFusion": {"input": {"pipelines": {"a": [{"$sort": {"key": 1}}]}}}}],
    "scoreFusion": [
        {
            "$scoreFusion": {
                "input": {
                    "pipelines": {"a": [{"$score": {"score": "$n"}}]},
                    "normalization": "none",
                }
            }
        }
    ],
    "out": [{"$limit": 10}, {"$out": "target"}],
    "merge": [{"$project": {"_id": "$n", "text": 1}}, {"$merge": "target"}],
}


def document(number: int, count: int, size: int) -> dict:
    """About so many bytes in memory, half as text and half as small documents."""
    return {
        "_id": number,
        "key": number * PRIME % count,
        "half": number // 2,
        "n": number % 7,
        "size": size,
        "at": [number % 90, number % 89],
        "text": f"{number}x".rjust(size // 2, "y"),
        "items": [{"a": place % 5} for place in range(size // 400)],
    }


def documents(shape: str, nbytes: int):
    """Uneven ones are small at first, then rarely large, and then all large."""
    small, large = 400, 400_000
    third = nbytes // 3 // (small + 600)
    sizes = {
        "small": [(small, 3 * third)],
        "large": [(large, nbytes // large)],
        "uneven": [
            (small, third // 2),
            *[(small, 400), (large, 1)] * 60,
            (large, nbytes // 2 // large),
        ],
    }[shape]
    count, numbers = sum(times for _, times in sizes), iter(range(1 << 62))
    return (document(next(numbers), count, size) for size, times in sizes for _ in range(times))


def run(name: str, source, **options) -> int | None:
    if "collation" in name:
        options["collation"] = {"locale": "en"}
    options["mongodb_version"] = "8.3"
    others = {"other": source(), "target": aggpipe.Database().target}
    try:
        for _ in aggpipe.aggregate(source(), PIPELINES[name], collections=others, **options):
            pass
    except aggpipe.MemoryLimitError as error:
        return error.code
    return None


def as_line(document) -> bytes:
    return json_util.dumps(document).encode() + b"\n"


def measure_here(shape: str, kind: str, names: list[str], limit: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        suffix, encode = (".jsonl", as_line) if kind == "jsonl" else (".bson", bson.encode)
        few, path = Path(folder, f"few{suffix}"), Path(folder, f"all{suffix}")
        few.write_bytes(b"".join(map(encode, documents("small", 100_000))))
        for name in names:  # so that the code is loaded
            run(name, lambda: few)
        with path.open("wb") as file:
            file.writelines(map(encode, documents(shape, 3 * limit) if kind in FILES else ()))
        held = list(documents(shape, 3 * limit)) if kind == "list" else None
        source = {"list": lambda: held, **dict.fromkeys(FILES, lambda: path)}.get(kind)
        gc.freeze()
        for name, disk in product(names, (False, True)):
            if child := os.fork():
                os.waitpid(child, 0)
                continue
            idle, code = psutil.Process().memory_info().rss, "a crash"
            try:
                given = source or (lambda: documents(shape, 3 * limit))
                code = run(name, given, memory_limit=limit, allow_disk_use=disk)
            finally:
                usage = resource.getrusage(resource.RUSAGE_SELF)
                ratio = (usage.ru_maxrss * 1024 - idle) / limit
                print(json.dumps([name, disk, code, ratio, usage.ru_utime]), flush=True)
                sys.excepthook(*sys.exc_info()) if code == "a crash" else None
                os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit-mb", type=int, default=50)
    parser.add_argument("--only", default="", help="matched against 'shape source pipeline'")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        return measure_here(*json.loads(arguments.here))
    written = {name for stages in PIPELINES.values() for name in re.findall(r"\$\w+", repr(stages))}
    print("not covered, as only a server runs them:", *sorted({*STAGES} - written))
    results = []
    for shape, kind in product(("small", "large", "uneven"), ("list", "generator", *FILES)):
        names = [name for name in PIPELINES if re.search(arguments.only, f"{shape} {kind} {name}")]
        job = json.dumps([shape, kind, names, arguments.limit_mb * MB])
        command = [sys.executable, "-m", __spec__.name, "--here", job]
        with subprocess.Popen(command if names else ["true"], stdout=subprocess.PIPE) as process:
            for name, disk, code, ratio, seconds in map(json.loads, process.stdout):
                assert code in (None, 292), f"{name}: {code}"
                outcome = f"{'disk' if disk else 'no disk':7} {code or 'done':4} {seconds:5.1f} s"
                print(f"{ratio:5.2f} {shape:6} {kind:9} {name:22} {outcome}", flush=True)
                results.append((ratio, code))
    print(f"{len(results)} runs, of which {sum(code == 292 for _, code in results)} end with 292")
    return report("the highest peak over the limit", max(ratio for ratio, _ in results), 1.5)


if __name__ == "__main__":
    main()
