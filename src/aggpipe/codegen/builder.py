"""Writes one Python function a line at a time, and compiles each distinct text only once."""

from __future__ import annotations

import linecache
import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from functools import lru_cache
from itertools import count
from typing import Any, Final, Self

from bson import Int64, ObjectId

from aggpipe._compat import SIZES_WITH_STR_KEYS
from aggpipe.errors import AggregationError
from aggpipe.lazy import lazy
from aggpipe.values import canonical, size, stand_ins, types
from aggpipe.values.paths import follow
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401


class Unusual(Exception):
    """A value is not as generated code assumed, so its document takes the general code."""


# What generated code may name, beside the builtins and the values that it binds.
NAMESPACE: Final[dict[str, Any]] = {
    "AggregationError": AggregationError,
    "ATOMS": canonical.ATOM_TYPES,
    "CANONICAL": canonical.CANONICAL_TYPES,
    "FIXED": size.FIXED_SIZE_TYPES,
    "INTEGERS": types.INTEGER_TYPES,
    "Int64": Int64,
    "MISSING": types.MISSING,
    "ObjectId": ObjectId,
    "PRESENT_ATOMS": canonical.ATOM_TYPES - {types.Missing},
    "SETTLED": canonical.SETTLED_TYPES,
    "STR_KEYED": SIZES_WITH_STR_KEYS,
    "UnconvertedError": types.UnconvertedError,
    "Unusual": Unusual,
    "check_names": canonical.check_names,
    "datetime": datetime,
    "export": canonical.export,
    "follow": follow,
    "is_missing_mark": stand_ins.is_missing_mark,
    "is_true": types.is_true,
    "settled": canonical.settled,
    "weigh": size.weigh,
}

# CPython refuses 100 levels of indentation, and 20 nested loops.
_MAX_INDENT, _MAX_LOOPS = 56, 8
_MAX_SAMPLE: Final = 256  # or so; a choice joins its branches' samples, stage after stage
_file_numbers = count()


@lru_cache(maxsize=1024)
def _compiled(source: str) -> Callable[..., Any]:
    """The function that a text defines as `bind`. Tracebacks can show its lines."""
    name, defined = f"<aggpipe-{next(_file_numbers)}>", dict[str, Any]()
    exec(compile(source, name, "exec"), NAMESPACE, defined)
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    weakref.finalize(defined["bind"], linecache.cache.pop, name, None).atexit = False
    return defined["bind"]  # type: ignore[no-any-return]


@lru_cache(maxsize=1024)
def as_function(code: str, arity: int = 1, helpers: tuple[str, ...] = ()) -> Callable[..., Any]:
    """An expression of `{0}` and so on, and of `{helper}`, as a function of those in turn."""
    names = [f"v{number}" for number in range(arity)]
    body = code.format(*names, **{name: name for name in helpers})
    return eval(f"lambda {', '.join([*names, *helpers])}: ({body})", NAMESPACE)  # type: ignore[no-any-return]


class Misses:
    """How often documents were not as code was written to expect them."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # of the fields that were absent
        self.absences = self.retries = 0

    def note_retry(self) -> None:
        self.retries += 1

    def note(self, document: dict[str, Any], name: str) -> Any:
        canonical.check_names(document)
        self.names.add(name)
        self.absences += 1
        return types.MISSING


class ValueSample(list[Any]):
    """Some values that a variable has had."""

    @lazy
    def examples(self) -> list[Any]:
        """One of each type, the commonest first."""
        by_type = {type(value): value for value in self}
        kinds = Counter(map(type, self)).most_common() if len(by_type) > 1 else by_type.items()
        return [by_type[kind] for kind, _ in kinds]


class Builder:
    """The text holds only generated names, so functions of one shape share their compiled code."""

    def __init__(self, parameters: str) -> None:
        self._parameters = parameters
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._values: list[object] = []
        self._samples: list[ValueSample] = []
        self._locals = 0
        self._indent = "  "
        self._blocks: list[tuple[int, bool]] = []  # the facts before each, and whether it loops
        self.facts: dict[Hashable, Any] = {}  # what earlier lines computed, while it is in reach
        self.place: Any = None  # what the lines being written belong to, for errors
        self._places: list[Any] = []
        self.misses = Misses()
        self.may_assume = False  # a line may raise `Unusual`, as nothing has had an effect yet
        self.is_charged = False  # some line takes bytes from `room`

    def bind(self, value: object) -> str:
        """The name by which the code reads a value."""
        self._values.append(value)
        return f"c{len(self._values)}"

    @property
    def line_count(self) -> int:
        return len(self._lines)

    def sample(self, values: list[Any]) -> ValueSample:
        """It is emptied when the function is built, so that no plan keeps users' data."""
        step = len(values) // _MAX_SAMPLE | 1  # an odd one, in case values alternate
        self._samples.append(sample := ValueSample(values[::step]))
        return sample

    def local(self) -> str:
        """A new variable."""
        self._locals += 1
        return f"v{self._locals}"

    def line(self, code: str) -> None:
        self._lines.append(self._indent + code)
        self._places.append(self.place)

    def assign(self, code: str) -> str:
        """A new variable that holds the value of some code."""
        self.line(f"{(name := self.local())} = {code}")
        return name

    def once(self, code: str, name: str = "") -> str:
        """Like `assign`, but at the start of the function."""
        if (line := f"  {(name := name or self.local())} = {code}") not in self._prologue:
            self._prologue.append(line)
        return name

    def block(self, header: str) -> Self:
        """Opens a compound statement, for `with` to close."""
        self.line(header)
        self._indent += " "
        self._blocks.append((len(self.facts), header.startswith("for ")))
        return self

    def unless(self, condition: str) -> Self:
        """A block for when a condition is false. CPython compares quickest before a short jump."""
        self.line(f"if {condition}: pass")
        return self.block("else:")

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        self._indent, (known, _) = self._indent[:-1], self._blocks.pop()  # type: ignore[assignment]
        while len(self.facts) > known:
            self.facts.popitem()

    @property
    def loops(self) -> int:
        """How many loops the next line is in."""
        return sum(is_loop for _, is_loop in self._blocks)

    @property
    def is_deep(self) -> bool:
        """Whether further nesting should be left to the interpreter."""
        depth = len(self._blocks)
        return depth > _MAX_INDENT or (depth > _MAX_LOOPS and self.loops > _MAX_LOOPS)

    @property
    def is_crowded(self) -> bool:
        """Whether code that can be written flat should be."""
        return len(self._blocks) > _MAX_INDENT // 3

    def place_finder(self) -> Callable[[int], Any]:
        """A function that gives the `place` of a line of the finished function, by its number."""
        return dict(enumerate(self._places, 3 + len(self._prologue))).get

    def build(self) -> Callable[..., Any]:
        for sample in self._samples:
            sample.clear()
            vars(sample).clear()
        names = ", ".join([f"c{number}" for number in range(1, len(self._values) + 1)])
        head = [f"def bind({names}):", f" def generated({self._parameters}):"]
        source = "\n".join([*head, *self._prologue, *self._lines, " return generated\n"])
        return _compiled(source)(*self._values)  # type: ignore[no-any-return]
