"""Documents as generated code knows them. One is built only if it is needed whole."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from aggpipe.codegen.builder import Builder
from aggpipe.codegen.copier import Copier
from aggpipe.codegen.operands import VARYING, Bound, Operand
from aggpipe.codegen.stored_copier import stored_copier
from aggpipe.values.canonical import ATOM_TYPES
from aggpipe.values.paths import Path
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import MISSING, Value


class DocumentOperand(Operand):
    """A dict with only some fields (`keep`) or without them, and then with other fields set.

    With no `base` it is just the `changes`. A change to MISSING removes its field.
    """

    sure_kind = dict

    def __init__(
        self,
        base: Operand | None = None,
        changes: Mapping[str, Operand] | None = None,
        names: tuple[str, ...] = (),
        keep: bool = False,
    ) -> None:
        self.base = None if keep and not names else base
        self.changes, self.names, self.keep = changes or {}, names, keep
        self.is_unchanged = self.base is not None and not (changes or names)
        parts = [*self.changes.values(), *([self.base] if self.base else [])]
        is_held = self.is_unchanged and parts[0].is_held
        super().__init__("", all(part.is_canonical for part in parts), is_held, True)

    def get(self, b: Builder, name: str, holder: str = "") -> Operand:
        if name in self.changes:
            value = self.changes[name]
            return value.part(value.code(b)) if value.keeps_place else value
        if self.base is None or (name in self.names) != self.keep:
            return Bound(MISSING)
        return self.base.get(b, name)

    def at(self, b: Builder, path: Path) -> Operand:
        return self.get(b, path[0]).at(b, path[1:]) if path else self

    def select(self, names: Collection[str], keep: bool) -> DocumentOperand:
        """With only these fields or, unless `keep`, without them."""
        changes = {name: value for name, value in self.changes.items() if (name in names) == keep}
        if keep:
            kept = tuple(name for name in names if (name in self.names) == self.keep)
        elif self.keep:
            kept = tuple(name for name in self.names if name not in names)
        else:
            kept = tuple(dict.fromkeys((*self.names, *names)))
        return DocumentOperand(self.base, changes, kept, keep or self.keep)

    def assumed_present(self, b: Builder, names: list[str]) -> list[str]:
        """The names, or none if the code may assume that it has none of them, as its sample."""
        base = self.base if self.is_unchanged and b.may_assume else None
        documents = [each for each in base.sample if type(each) is dict] if base else []
        if not documents or any(name in each for name in names for each in documents):
            return names
        for name in names:
            b.line(f"if {b.bind(name)} in {self.code(b)}: raise Unusual")
        return []

    def changed(self, b: Builder, changes: Mapping[str, Operand]) -> DocumentOperand:
        """With these fields set, each in its place if it has one."""
        earlier = [self.changes[name] for name in changes if name in self.changes]
        if not all(value.is_present or value.keeps_place for value in earlier):
            return DocumentOperand(self.built(b), changes)  # only then is its place known
        return DocumentOperand(self.base, {**self.changes, **changes}, self.names, self.keep)

    def built(self, b: Builder) -> Operand:
        """The same as a plain variable."""
        return Operand(self.code(b), self.is_canonical, self.is_held, is_present=True)

    def code(self, b: Builder) -> str:
        if self.is_unchanged and self.base:
            return self.base.code(b)
        if self not in b.facts:
            result, fields = self._assembled(b)
            for name, value in fields:
                if value.may_be_missing(b) and not value.keeps_place:
                    b.line(f"if {value.code(b)} is MISSING: del {result}[{b.bind(name)}]")
            b.facts[self] = result
        return b.facts[self]  # type: ignore[no-any-return]

    def _assembled(
        self, b: Builder, copy: str = "{}.copy()"
    ) -> tuple[str, Iterable[tuple[str, Operand]]]:
        """A new dict, and those of its fields that are known by name. They may still be MISSING."""
        fields, base = dict(self.changes), self.base
        if base is None or (self.keep and len(self.names) == 1 and self.names[0] not in fields):
            fields = {name: self.get(b, name) for name in self.names if base} | fields
            items = [f"{b.bind(name)}: {value.code(b)}" for name, value in fields.items()]
            return b.assign(f"{{{', '.join(items)}}}"), fields.items()
        source = base.code(b)
        if self.keep:
            result = self._picked(b, base)
        else:
            result = b.assign(copy.format(source))
            for name in self.names:
                b.line(f"{result}.pop({b.bind(name)}, None)")
        for name, value in fields.items():
            b.line(f"{result}[{b.bind(name)}] = {value.code(b)}")
        return result, fields.items()

    def _picked(self, b: Builder, base: Operand) -> str:
        """A new dict of the named fields, in the order that the base has them."""
        source, result, name = base.code(b), b.assign("{}"), b.local()
        wanted = b.bind(frozenset(self.names))
        with b.block(f"for {name} in {source}:"), b.block(f"if {name} in {wanted}:"):
            b.line(f"{result}[{name}] = {source}[{name}]")
            b.line(f"if len({result}) == {len(self.names)}: break")
        if not base.is_canonical:
            b.line(f"else: check_names({source})")
        return result

    def exported(self, b: Builder, depth: int = 1) -> str:
        """Code for a copy that shares nothing with any input."""
        others = [name for name in self.names if name != "_id"]
        is_pair = len(others) == 1 < len(self.names) and self.changes.keys().isdisjoint(self.names)
        if self.base and self.keep and is_pair:
            # Two fields are in a known order if `_id` is the first of all, as it usually is.
            first, result = b.assign("None"), b.local()
            b.line(f"for {first} in {self.base.code(b)}: break")
            with b.block(f"if {first} == '_id':"):
                kept = {name: self.get(b, name) for name in ("_id", *others)}
                listed = DocumentOperand(None, {**kept, **self.changes})
                b.line(f"{result} = {listed.exported(b, depth)}")
            with b.block("else:"):
                b.line(f"{result} = export({self.code(b)}, {depth})")
            return result
        is_listed = self.base is None or (self.keep and len(self.names) == 1)
        stored = self.base.containers if self.base and not self.keep else None
        if not (is_listed or stored) or self.changes.keys() & {*self.names, "$ref"}:
            is_own = not self.is_unchanged and self not in b.facts
            return f"{b.bind(Copier(depth, is_own))}.copy({self.code(b)})"
        # A nested document is exported field by field too, and is then ready.
        ready = {
            name: Operand(b.assign(value.exported(b, depth + 1)))
            for name, value in self.changes.items()
            if isinstance(value, DocumentOperand)
        }
        shell = DocumentOperand(self.base, {**self.changes, **ready}, self.names, self.keep)
        copier = stored and stored_copier(stored.without({*self.names, *self.changes}), depth)
        result, fields = shell._assembled(b, f"{b.bind(copier)}({{}})")
        for name, value in fields:
            is_plain = value.is_present and value.is_plain
            if name in ready or is_plain or (kind := value.assumed_kind(b)) in ATOM_TYPES:
                continue
            code, key = value.code(b), b.bind(name)
            if kind is datetime:
                has_stray = f"{code}.tzinfo is not None or {code}.microsecond % 1000"
                b.line(f"if {has_stray}: {result}[{key}] = export({code}, 2)")
                continue
            with b.block(f"if type({code}) not in PRESENT_ATOMS:"):
                b.line(f"if {code} is MISSING: del {result}[{key}]")
                b.line(f"else: {result}[{key}] = {b.bind(Copier(depth + 1))}.copy({code})")
        return result

    def charge(self, b: Builder) -> None:
        if self.base:
            self.base.charge(b)
        if not self.is_unchanged:
            b.line(f"room -= {self.code(b)}.__sizeof__()")
            b.is_charged = True
            for value in self.changes.values():
                value.charge(b)

    def identifier(self, variables: Mapping[str, Value]) -> Value:
        """The `_id`, given the variables of the function at the moment that it failed."""
        if "_id" in self.changes:
            change = self.changes["_id"]
            is_constant = change.constant is not VARYING
            return change.constant if is_constant else variables.get(change._code, MISSING)
        if self.base is None or ("_id" in self.names) != self.keep:
            return MISSING
        return variables.get(self.base._code, {}).get("_id", MISSING)
