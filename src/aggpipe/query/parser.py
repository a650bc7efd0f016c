"""Parses queries, and holds the declarations of their operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final, TypeAlias, TypeVar

from bson import Regex

from aggpipe.errors import BAD_VALUE, NOT_SUPPORTED, AggregationError, did_you_mean
from aggpipe.expressions.registry import Declaration, Registry
from aggpipe.expressions.scope import Scope
from aggpipe.query.predicates import Condition, FieldTest, Predicate, all_of
from aggpipe.values.canonical import MAX_DEPTH
from aggpipe.values.paths import Path
from aggpipe.values.types import Document, Value, brief

P = TypeVar("P")


class NeedsTextIndexError(AggregationError):
    """The query has `$text`, which only a server can answer."""

    def __init__(
        self, code: int = NOT_SUPPORTED, reason: str = "$text runs only on a server"
    ) -> None:
        super().__init__(code, reason)


@dataclass(frozen=True)
class Subject:
    """The field that an operator is about."""

    path: Path
    scope: Scope
    siblings: Document  # all the operators given for it
    is_element: bool = False  # of an `$elemMatch`, so an array here is not opened again

    def must(self, condition: Condition) -> Predicate:
        closed = replace(condition, opens_arrays=False) if self.is_element else condition
        return FieldTest(self.path, closed)


# Either returns None for a condition that is always true.
FieldParser: TypeAlias = Callable[[Value, Subject], Predicate | None]
TopParser: TypeAlias = Callable[[Value, Scope], Predicate | None]

FIELD_OPERATORS: Final = Registry[FieldParser]()  # on a field, as in `{field: {$gt: 1}}`
TOP_OPERATORS: Final = Registry[TopParser]()  # on the whole document, such as `$or`
field_operator, top_operator = FIELD_OPERATORS.declare, TOP_OPERATORS.declare
_DBREF_FIELDS: Final = ("$ref", "$id", "$db")


def parse_query(spec: Document, scope: Scope) -> Predicate:
    return all_of(parse_clauses(spec, scope))


def parse_clauses(spec: Document, scope: Scope) -> list[Predicate]:
    """The conditions that must all hold, each with the `spec` that means it alone."""
    clauses: list[Predicate] = []
    for name, value in spec.items():
        if name == "$and":
            clauses += [c for query in queries_of(name, value) for c in parse_clauses(query, scope)]
        elif name.startswith("$") and name not in _DBREF_FIELDS:
            if clause := _declared(TOP_OPERATORS, name).parse(value, scope):
                clause.spec = {name: value}
                clauses.append(clause)
        else:
            try:
                clauses += _parse_field(name, value, scope)
            except AggregationError as error:
                error.locate(field=name)
                raise
    return clauses


def queries_of(name: str, value: Value) -> list[Document]:
    if type(value) is not list or not value or any(type(item) is not dict for item in value):
        raise AggregationError(BAD_VALUE, f"{name} takes a non-empty array of objects")
    return value


def _declared(operators: Registry[P], name: str) -> Declaration[P]:
    if name not in operators:
        hint = did_you_mean(name, operators)
        raise AggregationError(BAD_VALUE, f"unknown query operator {brief(name)}{hint}")
    return operators[name]


def has_operators(value: Value) -> bool:
    """Whether a value is operators, rather than a document to compare with."""
    if type(value) is not dict or not next(iter(value), "").startswith("$"):
        return False
    return not ("$ref" in value and "$id" in value)


def _parse_field(name: str, value: Value, scope: Scope) -> list[Predicate]:
    if name.count(".") >= MAX_DEPTH:
        raise AggregationError(5729100, f"a field path may have at most {MAX_DEPTH} steps")
    subject = Subject(tuple(name.split(".")), scope, {})
    if has_operators(value):
        parsed = parse_operators(value, subject)
    else:
        implied = "$regex" if type(value) is Regex else "$eq"
        parsed = [(value, clause) for _, clause in parse_operators({implied: value}, subject)]
    for spec, clause in parsed:
        clause.spec = {name: spec}
    return [clause for _, clause in parsed]


def parse_operators(spec: Document, subject: Subject) -> list[tuple[Document, Predicate]]:
    """The predicate of each operator, and the operators that it stands for."""
    subject, parsed = replace(subject, siblings=spec), []
    for name, value in spec.items():
        if clause := _declared(FIELD_OPERATORS, name).parse(value, subject):
            options = (
                {"$options": spec["$options"]} if name == "$regex" and "$options" in spec else {}
            )
            parsed.append(({name: value, **options}, clause))
    return parsed
