"""Copies canonical values with no checks, once all of them have been looked through."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import lru_cache
from itertools import chain
from typing import Final, NamedTuple

from aggpipe.codegen.builder import Builder
from aggpipe.values.canonical import ATOM_TYPES
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import MISSING, Value

_UNCHANGING: Final = ATOM_TYPES | {datetime}
_MAX_FIELDS, _MAX_DEPTH = 32, 4


class Containers(NamedTuple):
    """Where some values have dicts and lists."""

    is_mixed: bool = False  # some are not containers, or not of the one kind
    fields: tuple[tuple[str, Containers], ...] | None = None  # those of its dicts that hold any
    elements: Containers | None = None
    is_irregular: bool = False  # so the general way is needed

    def without(self, names: Collection[str]) -> Containers:
        """As if these fields of the dicts held none."""
        fields = self.fields and tuple(each for each in self.fields if each[0] not in names)
        return self._replace(fields=fields)


def containers_in(values: list[Value], depth: int = 0) -> Containers:
    types = set(map(type, values))
    if types <= _UNCHANGING:
        return Containers()
    documents: list[Value] = [value for value in values if type(value) is dict]
    arrays = [value for value in values if type(value) is list]
    names = {name for each in documents for name, v in each.items() if type(v) not in _UNCHANGING}
    is_unusual = types - _UNCHANGING - {dict, list} or any("$ref" in each for each in documents)
    if is_unusual or len(names) > _MAX_FIELDS or depth > _MAX_DEPTH:
        return Containers(is_irregular=True)
    fields = tuple(
        (name, containers_in([each.get(name, MISSING) for each in documents], depth + 1))
        for name in sorted(names)
    )
    elements = containers_in([*chain.from_iterable(arrays)], depth + 1) if arrays else None
    return Containers(len(types) > 1, fields if documents else None, elements)


@lru_cache(maxsize=256)
def stored_copier(
    found: Containers, depth: int, without: frozenset[str] = frozenset()
) -> Callable[[Value], Value]:
    """What `values.canonical.export` does, for the values that were looked through."""
    b = Builder("value")
    copy = _write(b, found.without(without), "value", depth)
    for name in without:
        b.line(f"{copy}.pop({b.bind(name)}, None)")
    b.line(f"return {copy}")
    return b.build()


def _write(b: Builder, found: Containers, value: str, depth: int) -> str:
    if found.is_irregular:
        return b.assign(f"export({value}, {depth})")
    copy = b.assign(value)
    if found.fields is not None:
        with b.block(f"if type({value}) is dict:" if found.is_mixed else "if True:"):
            b.line(f"{copy} = {value}.copy()")
            for name, inner in found.fields:
                key, may_lack = b.bind(name), inner.is_mixed or inner.is_irregular
                with b.block(f"if {key} in {value}:" if may_lack else "if True:"):
                    part = _write(b, inner, b.assign(f"{value}[{key}]"), depth + 1)
                    b.line(f"{copy}[{key}] = {part}")
    if found.elements is not None:
        with b.block(f"if type({value}) is list:" if found.is_mixed else "if True:"):
            has_inner = found.elements != Containers()
            b.line(f"{copy} = []" if has_inner else f"{copy} = {value}.copy()")
            if has_inner:
                with b.block(f"for {(item := b.local())} in {value}:"):
                    b.line(f"{copy}.append({_write(b, found.elements, item, depth + 1)})")
    return copy
