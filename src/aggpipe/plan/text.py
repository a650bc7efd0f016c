"""Pipelines as callers give them: Python values, or text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Final, TypeAlias

from aggpipe.errors import BAD_VALUE, ArgumentError
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.plan.cache import RecentCache, cache_key
from aggpipe.plan.parsed import ParsedPipeline, with_stand_ins_converted
from aggpipe.plan.queries import picked
from aggpipe.plan.scripts import queries_in, refuse_path
from aggpipe.runtime.config import RunConfig
from aggpipe.values.canonical import canonical, strictly_canonical
from aggpipe.values.collation import order_for
from aggpipe.values.types import Document, UnconvertedError, Value
from aggpipe.versions import DEFAULT_VERSION, Version

PipelineLike: TypeAlias = Sequence[Mapping[str, Any]] | str


@dataclass
class PipelineText:
    """What a pipeline says. Only a whole `db.sales.aggregate(...)` has a collection or options."""

    specs: Value
    collection: str | None = None
    options: Document = field(default_factory=dict)  # as the keywords of `aggregate`

    def __post_init__(self) -> None:
        self._parsed: RecentCache[ParsedPipeline] = RecentCache(8)

    @lazy
    def has_stand_ins(self) -> bool:
        """Whether it holds a `date`, a set or the like."""
        try:
            strictly_canonical(self.specs)
        except UnconvertedError:
            return True
        return False

    def parsed(
        self, variables: Document, collation: object, version: Version, config: RunConfig
    ) -> ParsedPipeline:
        """Parsed only once for the same variables, collation and options."""
        collation, fold = getattr(collation, "document", collation), config.tuning.rewrites
        fields = config.text_fields
        is_default = collation is None and version == DEFAULT_VERSION
        is_plain = fold and is_default and not (variables or fields)
        key = b"" if is_plain else cache_key([variables, collation, version, fold, repr(fields)])
        if found := self._parsed.get(key):
            return found
        scope = Scope(order_for(collation), variables, version, text_fields=fields, fold=fold)
        specs = with_stand_ins_converted(self.specs) if self.has_stand_ins else self.specs
        return self._parsed.keep(key, _parse(specs, scope, collation))


def _parse(specs: Value, scope: Scope, collation: object) -> ParsedPipeline:
    """Applications run one pipeline behind ever new filters, so the rest is parsed only once."""
    first = specs[0] if type(specs) is list and specs else None
    query = first.get("$match") if type(first) is dict and len(first) == 1 else None
    if type(query) is not dict or not scope.fold or scope.text_fields:
        return ParsedPipeline(specs, scope)
    key = cache_key([[*query], specs[1:], collation, scope.version])
    if key is None or any(f"$${name}".encode() in key for name in scope.variables):
        return ParsedPipeline(specs, scope)
    variant = (earlier := _by_rest.get(key)) and earlier.with_filter(specs[0], scope)
    return variant or _by_rest.keep(key, ParsedPipeline(specs, scope))


_by_rest: Final = RecentCache[ParsedPipeline](256)
_recent: Final = RecentCache[PipelineText](256)


def read_pipeline_text(text: str, pick: object = None) -> PipelineText:
    """An array of stages, stages without the brackets, or a query. `pick` chooses among several."""
    query = picked(queries_in(text), pick)
    specs, options = query.as_pipeline()
    return PipelineText(specs, query.collection, options)


def read_pipeline(pipeline: object, pick: object = None) -> PipelineText:
    """A canonical copy of a list or of text, so that later changes to the original do not show."""
    if isinstance(pipeline, PipelineText):
        return pipeline
    if isinstance(pipeline, str):
        text = read_pipeline_text(pipeline, pick)  # anew each time, since it may read the clock
    elif pick not in (None, 1):
        raise ArgumentError(BAD_VALUE, "pick chooses among the queries of a pipeline's text")
    elif text := _recent.get(key := cache_key(pipeline)):  # type: ignore[assignment]
        return text
    elif isinstance(pipeline, PathLike):
        raise refuse_path(pipeline)
    else:
        text = PipelineText(canonical(pipeline))
        if key:
            vars(text)["has_stand_ins"] = False  # or it would have no key
            return _recent.keep(key, text)
    key = cache_key((text.specs, text.collection, text.options, PipelineText.__name__))
    return _recent.get(key) or _recent.keep(key, text)


def forget_recent() -> None:
    """Empties the cache of pipelines, for benchmarks."""
    _recent.clear()
    _by_rest.clear()
