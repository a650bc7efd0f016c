"""A pipeline that has been parsed and rewritten for one collation and one set of variables."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Final

from aggpipe.errors import OVERFLOW, AggregationError
from aggpipe.expressions.env import NOW, Env
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope, check_variable_name
from aggpipe.memory.budget import MAX_VALUE, Budget
from aggpipe.plan.optimiser import optimise
from aggpipe.runtime.stage import Pipeline
from aggpipe.stages.parser import parse_pipeline
from aggpipe.values.canonical import canonical
from aggpipe.values.collation import order_for
from aggpipe.values.encoding import to_bson
from aggpipe.values.order import BINARY
from aggpipe.values.types import Document, Value, wrong_type

_MAX_RECENT: Final = 256
_MAX_CACHED_BYTES: Final = 4096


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
    scope = Scope(order_for(collation), fold=fold)
    if let is None:
        return scope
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
    return scope


@dataclass(frozen=True)
class ParsedPipeline:
    specs: list[Document]
    scope: Scope
    stages: Pipeline

    @classmethod
    def of(cls, specs: Value, scope: Scope) -> ParsedPipeline:
        """`specs` must be canonical. It is rewritten unless the scope forbids folding."""
        if (key := _cache_key(specs, scope)) and (known := _recent.get(key)):
            return known
        with bounded_nesting():
            stages = parse_pipeline(specs, scope)
            parsed = cls(specs, scope, optimise(stages) if scope.fold else stages)
        if key:
            if len(_recent) >= _MAX_RECENT:
                forget_recent()
            _recent[key] = parsed
        return parsed


_recent: Final[dict[bytes, ParsedPipeline]] = {}  # apps run the same few pipelines again and again


def forget_recent() -> None:
    _recent.clear()


def _cache_key(specs: Value, scope: Scope) -> bytes | None:
    """None for a pipeline that is long, holds Python objects or depends on its scope."""
    if scope.order is not BINARY or scope.variables or not scope.fold or scope.unbound is not None:
        return None
    try:
        short = len(to_bson({"": specs})) <= _MAX_CACHED_BYTES
    except AggregationError:
        return None
    return pickle.dumps(specs) if short else None  # which, unlike BSON, tells a UUID from a Binary
