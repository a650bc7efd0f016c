"""The query operators that compare a value with others, or with a regular expression."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Final

import numpy as np
from bson import MaxKey, MinKey, ObjectId, Regex

from aggpipe.codegen.forms import ID_BYTES, Form, plain_identities
from aggpipe.codegen.guards import (
    BOOL,
    DATE,
    DOCUMENT,
    FLOAT,
    INT,
    INTEGER,
    NAIVE,
    NULLISH,
    NUMBER,
    OBJECT_ID,
    REAL,
    TEXT,
)
from aggpipe.columns.base import Column, Constant, Mask
from aggpipe.columns.combine import nullish
from aggpipe.columns.compare import RELATIONS, compare
from aggpipe.columns.keys import identities
from aggpipe.columns.typed import EXACT_IN_DOUBLE, Numbers, mask_of
from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.expressions.kernels.strings import matching_texts
from aggpipe.expressions.operators.regex import matching_forms
from aggpipe.query.parser import (
    Subject,
    field_operator,
    has_operators,
)
from aggpipe.query.predicates import (
    Comparison,
    Condition,
    Not,
    Predicate,
)
from aggpipe.values.order import BINARY, Order, rank
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.regex import MatchLimitError, compile_pattern, flag_letters
from aggpipe.values.types import (
    MISSING,
    REAL_TYPES,
    Opaque,
    Value,
    is_nullish,
    require_bson,
    wrong_type,
)

_NAN: Final = BINARY.key(float("nan"))


def _nullish(column: Column) -> Mask | None:
    return None if Opaque in column.types else nullish(column)


_SYMBOLS: Final = {"$eq": "==", "$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}


def _comparison_forms(name: str, bound: Value, order: Order) -> Iterator[Form]:
    kind, test = type(bound), f" {_SYMBOLS[name]} {{bound}}"
    if kind in REAL_TYPES and bound == bound:
        yield Form([NUMBER if kind is float else INT | FLOAT | INTEGER], "{0}" + test, bound=bound)
    elif kind is bool or (kind is str and order.is_binary):
        yield Form([BOOL if kind is bool else TEXT], "{0}" + test, bound=bound)
    elif kind is ObjectId:
        yield Form([OBJECT_ID], ID_BYTES + test, bound=bound.binary)
    elif kind is datetime:  # stray microseconds count for nothing
        stray = timedelta(microseconds=999 if name in ("$gt", "$lte") else 0)
        yield Form([DATE if name == "$eq" else NAIVE], "{0}" + test, bound=bound + stray)


def comparison(name: str, bound: Value, order: Order) -> Condition:
    """Only values of the bound's own kind compare with it, unless it is MinKey or MaxKey."""
    relation = RELATIONS[name]
    if bound is None:
        inclusive = relation(0, 0)
        forms = [Form([NULLISH], str(inclusive)), Form([TEXT | REAL | NAIVE | DOCUMENT], "False")]
        return Condition(
            lambda v: inclusive and is_nullish(require_bson(v)),
            _nullish if inclusive else None,
            forms=forms.copy,
        )
    key, any_kind = order.key(bound), (kind := type(bound)) in (MinKey, MaxKey)

    # The types that Python compares with the bound as BSON does.
    is_real = kind in REAL_TYPES and bound == bound
    native = REAL_TYPES if is_real else order.self_identifying & {kind}

    def accepts(value: Value) -> bool:
        if type(value) in native:
            return relation(value, bound)  # type: ignore[no-any-return]
        if not any_kind and rank(value) != key[0]:
            return False
        own = order.key(value)
        return (any_kind or (own == _NAN) == (key == _NAN)) and bool(relation(own, key))

    def kernel(column: Column) -> Mask | None:
        return compare(relation, column, Constant(bound, column.size), order, same_type=True)

    return Condition(
        accepts,
        kernel,
        accepts_arrays=any_kind or kind is list,
        forms=partial(_comparison_forms, name, bound, order),
    )


@field_operator("$eq", "A value is equal to the given one.")
@field_operator("$ne", "A value is never equal to the given one.")
@field_operator("$gt", "A value is greater than the given one.")
@field_operator("$gte", "A value is greater than or equal to the given one.")
@field_operator("$lt", "A value is less than the given one.")
@field_operator("$lte", "A value is less than or equal to the given one.")
def parse_comparison(bound: Value, subject: Subject) -> Predicate:
    name, order = subject.operator, subject.scope.order
    if type(bound) is Regex and name != "$eq":
        raise AggregationError(BAD_VALUE, f"{name} cannot take a regular expression")
    asked, is_native = "$eq" if name == "$ne" else name, type(bound) in order.self_identifying
    test = subject.must(comparison(asked, bound, order), Comparison, asked, is_native)
    return Not(test) if name == "$ne" else test


def regex_test(source: str, options: str) -> Callable[[Value], bool]:
    if "\0" in source:
        raise AggregationError(BAD_VALUE, "a regular expression may not contain a null byte")
    pattern = compile_pattern(source, options, 51091)

    def accepts(value: Value) -> bool:
        if type(require_bson(value)) is Regex:
            return (value.pattern, flag_letters(value)) == (source, options)
        try:
            return type(value) is str and pattern.matches(value)
        except MatchLimitError:  # in a query, the server takes this for no match
            return False

    return accepts


@field_operator("$regex")
def parse_regex(pattern: Value, subject: Subject) -> Predicate:
    """A string matches a regular expression."""
    options = subject.siblings.get("$options", "")
    if type(options) is not str:
        raise wrong_type(BAD_VALUE, "a string", options, "$options")
    if type(pattern) is Regex:
        if pattern.flags and options:
            code = 51075 if list(subject.siblings).index("$options") else 51074
            raise AggregationError(code, "both $regex and $options give options")
        pattern, options = pattern.pattern, options or flag_letters(pattern)
    if type(pattern) is not str:
        raise wrong_type(BAD_VALUE, "a string or a regex", pattern, "$regex")
    test = regex_test(pattern, options)
    compiled = compile_pattern(pattern, options, 51091)
    kernel = partial(matching_texts, compiled.simple) if compiled.simple else None
    condition = Condition(test, kernel, forms=partial(matching_forms, compiled))
    return subject.must(condition, details=(pattern, options))


@field_operator("$options")
def parse_options(options: Value, subject: Subject) -> None:
    """The options of `$regex`."""
    if "$regex" not in subject.siblings:
        raise AggregationError(BAD_VALUE, "$options needs a $regex")


@field_operator("$nin", "The opposite of `$in`.")
@field_operator("$in")
def parse_in(choices: Value, subject: Subject) -> Predicate:
    """A value is equal to one of those given, or matches one that is a regular expression."""
    if type(choices) is not list:
        raise wrong_type(BAD_VALUE, "an array", choices, "the argument of $in or $nin")
    if any(map(has_operators, choices)):
        raise AggregationError(BAD_VALUE, "$in and $nin take values, not operators")
    order = subject.scope.order
    patterns = [regex_test(c.pattern, flag_letters(c)) for c in choices if type(c) is Regex]
    members = {order.identity(choice) for choice in choices if type(choice) is not Regex}
    if None in members:
        members.add(MISSING)
    numbers = [member for member in members if isinstance(member, int | float)]
    plain = all(abs(n) < EXACT_IN_DOUBLE for n in numbers) and len(numbers) == len(members)

    def accepts(value: Value) -> bool:
        return order.identity(value) in members or any(test(value) for test in patterns)

    def kernel(column: Column) -> Mask:
        typed = column.view(Numbers) if plain and column.is_cached else None
        if typed is None:
            return mask_of(map(members.__contains__, identities(column, order)))
        found = np.isin(typed.data, numbers)
        return found if typed.gaps is None else found & ~typed.gaps

    has_array = any(type(choice) is list for choice in choices)

    def forms() -> Iterator[Form]:
        for form in () if patterns else plain_identities(order):
            yield form.among(members)

    condition = Condition(accepts, None if patterns else kernel, True, has_array, forms)
    test = subject.must(condition, name="$in")
    return Not(test) if subject.operator == "$nin" else test
