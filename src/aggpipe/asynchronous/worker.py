"""The thread of one run, and the calls between it and the event loop."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Final, TypeAlias, TypeVar

from aggpipe.deadline import abandoned, until_abandoned

T = TypeVar("T")
Work: TypeAlias = Coroutine[Any, Any, T]

_POLL_SECONDS: Final = 0.5  # between looks at whether the loop has been closed


class Worker:
    """Does its jobs one after another. The last is `stop`'s."""

    def __init__(self) -> None:
        self.loop, self.is_abandoned = asyncio.get_running_loop(), threading.Event()
        self.last_jobs: list[Callable[[], object]] = []  # done in reverse, whatever else failed
        self.stopped: Future[None] = Future()
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._waits: set[Future[Any]] = set()
        # A daemon, since a source that blocks for ever must not keep the program from ending.
        run = contextvars.copy_context().run
        threading.Thread(None, run, "aggpipe-async", [self._serve], daemon=True).start()

    def _serve(self) -> None:
        with until_abandoned(self.is_abandoned):
            for job, future in iter(self._jobs.get, None):
                try:
                    if future.set_running_or_notify_cancel():
                        future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)
                del job, future  # or they would keep their cursor from being dropped
        while self.last_jobs:
            with suppress(Exception):  # nobody is left to hear of it
                self.last_jobs.pop()()
        self.stopped.set_result(None)

    def submit(self, job: Callable[[], T]) -> asyncio.Future[T]:
        """For the loop: the outcome of a job on the thread."""
        self._jobs.put((job, future := Future[T]()))
        return asyncio.wrap_future(future)

    def on_loop(self, start: Callable[[], Work[T]], may_be_cancelled: bool = False) -> T:
        """For the thread: the outcome of work on the loop.

        Only work that `may_be_cancelled` is cut short by `stop`. A query that opens a server's
        cursor is not, since its reply says which cursor to close.
        """
        if self.loop.is_closed():
            raise abandoned()
        future = asyncio.run_coroutine_threadsafe(start(), self.loop)
        if may_be_cancelled:
            self._waits.add(future)
            if self.is_abandoned.is_set():
                future.cancel()
        try:
            while not (future.done() or self.loop.is_closed()):
                with suppress(TimeoutError):
                    future.exception(_POLL_SECONDS)
        except CancelledError:
            pass
        finally:
            self._waits.discard(future)
        if future.cancelled() or not future.done():
            raise abandoned()
        return future.result()

    def stop(self) -> None:
        """For any thread: ends the current job at its next step, and then the thread."""
        self.is_abandoned.set()
        for future in list(self._waits):
            with suppress(RuntimeError):  # the loop is closed
                future.cancel()
        self._jobs.put(None)
