"""Operators that bind variables: `$let`, and the loops over arrays."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Final

import numpy as np

from aggpipe.codegen.operands import Operand
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column
from aggpipe.columns.combine import missing_as_null, truths
from aggpipe.errors import AggregationError
from aggpipe.expressions.calls import spend_on
from aggpipe.expressions.declare import Named, syntax
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.kernels.arrays import only_arrays
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.parser import INDEX_VARIABLE, parse_expression
from aggpipe.expressions.scope import Scope, check_variable_name
from aggpipe.values.canonical import recognise
from aggpipe.values.numbers import as_int
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    Document,
    Value,
    converted,
    is_nullish,
    is_true,
    or_null,
    wrong_type,
)
from aggpipe.versions import Feature, later_form

_ELEMENT_BYTES: Final = 48  # a pointer, and the small object that it usually points to


class Let(Expression):
    def __init__(self, bindings: dict[str, Expression], body: Expression) -> None:
        super().__init__(*bindings.values(), body, binds=bindings)
        self.bindings, self.body = bindings, body

    def value(self, document: Document, env: Env) -> Value:
        for slot, expression in self.bindings.items():
            env.variables[slot] = expression.value(document, env)
        return self.body.value(document, env)

    def emit(self, b: Emitter) -> Operand:
        b.variables |= {slot: expression.emitted(b) for slot, expression in self.bindings.items()}
        return self.body.emitted(b)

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
    # BSON stores an array as a document, and the server reads one.
    if type(options["vars"]) is list:
        options["vars"] = {str(place): item for place, item in enumerate(options["vars"])}
    inner, bindings = parse_bindings(options.document("vars", 10065), scope)
    return Let(bindings, parse_expression(spec["in"], inner))


class Loop(Expression):
    """Computes `body` for each element of an array, with the element in `slots[0]`.

    If the body reads the element's position, that is in the slot `index`.
    """

    name: str
    not_array: int
    gives: type | None = None  # for an array

    def __init__(
        self, array: Expression, slots: list[str], body: Expression, index: str, *more: Expression
    ) -> None:
        super().__init__(array, body, *more, binds=[*slots, index])
        self.index = index if index in body.variables else ""
        self.array, self.slots, self.body, self.more = array, slots, body, more
        self.can_raise = True

    def _elements(self, document: Document, env: Env) -> list[Value] | None:
        return self._checked(self.array.value(document, env))

    def emit(self, b: Emitter) -> Operand:
        array, name = self.array.emitted(b), b.local()
        this = b.variables[self.slots[0]] = array.element(b, b.local())
        if array.assumed_kind(b) is list:
            result = Operand(name, self._emit_loop(b, array.code(b), this, name), field=array.field)
            result.sure_kind = self.gives
            return result
        elements = b.assign(array.code(b))
        checked = f"{b.bind(self._checked)}({b.bind(recognise)}({elements}, {b.bind(array.field)}))"
        is_other = f"{elements} is not MISSING and ({elements} := {checked}) is not None"
        with b.block(f"if type({elements}) is list or {is_other}:"):
            is_canonical = self._emit_loop(b, elements, this, name)
        b.line(f"else: {name} = None")
        return Operand(name, is_canonical, field=array.field)

    @abstractmethod
    def _emit_loop(self, b: Emitter, elements: str, this: Operand, result: str) -> bool:
        """Writes the loop over a list, which sets `result`. Says whether that is canonical."""

    def _each(self, elements: list[Value], env: Env) -> Iterable[Value]:
        return self._counted(elements, env) if self.index else elements

    def _counted(self, elements: list[Value], env: Env) -> Iterator[Value]:
        for env.variables[self.index], element in enumerate(elements):
            yield element

    def _for(self, b: Emitter, this: Operand, elements: str) -> str:
        """The first line of the loop."""
        if not self.index:
            return f"for {this.code(b)} in {elements}:"
        index = b.variables[self.index] = Operand(b.local(), is_canonical=True, is_present=True)
        return f"for {index.code(b)}, {this.code(b)} in enumerate({elements}):"

    def _forgetting(self, b: Emitter) -> str:
        """A line for each turn of the loop, after which the last turn's values no longer count."""
        return f"env.spent = {b.assign('env.spent')}" if self.body.spends else ""

    def _checked(self, elements: Value) -> list[Value] | None:
        if type(elements := converted(elements)) is list:
            return elements
        if is_nullish(elements):
            return None
        raise wrong_type(self.not_array, "an array", elements, "'input'").locate(operator=self.name)

    def _arrays(self, frame: Frame) -> Arrays | None:
        """The input of each row, if a kernel can take them."""
        return None if self.index else only_arrays(self.array.column(frame))

    def _over_all_elements(self, frame: Frame) -> tuple[Arrays, Column] | None:
        """The arrays of a batch and the body's result for all their elements, in one go."""
        arrays = self._arrays(frame) if self.array.pure else None
        if arrays is None or not (count := int(arrays.lengths.sum())):
            return None
        frame.env.spend(count * _ELEMENT_BYTES)
        inner = frame.take(arrays.owners).bind({self.slots[0]: arrays.elements})
        return arrays, self.body.column(inner)


class Map(Loop):
    name, not_array, gives = "$map", 16883, list
    spends = nests = True

    def value(self, document: Document, env: Env) -> Value:
        if (elements := self._elements(document, env)) is None:
            return None
        spend_on(env, len(elements), _ELEMENT_BYTES)
        results = []
        for element in self._each(elements, env):
            env.variables[self.slots[0]] = element
            results.append(or_null(self.body.value(document, env)))
        return results

    def _emit_loop(self, b: Emitter, elements: str, this: Operand, result: str) -> bool:
        b.line(f"if len({elements}) > 256: env.spend(len({elements}) * {_ELEMENT_BYTES})")
        b.line(f"{result} = []")
        with b.block(self._for(b, this, elements)):
            value = self.body.emitted(b)
            b.line(f"{result}.append({value.or_null(b)})")
        return value.is_canonical

    def column(self, frame: Frame) -> Column:
        if (found := self._over_all_elements(frame)) is None:
            return self.row_by_row(frame)
        return Arrays.of(missing_as_null(found[1]), found[0].lengths)


class Filter(Loop):
    name, not_array, gives = "$filter", 28651, list

    def _limit(self, limit: Value) -> int | None:
        if is_nullish(limit := converted(limit)):
            return None
        if (count := as_int(limit)) is None or count < 1:
            code = 327391 if count is None else 327392
            raise wrong_type(code, "a positive int", limit, "'limit'").locate(operator=self.name)
        return count

    def value(self, document: Document, env: Env) -> Value:
        if not (elements := self._elements(document, env)):
            return elements
        limit = self._limit(self.more[0].value(document, env)) if self.more else None
        kept, spent = [], env.spent
        for element in self._each(elements, env):
            env.variables[self.slots[0]], env.spent = element, spent
            if is_true(self.body.value(document, env)):
                kept.append(element)
                if len(kept) == limit:
                    break
        return kept

    def _emit_loop(self, b: Emitter, elements: str, this: Operand, result: str) -> bool:
        b.line(f"{result} = []")
        with b.block(f"if {elements}:") if self.more else nullcontext():
            limits = [
                b.assign(f"{b.bind(self._limit)}({m.emitted(b).settled(b)})") for m in self.more
            ]
            forget = self._forgetting(b)
            with b.block(self._for(b, this, elements)):
                b.line(forget)
                with b.block(f"if {self.body.emitted(b).truth(b)}:"):
                    b.line(f"{result}.append({this.code(b)})")
                    for limit in limits:
                        b.line(f"if len({result}) == {limit}: break")
        return this.is_canonical

    def column(self, frame: Frame) -> Column:
        if self.more or (found := self._over_all_elements(frame)) is None:
            return self.row_by_row(frame)
        arrays, kept = found[0], truths(found[1]).nonzero()[0]
        lengths = np.bincount(arrays.owners[kept], minlength=frame.size)
        return Arrays.of(arrays.elements.take(kept), lengths)


_NAMED_INDEX: Final = later_form((8, 3), "the option arrayIndexAs")


def parse_body(
    options: Options, body: str, defaults: dict[str, str], scope: Scope
) -> tuple[list[str], Expression, str]:
    """The slots of a loop's variables, its body, and the slot of its index.

    `defaults` has the option that names each variable, with the name that it has otherwise.
    """
    has_index = not INDEX_VARIABLE.absence(scope.version)
    slots = []
    for option, name in (defaults | {"arrayIndexAs": "IDX"} if has_index else defaults).items():
        if option in options:
            name = check_variable_name(options[option] if type(options[option]) is str else "")
        scope, (slot,) = scope.bind([name])
        slots.append(slot)
    parsed, index = parse_expression(options[body], scope), slots.pop() if has_index else ""
    is_later = index in parsed.variables or "arrayIndexAs" in options
    return slots, parsed.needing(INDEX_VARIABLE) if is_later else parsed, index


def loop_options(named: Named, name: str, spec: Value, scope: Scope, *more: str) -> Options:
    options = named.options(name, spec, "as", "arrayIndexAs", *more)
    if "arrayIndexAs" in options:
        _NAMED_INDEX.require(scope.version, named.unknown)
    return options


def check_distinct(names: list[Value], code: int) -> None:
    given = [name for name in names if type(name) is str]
    if len(set(given)) < len(given):
        raise AggregationError(code, f"its variables need different names, not {given}")


_MAP = Named({"input": 16880, "in": 16882}, not_object=16878, unknown=16879)
_FILTER = Named({"input": 28648, "cond": 28650}, not_object=28646, unknown=28647)


@syntax("$map", vectorised=True)
def parse_map(spec: Value, scope: Scope) -> Expression:
    """Applies an expression to each element of an array."""
    options = loop_options(_MAP, "$map", spec, scope)
    check_distinct([spec.get("as", "this"), spec.get("arrayIndexAs")], 9375801)
    array = parse_expression(spec["input"], scope)
    return Map(array, *parse_body(options, "in", {"as": "this"}, scope))


@syntax("$filter", vectorised=True)
def parse_filter(spec: Value, scope: Scope) -> Expression:
    """The elements of an array that meet a condition."""
    options = loop_options(_FILTER, "$filter", spec, scope, "limit")
    check_distinct([spec.get("as", "this"), spec.get("arrayIndexAs")], 9375802)
    array = parse_expression(spec["input"], scope)
    slots, body, index = parse_body(options, "cond", {"as": "this"}, scope)
    if "limit" not in spec:
        return Filter(array, slots, body, index)
    limited = Filter(array, slots, body, index, parse_expression(spec["limit"], scope))
    return limited.needing(Feature((6, 0), "$filter with a limit"))
