"""Regular expressions in the server's dialect, PCRE2."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Final

from bson import Regex

from aggpipe._compat import Pcre2Code
from aggpipe.errors import AggregationError
from aggpipe.values.simple_regex import simple_pattern
from aggpipe.values.types import brief

_FLAGS: Final = {"i": re.I, "l": re.L, "m": re.M, "s": re.S, "u": re.U, "x": re.X}

# Unlike newer PCRE2, the server's keeps \p{Lu} and its like strict when case is ignored. The other
# alternatives step over quoted text, escapes and character classes.
_CASED: Final = re.compile(
    r"(\\[pP]\{\^?L[ult]\})|\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*+\]?", re.DOTALL
)


class MatchLimitError(AggregationError):
    """A pattern backtracked too much to finish."""


def _failed(error: Exception) -> MatchLimitError:
    return MatchLimitError(51156, f"the regular expression failed: {error}")


def flag_letters(regex: Regex[Any]) -> str:
    return "".join(letter for letter, flag in _FLAGS.items() if regex.flags & flag)


class Pattern:
    """A compiled pattern. `invalid` is the error code for one that does not compile."""

    def __init__(self, source: str, options: str, invalid: int) -> None:
        import pcre2

        flags = pcre2.NOFLAG
        for letter in options:
            if letter not in "imsxu":
                raise AggregationError(51108, f"unknown regular expression option {letter!r}")
            flags |= 0 if letter == "u" else getattr(pcre2, letter.upper())
        written = source
        source = _CASED.sub(lambda found: f"(?-i:{found[1]})" if found[1] else found[0], source)
        try:
            self._code = Pcre2Code(source, flags)  # no JIT: its stack is too small
        except (pcre2.LibraryError, UnicodeError) as error:
            reason = f"invalid regular expression {brief(source)}: {error}"
            raise AggregationError(invalid, reason) from None
        self.simple = simple_pattern(written, options)
        self._failures = (pcre2.LibraryError, UnicodeError)

    def matches(self, text: str) -> bool:
        """Whether the pattern occurs in the text."""
        simple = self.simple
        is_short = simple and (simple.literal is not None or len(text) <= simple.longest)
        if simple and is_short and (text.isascii() or not simple.needs_ascii):
            return simple.search(text) is not None
        try:
            return self._code.search(text.encode(), 0) is not None
        except self._failures as error:
            raise _failed(error) from None

    def find_all(self, text: str, at_end: bool = False) -> Iterator[tuple[int, list[str | None]]]:
        """For each match, its place in characters, and its text followed by its captures.

        Matches do not overlap. Only `at_end` seeks one at the end of a text that is not empty.
        """
        start = counted = place = 0
        try:
            data = text.encode()
            while match := self._code.search(data, start):
                spans = self._code.spans(match, data)
                first, start = spans[0]
                place, counted = place + len(data[counted:first].decode()), first
                yield place, [None if a < 0 else data[a:b].decode() for a, b in spans]
                if first == start:
                    start += len(text[place : place + 1].encode()) or 1
                if start >= len(data) + at_end:
                    return
        except self._failures as error:
            raise _failed(error) from None


compile_pattern = lru_cache(maxsize=512)(Pattern)
