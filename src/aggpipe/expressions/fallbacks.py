"""`onNull` and `onError`, which are computed only when they are needed."""

from __future__ import annotations

from enum import Enum, auto

import numpy as np

from aggpipe.codegen.operands import Operand
from aggpipe.columns.base import Column
from aggpipe.columns.combine import interleave
from aggpipe.columns.typed import mask_of
from aggpipe.errors import CONVERSION_FAILURE, AggregationError
from aggpipe.expressions.calls import Body, Call, Traits
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value


class Use(Enum):
    """What a body returns in place of a result."""

    ON_NULL = auto()
    ON_ERROR = auto()


class WithFallbacks(Expression):
    def __init__(self, call: Call, fallbacks: dict[Use, Expression]) -> None:
        super().__init__(call, *fallbacks.values())
        self.call, self.fallbacks = call, fallbacks

    def value(self, document: Document, env: Env) -> Value:
        result = self.call.value(document, env)
        return self.fallbacks[result].value(document, env) if type(result) is Use else result

    def emit(self, b: Emitter) -> Operand:
        choices = [self.call.emit(b)]
        if choices[0].assumed_kind(b):
            return choices[0]
        name = b.assign(choices[0].code(b))
        for use, fallback in self.fallbacks.items():
            with b.block(f"{'elif' if choices[1:] else 'if'} {name} is {b.bind(use)}:"):
                choices.append(fallback.emitted(b))
                b.line(f"{name} = {choices[-1].code(b)}")
        return Operand.any_of(b, name, choices)

    def column(self, frame: Frame) -> Column:
        results = self.call.column(frame)
        if Use not in results.types:
            return results
        raw, pieces, done = results.raw(), [], np.ones(frame.size, np.bool_)
        for use, fallback in self.fallbacks.items():
            if len(rows := mask_of([result is use for result in raw]).nonzero()[0]):
                pieces.append((rows, fallback.column(frame.narrow(rows))))
                done[rows] = False
        rows = done.nonzero()[0]
        return interleave([*pieces, (rows, results.gather(rows))], frame.size)


def with_fallbacks(
    name: str, body: Body, traits: Traits, arguments: list[Expression], given: Options, scope: Scope
) -> Expression:
    """A call whose body returns `Use.ON_NULL` for null input, and raises 241 for bad input."""

    def forgiving(*values: Value) -> Value:
        try:
            return body(*values)
        except AggregationError as error:
            if error.code != CONVERSION_FAILURE:
                raise
            return Use.ON_ERROR

    fallbacks = {Use.ON_NULL: parse_expression(given.get("onNull"), scope)}
    if "onError" in given:
        fallbacks[Use.ON_ERROR] = parse_expression(given["onError"], scope)
    call = Call(name, forgiving if "onError" in given else body, traits, arguments, scope.order)
    return WithFallbacks(call, fallbacks)
