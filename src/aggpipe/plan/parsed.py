"""A pipeline that has been parsed and rewritten for one collation and one set of variables."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from aggpipe.errors import OVERFLOW, AggregationError
from aggpipe.expressions.env import NOW, Env
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope, check_variable_name
from aggpipe.lazy import lazy
from aggpipe.memory.budget import MAX_VALUE, Budget
from aggpipe.plan.optimiser import optimise
from aggpipe.runtime.sinks import ToCaller
from aggpipe.runtime.stage import Pipeline
from aggpipe.stages.parser import parse_pipeline
from aggpipe.values.canonical import canonical
from aggpipe.values.collation import order_for
from aggpipe.values.dates import from_millis
from aggpipe.values.paths import if_stand_in
from aggpipe.values.types import Document, Value, wrong_type
from aggpipe.versions import DEFAULT_VERSION, Version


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


def current_time() -> Value:
    """The value for `$$NOW`."""
    return from_millis(time.time_ns() // 1_000_000)


def _with_stand_ins_converted(spec: Value) -> Value:
    """A `$literal` may carry any object into the results, so it is left as it is."""
    if type(spec) is list:
        return list(map(_with_stand_ins_converted, spec))
    if type(spec) is dict and "$literal" not in spec:
        return {name: _with_stand_ins_converted(item) for name, item in spec.items()}
    return if_stand_in(spec)


def scope_for(
    let: Mapping[str, Value] | None = None,
    collation: object = None,
    now: Value = None,
    version: Version = DEFAULT_VERSION,
) -> Scope:
    """The scope of a command, with its `let` variables evaluated."""
    return Scope(order_for(collation), evaluate_let(let, collation, now, version), version)


def evaluate_let(
    let: Mapping[str, Value] | None, collation: object, now: Value, version: Version
) -> Document:
    """The value of each of a command's variables. A later one may read an earlier one."""
    if let is None or let == {}:
        return {}
    scope = Scope(order_for(collation), version=version)
    if type(specs := _with_stand_ins_converted(canonical(let))) is not dict:
        raise wrong_type(14, "an object", specs, "'let'")
    for name, spec in specs.items():
        try:
            expression = parse_expression(spec, scope)
            if expression.reads:
                raise AggregationError(4890500, "cannot read a document's fields")
            env = Env(Budget(MAX_VALUE), {NOW: now or current_time()})
            scope = scope.define({check_variable_name(name): expression.value({}, env)})
        except AggregationError as error:
            error.locate(stage="let", field=name)
            raise
    return dict(scope.variables)


@dataclass(frozen=True)
class ParsedPipeline:
    specs: list[Document]
    scope: Scope
    stages: Pipeline
    interpreted: list[int] = field(default_factory=lambda: [0])  # how many documents, so far

    @classmethod
    def of(cls, specs: Value, scope: Scope) -> ParsedPipeline:
        """`specs` must be canonical. It is rewritten unless the scope forbids folding."""
        with bounded_nesting():
            stages = parse_pipeline(specs := _with_stand_ins_converted(specs), scope)
            return cls(specs, scope, optimise(stages) if scope.fold else stages)

    @lazy
    def collections(self) -> list[str]:
        """The other collections that it reads, once for each time that it does."""
        return [name for stage in self.stages for name in stage.collections()]

    @lazy
    def sink(self) -> ToCaller:
        return ToCaller()

    @lazy
    def reads_metadata(self) -> bool:
        return any(inner.reads_metadata for stage in self.stages for inner in stage.nested())

    @lazy
    def is_simple(self) -> bool:
        """Whether the references of its stages are fit to run it over a few documents."""
        return len(self.stages) < 16 and all(stage.is_simple for stage in self.stages)
