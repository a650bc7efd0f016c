"""Regular expression operators."""

from __future__ import annotations

from collections.abc import Iterator

from bson import Regex

from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import ANY, ASCII, IS_GIVEN, TEXT, Guard
from aggpipe.codegen.operands import VARYING
from aggpipe.errors import AggregationError
from aggpipe.expressions.calls import Call
from aggpipe.expressions.declare import Named, function
from aggpipe.expressions.env import Env
from aggpipe.expressions.operators.strings import text
from aggpipe.values.regex import Pattern, compile_pattern, flag_letters
from aggpipe.values.types import Document, Value, is_nullish, wrong_type

_ARGUMENTS = Named(
    {"input": 31022, "regex": 31023}, {"options": None}, not_object=51103, unknown=31024
)
_MATCH_BYTES = 400


def _pattern(subject: Value, regex: Value, options: Value) -> Pattern | None:
    """The compiled pattern, or None if it or the subject is null or missing."""
    if not is_nullish(subject):
        text(subject, 51104, "'input'")
    if not is_nullish(regex) and type(regex) not in (str, Regex):
        raise wrong_type(51105, "a string or a regex", regex, "'regex'")
    letters = "" if is_nullish(options) else text(options, 51106, "'options'")
    if type(regex) is Regex:
        if regex.flags and not is_nullish(options):
            raise AggregationError(51107, "both 'regex' and 'options' give options")
        regex, letters = regex.pattern, letters or flag_letters(regex)
    if not is_nullish(regex) and "\0" in regex:
        raise AggregationError(51109, "'regex' may not contain a null byte")
    if "\0" in letters:
        raise AggregationError(51110, "'options' may not contain a null byte")
    pattern = None if is_nullish(regex) else compile_pattern(regex, letters, 51111)
    return None if is_nullish(subject) else pattern


def matching_forms(pattern: Pattern, *others: Guard) -> Iterator[Form]:
    """Forms for whether a text, the first argument, matches. A simple pattern needs no PCRE."""
    if simple := pattern.simple:
        guard = ASCII if simple.needs_ascii else TEXT
        if simple.literal is not None:
            code = "{0}.startswith({text})" if simple.is_prefix else "{text} in {0}"
            yield Form([guard, *others], code, text=simple.literal)
        else:
            code = "{search}({0}) is not None if len({0}) <= {most} else None"
            code = f"{{required}} in {{0}} and ({code})" if simple.required[1:] else code
            helpers = {"search": simple.search, "most": simple.longest, "required": simple.required}
            yield Form([guard, *others], code, IS_GIVEN, False, **helpers)


def _forms(call: Call) -> Iterator[Form]:
    _, regex, options = call.constants
    is_constant = regex is not VARYING and options is not VARYING
    if is_constant and (pattern := _pattern("", regex, options)):
        yield from matching_forms(pattern, ANY, ANY)
        yield Form([TEXT, ANY, ANY], "{matches}({0})", matches=pattern.matches)


def _report(place: int, groups: list[str | None]) -> Document:
    return {"match": groups[0], "idx": place, "captures": groups[1:]}


@function("$regexMatch", _ARGUMENTS, since=(4, 2), gives_bool=True, inline=_forms)
def regex_match(subject: Value, regex: Value, options: Value) -> bool:
    """Whether a pattern matches."""
    pattern = _pattern(subject, regex, options)
    return pattern is not None and pattern.matches(subject)


@function("$regexFind", _ARGUMENTS, since=(4, 2))
def regex_find(subject: Value, regex: Value, options: Value) -> Document | None:
    """The first match of a pattern, with its position and captures."""
    pattern = _pattern(subject, regex, options)
    match = next(pattern.find_all(subject), None) if pattern else None
    return _report(*match) if match else None


@function("$regexFindAll", _ARGUMENTS, spends=True, since=(4, 2))
def regex_find_all(env: Env, subject: Value, regex: Value, options: Value) -> list[Document]:
    """Every match of a pattern."""
    reports = []
    if pattern := _pattern(subject, regex, options):
        for match in pattern.find_all(subject):
            reports.append(report := _report(*match))
            env.spend(_MATCH_BYTES + sum(len(capture or "") for capture in report["captures"]))
    return reports
