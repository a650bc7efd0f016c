"""Applies a tree of included, excluded or computed fields to a batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.columns.documents import Record, select, with_fields, without_gaps
from aggpipe.expressions.nodes import Expression
from aggpipe.values.paths import Path
from aggpipe.values.types import MISSING, Missing, Value, or_null, require_bson

# A leaf is an expression, or None for a field that is simply named.
Tree: TypeAlias = dict[str, "Tree | Expression | None"]
_HOLDERS = {dict, list, Missing}


def leaves(tree: Tree, prefix: Path = ()) -> Iterator[tuple[Path, Expression | None]]:
    for name, node in tree.items():
        if isinstance(node, dict):
            yield from leaves(node, (*prefix, name))
        else:
            yield (*prefix, name), node


def computed_part(tree: Tree) -> Tree:
    """The branches that lead to an expression."""
    branches = {name: computed_part(n) if isinstance(n, dict) else n for name, n in tree.items()}
    return {name: node for name, node in branches.items() if node}


def pick(documents: Column, tree: Tree, keep: bool) -> Column:
    """The documents with only the named fields or, with `keep=False`, without them."""
    branches = {name: node for name, node in tree.items() if isinstance(node, dict)}
    named = [name for name, node in tree.items() if node is None]
    changes = {}
    for name, branch in branches.items():
        inner = documents.field(name)
        if inner.types == {dict}:
            changes[name] = pick(inner, branch, keep)
        else:
            changes[name] = ObjectColumn(
                [pick_from(value, branch, keep) for value in inner.values()]
            )
    if keep:
        picked = with_fields(select(documents, [*named, *branches]), changes, in_place=True)
        if computed_part(tree) or all(documents.field(name).types <= _HOLDERS for name in branches):
            return picked
        return without_gaps(picked, tree)  # a value with no fields inside loses its place too
    return with_fields(
        select(documents, named, False) if named else documents, changes, in_place=True
    )


def pick_from(value: Value, tree: Tree, keep: bool) -> Value:
    if type(value) is list:
        picked = [pick_from(element, tree, keep) for element in value]
        if keep and computed_part(tree):  # each will become a document of computed fields
            return list(map(or_null, picked))
        return [element for element in picked if element is not MISSING]
    if type(require_bson(value)) is not dict:
        return MISSING if keep else value
    result = {}
    for name, item in value.items():
        if isinstance(branch := tree.get(name), dict):
            item = pick_from(item, branch, keep)
            if item is MISSING and computed_part(branch):
                item = {}  # it keeps its place, for the fields that will be computed
        elif (name in tree and branch is None) != keep:
            continue
        if item is not MISSING:
            result[name] = item
    return result


def assign(documents: Column, tree: Tree, evaluate: Callable[[Expression], Column]) -> Column:
    """The documents with the tree's computed fields set. Every element of an array gets them."""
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
    return ObjectColumn([assign_to(old, tree, dict(zip(expressions, new))) for old, *new in rows])


def _is_hollow(value: Value) -> bool:
    return type(value) is list and all(map(_is_hollow, value))


def assign_to(value: Value, tree: Tree, computed: dict[Expression, Value]) -> Value:
    if type(value) is list:
        return [assign_to(element, tree, computed) for element in value]
    result = value.copy() if type(require_bson(value)) is dict else {}
    for name, node in tree.items():
        if isinstance(node, dict):
            result[name] = assign_to(result.get(name), node, computed)
        elif node and computed[node] is MISSING:
            result.pop(name, None)
        elif node:
            result[name] = computed[node]
    return result
