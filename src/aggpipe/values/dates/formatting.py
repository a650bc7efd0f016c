"""Writes dates as text, with the format specifiers of `$dateToString`."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator
from functools import lru_cache
from typing import Final, NamedTuple

from aggpipe.errors import AggregationError
from aggpipe.values import dates
from aggpipe.values.dates import DAY, HOUR, MINUTE, SECOND
from aggpipe.values.dates.zones import UTC, Zone

ISO_LOCAL: Final = "%Y-%m-%dT%H:%M:%S.%L"
ISO_UTC: Final = ISO_LOCAL + "Z"
MONTH_NAMES: Final = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
TIME_SPECIFIERS: Final = re.compile("%[HMSLzZ]")  # those that need more than the day


class _Moment(NamedTuple):
    year: int
    month: int
    day: int
    days: int
    time: int
    offset: int


def _four_digits(year: int) -> str:
    if not 0 <= year <= 9999:
        raise AggregationError(18537, f"the year {year} is outside 0 to 9999, so it has no text")
    return f"{year:04}"


def _offset(moment: _Moment) -> str:
    hours, minutes = divmod(abs(moment.offset) // MINUTE, 60)
    return f"{'-' if moment.offset < 0 else '+'}{hours:02}{minutes:02}"


_SPECIFIERS: Final[dict[str, Callable[[_Moment], str]]] = {
    "%": lambda _: "%",
    "Y": lambda at: _four_digits(at.year),
    "m": lambda at: f"{at.month:02}",
    "d": lambda at: f"{at.day:02}",
    "H": lambda at: f"{at.time // HOUR:02}",
    "M": lambda at: f"{at.time // MINUTE % 60:02}",
    "S": lambda at: f"{at.time // SECOND % 60:02}",
    "L": lambda at: f"{at.time % SECOND:03}",
    "j": lambda at: f"{dates.day_of_year(at.days):03}",
    "w": lambda at: str(dates.day_of_week(at.days)),
    "u": lambda at: str(dates.iso_day_of_week(at.days)),
    "U": lambda at: f"{dates.week(at.days):02}",
    "V": lambda at: f"{dates.iso_week(at.days):02}",
    "G": lambda at: _four_digits(dates.iso_week_year(at.days)),
    "b": lambda at: MONTH_NAMES[at.month - 1][:3],
    "B": lambda at: MONTH_NAMES[at.month - 1],
    "z": _offset,
    "Z": lambda at: str(int(at.offset / MINUTE)),
}


def split_format(template: str, specifiers: Container[str]) -> Iterator[str]:
    """Literal texts, and specifiers with their `%`."""
    for piece in filter(None, re.split("(%.?)", template, flags=re.DOTALL)):
        if piece == "%":
            raise AggregationError(18535, "the format ends with an unmatched '%'")
        if piece[0] == "%" and piece[1] not in specifiers:
            raise AggregationError(18536, f"unknown format specifier {piece!r}")
        yield piece


@lru_cache(maxsize=256)
def parse_format(template: str) -> tuple[str | Callable[[_Moment], str], ...]:
    """The literal texts and the writers that a format consists of."""
    pieces = split_format(template, _SPECIFIERS)
    return tuple(_SPECIFIERS[piece[1]] if piece[0] == "%" else piece for piece in pieces)


def format_date(instant: int, template: str = ISO_UTC, zone: Zone = UTC) -> str:
    offset = zone.offset(instant)
    days, time = divmod(instant + offset, DAY)
    moment = _Moment(*dates.civil(days), days, time, offset)
    return "".join([p if isinstance(p, str) else p(moment) for p in parse_format(template)])
