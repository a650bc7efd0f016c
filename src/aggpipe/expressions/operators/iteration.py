"""Operators that bind variables: `$let`, and the loops over arrays."""

from __future__ import annotations

from typing import Final

import numpy as np

from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column
from aggpipe.columns.combine import missing_as_null, truths
from aggpipe.expressions.calls import spend_on
from aggpipe.expressions.declare import Named, syntax
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.kernels.arrays import only_arrays
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope, check_variable_name
from aggpipe.values.canonical import check_shape
from aggpipe.values.numbers import as_int
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, is_nullish, is_true, or_null, wrong_type

_ELEMENT_BYTES: Final = 48  # a pointer, and the small object that it usually points to


class Let(Expression):
    def __init__(self, bindings: dict[str, Expression], body: Expression) -> None:
        super().__init__(*bindings.values(), body, binds=bindings)
        self.bindings, self.body = bindings, body

    def value(self, document: Document, env: Env) -> Value:
        for slot, expression in self.bindings.items():
            env.variables[slot] = expression.value(document, env)
        return self.body.value(document, env)

    def column(self, frame: Frame) -> Column:
        bound = {slot: expression.column(frame) for slot, expression in self.bindings.items()}
        return self.body.column(frame.bind(bound))


def parse_bindings(specs: Document, scope: Scope) -> tuple[Scope, dict[str, Expression]]:
    """The scope inside a `let`, and the expression for each of its slots."""
    inner, slots = scope.bind(map(check_variable_name, specs))
    return inner, {slot: parse_expression(spec, scope) for slot, spec in zip(slots, specs.values())}


@syntax("$let", vectorised=True)
def parse_let(spec: Value, scope: Scope) -> Expression:
    """Names values for use in an expression."""
    options = Options(spec, "$let", {"vars": 16876, "in": 16877}, not_object=16874, unknown=16875)
    if (
        type(options["vars"]) is list
    ):  # BSON stores an array as a document, and the server reads one
        options["vars"] = {str(place): item for place, item in enumerate(options["vars"])}
    inner, bindings = parse_bindings(options.document("vars", 10065), scope)
    return Let(bindings, parse_expression(spec["in"], inner))


class Loop(Expression):
    """Computes `body` for each element of an array, with the element in `slots[0]`."""

    name: str
    not_array: int

    def __init__(
        self, array: Expression, slots: list[str], body: Expression, *more: Expression
    ) -> None:
        super().__init__(array, body, *more, binds=slots)
        self.array, self.slots, self.body, self.more = array, slots, body, more
        self.can_raise = True

    def _elements(self, document: Document, env: Env) -> list[Value] | None:
        elements = self.array.value(document, env)
        if type(elements) is list:
            return elements
        if is_nullish(elements):
            return None
        raise wrong_type(self.not_array, "an array", elements, "'input'").locate(operator=self.name)

    def _over_all_elements(self, frame: Frame) -> tuple[Arrays, Column] | None:
        """The arrays of a batch and the body's result for all their elements, in one go."""
        arrays = only_arrays(self.array.column(frame)) if self.array.pure else None
        if arrays is None or not (count := int(arrays.lengths.sum())):
            return None
        frame.env.spend(count * _ELEMENT_BYTES)
        inner = frame.take(arrays.owners).bind({self.slots[0]: arrays.elements})
        return arrays, self.body.column(inner)


class Map(Loop):
    name, not_array = "$map", 16883

    def value(self, document: Document, env: Env) -> Value:
        if (elements := self._elements(document, env)) is None:
            return None
        spend_on(env, len(elements), _ELEMENT_BYTES)
        results = []
        for env.variables[self.slots[0]] in elements:
            results.append(or_null(self.body.value(document, env)))
        return results

    def column(self, frame: Frame) -> Column:
        if (found := self._over_all_elements(frame)) is None:
            return self.row_by_row(frame)
        return Arrays.of(missing_as_null(found[1]), found[0].lengths)


class Filter(Loop):
    name, not_array = "$filter", 28651

    def _limit(self, document: Document, env: Env) -> int | None:
        limit = self.more[0].value(document, env) if self.more else None
        if is_nullish(limit):
            return None
        if (count := as_int(limit)) is None or count < 1:
            error = wrong_type(
                327391 if count is None else 327392, "a positive int", limit, "'limit'"
            )
            raise error.locate(operator=self.name)
        return count

    def value(self, document: Document, env: Env) -> Value:
        if not (elements := self._elements(document, env)):
            return elements
        limit, kept, spent = self._limit(document, env), [], env.spent
        for element in elements:
            env.variables[self.slots[0]], env.spent = element, spent
            if is_true(self.body.value(document, env)):
                kept.append(element)
                if len(kept) == limit:
                    break
        return kept

    def column(self, frame: Frame) -> Column:
        if self.more or (found := self._over_all_elements(frame)) is None:
            return self.row_by_row(frame)
        arrays, kept = found[0], truths(found[1]).nonzero()[0]
        lengths = np.bincount(arrays.owners[kept], minlength=frame.size)
        return Arrays.of(arrays.elements.take(kept), lengths)


class Reduce(Loop):
    name, not_array = "$reduce", 40080

    def value(self, document: Document, env: Env) -> Value:
        if (elements := self._elements(document, env)) is None:
            return None
        this, so_far = self.slots
        result, spent = self.more[0].value(document, env), env.spent
        for step, element in enumerate(elements):
            env.variables[this], env.variables[so_far] = element, result
            env.spent = spent  # what the last step made replaces what the one before did
            result = self.body.value(document, env)
            if step >= 16 and not step & step - 1:  # nesting the result in itself costs no memory
                check_shape(result)
        return result


def _parse_loop(
    options: Options, body: str, scope: Scope
) -> tuple[Expression, list[str], Expression]:
    name = options.get("as", "this")
    inner, slots = scope.bind([check_variable_name(name if type(name) is str else "")])
    return parse_expression(options["input"], scope), slots, parse_expression(options[body], inner)


_MAP = Named({"input": 16880, "in": 16882}, not_object=16878, unknown=16879)
_FILTER = Named({"input": 28648, "cond": 28650}, not_object=28646, unknown=28647)
_REDUCE = Named(
    {"input": 40077, "initialValue": 40078, "in": 40079}, not_object=40075, unknown=40076
)


@syntax("$map", vectorised=True)
def parse_map(spec: Value, scope: Scope) -> Expression:
    """Applies an expression to each element of an array."""
    return Map(*_parse_loop(_MAP.options("$map", spec, "as"), "in", scope))


@syntax("$filter", vectorised=True)
def parse_filter(spec: Value, scope: Scope) -> Expression:
    """The elements of an array that meet a condition."""
    loop = _parse_loop(_FILTER.options("$filter", spec, "as", "limit"), "cond", scope)
    if "limit" not in spec:
        return Filter(*loop)
    return Filter(*loop, parse_expression(spec["limit"], scope)).needing(
        (6, 0), "$filter with a limit"
    )


@syntax("$reduce")
def parse_reduce(spec: Value, scope: Scope) -> Expression:
    """Folds an array into one value."""
    _REDUCE.options("$reduce", spec)
    inner, slots = scope.bind(["this", "value"])
    array, initial = (parse_expression(spec[name], scope) for name in ("input", "initialValue"))
    return Reduce(array, slots, parse_expression(spec["in"], inner), initial)
