"""Operators for ranking: `$sigmoid`, and the similarity of two vectors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Final

import numpy as np

from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import REAL
from aggpipe.columns.base import Array
from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.expressions.calls import Call, Traits
from aggpipe.expressions.declare import syntax
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.operators.arithmetic import exp, number
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.numbers import add, divide, multiply, to_float
from aggpipe.values.specs import Options
from aggpipe.values.types import BINARY_TYPES, Value, binary_parts, is_number, wrong_type
from aggpipe.values.vectors import VECTOR, vector_to_array

_SIGMOID: Final = Form([REAL & "{0} > -700"], "1 / (1 + {exp}(-{0}))", exp=math.exp)


def sigmoid(value: Value) -> Value:
    return divide(1, add([1, exp(multiply([-1, number(value, TYPE_MISMATCH)]))]))


@syntax("$sigmoid", since=(8, 1))
def parse_sigmoid(spec: Value, scope: Scope) -> Expression:
    """A number brought between 0 and 1, as 1 / (1 + e ** -x)."""
    if type(spec) is list:
        raise wrong_type(TYPE_MISMATCH, "a number", spec)
    traits = Traits(inline=[_SIGMOID], null_gives_null=True, gives_plain=True)
    return Call("$sigmoid", sigmoid, traits, [parse_expression(spec, scope)], scope.order)


def _elements(value: Value) -> list[Value]:
    if type(value) in BINARY_TYPES and binary_parts(value)[1] == VECTOR:
        return vector_to_array(value)
    if type(value) is not list:
        raise wrong_type(10413200, "an array or a binary vector", value, "each argument")
    return value


def _doubles(elements: list[Value], code: int) -> Array:
    if not {float, int, bool}.issuperset(map(type, elements)):
        for element in elements:
            if not (is_number(element) or type(element) is bool):
                raise wrong_type(code, "a number or a boolean", element, "each element")
        elements = list(map(to_float, elements))
    return np.array(elements, np.float64)


def _dot(left: Array, right: Array) -> float:
    """Added from left to right, as the server does. `np.dot` would round otherwise."""
    return float((left * right).cumsum()[-1] + 0.0) if len(left) else 0.0


def _cosine(left: Array, right: Array) -> float:
    lengths = math.sqrt(_dot(left, left)), math.sqrt(_dot(right, right))
    return float(np.float64(_dot(left, right)) / math.prod(lengths)) if all(lengths) else 0.0


def _distance(left: Array, right: Array) -> float:
    return math.sqrt(_dot(left - right, left - right))


def _declare(
    name: str,
    summary: str,
    measure: Callable[[Array, Array], float],
    as_score: Callable[[float], float] = lambda similarity: (1 + similarity) / 2,
) -> None:
    @syntax(name, summary, since=(8, 2))
    def parse(spec: Value, scope: Scope) -> Expression:
        spec = {"vectors": spec} if type(spec) is list else spec
        known = ["vectors", "score"]
        options = Options(spec, name, (), known, not_object=10413208, unknown=10413207)
        vectors, is_score = options.array("vectors", 10413205), options.flag("score", code=10413206)
        if len(vectors) != 2:
            raise AggregationError(10413209, f"takes 2 vectors, not {len(vectors)}")

        @np.errstate(all="ignore")
        def body(first: Value, second: Value) -> float:
            left, right = _elements(first), _elements(second)
            if len(left) != len(right):
                reason = f"the vectors have {len(left)} and {len(right)} elements"
                raise AggregationError(10413202, reason)
            result = measure(_doubles(left, 10413203), _doubles(right, 10413204))
            return as_score(result) if is_score else result

        arguments = [parse_expression(vector, scope) for vector in vectors]
        return Call(name, body, Traits(null_gives_null=True), arguments, scope.order)


_declare("$similarityDotProduct", "The dot product of two vectors.", _dot)
_declare("$similarityCosine", "The cosine of the angle between two vectors.", _cosine)
_declare(
    "$similarityEuclidean", "The distance between two vectors.", _distance, lambda d: 1 / (1 + d)
)
