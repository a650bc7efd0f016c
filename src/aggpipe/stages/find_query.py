"""`$where` and `$near`, which a find may have and a `$match` may not, in a pipeline's terms."""

from __future__ import annotations

from typing import Final

from bson import Code

from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.javascript import Script
from aggpipe.query.parser import conjuncts, has_operators
from aggpipe.runtime.config import DEFAULT_CONFIG
from aggpipe.runtime.stage import Pipeline
from aggpipe.stages.parser import expand
from aggpipe.values.canonical import canonical
from aggpipe.values.numbers import to_float
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Opaque, Value, is_number, wrong_type

_NEAR: Final = frozenset({"$near", "$nearSphere", "$geoNear"})
_LOGICAL: Final = ("$and", "$or", "$nor")
# The code for a limit that is no number. The next is for one that is negative.
_LIMITS: Final = {"$minDistance": 16893, "$maxDistance": 16895}
_DISTANCE: Final = "\x01distance"  # `$geoNear` must write it somewhere; it is removed at once


def _are_queries(value: Value) -> bool:
    return type(value) is list and bool(value) and all(type(item) is dict for item in value)


def has_find_only(query: Document) -> bool:
    """Whether a query has `$where` or `$near`."""
    for name, value in query.items():
        if name == "$where" or (type(value) is dict and not _NEAR.isdisjoint(value)):
            return True
        if name in _LOGICAL and _are_queries(value) and any(map(has_find_only, value)):
            return True
    return False


def _where(source: Value) -> Document:
    if type(source) is not str and (type(source) is not Code or source.scope is not None):
        raise wrong_type(
            4649201 if type(source) is Code else BAD_VALUE, "JavaScript", source, "$where"
        )
    from aggpipe.javascript.engine import Engine

    engine, script = Engine(DEFAULT_CONFIG.js_limits), Script(str(source))
    body = Opaque(lambda document: engine.test(script, [canonical(document)])[0], "$where")
    return {"$expr": {"$function": {"body": body, "args": ["$$ROOT"]}}}


def without_where(query: Document) -> Document:
    """The same query, with each `$where` as a `$function`."""
    plain = {
        name: [without_where(inner) for inner in value]
        if name in _LOGICAL and _are_queries(value)
        else value
        for name, value in query.items()
        if name != "$where"
    }
    return {"$and": [plain, _where(query["$where"])]} if "$where" in query else plain


def _geo_near(field: str, operators: Document) -> Document:
    name = next(name for name in operators if name in _NEAR)
    beside = Options(operators, name, [name], _LIMITS, unknown=34413)
    near = beside.pop(name)
    if type(near) is dict and "$geometry" in near:
        if beside:
            raise AggregationError(BAD_VALUE, f"beside $geometry, distances go inside {name}")
        beside = Options(near, name, ["$geometry"], _LIMITS, unknown=BAD_VALUE)
        near = beside.pop("$geometry")
    if type(near) not in (dict, list):
        raise wrong_type(BAD_VALUE, "a point", near, name)
    for limit, distance in beside.items():
        if not is_number(distance) or not to_float(distance) >= 0:
            code = _LIMITS[limit] + is_number(distance)
            raise wrong_type(code, "a number, zero or more", distance, limit)
    return {
        "near": {"$literal": near},
        "key": field,
        "spherical": name == "$nearSphere",
        "distanceField": _DISTANCE,
        **{limit[1:]: distance for limit, distance in beside.items()},
    }


def split_near(query: Document) -> tuple[Document | None, Document]:
    """The options of a `$geoNear` if the query sorts by distance, and the rest of the query."""
    near, rest = [], []
    for name, value in conjuncts(query):
        if name[:1] != "$" and has_operators(value) and not _NEAR.isdisjoint(value):
            near.append(_geo_near(name, value))
        else:
            rest.append({name: value})
    if len(near) > 1:
        raise AggregationError(BAD_VALUE, "a query may sort by only one distance")
    return (near[0], {"$and": rest} if rest else {}) if near else (None, query)


def _by_distance(options: Document, query: Document) -> list[Document]:
    return [{"$geoNear": options | {"query": query}}, {"$unset": _DISTANCE}]


def nearest_first(options: Document, query: Document, scope: Scope) -> Pipeline:
    """The stages that give the documents which match a query, by distance."""
    return expand(scope, *_by_distance(options, query))


def filter_stages(query: Document) -> list[Document]:
    """The specifications of stages that give what a find with this query does."""
    near, rest = split_near(without_where(query))
    return _by_distance(near, rest) if near else [{"$match": rest}] if rest else []
