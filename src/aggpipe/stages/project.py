"""The stages that reshape each document: `$project`, `$set`, `$unset` and `$replaceRoot`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from aggpipe.columns.base import Column
from aggpipe.columns.documents import annotated, without_gaps
from aggpipe.errors import AggregationError
from aggpipe.expressions.nodes import Expression, FieldPath, Node
from aggpipe.expressions.parser import is_operator, parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.runtime.context import Context
from aggpipe.runtime.stage import Optimiser, Pipeline, RequiredFields, Stage, Transform
from aggpipe.stages.parser import stage
from aggpipe.stages.projection import Tree, assign, computed_part, leaves, pick
from aggpipe.values.paths import Path, dotted, parse_path, top_names
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, brief, is_number, is_true, wrong_type


@dataclass(frozen=True, eq=False, kw_only=True)
class Project(Transform):
    """Keeps only the tree's named fields, or all but those, and then sets its computed ones."""

    tree: Tree
    keep: bool
    added: bool = False  # by the optimiser, to drop fields that nothing reads
    one_to_one = True

    @lazy
    def computed(self) -> Tree:
        return computed_part(self.tree)

    @lazy
    def paths(self) -> dict[Expression, str]:
        """Each expression, and the field that it sets."""
        return {leaf: dotted(path) for path, leaf in leaves(self.tree) if leaf}

    @lazy
    def picks(self) -> bool:
        """Whether it keeps or drops fields by name."""
        return self.keep or any(leaf is None for _, leaf in leaves(self.tree))

    def note(self) -> str:
        return "drops unused fields" if self.added else ""

    def nodes(self) -> Sequence[Node]:
        return list(self.paths)

    def needs(self, later: RequiredFields) -> RequiredFields:
        if self.added:
            return later
        computed = [path for path, _ in leaves(self.computed)]
        if not self.keep:
            # An empty array on the way spares an expression that would fail.
            guards = [
                path[:1]
                for path, leaf in leaves(self.computed)
                if path[1:] and leaf and leaf.can_raise
            ]
            return later.before_setting(computed).plus([*self.reads, *guards])
        named = [path for path, leaf in leaves(self.tree) if not leaf and later.touches(path[0])]
        shapes = [path[:1] for path in computed if len(path) > 1]
        return RequiredFields(self.reads.union(named, shapes))

    def optimised(self, later: RequiredFields, optimise: Optimiser) -> Stage:
        unused = {
            name
            for name, node in self.tree.items()
            if isinstance(node, Expression) and not node.can_raise and not later.touches(name)
        }
        if not unused:
            return self
        tree = {name: node for name, node in self.tree.items() if name not in unused}
        ((operator, fields),) = self.spec.items()
        fields = {name: value for name, value in fields.items() if name not in unused}
        if self.keep and fields.keys() <= {"_id"} and not isinstance(tree.get("_id"), Expression):
            return self  # what is left would read as an exclusion
        return replace(self, tree=tree, spec={operator: fields})

    def keeps(self) -> list[Path]:
        return [
            path for path, leaf in leaves(self.tree) if self.keep and (not leaf or len(path) > 1)
        ]

    def origin(self, path: Path) -> Path | None:
        if not path:
            return None
        if path[0] not in self.tree:
            return None if self.keep else path
        node = self.tree[path[0]]
        if isinstance(node, FieldPath) and len(node.path) == 1:
            return node.path + path[1:]
        return path if self.keep and node is None else None

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        frame = ctx.frame(batch)

        def evaluate(expression: Expression) -> Column:
            try:
                return expression.evaluate(frame)
            except AggregationError as error:
                error.locate(field=self.paths[expression])
                raise

        batch.prefetch(top_names(self.reads))
        if self.keep and not self.added:
            named = [name for name, node in self.tree.items() if not isinstance(node, Expression)]
            batch = without_gaps(batch, named)
        if self.picks:
            batch = pick(batch, self.tree, self.keep)
        return (assign(batch, self.computed, evaluate),)


def _projected_path(name: str) -> Path:
    if name.endswith(".$"):
        raise AggregationError(31324, f"a pipeline cannot use the positional {brief(name)}")
    return parse_path(name)


def _flatten(
    spec: Document, parse: Callable[[str], Path], prefix: Path = ()
) -> Iterator[tuple[Path, Value]]:
    """Each path of a specification, whether dotted or nested, and its value."""
    for name, value in spec.items():
        path = prefix + parse(name)
        if type(value) is dict and value and not (is_operator(value) and len(value) == 1):
            yield from _flatten(value, parse, path)
        else:
            yield path, value


def _plant(tree: Tree, path: Path, leaf: Expression | None, codes: tuple[int, int]) -> None:
    for name in path[:-1]:
        branch = tree.setdefault(name, {})
        if not isinstance(branch, dict):
            raise AggregationError(codes[0], f"{dotted(path)!r} lies inside another of the paths")
        tree = branch
    if path[-1] in tree:
        raise AggregationError(codes[1], f"{dotted(path)!r} is given twice, or holds another path")
    tree[path[-1]] = leaf


def _parse_leaf(path: Path, spec: Value, scope: Scope, unknown: int) -> Expression:
    try:
        return parse_expression(spec, scope, unknown)
    except AggregationError as error:
        error.locate(field=dotted(path))
        raise


def _conflict(path: Path, value: Value, keep: bool) -> AggregationError:
    if keep:
        return AggregationError(31254, f"cannot exclude {dotted(path)!r} while including others")
    code = 31252 if type(value) is dict else 31253 if _is_switch(value) else 31310
    return AggregationError(code, f"cannot include {dotted(path)!r} while excluding others")


def _is_switch(value: Value) -> bool:
    return type(value) is bool or is_number(value)


@stage("$project")
def parse_project(spec: Value, scope: Scope) -> Stage:
    """Keeps, drops or computes fields."""
    if type(spec) is not dict:
        raise wrong_type(15969, "an object", spec)
    if not spec:
        raise AggregationError(51272, "needs at least one field")
    tree: Tree = {}
    keep: bool | None = None
    keeps_id = True
    for path, value in _flatten(spec, _projected_path):
        if value == {}:
            raise AggregationError(51270, f"{dotted(path)!r} is an empty object; use $literal")
        operator = next(iter(value)) if type(value) is dict else None
        unknown = 168 if operator == "$elemMatch" else 31325
        leaf = None if _is_switch(value) else _parse_leaf(path, value, scope, unknown)
        if path == ("_id",) and leaf is None:
            keeps_id = is_true(value)
        elif operator != "$meta":  # which goes with either kind
            includes = leaf is not None or is_true(value)
            if keep not in (None, includes):
                raise _conflict(path, value, keep)
            keep = includes
        _plant(tree, path, leaf, (31249, 31250))
    if keep is None:
        keep = keeps_id
    if keep and "_id" not in tree:
        tree["_id"] = None
    elif tree.get("_id", {}) is None and keep != keeps_id:
        del tree["_id"]
    return Project(tree=tree, keep=keep)


def _check_additions(spec: Document, nested: bool = False) -> None:
    for name, value in spec.items():
        if nested and "." in name:
            raise AggregationError(40183, f"a nested field name may not be dotted: {brief(name)}")
        if type(value) is dict and len(value) > 1 and any(key.startswith("$") for key in value):
            raise AggregationError(
                40181, f"an operator must be alone in its object: {brief(value)}"
            )
        if type(value) is dict and not is_operator(value):
            _check_additions(value, nested=True)


@stage("$set", "The same as `$addFields`.", since=(4, 2))
@stage("$addFields")
def parse_add_fields(spec: Value, scope: Scope) -> Stage:
    """Sets fields, and keeps the others."""
    if type(spec) is not dict:
        raise wrong_type(40272, "an object", spec)
    _check_additions(spec)
    tree: Tree = {}
    for path, value in _flatten(spec, parse_path):
        _plant(tree, path, _parse_leaf(path, value, scope, 168), (40176, 40176))
    return Project(tree=tree, keep=False)


@stage("$unset", since=(4, 2))
def parse_unset(spec: Value, scope: Scope) -> Stage:
    """Drops fields."""
    names = spec if type(spec) is list else [spec]
    if not names or any(type(name) is not str for name in names):
        code = 31002 if type(spec) is not list else 31120 if names else 31119
        raise wrong_type(code, "a field name, or an array of them", spec)
    tree: Tree = {}
    for name in names:
        _plant(tree, _projected_path(name), None, (31249, 31250))
    return Project(tree=tree, keep=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class ReplaceRoot(Transform):
    root: Expression
    one_to_one = True

    def nodes(self) -> Sequence[Node]:
        return (self.root,)

    def needs(self, later: RequiredFields) -> RequiredFields:
        return RequiredFields(self.reads)

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        documents = self.root.evaluate(ctx.frame(batch))
        if documents.types != {dict}:
            documents = documents.like(documents.raw())
            for value in documents.values():
                if type(value) is not dict:
                    raise wrong_type(40228, "an object", value, "the new root")
        return (annotated(documents, batch.metadata),)


@stage("$replaceWith", since=(4, 2))
def parse_replace_with(spec: Value, scope: Scope) -> Stage:
    """Replaces each document with the value of an expression."""
    return ReplaceRoot(root=parse_expression(spec, scope))


@stage("$replaceRoot")
def parse_replace_root(spec: Value, scope: Scope) -> Stage | Pipeline:
    """The same as `$replaceWith`, with the expression in `newRoot`."""
    return parse_replace_with(
        Options(spec, "$replaceRoot", ["newRoot"], not_object=40229)["newRoot"], scope
    )
