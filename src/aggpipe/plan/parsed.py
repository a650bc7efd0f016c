"""A pipeline that has been parsed and rewritten for one collation and one set of variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from typing import Final

from aggpipe.errors import OVERFLOW, AggregationError
from aggpipe.expressions.env import NOW, Env
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope, check_variable_name
from aggpipe.lazy import lazy
from aggpipe.memory.budget import MAX_VALUE, Budget
from aggpipe.plan.optimiser import optimise
from aggpipe.runtime.sinks import ToCaller
from aggpipe.runtime.stage import Pipeline, Stage
from aggpipe.stages.match import Match
from aggpipe.stages.parser import parse_pipeline
from aggpipe.values.canonical import canonical
from aggpipe.values.collation import order_for
from aggpipe.values.dates import current_time
from aggpipe.values.paths import if_stand_in
from aggpipe.values.size import FIXED_SIZE_TYPES
from aggpipe.values.types import Document, Value, wrong_type
from aggpipe.versions import Version

_RUNS_APART: Final = 8


def too_deep_together() -> AggregationError:
    """Each limit on nesting holds by itself, but several at once can exhaust Python's stack."""
    reason = "the pipeline and its documents are, between them, nested too deeply"
    return AggregationError(OVERFLOW, reason)


@contextmanager
def bounded_nesting() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise too_deep_together() from None


def with_stand_ins_converted(spec: Value) -> Value:
    """A `$literal` may carry any object into the results, so it is left as it is."""
    if type(spec) is list:
        return list(map(with_stand_ins_converted, spec))
    if type(spec) is dict and "$literal" not in spec:
        return {name: with_stand_ins_converted(item) for name, item in spec.items()}
    return if_stand_in(spec)


def scope_for(
    let: Mapping[str, Value] | None, collation: object, now: Value, version: Version
) -> Scope:
    """The scope of a command, with its `let` variables evaluated."""
    return Scope(order_for(collation), evaluate_let(let, collation, now, version), version)


def evaluate_let(
    let: Mapping[str, Value] | None, collation: object, now: Value, version: Version
) -> Document:
    """The value of each of a command's variables. A later one may read an earlier one."""
    if let is None or let == {}:
        return {}
    if type(specs := with_stand_ins_converted(canonical(let))) is not dict:
        raise wrong_type(14, "an object", specs, "'let'")
    variables: Document = {}
    for name, spec in specs.items():
        try:
            if type(spec) in FIXED_SIZE_TYPES or (type(spec) is str and spec[:1] != "$"):
                variables[check_variable_name(name)] = spec
                continue
            scope = Scope(order_for(collation), variables, version)
            expression = parse_expression(spec, scope)
            if expression.reads:
                raise AggregationError(4890500, "cannot read a document's fields")
            env = Env(Budget(MAX_VALUE), {NOW: now or current_time()})
            variables[check_variable_name(name)] = expression.value({}, env)
        except AggregationError as error:
            error.locate(stage="let", field=name)
            raise
    return variables


class ParsedPipeline:
    interpreted = 0  # how many documents, so far
    declined_leg: int | None = None  # by its number, so that it wastes no more time
    runs_apart = 0  # how many more small runs its leading filter is to be kept apart for

    def __init__(self, specs: Value, scope: Scope, stages: Pipeline | None = None) -> None:
        """`specs` must be canonical. `stages` are to run in their place, as they are."""
        self.specs, self.scope = specs, scope
        try:
            self.written = parse_pipeline(specs, scope) if stages is None else stages
        except RecursionError:
            raise too_deep_together() from None
        if stages is not None:
            self.stages = stages
        # Whether the references of its stages are fit to run it over a few documents.
        self.is_simple = all([stage.is_simple for stage in self.written])  # noqa: C419

    @lazy
    def stages(self) -> Pipeline:
        """Rewritten, unless the scope forbids folding."""
        with bounded_nesting():
            return optimise(self.written) if self.scope.fold else self.written

    def with_filter(self, spec: Document, scope: Scope) -> ParsedPipeline | None:
        """The pipeline behind another leading `$match`, if that would be planned in the same way.

        The later stages are shared, and with them their compiled code.
        """
        new, old = ParsedPipeline([spec], scope).written[0], self.written[0]
        first = next(iter(self.stages), None)
        if not (isinstance(new, Match) and isinstance(old, Match) and isinstance(first, Match)):
            return None
        count, facts = len(old.clauses), attrgetter("reads", "pure", "can_raise", "variables")
        is_alike = facts(new.predicate) == facts(old.predicate) and new.is_simple == old.is_simple
        if not (is_alike and count and new.clauses and first.clauses[:count] == old.clauses):
            return None
        scope.folded.update(self.scope.folded)
        if first is not old:
            first = first.changed(clauses=new.clauses + first.clauses[count:], scope=scope)
        other = ParsedPipeline([spec, *self.specs[1:]], scope, (new, *self.written[1:]))
        other.stages, other.sink = (new if first is old else first, *self.stages[1:]), self.sink
        other.runs_apart = _RUNS_APART * (new.predicate.pure and not new.predicate.can_raise)
        return other

    @lazy
    def joins(self) -> list[tuple[Stage, str]]:
        """The other collections that it reads, once for each time that a stage does."""
        stages = () if self.is_simple else self.stages
        return [(stage, name) for stage in stages for name in stage.collections()]

    @lazy
    def collections(self) -> list[str]:
        return [] if self.is_simple else [name for _, name in self.joins]

    @lazy
    def sink(self) -> ToCaller:
        return ToCaller()

    @lazy
    def is_pure(self) -> bool:
        """Whether running it twice does no harm."""
        return not [node for stage in self.written for node in stage.nodes() if not node.pure]
