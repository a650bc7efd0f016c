"""The nodes of a query. `value` is the reference, with which `emit` and `mask` must agree."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Final

import numpy as np

from aggpipe.codegen.forms import Form, choose
from aggpipe.codegen.guards import ABSENT, SCALAR
from aggpipe.codegen.operands import Operand, Truth
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column, Mask, Rows
from aggpipe.columns.combine import truths
from aggpipe.columns.dictionary import dictionary_encoded
from aggpipe.columns.mixed import mixed_mask
from aggpipe.columns.thresholds import BULK_ROWS, KERNEL_ROWS
from aggpipe.columns.typed import mask_of
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.nodes import Computation, Expression, emit_junction, over_lists
from aggpipe.lazy import OnDemand, lazy
from aggpipe.values.canonical import settled
from aggpipe.values.paths import Path, as_position, dotted, if_stand_in, query_path_values
from aggpipe.values.types import MISSING, Document, Opaque, Value, is_true

_MAX_INLINE_STEPS: Final = 4
_TO_OPEN: Final = frozenset({list, Opaque})


class Predicate(Computation):
    spec: Document  # a query that means just this; set for the clauses of a whole query
    is_cheap = False  # it has a kernel, and cannot fail

    @abstractmethod
    def value(self, document: Document, env: Env) -> bool:
        """Whether one canonical document matches."""

    def guard(self, b: Emitter, then: Callable[[], None]) -> None:
        """Writes the code of `then` so that it runs only if the document matches.

        The operand that `emit` gives may be an expression, which the next line has to use.
        """
        with b.unless(f"not {self.emitted(b).truth(b)}"):
            then()

    def at(self, path: Path) -> Predicate | None:
        """The same clause about another field, if it is a clause about one field."""
        ((name, condition),) = self.spec.items()
        if name.startswith("$"):
            return None
        moved = self._at(path)
        moved.spec = {dotted(path): condition}
        return moved

    def _at(self, path: Path) -> Predicate:
        return self

    def mask(self, frame: Frame) -> Mask:
        """Which rows match."""
        return self._mask_by_rows(frame)

    def _mask_by_rows(self, frame: Frame) -> Mask:
        return mask_of(self.row_by_row(frame).raw())

    def matching_rows(self, frame: Frame) -> Rows:
        """The rows that match, at the better speed."""
        slow = frame.size < KERNEL_ROWS or not frame.env.kernels
        return (self._mask_by_rows(frame) if slow else self.mask(frame)).nonzero()[0]


class Logical(Predicate):
    """`$and` or `$or`: the first clause whose answer is `decisive` settles the result."""

    def __init__(self, clauses: Sequence[Predicate], decisive: bool) -> None:
        super().__init__(*clauses)
        # As on the server, plain conditions guard an $expr wherever they are written.
        self.clauses = sorted(clauses, key=lambda clause: clause.can_raise)
        self.decisive, self.name = decisive, "$or" if decisive else "$and"

    def _at(self, path: Path) -> Predicate:
        return Logical([clause._at(path) for clause in self.clauses], self.decisive)

    def value(self, document: Document, env: Env) -> bool:
        for clause in self.clauses:
            if clause.value(document, env) == self.decisive:
                return self.decisive
        return not self.decisive

    def guard(self, b: Emitter, then: Callable[[], None]) -> None:
        if self.decisive or len(self.clauses) > 8 or b.is_crowded:
            return super().guard(b, then)
        with ExitStack() as blocks:
            for clause in self.clauses:
                blocks.enter_context(b.unless(f"not {clause.emitted(b).truth(b)}"))
            return then()

    def emit(self, b: Emitter) -> Operand:
        return emit_junction(b, self.clauses, self.decisive)

    def mask(self, frame: Frame) -> Mask:
        undecided = np.ones(frame.size, np.bool_)
        for clause in self.clauses:
            # Columns in arrays are cheaper to test whole than to pick rows from.
            is_in_arrays = frame.documents.is_cached or not frame.documents.has_objects
            if (is_in_arrays and clause.is_cheap) or undecided.all():
                undecided &= clause.mask(frame) != self.decisive
            elif len(rows := undecided.nonzero()[0]):
                undecided[rows] = clause.mask(frame.take(rows)) != self.decisive
        return ~undecided if self.decisive else undecided


def all_of(clauses: Sequence[Predicate]) -> Predicate:
    return clauses[0] if len(clauses) == 1 else Logical(clauses, decisive=False)


class Not(Predicate):
    def __init__(self, negated: Predicate) -> None:
        super().__init__(negated)
        self.negated, self.is_cheap = negated, negated.is_cheap

    def _at(self, path: Path) -> Predicate:
        moved = Not(self.negated._at(path))
        moved.features = self.features
        return moved

    def value(self, document: Document, env: Env) -> bool:
        return not self.negated.value(document, env)

    def emit(self, b: Emitter) -> Operand:
        return Truth(f"(not {self.negated.emitted(b).truth(b)})")

    def mask(self, frame: Frame) -> Mask:
        return ~self.negated.mask(frame)


class ExprPredicate(Predicate):
    """An expression is true."""

    def __init__(self, expression: Expression) -> None:
        super().__init__(expression)
        self.expression = expression

    def value(self, document: Document, env: Env) -> bool:
        return is_true(self.expression.value(document, env))

    def emit(self, b: Emitter) -> Operand:
        value = self.expression.emitted(b)
        return value if isinstance(value, Truth) else Truth(b.assign(value.truth(b)))

    def mask(self, frame: Frame) -> Mask:
        return truths(self.expression.column(frame))


@dataclass(slots=True)
class Condition:
    """What a field's value must satisfy."""

    accepts: Callable[[Value], bool]
    kernel: Callable[[Column], Mask | None] | None = None
    opens_arrays: bool = True  # an element of the array may satisfy it
    accepts_arrays: bool = False  # the array as a whole may
    forms: Callable[[], Iterable[Form]] = tuple  # of `accepts`, for values that it does not open
    prefers_batches: bool = False  # it is dear, so it sees only the rows that other clauses leave


class FieldTest(Predicate):
    """Some value at a path satisfies the condition that `{name: operand}` stands for."""

    def __init__(
        self, path: Path, name: str, operand: Value, condition: Condition, details: Value = None
    ) -> None:
        """`details` are for planners: a `$regex`'s text and options, an `$elemMatch`'s test, or
        whether Python compares values of the operand's type as a comparison does.
        """
        self.children, self.details = (), details
        self.path, self.condition, self.reads = path, condition, frozenset({path})
        self.name, self.operand, self.prefers_batches = name, operand, condition.prefers_batches
        self.is_cheap = condition.kernel is not None and not condition.prefers_batches

    def _at(self, path: Path) -> Predicate:
        return type(self)(path, self.name, self.operand, self.condition, self.details)

    def value(self, document: Document, env: Env) -> bool:
        path, condition = self.path, self.condition
        if len(path) == 1 and type(value := document.get(path[0], MISSING)) not in _TO_OPEN:
            return condition.accepts(value)
        return any(
            map(condition.accepts, query_path_values(document, path, condition.opens_arrays))
        )

    def emit(self, b: Emitter) -> Operand:
        if len(self.path) > _MAX_INLINE_STEPS:
            return super().emit(b)
        return Truth(self._emit_from(b, b.document.get(b, self.path[0]), 1))

    def _emit_from(self, b: Emitter, value: Operand, depth: int) -> str:
        """Code for the test of the value that so many steps lead to. The rare go to `_unusual`."""
        code = value.code(b)
        unusual = f"{b.bind(self._unusual)}[{depth}]({code})"
        expects_array = value.sample and type(value.sample.examples[0]) is list
        if expects_array and self._opens_array(depth) and not b.is_crowded:
            with b.block(f"if type({code}) is list:"):
                result = self._emit_any(b, value, depth)
            b.line(f"else: {result} = {unusual}")
            return result
        if depth == len(self.path):
            return choose(b, self._forms, [value], unusual)
        if value.assumed_kind(b) is dict:
            return self._emit_from(b, value.get(b, self.path[depth]), depth + 1)
        with b.block(f"if type({code}) is dict:"):
            result = b.assign(self._emit_from(b, value.get(b, self.path[depth]), depth + 1))
        b.line(f"else: {result} = {unusual}")
        return result

    def _opens_array(self, depth: int) -> bool:
        rest = self.path[depth:]
        return as_position(rest[0]) is None if rest else self.condition.opens_arrays

    def _emit_any(self, b: Emitter, array: Operand, depth: int) -> str:
        """Code for the test of each element, and then of the array as a whole."""
        result, accepts, rest = b.assign("True"), b.bind(self.condition.accepts), self.path[depth:]
        element = array.element(b, item := b.local())
        with b.block(f"for {item} in {array.code(b)}:"):
            if rest:
                with b.block(f"if type({item}) is dict:"):
                    found = b.assign(self._emit_from(b, element.get(b, rest[0]), depth + 1))
                b.line(f"else: {found} = {b.bind(partial(self._reference, depth))}([{item}])")
            else:
                otherwise = f"{accepts}({b.bind(if_stand_in)}({element.settled(b)}))"
                found = choose(b, self._forms, [element], otherwise)
            b.line(f"if {found}: break")
        is_tested = self.condition.accepts_arrays and not rest
        b.line(f"else: {result} = {f'{accepts}({array.settled(b)})' if is_tested else False}")
        return result

    def _reference(self, depth: int, value: Value) -> bool:
        value, condition = settled(value, self.path[depth - 1]), self.condition
        found = query_path_values(value, self.path[depth:], condition.opens_arrays)
        return any(map(condition.accepts, found))

    @lazy
    def _forms(self) -> list[Form]:
        forms, accepts = list(self.condition.forms()), self.condition.accepts
        return forms and [*forms, Form([ABSENT], str(accepts(MISSING)))]

    @lazy
    def _unusual(self) -> dict[int, Callable[[Value], bool]]:
        return OnDemand(self._compile_unusual)

    def _compile_unusual(self, depth: int) -> Callable[[Value], bool]:
        """The test of any value at a depth. It is written only once a document needs it."""
        b, rest, reference = Emitter("value"), self.path[depth:], partial(self._reference, depth)
        value = Operand("value", field=self.path[depth - 1])
        if self._opens_array(depth):
            with b.block("if type(value) is list:"):
                b.line(f"return {self._emit_any(b, value, depth)}")
        elif len(rest) == 1:
            position = b.bind(as_position(rest[0]))
            with b.block(f"if type(value) is list and len(value) > {position}:"):
                element = value.part(b.assign(f"value[{position}]"))
                b.line(f"if {choose(b, self._forms, [element], 'False')}: return True")
        for nothing in MISSING, None:
            b.line(f"if value is {b.bind(nothing)}: return {b.bind(reference(nothing))}")
        if not rest:
            b.line(f"if {SCALAR.code(b, value)}: return {b.bind(self.condition.accepts)}(value)")
        b.line(f"return {b.bind(reference)}(value)")
        return b.build()

    def mask(self, frame: Frame) -> Mask:
        found = self._along(frame.documents, self.path, frame.env)
        return self._mask_by_rows(frame) if found is None else found

    def _along(self, column: Column, path: Path, env: Env) -> Mask | None:
        if Opaque in column.types:
            return None
        condition, has_arrays = self.condition, list in column.types
        if not path and not (has_arrays and condition.opens_arrays):
            return self._each(column, env)
        if not has_arrays:
            return self._along(column.field(path[0]), path[1:], env)
        # Inside an array, a value that is not a document does not count as lacking the field.
        if path and (as_position(path[0]) is not None or condition.accepts(MISSING)):
            return None
        if (arrays := column.view(Arrays)) is None or Opaque in arrays.elements.types:
            return None
        if path:
            hits = self._along(arrays.elements.field(path[0]), path[1:], env)
            return None if hits is None else arrays.any(hits)
        found = arrays.any(self._each(arrays.elements, env))
        return found | self._each(column, env) if condition.accepts_arrays else found

    def _each(self, column: Column, env: Env) -> Mask:
        condition = self.condition
        if (coded := dictionary_encoded(column)) is not None:
            env.vector_rows += column.size
            return mask_of(map(condition.accepts, coded.dictionary.values())).take(coded.codes)
        kernel = condition.kernel
        if kernel and (found := mixed_mask(column, kernel, condition.accepts)) is not None:
            env.vector_rows += column.size
            return found
        env.scalar_rows += column.size
        if not (self._forms and env.kernels and column.size >= BULK_ROWS):
            return mask_of(map(condition.accepts, column.values()))
        return mask_of(self._over_values(env, [column.raw()]))

    @lazy
    def _over_values(self) -> Callable[..., list[Value]]:
        def emit(b: Emitter, values: list[Operand]) -> Operand:
            otherwise = f"{b.bind(self.condition.accepts)}({values[0].settled(b)})"
            return Truth(choose(b, self._forms, values, otherwise))

        return over_lists(self.path[-1:], emit)[0]


class Comparison(FieldTest):
    """`$eq`, `$gt`, `$gte`, `$lt` or `$lte`, as `name` says, against the `operand`."""
