"""Values as generated code knows them: a variable, its sample, and what is sure of it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, Final

from bson import Decimal128, Int64, ObjectId

from aggpipe.codegen.builder import Builder, ValueSample
from aggpipe.codegen.stored_copier import Containers
from aggpipe.values.canonical import ATOM_TYPES
from aggpipe.values.paths import Path, follow
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.size import FIXED_SIZE_TYPES
from aggpipe.values.types import MISSING, Value

VARYING: Final[Any] = object()  # the `constant` of what is not one

_MAX_INLINE_STEPS: Final = 4
_KINDS: Final = frozenset(
    {str, int, Int64, float, Decimal128, bool, datetime, ObjectId, dict, list}
)
_MAX_SAMPLE: Final = 128
_NO_FIELDS: Final[dict[str, Value]] = {}


class _NoDocument(dict[str, Value]):
    """Stands in for any value but a dict, so that code can ask for its fields all the same."""

    def __init__(self, value: Value, field: str) -> None:
        self._value, self._field = value, field

    def __missing__(self, name: str, _: object = None) -> Value:
        return follow(self._value, (name,), self._field)

    get = __missing__


class Operand:
    """A variable of the generated function, and what is known of its value.

    Unless it `is_canonical` it may be any Python value, so code tests exact types before it relies
    on them, and calls the reference with `settled` values.
    """

    constant: Value = VARYING
    sample = ValueSample()  # values that it has had, which guide what is tried or assumed
    sure_kind: type | None = None  # the exact type of every value that it will have; never null's
    containers: Containers | None = None  # of every value that it will have, if they are stored
    is_plain = False  # like a number or a constant text, it needs no copy and no weighing
    keeps_place = False  # as a document's field, it stays even if it is MISSING

    def __init__(
        self,
        code: str,
        is_canonical: bool = False,
        is_held: bool = False,  # the input or the pipeline keeps it alive, so it costs no memory
        is_present: bool = False,  # it is never MISSING
        field: str = "",  # where it came from, for messages
    ) -> None:
        self._code, self.is_canonical, self.is_held = code, is_canonical, is_held
        self.is_present, self.field = is_present, field

    @staticmethod
    def any_of(b: Builder, code: str, choices: Collection[Operand]) -> Operand:
        """A variable that has been given one of several operands."""
        result = Operand(
            code,
            all(choice.is_canonical for choice in choices),
            all(choice.is_held for choice in choices),
            all(choice.is_present for choice in choices),
            next((choice.field for choice in choices if choice.field), ""),
        )
        result.is_plain = all(choice.is_plain for choice in choices)
        if len(kinds := {choice.sure_kind for choice in choices}) == 1:
            (result.sure_kind,) = kinds
        samples = [c.sample if c.constant is VARYING else [c.constant] for c in choices]
        if b.may_assume and all(samples):
            result.sample = b.sample([value for sample in samples for value in sample])
        return result

    def kind(self, b: Builder) -> type | None:
        """Its exact type, if that is known at this line."""
        return self.sure_kind or b.facts.get((self, type))

    def assumed_kind(self, b: Builder) -> type | None:
        """The same, after assuming the one type that its sample has, if the code may."""
        is_open = b.may_assume and len(self.sample.examples) == 1 and not self.kind(b)
        if is_open and (kind := type(self.sample[0])) in _KINDS:
            b.line(f"if type({self.code(b)}) is not {b.bind(kind)}: raise Unusual")
            b.facts[self, type] = kind
        return self.kind(b)

    def assume(self, b: Builder, tests: Iterable[str]) -> None:
        """Makes facts of some tests of `{0}`."""
        for test in tests:
            b.line(f"if not ({test.format(self.code(b))}): raise Unusual")
            b.facts[self, test] = True

    def may_be_missing(self, b: Builder) -> bool:
        return not (self.is_present or self.kind(b))

    def code(self, b: Builder) -> str:
        """The name of the value."""
        return self._code

    def part(self, code: str, field: str | None = None, is_present: bool = False) -> Operand:
        """A variable that holds an element or a field of this value."""
        field = self.field if field is None else field
        return Operand(code, self.is_canonical, self.is_held, is_present, field)

    def settled(self, b: Builder) -> str:
        """Code for the value in canonical form."""
        code = self.code(b)
        if self.is_canonical or self.kind(b) in (str, float):
            return code
        return f"({code} if type({code}) in SETTLED else settled({code}, {b.bind(self.field)}))"

    def or_null(self, b: Builder) -> str:
        """Code for the value, with null for missing."""
        code = self.code(b)
        return f"(None if {code} is MISSING else {code})" if self.may_be_missing(b) else code

    def is_nullish(self, b: Builder) -> str:
        """Code for whether the value is null or missing."""
        if self.constant is not VARYING:
            return str(self.constant is None or self.constant is MISSING)
        if self.assumed_kind(b):
            return "False"
        code = self.code(b)
        is_mark = f" or type({code}) not in CANONICAL and is_missing_mark({code})"
        test = f"{code} is None or {code} is MISSING{'' if self.is_canonical else is_mark}"
        usual = next((kind for kind in map(type, self.sample.examples) if kind in _KINDS), None)
        if usual and not self.is_canonical:
            return f"type({code}) is not {b.bind(usual)} and ({test})"
        return test

    def truth(self, b: Builder) -> str:
        """Code for whether the value counts as true."""
        code = self.code(b)
        if (kind := self.assumed_kind(b)) in (bool, float) or (kind is int and self.is_canonical):
            return f"({code} != 0)"
        if kind is int:  # which may be too large for BSON
            return f"({code} != 0 and ({code}.bit_length() < 64 or is_true({self.settled(b)})))"
        is_other = f"{code} is not False and {code} is not MISSING"
        return f"({code} is True or {is_other} and is_true({self.settled(b)}))"

    def element(self, b: Builder, code: str, is_present: bool = True) -> Operand:
        """A variable that holds each element of this array."""
        element = self.part(code, is_present=is_present)
        found = [item for each in self.sample if type(each) is list for item in each[:2]]
        element.sample = b.sample(found[:_MAX_SAMPLE] + [MISSING] * (not is_present))
        return element

    def get(self, b: Builder, name: str, holder: str = "") -> Operand:
        """A field of a value that is known to be a dict, or of a stand-in for this value."""
        if (key := (holder or self.code(b), name)) not in b.facts:
            found = b.facts[key] = self.part(value := b.local(), name)
            holders = [each for each in self.sample if type(each) is dict]
            gaps = [MISSING] * (len(self.sample) - len(holders)) if holder else []
            found.sample = b.sample([each.get(name, MISSING) for each in holders] + gaps)
            holder = key[0]
            is_usual = found.sample and not [v for v in found.sample if v is MISSING]
            if is_usual and name not in b.misses.names:  # a subscript is quicker, unless it fails
                b.line(f"try: {value} = {holder}[{(bound := b.bind(name))}]")
                b.line(f"except KeyError: {value} = {b.bind(b.misses.note)}({holder}, {bound})")
            else:
                b.line(f"{value} = {holder}.get({b.bind(name)}, MISSING)")
                if not self.is_canonical:
                    is_odd = f"{value} is MISSING and {holder}.__sizeof__() not in STR_KEYED"
                    b.line(f"if {is_odd}: check_names({holder})")
        return b.facts[key]  # type: ignore[no-any-return]

    def at(self, b: Builder, path: Path) -> Operand:
        """The value of `$a.b`, from here."""
        if not path:
            return self
        if self.assumed_kind(b) is dict:
            return self.get(b, path[0]).at(b, path[1:])
        code = self.code(b)
        may_be_array = not self.sample or any(type(each) is list for each in self.sample)
        if not (path[1:] or may_be_array):
            if (code, dict) not in b.facts:
                stand_in = f"{b.bind(_NoDocument)}({code}, {b.bind(self.field)})"
                stand_in = f"{b.bind(_NO_FIELDS)} if {code} is MISSING else {stand_in}"
                b.facts[code, dict] = b.assign(f"{code} if type({code}) is dict else {stand_in}")
            return self.get(b, path[0], b.facts[code, dict])
        if (code, path) not in b.facts:
            result = self.part(name := b.local(), path[-1])
            follow = f"{name} = follow({code}, {b.bind(path)}, {b.bind(self.field)})"
            if len(path) > _MAX_INLINE_STEPS or b.is_crowded:
                b.line(follow)
            elif self.kind(b) is list:
                self._collect(b, path, name, follow)
                result.sure_kind = list
            else:
                with b.block(f"if type({code}) is dict:"):
                    inner = self.get(b, path[0]).at(b, path[1:])
                    b.line(f"{name} = {inner.code(b)}")
                if may_be_array and (self.sample or not path[1:]):
                    with b.block(f"elif type({code}) is list:"):
                        self._collect(b, path, name, follow)
                elif all(type(each) is dict for each in self.sample):
                    result.sample = inner.sample
                b.line(f"elif {code} is MISSING: {name} = MISSING")
                b.line(f"else: {follow}")
            b.facts[code, path] = result
        return b.facts[code, path]  # type: ignore[no-any-return]

    def _collect(self, b: Builder, path: Path, result: str, follow: str) -> None:
        """The values at a path in an array of documents."""
        b.line(f"{result} = []")
        element = self.element(b, b.local())
        with b.block(f"for {element.code(b)} in {self.code(b)}:"):
            b.line(f"if type({element.code(b)}) is not dict: {follow}; break")
            found = element.get(b, path[0]).at(b, path[1:]).code(b)
            b.line(f"if {found} is not MISSING: {result}.append({found})")

    def charge(self, b: Builder) -> None:
        """Takes what keeping the value costs from `room`, the bytes that a batch may still take."""
        if not (self.is_held or self.is_plain or self.assumed_kind(b) in FIXED_SIZE_TYPES):
            code, b.is_charged = self.code(b), True
            cost = f"len({code}) if type({code}) is str else weigh({code}, most)"
            b.line(f"if type({code}) not in FIXED: room -= {cost}")


class Truth(Operand):
    """A variable that is true or false."""

    is_plain, sure_kind = True, bool

    def __init__(self, code: str) -> None:
        super().__init__(code, True, True, True)

    def truth(self, b: Builder) -> str:
        return self._code


class Bound(Operand):
    """A constant."""

    def __init__(self, constant: Value) -> None:
        super().__init__("", True, True, constant is not MISSING)
        self.constant, self.is_plain = constant, type(constant) in ATOM_TYPES
        self.sure_kind = type(constant) if type(constant) in _KINDS else None

    def code(self, b: Builder) -> str:
        if not self._code:
            self._code = "MISSING" if self.constant is MISSING else b.bind(self.constant)
        return self._code
