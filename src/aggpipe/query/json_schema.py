"""`$jsonSchema`: draft 4 of JSON Schema, with the server's omissions and its `bsonType`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Final, TypeAlias

from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, TYPE_MISMATCH, AggregationError
from aggpipe.expressions.env import Env
from aggpipe.expressions.scope import Scope
from aggpipe.query.comparison import comparison, regex_test
from aggpipe.query.elements import type_names
from aggpipe.query.parser import top_operator
from aggpipe.query.predicates import Predicate
from aggpipe.values.canonical import fully_converted
from aggpipe.values.decimals import EXACT, to_decimal
from aggpipe.values.numbers import as_long
from aggpipe.values.order import BINARY
from aggpipe.values.paths import ALL_FIELDS, Fields, Path, query_path_values
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    INTEGER_TYPES,
    MISSING,
    NUMBER_TYPES,
    Document,
    UnconvertedError,
    Value,
    brief,
    require_bson,
    type_name,
    wrong_type,
)

Check: TypeAlias = Callable[[Value], bool]
Quantifier: TypeAlias = Callable[[Iterable[bool]], bool]

_KEYWORDS: Final = (
    *("title", "description", "type", "bsonType", "enum", "allOf", "anyOf", "oneOf", "not"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern"),
    *("minItems", "maxItems", "uniqueItems", "items", "additionalItems"),
    *("minProperties", "maxProperties", "required", "dependencies"),
    *("properties", "patternProperties", "additionalProperties"),
)
_WHOLE_OBJECT: Final = {"enum", *(name for name in _KEYWORDS if name.endswith("Properties"))}
_JSON_TYPES: Final = {
    **{name: name for name in ("object", "array", "number", "string", "null")},
    "boolean": "bool",
}
_QUANTIFIERS: Final[dict[str, Quantifier]] = {
    "allOf": all,
    "anyOf": any,
    "oneOf": lambda results: sum(results) == 1,
}


class Schema:
    """A keyword about one kind of value, such as `minLength`, lets every other kind pass."""

    def __init__(self, spec: Value) -> None:
        keywords = Options(spec, "a schema", (), _KEYWORDS, unknown=FAILED_TO_PARSE)
        keywords.text("title")
        keywords.text("description")
        # What it reads of an object. The parsers below add to this.
        self.reads: Fields = ALL_FIELDS if keywords.keys() & _WHOLE_OBJECT else frozenset()
        self._always = [_type_check(keywords)] if keywords.keys() & {"type", "bsonType"} else []
        self._by_type: dict[type, Sequence[Check]] = {
            str: list(_string_checks(keywords)),
            **dict.fromkeys(NUMBER_TYPES, tuple(_number_checks(keywords))),
            list: list(_array_checks(keywords)),
            dict: list(self._object_checks(keywords)),
        }
        self._combined = list(self._combinations(keywords))
        if "enum" in keywords:
            self._always.append(_enum_check(keywords))

    def accepts(self, value: Value) -> bool:
        for check in self._always:
            if not check(value):
                return False
        for check in self._by_type.get(type(require_bson(value)), ()):
            if not check(value):
                return False
        for quantifier, schemas in self._combined:
            if not quantifier([schema.accepts(value) for schema in schemas]):
                return False
        return True

    def accepts_among(self, values: Sequence[Value]) -> bool:
        """For a dotted name that leads through an array: any value may satisfy each keyword."""
        results: dict[Check, bool] = {}
        for value in values:
            for check in (*self._always, *self._by_type.get(type(require_bson(value)), ())):
                results[check] = results.get(check) or check(value)
        return all(results.values()) and all(
            quantifier([schema.accepts_among(values) for schema in schemas])
            for quantifier, schemas in self._combined
        )

    def _about_same_value(self, spec: Value) -> Schema:
        schema = Schema(spec)
        self.reads |= schema.reads
        return schema

    def _path(self, name: str) -> Path:
        path = tuple(name.split("."))
        self.reads |= {path[:1]}
        return path

    def _combinations(self, keywords: Options) -> Iterator[tuple[Quantifier, list[Schema]]]:
        for name, quantifier in _QUANTIFIERS.items():
            if name in keywords:
                yield quantifier, list(map(self._about_same_value, _filled(keywords[name], name)))
        if "not" in keywords:
            yield (lambda results: not any(results)), [self._about_same_value(keywords["not"])]

    def _object_checks(self, keywords: Options) -> Iterator[Check]:
        if "required" in keywords:
            yield self._has_all(_names(keywords["required"], "required"))
        for name, spec in keywords.document("properties").items():
            yield _property_check(self._path(name), Schema(spec))
        if keywords.keys() & {"patternProperties", "additionalProperties"}:
            yield _other_properties_check(keywords)
        yield from _size_checks(keywords, "minProperties", "maxProperties")
        for name, spec in keywords.document("dependencies").items():
            yield self._dependency_check(name, spec)

    def _has_all(self, names: Sequence[str]) -> Check:
        paths = list(map(self._path, names))
        plain = {path[0] for path in paths if len(path) == 1}
        nested = [path for path in paths if len(path) > 1]
        if not nested:
            return lambda document: document.keys() >= plain
        return lambda d: d.keys() >= plain and all(_present(d, path) for path in nested)

    def _dependency_check(self, name: str, spec: Value) -> Check:
        applies = self._has_all([name])
        if type(spec) is list:
            holds = self._has_all(_names(spec, "dependencies"))
        else:
            holds = self._about_same_value(spec).accepts
        return lambda document: not applies(document) or holds(document)


def _filled(items: Value, keyword: str) -> list[Value]:
    if type(items) is not list or not items:
        code = FAILED_TO_PARSE if type(items) is list else TYPE_MISMATCH
        raise wrong_type(code, "an array that is not empty", items, repr(keyword))
    return items


def _names(spec: Value, keyword: str) -> list[str]:
    for item in (items := _filled(spec, keyword)):
        if type(item) is not str:
            raise wrong_type(TYPE_MISMATCH, "a string", item, f"each element of {keyword!r}")
    if len(set(items)) < len(items):
        raise AggregationError(FAILED_TO_PARSE, f"{keyword!r} has a name twice: {brief(items)}")
    return items


def _type_check(keywords: Options) -> Check:
    keyword, *other = keywords.keys() & {"type", "bsonType"}
    if other:
        raise AggregationError(FAILED_TO_PARSE, "a schema may not have both 'type' and 'bsonType'")
    spec = keywords[keyword]
    names = _names(spec if type(spec) is list else [spec], keyword)
    if "integer" in names:
        reason = "the type 'integer' is not supported; use 'bsonType': ['int', 'long']"
        raise AggregationError(FAILED_TO_PARSE, reason)
    if keyword == "type":
        if not _JSON_TYPES.keys() >= set(names):
            raise wrong_type(BAD_VALUE, f"among {', '.join(_JSON_TYPES)}", spec, "'type'")
        names = [_JSON_TYPES[name] for name in names]
    allowed = frozenset[str]().union(*map(type_names, names))
    return lambda value: type_name(value) in allowed


def _identity(value: Value) -> Hashable:
    """Equal for equal values, whatever the order of their fields and whatever the collation."""
    if type(value) is dict:
        return frozenset((name, _identity(item)) for name, item in value.items())
    return (list, *map(_identity, value)) if type(value) is list else BINARY.identity(value)


def _all_differ(items: list[Value]) -> bool:
    return len(set(map(_identity, items))) == len(items)


def _enum_check(keywords: Options) -> Check:
    if not _all_differ(choices := _filled(keywords["enum"], "enum")):
        raise AggregationError(FAILED_TO_PARSE, f"'enum' has a value twice: {brief(choices)}")
    members = set(map(_identity, choices))
    return lambda value: _identity(value) in members


def _size_checks(keywords: Options, least: str, most: str) -> Iterator[Check]:
    def count(name: str) -> int:
        if (size := as_long(keywords[name])) is None or size < 0:
            expected = "a whole number, zero or more"
            raise wrong_type(FAILED_TO_PARSE, expected, keywords[name], repr(name))
        return size

    if least in keywords:
        low = count(least)
        yield lambda value: len(value) >= low
    if most in keywords:
        high = count(most)
        yield lambda value: len(value) <= high


def _string_checks(keywords: Options) -> Iterator[Check]:
    if "pattern" in keywords:
        yield regex_test(keywords.text("pattern"), "")
    yield from _size_checks(keywords, "minLength", "maxLength")


def _number_checks(keywords: Options) -> Iterator[Check]:
    if "multipleOf" in keywords:
        yield _multiple_check(keywords.number("multipleOf"))
    for name, exclusive, inclusively, strictly in (
        ("maximum", "exclusiveMaximum", "$lte", "$lt"),
        ("minimum", "exclusiveMinimum", "$gte", "$gt"),
    ):
        if name in keywords:
            relation = strictly if keywords.flag(exclusive) else inclusively
            yield comparison(relation, keywords.number(name), BINARY).accepts
        elif exclusive in keywords:
            reason = f"{exclusive!r} is true or false, and needs {name!r} beside it"
            raise AggregationError(FAILED_TO_PARSE, reason)


def _multiple_check(divisor: Value) -> Check:
    """In decimal, so that 0.3 is a multiple of 0.1."""
    exact = to_decimal(divisor)
    if exact.is_signed() or exact.is_zero() or not exact.is_finite():
        code = FAILED_TO_PARSE if exact.is_signed() or exact.is_zero() else BAD_VALUE
        raise wrong_type(code, "a finite number above zero", divisor, "'multipleOf'")

    def is_multiple(value: Value) -> bool:
        if type(value) in INTEGER_TYPES and type(divisor) in INTEGER_TYPES:
            return not value % divisor
        return EXACT.remainder(to_decimal(value), exact).is_zero()

    return is_multiple


def _additional(keywords: Options, name: str) -> Check:
    spec = keywords.get(name, True)
    if type(spec) not in (bool, dict):
        raise wrong_type(TYPE_MISMATCH, "true, false or a schema", spec, repr(name))
    return (lambda _: spec) if type(spec) is bool else Schema(spec).accepts


def _array_checks(keywords: Options) -> Iterator[Check]:
    yield from _size_checks(keywords, "minItems", "maxItems")
    if keywords.flag("uniqueItems"):
        yield _all_differ
    if type(keywords.get("items")) is list:
        leading = list(map(Schema, keywords["items"]))
        yield lambda items: all(map(Schema.accepts, leading, items))
        rest = _additional(keywords, "additionalItems")
        yield lambda items: all(map(rest, items[len(leading) :]))
        return
    if "items" in keywords:
        each = Schema(keywords["items"]).accepts
        yield lambda items: all(map(each, items))
    _additional(keywords, "additionalItems")  # it has no effect here, but must be valid


def _present(document: Document, path: Path) -> list[Value]:
    found = query_path_values(document, path, opens_arrays=False)
    return [value for value in found if value is not MISSING]


def _property_check(path: Path, schema: Schema) -> Check:
    if len(path) > 1:
        return lambda d: not (values := _present(d, path)) or schema.accepts_among(values)
    name, accepts = path[0], schema.accepts
    return lambda document: name not in document or accepts(document[name])


def _other_properties_check(keywords: Options) -> Check:
    named = keywords.document("properties")
    patterns = [
        (_name_test(pattern), Schema(spec))
        for pattern, spec in keywords.document("patternProperties").items()
    ]
    otherwise = _additional(keywords, "additionalProperties")

    def allows(name: str, value: Value) -> bool:
        results = [schema.accepts(value) for matches, schema in patterns if matches(name)]
        return all(results) if results else name in named or otherwise(value)

    return lambda document: all(map(allows, document, document.values()))


def _name_test(pattern: str) -> Check:
    try:
        return regex_test(pattern, "")
    except AggregationError as error:
        raise AggregationError(BAD_VALUE, error.reason) from None


class Conforms(Predicate):
    """The document satisfies a schema."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.schema, self.reads = schema, schema.reads

    def value(self, document: Document, env: Env) -> bool:
        try:
            return self.schema.accepts(document)
        except UnconvertedError:
            return self.schema.accepts(fully_converted(document))


@top_operator("$jsonSchema")
def parse_json_schema(spec: Value, scope: Scope) -> Predicate:
    """The document satisfies a JSON Schema."""
    return Conforms(Schema(spec))
