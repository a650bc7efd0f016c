"""Dates as milliseconds since 1970, and the Gregorian calendar on whole days.

The calendar functions use only arithmetic, so they serve an int and a numpy array alike.
"""

from __future__ import annotations

import time
from datetime import UTC, timedelta
from typing import Any, Final, TypeAlias

from bson import ObjectId, Timestamp
from bson.datetime_ms import DatetimeMS

from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import DATE_TYPES, Value, wrong_type

Whole: TypeAlias = Any  # an int, or an array of them

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
EPOCH: Final = datetime(1970, 1, 1)
_AWARE_EPOCH: Final = EPOCH.replace(tzinfo=UTC)
_MILLISECOND: Final = timedelta(milliseconds=1)
# The span of Python's datetime. Dates outside it are DatetimeMS.
FIRST_MILLIS: Final = (datetime.min - EPOCH) // _MILLISECOND
LAST_MILLIS: Final = (datetime.max - EPOCH) // _MILLISECOND

_DAYS_PER_ERA: Final = 146_097  # 400 years
_DAYS_TO_EPOCH: Final = 719_468  # from 1 March of year 0


def to_millis(date: datetime | DatetimeMS) -> int:
    if isinstance(date, DatetimeMS):
        return int(date)
    return (date - (EPOCH if date.utcoffset() is None else _AWARE_EPOCH)) // _MILLISECOND


def from_millis(millis: int) -> datetime | DatetimeMS:
    if FIRST_MILLIS <= millis <= LAST_MILLIS:
        return EPOCH + _MILLISECOND * millis
    return DatetimeMS(millis)


def current_time() -> Value:
    """The value for `$$NOW`."""
    return from_millis(time.time_ns() // 1_000_000)


def instant(value: Value, code: int = 16006, what: str = "") -> int:
    """The milliseconds of a date, or of the time inside a timestamp or an ObjectId."""
    if type(value) in DATE_TYPES:
        return to_millis(value)
    if type(value) is Timestamp:
        return value.time * SECOND
    if type(value) is ObjectId:
        return int.from_bytes(value.binary[:4], signed=True) * SECOND
    raise wrong_type(code, "a date", value, what)


def civil(days: Whole) -> tuple[Whole, Whole, Whole]:
    """The year, month and day of a day number."""
    # Years are counted from March, which puts the leap day last.
    era, day_of_era = divmod(days + _DAYS_TO_EPOCH, _DAYS_PER_ERA)
    leap_days = day_of_era // 1460 - day_of_era // 36_524 + day_of_era // 146_096
    year = (day_of_era - leap_days) // 365
    day_of_year = day_of_era - (365 * year + year // 4 - year // 100)
    from_march = (5 * day_of_year + 2) // 153
    carry, month = divmod(from_march + 2, 12)
    return era * 400 + year + carry, month + 1, day_of_year - (153 * from_march + 2) // 5 + 1


def day_number(year: Whole, month: Whole, day: Whole) -> Whole:
    """Days since 1970. A month or day out of range carries over."""
    years, from_march = divmod(year * 12 + month - 3, 12)
    leap_days = years // 4 - years // 100 + years // 400
    return years * 365 + leap_days + (153 * from_march + 2) // 5 + day - 1 - _DAYS_TO_EPOCH


def days_in_month(year: int, month: int) -> int:
    return int(day_number(year, month + 1, 1) - day_number(year, month, 1))


def day_of_week(days: Whole) -> Whole:
    """1 for Sunday to 7 for Saturday."""
    return (days + 4) % 7 + 1


def iso_day_of_week(days: Whole) -> Whole:
    """1 for Monday to 7 for Sunday."""
    return (days + 3) % 7 + 1


def day_of_year(days: Whole) -> Whole:
    return days - day_number(civil(days)[0], 1, 1) + 1


def week(days: Whole) -> Whole:
    """Weeks begin on Sunday; the days before the year's first Sunday are week 0."""
    return (day_of_year(days) - day_of_week(days) + 7) // 7


def iso_week_year(days: Whole) -> Whole:
    return civil(days - iso_day_of_week(days) + 4)[0]


def iso_week(days: Whole) -> Whole:
    return (day_of_year(days - iso_day_of_week(days) + 4) + 6) // 7


def iso_day_number(year: int, week: int, weekday: int) -> int:
    """Days since 1970 of an ISO week date."""
    january_4 = day_number(year, 1, 4)
    return int(january_4 - iso_day_of_week(january_4) + (week - 1) * 7 + weekday)
