"""Cells as programs write them. PCRE2 compiles these patterns to machine code, to pass many."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Final

MAX_COLUMNS: Final = 1000  # past which a row's pattern is too large to compile

_WHOLE: Final = "-?(?:[1-9][0-9]{0,14}+|0)"
_NUMBER: Final = rf"{_WHOLE}(?:\.[0-9]++)?+(?:[eE][-+]?[0-9][0-9]?+)?+"
_DAY, _MONTH = "(?:[12][0-9]|3[01]|0?[1-9])", "(?:1[0-2]|0?[1-9])"
_CLOCK: Final = "(?: [0-9][0-9]?:[0-9][0-9](?::[0-9][0-9])?+(?: [AP]M)?+)?+"
_STRING: Final = r'"[^"\\$\x00-\x1f\xfe]*+"'


def _json(levels: int) -> str:
    nested = f"|{_json(levels - 1)}" if levels > 1 else ""
    inner = f"(?:{_STRING}|{_NUMBER}|true|false|null{nested})"
    return (
        rf"\[(?:{inner}(?:, ?+(?!\])|(?=\])))*+\]"
        rf"|\{{(?:{_STRING}: ?+{inner}(?:, ?+(?!\}})|(?=\}})))*+\}}"
    )


def _year_last(first: str, second: str) -> str:
    return f"(?:{'|'.join(first + mark + second + mark for mark in ('/', '[.]', '-'))})[0-9]{{4}}"


JSON: Final = f"(?:{_json(levels=2)})"  # valid, and with no wrapper such as $date
# Most cells of a spelling, with no quote. They also pass what would change nothing.
SPELLINGS: Final = {
    "point": _NUMBER,
    "comma": f"{_WHOLE}(?:,[0-9]++)?+",
    "whole": _WHOLE,
    "day first": _year_last(_DAY, _MONTH) + _CLOCK,
    "month first": _year_last(_MONTH, _DAY) + _CLOCK,
    "year first": "[0-9]{4}-(?:0[1-9]|1[0-2])-(?:[12][0-9]|0[1-9]|3[01])"
    r"(?:[T ][0-9][0-9]:[0-9][0-9]:[0-9][0-9](?:\.[0-9]++)?+(?:Z|[-+][0-9][0-9]:[0-9][0-9])?+)?+",
    "boolean": "(?i:true|false)",
    "id": r"ObjectId\([0-9a-fA-F]{24}\)",
    "json": rf"\[(?:{_NUMBER})?+\]",
    "null": "NA|NULL|null",
}


@lru_cache(maxsize=32)
def passing(line: str) -> Callable[[bytes], int]:
    """A function that counts the bytes of the first lines, for as long as they match."""
    import pcre2

    def count(data: bytes) -> int:
        with suppress(pcre2.LibraryError):  # past its limits, the lines take the general way
            return int(pattern.search(data).end())  # `match` would not use the machine code
        return 0

    try:
        pattern = pcre2.compile(f"(?:{line})*+".encode())
    except pcre2.LibraryError:  # too many columns, or a system that allows no new machine code
        return lambda data: 0
    return count


def row(separator: str, columns: Iterable[Collection[str] | None]) -> str:
    """A pattern, given the spellings that each column may have, or None if it may have any."""

    def cell(spellings: Collection[str] | None) -> str:
        if spellings is None:
            return rf'(?>"(?:[^"\r]++|""|\r\n)*+"|[^"\r\n{separator}]*+)'
        known = {name: pattern for name, pattern in SPELLINGS.items() if name in spellings}
        quoted = "|".join([JSON.replace('"', '""')] * ("json" in known) + [*known.values(), ""])
        if separator == ",":
            known.pop("comma", None)
        bare = "|".join([*known.values(), ""])
        return f'(?>"(?:{quoted})"|{bare})'

    return re.escape(separator).join(map(cell, columns)) + r"\r?\n"
