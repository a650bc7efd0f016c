"""Date arithmetic in calendar units, in a time zone. Instants are milliseconds since 1970."""

from __future__ import annotations

from typing import Final

from aggpipe.errors import FAILED_TO_PARSE, AggregationError, did_you_mean
from aggpipe.values.dates import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    Whole,
    civil,
    day_number,
    days_in_month,
    iso_day_of_week,
)
from aggpipe.values.dates.zones import Zone
from aggpipe.values.types import LONG_MAX, LONG_MIN, brief

CLOCK_UNITS: Final = {"millisecond": 1, "second": SECOND, "minute": MINUTE, "hour": HOUR}
DAY_UNITS: Final = {"day": 1, "week": 7}
MONTH_UNITS: Final = {"month": 1, "quarter": 3, "year": 12}
UNITS: Final = (*CLOCK_UNITS, *DAY_UNITS, *MONTH_UNITS)
# The units that have one length, in milliseconds, as long as a zone keeps its offset.
FIXED_UNITS: Final = CLOCK_UNITS | {unit: days * DAY for unit, days in DAY_UNITS.items()}
WEEKDAYS: Final = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
SUNDAY: Final = 7
_REFERENCE_DAY: Final = day_number(2000, 1, 1)  # bins are counted from here
_MAX_YEARS: Final = 584_942_417
_MAX_BIN_SIZE: Final = 100_000_000_000  # in days or longer units


def check_unit(unit: str) -> str:
    if unit not in UNITS:
        hint = did_you_mean(unit, UNITS)
        raise AggregationError(FAILED_TO_PARSE, f"unknown time unit {brief(unit)}{hint}")
    return unit


def weekday_named(name: str) -> int:
    """1 for Monday to 7 for Sunday, from a full or three-letter name."""
    for number, weekday in enumerate(WEEKDAYS, 1):
        if name.lower() in (weekday, weekday[:3]):
            return number
    raise AggregationError(5439016, f"unknown day of the week {brief(name)}")


def lost_second(instant: Whole, unit: str) -> Whole:
    """The server's sums come out a second early for an instant before 1970 that has a fraction."""
    return SECOND * ((instant < 0) & (instant % SECOND != 0) & (unit != "millisecond"))


def add(instant: int, unit: str, amount: int, zone: Zone) -> int:
    """Days and longer keep the wall-clock time; a month too short for the day ends at its last."""
    if unit in CLOCK_UNITS:
        years = amount * CLOCK_UNITS[unit] / (366 * DAY)
    else:
        years = amount * (DAY_UNITS[unit] / 366 if unit in DAY_UNITS else MONTH_UNITS[unit] / 12)
    if abs(years) > _MAX_YEARS:
        raise AggregationError(5976500, f"{amount} {unit}s is too much to add to a date")
    instant -= lost_second(instant, unit)
    if unit in CLOCK_UNITS:
        result: int = instant + amount * CLOCK_UNITS[unit]
    else:
        days, time = divmod(zone.local(instant), DAY)
        result = zone.instant(_add_days(days, unit, amount) * DAY + time) if amount else instant
    if not LONG_MIN <= result <= LONG_MAX:
        raise AggregationError(5166406, "the resulting date is out of range")
    return result


def _add_days(days: int, unit: str, amount: int) -> int:
    if unit in DAY_UNITS:
        return days + amount * DAY_UNITS[unit]
    year, month, day = civil(days)
    month += amount * MONTH_UNITS[unit]
    return int(day_number(year, month, min(day, days_in_month(year, month))))


def period(days: Whole, unit: str, week_start: int) -> Whole:
    """Numbers the days, weeks, months, quarters or years consecutively."""
    if unit in MONTH_UNITS:
        year, month, _ = civil(days)
        return (year * 12 + month - 1) // MONTH_UNITS[unit]
    return (days + 4 - week_start) // 7 if unit == "week" else days


def difference(start: int, end: int, unit: str, zone: Zone, week_start: int) -> int:
    """How many boundaries of a unit lie between two instants."""
    if unit == "millisecond":
        if not LONG_MIN <= end - start <= LONG_MAX:
            raise AggregationError(5166308, "the difference does not fit in 64 bits")
        return end - start
    if unit in CLOCK_UNITS:
        size, shift = CLOCK_UNITS[unit], zone.offset(start)
        return (end + shift) // size - (start + shift) // size
    first, last = (period(zone.local(at) // DAY, unit, week_start) for at in (start, end))
    return int(last - first)


def first_day_of_bin(days: Whole, unit: str, size: int, week_start: int) -> Whole:
    """The day that begins the bin of `size` days, weeks, months, quarters or years."""
    if unit in MONTH_UNITS:
        year, month, _ = civil(days)
        months = (year - 2000) * 12 + month - 1
        return day_number(2000, months - months % (size * MONTH_UNITS[unit]) + 1, 1)
    reference = _REFERENCE_DAY
    if unit == "week":
        reference += (week_start - iso_day_of_week(reference)) % 7
    return days - (days - reference) % (size * DAY_UNITS[unit])


def start_of_clock_bin(instant: Whole, unit: str, size: int, zone: Zone) -> Whole:
    return instant - (instant - zone.instant(_REFERENCE_DAY * DAY)) % (size * CLOCK_UNITS[unit])


def truncate(instant: int, unit: str, size: int, zone: Zone, week_start: int) -> int:
    """The start of the bin that holds an instant."""
    if unit in CLOCK_UNITS:
        result = int(start_of_clock_bin(instant, unit, size, zone))
    elif size > _MAX_BIN_SIZE:
        raise AggregationError(5439006, f"a bin may have at most {_MAX_BIN_SIZE:,} {unit}s")
    else:
        day = first_day_of_bin(zone.local(instant) // DAY, unit, size, week_start)
        result = zone.instant(day * DAY)
    if result < LONG_MIN or size * CLOCK_UNITS.get(unit, 1) > LONG_MAX:
        code = 5439002 if unit in CLOCK_UNITS else 5976500
        raise AggregationError(code, "the bin size is too large")
    return result
