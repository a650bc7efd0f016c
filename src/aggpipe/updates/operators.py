"""The update operators. Each becomes a function from a field's old value to its new one."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Final, TypeAlias

from bson import Regex, Timestamp

from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, TYPE_MISMATCH, AggregationError
from aggpipe.expressions.env import Env
from aggpipe.expressions.operators.sets import distinct_values
from aggpipe.expressions.scope import Scope
from aggpipe.locks import fork_safe_lock
from aggpipe.query.parser import FIELD_OPERATORS, parse_query
from aggpipe.query.predicates import Predicate
from aggpipe.updates.splices import Splices
from aggpipe.values import numbers
from aggpipe.values.dates import from_millis
from aggpipe.values.order import BINARY, Order
from aggpipe.values.paths import sort_value
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    INTEGER_TYPES,
    MISSING,
    Document,
    Value,
    brief,
    describe,
    is_number,
    wrong_type,
)

FEATURE_NOT_ALLOWED: Final = 224
_SMALL: Final = 1 << 16  # ints that add up to less have a sum and a product that are ints too


@dataclass(slots=True)
class Occasion:
    """One application of an update."""

    document: Document  # as it was before
    millis: int  # for `$currentDate`, which unlike `$$NOW` moves on within a command
    splices: Splices
    inserting: bool = False
    position: int | None = None  # of the array element that the query matched
    counts: bool = False  # as a modification, even if the document comes out the same

    def counted(self, value: Value) -> Value:
        """The value, for a change that the server makes without comparing it with the old."""
        self.counts = True
        return value


# `MISSING` stands for a field that is not there, before or after.
Modifier: TypeAlias = Callable[[Value, Occasion], Value]
ChangeParser: TypeAlias = Callable[[Value, Scope], Modifier]

OPERATORS: Final[dict[str, ChangeParser]] = {}


def update_operator(name: str) -> Callable[[ChangeParser], ChangeParser]:
    """Declares an operator by the function that parses its argument for one field."""
    return partial(OPERATORS.setdefault, name)


class _Clock:
    def __init__(self) -> None:
        self._lock, self._last = fork_safe_lock(), Timestamp(0, 0)

    def tick(self) -> Timestamp:
        """A timestamp that is later than every one before it."""
        with self._lock:
            following = Timestamp(self._last.time, self._last.inc + 1)
            self._last = max(Timestamp(int(time.time()), 1), following)
            return self._last


next_timestamp: Final = _Clock().tick


@update_operator("$set")
def parse_set(value: Value, scope: Scope) -> Modifier:
    return lambda old, occasion: value


@update_operator("$setOnInsert")
def parse_set_on_insert(value: Value, scope: Scope) -> Modifier:
    return lambda old, occasion: value if occasion.inserting else old


@update_operator("$unset")
def parse_unset(ignored: Value, scope: Scope) -> Modifier:
    return lambda old, occasion: old if old is MISSING else occasion.counted(MISSING)


@update_operator("$min")
def parse_min(value: Value, scope: Scope) -> Modifier:
    return lambda old, _: value if old is MISSING or scope.order.compare(value, old) < 0 else old


@update_operator("$max")
def parse_max(value: Value, scope: Scope) -> Modifier:
    return lambda old, _: value if old is MISSING or scope.order.compare(value, old) > 0 else old


@update_operator("$currentDate")
def parse_current_date(spec: Value, scope: Scope) -> Modifier:
    if spec == {"$type": "timestamp"}:
        return lambda old, occasion: next_timestamp()
    if type(spec) is not bool and spec != {"$type": "date"}:
        raise wrong_type(BAD_VALUE, "true, or a $type of 'date' or 'timestamp'", spec)
    return lambda old, occasion: occasion.counted(from_millis(occasion.millis))


def _arithmetic(
    combine: Callable[[list[Value]], Value],
    plain: Callable[[int, int], int],
    operand: Value,
    initial: Value,
) -> Modifier:
    def change(old: Value, occasion: Occasion) -> Value:
        if old is MISSING:
            return initial
        if type(old) is type(operand) is int and abs(old) + abs(operand) < _SMALL:
            return plain(old, operand)
        if not is_number(old):
            raise AggregationError(
                TYPE_MISMATCH, f"the field is of non-numeric type: {describe(old)}"
            )
        new = combine([old, operand])
        if type(new) is float and {type(old), type(operand)} <= INTEGER_TYPES:
            raise AggregationError(BAD_VALUE, f"the result for {old} does not fit in 64 bits")
        if type(new) is float and numbers.is_nan(new):
            return occasion.counted(new)
        same = numbers.width_of(new) == numbers.width_of(old) and BINARY.equal(new, old)
        return old if same else new

    return change


def _number(value: Value) -> Value:
    if not is_number(value):
        raise wrong_type(TYPE_MISMATCH, "a number", value, "the argument")
    return value


@update_operator("$inc")
def parse_increment(step: Value, scope: Scope) -> Modifier:
    return _arithmetic(numbers.add, operator.add, _number(step), step)


@update_operator("$mul")
def parse_multiply(factor: Value, scope: Scope) -> Modifier:
    return _arithmetic(
        numbers.multiply, operator.mul, _number(factor), numbers.multiply([factor, 0])
    )


_BITWISE: Final = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


@update_operator("$bit")
def parse_bit(spec: Value, scope: Scope) -> Modifier:
    steps = Options(spec, "$bit", (), _BITWISE, not_object=BAD_VALUE, unknown=BAD_VALUE)
    if not steps or not set(map(type, steps.values())) <= INTEGER_TYPES:
        raise wrong_type(BAD_VALUE, "'and', 'or' or 'xor' with an integer", spec)

    def change(old: Value, occasion: Occasion) -> Value:
        bits = 0 if old is MISSING else old
        if type(bits) not in INTEGER_TYPES:
            raise wrong_type(BAD_VALUE, "an integer", old, "the field")
        for name, mask in steps.items():
            width = max(numbers.width_of(bits), numbers.width_of(mask))
            bits = numbers.integer(_BITWISE[name](bits, mask), width)
        return bits

    return change


def _on_array(
    edit: Callable[[list[Value], Splices], list[Value]],
    creates: bool = False,
    code: int = BAD_VALUE,
) -> Modifier:
    def change(old: Value, occasion: Occasion) -> Value:
        if old is MISSING:
            return edit([], occasion.splices) if creates else MISSING
        if type(old) is not list:
            raise wrong_type(code, "an array", old, "the field")
        return edit(old, occasion.splices)

    return change


@update_operator("$addToSet")
def parse_add_to_set(spec: Value, scope: Scope) -> Modifier:
    values, identity = [spec], scope.order.identity
    if type(spec) is dict and next(iter(spec), None) == "$each":
        if type(values := spec["$each"]) is not list:
            raise wrong_type(TYPE_MISMATCH, "an array", values, "$each")
        Options(spec, "$addToSet", ["$each"], unknown=BAD_VALUE)

    candidates = distinct_values(scope.order, values)

    def edit(array: list[Value], splices: Splices) -> list[Value]:
        is_plain = scope.order.self_identifying.issuperset(map(type, array))
        present = set(array if is_plain else map(identity, array))
        added = [value for key, value in candidates.items() if key not in present]
        return splices.spliced(array, len(array), len(array), added) if added else array

    return _on_array(edit, creates=True)


def _sorter(spec: Value, order: Order) -> Callable[[list[Value]], None]:
    named = type(spec) is dict
    keys = [(tuple(name.split(".")), way) for name, way in spec.items()] if named else [((), spec)]
    if not keys or any("" in path or numbers.as_int(way) not in (1, -1) for path, way in keys):
        raise wrong_type(BAD_VALUE, "1, -1 or an object of fields with 1 or -1", spec, "$sort")

    def sort(array: list[Value]) -> None:
        for path, way in reversed(keys):
            array.sort(
                key=lambda v: order.key(sort_value(v, path)), reverse=numbers.as_int(way) == -1
            )

    return sort


def _whole(options: Options, name: str) -> int | None:
    whole = numbers.as_long(options.get(name))
    if whole is None and name in options:
        raise wrong_type(BAD_VALUE, "a whole number", options[name], name)
    return whole


@update_operator("$push")
def parse_push(spec: Value, scope: Scope) -> Modifier:
    spec = spec if type(spec) is dict and "$each" in spec else {"$each": [spec]}
    options = Options(spec, "$push", ["$each"], ["$slice", "$sort", "$position"], unknown=BAD_VALUE)
    values = options.array("$each", BAD_VALUE)
    keep, position = _whole(options, "$slice"), _whole(options, "$position")
    sort = _sorter(options["$sort"], scope.order) if "$sort" in options else None

    def edit(array: list[Value], splices: Splices) -> list[Value]:
        at = len(array) if position is None else position
        if not sort and (keep is None or abs(keep) >= len(array) + len(values)):
            return splices.spliced(array, at, at, values)
        array = [*array[:at], *values, *array[at:]]
        if sort:
            sort(array)
        return array if keep is None else array[keep:] if keep < 0 else array[:keep]

    push = _on_array(edit, creates=True)
    return (lambda old, on: on.counted(push(old, on))) if values or sort else push


@update_operator("$pop")
def parse_pop(end: Value, scope: Scope) -> Modifier:
    if (side := numbers.as_long(end)) not in (1, -1):
        raise wrong_type(FAILED_TO_PARSE, "1 or -1", end)

    def edit(array: list[Value], splices: Splices) -> list[Value]:
        at = len(array) - 1 if side == 1 else 0
        return splices.spliced(array, at, at + 1, [])

    return _on_array(edit, code=TYPE_MISMATCH)


def clause_names(query: Document) -> Iterator[str]:
    """The fields and top-level operators of a query, those inside `$and`, `$or` and `$nor` too."""
    for name, value in query.items():
        if name in ("$and", "$or", "$nor") and type(value) is list:
            for inner in value:
                yield from clause_names(inner) if type(inner) is dict else ()
        else:
            yield name


def parse_element_query(query: Document, scope: Scope) -> Predicate:
    """A query about one element of an array."""
    for name in clause_names(query):
        if name in ("$expr", "$jsonSchema", "$where", "$text"):
            code = BAD_VALUE if name in ("$where", "$text") else FEATURE_NOT_ALLOWED
            raise AggregationError(code, f"{name} applies to whole documents, not to elements")
    return parse_query(query, replace(scope, in_element=True))


@update_operator("$pull")
def parse_pull(spec: Value, scope: Scope) -> Modifier:
    env = Env()
    if type(spec) is dict and next(iter(spec), "") not in FIELD_OPERATORS:
        test = parse_element_query(spec, scope).value
        return _on_array(
            lambda array, _: [v for v in array if not (type(v) is dict and test(v, env))]
        )
    if type(spec) not in (dict, Regex):
        return parse_pull_all([spec], scope)
    test = parse_element_query({"element": spec}, scope).value
    return _on_array(lambda array, _: [v for v in array if not test({"element": v}, env)])


@update_operator("$pullAll")
def parse_pull_all(values: Value, scope: Scope) -> Modifier:
    if type(values) is not list:
        raise AggregationError(BAD_VALUE, f"takes an array, not {brief(values)}")
    identity = scope.order.identity
    unwanted = set(map(identity, values))
    return _on_array(lambda array, _: [v for v in array if identity(v) not in unwanted])
