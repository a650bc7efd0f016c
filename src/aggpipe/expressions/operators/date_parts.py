"""Operators that take dates apart and put them together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import ClassVar, Final

from aggpipe.codegen.forms import Form
from aggpipe.errors import AggregationError
from aggpipe.expressions.calls import Call, Kernel, Traits
from aggpipe.expressions.date_forms import by_day, in_zone
from aggpipe.expressions.declare import Checks, Named, function, syntax
from aggpipe.expressions.kernels import dates as kernels
from aggpipe.expressions.nodes import Expression, Literal
from aggpipe.expressions.operators.strings import text
from aggpipe.expressions.parser import is_operator, parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values import dates
from aggpipe.values.dates import DAY, HOUR, MINUTE, SECOND, Whole, from_millis, instant
from aggpipe.values.dates.zones import Zone, zone_named
from aggpipe.values.numbers import INT, LONG, as_long, integer
from aggpipe.values.types import LONG_MAX, LONG_MIN, Document, Value, is_nullish, wrong_type

_DAY_PARTS: Final[dict[str, tuple[Callable[[Whole], Whole], str]]] = {
    "year": (lambda days: dates.civil(days)[0], "The year"),
    "month": (lambda days: dates.civil(days)[1], "The month, 1 to 12,"),
    "dayOfMonth": (lambda days: dates.civil(days)[2], "The day of the month"),
    "dayOfYear": (dates.day_of_year, "The day of the year"),
    "dayOfWeek": (dates.day_of_week, "The day of the week, from 1 for Sunday,"),
    "week": (dates.week, "The week of the year, 0 to 53,"),
    "isoWeekYear": (dates.iso_week_year, "The ISO 8601 year"),
    "isoWeek": (dates.iso_week, "The ISO 8601 week"),
    "isoDayOfWeek": (dates.iso_day_of_week, "The day of the week, from 1 for Monday,"),
}
_CLOCK_PARTS: Final[dict[str, Callable[[Whole], Whole]]] = {
    "hour": lambda local: local // HOUR % 24,
    "minute": lambda local: local // MINUTE % 60,
    "second": lambda local: local // SECOND % 60,
    "millisecond": lambda local: local % SECOND,
}
# The parts that a Python datetime has at hand. The others are computed once for each day.
_ATTRIBUTES: Final = {
    **{f"${name}": name for name in ("year", "month", "hour", "minute", "second")},
    "$dayOfMonth": "day",
    "$millisecond": "microsecond // 1000",
}
_ISO_NAMES: Final = ("isoWeekYear", "isoWeek", "isoDayOfWeek")
_CIVIL_NAMES: Final = ("year", "month", "day")


def zone_of(timezone: Value, code: int = 40517) -> Zone | None:
    """The zone that an argument names, or None if it is null or missing."""
    return None if is_nullish(timezone) else zone_named(text(timezone, code, "'timezone'"))


class Zoned(Named):
    """Arguments of which one is a time zone."""

    checks: ClassVar[Checks] = {"timezone": zone_of}


_PART = Named({"date": 40539}, {"timezone": "UTC"}, not_object=0, unknown=40535)


def _declare_part(
    name: str, of_local: Callable[[int], Value], kernel: Kernel, summary: str
) -> None:
    def part(date: Value, timezone: Value) -> Value:
        if is_nullish(date):
            return None
        millis, zone = instant(date), zone_of(timezone, 40533)
        return zone and of_local(zone.local(millis))

    def forms(call: Call) -> Iterator[Form]:
        _, *others = call.constants
        if name in _ATTRIBUTES:
            return in_zone(others[0], "{0}." + _ATTRIBUTES[name], others)
        return by_day(others[0], of_local, others)

    @syntax(name, vectorised=True, summary=f"{summary} of a date.")
    def parse(spec: Value, scope: Scope) -> Expression:
        if type(spec) is dict and not is_operator(spec):
            arguments = _PART.parse(_PART.options(name, spec), scope)
        elif type(spec) is list and len(spec) != 1:
            raise AggregationError(40536, f"takes 1 argument, not {len(spec)}")
        else:
            date = spec[0] if type(spec) is list else spec
            arguments = [parse_expression(date, scope), Literal("UTC")]
        return Call(name, part, Traits(kernel, forms, gives_plain=True), arguments, scope.order)


def _declare_day_part(name: str, of_day: Callable[[Whole], Whole], summary: str) -> None:
    width = LONG if name == "isoWeekYear" else INT
    kernel = kernels.of_day(of_day, width)
    _declare_part(f"${name}", lambda local: integer(of_day(local // DAY), width), kernel, summary)


for _name, _declaration in _DAY_PARTS.items():
    _declare_day_part(_name, *_declaration)
for _name, _part in _CLOCK_PARTS.items():
    _declare_part(f"${_name}", _part, kernels.of_clock(_part), f"The {_name}")


_TO_PARTS = Zoned(
    {"date": 40522}, {"timezone": "UTC", "iso8601": False}, not_object=40524, unknown=40520
)


@function("$dateToParts", _TO_PARTS)
def to_parts(date: Value, timezone: Value, iso: Value) -> Document | None:
    """A date as a document of its parts."""
    if (zone := zone_of(timezone)) is None or is_nullish(iso):
        return None
    if type(iso) is not bool:
        raise wrong_type(40521, "true or false", iso, "'iso8601'")
    if is_nullish(date):
        return None
    local = zone.local(instant(date))
    if iso:
        parts = {name: _DAY_PARTS[name][0](local // DAY) for name in _ISO_NAMES}
    else:
        parts = dict(zip(_CIVIL_NAMES, dates.civil(local // DAY)))
    return parts | {name: part(local) for name, part in _CLOCK_PARTS.items()}


def _whole_parts(names: Iterable[str], values: Iterable[Value]) -> list[int] | None:
    """None if one is null or missing. Those after it are not even checked."""
    parts = []
    for name, value in zip(names, values):
        if is_nullish(value):
            return None
        if (whole := as_long(value)) is None:
            raise wrong_type(40515, "a whole number", value, repr(name))
        if name in ("year", "isoWeekYear"):
            if not 1 <= whole <= 9999:
                raise wrong_type(40523 if name == "year" else 31095, "1 to 9999", value, repr(name))
        elif name not in ("second", "millisecond") and not -32768 <= whole <= 32767:
            raise wrong_type(31034, "-32768 to 32767", value, repr(name))
        parts.append(whole)
    return parts


def _from_parts(day_names: tuple[str, ...], *values: Value) -> Value:
    """The values are the four of the clock, the three of the day, and the time zone."""
    if not (clock := _whole_parts(_CLOCK_PARTS, values)) or not (zone := zone_of(values[-1])):
        return None
    if not (day := _whole_parts(day_names, values[len(clock) :])):
        return None
    hour, minute, second, millisecond = clock
    days = dates.iso_day_number(*day) if day_names is _ISO_NAMES else dates.day_number(*day)
    local = days * DAY + hour * HOUR + minute * MINUTE + second * SECOND + millisecond
    if not LONG_MIN + DAY * 5 < local < LONG_MAX - DAY * 5:
        raise AggregationError(159, "the resulting date is out of range")
    return from_millis(zone.instant(local))


_FROM_PARTS = Zoned({}, {"timezone": "UTC"}, not_object=40519, unknown=40518)


@syntax("$dateFromParts")
def parse_from_parts(spec: Value, scope: Scope) -> Expression:
    """A date from its parts; a part out of range carries over."""
    options = _FROM_PARTS.options("$dateFromParts", spec, *_CLOCK_PARTS, *_CIVIL_NAMES, *_ISO_NAMES)
    if "year" not in options and "isoWeekYear" not in options:
        raise AggregationError(40516, "needs 'year' or 'isoWeekYear'")
    if options.keys() & _CIVIL_NAMES and options.keys() & _ISO_NAMES:
        code = 40489 if "year" in options else 40525
        raise AggregationError(code, "cannot mix calendar parts with ISO week parts")
    day_names = _CIVIL_NAMES if "year" in options else _ISO_NAMES
    arguments = [parse_expression(options.get(name, 0), scope) for name in _CLOCK_PARTS]
    arguments += [parse_expression(options.get(name, 1), scope) for name in day_names]
    arguments += _FROM_PARTS.parse(options, scope)
    return Call("$dateFromParts", partial(_from_parts, day_names), Traits(), arguments, scope.order)
