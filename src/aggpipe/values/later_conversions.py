"""The conversions that only later versions of MongoDB have, over those that all have."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Final, NamedTuple

from bson import Int64

from aggpipe.values.conversions import binary_value, convert, failed_conversion
from aggpipe.values.json_text import as_text, from_json
from aggpipe.values.numbers import as_int
from aggpipe.values.types import (
    INTEGER_TYPES,
    LONG_MAX,
    LONG_MIN,
    NAMES_BY_NUMBER,
    NUMBER_NAMES,
    Value,
    binary_parts,
    type_name,
)
from aggpipe.values.vectors import (
    ByteOrder,
    array_to_vector,
    bytes_to_number,
    number_to_bytes,
    vector_to_array,
)
from aggpipe.versions import Feature, Version, later_form

BASES: Final = {2: "b", 8: "o", 10: "d", 16: "X"}  # with their letters in a format
_DIGITS: Final = re.compile(r"([+-]0[xX](?=.)|[+-]?)0*([0-9a-fA-F]{1,64})")


class Spelling(NamedTuple):
    """The options of `$convert` that say how a value is spelt."""

    form: str | None = None
    subtype: Value = 0
    byte_order: ByteOrder = "little"
    base: int | None = None


Conversion = Callable[[Value, str, Spelling], Value]


def _as_ever(value: Value, target: str, layout: Spelling) -> Value:
    return convert(value, target, layout.form, layout.subtype)


def _in_base(value: Value, target: str, layout: Spelling) -> Value:
    assert layout.base is not None
    if target == "string":
        if (whole := value if type(value) in INTEGER_TYPES else as_int(value)) is None:
            raise ValueError("only an int or a long has a base")
        return format(int(whole), BASES[layout.base])
    found, known = _DIGITS.fullmatch(value), "0123456789abcdef"[: layout.base]
    if not found or found[2].lower().strip(known):
        raise ValueError("the text has the wrong form")
    if not LONG_MIN <= (number := int("".join(found.groups()), layout.base)) <= LONG_MAX:
        raise ValueError("it is out of range")
    return convert(Int64(number), target, None, 0)


def _number_or_bytes(value: Value, target: str, layout: Spelling) -> Value:
    if target == "binData":
        return binary_value(number_to_bytes(value, layout.byte_order), layout.subtype)
    return bytes_to_number(value, target, layout.byte_order)


def _array_or_vector(value: Value, target: str, layout: Spelling) -> Value:
    return (array_to_vector if target == "binData" else vector_to_array)(value, layout.byte_order)


def _from_json(text: Value, target: str, layout: Spelling) -> Value:
    return from_json(text, dict if target == "object" else list)


def _both_ways(one: str, *others: str) -> list[tuple[str, str]]:
    return [pair for other in others for pair in ((one, other), (other, one))]


_SPELT_LATER: Final = (
    *("object", "array", "timestamp", "regex", "minKey", "maxKey"),
    *("javascript", "javascriptWithScope"),
)
BINARY_TEXT: Final = later_form((8, 0), "converting between binary data and strings")
ANY_TEXT: Final = later_form((8, 3), "converting any value to a string")
_BINARY_NUMBERS: Final = later_form((8, 1), "converting between binary data and numbers")
_VECTORS: Final = later_form((8, 3), "converting between arrays and vectors")
_JSON_TEXT: Final = later_form((8, 3), "converting JSON text to an object or an array")
_FAMILIES: Final[list[tuple[Feature, list[tuple[str, str]], Conversion]]] = [
    (BINARY_TEXT, _both_ways("binData", "string", "binData"), _as_ever),
    (_BINARY_NUMBERS, _both_ways("binData", "int", "long", "double"), _number_or_bytes),
    (_VECTORS, _both_ways("binData", "array"), _array_or_vector),
    (ANY_TEXT, [(source, "string") for source in _SPELT_LATER], lambda value, *_: as_text(value)),
    (_JSON_TEXT, [("string", "object"), ("string", "array")], _from_json),
]
_LATER: Final = {pair: (form, how) for form, pairs, how in _FAMILIES for pair in pairs}
_WITH_A_BASE: Final = _both_ways("string", *NUMBER_NAMES)


def named_target(to: Value) -> str | None:
    """The type that `to` gives by its name or its number, or None for an expression."""
    return to if type(to) is str and to[:1] != "$" else NAMES_BY_NUMBER.get(as_int(to) or 0)


def forms_converting_to(target: str | None, version: Version) -> list[Feature]:
    """What of a version's conversions a server may need for a target, or for any."""
    found = {form for (_, to), (form, _) in _LATER.items() if target in (None, to)}
    return [form for form in found if not form.absence(version)]


def convert_in(version: Version, value: Value, target: str, layout: Spelling) -> Value:
    """Converts a value that is not null or missing, if the version can."""
    pair = type_name(value), target
    if pair == ("binData", "binData") and version >= (8, 3):
        result = convert(value, target, None, layout.subtype)
        if binary_parts(result)[1] != binary_parts(value)[1]:
            raise failed_conversion(value, target, "since MongoDB 8.3 its subtype cannot change")
    if layout.base and pair in _WITH_A_BASE:
        conversion: Conversion = _in_base
    elif pair in _LATER:
        form, conversion = _LATER[pair]
        if reason := form.absence(version):
            raise failed_conversion(value, target, reason)
    else:
        return convert(value, target, layout.form, layout.subtype)
    try:
        return conversion(value, target, layout)
    except ValueError as error:
        raise failed_conversion(value, target, error) from None
