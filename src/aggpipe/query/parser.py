"""Parses queries, and holds the declarations of their operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Final, NamedTuple, TypeAlias

from bson import Regex

from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.expressions.registry import Registry
from aggpipe.expressions.scope import Scope
from aggpipe.query.predicates import Condition, FieldTest, Predicate, all_of
from aggpipe.values.canonical import MAX_DEPTH
from aggpipe.values.paths import Path, dotted
from aggpipe.values.types import Document, Value


class Subject(NamedTuple):
    """The field that an operator is about."""

    path: Path
    scope: Scope
    siblings: Document  # all the operators given for it
    is_element: bool = False  # of an `$elemMatch`, so an array here is not opened again
    operator: str = ""  # the one being parsed

    def must(
        self,
        condition: Condition,
        kind: type[FieldTest] = FieldTest,
        name: str = "",
        details: Value = None,
    ) -> FieldTest:
        """The test of a condition. `name` is its operator, if not the one that was written."""
        closed = replace(condition, opens_arrays=False) if self.is_element else condition
        return kind(self.path, name or self.operator, self.siblings[self.operator], closed, details)


# Either returns None for a condition that is always true.
FieldParser: TypeAlias = Callable[[Value, Subject], Predicate | None]
TopParser: TypeAlias = Callable[[Value, Scope], Predicate | None]

FIELD_OPERATORS: Final = Registry[FieldParser]("unknown operator: {}")  # `{field: {$gt: 1}}`
TOP_OPERATORS: Final = Registry[TopParser]("unknown top level operator: {}")  # such as `$or`
field_operator, top_operator = FIELD_OPERATORS.declare, TOP_OPERATORS.declare
DBREF_FIELDS: Final = ("$ref", "$id", "$db")


def parse_query(spec: Document, scope: Scope) -> Predicate:
    return all_of(parse_clauses(spec, scope))


def query_of(clauses: Iterable[Predicate]) -> Document:
    """The query that parses to some clauses."""
    specs = [clause.spec for clause in clauses]
    merged = {name: value for spec in specs for name, value in spec.items()}
    return merged if len(merged) == len(specs) else {"$and": specs}


def conjuncts(query: Document) -> Iterator[tuple[str, Value]]:
    """The fields and top-level operators of a query that must all hold, with each `$and` opened."""
    for name, value in query.items():
        if name == "$and":
            for inner in queries_of(name, value):
                yield from conjuncts(inner)
        else:
            yield name, value


def parse_clauses(spec: Document, scope: Scope) -> list[Predicate]:
    """The conditions that must all hold, each with the `spec` that means it alone."""
    clauses: list[Predicate] = []
    for name, value in conjuncts(spec):
        if name.startswith("$") and name not in DBREF_FIELDS:
            declared = TOP_OPERATORS.find(name, BAD_VALUE, scope.version)
            if clause := declared.parse(value, scope):
                clause.name, clause.spec = clause.name or name, {name: value}
                clause.features += declared.features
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


def has_operators(value: Value) -> bool:
    """Whether a value is operators, rather than a document to compare with."""
    if type(value) is not dict or not next(iter(value), "").startswith("$"):
        return False
    return not ("$ref" in value and "$id" in value)


def _parse_field(name: str, value: Value, scope: Scope) -> list[Predicate]:
    if name.count(".") >= MAX_DEPTH:
        raise AggregationError(5729100, f"a field path may have at most {MAX_DEPTH} steps")
    path = tuple(name.split("."))
    if not has_operators(value):
        implied = "$regex" if type(value) is Regex else "$eq"
        about = Subject(path, scope, {implied: value}, False, implied)
        only = FIELD_OPERATORS[implied].parse(value, about)
        assert only is not None
        only.spec = {name: value}
        return [only]
    return parse_operators(value, Subject(path, scope, {}))


def parse_operators(spec: Document, subject: Subject) -> list[Predicate]:
    """The clause that each operator of a field stands for."""
    clauses = []
    for name, value in spec.items():
        about = Subject(subject.path, subject.scope, spec, subject.is_element, name)
        declared = FIELD_OPERATORS.find(name, BAD_VALUE, subject.scope.version)
        if clause := declared.parse(value, about):
            own = {name: value}
            if name == "$regex" and "$options" in spec:
                own["$options"] = spec["$options"]
            clause.name, clause.spec = clause.name or name, {dotted(subject.path): own}
            clauses.append(clause)
    return clauses
