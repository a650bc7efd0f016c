"""Values as the JSON text of `$toString`, and such text as the values of `$toObject`."""

from __future__ import annotations

import io
import json
import math
from collections.abc import Iterable, Iterator
from typing import Final, NoReturn

from aggpipe.errors import CONVERSION_FAILURE, AggregationError
from aggpipe.values.canonical import check_shape
from aggpipe.values.conversions import convert
from aggpipe.values.dates import to_millis
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.numbers import integer
from aggpipe.values.regex import flag_letters
from aggpipe.values.types import LONG_MAX, LONG_MIN, Value, is_number, type_name

NOT_FINITE: Final = ("NaN", "Infinity", "-Infinity")


def as_text(value: Value) -> str:
    """Any value but null as a string."""
    match type_name(value):
        case "object" | "array":
            check_shape(value)
            return _bounded(_json_pieces(value))
        case "timestamp":
            return f"Timestamp({value.time}, {value.inc})"
        case "regex":
            return f"/{value.pattern}/{flag_letters(value)}"
        case "javascript":
            return str.__str__(value)
        case "javascriptWithScope":
            return f'CodeWScope("{str.__str__(value)}", {as_logged(value.scope)})'
        case "minKey" | "maxKey":
            return type(value).__name__
    return str(convert(value, "string", "auto", 0))


def _bounded(pieces: Iterable[str]) -> str:
    """Stops at the server's limit, since an array may hold one large value many times."""
    text, size = io.StringIO(), 0
    for piece in pieces:
        size += len(piece) if piece.isascii() else len(piece.encode(errors="surrogatepass"))
        if size > MAX_DOCUMENT_BYTES:
            raise AggregationError(CONVERSION_FAILURE, "the text would be over 16 MB")
        text.write(piece)
    return text.getvalue()


def _json_pieces(value: Value) -> Iterator[str]:
    if type(value) is dict:
        yield "{"
        for place, (name, item) in enumerate(value.items()):
            yield f'{"," if place else ""}"{name}":'  # the server does not escape names
            yield from _json_pieces(item)
        yield "}"
    elif type(value) is list:
        yield "["
        for place, item in enumerate(value):
            yield "," if place else ""
            yield from _json_pieces(item)
        yield "]"
    else:
        yield _json_atom(value)


def _json_atom(value: Value) -> str:
    text = "null" if value is None else as_text(value)
    if value is None or type(value) is bool or (is_number(value) and text not in NOT_FINITE):
        return text
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def as_logged(value: Value) -> str:
    """A value as the server spells it in its own messages."""
    match type_name(value):
        case "object":
            fields = ", ".join(f"{name}: {as_logged(item)}" for name, item in value.items())
            return f"{{ {fields} }}" if value else "{}"
        case "array":
            return f"[ {', '.join(map(as_logged, value))} ]" if value else "[]"
        case "string":
            return f'"{value}"'
        case "double":
            return repr(value)
        case "date":
            return f"new Date({to_millis(value)})"
        case "objectId":
            return f"ObjectId('{value}')"
    return "null" if value is None else as_text(value)


def _refuse(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _double(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _refuse(text[:30])


def _whole(text: str) -> Value:
    fits = len(text) <= 20 and LONG_MIN <= int(text) <= LONG_MAX
    return integer(int(text)) if fits else _double(text)


def from_json(text: str, kind: str) -> Value:
    """The "object" or the "array" that plain JSON holds. Raises `ValueError` for any other text."""
    text = text.removeprefix("\ufeff").partition("\0")[0]
    try:
        value = json.loads(text, parse_int=_whole, parse_float=_double, parse_constant=_refuse)
        check_shape(value)
        if "\\u" in text:  # which may be half of a character, or a null byte in a name
            to_bson({"": value})
    except (AggregationError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if type_name(value) != kind:
        raise ValueError("it is other JSON")
    return value
