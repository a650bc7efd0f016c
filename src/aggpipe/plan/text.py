"""Pipelines as callers give them: Python values, or text in JSON or mongosh's syntax."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, TypeAlias

from aggpipe.errors import FAILED_TO_PARSE, TYPE_MISMATCH, AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.plan.cache import RecentCache, cache_key
from aggpipe.plan.parsed import ParsedPipeline
from aggpipe.runtime.config import RunConfig
from aggpipe.values.canonical import canonical, strictly_canonical, too_deep
from aggpipe.values.collation import order_for
from aggpipe.values.extended_json import converted_spec
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, UnconvertedError, Value, wrong_type
from aggpipe.versions import DEFAULT_VERSION, Version

PipelineLike: TypeAlias = Sequence[Mapping[str, Any]] | str

MAX_CHARACTERS: Final = 32 << 20
_OPTIONS: Final = ("collation", "let", "hint", "comment", "maxTimeMS", "batchSize")


@dataclass(frozen=True)
class PipelineText:
    """What a pipeline says. Only a whole `db.sales.aggregate(...)` has a collection or options."""

    specs: Value
    collection: str | None = None
    options: Document = field(default_factory=dict)  # as the keywords of `aggregate`
    _parsed: RecentCache[ParsedPipeline] = field(
        default_factory=lambda: RecentCache(8), compare=False, repr=False
    )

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
        is_plain = (
            fold and not (variables or fields) and collation is None and version == DEFAULT_VERSION
        )
        key = b"" if is_plain else cache_key([variables, collation, version, fold, repr(fields)])
        if found := self._parsed.get(key):
            return found
        scope = Scope(order_for(collation), variables, version, text_fields=fields, fold=fold)
        return self._parsed.keep(key, ParsedPipeline.of(self.specs, scope))


_recent: Final = RecentCache[PipelineText](256)


class ShellCall(NamedTuple):
    """A call of `aggregate`, on a collection or on the database itself."""

    collection: str | None
    arguments: list[Value]


def _from_json(text: str) -> Value:
    def document(pairs: list[tuple[str, Value]]) -> Document:
        if len(fields := dict(pairs)) < len(pairs):
            from aggpipe.javascript.outline import Outline, repeated_key

            Outline(text)  # which knows the line, unless the two are spelt differently
            raise repeated_key(Counter(name for name, _ in pairs).most_common(1)[0][0])
        return fields

    return json.loads(text, object_pairs_hook=document)


def _read(text: str) -> Value | ShellCall:
    if len(text) > MAX_CHARACTERS:
        raise AggregationError(10334, f"the text is longer than {MAX_CHARACTERS >> 20} MB")
    text = text.removeprefix("\ufeff")
    try:
        found = _from_json(text)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        from aggpipe.javascript.shell import evaluate

        call, found = evaluate(text, f"text that is not JSON ({error})")
        if call:
            collection, arguments = call
            return ShellCall(collection, canonical(converted_spec(arguments)))
    return canonical(converted_spec(found))


def _run_options(given: Value) -> Document:
    options = Options(given, "aggregate()", (), [*_OPTIONS, "allowDiskUse", "cursor"])
    chosen = {name: options[name] for name in _OPTIONS if name in options}
    if "allowDiskUse" in options:
        chosen["allow_disk_use"] = options.flag("allowDiskUse")
    return chosen | Options(options.get("cursor", {}), "'cursor'", (), ["batchSize"])


def read_value_text(text: str) -> Value:
    """Any one value, such as a query, in canonical form."""
    if isinstance(value := _read(text), ShellCall):
        raise AggregationError(FAILED_TO_PARSE, "expected a value, but found aggregate()")
    return value


def read_pipeline_text(text: str) -> PipelineText:
    """An array of stages, stages without the brackets, or a call of `aggregate`."""
    match _read(text):
        case ShellCall(name, [list(specs)]):
            return PipelineText(specs, name)
        case ShellCall(name, [list(specs), options]):
            return PipelineText(specs, name, _run_options(options))
        case ShellCall(name, specs):
            return PipelineText(specs, name)
        case dict(stage):
            return PipelineText([stage])
        case list(specs):
            return PipelineText(specs)
        case other:
            raise wrong_type(TYPE_MISMATCH, "an array of stages", other, "a pipeline")


def read_pipeline(pipeline: object) -> PipelineText:
    """A canonical copy of a list or of text, so that later changes to the original do not show."""
    if isinstance(pipeline, PipelineText):
        return pipeline
    if isinstance(pipeline, str):
        text = read_pipeline_text(pipeline)  # anew each time, since it may read the clock
    elif text := _recent.get(key := cache_key(pipeline)):  # type: ignore[assignment]
        return text
    else:
        text = PipelineText(canonical(pipeline))
        if key:
            return _recent.keep(key, text)
    key = cache_key((text.specs, text.collection, text.options, PipelineText.__name__))
    return _recent.get(key) or _recent.keep(key, text)


def forget_recent() -> None:
    """Empties the cache of pipelines, for benchmarks."""
    _recent.clear()
