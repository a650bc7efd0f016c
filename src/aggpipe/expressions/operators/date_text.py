"""Operators that write dates as text, and read them from it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import Final

from aggpipe.codegen.forms import Form
from aggpipe.errors import CONVERSION_FAILURE
from aggpipe.expressions.calls import Call, Traits
from aggpipe.expressions.date_forms import constant_zone, day_texts, in_zone
from aggpipe.expressions.declare import syntax
from aggpipe.expressions.fallbacks import Use, with_fallbacks
from aggpipe.expressions.kernels import dates as kernels
from aggpipe.expressions.nodes import Expression, Literal
from aggpipe.expressions.operators.date_parts import Zoned, zone_of
from aggpipe.expressions.operators.strings import text
from aggpipe.expressions.scope import Scope
from aggpipe.values.dates import from_millis, instant
from aggpipe.values.dates.formatting import (
    ISO_LOCAL,
    ISO_UTC,
    TIME_SPECIFIERS,
    format_date,
    parse_format,
)
from aggpipe.values.dates.parsing import check_input_format, parse_date
from aggpipe.values.dates.zones import UTC
from aggpipe.values.types import Value, is_nullish
from aggpipe.versions import later_form

_MONTH_NAMES = later_form((7, 0), "%b or %B in the format of a date")


def _noting_months(parsed: Expression, template: Expression, scope: Scope) -> Expression:
    if not isinstance(template, Literal):
        return parsed.needing(_MONTH_NAMES)
    has_names = {"%b", "%B"} & {*re.findall("%.", str(template.constant))}
    return parsed.needing(_MONTH_NAMES.require(scope.version, 18536)) if has_names else parsed


def _to_string(has_format: bool, date: Value, template: Value, timezone: Value) -> Value:
    if not is_nullish(template):
        parse_format(text(template, 18533, "'format'"))
    if (zone := zone_of(timezone)) is None:
        return None
    if is_nullish(date):
        return Use.ON_NULL
    if not has_format:
        template = ISO_UTC if zone == UTC else ISO_LOCAL
    return None if is_nullish(template) else format_date(instant(date), template, zone)


# The specifiers that a Python datetime has at hand, each with its width.
_AT_HAND: Final = {
    "%Y": (4, "year"),
    "%m": (2, "month"),
    "%d": (2, "day"),
    "%H": (2, "hour"),
    "%M": (2, "minute"),
    "%S": (2, "second"),
    "%L": (3, "microsecond // 1000"),
}


def _forms(has_format: bool, call: Call) -> Iterator[Form]:
    _, template, timezone = call.constants
    if not has_format:
        template = ISO_UTC if constant_zone(timezone) == UTC else ISO_LOCAL
    if type(template) is not str or not parse_format(template):
        return
    used = re.findall("%.", template, re.DOTALL)
    if not TIME_SPECIFIERS.search(template) and "%G" not in used:
        yield from in_zone(
            timezone, "{texts}[{0}.toordinal()]", call.arguments[1:], texts=day_texts(template)
        )
    elif _AT_HAND.keys() >= {*used}:
        layout = re.sub("%.", lambda found: f"%0{_AT_HAND[found[0]][0]}d", template)
        parts = "".join(f"{{0}}.{_AT_HAND[specifier][1]}, " for specifier in used)
        yield from in_zone(timezone, f"{{layout}} % ({parts})", call.arguments[1:], layout=layout)


_OPTIONAL: Final = {"format": None, "timezone": "UTC"}
_TO_STRING: Final = Zoned({"date": 18628}, _OPTIONAL, not_object=18629, unknown=18534)
_FROM_STRING: Final = Zoned({"dateString": 40542}, _OPTIONAL, not_object=40540, unknown=40541)


@syntax("$dateToString", vectorised=True, since=(4, 0))
def parse_to_string(spec: Value, scope: Scope) -> Expression:
    """Writes a date as text."""
    options = _TO_STRING.options("$dateToString", spec, "onNull")
    body, arguments = partial(_to_string, "format" in options), _TO_STRING.parse(options, scope)
    traits = Traits(kernels.to_string, partial(_forms, "format" in options))
    parsed = with_fallbacks("$dateToString", body, traits, arguments, options, scope)
    return _noting_months(parsed, arguments[1], scope)


def _from_string(has_format: bool, value: Value, template: Value, timezone: Value) -> Value:
    if not is_nullish(template):
        check_input_format(text(template, 40684, "'format'"))
    zone = zone_of(timezone)
    if is_nullish(value):
        return Use.ON_NULL
    text(value, CONVERSION_FAILURE, "'dateString'")
    if zone is None or (has_format and is_nullish(template)):
        return None
    return from_millis(parse_date(value, template, zone))


@syntax("$dateFromString", since=(4, 0))
def parse_from_string(spec: Value, scope: Scope) -> Expression:
    """Reads a date from text, with or without a format."""
    options = _FROM_STRING.options("$dateFromString", spec, "onNull", "onError")
    body, arguments = partial(_from_string, "format" in options), _FROM_STRING.parse(options, scope)
    parsed = with_fallbacks("$dateFromString", body, Traits(), arguments, options, scope)
    return _noting_months(parsed, arguments[1], scope)
