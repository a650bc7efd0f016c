"""Dates as people write them, and in the layouts of mongoimport's typed headers."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Final

import numpy as np

from aggpipe.columns.typed import PRESENT, Dates
from aggpipe.formats.iso_dates import iso_dates
from aggpipe.formats.spans import EACH_BYTE
from aggpipe.sources.files.csv.cells import Cells
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import Value

_DAY, _MONTH, _LATE_DAY = r"(?:[12]\d|3[01]|0?[1-9])", "(?:1[0-2]|0?[1-9])", r"(?:1[3-9]|2\d|3[01])"
_ZONE: Final = r"(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)"
_TIME: Final = (
    rf"(?:(?:T|,? )\d\d?:\d\d(?::\d\d(?:[.,]\d++)?)?(?:[ \u202f]?[AaPp][Mm])?(?: ?{_ZONE})?)?"
)
_MONTH_NAME: Final = (
    "(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY: Final = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:day|sday|nesday|rsday|urday)?,? )?"
_DAY_AND_NAME: Final = f"{_DAY}[ -]{_MONTH_NAME},?[ -]|{_MONTH_NAME} {_DAY},? "
_PADDED_WITH_POINTS: Final = rf"\.(?=\d\d\.\d\d){_MONTH}\.{_DAY}"  # 2024.1.2 is a version


def _year_last(first: str, second: str) -> str:
    return rf"(?:{first}/{second}/|{first}\.{second}\.|{first}-{second}-)\d{{4}}{_TIME}"


_SAME: Final = "|".join(
    f"{n}[-/.]{n}[-/.]" for n in [*(f"0?{n}" for n in range(1, 10)), 10, 11, 12]
)
# No cell has two of these spellings.
SPELLINGS: Final = {
    "year first": rf"\d{{4}}(?:-{_MONTH}-{_DAY}|/{_MONTH}/{_DAY}|{_PADDED_WITH_POINTS}){_TIME}",
    "day first": _year_last(_LATE_DAY, _MONTH),
    "month first": _year_last(_MONTH, _LATE_DAY),
    "either first": f"(?!{_SAME}){_year_last(_MONTH, _MONTH)}",
    "both first": f"(?={_SAME}){_year_last(_MONTH, _MONTH)}",
    "month name": rf"{_WEEKDAY}(?:{_DAY_AND_NAME})\d{{4}}{_TIME}",
    "short year": rf"(?:{_MONTH}/{_DAY}/|{_DAY}/{_MONTH}/|{_DAY}[ -]{_MONTH_NAME}[ -])\d\d{_TIME}",
}

_PLAIN: Final = re.compile(rb"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?Z?)?\0+")
AS_ZEROS: Final = bytes.maketrans(b"123456789", b"0" * 9)
_PARTS: Final = re.compile(
    rf"(\d+)[-/.](\d+)[-/.](\d+)(?:\D+(\d+)(:\d\d[:.,\d]*)\s?([AaPp]?)[Mm]?)? ?({_ZONE})?"
)


def _date(is_day_first: bool, cell: str) -> Value:
    if not (parts := _PARTS.fullmatch(cell)):
        from dateutil import parser

        return parser.parse(cell)  # it has a day, a month's name and a year, so nothing is guessed
    year, month, day, hour, rest, half, zone = parts.groups("")
    if len(year) < 4:
        year, month, day = (day, month, year) if is_day_first else (day, year, month)
    if half:
        if not 0 < int(hour) <= 12:
            raise ValueError
        hour = str(int(hour) % 12 + 12 * (half in "Pp"))
    offset = "" if zone.isalpha() else zone
    return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}{offset}")


def _cached(read: Callable[[str], Value], cells: list[str]) -> list[Value]:
    """Parsing is so slow that this pays even where few cells repeat, or most are empty."""
    return list(map(cache(read), cells))


def plain_dates(cells: Cells) -> Dates | None:
    """If all are ISO dates of one shape, with no offset. Raises ValueError for February 30."""
    words = cells.present().words
    if words is None or not _PLAIN.fullmatch(first := words[0].tobytes()):
        return None
    # What differs from the first's shape must be its digits, each by less than ten.
    shape = np.frombuffer(first.translate(AS_ZEROS), np.uint8)
    digits = words.T.copy() ^ shape.view(np.uint64)[:, None]
    slack = np.where(shape == ord("0"), np.uint8(0x80 - 10), np.uint8(0x80 - 1))
    too_far = (digits + slack.view(np.uint64)[:, None]) | digits
    if np.bitwise_or.reduce(too_far, axis=None) & EACH_BYTE * 0x80:
        return None
    return Dates(*cells.tagged(iso_dates(digits).data, PRESENT))


def read_dates(is_day_first: bool, cells: list[str]) -> list[Value]:
    """Of the known spellings. One with no offset is in UTC. Raises ValueError for February 30."""
    with suppress(ValueError):
        # Without the Z a date is in its canonical form already.
        return list(map(datetime.fromisoformat, "\n".join(cells).replace("Z", "").splitlines()))
    return _cached(partial(_date, is_day_first), cells)


def _codes(pairs: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in pairs.split())


# For each type, what its layout's tokens are to strptime. Fractions of seconds are always taken.
LAYOUTS: Final = {
    "date_go": _codes(
        "January=%B Jan=%b Monday=%A Mon=%a 2006=%Y 06=%y 002=%j 01=%m 1=%m 02=%d _2=%d 2=%d 15=%H"
        " 03=%I 3=%I 04=%M 4=%M 05=%S 5=%S PM=%p pm=%p MST=%Z Z07:00=%z Z0700=%z Z07=%z -07:00=%z"
        " -0700=%z -07=%z"
    ),
    "date_ms": _codes(
        "dddd=%A ddd=%a dd=%d d=%d MMMM=%B MMM=%b MM=%m M=%m yyyy=%Y yy=%y HH=%H H=%H hh=%I h=%I"
        " mm=%M m=%M ss=%S s=%S tt=%p zzz=%z zz=%z"
    ),
    "date_oracle": _codes(
        "DAY=%A DY=%a DD=%d MONTH=%B MON=%b MM=%m YYYY=%Y YY=%y HH24=%H HH12=%I HH=%I MI=%M SS=%S"
        " AM=%p PM=%p TZD=%Z TZH:TZM=%z TZHTZM=%z TZH=%z"
    ),
}


def _in_layout(format: str, cell: str) -> Value:
    if format.endswith("%z"):
        cell = re.sub(r"([-+]\d\d)$", r"\g<1>00", cell)
    with suppress(ValueError):
        return datetime.strptime(cell, format)
    to_microseconds = re.sub(r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2", cell)
    return datetime.strptime(to_microseconds, format.replace("%S", "%S.%f"))


def layout_reader(codes: Mapping[str, str], layout: str) -> Callable[[list[str]], list[Value]]:
    """Reads dates of one layout. Raises ValueError if that has no year, or has a part twice."""
    tokens = "|".join(map(re.escape, sorted(codes, key=len, reverse=True)))
    text = re.sub(r"(?<=5|s|S)[.,](0+|9+|f+|FF\d?)(?!\d)", "", layout)
    format = re.sub(f"{tokens}|%", lambda token: codes.get(token[0], "%%"), text)
    used = [code for code in re.findall("%.", format) if code != "%%"]
    if len(used) > len(set(used)) or not {"%Y", "%y"}.intersection(used):
        raise ValueError
    return partial(_cached, partial(_in_layout, format))
