"""`aggregate_async` and its cursor."""

from __future__ import annotations

import asyncio
import weakref
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import IO, TYPE_CHECKING, Final, Self, TypeVar, Unpack

from aggpipe.asynchronous.sources import PAGE_BYTES, Sources
from aggpipe.asynchronous.worker import Worker
from aggpipe.deadline import abandoned
from aggpipe.engine import start_call
from aggpipe.plan.cursor import Cursor, Pages
from aggpipe.plan.text import PipelineLike
from aggpipe.runtime.config import AsyncSourceLike, RunOptions, SourceLike
from aggpipe.runtime.stage import Pipeline
from aggpipe.values.size import weigh
from aggpipe.values.types import Document

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

T = TypeVar("T")

_CLOSING_SECONDS: Final = 0.5  # that a cancelled task waits; closing then goes on without it


def _reads_all(stages: Pipeline, wants_all: bool) -> bool:
    """Whether a run reads its sources to their end before its caller gets the next result."""
    for position, stage in enumerate(stages):
        if any(getattr(inner, "can_end", False) for inner in stage.nested()):
            return False
        blocks = getattr(stage, "blocks", False)
        if blocks and not any(later.collections() for later in stages[position + 1 :]):
            return True
    return wants_all


class _Results:
    """The side of a cursor that its thread works on. It must not keep the cursor alive."""

    def __init__(self, sources: Sources) -> None:
        self.sources, self.ready = sources, deque[Document]()
        self.arrival: asyncio.Event | None = None  # of a reader that waits for the next document
        self._cursor: Iterator[Document] = iter(())
        self._stages: Pipeline = ()

    def start(self, source: object, pipeline: object, options: RunOptions) -> None:
        sources = self.sources
        execution = start_call(sources.adapted(source), pipeline, sources.options(options))
        self._stages = execution.parsed.stages
        sources.reads_ahead = _reads_all(self._stages, wants_all=False)
        self._cursor = cursor = execution.cursor()
        sources.worker.last_jobs.append(cursor.close)

    def fill(self) -> bool:
        """Computes a page, and passes each document on at once. False at the end."""
        sources = self.sources
        room = 0 if sources.has_streams and not sources.reads_ahead else PAGE_BYTES
        for document in self._cursor:
            room -= weigh(document, PAGE_BYTES)
            self.ready.append(document)
            if room < 0:
                return True
            if arrival := self.arrival:
                self.arrival = None
                sources.worker.loop.call_soon_threadsafe(arrival.set)
        return False

    def finish(self, take: Callable[[Cursor], T]) -> T:
        """What a function makes of all the remaining documents."""

        def pages() -> Pages:
            while self.ready:
                yield [self.ready.popleft()]
            yield self._cursor

        self.sources.reads_ahead = _reads_all(self._stages, wants_all=True)
        return take(Cursor(pages()))


class AsyncCursor(AsyncIterator[Document]):
    """The results of `aggregate_async`, for `async for` and `async with`.

    Closing it, dropping it or cancelling a task that waits for it ends the run, and closes its
    sources. The methods are those of `Cursor`, to be awaited.

    Raises:
        AggregationError: If the run fails or was cancelled, at that read and every later one.

    >>> async def first():
    ...     async with await aggregate_async([{"n": 1}, {"n": 2}], []) as cursor:
    ...         return await cursor.next()
    >>> asyncio.run(first())
    {'n': 1}
    """

    def __init__(self) -> None:
        self._worker = worker = Worker()
        self._results, self._lock = _Results(Sources(worker)), asyncio.Lock()
        self._filling: asyncio.Future[bool] | None = None
        self._failure: Exception | None = None
        self._stop = weakref.finalize(self, worker.stop)
        self._stop.atexit = False

    async def _waited(self, work: Awaitable[T]) -> T:
        """A failure or a cancellation ends the run."""
        try:
            return await work
        except BaseException as error:
            self._failure = error if isinstance(error, Exception) else abandoned()
            await self._end(_CLOSING_SECONDS)
            raise

    async def _end(self, seconds: float | None = None) -> None:
        self._stop()
        if self._filling:  # whose failure nobody needs to hear of now
            self._filling.cancel()
        await asyncio.wait([asyncio.wrap_future(self._worker.stopped)], timeout=seconds)

    async def _await_next(self) -> None:
        """Returns when a document is ready, or the run has ended."""
        results = self._results
        while not results.ready and self._stop.alive:
            if self._filling is None:
                self._filling = self._worker.submit(results.fill)
            elif self._filling.done():
                filling, self._filling = self._filling, None
                if not filling.result():
                    await self._end()
                continue
            results.arrival = arrival = asyncio.Event()
            self._filling.add_done_callback(wake := lambda _: arrival.set())  # noqa: B023
            if not results.ready:
                await arrival.wait()
            self._filling.remove_done_callback(wake)

    async def __anext__(self) -> Document:
        if not self._results.ready:
            async with self._lock:
                await self._waited(self._await_next())
        if self._results.ready and not self._failure:
            return self._results.ready.popleft()
        raise self._failure or StopAsyncIteration

    async def next(self) -> Document:
        """The next document; raises StopAsyncIteration at the end."""
        return await anext(self)

    async def _finish(self, take: Callable[[Cursor], T]) -> T:
        async with self._lock:
            if self._failure:
                raise self._failure
            if not self._stop.alive:
                return take(Cursor(page for page in list[Iterable[Document]]()))
            result = await self._waited(self._worker.submit(partial(self._results.finish, take)))
            await self._end()
            return result

    async def to_list(self, length: int | None = None) -> list[Document]:
        """The remaining documents, or at most `length` of them."""
        if length is None:
            return await self._finish(Cursor.to_list)
        documents: list[Document] = []
        with suppress(StopAsyncIteration):
            while len(documents) < length:
                documents.append(await anext(self))
        return documents

    async def to_arrow(self) -> pyarrow.Table:
        """See `Cursor.to_arrow`."""
        return await self._finish(Cursor.to_arrow)

    async def to_polars(self) -> polars.DataFrame:
        """See `Cursor.to_polars`."""
        return await self._finish(Cursor.to_polars)

    async def to_pandas(self, *, flatten: bool = False) -> pandas.DataFrame:
        """See `Cursor.to_pandas`."""
        return await self._finish(lambda cursor: cursor.to_pandas(flatten=flatten))

    async def write(
        self,
        path: str | PathLike[str] | IO[bytes],
        format: str | None = None,
        *,
        plain: bool = False,
    ) -> int:
        """See `Cursor.write`."""
        return await self._finish(lambda cursor: cursor.write(path, format, plain=plain))

    async def close(self) -> None:
        """Stops the run, and waits until all that it holds is released."""
        await self._end(_CLOSING_SECONDS if self._failure else None)
        self._results.ready.clear()

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, asyncio.CancelledError):
            self._failure = self._failure or abandoned()
        await self.close()


async def aggregate_async(
    source: SourceLike | AsyncSourceLike, pipeline: PipelineLike, **options: Unpack[RunOptions]
) -> AsyncCursor:
    """`aggregate` for asyncio. The run has a thread of its own, so the event loop stays free.

    Args:
        source: Any source of `aggregate`, an asynchronous iterable, or a collection or database
            of pymongo's `AsyncMongoClient` or of Motor. The same may be among `collections`.
        pipeline: A list of stages, or its text.
        options: See `RunOptions`. A `session` may be an asynchronous one.

    Raises:
        AggregationError: For whatever a server would refuse, now or while the results are read.
        TypeError: For an unknown keyword.

    >>> async def readings():
    ...     for n in range(4):
    ...         yield {"n": n}
    >>> async def count():
    ...     return await (await aggregate_async(readings(), [{"$count": "n"}])).to_list()
    >>> asyncio.run(count())
    [{'n': 4}]
    """
    cursor = AsyncCursor()
    start = partial(cursor._results.start, source, pipeline, options)
    await cursor._waited(cursor._worker.submit(start))
    return cursor
