"""`View`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from numbers import Real
from typing import Any, Final, Self, TypeAlias, Unpack, cast

from pymongo import collection as pymongo_collection
from pymongo.errors import InvalidName, PyMongoError

from aggpipe.engine import source_for
from aggpipe.errors import (
    BAD_VALUE,
    INVALID_NAMESPACE,
    INVALID_OPTIONS,
    TYPE_MISMATCH,
    AggregationError,
    ArgumentError,
)
from aggpipe.lazy import per_process
from aggpipe.mapreduce import Functions, MapReduce
from aggpipe.mapreduce.job import Function
from aggpipe.mapreduce.output import CollectionLike
from aggpipe.plan.text import PipelineLike, read_pipeline
from aggpipe.sources.mongo.failures import retried, will_pass
from aggpipe.store.database import Collection
from aggpipe.store.storage import check_collection_name, check_database_name
from aggpipe.values.canonical import canonical
from aggpipe.values.paths import parse_path
from aggpipe.values.specs import Options
from aggpipe.values.types import brief
from aggpipe.versions import spelt
from aggpipe.views.backend import Backend
from aggpipe.views.config import ViewConfig, ViewOptions
from aggpipe.views.memory import MemoryBackend
from aggpipe.views.refresher import Refresh, Refresher
from aggpipe.views.server import ServerBackend
from aggpipe.views.state import HEADS, Head, Overtaken, log

_RESERVED: Final = ("system.", "aggpipe.")
_MAX_NAME_BYTES: Final = 150  # the names of its state are longer, and a namespace has 255 at most

Into: TypeAlias = str | CollectionLike | Mapping[str, str]


def _results(source: CollectionLike, into: Into) -> CollectionLike:
    """The collection that `into` stands for."""
    if isinstance(into, Collection | pymongo_collection.Collection):
        if isinstance(source, Collection) or isinstance(into, Collection):
            is_reached = isinstance(source, Collection) and isinstance(into, Collection)
        else:
            is_reached = into.database.client is source.database.client
        if not is_reached:
            reason = "a view and its source must both be in memory, or belong to one MongoClient"
            raise ArgumentError(INVALID_OPTIONS, reason)
        return into
    if not isinstance(into, Mapping):
        return source.database[check_collection_name(into)]
    named = Options(canonical(into), "'into'", ["db", "coll"])
    database, name = check_database_name(named["db"]), check_collection_name(named["coll"])
    if not isinstance(source, Collection):
        return source.database.client[database][name]
    if database != source.database.name:
        raise ArgumentError(INVALID_NAMESPACE, "in memory, give 'into' as a collection")
    return source.database[name]


def _checked(source: CollectionLike, into: Into, watermark: str | None) -> CollectionLike:
    """The collection for the results, once the arguments are known to be right."""
    if not isinstance(source, Collection | pymongo_collection.Collection):
        reason = f"a view's source is an aggpipe or pymongo collection, not {brief(source)}"
        raise ArgumentError(TYPE_MISMATCH, reason)
    if not isinstance(watermark, str | None):
        raise ArgumentError(TYPE_MISMATCH, f"a watermark is a field, not {brief(watermark)}")
    try:
        results = _results(source, into)
        if watermark is not None:
            parse_path(watermark)
    except AggregationError as error:
        raise ArgumentError(error.code or BAD_VALUE, error.reason) from None
    except InvalidName as error:
        raise ArgumentError(INVALID_NAMESPACE, str(error)) from None
    if (name := results.name).startswith(_RESERVED) or len(name.encode()) > _MAX_NAME_BYTES:
        reason = f"{brief(name)} cannot name a view: it is reserved, or longer than 150 bytes"
        raise ArgumentError(INVALID_NAMESPACE, reason)
    if results == source:
        raise ArgumentError(INVALID_NAMESPACE, f"a view cannot replace its source, {name!r}")
    return results


class View:
    """The results of a pipeline, kept in a collection and brought up to date by what has changed.

    Nothing is written until the first `refresh`. Any number of threads and processes may refresh
    the same view.

    Args:
        collection: The source, an aggpipe or a pymongo collection.
        pipeline: A list of stages, or its text. A refresh costs what has changed if the stages up
            to the first `$group`, or all if there is none, treat each document by itself.
        into: The collection that is to hold the results: its name if it is beside the source, and
            otherwise the collection itself, or `{"db": ..., "coll": ...}`.
        options: See `ViewOptions`. They override any options in the pipeline's text.

    Raises:
        ArgumentError: For a source, a name or a watermark that a view cannot have.
        AggregationError: For a pipeline that is invalid, writes, or reads the view's results.
        TypeError: For an unknown keyword.

    >>> import aggpipe
    >>> db = aggpipe.Database()
    >>> view = View(db.sales, [{"$group": {"_id": "$store", "n": {"$count": {}}}}], into="totals")
    >>> _ = db.sales.insert_many([{"store": "Oslo"}, {"store": "Oslo"}])
    >>> view.refresh().scanned, list(db.totals.find())
    (2, [{'_id': 'Oslo', 'n': 2}])
    """

    def __init__(
        self,
        collection: CollectionLike,
        pipeline: PipelineLike,
        *,
        into: Into,
        **options: Unpack[ViewOptions],
    ) -> None:
        text = read_pipeline(pipeline)
        if unknown := text.options.keys() - ViewOptions.__annotations__.keys():
            raise ArgumentError(INVALID_OPTIONS, f"a view has no option {min(unknown)!r}")
        options = cast(ViewOptions, text.options | options)
        self._source, self._watermark = collection, options.get("watermark")
        self._results: Any = _checked(collection, into, self._watermark)
        self.into: str = self._results.name
        source = source_for(collection)
        options["mongodb_version"] = options.get("mongodb_version") or spelt(source.version)
        specs, let = source.encode(text.specs), source.encode(canonical(options.get("let")))
        is_beside = self._results.database == collection.database
        self._config = ViewConfig(specs, let, self.into if is_beside else None, options)

    @classmethod
    def map_reduce(
        cls,
        collection: CollectionLike,
        map: Function,
        reduce: Function,
        finalize: Function | None = None,
        query: Mapping[str, Any] | None = None,
        sort: Mapping[str, Any] | None = None,
        scope: Mapping[str, Any] | None = None,
        *,
        into: Into,
        **options: Unpack[ViewOptions],
    ) -> Self:
        """Makes a view of the `{_id, value}` rows of a map-reduce job.

        Args:
            collection: As for `View`, like `into` and `options`.
            map: As for `aggpipe.map_reduce`, like `reduce`, `finalize`, `query`, `sort`, `scope`.

        Raises:
            AggregationError: For whatever `View` or `aggpipe.map_reduce` refuses.

        >>> import aggpipe
        >>> db = aggpipe.Database()
        >>> _ = db.posts.insert_many([{"tag": "rain"}, {"tag": "rain"}])
        >>> functions = lambda post: [(post["tag"], 1)], lambda tag, ones: sum(ones)
        >>> _ = View.map_reduce(db.posts, *functions, into="tags").refresh()
        >>> list(db.tags.find())
        [{'_id': 'rain', 'value': 2}]
        """
        functions = Functions.of(map, reduce, finalize, scope, collection)
        specs = MapReduce(functions, query=query, sort=sort).specs()
        return cls(collection, specs, into=into, **options)

    @per_process
    def _backend(self) -> Backend:
        """A forked child must share no lock, session or change stream with its parent."""
        if isinstance(self._source, Collection):
            return MemoryBackend(self._source, self._results)
        return ServerBackend(self._source, self._results, self._watermark)

    def __repr__(self) -> str:
        return f"<aggpipe.View into {self.into!r}>"

    def refresh(self, *, rebuild: bool = False) -> Refresh:
        """Makes the results equal a run from scratch, and says what that took.

        The results then include every write that was acknowledged before the call.

        Args:
            rebuild: Starts again from the source, instead of applying its changes.

        Raises:
            AggregationError: If a document makes the pipeline fail, or `into` is a collection that
                the view did not make. The results stay as they were.
            PyMongoError: If the server fails, or is away.
        """
        with self._backend.lock, closing(self._backend):
            return Refresher(self._backend, self._config).refresh(rebuild)

    def follow(
        self,
        interval: float = 1.0,
        *,
        stop: threading.Event | None = None,
        on_refresh: Callable[[Refresh], object] | None = None,
    ) -> None:
        """Refreshes again and again, and waits for a server that is away.

        Args:
            interval: The pause between refreshes, in seconds.
            stop: Ends the loop once it is set.
            on_refresh: Is called with the report of each refresh.

        Raises:
            ArgumentError: If the interval is not a positive number.
            AggregationError: As for `refresh`, and if the view is given another definition.

        >>> import aggpipe
        >>> db, stop = aggpipe.Database(), threading.Event()
        >>> _ = db.sales.insert_one({})
        >>> view = View(db.sales, [{"$count": "n"}], into="count")
        >>> view.follow(stop=stop, on_refresh=lambda report: stop.set())
        >>> db["count"].find_one()["n"]
        1
        """
        is_number = isinstance(interval, Real) and not isinstance(interval, bool)
        if not (is_number and 0 < interval <= threading.TIMEOUT_MAX):
            raise ArgumentError(BAD_VALUE, f"an interval is seconds, not {brief(interval)}")
        stop, refresher = stop or threading.Event(), Refresher(self._backend, self._config)
        try:
            while not stop.is_set():
                try:
                    with self._backend.lock:
                        report = refresher.refresh()
                except PyMongoError as error:
                    if not will_pass(error):
                        raise
                    log.warning("cannot refresh %r now, and will try again: %s", self.into, error)
                else:
                    if on_refresh:
                        on_refresh(report)
                stop.wait(interval)
        finally:
            with self._backend.lock:
                self._backend.close()

    def drop(self) -> None:
        """Deletes the state, and the results if the view made them.

        Pre-images that a view turned on go off, unless another view follows the same source.

        Raises:
            AggregationError: If a later release has stored the view.
        """
        with self._backend.lock, closing(self._backend):
            retried(self._drop)

    def _drop(self) -> None:
        backend = self._backend
        head, database = backend.head(), backend.database
        if head.stamp is not None:
            with suppress(Overtaken):  # this ends the transaction of a refresher that was killed
                backend.commit(head, head.next())
        if (survey := backend.survey(head)).into in head.made or survey.is_marked:
            database.drop_collection(self.into)
        for name in database.list_collection_names():
            if head.version_in(name) is not None:
                database.drop_collection(name)
        if head.pre_images:  # while a crash still leaves the record of them
            backend.release_source(head)
        # Another view that is being dropped may have handed its record on meanwhile.
        head = Head.of(self.into, database[HEADS].find_one_and_delete({"_id": self.into}))
        if note := backend.release_source(head):
            log.warning("%s", note)
        backend.forget()
