"""Looks through stages as they will be sent, and puts in what a server could not know."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from aggpipe.errors import AggregationError
from aggpipe.expressions.scope import Scope, Slot
from aggpipe.stages.parser import STAGES, expand
from aggpipe.values.types import MISSING, Document, Value

_UNDEFINED_VARIABLE: Final = 17276
_PLAIN_STAGES: Final = {"$match", "$sort", "$skip", "$limit", "$sample", "$count"}
_QUERY_OPTIONS: Final = {"$geoNear": "query", "$graphLookup": "restrictSearchWithMatch"}


def parts(spec: Value) -> Iterator[tuple[str, Value]]:
    """Every value inside, with its field's name, or no name in an array. Literals count too."""
    pending = [spec]
    while pending:
        value = pending.pop()
        named = value.items() if type(value) is dict else (("", item) for item in value)
        for name, item in named:
            yield name, item
            if type(item) in (dict, list):
                pending.append(item)


def is_plain_query(specs: Value) -> bool:
    """Whether a pipeline normally goes whole to a server, with no constant to compute here."""
    return (
        type(specs) is list
        and all(type(spec) is dict and spec.keys() <= _PLAIN_STAGES for spec in specs)
        and not any(name in ("$expr", "$meta") for name, _ in parts(specs))
    )


def variable_names(spec: Value) -> set[str]:
    """At least the variables that it reads."""
    texts = (value for _, value in parts(spec) if type(value) is str)
    return {text[2:].partition(".")[0] for text in texts if text.startswith("$$")}


def names_unknown_variable(specs: list[Document], scope: Scope) -> bool:
    """A server refuses one even in a branch that has been folded away here."""
    try:
        if variable_names(specs):
            expand(scope, *specs)
    except AggregationError as error:
        return error.code == _UNDEFINED_VARIABLE
    return False


def let_for(spec: Value, scope: Scope) -> Document:
    """The run's variables that it mentions, as literals, since they have been evaluated here."""
    names = variable_names(spec) if scope.variables else ()
    return {
        name: "$$REMOVE" if value is MISSING else {"$literal": value}
        for name, value in scope.variables.items()
        if name in names and type(value) is not Slot
    }


def at_time(spec: Value, now: Value) -> Value:
    """Stages or an expression with the run's instant for `$$NOW`, where that is not just text."""
    if type(spec) is list:
        return [at_time(item, now) for item in spec]
    if type(spec) is dict:
        return {name: _argument_at_time(name, value, now) for name, value in spec.items()}
    if type(spec) is str and spec.partition(".")[0] == "$$NOW":
        return "$$REMOVE" if "." in spec else {"$literal": now}
    return spec


def _argument_at_time(name: str, argument: Value, now: Value) -> Value:
    if name in ("$literal", "$const") or (name in STAGES and not STAGES[name].local):
        return argument
    if name == "$match":
        return _query_at_time(argument, now)
    if name in _QUERY_OPTIONS:
        return {
            option: (_query_at_time if option == _QUERY_OPTIONS[name] else at_time)(value, now)
            for option, value in argument.items()
        }
    return at_time(argument, now)


def _query_at_time(query: Document, now: Value) -> Document:
    changed = dict(query)
    for name in query.keys() & {"$and", "$or", "$nor"}:
        changed[name] = [_query_at_time(inner, now) for inner in query[name]]
    if "$expr" in query:
        changed["$expr"] = at_time(query["$expr"], now)
    return changed
