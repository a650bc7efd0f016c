"""Runs a function at intervals, in a thread of its own."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from typing import Final

from aggpipe.lazy import per_process

log: Final = logging.getLogger("aggpipe.olap")


class Periodic:
    """The thread does not keep the process alive: an update may be cut off anywhere."""

    def __init__(self, name: str, work: Callable[[], None]) -> None:
        self._name, self._work = name, work

    @per_process
    def _running(self) -> list[threading.Event]:
        """What stops the thread, if there is one. A forked child has none of its parent's."""
        return []

    @per_process
    def _lock(self) -> threading.Lock:
        return threading.Lock()

    def schedule(self, seconds: float | None) -> None:
        """From now on at this interval, or with None not at all."""
        with self._lock:
            while self._running:
                self._running.pop().set()
            if seconds is not None:
                self._running.append(stopped := threading.Event())
                arguments = seconds, stopped
                threading.Thread(None, self._repeat, self._name, arguments, daemon=True).start()

    def _repeat(self, seconds: float, stopped: threading.Event) -> None:
        while not stopped.wait(seconds):
            try:
                self._work()
            except Exception as error:
                if not stopped.is_set():
                    reason = ", ".join([str(error), *getattr(error, "__notes__", ())])
                    log.error("%s failed, and will be tried again: %s", self._name, reason)
