"""Operators that add to, subtract and truncate dates."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Final

from bson import Int64

from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import ANY, DATE, INT, NAIVE
from aggpipe.codegen.operands import VARYING
from aggpipe.expressions.calls import Call
from aggpipe.expressions.date_forms import by_day, constant_zone
from aggpipe.expressions.declare import function
from aggpipe.expressions.kernels import dates as kernels
from aggpipe.expressions.nodes import Expression, Literal
from aggpipe.expressions.operators.date_parts import Zoned, zone_of
from aggpipe.expressions.operators.strings import text
from aggpipe.expressions.scope import Scope
from aggpipe.values.dates import DAY, calendar, from_millis, instant
from aggpipe.values.dates.zones import UTC
from aggpipe.values.numbers import as_long
from aggpipe.values.specs import Options
from aggpipe.values.types import LONG_MIN, Value, is_nullish, wrong_type


def _unit(value: Value) -> str:
    return calendar.check_unit(text(value, 5439013, "'unit'"))


def _bin_size(value: Value) -> int:
    if (count := as_long(value)) is None or count < 1:
        code = 5439017 if count is None else 5439018
        raise wrong_type(code, "a positive whole number", value, "'binSize'")
    return count


def _weekday(value: Value) -> int:
    return calendar.weekday_named(text(value, 5439015, "'startOfWeek'"))


class _InUnits(Zoned):
    """A constant null for `startOfWeek`, which comes last, gives null whatever the unit."""

    checks = Zoned.checks | {"unit": _unit, "binSize": _bin_size, "startOfWeek": _weekday}

    def parse(self, options: Options, scope: Scope) -> list[Expression]:
        *others, last = super().parse(options, scope)
        if "startOfWeek" in options and isinstance(last, Literal) and is_nullish(last.constant):
            others = [last] * len(others)
        return [*others, last]


_calendar_function: Final = partial(function, stops_at_null=True, since=(5, 0))
_WEEK: Final = {"timezone": "UTC", "startOfWeek": "sunday"}


def _week_start(unit: str, value: Value) -> int | None:
    """None if it is needed, and null or missing."""
    if unit != "week":
        return calendar.SUNDAY
    return None if is_nullish(value) else _weekday(value)


def _shift_forms(sign: int, call: Call) -> Iterator[Form]:
    _, unit, _, timezone = call.constants
    if type(unit) is str and constant_zone(timezone) == UTC and unit in calendar.FIXED_UNITS:
        start = DATE & "1969 < {0}.year < 9800"  # earlier ones may lose a second
        step = timedelta(milliseconds=sign * calendar.FIXED_UNITS[unit])
        yield Form([start, ANY, INT & "-9999 < {0} < 9999", ANY], "{0} + {step} * {2}", step=step)


# For each unit: code that numbers the period of a UTC time.
_PERIODS: Final = {
    "year": "{0}.year",
    "month": "{0}.year * 12 + {0}.month",
    "day": "{0}.toordinal()",
    "hour": "{0}.toordinal() * 24 + {0}.hour",
    "minute": "({0}.toordinal() * 24 + {0}.hour) * 60 + {0}.minute",
    "second": "(({0}.toordinal() * 24 + {0}.hour) * 60 + {0}.minute) * 60 + {0}.second",
}


def _difference_forms(call: Call) -> Iterator[Form]:
    _, _, unit, timezone, first_day = call.constants
    is_utc = constant_zone(timezone) == UTC and type(first_day) is str
    if is_utc and type(unit) is str and (period := _PERIODS.get(unit)):
        code = f"Int64({period.replace('{0}', '{1}')} - ({period}))"
        yield Form([NAIVE, NAIVE, ANY, ANY, ANY], code)


def _truncation_forms(call: Call) -> Iterator[Form]:
    _, *others = call.constants
    unit, size, timezone, _ = others
    if any(other is VARYING or is_nullish(other) for other in others):
        return
    if unit not in calendar.CLOCK_UNITS and (zone := constant_zone(timezone)):

        def start(day: int) -> Value:
            return truncate(from_millis(zone.instant(day + DAY // 2)), *others)

        yield from by_day(timezone, start, others)
    elif size == 1 and constant_zone(timezone) == UTC:
        step = timedelta(milliseconds=calendar.CLOCK_UNITS[unit])
        code = "{0} - ({0} - datetime.min) % {step}"
        yield Form([NAIVE, ANY, ANY, ANY, ANY], code, step=step)


def _declare_shift(name: str, sign: int, summary: str) -> None:
    required = dict.fromkeys(["startDate", "unit", "amount"], 5166402)
    arguments = _InUnits(required, {"timezone": "UTC"}, not_object=5166400, unknown=5166401)
    kernel, forms = kernels.add(sign), partial(_shift_forms, sign)

    @_calendar_function(name, arguments, summary=summary, kernel=kernel, inline=forms)
    def shift(start: Value, unit: Value, amount: Value, timezone: Value) -> Value:
        if is_nullish(start) or is_nullish(unit):
            return None
        _unit(unit)
        if is_nullish(amount) or (zone := zone_of(timezone)) is None:
            return None
        millis = instant(start, 5166403, "'startDate'")
        if (count := as_long(amount)) is None:
            raise wrong_type(5166405, "a whole number", amount, "'amount'")
        if sign < 0 and count == LONG_MIN:
            raise wrong_type(6045000, "a number that can be negated", amount, "'amount'")
        return from_millis(calendar.add(millis, unit, sign * count, zone))


_declare_shift("$dateAdd", 1, "Adds some units of time to a date.")
_declare_shift("$dateSubtract", -1, "Subtracts some units of time from a date.")

_DIFFERENCE = _InUnits(
    {"startDate": 5166303, "endDate": 5166304, "unit": 5166305},
    _WEEK,
    not_object=5166301,
    unknown=5166302,
)


@_calendar_function("$dateDiff", _DIFFERENCE, kernel=kernels.difference, inline=_difference_forms)
def difference(start: Value, end: Value, unit: Value, timezone: Value, first_day: Value) -> Value:
    """How many boundaries of a unit of time lie between two dates."""
    if is_nullish(start) or is_nullish(end) or is_nullish(unit):
        return None
    if (week_start := _week_start(_unit(unit), first_day)) is None:
        return None
    if (zone := zone_of(timezone)) is None:
        return None
    first, last = instant(start, 5166307, "'startDate'"), instant(end, 5166307, "'endDate'")
    return Int64(calendar.difference(first, last, unit, zone, week_start))


_TRUNCATE = _InUnits(
    {"date": 5439009, "unit": 5439010}, {"binSize": 1} | _WEEK, not_object=5439007, unknown=5439008
)


@_calendar_function("$dateTrunc", _TRUNCATE, kernel=kernels.truncate, inline=_truncation_forms)
def truncate(date: Value, unit: Value, size: Value, timezone: Value, first_day: Value) -> Value:
    """The start of the period that holds a date."""
    if is_nullish(date) or is_nullish(unit) or is_nullish(size):
        return None
    count, week_start = _bin_size(size), _week_start(_unit(unit), first_day)
    if week_start is None or (zone := zone_of(timezone)) is None:
        return None
    millis = instant(date, 5439012, "'date'")
    return from_millis(calendar.truncate(millis, unit, count, zone, week_start))
