"""Copies results at nearly the speed of code written for their shape, by writing that code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from threading import Lock
from typing import Final

from aggpipe.codegen.builder import Builder
from aggpipe.codegen.guards import DATE
from aggpipe.values.canonical import ATOM_TYPES, export
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import Value

_PATIENCE: Final = 48  # values that are copied the general way before any code is written
_SAMPLE: Final = 16  # of those, that the code is written for
_MAX_FIELDS, _MAX_DEPTH = 128, 8
# Of an array, and of one in an array. Longer ones take the general way, which limits their size.
_MAX_LENGTHS: Final = (1024, 64)
(_IS_PLAIN_DATE,) = DATE.tests


class _Shape:
    """What has been seen in one place of some values."""

    def __init__(self, depth: int, arrays: int = 0) -> None:
        self.depth, self._arrays = depth, arrays
        self.documents = 0
        self.fields: dict[str, _Shape] = {}
        self.counts: Counter[str] = Counter()
        self.element: _Shape | None = None
        self.atoms: set[type] = set()
        self.has_dates = False
        self.has_foreign = False  # such as a Decimal, which needs converting
        self.is_irregular = False

    def add(self, value: Value) -> None:
        kind = type(value)
        if kind in ATOM_TYPES or self.is_irregular:
            self.atoms.add(kind)
            return
        if kind is dict and self.depth < _MAX_DEPTH and "$ref" not in value:
            self.documents += 1
            self.counts.update(value.keys())
            self.is_irregular = len(self.counts) > _MAX_FIELDS or not {*map(type, value)} <= {str}
            for name, item in () if self.is_irregular else value.items():
                self.fields.setdefault(name, _Shape(self.depth + 1, self._arrays)).add(item)
        elif kind is list and len(value) <= self.most:
            self.element = self.element or _Shape(self.depth + 1, self._arrays + 1)
            for item in value[:_SAMPLE]:
                self.element.add(item)
        elif kind is datetime and export(value) is value:
            self.has_dates = True
        elif hasattr(value, "__len__") and not isinstance(value, str | bytes):
            self.is_irregular = True
        else:
            self.has_foreign = True
        # In an array, each element's general copy would count the limits anew.
        inside = [self.element] if self.element else self.fields.values() if self._arrays else ()
        self.is_irregular |= any(shape.is_irregular for shape in inside)

    @property
    def most(self) -> int:
        return _MAX_LENGTHS[self._arrays] if self._arrays < len(_MAX_LENGTHS) else -1

    @property
    def needs_copy(self) -> bool:
        return bool(self.documents or self.element or self.has_foreign or self.is_irregular)

    def test(self, b: Builder, value: str, is_optional: bool = False) -> str:
        """Code for whether a value can be passed on as it is."""
        if not self.has_dates:
            only = b.bind(*self.atoms) if len(self.atoms) == 1 and not is_optional else ""
            return f"type({value}) is {only}" if only else f"type({value}) in ATOMS"
        is_date = _IS_PLAIN_DATE.format(date := b.local()).replace(date, f"{date} := {value}", 1)
        return f"({is_date} or type({date}) in ATOMS)"

    def write(self, b: Builder, value: str, give_up: str, is_own: bool = False) -> str:
        """Lines that copy a value of this shape, and the name of the copy."""
        if self.is_irregular:
            return b.assign(f"export({value}, {self.depth})")
        copy, opening = b.local(), "if"
        if self.documents:
            with b.block(f"if type({value}) is dict:"):
                self._write_document(b, value, copy, give_up, is_own)
            opening = "elif"
        if self.element:
            with b.block(f"{opening} type({value}) is list and len({value}) <= {self.most}:"):
                self._write_array(b, self.element, value, copy, give_up)
            opening = "elif"
        b.line(f"{opening} {self.test(b, value)}: {copy} = {value}")
        if self.has_foreign:
            b.line(f"elif not hasattr({value}, '__iter__'): {copy} = export({value}, 2)")
        b.line(f"else: {give_up}")
        return copy

    def _write_document(self, b: Builder, value: str, copy: str, give_up: str, own: bool) -> None:
        """Every field is found by its name and counted, so no key can be other than a string."""
        keys = {name: b.bind(name) for name in self.fields}
        optional = [name for name in self.fields if self.counts[name] < self.documents]
        count = [str(len(keys) - len(optional)), *(f"({keys[n]} in {value})" for n in optional)]
        tests = [f"len({value}) == {' + '.join(count)}"]
        for name, shape in self.fields.items():
            if not shape.needs_copy:
                key, is_optional = keys[name], name in optional
                load = f"{value}.get({key})" if is_optional else f"{value}[{key}]"
                tests.append(shape.test(b, load, is_optional))
        b.line(f"if not ({' and '.join(tests)}): {give_up}")
        b.line(f"{copy} = {value}" if own else f"{copy} = {value}.copy()")
        for name, shape in self.fields.items():
            if shape.needs_copy:
                with b.block(f"if {keys[name]} in {value}:" if name in optional else "if True:"):
                    inner = shape.write(b, b.assign(f"{value}[{keys[name]}]"), give_up)
                    b.line(f"{copy}[{keys[name]}] = {inner}")

    @staticmethod
    def _write_array(b: Builder, element: _Shape, value: str, copy: str, give_up: str) -> None:
        b.line(f"{copy} = []" if element.needs_copy else f"{copy} = {value}.copy()")
        with b.block(f"for {(item := b.local())} in {value}:"):
            if element.needs_copy:
                inner = element.write(b, item, give_up)
                b.line(f"{copy}.append({inner})")
            else:
                b.line(f"if not {element.test(b, item)}: {give_up}")


class Copier:
    """`copy` does what `values.canonical.export` does, and learns the shapes that it is given.

    With `is_own` the value is a new dict, which may be finished in place. Threads may share one.
    """

    def __init__(self, depth: int, is_own: bool = False) -> None:
        self._depth, self._is_own = depth, is_own
        self._shape: _Shape | None = None
        self._misses, self._patience = 0, _PATIENCE
        self.copy: Callable[[Value], Value] = self._first

    def _first(self, value: Value) -> Value:
        """Takes over all that was learnt of such documents before, by any pipeline."""
        document = value[0] if type(value) is list and value else value
        if type(document) is dict and len(document) <= _MAX_FIELDS:
            shared = _copier_for(self._depth, self._is_own, type(value) is list, *document)
            self.__dict__ = vars(shared)
            return self.copy(value)
        return self._general(value)

    def _general(self, value: Value) -> Value:
        copy = export(value, self._depth)
        self._misses += 1
        if self._misses > self._patience - _SAMPLE and _learning.acquire(blocking=False):
            try:
                self._learn(value)
            finally:
                _learning.release()
        return copy

    def _learn(self, value: Value) -> None:
        shape = self._shape = self._shape or _Shape(self._depth)
        shape.add(value)
        if self._misses >= self._patience:
            self._patience = 4 * self._misses  # so values of ever new shapes cost little more
            b = Builder("value")
            give_up = f"return {b.bind(self._general)}(value)"
            with b.block("try:"):
                copy = shape.write(b, "value", give_up, self._is_own)
                b.line(f"return {copy}")
            b.line(f"except KeyError: {give_up}")
            self.copy = b.build()


@lru_cache(maxsize=256)
def _copier_for(depth: int, is_own: bool, is_array: bool, *names: object) -> Copier:
    copier = Copier(depth, is_own)
    copier.copy = copier._general
    return copier


_learning: Final = Lock()  # never waited for
