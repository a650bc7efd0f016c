"""Reads the values of a time dimension, and writes them in results."""

from __future__ import annotations

from typing import Final

from aggpipe.expressions.env import Env
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.olap.schema import invalid
from aggpipe.values.dates import to_millis
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import Document, Value, brief

# The milliseconds in each unit of a number. Dates, timestamps and ISO text speak for themselves.
TIME_FORMATS: Final = {
    "s": 1000,
    **dict.fromkeys(["ms", "date", "iso", "ISODate", "ISODateString", "Timestamp"], 1),
}
_DAY: Final = r"\d{4}(-\d\d(-\d\d)?|\d{4}|-?W\d\d(-?\d)?)"
_TIME: Final = r"[Tt ]\d\d(:\d\d|(:\d\d:\d\d|\d{4})(\.\d+)?)?( ?[-+]\d\d(:?\d\d)?)?"
_ISO: Final = rf"^\s*{_DAY}({_TIME})? ?([Zz]|UTC)?\s*$"


def _converted(value: Value, to: str) -> Document:
    return {"$convert": {"input": value, "to": to, "onError": None}}


def as_date(value: Value, unit: int, guessing: bool = False) -> Document:
    """An expression for a value as a date, or as null if it is not a time.

    `guessing` reads any text as `$toDate` does, month first, which is how 0.1.0 filled its cubes.
    """
    from_number = _converted({"$floor": {"$multiply": ["$$number", unit]}}, "date")
    from_other = _converted(value, "date")
    if not guessing:
        is_text = {"$eq": [{"$type": value}, "string"]}
        is_readable = {"$cond": [is_text, {"$regexMatch": {"input": value, "regex": _ISO}}, True]}
        from_other = {"$cond": [is_readable, from_other, None]}
    other = {
        "$let": {
            "vars": {"number": _converted(value, "double")},
            "in": {"$cond": [{"$isNumber": "$$number"}, from_number, from_other]},
        }
    }
    branches = [
        {"case": {"$eq": [{"$type": value}, "date"]}, "then": value},
        {"case": {"$eq": [{"$type": value}, "bool"]}, "then": None},
    ]
    return {"$switch": {"branches": branches, "default": other}}


def if_plausible(date: Value) -> Document:
    """An expression for a date in the years 1 to 9999, which surely has a bucket, or else null."""
    is_in = {"$and": [{"$gte": ["$$date", datetime.min]}, {"$lte": ["$$date", datetime.max]}]}
    return {"$let": {"vars": {"date": date}, "in": {"$cond": [is_in, "$$date", None]}}}


def bucket(date: Value, granularity: str) -> Document:
    """An expression for the start of the hour, day, month or year, in UTC."""
    return {"$dateTrunc": {"date": date, "unit": granularity}}


_INSTANT: Final = parse_expression(as_date("$time", 1), Scope())


def instant(value: Value, what: str) -> Value:
    """A time in a filter."""
    if (date := _INSTANT.value({"time": value}, Env())) is None:
        raise invalid(f"{what} must be milliseconds or a date, or ISO text, not {brief(value)}")
    return date


def iso_text(date: Value) -> str | int:
    """As JavaScript writes it, or as milliseconds outside the years 1 to 9999."""
    if not isinstance(date, datetime):
        return to_millis(date)
    return date.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z"
