"""Applies a tree of included, excluded or computed fields to a document or to a batch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import TypeAlias

from aggpipe.codegen.documents import DocumentOperand
from aggpipe.codegen.operands import Operand
from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.columns.documents import Record, select, with_fields
from aggpipe.errors import AggregationError
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.nodes import Expression
from aggpipe.lazy import OnDemand
from aggpipe.values.canonical import recognise
from aggpipe.values.paths import Path, dotted, if_stand_in, with_value
from aggpipe.values.types import MISSING, Document, Missing, Value, converted, or_null

# A leaf is an expression, or None for a field that is simply named.
Tree: TypeAlias = dict[str, "Tree | Expression | None"]
# The fields that stay in their dict with the value MISSING, so that they keep their place.
Places: TypeAlias = Collection[Path]


def leaves(tree: Tree, prefix: Path = ()) -> Iterator[tuple[Path, Expression | None]]:
    for name, node in tree.items():
        if isinstance(node, dict):
            yield from leaves(node, (*prefix, name))
        else:
            yield (*prefix, name), node


def plant(tree: Tree, path: Path, leaf: Expression | None, codes: tuple[int, int]) -> None:
    """Adds a leaf. The codes are for a path inside an earlier one, and for any other overlap."""
    for name in path[:-1]:
        branch = tree.setdefault(name, {})
        if not isinstance(branch, dict):
            reason = f"Path collision: {dotted(path)!r} lies inside another"
            raise AggregationError(codes[0], reason)
        tree = branch
    if path[-1] in tree:
        reason = f"Path collision: {dotted(path)!r} is given twice, or holds another path"
        raise AggregationError(codes[1], reason)
    tree[path[-1]] = leaf


def computed_part(tree: Tree) -> Tree:
    """The branches that lead to an expression."""
    branches = {name: computed_part(n) if isinstance(n, dict) else n for name, n in tree.items()}
    return {name: node for name, node in branches.items() if node}


def pick_from(value: Value, tree: Tree, keep: bool, places: Places = ()) -> Value:
    """The reference: a value with only the named fields or, with `keep=False`, without them."""
    if type(value := converted(value)) is list:
        picked = [pick_from(element, tree, keep, places) for element in value]
        if keep and computed_part(tree):  # each will become a document of computed fields
            return list(map(or_null, picked))
        return [element for element in picked if element is not MISSING]
    if type(value) is not dict:
        return MISSING if keep else value
    result = {}
    for name, item in value.items():
        if keep and name not in tree:
            continue
        if isinstance(branch := tree.get(name), dict):
            if (picked := _pick_inside(item, branch, keep, _inside(places, name))) is not MISSING:
                result[name] = picked
        elif (name in tree and branch is None) == keep:
            result[name] = item
        elif not keep and (name,) in places:
            result[name] = MISSING
    return result


def _pick_inside(value: Value, tree: Tree, keep: bool, places: Places = ()) -> Value:
    picked = pick_from(value, tree, keep, places)
    is_emptied = picked is MISSING and value is not MISSING
    return {} if is_emptied and computed_part(tree) else picked  # computed fields take its place


def assign_to(
    value: Value, tree: Tree, compute: Callable[[Expression], Value], places: Places = ()
) -> Value:
    """The reference: a value with the tree's fields set. Every element of an array gets them."""
    if type(value := converted(value)) is list:
        compute = OnDemand(compute).__getitem__  # once for all the elements
        return [assign_to(element, tree, compute, places) for element in value]
    result = value.copy() if type(value) is dict else {}
    for name, node in tree.items():
        if isinstance(node, dict):
            result[name] = assign_to(result.get(name), node, compute, _inside(places, name))
        elif node and ((new := compute(node)) is not MISSING or (name,) in places):
            result[name] = new
        else:
            result.pop(name, None)
    return result


def _inside(places: Places, name: str) -> Places:
    return places and [path[1:] for path in places if path[0] == name]


def pick(documents: Column, tree: Tree, keep: bool) -> Column:
    """`pick_from` for a batch."""
    branches = {name: node for name, node in tree.items() if isinstance(node, dict)}
    named = [name for name, node in tree.items() if node is None]
    changes = {}
    for name, branch in branches.items():
        inner = documents.field(name)
        if inner.types == {dict}:
            changes[name] = pick(inner, branch, keep)
        else:
            changes[name] = ObjectColumn([_pick_inside(v, branch, keep) for v in inner.values()])
    if keep or named:
        documents = select(documents, [*named, *branches] if keep else named, keep)
    return with_fields(documents, changes)


def assign(documents: Column, tree: Tree, evaluate: Callable[[Expression], Column]) -> Column:
    """`assign_to` for a batch."""
    changes = {}
    for name, node in tree.items():
        if isinstance(node, Expression):
            changes[name] = evaluate(node)
        elif node:
            changes[name] = _assign_inside(documents.field(name), node, evaluate)
    return with_fields(documents, changes)


def _assign_inside(inner: Column, tree: Tree, evaluate: Callable[[Expression], Column]) -> Column:
    if inner.types == {dict} or inner.types == {Missing}:
        return assign(inner if dict in inner.types else Record({}, inner.size), tree, evaluate)
    if all(map(_is_hollow, inner.values())):  # the expressions are not computed, so cannot fail
        return inner
    expressions = [leaf for _, leaf in leaves(tree) if leaf]
    rows = zip(inner.values(), *(evaluate(expression).values() for expression in expressions))
    return ObjectColumn(
        [assign_to(old, tree, dict(zip(expressions, new)).get) for old, *new in rows]
    )


def _is_hollow(value: Value) -> bool:
    return type(value := if_stand_in(value)) is list and all(map(_is_hollow, value))


def emit_write(
    b: Emitter, document: DocumentOperand, path: Path, value: Operand
) -> DocumentOperand:
    """The document with a value set at a path. Anything but a document on the way is replaced."""
    if len(path) > 1:
        old = document.get(b, path[0])
        code = old.code(b)
        holder = b.assign(f"{code} if type({code}) is dict else {b.bind(_as_document)}({code})")
        if len(path) > 4:
            written = f"{b.bind(with_value)}({old.settled(b)}, {b.bind(path[1:])}, {value.code(b)})"
            value = Operand(b.assign(written), is_present=True)
        else:
            value = emit_write(b, DocumentOperand(old.part(holder)), path[1:], value)
    return document.changed(b, {path[0]: value})


def _as_document(value: Value) -> Document:
    return found if type(found := if_stand_in(recognise(value))) is dict else {}
