"""The two ways to declare an operator: as a function of its arguments, or with its own syntax."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Final, TypeAlias, TypeVar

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
Checks: TypeAlias = dict[str, Callable[[Value], object]]
ANY_NUMBER: Final = range(2**31)


@dataclass(frozen=True)
class Named:
    """Arguments given as an object. The body takes them in this order."""

    required: Mapping[str, int]  # each with the error code for its absence
    optional: Mapping[str, Value] = field(default_factory=dict)  # each with its default
    not_object: int = field(kw_only=True)
    unknown: int = field(kw_only=True)

    # An argument that is a constant is checked at once, even if no document would reach it.
    checks: ClassVar[Checks] = {}

    def options(self, name: str, spec: Value, *more: str) -> Options:
        optional = [*self.optional, *more]
        return Options(
            spec, name, self.required, optional, not_object=self.not_object, unknown=self.unknown
        )

    def parse(self, options: Options, scope: Scope) -> list[Expression]:
        arguments: list[Expression] = []
        for name in (*self.required, *self.optional):
            if name not in options:
                arguments.append(Literal(self.optional[name]))
                continue
            arguments.append(given := parse_expression(options[name], scope))
            if name in self.checks and type(given) is Literal and not is_nullish(given.constant):
                self.checks[name](given.constant)
        return arguments


def positional(spec: Value, scope: Scope, arity: int | range, code: int = 0) -> list[Expression]:
    """Arguments given as an array, or a single one given bare.

    `code` is that of the error for too many or too few, if the operator has its own.
    """
    specs = spec if type(spec) is list else [spec]
    arguments = [parse_expression(item, scope) for item in specs]
    if isinstance(arity, int):
        if len(specs) != arity:
            reason = f"takes {arity} argument{'' if arity == 1 else 's'}, not {len(specs)}"
            raise AggregationError(code or 16020, reason)
    elif len(specs) not in arity:
        is_open = arity.stop == ANY_NUMBER.stop
        wanted = f"at least {arity[0]}" if is_open else f"{arity[0]} to {arity[-1]}"
        raise AggregationError(code or 28667, f"takes {wanted} arguments, not {len(specs)}")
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


boolean: Final = partial(function, gives_bool=True, can_raise=False)  # a test of any value
