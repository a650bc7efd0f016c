"""`$convert` and its shorthands."""

from __future__ import annotations

from aggpipe.errors import FAILED_TO_PARSE, AggregationError, did_you_mean
from aggpipe.expressions.calls import Call, Kernel, Traits
from aggpipe.expressions.declare import ANY_NUMBER, Named, positional, syntax
from aggpipe.expressions.fallbacks import Use, with_fallbacks
from aggpipe.expressions.kernels import arithmetic as kernels
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.registry import Version
from aggpipe.expressions.scope import Scope
from aggpipe.values.conversions import BINARY_FORMATS, convert
from aggpipe.values.numbers import as_int
from aggpipe.values.types import (
    MISSING,
    NAMES_BY_NUMBER,
    TYPE_NUMBERS,
    Value,
    brief,
    is_nullish,
    wrong_type,
)


def _target(to: Value) -> tuple[str | None, Value]:
    """The name of the target type, and the subtype for binary data, which is not yet checked."""
    subtype = 0
    if is_nullish(to):
        return None, subtype
    if type(to) is dict:
        to, subtype = to.get("type", MISSING), to.get("subtype", 0)
    if type(to) is str:
        if to not in TYPE_NUMBERS and to != "missing":
            raise AggregationError(2, f"unknown type {brief(to)}{did_you_mean(to, TYPE_NUMBERS)}")
        return to, subtype
    if (number := as_int(to)) != 0 and number not in NAMES_BY_NUMBER:
        raise wrong_type(FAILED_TO_PARSE, "the name or number of a type", to, "'to'")
    return NAMES_BY_NUMBER.get(number or 0, "missing"), subtype


def _convert(value: Value, to: Value, form: Value) -> Value:
    target, subtype = _target(to)
    if is_nullish(value):
        return Use.ON_NULL
    if target is None:
        return None
    if is_nullish(form):
        return convert(value, target, None, subtype)
    if type(form) is not str:
        raise wrong_type(4341114, "a string", form, "'format'")
    if form not in BINARY_FORMATS:
        raise wrong_type(4341125, f"one of {', '.join(BINARY_FORMATS)}", form, "'format'")
    return convert(value, target, form, subtype)


_CONVERT = Named({"input": 9, "to": 9}, {"format": None}, not_object=9, unknown=9)


@syntax("$convert", since=(4, 0))
def parse_convert(spec: Value, scope: Scope) -> Expression:
    """Converts a value to another type."""
    options = _CONVERT.options("$convert", spec, "onNull", "onError")
    parsed = with_fallbacks("$convert", _convert, _CONVERT.parse(options, scope), options, scope)
    is_binary = "format" in options or options["to"] in ("binData", 5)
    return parsed.needing((8, 0), "$convert of binary data") if is_binary else parsed


def _shorthand(
    name: str,
    target: str,
    form: str = "auto",
    subtype: int = 0,
    kernel: Kernel | None = None,
    since: Version = (4, 0),
) -> None:
    def body(value: Value) -> Value:
        return convert(value, target, form, subtype)

    @syntax(name, vectorised=bool(kernel), summary=f"Converts a value to {name[3:]}.", since=since)
    def parse(spec: Value, scope: Scope) -> Expression:
        if len(arguments := positional(spec, scope, ANY_NUMBER)) != 1:
            raise AggregationError(50723, f"takes 1 argument, not {len(arguments)}")
        return Call(name, body, Traits(kernel, null_gives_null=True), arguments, scope.order)


_shorthand("$toBool", "bool")
_shorthand("$toInt", "int")
_shorthand("$toLong", "long")
_shorthand("$toDouble", "double", kernel=kernels.to_double)
_shorthand("$toDecimal", "decimal")
_shorthand("$toString", "string")
_shorthand("$toDate", "date")
_shorthand("$toObjectId", "objectId")
_shorthand("$toUUID", "binData", "uuid", 4, since=(8, 0))
