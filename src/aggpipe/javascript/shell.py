"""Evaluates text in mongosh's syntax. `shell.js` is the other side."""

from __future__ import annotations

import json
from typing import Final

from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.javascript.exchange import untagged
from aggpipe.javascript.outline import Outline, stray_stages
from aggpipe.javascript.sandbox import Sandbox
from aggpipe.javascript.script import Limits
from aggpipe.values.types import Document, Value

_FILES: Final = ("types.js", "exchange.js", "library.js", "utc.js", "shell.js")
_LIMITS: Final = Limits(seconds=5)


def _read_object(fields: Document) -> Value:
    value = untagged(fields)
    return {name[1:]: item for name, item in fields.items()} if value is fields else value


def evaluate(text: str, feature: str) -> tuple[list[Value] | None, Value]:
    """The collection and arguments of the text's call of `aggregate`, or None and its last value.

    Several bare objects give a list.
    """
    sandbox, outline = Sandbox(_FILES, _LIMITS, feature), Outline(text)
    try:
        reply = sandbox.ask(json.dumps(outline.script))
    except AggregationError as error:
        most = f"{_LIMITS.seconds:g} s and {_LIMITS.nbytes >> 20} MB"
        raise AggregationError(error.code or 0, f"the text must give its value in {most}") from None
    match json.loads(reply, object_hook=_read_object):
        case [None, None, [value]] if outline.is_bare:
            return None, value
        case [None, [_, _], _] if outline.literal_line:
            raise stray_stages(outline.literal_line)
        case [None, call, value]:
            return call, value
        case [reason, None]:
            raise AggregationError(FAILED_TO_PARSE, reason)
        case [reason, line]:
            last = text.rstrip().count("\n") + 1
            raise AggregationError(FAILED_TO_PARSE, f"line {min(line, last)}: {reason}")
    raise AssertionError(reply)
