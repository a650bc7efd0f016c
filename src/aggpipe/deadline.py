"""The time limit of the work that this thread is doing, as `maxTimeMS` sets it, or its caller."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event
from typing import Final

from aggpipe.errors import AggregationError

TIME_LIMIT_EXCEEDED: Final = 50
_deadline: Final[ContextVar[float | None]] = ContextVar("deadline", default=None)
_is_abandoned: Final[ContextVar[Event | None]] = ContextVar("is abandoned", default=None)


def steady_seconds() -> float:
    """The clock of timeouts. An app's tests may freeze or move `time.monotonic`, but not this."""
    return time.monotonic() if sys.platform == "win32" else time.clock_gettime(time.CLOCK_MONOTONIC)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Makes `check_deadline` fail in this thread once the time has passed."""
    token = _deadline.set(steady_seconds() + seconds)
    try:
        check_deadline()
        yield
    finally:
        _deadline.reset(token)


def has_deadline() -> bool:
    return _deadline.get() is not None


def seconds_left() -> float:
    return math.inf if (deadline := _deadline.get()) is None else deadline - steady_seconds()


def timed_out() -> AggregationError:
    return AggregationError(TIME_LIMIT_EXCEEDED, "operation exceeded time limit", final=True)


@contextmanager
def until_abandoned(is_abandoned: Event) -> Iterator[None]:
    """Makes `check_deadline` fail in this thread once another has set the event."""
    token = _is_abandoned.set(is_abandoned)
    try:
        yield
    finally:
        _is_abandoned.reset(token)


def abandoned() -> AggregationError:
    return AggregationError(11601, "this run was cancelled", final=True)


def check_deadline() -> None:
    """Long work calls this between its steps."""
    if _deadline.get() is not None and seconds_left() <= 0:
        raise timed_out()
    if (is_abandoned := _is_abandoned.get()) and is_abandoned.is_set():
        raise abandoned()
