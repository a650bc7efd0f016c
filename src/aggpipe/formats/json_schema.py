"""What msgspec is to decode of JSON documents. A schema widens until the documents fit it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import lru_cache, reduce
from itertools import repeat
from operator import iadd, setitem
from types import GenericAlias
from typing import Annotated, Any, Final, TypeAlias, TypedDict

from msgspec import Meta, ValidationError, convert, defstruct, json

from aggpipe.values.extended_json import MARKS, all_unwrapped, convert_many
from aggpipe.values.paths import Path
from aggpipe.values.types import LONG_MAX, LONG_MIN, Document, Value

# What is decoded of a field: some fields of its documents, or all of a value of one of these kinds.
PLAIN: Final = "plain"
FLAT: Final = "flat"  # a document or an array of documents, of plain values
ANY: Final = "any"
LABEL: Final = "label"  # any value, which only errors show, so it is not converted
# Or one of these wrappers around a text.
WRAPPERS: Final = {
    mark: defstruct(
        "Wrapper", [("f0", str)], rename={"f0": mark}, forbid_unknown_fields=True, gc=False
    )
    for mark in ("$oid", "$date", "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal")
}
Members: TypeAlias = tuple[tuple[str, "Schema"], ...]
Schema: TypeAlias = str | Members

PLAIN_TYPE: Final[Any] = str | float | bool | None | Annotated[int, Meta(ge=LONG_MIN, le=LONG_MAX)]
_FLAT_TYPE: Final[Any] = GenericAlias(dict, (str, PLAIN_TYPE)) | PLAIN_TYPE
_TYPES: Final = {PLAIN: PLAIN_TYPE, FLAT: GenericAlias(list, _FLAT_TYPE) | _FLAT_TYPE}
_NO_TYPE: Final = Annotated[str, Meta(pattern="(?!)")]
_ANYTHING: Final = json.Decoder()


def members_of(paths: Iterable[Path], is_whole: Callable[[Iterable[Path]], bool]) -> Members:
    """`is_whole` says if a value is decoded whole, given what is left of the paths through it."""
    tails: dict[str, list[Path]] = {}
    for path in filter(None, paths):
        tails.setdefault(path[0], []).append(path[1:])
    return tuple(
        (name, PLAIN if is_whole(rest) else members_of(rest, is_whole))
        for name, rest in sorted(tails.items())
    )


def _document_type(members: Members, **others: Any) -> Any:
    fields = {name: _type(inner) for name, inner in members}
    json.encode(list(fields))  # msgspec misses a name beyond ASCII until its UTF-8 is cached
    return TypedDict("Document", fields | others, total=False)  # type: ignore[operator]


def _type(schema: Schema) -> Any:
    """A value that does not fit fails the decoding, so what does fit needs no converting."""
    if isinstance(schema, str):
        return WRAPPERS[schema] | PLAIN_TYPE if schema in WRAPPERS else _TYPES.get(schema, Any)
    document = _document_type(schema, **dict.fromkeys(MARKS, _NO_TYPE))
    return document | PLAIN_TYPE | list[document | PLAIN_TYPE]  # type: ignore[valid-type]


@lru_cache(maxsize=64)
def _decoder(members: Members, is_array: bool) -> Callable[[Any], list[Any]]:
    if is_array:
        return json.Decoder(GenericAlias(list, _document_type(members))).decode
    return json.Decoder(_document_type(members)).decode_lines


def values_at(documents: list[Document], name: str) -> list[Value]:
    return [each[name] for each in documents if name in each]


def documents_in(values: list[Value]) -> list[Document]:
    """Those among some values, and in their arrays."""
    if (types := set(map(type, values))) == {list}:
        types = set(map(type, values := reduce(iadd, values, [])))
    elif list in types:
        values = [item for each in values for item in (each if type(each) is list else [each])]
    return values if types == {dict} else [value for value in values if type(value) is dict]


def _fits(schema: Schema, values: list[Value]) -> bool:
    with suppress(ValidationError):
        return convert(values, GenericAlias(list, _type(schema))) is not None
    return False


def _widened(members: Members, documents: list[Document]) -> Members:
    """Fields that these documents fit as well. No field's kind ever narrows."""
    fields = []
    for name, inner in members:
        values, choices = values_at(documents, name), [inner]
        if not isinstance(inner, str):
            choices = [_widened(inner, documents_in(values))]
        elif inner == PLAIN:
            choices += [*WRAPPERS, FLAT]
        fitting = (each for each in choices if _fits(each, values))
        fields.append((name, next(fitting, ANY)))
    return tuple(fields)


def _has_kind(schema: Schema, kinds: Container[str]) -> bool:
    is_kind = isinstance(schema, str)
    return schema in kinds if is_kind else any(_has_kind(each[1], kinds) for each in schema)


def has_containers(members: Members, samples: list[Document]) -> bool:
    """Whether any documents or arrays, other than wrappers, are decoded whole."""
    for name, inner in members:
        values = values_at(samples, name)
        if not isinstance(inner, str):
            if has_containers(inner, documents_in(values)):
                return True
        elif any(type(v) is list or (type(v) is dict and MARKS.isdisjoint(v)) for v in values):
            return True
    return False


def _convert_members(members: Members, documents: list[Document]) -> None:
    """Converts the Extended JSON in dicts that were decoded by a schema, in place."""
    for name, inner in members:
        if not isinstance(inner, str):
            if _has_kind(inner, (ANY, FLAT, *WRAPPERS)):
                _convert_members(inner, documents_in(values_at(documents, name)))
        elif wrapper := WRAPPERS.get(inner):
            holders = [each for each in documents if type(each.get(name)) is wrapper]
            found = all_unwrapped(inner, [each[name].f0 for each in holders])
            deque(map(setitem, holders, repeat(name), found), 0)
        elif inner == ANY or (
            inner == FLAT
            and not all(map(MARKS.isdisjoint, documents_in(values_at(documents, name))))
        ):
            convert_many(documents, [name])


class PartialDecoder:
    """Gives dicts of some fields, with their Extended JSON converted."""

    def __init__(self, members: Members) -> None:
        self._members = members

    def decode(self, data: bytes | memoryview, is_array: bool) -> list[Document]:
        """Raises one of `INVALID` for anything that msgspec refuses."""
        try:
            documents = _decoder(self._members, is_array)(data)
        except ValidationError:
            whole = _ANYTHING.decode(data) if is_array else _ANYTHING.decode_lines(data)
            self._members = _widened(self._members, [each for each in whole if type(each) is dict])
            documents = _decoder(self._members, is_array)(data)
        _convert_members(self._members, documents)
        return documents
