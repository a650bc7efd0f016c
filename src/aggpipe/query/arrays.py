"""The query operators for arrays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from bson import Regex

from aggpipe.codegen.documents import DocumentOperand
from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import (
    ARRAY,
)
from aggpipe.codegen.operands import Operand
from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column, Mask
from aggpipe.columns.documents import Record
from aggpipe.columns.thresholds import MAX_MEAN_LENGTH
from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.nodes import Literal
from aggpipe.expressions.scope import Scope
from aggpipe.query.parser import (
    DBREF_FIELDS,
    FIELD_OPERATORS,
    TOP_OPERATORS,
    Subject,
    field_operator,
    has_operators,
    parse_operators,
    parse_query,
)
from aggpipe.query.predicates import (
    Condition,
    ExprPredicate,
    Predicate,
    all_of,
)
from aggpipe.values.numbers import as_int
from aggpipe.values.types import (
    Value,
    converted,
    require_bson,
    wrong_type,
)

_ELEMENT: Final = ""  # the field name under which $elemMatch tests an element
ITSELF: Final = (_ELEMENT,)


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
    clauses = [clause for spec in specs for clause in parse_operators(spec, subject)]
    return all_of(clauses or [ExprPredicate(Literal(False))])


class ElementTest:
    """Whether an element of an array satisfies the argument of `$elemMatch`."""

    def __init__(self, spec: Value, scope: Scope) -> None:
        if type(spec) is not dict:
            raise wrong_type(BAD_VALUE, "an object", spec, "the argument of $elemMatch")
        first = next(iter(spec), "")
        # It tests either the element itself, or the element's fields.
        self.is_about_itself = has_operators(spec) and first not in (*TOP_OPERATORS, *DBREF_FIELDS)
        if self.is_about_itself:
            element = Subject(ITSELF, scope, spec, is_element=True)
            self.query = all_of(parse_operators(spec, element))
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
        if elements.types != {dict}:
            return None
        return arrays.any(self.query.mask(Frame(elements, Env())))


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
