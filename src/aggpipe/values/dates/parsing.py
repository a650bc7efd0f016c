"""Reads dates from text, with the format specifiers of `$dateFromString` or without a format."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Final, NamedTuple

from aggpipe.errors import CONVERSION_FAILURE, AggregationError
from aggpipe.values import dates
from aggpipe.values.dates import MINUTE
from aggpipe.values.dates.formatting import split_format
from aggpipe.values.dates.phrases import read_phrases
from aggpipe.values.dates.reading import MONTHS, DateFields, Unreadable, zone_offset
from aggpipe.values.dates.zones import UTC, Zone
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import brief

# The forms that Python's own, much faster, parser reads as the server does.
_COMMON_ISO: Final = re.compile(
    r"\d{4}-\d\d-\d\d"
    r"(?:[T ](?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d{1,3})?)?(?:Z|[+-]\d\d:?[0-5]\d)?)?",
    re.ASCII,
)


def parse_date(text: str, template: str | None = None, zone: Zone = UTC) -> int:
    """The milliseconds since 1970 of a date's text. `zone` is for text that names none itself."""
    if template is None and (instant := _common_iso(text, zone)) is not None:
        return instant
    try:
        return (read_phrases(text) if template is None else _read(text, template)).instant(zone)
    except Unreadable as why:
        raise AggregationError(
            CONVERSION_FAILURE, f"cannot read {brief(text)} as a date: {why}"
        ) from None


def check_input_format(template: str) -> None:
    """Raises the server's error for a format that dates cannot be read with."""
    _steps(template)


def _common_iso(text: str, zone: Zone) -> int | None:
    if not _COMMON_ISO.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    if moment.tzinfo is None:
        return zone.instant(dates.to_millis(moment))
    return dates.to_millis(moment) if zone == UTC else None


class _Step(NamedTuple):
    """A specifier, or the literal text between two."""

    expected: str
    pattern: str
    part: str = ""
    convert: Callable[[str], int] = int


def _month(name: str) -> int:
    if name.lower() not in MONTHS:
        raise Unreadable(f"{brief(name)} is not a month")
    return MONTHS[name.lower()]


_MONTH_NAME: Final = _Step("a month's name", "[A-Za-z]+", "month", _month)
_SPECIFIERS: Final = {
    "%": _Step("'%'", "%"),
    "Y": _Step("a year", r"\d{1,4}", "year"),
    "m": _Step("a month", r"\d\d?", "month"),
    "b": _MONTH_NAME,
    "B": _MONTH_NAME,
    "d": _Step("a day", r"\d\d?", "day"),
    "j": _Step("a day of the year", r"\d{1,3}", "day_of_year"),
    "G": _Step("an ISO year", r"\d{1,4}", "iso_year"),
    "V": _Step("an ISO week", r"\d\d?", "week"),
    "u": _Step("a day of the week from 1 to 7", "[1-7]", "day_of_week"),
    "H": _Step("an hour", r"\d\d?", "hour"),
    "M": _Step("a minute of two digits", r"\d\d", "minute"),
    "S": _Step("a second of two digits", r"\d\d", "second"),
    "L": _Step("milliseconds", r"\d{1,3}", "microsecond", lambda text: int(text.ljust(6, "0"))),
    "z": _Step(
        "a time zone",
        r"[ \t(]*(?:(?:GMT)?[+-][\d:]*|[\w/+-]+)\)*",
        "offset",
        lambda text: zone_offset(text.strip(" \t()")),
    ),
    "Z": _Step("an offset in minutes", r"[+-]\d{1,9}", "offset", lambda text: int(text) * MINUTE),
}


@lru_cache(maxsize=256)
def _steps(template: str) -> list[tuple[re.Pattern[str], _Step]]:
    steps = [
        _SPECIFIERS[piece[1]] if piece[0] == "%" else _Step(brief(piece), re.escape(piece))
        for piece in split_format(template, _SPECIFIERS)
    ]
    return [(re.compile(step.pattern, re.ASCII), step) for step in steps]


def _read(text: str, template: str) -> DateFields:
    parts: dict[str, int] = {}
    position = 0
    for pattern, step in _steps(template):
        if not (found := pattern.match(text, position)):
            raise Unreadable(f"expected {step.expected} at position {position}")
        position = found.end()
        if step.part == "day_of_year":
            if "year" not in parts:
                raise Unreadable("the format must have %Y before %j")
            # The server counts these days from 0 when it reads, though from 1 when it writes.
            days = dates.day_number(parts["year"], 1, 1) + int(found[0])
            parts["year"], parts["month"], parts["day"] = dates.civil(days)
        elif step.part:
            parts[step.part] = step.convert(found[0])
    if position < len(text):
        raise Unreadable(f"the format ends at position {position}, before the text does")
    if parts.keys() & {"iso_year", "week", "day_of_week"}:
        _resolve_iso_week(parts)
    return DateFields(**parts)


def _resolve_iso_week(parts: dict[str, int]) -> None:
    if "iso_year" not in parts or parts.keys() & {"year", "month", "day"}:
        raise Unreadable("an ISO week date needs %G, and no calendar year, month or day")
    week = parts.pop("week", 1)
    if not 1 <= week <= 53:
        raise Unreadable("the ISO week must be from 1 to 53")
    days = dates.iso_day_number(parts.pop("iso_year"), week, parts.pop("day_of_week", 1))
    parts["year"], parts["month"], parts["day"] = dates.civil(days)
