"""Why a document fails a `$jsonSchema`, in the form of the server's `errInfo`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from aggpipe.query.json_schema import Schema
from aggpipe.values.order import BINARY
from aggpipe.values.types import Document, Value, brief, type_name

_LENGTH: Final = "specified string length was not satisfied"
_ITEMS: Final = "array did not match specified length"
_PROPERTIES: Final = "specified number of properties was not satisfied"
# The keywords in the server's order, each with its reason if it has a fixed one.
_REASONS: Final = {
    "pattern": "regular expression did not match",
    **dict.fromkeys(("maxLength", "minLength"), _LENGTH),
    "multipleOf": "considered value is not a multiple of the specified value",
    **dict.fromkeys(("maximum", "minimum"), "comparison failed"),
    **dict.fromkeys(("minItems", "maxItems"), _ITEMS),
    "uniqueItems": "found a duplicate item",
    **dict.fromkeys(("items", "additionalItems", "properties", "additionalProperties")),
    **dict.fromkeys(("patternProperties", "required")),
    **dict.fromkeys(("minProperties", "maxProperties"), _PROPERTIES),
    **dict.fromkeys(("dependencies", "allOf", "anyOf", "oneOf", "not")),
    "enum": "value was not found in enum",
    **dict.fromkeys(("type", "bsonType"), "type did not match"),
}
_QUALIFIERS: Final = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}


def details(schema: Document, document: Document) -> Document:
    """The schema must be valid, and the document must fail it."""
    rules = _rules(schema, document)
    return {"operatorName": "$jsonSchema", **_labels(schema), "schemaRulesNotSatisfied": rules}


def first_violation(rules: list[Document], path: str = "") -> str:
    """The first of some rules that are not satisfied, in a few words."""
    rule = rules[0]
    if "propertiesNotSatisfied" in rule:
        inner = rule["propertiesNotSatisfied"][0]
        return first_violation(inner["details"], f"{path}.{inner['propertyName']}")
    subject = f"the field {path[1:]!r}" if path else "the document"
    if "missingProperties" in rule:
        return f"{subject} lacks {brief(rule['missingProperties'])}"
    return f"{subject} fails {brief(rule.get('specifiedAs', rule['operatorName']))}"


def _labels(schema: Document) -> Document:
    return {name: schema[name] for name in ("title", "description") if name in schema}


def _alone(schema: Document, keyword: str) -> Document:
    """A schema that demands only what one keyword does."""
    alone = {name: schema[name] for name in (keyword, _QUALIFIERS.get(keyword)) if name in schema}
    if keyword == "additionalProperties":
        for name in schema.keys() & {"properties", "patternProperties"}:
            alone[name] = {key: {} for key in schema[name]}
    elif keyword == "additionalItems" and type(schema.get("items")) is list:
        alone["items"] = [{}] * len(schema["items"])
    return alone


def _rules(schema: Document, value: Value) -> list[Document]:
    return [
        {"operatorName": keyword, **_facts(schema, keyword, value)}
        for keyword in _REASONS
        if keyword in schema and not Schema(_alone(schema, keyword)).accepts(value)
    ]


def _failing(schemas: list[Document], values: list[Value], place: str) -> Iterator[Document]:
    for number, (schema, value) in enumerate(zip(schemas, values)):
        if rules := _rules(schema, value):
            yield {place: number, **_labels(schema), "details": rules}


def _facts(schema: Document, keyword: str, value: Value) -> Document:
    spec = schema[keyword]
    if reason := _REASONS[keyword]:
        given = {"specifiedAs": _alone(schema, keyword), "reason": reason}
        return given | _considered(keyword, value)
    if keyword == "properties":
        found = [
            {"propertyName": name, **_labels(inner), "details": rules}
            for name, inner in spec.items()
            if name in value and (rules := _rules(inner, value[name]))
        ]
        return {"propertiesNotSatisfied": found} if found else {}
    if keyword == "items" and type(spec) is list:
        return {"details": list(_failing(spec, value, "itemIndex"))}
    if keyword == "items":
        first = next(_failing([spec] * len(value), value, "itemIndex"))
        return _labels(spec) | {"reason": "At least one item did not match the sub-schema"} | first
    if keyword == "not":
        return {"reason": "child expression matched"}
    if keyword.endswith("Of"):
        matching = [n for n, inner in enumerate(spec) if Schema(inner).accepts(value)]
        if keyword == "oneOf" and matching:
            return {"reason": "more than one subschema matched", "matchingSchemaIndexes": matching}
        return {"schemasNotSatisfied": list(_failing(spec, [value] * len(spec), "index"))}
    facts: Document = {"specifiedAs": {keyword: spec}}
    if keyword == "required":
        facts["missingProperties"] = sorted(name for name in spec if name not in value)
    elif keyword == "additionalProperties":
        allows = Schema(_alone(schema, keyword)).accepts
        facts[keyword] = [name for name in value if not allows({name: value[name]})]
    return facts


def _considered(keyword: str, value: Value) -> Document:
    if keyword.endswith("Properties"):
        return {"numberOfProperties": len(value)}
    facts = {"consideredValue": value}
    if keyword in ("type", "bsonType"):
        facts["consideredType"] = type_name(value)
    elif keyword in ("minItems", "maxItems"):
        facts["numberOfItems"] = len(value)
    elif keyword == "uniqueItems":
        firsts: dict[object, int] = {}
        repeats = (v for n, v in enumerate(value) if firsts.setdefault(BINARY.identity(v), n) != n)
        facts["duplicatedValue"] = next(repeats, None)
    return facts
