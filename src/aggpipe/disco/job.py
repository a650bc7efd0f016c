"""`MongoJob` and `kvgroup`."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from itertools import groupby
from operator import itemgetter
from typing import Any, Self, Unpack

from pymongo import ReadPreference

from aggpipe._compat import before_executors_exit
from aggpipe.api import aggregate
from aggpipe.cluster import local_cluster
from aggpipe.disco.config import (
    JobOptions,
    collection_at,
    dividing,
    keys_in,
    selection,
    with_defaults,
)
from aggpipe.disco.output import store
from aggpipe.disco.stages import DISCO, Calls, Function, Pair, pairs_in
from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.terminal import visible
from aggpipe.values.canonical import canonical


def kvgroup(pairs: Iterable[Pair]) -> Iterator[tuple[Any, Iterator[Any]]]:
    """Each key of some pairs, with an iterator over its values.

    Args:
        pairs: `(key, value)` pairs, sorted by key.

    >>> [(key, sum(values)) for key, values in kvgroup([("a", 1), ("a", 2), ("b", 4)])]
    [('a', 3), ('b', 4)]
    """
    for key, run in groupby(pairs, itemgetter(0)):
        yield key, (value for _, value in run)


def _printed(pairs: Iterable[Pair]) -> Iterator[Pair]:
    for pair in pairs:
        print(visible(" ".join(map(str, pair))))
        yield pair


def _run(map: Function, reduce: Function | None, options: JobOptions) -> list[Pair]:
    with ExitStack() as stack:
        source, uri = collection_at("input_uri", options["input_uri"], stack), options["output_uri"]
        target = None if uri is None else collection_at("output_uri", uri, stack)
        if options["slave_ok"] and source.read_preference == ReadPreference.PRIMARY:
            source = source.with_options(read_preference=ReadPreference.SECONDARY_PREFERRED)
        calls = Calls(
            map,
            reduce,
            options["params"],
            options["partitions"],
            keys_in(options, "fields"),
            canonical(options["query"] or {}),
            source.codec_options,
        )
        pipeline = [*selection(options), {DISCO: calls}]
        if (client := options["cluster"]) is None:
            client = stack.enter_context(local_cluster())
        blocks = aggregate(
            source,
            pipeline,
            cluster=dividing(client, options),
            memory_limit=options["memory_limit"],
            allow_disk_use=options["allow_disk_use"],
        )
        pairs = pairs_in(block["pairs"] for block in stack.enter_context(blocks))
        pairs = pairs if calls.reduces_on_workers else calls.reduced(pairs)
        pairs = _printed(pairs) if options["print_to_stdout"] else pairs
        if target is None:
            return list(pairs)
        store(pairs, target, options["job_output_key"], options["job_output_value"])
        return []


class MongoJob:
    """A map-reduce job over a MongoDB collection, as mongo-disco writes one.

    >>> import aggpipe, pymongo
    >>> def words(post, params):
    ...     return [(word, 1) for word in post["text"].split()]
    >>> with aggpipe.testing.Server() as server, pymongo.MongoClient(server.uri) as client:
    ...     _ = client.blog.posts.insert_one({"text": "to be"})
    ...     MongoJob().run(words, input_uri=f"{server.uri}/blog.posts", output_uri=None).wait()
    [('to', 1), ('be', 1)]
    """

    def __init__(self) -> None:
        self._done: Future[list[Pair]] | None = None

    def run(
        self, map: Function, reduce: Function | None = None, **config: Unpack[JobOptions]
    ) -> Self:
        """Starts the job and, unless `job_wait` is false, waits for its end.

        Args:
            map: `map(document, params)` yields `(key, value)` pairs.
            reduce: `reduce(pairs, params)` gets the pairs of many keys, and yields pairs too.
            config: See `JobOptions`. With no `cluster`, one is started on this machine for the job.

        Raises:
            AggregationError: For a bad option, or a function that yields no pairs.
            TypeError: For an unknown keyword.
        """
        options = with_defaults(config)
        if not callable(map) or not (reduce is None or callable(reduce)):
            raise AggregationError(TYPE_MISMATCH, "map and reduce must be Python functions")
        done = self._done = Future()

        def run() -> None:
            try:
                done.set_result(_run(map, reduce, options))
            except BaseException as error:
                done.set_exception(error)

        if options["job_wait"] or options["print_to_stdout"]:
            run()
            self.wait()
        else:
            (thread := threading.Thread(target=run, name="aggpipe-disco")).start()
            before_executors_exit(thread.join)  # the program waits, and Dask needs its executors
        return self

    def wait(self, timeout: float | None = None) -> list[Pair]:
        """Waits for the job, and gives its pairs if it has no `output_uri`.

        Args:
            timeout: The most seconds to wait.

        Raises:
            TimeoutError: If the job is still running then. If it has failed, its own error.
            RuntimeError: If the job has not been run.
        """
        if self._done is None:
            raise RuntimeError("the job has not been run")
        return self._done.result(timeout)
