"""What has been read from a date's text so far, and the instant that it comes to."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Final

from aggpipe.values import dates
from aggpipe.values.dates import DAY, HOUR, MINUTE, SECOND
from aggpipe.values.dates.formatting import MONTH_NAMES
from aggpipe.values.dates.zones import UTC, Zone
from aggpipe.values.types import brief

ROMAN_MONTHS: Final = ("I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII")
MONTHS: Final = {"sept": 9} | {
    name.lower(): month
    for month, (full, roman) in enumerate(zip(MONTH_NAMES, ROMAN_MONTHS), 1)
    for name in (full, full[:3], roman)
}

# An ambiguous abbreviation has the server's meaning: IST is Israel's, and CST is Chicago's.
_ABBREVIATIONS_BY_OFFSET: Final = {
    "-12": "y",
    "-11": "x sst",
    "-10": "w ahst bdt hst",
    "-9:30": "hdt hpt hwt",
    "-9": "v ahdt akst yst",
    "-8": "u akdt pst ydt ypt ywt",
    "-7": "t mst pdt ppt pwt yddt",
    "-6": "s cst mdt mpt mwt pddt",
    "-5": "r cdt cpt cwt est mddt",
    "-4": "q ast cddt edt ept ewt",
    "-3:30": "nst",
    "-3": "p adt apt awt eddt",
    "-02:30:52": "ndt",
    "-2:30": "npt nwt",
    "-2": "o addt",
    "-1:30": "nddt",
    "-1": "n",
    "+0": "z gmt uct utc wet",
    "+1": "a bst cet met wat west",
    "+2": "b bdst cat cest eet ist mest sast wast wemt",
    "+3": "c cemt eat eest idt msk",
    "+4": "d iddt msd",
    "+5": "e pkt",
    "+6": "f pkst",
    "+7": "g",
    "+8": "h awst hkt wita",
    "+8:30": "kst",
    "+9": "i awdt hkst jst wit",
    "+9:30": "acst cast",
    "+10": "k aest chst gst jdt kdt",
    "+10:30": "acdt",
    "+11": "l aedt gdt",
    "+11:30": "nzmt",
    "+12": "m nzst",
    "+13": "nzdt",
}
_ABBREVIATIONS: Final = {
    name: offset for offset, names in _ABBREVIATIONS_BY_OFFSET.items() for name in names.split()
}
_OFFSETS: Final = (
    re.compile(r"(\d\d?)(?::(\d\d?))?()", re.ASCII),
    re.compile(r"(\d\d?)(\d\d)()", re.ASCII),
    re.compile(r"(\d\d):(\d\d):(\d\d)", re.ASCII),
    re.compile(r"(\d\d)(\d\d)(\d\d)", re.ASCII),
)


class Unreadable(Exception):
    """Text is not a date. The message says why."""


def zone_offset(text: str) -> int:
    """The milliseconds ahead of UTC of a zone such as EST, +05:30 or GMT-8."""
    signed = _ABBREVIATIONS.get(text.lower(), text.removeprefix("GMT"))
    if signed.startswith(("+", "-")):
        for form in _OFFSETS:
            if found := form.fullmatch(signed, 1):
                hours, minutes, seconds = (int(part or 0) for part in found.groups())
                return int(signed[0] + "1") * (hours * HOUR + minutes * MINUTE + seconds * SECOND)
    raise Unreadable(f"{brief(text)} is not a UTC offset or a known time zone abbreviation")


@dataclass(slots=True)
class DateFields:
    """The parts of a date and time. The date's are None until they are read."""

    year: int | None = None
    month: int | None = None
    day: int | None = None
    hour: int = 0
    minute: int = 0
    second: int = 0
    microsecond: int = 0  # may be negative, or more than a second
    offset: int | None = None
    weekday: int | None = None  # 1 for Monday; a date that disagrees moves on to it

    def set_days(self, days: int) -> None:
        """Sets the date from a count of days since 1970."""
        self.year, self.month, self.day = dates.civil(days)

    def instant(self, zone: Zone) -> int:
        """Milliseconds since 1970. `zone` applies to text that names none itself."""
        if self.year is None or self.month is None or self.day is None:
            raise Unreadable("it needs a year, a month and a day")
        if not (
            1 <= self.month <= 12 and 0 < self.day <= dates.days_in_month(self.year, self.month)
        ):
            raise Unreadable("the calendar has no such day")
        if self.hour > 23 or self.minute > 59 or self.second > 59:
            raise Unreadable("the clock has no such time")
        if self.offset is not None and zone != UTC:
            raise Unreadable("it has a time zone of its own, so 'timezone' may not be given")
        days = dates.day_number(self.year, self.month, self.day)
        if self.weekday is not None:
            days += (self.weekday - dates.iso_day_of_week(days)) % 7
        local = days * DAY + self.hour * HOUR + self.minute * MINUTE + self.second * SECOND
        whole = zone.instant(local) if self.offset is None else local - self.offset
        millis, rest = divmod(self.microsecond, 1000)
        return whole + millis + (whole + millis < 0 < rest)  # cut towards 1970
