"""What the tests of clusters share."""

import os
import signal
import time
from contextlib import suppress
from datetime import datetime

import bson
from bson import Binary, Int64, MaxKey, MinKey, ObjectId, Timestamp

from aggpipe.cluster.settings import Cluster

KEYS_OF_EVERY_TYPE = [
    *(MinKey(), None, float("-inf"), Int64(2**40), 0.5, "", "é", {"a": 1}, {"a": {"b": "c"}}),
    *(Binary(b"x", 128), ObjectId(b"abcdefghijkl"), False, True, datetime(2020, 1, 1)),
    *(Timestamp(1, 1), MaxKey(), *range(20), *"abcdefghij"),
]


def shuffling(client):
    """The cluster, set to shuffle a group of more than one key."""
    return Cluster(client, many_keys=1)


def bson_file(folder, documents):
    path = folder / "documents.bson"
    path.write_bytes(b"".join(map(bson.encode, documents)))
    return path


def calling(function, *arguments):
    """The expression that calls a Python function."""
    return {"$function": {"body": function, "args": list(arguments), "lang": "python"}}


def by_id(documents):
    return sorted(documents, key=lambda document: document["_id"])


def killing_once(marker, fatal):
    """A function that returns its argument, but for which the first worker to see `fatal` dies."""
    test = os.getpid()

    def passing(value):
        if value == fatal and os.getpid() != test:
            with suppress(FileExistsError):
                marker.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return value

    return passing


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def task_names(client):
    return list(client.cluster.scheduler.tasks)
