"""The memory guard and spilling."""

import itertools
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import tracemalloc
from collections import deque
from pathlib import Path
from types import MappingProxyType

import bson
import psutil
import pytest

import aggpipe
from aggpipe.memory import budget
from benchmarks.workloads import sales

SORT = {"$sort": {"key": 1}}
BY_KEY = {"localField": "key", "foreignField": "key"}
BUFFERING = {
    "$sort": SORT,
    "$group": {"$group": {"_id": "$key", "texts": {"$push": "$text"}}},
    "$bucketAuto": {
        "$bucketAuto": {"groupBy": "$key", "buckets": 9, "output": {"t": {"$max": "$text"}}}
    },
    "$setWindowFields": {
        "$setWindowFields": {
            "partitionBy": {"$mod": ["$key", 100]},
            "sortBy": {"key": 1},
            "output": {"rank": {"$rank": {}}},
        }
    },
    "$lookup": {"$lookup": {"from": "other", "as": "other", **BY_KEY}},
}
COUNT = 12_000


def documents(count=COUNT):
    return ({"_id": n, "key": n * 7919 % count, "text": f"{n:0300}"} for n in range(count))


def run(stage, **options):
    return aggpipe.aggregate(documents(), [stage], collections={"other": documents()}, **options)


@pytest.fixture
def spill_files(tmp_path, monkeypatch):
    """The open files in the temporary folder, which have no names."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    links = lambda: [str(link.resolve()) for link in Path("/proc/self/fd").iterdir()]  # noqa: E731
    return lambda: [link for link in links() if link.startswith(str(tmp_path))]


def test_the_default_is_a_tenth_of_usable_memory():
    assert (
        budget.parse_limit(None) == budget.parse_limit("10%") <= psutil.virtual_memory().total / 10
    )
    assert budget.parse_limit("1.5 MB") == 1_572_864


@pytest.mark.parametrize(
    "group, file",
    [("0::/app/web", "app/memory.max"), ("4:cpu,memory:/app", "memory/app/memory.limit_in_bytes")],
)
def test_a_container_limit_is_found(tmp_path, group, file):
    for name, text in ("proc/self/cgroup", group), (f"sys/fs/cgroup/{file}", "5000000\n"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert list(budget.container_limits(tmp_path)) == [5_000_000]


@pytest.mark.parametrize("name", BUFFERING)
def test_past_the_limit_a_stage_fails_or_spills(name):
    with pytest.raises(aggpipe.MemoryLimitError) as caught:
        run(BUFFERING[name], memory_limit="1MB").to_list()
    assert caught.value.code == 292
    for part in f"stage 1 ({name})", "limit is 1.0 MB", "$match or $project", "allow_disk_use":
        assert part in str(caught.value)
    spilled = run(BUFFERING[name], memory_limit="1MB", allow_disk_use=True).to_list()
    in_memory = run(BUFFERING[name]).to_list()
    if name == "$group":
        spilled, in_memory = (
            sorted(found, key=lambda d: d["_id"]) for found in (spilled, in_memory)
        )
    assert spilled == in_memory


def test_a_spilled_group_keeps_the_order_of_its_documents():
    outputs = {name: {f"${name}": "$_id"} for name in ("first", "last", "push")}
    stage = {"$group": {"_id": {"$mod": ["$_id", 4000]}, "t": {"$max": "$text"}, **outputs}}
    found = run(stage, memory_limit="300KB", allow_disk_use=True).to_list()
    assert sorted(doc["_id"] for doc in found) == list(range(4000))
    for doc in found:
        assert (
            doc["push"]
            == [doc["first"], doc["_id"] + 4000, doc["last"]]
            == [*range(doc["_id"], COUNT, 4000)]
        )


def test_what_a_facet_computes_from_a_few_large_documents_counts():
    large = [{"text": "x" * 200_000}] * 300
    upper = [{"$facet": {"all": [{"$set": {"t": {"$toUpper": "$text"}}}]}}, {"$count": "n"}]
    with pytest.raises(aggpipe.MemoryLimitError):
        aggpipe.aggregate(large, upper, memory_limit="20MB").to_list()


def test_a_join_that_does_not_fit_reads_its_collection_once():
    class Other:
        reads = 0

        def __iter__(self):
            self.reads += 1
            return ({"_id": n, "text": str(n) * 200} for n in range(20_000))

    stored = aggpipe.Database().docs
    stored.insert_many({"key": n} for n in range(2000))
    join = [{"$lookup": {"from": "other", "localField": "key", "foreignField": "_id", "as": "all"}}]
    with pytest.raises(aggpipe.MemoryLimitError):
        stored.aggregate(join, collections={"other": (other := Other())}, memory_limit="2MB").next()
    assert other.reads == 1


def test_the_callers_own_list_is_not_counted():
    assert len(aggpipe.aggregate(list(documents()), [SORT], memory_limit="1MB").to_list()) == COUNT


@pytest.mark.parametrize(
    "stage",
    [
        {"$sort": {"price": 1}},
        {"$group": {"_id": "$_id", "total": {"$sum": "$price"}}},
        {"$group": {"_id": "$store", "all": {"$push": "$$ROOT"}}},
        {"$group": {"_id": {"$toString": "$at"}, "tags": {"$first": "$tags"}}},
    ],
)
def test_the_estimate_is_near_what_tracemalloc_sees(stage):
    encoded, held = list(map(bson.encode, sales(1000))), []

    def source():
        for n in range(30_000):
            doc = bson.decode(encoded[n % 1000])
            yield doc | {"_id": n, "at": doc["at"].replace(microsecond=n // 1000 * 1000)}
        held.append((tracemalloc.get_traced_memory()[0], execution.run.budget.used))

    execution = aggpipe.compile([stage, {"$limit": 40_000}])._start(
        source(), {"memory_limit": "400MB"}
    )
    tracemalloc.start()
    try:
        next(execution.cursor())
    finally:
        tracemalloc.stop()
    ((traced, estimated),) = held
    assert 1 / 1.5 < estimated / traced < 1.5


@pytest.mark.parametrize("disk", [False, True])
@pytest.mark.parametrize(
    "stage",
    [
        {"$set": {"v": {"$range": [0, 2_000_000_000]}}},
        {
            "$set": {
                "v": {
                    "$reduce": {
                        "input": {"$range": [0, 64]},
                        "initialValue": "$text",
                        "in": {"$concat": ["$$value", "$$value"]},
                    }
                }
            }
        },
        {"$densify": {"field": "key", "range": {"step": 1.0, "bounds": [0.0, 1e15]}}},
    ],
    ids=["$range", "$reduce", "$densify"],
)
def test_a_value_that_explodes_is_refused(stage, disk):
    with pytest.raises(aggpipe.MemoryLimitError):
        aggpipe.aggregate(
            documents(3), [stage, {"$sortByCount": "$v"}], allow_disk_use=disk
        ).to_list()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("ending", ["success", "error", "close", "drop"])
def test_spill_files_have_no_name_and_end_with_the_run(ending, spill_files, tmp_path):
    late = {
        "$set": {"q": {"$divide": [1, {"$subtract": ["$key", COUNT - 1 + (ending != "error")]}]}}
    }
    cursor = aggpipe.aggregate(documents(), [SORT, late], memory_limit="1MB", allow_disk_use=True)
    next(cursor)
    assert spill_files() and not list(tmp_path.iterdir())
    if ending == "success":
        cursor.to_list()
    elif ending == "error":
        with pytest.raises(aggpipe.AggregationError):
            cursor.to_list()
    elif ending == "close":
        cursor.close()
    else:
        del cursor
    assert not spill_files()


SPILLING = """
import aggpipe, os, sys
job = sys.argv[1]
docs = ({"key": -n, "text": f"{n:0300}"} for n in range(12_000))
join = {"from": "other", "localField": "key", "foreignField": "key", "as": "other"}
source, stage = {"sort": (docs, {"$sort": {"key": 1}}), "join": ([{}], {"$lookup": join})}[job]
try:
    cursor = aggpipe.aggregate(
        source, [stage], collections={"other": docs}, memory_limit="1MB", allow_disk_use=True
    )
    next(cursor)
except aggpipe.AggregationError as error:
    sys.exit(str(error))
os.kill(os.getpid(), 9)
"""


def spill_in_a_process(job, folder, **options):
    command, env = [sys.executable, "-c", SPILLING, job], os.environ | {"TMPDIR": str(folder)}
    return subprocess.run(command, env=env, capture_output=True, text=True, **options)


@pytest.mark.parametrize("job", ["sort", "join"])
def test_a_kill_leaves_no_spill_file(job, tmp_path):
    assert spill_in_a_process(job, tmp_path).returncode == -signal.SIGKILL
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("job", ["sort", "join"])
def test_a_full_disk_gives_a_clear_error(job, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    message = spill_in_a_process(job, tmp_path, preexec_fn=limit_file_size).stderr
    assert "cannot spill to" in message and "Free some space" in message


def growing():
    yield from ({"n": n} for n in range(4095))
    yield from ({"text": f"{n}" + "x" * 100_000} for n in range(600))


VECTORS = [{"v": [0.5] * 1000}] * 3000
WIDE = {"a": list(range(700)), "b": [{"x": n} for n in range(700)]}


@pytest.mark.parametrize(
    "source, pipeline",
    [
        (growing, [{"$count": "n"}]),
        (lambda: [WIDE], [{"$unwind": "$a"}]),
        (lambda: [WIDE] * 4, [{"$unwind": "$a"}, {"$unwind": "$b"}, {"$count": "n"}]),
        (lambda: VECTORS, [{"$match": {"v": {"$lt": 0}}}]),
        (lambda: VECTORS, [{"$unwind": "$v"}, {"$group": {"_id": None, "n": {"$sum": "$v"}}}]),
    ],
    ids=["growing stream", "large results", "two unwinds", "long arrays", "unwound arrays"],
)
def test_batches_in_flight_are_sized_by_the_limit(source, pipeline):
    tracemalloc.start()
    try:
        deque(aggpipe.aggregate(source(), pipeline, memory_limit="16MB"), maxlen=0)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_any_mapping_can_be_spilled():
    docs = [{"key": -n, "v": [MappingProxyType({"n": n})]} for n in range(COUNT)]
    pipeline = [{"$set": {"w": {"$toString": "$key"}}}, SORT]
    found = aggpipe.aggregate(docs, pipeline, memory_limit="100KB", allow_disk_use=True)
    assert [doc["v"] for doc in found] == [[{"n": n}] for n in reversed(range(COUNT))]


def test_facet_keeps_none_of_its_input():
    paging = {"total": [{"$count": "n"}], "page": [{"$skip": 5}, {"$limit": 1}, {"$unset": "text"}]}
    found = run({"$facet": paging}, memory_limit="1MB").to_list()
    assert found == [{"total": [{"n": COUNT}], "page": [{"_id": 5, "key": 5 * 7919 % COUNT}]}]
    endless = ({} for _ in itertools.count())
    assert aggpipe.aggregate(endless, [{"$facet": {"a": [{"$limit": 9}]}}]).next() == {
        "a": [{}] * 9
    }


def test_a_failing_branch_ends_the_others():
    threads, failing = (
        threading.active_count(),
        {"$set": {"q": {"$divide": [1, {"$subtract": ["$_id", 900]}]}}},
    )
    with pytest.raises(aggpipe.AggregationError, match=r"in \$facet 'b'.*_id 900"):
        run({"$facet": {"a": [SORT], "b": [failing]}}).to_list()
    assert threading.active_count() <= threads


def test_a_spilled_sort_that_brings_large_documents_together():
    sizes = (100_000 if n % 40 == 0 else 1 for n in range(12_000))
    docs = ({"key": size, "text": f"{n:0{size}}"} for n, size in enumerate(sizes))
    tracemalloc.start()
    try:
        deque(aggpipe.aggregate(docs, [SORT], memory_limit="8MB", allow_disk_use=True), maxlen=0)
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


def test_only_one_partition_of_a_window_must_fit():
    seen = {"$push": "$n", "window": {"documents": ["unbounded", "current"]}}
    window = {"partitionBy": {"$mod": ["$n", 40]}, "sortBy": {"n": 1}, "output": {"seen": seen}}
    pipeline = [
        {"$setWindowFields": window},
        {"$group": {"_id": 0, "n": {"$sum": {"$size": "$seen"}}}},
    ]
    found = aggpipe.aggregate([{"n": n} for n in range(8000)], pipeline, memory_limit="4MB")
    assert found.next()["n"] == 40 * sum(range(201))
