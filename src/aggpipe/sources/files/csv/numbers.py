"""Numbers as people write them: with either decimal mark, thousands, currencies and units."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Final

import numpy as np

from aggpipe.columns.base import Array
from aggpipe.columns.typed import Numbers
from aggpipe.sources.files.csv.grid import Cells
from aggpipe.values.numbers import DOUBLE, INT
from aggpipe.values.types import INT_MAX, Value

CURRENCIES: Final = "$€£¥₹₩₽"
UNITS: Final = "%|°[CF]|[mk]?g|[mck]?m|ms|s|min|h|m?[lL]|[kM]?Hz|V|k?Wh?|[kKMGT]B|lbs?|mi|ft"

_GAPS: Final = " \xa0\u202f"
_MINUS: Final = "[-\u2212\u2013\uff0d]"
_LEAD: Final = r"(?!0)\d{1,3}"  # of a number whose thousands are set apart
_DIGITS: Final = r"(?!0\d)\d++"  # with a zero in front they are a code, such as 0150
_EXPONENT: Final = r"[eE][-+]?\d{1,3}"
_THOUSANDS: Final = rf"{_LEAD}(?:[{_GAPS}'\u2019]\d{{3}})+"
_COMMAS: Final = rf"{_LEAD}(?:(?:,\d{{3}})+|(?:,\d\d)+,\d{{3}})"  # also as in India
_POINTS: Final = rf"{_LEAD}(?:\.\d{{3}})+"


def _signed(number: str) -> str:
    """Also with a currency, or as accountants write it. A long one with a plus is a telephone's."""
    before, after = rf"(?:[{CURRENCIES}][{_GAPS}]?)?", rf"(?:[{_GAPS}]?[{CURRENCIES}])?"
    number, sign = f"(?:{number})", rf"(?:{_MINUS}|\+(?![\d ]{{7}}))?"
    return (
        rf"-?{number}|(?:{sign}{before}|{before}{_MINUS}){number}{after}"
        rf"|\({before}{number}{after}\)|{before}{number}-"
    )


def _fraction(mark: str, grouped: str) -> str:
    doubtful = rf"{_LEAD}[.,]\d{{3}}(?![\deE.,])"
    return rf"(?!{doubtful})(?:{_DIGITS}|{grouped}|{_THOUSANDS}){mark}\d++(?:{_EXPONENT})?"


# No cell has two of these spellings.
SPELLINGS: Final = {
    "whole": _signed(rf"(?!0\d)\d{{1,15}}+|{_LEAD}(?:[\xa0\u202f'\u2019]\d{{3}})+"),
    "long": r"-?[1-9]\d{15,18}",  # a double may not hold it exactly
    "exponent": _signed(_DIGITS + _EXPONENT),
    "not finite": r"(?:[-+]|'-)?(?:NaN|nan|NAN|[iI]nf(?:inity)?|INF)",
    "point": _signed(_fraction("[.\uff0e]", _COMMAS) + rf"|\.\d++(?:{_EXPONENT})?"),
    "comma": _signed(_fraction(",", _POINTS)),
    "point or thousands": _signed(rf"{_LEAD}\.\d{{3}}"),
    "comma or thousands": _signed(rf"{_LEAD},\d{{3}}"),
    "commas": _signed(rf"(?={_LEAD},\d+,){_COMMAS}"),
    "points": _signed(rf"{_LEAD}(?:\.\d{{3}}){{2,}}"),  # or an address
    "spaces": _signed(rf"{_LEAD}(?: \d{{3}})+"),  # or a telephone's
    "unit": rf"{_MINUS}?\d[\d.,]*[{_GAPS}]?(?:{UNITS})",
}
# The decimal mark that each spelling shows.
MARKS: Final = {"point": ".", "commas": ".", "comma": ",", "points": ","}
FRACTIONS: Final = frozenset({"point", "comma", "exponent", "not finite"})

_EXACT_DIGITS: Final = 15  # in a double
_POWERS_OF_TEN: Final = (10 ** np.arange(_EXACT_DIGITS + 1)).astype(float)
_NEGATIVE: Final = re.compile(r"^\((.*)\)$|^(.*\d)-$", re.MULTILINE)
_UNIT: Final = re.compile(rf"(?<=\d)(?:{UNITS})$", re.MULTILINE)


@cache
def _valid(mark: str) -> re.Pattern[str]:
    """The numbers, one to a line, of a column whose type is given. They may start with zeros."""
    grouped, mark = {".": _COMMAS, ",": _POINTS}.get(mark, _THOUSANDS), mark or "."
    number = rf"(?:\d++|{grouped}|{_THOUSANDS}|(?=\{mark}\d))(?:\{mark}\d*+)?(?:{_EXPONENT})?"
    cell = rf"(?:{_signed(number)}|\+{number})(?:[{_GAPS}]?(?:{UNITS}))?|{SPELLINGS['not finite']}"
    return re.compile(rf"(?:(?:{cell})\n)*+")


@cache
def _plain(mark: str) -> dict[int, int | None]:
    dropped = f"{CURRENCIES}{_GAPS}'\u2019{',.'.replace(mark, '')}"
    return str.maketrans(f"{mark}\uff0e\u2212\u2013\uff0d", "..---", dropped)


def plain_numbers(kind: type, cells: Cells) -> Numbers | None:
    """Short numbers with a decimal point, if they are as Python writes them and none is missing."""
    raw = np.frombuffer(data := cells.lines.encode(), np.uint8)
    if data.translate(None, b"0123456789-.\n"):
        return None
    ends = np.flatnonzero(raw == ord("\n"))
    sizes = np.diff(ends, prepend=-1)
    if sizes.max() > _EXACT_DIGITS + 1 or raw.take(ends - 1).min() < ord("0"):
        return None
    digits = np.fromstring(data.replace(b".", b""), np.int64, sep="\n")
    if kind is int:
        return Numbers(digits, INT) if np.abs(digits).max() <= INT_MAX else None
    points = np.flatnonzero(raw == ord("."))
    rows = slice(None) if len(points) == len(ends) else np.searchsorted(ends, points)
    numbers: Array = np.abs(digits).astype(float)
    numbers[rows] /= _POWERS_OF_TEN.take(ends[rows] - points - 1)  # exact, but for one rounding
    return Numbers(np.where(raw.take(ends - sizes + 1) == ord("-"), -numbers, numbers), DOUBLE)


def read_numbers(
    kind: Callable[[str], Value], mark: str, cells: list[str], is_checked: bool = True
) -> list[Value]:
    """Raises ValueError for a cell that is no such number.

    `mark` is the decimal mark. If it is not known, it is empty, and no cell may have a comma.
    """
    if not is_checked and cells and not _valid(mark).fullmatch("\n".join(cells) + "\n"):
        raise ValueError
    try:
        if mark != ",":
            return list(map(kind, cells))
    except (ValueError, ArithmeticError):
        pass
    text = "\n".join(cells).translate(_plain(mark or "."))
    if "(" in text or "-\n" in text or text.endswith("-"):
        text = _NEGATIVE.sub(r"-\1\2", text)
    if not is_checked:
        text = _UNIT.sub("", text)
    return list(map(kind, text.split("\n"))) if cells else []
