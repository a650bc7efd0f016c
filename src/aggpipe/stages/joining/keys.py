"""The keys by which each side of a join is matched."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from aggpipe.codegen.forms import Form, assume_form, choose, identity_of, plain_identities
from aggpipe.codegen.guards import NULLISH
from aggpipe.codegen.operands import Operand
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Computation, Expression, FieldPath
from aggpipe.expressions.operators.arrays import array
from aggpipe.lazy import lazy
from aggpipe.values.order import Order
from aggpipe.values.paths import Path, query_path_values, values_at
from aggpipe.values.types import MISSING, Document, Value, or_null

Identities: TypeAlias = Any  # the identity of a document's one key, or a list for its several


class JoinKey(Computation):
    """Its value is the `Identities` of a document's keys. This one has a key of several parts."""

    path: Path | None = None  # a query for its keys at this path finds at least the right documents

    def __init__(self, parts: Sequence[Expression], order: Order) -> None:
        super().__init__(*parts)
        self.parts, self.order = parts, order
        if isinstance(first := parts[0], FieldPath) and len(first.path) == 1:
            self.path = first.path

    def first_parts(self, document: Document, env: Env) -> Iterable[Value]:
        """The first part of each of a document's keys."""
        return [self.parts[0].value(document, env)]

    def value(self, document: Document, env: Env) -> Identities:
        parts = tuple([self.order.identity(part.value(document, env)) for part in self.parts])
        return parts if parts[1:] else parts[0]

    def emit(self, b: Emitter) -> Operand:
        parts = [identity_of(b, part.emitted(b), self.order) for part in self.parts]
        key = Operand(b.assign(f"({', '.join(parts)})"), is_canonical=True)
        key.is_plain = True
        return key


class KeyValues(Computation):
    """Its value is the list of values to ask a source for, to find a document's matches."""

    def __init__(self, key: JoinKey) -> None:
        super().__init__(key)
        self._key = key

    def value(self, document: Document, env: Env) -> list[Value]:
        return list(self._key.first_parts(document, env))


class SpreadKey(JoinKey):
    """Any number of keys, which a function finds in one value."""

    def __init__(
        self,
        holder: Expression,
        spread: Callable[[Value], Iterable[Value]],
        order: Order,
        path: Path | None = None,
    ) -> None:
        """With a `path`, which starts at the holder, a plain value there is the one key."""
        super().__init__([holder], order)
        self._spread, self.path = spread, path

    @lazy
    def _forms(self) -> list[Form]:
        is_null = self.path and not self.path[1:] and self._identities(MISSING) is None
        return plain_identities(self.order) + ([Form([NULLISH], "None")] if is_null else [])

    def first_parts(self, document: Document, env: Env) -> Iterable[Value]:
        return self._spread(self.parts[0].value(document, env))

    def value(self, document: Document, env: Env) -> Identities:
        return self._identities(self.parts[0].value(document, env))

    def _identities(self, holder: Value) -> Identities:
        found = list(dict.fromkeys(map(self.order.identity, self._spread(holder))))
        return found[0] if len(found) == 1 else found

    def emit(self, b: Emitter) -> Operand:
        holder = self.parts[0].emitted(b)
        code = f"{b.bind(self._identities)}({holder.settled(b)})"
        if not self.path:
            return Operand(b.assign(code), is_canonical=True)
        key = holder.at(b, self.path[1:])
        form = assume_form(b, self._forms, [key])
        result = Operand(b.assign(choose(b, self._forms, [key], code)), is_canonical=True)
        result.is_plain = form is not None  # and so it is no list
        return result


def _at(path: Path, spread: Callable[[Value], Iterable[Value]], order: Order) -> SpreadKey:
    return SpreadKey(FieldPath(path[:1]), spread, order, path)


def local_field(path: Path, order: Order) -> SpreadKey:
    """Each element of an array is a key, and no value at all is null."""
    return _at(path, lambda value: list(values_at(value, path[1:])) or [None], order)


def foreign_field(path: Path, order: Order) -> SpreadKey:
    """The values that a query for equality looks at."""
    return _at(path, lambda value: map(or_null, query_path_values(value, path[1:])), order)


def present_values(path: Path, order: Order, as_query: bool) -> SpreadKey:
    """The ends of the links of a graph, where missing is no key."""
    find = query_path_values if as_query else values_at
    return _at(path, lambda value: (v for v in find(value, path[1:]) if v is not MISSING), order)


def elements(expression: Expression, order: Order) -> SpreadKey:
    """The array of an `$in` in an `$expr`."""
    return SpreadKey(expression, lambda v: array(v, 40081, "the second argument of $in"), order)
