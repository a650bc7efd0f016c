"""Digests that are the same in every process: of group keys, and of definitions."""

from __future__ import annotations

import dis
import math
import re
from collections import deque
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from hashlib import blake2b
from operator import attrgetter, itemgetter, methodcaller
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Final
from uuid import UUID

import numpy as np
from bson import Regex

from aggpipe.values.canonical import ATOM_TYPES
from aggpipe.values.encoding import to_bson
from aggpipe.values.order import Order
from aggpipe.values.types import Opaque, Value

_WRITTEN_OUT: Final = (
    *(int, float, complex, Decimal, Fraction, range, str, bytes, bytearray),
    *(date, time, timedelta, PurePath, UUID),
)


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def key_digest(value: Value, order: Order) -> bytes:
    """Equal for values that are equal in an order."""
    return digest(_key_text(order.key(value)).encode())


def _key_text(key: Any) -> str:
    if type(key) is tuple:
        return f"({','.join(map(_key_text, key))})"
    if isinstance(key, str):
        return "s" + key.encode("utf-8", "surrogatepass").hex()
    if isinstance(key, bytes):
        return "b" + key.hex()
    if key in (math.inf, -math.inf):
        return str(float(key))
    return "{:x}/{:x}".format(*key.as_integer_ratio())


def fingerprint(definition: object) -> str:
    """Changes with the values in a definition, and with what its Python functions do.

    A function counts with its code, its defaults, its closure, and the globals that it reads,
    among which are the capitalised constants of modules and classes.
    Comments, line numbers and the name of its module do not count. Views have stored these, so
    what goes into one must not change. `Settings` covers what else a function reads.
    """
    return digest(ascii(Outliner().outline(definition)).encode()).hex()


class Outliner:
    """Turns objects into nested lists of text."""

    def __init__(self) -> None:
        self._open: set[int] = set()
        self._namespace: dict[str, Any] | None = None  # the globals of the outermost function

    def outline(self, value: Any) -> Any:
        if id(value) in self._open:
            return "itself"
        self._open.add(id(value))
        outline = self._parts(value)
        self._open.remove(id(value))
        return outline

    def _parts(self, value: Any) -> Any:
        match value:
            case Opaque():
                return self.outline(value.value)
            case _ if isinstance(value, _WRITTEN_OUT):
                return [type(value).__name__, repr(value)]
            case _ if type(value) in ATOM_TYPES or type(value) is Regex:
                return to_bson({"": value}).hex()
            case re.Pattern():
                return [value.pattern, value.flags]
            case tzinfo() if type(value).__repr__ is not object.__repr__:
                return repr(value)
            case Enum():
                return [value.name, self.outline(value.value)]
            case np.ndarray() | np.generic():
                return self.outline(value.tolist())
            case attrgetter() | itemgetter() | methodcaller():
                return self.outline(value.__reduce__())
            case SimpleNamespace():
                return self.outline(vars(value))
            case Mapping():
                return ["mapping", *(list(map(self.outline, item)) for item in value.items())]
            case list() | tuple() | deque() | KeysView() | ValuesView() | ItemsView():
                return ["array", *map(self.outline, value)]
            case set() | frozenset():
                return ["set", *sorted(ascii(self.outline(item)) for item in value)]
            case CodeType():
                return [value.co_code.hex(), value.co_names, self.outline(value.co_consts)]
            case FunctionType():
                return self._function(value)
            case partial():
                return self.outline([value.func, value.args, value.keywords])
            case MethodType():
                return self.outline([value.__func__, getattr(value.__self__, "__dict__", None)])
            case BuiltinFunctionType() if not isinstance(value.__self__, ModuleType | None):
                return [value.__name__, self.outline(value.__self__)]  # as in `pattern.findall`
            case ModuleType() | BuiltinFunctionType() | type():
                return value.__name__
            case _ if callable(value) and isinstance(value.__call__, MethodType):
                return self.outline([value.__call__, getattr(value, "__wrapped__", None)])
            case _ if is_dataclass(value):
                return self.outline({f.name: getattr(value, f.name, None) for f in fields(value)})
        return self._object(value)

    def _object(self, value: object) -> Any:
        is_own = type(value).__module__ == (self._namespace or {}).get("__name__")
        inside = getattr(value, "__dict__" if is_own else "__wrapped__", None)
        return [type(value).__name__, self.outline(inside)]

    def _function(self, function: FunctionType) -> Any:
        """The globals of other modules are left out: libraries keep caches there."""
        outer, namespace = self._namespace, function.__globals__
        self._namespace = namespace if outer is None else outer
        code = function.__code__
        parts = [code, function.__defaults__, function.__kwdefaults__]
        if self._namespace is namespace:
            parts += [namespace.get(name) for name in sorted(set(_loaded(code, "LOAD_GLOBAL")))]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it has no value yet
                parts.append(cell.cell_contents)
        constants = sorted(set(filter(str.isupper, _loaded(code, "LOAD_ATTR", "LOAD_METHOD"))))
        holders = [part for part in parts if isinstance(part, ModuleType | type)]
        parts += [getattr(holder, name, None) for holder in holders for name in constants]
        outline = self.outline(parts)
        self._namespace = outer
        return outline


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of a function's code, and then of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


def _loaded(code: CodeType, *operations: str) -> Iterator[str]:
    return (step.argval for step in instructions(code) if step.opname in operations)
