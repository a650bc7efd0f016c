"""Finds the collections that a pipeline names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from aggpipe.errors import NAMESPACE_NOT_FOUND, NOT_SUPPORTED, AggregationError, did_you_mean
from aggpipe.memory.buffer import Buffer
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.source import Namespace, Source, Target
from aggpipe.runtime.stage import EVERYTHING, RequiredFields
from aggpipe.values.types import brief


class Replayed(Source):
    """A source that can be read once, kept so that it can be read again."""

    def __init__(self, once: Source) -> None:
        self._once, self.description = once, f"{once.description}, kept to be read again"

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        resources = ctx.run.resources
        if self not in resources:
            with ExitStack() as stack:
                buffer = stack.enter_context(Buffer(ctx.reserve(can_spill=True)))
                for batch in self._once.read(EVERYTHING, ctx):
                    buffer.add(batch)
                resources[self] = buffer
                ctx.run.on_close.append(stack.pop_all().close)
        yield from resources[self]


class Collections:
    """The source of a run, the collections given by name, and the source's own database."""

    def __init__(
        self,
        primary: Source,
        named: Mapping[str, Callable[[], Source]] | None = None,
        home: Namespace | None = None,
        reads: Sequence[str] = (),
    ) -> None:
        """`reads` are the names that the pipeline reads, once for each time it does."""
        self._named, self._home = named, home or primary.home
        self.primary = primary
        self._found: dict[str, Source] = {}
        if named and reads:
            found = {name: named[name]() for name in reads if name in named}
            uses = [primary, *(found[name] for name in reads if name in found)]
            kept = {s: Replayed(s) for s in uses if not s.repeatable and uses.count(s) > 1}
            self._found = {name: primary.adopt(kept.get(s, s)) for name, s in found.items()}
            self.primary = kept.get(primary, primary)

    def source(self, name: str) -> Source:
        if name not in self._found:
            self._found[name] = self.primary.adopt(self._find(name))
        return self._found[name]

    def _find(self, name: str) -> Source:
        if self._named and name in self._named:
            return self._named[name]()
        if self._home and self._named is None:
            return self._home.source(name)
        known = sorted({*(self._named or ()), *(self._home.names() if self._home else ())})
        if self._home and name in known:
            return self._home.source(name)
        listing = (
            f"the known ones are {', '.join(map(repr, known))}"
            if known
            else "pass it in collections="
        )
        reason = f"there is no collection {brief(name)}; {listing}{did_you_mean(name, known)}"
        raise AggregationError(NAMESPACE_NOT_FOUND, reason)

    def target(self, name: str, database: str | None) -> Target:
        if self._named and name in self._named and database is None:
            if target := self._named[name]().as_target():
                return target
        elif self._home:
            return self._home.target(name, database)
        raise AggregationError(
            NOT_SUPPORTED,
            f"cannot write to {brief(name)}: run the pipeline over an aggpipe or pymongo "
            "collection, or pass one by that name in collections=",
        )
