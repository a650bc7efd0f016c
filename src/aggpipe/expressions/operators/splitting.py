"""`$split`, `$replaceOne` and `$replaceAll`, at a string or at a regular expression."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Final

from bson import Regex

from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import IS_SHORT, TEXT
from aggpipe.errors import AggregationError
from aggpipe.expressions.calls import Call, Traits, spend_on
from aggpipe.expressions.declare import Named, positional, syntax
from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Expression, Literal
from aggpipe.expressions.operators.strings import SHORT_TEXT, SOME_TEXT, text
from aggpipe.expressions.scope import Scope
from aggpipe.values.regex import compile_pattern, flag_letters
from aggpipe.values.types import Value, is_nullish
from aggpipe.versions import Version, later_form

_PIECE_BYTES: Final = 60
_AT_A_REGEX: Final = later_form((8, 2), "splitting or replacing at a regular expression")
_REPLACE: Final = Named(
    {"input": 51749, "find": 51748, "replacement": 51747}, not_object=51751, unknown=51750
)


def _pieces(whole: str, regex: Regex[str], most: int | None = None) -> Iterator[list[str]]:
    """The text before each match with that match's captures, and lastly the rest."""
    pattern, end = compile_pattern(regex.pattern, flag_letters(regex), 51111), 0
    for start, (match, *captures) in islice(pattern.find_all(whole, at_end=True), most):
        yield [whole[end:start], *(capture or "" for capture in captures)]
        end = start + len(match or "")
    yield [whole[end:]]


def _noting_regex(call: Call, scope: Scope) -> Expression:
    separator = call.arguments[1]
    is_other = isinstance(separator, Literal) and type(separator.constant) is not Regex
    return call if is_other or _AT_A_REGEX.absence(scope.version) else call.needing(_AT_A_REGEX)


def _split(version: Version, env: Env, value: Value, separator: Value) -> list[str]:
    whole = text(value, 40085)
    if type(separator) is Regex:
        _AT_A_REGEX.require(version, 40086)
        parts = []
        for pieces in _pieces(whole, separator):
            env.spend(sum(_PIECE_BYTES + len(piece) for piece in pieces))
            parts += pieces
        return parts
    if not text(separator, 40086, "the separator"):
        raise AggregationError(40087, "the separator may not be empty")
    spend_on(env, whole.count(separator), _PIECE_BYTES)
    return whole.split(separator)


_SPLIT: Final = Traits(
    inline=[Form([SHORT_TEXT, SOME_TEXT], "{0}.split({1})")], null_gives_null=True, spends=True
)


@syntax("$split")
def parse_split(spec: Value, scope: Scope) -> Expression:
    """Splits a string at a separator."""
    body, arguments = partial(_split, scope.version), positional(spec, scope, 2)
    return _noting_regex(Call("$split", body, _SPLIT, arguments, scope.order), scope)


def _replace(version: Version, most: int | None, env: Env, *arguments: Value) -> str | None:
    whole, old, new = arguments
    # These codes changed when regular expressions came.
    codes = (
        (51746, 51745, 51744) if _AT_A_REGEX.absence(version) else (10503904, 10503903, 10503902)
    )
    for argument, code, name in zip(arguments, codes, _REPLACE.required):
        if type(argument) is Regex and name == "find":
            _AT_A_REGEX.require(version, code)
        elif not is_nullish(argument):
            text(argument, code, repr(name))
    if any(map(is_nullish, arguments)):
        return None
    if type(old) is not Regex:
        spend_on(env, len(whole) + (most or whole.count(old)) * len(new), 1)
        return str(whole.replace(old, new, most or -1))
    kept = [pieces[0] for pieces in _pieces(whole, old, most)]
    spend_on(env, len(whole) + len(kept) * len(new), 1)
    return str(new.join(kept))


def _declare_replace(name: str, which: str, most: int | None, form: Form) -> None:
    traits = Traits(inline=[form], spends=True)

    @syntax(name, f"Replaces {which} occurrence of a substring.", since=(4, 4))
    def parse(spec: Value, scope: Scope) -> Expression:
        arguments = _REPLACE.parse(_REPLACE.options(name, spec), scope)
        body = partial(_replace, scope.version, most)
        return _noting_regex(Call(name, body, traits, arguments, scope.order), scope)


_FIRST: Final = Form([SHORT_TEXT, TEXT, SHORT_TEXT], "{0}.replace({1}, {2}, 1)")
_EVERY: Final = Form([SHORT_TEXT, SOME_TEXT, SHORT_TEXT], "{0}.replace({1}, {2})", IS_SHORT)
_declare_replace("$replaceOne", "the first", 1, _FIRST)
_declare_replace("$replaceAll", "every", None, _EVERY)
