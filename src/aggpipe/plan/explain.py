"""Writes a plan as text."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Final

from aggpipe.memory.budget import format_size
from aggpipe.runtime.context import Context, Run
from aggpipe.runtime.source import Catalog, Scan, catalog_of
from aggpipe.runtime.stage import Pipeline, Stage
from aggpipe.stages.lookup import Lookup
from aggpipe.stages.union import UnionWith
from aggpipe.values.paths import dotted
from aggpipe.values.types import Opaque, Value

_MAX_WIDTH: Final = 400


def render(stages: Pipeline, folded: Mapping[int, Value], run: Run) -> str:
    """One line for each stage, and after a profiled run one more for what it did."""
    lines = _lines(stages, folded, run if run.config.is_profiled else None, "")
    return "\n".join([*lines, *_join_lines(stages, folded, catalog_of(run))])


def _lines(
    stages: Pipeline, folded: Mapping[int, Value], run: Run | None, indent: str
) -> Iterator[str]:
    for stage in stages:
        for line in _describe(stage, folded):
            yield indent + (line if len(line) <= _MAX_WIDTH else line[:_MAX_WIDTH] + " ...")
        if run:
            yield f"{indent}    {_statistics(stage, run.context(stage))}"
        for name, inner in stage.pipelines().items():
            yield f"{indent}  {json.dumps(name, ensure_ascii=False)}:"
            yield from _lines(inner, folded, run, indent + "    ")


def _describe(stage: Stage, folded: Mapping[int, Value]) -> list[str]:
    if isinstance(stage, Scan):
        details = stage.details(lambda spec: describe_spec(spec, folded))
        paths = json.dumps(sorted(map(dotted, stage.needed.paths)), ensure_ascii=False)
        needed = "whole documents" if stage.needed.everything else f"fields {paths}"
        return [f"scan {stage.source.description}, {needed}", *(f"  {line}" for line in details)]
    text = ", then ".join(describe_spec(spec, folded) for spec in stage.specs())
    return [f"{text}  [{note}]" if (note := stage.note()) else text]


def _join_lines(stages: Pipeline, folded: Mapping[int, Value], catalog: Catalog) -> Iterator[str]:
    """What each `$lookup` and `$unionWith` leaves to the source that it reads, if anything."""
    for stage in stages:
        if isinstance(stage, Lookup | UnionWith) and stage.collection is not None:
            scan = stage.planned(catalog)[0]
            heading, *details = _lines((scan,), folded, None, "")
            if isinstance(scan, Scan) and details:
                yield from (f"for {stage.label}: {heading}", *details)
        for inner in stage.pipelines().values():
            yield from _join_lines(inner, folded, catalog)


def describe_spec(spec: Mapping[str, Value], folded: Mapping[int, Value]) -> str:
    ((name, argument),) = spec.items()
    return f"{name} {json.dumps(_with_folds(argument, folded), default=_text, ensure_ascii=False)}"


def _with_folds(spec: Value, folded: Mapping[int, Value]) -> Value:
    if id(spec) in folded:
        constant = folded[id(spec)]
        return {"$literal": constant} if isinstance(constant, str | dict | list) else constant
    if type(spec) is dict:
        return {name: _with_folds(item, folded) for name, item in spec.items()}
    return [_with_folds(item, folded) for item in spec] if type(spec) is list else spec


def _text(value: object) -> str:
    if isinstance(value, Opaque):
        return f"<Python {getattr(value.value, '__name__', type(value.value).__name__)}>"
    return str(value)


def _statistics(stage: Stage, ctx: Context) -> str:
    facts = [] if stage.generates else [f"in {ctx.rows_in:,}"]
    facts += [f"out {ctx.rows_out:,}", f"time {ctx.seconds * 1000:.1f} ms"]
    facts.append(f"peak memory {format_size(ctx.peak_bytes)}")
    if not stage.generates:
        vector, scalar = ctx.env.vector_rows, ctx.env.scalar_rows
        share = vector / (vector + scalar) if scalar else not ctx.is_compiled
        facts.append(f"vectorised {share:.0%}")
        facts += ["compiled"] * ctx.is_compiled
    return ", ".join(facts)
