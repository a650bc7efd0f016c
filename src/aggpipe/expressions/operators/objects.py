"""Operators on documents."""

from __future__ import annotations

from typing import Final

from aggpipe.codegen.forms import Form
from aggpipe.codegen.guards import DOCUMENT, IS_GIVEN, TEXT
from aggpipe.errors import AggregationError
from aggpipe.expressions.calls import Call, Traits
from aggpipe.expressions.declare import Named, function, syntax
from aggpipe.expressions.nodes import Expression, FieldPath, Literal, Variable
from aggpipe.expressions.operators.arrays import array
from aggpipe.expressions.operators.strings import text
from aggpipe.expressions.parser import is_operator, parse_expression, variable
from aggpipe.expressions.scope import Scope
from aggpipe.values.encoding import to_bson
from aggpipe.values.paths import with_value
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    MISSING,
    Document,
    Value,
    brief,
    converted,
    is_nullish,
    wrong_type,
)
from aggpipe.versions import later_form


def document(value: Value, code: int, what: str = "") -> Document:
    """The value, which must be a document."""
    if type(value) is not dict:
        raise wrong_type(code, "an object", value, what)
    return value


_PAIRS: Final = Form(
    [DOCUMENT & "{0}.__sizeof__() in STR_KEYED and '$ref' not in {0}"],
    "[{{'k': name, 'v': item}} for name, item in {0}.items()]",
    passes_on=True,
)


@function("$objectToArray", 1, null_gives_null=True, inline=[_PAIRS], nests=True)
def object_to_array(value: Value) -> list[Document]:
    """A document's fields as an array of `{k, v}`."""
    return [{"k": name, "v": item} for name, item in document(value, 40390).items()]


def _field_name(name: Value, not_string: int, has_null: int) -> str:
    if "\0" in text(name, not_string, "a key"):
        raise AggregationError(has_null, "a key may not contain a null byte")
    return str(name)


def _from_pair(pair: Value) -> tuple[str, Value]:
    if len(array(pair, 40396, "like the first, each element")) != 2:
        raise wrong_type(40397, "a key and a value", pair, "each element")
    return _field_name(pair[0], 40395, 4940400), pair[1]


def _from_entry(entry: Value) -> tuple[str, Value]:
    if document(entry, 40391, "like the first, each element").keys() != {"k", "v"}:
        code = 40393 if len(entry) == 2 else 40392
        raise wrong_type(code, "an object of just k and v", entry, "each element")
    return _field_name(entry["k"], 40394, 4940401), entry["v"]


@function("$arrayToObject", 1, null_gives_null=True)
def array_to_object(value: Value) -> Document:
    """A document from an array of `[key, value]` or of `{k, v}`."""
    if not array(value, 40386):
        return {}
    if type(value[0]) not in (list, dict):
        raise wrong_type(40398, "an array or an object", value[0], "each element")
    return dict(map(_from_pair if type(value[0]) is list else _from_entry, value))


@function("$bsonSize", 1, null_gives_null=True, since=(4, 4))
def bson_size(value: Value) -> int:
    """The size of a document as BSON, in bytes."""
    return len(to_bson(document(value, 31393)))


def _get_field(name: Value, value: Value) -> Value:
    text(name, 3041704, "'field'")
    if type(value := converted(value)) is dict:
        return value.get(name, MISSING)
    return None if value is None else MISSING


_FOUND = Form([TEXT, DOCUMENT], "{1}.get({0})", IS_GIVEN, passes_on=True)
_GET_FIELD = Named({"field": 3041702, "input": 3041703}, not_object=0, unknown=3041701)


_COMPUTED_NAME = later_form((7, 2), "$getField of a computed name")


@syntax("$getField", since=(5, 0))
def parse_get_field(spec: Value, scope: Scope) -> Expression:
    """One field of a document, whose name may hold '.' or '$'."""
    if type(spec) is dict and not is_operator(spec):
        name, holder = _GET_FIELD.parse(_GET_FIELD.options("$getField", spec), scope)
    else:
        name, holder = parse_expression(spec, scope), variable("CURRENT", (), scope)
    traits = Traits(inline=[_FOUND], gives_missing=True)
    call = Call("$getField", _get_field, traits, [name, holder], scope.order)
    if isinstance(name, Literal) and not name.children:
        return call
    code = 5654600 if isinstance(name, FieldPath | Variable) else 5654601
    return call.needing(_COMPUTED_NAME.require(scope.version, code))


def _set_field(name: str, holder: Value, value: Value) -> Document | None:
    if is_nullish(holder):
        return None
    return with_value(document(holder, 4161105, "'input'"), (name,), value)


def _declare_change(name: str, change: str, **required: int) -> None:
    @syntax(name, f"A document {change}, whose name may hold '.' or '$'.", since=(5, 0))
    def parse(spec: Value, scope: Scope) -> Expression:
        Options(spec, name, required, not_object=4161100, unknown=4161101)
        field = parse_expression(written := spec["field"], scope)
        if isinstance(field, FieldPath):
            raise AggregationError(4161108, f"'field' is a path; use $literal for {brief(written)}")
        computed = type(written) is dict and not written.keys() <= {"$literal", "$const"}
        if computed or type(written) is list or not isinstance(field, Literal):
            raise AggregationError(4161106, "'field' must be a constant")
        _field_name(field.constant, 4161107, 9534700)
        value = parse_expression(spec["value"], scope) if "value" in spec else Literal(MISSING)
        arguments = [field, parse_expression(spec["input"], scope), value]
        return Call(name, _set_field, Traits(), arguments, scope.order)


_declare_change("$setField", "with one field set", field=4161102, value=4161103, input=4161109)
_declare_change("$unsetField", "without one field", field=4161102, input=4161109)
