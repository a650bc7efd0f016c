"""The nodes of an expression tree.

Each has one meaning and two speeds: `value` computes one document's result and is the reference;
`column` computes a batch's, and must agree with it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Final, Self

import numpy as np

from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column, Constant, ObjectColumn
from aggpipe.columns.combine import concatenate, missing_as_null, read_path
from aggpipe.columns.documents import Record
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.registry import Feature, Version
from aggpipe.lazy import lazy
from aggpipe.values.paths import NO_FIELDS, Fields, Path, follow, top_names
from aggpipe.values.types import MISSING, Document, Value

# Below this many rows, setting up kernels costs more than they save.
MIN_VECTOR_ROWS: Final = 16


class Node:
    """An expression, a predicate or an accumulator, as planners see it."""

    name = ""  # of its operator
    features: tuple[Feature, ...] = ()  # what it needs of a server, apart from its children
    is_random = False  # it draws random numbers itself
    runs_javascript = False  # itself
    # These hold for the node together with all that lies below it.
    reads: Fields = NO_FIELDS
    variables: frozenset[str] = frozenset()  # the slots that it reads and does not bind
    pure = True  # the same input always gives the same result
    can_raise = False
    portable = True  # a server could run it: there is no Python callable inside

    def __init__(self, *children: Node, binds: Iterable[str] = ()) -> None:
        self.children = children
        for child in children:
            if child.reads:
                self.reads |= child.reads
            if child.variables:
                self.variables |= child.variables
            self.pure &= child.pure
            self.can_raise |= child.can_raise
            self.portable &= child.portable
        if binds:
            self.variables = self.variables.difference(binds)

    def walk(self) -> Iterator[Node]:
        """The node and all below it, also what constant folding has replaced."""
        pending: list[Node] = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.children)

    def needing(self, since: Version, form: str) -> Self:
        """The node, marked as a form of its operator that came later than the operator did."""
        self.features += (Feature(since, form),)
        return self

    @property
    def is_constant(self) -> bool:
        return self.pure and not self.reads and not self.variables

    def each_document(self, frame: Frame) -> Iterator[Document]:
        """The part of each document that this reads, with its variables set in `frame.env`."""
        frame.env.scalar_rows += frame.size
        documents = frame.documents
        if () not in self.reads:
            names = top_names(self.reads)
            documents.prefetch(names)
            documents = Record({name: documents.field(name) for name in names}, frame.size)
        slots = [slot for slot in frame.bound if slot in self.variables]
        if not slots:
            return iter(documents.values())
        return _binding(documents.values(), frame, slots)


def _binding(documents: list[Document], frame: Frame, slots: list[str]) -> Iterator[Document]:
    for document, *values in zip(documents, *(frame.bound[slot].values() for slot in slots)):
        frame.env.variables.update(zip(slots, values))
        yield document


class Expression(Node, ABC):
    spec: Value = None  # as it was written

    @abstractmethod
    def value(self, document: Document, env: Env) -> Value:
        """The result for one canonical document."""

    def column(self, frame: Frame) -> Column:
        """The result for each row."""
        return self.row_by_row(frame)

    def row_by_row(self, frame: Frame) -> Column:
        value, env = self.value, frame.env
        return ObjectColumn([value(document, env) for document in self.each_document(frame)])

    def evaluate(self, frame: Frame) -> Column:
        """The result for each row, at the better speed.

        Over a batch, an argument may be computed for a row that would not have reached it. So if
        this fails, a stage tries again with fewer rows, down to where the reference decides.
        """
        if frame.size < MIN_VECTOR_ROWS or not frame.env.kernels:
            return self.row_by_row(frame)
        return self.column(frame)


class Literal(Expression):
    def __init__(self, constant: Value, *folded: Node) -> None:
        """`folded` is what the constant stands in for, which a server would still be sent."""
        self.constant, self.children = constant, folded

    @lazy
    def _single(self) -> Column:
        return Constant(self.constant, 1).single

    def value(self, document: Document, env: Env) -> Value:
        return self.constant

    def column(self, frame: Frame) -> Column:
        return Constant(self.constant, frame.size, self._single)

    evaluate = column


class FieldPath(Expression):
    """`$a.b`, or with no path `$$ROOT`."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.reads = path, frozenset({path})

    def value(self, document: Document, env: Env) -> Value:
        path = self.path
        return document.get(path[0], MISSING) if len(path) == 1 else follow(document, path)

    def column(self, frame: Frame) -> Column:
        return read_path(frame.documents, self.path)

    def evaluate(self, frame: Frame) -> Column:
        return self.column(frame)


class Variable(Expression):
    """`$$name.a.b`, for a variable whose value is known only while running."""

    def __init__(self, slot: str, path: Path = ()) -> None:
        super().__init__()
        self.slot, self.path, self.variables = slot, path, frozenset({slot})

    def value(self, document: Document, env: Env) -> Value:
        value = env.variables.get(self.slot, MISSING)
        return follow(value, self.path) if self.path else value

    def column(self, frame: Frame) -> Column:
        if self.slot in frame.bound:
            return read_path(frame.bound[self.slot], self.path)
        return Constant(self.value({}, frame.env), frame.size)


class ObjectOf(Expression):
    """`{a: ..., b: ...}`. A missing value leaves its field out."""

    def __init__(self, fields: dict[str, Expression]) -> None:
        super().__init__(*fields.values())
        self.fields = fields

    def value(self, document: Document, env: Env) -> Value:
        result = {}
        for name, expression in self.fields.items():
            if (value := expression.value(document, env)) is not MISSING:
                result[name] = value
        return result

    def column(self, frame: Frame) -> Column:
        return Record({name: part.column(frame) for name, part in self.fields.items()}, frame.size)


class ArrayOf(Expression):
    """`[..., ...]`. A missing value becomes null."""

    def __init__(self, items: list[Expression]) -> None:
        super().__init__(*items)
        self.items = items

    def value(self, document: Document, env: Env) -> Value:
        values = [item.value(document, env) for item in self.items]
        return [None if value is MISSING else value for value in values]

    def column(self, frame: Frame) -> Column:
        by_item = concatenate([missing_as_null(item.column(frame)) for item in self.items])
        by_row = np.arange(by_item.size).reshape(len(self.items), frame.size).T.ravel()
        return Arrays.of(by_item.take(by_row), np.full(frame.size, len(self.items)))
