"""Runs a function at intervals, in a thread of its own."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from typing import Final

log: Final = logging.getLogger("aggpipe.olap")


class Periodic:
    """Its thread does not keep the process alive: an update may be cut off anywhere."""

    def __init__(self, name: str, work: Callable[[], None]) -> None:
        self._name, self._work = name, work
        self._lock, self._stopped = threading.Lock(), threading.Event()

    def schedule(self, seconds: float | None) -> None:
        """From now on at this interval, or with None not at all."""
        with self._lock:
            self._stopped.set()
            if seconds is not None:
                self._stopped = stopped = threading.Event()
                thread = threading.Thread(None, self._repeat, self._name, (seconds, stopped))
                thread.daemon = True
                thread.start()

    def _repeat(self, seconds: float, stopped: threading.Event) -> None:
        while not stopped.wait(seconds):
            try:
                self._work()
            except Exception as error:
                if not stopped.is_set():
                    reason = ", ".join([str(error), *getattr(error, "__notes__", ())])
                    log.error("%s failed, and will be tried again: %s", self._name, reason)
