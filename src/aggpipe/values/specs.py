"""Reads the options of a stage, operator or command, refusing what the server refuses."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from aggpipe.errors import (
    BAD_VALUE,
    MISSING_FIELD,
    TYPE_MISMATCH,
    UNKNOWN_FIELD,
    AggregationError,
    did_you_mean,
)
from aggpipe.values.numbers import clamp_long
from aggpipe.values.paths import Path, parse_path
from aggpipe.values.types import Document, Value, brief, is_number, wrong_type


class Options(dict[str, Value]):
    """A document whose fields are all known and whose required fields are all there.

    `required` may map each name to the code for its absence. The other codes default to those of
    the server's generated parsers, which take null for an optional field that is not there.
    """

    def __init__(
        self,
        spec: Value,
        owner: str,
        required: Collection[str] = (),
        optional: Collection[str] = (),
        *,
        not_object: int = TYPE_MISMATCH,
        unknown: int = UNKNOWN_FIELD,
        missing: int = MISSING_FIELD,
    ) -> None:
        if type(spec) is not dict:
            raise wrong_type(not_object, "an object", spec, f"the argument of {owner}")
        for name in spec:
            if name not in required and name not in optional:
                hint = did_you_mean(name, [*required, *optional])
                reason = f"{owner} has no option {brief(name)}, which is an unknown field{hint}"
                raise AggregationError(unknown, reason)
        for name in required:
            if name not in spec:
                code = required[name] if isinstance(required, Mapping) else missing
                reason = f"{owner} needs the option {name!r}, which is missing but a required field"
                raise AggregationError(code, reason)
        self.update(spec)
        for name, value in spec.items() if unknown == UNKNOWN_FIELD else ():
            if value is None and name in optional:
                del self[name]

    def _typed(self, name: str, kind: type, expected: str, default: Value, code: int) -> Any:
        if name not in self:
            return default
        if type(self[name]) is not kind:
            raise wrong_type(code, expected, self[name], repr(name))
        return self[name]

    def text(self, name: str, default: str = "", code: int = TYPE_MISMATCH) -> str:
        return str(self._typed(name, str, "a string", default, code))

    def flag(self, name: str, default: bool = False, code: int = TYPE_MISMATCH) -> bool:
        return self._typed(name, bool, "true or false", default, code) is True

    def document(self, name: str, code: int = TYPE_MISMATCH) -> Document:
        return dict(self._typed(name, dict, "an object", {}, code)) if name in self else {}

    def array(self, name: str, code: int = TYPE_MISMATCH) -> list[Value]:
        return list(self._typed(name, list, "an array", [], code))

    def path(self, name: str, code: int = TYPE_MISMATCH) -> Path:
        """A field path, which is empty if the option is not given."""
        return parse_path(self.text(name, code=code)) if name in self else ()

    def paths(self, name: str) -> list[Path]:
        if any(type(item) is not str for item in self.array(name)):
            raise wrong_type(TYPE_MISMATCH, "field names", self[name], repr(name))
        return list(map(parse_path, self.array(name)))

    def number(self, name: str, default: Value = None, code: int = TYPE_MISMATCH) -> Value:
        if name in self and not is_number(self[name]):
            raise wrong_type(code, "a number", self[name], repr(name))
        return self.get(name, default)

    def whole(self, name: str, default: int = 0, code: int = TYPE_MISMATCH) -> int:
        """A number, without its fraction."""
        return clamp_long(self.number(name, default, code)) if name in self else default

    def choice(self, name: str, choices: Collection[str], default: str = "") -> str:
        chosen = self.text(name, default)
        if chosen not in choices:
            reason = f"{name!r} must be one of {', '.join(choices)}, but found {brief(chosen)}"
            raise AggregationError(BAD_VALUE, reason)
        return chosen
