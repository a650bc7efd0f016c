"""The nodes of a query. As with expressions, `test` is the reference and `mask` must agree."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column, Mask, Rows
from aggpipe.columns.combine import truths
from aggpipe.columns.dictionary import dictionary_encoded
from aggpipe.columns.mixed import mixed_mask
from aggpipe.columns.typed import mask_of
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.nodes import MIN_VECTOR_ROWS, Expression, Node
from aggpipe.values.paths import Path, as_position, dotted, query_path_values
from aggpipe.values.types import MISSING, Document, Opaque, Value, is_true


class Predicate(Node, ABC):
    spec: Document  # a query that means just this; set for the clauses of a whole query
    is_cheap = False  # it has a kernel, and cannot fail

    @abstractmethod
    def test(self, document: Document, env: Env) -> bool:
        """Whether one canonical document matches."""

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
        return self.row_by_row(frame)

    def row_by_row(self, frame: Frame) -> Mask:
        test, env = self.test, frame.env
        return mask_of([test(document, env) for document in self.each_document(frame)])

    def matching_rows(self, frame: Frame) -> Rows:
        """The rows that match, at the better speed."""
        slow = frame.size < MIN_VECTOR_ROWS or not frame.env.kernels
        return (self.row_by_row(frame) if slow else self.mask(frame)).nonzero()[0]


class Logical(Predicate):
    """`$and` or `$or`: the first clause whose answer is `decisive` settles the result."""

    def __init__(self, clauses: Sequence[Predicate], decisive: bool) -> None:
        super().__init__(*clauses)
        # As on the server, plain conditions guard an $expr wherever they are written.
        self.clauses = sorted(clauses, key=lambda clause: clause.can_raise)
        self.decisive, self.name = decisive, "$or" if decisive else "$and"

    def _at(self, path: Path) -> Predicate:
        return Logical([clause._at(path) for clause in self.clauses], self.decisive)

    def test(self, document: Document, env: Env) -> bool:
        for clause in self.clauses:
            if clause.test(document, env) == self.decisive:
                return self.decisive
        return not self.decisive

    def mask(self, frame: Frame) -> Mask:
        undecided = np.ones(frame.size, np.bool_)
        for clause in self.clauses:
            # Stored columns are cheaper to test whole than to pick rows from.
            if (frame.documents.is_cached and clause.is_cheap) or undecided.all():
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

    def test(self, document: Document, env: Env) -> bool:
        return not self.negated.test(document, env)

    def mask(self, frame: Frame) -> Mask:
        return ~self.negated.mask(frame)


class ExprPredicate(Predicate):
    """An expression is true."""

    def __init__(self, expression: Expression) -> None:
        super().__init__(expression)
        self.expression = expression

    def test(self, document: Document, env: Env) -> bool:
        return is_true(self.expression.value(document, env))

    def mask(self, frame: Frame) -> Mask:
        return truths(self.expression.column(frame))


@dataclass(frozen=True)
class Condition:
    """What a field's value must satisfy."""

    accepts: Callable[[Value], bool]
    kernel: Callable[[Column], Mask | None] | None = None
    opens_arrays: bool = True  # an element of the array may satisfy it
    accepts_arrays: bool = False  # the array as a whole may


class FieldTest(Predicate):
    """Some value at a path satisfies the condition that `{name: operand}` stands for."""

    def __init__(self, path: Path, name: str, operand: Value, condition: Condition) -> None:
        super().__init__()
        self.path, self.condition, self.reads = path, condition, frozenset({path})
        self.name, self.operand, self.is_cheap = name, operand, condition.kernel is not None

    def _at(self, path: Path) -> Predicate:
        return type(self)(path, self.name, self.operand, self.condition)

    def test(self, document: Document, env: Env) -> bool:
        return any(
            map(
                self.condition.accepts,
                query_path_values(document, self.path, self.condition.opens_arrays),
            )
        )

    def mask(self, frame: Frame) -> Mask:
        found = self._along(frame.documents, self.path, frame.env)
        return self.row_by_row(frame) if found is None else found

    def _along(self, column: Column, path: Path, env: Env) -> Mask | None:
        if not path:
            return self._at_end(column, env)
        if list not in column.types:
            return self._along(column.field(path[0]), path[1:], env)
        # Inside an array, a value that is not a document does not count as lacking the field.
        if as_position(path[0]) is not None or self.condition.accepts(MISSING):
            return None
        arrays = column.view(Arrays)
        assert arrays is not None
        hits = self._along(arrays.elements.field(path[0]), path[1:], env)
        return None if hits is None else arrays.any(hits)

    def _at_end(self, column: Column, env: Env) -> Mask:
        condition = self.condition
        if list not in column.types or not condition.opens_arrays:
            return self._each(column, env)
        arrays = column.view(Arrays)
        assert arrays is not None
        found = arrays.any(self._each(arrays.elements, env))
        return found | self._each(column, env) if condition.accepts_arrays else found

    def _each(self, column: Column, env: Env) -> Mask:
        condition = self.condition
        if Opaque not in column.types and (coded := dictionary_encoded(column)) is not None:
            env.vector_rows += column.size
            return mask_of(map(condition.accepts, coded.dictionary.values())).take(coded.codes)
        kernel = condition.kernel
        if kernel and (found := mixed_mask(column, kernel, condition.accepts)) is not None:
            env.vector_rows += column.size
            return found
        env.scalar_rows += column.size
        return mask_of(map(condition.accepts, column.values()))


class Comparison(FieldTest):
    """`$eq`, `$gt`, `$gte`, `$lt` or `$lte`, as `name` says, against the `operand`."""
