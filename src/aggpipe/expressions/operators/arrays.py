"""Array operators, other than the loops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial, reduce
from operator import iadd

from aggpipe.codegen.forms import Form, plain_identities
from aggpipe.codegen.guards import (
    ANY,
    ARRAY,
    DOCUMENT,
    INT,
    IS_GIVEN,
    NATURAL,
    NEGATIVE,
    TEXT,
)
from aggpipe.columns.base import Constant
from aggpipe.errors import AggregationError
from aggpipe.expressions.calls import Call, Traits, spend_on
from aggpipe.expressions.declare import ANY_NUMBER, boolean, function, syntax
from aggpipe.expressions.env import Env
from aggpipe.expressions.kernels import arrays as kernels
from aggpipe.expressions.nodes import ArrayOf, Expression
from aggpipe.expressions.operators.strings import int_argument, search_bounds
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.values.order import Order
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    MISSING,
    Value,
    is_nullish,
    require_bson,
    wrong_type,
)

_INT_BYTES = 40
_LIST_BYTES = 72


def array(value: Value, code: int, what: str = "") -> list[Value]:
    """The value, which must be an array."""
    if type(value) is not list:
        raise wrong_type(code, "an array", value, what)
    return value


def all_arrays(values: Iterable[Value], code: int, what: str) -> bool:
    """False at the first value that is null or missing. Those before it must be arrays."""
    for value in values:
        if is_nullish(value):
            return False
        array(value, code, what)
    return True


def _joining(call: Call) -> Iterator[Form]:
    count = len(call.arguments)
    parts = ", ".join(f"*{{{n}}}" for n in range(count))
    yield Form([ARRAY & "len({0}) < 256"] * count, f"[{parts}]", passes_on=True)


def _holds(needle: Value, elements: list[Value]) -> bool | None:
    """Whether a string or an int is among elements of its own type; None at any other."""
    kind = type(needle)
    for element in elements:
        if type(element) is not kind or (kind is int and element.bit_length() > 63):
            return None
    return needle in elements


def _membership(call: Call) -> Iterator[Form]:
    if type(haystack := call.constants[1]) is list:
        members = set(map(call.order.identity, haystack))
        for form in plain_identities(call.order):
            yield form.among(members, ANY)
    else:
        plain = TEXT | INT if call.order.is_binary else INT
        yield Form([plain, ARRAY], "{holds}({0}, {1})", IS_GIVEN, holds=_holds)


@boolean("$isArray", 1, inline=[Form([ARRAY], "True"), Form([DOCUMENT], "False")])
def is_array(value: Value) -> bool:
    """Whether a value is an array."""
    return type(require_bson(value)) is list


@function(
    "$size",
    1,
    gives_plain=True,
    kernel=kernels.size,
    inline=[Form([ARRAY], "len({0})")],
    inline_gives=int,
)
def size(value: Value) -> int:
    """The number of elements."""
    return len(array(value, 17124))


@function(
    "$arrayElemAt",
    2,
    null_gives_null=True,
    kernel=kernels.element_at,
    gives_missing=True,
    inline=[
        Form([ARRAY, NATURAL], "{0}[{1}] if {1} < len({0}) else MISSING", passes_on=True),
        Form([ARRAY, NEGATIVE], "{0}[{1}] if -{1} <= len({0}) else MISSING", passes_on=True),
    ],
)
def element_at(value: Value, index: Value) -> Value:
    """The element at an index; a negative index counts from the end."""
    elements = array(value, 28689)
    position = int_argument(index, 28690, 28691, "the index")
    return elements[position] if -len(elements) <= position < len(elements) else MISSING


def _declare_end(name: str, index: int) -> None:
    @function(
        name,
        1,
        summary=f"The {name[1:]} element.",
        gives_missing=True,
        null_gives_null=True,
        kernel=lambda column: kernels.element_at(column, Constant(index, column.size)),
        since=(4, 4),
        inline=[Form([ARRAY], f"{{0}}[{index}] if {{0}} else MISSING", passes_on=True)],
    )
    def end(value: Value) -> Value:
        return element_at(value, index)


_declare_end("$first", 0)
_declare_end("$last", -1)


@function(
    "$reverseArray", 1, null_gives_null=True, inline=[Form([ARRAY], "{0}[::-1]", passes_on=True)]
)
def reverse(value: Value) -> list[Value]:
    """The elements in reverse order."""
    return array(value, 34435)[::-1]


@function(
    "$concatArrays", ANY_NUMBER, stops_at_null=True, spends=True, associative=list, inline=_joining
)
def concat_arrays(env: Env, *parts: Value) -> list[Value] | None:
    """Joins arrays."""
    length = 0
    for part in parts:
        if is_nullish(part):
            return None
        length += len(array(part, 28664))
    spend_on(env, length)
    return reduce(iadd, parts, [])


@function("$in", 2, collated=True, kernel=kernels.is_in, gives_bool=True, inline=_membership)
def is_in(order: Order, needle: Value, haystack: Value) -> bool:
    """Whether a value is an element of an array."""
    elements = array(haystack, 40081, "the second argument")
    return order.identity(needle) in list(map(order.identity, elements))


@function("$indexOfArray", range(2, 5), collated=True)
def index_of(order: Order, haystack: Value, needle: Value, *bounds: Value) -> int | None:
    """Where a value first occurs in an array, or -1."""
    if is_nullish(haystack):
        return None
    elements, wanted = array(haystack, 40090), order.identity(needle)
    positions = range(*search_bounds(bounds, len(elements)))
    return next((at for at in positions if order.identity(elements[at]) == wanted), -1)


@function(
    "$slice",
    range(2, 4),
    inline=[
        Form([ARRAY, INT], "{0}[{1}:] if {1} < 0 else {0}[:{1}]", passes_on=True),
        Form([ARRAY, NATURAL, NATURAL & "{0}"], "{0}[{1} : {1} + {2}]", passes_on=True),
    ],
)
def slice_(value: Value, second: Value, *third: Value) -> list[Value] | None:
    """The first or last elements, or some from a position."""
    if is_nullish(value) or is_nullish(second):
        return None
    elements = array(value, 28724)
    position = int_argument(second, 28725, 28726, "the second argument")
    if not third:
        return elements[position:] if position < 0 else elements[:position]
    if is_nullish(third[0]):
        return None
    count = int_argument(third[0], 28727, 28728, "the third argument")
    if count <= 0:
        raise wrong_type(28729, "positive", third[0], "the third argument")
    start = max(0, len(elements) + position) if position < 0 else position
    return elements[start : start + count]


@function("$range", range(2, 4), spends=True)
def range_(env: Env, start: Value, end: Value, step: Value = 1) -> list[int]:
    """The ints from a start up to an end."""
    first = int_argument(start, 34443, 34444, "the start")
    last = int_argument(end, 34445, 34446, "the end")
    if not (stride := int_argument(step, 34447, 34448, "the step")):
        raise AggregationError(34449, "the step may not be zero")
    spend_on(env, len(range(first, last, stride)), _INT_BYTES)
    return list(range(first, last, stride))


def _zip(longest: bool, env: Env, inputs: list[Value], defaults: list[Value]) -> Value:
    if not all_arrays(inputs, 34468, "each input"):
        return None
    length = (max if longest else min)(map(len, inputs))
    spend_on(env, length, _LIST_BYTES + 8 * len(inputs))
    fillers = defaults or [None] * len(inputs)
    padded = [value + [filler] * (length - len(value)) for value, filler in zip(inputs, fillers)]
    return list(map(list, zip(*padded)))


@syntax("$zip")
def parse_zip(spec: Value, scope: Scope) -> Expression:
    """Transposes arrays."""
    names = ["inputs", "defaults", "useLongestLength"]
    options = Options(spec, "$zip", (), names, not_object=34460, unknown=34464)
    inputs, defaults = options.array("inputs", 34461), options.array("defaults", 34462)
    longest = options.flag("useLongestLength", code=34463)
    if not inputs:
        raise AggregationError(34465, "needs at least one input")
    if defaults and not longest:
        raise AggregationError(34466, "'defaults' needs useLongestLength: true")
    if defaults and len(defaults) != len(inputs):
        raise AggregationError(34467, "'defaults' must be as long as 'inputs'")
    arguments = [
        ArrayOf([parse_expression(s, scope) for s in specs]) for specs in (inputs, defaults)
    ]
    return Call("$zip", partial(_zip, longest), Traits(spends=True), arguments, scope.order)
