"""Regular expressions in the server's dialect, PCRE2."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Final

from bson import Regex

from aggpipe._compat import compile_pcre2
from aggpipe.errors import AggregationError
from aggpipe.values.types import brief

_FLAGS: Final = {"i": re.I, "l": re.L, "m": re.M, "s": re.S, "u": re.U, "x": re.X}

# Unlike newer PCRE2, the server's keeps \p{Lu} and its like strict when case is ignored. The other
# alternatives step over quoted text, escapes and character classes.
_CASED: Final = re.compile(
    r"(\\[pP]\{\^?L[ult]\})|\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*+\]?", re.DOTALL
)


class MatchLimitError(AggregationError):
    """A pattern backtracked too much to finish."""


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
        source = _CASED.sub(lambda found: f"(?-i:{found[1]})" if found[1] else found[0], source)
        try:
            self._compiled = compile_pcre2(source, flags)  # no JIT: its stack is too small
        except (pcre2.LibraryError, UnicodeError) as error:
            reason = f"invalid regular expression {brief(source)}: {error}"
            raise AggregationError(invalid, reason) from None
        self.groups: int = self._compiled.groups
        self._failures = (pcre2.LibraryError, UnicodeError)

    def search(self, text: str, start: int = 0) -> Any:
        """The first match at or after `start`, or None."""
        try:
            return self._compiled.search(text, start)
        except self._failures as error:
            raise MatchLimitError(51156, f"the regular expression failed: {error}") from None

    def find_all(self, text: str) -> Iterator[Any]:
        """Matches that do not overlap. None starts at the end of a text that is not empty."""
        start = 0
        while match := self.search(text, start):
            yield match
            start = match.end() + (match.end() == match.start())
            if start >= len(text):
                return


compile_pattern = lru_cache(maxsize=512)(Pattern)
