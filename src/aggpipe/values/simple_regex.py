"""Finds the patterns that Python's `re`, or no engine at all, matches exactly as PCRE does.

Either is several times quicker on short texts than a call of PCRE.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Final, NamedTuple

_STEPS: Final = 1_000_000  # that a search may take at worst; PCRE gives up only after more
_ESCAPED: Final = r"\\[ -/:-@\[-`{-~]"  # punctuation
_PLAIN: Final = r"[^\\^$.|?*+()\[\]{}\ud800-\udfff]"
_MEMBER: Final = r"(?:[0-9A-Za-z]-[0-9A-Za-z]|[^\\\[\]\-&|~\ud800-\udfff]|" + _ESCAPED + ")"
_ATOM: Final = rf"{_PLAIN}|{_ESCAPED}|\.|\\[dDwWsStn]|\[\^?(?:{_MEMBER}|\\[dws])+-?\]"
_LITERAL: Final = re.compile(rf"(\^?)((?:{_PLAIN}|{_ESCAPED})*)")
_CHARACTER: Final = re.compile(f"{_PLAIN}|{_ESCAPED}")
# Groups are never repeated, so backtracking is at worst a power of the text's length.
_TOKEN: Final = re.compile(
    rf"(?:{_ATOM})(?:(?P<many>[*+]|\{{\d{{1,3}},\d{{0,3}}\}})\??|(?P<one>\?\??)|\{{\d{{1,3}}\}})?"
    r"|(?P<choice>\||\)\?)|\((?:\?:)?|[)^$]|\\b"
)
_FLAGS: Final = {"i": re.IGNORECASE, "s": re.DOTALL, "u": 0}


class SimplePattern(NamedTuple):
    search: Callable[[str], object]
    longest: int  # of the texts that it may be given
    needs_ascii: bool  # the engines fold the case of other letters differently
    literal: str | None = None  # the text that it stands for, if it is only that
    is_prefix: bool = False
    required: str = ""  # some text that every match contains


def simple_pattern(source: str, options: str) -> SimplePattern | None:
    """The pattern must be valid for PCRE."""
    ignores_case = "i" in options
    if (
        len(source) > 1000
        or set(options) - _FLAGS.keys()
        or (ignores_case and not source.isascii())
    ):
        return None
    end, power, choices, runs = 0, 1, 1, [""]
    while end < len(source):
        if (token := _TOKEN.match(source, end)) is None:
            return None
        end, power = token.end(), power + bool(token["many"])
        choices *= 2 if token["one"] or token["choice"] else 1
        if _CHARACTER.fullmatch(token[0]):
            runs[-1] += token[0][-1]
        else:
            runs.append("")
    try:
        search = re.compile(source, re.ASCII + sum(_FLAGS[letter] for letter in {*options})).search
    except re.error:
        return None
    simple = SimplePattern(search, int((_STEPS / choices) ** (1 / power)), ignores_case)
    if not (ignores_case or "|" in source or ")?" in source):
        simple = simple._replace(required=max(runs, key=len))
    if ignores_case or not (literal := _LITERAL.fullmatch(source)):
        return simple
    text = re.sub(r"\\(.)", r"\1", literal[2])
    return simple._replace(literal=text, required=text, is_prefix=bool(literal[1]))
