"""The two ways to declare an operator: as a function of its arguments, or with its own syntax."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, TypeVar

from aggpipe.errors import AggregationError
from aggpipe.expressions.calls import Body, Call, Traits
from aggpipe.expressions.nodes import Expression, Literal
from aggpipe.expressions.parser import OPERATORS, parse_expression
from aggpipe.expressions.registry import summary_of
from aggpipe.expressions.scope import Scope
from aggpipe.values.specs import Options
from aggpipe.values.types import Value, is_nullish
from aggpipe.versions import OLDEST, Version

B = TypeVar("B", bound=Body)
ANY_NUMBER: Final = range(2**31)


@dataclass(frozen=True)
class Named:
    """Arguments given as an object. The body takes them in this order."""

    required: Mapping[str, int]  # each with the error code for its absence
    optional: Mapping[str, Value] = field(default_factory=dict)  # each with its default
    # An argument that is a constant is checked at once, even if no document would reach it.
    checks: Mapping[str, Callable[[Value], object]] = field(default_factory=dict)
    not_object: int = field(kw_only=True)
    unknown: int = field(kw_only=True)

    def options(self, name: str, spec: Value, *more: str) -> Options:
        optional = [*self.optional, *more]
        return Options(
            spec, name, self.required, optional, not_object=self.not_object, unknown=self.unknown
        )

    def parse(self, options: Options, scope: Scope) -> list[Expression]:
        arguments = []
        for name in (*self.required, *self.optional):
            given = name in options
            argument = (
                parse_expression(options[name], scope) if given else Literal(self.optional[name])
            )
            if (
                name in self.checks
                and isinstance(argument, Literal)
                and not is_nullish(argument.constant)
            ):
                self.checks[name](argument.constant)
            arguments.append(argument)
        return arguments


def positional(spec: Value, scope: Scope, arity: int | range) -> list[Expression]:
    """Arguments given as an array, or a single one given bare."""
    specs = spec if type(spec) is list else [spec]
    arguments = [parse_expression(item, scope) for item in specs]
    if isinstance(arity, int):
        if len(specs) != arity:
            plural = "" if arity == 1 else "s"
            raise AggregationError(16020, f"takes {arity} argument{plural}, not {len(specs)}")
    elif len(specs) not in arity:
        raise AggregationError(
            28667, f"takes {arity[0]} to {arity[-1]} arguments, not {len(specs)}"
        )
    return arguments


syntax = OPERATORS.declare  # declares an operator by the function that parses it


def function(
    name: str,
    arguments: int | range | Named,
    *,
    summary: str = "",
    since: Version = OLDEST,
    **traits: Any,
) -> Callable[[B], B]:
    """Declares an operator by its scalar body. See `Traits` for the keywords."""

    def declare(body: B) -> B:
        declared = Traits(**traits)

        def parse(spec: Value, scope: Scope) -> Expression:
            if isinstance(arguments, Named):
                parsed = arguments.parse(arguments.options(name, spec), scope)
            else:
                parsed = positional(spec, scope, arguments)
            return Call(name, body, declared, parsed, scope.order)

        vectorised = bool(declared.kernel)
        syntax(name, summary or summary_of(body), since=since, vectorised=vectorised)(parse)
        return body

    return declare
