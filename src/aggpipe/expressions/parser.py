"""Parses expressions, and folds those that are constant."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, TypeAlias

from aggpipe.errors import AggregationError, did_you_mean
from aggpipe.expressions.env import NOW, Env
from aggpipe.expressions.nodes import ArrayOf, Expression, FieldPath, Literal, ObjectOf, Variable
from aggpipe.expressions.registry import Registry
from aggpipe.expressions.scope import Scope, Slot, UnboundError, check_variable_name
from aggpipe.values.paths import Path, check_name, follow, parse_path
from aggpipe.values.types import MISSING, Document, Value, brief, require_bson
from aggpipe.versions import later_form

Parser: TypeAlias = Callable[[Value, Scope], Expression]


OPERATORS: Final = Registry[Parser]("Unrecognized expression '{}'")
_SYSTEM_VARIABLES: Final = {"NOW": Slot(NOW), "REMOVE": MISSING}
INDEX_VARIABLE: Final = later_form((8, 3), "$$IDX")
_USER_ROLES: Final = later_form((7, 0), "$$USER_ROLES")
_SERVER_VARIABLES: Final = {"CLUSTER_TIME": 51144, "SEARCH_META": 6347902}


def parse_expression(spec: Value, scope: Scope, unknown: int = 168) -> Expression:
    """`unknown` is the error code for an unknown operator at the top."""
    expression: Expression
    if type(spec) is str and spec.startswith("$"):
        expression = _parse_reference(spec, scope)
    elif type(spec) is list:
        expression = ArrayOf([parse_expression(item, scope) for item in spec])
    elif type(spec) is not dict:
        expression = Literal(require_bson(spec))
    elif is_operator(spec):
        expression = _parse_operator(spec, scope, unknown)
    else:
        expression = ObjectOf({check_name(k): parse_expression(v, scope) for k, v in spec.items()})
    expression.spec = spec
    return _folded(expression, scope) if scope.fold and expression.is_constant else expression


def is_operator(spec: Value) -> bool:
    return type(spec) is dict and next(iter(spec), "").startswith("$")


def _parse_operator(spec: Document, scope: Scope, unknown: int) -> Expression:
    if len(spec) > 1:
        raise AggregationError(15983, f"an operator must be alone in its object: {brief(spec)}")
    ((name, argument),) = spec.items()
    declared = OPERATORS.find(name, unknown, scope.version)
    try:
        expression = declared.parse(argument, scope)
    except AggregationError as error:
        error.locate(operator=name)
        raise
    expression.name = name
    expression.features += declared.features
    return expression


def _folded(expression: Expression, scope: Scope) -> Expression:
    if isinstance(expression, Literal):
        return expression
    try:
        literal = Literal(expression.value({}, Env()), expression)
    except AggregationError:  # it fails only if a document reaches it
        return expression
    literal.spec = expression.spec
    if is_operator(literal.spec):
        scope.folded[id(literal.spec)] = literal.constant
    return literal


def _parse_reference(text: str, scope: Scope) -> Expression:
    if text == "$":
        raise AggregationError(16872, "'$' alone is not a field path")
    if not text.startswith("$$"):
        return variable("CURRENT", parse_path(text[1:]), scope)
    name, dot, rest = text[2:].partition(".")
    check_variable_name(name, reading=True)
    return variable(name, parse_path(f"{name}.{rest}")[1:] if dot else (), scope)


def variable(name: str, path: Path, scope: Scope) -> Expression:
    """The expression `$$name.path`."""
    if name in scope.variables or name in _SYSTEM_VARIABLES:
        found = scope.variables.get(name, _SYSTEM_VARIABLES.get(name))
        return Variable(found.name, path) if type(found) is Slot else Literal(follow(found, path))
    if name == "USER_ROLES":
        return Literal([]).needing(_USER_ROLES.require(scope.version, 17276))
    if name == "IDX":
        INDEX_VARIABLE.require(scope.version, 17276)
    if name in ("CURRENT", "ROOT"):
        return FieldPath(path)
    if name in _SERVER_VARIABLES:
        raise AggregationError(_SERVER_VARIABLES[name], f"only a server has $${name}")
    if scope.unbound is not None and not name[0].isupper():
        scope.unbound.add(name)
        return Variable(name, path)
    hint = did_you_mean(
        name, [*scope.variables, *_SYSTEM_VARIABLES, "ROOT", "CURRENT", "USER_ROLES"]
    )
    raise AggregationError(17276, f"undefined variable {brief(name)}{hint}")


def parse_constant(spec: Value, scope: Scope, code: int, what: str) -> Value:
    """The value of an expression that may not depend on any document."""
    expression = parse_expression(spec, scope)
    if expression.is_constant:
        return expression.value({}, Env())
    if scope.unbound and not expression.reads and expression.variables <= scope.unbound:
        raise UnboundError
    raise AggregationError(code, f"{what} must be a constant, but found {brief(spec)}")
