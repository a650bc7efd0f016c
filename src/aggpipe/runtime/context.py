"""The state of one run, and each stage's part of it."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Hashable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from aggpipe.columns.base import Column
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env, Frame
from aggpipe.memory.budget import Budget, Reservation
from aggpipe.values.types import MISSING, Value, brief

if TYPE_CHECKING:
    from aggpipe.runtime.source import Catalog

Batches: TypeAlias = Generator[Column, None, None]
T = TypeVar("T")


@dataclass(frozen=True)
class Tuning:
    """Choices that change speed and never results. Tests vary them to show that."""

    batch_rows: int = 2048  # Python objects are read while they are still in the CPU's cache
    column_rows: int = 32768  # columns that are already arrays go faster in larger batches
    few_rows: int = 32  # so few documents go faster with no columns at all
    kernels: bool = True
    rewrites: bool = True


@dataclass
class Run:
    """What all the stages of one run share."""

    budget: Budget
    catalog: Catalog
    tuning: Tuning = Tuning()
    variables: dict[str, Value] = field(default_factory=dict)
    resources: dict[Hashable, Any] = field(default_factory=dict)
    contexts: dict[Hashable, Context] = field(default_factory=dict)
    on_close: list[Callable[[], object]] = field(default_factory=list)
    _running: Context | None = None
    _since: float = 0.0

    def context(self, stage: Hashable) -> Context:
        if stage not in self.contexts:
            self.contexts[stage] = Context(self)
        return self.contexts[stage]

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


class Context:
    """One stage in one run: what it evaluates in, and what it has done so far."""

    def __init__(self, run: Run) -> None:
        self.run, self.tuning = run, run.tuning
        self.env = Env(run.budget, run.variables, run.resources, run.tuning.kernels)
        self.rows_in = self.rows_out = self.peak_bytes = 0
        self.seconds = 0.0
        self.state: Any = None  # for a stage that keeps something from batch to batch

    def frame(self, batch: Column) -> Frame:
        return Frame(batch, self.env)

    def reserve(self, can_spill: bool = False) -> Reservation:
        """A reservation that counts towards this stage's peak, for use in `with`."""
        return Reservation(self.run.budget, can_spill, self._note_peak)

    def _note_peak(self, nbytes: int) -> None:
        self.peak_bytes = max(self.peak_bytes, nbytes)

    def compute(self, function: Callable[[Column], T], batch: Column) -> Iterator[T]:
        """The function's result for a batch or, if that fails, for each half in turn.

        So the documents before a bad one still come through, and the error names the bad one.
        """
        self.env.spent = 0
        try:
            result = function(batch)
        except AggregationError as error:
            if batch.size <= 1:
                error.locate(document=_identify(batch))
            if batch.size <= 1 or error.final:
                raise
        else:
            yield result
            return
        for half in np.array_split(np.arange(batch.size), 2):
            yield from self.compute(function, batch.take(half))


def _identify(batch: Column) -> str | None:
    identifier = next(iter(batch.field("_id").raw()), MISSING)
    return None if identifier is MISSING else f"_id {brief(identifier)}"
