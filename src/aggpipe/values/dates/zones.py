"""Time zones: Olson names and fixed offsets."""

from __future__ import annotations

import re
import zoneinfo
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, lru_cache
from typing import Final

from aggpipe.errors import AggregationError, did_you_mean
from aggpipe.values.dates import DAY, EPOCH, FIRST_MILLIS, HOUR, LAST_MILLIS, MINUTE, SECOND
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import brief

_OFFSET: Final = re.compile(r"([+-])([0-9]{2})(?::?([0-9]{2}))?")
_ERA: Final = 146_097 * DAY  # the calendar repeats after 400 years


@dataclass(frozen=True)
class Zone:
    """Converts between instants and wall-clock times, both in milliseconds since 1970."""

    fixed: int = 0
    rules: zoneinfo.ZoneInfo | None = None

    def offset(self, instant: int) -> int:
        """How far the wall clock is ahead of UTC at an instant."""
        if self.rules is None:
            return self.fixed
        utc = _as_datetime(instant).replace(tzinfo=self.rules)
        return _millis(self.rules.fromutc(utc).utcoffset())

    @lru_cache(maxsize=1 << 15)  # noqa: B019  (zones are few, and kept anyway)
    def steady_offset(self, day: int) -> int | None:
        """The offset all through a UTC day, unless it changes that day."""
        offset = self.offset(day * DAY)
        return offset if offset == self.offset(day * DAY + DAY - 1) else None

    def local(self, instant: int) -> int:
        return instant + self.offset(instant)

    def instant(self, local: int) -> int:
        """A skipped wall-clock time takes the offset from before the change."""
        if self.rules is None:
            return local - self.fixed
        earlier = _as_datetime(local).replace(tzinfo=self.rules)
        later = earlier.replace(fold=1)
        before, after = _millis(earlier.utcoffset()), _millis(later.utcoffset())
        if before <= after:
            return local - before
        # The time is repeated. The server's choice depends on the zone's state at the epoch.
        began_in_summer = bool(self.rules.dst(EPOCH))
        if after >= 0:
            return local - (before if began_in_summer and not later.dst() else after)
        return local - (after if earlier.dst() and not began_in_summer else before)


UTC: Final = Zone()


def _millis(offset: timedelta | None) -> int:
    return int(offset.total_seconds()) * SECOND if offset else 0


def _as_datetime(millis: int) -> datetime:
    """The time itself or, outside Python's range, one with the same zone rules."""
    if millis > LAST_MILLIS - 2 * DAY:
        millis = millis % _ERA + 10 * _ERA
    return EPOCH + timedelta(milliseconds=max(millis, FIRST_MILLIS + 2 * DAY))


@cache
def _zone_names() -> frozenset[str]:
    return frozenset(zoneinfo.available_timezones() - {"localtime"})


@lru_cache(maxsize=1024)
def zone_named(name: str) -> Zone:
    """The zone for an Olson name, or for an offset such as +05:30, -0800 or +02."""
    if name == "UTC":
        return UTC
    if offset := _OFFSET.fullmatch(name):
        sign, hours, minutes = offset.groups("0")
        return Zone(int(sign + "1") * (int(hours) * HOUR + int(minutes) * MINUTE))
    if name not in _zone_names():
        hint = did_you_mean(name, _zone_names())
        raise AggregationError(40485, f"unknown time zone {brief(name)}{hint}")
    return Zone(rules=zoneinfo.ZoneInfo(name))
