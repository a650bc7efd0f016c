"""Calendar functions on columns of dates."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final

import numpy as np

from aggpipe.columns.base import Array, Column, Constant, ObjectColumn
from aggpipe.columns.dictionary import DictionaryColumn, distinct
from aggpipe.columns.typed import NULL, PRESENT, Dates, Numbers
from aggpipe.expressions.calls import Kernel
from aggpipe.expressions.date_forms import FIRST_DAY, constant_zone, day_texts
from aggpipe.values.dates import DAY, Whole, calendar
from aggpipe.values.dates.calendar import FIXED_UNITS
from aggpipe.values.dates.formatting import TIME_SPECIFIERS
from aggpipe.values.dates.zones import UTC, Zone
from aggpipe.values.numbers import LONG
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import Value

_TABLE_DAYS: Final = 4096
_MAX_AMOUNT: Final = 1 << 24


def _constant(column: Column, kind: type) -> Value:
    return column.value if isinstance(column, Constant) and type(column.value) is kind else None


def _zone(column: Column) -> Zone | None:
    return constant_zone(_constant(column, str))


def _distinct_days(days: Array) -> tuple[list[int], Array]:
    first = days.min()
    used, codes = distinct(days - first, int(days.max() - first) + 1)
    return (used + first).tolist(), codes


def _local(instants: Array, zone: Zone) -> Array:
    if zone.rules is None:
        return instants + zone.fixed if zone.fixed else instants
    days, codes = _distinct_days(instants // DAY)
    offsets = [zone.steady_offset(day) for day in days]
    local: Array = instants + np.array([offset or 0 for offset in offsets]).take(codes)
    changing = np.array([offset is None for offset in offsets]).take(codes)
    local[changing] = [zone.local(instant) for instant in instants[changing].tolist()]
    return local


def _utc_days(column: Column) -> tuple[Array, Any] | None:
    dates = column.view(Dates)
    return None if dates is None else (dates.data // DAY, np.minimum(dates.tags, NULL))


def _utc_day_codes(column: Column) -> tuple[Array, Array] | None:
    """The distinct day numbers and each row's code, if there are no gaps and the days repeat."""
    if (found := column.remember(_utc_days)) is None or np.max(found[1]) >= NULL:
        return None
    days, codes = _distinct_days(found[0])
    return (np.array(days), codes) if 4 * len(days) < column.size else None


def _local_days(column: Column, zone: Zone | None) -> tuple[Array, Any] | None:
    """The day number of each date, and the tags of a result that is null where they are."""
    if zone == UTC:
        return column.remember(_utc_days)
    if zone is None or (dates := column.view(Dates)) is None:
        return None
    return _local(dates.data, zone) // DAY, np.minimum(dates.tags, NULL)


def _without_gaps(data: Array, tags: Any) -> Array:
    return data * (tags < NULL) if np.max(tags) >= NULL else data


@lru_cache(maxsize=64)
def _table(part: Callable[[Whole], Whole], first: int, last: int) -> Array:
    return part(np.arange(first * _TABLE_DAYS, (last + 1) * _TABLE_DAYS))  # type: ignore[no-any-return]


def of_day(part: Callable[[Whole], Whole], width: int = 0) -> Kernel:
    """The kernel of a date part that depends only on the day."""

    def kernel(column: Column, timezone: Column) -> Column | None:
        is_kept = column.is_cached and isinstance(column, ObjectColumn)
        if is_kept and _zone(timezone) == UTC and (coded := column.remember(_utc_day_codes)):
            return DictionaryColumn(of_days(coded[0], PRESENT), coded[1])
        found = _local_days(column, _zone(timezone))
        return found and of_days(*found)

    def of_days(days: Array, tags: Any) -> Column:
        first, last = int(days.min()) // _TABLE_DAYS, int(days.max()) // _TABLE_DAYS
        if last - first > 16:
            data = part(days)
        else:
            data = _table(part, first, last).take(days - first * _TABLE_DAYS)
        return Numbers(_without_gaps(data, tags), np.maximum(tags, np.uint8(width)))

    return kernel


def of_clock(part: Callable[[Whole], Whole]) -> Kernel:
    """The kernel of a part of the time of day."""

    def kernel(column: Column, timezone: Column) -> Column | None:
        zone, dates = _zone(timezone), column.view(Dates)
        if zone is None or dates is None:
            return None
        tags = np.minimum(dates.tags, NULL)
        return Numbers(_without_gaps(part(_local(dates.data, zone)), tags), tags)

    return kernel


def to_string(column: Column, template: Column, timezone: Column) -> Column | None:
    text = _constant(template, str)
    if text is None or TIME_SPECIFIERS.search(text):
        return None
    found = _local_days(column, _zone(timezone))
    if found is None or np.max(found[1]) >= NULL:
        return None
    days, codes = _distinct_days(found[0])
    return DictionaryColumn(ObjectColumn([day_texts(text)[day + FIRST_DAY] for day in days]), codes)


def _week_start(unit: str, column: Column) -> int | None:
    name = _constant(column, str)
    return calendar.SUNDAY if unit != "week" else name and calendar.weekday_named(name)


def truncate(
    column: Column, units: Column, sizes: Column, timezone: Column, week_starts: Column
) -> Column | None:
    unit, size, zone = _constant(units, str), _constant(sizes, int), _zone(timezone)
    week_start = _week_start(unit, week_starts)
    if unit not in calendar.UNITS or not (size and 0 < size < _MAX_AMOUNT and zone and week_start):
        return None
    if unit in calendar.CLOCK_UNITS:
        if (dates := column.view(Dates)) is None:
            return None
        data = calendar.start_of_clock_bin(dates.data, unit, size, zone)
        tags = np.minimum(dates.tags, NULL)
    else:
        if (found := _local_days(column, zone)) is None:
            return None
        (days, codes), tags = _distinct_days(found[0]), found[1]
        firsts = calendar.first_day_of_bin(np.array(days), unit, size, week_start).tolist()
        starts = {day: zone.instant(day * DAY) for day in set(firsts)}
        data = np.array([starts[day] for day in firsts]).take(codes)
    return Dates(_without_gaps(data, tags), tags).settled()


def add(sign: int) -> Kernel:
    def kernel(column: Column, units: Column, amounts: Column, timezone: Column) -> Column | None:
        unit, zone = _constant(units, str), _zone(timezone)
        if zone is None or unit not in (calendar.CLOCK_UNITS if zone.rules else FIXED_UNITS):
            return None
        if not ((amount := amounts.view(Numbers)) and (dates := column.view(Dates))):
            return None
        if amount.is_float or amount.gaps is not None or amount.integer_bound > _MAX_AMOUNT:
            return None
        tags, step = np.minimum(dates.tags, NULL), FIXED_UNITS[unit]
        starts = dates.data - calendar.lost_second(dates.data, unit)
        return Dates(_without_gaps(starts + amount.data * (sign * step), tags), tags).settled()

    return kernel


def difference(
    starts: Column, ends: Column, units: Column, timezone: Column, week_starts: Column
) -> Column | None:
    unit, zone = _constant(units, str), _zone(timezone)
    week_start = _week_start(unit, week_starts)
    if unit not in calendar.UNITS or not (zone and week_start):
        return None
    if unit in calendar.CLOCK_UNITS:
        if zone != UTC or not ((start := starts.view(Dates)) and (end := ends.view(Dates))):
            return None
        size = calendar.CLOCK_UNITS[unit]
        data, tags = end.data // size - start.data // size, np.maximum(start.tags, end.tags)
    else:
        if not ((first := _local_days(starts, zone)) and (last := _local_days(ends, zone))):
            return None
        since, until = (calendar.period(days, unit, week_start) for days, _ in (first, last))
        data, tags = until - since, np.maximum(first[1], last[1])
    tags = np.minimum(np.maximum(tags, np.uint8(LONG)), NULL)
    return Numbers(_without_gaps(data, tags), tags)
