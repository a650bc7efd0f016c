"""Finds the value or the queries in text: JSON, mongosh's syntax or Python, perhaps in Markdown."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Final

from aggpipe.errors import FAILED_TO_PARSE, TYPE_MISMATCH, AggregationError
from aggpipe.plan.queries import METHODS, MODIFIERS, ScriptQuery, not_a_query
from aggpipe.values.canonical import canonical, too_deep
from aggpipe.values.extended_json import converted_spec
from aggpipe.values.types import Document, Value, wrong_type

MAX_CHARACTERS: Final = 32 << 20

_FENCE: Final = re.compile(r"[ \t]*(`{3,}+|~{3,}+)[ \t]*+([\w+-]*+)[^`]*")
_CODE: Final = re.compile(
    r"|js\w*|javascript|node\w*|ts|typescript|mongo\w*|bson|ejson|py\w*|sh\w*"
)
_INLINE: Final = re.compile(r"\s*(`+)([\[{d][^`]*)\1\s*")
_PATH: Final = re.compile(r"[^\[{(\n]*\.(json|js|mongodb|py|md|txt)\s*", re.IGNORECASE)


def _from_json(text: str) -> Value:
    def document(pairs: list[tuple[str, Value]]) -> Document:
        if len(fields := dict(pairs)) < len(pairs):
            from aggpipe.javascript.outline import Outline, repeated_key

            Outline(text)  # which knows the line, unless the two are spelt differently
            raise repeated_key(Counter(name for name, _ in pairs).most_common(1)[0][0])
        return fields

    return json.loads(text, object_pairs_hook=document)


def _from_code(text: str, not_json: ValueError) -> tuple[list[ScriptQuery], Value]:
    """Text that is both is read as mongosh would read it, if the `js` extra is there for that."""
    from aggpipe.javascript.shell import evaluate
    from aggpipe.plan.python_text import evaluate_python, is_only_python, parse_python

    if (tree := parse_python(text)) and is_only_python(tree):
        return evaluate_python(tree)
    feature = f"text that is not JSON ({not_json}) or Python"
    try:
        calls, value = evaluate(text, feature, list(METHODS), MODIFIERS, not_a_query)
        return [ScriptQuery(*call) for call in calls], value
    except AggregationError as error:
        if tree and (isinstance(error, ImportError) or "SyntaxError" in error.reason):
            with suppress(AggregationError):
                return evaluate_python(tree)
        raise


def _read(text: str) -> tuple[list[ScriptQuery], Value]:
    """The queries of some code, or if it has none its value. Both are in canonical form."""
    try:
        try:
            queries, value = list[ScriptQuery](), _from_json(text)
        except ValueError as error:
            queries, value = _from_code(text, error)
    except RecursionError:
        raise too_deep() from None
    for query in queries:
        parts = canonical(converted_spec([query.arguments, query.keywords, query.modifiers]))
        query.arguments, query.keywords, query.modifiers = parts
    return queries, canonical(converted_spec(value))


def _fenced(text: str) -> Iterator[tuple[int, str]]:
    """The code in each fence of Markdown, with the number of its first line."""
    opening, first, lines = None, 0, list[str]()
    for number, line in enumerate([*text.split("\n"), None], 1):
        fence = None if line is None else _FENCE.fullmatch(line)
        if opening is None:
            opening, first, lines = fence, number + 1, []
        elif line is None or (fence and fence[1].startswith(opening[1]) and not fence[2]):
            yield from [(first, "\n".join(lines))] if _CODE.fullmatch(opening[2].lower()) else []
            opening = None
        else:
            lines.append(line)


def _blocks(text: str) -> list[tuple[int, str]]:
    """The pieces of code in a text. Empty lines go before each, so that errors name its lines."""
    if len(text) > MAX_CHARACTERS:
        raise AggregationError(10334, f"the text is longer than {MAX_CHARACTERS >> 20} MB")
    text = text.removeprefix("\ufeff")
    if inline := _INLINE.fullmatch(text):
        return [(1, inline[2])]
    found = list(_fenced(text)) if "```" in text or "~~~" in text else []
    if sum(first for first, _ in found) > MAX_CHARACTERS:
        raise AggregationError(10334, "the text has too many blocks of code")
    return [(first, "\n" * (first - 1) + code) for first, code in found] or [(1, text)]


def read_value_text(text: str) -> Value:
    """Any one value, such as a query, in canonical form."""
    (_, code), *others = _blocks(text)
    queries, value = _read(code)
    if queries or others:
        found = f"{queries[0].method}()" if queries else "several blocks of code"
        raise AggregationError(FAILED_TO_PARSE, f"expected a value, but found {found}")
    return value


def refuse_path(path: str | os.PathLike[str]) -> AggregationError:
    """The error for a file's name in the place of a pipeline."""
    name = os.fsdecode(path).strip()
    if _PATH.fullmatch(suffix := os.path.splitext(name)[1]) or not suffix:
        remedy = f"pass the file's text, as in pathlib.Path({name!r}).read_text()"
    else:
        remedy = "the source comes first, and the pipeline second"
    return AggregationError(TYPE_MISMATCH, f"the pipeline {name!r} is a path; {remedy}")


def queries_in(text: str) -> list[ScriptQuery]:
    """At least one. Among several blocks of Markdown, those with no stage or query are skipped."""
    if "://" not in text and (_PATH.fullmatch(text) or (len(text) < 4096 and os.path.exists(text))):
        raise refuse_path(text)
    blocks, found = _blocks(text), list[ScriptQuery]()
    wanted = re.compile(rf"\$(?!oid|date|number)[a-z]|\.({'|'.join(METHODS)}|find_one|count_\w+)\(")
    for line, code in [block for block in blocks if wanted.search(block[1])] or blocks[:1]:
        queries, value = _read(code)
        if not queries and type(value) not in (list, dict):
            raise wrong_type(TYPE_MISMATCH, "an array of stages", value, "a pipeline")
        found += queries or [ScriptQuery(None, "aggregate", [value], line)]
    return found
