"""Reads a date without a format, as a run of phrases: a date, a time, a zone, a weekday.

At each point the longest phrase wins, and of equally long ones the first in the table.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import Final

from aggpipe.values import dates
from aggpipe.values.dates.calendar import WEEKDAYS
from aggpipe.values.dates.reading import MONTHS, ROMAN_MONTHS, DateFields, Unreadable, zone_offset

_SHORT_WEEKDAYS: Final = tuple(name[:3] for name in WEEKDAYS)
_UNBREAKABLE: Final = "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_SEPARATORS: Final = _UNBREAKABLE + " \t\n\0,."


def _any_case(words: Iterable[str]) -> str:
    return f"(?i:{'|'.join(sorted(words, key=len, reverse=True))})"


_MONTH_WORDS: Final = [name for name in MONTHS if name.upper() not in ROMAN_MONTHS]
_OFFSET: Final = (
    r"(?:GMT)?[+-](?:(?:[01]\d|2[0-4])(?:[0-5]\d[0-5]\d|:[0-5]\d:[0-5]\d)"
    r"|(?:[01]\d|2[0-4]):?[0-5]\d|\d[0-5]\d|(?:[01]\d|2[0-4]|\d)(?::?[0-5]?\d)?)"
)

# What the names in braces stand for in a phrase. Doubled letters need their leading zeros.
_PARTS: Final = {
    "Y": r"(?P<year>\d{1,4})",
    "YY": r"(?P<year>\d\d)",
    "YYYY": r"(?P<year>\d{4})",
    "signed_year": r"(?P<year>[+-]\d{4,9})",
    "M": r"(?P<month>1[0-2]|0?\d)",
    "MM": r"(?P<month>1[0-2]|0\d)",
    "Mon": f"(?P<month>{_any_case(name for name in _MONTH_WORDS if len(name) == 3)}|(?i:sept))",
    "Month": f"(?P<month>{_any_case(_MONTH_WORDS)}|{'|'.join(reversed(ROMAN_MONTHS))})",
    "Month_word": f"(?P<month>{_any_case(_MONTH_WORDS)})",
    "D": r"(?P<day>3[01]|[0-2]?\d)(?:st|nd|rd|th)?",
    "DD": r"(?P<day>3[01]|[0-2]\d)",
    "DDD": r"(?P<day_of_year>36[0-6]|3[0-5]\d|[12]\d\d|0[1-9]\d|00[1-9])",
    "h": r"(?P<hour>2[0-4]|[01]?\d)",
    "hh": r"(?P<hour>2[0-4]|[01]\d)",
    "h12": r"(?P<hour>1[0-2]|0?[1-9])",
    "m": r"(?P<minute>[0-5]?\d)",
    "mm": r"(?P<minute>[0-5]\d)",
    "s": r"(?P<second>60|[0-5]?\d)",
    "ss": r"(?P<second>60|[0-5]\d)",
    "fraction": r"(?P<fraction>\d+)",
    "am_pm": r"(?P<half>[AaPp])\.?[Mm]\.?(?:[ \t]|\Z)",
    "offset": f"(?P<zone>{_OFFSET})",
    "zone": rf"(?P<zone>{_OFFSET}|\(?[A-Za-z]{{1,6}}\)?)",
    "gap": r"[ \t.-]*",
    "space": rf"(?:[{_UNBREAKABLE}]+|[ \t]*)",
    "weekday": f"(?P<weekday>(?i:{'s?|'.join(WEEKDAYS)}s?)|{_any_case(_SHORT_WEEKDAYS)})",
    "after_day": r"[,.stndrh\t ]+",
}

_PHRASES: Final = (
    "(?P<named_time>(?i:noon|midnight))",
    r"\A@(?P<epoch>-?\d{1,15})(?:\.(?P<fraction>\d{1,6}))?\Z",
    # Times
    "{h12}{space}{am_pm}",
    "{h12}[:.]{mm}{space}{am_pm}",
    "{h12}[:.]{m}[:.]{ss}{space}{am_pm}",
    "{h12}:{mm}:{ss}[:.]{fraction}{am_pm}",
    "[Tt]{h}",
    r"[Tt]?{h}[:.]{m}(?:[:.]{s}(?:\.{fraction})?)?",
    "[Tt]?(?P<time_or_year>{hh}{mm})",
    "[Tt]?{hh}{mm}{ss}",
    # Dates in digits
    "{M}/{D}(?:/{Y})?",
    "{YYYY}/{MM}/{DD}/?",
    "{YYYY}/{M}/{D}",
    "{signed_year}-{MM}-{DD}",
    "{YYYY}-{M}",
    "{Y}-{M}-{D}",
    "{D}{gap}{Month}{gap}{Y}",
    r"{D}[.\t-]{M}[.-]{YYYY}",
    r"{D}[.\t]{M}\.{YY}",
    # Dates with the month's name
    "{Month}{gap}{YYYY}",
    "{YYYY}{gap}{Month}",
    "{Month}{gap}{D}{after_day}{Y}",
    r"{Month}{gap}{D}(?:{after_day}|\Z)",
    "{D}{gap}{Month}",
    "{YYYY}{MM}{DD}",
    # Dates with times
    "{YYYY}{MM}{DD}T{h}:{mm}:{ss}",
    "{YYYY}{MM}{DD}[Tt]{h}{mm}{ss}",
    r"{YYYY}-{MM}-{DD}T{hh}:{mm}:{ss}\.{fraction}{offset}?",
    "{YYYY}-{M}-{D}T{h}:{m}:{s}",
    "{YYYY}:{MM}:{DD} {hh}:{mm}:{ss}",
    "{YYYY}[.-]?{DDD}",
    r"{YYYY}-?W(?P<week>0[1-9]|[1-4]\d|5[0-3])(?:-?(?P<day_of_week>[0-7]))?",
    "{Mon}-{DD}-{Y}",
    "{Y}-{Mon}-{DD}",
    r"{D}/{Mon}/{YYYY}:{hh}:{mm}:{ss}[ \t]+{offset}",
    # Single words
    "{YYYY}",
    "{weekday}",
    "{Month_word}",
    "{zone}",
    # In "May 5 10:30" the 10 is an hour, not a year.
    "{Month}{gap}{D}{after_day}{h12}[:.]{mm}(?:[:.]{ss})?{space}{am_pm}",
    "{Month}{gap}{D}{after_day}[Tt]?{h}[:.]{m}(?::{s})?",
    "{Month}{gap}{D}{after_day}[Tt]?{h}[:.]{m}:{ss}{space}{zone}",
    # Arithmetic, such as "+2 Mondays", is refused rather than taken for an offset and a weekday.
    r"(?P<arithmetic>[+-]*[ \t]*\d{1,13}){space}{weekday}",
)


@cache
def _patterns() -> list[re.Pattern[str]]:
    return [
        re.compile(re.sub(r"\{([A-Za-z]\w*)\}", lambda part: _PARTS[part[1]], phrase), re.ASCII)
        for phrase in _PHRASES
    ]


def read_phrases(text: str) -> DateFields:
    """Reads all of the text."""
    reader, position = _Reader(), 0
    text = text.strip(" \t\n\r\v\f")
    while position < len(text):
        if text[position] in _SEPARATORS:
            position += 1
            continue
        matches = [found for pattern in _patterns() if (found := pattern.match(text, position))]
        if not matches:
            raise Unreadable(f"unexpected {text[position]!r} at position {position}")
        longest = max(matches, key=re.Match.end)
        reader.take({name: part for name, part in longest.groupdict().items() if part})
        position = longest.end()
    return reader.reading


class _Reader:
    """Gathers phrases, and refuses a second date, time or zone."""

    def __init__(self) -> None:
        self.reading = DateFields()
        self.seen: set[str] = set()
        self.clock_was_cleared = False

    def take(self, parts: dict[str, str]) -> None:
        """Adds one phrase, given as the texts of its parts."""
        if "arithmetic" in parts:
            raise Unreadable("relative dates are not supported")
        if "epoch" in parts:
            self._epoch(parts["epoch"], parts.get("fraction", ""))
        elif "weekday" in parts:
            self._clear_clock()
            self.reading.weekday = _SHORT_WEEKDAYS.index(parts["weekday"][:3].lower()) + 1
        elif "named_time" in parts:
            self._clear_clock()
            if parts["named_time"].lower() == "noon":
                self._time({"hour": "12"})
        elif "time_or_year" in parts:
            self._time_or_year(parts)
        elif parts.keys() == {"year"}:
            self.reading.year = int(parts["year"])
        else:
            if "year" in parts or "month" in parts:
                self._date(parts)
            if "hour" in parts:
                self._time(parts)
            if "zone" in parts:
                self._once("zone")
                self.reading.offset = zone_offset(parts["zone"].strip("()"))

    def _once(self, what: str) -> None:
        if what in self.seen:
            raise Unreadable(f"it has more than one {what}")
        self.seen.add(what)

    def _clear_clock(self) -> None:
        reading = self.reading
        reading.hour = reading.minute = reading.second = reading.microsecond = 0
        self.seen -= {"time", "year after the time"}
        self.clock_was_cleared = True

    def _epoch(self, seconds: str, fraction: str) -> None:
        self.reading.set_days(0)
        self.reading.offset = 0
        self.reading.microsecond = int(seconds + fraction.ljust(6, "0"))

    def _time_or_year(self, parts: dict[str, str]) -> None:
        if "time" in self.seen:
            self._once("year after the time")
            self.reading.year = int(parts["time_or_year"])
            return
        self._time(parts)
        if not self.clock_was_cleared:
            # The server reads "1030" as 10:29:50: it adds its mark for unknown microseconds.
            self.reading.microsecond = -9_999_999

    def _date(self, parts: dict[str, str]) -> None:
        self._once("date")
        reading = self.reading
        if "year" in parts:
            year = int(parts["year"])
            if len(parts["year"]) < 4 and year < 100:
                year += 2000 if year < 70 else 1900
            reading.year, reading.month, reading.day = year, 1, 1
            if "week" in parts:
                weekday = int(parts.get("day_of_week", 1))
                reading.set_days(dates.iso_day_number(year, int(parts["week"]), weekday))
            if "day_of_year" in parts:
                reading.day = int(parts["day_of_year"])
        if "month" in parts:
            reading.month = MONTHS.get(parts["month"].lower()) or int(parts["month"])
        if "day" in parts:
            reading.day = int(parts["day"])

    def _time(self, parts: dict[str, str]) -> None:
        self._once("time")
        reading = self.reading
        reading.hour = int(parts["hour"])
        if "half" in parts:
            reading.hour = reading.hour % 12 + (12 if parts["half"] in "Pp" else 0)
        reading.minute, reading.second = int(parts.get("minute", 0)), int(parts.get("second", 0))
        reading.microsecond = int(parts.get("fraction", "")[:6].ljust(6, "0"))
