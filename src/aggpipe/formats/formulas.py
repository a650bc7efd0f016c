"""Keeps text in a CSV file from being run by a spreadsheet, in a way that can be undone."""

from __future__ import annotations

import re
from typing import Final

# Also after blanks, which some spreadsheets trim, and in the full-width forms that others convert.
_FORMULA: Final = re.compile(r"'*(?:[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20])")


def guarded(text: str) -> str:
    """With an apostrophe before it, if it starts as a formula does, or as a guarded one."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    """The opposite of `guarded`."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell
