"""What the inline forms of the date operators share: local times, and results kept by day."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Final

from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import ANY, IS_GIVEN, NAIVE
from aggpipe.lazy import OnDemand
from aggpipe.values.dates import DAY, EPOCH
from aggpipe.values.dates.formatting import format_date
from aggpipe.values.dates.zones import UTC, Zone, zone_named
from aggpipe.values.types import Value

_MAX_DAYS: Final = 1 << 13
FIRST_DAY: Final = EPOCH.toordinal()
ORDINARY: Final = NAIVE & "200 < {0}.year < 9800"  # so that what is added to it cannot overflow


class ByDay(OnDemand[int, Value]):
    """The results of a function of the days since 1970, by the day's `datetime.toordinal()`."""

    def __missing__(self, ordinal: int) -> Value:
        if len(self) >= _MAX_DAYS:
            self.clear()
        self[ordinal] = result = self._compute(ordinal - FIRST_DAY)
        return result


@lru_cache(maxsize=32)
def _offsets(zone: Zone) -> ByDay:
    def steady(day: int) -> timedelta | None:
        offset = zone.steady_offset(day)
        return None if offset is None else timedelta(milliseconds=offset)

    return ByDay(steady)


def constant_zone(timezone: Value) -> Zone | None:
    return zone_named(timezone) if type(timezone) is str else None


def in_zone(
    timezone: Value, code: str, others: Sequence[Value], **helpers: object
) -> Iterator[Form]:
    """The form of some `code` that reads a local time as `{0}`, if the zone is a constant.

    The date is the first argument, and the `others` need no guard.
    """
    rest = [ANY] * len(others)
    if (zone := constant_zone(timezone)) == UTC:
        yield Form([NAIVE, *rest], code, None, False, **helpers)
    elif zone:
        shift = "(u := {offsets}[{0}.toordinal()]) is not None and (t := {0} + u)"
        code = f"({code.replace('{0}', 't')}) if {shift} else None"
        yield Form([ORDINARY, *rest], code, IS_GIVEN, False, offsets=_offsets(zone), **helpers)


def by_day(
    timezone: Value, compute: Callable[[int], Value], others: Sequence[Value]
) -> Iterator[Form]:
    """The form of a result that depends only on the local day, which is given in milliseconds."""
    results = ByDay(lambda day: compute(day * DAY))
    return in_zone(timezone, "{results}[{0}.toordinal()]", others, results=results)


@lru_cache(maxsize=32)
def day_texts(template: str) -> ByDay:
    """Each day, written by a format that shows no time."""
    return ByDay(lambda day: format_date(day * DAY, template))
