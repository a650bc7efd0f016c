"""String operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import AnyStr, Final

from bson import Code, Decimal128, Timestamp

from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import ASCII, IS_SHORT, NATURAL, NEGATIVE, TEXT
from aggpipe.errors import AggregationError
from aggpipe.expressions.calls import Call, spend_on
from aggpipe.expressions.declare import ANY_NUMBER, Named, function
from aggpipe.expressions.env import Env
from aggpipe.expressions.kernels import strings as kernels
from aggpipe.expressions.operators.arithmetic import number
from aggpipe.values.dates import SECOND, to_millis
from aggpipe.values.dates.formatting import format_date
from aggpipe.values.numbers import as_int, coerce_long, to_python
from aggpipe.values.types import (
    BINARY_TYPES,
    INTEGER_TYPES,
    Value,
    binary_parts,
    is_date,
    is_nullish,
    is_number,
    wrong_type,
)

_WHITESPACE: Final = "\0 \t\n\v\f\r\xa0\u1680" + "".join(map(chr, range(0x2000, 0x200B)))
SHORT_TEXT: Final = TEXT & "len({0}) < 256"  # what is made of these needs no accounting
SOME_TEXT: Final = TEXT & "{0}"


def _concatenation(call: Call) -> Iterator[Form]:
    parts = "".join(f"{{{{{{{n}}}}}}}" for n in range(len(call.arguments)))
    yield Form([TEXT] * len(call.arguments), f'f"{parts}"', IS_SHORT)


def text(value: Value, code: int, what: str = "") -> str:
    """The value, which must be a string."""
    if type(value) is not str:
        raise wrong_type(code, "a string", value, what)
    return value


def utf8(value: str) -> bytes:
    return value.encode("utf-8", "surrogatepass")


def _as_text(value: Value) -> str:
    """The loose conversion of the older string operators, which is not that of `$toString`."""
    kind = type(value)
    if kind is str or kind is Decimal128 or (kind is Code and value.scope is None):
        return str(value)
    if is_nullish(value):
        return ""
    if kind in INTEGER_TYPES or kind is float:
        return f"{value:g}" if kind is float else str(int(value))
    if is_date(value):
        return format_date(to_millis(value))
    if kind is Timestamp:
        month, day, time = format_date(value.time * SECOND, "%b %d %H:%M:%S").split()
        return f"{month} {int(day):2} {time}:{value.inc}"
    raise wrong_type(16007, "a string", value)


@function(
    "$concat",
    ANY_NUMBER,
    stops_at_null=True,
    spends=True,
    kernel=kernels.concat,
    associative=str,
    inline=_concatenation,
    inline_gives=str,
)
def concat(env: Env, *parts: Value) -> str | None:
    """Joins strings."""
    length = 0
    for part in parts:
        if type(part) is not str and is_nullish(part):
            return None
        length += len(text(part, 16702))
    spend_on(env, length, 1)
    return "".join(parts)


def _declare_case(name: str, method: Callable[[str], str], in_ascii: Callable[..., bytes]) -> None:
    case, kernel = method.__name__, kernels.change_case(method)
    summary, form = f"Makes ASCII letters {case} case.", Form([ASCII], f"{{0}}.{case}()")

    @function(name, 1, summary=summary, kernel=kernel, inline=[form], inline_gives=str)
    def change(value: Value) -> str:
        return in_ascii(utf8(_as_text(value))).decode("utf-8", "surrogatepass")


# The server changes the case of ASCII letters only, as the methods of `bytes` do.
_declare_case("$toUpper", str.upper, bytes.upper)
_declare_case("$toLower", str.lower, bytes.lower)


@function(
    "$strcasecmp",
    2,
    inline=[Form([ASCII, ASCII], "((t := {0}.upper()) > (u := {1}.upper())) - (t < u)")],
)
def strcasecmp(left: Value, right: Value) -> int:
    """Compares strings, ignoring the case of ASCII letters."""
    ours, theirs = utf8(_as_text(left)).upper(), utf8(_as_text(right)).upper()
    return (ours > theirs) - (ours < theirs)


@function("$strLenBytes", 1, inline=[Form([ASCII], "len({0})")])
def length_in_bytes(value: Value) -> int:
    """The length of a string in UTF-8 bytes."""
    return len(utf8(text(value, 34473)))


@function(
    "$strLenCP", 1, gives_plain=True, kernel=kernels.length, inline=[Form([TEXT], "len({0})")]
)
def length_in_code_points(value: Value) -> int:
    """The length of a string in code points."""
    return len(text(value, 34471))


@function("$binarySize", 1, null_gives_null=True, since=(4, 4))
def binary_size(value: Value) -> int:
    """The size of a string or of binary data in bytes."""
    return len(binary_parts(value)[0] if type(value) in BINARY_TYPES else utf8(text(value, 51276)))


_BY_BYTES: Final = [
    Form([ASCII, NATURAL, NATURAL], "{0}[{1} : {1} + {2}]"),
    Form([ASCII, NATURAL, NEGATIVE], "{0}[{1}:]"),
]


@function("$substr", 3, summary="The same as `$substrBytes`.", inline=_BY_BYTES)
@function("$substrBytes", 3, inline=_BY_BYTES)
def substring_by_bytes(value: Value, start: Value, length: Value) -> str:
    """Part of a string, by UTF-8 bytes."""
    data = utf8(_as_text(value))
    number(start, 16034, "the start")
    number(length, 16035, "the length")
    first = coerce_long(start)
    if first < 0:
        raise wrong_type(50752, "zero or more", start, "the start")
    count = coerce_long(length)
    end = len(data) if count < 0 else first + count
    for position, code in (first, 28656), (end, 28657):
        if position < len(data) and data[position] & 0xC0 == 0x80:
            raise AggregationError(code, f"byte {position} is in the middle of a character")
    return data[first:end].decode("utf-8", "surrogatepass")


def int_argument(value: Value, not_number: int, not_int: int, what: str) -> int:
    """The value, which must be a whole number that fits in 32 bits."""
    whole = as_int(value)
    if whole is None:
        code = not_int if is_number(value) else not_number
        raise wrong_type(code, "a whole number that fits in 32 bits", value, what)
    return whole


@function("$substrCP", 3, inline=[Form([TEXT, NATURAL, NATURAL], "{0}[{1} : {1} + {2}]")])
def substring_by_code_points(value: Value, start: Value, length: Value) -> str:
    """Part of a string, by code points."""
    whole = _as_text(value)
    first = int_argument(start, 34450, 34451, "the start")
    count = int_argument(length, 34452, 34453, "the length")
    if count < 0:
        raise wrong_type(34454, "zero or more", length, "the length")
    if first < 0:
        raise wrong_type(34455, "zero or more", start, "the start")
    return whole[first : first + count]


def _declare_trim(name: str, strip: Callable[[str, str], str], where: str) -> None:
    arguments = Named({"input": 50695}, {"chars": _WHITESPACE}, not_object=50696, unknown=50694)
    summary = f"Removes white space, or given characters, from {where} of a string."

    @function(
        name,
        arguments,
        stops_at_null=True,
        summary=summary,
        since=(4, 0),
        inline=[Form([TEXT, TEXT], f"{{0}}.{strip.__name__}({{1}})")],
    )
    def trim(value: Value, chars: Value) -> str | None:
        if is_nullish(value):
            return None
        whole = text(value, 50699, "'input'")
        return None if is_nullish(chars) else strip(whole, text(chars, 50700, "'chars'"))


_declare_trim("$trim", str.strip, "both ends")
_declare_trim("$ltrim", str.lstrip, "the start")
_declare_trim("$rtrim", str.rstrip, "the end")


def search_bounds(bounds: tuple[Value, ...], length: int) -> tuple[int, int]:
    """The optional start and end of an `$indexOf` operator."""
    found = [0, length]
    for position, (bound, what) in enumerate(zip(bounds, ("the start", "the end"))):
        found[position] = int_argument(bound, 40096, 40096, what)
        if to_python(bound) < 0:
            raise wrong_type(40097, "zero or more", bound, what)
    return found[0], min(found[1], length)


def _find(whole: AnyStr, part: AnyStr, bounds: tuple[Value, ...]) -> int:
    return whole.find(part, *search_bounds(bounds, len(whole)))


@function(
    "$indexOfBytes", range(2, 5), stops_at_null=True, inline=[Form([ASCII, ASCII], "{0}.find({1})")]
)
def index_by_bytes(value: Value, part: Value, *bounds: Value) -> int | None:
    """Where a substring first occurs, in UTF-8 bytes, or -1."""
    if is_nullish(value):
        return None
    return _find(utf8(text(value, 40091)), utf8(text(part, 40092, "the substring")), bounds)


@function(
    "$indexOfCP", range(2, 5), stops_at_null=True, inline=[Form([TEXT, SOME_TEXT], "{0}.find({1})")]
)
def index_by_code_points(value: Value, part: Value, *bounds: Value) -> int | None:
    """Where a substring first occurs, in code points, or -1."""
    if is_nullish(value):
        return None
    found = _find(text(value, 40093), text(part, 40094, "the substring"), bounds)
    # Unlike in bytes, the server finds an empty string only before a character.
    return -1 if value and not part and found >= search_bounds(bounds, len(value))[1] else found
