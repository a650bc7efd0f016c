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
from aggpipe.values.types import LONG_MAX, LONG_MIN, MISSING, Document, Value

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

_PLAIN_TYPE: Final[Any] = str | float | bool | None | Annotated[int, Meta(ge=LONG_MIN, le=LONG_MAX)]
_FLAT_TYPE: Final[Any] = GenericAlias(dict, (str, _PLAIN_TYPE)) | _PLAIN_TYPE
_TYPES: Final = {PLAIN: _PLAIN_TYPE, FLAT: GenericAlias(list, _FLAT_TYPE) | _FLAT_TYPE}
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


def _document_type(fields: dict[str, Any], as_structs: bool) -> Any:
    if not as_structs:
        return TypedDict("Document", fields, total=False)  # type: ignore[operator]
    names = {f"f{place}": name for place, name in enumerate(fields)}
    slots = [(slot, fields[name], MISSING) for slot, name in names.items()]
    return defstruct("Document", slots, rename=names, gc=False)


def _type(schema: Schema, as_structs: bool) -> Any:
    """A value that does not fit fails the decoding, so what does fit needs no converting."""
    if isinstance(schema, str):
        return WRAPPERS[schema] | _PLAIN_TYPE if schema in WRAPPERS else _TYPES.get(schema, Any)
    fields = {name: _type(inner, as_structs) for name, inner in schema}
    marks = {} if as_structs else dict.fromkeys(MARKS, _NO_TYPE)
    document = _document_type(fields | marks, as_structs)
    return document | _PLAIN_TYPE | list[document | _PLAIN_TYPE]  # type: ignore[valid-type]


@lru_cache(maxsize=64)
def _decoder(members: Members, as_structs: bool, is_array: bool) -> Callable[[Any], list[Any]]:
    fields = {name: _type(inner, as_structs) for name, inner in members}
    document = _document_type(fields, as_structs)
    if is_array:
        return json.Decoder(GenericAlias(list, document)).decode
    return json.Decoder(document).decode_lines


def _values(documents: list[Document], name: str) -> list[Value]:
    return [each[name] for each in documents if name in each]


def _documents_in(values: list[Value]) -> list[Document]:
    """Those among some values, and in their arrays."""
    if (types := set(map(type, values))) == {list}:
        types = set(map(type, values := reduce(iadd, values, [])))
    elif list in types:
        values = [item for each in values for item in (each if type(each) is list else [each])]
    return values if types == {dict} else [value for value in values if type(value) is dict]


def _fits(schema: Schema, values: list[Value], as_structs: bool) -> bool:
    with suppress(ValidationError):
        return convert(values, GenericAlias(list, _type(schema, as_structs))) is not None
    return False


def _widened(members: Members, documents: list[Document], as_structs: bool) -> Members:
    """Fields that these documents fit as well. No field's kind ever narrows."""
    fields = []
    for name, inner in members:
        values, choices = _values(documents, name), [inner]
        if not isinstance(inner, str):
            choices = [_widened(inner, _documents_in(values), as_structs)]
        elif inner == PLAIN:
            choices += [*WRAPPERS, FLAT]
        fitting = (each for each in choices if _fits(each, values, as_structs))
        fields.append((name, next(fitting, ANY)))
    return tuple(fields)


def _has_kind(schema: Schema, kinds: Container[str]) -> bool:
    is_kind = isinstance(schema, str)
    return schema in kinds if is_kind else any(_has_kind(each[1], kinds) for each in schema)


def has_containers(members: Members) -> bool:
    """Whether any documents or arrays are decoded whole."""
    return _has_kind(members, (ANY, FLAT))


def needs_converting(kind: str, values: list[Value]) -> bool:
    """Whether values of a kind may have Extended JSON in them."""
    return kind == ANY or (kind == FLAT and not all(map(MARKS.isdisjoint, _documents_in(values))))


def convert_members(members: Members, documents: list[Document]) -> None:
    """Converts the Extended JSON in dicts that were decoded by a schema, in place."""
    for name, inner in members:
        if not isinstance(inner, str):
            if _has_kind(inner, (ANY, FLAT, *WRAPPERS)):
                convert_members(inner, _documents_in(_values(documents, name)))
        elif wrapper := WRAPPERS.get(inner):
            holders = [each for each in documents if type(each.get(name)) is wrapper]
            found = all_unwrapped(inner, [each[name].f0 for each in holders])
            deque(map(setitem, holders, repeat(name), found), 0)
        elif needs_converting(inner, _values(documents, name) if inner == FLAT else []):
            convert_many(documents, [name])


class PartialDecoder:
    """Gives dicts, or structs, which are quicker but forget the order of their fields.

    The slots of a struct are `f0`, `f1` and so on, in the order of its schema. One whose slots are
    all missing may stand for a wrapper, since slots to catch those would make it a third slower.
    """

    def __init__(self, members: Members, as_structs: bool) -> None:
        self.members, self._as_structs = members, as_structs

    def decode(self, data: bytes | memoryview, is_array: bool) -> list[Any]:
        """Raises one of `INVALID` for anything that msgspec refuses."""
        try:
            return _decoder(self.members, self._as_structs, is_array)(data)
        except ValidationError:
            whole = _ANYTHING.decode(data) if is_array else _ANYTHING.decode_lines(data)
            documents = [each for each in whole if type(each) is dict]
            self.members = _widened(self.members, documents, self._as_structs)
            return _decoder(self.members, self._as_structs, is_array)(data)
