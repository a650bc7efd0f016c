"""Asynchronous sources as the engine's thread can read them, by waiting for the event loop."""

from __future__ import annotations

import asyncio
import inspect
from collections import deque
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Final

from pymongo import AsyncMongoClient, MongoClient
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.asynchronous.database import AsyncDatabase
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.database import Database

from aggpipe.asynchronous.worker import Worker
from aggpipe.deadline import check_deadline
from aggpipe.engine import source_for
from aggpipe.errors import AggregationError
from aggpipe.sources.iterables import StreamSource
from aggpipe.values.canonical import export
from aggpipe.values.size import weigh

# pymongo's asynchronous classes, and those that the engine knows.
_TWINS: Final[dict[type, type]] = {
    AsyncMongoClient: MongoClient,
    AsyncDatabase: Database,
    AsyncCollection: Collection,
    AsyncClientSession: ClientSession,
}
_DRIVERS: Final = ("pymongo.", "motor.")
PAGE_BYTES: Final = 1 << 18  # of the documents that cross between the loop and the thread at once


class Blocking:
    """An object of pymongo's asynchronous API, which passes for its synchronous twin."""

    def __init__(self, target: Any, sources: Sources) -> None:
        self._target, self._sources = target, sources

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return next((t for a, t in _TWINS.items() if isinstance(self._target, a)), Blocking)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)
        if inspect.ismethod(found):
            return lambda *given, **named: self._call(found, given, named)
        if inspect.iscoroutine(found):  # an asynchronous property
            return self._sources.worker.on_loop(lambda: found)
        return self._sources.blocking(found)

    def _call(self, method: Any, given: Iterable[Any] = (), named: Any = None) -> Any:
        def own(value: Any) -> Any:
            return value._target if type(value) is Blocking else value

        async def call() -> Any:
            result = method(*map(own, given), **{k: own(v) for k, v in (named or {}).items()})
            return await result if inspect.isawaitable(result) else result

        is_read = method.__name__ == "__anext__"  # which on a change stream may never end
        return self._sources.blocking(self._sources.worker.on_loop(call, is_read))

    def __getitem__(self, name: str) -> Any:
        return self._sources.blocking(self._target[name])

    def __enter__(self) -> Any:
        return self._call(self._target.__aenter__)

    def __exit__(self, *failure: object) -> None:
        self._call(self._target.__aexit__, failure)

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(self._target, AsyncIterable):
            raise TypeError(f"{type(self._target).__name__} is not iterable")
        return self

    def __next__(self) -> Any:
        try:
            return self._call(self._target.__anext__)
        except StopAsyncIteration:
            raise StopIteration from None


class AsyncFeed(Iterator[Any]):
    """An asynchronous iterable. One task reads all of it, as its own `with` blocks may need."""

    def __init__(self, iterable: AsyncIterable[Any], sources: Sources) -> None:
        self._iterable, self._sources = iterable, sources
        self._items: deque[Any] = deque()
        self._end: BaseException | None = None  # to raise after the items
        self._wanted, self._ready = asyncio.Event(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._has_ended = False

    def __next__(self) -> Any:
        if not (self._items or self._has_ended):
            self._sources.worker.on_loop(self._more, may_be_cancelled=True)
        if self._items:
            return self._items.popleft()
        raise self._end or StopIteration

    async def _more(self) -> None:
        self._task = self._task or asyncio.create_task(self._pump())
        self._ready.clear()
        self._wanted.set()
        await self._ready.wait()

    async def _pump(self) -> None:
        iterator, room = None, PAGE_BYTES
        try:
            async for item in (iterator := aiter(self._iterable)):
                if self._sources.reads_ahead and (copy := _copied(item)) is not None:
                    self._items.append(copy)
                    if (room := room - weigh(copy, room)) > 0:
                        continue
                else:
                    self._items.append(item)
                self._wanted.clear()
                self._ready.set()
                await self._wanted.wait()
                room = PAGE_BYTES
        except BaseException as error:  # also a cancellation, which must not look like the end
            self._end = error
        finally:
            self._has_ended = True
            self._ready.set()
            await _close(iterator)

    async def close(self) -> None:
        """Ends the reading, and closes a generator or a driver's cursor."""
        if self._task is None:
            return await _close(self._iterable)
        if not self._has_ended:
            self._task.cancel()
        await asyncio.wait([self._task])
        return None


def _copied(item: object) -> Any:
    """A generator may change a document once it is asked for the next. None if there is no copy."""
    with suppress(AggregationError):
        return export(item) if type(item) is dict else None
    return None


async def _close(iterator: Any) -> None:
    is_cursor = type(iterator).__module__.startswith(_DRIVERS)
    if close := getattr(iterator, "close" if is_cursor else "aclose", None):
        with suppress(Exception):
            await close()


def _until_abandoned(iterable: Iterable[Any]) -> Iterator[Any]:
    for item in iterable:
        check_deadline()
        yield item


class Sources:
    """Those of one run."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.has_streams = False  # of which the run must take no more than it needs
        self.reads_ahead = False  # the run is known to need all of them
        self._adapted: dict[int, tuple[object, object]] = {}

    def blocking(self, value: Any) -> Any:
        """Any value, or a `Blocking` for one of pymongo's asynchronous objects."""
        if isinstance(value, AsyncMongoClient | AsyncClientSession):  # which are told by identity
            return self._adapted.setdefault(id(value), (value, Blocking(value, self)))[1]
        is_async = type(value).__module__.startswith("pymongo.asynchronous.")
        return Blocking(value, self) if is_async or isinstance(value, tuple(_TWINS)) else value

    def adapted(self, given: Any) -> Any:
        """A source, a mapping of them or a session, as `aggregate` takes it."""
        if id(given) not in self._adapted:
            self._adapted[id(given)] = given, self._adapt(given)
        return self._adapted[id(given)][1]

    def _adapt(self, given: Any) -> Any:
        if isinstance(given, tuple(_TWINS)):
            return self.blocking(given)
        if isinstance(given, AsyncIterable):
            feed, self.has_streams = AsyncFeed(given, self), True
            self.worker.last_jobs.append(lambda: self.worker.on_loop(feed.close))
            return feed
        if type(given).__module__.startswith("motor."):  # which wraps pymongo's own objects
            return given.delegate
        if isinstance(given, Iterator):
            self.has_streams = True
            return _until_abandoned(given) if type(source_for(given)) is StreamSource else given
        return given

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords of a run, with its other sources and its session."""
        named = given.get("collections")
        if isinstance(named, Mapping):
            named = {name: self.adapted(source) for name, source in named.items()}
        others = {"collections": named, "session": given.get("session")}
        return {**given, **{name: self.adapted(value) for name, value in others.items()}}
