"""`OLAP`."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import lru_cache, partial
from typing import Any, Final, Self, TypeVar

from pymongo import database as pymongo_database
from pymongo.errors import PyMongoError

from aggpipe.api import aggregate
from aggpipe.lazy import per_process
from aggpipe.olap import schema
from aggpipe.olap.background import Periodic
from aggpipe.olap.catalog import CubeCatalog, NoCube
from aggpipe.olap.model import Model
from aggpipe.olap.query import CubeQuery
from aggpipe.store.database import Database
from aggpipe.values.canonical import canonical
from aggpipe.values.encoding import to_bson
from aggpipe.values.types import Document
from aggpipe.views.live import LiveView
from aggpipe.views.state import unpacked

T = TypeVar("T")

DEFAULT_INTERVAL: Final = 30_000  # ms
_MAX_INTERVAL: Final = 2**31 - 1
_BUFFERING_SECONDS: Final = 1.0
_MAX_PARSED_QUERIES: Final = 128
_MAX_PARSED_BYTES: Final = 4096


def _parsed_query(model: Model, request: bytes) -> CubeQuery:
    return CubeQuery(model, *unpacked(request))


class _Cube:
    def __init__(self, database: Any, catalog: CubeCatalog, record: Document) -> None:
        self.record, self._model = record, Model(record["_id"], record["model"])
        self._source, self._catalog = database[self._model.source], catalog
        # Dashboards send the same few again and again.
        self._query = lru_cache(_MAX_PARSED_QUERIES)(partial(_parsed_query, self._model))
        self.view = self._view(self._model.pipeline())

    def _view(self, pipeline: list[Document]) -> LiveView:
        return LiveView(
            self._source,
            pipeline,
            partial(self._catalog.check_wanted, self.record),
            self.record.get("skipPreaggregation", False),
            into=self.record["cells"],
            version=self.record["format"],
            allow_disk_use=True,
        )

    def migrated(self) -> Self:
        """0.1.0 guessed at any text as a time. Its cube is rebuilt only if it holds a guess."""
        if not self.record.get("isoTimes") and (search := self._model.search_for_guesses()):
            with closing(self._view(self._model.pipeline(guessing=True))) as earlier:
                earlier.refresh()  # takes back what has gone as it was counted
            if aggregate(self._source, search, pushdown="all").to_list():
                self.view.refresh(rebuild=True)
            self._catalog.mark(self.record, "isoTimes")
        return self

    def aggregate(self, request: Document, as_of: float) -> list[Document]:
        is_small = len(key := to_bson(request)) <= _MAX_PARSED_BYTES
        query = self._query(key) if is_small else CubeQuery(self._model, request)
        return list(map(query.row, self.view.query(query.plan, as_of)))


class OLAP:
    """The cubes of a database, which holds them and their settings.

    Any number of threads and processes may use the same cubes.

    Args:
        database: An aggpipe or a pymongo database.
        background: Whether automatic updates and buffering are on, until they are set.

    Raises:
        ArgumentError: If `database` is no database.

    >>> db = Database()
    >>> _ = db.sales.insert_many([{"store": "Oslo", "qty": 2}, {"store": "Oslo", "qty": 3}])
    >>> store, qty = {"path": "store", "id": "store"}, {"path": "qty", "id": "qty"}
    >>> with OLAP(db) as olap:
    ...     olap.create_cube("sold", {"source": "sales", "dimensions": [store], "measures": [qty]})
    ...     olap.aggregate("sold", ["store"], ["qty"])
    [{'_count': 2, 'm': {'qty': 5}, 'd': {'store': 'Oslo'}}]
    """

    _ignores_unknown_keys = False

    def __init__(
        self, database: Database | pymongo_database.Database[Any], *, background: bool = False
    ) -> None:
        self._database, self._catalog = database, CubeCatalog(database)
        self._updating = Periodic("the automatic update", partial(self._update, wait=False))
        self._buffering = Periodic("buffering", partial(self._each_idle, LiveView.read_ahead))
        settings = self._catalog.settings()
        if settings.get("autoUpdate", background):
            self._updating.schedule(settings.get("interval", DEFAULT_INTERVAL) / 1000)
        if settings.get("buffering", background):
            self._buffering.schedule(_BUFFERING_SECONDS)

    def create_cube(
        self,
        name: str,
        model: Mapping[str, Any],
        principal_entity: str | None = None,
        skip_preaggregation: bool = False,
    ) -> None:
        """Stores a cube and builds it.

        Args:
            name: The cube's name, of up to 200 characters.
            model: Its `source`, `dimensions` and `measures`, as docs/cubes.md describes them.
            principal_entity: A label, which `list_cubes` hands back.
            skip_preaggregation: Starts the cube empty. A document enters when it is next written.

        Raises:
            ArgumentError: For a bad name or model, or a key that a model does not have.
            AggregationError: If a cube of that name exists.
        """
        options = {"principalEntity": principal_entity, "skipPreaggregation": skip_preaggregation}
        record = CubeCatalog.record(
            self._request(schema.CREATE_CUBE, name=name, model=model, **options)
        )
        cube = _Cube(self._database, self._catalog, record)
        if (earlier := self._catalog.find(name)) and earlier.get("dropped"):
            self._drop(earlier)
        self._catalog.add(record)
        with self._lock:
            self._cubes[name] = cube
        try:
            cube.view.refresh()
        except Exception:
            with suppress(PyMongoError):  # the first error is the one to report
                self._drop(record)
            raise

    def aggregate(
        self,
        name: str,
        dimensions: Sequence[Mapping[str, Any] | str] | None = None,
        measures: Sequence[str] | None = None,
        filters: Mapping[str, Any] | None = None,
        date_return_format: str = "ms",
        *,
        as_of: float | None = None,
    ) -> list[Document]:
        """Catches up, and gives a `{_count, m, d}` row for each combination of the dimensions.

        Args:
            name: The cube.
            dimensions: Each is `{"id": ..., "granularity": ...}`, or just its id if it is no time.
            measures: Their ids.
            filters: A condition for each of some dimensions, by id.
            date_return_format: Times come as milliseconds for "ms", and otherwise as ISO text.
            as_of: A reading of `time.monotonic`, by default that of the call. The rows include
                each write acknowledged before then. Queries that share one ask a server once.

        Raises:
            ArgumentError: For an unknown dimension, measure or key, or a bad filter.
            AggregationError: If there is no such cube.
        """
        moment = time.monotonic() if as_of is None else as_of
        if isinstance(dimensions, list | tuple):
            dimensions = [{"id": d} if isinstance(d, str) else d for d in dimensions]
        request = self._request(
            schema.AGGREGATE,
            cubeName=name,
            dimensions=dimensions,
            measures=measures,
            filters=filters,
            dateReturnFormat=date_return_format,
        )
        return self._with_cube(name, lambda cube: cube.aggregate(request, moment))

    def list_cubes(self) -> list[Document]:
        """The `name`, the `model` and any `principalEntity` of each cube."""
        return [
            {"name": r["_id"], **{k: r[k] for k in ("model", "principalEntity") if k in r}}
            for r in self._catalog.all()
            if not r.get("dropped")
        ]

    def load_cubes(self) -> list[Document]:
        """Takes up cubes that others have created, lets go of deleted ones, and lists them."""
        self._load()
        return self.list_cubes()

    def delete_cube(self, name: str) -> None:
        """Deletes the named cube and its cells. Raises `AggregationError` if there is none."""
        self._request(schema.DELETE_CUBE, cubeName=name)
        if (record := self._catalog.find(name)) is None:
            raise NoCube.named(name)
        self._drop(record)

    def update_aggregates(self) -> None:
        """Brings every cube up to date. The first failure is raised once all have been tried."""
        self._update(wait=True)

    def start_auto_update(self, interval: float | None = None) -> None:
        """Updates all cubes in the background, and stores that setting.

        Args:
            interval: The milliseconds between updates; 30000 for None or 0.

        Raises:
            ArgumentError: If the interval is not a number from 1 to 2**31 - 1.
        """
        self._request(schema.START_AUTO_UPDATE, interval=interval)
        if not 1 <= (interval := interval or DEFAULT_INTERVAL) <= _MAX_INTERVAL:
            raise schema.invalid(f"an interval is 1 to {_MAX_INTERVAL} milliseconds")
        self._catalog.save_settings({"autoUpdate": True, "interval": interval})
        self._updating.schedule(interval / 1000)

    def stop_auto_update(self, exiting: bool = False) -> None:
        """Ends automatic updates; queries still catch up. With `exiting`, that is not stored."""
        if not exiting:
            self._catalog.save_settings({"autoUpdate": False})
        self._updating.schedule(None)

    def start_oplog_buffering(self) -> None:
        """Fetches changes in the background, so that an update has only to apply them."""
        self._catalog.save_settings({"buffering": True})
        self._buffering.schedule(_BUFFERING_SECONDS)

    def stop_oplog_buffering(self, exiting: bool = False) -> None:
        """Ends buffering, which loses no change. With `exiting`, that is not stored."""
        if not exiting:
            self._catalog.save_settings({"buffering": False})
        self._buffering.schedule(None)

    def close(self) -> None:
        """Stops the background work and closes change streams. The settings stay as they are."""
        self._updating.schedule(None)
        self._buffering.schedule(None)
        self._each_idle(LiveView.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @per_process
    def _cubes(self) -> dict[str, _Cube]:
        """A forked child opens the cubes again, with change streams and locks of its own."""
        return {}

    @per_process
    def _lock(self) -> threading.Lock:
        return threading.Lock()

    def _request(self, shape: schema.RequestSchema, **fields: Any) -> Document:
        """Arguments as the request that they stand for."""
        request: Document = canonical({k: v for k, v in fields.items() if v is not None})
        shape.check(request, strict=not self._ignores_unknown_keys)
        to_bson(request)  # which refuses what could not be stored, such as half a surrogate pair
        return request

    def _with_cube(self, name: str, action: Callable[[_Cube], T]) -> T:
        """Another process may have created, deleted or replaced the cube."""
        if cube := self._cubes.get(name):
            with suppress(NoCube):
                return action(cube.migrated())
            self._forget(cube.record)
        if (record := self._catalog.find(name)) is None or record.get("dropped"):
            raise NoCube.named(name)
        return action(self._cube(record).migrated())

    def _cube(self, record: Document) -> _Cube:
        with self._lock:
            cube = self._cubes.get(name := record["_id"])
            if cube is None or cube.record["cells"] != record["cells"]:
                cube = self._cubes[name] = _Cube(self._database, self._catalog, record)
            return cube

    def _forget(self, record: Document) -> None:
        with self._lock:
            cube = self._cubes.get(record["_id"])
            if cube is None or cube.record["cells"] != record["cells"]:
                return
            del self._cubes[record["_id"]]
        cube.view.close()

    def _drop(self, record: Document) -> None:
        self._catalog.mark(record, "dropped")
        self._cube(record).view.drop()
        self._catalog.remove(record)
        self._forget(record)

    def _load(self) -> list[str]:
        """The names of the cubes, after finishing any deletion that was cut off."""
        known = list(self._cubes.values())
        records = self._catalog.all()
        wanted = {record["cells"] for record in records}
        for cube in known:
            if cube.record["cells"] not in wanted:
                self._forget(cube.record)
        for record in records:
            if record.get("dropped"):
                self._drop(record)
        return [record["_id"] for record in records if not record.get("dropped")]

    def _update(self, wait: bool) -> None:
        def update(cube: _Cube) -> None:
            if wait:
                cube.view.refresh()
            else:
                cube.view.if_idle(LiveView.refresh)

        failures: list[PyMongoError] = []
        for name in self._load():
            try:
                self._with_cube(name, update)
            except NoCube:
                continue
            except PyMongoError as error:
                error.add_note(f"while updating cube [{name}]")
                failures.append(error)
        if failures:
            raise failures[0]

    def _each_idle(self, action: Callable[[LiveView], None]) -> None:
        for cube in list(self._cubes.values()):
            cube.view.if_idle(action)
