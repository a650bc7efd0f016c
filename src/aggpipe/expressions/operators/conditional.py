"""Boolean and conditional operators. A branch is computed only for the rows that reach it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import BOOL, NULLISH
from aggpipe.codegen.operands import VARYING, Operand
from aggpipe.columns.base import Column, Rows
from aggpipe.columns.combine import interleave, nullish, truths
from aggpipe.columns.typed import Booleans
from aggpipe.errors import AggregationError
from aggpipe.expressions.declare import ANY_NUMBER, Named, boolean, positional, syntax
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.nodes import Expression, Literal, emit_junction
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.specs import Options
from aggpipe.values.types import MISSING, Document, Value, is_nullish, is_true
from aggpipe.versions import Feature


class Junction(Expression):
    """`$and` or `$or`: the first operand whose truth is `decisive` settles the result."""

    def __init__(self, operands: Sequence[Expression], decisive: bool) -> None:
        super().__init__(*operands)
        self.operands, self.decisive, self.may_be_missing = operands, decisive, False

    def value(self, document: Document, env: Env) -> Value:
        for operand in self.operands:
            if is_true(operand.value(document, env)) is self.decisive:
                return self.decisive
        return not self.decisive

    def emit(self, b: Emitter) -> Operand:
        return emit_junction(b, self.operands, self.decisive)

    def column(self, frame: Frame) -> Column:
        undecided = np.arange(frame.size)
        for operand in self.operands:
            if len(undecided):
                truth = truths(operand.column(frame.narrow(undecided)))
                undecided = undecided[truth != self.decisive]
        result = np.full(frame.size, self.decisive)
        result[undecided] = not self.decisive
        return Booleans(result)


def _junction(decisive: bool, spec: Value, scope: Scope) -> Expression:
    """As on the server, a constant that settles the result does so wherever it stands."""
    operands = positional(spec, scope, ANY_NUMBER)
    if any(isinstance(o, Literal) and is_true(o.constant) is decisive for o in operands):
        return Literal(decisive, *operands)
    return Junction(operands, decisive)


syntax("$and", "Whether every value is true.", vectorised=True)(partial(_junction, False))
syntax("$or", "Whether any value is true.", vectorised=True)(partial(_junction, True))


@boolean(
    "$not",
    1,
    kernel=lambda column: Booleans(~truths(column)),
    inline=[Form([BOOL], "not {0}"), Form([NULLISH], "True")],
)
def not_(value: Value) -> bool:
    """Whether a value is false, null, missing or zero."""
    return not is_true(value)


def no_branch(code: int) -> AggregationError:
    return AggregationError(code, "no branch matches, and there is no default")


class Switch(Expression):
    def __init__(
        self,
        branches: Sequence[tuple[Expression, Expression]],
        default: Expression | None,
        is_constant: bool = True,
    ) -> None:
        """`is_constant` says whether the cases of any branches before these are."""
        last = [default] if default else []
        super().__init__(*[part for branch in branches for part in branch], *last)
        self.branches, self.default = branches, default
        self.can_raise |= default is None
        results = [*(then for _, then in branches), *last]
        self.may_be_missing = any(result.may_be_missing for result in results)
        self._is_constant = is_constant and all(case.is_constant for case, _ in branches)

    def _fallback(self) -> Expression:
        if self.default is None:
            raise no_branch(40069 if self._is_constant else 40066).locate(operator="$switch")
        return self.default

    def value(self, document: Document, env: Env) -> Value:
        for case, then in self.branches:
            if is_true(case.value(document, env)):
                return then.value(document, env)
        return self._fallback().value(document, env)

    def emit(self, b: Emitter) -> Operand:
        (case, then), *others = self.branches
        name, choices = b.local(), []
        with b.block(f"if {case.emitted(b).truth(b)}:"):
            choices.append(then.emitted(b))
            b.line(f"{name} = {choices[-1].code(b)}")
        with b.block("else:"):
            if rest := Switch(others, self.default, self._is_constant) if others else self.default:
                choices.append(rest.emitted(b))
                b.line(f"{name} = {choices[-1].code(b)}")
            else:
                b.line(f"{b.bind(self._fallback)}()")
        return Operand.any_of(b, name, choices)

    def column(self, frame: Frame) -> Column:
        pieces: list[tuple[Rows, Column]] = []
        rest = np.arange(frame.size)
        for case, then in self.branches:
            truth = truths(case.column(frame.narrow(rest)))
            chosen, rest = rest.compress(truth), rest.compress(~truth)
            if len(chosen):
                pieces.append((chosen, then.column(frame.narrow(chosen))))
            if not len(rest):
                break
        else:
            pieces.append((rest, self._fallback().column(frame.narrow(rest))))
        return interleave(pieces, frame.size)


_COND = Named({"if": 17080, "then": 17081, "else": 17082}, not_object=16020, unknown=17083)


@syntax("$cond", vectorised=True)
def parse_cond(spec: Value, scope: Scope) -> Expression:
    """One of two values, by a condition."""
    if type(spec) is dict:
        case, then, otherwise = _COND.parse(_COND.options("$cond", spec), scope)
    else:
        case, then, otherwise = positional(spec, scope, 3)
    return Switch([(case, then)], otherwise)


_BRANCH = Named({"case": 40064, "then": 40065}, not_object=40062, unknown=40063)


@syntax("$switch", vectorised=True)
def parse_switch(spec: Value, scope: Scope) -> Expression:
    """The value of the first branch whose case is true."""
    options = Options(spec, "$switch", (), ["branches", "default"], not_object=40060, unknown=40067)
    branches = []
    for branch in options.array("branches", 40061):
        case, then = _BRANCH.parse(_BRANCH.options("a branch", branch), scope)
        branches.append((case, then))
    if not branches:
        raise AggregationError(40068, "needs at least one branch")
    return Switch(branches, parse_expression(spec["default"], scope) if "default" in spec else None)


class IfNull(Expression):
    def __init__(self, choices: Sequence[Expression]) -> None:
        super().__init__(*choices)
        *self.choices, self.last = choices
        self.may_be_missing = self.last.may_be_missing

    def value(self, document: Document, env: Env) -> Value:
        for choice in self.choices:
            value = choice.value(document, env)
            if value is not None and value is not MISSING:
                return value
        return self.last.value(document, env)

    def emit(self, b: Emitter) -> Operand:
        choices = [self.choices[0].emitted(b)]
        if choices[0].constant is VARYING and choices[0].assumed_kind(b):
            return choices[0]
        name = b.assign(choices[0].code(b))
        for choice in (*self.choices[1:], self.last):
            so_far = Operand(name, all(each.is_canonical for each in choices))
            so_far.sample = b.sample([*choices[0].sample.examples, None])
            with b.block(f"if {so_far.is_nullish(b)}:"):
                choices.append(choice.emitted(b))
                b.line(f"{name} = {choices[-1].code(b)}")
        result, last = Operand.any_of(b, name, choices), choices[-1]
        result.is_present = last.is_present
        if last.sure_kind or (last.sample and not any(map(is_nullish, last.sample))):
            result.sample = b.sample([each for each in result.sample if not is_nullish(each)])
        return result

    def column(self, frame: Frame) -> Column:
        pieces: list[tuple[Rows, Column]] = []
        rest = np.arange(frame.size)
        for choice in self.choices:
            found = choice.column(frame.narrow(rest))
            gaps = nullish(found)
            if not gaps.any():
                return interleave([*pieces, (rest, found)], frame.size)
            pieces.append((rest.compress(~gaps), found.take((~gaps).nonzero()[0])))
            rest = rest.compress(gaps)
        return interleave([*pieces, (rest, self.last.column(frame.narrow(rest)))], frame.size)


@syntax("$ifNull", vectorised=True)
def parse_if_null(spec: Value, scope: Scope) -> Expression:
    """The first value that is neither null nor missing, or else the last."""
    parsed = IfNull(choices := positional(spec, scope, ANY_NUMBER[2:], 1257300))
    several = Feature((5, 0), "$ifNull of more than two values")
    return parsed.needing(several) if choices[2:] else parsed
