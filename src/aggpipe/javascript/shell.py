"""Evaluates text in mongosh's syntax. `shell.js` is the other side."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Final

from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.javascript.exchange import untagged
from aggpipe.javascript.outline import Outline, stray_stages
from aggpipe.javascript.sandbox import Sandbox
from aggpipe.javascript.script import Limits
from aggpipe.values.types import Document, Value

_LIMITS: Final = Limits(seconds=5)
_FOR_PYTHON: Final = {"True": "true", "False": "false", "None": "null", "datetime": "ISODate"}
_REMEDIES: Final = {
    f"ReferenceError: {name} is not defined": f"; write {shell}, or quote every key to write Python"
    for name, shell in _FOR_PYTHON.items()
}


def _read_object(fields: Document) -> Value:
    value = untagged(fields)
    return {name[1:]: item for name, item in fields.items()} if value is fields else value


def evaluate(
    text: str,
    feature: str,
    methods: Sequence[str],
    modifiers: Sequence[str],
    refusal: Callable[[str], str],
) -> tuple[list[Value], Value]:
    """The text's calls of these methods, or if it has none its last value.

    Several bare objects give a list. `refusal` says why another method cannot be called.
    """
    sandbox, outline = Sandbox("shell.js", _LIMITS, feature), Outline(text)
    request = json.dumps({"script": outline.script, "methods": methods, "modifiers": modifiers})
    try:
        reply = sandbox.ask(request)
    except AggregationError as error:
        most = f"{_LIMITS.seconds:g} s and {_LIMITS.nbytes >> 20} MB"
        raise AggregationError(error.code or 0, f"the text must give its value in {most}") from None
    match json.loads(reply, object_hook=_read_object):
        case [None, [], [value]] if outline.is_bare:
            return [], value
        case [None, [_, *_], _] if outline.literal_line:
            raise stray_stages(outline.literal_line)
        case [None, calls, value]:
            return calls, value
        case [reason, line]:
            reason = refusal(reason[1:]) if reason[:1] == "\0" else reason
            reason += _REMEDIES.get(reason, "")
            place = line and f"line {min(line, text.rstrip().count(chr(10)) + 1)}: "
            raise AggregationError(FAILED_TO_PARSE, f"{place or ''}{reason}")
    raise AssertionError(reply)
