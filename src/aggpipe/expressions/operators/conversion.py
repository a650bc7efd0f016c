"""`$convert` and its shorthands."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import partial
from typing import Final

from aggpipe.codegen.forms import ID_BYTES, Form
from aggpipe.codegen.guards import (
    ANY,
    ASCII,
    BOOL,
    DATE,
    FLOAT,
    INT,
    INTEGER,
    NAIVE,
    NUMBER,
    OBJECT_ID,
    TEXT,
)
from aggpipe.errors import FAILED_TO_PARSE, AggregationError, did_you_mean
from aggpipe.expressions.calls import Body, Call, Kernel, Traits, spend_on
from aggpipe.expressions.declare import Named, positional, syntax
from aggpipe.expressions.env import Env
from aggpipe.expressions.fallbacks import Use, with_fallbacks
from aggpipe.expressions.kernels import arithmetic as kernels
from aggpipe.expressions.nodes import Expression, Literal
from aggpipe.expressions.operators.strings import text
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.conversions import BINARY_FORMATS
from aggpipe.values.later_conversions import (
    ANY_TEXT,
    BASES,
    BINARY_TEXT,
    Spelling,
    convert_in,
    forms_converting_to,
    named_target,
)
from aggpipe.values.numbers import as_int
from aggpipe.values.types import (
    MISSING,
    NAMES_BY_NUMBER,
    TYPE_NUMBERS,
    Value,
    brief,
    is_nullish,
    or_null,
    wrong_type,
)
from aggpipe.versions import Feature, Version, later_form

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
    _, to, *layout = call.constants
    for form in _FORMS.get(to, ()) if type(to) is str and layout == [None] else ():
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


def _choice(value: Value, name: str, choices: Collection[str], codes: tuple[int, int]) -> Value:
    if not is_nullish(value) and text(value, codes[0], repr(name)) not in choices:
        raise wrong_type(codes[1], f"one of {', '.join(choices)}", value, repr(name))
    return or_null(value)


def _base(base: Value) -> int | None:
    if not is_nullish(base) and as_int(base) not in BASES:
        raise wrong_type(3501300 + (as_int(base) is not None), "2, 8, 10 or 16", base, "'base'")
    return as_int(base)


def _convert(
    version: Version, value: Value, to: Value, form: Value, order: Value = None, base: Value = None
) -> Value:
    if type(to) is dict:
        BINARY_TEXT.require(version, FAILED_TO_PARSE)
    target, subtype = _target(to)
    if is_nullish(value):
        return Use.ON_NULL
    if target is None:
        return None
    form = _choice(form, "format", BINARY_FORMATS, (4341114, 4341125))
    order = _choice(order, "byteOrder", ("little", "big"), (9130001, 9130002)) or "little"
    return convert_in(version, value, target, Spelling(form, subtype, order, _base(base)))


_CONVERT = Named({"input": 9, "to": 9}, {"format": None}, not_object=9, unknown=9)
_LATER_OPTIONS: Final = {
    "format": BINARY_TEXT,
    "byteOrder": later_form((8, 1), "$convert with a byteOrder"),
    "base": later_form((8, 3), "$convert with a base"),
}


def _later_forms(target: str | None, scope: Scope) -> list[Feature]:
    """A server that only lacks UUIDs as text is still sent `$toString`; see `quirks`."""
    forms = forms_converting_to(target, scope.version)
    return [form for form in forms if form != BINARY_TEXT or target == "binData"]


def _accounted(body: Body, target: str | None, scope: Scope) -> tuple[Body, bool]:
    """The body, and whether it spends. Only JSON text can be far larger than its value."""
    if target not in ("string", None) or ANY_TEXT.absence(scope.version):
        return body, False

    def spending(env: Env, *values: Value) -> Value:
        if type(result := body(*values)) is str:
            spend_on(env, len(result), 1)
        return result

    return spending, True


@syntax("$convert", since=(4, 0))
def parse_convert(spec: Value, scope: Scope) -> Expression:
    """Converts a value to another type."""
    options = _CONVERT.options("$convert", spec, "onNull", "onError", "byteOrder", "base")
    given = [form.require(scope.version, 9) for n, form in _LATER_OPTIONS.items() if n in options]
    arguments = _CONVERT.parse(options, scope)
    if options.keys() & {"byteOrder", "base"}:
        arguments += [parse_expression(options.get(n), scope) for n in ("byteOrder", "base")]
    to = named_target(arguments[1].constant) if isinstance(arguments[1], Literal) else None
    body, spends = _accounted(partial(_convert, scope.version), to, scope)
    traits = Traits(inline=_forms, spends=spends)
    parsed = with_fallbacks("$convert", body, traits, arguments, options, scope)
    return parsed.needing(*given, *_later_forms(to, scope))


def _shorthand(
    name: str, target: str, since: Version = (4, 0), kernel: Kernel | None = None
) -> None:
    layout = Spelling("uuid", 4) if target == "binData" else Spelling("auto")

    @syntax(name, vectorised=bool(kernel), summary=f"Converts a value to {name[3:]}.", since=since)
    def parse(spec: Value, scope: Scope) -> Expression:

        def converted(value: Value) -> Value:
            return convert_in(scope.version, value, target, layout)

        body, spends = _accounted(converted, target, scope)
        traits = Traits(kernel, _FORMS.get(target, ()), null_gives_null=True, spends=spends)
        call = Call(name, body, traits, positional(spec, scope, 1, 50723), scope.order)
        return call.needing(*_later_forms(target, scope))


_shorthand("$toBool", "bool")
_shorthand("$toInt", "int")
_shorthand("$toLong", "long")
_shorthand("$toDouble", "double", kernel=kernels.to_double)
_shorthand("$toDecimal", "decimal")
_shorthand("$toString", "string")
_shorthand("$toDate", "date")
_shorthand("$toObjectId", "objectId")
_shorthand("$toUUID", "binData", since=(8, 0))
_shorthand("$toArray", "array", since=(8, 3))
_shorthand("$toObject", "object", since=(8, 3))
