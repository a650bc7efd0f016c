"""A view's pipeline, split for its maintenance; or the reason why it must be run in full."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

from aggpipe.accumulators.base import Aggregate
from aggpipe.accumulators.retractable import Retractable
from aggpipe.columns.sorting import SortField
from aggpipe.errors import NOT_SUPPORTED, AggregationError
from aggpipe.expressions.env import NOW
from aggpipe.expressions.nodes import Node
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.mapreduce.stages import MapStage
from aggpipe.plan.optimiser import optimise
from aggpipe.runtime.stage import Pipeline, RequiredFields, Stage, Transform, required_fields_of
from aggpipe.stages.group import Group
from aggpipe.stages.parser import expand, parse_pipeline
from aggpipe.stages.server_only import ServerOnly
from aggpipe.stages.sort import Sort
from aggpipe.values.types import Document, Value
from aggpipe.versions import Version
from aggpipe.views.tracing import Emit, NoteSortKey


def _refusal(reason: str, where: str | None = None) -> AggregationError:
    error = AggregationError(NOT_SUPPORTED, f"a view cannot be maintained: {reason}")
    return error.locate(stage=where)


def _random_operator(node: Node) -> str | None:
    drawn = next((each for each in node.walk() if each.is_random), None)
    rate = next((each for each in node.walk() if each.name == "$sampleRate"), None)
    return (rate or drawn).name if drawn else None


def _volatility(stage: Stage) -> str | None:
    """Why its output may change although its input has not. Users' functions are trusted."""
    summary = stage.summary()
    if operator := _random_operator(summary):
        return f"{operator} gives another result each time"
    if NOW in summary.variables:
        return "$$NOW changes although the source does not"
    if names := stage.collections():
        return f"it reads {names[0]!r}, whose changes are not followed"
    return None


def check_variables(let: Value, version: Version) -> None:
    """Refuses variables that would have another value in each process."""
    scope = Scope(version=version, unbound=set())
    values = Node(
        *(parse_expression(v, scope) for v in (let.values() if type(let) is dict else ()))
    )
    if _random_operator(values) or NOW in values.variables:
        raise _refusal("its variables must be constants, without $$NOW or $rand", "let")


def _for_map_reduce(stages: Pipeline, scope: Scope) -> Pipeline:
    """A map-reduce job without its counts, and in stages that keep track of origins."""
    for position, stage in enumerate(stages):
        if isinstance(stage, MapStage):
            group, _, *later = stages[position + 1 :]
            assert isinstance(group, Group)
            return (
                *stages[:position],
                Emit(functions=stage.functions).like(stage),
                replace(group, aggregates={"value": group.aggregates["value"]}),
                *expand(scope, {"$project": {"_id": "$_id.key", "value": "$value"}}),
                *later,
            )
    return stages


def _check(stage: Stage, is_first: bool, into: str | None) -> None:
    if "$changeStream" in stage.spec:
        raise _refusal("its pipeline would never end", stage.label)
    if isinstance(stage, ServerOnly) and not is_first:
        raise stage.refusal()
    if stage.writes:
        raise _refusal("it writes its results itself, to 'into'", stage.label)
    if into in stage.collections():
        raise _refusal(f"it reads its own results, {into!r}", stage.label)


def _why_in_full(stage: Stage, has_group: bool) -> str | None:
    """Why a change to one document does not tell how a stage's output changes."""
    if volatility := _volatility(stage):
        return f"in {stage.label}, {volatility}"
    if isinstance(stage, Transform) or (has_group and isinstance(stage, Sort | Group)):
        return None
    return f"{stage.label} does not treat each document by itself"


def parse_definition(specs: Value, scope: Scope, into: str | None) -> AnyDefinition:
    """`into` is the name of the results, if they are beside the source."""
    stages = _for_map_reduce(parse_pipeline(specs, scope), scope)
    for position, stage in enumerate(stages):
        _check(stage, position == 0, into)
    has_group = any(isinstance(stage, Group) for stage in stages)
    for position, stage in enumerate(stages):
        if reason := _why_in_full(stage, has_group):
            return Recomputed(specs, scope, reason)
        if isinstance(stage, Group):
            return Definition(specs, scope, stages[:position], stage, stages[position + 1 :])
    return Ungrouped(specs, scope, cast(Sequence[Transform], optimise(stages)))


@dataclass(frozen=True)
class Recomputed:
    """A pipeline that each refresh runs in full."""

    specs: list[Document]
    scope: Scope
    reason: str
    is_volatile = True


@dataclass(frozen=True)
class Ungrouped:
    """A pipeline in which each source document decides its own rows of the results."""

    specs: list[Document]
    scope: Scope
    per_document: Sequence[Transform]
    is_volatile = False

    @lazy
    def needs(self) -> RequiredFields:
        """What is read of each source document."""
        return required_fields_of(self.per_document)


@dataclass(frozen=True)
class Definition:
    """A pipeline around its first `$group`."""

    specs: list[Document]
    scope: Scope
    ahead: Pipeline  # per-document stages and sorts
    group: Group
    behind: Pipeline

    @lazy
    def tallied(self) -> dict[str, Aggregate]:
        """The accumulators that can take a value back."""
        return {name: a for name, a in self.group.aggregates.items() if a.retractable}

    def retractables(self) -> dict[str, Retractable]:
        """An empty state for each of those."""
        return {name: a.retractable() for name, a in self.tallied.items() if a.retractable}

    @lazy
    def kept(self) -> dict[str, Aggregate]:
        """The accumulators that cannot, so that their arguments must be kept."""
        return {name: a for name, a in self.group.aggregates.items() if not a.retractable}

    @lazy
    def sort_fields(self) -> list[SortField]:
        """What orders the rows of a group, ahead of the order of their documents."""
        sorts = [stage for stage in self.ahead if isinstance(stage, Sort)]
        return [field for sort in reversed(sorts) for field in sort.key.fields]

    def _without_sorts(self) -> Iterator[Stage]:
        first = len(self.sort_fields)
        for stage in self.ahead:
            if not isinstance(stage, Sort):
                yield stage
            elif self.kept:
                first -= len(stage.key.fields)
                yield NoteSortKey(key=stage.key, first=first).like(stage)

    @lazy
    def per_document(self) -> Sequence[Transform]:
        """What each source document goes through."""
        stages = optimise(tuple(self._without_sorts()), RequiredFields(self.group.reads))
        return cast(Sequence[Transform], stages)

    @lazy
    def needs(self) -> RequiredFields:
        """What is read of each source document."""
        return required_fields_of([*self.per_document, self.group])

    @lazy
    def is_volatile(self) -> bool:
        """Whether its results may change although its groups have not."""
        return any(map(_volatility, self.behind))

    @lazy
    def per_group(self) -> Sequence[Transform] | None:
        """The later stages, if each group decides its own rows of the results."""
        if self.is_volatile or not all(isinstance(stage, Transform) for stage in self.behind):
            return None
        return cast(Sequence[Transform], optimise(self.behind))


AnyDefinition: TypeAlias = Definition | Ungrouped | Recomputed
