"""Pipelines over files, lists and streams, on two worker processes."""

import gzip
import json
import os
import subprocess
import sys
import threading
from itertools import count

import pytest
from distributed import Client, LocalCluster
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe.cli import main
from aggpipe.cluster.settings import Cluster, Shares
from tests.cluster import generated
from tests.cluster.support import (
    bson_file,
    by_id,
    calling,
    eventually,
    shuffling,
    task_names,
)

DOCS = [{"_id": n, "k": n % 7, "text": f"t{n}"} for n in range(600)]
PROCESS = calling(os.getpid)


def stored(folder, documents):
    collection = aggpipe.Database()["documents"]
    collection.insert_many(documents)
    return collection


def json_files(folder, documents):
    lines = [json.dumps(document) + "\n" for document in documents]
    (folder / "0.jsonl").write_text("".join(lines[:400]))
    (folder / "1.jsonl.gz").write_bytes(gzip.compress("".join(lines[400:]).encode()))
    return str(folder / "*.jsonl*")


SOURCES = {
    "list": lambda folder, documents: documents,
    "generator": lambda folder, documents: iter(documents),
    "stored": stored,
    "bson": bson_file,
    "json": json_files,
}


@pytest.fixture(params=SOURCES)
def source(request, tmp_path):
    return SOURCES[request.param](tmp_path, DOCS)


def run(source, pipeline, cluster, **options):
    return aggpipe.aggregate(source, pipeline, cluster=cluster, **options).to_list()


def test_generated_pipelines_give_the_results_of_one_process(client, tmp_path):
    assert list(generated.differences(client, tmp_path, 100, seed=0)) == []


def test_workers_see_each_document_once_and_results_keep_their_order(client, source):
    results = run(source, [{"$set": {"process": PROCESS}}], client)
    assert os.getpid() not in {result.pop("process") for result in results}
    assert results == DOCS


@pytest.mark.parametrize("many_keys", [1, 100])
def test_order_within_a_group_survives(client, source, many_keys):
    group = {"_id": "$k", "first": {"$first": "$_id"}, "last": {"$last": "$_id"}}
    pipeline = [{"$group": group | {"all": {"$push": "$_id"}}}]
    members = [list(range(k, 600, 7)) for k in range(7)]
    assert by_id(run(source, pipeline, Cluster(client, many_keys=many_keys))) == [
        {"_id": k, "first": k, "last": ids[-1], "all": ids} for k, ids in enumerate(members)
    ]


def test_few_keys_are_merged_here_and_many_on_the_workers(client):
    def finishers(keys):
        documents = [{"k": n % keys} for n in range(24_000)]
        pipeline = [{"$group": {"_id": "$k", "n": {"$sum": 1}}}, {"$set": {"process": PROCESS}}]
        results = run(documents, pipeline, client)
        assert [result["n"] for result in results] == [24_000 // keys] * keys
        return {result["process"] for result in results}

    assert finishers(100) == {os.getpid()}
    assert os.getpid() not in finishers(12_000)  # though no one split has that many


def test_a_top_k_is_stable_across_splits(client, source):
    pipeline = [{"$sort": {"k": -1}}, {"$skip": 30}, {"$limit": 40}]
    assert run(source, pipeline, client) == DOCS[6::7][30:70]


def test_a_limit_stops_an_endless_source_and_leaves_no_task(client):
    endless = ({"n": n} for n in count())
    pipeline = [{"$match": {"n": {"$mod": [100, 0]}}}, {"$limit": 3}]
    assert run(endless, pipeline, client) == [{"n": 0}, {"n": 100}, {"n": 200}]
    eventually(lambda: not task_names(client))


def test_only_a_few_splits_are_ahead_of_the_reader(client, tmp_path):
    def seen(identifier):
        (tmp_path / f"seen{identifier}").touch()

    path, cluster = bson_file(tmp_path, DOCS), Cluster(client, split_bytes=200)
    with aggpipe.aggregate(
        path, [{"$set": {"x": calling(seen, "$_id")}}], cluster=cluster
    ) as found:
        assert next(found)["_id"] == 0
    eventually(lambda: not task_names(client))
    assert len(list(tmp_path.glob("seen*"))) < 60


def test_output_that_a_worker_cannot_hold_is_streamed_by_the_client(client, tmp_path):
    copies = {"$range": [0, {"$cond": [{"$eq": ["$_id", 300]}, 20_000, 1]}]}
    pipeline = [{"$set": {"n": copies, "process": PROCESS}}, {"$unwind": "$n"}]
    results = run(bson_file(tmp_path, DOCS), pipeline, client, memory_limit="2MB")
    assert [r["_id"] for r in results] == [*range(300), *[300] * 20_000, *range(301, 600)]
    assert results[300]["process"] == os.getpid() != results[0]["process"]


def test_all_workers_have_the_same_variables_and_collation(client):
    documents = [{"k": "aAbB"[n % 4]} for n in range(100)]
    group = {"_id": ["$k", "$$NOW", "$$draw"], "n": {"$sum": 1}}
    options = {"let": {"draw": {"$rand": {}}}, "collation": {"locale": "en", "strength": 1}}
    results = run(documents, [{"$group": group}], shuffling(client), **options)
    assert sorted((result["_id"][0], result["n"]) for result in results) == [("a", 50), ("b", 50)]


@pytest.mark.parametrize(
    "stage",
    [
        {"$set": {"x": {"$divide": [1, {"$subtract": ["$_id", 450]}]}}},
        {"$group": {"_id": "$k", "x": {"$sum": {"$divide": [1, {"$subtract": ["$_id", 450]}]}}}},
        {"$group": {"_id": "$k", "x": {"$mergeObjects": "$text"}}},
    ],
)
def test_an_error_is_that_of_one_process(client, stage):
    def failure(cluster):
        before = []
        with pytest.raises(OperationFailure) as caught:
            before.extend(aggpipe.aggregate(DOCS, [stage], cluster=cluster))
        return before, type(caught.value), caught.value.code, str(caught.value)

    assert failure(client) == failure(shuffling(client)) == failure(None)


def test_what_one_process_would_not_compute_does_not_fail(client):
    risky = {"$divide": [1, {"$cond": [{"$lt": ["$_id", 300]}, 1, 0]}]}
    grouped = run(DOCS, [{"$group": {"_id": "$k", "x": {"$first": risky}}}], shuffling(client))
    assert grouped == [{"_id": k, "x": 1} for k in range(7)]
    assert len(run(DOCS, [{"$match": {"$expr": risky}}, {"$limit": 250}], client)) == 250


def test_errors_of_functions_and_generators_come_in_their_turn(client):
    def broken():
        yield from DOCS[:50]
        raise KeyError("no more")

    before = []
    with pytest.raises(KeyError, match="no more"):
        before.extend(aggpipe.aggregate(broken(), [{"$match": {"k": 0}}], cluster=client))
    assert before == DOCS[:50:7]
    with pytest.raises(ZeroDivisionError):
        run(DOCS, [{"$set": {"x": calling(lambda k: 1 / k, "$k")}}], client)


def test_damage_in_a_later_split_is_placed_in_the_whole_file(client, tmp_path):
    path = tmp_path / "lines.jsonl"
    path.write_text('{"a": 1}\n' * 500 + "{oops\n" + '{"a": 1}\n' * 20)
    with pytest.raises(OperationFailure, match="line 501"):
        run(path, [{"$count": "n"}], client)


def test_a_file_that_is_shorter_for_the_workers_is_refused(client, tmp_path):
    path = tmp_path / "all.json.gz"
    path.write_bytes(gzip.compress(json.dumps(DOCS).encode()))
    cursor = aggpipe.aggregate(path, [{"$count": "n"}], cluster=client)
    path.write_bytes(gzip.compress(b"[{}]"))
    with pytest.raises(OperationFailure, match="shorter than when the client saw it"):
        cursor.to_list()


def test_objects_that_do_not_pickle(client):
    lock = threading.Lock()
    documents = [{"_id": n, "held": lock if n == 50 else None} for n in range(100)]
    assert run(documents, [{"$match": {"_id": 50}}], client)[0]["held"] is lock
    with pytest.raises(OperationFailure, match="cannot be sent to another process"):
        run(DOCS, [{"$set": {"x": calling(lambda: lock.locked())}}], client)


@pytest.mark.parametrize("kind", SOURCES)
def test_a_join_runs_on_the_workers_if_they_can_reach_its_collection(client, tmp_path, kind):
    join = {"from": "other", "localField": "k", "foreignField": "_id", "as": "z"}
    pipeline = [{"$lookup": join}, {"$project": {"z": 1, "process": PROCESS}}]
    other = {"other": SOURCES[kind](tmp_path, DOCS)}
    results = run(DOCS, pipeline, client, collections=other)
    assert [result["z"] for result in results] == [[DOCS[n % 7]] for n in range(600)]
    assert (results[0]["process"] == os.getpid()) == (kind == "generator")


def test_a_join_on_the_workers_searches_the_fields_in_text_index(client):
    search = [{"$match": {"$text": {"$search": "t7"}}}]
    join = {"from": "other", "pipeline": search, "as": "z"}
    pipeline = [{"$lookup": join}, {"$project": {"z": 1, "process": PROCESS}}]
    (result,) = run(DOCS[:1], pipeline, client, collections={"other": DOCS}, text_index="text")
    assert result["z"] == [DOCS[7]]
    assert result["process"] != os.getpid()


def test_explain_shows_the_split(client, tmp_path):
    path = bson_file(tmp_path, DOCS)
    pipeline = [{"$match": {"k": 1}}, {"$group": {"_id": "$text"}}, {"$sort": {"_id": 1}}]
    assert aggpipe.explain(path, pipeline, cluster=client).splitlines()[1:] == [
        "  split: up to 4 byte ranges or whole files, which the workers read",
        "  merge: partial groups, here or, past 10,000 keys, shuffled among the workers",
        '  "on the workers, for each split":',
        '    $match {"k": 1}',
        '    $group {"_id": "$text"}',
        '$sort {"_id": 1}',
    ]
    assert "in 600, out 86" in aggpipe.explain(path, pipeline, cluster=client, analyze=True)


def test_random_choices_are_never_shuffled(client):
    pipeline = [{"$group": {"_id": {"$rand": {}}, "id": {"$first": "$_id"}}}]
    assert "here, as a random choice" in aggpipe.explain(DOCS, pipeline, cluster=client)
    assert sorted(r["id"] for r in run(DOCS, pipeline, shuffling(client))) == list(range(600))
    sample = run(DOCS, [{"$match": {"k": 0}}, {"$sample": {"size": 50}}], client)
    assert len({document["_id"] for document in sample}) == 50


MANY = [{"_id": n, "k": f"key {n % 20_000}"} for n in range(40_000)]
PUSH = [{"$group": {"_id": "$k", "ids": {"$push": "$_id"}}}]


def spill_files(dask_worker):
    return [name for name in os.listdir(dask_worker.local_directory) if "aggpipe" in name]


def test_workers_obey_the_memory_limit(client):
    with pytest.raises(aggpipe.MemoryLimitError, match="allow_disk_use"):
        run(MANY, PUSH, shuffling(client), memory_limit="1MB")
    options = {"cluster": shuffling(client), "memory_limit": "1MB", "allow_disk_use": True}
    with aggpipe.aggregate(MANY, PUSH, **options) as cursor:
        results = [next(cursor)]
        assert any(client.run(spill_files).values())
        results += cursor
    assert sorted(result["ids"] for result in results) == [[n, n + 20_000] for n in range(20_000)]
    eventually(lambda: not any(client.run(spill_files).values()))


def test_repeated_keys_do_not_pile_up_in_a_shuffle(client):
    documents = [{"k": f"key {n % 1000:0100}", "n": n} for n in range(30_000)]
    pipeline = [{"$group": {"_id": "$k", "a": {"$first": "$n"}, "z": {"$last": "$n"}}}]
    results = run(documents, pipeline, shuffling(client), memory_limit="1MB")
    assert sorted((r["a"], r["z"]) for r in results) == [(n, n + 29_000) for n in range(1000)]
    assert any(
        name.startswith("aggpipe-combine") for name in client.cluster.scheduler.task_prefixes
    )


def cluster_of_threads(count):
    listening = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    settings = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_kwargs": listening}
    return LocalCluster(n_workers=1, threads_per_worker=count, processes=False, **settings)


def test_the_threads_of_a_worker_share_its_limit():
    pipeline = [{"$group": {"_id": {"$gt": ["$_id", 0]}, "all": {"$push": "$k"}}}]
    with (
        cluster_of_threads(4) as cluster,
        Client(cluster, set_as_default=False) as threads,
        pytest.raises(aggpipe.MemoryLimitError, match=r"limit is 1\.0 MB"),
    ):
        run(MANY, pipeline, shuffling(threads), memory_limit="4MB")


def words(document):
    for word in document["text"].split():
        yield word, 1


@pytest.mark.parametrize(
    ("mapper", "reducer"),
    [
        (words, lambda key, values: sum(values)),
        (
            "function () { this.text.split(' ').forEach(word => emit(word, 1)) }",
            "function (key, values) { return Array.sum(values) }",
        ),
    ],
)
@pytest.mark.parametrize("many_keys", [1, 1000])
def test_map_reduce(client, tmp_path, mapper, reducer, many_keys):
    path = bson_file(tmp_path, [{"n": n, "text": f"all w{n % 50} only{n}"} for n in range(300)])
    cluster, query = Cluster(client, many_keys=many_keys), {"n": {"$lt": 200}}
    job = aggpipe.map_reduce(path, mapper, reducer, query=query, cluster=cluster)
    expected = {"all": 200} | {f"w{n}": 4 for n in range(50)} | {f"only{n}": 1 for n in range(200)}
    assert {result["_id"]: result["value"] for result in job.results} == expected
    assert job.counts == {"input": 200, "emit": 600, "reduce": 51, "output": 251}


def test_a_cluster_must_be_a_client(client):
    with pytest.raises(
        OperationFailure, match=r"must be a distributed\.Client, not a LocalCluster"
    ):
        run(DOCS, [], client.cluster)


def test_large_input_is_split_evenly_among_the_threads(client):
    shares = Shares(Cluster(client), threads=2, task_limit=1 << 30)
    assert shares.count(19 * shares.split_bytes) == 20


def counting(folder):
    return ["run", str(bson_file(folder, DOCS)), '[{"$count": "n"}]']


def test_the_command_line_starts_workers(tmp_path):
    command = [sys.executable, "-m", "aggpipe.cli", *counting(tmp_path), "--workers", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (json.loads(done.stdout), done.stderr) == ({"n": 600}, "")


def test_the_command_line_joins_a_scheduler(tmp_path, capsys):
    with cluster_of_threads(1) as cluster, pytest.raises(SystemExit) as end:
        main([*counting(tmp_path), "--scheduler", cluster.scheduler_address])
    assert not end.value.code and json.loads(capsys.readouterr().out) == {"n": 600}


@pytest.mark.parametrize("keys", [1, 7, 300])
def test_a_reduce_that_cannot_take_its_own_result(client, keys):
    def pairs(document):
        yield document["_id"] % keys, 1

    for cluster in Cluster(client, split_bytes=2000), shuffling(client):
        job = aggpipe.map_reduce(DOCS, pairs, lambda _, values: len(values), cluster=cluster)
        expected = [{"_id": key, "value": len(DOCS[key::keys])} for key in range(keys)]
        assert by_id(job.results) == expected
