"""A task that runs twice changes no result."""

import os
import signal
from contextlib import suppress

import dask.config
import pytest
from pymongo.errors import AutoReconnect, OperationFailure

import aggpipe
from aggpipe.cluster import local_cluster
from tests.cluster.support import bson_file, by_id, calling, eventually, killing_once, shuffling

DOCS = [{"_id": n, "k": n % 50} for n in range(1000)]


def test_a_killed_worker_repeats_no_document_and_no_write(client, tmp_path):
    marker, database = tmp_path / "killed", aggpipe.Database()
    copy = {"$project": {"_id": 0, "n": calling(killing_once(marker, 700), "$_id")}}
    options = {"cluster": client, "collections": database}
    aggpipe.aggregate(bson_file(tmp_path, DOCS), [copy, {"$merge": "copies"}], **options)
    assert marker.exists()
    assert [copy["n"] for copy in database["copies"].find()] == list(range(1000))


@pytest.mark.parametrize("allow_disk_use", [False, True])
def test_a_worker_killed_in_a_shuffle(client, tmp_path, allow_disk_use):
    marker = tmp_path / "killed"
    group = {"$group": {"_id": "$k", "ids": {"$push": calling(killing_once(marker, 990), "$_id")}}}
    options = {"cluster": shuffling(client), "allow_disk_use": allow_disk_use}
    results = by_id(aggpipe.aggregate(DOCS, [group], **options))
    assert marker.exists()
    assert results == [{"_id": k, "ids": list(range(k, 1000, 50))} for k in range(50)]


def test_workers_killed_while_the_results_of_a_shuffle_are_read(client):
    documents = [{"k": f"{n:0100}"} for n in range(12_000)]
    options = {"cluster": shuffling(client), "memory_limit": "1MB", "allow_disk_use": True}
    cursor = aggpipe.aggregate(documents, [{"$group": {"_id": "$k"}}], **options)
    results = [next(cursor)]
    for process in client.run(os.getpid).values():
        os.kill(process, signal.SIGKILL)
    assert by_id([*results, *cursor]) == [{"_id": document["k"]} for document in documents]


def test_a_task_that_kills_every_worker_ends_the_run(client, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    fatal = calling(lambda: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(OperationFailure, match="died"):
        aggpipe.aggregate(DOCS[:1], [{"$set": {"x": fatal}}], cluster=client).to_list()


def test_a_task_that_loses_its_connection_is_tried_again(client, tmp_path):
    def flaky(value):
        with suppress(FileExistsError):
            (tmp_path / "failed").touch(exist_ok=False)
            raise AutoReconnect("lost")
        return value

    total = {"$group": {"_id": None, "n": {"$sum": calling(flaky, "$_id")}}}
    assert aggpipe.aggregate(DOCS, [total], cluster=client).next()["n"] == 999 * 500


def test_a_local_worker_that_is_slow_to_start_again_is_not_given_up():
    impatient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"})
    with impatient, local_cluster(1) as client:
        (address,), (process,) = zip(*client.run(os.getpid).items())
        os.kill(process, signal.SIGKILL)
        eventually(lambda: set(client.nthreads()) - {address})
