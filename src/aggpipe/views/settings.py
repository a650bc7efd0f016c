"""The settings that the Python functions of a view read by name, such as `config.rate`."""

from __future__ import annotations

import dis
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Final

from aggpipe.views.fingerprints import Outliner, fingerprint, instructions

_ABSENT: Final = object()
_CALLED_UNNAMED: Final = ("__init__", "__getattr__", "__getitem__", "__contains__", "__iter__")
_LOOKS_UP_TEXT: Final = frozenset({"getattr", "attrgetter", "vars", "__dict__"})


class SettingsOutliner(Outliner):
    """Follows the names in a definition's functions into modules, classes and objects.

    Any attribute name that the functions use is looked for on any object that they can reach, so an
    alias or an argument hides nothing. The application's own functions are followed in turn.
    Those of libraries are not, since libraries keep caches.
    """

    def __init__(self, definition: object) -> None:
        super().__init__()
        self._packages: set[str] = set()  # of the definition's functions, wherever they are
        self._functions: set[FunctionType] = set()
        self._holders: dict[int, object] = {}
        self._attributes: set[str] = set(_CALLED_UNNAMED)
        self._texts: set[str] = set()
        self._assigned: set[str] = set()  # by the functions, so that they are no settings
        self._found: list[tuple[str, Callable[[], object], object, Any]] = []
        self._depth = 0
        self.outline(definition)
        self._depth = 1
        self._read_holders()
        self._found = [entry for entry in self._found if entry[0] not in self._assigned]
        outlines = [[name, outline] for name, _, _, outline in self._found]
        self.fingerprint = fingerprint(outlines) if self._functions else None

    def have_changed(self) -> bool:
        """Whether a name has been given another value since."""
        return any(
            (now := read()) is not value and self._outline_only(now) != outline
            for _, read, value, outline in self._found.copy()
        )

    def _note(self, name: str, read: Callable[[], object], is_computed: bool = False) -> None:
        value = read()
        outline = self._outline_only(value) if is_computed else self.outline(value)
        self._found.append((name, read, value, outline))

    def _outline_only(self, value: object) -> Any:
        """Without following names into the value: a property may make new objects without end."""
        holders, self._holders = self._holders, {}
        outline = self.outline(value)
        self._holders = holders
        return outline

    def _is_own(self, value: object) -> bool:
        kind = value if isinstance(value, FunctionType | ModuleType | type) else type(value)
        module = _module_name(kind)
        package = module.partition(".")[0]
        if package in sys.stdlib_module_names or package == "aggpipe":
            return False
        path = getattr(sys.modules.get(module), "__file__", None) or ""
        return package in self._packages or f"-packages{os.sep}" not in path

    def _parts(self, value: Any) -> Any:
        if value is os.environ or value is os.getenv:
            self._holders[id(os.environ)] = os.environ
            return "environment"
        if isinstance(value, MethodType):
            return self.outline([value.__func__, value.__self__])
        if isinstance(value, ModuleType | type) or self._is_own(value):
            self._holders.setdefault(id(value), value)
        return super()._parts(value)

    def _object(self, value: object) -> Any:
        self._holders.setdefault(id(value), value)
        return [type(value).__name__, self.outline(_attribute(value, "__wrapped__", static=True))]

    def _function(self, function: FunctionType) -> Any:
        if not self._depth:
            self._packages.add(_module_name(function).partition(".")[0])
        if not self._is_own(function):
            return [function.__qualname__, self.outline(getattr(function, "__wrapped__", None))]
        code = function.__code__
        if function not in self._functions:
            self._functions.add(function)
            self._depth += 1
            self._read_names(function)
            self._depth -= 1
        return self.outline([code, function.__defaults__, function.__kwdefaults__])

    def _read_names(self, function: FunctionType) -> None:
        code, used = function.__code__, set[str]()
        for before, step in pairwise(instructions(code)):
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
                self._attributes.add(step.argval)
            elif step.opname == "STORE_ATTR" and before.opname == "SWAP":  # as in `a.calls += 1`
                self._assigned.add(f".{step.argval}")
            elif step.opname == "STORE_GLOBAL" or (
                step.opname == "STORE_DEREF" and step.argval in code.co_freevars
            ):
                self._assigned.add(step.argval)
            elif step.opname == "LOAD_GLOBAL":
                used.add(step.argval)
            elif step.opname == "LOAD_CONST":
                texts = step.argval if type(step.argval) is tuple else [step.argval]
                self._texts.update(t for t in texts if type(t) is str and t.isidentifier())
        self._attributes |= used & _LOOKS_UP_TEXT
        for name in sorted(used):
            self._note(name, partial(function.__globals__.get, name))
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            self._note(name, partial(_contents, cell))
        self.outline(list(_imported(code, function.__globals__)))

    def _read_holders(self) -> None:
        """Until no more turn up: a value may be another holder, or a function with more names."""
        done: set[tuple[int, str]] = set()
        while pending := [
            (holder, name)
            for holder in self._holders.values()
            for name in self._names_for(holder)
            if (id(holder), name) not in done
        ]:
            for holder, name in pending:
                done.add((id(holder), name))
                self._read_attribute(holder, name)

    def _names_for(self, holder: object) -> list[str]:
        if holder is os.environ:
            return sorted(self._texts)
        by_text = self._texts if self._attributes & _LOOKS_UP_TEXT else set()
        return sorted((self._attributes | by_text) - {"__dict__"})

    def _read_attribute(self, holder: object, name: str) -> None:
        if holder is os.environ:
            self._note(f"${name}", partial(os.environ.get, name))
            return
        stored = _attribute(holder, name, static=True)
        if isinstance(stored, property) and self._is_own(stored.fget):
            self._note(f".{name}", lambda: stored.fget)  # by its code and what that reads
        elif (value := _attribute(holder, name)) is _ABSENT:
            return
        elif isinstance(value, ModuleType) or value is os.getenv:
            self.outline(value)  # not noted: a package gains its submodules as they are imported
        elif not callable(value) or self._is_own(holder) or self._is_own(value):
            is_stored = value is stored or callable(value) or type(stored) is MemberDescriptorType
            is_computed = stored is _ABSENT or not is_stored
            self._note(f".{name}", partial(_attribute, holder, name), is_computed)


def _module_name(value: FunctionType | ModuleType | type) -> str:
    if isinstance(value, FunctionType):  # whose `__module__` a decorator may have copied
        return str(value.__globals__.get("__name__"))
    return value.__name__ if isinstance(value, ModuleType) else value.__module__


def _attribute(holder: object, name: str, static: bool = False) -> object:
    if static or isinstance(holder, ModuleType):  # whose `__getattr__` may import or warn
        return inspect.getattr_static(holder, name, _ABSENT)
    try:
        return getattr(holder, name)
    except Exception:
        return _ABSENT


def _contents(cell: CellType) -> object:
    with suppress(ValueError):  # it has no value yet
        return cell.cell_contents
    return None


def _imported(code: CodeType, namespace: dict[str, Any]) -> Iterator[ModuleType]:
    """The modules that a function imports when it runs."""
    steps: list[dis.Instruction] = [i for i in instructions(code) if i.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:]):
        if step.opname == "IMPORT_NAME":
            with suppress(Exception):
                yield __import__(step.argval, namespace, None, names.argval or (), level.argval)
