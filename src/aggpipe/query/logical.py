"""The logical query operators, and the others that are about a whole document."""

from __future__ import annotations

from bson import Regex

from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, AggregationError
from aggpipe.expressions.nodes import Literal
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.query.parser import (
    Subject,
    field_operator,
    parse_operators,
    parse_query,
    queries_of,
    top_operator,
)
from aggpipe.query.predicates import (
    ExprPredicate,
    Logical,
    Not,
    Predicate,
    all_of,
)
from aggpipe.values.numbers import as_long, to_float
from aggpipe.values.types import (
    Value,
    is_number,
    wrong_type,
)
from aggpipe.versions import Feature

_NOT_REGEX = Feature((4, 0, 7), "$not of $regex")


@field_operator("$not")
def parse_not(spec: Value, subject: Subject) -> Predicate:
    """The opposite of some operators, or of a regular expression."""
    if type(spec) is Regex:
        return Not(all_of(parse_operators({"$regex": spec}, subject)))
    if type(spec) is not dict or not spec:
        raise wrong_type(BAD_VALUE, "operators or a regex", spec, "the argument of $not")
    parsed = Not(all_of(parse_operators(spec, subject)))
    return parsed.needing(_NOT_REGEX) if parsed.negated.name == "$regex" else parsed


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
    choices = [parse_query(query, scope) for query in queries_of("$nor", spec)]
    return Not(Logical(choices, decisive=True))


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
