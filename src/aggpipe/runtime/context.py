"""The state of one run, and each stage's part of it."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Final, Protocol, TypeVar

import numpy as np

from aggpipe.columns.base import Column
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env, Frame
from aggpipe.javascript import Limits
from aggpipe.memory.budget import Budget, Reservation
from aggpipe.runtime.config import RunConfig
from aggpipe.values.types import MISSING, Value, brief

T = TypeVar("T")

_ROOMY_LIMIT: Final = 16 << 20


class Batches(Protocol):
    """A stream of batches of documents, such as a generator gives."""

    def __iter__(self) -> Iterator[Column]: ...

    def __next__(self) -> Column: ...

    def close(self) -> None: ...


class Run:
    """What all the stages of one run share."""

    _running: Context | None = None
    _since = 0.0

    def __init__(
        self, config: RunConfig, catalog: object, variables: dict[str, Value] | None = None
    ) -> None:
        """Stages reach the `catalog` through `runtime.source.catalog_of`."""
        self.config, self.tuning, self.catalog = config, config.tuning, catalog
        self.budget = Budget(limit := config.limit, bool(config.allow_disk_use))
        self.variables = {} if variables is None else variables
        self.resources: dict[Hashable, Any] = {}
        self.contexts: dict[Hashable, Context] = {}
        self.on_close: list[Callable[[], object]] = []
        # A stage may hold so many documents in plain lists, without reserving memory for them.
        is_roomy = limit >= _ROOMY_LIMIT and not config.is_profiled
        self.list_rows = config.tuning.list_rows if is_roomy else 0

    def context(self, stage: Hashable) -> Context:
        if (found := self.contexts.get(stage)) is None:
            found = self.contexts[stage] = Context(self)
        return found

    def js_limits(self) -> Limits:
        return self.config.js_limits

    def switch(self, running: Context | None) -> Context | None:
        """Charges the time from now on to another stage, and returns the one that was running."""
        before, now = self._running, time.perf_counter()
        if before:
            before.seconds += now - self._since
        self._running, self._since = running, now
        return before

    def close(self) -> None:
        """Releases what stages kept for the whole run, such as the tables of joins."""
        while self.on_close:
            self.on_close.pop()()
        self.resources.clear()
        # Each refers back to the run, and would wait for the collector. Some hold a report.
        if not self.config.is_profiled:
            self.contexts = {k: ctx for k, ctx in self.contexts.items() if ctx.is_reported}


class Context:
    """One stage in one run: what it evaluates in, and what it has done so far."""

    rows_in = rows_out = peak_bytes = 0
    seconds = 0.0
    is_compiled = is_reported = False
    state: Any = None  # for a stage that keeps something from batch to batch

    def __init__(self, run: Run) -> None:
        self.run, self.tuning = run, run.tuning
        self.env = Env(run.budget, run.variables, run.resources, run.tuning.kernels, run.js_limits)

    def frame(self, batch: Column) -> Frame:
        return Frame(batch, self.env)

    def reserve(self, can_spill: bool = False) -> Reservation:
        """A reservation that counts towards this stage's peak, for use in `with`."""
        return Reservation(self.run.budget, can_spill, self._note_peak)

    def _note_peak(self, nbytes: int) -> None:
        self.peak_bytes = max(self.peak_bytes, nbytes)

    def compute(
        self, function: Callable[[Column], T], batch: Column, spent: int = 0
    ) -> Iterator[T]:
        """The function's result for a batch or, if that fails, for each half in turn.

        So the documents before a bad one still come through, and the error names the bad one.
        `spent` is what earlier stages have computed for the batch, in bytes.
        """
        self.env.spent = spent
        try:
            result = function(batch)
        except AggregationError as error:
            if batch.size <= 1:
                error.locate(document=identify(next(iter(batch.field("_id").raw()), MISSING)))
            if batch.size <= 1 or error.final:
                raise
        else:
            yield result
            return
        for half in np.array_split(np.arange(batch.size), 2):
            yield from self.compute(function, batch.take(half), spent)


def identify(identifier: Value) -> str | None:
    """How an error names the document with an `_id`."""
    return None if identifier is MISSING else f"_id {brief(identifier)}"
