"""Feeds one stream of batches to several pipelines, so that it need not be kept for them.

A pipeline pulls its input, so each gets a thread to wait in. Only one thread runs at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from queue import SimpleQueue
from threading import Thread
from typing import TypeAlias

from aggpipe.columns.base import Column
from aggpipe.runtime.context import Batches, Run

Consumer: TypeAlias = Callable[[Batches], None]


class _Abandoned(BaseException):
    """Unwinds a consumer whose input has failed."""


class _Follower:
    def __init__(self, consume: Consumer, run: Run) -> None:
        self._run, self._inbox = run, SimpleQueue[Column | _Abandoned | None]()
        self._outbox = SimpleQueue[bool | BaseException]()  # whether it wants more
        self._thread = Thread(target=self._work, args=[consume], name="aggpipe-facet", daemon=True)
        self._thread.start()

    def _work(self, consume: Consumer) -> None:
        try:
            if self._next() is None:
                consume(self._batches())
            self._outbox.put(False)
        except BaseException as error:
            self._outbox.put(error)

    def _next(self) -> Column | None:
        if isinstance(given := self._inbox.get(), _Abandoned):
            raise given
        return given

    def _batches(self) -> Batches:
        while True:
            running = self._run.switch(None)
            self._outbox.put(True)
            batch = self._next()
            self._run.switch(running)
            if batch is None:
                return
            yield batch

    def feed(self, batch: Column | None) -> bool:
        """Lets it run until it wants more, and says whether it does. None starts it, or ends it."""
        running = self._run.switch(None)
        self._inbox.put(batch)
        answer = self._outbox.get()
        self._run.switch(running)
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def close(self) -> None:
        self._inbox.put(_Abandoned())
        self._thread.join()


def broadcast(batches: Iterable[Column], consumers: Sequence[Consumer], run: Run) -> None:
    """Gives each batch to every consumer, and reads no further once all have had enough."""
    followers: list[_Follower] = []
    try:
        followers += (_Follower(consume, run) for consume in consumers)
        hungry, remaining = [each for each in followers if each.feed(None)], iter(batches)
        while hungry:
            batch = next(remaining, None)
            hungry = [each for each in hungry if each.feed(batch)]
    finally:
        for follower in followers:
            follower.close()
