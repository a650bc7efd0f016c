"""`$function`."""

from __future__ import annotations

from itertools import islice
from typing import Final

from aggpipe.codegen.guards import BOOL, REAL
from aggpipe.codegen.operands import Operand
from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.errors import AggregationError
from aggpipe.expressions.declare import syntax
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.nodes import ArrayOf, Expression
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.expressions.user_functions import PythonFunction, UserFunction, user_function
from aggpipe.values.canonical import canonical
from aggpipe.values.size import deep_size, weigh
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Opaque, Value, wrong_type

_SMALL_RESULT: Final = 1024  # bytes that are not worth accounting for


def argument_lists(rows: list[Value], code: int, what: str) -> list[list[Value]]:
    """The rows, each of which must be an array."""
    for row in rows:
        if type(row) is not list:
            raise wrong_type(code, "an array", row, what)
    return rows


def _received(result: object, env: Env) -> Value:
    if (nbytes := weigh(value := canonical(result), env.budget.room)) > _SMALL_RESULT:
        env.spend(nbytes)
    return value


class FunctionCall(Expression):
    spends = nests = True

    def __init__(self, function: UserFunction, arguments: Expression, portable: bool) -> None:
        super().__init__(arguments)
        self.function, self.arguments = function, arguments
        self.pure, self.can_raise = False, True
        self.portable &= portable
        self.runs_javascript = not function.is_python

    def value(self, document: Document, env: Env) -> Value:
        return self._results([self.arguments.value(document, env)], env)[0]

    def emit(self, b: Emitter) -> Operand:
        if not (isinstance(self.function, PythonFunction) and isinstance(self.arguments, ArrayOf)):
            return super().emit(b)
        items = [item.emitted(b) for item in self.arguments.items]
        codes = [b.assign(item.or_null(b)) for item in items]
        lent = ", ".join(
            f"{code} if type({code}) in ATOMS else export({code}, 2)" for code in codes
        )
        name = b.assign(f"{b.bind(self.function.function)}({lent})")
        is_usual = (REAL | BOOL).code(b, Operand(name))
        b.line(f"if not {is_usual}: {name} = {b.bind(_received)}({name}, env)")
        return Operand(name, is_canonical=True)

    def column(self, frame: Frame) -> Column:
        frame.env.scalar_rows += frame.size
        return ObjectColumn(self._results(self.arguments.column(frame).values(), frame.env))

    def _results(self, rows: list[Value], env: Env) -> list[Value]:
        results: list[Value] = []
        try:
            coming = self.function.apply(argument_lists(rows, 31266, "'args'"), env)
            # Measured each time they have doubled, so that large ones are stopped early.
            while more := list(islice(coming, len(results) + 1)):
                if (nbytes := deep_size(more)) > _SMALL_RESULT * len(more):
                    env.spend(nbytes)
                results += more
        except AggregationError as error:
            error.locate(operator="$function")
            raise
        return results


@syntax("$function", since=(4, 4))
def parse_function(spec: Value, scope: Scope) -> Expression:
    """The result of a function in JavaScript or Python."""
    required = {"body": 31261, "args": 31263}
    options = Options(spec, "$function", required, ["lang"], not_object=31260)
    function = user_function(options["body"], "'body'", not_code=31262, not_constant=31432)
    is_text = type(options["body"]) is not Opaque
    if is_text and "lang" not in options:
        raise AggregationError(31418, "$function needs the option 'lang', which must be 'js'")
    if options.get("lang", "js") not in (("js", "python") if function.is_python else ("js",)):
        raise wrong_type(31419, "'js'", options["lang"], "'lang'")
    return FunctionCall(function, parse_expression(options["args"], scope), portable=is_text)
