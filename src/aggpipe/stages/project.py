"""The stages that reshape each document: `$project`, `$set` and `$unset`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Final, TypeVar

from aggpipe.codegen.documents import DocumentOperand
from aggpipe.codegen.guards import ABSENT, SCALAR
from aggpipe.codegen.operands import Operand
from aggpipe.columns.base import Column
from aggpipe.errors import AggregationError
from aggpipe.expressions.calls import Call
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Expression, FieldPath, Node
from aggpipe.expressions.parser import is_operator, parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.runtime.context import Context
from aggpipe.runtime.stage import Optimiser, RequiredFields, Stage, Then, Transform, stage_class
from aggpipe.stages.parser import stage
from aggpipe.stages.projection import (
    Tree,
    assign,
    assign_to,
    computed_part,
    leaves,
    pick,
    pick_from,
    plant,
)
from aggpipe.values.paths import Fields, Path, dotted, parse_path, top_names
from aggpipe.values.types import MISSING, Document, Value, brief, is_number, is_true, wrong_type
from aggpipe.versions import later_form

T = TypeVar("T")

_UNCOUNTED_FIELDS: Final = 8  # of one document; from then on, each computed value is weighed


@stage_class
class Project(Transform):
    """Keeps only the tree's named fields, or all but those, and then sets its computed ones."""

    tree: Tree
    keep: bool
    added: bool = False  # by the optimiser, to drop fields that nothing reads
    places: frozenset[Path] = frozenset()  # the fields that keep their place; see `field_order`

    one_to_one = is_simple = True

    @property
    def is_vectorised(self) -> bool:  # type: ignore[override]
        return not self.places

    @lazy
    def computed(self) -> Tree:
        return computed_part(self.tree)

    @lazy
    def paths(self) -> dict[Expression, str]:
        """Each expression, and the field that it sets."""
        return {leaf: dotted(path) for path, leaf in leaves(self.computed) if leaf}

    @lazy
    def picks(self) -> bool:
        """Whether it keeps or drops fields by name."""
        return self.keep or any(leaf is None for _, leaf in leaves(self.tree))

    @property
    def inspects(self) -> Fields:
        return self.reads.union([(name,) for name, node in self.tree.items() if type(node) is dict])

    def note(self) -> str:
        return "drops unused fields" if self.added else ""

    def nodes(self) -> Sequence[Node]:
        return list(self.paths) if any(self.tree.values()) else ()

    def needs(self, later: RequiredFields) -> RequiredFields:
        if self.added:
            return later
        computed = dict(leaves(self.computed))
        if not self.keep:
            # An empty array on the way spares an expression that would fail.
            guards = [p[:1] for p, leaf in computed.items() if p[1:] and leaf and leaf.can_raise]
            return later.before_setting(computed).plus([*self.reads, *guards])
        named = [path for path, leaf in leaves(self.tree) if not leaf and later.touches(path[0])]
        shapes = [path[:1] for path in computed if len(path) > 1]
        return RequiredFields(self.reads.union(named, shapes))

    def optimised(self, later: RequiredFields, optimise: Optimiser) -> Stage:
        safe = [n for n, node in self.tree.items() if isinstance(node, Node) and not node.can_raise]
        unused = {name for name in safe if not later.touches(name)}
        if self.places or not unused:
            return self
        tree = {name: node for name, node in self.tree.items() if name not in unused}
        ((operator, fields),) = self.spec.items()
        fields = {name: value for name, value in fields.items() if name not in unused}
        if self.keep and fields.keys() <= {"_id"} and not isinstance(tree.get("_id"), Expression):
            return self  # what is left would read as an exclusion
        return self.changed(tree=tree, spec={operator: fields})

    @property
    def passes_fields(self) -> bool:
        return not self.keep

    @property
    def changes_documents(self) -> bool:
        return bool(self.computed)

    def sets(self) -> Iterable[Path]:
        return () if self.keep else [path for path, _ in leaves(self.computed)]

    def vacates(self, is_changed: bool) -> Iterable[Path]:
        drops_in_place = is_changed and not self.keep
        found = leaves(self.tree)
        return [path for path, leaf in found if (leaf.may_be_missing if leaf else drops_in_place)]

    def keeps(self) -> list[Path]:
        found = leaves(self.tree) if self.keep else ()
        return [path for path, leaf in found if not leaf or len(path) > 1]

    def origin(self, path: Path) -> Path | None:
        if not path:
            return None
        if path[0] not in self.tree:
            return None if self.keep else path
        node = self.tree[path[0]]
        if isinstance(node, FieldPath) and len(node.path) == 1:
            return node.path + path[1:]
        return path if self.keep and node is None else None

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        if self.added:
            return iter(documents)
        if self.keep and not any(self.tree.values()):
            names = self.tree
            return ({name: each[name] for name in each if name in names} for each in documents)
        return (self._projected(self.tree, self.computed, d, d, ctx.env) for d in documents)

    def _projected(
        self, tree: Tree, computed: Tree, value: Value, root: Document, env: Env
    ) -> Value:
        if self.picks:
            value = pick_from(value, tree, self.keep, self.places)
        if not computed:
            return value
        return assign_to(
            value, computed, lambda leaf: self._located(leaf, leaf.value, root, env), self.places
        )

    def _located(self, expression: Expression, compute: Callable[..., T], *arguments: object) -> T:
        try:
            return compute(*arguments)
        except AggregationError as error:
            error.locate(field=self.paths[expression])
            raise

    def emit(self, b: Emitter, then: Then) -> None:
        if any(len(path) > 1 or self.tree[path[0]] is None for path in self.places):
            return super().emit(b, then)
        if not (self.added and b.is_borrowed):
            b.document = self._emit_level(b, b.document, self.tree)
        return then()

    def _emit_level(self, b: Emitter, document: DocumentOperand, tree: Tree) -> DocumentOperand:
        changes: dict[str, Operand] = {}
        for name, node in tree.items():
            if isinstance(node, Expression):
                changes[name] = self._emit_field(b, node)
                if tree is self.tree and (name,) in self.places:
                    changes[name] = changes[name].part(changes[name].code(b))
                    changes[name].keeps_place = True
            elif node is not None:
                changes[name] = self._emit_branch(b, document.get(b, name), node)
        if self.keep:
            kept = [name for name, node in tree.items() if not isinstance(node, Expression)]
            document = document.select(kept, True)
        elif dropped := [name for name, node in tree.items() if node is None]:
            document = document.select(document.assumed_present(b, dropped), False)
        return document.changed(b, changes)

    def _emit_field(self, b: Emitter, expression: Expression) -> Operand:
        outer, b.place = b.place, b.place._replace(field=self.paths[expression])
        value = expression.emitted(b)
        b.computed += not value.is_held
        if b.computed > _UNCOUNTED_FIELDS and not (value.is_held or expression.spends):
            code = value.code(b)
            cost = f"weigh({code}, env.budget.limit)"
            b.line(f"if type({code}) not in FIXED: env.spend({cost})")
        b.place = outer
        return value

    def _emit_branch(self, b: Emitter, old: Operand, tree: Tree) -> Operand:
        """Code for the usual values at a nested field. Any other goes to the reference."""
        computed, name = computed_part(tree), b.local()
        if computed and old.constant is MISSING and not b.is_crowded:
            return self._emit_level(b, DocumentOperand(), tree)
        code = old.code(b)
        is_replaced = (ABSENT | SCALAR).code(b, old) or "False"
        holder = b.assign(f"{{}} if {is_replaced} else {code}") if computed else code
        if b.is_crowded:
            b.line("if False: pass")
        else:
            with b.block(f"if type({holder}) is dict:"):
                inner = self._emit_level(b, DocumentOperand(old.part(holder)), tree)
                b.line(f"{name} = {inner.code(b)}")
        if not (computed or b.is_crowded or any(tree.values())):
            only_documents = f"{{*map(type, {code})}} <= {{dict}}"
            with b.block(f"elif type({code}) is list and {only_documents}:"):
                b.line(f"{name} = []")
                with b.block(f"for {(element := b.local())} in {code}:"):
                    inner = self._emit_level(b, DocumentOperand(old.part(element)), tree)
                    b.line(f"{name}.append({inner.code(b)})")
        with b.block("else:"):
            reads = Node(*(leaf for _, leaf in leaves(computed) if leaf))
            b.publish(reads.variables)
            paths = reads.reads
            root = b.document if () in paths else b.document.select(top_names(paths), True)
            reference = b.bind(partial(self._projected, tree, computed))
            b.line(f"{name} = {reference}({old.settled(b)}, {root.settled(b)}, env)")
        return Operand(name, is_present=bool(computed))

    def prefers_rows(self, batch: Column, is_copied: bool) -> bool:
        if is_copied and self.computed and not self.keep:
            return True  # every document is visited anyway
        calls = (each for each in self._calls_without_kernel if is_copied or each.traits.nests)
        return not all(call.reads_codes(batch) for call in calls)

    @lazy
    def _calls_without_kernel(self) -> list[Call]:
        return [node for node in self.walk() if isinstance(node, Call) and not node.traits.kernel]

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        frame = ctx.frame(batch)
        batch.prefetch(top_names(self.reads))
        if self.picks:
            batch = pick(batch, self.tree, self.keep)
        batch = assign(batch, self.computed, lambda leaf: self._located(leaf, leaf.evaluate, frame))
        return (batch,)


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


def _parse_leaf(path: Path, spec: Value, scope: Scope, unknown: int) -> Expression:
    try:
        return parse_expression(spec, scope, unknown)
    except AggregationError as error:
        error.locate(field=dotted(path))
        raise


def _conflict(path: Path, value: Value, keep: bool) -> AggregationError:
    if keep:
        return AggregationError(31254, f"cannot exclude {dotted(path)!r} while including others")
    code = 31252 if type(value) is dict else 31253 if is_switch(value) else 31310
    return AggregationError(code, f"cannot include {dotted(path)!r} while excluding others")


def is_switch(value: Value) -> bool:
    """Whether it only includes or excludes its field."""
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
        leaf = None if is_switch(value) else _parse_leaf(path, value, scope, unknown)
        if path == ("_id",) and leaf is None:
            keeps_id = is_true(value)
        elif operator != "$meta":  # which goes with either kind
            includes = leaf is not None or is_true(value)
            if keep not in (None, includes):
                raise _conflict(path, value, keep)
            keep = includes
        plant(tree, path, leaf, (31249, 31250))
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
            reason = f"an operator must be alone in its object: {brief(value)}"
            raise AggregationError(40181, reason)
        if type(value) is dict and not is_operator(value):
            _check_additions(value, nested=True)


_EMPTY_OBJECT: Final = later_form((6, 1), "setting a field to an empty object")


@stage("$set", "The same as `$addFields`.", since=(4, 2))
@stage("$addFields")
def parse_add_fields(spec: Value, scope: Scope) -> Stage:
    """Sets fields, and keeps the others."""
    if type(spec) is not dict:
        raise wrong_type(40272, "an object", spec)
    _check_additions(spec)
    tree: Tree = {}
    for path, value in _flatten(spec, parse_path):
        leaf = _parse_leaf(path, value, scope, 168)
        if value == {}:
            leaf.needing(_EMPTY_OBJECT.require(scope.version, 40180))
        plant(tree, path, leaf, (40176, 40176))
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
        plant(tree, _projected_path(name), None, (31249, 31250))
    return Project(tree=tree, keep=False)
