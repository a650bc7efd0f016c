"""Parses pipelines, and holds the declarations of their stages."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Final, TypeAlias

from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.expressions.registry import Declaration, Registry
from aggpipe.expressions.scope import Scope, UnboundError
from aggpipe.runtime.stage import Pipeline, RequiredFields, Stage, StreamStage
from aggpipe.stages.field_order import keeping_places, without_overwritten
from aggpipe.values.types import Document, Value, brief, wrong_type
from aggpipe.versions import VERSIONS, Version

MAX_STAGES: Final = 1000
MAX_OPERATORS: Final = 200  # stages that see the whole stream each take Python stack

StageParser: TypeAlias = Callable[[Value, Scope], Stage | Pipeline]


STAGES: Final = Registry[StageParser]("Unrecognized pipeline stage name: '{}'")
# Declares a stage by its parser, which gives the stage or the stages that it is shorthand for.
stage = STAGES.declare


def stage_name(spec: Value, version: Version = VERSIONS[-1]) -> str:
    if type(spec) is not dict:
        raise wrong_type(TYPE_MISMATCH, "an object", spec, "each stage of a pipeline")
    if len(spec) != 1:
        raise AggregationError(
            40323, f"a stage must have exactly one field, not {brief(list(spec))}"
        )
    (name,) = spec
    return STAGES.find(name, 40324, version).name


def expand(scope: Scope, *specs: Value) -> Pipeline:
    """The stages for some specifications, not yet labelled."""
    stages: list[Stage] = []
    for spec in specs:
        stages += _parsed(STAGES[stage_name(spec)], spec, scope, "")
    return tuple(stages)


def through_view(own: Pipeline, stages: Pipeline) -> Pipeline:
    """The stages of a view, and then those of a pipeline that reads it."""
    if own and stages and (stages[0].leads or stages[0].generates):
        reason = "must come first, but the view's own stages come before it"
        raise AggregationError(stages[0].misplaced_code, reason).locate(stage=stages[0].label)
    return own + stages


def provided_by(stages: Pipeline) -> frozenset[str]:
    """The kinds of metadata that documents have after some stages, if they had none before."""
    kinds = frozenset[str]()
    for each in stages:
        kinds = each.provides(kinds)
    return kinds


def _parsed(
    declared: Declaration[StageParser], spec: Document, scope: Scope, label: str
) -> Pipeline:
    """The stages are new, and not yet shared, so they are finished in place."""
    parsed = declared.parse(spec[declared.name], scope)
    for part in (parts := parsed if isinstance(parsed, tuple) else (parsed,)):
        own = spec if part is parsed else part.spec
        vars(part).update(spec=own, label=label, features=part.features + declared.features)
    return parts


def parse_pipeline(
    specs: Value, scope: Scope, within: str = "", is_branch: bool = False
) -> Pipeline:
    """`within` names the stage that holds this pipeline, if one does."""
    if type(specs) is not list:
        raise wrong_type(TYPE_MISMATCH, "an array of stages", specs, "a pipeline")
    if len(specs) > MAX_STAGES:
        raise AggregationError(7749501, f"a pipeline may have at most {MAX_STAGES} stages")
    stages = tuple(_parse_each(specs, scope, f" in {within}" if within else ""))
    if stages[MAX_OPERATORS:] and sum(isinstance(s, StreamStage) for s in stages) > MAX_OPERATORS:
        reason = f"at most {MAX_OPERATORS} stages may be ones that sort, group or count"
        raise AggregationError(7749501, reason)
    if len(stages) < 2 or not [stage for stage in stages if stage.as_projection().sets()]:
        return stages
    stages = keeping_places(stages)
    return stages if is_branch else as_fetched(stages, scope, RequiredFields())


def as_fetched(stages: Pipeline, scope: Scope, fetched: RequiredFields) -> Pipeline:
    """The stages, for documents with only the fields that a server would fetch for them."""
    return without_overwritten(stages, lambda names: expand(scope, {"$unset": names})[0], fetched)


def _parse_each(specs: list[Value], scope: Scope, where: str) -> Iterator[Stage]:
    for number, spec in enumerate(specs, 1):
        label = f"stage {number}{where}"
        try:
            name = stage_name(spec, scope.version)
            label = f"stage {number} ({name}){where}"
            for parsed in _parsed(STAGES[name], spec, scope, label):
                if (parsed.generates or parsed.leads) and number > 1:
                    raise AggregationError(parsed.misplaced_code, "must come first")
                if parsed.writes and number < len(specs) and not where:
                    raise AggregationError(40601, "must come last")
                if (metadata := parsed.provides(scope.metadata)) != scope.metadata:
                    scope = replace(scope, metadata=metadata)
                yield parsed
        except UnboundError:
            continue
        except AggregationError as error:
            error.locate(stage=label)
            raise
