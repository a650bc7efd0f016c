"""A view's checked options, its parsed definition and their fingerprints."""

from __future__ import annotations

from typing import Any

from aggpipe.errors import import_extra
from aggpipe.plan.parsed import scope_for
from aggpipe.runtime.config import LocalOptions, RunConfig
from aggpipe.runtime.context import Run
from aggpipe.runtime.source import Nothing
from aggpipe.sources.catalog import Collections
from aggpipe.values.canonical import canonical
from aggpipe.values.types import Document, Value
from aggpipe.versions import DEFAULT_VERSION, spelt
from aggpipe.views.backend import History
from aggpipe.views.definition import (
    AnyDefinition,
    Recomputed,
    Ungrouped,
    check_variables,
    parse_definition,
)
from aggpipe.views.fingerprints import fingerprint
from aggpipe.views.settings import SettingsOutliner
from aggpipe.views.state import Head


class ViewOptions(LocalOptions, total=False):
    """The keyword arguments of `View` and `View.map_reduce`.

    A build commits whenever it holds a quarter of `memory_limit`, or 64 MB. `allow_disk_use` is for
    the stages after the group, and for a full recompute.

    >>> import aggpipe
    >>> options = ViewOptions(version=2, memory_limit="100MB")
    >>> aggpipe.View(aggpipe.Database().sales, [{"$count": "n"}], into="count", **options)
    <aggpipe.View into 'count'>
    """

    watermark: str | None
    """A field that only rises, in a source that is only added to. It replaces the change stream."""
    version: object
    """If it is given, a change of this, not of the pipeline or functions, leads to a rebuild."""


class ViewConfig:
    """Refuses what cannot be maintained as soon as it is made."""

    def __init__(self, specs: Value, let: Value, into: str | None, options: ViewOptions) -> None:
        """`into` is the name of the results, if they are beside the source."""
        if unknown := options.keys() - ViewOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        self._specs, self._let, self._into = specs, let, into
        shared = LocalOptions.__annotations__
        self.run_config = RunConfig.of({k: v for k, v in options.items() if k in shared})
        self._language = self.run_config.version or DEFAULT_VERSION
        check_variables(let, self._language)
        self._collation = canonical(getattr(given := options.get("collation"), "document", given))
        self._definition = self._parse(self._collation)
        self._resolved: tuple[tuple[Any, ...], str] = (), ""
        version = options.get("version")
        stated = [specs, let, self._collation] if version is None else version
        self._stated = [stated, options.get("watermark")]
        self._take_fingerprints()

    def _take_fingerprints(self) -> None:
        """Not at each refresh: a function may go on to fill a container, such as a cache."""
        self.fingerprint, self.settings = fingerprint(self._stated), SettingsOutliner(self._stated)

    def follow_settings(self) -> bool:
        """Takes up any setting that has been given another value, and says whether one has."""
        if changed := self.settings.have_changed():
            self._take_fingerprints()
        return changed

    def defines(self, head: Head) -> bool:
        """Whether a view's state was made by this definition. 0.1.0 stored no `settings`."""
        same_settings = head.settings in (None, self.settings.fingerprint)
        return head.definition == self.fingerprint and same_settings

    @property
    def is_recomputed(self) -> bool:
        return isinstance(self._definition, Recomputed)

    def _parse(self, collation: Document | None) -> AnyDefinition:
        scope = scope_for(self._let, collation, None, self._language)
        return parse_definition(self._specs, scope, self._into)

    def resolved(
        self, default: Document | None, history: History | None
    ) -> tuple[AnyDefinition, str]:
        """Its definition, given the source's collation, and a fingerprint of the method."""
        facts = self._collation or default, history and history.name
        if facts != self._resolved[0]:
            self._definition = self._parse(facts[0])
            # The digests of keys are made from ICU's sort keys, which differ between its releases.
            is_binary = self._definition.scope.order.is_binary
            icu = None if is_binary else import_extra("icu", "collation", "a collation").ICU_VERSION
            kind = ["rows"] if isinstance(self._definition, Ungrouped) else []
            kind += [spelt(self._language)] if self._language != DEFAULT_VERSION else []
            self._resolved = facts, fingerprint([*facts, icu, *kind])
        return self._definition, self._resolved[1]

    def run(self) -> Run:
        """For stages that read no collection."""
        return Run(self.run_config, Collections(Nothing()))
