"""The shapes of models and requests. A violation is described as Ajv 6 would describe it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, TypeVar

from bson import Int64

from aggpipe.errors import BAD_VALUE, ArgumentError, did_you_mean
from aggpipe.values.types import Document, Value, brief

T = TypeVar("T")

GRANULARITIES: Final = ("hour", "day", "month", "year")

_TYPES: Final[dict[str, tuple[type, ...]]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "number": (int, Int64, float),
}


def invalid(reason: str) -> ArgumentError:
    """The error for a setting, or a model or request of the right shape, that makes no sense."""
    return ArgumentError(BAD_VALUE, reason)


def chosen(name: str, choices: Mapping[str, T], what: str) -> T:
    """The choice that has a name, in upper or lower case."""
    for known, choice in choices.items():
        if known.lower() == name.lower():
            return choice
    raise invalid(f"{what} is one of {', '.join(choices)}, not {brief(name)}")


class InvalidRequest(ArgumentError):
    """A model or a request has the wrong shape. `errors` is what the service sends for that.

    >>> import aggpipe
    >>> aggpipe.olap.OLAP(aggpipe.Database()).aggregate("sold", measures="qty")
    Traceback (most recent call last):
    aggpipe.olap.schema.InvalidRequest: measures should be array
    """

    errors: Value

    @classmethod
    def of(cls, reason: str, errors: Value) -> InvalidRequest:
        """The error, with the violations as the service reports them."""
        error = cls(BAD_VALUE, reason)
        error.errors = errors
        return error


@dataclass(frozen=True)
class RequestSchema:
    """The type of a value and, for an object or an array, of its parts."""

    type: str
    properties: Mapping[str, RequestSchema] = field(default_factory=dict)
    required: Sequence[str] = ()
    items: RequestSchema | None = None
    choices: Sequence[str] = ()

    def check(self, value: Value, strict: bool, path: str = "", pointer: str = "#") -> None:
        """Raises for the first violation. Only if it is `strict` is an unknown property one."""

        def violation(keyword: str, params: Document, message: str, more: str = "") -> Exception:
            paths = {"dataPath": path, "schemaPath": f"{pointer}/{keyword}"}
            errors = [{"keyword": keyword, **paths, "params": params, "message": message}]
            return InvalidRequest.of(f"{path[1:] or 'it'} {message}{more}", errors)

        if type(value) not in _TYPES[self.type]:
            raise violation("type", {"type": self.type}, f"should be {self.type}")
        if self.choices and value not in self.choices:
            allowed, listed = {"allowedValues": list(self.choices)}, ": " + ", ".join(self.choices)
            raise violation("enum", allowed, "should be equal to one of the allowed values", listed)
        for name, shape in self.properties.items():
            if name in value:
                shape.check(value[name], strict, f"{path}.{name}", f"{pointer}/properties/{name}")
            elif name in self.required:
                message = f"should have required property '{name}'"
                raise violation("required", {"missingProperty": name}, message)
        for name in value if strict and self.properties else ():
            if name not in self.properties:
                hint = did_you_mean(name, self.properties)
                hint = hint or f"; the known ones are {', '.join(self.properties)}"
                raise invalid(f"{path[1:]} has the unknown key {brief(name)}{hint}")
        if self.items:
            for number, item in enumerate(value):
                self.items.check(item, strict, f"{path}[{number}]", f"{pointer}/items")


def _object(required: Mapping[str, RequestSchema], **optional: RequestSchema) -> RequestSchema:
    return RequestSchema("object", {**required, **optional}, list(required))


def _array(items: RequestSchema) -> RequestSchema:
    return RequestSchema("array", items=items)


_TEXT, _FLAG = RequestSchema("string"), RequestSchema("boolean")
_GRANULARITY: Final = RequestSchema("string", choices=GRANULARITIES)
_FIELD: Final = {"path": _TEXT, "id": _TEXT}
_DIMENSIONS: Final = _array(_object(_FIELD, type=_TEXT, timeFormat=_TEXT, granularity=_GRANULARITY))
_MEASURES: Final = _array(_object(_FIELD, operation=_TEXT))
_MODEL: Final = _object({"source": _TEXT, "dimensions": _DIMENSIONS, "measures": _MEASURES})

CREATE_CUBE: Final = _object(
    {"name": _TEXT, "model": _MODEL}, principalEntity=_TEXT, skipPreaggregation=_FLAG
)
AGGREGATE: Final = _object(
    {"cubeName": _TEXT},
    dimensions=_array(_object({"id": _TEXT}, granularity=_GRANULARITY)),
    measures=_array(_TEXT),
    filters=_object({}),
    dateReturnFormat=_TEXT,
)
DELETE_CUBE: Final = _object({"cubeName": _TEXT})
START_AUTO_UPDATE: Final = _object({}, interval=RequestSchema("number"))
STOP: Final = _object({}, exiting=_FLAG)
