"""What a view's user asked for, before the source has had its say on the collation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypedDict

from aggpipe.errors import import_extra
from aggpipe.memory.budget import Budget, parse_limit
from aggpipe.plan.parsed import scope_for
from aggpipe.runtime.context import Run
from aggpipe.sources.catalog import Collections
from aggpipe.sources.iterables import nothing_in
from aggpipe.values.canonical import canonical
from aggpipe.values.types import Document, Value
from aggpipe.views.backend import History
from aggpipe.views.definition import Definition, check_variables
from aggpipe.views.fingerprints import fingerprint


class ViewOptions(TypedDict, total=False):
    """The keyword arguments of `View` and `View.map_reduce`."""

    watermark: str | None
    """A field that only rises, in a source that is only added to. It replaces the change stream."""
    version: Any
    """If it is given, a change of this, not of the pipeline or functions, leads to a rebuild."""
    let: Mapping[str, Any] | None
    """Variables, read as `$$name`."""
    collation: Any
    """How strings compare. The default is the source's."""
    memory_limit: int | str | None
    """As for `aggregate`. A build commits whenever it holds a quarter of it, or 64 MB."""
    allow_disk_use: bool
    """Whether the stages after the group, or a full recompute, may spill."""
    js_time_limit: float | None
    """As for `aggregate`."""
    js_memory_limit: int | str | None
    """As for `aggregate`."""


class ViewConfig:
    """Refuses what cannot be maintained as soon as it is made."""

    def __init__(self, specs: Value, let: Value, into: str, options: ViewOptions) -> None:
        if unknown := options.keys() - ViewOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        check_variables(let)
        self._specs, self._let, self._into, self._options = specs, let, into, options
        self._limit = parse_limit(options.get("memory_limit"))
        self._collation = canonical(getattr(given := options.get("collation"), "document", given))
        self._definition = self._parse(self._collation)
        self._resolved: tuple[tuple[Any, ...], str] = (), ""
        # Taken now: a function may go on to change a value that it closes over, such as a cache.
        version = options.get("version")
        stated = [specs, let, self._collation] if version is None else version
        self.fingerprint = fingerprint([stated, options.get("watermark")])
        self.budget()

    def _parse(self, collation: Document | None) -> Definition:
        return Definition.parse(self._specs, scope_for(self._let, collation), self._into)

    def resolved(self, default: Document | None, history: History | None) -> tuple[Definition, str]:
        """Its definition, given the source's collation, and a fingerprint of the method."""
        facts = self._collation or default, history and history.name
        if facts != self._resolved[0]:
            self._definition = self._parse(facts[0])
            # The digests of keys are made from ICU's sort keys, which differ between its releases.
            is_binary = self._definition.scope.order.is_binary
            icu = None if is_binary else import_extra("icu", "collation", "a collation").ICU_VERSION
            self._resolved = facts, fingerprint([*facts, icu])
        return self._definition, self._resolved[1]

    def budget(self) -> Budget:
        options = self._options
        limits = options.get("js_time_limit"), options.get("js_memory_limit")
        return Budget(self._limit, bool(options.get("allow_disk_use")), *limits)

    def run(self) -> Run:
        """For stages that read no collection."""
        return Run(self.budget(), Collections(nothing_in(None)))
