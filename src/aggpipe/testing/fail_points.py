"""Faults on demand, as `configureFailPoint` sets them on a server that runs with test commands."""

from __future__ import annotations

import math
import random
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Final

from aggpipe.deadline import time_limit
from aggpipe.errors import BAD_VALUE, AggregationError, did_you_mean
from aggpipe.store.options import count_in
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, brief

COMMAND, GET_MORE = "failCommand", "failGetMoreAfterCursorCheckout"
_ALWAYS_LATE, _NEVER_LATE = "maxTimeAlwaysTimeOut", "maxTimeNeverTimeOut"
_NAMES: Final = (COMMAND, GET_MORE, _ALWAYS_LATE, _NEVER_LATE)


class _FailPoint:
    def __init__(self, mode: Value, data: Options) -> None:
        self.data, self.count = data, 0
        if mode in ("off", "alwaysOn"):
            mode = {"times": 0} if mode == "off" else {"skip": 0}
        kinds = ("times", "skip", "activationProbability")
        if type(mode) is not dict or not mode.keys() & kinds:
            reason = f"a mode is 'off', 'alwaysOn', or an object with one of {', '.join(kinds)}"
            raise AggregationError(BAD_VALUE, reason)
        options = Options(mode, "'mode'", (), kinds)
        self._times = count_in(options, "times") if "times" in options else math.inf
        self._skip = count_in(options, "skip")
        self._chance = float(str(options.number(kinds[2], 1)))

    def fires(self) -> bool:
        self._skip -= 1
        is_due = self._skip < 0 and self.count < self._times and random.random() < self._chance
        self.count += is_due
        return is_due


class FailPoints:
    """The fail points of one server."""

    def __init__(self) -> None:
        self._points: dict[str, _FailPoint] = {}
        self._lock = threading.Lock()
        self.ended = threading.Event()  # which frees the connections that are blocked

    def configure(self, name: str, mode: Value, given: Document) -> int:
        """Returns how often it has fired since it was last set."""
        if name not in _NAMES:
            reason = f"the fail point {brief(name)} is not found{did_you_mean(name, _NAMES)}"
            raise AggregationError(266, reason)
        data = Options(given, "'data'", (), given)
        # The commands that it fails are no place to refuse these.
        data.array("failCommands"), data.array("errorLabels"), data.document("writeConcernError")
        data.whole("errorCode"), data.whole("blockTimeMS"), data.document("errorExtraInfo")
        with self._lock:
            old, self._points[name] = self._points.get(name), _FailPoint(mode, data)
        return old.count if old else 0

    def fired(
        self, name: str, applies: Callable[[Options], bool] = lambda _: True
    ) -> Options | None:
        """The data of a fail point, if this is one of its turns."""
        if (point := self._points.get(name)) is None or not applies(point.data):
            return None
        with self._lock:
            return point.data if point.fires() else None

    def inflict(self, data: Options, name: str) -> None:
        """Does what the data of a fail point says to do before a command."""
        if data.get("blockConnection"):
            self.ended.wait(min(data.whole("blockTimeMS") / 1000, threading.TIMEOUT_MAX))
        if data.get("closeConnection"):
            raise ConnectionAbortedError
        if "errorCode" in data:
            raise AggregationError(
                data.whole("errorCode"), f"Failing command via '{name}' failpoint"
            )

    def time_limit(self, seconds: float) -> AbstractContextManager[None]:
        """That of a command with `maxTimeMS`."""
        if self.fired(_NEVER_LATE) is not None:
            return time_limit(math.inf)
        return time_limit(seconds if self.fired(_ALWAYS_LATE) is None else 0)
