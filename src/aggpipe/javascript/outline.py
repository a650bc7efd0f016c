"""Looks over mongosh text for what evaluating it would lose, and writes that into the text.

JavaScript drops a repeated key, moves integer keys to the front, rounds long integers, and takes
a `[` or `{` that starts a line for an index or a block. Every line keeps its number.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.values.types import LONG_MAX, LONG_MIN

# What is never closed runs to the end, so that nothing is scanned twice.
_TOKEN: Final = re.compile(
    r"""(?P<gap>(?:\s|//.*|/\*(?s:.*?)(?:\*/|\Z))++)
    | (?P<word>[\w$]+(?:(?<=\d)\.\w*)?|\.\d\w*)
    | (?P<quoted>"(?:[^"\\\n]|\\[\s\S])*+"?|'(?:[^'\\\n]|\\[\s\S])*+'?|`(?:[^`\\]|\\[\s\S])*+`?)
    | (?P<mark>.)""",
    re.VERBOSE,
)
# A regex or a negative number. After a value, their first character is an operator.
_OPERAND: Final = re.compile(
    r"(?P<operand>/(?![/*])(?:[^/\\\[\n]|\\.|\[(?:[^]\\\n]|\\.)*+]?)*+/?|-\d++(?![\w.]))"
)
_LONG_DIGITS: Final = re.compile(r"-?[1-9][0-9]{15,18}")
_DECLARING: Final = ("const", "let", "var")
_BEFORE_A_VALUE: Final = frozenset({*_DECLARING, "return", "typeof", "case", "in", "of", "else"})
_OPENING, _CLOSING = frozenset("([{"), frozenset(")]}")
_USE: Final = re.compile(r"(use|show) +[\w-]+;?[ \t]*(//.*)?\r?$", re.MULTILINE)
_LARGEST_EXACT: Final = 2**53 - 1


class _Token(NamedTuple):
    text: str
    start: int
    ends_value: bool = False
    starts_line: bool = False

    @property
    def end(self) -> int:
        return self.start + len(self.text)


_NOTHING: Final = _Token("", 0)


def _tokens(text: str) -> Iterator[_Token]:
    position, last, starts_line = 0, _NOTHING, True
    while position < len(text):
        operand = None if last.ends_value else _OPERAND.match(text, position)
        match = operand or _TOKEN.match(text, position)
        assert match
        found, position = match[0], match.end()
        if match.lastgroup == "gap":
            starts_line = "\n" in found
            continue
        is_value = match.lastgroup != "mark" and found not in _BEFORE_A_VALUE
        yield (last := _Token(found, match.start(), is_value or found in _CLOSING, starts_line))
        starts_line = False


def _is_inexact_long(number: int) -> bool:
    return abs(number) > _LARGEST_EXACT and LONG_MIN <= number <= LONG_MAX


@dataclass
class _Bracket:
    token: _Token
    verbatim: bool  # it is in a function, whose text may go to a server
    keys: dict[str, str] = field(default_factory=dict)  # each with a literal for it
    awaits_body: bool = False


class Outline:
    """`script` is the text to evaluate. It uses `$aggpipe` of `shell.js`."""

    def __init__(self, text: str) -> None:
        """Refuses a repeated key, and stages that JavaScript would evaluate and drop."""
        self._text = text
        self._edits: list[tuple[int, int, str]] = []
        self._open = [_Bracket(_NOTHING, verbatim=False)]
        self._declared = ""  # the last variable
        self._declaring = False  # in the latest statement
        self._literal: _Token | None = None  # opens a statement that is only an array or objects
        self.is_bare = False  # it ends in objects, which the script puts in an array
        tokens = [_NOTHING, *_tokens(text), _NOTHING, _NOTHING]
        for around in zip(tokens, tokens[1:], tokens[2:], tokens[3:]):
            if len(self._open) == 1 and not self.is_bare:
                self._at_top(*around)
            self._anywhere(*around[:3])
        if self.is_bare:
            last = tokens[-3]
            self._edits.append((last.start if last.text == ";" else last.end, last.end, "]"))

    @property
    def script(self) -> str:
        pieces, position = list[str](), 0
        for start, end, replacement in sorted(self._edits):
            pieces += self._text[position:start], replacement
            position = end
        pieces.append(self._text[position:])
        if self._declaring:  # or an earlier statement would give the value
            pieces.append(f"\n;{self._declared}")
        elif self._declared:
            pieces.append(f"\n;const $aggpipe$last = $aggpipe.declared({self._declared})")
        return "".join(pieces)

    @property
    def literal_line(self) -> int | None:
        """Where the last statement starts, if it is only an array or objects."""
        return self._line(self._literal) if self._literal else None

    def _line(self, token: _Token) -> int:
        return self._text.count("\n", 0, token.start) + 1

    def _insert(self, position: int, text: str) -> None:
        self._edits.append((position, position, text))

    def _at_top(self, before: _Token, token: _Token, after: _Token, next_after: _Token) -> None:
        text = token.text
        if text == ";" or text in _CLOSING:
            return
        if self._literal and text not in (".", "="):
            raise stray_stages(self._line(token))
        self._literal = None
        may_start = token.ends_value or text in _OPENING or text in _DECLARING
        if before.text in ("", ";") or (before.ends_value and token.starts_line and may_start):
            self._start_statement(before, token, next_after)
        elif before.text in _DECLARING or (self._declaring and before.text == ","):
            if after.text == "=":
                self._declared = text
        elif before.text == "," and text in _OPENING:
            raise stray_stages(self._line(token))

    def _start_statement(self, before: _Token, token: _Token, next_after: _Token) -> None:
        self._declaring = token.text in _DECLARING
        if token.text == "[":
            self._insert(token.start, ";")
            self._literal = token
        elif token.text == "{" and (not before.text or next_after.text == ":"):
            self._insert(token.start, ";[")
            self.is_bare, self._literal = True, token
        elif token.starts_line and _USE.match(self._text, token.start):
            self._insert(token.start, ";//")

    def _anywhere(self, before: _Token, token: _Token, after: _Token) -> None:
        inner, text = self._open[-1], token.text
        if text in _OPENING:
            self._open.append(_Bracket(token, inner.verbatim or inner.awaits_body))
            inner.awaits_body &= text != "{"
        elif text in _CLOSING:
            if len(self._open) > 1:
                self._close(self._open.pop())
        elif inner.verbatim:
            return
        elif after.text == ":" and before.text in ("{", ",") and inner.token.text == "{":
            self._add_key(inner, token)
        elif text == "await" and before.text != "." and after.ends_value:  # as Node.js needs
            self._edits.append((token.start, token.end, ""))
        elif text == "function":
            inner.awaits_body = True
        elif _LONG_DIGITS.fullmatch(text) and _is_inexact_long(int(text)):
            self._edits.append((token.start, token.end, f'NumberLong("{text}")'))

    def _add_key(self, holder: _Bracket, token: _Token) -> None:
        name = token.text[1:-1] if token.text[0] in "'\"" else token.text
        if name in holder.keys:
            raise repeated_key(name, self._line(token))
        holder.keys[name] = token.text if name != token.text else f'"{name}"'

    def _close(self, bracket: _Bracket) -> None:
        if len(bracket.keys) > 1 and any(map(str.isdecimal, bracket.keys)):
            names = ",".join(bracket.keys.values())
            self._insert(bracket.token.end, f"[$aggpipe.order]: [{names}],")


def stray_stages(line: int) -> AggregationError:
    """The error for text that goes on after its pipeline."""
    reason = f"line {line}: this is outside the pipeline's brackets; a part would be lost"
    return AggregationError(FAILED_TO_PARSE, reason)


def repeated_key(name: str, line: int | None = None) -> AggregationError:
    """The error for an object that names a key twice."""
    reason = f"an object has the key {name!r} twice, so one of the two would be lost"
    return AggregationError(FAILED_TO_PARSE, f"line {line}: {reason}" if line else reason)
