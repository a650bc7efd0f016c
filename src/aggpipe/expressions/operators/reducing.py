"""`$reduce`, and the rewrite that joins arrays or strings in one call."""

from __future__ import annotations

from typing import Final

import numpy as np

from aggpipe.codegen.operands import VARYING, Operand
from aggpipe.columns.base import Column
from aggpipe.columns.combine import interleave
from aggpipe.columns.thresholds import MAX_MEAN_LENGTH
from aggpipe.expressions.calls import Call
from aggpipe.expressions.declare import Named, syntax
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.nodes import Expression, Literal, Variable
from aggpipe.expressions.operators.conditional import Switch
from aggpipe.expressions.operators.iteration import Loop, check_distinct, loop_options, parse_body
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.canonical import check_shape
from aggpipe.values.types import Document, Value, is_nullish
from aggpipe.versions import later_form

_MANY_STEPS: Final = 256


class Reduce(Loop):
    name, not_array = "$reduce", 40080

    def value(self, document: Document, env: Env) -> Value:
        if (elements := self._elements(document, env)) is None:
            return None
        this, so_far = self.slots
        result, spent = self.more[0].value(document, env), env.spent
        for step, element in enumerate(self._each(elements, env)):
            env.variables[this], env.variables[so_far] = element, result
            env.spent = spent  # what the last step made replaces what the one before did
            result = self.body.value(document, env)
            if step >= 16 and not step & step - 1:  # nesting the result in itself costs no memory
                check_shape(result)
        return result

    def joining_calls(self) -> list[Call]:
        """The associative calls in the body that read `$$value`."""
        calls = (node for node in self.body.walk() if isinstance(node, Call))
        return [c for c in calls if c.traits.associative and self.slots[1] in c.variables]

    def emit_reference(self, b: Emitter, result: str) -> None:
        b.line(f"{result} = {self._interpreted(b).code(b)}")

    def _emit_loop(self, b: Emitter, elements: str, this: Operand, result: str) -> bool:
        if not (self.pure and any(c.traits.associative is list for c in self.joining_calls())):
            return self._emit_steps(b, elements, this, result)
        # Compiled code would check each element of a growing array again at every step.
        with b.block(f"if len({elements}) > {_MANY_STEPS}:"):
            self.emit_reference(b, result)
        with b.block("else:"):
            return self._emit_steps(b, elements, this, result)

    def _emit_steps(self, b: Emitter, elements: str, this: Operand, result: str) -> bool:
        b.line(f"{result} = {(initial := self.more[0].emitted(b)).code(b)}")
        b.variables[self.slots[1]] = so_far = Operand(result, field=this.field)
        if initial.constant is not VARYING:  # its type is tried first, and not assumed
            so_far.sample = b.sample([initial.constant, None])
        forget = self._forgetting(b)
        step = b.assign("0") if self.body.nests else ""
        with b.block(self._for(b, this, elements)):
            b.line(forget)
            b.line(f"{result} = {self.body.emitted(b).code(b)}")
            if step:
                is_due = f"{step} >= 16 and not {step} & {step} - 1"
                b.line(f"if {is_due}: {b.bind(check_shape)}({result})")
                b.line(f"{step} += 1")
        return False

    def column(self, frame: Frame) -> Column:
        """Takes the first element of every array, then the second, and so on."""
        arrays = self._arrays(frame) if self.pure else None
        if arrays is None or self.body.nests or arrays.lengths.max() > MAX_MEAN_LENGTH:
            return self.row_by_row(frame)
        rows, so_far, pieces = np.arange(frame.size), self.more[0].column(frame), []
        for step in range(int(arrays.lengths.max())):
            going = arrays.lengths[rows] > step
            pieces.append((rows[~going], so_far.take((~going).nonzero()[0])))
            rows, so_far = rows[going], so_far.take(going.nonzero()[0])
            bound = [arrays.elements.take(arrays.starts[rows] + step), so_far]
            so_far = self.body.evaluate(frame.narrow(rows).bind(dict(zip(self.slots, bound))))
        return interleave([*pieces, (rows, so_far)], frame.size)


class AssociativeReduce(Loop):
    """A `$reduce` that only adds to one end of `$$value`, as one call rather than a copy a step.

    Its `body` is what each element adds.
    """

    name, not_array = Reduce.name, Reduce.not_array

    def __init__(self, written: Reduce, call: Call, added: Expression, prepends: bool) -> None:
        super().__init__(written.array, written.slots, added, "", *written.more)
        self.children, self._call, self._prepends = written.children, call, prepends
        # Steps that compute something before they read `$$value` can fail even after a null.
        self.after_null = written if prepends or call is not written.body else None

    def _ends(self, part: Value) -> bool:
        """Whether no later step would be computed, because this one fails or gives null."""
        traits = self._call.traits
        return type(part) is not traits.associative and (
            traits.stops_at_null or not is_nullish(part)
        )

    def value(self, document: Document, env: Env) -> Value:
        if (elements := self._elements(document, env)) is None:
            return None
        parts = [self.more[0].value(document, env)]
        for env.variables[self.slots[0]] in elements:
            if self._ends(parts[-1]) and (parts[1:] or is_nullish(parts[0])):
                break
            parts.append(self.body.value(document, env))
        if not elements:
            return parts[0]
        result = self._call.result(parts[::-1] if self._prepends else parts, env)
        if result is None and self.after_null:
            return self.after_null.value(document, env)
        return result

    def _emit_loop(self, b: Emitter, elements: str, this: Operand, result: str) -> bool:
        parts = b.assign(f"[{self.more[0].emitted(b).settled(b)}]")
        kind, last = b.bind(self._call.traits.associative), f"{parts}[-1]"
        ends = f"{b.bind(self._ends)}({last}) and (len({parts}) > 1 or {last} in (None, MISSING))"
        with b.block(f"for {this.code(b)} in {elements}:"):
            b.line(f"if type({last}) is not {kind} and {ends}: break")
            b.line(f"{parts}.append({self.body.emitted(b).settled(b)})")
        joined = f"{b.bind(self._call.result)}({parts}{'[::-1]' * self._prepends}, env)"
        b.line(f"{result} = {joined} if {elements} else {last}")
        if self.after_null:
            with b.block(f"if {result} is None:"):
                self.after_null.emit_reference(b, result)
        return True


def _is_variable(node: Expression, slot: str) -> bool:
    return isinstance(node, Variable) and (node.slot, node.path) == (slot, ())


def _in_one_call(written: Reduce) -> AssociativeReduce | None:
    """The quicker form, if each branch of the body keeps `$$value` or adds to the same end."""
    if written.index or not (calls := written.joining_calls()):
        return None
    call, so_far, initial = calls[0], written.slots[1], written.more[0]
    prepends = not _is_variable(call.arguments[0], so_far)
    nothing = call.traits.associative()  # type: ignore[misc]
    starts_empty = isinstance(initial, Literal) and initial.constant == nothing

    def added(node: Expression) -> Expression | None:
        if _is_variable(node, so_far):
            return Literal(nothing)
        if isinstance(node, Switch) and node.default and starts_empty:
            branches = [(case, part) for case, then in node.branches if (part := added(then))]
            default = added(node.default)
            is_whole = default and len(branches) == len(node.branches)
            return Switch(branches, default) if is_whole else None
        if isinstance(node, Call) and node.name == call.name and node.arguments[1:]:
            others = list(node.arguments)
            if _is_variable(others.pop(-1 if prepends else 0), so_far):
                return node.with_arguments(others) if others[1:] else others[0]
        return None

    if (part := added(written.body)) is None or so_far in part.variables:
        return None
    joined = AssociativeReduce(written, call, part, prepends)
    return None if joined.after_null and not written.pure else joined  # it would compute twice


_NAMED_FOLD: Final = later_form((8, 3), "$reduce with as or valueAs")
_REDUCE = Named(
    {"input": 40077, "initialValue": 40078, "in": 40079}, not_object=40075, unknown=40076
)


@syntax("$reduce", vectorised=True)
def parse_reduce(spec: Value, scope: Scope) -> Expression:
    """Folds an array into one value."""
    options = loop_options(_REDUCE, "$reduce", spec, scope, "valueAs")
    names = [spec[option] for option in ("as", "valueAs", "arrayIndexAs") if option in spec]
    later = [_NAMED_FOLD.require(scope.version, _REDUCE.unknown)] if names else []
    check_distinct(names, 9298401)
    array, initial = (parse_expression(spec[name], scope) for name in ("input", "initialValue"))
    slots, body, index = parse_body(options, "in", {"as": "this", "valueAs": "value"}, scope)
    written = Reduce(array, slots, body, index, initial)
    return ((scope.fold and _in_one_call(written)) or written).needing(*later)
