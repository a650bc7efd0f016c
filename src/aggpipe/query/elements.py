"""The query operators that test whether a value exists, its type, or its remainder."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import (
    ANY,
    BOOL,
    DOCUMENT,
    FLOAT,
    INT,
    NAIVE,
    NATURAL,
    OBJECT_ID,
    TEXT,
    Guard,
)
from aggpipe.columns.combine import nullish
from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, TYPE_MISMATCH, AggregationError, did_you_mean
from aggpipe.query.parser import (
    Subject,
    field_operator,
)
from aggpipe.query.predicates import (
    Condition,
    Not,
    Predicate,
)
from aggpipe.values.numbers import as_int, truncated
from aggpipe.values.types import (
    LONG_MAX,
    LONG_MIN,
    MISSING,
    NAMES_BY_NUMBER,
    NUMBER_NAMES,
    TYPE_NUMBERS,
    Value,
    brief,
    is_number,
    is_true,
    require_bson,
    type_name,
    wrong_type,
)


@field_operator("$exists")
def parse_exists(wanted: Value, subject: Subject) -> Predicate:
    """The field is there, or is not."""
    present = Condition(
        lambda value: value is not MISSING,
        lambda column: ~nullish(column, missing_only=True),
        opens_arrays=False,
        forms=lambda: [Form([ANY], "{0} is not MISSING")],
    )
    return subject.must(present) if is_true(wanted) else Not(subject.must(present))


def type_names(spec: Value) -> frozenset[str]:
    """The types that a name, an alias or a number stands for."""
    if type(spec) is str:
        if spec != "number" and spec not in TYPE_NUMBERS:
            hint = did_you_mean(spec, TYPE_NUMBERS)
            raise AggregationError(BAD_VALUE, f"unknown type {brief(spec)}{hint}")
        return frozenset(NUMBER_NAMES if spec == "number" else [spec])
    if (name := NAMES_BY_NUMBER.get(as_int(spec) or 0)) is None:
        code = BAD_VALUE if is_number(spec) else TYPE_MISMATCH
        raise wrong_type(code, "the name or number of a type", spec)
    return frozenset({name})


_GUARDS_BY_TYPE: Final = {
    "string": TEXT,
    "int": INT,
    "double": FLOAT,
    "date": NAIVE,
    "bool": BOOL,
    "objectId": OBJECT_ID,
    "object": DOCUMENT,
    "null": Guard("{0} is None"),
    "long": Guard("type({0}) is Int64 and {0}.bit_length() < 64"),
}


@field_operator("$type")
def parse_type(spec: Value, subject: Subject) -> Predicate:
    """A value has one of the given types."""
    names = frozenset[str]().union(*map(type_names, spec if type(spec) is list else [spec]))
    if not names:
        raise AggregationError(FAILED_TO_PARSE, "$type needs at least one type")

    def forms() -> Iterator[Form]:
        return (Form([guard], str(name in names)) for name, guard in _GUARDS_BY_TYPE.items())

    has_type = Condition(lambda v: type_name(v) in names, None, True, "array" in names, forms)
    return subject.must(has_type)


def _long_part(value: Value) -> int | None:
    whole = truncated(value) if is_number(require_bson(value)) else None
    return whole if whole is not None and LONG_MIN <= whole <= LONG_MAX else None


@field_operator("$mod")
def parse_mod(spec: Value, subject: Subject) -> Predicate:
    """A number leaves a given remainder."""
    parts = list(map(_long_part, spec)) if type(spec) is list else []
    if len(parts) != 2 or not (divisor := parts[0]) or parts[1] is None:
        raise wrong_type(BAD_VALUE, "a divisor other than 0 and a remainder", spec, "$mod")

    def accepts(value: Value) -> bool:
        whole = _long_part(value)
        return (
            whole is not None and abs(whole) % abs(divisor) * (-1 if whole < 0 else 1) == parts[1]
        )

    form = Form([NATURAL], "{0} % {divisor} == {rest}", divisor=abs(divisor), rest=parts[1])
    return subject.must(Condition(accepts, forms=lambda: [form]))
