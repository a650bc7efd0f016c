"""Numbers as people write them: with either decimal mark, thousands, currencies and units."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Final

import msgspec

from aggpipe.columns.base import ObjectColumn
from aggpipe.columns.typed import Numbers
from aggpipe.sources.files.csv.cells import Cells
from aggpipe.values.numbers import DOUBLE, INT
from aggpipe.values.types import Value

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


def _json_numbers(kind: type, cells: Cells) -> Numbers | None:
    try:
        found: list[Value] = msgspec.json.Decoder(kind).decode_lines(cells.spaced())
    except msgspec.DecodeError:
        return None
    return Numbers.read(ObjectColumn(found, types=frozenset({kind})))


def plain_numbers(kind: type, mark: str, cells: Cells) -> Numbers | None:
    """If all are short and have only digits and the decimal mark, or are as JSON has them."""
    present = cells.present()
    found = present.short_numbers(mark) or (_json_numbers(kind, present) if mark == "." else None)
    if found is None or found.size != present.size:
        return None
    if kind is int:
        return Numbers(*cells.tagged(found.data, INT)) if found.top == INT else None
    data = found.data.astype(float)
    data[(present.firsts == ord("-")) & (data == 0)] = -0.0  # which has lost its sign as an int
    return Numbers(*cells.tagged(data, DOUBLE))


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
