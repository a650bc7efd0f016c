"""The comparison, logical, element, evaluation and array operators of queries."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Final

import numpy as np
from bson import Int64, MaxKey, MinKey, ObjectId, Regex

from aggpipe.codegen.forms import ID_BYTES, Form, plain_identities
from aggpipe.codegen.guards import (
    ANY,
    ARRAY,
    BOOL,
    DATE,
    DOCUMENT,
    FLOAT,
    INT,
    INTEGER,
    NAIVE,
    NATURAL,
    NULLISH,
    NUMBER,
    OBJECT_ID,
    REAL,
    TEXT,
    Guard,
)
from aggpipe.codegen.operands import DocumentOperand, Operand
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column, Constant, Mask
from aggpipe.columns.combine import nullish
from aggpipe.columns.compare import RELATIONS, compare
from aggpipe.columns.documents import Record
from aggpipe.columns.keys import identities
from aggpipe.columns.thresholds import MAX_MEAN_LENGTH
from aggpipe.columns.typed import EXACT_IN_DOUBLE, Numbers, mask_of
from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, TYPE_MISMATCH, AggregationError, did_you_mean
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.kernels.strings import matching_texts
from aggpipe.expressions.nodes import Literal
from aggpipe.expressions.operators.regex import matching_forms
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.query.parser import (
    FIELD_OPERATORS,
    TOP_OPERATORS,
    Subject,
    field_operator,
    has_operators,
    parse_operators,
    parse_query,
    queries_of,
    top_operator,
)
from aggpipe.query.predicates import (
    Comparison,
    Condition,
    ExprPredicate,
    Logical,
    Not,
    Predicate,
    all_of,
)
from aggpipe.values.numbers import as_int, as_long, to_float, truncated
from aggpipe.values.order import BINARY, Order, rank
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.regex import MatchLimitError, compile_pattern, flag_letters
from aggpipe.values.types import (
    LONG_MAX,
    LONG_MIN,
    MISSING,
    NAMES_BY_NUMBER,
    TYPE_NUMBERS,
    Opaque,
    Value,
    brief,
    converted,
    is_nullish,
    is_number,
    is_true,
    require_bson,
    type_name,
    wrong_type,
)
from aggpipe.versions import Feature

_NUMBER_NAMES: Final = frozenset({"int", "long", "double", "decimal"})
_REALS: Final = frozenset({int, Int64, float})
_NAN: Final = BINARY.key(float("nan"))
_ELEMENT: Final = ""  # the field name under which $elemMatch tests an element
ITSELF: Final = (_ELEMENT,)


def _never() -> Predicate:
    return ExprPredicate(Literal(False))


def _nullish(column: Column) -> Mask | None:
    return None if Opaque in column.types else nullish(column)


_SYMBOLS: Final = {"$eq": "==", "$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}


def _comparison_forms(name: str, bound: Value, order: Order) -> Iterator[Form]:
    kind, test = type(bound), f" {_SYMBOLS[name]} {{bound}}"
    if kind in (int, Int64, float) and bound == bound:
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
    native = _REALS if kind in _REALS and bound == bound else order.self_identifying & {kind}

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


def _declare_comparison(name: str, meaning: str) -> None:
    @field_operator(name, f"A value {meaning} the given one.")
    def parse(bound: Value, subject: Subject) -> Predicate:
        if type(bound) is Regex and name != "$eq":
            raise AggregationError(BAD_VALUE, f"{name} cannot take a regular expression")
        asked = "$eq" if name == "$ne" else name
        condition = comparison(asked, bound, subject.scope.order)
        test = subject.must(
            condition, Comparison, asked, type(bound) in subject.scope.order.self_identifying
        )
        return Not(test) if name == "$ne" else test


_declare_comparison("$eq", "is equal to")
_declare_comparison("$ne", "is never equal to")
_declare_comparison("$gt", "is greater than")
_declare_comparison("$gte", "is greater than or equal to")
_declare_comparison("$lt", "is less than")
_declare_comparison("$lte", "is less than or equal to")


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
    return subject.must(condition, name="$in")


@field_operator("$nin")
def parse_not_in(choices: Value, subject: Subject) -> Predicate:
    """The opposite of `$in`."""
    test = parse_in(choices, subject)
    assert test is not None
    return Not(test)


def _all_operators(spec: Value, subject: Subject) -> Predicate:
    return all_of([clause for _, clause in parse_operators(spec, subject)])


@field_operator("$not")
def parse_not(spec: Value, subject: Subject) -> Predicate:
    """The opposite of some operators, or of a regular expression."""
    if type(spec) is not Regex and not (type(spec) is dict and spec):
        raise wrong_type(BAD_VALUE, "operators or a regex", spec, "the argument of $not")
    if type(spec) is Regex:
        return Not(_all_operators({"$regex": spec}, subject))
    negated = Not(_all_operators(spec, subject))
    return (
        negated.needing(Feature((4, 0, 7), "$not of $regex"))
        if negated.negated.name == "$regex"
        else negated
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
        return _NUMBER_NAMES if spec == "number" else frozenset({spec})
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


@field_operator("$size")
def parse_size(spec: Value, subject: Subject) -> Predicate:
    """An array has so many elements."""
    if (size := as_int(spec)) is None or size < 0:
        raise wrong_type(BAD_VALUE, "a whole number, zero or more", spec, "$size")
    has_size = Condition(
        lambda v: type(require_bson(v)) is list and len(v) == size,
        opens_arrays=False,
        forms=lambda: [Form([ARRAY], "len({0}) == {size}", size=size)],
    )
    return subject.must(has_size)


@field_operator("$all")
def parse_all(wanted: Value, subject: Subject) -> Predicate:
    """An array holds all the given values, or matches all the given `$elemMatch`."""
    if type(wanted) is not list:
        raise wrong_type(BAD_VALUE, "an array", wanted, "the argument of $all")
    specs = []
    for item in wanted:
        if has_operators(item) and next(iter(item)) == "$elemMatch":
            specs.append({"$elemMatch": item["$elemMatch"]})
        elif has_operators(item) and next(iter(item)) in FIELD_OPERATORS:
            raise AggregationError(BAD_VALUE, "$all takes no operators but $elemMatch")
        else:
            specs.append({"$regex" if type(item) is Regex else "$eq": item})
    if len({"$elemMatch" in spec for spec in specs}) > 1:
        raise AggregationError(BAD_VALUE, "$all takes either values or $elemMatch, not both")
    return all_of([_all_operators(spec, subject) for spec in specs]) if specs else _never()


class ElementTest:
    """Whether an element of an array satisfies the argument of `$elemMatch`."""

    def __init__(self, spec: Value, scope: Scope) -> None:
        if type(spec) is not dict:
            raise wrong_type(BAD_VALUE, "an object", spec, "the argument of $elemMatch")
        first = next(iter(spec), "")
        # It tests either the element itself, or the element's fields.
        self.is_about_itself = has_operators(spec) and first not in (
            *TOP_OPERATORS,
            "$ref",
            "$id",
            "$db",
        )
        if self.is_about_itself:
            self.query = _all_operators(spec, Subject(ITSELF, scope, spec, is_element=True))
        else:
            self.query = parse_query(spec, replace(scope, in_element=True))

    def __call__(self, element: Value) -> bool:
        if self.is_about_itself:
            element = {_ELEMENT: element}
        elif type(element := converted(element)) is list:
            element = {str(position): item for position, item in enumerate(element)}
        return type(element) is dict and self.query.value(element, _NO_ENV)

    def forms(self) -> Iterator[Form]:
        b = Emitter("array")
        element, env = Operand(b.local()), b.bind(_NO_ENV)
        b.line(f"env = {env}")
        with b.block(f"for {element.code(b)} in array:"):
            if self.is_about_itself:
                b.document = DocumentOperand(None, {_ELEMENT: element})
            else:
                b.document = DocumentOperand(element)
                with b.block(f"if type({element.code(b)}) is not dict:"):
                    b.line(f"if {b.bind(self)}({element.settled(b)}): return True")
                    b.line("continue")
            self.query.guard(b, lambda: b.line("return True"))
        b.line("return False")
        yield Form([ARRAY], "{has_match}({0})", has_match=b.build())

    def kernel(self, column: Column) -> Mask | None:
        arrays = column.view(Arrays) if column.types == {list} else None
        if arrays is None or not 0 < arrays.lengths.sum() <= MAX_MEAN_LENGTH * arrays.size:
            return None
        elements = arrays.elements
        if self.is_about_itself:
            elements = Record({_ELEMENT: elements}, elements.size)
        return (
            arrays.any(self.query.mask(Frame(elements, Env())))
            if elements.types == {dict}
            else None
        )


_NO_ENV: Final = Env()  # no condition on an element reads it


@field_operator("$elemMatch")
def parse_element_match(spec: Value, subject: Subject) -> Predicate:
    """One element of an array satisfies all the conditions."""
    test = ElementTest(spec, subject.scope)
    has_match = Condition(
        lambda v: type(require_bson(v)) is list and any(map(test, v)),
        test.kernel,
        opens_arrays=False,
        forms=test.forms,
    )
    return subject.must(has_match, details=test)


@top_operator("$and")
def parse_and(spec: Value, scope: Scope) -> Predicate:
    """All the queries match."""
    return parse_query({"$and": spec}, scope)


@top_operator("$or")
def parse_or(spec: Value, scope: Scope) -> Predicate:
    """Any of the queries matches."""
    return Logical([parse_query(query, scope) for query in queries_of("$or", spec)], decisive=True)


@top_operator("$nor")
def parse_nor(spec: Value, scope: Scope) -> Predicate:
    """None of the queries matches."""
    return Not(
        Logical([parse_query(query, scope) for query in queries_of("$nor", spec)], decisive=True)
    )


def check_top_level(name: str, scope: Scope) -> None:
    if scope.in_element:
        raise AggregationError(BAD_VALUE, f"{name} applies to whole documents, not to elements")


@top_operator("$expr")
def parse_expr(spec: Value, scope: Scope) -> Predicate:
    """An aggregation expression is true."""
    check_top_level("$expr", scope)
    return ExprPredicate(parse_expression(spec, scope))


@top_operator("$sampleRate", since=(4, 4, 2))
def parse_sample_rate(rate: Value, scope: Scope) -> Predicate | None:
    """Each document matches with a given probability."""
    if not is_number(rate) or not 0 <= to_float(rate) <= 1:
        raise wrong_type(BAD_VALUE, "a number from 0 to 1", rate, "$sampleRate")
    return parse_expr({"$lt": [{"$rand": {}}, to_float(rate)]}, scope)


@top_operator("$comment")
def parse_comment(comment: Value, scope: Scope) -> None:
    """A note for the reader; it matches everything."""


def _declare_always(name: str, result: bool) -> None:
    @top_operator(name, f"Matches {'every' if result else 'no'} document.")
    def parse(one: Value, scope: Scope) -> Predicate:
        if as_long(one) != 1:
            raise wrong_type(FAILED_TO_PARSE, "1", one, f"the argument of {name}")
        return ExprPredicate(Literal(result))


_declare_always("$alwaysTrue", True)
_declare_always("$alwaysFalse", False)


@top_operator("$where")
def parse_where(spec: Value, scope: Scope) -> Predicate:
    """A JavaScript condition; not in pipelines."""
    raise AggregationError(BAD_VALUE, "$where is not allowed here; use $expr with $function")
