"""A pipeline that has been parsed and rewritten for one collation and one set of variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from aggpipe.errors import OVERFLOW, AggregationError
from aggpipe.expressions.env import NOW, Env
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope, check_variable_name
from aggpipe.lazy import lazy
from aggpipe.memory.budget import MAX_VALUE, Budget
from aggpipe.plan.optimiser import optimise
from aggpipe.runtime.stage import Pipeline
from aggpipe.stages.parser import parse_pipeline
from aggpipe.values.canonical import canonical
from aggpipe.values.collation import order_for
from aggpipe.values.types import Document, Value, wrong_type


@contextmanager
def bounded_nesting() -> Iterator[None]:
    """Each limit on nesting holds by itself, but several at once can exhaust Python's stack."""
    try:
        yield
    except RecursionError:
        reason = "the pipeline and its documents are, between them, nested too deeply"
        raise AggregationError(OVERFLOW, reason) from None


def current_time() -> Value:
    """The value for `$$NOW`."""
    return canonical(datetime.now(UTC))


def scope_for(
    let: Mapping[str, Value] | None = None,
    collation: object = None,
    now: Value = None,
    fold: bool = True,
) -> Scope:
    """The scope of a command, with its `let` variables evaluated."""
    return Scope(order_for(collation), evaluate_let(let, collation, now), fold=fold)


def evaluate_let(let: Mapping[str, Value] | None, collation: object, now: Value) -> Document:
    """The value of each of a command's variables. A later one may read an earlier one."""
    if let is None:
        return {}
    scope = Scope(order_for(collation))
    if type(specs := canonical(let)) is not dict:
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

    @classmethod
    def of(cls, specs: Value, scope: Scope) -> ParsedPipeline:
        """`specs` must be canonical. It is rewritten unless the scope forbids folding."""
        with bounded_nesting():
            stages = parse_pipeline(specs, scope)
            return cls(specs, scope, optimise(stages) if scope.fold else stages)

    @lazy
    def collections(self) -> list[str]:
        """The other collections that it reads, once for each time that it does."""
        return [name for stage in self.stages for name in stage.collections()]
