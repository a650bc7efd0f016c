"""The nodes of an expression tree.

Each has one meaning and three forms. `value` computes one document's result, and is the reference.
`emit` writes Python for the same, and `column` computes a whole batch's. Both must agree with it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, TypeAlias, TypeVar

import numpy as np

from aggpipe.codegen.documents import DocumentOperand
from aggpipe.codegen.operands import Bound, Operand, Truth
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column, Constant, ObjectColumn, Provenance
from aggpipe.columns.combine import concatenate, missing_as_null, read_path
from aggpipe.columns.documents import Record
from aggpipe.columns.thresholds import KERNEL_ROWS
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env, Frame
from aggpipe.lazy import OnDemand, lazy
from aggpipe.values.paths import NO_FIELDS, Fields, Path, follow, top_names
from aggpipe.values.types import MISSING, Document, Value
from aggpipe.versions import Feature

T = TypeVar("T")
OverLists: TypeAlias = tuple[Callable[..., list[Value]], Provenance]


class Node:
    """An expression, a predicate or an accumulator, as planners see it."""

    name = ""  # of its operator
    features: tuple[Feature, ...] = ()  # what it needs of a server, apart from its children
    is_random = False  # it draws random numbers itself
    runs_javascript = False  # itself
    prefers_batches = False  # its own kernel is far quicker than its reference, even on objects
    # These hold for the node together with all that lies below it.
    reads: Fields = NO_FIELDS
    variables: frozenset[str] = frozenset()  # the slots that it reads and does not bind
    pure = True  # the same input always gives the same result
    can_raise = False
    spends = False  # it accounts for large results, in `Env.spent`
    nests = False  # it may put a value inside a new array or document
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
            self.spends |= child.spends
            self.nests |= child.nests
            self.portable &= child.portable
        if binds:
            self.variables = self.variables.difference(binds)

    def walk(self) -> Iterator[Node]:
        """The node and all below it, also what constant folding has replaced."""
        pending: list[Node] = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.children)

    def needing(self, *forms: Feature) -> Self:
        """The node, marked as what may be a form that came later than its operator did."""
        self.features += forms
        return self

    @property
    def is_constant(self) -> bool:
        return self.pure and not self.reads and not self.variables


class Computation(Node, ABC):
    """An expression or a predicate, which has a result for each document."""

    @abstractmethod
    def value(self, document: Document, env: Env) -> Value:
        """The reference: the result for one canonical document."""

    def emit(self, b: Emitter) -> Operand:
        """Writes the code that computes the result. By default that calls the reference."""
        return self._interpreted(b)

    def emitted(self, b: Emitter) -> Operand:
        """`emit`, unless the code is nested too deeply for that."""
        return self._interpreted(b) if b.is_deep else self.emit(b)

    def _interpreted(self, b: Emitter) -> Operand:
        b.publish(self.variables)
        read = b.document if () in self.reads else b.document.select(top_names(self.reads), True)
        call = f"{b.bind(self.value)}({read.settled(b)}, env)"
        return Operand(b.assign(call), is_canonical=True)

    def row_by_row(self, frame: Frame) -> Column:
        """The result for each row of a batch, without any kernel."""
        env, documents = frame.env, frame.documents
        env.scalar_rows += frame.size
        if frame.size < KERNEL_ROWS or not env.kernels:
            return ObjectColumn(list(self.each_row(self.value, frame)))
        slots = tuple(slot for slot in frame.bound if slot in self.variables)
        documents.prefetch(names := [] if () in self.reads else top_names(self.reads))
        columns = [documents] if () in self.reads else [documents.field(name) for name in names]
        columns += [frame.bound[slot] for slot in slots]
        function, provenance = self._compiled[slots]
        lists = [column.raw() for column in columns] or [[None] * frame.size]
        return ObjectColumn.recognised(function(env, lists), provenance)

    def each_row(self, reference: Callable[[Document, Env], T], frame: Frame) -> Iterator[T]:
        """Calls a function with what the node reads of each row, in canonical form."""
        documents, slots = frame.documents, self.variables & frame.bound.keys()
        if () not in self.reads:
            documents = Record(
                {name: documents.field(name) for name in top_names(self.reads)}, frame.size
            )
        for document, *values in zip(documents.values(), *(frame.bound[s].values() for s in slots)):
            frame.env.variables.update(zip(slots, values))
            yield reference(document, frame.env)

    @lazy
    def _compiled(self) -> dict[tuple[str, ...], OverLists]:
        return OnDemand(self._over_lists)

    def _over_lists(self, slots: tuple[str, ...]) -> OverLists:
        def emit(b: Emitter, operands: list[Operand]) -> Operand:
            b.variables = dict(zip(reversed(slots), reversed(operands)))
            is_whole = () in self.reads
            fields = None if is_whole else dict(zip(names, operands))
            b.document = DocumentOperand(operands[0] if is_whole else None, fields)
            return self.emit(b)

        names = [""] if () in self.reads else top_names(self.reads)
        return over_lists([*names, *[""] * len(slots)] or [""], emit)


def emit_junction(b: Emitter, parts: Sequence[Computation], decisive: bool) -> Operand:
    """Code for an `$and` or an `$or`, which stops at the first part whose truth is `decisive`."""
    name = b.assign(parts[0].emitted(b).truth(b) if parts else str(not decisive))
    for part in parts[1:]:
        with b.block(f"if {'not ' * decisive}{name}:"):
            b.line(f"{name} = {part.emitted(b).truth(b)}")
    return Truth(name)


def over_lists(
    fields: Sequence[str], emit: Callable[[Emitter, list[Operand]], Operand]
) -> OverLists:
    """Compiles `function(env, lists)`, which gives a result for each row of one list per field."""
    b = Emitter("env, lists")
    operands = [Operand(b.local(), field=field) for field in fields]
    results, row = b.assign("[]"), ", ".join(operand.code(b) for operand in operands)
    with b.block(f"for {row} in {'zip(*lists)' if operands[1:] else 'lists[0]'}:"):
        result = emit(b, operands)
        b.line(f"{results}.append({result.code(b)})")
    b.line(f"return {results}")
    return b.build(), Provenance(result.is_canonical, name=result.field)


class Expression(Computation):
    spec: Value = None  # as it was written
    may_be_missing = True

    def column(self, frame: Frame) -> Column:
        """The result for each row."""
        return self.row_by_row(frame)

    def evaluate(self, frame: Frame) -> Column:
        """The result for each row, at the better speed.

        Over a batch, an argument may be computed for a row that would not have reached it. So if
        this fails, a stage tries again with fewer rows, down to where the reference decides.
        """
        if frame.size < KERNEL_ROWS or not frame.env.kernels:
            return self.row_by_row(frame)
        return self.column(frame)


class Literal(Expression):
    def __init__(self, constant: Value, *folded: Node) -> None:
        """`folded` is what the constant stands in for, which a server would still be sent."""
        self.constant, self.children, self.may_be_missing = constant, folded, constant is MISSING

    @lazy
    def _single(self) -> Column:
        return Constant(self.constant, 1).single

    def value(self, document: Document, env: Env) -> Value:
        return self.constant

    def emit(self, b: Emitter) -> Operand:
        return Bound(self.constant)

    emitted = emit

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

    def emit(self, b: Emitter) -> Operand:
        return b.document.at(b, self.path)

    def column(self, frame: Frame) -> Column:
        return read_path(frame.documents, self.path)

    evaluate = column


class Variable(Expression):
    """`$$name.a.b`, for a variable whose value is known only while running."""

    def __init__(self, slot: str, path: Path = ()) -> None:
        super().__init__()
        self.slot, self.path, self.variables = slot, path, frozenset({slot})

    def value(self, document: Document, env: Env) -> Value:
        value = env.variables.get(self.slot, MISSING)
        return follow(value, self.path) if self.path else value

    def emit(self, b: Emitter) -> Operand:
        if (found := b.variables.get(self.slot)) is None:
            load = f"env.variables.get({b.bind(self.slot)}, MISSING)"
            found = Operand(b.assign(load), is_canonical=True, is_held=True)
        return found.at(b, self.path)

    def column(self, frame: Frame) -> Column:
        if self.slot in frame.bound:
            return read_path(frame.bound[self.slot], self.path)
        return Constant(self.value({}, frame.env), frame.size)


class ObjectOf(Expression):
    """`{a: ..., b: ...}`. A missing value leaves its field out."""

    nests, may_be_missing = True, False

    def __init__(self, fields: dict[str, Expression]) -> None:
        super().__init__(*fields.values())
        self.fields = fields

    def value(self, document: Document, env: Env) -> Value:
        result = {}
        for name, expression in self.fields.items():
            if (value := expression.value(document, env)) is not MISSING:
                result[name] = value
        return result

    def emit(self, b: Emitter) -> Operand:
        return DocumentOperand(None, {name: part.emitted(b) for name, part in self.fields.items()})

    def column(self, frame: Frame) -> Column:
        return Record({name: part.column(frame) for name, part in self.fields.items()}, frame.size)


class ArrayOf(Expression):
    """`[..., ...]`. A missing value becomes null."""

    nests, may_be_missing = True, False

    def __init__(self, items: list[Expression]) -> None:
        super().__init__(*items)
        self.items = items

    def value(self, document: Document, env: Env) -> Value:
        values = [item.value(document, env) for item in self.items]
        return [None if value is MISSING else value for value in values]

    def emit(self, b: Emitter) -> Operand:
        items = [item.emitted(b) for item in self.items]
        display = ", ".join([item.or_null(b) for item in items])
        is_canonical = all(item.is_canonical for item in items)
        return Operand(b.assign(f"[{display}]"), is_canonical, is_present=True)

    def column(self, frame: Frame) -> Column:
        by_item = concatenate([missing_as_null(item.column(frame)) for item in self.items])
        by_row = np.arange(by_item.size).reshape(len(self.items), frame.size).T.ravel()
        return Arrays.of(by_item.take(by_row), np.full(frame.size, len(self.items)))
