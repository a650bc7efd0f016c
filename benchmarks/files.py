"""Five jobs over a mongoexport file and a mongodump file, beside what a user would pick instead.

python -m benchmarks.files [--documents 300000] [--workers 2] [--only PART ...]

peers    CPU time over all threads, beside DuckDB and Polars. They cannot read BSON, so that stands
         beside pymongo's decoder, which does nothing with the documents.
workers  Elapsed time on local workers, beside the peers' threads.
memory   Peak memory over the files, and over ones five times as large.
shapes   CPU time over irregular documents, and over a fifth as many of 100 fields, beside decoding.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import bson
import duckdb
import polars as pl
from bson import json_util

import aggpipe
from aggpipe.cluster import local_cluster
from benchmarks.everyday_jobs import each_order
from benchmarks.file_jobs import FILE_JOBS, FileJob, irregular_orders, wide_orders
from benchmarks.timing import Jobs, cpu_times, fastest, report
from benchmarks.workloads import Doc, agree

PARTS = ["peers", "workers", "memory", "shapes"]
Row = dict[str, float]  # each contender's seconds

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


class Export(NamedTuple):
    """The same documents as mongoexport and mongodump write them, and each job's result."""

    text: Path
    dump: Path
    count: int
    wanted: dict[str, list[Doc]]


def decoded(dump: Path) -> Iterator[Doc]:
    with dump.open("rb") as file:
        yield from bson.decode_file_iter(file)


def decode_bson(dump: Path) -> None:
    with dump.open("rb") as file:
        deque(bson.decode_file_iter(file), maxlen=0)


def decode_lines(text: Path) -> None:
    with text.open(encoding="utf-8") as file:
        deque(map(json.loads, file), maxlen=0)


def export(folder: Path, documents: Iterable[Doc]) -> Export:
    text, dump, count = folder / "orders.jsonl", folder / "orders.bson", 0
    with text.open("w", encoding="utf-8") as lines, dump.open("wb") as blocks:
        for document in documents:
            lines.write(json_util.dumps(document, separators=(",", ":")) + "\n")
            blocks.write(bson.encode(document))
            count += 1
    wanted = {name: job.by_hand(decoded(dump)) for name, job in FILE_JOBS.items()}
    return Export(text, dump, count, wanted)


def run(path: Path, job: FileJob, cluster: object) -> list[Doc]:
    return aggpipe.aggregate(path, job.pipeline, cluster=cluster).to_list()


def with_duckdb(text: Path, job: FileJob) -> list[float]:
    query = duckdb.execute(f"with docs as (from read_json(?)) {job.sql}", [str(text)])
    place = [column[0] for column in query.description].index(job.figure)
    return [row[place] for row in query.fetchall()]


def with_polars(text: Path, job: FileJob) -> list[float]:
    return job.in_polars(pl.scan_ndjson(text)).collect()[job.figure].to_list()


def _checked(name: str, ways: Jobs, want: object) -> Jobs:
    for way, job in ways.items():
        if not agree(job(), want):
            raise SystemExit(f"{way} gave a wrong result for {name}")
    return ways


def ours(files: Export, name: str, cluster: object = None) -> Jobs:
    paths = files.text, files.dump
    ways = {path.suffix: partial(run, path, FILE_JOBS[name], cluster) for path in paths}
    return _checked(name, ways, files.wanted[name])


def peers(files: Export, name: str) -> Jobs:
    job, readers = FILE_JOBS[name], {"DuckDB": with_duckdb, "Polars": with_polars}
    ways = {peer: partial(read, files.text, job) for peer, read in readers.items()}
    return _checked(name, ways, [row[job.figure] for row in files.wanted[name]])


def table(title: str, files: Export, rows: Iterable[Row]) -> list[Row]:
    """Prints each job's row as soon as it is measured."""
    print(f"\n{title}, in ns a document; {files.count:,} documents")
    done = []
    for name, row in zip(FILE_JOBS, rows):
        cells = (f"{way} {seconds / files.count * 1e9:<7.0f}" for way, seconds in row.items())
        print(f"{name:20}", *cells, flush=True)
        done.append(row)
    return done


def mean(rows: list[Row], way: str, *others: str) -> float:
    """The geometric mean of a contender's time over that of the fastest of some others."""
    return geometric_mean(row[way] / min(row[other] for other in others) for row in rows)


def beside_peers(files: Export) -> None:
    decoder = {"decoding": partial(decode_bson, files.dump)}
    times = (cpu_times({**ours(files, n), **peers(files, n), **decoder}) for n in FILE_JOBS)
    rows = table("CPU time", files, times)
    report(".jsonl over the faster peer", mean(rows, ".jsonl", "DuckDB", "Polars"), 0.7)
    report(".bson over decoding", mean(rows, ".bson", "decoding"), 0.2)


def on_workers(files: Export, workers: int) -> None:
    start = time.perf_counter()
    with local_cluster(workers) as client:
        started = time.perf_counter() - start
        times = (fastest({**ours(files, n, client), **peers(files, n)}) for n in FILE_JOBS)
        rows = table(f"Elapsed time on {workers} workers", files, times)
    print(f".jsonl over the faster peer: {mean(rows, '.jsonl', 'DuckDB', 'Polars'):.3g}")
    print(f"Polars has {pl.thread_pool_size()} threads")
    print(f"starting the workers, not counted: {started:.1f} s")


def beside_decoders(shape: str, files: Export) -> None:
    decoders = {
        "json.loads": partial(decode_lines, files.text),
        "decoding": partial(decode_bson, files.dump),
    }
    times = (cpu_times({**ours(files, name), **decoders}) for name in FILE_JOBS)
    rows = table(f"CPU time, {shape}", files, times)
    report(f"{shape}, .jsonl over json.loads", mean(rows, ".jsonl", "json.loads"), 0.35)
    report(f"{shape}, .bson over decoding", mean(rows, ".bson", "decoding"), 0.35)


def peak_memory(files: Export) -> None:
    print("\nPeak memory above the idle process, for filter_and_group")
    pipeline = json.dumps(FILE_JOBS["filter_and_group"].pipeline)
    for path in files.text, files.dump:
        with (larger := path.with_stem("larger")).open("wb") as copies:
            for _ in range(5):
                with path.open("rb") as file:
                    shutil.copyfileobj(file, copies)
        for each in path, larger:
            peak = int(subprocess.check_output([sys.executable, "-c", MEMORY, each, pipeline]))
            print(f"{path.suffix:7}{each.stat().st_size / 2**20:6.0f} MB: {peak / 2**20:.1f} MB")
        larger.unlink()


def main() -> None:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("--documents", type=int, default=300_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    count, parts = arguments.documents, arguments.only
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if parts != ["shapes"]:
            files = export(folder, each_order(count))
        if "peers" in parts:
            beside_peers(files)
        if "workers" in parts:
            on_workers(files, arguments.workers)
        if "memory" in parts:
            peak_memory(files)
        if "shapes" in parts:
            beside_decoders("irregular", export(folder, irregular_orders(count)))
            beside_decoders("100 fields", export(folder, wide_orders(count // 5)))


if __name__ == "__main__":
    main()
