"""`$convert` and its shorthands."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from aggpipe.codegen.forms import (
    ANY,
    ASCII,
    BOOL,
    DATE,
    FLOAT,
    ID_BYTES,
    INT,
    INTEGER,
    NAIVE,
    NUMBER,
    OBJECT_ID,
    TEXT,
    Form,
)
from aggpipe.errors import FAILED_TO_PARSE, AggregationError, did_you_mean
from aggpipe.expressions.calls import Call, Kernel, Traits
from aggpipe.expressions.declare import ANY_NUMBER, Named, positional, syntax
from aggpipe.expressions.fallbacks import Use, with_fallbacks
from aggpipe.expressions.kernels import arithmetic as kernels
from aggpipe.expressions.nodes import Expression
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
from aggpipe.versions import Version, later_form

_FITS_INT: Final = FLOAT & "-2e9 < {0} < 2e9"
_DIGITS: Final = ASCII & "len({0}) < 10 and {0}.isdigit()"
# The inline forms of a conversion, by its target.
_FORMS: Final = {
    "bool": [Form([BOOL | NUMBER], "{0} != 0")],
    "int": [Form([INT], "{0}"), Form([_FITS_INT | _DIGITS | BOOL], "int({0})")],
    "long": [Form([INT | _FITS_INT | _DIGITS | INTEGER], "Int64({0})")],
    "double": [
        Form([NUMBER | _DIGITS], "float({0})"),
        Form([ASCII & "len({0}) < 30 and {0}.replace('.', '', 1).isdigit()"], "float({0})"),
    ],
    "string": [
        Form([TEXT], "{0}"),
        Form([OBJECT_ID], ID_BYTES + ".hex()"),
        Form([INT | INTEGER], "int.__repr__({0})"),
        Form([FLOAT & "-1e308 < {0} < 1e308"], "repr({0}).removesuffix('.0')"),
        Form([NAIVE], "{0}.isoformat('T', 'milliseconds') + 'Z'"),
    ],
    "date": [Form([DATE], "{0}")],
    "objectId": [Form([OBJECT_ID], "{0}")],
}


def _forms(call: Call) -> Iterator[Form]:
    _, to, layout = call.constants
    for form in _FORMS.get(to, ()) if type(to) is str and layout is None else ():
        yield Form([*form.guards, ANY, ANY], form.code)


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


_BINARY = later_form((8, 0), "$convert of binary data")
_CONVERT = Named({"input": 9, "to": 9}, {"format": None}, not_object=9, unknown=9)


@syntax("$convert", since=(4, 0))
def parse_convert(spec: Value, scope: Scope) -> Expression:
    """Converts a value to another type."""
    options = _CONVERT.options("$convert", spec, "onNull", "onError")
    parsed = with_fallbacks(
        "$convert", _convert, _CONVERT.parse(options, scope), options, scope, inline=_forms
    )
    is_binary = "format" in options or options["to"] in ("binData", 5)
    return parsed.needing(_BINARY) if is_binary else parsed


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
        return Call(
            name,
            body,
            Traits(kernel, _FORMS.get(target, ()), null_gives_null=True),
            arguments,
            scope.order,
        )


_shorthand("$toBool", "bool")
_shorthand("$toInt", "int")
_shorthand("$toLong", "long")
_shorthand("$toDouble", "double", kernel=kernels.to_double)
_shorthand("$toDecimal", "decimal")
_shorthand("$toString", "string")
_shorthand("$toDate", "date")
_shorthand("$toObjectId", "objectId")
_shorthand("$toUUID", "binData", "uuid", 4, since=(8, 0))
