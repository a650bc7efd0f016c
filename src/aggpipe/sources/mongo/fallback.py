"""Runs here the stages that a server has been sent, and has refused."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

from pymongo.errors import PyMongoError

from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.execute import execute
from aggpipe.runtime.stage import Pipeline
from aggpipe.sources.mongo.refusals import Refusal, blame, refusals_of, separable
from aggpipe.sources.mongo.remote import Remote
from aggpipe.values.types import Document


@dataclass(frozen=True)
class Fallback:
    """What to do if a server refuses a command before any result or write."""

    remote: Remote
    sent: Pipeline
    added: list[Document]  # the projections among them
    suspects: tuple[Refusal, ...]  # what has been left out on a guess
    plan: Callable[[tuple[Refusal, ...]], Pipeline]  # the same work, given other suspects

    def blame(self, error: PyMongoError) -> Refusal | None:
        """The cause of an error, which is remembered at once if the error names it."""
        optional = [spec for s in self.sent if not s.is_server_only for spec in separable(s)]
        essential = [spec for s in self.sent if s.is_server_only for spec in s.specs()]
        refusal = blame(error, self.added + optional, essential)
        if refusal and refusal.is_named:
            refusals_of(self.remote.client).remember(refusal)
        return refusal

    def attempt(self, outputs: Batches, ctx: Context) -> Batches:
        """The output of the command or, after a refusal, of another division of its stages."""
        with closing(outputs):
            try:
                first = next(outputs, None)
            except PyMongoError as error:
                refusal = self.blame(error)
                # Any error ends a transaction.
                if not refusal or refusal in self.suspects or self.remote.in_transaction:
                    raise
            else:
                if self.suspects:  # the earlier ones were left out in vain
                    refusals_of(self.remote.client).remember(self.suspects[-1])
                if first is not None:
                    yield first
                    del first
                    yield from outputs
                return
        yield from execute(self.plan((*self.suspects, refusal)), ctx.run)

    def refused(self) -> Iterator[str]:
        """For explain: what has turned out, since it was planned, to run here."""
        for stage in self.sent:
            if reason := refusals_of(self.remote.client).reason(separable(stage)):
                yield f"runs here after all: {stage.label}, as {reason}"
